// Who used how much of a metered limit, in this window or the last.

import { send, withQuery } from '../core/api.js';
import { h } from '../core/dom.js';
import { counted, dayAndTime, exact, joined, periodOf } from '../core/format.js';
import { watch } from '../core/live.js';
import { go, linkTo, linkWith, onlyDomain } from '../core/view.js';
import { toast } from '../forms/toast.js';
import { clientLink } from '../parts/links.js';
import { notice } from '../parts/notices.js';
import { button, card, empty, figure, footer, heading, loaded, meter, select, tabs, titled } from '../parts/page.js';
import { pager, table } from '../parts/table.js';

const PERIODS = [['current', 'This window'], ['previous', 'The last']];

/** The parts of the usage that get a total and a column, where some row has any. */
const PARTS = [['credits', 'From credits'], ['overage', 'Overage'], ['held', 'Still estimated']];

export const usagePage = view => [
  heading({ title: 'Usage', below: 'Who used each window of a metered limit.' }),
  loaded(watch('domains', { domain: onlyDomain() }, { seconds: 10 }), ({ domains }) => {
    const metered = domains.flatMap(({ name, limits }) =>
      limits.filter(limit => limit.metered).map(limit => ({ domain: name, limit: limit.name, counts: limit.counts })));
    // A limit that has left the rules can still be billed, so a link to one works.
    const linked = view.domain && view.limit && { domain: view.domain, limit: view.limit, counts: 'units' };
    const chosen = linked ? metered.find(it => it.domain === view.domain && it.limit === view.limit) ?? linked : metered[0];
    if (chosen) return usageCard(chosen, metered, view);
    return card({ id: 'usage', title: 'Metered limits' }, empty('No limit has metered: true.'));
  }),
];

function usageCard(chosen, metered, { period = 'current', after }) {
  const query = { domain: chosen.domain, limit: chosen.limit, period };
  const linkOf = ({ domain, limit }) => linkTo('usage', { domain, limit });
  const actions = [
    metered.length > 1 && select(metered.map(it => [linkOf(it), `${it.domain} / ${it.limit}`]), {
      'aria-label': 'Metered limit', value: linkOf(chosen), onchange: ({ target }) => go(target.value),
    }),
    tabs('Window', PERIODS.map(([name, title]) =>
      ({ title, href: linkWith({ period: name, after: null }), isCurrent: name === period }))),
    button('Download CSV', () => download(query)),
  ];
  // Quotas are those in force now, which an earlier window may not have had.
  const found = watch('usage', { ...query, after, with_quotas: period === 'current' }, { seconds: 10 });
  return card({ id: 'usage', title: chosen.limit, note: chosen.domain, actions }, loaded(found, answer => [
    answer.gaps.map(({ from, to, detail }) =>
      notice('bad', 'This usage is incomplete.', `From ${dayAndTime(from)} to ${dayAndTime(to)}, ${detail}.`)),
    totalsAndRows(chosen, answer, Boolean(after || answer.next)),
    pager(answer.next),
    footer(joined(`Recorded since ${dayAndTime(answer.since)}`, answer.gaps.length === 0 && 'No gaps in this window')),
  ]));
}

function totalsAndRows({ domain, counts }, { usage, quotas }, isOnePage) {
  const units = counts ?? 'requests';
  const totalOf = name => usage.reduce((sum, row) => sum + row[name], 0);
  const parts = PARTS.filter(([name]) => totalOf(name) > 0);
  const clients = `${counted(usage.length, 'client')}${isOnePage ? ' on this page' : ''}`;
  return [
    usage.length > 0 && h('div.figures', { id: 'totals' },
      figure({ title: 'Used', value: exact(totalOf('used')), detail: `${units}, by ${clients}` }),
      parts.map(([name, title]) => figure({ title, value: exact(totalOf(name)), detail: units }))),
    table({
      rows: usage.toSorted((a, b) => b.used - a.used),
      keyOf: row => [row.descriptor, row.to],
      ifEmpty: 'Nobody used this window.',
      columns: [
        { title: 'Client', cell: row => titled(clientLink({ domain, descriptor: row.descriptor }), periodOf(row)) },
        usage.some(row => row.plan) && { title: 'Plan', kind: 'text', cell: row => row.plan },
        { title: `Used ${units}`, kind: 'number', cell: row => h('b', exact(row.used)) },
        quotas && { title: 'Of its quota', kind: 'number', cell: row => shareOf(row, quotas[row.descriptor]) },
        ...parts.map(([name, title]) => ({ title, kind: 'number', cell: row => row[name] > 0 && exact(row[name]) })),
      ],
    }),
  ];
}

function shareOf({ used }, quota) {
  if (!quota) return h('span.quiet', quota === null ? 'Unlimited' : '–');
  return titled(
    h('span.gauge', meter(used / quota, used < quota ? 'admitted' : 'warn'), h('b', `${Math.floor((100 * used) / quota)}%`)),
    `of ${exact(quota)}`);
}

/** A plain link could not carry the token. */
async function download(query) {
  try {
    const response = await send('GET', withQuery('usage', { ...query, format: 'csv' }));
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement('a'), { href, download: `${query.domain}-${query.limit}-${query.period}.csv` }).click();
    URL.revokeObjectURL(href);
    toast('The usage is downloaded.', response.headers.get('weir-warning'));
  } catch (error) {
    toast('The usage could not be downloaded.', error.message);
  }
}
