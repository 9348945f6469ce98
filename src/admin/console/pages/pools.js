// The shared pools, and the page of one: its amount, why that moved, and its pin.

import { poolPath } from '../core/api.js';
import { h } from '../core/dom.js';
import { ago, dayAndTime, ending, exact, rounded, words } from '../core/format.js';
import { watch } from '../core/live.js';
import { linkTo, onlyDomain } from '../core/view.js';
import { openPinForm, openUnpinForm } from '../forms/pin.js';
import { recentChangesCard } from '../parts/changes.js';
import { ruleLink } from '../parts/links.js';
import { notice } from '../parts/notices.js';
import { action, card, code, columns, figure, heading, loaded, titled } from '../parts/page.js';
import { poolBadges, poolTable, poolTraits } from '../parts/pool-table.js';
import { rangePicker } from '../parts/range.js';
import { table } from '../parts/table.js';
import { trafficCard } from '../parts/traffic.js';

const REASONS = {
  above_target: 'The signal was above its target',
  draining: 'The backend’s queue was draining',
  below_target: 'The signal was below its target',
  no_reports: 'No reports came',
  pinned: 'It was pinned',
  unpinned: 'Its pin ended',
  rule_changed: 'The rule changed',
};

const storeProblem = answer => answer?.error && notice('bad', 'These are this node’s own amounts.', answer.error);

export function poolsPage() {
  const found = watch('pools', {}, { seconds: 2 });
  const isShown = ({ domain }) => domain === (onlyDomain() ?? domain);
  return [
    heading({ title: 'Pools', below: 'Limits that many clients share.' }),
    storeProblem(found.answer),
    card({ id: 'pools', title: 'Shared pools' },
      loaded(found, ({ pools }) => poolTable(pools.filter(isShown), 'No limit has fair_by, priorities or adapt.'))),
  ];
}

export function poolPage({ domain, descriptor }) {
  const found = watch(poolPath({ domain, descriptor }));
  const pools = found.answer?.pools ?? [];
  const rule = pools[0]?.rule;
  const rates = rule && watch('rules', { scope: 'fleet', rule }, { seconds: 2 }).answer?.rules[0]?.per_second;
  return [
    heading({
      above: [h('a', { href: linkTo('pools') }, 'Pools'), ` / ${domain}`],
      title: code(descriptor),
      badges: pools.map(poolBadges),
      below: rule && ['Under the rule ', ruleLink(rule)],
      actions: rule && rangePicker(),
    }),
    storeProblem(found.answer),
    loaded(found, () => pools.map(amountCard)),
    rule && trafficCard({ rule, rates }),
    columns(
      pools.filter(pool => pool.adapt).map(movesCard),
      [pools.filter(pool => pool.priorities.length > 0).map(classesCard), recentChangesCard({ domain, descriptor })]),
  ];
}

function amountCard(pool, index) {
  const { amount, rule_amount, used, adapt } = pool;
  const actions = adapt && [
    adapt.pin && action('Unpin', () => openUnpinForm(pool), { key: 'unpin', id: 'unpin' }),
    action(adapt.pin ? 'Change pin' : 'Pin the amount', () => openPinForm(pool), { id: 'pin' }),
  ];
  const bounds = adapt ? `between ${exact(adapt.min)} and ${exact(rule_amount)}` : 'as in the rule';
  return card({ id: `amount-${index}`, title: pool.description ?? 'No longer in the rules', note: poolTraits(pool), actions },
    h('div.figures',
      figure({ title: 'Amount', value: exact(amount), detail: adapt?.pin ? `pinned, ${ending(adapt.pin.expires_at)}` : bounds }),
      figure({
        title: 'In use', value: used === null ? '?' : exact(used),
        detail: used !== null && amount > 0 && `${Math.round((100 * used) / amount)}% of the amount`,
      }),
      adapt && figure({
        title: 'Signal', value: adapt.signal === null ? '–' : rounded(adapt.signal), detail: `target ${exact(adapt.target)}`,
      }),
      adapt && figure({ title: 'Reports', value: [rounded(adapt.reports_per_second), h('small', '/s')], detail: 'from Envoy' })));
}

const causeOf = ({ reason, ended_at }) =>
  titled(REASONS[reason] ?? words(reason), h('span', { title: dayAndTime(ended_at) }, ago(ended_at)));

const movesCard = ({ adapt }, index) =>
  card({ id: `moves-${index}`, title: 'Why the amount moved' }, table({
    rows: adapt.moves, keyOf: move => [move.began_at, move.reason], ifEmpty: 'It has not moved.',
    columns: [
      { title: 'Cause', cell: causeOf },
      { title: 'Signal', kind: 'number', cell: move => (move.signal === null ? '–' : rounded(move.signal)) },
      { title: 'Amount', kind: 'number', cell: move => [`${exact(move.from)} → `, h('b', exact(move.to))] },
    ],
  }));

const classesCard = ({ priorities, used }, index) =>
  card({ id: `classes-${index}`, title: 'Priorities', note: 'The last is shed first' }, table({
    rows: priorities, keyOf: row => row.class,
    columns: [
      { title: 'Class', cell: row => [code(row.class), used !== null && used >= row.refused_at && h('span.badge.bad', 'shed')] },
      { title: 'Refused at', kind: 'number', cell: row => `${exact(row.refused_at)} in use` },
    ],
  }));
