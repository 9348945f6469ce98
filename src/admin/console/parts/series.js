// The arithmetic of a chart: from an answer of /v1/history to bars, a scale and ticks.

/** The verdicts, from the bottom of a bar to its top. */
export const SERIES = [
  { name: 'admitted', title: 'Admitted' },
  { name: 'shadow_refused', title: 'Would be refused' },
  { name: 'refused', title: 'Refused' },
  { name: 'failed', title: 'Failed' },
];

const MAX_BARS = 200;
const MAX_TICKS = 6;
const ROUND_SECONDS = [1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14_400, 21_600];

const roundSpan = least => 1000 * (ROUND_SECONDS.find(seconds => seconds >= least) ?? least);

/** Each bar is `{ from, to, rates }`. Bars start on round times, so that a bar keeps its height as the chart moves. */
export function barsOf(history, unitSeconds) {
  const step = 1000 * history.step_seconds;
  const length = roundSpan(history.step_seconds * Math.max(1, history.admitted.length / MAX_BARS));
  const start = Date.parse(history.from);
  const steps = history.admitted.map((_, index) => ({ index, time: start + index * step }));
  return [...Map.groupBy(steps, ({ time }) => Math.floor(time / length)).values()].map(group => {
    const rateOf = name => group.reduce((sum, { index }) => sum + history[name][index], 0) / (group.length * step / 1000 / unitSeconds);
    const rates = Object.fromEntries(SERIES.map(({ name }) => [name, rateOf(name)]));
    return { from: group[0].time, to: group.at(-1).time + step, rates };
  });
}

/** The round number at the top of the scale, whose half is round too. */
export function topOf(bars) {
  const highest = Math.max(1, ...bars.map(({ rates }) => Object.values(rates).reduce((sum, rate) => sum + rate)));
  const power = 10 ** Math.floor(Math.log10(highest));
  return power * [1, 2, 3, 4, 6, 8, 10].find(factor => factor * power >= highest);
}

/** Round times of the local clock between two times. */
export function ticksOf(from, to) {
  const length = roundSpan((to - from) / 1000 / MAX_TICKS);
  const offset = 60_000 * new Date(from).getTimezoneOffset();
  const times = [];
  for (let time = Math.ceil((from - offset) / length) * length + offset; time <= to; time += length) times.push(time);
  return { times, withSeconds: length < 60_000 };
}
