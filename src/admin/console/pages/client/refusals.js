// Why a client is refused: the answer in one line, and its recent refusals with their causes.

import { descriptorPath } from '../../core/api.js';
import { secondsUntil } from '../../core/clock.js';
import { isWhole } from '../../core/descriptor.js';
import { h } from '../../core/dom.js';
import { ago, dayAndTime, ending, exact, span, timeOfDay } from '../../core/format.js';
import { UNLIMITED } from '../../core/limits.js';
import { watch } from '../../core/live.js';
import { clientLink, ruleLink } from '../../parts/links.js';
import { notice } from '../../parts/notices.js';
import { badge, card, loaded, titled } from '../../parts/page.js';
import { table } from '../../parts/table.js';

/** A refusal is the page's headline for this long, and afterwards only while its limit is still spent. */
const HEADLINE_SECONDS = 300;

const CAUSES = {
  limit: 'The limit', penalty: 'The penalty of the limit', block: 'A block', store_failure: 'A store failure, under the limit',
  fair_share: 'Its fair share of the pool', priority: 'Its priority in the pool',
};

/** Such as "The limit budget of org=acme". `subject` is the page's. */
function causeOf({ cause, limit, descriptor, is_cut }, { domain, descriptor: own }, prefix = CAUSES[cause]) {
  const owner = descriptor !== own && [cause === 'block' ? ' on ' : ' of ', clientLink({ domain, descriptor, is_cut })];
  return [prefix, limit && [' ', h('b', limit)], owner];
}

/** Where the limit that refused stands now, as `{ isOver, text }`. Nothing if that is not known. */
function standingOf(refusal, { domain }) {
  if (!isWhole(refusal) || !['limit', 'penalty', 'block'].includes(refusal.cause)) return null;
  const { answer } = watch(descriptorPath('buckets', { domain, descriptor: refusal.descriptor }));
  if (answer?.block) return { isOver: true, text: `It is blocked now, with ${ending(answer.block.expires_at).replace('ends', 'an end')}.` };
  if (answer && refusal.cause === 'block') return { isOver: false, text: 'The block is over.' };
  const bucket = answer?.buckets.find(({ limit }) => (refusal.limit ? limit.name === refusal.limit : limit.description === refusal.description));
  if (!bucket || bucket.error || answer.is_plan_unknown) return null;
  if (bucket.penalty?.until) return { isOver: true, text: `The penalty ${ending(bucket.penalty.until)}.` };
  if (bucket.limit.unlimited || bucket.funds?.max_overage >= UNLIMITED) return { isOver: false, text: 'It is unlimited now.' };
  if (bucket.remaining > 0) return { isOver: false, text: `It has ${exact(bucket.remaining)} left now.` };
  const wait = bucket.retry_in_seconds;
  return { isOver: true, text: `It is still spent${wait === null ? '' : `, and has room again in ${span(wait)}`}.` };
}

/** The answer to "why am I refused?", while there is one. */
export function headline(subject, activity) {
  const refusal = activity?.refusals.find(({ shadow }) => !shadow);
  if (!refusal) return null;
  const standing = standingOf(refusal, subject);
  if (!standing?.isOver && -secondsUntil(refusal.last_at) > HEADLINE_SECONDS) return null;
  const prefix = CAUSES[refusal.cause].replace(/^./, letter => letter.toLowerCase());
  // The title changes every second, so it cannot be the key: the link would lose the focus.
  return h('div', { id: 'why' }, notice(standing?.isOver === false ? 'warn' : 'bad', `Refused ${ago(refusal.last_at)}`,
    ['by ', causeOf(refusal, subject, prefix), refusal.description && ` (${refusal.description})`, '. ', standing?.text], null, 'why'));
}

export function refusalsCard(subject, found) {
  const detailOf = ({ description, rule }) => [description && `${description} · `, ruleLink(rule)];
  const timeOf = ({ first_at, last_at }) =>
    titled(h('time', { datetime: last_at, title: dayAndTime(last_at) }, ago(last_at)), `since ${timeOfDay(first_at)}`);
  const note = { fleet: 'On any node', node: 'On this node only' }[found.answer?.scope];
  return card({ id: 'refusals', title: 'Recent refusals', note }, loaded(found, ({ refusals }) => table({
    rows: refusals,
    keyOf: row => [row.cause, row.descriptor, row.limit, row.description, row.shadow, row.first_at],
    ifEmpty: 'None of its calls was refused lately.',
    columns: [
      { title: 'Cause', cell: row => titled([causeOf(row, subject), row.shadow && badge('shadow only', 'warn')], detailOf(row)) },
      { title: 'Calls', kind: 'number', cell: row => h('b', exact(row.count)) },
      { title: 'Last', kind: 'number', cell: timeOf },
    ],
  })));
}
