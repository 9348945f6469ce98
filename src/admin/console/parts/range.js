// The range of time that a page shows: the last so many minutes, or a part that was picked on a chart.

import { h } from '../core/dom.js';
import { dayAndTime, timeOfDay } from '../core/format.js';
import { currentView, linkWith } from '../core/view.js';
import { tabs } from './page.js';

/** A longer range moves less in a second and costs more to read, so it is read every `seconds`. */
const RANGES = [
  { name: '5m', title: 'last 5 minutes', seconds: 1 },
  { name: '15m', title: 'last 15 minutes', seconds: 2 },
  { name: '1h', title: 'last hour', seconds: 5 },
  { name: '6h', title: 'last 6 hours', seconds: 30 },
  { name: '24h', title: 'last 24 hours', seconds: 60 },
];

/** A client's traffic is kept by the minute, so its page begins with a longer range. */
const defaultRange = () => RANGES[currentView().page === 'client' ? 2 : 1];

/** `times` has the parameters that ask the API for the range. `isLive` says that it ends now. */
export function currentRange() {
  const { range, from, to } = currentView();
  if (Date.parse(from) < Date.parse(to)) {
    const title = `${dayAndTime(from)} to ${timeOfDay(to)}`;
    return { title, seconds: 30, isLive: false, times: { since: from, until: to } };
  }
  const chosen = RANGES.find(({ name }) => name === range) ?? defaultRange();
  return { ...chosen, isLive: true, times: { since: chosen.name } };
}

export function rangePicker() {
  const current = currentRange();
  return [
    !current.isLive && h('span.quiet', current.title),
    tabs('Range of time', RANGES.map(({ name }) =>
      ({ title: name, href: linkWith({ range: name, from: null, to: null }), isCurrent: name === current.name }))),
  ];
}
