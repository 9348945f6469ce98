// A client's prepaid credits: the balance of each limit that has them, and the latest grants.

import { h } from '../../core/dom.js';
import { ago, dayAndTime, exact, joined } from '../../core/format.js';
import { watch } from '../../core/live.js';
import { creditsPath, openCreditsForm } from '../../forms/credits.js';
import { action, card, figure, footer, loaded, titled } from '../../parts/page.js';
import { table } from '../../parts/table.js';

const MAX_GRANTS = 5;

/** The limit may be on a nested descriptor, so this goes by the domain's limits and not by the page's buckets. */
export function creditsCards(subject) {
  if (subject.client === null) return null;
  const limits = watch('domains', { domain: subject.domain }, { seconds: 10 }).answer?.domains[0]?.limits ?? [];
  return limits.filter(limit => limit.credits).map((limit, index) => creditsCard(subject, limit, index));
}

function creditsCard(subject, limit, index) {
  const found = watch(creditsPath(subject.client), { domain: subject.domain, limit: limit.name }, { seconds: 3 });
  const actions = action('Add credits', () => openCreditsForm(subject, limit));
  return card({ id: `credits-${index}`, title: 'Credits', note: limit.name, actions }, loaded(found, answer => [
    h('div.figures',
      figure({ title: 'Balance', value: exact(answer.balance), detail: limit.counts ?? 'requests' }),
      figure({ title: 'Spent', value: exact(answer.spent), detail: `of ${exact(answer.granted)} granted` })),
    answer.grants.length > 0 && table({
      rows: answer.grants.slice(0, MAX_GRANTS),
      keyOf: grant => grant.id,
      columns: [
        { title: 'Grant', cell: ({ id, at, reason }) => titled(id, h('span', { title: dayAndTime(at) }, joined(ago(at), reason))) },
        { title: 'Amount', kind: 'number', cell: ({ amount }) => h('b', `${amount > 0 ? '+' : ''}${exact(amount)}`) },
      ],
    }),
    answer.grants.length > MAX_GRANTS && footer(h('span', h('code', 'weir credits show'), ' lists the earlier grants.')),
  ]));
}
