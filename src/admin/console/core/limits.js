// Limits, overrides and the amounts of plans and boosts, in words.

import { exact, joined, words } from './format.js';

/** Such as "tokens per minute". It takes a limit as the API shows it or as a rule writes it. */
export function unitsOf({ counts, unit, unit_multiplier }, amount) {
  const noun = counts ?? (amount === 1 ? 'request' : 'requests');
  if (!unit) return `${noun} in flight`;
  return `${noun} per ${unit_multiplier > 1 ? `${exact(unit_multiplier)} ${unit}s` : unit}`;
}

export function describeLimit(limit) {
  const amount = limit.amount ?? limit.requests_per_unit ?? limit.max_in_flight;
  if (limit.unlimited) return limit.unit ? `Unlimited ${unitsOf(limit)}` : 'Unlimited';
  const hasOwnBurst = limit.burst && limit.burst !== amount;
  return `${exact(amount ?? 0)} ${unitsOf(limit, amount)}${hasOwnBurst ? `, burst ${exact(limit.burst)}` : ''}`;
}

/** The API gives this amount for an overage of `unlimited`. */
export const UNLIMITED = 1e14;

const describeOverage = amount => (Number(amount) < UNLIMITED ? `overage up to ${exact(amount)}` : 'unlimited overage');

/** The parts of a period's usage that went past the allowance. */
export const describeExcess = ({ credits, overage }) =>
  joined(credits > 0 && `${exact(credits)} from credits`, overage > 0 && `${exact(overage)} overage`);

/** What there is to know of a limit in force besides its amount. */
export const traitsOf = limit => joined(
  words(limit.algorithm),
  limit.time_zone && `calendar in ${limit.time_zone}`,
  limit.billing_day && `billing day ${limit.billing_day}`,
  limit.cost !== null && `each request costs ${exact(limit.cost)}`,
  limit.reserve !== null && `reserves ${exact(limit.reserve)}`,
  limit.weight > 1 && `weight ${limit.weight}`,
  limit.metered && 'metered',
  limit.credits && 'takes credits',
  limit.overage > 0 && describeOverage(limit.overage),
  limit.penalty && 'with a penalty',
  `on store failure: ${limit.on_store_failure}`,
);

/** The limits that an override has in its long form. */
export const writtenLimits = override => override?.rate_limits ?? (override?.rate_limit ? [override.rate_limit] : null);

export function describeOverride(override) {
  const { rate, capacity, shadow_mode } = override;
  const shortForm = () =>
    rate === 0 ? 'Refuses all' : describeLimit({ amount: rate, unit: 'second', burst: capacity });
  return joined(writtenLimits(override)?.map(describeLimit).join(' and ') ?? shortForm(), shadow_mode && 'shadow only',
    override.beneath && `on top of ${describeOverride(override.beneath)}`);
}

/** The amount that a plan or a boost gives a limit: a number, `unlimited`, or nothing if it leaves that alone. */
export const amountIn = amounts =>
  typeof amounts === 'object' ? amounts.requests_per_unit ?? amounts.max_in_flight : amounts;

export function describeAmounts(amounts) {
  const amount = amountIn(amounts);
  const parts = [
    typeof amount === 'number' ? exact(amount) : amount,
    amounts.burst && `burst ${exact(amounts.burst)}`,
    amounts.weight && `weight ${amounts.weight}`,
    amounts.overage !== undefined && describeOverage(amounts.overage),
  ];
  return parts.filter(Boolean).join(', ');
}

export const describeBoost = ({ limits }) =>
  joined(Object.entries(limits).map(([name, amounts]) => `${name}: ${describeAmounts(amounts)}`));

export const describeAssignment = ({ plan, billing_day }) =>
  joined(plan ?? 'default', billing_day && `billing day ${billing_day}`);
