//! Moves one pool's amount so that the median of the reported signals stays near the target. Time is an argument.
//!
//! A backend that is overloaded finishes as much as it can, so the rate of its reports is its *capacity*. The
//! controller therefore need not search for the amount: when the signal passes the target, it goes straight to a
//! little under that rate, and further under for as long as a queue has to drain. While the signal is below the
//! target it probes upwards, slowly at first, since the capacity is probably still near.
//!
//! A limit on requests in flight is simpler. The backend's queue is as long as the amount lets it be, so the amount
//! moves by the ratio of target to signal.
//!
//! The constants were tuned with `weir simulate`, and `simulate/backend/tests.rs` holds them to their targets.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::tally::{Goal, Signals, Tally};
use crate::algorithm::{Micros, SECOND};

/// The reports that make a reading, so that a few slow requests cannot. After a second, half as many do.
const READING_SIZE: u64 = 10;
/// How many steps the measured load covers.
const RECENT_STEPS: usize = 4;
/// A longer time between two steps is an outage, in which nothing was counted and nothing may move.
const LONGEST_STEP: Micros = 2 * SECOND;
/// With no report for this long, the amount drifts back to the rule's.
const SILENCE: Micros = 5 * SECOND;
/// The seconds that a drift from nothing to the rule's amount takes.
const DRIFT_SECONDS: f64 = 120.0;

/// What is kept of the capacity each time that the signal passes the target.
const BACK_OFF: f64 = 0.96;
/// How many standard deviations a count of reports may be short by chance.
const CHANCE: f64 = 1.5;
/// How strongly the signal's excess lowers a rate: by 10% at twice the target, and by 30% at ten times.
const RATE_GAIN: f64 = 0.15;
/// How strongly it lowers an amount in flight, for each turnover of the requests.
const IN_FLIGHT_GAIN: f64 = 0.4;
/// A signal that has a ceiling, such as a percentage or a timeout, does not show how bad things are. So while it does
/// not improve, the amount falls by this much more a second for each reading above the target.
const INSISTENCE: f64 = 0.03;
const MOST_RATE_INSISTENCE: f64 = 0.15;
const MOST_IN_FLIGHT_INSISTENCE: f64 = 0.5;

/// The growth a second just after an overload, what each calm second adds to it, and its most.
const FIRST_GROWTH: f64 = 0.003;
const GROWTH_GAIN: f64 = 0.001;
const MOST_GROWTH: f64 = 0.05;
/// The growth a second of a pool that refuses nothing.
const UNUSED_GROWTH: f64 = 0.1;
/// The growth a second of an amount in flight, when the signal is half the target, and its most.
const IN_FLIGHT_GROWTH: f64 = 0.2;
const MOST_IN_FLIGHT_GROWTH: f64 = 0.5;
/// A bucket admits at once whatever its size is raised by, so a return to the capacity is spread over about this long.
const RETURN_SECONDS: f64 = 1.5;

/// Why an amount moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = MoveReason)]
pub enum Reason {
    AboveTarget,
    /// The signal is above the target, but the queue is nearly gone.
    Draining,
    BelowTarget,
    NoReports,
    Pinned,
    Unpinned,
    RuleChanged,
}

/// The counts of one step or of several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub length: Micros,
    pub admitted: u64,
    pub refused: u64,
    pub reports: u64,
    finished: u64,
    peak: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Controller {
    amount: f64,
    /// What the backend is believed to manage. The amount is lower while a queue drains.
    capacity: f64,
    /// The share of the capacity that insistence has left, from the first cut of an overload until its end.
    relief: Option<f64>,
    /// The readings in a row that were above the target.
    strikes: u32,
    /// The latest reading, unless the reports have stopped.
    signal: Option<u64>,
    unread: Signals,
    recent: VecDeque<Load>,
    since_reading: Micros,
    since_report: Micros,
    since_overload: Micros,
    unreported_for: Micros,
}

impl Controller {
    pub fn new(amount: u64) -> Self {
        Self { amount: amount as f64, capacity: amount as f64, ..Self::default() }
    }

    pub fn amount(&self) -> u64 {
        self.amount.round() as u64
    }

    pub fn signal(&self) -> Option<u64> {
        self.signal
    }

    /// For how long the pool has been admitting requests since its last report.
    pub fn unreported_for(&self) -> Micros {
        self.unreported_for
    }

    /// The counts of about the last second.
    pub fn load(&self) -> Load {
        self.recent.iter().fold(Load::default(), |sum, step| Load {
            length: sum.length.saturating_add(step.length),
            admitted: sum.admitted.saturating_add(step.admitted),
            refused: sum.refused.saturating_add(step.refused),
            reports: sum.reports.saturating_add(step.reports),
            finished: sum.finished.saturating_add(step.finished),
            peak: sum.peak.max(step.peak),
        })
    }

    /// Sets the amount, from which later steps go on.
    pub fn restart_at(&mut self, amount: u64) {
        self.amount = amount as f64;
        self.capacity = self.amount;
        self.relief = None;
        self.since_overload = 0;
    }

