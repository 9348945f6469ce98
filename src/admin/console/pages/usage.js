// Who used how much of a metered limit, in this window or the last.

import { send, withQuery } from '../core/api.js';
import { h } from '../core/dom.js';
import { dayAndTime, exact } from '../core/format.js';
import { watch } from '../core/live.js';
import { go, linkTo, linkWith, onlyDomain } from '../core/view.js';
import { toast } from '../forms/toast.js';
import { clientLink } from '../parts/links.js';
import { notice } from '../parts/notices.js';
import { button, card, empty, heading, loaded, select, tabs } from '../parts/page.js';
import { pager, table } from '../parts/table.js';

const PERIODS = [['current', 'This window'], ['previous', 'The last']];

export const usagePage = view => [
  heading({ title: 'Usage', below: 'Who used each window of a metered limit.' }),
  loaded(watch('domains', { domain: onlyDomain() }, { seconds: 10 }), ({ domains }) => {
    const metered = domains.flatMap(({ name, limits }) =>
      limits.filter(limit => limit.metered).map(limit => ({ domain: name, limit: limit.name })));
    // A limit that has left the rules can still be billed, so a link to one works.
    const chosen = view.domain && view.limit ? { domain: view.domain, limit: view.limit } : metered[0];
    if (chosen) return usageCard(chosen, metered, view);
    return card({ id: 'usage', title: 'Metered limits' }, empty('No limit has metered: true.'));
  }),
];

function usageCard(chosen, metered, { period = 'current', after }) {
  const query = { ...chosen, period };
  const actions = [
    metered.length > 1 && select(metered.map(it => [linkTo('usage', it), `${it.domain} / ${it.limit}`]), {
      'aria-label': 'Metered limit', value: linkTo('usage', chosen), onchange: ({ target }) => go(target.value),
    }),
    tabs('Window', PERIODS.map(([name, title]) =>
      ({ title, href: linkWith({ period: name, after: null }), isCurrent: name === period }))),
    button('Download CSV', () => download(query)),
  ];
  return card({ id: 'usage', title: chosen.limit, note: chosen.domain, actions },
    loaded(watch('usage', { ...query, after }, { seconds: 10 }), ({ usage, next, gaps, since }) => [
      ...gaps.map(({ from, to, detail }) =>
        notice('bad', 'This usage is incomplete.', `From ${dayAndTime(from)} to ${dayAndTime(to)}, ${detail}.`)),
      table({
        rows: usage.toSorted((a, b) => b.used - a.used), keyOf: row => [row.descriptor, row.to],
        ifEmpty: 'Nobody used this window.',
        columns: [
          { title: 'Client', cell: row => clientLink({ domain: chosen.domain, descriptor: row.descriptor }) },
          { title: 'From', kind: 'text', cell: row => dayAndTime(row.from) },
          { title: 'To', kind: 'text', cell: row => dayAndTime(row.to) },
          { title: 'Used', kind: 'number', cell: row => h('b', exact(row.used)) },
          { title: 'Of which estimates', kind: 'number', cell: row => exact(row.held) },
        ],
      }),
      pager(next),
      h('p.quiet', `Recorded since ${dayAndTime(since)}.`),
    ]));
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
