//! Calls or hits by their verdict, and the meter that reads this node's once a second.

use std::sync::Arc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::limiter::{Limiter, RuleHits};
use crate::telemetry::Metrics;

/// Each second moves a rate this part of the way to that second's count.
const SMOOTHING: u64 = 3;

/// The four verdicts do not overlap.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, prost::Message, ToSchema)]
pub struct Counts {
    #[prost(uint64, tag = "1")]
    pub admitted: u64,
    #[prost(uint64, tag = "2")]
    pub refused: u64,
    /// Admitted, though a shadow limit would have refused them.
    #[prost(uint64, tag = "3")]
    pub shadow_refused: u64,
    /// Answered with an error. Only calls fail; a rule's hits do not.
    #[prost(uint64, tag = "4")]
    pub failed: u64,
}

impl Counts {
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    /// The growth since `earlier`. A count that has fallen has started again from zero.
    pub fn since(self, earlier: Self) -> Self {
        self.combine(earlier, |now, then| now.checked_sub(then).unwrap_or(now))
    }

    pub fn is_zero(self) -> bool {
        self == Self::default()
    }

    pub fn to_array(self) -> [u64; 4] {
        [self.admitted, self.refused, self.shadow_refused, self.failed]
    }

    pub fn from_array([admitted, refused, shadow_refused, failed]: [u64; 4]) -> Self {
        Self { admitted, refused, shadow_refused, failed }
    }

    fn combine(self, other: Self, each: fn(u64, u64) -> u64) -> Self {
        let (own, other) = (self.to_array(), other.to_array());
        Self::from_array(std::array::from_fn(|index| each(own[index], other[index])))
    }
}

impl From<RuleHits> for Counts {
    fn from(RuleHits { admitted, refused, shadow_refused }: RuleHits) -> Self {
        Self { admitted, refused, shadow_refused, failed: 0 }
    }
}

impl From<Counts> for RuleHits {
    fn from(Counts { admitted, refused, shadow_refused, .. }: Counts) -> Self {
        Self { admitted, refused, shadow_refused }
    }
}

/// The number that stands for a name in stored records. Two of 1,000 names share one in about 1 fleet of 8,600,
/// and their figures are then summed.
pub fn id_of(name: &str) -> u32 {
    u32::from_le_bytes(blake3::hash(name.as_bytes()).as_bytes().first_chunk().copied().unwrap_or_default())
}

/// The name under which history has a domain's calls, among the rules' hits. No rule's name has a line break.
pub fn series_of_domain(domain: &str) -> String {
    format!("{domain}\n")
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct RuleFigures {
    #[prost(fixed32, tag = "1")]
    pub id: u32,
    /// Since the node started.
    #[prost(message, required, tag = "2")]
    pub hits: Counts,
    /// In hundredths of a hit a second, weighted to the last few seconds.
    #[prost(message, required, tag = "3")]
    pub rates: Counts,
}

#[derive(Default)]
pub struct Meter {
    calls: Counts,
    /// The calls of the last second.
    pub recent_calls: Counts,
    /// The rules that have had hits, by name, each with the number of the last reading that found it.
    rules: HashMap<Arc<str>, (RuleFigures, u64)>,
    readings: u64,
}

/// What one second added.
pub struct Reading {
    pub calls: Counts,
    /// The hits of each rule that had any, with the rule's id, and likewise each domain's calls.
    pub rules: Vec<(u32, Counts)>,
}

impl Meter {
    pub fn read(&mut self, limiter: &Limiter, metrics: &Metrics) -> Reading {
        let calls = &metrics.calls;
        let calls = [&calls.admitted, &calls.refused, &calls.shadow_refused, &calls.failed];
        let calls = Counts::from_array(calls.map(|counter| counter.get()));
        self.recent_calls = calls.since(std::mem::replace(&mut self.calls, calls));

        let mut gains = Vec::new();
        self.readings += 1;
        limiter.for_each_rule(|_, name, hits| {
            let hits = Counts::from(hits);
            if hits.is_zero() {
                return;
            }
            let new = || (RuleFigures { id: id_of(name), ..RuleFigures::default() }, 0);
            let (figures, reading) = self.rules.entry(Arc::clone(name)).or_insert_with(new);
            // Two rules can have one name, and then have the same counters.
            if std::mem::replace(reading, self.readings) < self.readings {
                let gain = hits.since(figures.hits);
                gains.extend((!gain.is_zero()).then_some((figures.id, gain)));
                *figures = RuleFigures { id: figures.id, hits, rates: smoothed(figures.rates, gain) };
            }
        });
        self.rules.retain(|_, (_, reading)| *reading == self.readings);
        limiter.take_domain_calls(|domain, calls| {
            gains.extend(
                (calls != [0; 4]).then(|| (id_of(&series_of_domain(domain)), Counts::from_array(calls))),
            );
        });
        Reading { calls: self.recent_calls, rules: gains }
    }

    pub fn rules(&self) -> Vec<RuleFigures> {
        self.rules.values().map(|(figures, _)| *figures).collect()
    }
}

/// The rates, in hundredths a second, after one more second. Rounding down lets an idle rule reach zero.
fn smoothed(rates: Counts, gain: Counts) -> Counts {
    let (rates, gain) = (rates.to_array(), gain.to_array());
    let next = |index: usize| {
        rates[index].saturating_mul(SMOOTHING - 1).saturating_add(gain[index].saturating_mul(100)) / SMOOTHING
    };
    Counts::from_array(std::array::from_fn(next))
}
