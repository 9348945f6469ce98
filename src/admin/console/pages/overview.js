// The first page: the fleet's traffic, who makes it, and what has been changed.

import { h } from '../core/dom.js';
import { counted, joined, rounded, span } from '../core/format.js';
import { watch } from '../core/live.js';
import { watchStatus } from '../core/session.js';
import { linkTo, onlyDomain } from '../core/view.js';
import { openBlockForm } from '../forms/block.js';
import { recentChangesCard } from '../parts/changes.js';
import { ruleLink } from '../parts/links.js';
import { card, code, columns, heading, loaded, titled } from '../parts/page.js';
import { rangePicker } from '../parts/range.js';
import { busiestCard, refusedCard, shadowCard } from '../parts/rankings.js';
import { ruleTable } from '../parts/rule-table.js';
import { table } from '../parts/table.js';
import { trafficCard } from '../parts/traffic.js';

const MAX_RULES = 6;
const MAX_UNMATCHED = 8;

export function overviewPage() {
  const status = watchStatus().answer;
  // Without Redis the status has no fleet, and the one node that is listed is this one.
  const rates = status.fleet?.calls_per_second ?? watch('nodes').answer?.nodes[0]?.load.calls_per_second;
  return [
    heading({ title: 'Overview', below: h('span', { id: 'health' }, healthOf(status)), actions: rangePicker() }),
    trafficCard(onlyDomain() ? { domain: onlyDomain() } : { rates }),
    columns(
      [refusedCard({ onBlock: openBlockForm }), shadowCard({}), rulesCard(), unmatchedCard()],
      [busiestCard({}), recentChangesCard()]),
  ];
}

const healthOf = ({ fleet, store, rules }) => joined(
  fleet ? counted(fleet.nodes, 'node') : 'This node only',
  store.kind === 'embedded' ? 'Embedded store' : `Redis is ${store.healthy ? 'healthy' : 'failing'}`,
  onlyDomain() ? `Only the domain ${onlyDomain()}` : `${counted(rules.count, 'rule')} in force`,
);

const rulesCard = () =>
  card({ id: 'rules', title: 'Busy rules', actions: h('a', { href: linkTo('rules') }, 'All rules') },
    loaded(watch('rules', { scope: 'fleet', domain: onlyDomain(), limit: MAX_RULES }, { seconds: 2 }),
      ({ rules }) => ruleTable(rules, 'No rules have loaded.')));

function missOf({ kind, domain, keys, nearest }) {
  const cause = { domain: 'No such domain', keys: 'No rule has these keys', values: 'No rule has these values' }[kind];
  const hint = nearest && [' · nearest: ', nearest.rule ? ruleLink(nearest.rule, nearest.path) : nearest.domain];
  return titled(code(keys === null ? domain : [h('span.domain', `${domain} / `), keys]), [cause, hint]);
}

const unmatchedCard = () =>
  card({ id: 'unmatched', title: 'Matched no rule', note: 'Admitted without a limit, in the last hour' },
    loaded(watch('unmatched', { domain: onlyDomain(), limit: MAX_UNMATCHED }, { seconds: 5 }), ({ unmatched }) => table({
      rows: unmatched, keyOf: row => [row.kind, row.domain, row.keys], ifEmpty: 'Every descriptor met a rule.',
      columns: [
        { title: 'Domain and keys', cell: missOf },
        { title: 'Times', kind: 'number', cell: row => rounded(row.count) },
        { title: 'Last', kind: 'number', cell: row => `${span(row.idle_seconds)} ago` },
      ],
    })));
