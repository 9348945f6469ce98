// The most refused and the busiest clients, of all rules or of one.

import { isBlockable } from '../core/descriptor.js';
import { h } from '../core/dom.js';
import { rounded, span } from '../core/format.js';
import { watch } from '../core/live.js';
import { onlyDomain } from '../core/view.js';
import { clientLink, ruleLink } from './links.js';
import { action, card, loaded, meter, titled } from './page.js';
import { currentRange } from './range.js';
import { table } from './table.js';

const MAX_ROWS = 10;
/** The rules whose clients are asked for. Some may lead by a rate that is only fading, so there are more than rows. */
const MAX_RULES = 20;
/** This many rows go to the most refused of the range, so that small refusals now cannot hide a flood that has ended. */
const ROWS_OF_RANGE = 4;

/** A client's rate fades slowly, so it is this that tells when its calls have stopped. */
const hasStopped = client => client.idle_seconds >= Math.max(3, Math.min(10, 2 / client.per_second));

const keyOf = ({ rule, descriptor }) => JSON.stringify([rule, descriptor]);

/** One row for each client of each rule, however many of the rule's limits it has met. */
function rowsOfNow(rules) {
  const clients = rules.flatMap(({ domain, rule, clients }) => clients.map(client => ({ ...client, domain, rule })));
  return [...Map.groupBy(clients, keyOf).values()].map(group => ({
    ...group[0],
    limits: group.map(client => client.limit).filter(Boolean),
    rate: Math.max(...group.map(client => (hasStopped(client) ? 0 : client.per_second))),
    idle_seconds: Math.min(...group.map(client => client.idle_seconds)),
  }));
}

/** Those who are refused now come first, and then those who were refused most in the range. */
function watchRefused(rule, series) {
  const { times, seconds, isLive } = currentRange();
  const past = watch('history/refused', { domain: onlyDomain(), rule, ...times }, { seconds: Math.max(3, seconds) });
  const ofNow = { scope: 'fleet', domain: onlyDomain(), rule, limit: MAX_RULES };
  const present = isLive ? watch('refused', ofNow, { seconds: 0.5 }) : past;
  const rules = present.answer?.rules?.filter(({ shadow }) => shadow === (series === 'shadow_refused')) ?? [];
  const rows = new Map(rowsOfNow(rules).map(row => [keyOf(row), row]));
  for (const client of past.answer?.clients.filter(client => client[series] > 0) ?? []) {
    rows.set(keyOf(client), { rate: 0, ...client, ...rows.get(keyOf(client)), total: client[series] });
  }
  const byTotal = [...rows.values()].sort((a, b) => (b.total ?? 0) - (a.total ?? 0));
  const byRate = byTotal.toSorted((a, b) => b.rate - a.rate);
  const chosen = [...new Set([...byTotal.slice(0, ROWS_OF_RANGE), ...byRate])].slice(0, MAX_ROWS);
  const ranked = byRate.filter(row => chosen.includes(row));
  return { answer: present.answer && ranked, error: present.error ?? past.error };
}

function clientColumn(ofOneRule) {
  const detail = ({ rule, limits, rate, idle_seconds }) => [
    !ofOneRule && ruleLink(rule),
    limits?.length > 0 && `by ${limits.join(', ')}`,
    rate === 0 && idle_seconds !== undefined && `stopped ${span(idle_seconds)} ago`,
  ].filter(Boolean).flatMap((part, index) => [index > 0 && ' · ', part]);
  return { title: 'Client', cell: row => titled(clientLink(row), detail(row)) };
}

function rateColumn(rows, tone) {
  const most = Math.max(1, ...rows.map(row => row.rate));
  const cell = ({ rate }) => h('span.gauge', meter(rate / most, tone), h('b', rate > 0 ? `${rounded(rate)}/s` : '–'));
  return { title: 'Now', kind: 'number', cell };
}

function refusedTable(rows, { rule, tone, ifEmpty, onBlock }) {
  const blockButton = row => row.domain && isBlockable(row) && !row.limits?.includes('block')
    && action('Block', () => onBlock(row), { 'aria-label': `Block ${row.descriptor}` });
  return table({
    rows, keyOf, ifEmpty,
    columns: [
      clientColumn(rule),
      currentRange().isLive && rateColumn(rows, tone),
      { title: 'In the range', kind: 'number', cell: ({ total }) => (total ? rounded(total) : '–') },
      onBlock && { kind: 'buttons', cell: blockButton },
    ],
  });
}

export function refusedCard({ rule, onBlock }) {
  const options = { rule, onBlock, tone: 'refused', ifEmpty: 'Nobody was refused in this range.' };
  return card({ id: 'most-refused', title: 'Most refused' },
    loaded(watchRefused(rule, 'refused'), rows => refusedTable(rows, options)));
}

/** There is no card while no shadow rule or trial would have refused anyone. */
export function shadowCard({ rule }) {
  const rows = watchRefused(rule, 'shadow_refused').answer ?? [];
  return rows.length > 0 && card({ id: 'would-be-refused', title: 'Would be refused', note: 'By shadow rules and trials' },
    refusedTable(rows, { rule, tone: 'shadow_refused' }));
}

export function busiestCard({ rule }) {
  return card({ id: 'busiest', title: 'Busiest', note: 'Admitted now' },
    loaded(watch('busiest', { domain: onlyDomain(), rule, limit: MAX_RULES }, { seconds: 2 }), ({ rules }) => {
      const rows = rowsOfNow(rules).filter(row => row.rate > 0).sort((a, b) => b.rate - a.rate).slice(0, MAX_ROWS);
      const columns = [clientColumn(rule), rateColumn(rows, 'admitted')];
      return table({ rows, keyOf, columns, ifEmpty: 'No calls are being admitted.' });
    }));
}
