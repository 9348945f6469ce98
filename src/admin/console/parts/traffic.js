// The card with the traffic of the fleet, a domain or a rule: the rates now, and the chart of the range.

import { h } from '../core/dom.js';
import { rounded } from '../core/format.js';
import { watch } from '../core/live.js';
import { chart } from './chart.js';
import { figure, loaded } from './page.js';
import { currentRange } from './range.js';
import { SERIES } from './series.js';

const MAX_CHANGES_MARKED = 200;
const NODES = { fleet: 'all nodes', node: 'this node only' };
const FIGURES = ['admitted', 'refused', 'shadow_refused', 'failed'].map(name => SERIES.find(it => it.name === name));

/** `rates` are those of now, by series; a domain's come from its history. A rule's card counts hits, and others calls. */
export function trafficCard({ domain, rule, rates }) {
  const { times, seconds, title, isLive } = currentRange();
  const history = watch('history', { domain, rule, ...times }, { seconds });
  const changes = watch('audit', { domain, rule, ...times, limit: MAX_CHANGES_MARKED }, { seconds: Math.max(3, seconds) });
  const totalOf = name => history.answer?.[name].reduce((sum, count) => sum + count, 0) ?? 0;
  const meanOf = name => totalOf(name) / (history.answer?.admitted.length * history.answer?.step_seconds) || 0;
  const latest = domain && isLive && watch('history', { domain, since: '10s' }).answer;
  const rateNow = name => (latest ? latest[name].at(-1) / latest.step_seconds : rates?.[name]);
  const rateOf = name => (isLive ? rateNow(name) : history.answer && meanOf(name));
  // A call fails as a whole, so a rule has no such figure.
  const figures = FIGURES.filter(({ name }) => !rule || name !== 'failed').map(({ name, title }) => figure({
    id: name, title, tone: name,
    value: [rateOf(name) === undefined ? '–' : rounded(rateOf(name)), h('small', isLive ? '/s now' : '/s on average')],
    detail: `${rounded(totalOf(name))} in the range`,
  }));
  return h('section.card', { id: 'traffic', 'aria-label': 'Traffic' },
    h('div.figures', figures),
    loaded(history, answer => [
      chart(answer, changes.answer?.entries ?? []),
      h('p.caption.quiet',
        h('span', `${rule ? 'Hits' : 'Calls'} a second on ${NODES[answer.scope]}, ${title}`),
        h('span', 'Marks are changes. Drag to zoom in.')),
    ]));
}
