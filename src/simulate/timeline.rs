//! What one limit saw, over all of its buckets, and under `--by-client` how much each client asked of it.

use std::cmp::Reverse;
use std::collections::VecDeque;

use hashbrown::HashMap;

use crate::algorithm::Micros;
use crate::store::BucketId;

pub struct Event {
    pub arrived: Micros,
    /// `None` if this limit had no room.
    pub forwarded: Option<Micros>,
}

/// Requests that only another limit refused are left out of everything but `clients`.
#[derive(Default)]
pub struct Timeline {
    pub label: String,
    /// `None` for `concurrency`.
    pub window: Option<Micros>,
    pub forwarded: u64,
    pub refused: u64,
    pub longest_wait: Micros,
    /// The first requests, as many as the replay keeps.
    pub events: Vec<Event>,
    /// Each bucket's demand, under `--by-client`.
    pub clients: HashMap<BucketId, Client>,
    /// What each bucket forwarded.
    pub passed: HashMap<BucketId, Peak>,
}

/// All that was asked of one bucket, whether it was forwarded or not.
pub struct Client {
    /// The descriptor that identifies the bucket.
    pub name: String,
    pub requests: u64,
    /// The requests for which this limit had no room.
    pub refused: u64,
    pub demand: Peak,
}

impl Timeline {
    pub fn new(label: String, window: Option<Micros>) -> Self {
        Self { label, window, ..Self::default() }
    }

    /// The most that one bucket forwarded in any span of one window.
    pub fn most_in_a_window(&self) -> Option<u64> {
        self.window.map(|_| self.passed.values().map(|peak| peak.most).max().unwrap_or(0))
    }
}

/// In thousandths of a percent, so that a rank is exact.
#[derive(Clone, Copy)]
pub struct Share(u64);

const ALL: u64 = 100_000;
pub const PERCENTILES: [(&str, Share); 5] = [
    ("p50", Share(50_000)),
    ("p90", Share(90_000)),
    ("p99", Share(99_000)),
    ("p99.9", Share(99_900)),
    ("max", Share(ALL)),
];

impl Share {
    pub const DEFAULT: Self = Self(99_000);

    /// `99%` or `0.99`. A bare number above one is a percentage too.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const EXPECTED: &str = "expected a share of the clients, such as 99% or 0.99";
        let number: f64 = text.trim_end_matches('%').parse().map_err(|_| EXPECTED)?;
        let fraction = if text.ends_with('%') || number > 1.0 { number / 100.0 } else { number };
        let parts = (fraction * ALL as f64).round();
        (1.0..=ALL as f64).contains(&parts).then_some(Self(parts as u64)).ok_or(EXPECTED)
    }

    pub fn fraction(self) -> f64 {
        self.0 as f64 / ALL as f64
    }

    pub fn percent(self) -> f64 {
        self.0 as f64 / (ALL / 100) as f64
    }
}

/// The clients of one limit, the highest peak first. There is at least one.
pub struct Demand<'a> {
    pub clients: Vec<&'a Client>,
}

impl<'a> Demand<'a> {
    pub fn of(timeline: &'a Timeline) -> Option<Self> {
        let mut clients: Vec<&Client> = timeline.clients.values().collect();
        clients.sort_unstable_by_key(|client| (Reverse(client.demand.most), &client.name));
        (!clients.is_empty()).then_some(Self { clients })
    }

    /// The least amount that is at or above the peak of this share of the clients.
    pub fn sparing(&self, share: Share) -> u64 {
        let spared = (self.clients.len() as u64 * share.0).div_ceil(ALL) as usize;
        self.clients[self.clients.len() - spared].demand.most
    }

    /// The number of clients whose peak is above `amount`.
    pub fn above(&self, amount: u64) -> usize {
        self.clients.partition_point(|client| client.demand.most > amount)
    }
}

/// Keeps a long log's memory from growing with its lines. It is exact up to this many instants in a window. Past
/// that, costs are gathered into slices of this part of the window, and the peak can be low by one slice's costs.
pub const LOG_RESOLUTION: u64 = 512;

/// The most that one bucket saw in any span of one window, wherever that span starts.
#[derive(Default)]
pub struct Peak {
    /// The costs within the last window, the oldest first.
    recent: VecDeque<(Micros, u64)>,
    sum: u64,
    pub most: u64,
}

impl Peak {
    /// A time before the last one counts as that one.
    pub fn add(&mut self, time: Micros, cost: u64, window: Micros, resolution: u64) {
        while let Some((_, expired)) =
            self.recent.pop_front_if(|(then, _)| then.saturating_add(window) <= time)
        {
            self.sum = self.sum.saturating_sub(expired);
        }
        let slice = if self.recent.len() as u64 >= resolution { window / resolution } else { 0 };
        match self.recent.back_mut() {
            Some((last, gathered)) if time <= last.saturating_add(slice) => {
                *gathered = gathered.saturating_add(cost)
            }
            _ => self.recent.push_back((time, cost)),
        }
        self.sum = self.sum.saturating_add(cost);
        self.most = self.most.max(self.sum);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: Micros = 1000;

    fn most_within(times: &[Micros], length: Micros) -> u64 {
        let from =
            |start: &Micros| times.iter().filter(|time| (*start..start + length).contains(time)).count();
        times.iter().map(from).max().unwrap_or(0) as u64
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seed::proptest_config(128))]

        #[test]
        fn is_exact_or_low_by_at_most_a_slice_and_stays_small(mut times in proptest::collection::vec(0..4 * WINDOW, 0..300)) {
            times.sort_unstable();
            let (mut exact, mut sliced) = (Peak::default(), Peak::default());
            for time in &times {
                exact.add(*time, 1, WINDOW, u64::MAX);
                sliced.add(*time, 1, WINDOW, 10);
                assert!(sliced.recent.len() <= 20);
            }
            assert_eq!(exact.most, most_within(&times, WINDOW));
            assert!((most_within(&times, WINDOW - WINDOW / 10)..=exact.most).contains(&sliced.most));
        }
    }
}
