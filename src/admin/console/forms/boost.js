// A client's boost: other amounts for named limits, for a while.

import { clientPath, get, Problem, remove, send, withQuery } from '../core/api.js';
import { descriptorOfClient } from '../core/descriptor.js';
import { h } from '../core/dom.js';
import { exact } from '../core/format.js';
import { amountIn, unitsOf } from '../core/limits.js';
import { openForm } from './dialog.js';
import { checkbox, expiry } from './fields.js';
import { toast } from './toast.js';

const own = (amounts, name) => (amounts && Object.hasOwn(amounts, name) ? amounts[name] : undefined);

/** A boost reaches every descriptor of the client, so the form has each named limit of the domain that it can reach. */
function rowsOf({ boost, explanation }, domain, namedLimits) {
  const plan = own(domain.plans, explanation.plan?.name);
  return namedLimits.filter(limit => limit.is_boostable && !limit.trial).map(named => {
    // One name can stand for other amounts in other rules, and this descriptor's rule is the one that matters here.
    const limit = explanation.rule?.limits.find(({ name }) => name === named.name) ?? named;
    const usual = amountIn(own(plan, limit.name)) ?? limit.amount;
    const boosted = own(boost?.limits, limit.name);
    return { limit, usual, boosted, present: amountIn(boosted) ?? usual };
  });
}

/** What the boost is to say of one limit, or nothing if the usual amount is to apply. */
function amountsOf({ limit, usual, boosted, present }, values) {
  const text = values[`limits.${limit.name}`];
  const amount = values[`unlimited.${limit.name}`] ? 'unlimited' : text ? Number(text) : usual;
  if (amount === present) return boosted;
  // A weight, an overage or a warning that the API gave the boost outlives a change of the amount.
  const kept = Object.entries(boosted ?? {}).filter(([key]) => ['weight', 'overage', 'warn_at'].includes(key));
  if (amount === usual) return kept.length > 0 ? Object.fromEntries(kept) : undefined;
  if (kept.length === 0 || amount === 'unlimited') return amount;
  return { [limit.unit ? 'requests_per_unit' : 'max_in_flight']: amount, ...Object.fromEntries(kept) };
}

function rowField(row, redraw) {
  const { limit, usual, present } = row;
  const isUnlimited = row.isUnlimited ?? present === 'unlimited';
  const onchange = ({ target }) => {
    row.isUnlimited = target.checked;
    redraw();
  };
  return h('div.amount.whole', { key: limit.name },
    h('label', limit.name,
      h('span.with-units',
        h('input', {
          name: `limits.${limit.name}`, type: 'number', min: 0, disabled: isUnlimited, required: usual === 'unlimited',
          value: present === 'unlimited' ? '' : present,
        }),
        h('span', unitsOf(limit))),
      h('span.hint', `Without a boost: ${usual === 'unlimited' ? usual : exact(usual)}`)),
    checkbox('Unlimited', { name: `unlimited.${limit.name}`, checked: present === 'unlimited', onchange }));
}

export async function openBoostForm(subject, answer, domain) {
  const named = await get(withQuery('domains', { domain: domain.name }))
    .catch(error => toast('The limits could not be read.', error.message));
  if (!named) return;
  const rows = rowsOf(answer, domain, named.domains[0]?.limits ?? []);
  const end = expiry(answer.boost, '1h');
  const submit = (values, reason) => {
    const changed = Object.fromEntries(rows.map(row => [row.limit.name, amountsOf(row, values)]));
    // A limit that is `undefined` here is left out of the body.
    const limits = { ...answer.boost?.limits, ...changed };
    if (Object.values(limits).every(amounts => amounts === undefined)) {
      throw new Problem(400, { detail: 'A boost needs an amount that differs from the usual one.' });
    }
    return send('PUT', clientPath('boosts', subject), { limits, ...end.read(values), reason });
  };
  openForm({
    title: answer.boost ? 'Change the boost' : 'Boost', verb: 'Save', reason: answer.boost?.reason,
    subject: { domain: subject.domain, descriptor: descriptorOfClient(domain, subject.client) },
    about: rows.length > 0
      ? 'A burst grows with its amount. When the boost ends, the plan applies again.'
      : 'A boost changes limits by their names, and no limit of this client has one. Set an override instead.',
    fields: redraw => [rows.map(row => rowField(row, redraw)), end.field()],
    submit,
    done: `${subject.client} is boosted.`,
  });
}

export const openEndBoostForm = subject => openForm({
  title: 'End the boost', subject, verb: 'End', about: 'The client’s plan applies again.',
  submit: (_, reason) => remove(clientPath('boosts', subject), reason),
  done: `The boost of ${subject.client} has ended.`,
});
