//! What is remembered of one client or descriptor: its traffic, its refusals, its nested descriptors and its plan.

use std::cmp::Reverse;

use prost::Message;

use crate::fleet::counts::Counts;
use crate::fleet::history::{DAY, HOUR, MINUTE, Span};
use crate::limiter::Cause;

/// Traffic is kept by the minute for an hour, and in steps of this many seconds for a day.
const COARSE_STEP: u64 = 15 * MINUTE;
const MAX_REFUSALS: usize = 10;
const MAX_NESTED: usize = 12;
/// Refusals with one cause make one row, until there is a pause of this many seconds.
const PAUSE: u64 = 5 * MINUTE;

/// All times are in seconds since 1970.
#[derive(Clone, Message)]
pub struct Activity {
    #[prost(message, repeated, tag = "1")]
    minutes: Vec<Step>,
    #[prost(message, repeated, tag = "2")]
    coarse_steps: Vec<Step>,
    /// The latest come first, here and in `nested`.
    #[prost(message, repeated, tag = "3")]
    pub refusals: Vec<Refusals>,
    #[prost(message, repeated, tag = "4")]
    pub nested: Vec<Seen>,
    /// The plan that Envoy named last.
    #[prost(message, optional, tag = "5")]
    pub plan: Option<Seen>,
}

#[derive(Clone, Message)]
struct Step {
    #[prost(uint64, tag = "1")]
    start: u64,
    #[prost(message, required, tag = "2")]
    calls: Counts,
    #[prost(bool, tag = "3")]
    is_estimate: bool,
}

/// A run of refusals with one cause.
#[derive(Clone, Message)]
pub struct Refusals {
    #[prost(message, required, tag = "1")]
    pub cause: Cause,
    #[prost(bool, tag = "2")]
    pub is_shadow: bool,
    #[prost(uint64, tag = "3")]
    pub count: u64,
    #[prost(uint64, tag = "4")]
    pub first_at: u64,
    #[prost(uint64, tag = "5")]
    pub last_at: u64,
}

/// A descriptor or a plan, and when it was last seen.
#[derive(Clone, Message)]
pub struct Seen {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint64, tag = "2")]
    pub at: u64,
}

impl Activity {
    /// The traffic of one second.
    pub(super) fn of_calls(second: u64, calls: Counts, is_estimate: bool) -> Self {
        let steps = |length| vec![Step { start: second - second % length, calls, is_estimate }];
        Self { minutes: steps(MINUTE), coarse_steps: steps(COARSE_STEP), ..Self::default() }
    }

    /// Takes in `other`, and drops what is too old or too much at `now`.
    pub(super) fn add(&mut self, other: Self, now: u64) {
        add_steps(&mut self.minutes, other.minutes, now.saturating_sub(HOUR + 2 * MINUTE));
        add_steps(&mut self.coarse_steps, other.coarse_steps, now.saturating_sub(DAY + COARSE_STEP));

        for new in other.refusals {
            let continues = |old: &&mut Refusals| {
                (&old.cause, old.is_shadow) == (&new.cause, new.is_shadow)
                    && new.first_at < old.last_at.saturating_add(PAUSE)
            };
            match self.refusals.iter_mut().find(continues) {
                Some(old) => {
                    old.count = old.count.saturating_add(new.count);
                    (old.first_at, old.last_at) =
                        (old.first_at.min(new.first_at), old.last_at.max(new.last_at));
                }
                None => self.refusals.push(new),
            }
        }
        // A shadow rule that is always over must not push out the refusals that were real.
        self.refusals.retain(|it| now.saturating_sub(it.last_at) < DAY);
        self.refusals.sort_by_key(|it| (it.is_shadow, Reverse(it.last_at)));
        self.refusals.truncate(MAX_REFUSALS);
        self.refusals.sort_by_key(|it| Reverse(it.last_at));

        for new in other.nested {
            match self.nested.iter_mut().find(|old| old.name == new.name) {
                Some(old) => old.at = old.at.max(new.at),
                None => self.nested.push(new),
            }
        }
        self.nested.retain(|it| now.saturating_sub(it.at) < DAY);
        self.nested.sort_by_key(|it| Reverse(it.at));
        self.nested.truncate(MAX_NESTED);

        self.plan = self.plan.take().into_iter().chain(other.plan).max_by_key(|it| it.at);
    }

    /// The calls in each step from `since` to `until`, and whether some are estimates.
    pub fn traffic(&self, since: u64, until: u64, now: u64) -> (Span, Vec<Counts>, bool) {
        let is_recent = now.saturating_sub(since) <= HOUR + MINUTE;
        let (step, steps) =
            if is_recent { (MINUTE, &self.minutes) } else { (COARSE_STEP, &self.coarse_steps) };
        let span = Span::in_steps(since, until, now, step);
        let at = |start| steps.iter().find(|it| it.start == start).map(|it| it.calls).unwrap_or_default();
        let is_estimate = steps.iter().any(|it| it.is_estimate && (span.from..span.to).contains(&it.start));
        (span, (span.from..span.to).step_by(step as usize).map(at).collect(), is_estimate)
    }
}

fn add_steps(steps: &mut Vec<Step>, more: Vec<Step>, oldest: u64) {
    for new in more {
        match steps.iter_mut().rfind(|old| old.start == new.start) {
            Some(old) => {
                old.calls = old.calls.plus(new.calls);
                old.is_estimate |= new.is_estimate;
            }
            None => steps.push(new),
        }
    }
    steps.retain(|it| it.start >= oldest);
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 1_800_000_000;

    fn refused(second: u64, descriptor: &str, is_shadow: bool) -> Activity {
        let cause = Cause { descriptor: descriptor.to_owned(), ..Cause::default() };
        Activity {
            refusals: vec![Refusals { cause, is_shadow, count: 1, first_at: second, last_at: second }],
            nested: vec![Seen { name: descriptor.to_owned(), at: second }],
            ..Activity::of_calls(second, Counts { refused: 1, ..Counts::default() }, false)
        }
    }

    #[test]
    fn refusals_with_one_cause_are_one_row_until_they_pause() {
        let mut activity = Activity::default();
        for second in [0, 10, 200, 200 + PAUSE].map(|offset| START + offset) {
            activity.add(refused(second, "org=a", false), second);
        }
        let rows = activity.refusals.iter().map(|it| (it.count, it.first_at - START, it.last_at - START));
        assert_eq!(Vec::from_iter(rows), [(1, 500, 500), (3, 0, 200)]);
        let (span, calls, _) = activity.traffic(START, START + 240, START + 600);
        assert_eq!((span.step, Vec::from_iter(calls.iter().map(|it| it.refused))), (60, vec![2, 0, 0, 1]));
    }

    #[test]
    fn days_of_traffic_stay_small_and_keep_the_real_refusal() {
        let (mut activity, end) = (Activity::default(), START + 2 * DAY);
        for second in (START..end).step_by(30) {
            activity.add(refused(second, &format!("user={second}"), second != end - HOUR), second);
        }
        assert!(activity.encoded_len() < 3500, "{}", activity.encoded_len());
        assert_eq!(activity.refusals.iter().filter(|it| !it.is_shadow).count(), 1);
        let (_, calls, _) = activity.traffic(end - DAY, end, end);
        assert_eq!(calls.iter().map(|it| it.refused).sum::<u64>(), DAY / 30);
    }
}
