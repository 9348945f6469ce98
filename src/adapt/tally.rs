//! What the nodes count of a pool between two steps of its controller.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::algorithm::Micros;

/// The most pools that the fleet adapts. Any others keep their rule's amount.
pub const MAX_POOLS: usize = 256;

/// What a rule asks of the controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Goal {
    pub target: u64,
    pub min: u64,
    /// The rule's amount.
    pub max: u64,
    /// The time that the amount is for, or `None` for requests in flight.
    pub window: Option<Micros>,
}

/// A pool with `adapt`, as the rules of one node have it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdaptivePool {
    pub bucket: [u8; 16],
    pub domain: String,
    pub descriptor: String,
    pub goal: Goal,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub admitted: u64,
    pub refused: u64,
    /// The most that any request found in use.
    pub peak: u64,
    /// What the requests that reported had taken from the pool.
    pub finished: u64,
    pub signals: Signals,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.admitted = self.admitted.saturating_add(other.admitted);
        self.refused = self.refused.saturating_add(other.refused);
        self.peak = self.peak.max(other.peak);
        self.finished = self.finished.saturating_add(other.finished);
        self.signals.add(&other.signals);
    }
}

/// How often each signal was reported. Signals are rounded down to `PRECISION` bits, which bounds the table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signals(BTreeMap<u64, u32>);

impl Signals {
    /// Keeps every percentage exact, and any other signal within 2%.
    const PRECISION: u32 = 7;

    pub fn record(&mut self, signal: u64) {
        let dropped = (u64::BITS - signal.leading_zeros()).saturating_sub(Self::PRECISION);
        self.raise(signal >> dropped << dropped, 1);
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(signal, count)| self.raise(*signal, *count));
    }

    pub fn count(&self) -> u64 {
        self.0.values().copied().map(u64::from).sum()
    }

    /// The middle signal, or the lower of the two in the middle.
    pub fn median(&self) -> Option<u64> {
        let mut ahead = self.count().div_ceil(2);
        let middle = self.0.iter().find(|(_, count)| {
            ahead = ahead.saturating_sub((**count).into());
            ahead == 0
        });
        middle.map(|(signal, _)| *signal)
    }

    fn raise(&mut self, signal: u64, by: u32) {
        let count = self.0.entry(signal).or_default();
        *count = count.saturating_add(by);
    }
}
