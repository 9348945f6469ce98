// A client's plan and billing day.

import { clientPath, Problem, send } from '../core/api.js';
import { descriptorOfClient } from '../core/descriptor.js';
import { h } from '../core/dom.js';
import { describeBoost } from '../core/limits.js';
import { openForm } from './dialog.js';
import { choice, field } from './fields.js';

export function openPlanForm(subject, assignment, domain) {
  let chosen = assignment?.plan ?? '';
  // The present plan is on offer even if the rules no longer have it, so that the billing day can change alone.
  const names = [...new Set(['default', ...Object.keys(domain.plans), chosen])].filter(Boolean);
  const choices = [['', 'None assigned'], ...names.map(name => [name, name])];
  const amounts = () => {
    if (!chosen) return 'The plan that Envoy names applies, or else the amounts of the rules.';
    if (!Object.hasOwn(domain.plans, chosen)) return 'The amounts of the rules.';
    return describeBoost({ limits: domain.plans[chosen] });
  };
  const submit = ({ plan, billing_day }, reason) => {
    // Only what was edited is sent, so that another operator's change to the other field stands.
    const entered = Object.entries({ plan: plan || null, billing_day: Number(billing_day) || null });
    const edited = entered.filter(([name, value]) => value !== (assignment?.[name] ?? null));
    if (edited.length > 0) return send('PATCH', clientPath('clients', subject), { ...Object.fromEntries(edited), reason });
    throw new Problem(400, { detail: assignment ? 'Nothing is changed.' : 'Choose a plan or a billing day.', field: 'plan' });
  };
  openForm({
    title: 'Change the plan', verb: 'Save', about: 'The client keeps what it has used.',
    subject: { domain: subject.domain, descriptor: descriptorOfClient(domain, subject.client) },
    fields: redraw => [
      choice('Plan', choices, {
        name: 'plan', value: chosen,
        onchange: ({ target }) => {
          chosen = target.value;
          redraw();
        },
      }),
      field('Billing day', {
        name: 'billing_day', type: 'number', min: 1, max: 31, placeholder: '1', value: assignment?.billing_day,
      }),
      h('p.quiet.whole', amounts()),
    ],
    submit,
    done: `The plan of ${subject.client} is saved.`,
  });
}
