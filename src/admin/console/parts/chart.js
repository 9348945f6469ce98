// The chart of traffic, with a mark for each change. The pointer or the arrow keys read a bar, and a drag zooms in.

import { h } from '../core/dom.js';
import { counted, rounded, timeOfDay, toInstant } from '../core/format.js';
import { redraw } from '../core/live.js';
import { go, linkTo, linkWith } from '../core/view.js';
import { summaryOf } from './changes.js';
import { empty } from './page.js';
import { barsOf, SERIES, ticksOf, topOf } from './series.js';

/** Changes that fall in the same one of this many parts of the chart share a mark. */
const MARK_SLOTS = 24;
const MAX_CHANGES_IN_READOUT = 4;
/** A shorter drag, as a share of the width, is a click. */
const LEAST_DRAG = 0.02;

/** Where the pointer is and where a drag began, as shares of the width. */
let cursor = null;
let dragStart = null;

const percent = share => `${(100 * share).toFixed(3)}%`;

export function chart(history, changes, { isByMinute = false } = {}) {
  const bars = barsOf(history, isByMinute ? 60 : 1);
  if (bars.length === 0) return empty('History does not reach back that far.');
  const axis = timeAxis(bars[0].from, bars.at(-1).to);
  const top = topOf(bars);
  const marks = marksOf(changes, axis);
  const { times, withSeconds } = ticksOf(axis.from, axis.to);
  return h('div.chart',
    h('div.marks', marks.map(mark)),
    h('div.scale', { 'aria-hidden': 'true' }, [top, top / 2, 0].map(rate => h('span', rounded(rate)))),
    h('div.plot', {
      tabindex: 0, role: 'group', 'aria-label': 'Traffic over time. The arrow keys read it, and Enter zooms in.',
      ...controls(axis, bars.length),
    },
      h('svg', { viewBox: '0 0 1000 1000', preserveAspectRatio: 'none', 'aria-hidden': 'true' }, areas(bars, axis, top)),
      marks.map(({ share }) => h('i.change', { style: { left: percent(share) } })),
      cursor !== null && dragStart !== null && h('i.selection', {
        style: { left: percent(Math.min(cursor, dragStart)), width: percent(Math.abs(cursor - dragStart)) },
      }),
      cursor !== null && readout(bars, marks, axis, isByMinute ? 'min' : 's')),
    h('div.ticks', { 'aria-hidden': 'true' }, times.map(time =>
      h('span', { key: time, style: { left: percent(axis.shareOf(time)) } }, timeOfDay(time, { withSeconds })))));
}

function timeAxis(from, to) {
  return { from, to, shareOf: time => (time - from) / (to - from), timeAt: share => from + share * (to - from) };
}

/** One stepped area for each series, on top of those before it. */
function areas(bars, axis, top) {
  const x = time => (1000 * axis.shareOf(time)).toFixed(1);
  const y = rate => (1000 * (1 - rate / top)).toFixed(1);
  return SERIES.map(({ name }, level) => {
    const below = bar => SERIES.slice(0, level).reduce((sum, lower) => sum + bar.rates[lower.name], 0);
    const box = bar => `M${x(bar.from)} ${y(below(bar))}V${y(below(bar) + bar.rates[name])}H${x(bar.to)}V${y(below(bar))}Z`;
    return h('path', { class: name, d: bars.filter(bar => bar.rates[name] > 0).map(box).join('') });
  });
}

/** The changes come newest first. One that is newer than the last bar stands at the chart's end. */
function marksOf(changes, axis) {
  const slotLength = (axis.to - axis.from) / MARK_SLOTS;
  const marks = [];
  for (const change of changes.toReversed()) {
    const time = Date.parse(change.at);
    if (time < axis.from) continue;
    if (time - marks.at(-1)?.time < slotLength) marks.at(-1).changes.push(change);
    else marks.push({ time, share: Math.min(1, axis.shareOf(time)), changes: [change] });
  }
  return marks;
}

function mark({ time, share, changes }) {
  const until = toInstant(Date.parse(changes.at(-1).at) + 1000);
  return h('a', {
    key: changes[0].id,
    href: linkTo('audit', { since: toInstant(time), until }),
    'aria-label': `${counted(changes.length, 'change')} at ${timeOfDay(time)}: ${summaryOf(changes[0])}`,
    style: { left: percent(share) },
    onpointerenter: () => point(share), onfocus: () => point(share),
    onpointerleave: () => point(null), onblur: () => point(null),
  }, changes.length);
}

function readout(bars, marks, axis, unit) {
  const bar = bars.find(({ to }) => to > axis.timeAt(cursor)) ?? bars.at(-1);
  const changes = marks.filter(({ share }) => Math.abs(share - cursor) < 0.5 / MARK_SLOTS).flatMap(it => it.changes);
  const unlisted = changes.length - MAX_CHANGES_IN_READOUT;
  return h('div.cursor', { class: cursor > 0.5 && 'is-late', style: { left: percent(cursor) } },
    h('div.readout', { role: 'status' },
      h('b', `${timeOfDay(bar.from)} to ${timeOfDay(bar.to)}`),
      SERIES.toReversed().map(({ name, title }) =>
        h('p.rate', { class: name }, h('i.key'), title, h('b', `${rounded(bar.rates[name])}/${unit}`))),
      changes.slice(0, MAX_CHANGES_IN_READOUT).map(change => h('p.note', `${timeOfDay(change.at)} ${summaryOf(change)}`)),
      unlisted > 0 && h('p.note', `and ${unlisted} more`)));
}

function point(share) {
  cursor = share === null ? null : Math.max(0, Math.min(1, share));
  if (share === null) dragStart = null;
  // Removing a focused element blurs it in the middle of a drawing, which must end first.
  queueMicrotask(redraw);
}

function controls(axis, barCount) {
  const shareUnder = ({ currentTarget, clientX }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    return (clientX - left) / width;
  };
  const zoom = (...shares) => {
    const [from, to] = shares.toSorted((a, b) => a - b).map(axis.timeAt);
    go(linkWith({ from: toInstant(from), to: toInstant(Math.min(to + 1000, axis.to)), range: null }));
  };
  return {
    onpointermove: event => point(shareUnder(event)),
    onpointerleave: () => point(null),
    onblur: () => point(null),
    onpointerdown: event => {
      event.currentTarget.setPointerCapture(event.pointerId);
      point(shareUnder(event));
      dragStart = cursor;
    },
    onpointerup: () => {
      if (dragStart !== null && Math.abs(cursor - dragStart) >= LEAST_DRAG) zoom(dragStart, cursor);
      dragStart = null;
    },
    onkeydown: event => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (step) point((cursor ?? 1) + (step * (event.shiftKey ? 10 : 1)) / barCount);
      if (event.key === 'Enter' && cursor !== null) zoom(Math.max(0, cursor - 0.1), cursor + 0.1);
      if (event.key === 'Escape') point(null);
    },
  };
}

addEventListener('hashchange', () => point(null));
