// The limits in force for a descriptor: where each amount comes from, and how much of it is used.

import { descriptorPath } from '../../core/api.js';
import { isWhole } from '../../core/descriptor.js';
import { h } from '../../core/dom.js';
import { ago, capitalised, ending, exact, joined, sourcesOf, span } from '../../core/format.js';
import { describeExcess, describeLimit, traitsOf, UNLIMITED } from '../../core/limits.js';
import { watch } from '../../core/live.js';
import { domainNamed } from '../../core/session.js';
import { openResetForm } from '../../forms/buckets.js';
import { clientLink, poolLink, ruleLink } from '../../parts/links.js';
import { action, badge, card, code, empty, footer, meter, titled } from '../../parts/page.js';
import { table } from '../../parts/table.js';

/** `answer` is that of /v1/buckets. */
export function limitsCard(subject, answer) {
  const { buckets, explanation } = answer;
  const byList = explanation.list ? ` by the list ${explanation.list}` : '';
  const rows = buckets.map(bucket => bucketRow(bucket, subject, answer));
  const reset = rows.length > 0 && action('Reset buckets', () => openResetForm(subject), { id: 'reset' });
  return card({ id: 'limits', title: 'Limits', actions: reset },
    explanation.blocked_by && h('p.problem', `It is blocked${byList}, so every request is refused whatever the limits say.`),
    explanation.exempted_by && h('p.problem.good', `It is exempt${byList}, so none of its limits applies.`),
    rows.length > 0 ? h('ul.buckets', rows) : empty(whyNoLimit(answer)),
    explanation.rule && footer(h('span',
      answer.override ? 'An override stands in for the rule ' : 'It matches the rule ',
      ruleLink(answer.rule, code(explanation.rule.path)),
      ` in ${sourcesOf(explanation.rule.location)}`)));
}

/** The longer descriptors that were active lately, each with its buckets. */
export function nestedCard({ domain }, activity) {
  const rows = activity?.nested.toSorted((a, b) => a.descriptor.localeCompare(b.descriptor)) ?? [];
  const bucketsOf = row => {
    if (!isWhole(row)) return h('span.quiet', 'Type its name to see them');
    const { answer } = watch(descriptorPath('buckets', { domain, ...row }), {}, { seconds: 3 });
    if (answer?.block) return badge('blocked', 'bad');
    return answer?.buckets.length === 0 ? h('span.quiet', 'None') : answer?.buckets.map(bucket => h('div.nested',
      h('div.split', h('span', bucket.limit.name ?? describeLimit(bucket.limit)), h('span', usageOf(bucket, answer))),
      meterOf(bucket, answer)));
  };
  return rows.length > 0 && card({ id: 'nested', title: 'Within it', note: 'Descriptors that were active lately' }, table({
    rows,
    keyOf: row => row.descriptor,
    columns: [
      { title: 'Descriptor', cell: row => titled(clientLink({ domain, ...row }), `Last call ${ago(row.last_at)}`) },
      { title: 'Limits', kind: 'half', cell: bucketsOf },
    ],
  }));
}

function whyNoLimit({ override, explanation: { miss } }) {
  if (override || !miss) return 'It is unlimited.';
  const nearest = miss.nearest.map(candidate => candidate.name).join(', ');
  return joined(`No limit applies: ${miss.reason}`, nearest && `Nearest: ${nearest}`);
}

/** Where a limit's amount comes from, and what the rule would give if that is something else. */
function originOf({ source, name }, { plan, rule }) {
  if (source === 'rule') return 'From the rule';
  const origin = { plan: `the plan ${plan?.name}`, boost: 'the boost', envoy: 'Envoy', override: 'the override' };
  const ofRule = name && rule?.limits.find(limit => limit.name === name);
  return `From ${origin[source]}${ofRule ? `; the rule has ${describeLimit(ofRule)}` : ''}`;
}

/** A bucket's own numbers include credits and overage. The meter shows only the allowance. */
const allowanceOf = ({ funds, size, used }) => (funds ? { size: funds.allowance, used: funds.included } : { size, used });

function leftOf({ limit, funds, remaining }) {
  if (limit.unlimited) return null;
  if (funds?.max_overage >= UNLIMITED) return 'never refuses';
  return `${exact(remaining)} left${funds && remaining > 0 ? ' in all' : ''}`;
}

function stateOf(bucket) {
  const { limit, funds, fresh_in_seconds, penalty } = bucket;
  const renewal = limit.algorithm === 'fixed_window' ? 'the window ends' : 'fresh again';
  const ofPenalty = penalty?.until ? `the penalty ${ending(penalty.until)}` : 'served, but not yet forgotten';
  return capitalised(joined(
    funds && describeExcess(funds),
    penalty?.until ? 'locked out' : leftOf(bucket),
    allowanceOf(bucket).used > 0 && `${renewal} in ${span(fresh_in_seconds)}`,
    penalty && `breach ${penalty.breach}: ${ofPenalty}`));
}

/** Whether the limit's amount depends on a plan that only Envoy knows. */
const isAmountUnknown = ({ limit }, { domain, is_plan_unknown }) =>
  is_plan_unknown && limit.source === 'rule'
  && Object.values(domainNamed(domain)?.plans ?? {}).some(plan => Object.hasOwn(plan, limit.name));

function meterOf(bucket, answer) {
  const { limit, shadow_mode, remaining, penalty, error } = bucket;
  const { size, used } = allowanceOf(bucket);
  if (error || limit.unlimited || isAmountUnknown(bucket, answer)) return meter(0);
  if (remaining === 0 || penalty?.until) return meter(1, shadow_mode ? 'warn' : 'bad');
  return meter(used / size, used / size >= Math.min(1, ...[limit.warn_at ?? []].flat()) ? 'warn' : 'admitted');
}

function usageOf(bucket, answer) {
  const { limit, error } = bucket;
  const { size, used } = allowanceOf(bucket);
  const hasSize = !limit.unlimited && !isAmountUnknown(bucket, answer);
  return error ? '?' : [h('b', exact(used)), h('span.quiet', hasSize ? ` of ${exact(size)} used` : ' used')];
}

function bucketRow(bucket, subject, answer) {
  const { limit, shadow_mode, error } = bucket;
  const isUnknown = isAmountUnknown(bucket, answer);
  return h('li',
    h('div.split',
      h('div', limit.name && h('b', `${limit.name} `), isUnknown ? badge('Plan not known') : describeLimit(limit),
        shadow_mode && badge(limit.trial ? 'trial' : 'shadow', 'warn')),
      h('div.used', usageOf(bucket, answer))),
    meterOf(bucket, answer),
    h('div.split.quiet',
      h('div.origin', isUnknown ? `The default plan has ${describeLimit(limit)}` : originOf(limit, answer.explanation)),
      error ? h('div.error', error) : !isUnknown && h('div', stateOf(bucket))),
    h('div.quiet', capitalised(traitsOf(limit)), limit.is_pool && [' · the pool ', poolLink(subject)]));
}
