// Entries of the audit log, in words.

import { h } from '../core/dom.js';
import { ago, capitalised, counted, dayAndTime, exact, joined, words } from '../core/format.js';
import { describeAssignment, describeBoost, describeOverride } from '../core/limits.js';
import { watch } from '../core/live.js';
import { linkTo, onlyDomain } from '../core/view.js';
import { clientLink, poolLink, ruleLink } from './links.js';
import { card, empty, loaded } from './page.js';

const MAX_RECENT = 5;
/** A reload lists plans and credits among the rules, under a name such as `shop plan pro`. */
const PLAN_NAME = /^[^.]+ (plan|credits) /;

const until = ({ expires_at }) => (expires_at ? `until ${dayAndTime(expires_at)}` : 'no end');

/** How to say the old or the new value of each kind of change. */
const VALUE_IN_WORDS = new Map([
  ['override', value => joined(describeOverride(value), value.expires_at && until(value))],
  ['assignment', describeAssignment],
  ['boost', value => joined(describeBoost(value), until(value))],
  ['credits', ({ limit, amount, id }) => joined(`${limit}: ${amount > 0 ? '+' : ''}${exact(amount)}`, id)],
  ['block', value => joined('Blocked', until(value))],
  ['exemption', value => joined('Exempt', until(value))],
  ['pin', value => joined(`Pinned at ${exact(value.amount)}`, until(value))],
  ['penalty', value => joined(value.limit, `breach ${value.breach}`, `until ${dayAndTime(value.until)}`)],
  ['buckets', used => `${used.map(amount => (amount === null ? '?' : exact(amount))).join(' and ')} used`],
  ['rules', ({ version, rules_changed }) =>
    joined(version?.slice(0, 8), rules_changed && `${counted(rules_changed, 'rule')} changed`)],
]);

const fieldsInWords = value =>
  joined(Object.entries(value).filter(([, field]) => field !== null).map(([name, field]) => `${words(name)} ${field}`));

function valueInWords({ kind, action }, value) {
  // A value that was too long to keep whole is text.
  if (value === null || typeof value === 'string') return value;
  if (typeof value !== 'object') return kind === 'buckets' ? 'fresh' : String(value);
  const describe = /^imported|moved$/.test(action) ? null : VALUE_IN_WORDS.get(kind);
  return (describe ?? fieldsInWords)(value);
}

function titleOf({ kind, action, old, new: next }) {
  let verb = action;
  if (action === 'changed' && old === null) verb = 'set';
  if (action === 'changed' && next === null) verb = 'removed';
  return capitalised(`${kind === 'assignment' ? 'plan' : kind} ${verb}`);
}

export const summaryOf = entry =>
  joined(titleOf(entry), entry.descriptor ?? entry.client, entry.by && `by ${entry.by}`);

function subjectOf(entry) {
  if (entry.kind === 'pin' && entry.descriptor) return poolLink(entry);
  return entry.descriptor ?? entry.client ? clientLink(entry) : entry.domain && h('span.code', entry.domain);
}

const difference = (before, after) =>
  [before && h('del', before), before && after && h('span.quiet', ' → '), after && h('ins', after)];

/**
 * The limits of `text` that differ from those of `other`, each with its amount and the details that differ. The API
 * puts `; ` between a rule's limits and `, ` between a limit's details.
 */
function differing(text, other) {
  if (!text || !other) return text;
  const others = other.split('; ');
  const shortened = (limit, index) => {
    const otherDetails = others[index]?.split(', ') ?? [];
    return limit.split(', ').filter((detail, place) => place === 0 || !otherDetails.includes(detail)).join(', ');
  };
  return text.split('; ').map((limit, index) => !others.includes(limit) && shortened(limit, index)).filter(Boolean).join('; ');
}

function item(entry, { isDetailed }) {
  const limits = entry.limits.slice(0, isDetailed ? undefined : 2);
  return h('li', { key: entry.id },
    h('div.when.quiet',
      h('time', { datetime: entry.at, title: dayAndTime(entry.at) }, isDetailed ? dayAndTime(entry.at) : ago(entry.at)),
      entry.by && h('a.by', { href: linkTo('audit', { by: entry.by }) }, entry.by),
      isDetailed && h('span', `on ${entry.node}`)),
    h('div.what',
      h('p', h('b', titleOf(entry)), ' ', subjectOf(entry)),
      h('p', difference(valueInWords(entry, entry.old), valueInWords(entry, entry.new))),
      limits.map(({ rule, old, new: next }) =>
        h('p', PLAN_NAME.test(rule) ? rule : ruleLink(rule), ': ', difference(differing(old, next), differing(next, old)))),
      entry.reason && h('p.reason', entry.reason)));
}

export function changeList(entries, { isDetailed = false, ifEmpty }) {
  if (entries.length === 0) return empty(ifEmpty);
  return h('ol.changes', { steady: true, class: isDetailed && 'is-detailed' }, entries.map(it => item(it, { isDetailed })));
}

/** `filter` has parameters of /v1/audit. */
export function recentChangesCard(filter = {}) {
  const all = h('a', { href: linkTo('audit', filter) }, 'Audit log');
  return card({ id: 'changes', title: 'Recent changes', actions: all },
    loaded(watch('audit', { domain: onlyDomain(), ...filter, limit: MAX_RECENT }, { seconds: 3 }),
      ({ entries }) => changeList(entries, { ifEmpty: 'Nothing has been changed.' })));
}