    /// Takes what the fleet has counted in the last `elapsed`. The result says why the amount may have moved.
    pub fn step(&mut self, goal: &Goal, tally: &Tally, elapsed: Micros) -> Option<Reason> {
        if !(1..=LONGEST_STEP).contains(&elapsed) {
            self.recent.clear();
            self.unread = Signals::default();
            return None;
        }
        self.count(tally, elapsed);
        let before = self.amount;
        let reason =
            if self.since_report >= SILENCE { self.drift(goal, seconds(elapsed)) } else { self.read(goal)? };
        let (min, max) = (goal.min as f64, goal.max as f64);
        self.capacity = self.capacity.max(min).min(max);
        self.amount = self.amount.max(min).min(self.capacity);
        Some(if reason == Reason::AboveTarget && self.amount > before { Reason::Draining } else { reason })
    }

    fn count(&mut self, tally: &Tally, length: Micros) {
        let Tally { admitted, refused, peak, finished, .. } = *tally;
        let reports = tally.signals.count();
        self.recent.push_back(Load { length, admitted, refused, reports, finished, peak });
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_STEPS));
        self.unread.add(&tally.signals);
        self.since_reading = self.since_reading.saturating_add(length);
        self.since_overload = self.since_overload.saturating_add(length);
        if reports > 0 {
            self.since_report = 0;
            self.unreported_for = 0;
        } else {
            self.since_report = self.since_report.saturating_add(length);
            self.unreported_for = self.unreported_for.saturating_add(length * admitted.min(1));
        }
    }

    fn drift(&mut self, goal: &Goal, seconds: f64) -> Reason {
        self.amount += goal.max as f64 * seconds / DRIFT_SECONDS;
        self.capacity = self.amount;
        self.relief = None;
        self.strikes = 0;
        self.signal = None;
        self.unread = Signals::default();
        Reason::NoReports
    }

    /// Acts on the median of the unread signals, if there are enough of them.
    fn read(&mut self, goal: &Goal) -> Option<Reason> {
        let needed = if self.since_reading < SECOND { READING_SIZE } else { READING_SIZE / 2 };
        if self.unread.count() < needed {
            return None;
        }
        let signal = std::mem::take(&mut self.unread).median()?;
        let is_improving = self.signal.replace(signal).is_some_and(|previous| signal < previous);
        let seconds = seconds(std::mem::take(&mut self.since_reading).min(SECOND));
        let ratio = signal as f64 / goal.target as f64;
        if signal <= goal.target {
            self.rise(goal, ratio, seconds);
            return Some(Reason::BelowTarget);
        }

        self.strikes = self.strikes.saturating_add(1);
        self.since_overload = 0;
        // One pause of the backend makes one bad reading, and is no reason to begin shedding.
        if self.strikes == 1 && self.amount() >= goal.max {
            return None;
        }
        let insistence = if is_improving { 0.0 } else { INSISTENCE * f64::from(self.strikes) };
        match goal.window {
            Some(window) => self.lower_rate(window, ratio, insistence.min(MOST_RATE_INSISTENCE), seconds),
            None => self.lower_in_flight(ratio, insistence.min(MOST_IN_FLIGHT_INSISTENCE), seconds),
        }
        Some(Reason::AboveTarget)
    }

    fn lower_rate(&mut self, window: Micros, ratio: f64, insistence: f64, seconds: f64) {
        // The capacity is measured once in an overload. Later the reports may only mirror the lowered amount, as they
        // do when requests time out.
        if self.relief.is_none() {
            let load = self.load();
            let finished = load.finished as f64 * window as f64 / load.length.max(1) as f64;
            let at_most = finished * (1.0 + CHANCE / (load.reports.max(1) as f64).sqrt());
            self.capacity = self.capacity.min(at_most) * BACK_OFF;
        }
        let relief = self.relief.unwrap_or(1.0) * (1.0 - insistence * seconds);
        self.relief = Some(relief);
        let wanted = self.capacity * relief * ratio.powf(-RATE_GAIN).max(0.5);
        self.amount = wanted.min(self.amount + (wanted - self.amount) * seconds / RETURN_SECONDS);
    }

    fn lower_in_flight(&mut self, ratio: f64, insistence: f64, seconds: f64) {
        // A cut shows in the signal only when the requests in flight have been replaced, so cuts keep that pace.
        let load = self.load();
        let in_flight = if load.peak > 0 { load.peak as f64 } else { self.amount.max(1.0) };
        let turnovers_a_second = load.reports as f64 / in_flight / self::seconds(load.length.max(1));
        let turnovers = turnovers_a_second.min(1.0) * seconds;
        let factor = ratio.min(4.0).powf(-IN_FLIGHT_GAIN * turnovers) * (1.0 - insistence * turnovers);
        self.amount = self.amount.min(in_flight) * factor;
        self.capacity = self.amount;
    }

    fn rise(&mut self, goal: &Goal, ratio: f64, seconds: f64) {
        self.strikes = 0;
        self.relief = None;
        let mut growth = (FIRST_GROWTH + GROWTH_GAIN * self::seconds(self.since_overload)).min(MOST_GROWTH);
        if self.load().refused == 0 {
            growth = growth.max(UNUSED_GROWTH);
        }
        if goal.window.is_none() {
            growth = growth.max((IN_FLIGHT_GROWTH * (1.0 / ratio - 1.0)).min(MOST_IN_FLIGHT_GROWTH));
        }
        self.capacity *= 1.0 + growth * seconds;
        self.amount *= 1.0 + growth * seconds;
        self.amount += (self.capacity - self.amount) * seconds / RETURN_SECONDS;
    }
}

fn seconds(time: Micros) -> f64 {
    time as f64 / SECOND as f64
}
