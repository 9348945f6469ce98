// What a client has done: the penalties that it has earned, its metered usage, and its traffic.

import { clientOf, lastValueOf } from '../../core/descriptor.js';
import { h } from '../../core/dom.js';
import { exact, joined, periodOf, rounded } from '../../core/format.js';
import { describeExcess } from '../../core/limits.js';
import { watch } from '../../core/live.js';
import { domainNamed } from '../../core/session.js';
import { chart } from '../../parts/chart.js';
import { card, figure, loaded, titled } from '../../parts/page.js';
import { penaltyTable } from '../../parts/penalty-table.js';
import { currentRange, rangePicker } from '../../parts/range.js';
import { SERIES } from '../../parts/series.js';
import { table } from '../../parts/table.js';

/** A client's page covers each descriptor that has its entry, and any other page only its own descriptor. */
function covers({ domain, descriptor, client, isClient }, row) {
  if (row.domain !== domain) return false;
  return isClient ? clientOf(domainNamed(domain), row.descriptor) === client : row.descriptor === descriptor;
}

export function penaltiesCard(subject) {
  // The route finds a penalty by any of its values, and also if it is listed by their digests.
  const client = subject.client ?? lastValueOf(subject.descriptor);
  const found = watch('penalties', { domain: subject.domain, client }, { seconds: 3 });
  const penalties = found.answer?.penalties.filter(row => row.is_hidden || covers(subject, row)) ?? [];
  return penalties.length > 0 && card({ id: 'penalties', title: 'Penalties' }, penaltyTable(penalties));
}

/** What would be billed for this window and the last of each metered limit. An override does not stop that. */
export function usageCard({ domain, descriptor }, { explanation, buckets }) {
  const limits = [...explanation.rule?.limits ?? [], ...buckets.map(({ limit }) => limit)].filter(limit => limit.metered);
  const metered = [...Map.groupBy(limits, limit => limit.name).values()].map(([first]) => first);
  if (metered.length === 0) return null;
  const sources = metered.flatMap(limit => ['current', 'previous'].map(period =>
    ({ limit, ...watch('usage', { domain, descriptor, limit: limit.name, period }, { seconds: 5 }) })));
  const rows = sources.flatMap(({ limit, answer }) => answer?.usage.map(row => ({ ...row, limit })) ?? []);
  const all = { answer: sources.every(it => it.answer), error: sources.find(it => it.error)?.error };
  const columns = [
    { title: 'Window', cell: row => titled(periodOf(row), joined(row.limit.name, row.plan)) },
    { title: 'Used', kind: 'number', cell: row => titled([h('b', exact(row.used)), ` ${row.limit.counts ?? 'requests'}`], describeExcess(row)) },
  ];
  return card({ id: 'usage', title: 'Metered usage', note: 'This window and the last' },
    loaded(all, () => table({ rows, columns, keyOf: row => [row.limit.name, row.to], ifEmpty: 'It has no usage in these windows.' })));
}

/** `found` is what is watched of the activity's route. */
export function trafficCard({ domain, descriptor }, found) {
  const { times, title } = currentRange();
  const changes = watch('audit', { domain, descriptor, ...times }, { seconds: 5 }).answer?.entries ?? [];
  return card({ id: 'activity', title: 'Traffic', actions: rangePicker() }, loaded(found, ({ traffic, is_estimate }) => {
    const totalOf = name => traffic[name].reduce((sum, count) => sum + count, 0);
    const series = SERIES.filter(({ name }) => ['admitted', 'refused'].includes(name) || totalOf(name) > 0);
    const sign = name => (is_estimate && name === 'admitted' ? '≈ ' : '');
    return [
      h('div.figures', series.map(({ name, title }) =>
        figure({ id: name, title, tone: name, value: sign(name) + rounded(totalOf(name)) }))),
      chart(traffic, changes, { isByMinute: true }),
      h('p.caption.quiet',
        h('span', `Calls a minute, ${title}`),
        is_estimate && h('span', 'Admitted calls are estimated from a sample.')),
    ];
  }));
}
