// Numbers and times in words.

import { secondsUntil } from './clock.js';

const COMPACT = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const EXACT = new Intl.NumberFormat('en', { maximumFractionDigits: 6 });
const DAY = new Intl.DateTimeFormat('en-GB', { dateStyle: 'medium' });
const TO_THE_MINUTE = new Intl.DateTimeFormat('en-GB', { timeStyle: 'short' });
const TO_THE_SECOND = new Intl.DateTimeFormat('en-GB', { timeStyle: 'medium' });
const UNITS = [[86_400, 'day'], [3600, 'hour'], [60, 'minute']];

/** A figure to be read at a glance, such as 0.4 or 12.5K. */
export function rounded(number) {
  if (number > 0 && number < 0.05) return '<0.1';
  return number < 9.95 ? String(Math.round(number * 10) / 10) : COMPACT.format(Math.round(number));
}

export const exact = number => EXACT.format(number);
export const counted = (number, noun) => `${exact(number)} ${noun}${number === 1 ? '' : 's'}`;
export const words = name => name.replaceAll('_', ' ');
/** A rule's sources, without the folders of its files. */
export const sourcesOf = location => location.replace(/(^|amended at )[^"]*?([^/"]+:\d+)/g, '$1$2');
export const capitalised = text => text.charAt(0).toUpperCase() + text.slice(1);

/** Joins the parts that are there. */
export const joined = (...parts) => parts.flat().filter(Boolean).join(' · ');

function inLargestUnit(seconds) {
  const [length, unit] = UNITS.find(([length]) => seconds >= 2 * length) ?? [1, 'second'];
  return { number: Math.max(1, Math.round(seconds / length)), unit };
}

export function span(seconds) {
  const { number, unit } = inLargestUnit(seconds);
  return counted(number, unit);
}

/** A duration as the API takes it, such as `54m`. */
export function duration(seconds) {
  const { number, unit } = inLargestUnit(seconds);
  return `${number}${unit[0]}`;
}

export const ago = instant => `${span(-secondsUntil(instant))} ago`;
export const ending = instant => (instant ? `ends in ${span(secondsUntil(instant))}` : 'no end');

export const timeOfDay = (time, { withSeconds = true } = {}) =>
  (withSeconds ? TO_THE_SECOND : TO_THE_MINUTE).format(new Date(time));
export const dayAndTime = time => `${DAY.format(new Date(time))}, ${timeOfDay(time)}`;
/** A window of usage. Its times are left out where both are midnight. */
export function periodOf({ from, to }) {
  const isWholeDays = [from, to].every(time => timeOfDay(time) === '00:00:00');
  return [from, to].map(time => (isWholeDays ? DAY.format(new Date(time)) : dayAndTime(time))).join(' to ');
}

export const toInstant = time => new Date(time).toISOString().replace(/\.\d+Z$/, 'Z');
