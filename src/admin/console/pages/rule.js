// One rule: its traffic, its limits under each plan, its clients and its changes.

import { h } from '../core/dom.js';
import { joined, sourcesOf } from '../core/format.js';
import { describeAmounts, describeLimit, traitsOf } from '../core/limits.js';
import { watch } from '../core/live.js';
import { domainNamed } from '../core/session.js';
import { linkTo } from '../core/view.js';
import { openBlockForm } from '../forms/block.js';
import { recentChangesCard } from '../parts/changes.js';
import { badge, card, code, columns, empty, heading, loaded, titled } from '../parts/page.js';
import { poolTable } from '../parts/pool-table.js';
import { rangePicker } from '../parts/range.js';
import { busiestCard, refusedCard, shadowCard } from '../parts/rankings.js';
import { ruleBadges } from '../parts/rule-table.js';
import { table } from '../parts/table.js';
import { trafficCard } from '../parts/traffic.js';

export function rulePage({ rule: name }) {
  const found = watch('rules', { scope: 'fleet', rule: name }, { seconds: 2 });
  const rule = found.answer?.rules[0];
  return [
    heading({
      above: [h('a', { href: linkTo('rules') }, 'Rules'), rule && ` / ${rule.domain}`],
      title: code(rule?.path ?? name),
      badges: rule && ruleBadges(rule),
      below: rule && h('span', { title: rule.location }, joined(rule.conditions, sourcesOf(rule.location))),
      actions: rangePicker(),
    }),
    trafficCard({ rule: name, rates: rule?.per_second }),
    columns(
      [
        card({ id: 'limits', title: 'Limits' }, loaded(found, () =>
          rule ? limitTable(rule) : empty('No rule in force has this name. Its limits may come from Envoy or an override.'))),
        rule && poolsCard(rule),
        refusedCard({ rule: name, onBlock: openBlockForm }),
        shadowCard({ rule: name }),
        busiestCard({ rule: name }),
      ],
      recentChangesCard({ rule: name })),
  ];
}

function limitTable(rule) {
  const plans = Object.entries(domainNamed(rule.domain)?.plans ?? {});
  const plansOf = ({ name }) => plans.filter(([, limits]) => Object.hasOwn(limits, name)).map(([plan, limits]) =>
    h('div', h('span.quiet', `${plan} `), describeAmounts(limits[name])));
  const nameOf = limit => [limit.name && h('b', `${limit.name} `), describeLimit(limit), limit.trial && badge('trial', 'warn')];
  return table({
    rows: rule.limits, keyOf: limit => rule.limits.indexOf(limit), ifEmpty: 'This rule admits without counting.',
    columns: [
      { title: 'Limit', cell: limit => titled(nameOf(limit), traitsOf(limit)) },
      rule.limits.some(limit => plansOf(limit).length > 0) && { title: 'In plans', kind: 'number', cell: plansOf },
    ],
  });
}

function poolsCard(rule) {
  if (!rule.limits.some(limit => limit.is_pool)) return null;
  const pools = watch('pools', {}, { seconds: 2 }).answer?.pools.filter(pool => pool.rule === rule.rule) ?? [];
  return pools.length > 0 && card({ id: 'pools', title: 'Pools' }, poolTable(pools));
}
