// What an operator must know before trusting any page.

import { h } from '../core/dom.js';
import { counted } from '../core/format.js';
import { watchedWarnings } from '../core/live.js';
import { linkTo } from '../core/view.js';

const COLLECTIONS = ['overrides', 'clients', 'boosts', 'blocks'];

export const notice = (tone, title, text, detail, key = title) =>
  h('div.notice', { key, class: tone }, h('strong', title), ' ', text, detail && h('pre', detail));

export function notices({ answer, error }) {
  const silence = () =>
    notice('bad', 'This node does not answer.', answer && 'The figures below are old.', error.message);
  return h('div', { id: 'notices', role: 'status' }, error ? silence() : answer && noticesOf(answer));
}

function noticesOf(status) {
  const { store, rules, fleet, scope, warnings, shadow_mode, shadows } = status;
  const down = store.shards.filter(shard => !shard.connected || shard.problem);
  const collections = COLLECTIONS.map(name => status[name]);
  const outOfDate = collections.find(collection => collection.problem);
  const seeNodes = h('a', { href: linkTo('nodes') }, 'See the nodes');
  return [
    !store.healthy && notice('bad', 'Redis cannot be reached.',
      `${scope === 'node' ? 'These are this node’s own figures, not the fleet’s. ' : ''}Limits follow on_store_failure, `
        + 'and the known plans, boosts, blocks and overrides stay in force.',
      down.map(shard => `${shard.name}: ${shard.problem ?? 'not connected'}`).join('\n')),
    store.healthy && fleet?.store_unhealthy > 0
      && notice('bad', `${counted(fleet.store_unhealthy, 'node')} cannot use all of Redis.`, seeNodes),
    store.healthy && outOfDate && notice('bad', 'This node may lack the latest changes.', outOfDate.problem),
    rules.error && notice('bad', 'The last reload failed.', 'The domains of a bad file keep their last good rules.', rules.error.message),
    !rules.error && fleet?.rules_failing > 0
      && notice('bad', `The last reload failed on ${counted(fleet.rules_failing, 'node')}.`, seeNodes),
    store.healthy && watchedWarnings().map(warning => notice('warn', warning, warnings.includes(warning) && seeNodes)),
    shadows.length > 0 && notice('warn', 'Some limits refuse nobody.', 'End that with `weir shadows delete`.',
      shadows.map(({ domain, limit, expires_at }) => `${domain}: ${limit}, until ${expires_at}`).join('\n')),
    shadow_mode && notice('warn', 'SHADOW_MODE is on.', 'Refusals are counted, but every request is admitted.'),
    collections.some(({ kept_in, count }) => kept_in === 'memory' && count > 0)
      && notice('warn', 'Changes made here will not survive a restart.', 'Give WEIR_STATE_FILE a path to keep them.'),
  ];
}
