// The live nodes, with the rules that each runs and the health of its store.

import { h } from '../core/dom.js';
import { ago, counted, exact, joined, rounded } from '../core/format.js';
import { watch } from '../core/live.js';
import { watchStatus } from '../core/session.js';
import { badge, card, code, heading, loaded, meter, titled } from '../parts/page.js';
import { table } from '../parts/table.js';

const KEPT_IN = { redis: 'Redis, for every node', state_file: 'The state file', memory: 'Memory only' };
const COLLECTIONS = [['clients', 'Plans of clients'], ['boosts', 'Boosts'], ['blocks', 'Blocks'], ['overrides', 'Overrides']];

export function nodesPage() {
  const found = watch('nodes');
  const status = watchStatus().answer;
  const title = found.answer?.scope === 'node' ? 'This node only' : counted(found.answer?.nodes.length ?? 0, 'node');
  return [
    heading({
      title: 'Nodes',
      below: [`This console is served by Weir ${status.version}. `, h('a', { href: 'openapi.json' }, 'Its API')],
    }),
    card({ id: 'nodes', title: found.answer ? title : 'Nodes' }, loaded(found, ({ nodes }) => nodeTable(nodes))),
    h('div.columns.is-even', h('div', storeCard(status.store)), h('div', collectionsCard(status))),
  ];
}

const health = isWell => h('span.health', { class: isWell ? 'good' : 'bad' }, h('i.key'), isWell ? 'Healthy' : 'Failing');

function nodeTable(nodes) {
  const [usual] = [...Map.groupBy(nodes, node => node.rules.version).values()].sort((a, b) => b.length - a.length);
  const nameOf = node => titled(
    [h('b', node.name), node.is_self && badge('this node'), node.shadow_mode && badge('shadow mode', 'warn')],
    joined(`Weir ${node.version}`, `started ${ago(node.started_at)}`));
  const rulesOf = ({ rules }) => [
    titled(
      [code(rules.version.slice(0, 8) || 'none'), rules.version !== usual[0].rules.version && badge('differs', 'warn')],
      joined(counted(rules.count, 'rule'), rules.loaded_at && `loaded ${ago(rules.loaded_at)}`)),
    rules.error && h('div.error', `Reload failed: ${rules.error}`),
  ];
  const callsOf = ({ load: { calls_per_second: calls } }) => titled(
    h('b', `${rounded(Object.values(calls).reduce((sum, rate) => sum + rate))}/s`),
    joined(`${rounded(calls.refused)} refused`, calls.failed > 0 && `${rounded(calls.failed)} failed`));
  const busyOf = ({ load: { busy_percent } }) =>
    h('span.gauge', meter(busy_percent / 100, busy_percent < 80 ? 'admitted' : 'bad'), h('b', `${busy_percent}%`));
  return table({
    rows: nodes, keyOf: node => node.id, ifEmpty: 'No node has reported yet.',
    columns: [
      { title: 'Node', cell: nameOf },
      { title: 'Rules', kind: 'text', cell: rulesOf },
      { title: 'Store', kind: 'text', cell: ({ store }) => titled(health(store.healthy), store.problem) },
      { title: 'Calls', kind: 'number', cell: callsOf },
      { title: 'Busy', kind: 'number', cell: busyOf },
    ],
  });
}

const storeCard = ({ shards }) =>
  card({ id: 'store', title: 'Store', note: 'As this node sees it' }, table({
    rows: shards, keyOf: shard => shard.name, ifEmpty: 'Embedded. The counts are in this node’s memory.',
    columns: [
      { title: 'Redis server', cell: shard => titled(code(shard.name), shard.problem) },
      { title: 'State', kind: 'number', cell: ({ connected, problem }) => health(connected && !problem) },
    ],
  }));

const collectionsCard = status =>
  card({ id: 'collections', title: 'Set by operators' }, table({
    rows: COLLECTIONS.map(([name, title]) => ({ title, ...status[name] })), keyOf: row => row.title,
    columns: [
      { title: 'Kind', cell: row => titled(row.title, row.problem) },
      { title: 'Kept in', kind: 'text', cell: row => KEPT_IN[row.kept_in] },
      { title: 'In force', kind: 'number', cell: row => [h('b', exact(row.count)), h('span.quiet', ` of ${rounded(row.max)}`)] },
    ],
  }));
