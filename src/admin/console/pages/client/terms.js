// What is set for a client: its plan, boost, override, exemption and block, from the weakest to the strongest.

import { h } from '../../core/dom.js';
import { ago, capitalised, ending, joined } from '../../core/format.js';
import { describeBoost, describeOverride } from '../../core/limits.js';
import { domainNamed } from '../../core/session.js';
import { openBlockForm, openUnblockForm } from '../../forms/block.js';
import { openBoostForm, openEndBoostForm } from '../../forms/boost.js';
import { openEndExemptionForm, openExemptionForm } from '../../forms/exemption.js';
import { openDeleteOverrideForm, openOverrideForm } from '../../forms/override.js';
import { openPlanForm } from '../../forms/plan.js';
import { clientLink } from '../../parts/links.js';
import { action, card, titled } from '../../parts/page.js';

export function termsCard(subject, answer) {
  const domain = domainNamed(subject.domain);
  const hasClient = subject.client !== null;
  return card({ id: 'terms', title: 'Terms', note: 'Each beats those above it' },
    h('dl.terms',
      hasClient && planRow(subject, answer, domain),
      hasClient && boostRow(subject, answer, domain),
      overrideRow(subject, answer),
      exemptionRow(subject, answer),
      blockRow(subject, answer)));
}

const row = (id, title, value, ...buttons) =>
  h('div', { id, key: id }, h('dt', title), h('dd.value', value ?? h('span.quiet', 'None')), h('dd.actions', buttons));

const term = ({ expires_at, reason }) => joined(capitalised(ending(expires_at)), reason);

/** Where the plan in force came from. */
function sourceOfPlan({ explanation: { plan }, plan_seen_at, is_plan_unknown }) {
  if (is_plan_unknown) return 'Envoy names it, and no call was seen lately';
  if (!plan_seen_at) return plan ? { envoy: 'Named by Envoy', assignment: 'Assigned' }[plan.named_by] : 'None is assigned';
  return `${plan?.name === 'default' ? 'Envoy named no other' : 'Named by Envoy'} in a call ${ago(plan_seen_at)}`;
}

function planRow(subject, answer, domain) {
  const { assignment, explanation: { plan }, is_plan_unknown } = answer;
  const detail = joined(
    sourceOfPlan(answer),
    plan && !plan.known && 'Not in the rules, so the default applies',
    assignment?.billing_day && `Billing day ${assignment.billing_day}`);
  return row('plan', 'Plan', titled(plan?.name ?? (is_plan_unknown ? 'Not known' : 'default'), detail),
    action('Change', () => openPlanForm(subject, assignment, domain), { 'aria-label': 'Change the plan' }));
}

function boostRow(subject, answer, domain) {
  const { boost } = answer;
  return row('boost', 'Boost', boost && titled(describeBoost(boost), term(boost)),
    boost && action('End', () => openEndBoostForm(subject),
      { key: 'end', name: 'remove', 'aria-label': 'End the boost' }),
    action(boost ? 'Change' : 'Boost', () => openBoostForm(subject, answer, domain),
      { name: 'set', 'aria-label': boost && 'Change the boost' }));
}

function overrideRow(subject, answer) {
  const { override } = answer;
  return row('override', 'Override', override && titled(describeOverride(override), term(override)),
    override && action('Delete', () => openDeleteOverrideForm(subject),
      { key: 'delete', name: 'remove', 'aria-label': 'Delete the override' }),
    action(override ? 'Change' : 'Override', () => openOverrideForm(subject, answer),
      { name: 'set', 'aria-label': override && 'Change the override' }));
}

/** An exemption can be that of fewer entries, or of an address range. The buttons then act on that exemption. */
function exemptionRow(subject, { exemption, explanation: { exempted_by, list } }) {
  const exempt = { domain: subject.domain, descriptor: (list ? null : exempted_by) ?? subject.descriptor };
  const title = exempt.descriptor === subject.descriptor ? 'Exempt' : ['Exempt as ', clientLink(exempt)];
  return row('exemption', 'Exemption', exemption && titled(title, term(exemption)),
    exemption && action('End', () => openEndExemptionForm(exempt),
      { key: 'end', name: 'remove', 'aria-label': 'End the exemption' }),
    action(exemption ? 'Change' : 'Exempt', () => openExemptionForm(exempt, exemption),
      { name: 'set', 'aria-label': exemption && 'Change the exemption' }));
}

/** A block can be that of fewer entries, or of an address range. The buttons then act on that block. */
function blockRow(subject, { block, explanation: { blocked_by, list } }) {
  const blocked = { domain: subject.domain, descriptor: (list ? null : blocked_by) ?? subject.descriptor };
  const title = blocked.descriptor === subject.descriptor ? 'Blocked' : ['Blocked as ', clientLink(blocked)];
  return row('block', 'Block', block && titled(title, term(block)),
    block && action('Unblock', () => openUnblockForm(blocked), { key: 'unblock', name: 'remove' }),
    action(block ? 'Change' : 'Block', () => openBlockForm(blocked),
      { name: 'set', class: !block && 'danger', 'aria-label': block && 'Change the block' }));
}
