//! A plan: other amounts for named limits. It never changes an algorithm or a window, so a client that changes plan
//! keeps its buckets.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::words::quoted;
use super::{Limit, Thresholds};
use crate::algorithm::MAX_AMOUNT;

/// The name of the plan that the rules themselves are.
pub const DEFAULT_PLAN: &str = "default";
pub const MAX_WEIGHT: u32 = 1000;
const MAX_NAME_BYTES: usize = 128;

/// Amounts by the names of their limits. A boost is one too. It serialises to the form that it is written in.
///
/// Every client can have a boost, so a plan keeps only the numbers that are given, in a few allocations.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The limits' names, end to end.
    names: Box<str>,
    /// In the order of their limits' names.
    parts: Box<[Part]>,
    thresholds: Box<[Thresholds]>,
}

/// One number of a limit's [`Amounts`].
#[derive(Clone, Debug, PartialEq, Eq)]
struct Part {
    /// Where the limit's name is in `names`.
    name: Range<u32>,
    value: Given,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Given {
    Scaled(u64),
    Unlimited,
    RequestsPerUnit(u64),
    MaxInFlight(u64),
    Burst(u64),
    Weight(u32),
    Overage(u64),
    /// An index into `thresholds`.
    WarnAt(usize),
}

/// What a plan says of one limit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Amounts {
    /// A bare number: the limit's amount. A burst is scaled with it.
    Scaled(u64),
    /// The limit counts, and has more room than anyone can use.
    Unlimited,
    /// A map, whose absent keys stay as they are.
    Keys {
        requests_per_unit: Option<u64>,
        max_in_flight: Option<u64>,
        burst: Option<u64>,
        weight: Option<u32>,
        overage: Option<u64>,
        warn_at: Option<Thresholds>,
    },
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{} cannot name a plan; use 1 to {MAX_NAME_BYTES} bytes, with no control character and no blank at either end",
    quoted(.0)
)]
pub struct BadPlanName(String);

pub fn check_plan_name(name: &str) -> Result<(), BadPlanName> {
    let is_valid =
        (1..=MAX_NAME_BYTES).contains(&name.len()) && name.trim() == name && !name.contains(char::is_control);
    if is_valid { Ok(()) } else { Err(BadPlanName(name.to_owned())) }
}

impl Plan {
    pub(super) fn new(limits: BTreeMap<&str, &Amounts>) -> Self {
        let (mut names, mut parts, mut thresholds) = (String::new(), Vec::new(), Vec::new());
        for (name, amounts) in limits {
            let start = names.len() as u32;
            names += name;
            let part = |value| Part { name: start..names.len() as u32, value };
            match *amounts {
                Amounts::Scaled(amount) => parts.push(part(Given::Scaled(amount))),
                Amounts::Unlimited => parts.push(part(Given::Unlimited)),
                Amounts::Keys { requests_per_unit, max_in_flight, burst, weight, overage, ref warn_at } => {
                    let given = [
                        requests_per_unit.map(Given::RequestsPerUnit),
                        max_in_flight.map(Given::MaxInFlight),
                        burst.map(Given::Burst),
                        weight.map(Given::Weight),
                        overage.map(Given::Overage),
                        warn_at.as_ref().map(|_| Given::WarnAt(thresholds.len())),
                    ];
                    parts.extend(given.into_iter().flatten().map(part));
                    thresholds.extend(warn_at.clone());
                }
            }
        }
        // These are copies, since the allocator keeps the spare room of a block that is only shrunk.
        Self { names: names[..].into(), parts: parts[..].into(), thresholds: thresholds[..].into() }
    }

    /// What the plan says of this limit, if it names it.
    pub fn amounts_for(&self, limit: &Limit) -> Option<Amounts> {
        let name = limit.name.as_deref()?;
        let first = self.parts.partition_point(|part| self.name_of(part) < name);
        let parts = by_limit(&self.parts[first..]).next()?;
        (self.name_of(&parts[0]) == name).then(|| self.amounts_of(parts))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Amounts)> {
        by_limit(&self.parts).map(|parts| (self.name_of(&parts[0]), self.amounts_of(parts)))
    }

    fn name_of(&self, part: &Part) -> &str {
        &self.names[part.name.start as usize..part.name.end as usize]
    }

    fn amounts_of(&self, parts: &[Part]) -> Amounts {
        let [mut requests_per_unit, mut max_in_flight, mut burst, mut overage] = [None; 4];
        let (mut weight, mut warn_at) = (None, None);
        for part in parts {
            match part.value {
                Given::Scaled(amount) => return Amounts::Scaled(amount),
                Given::Unlimited => return Amounts::Unlimited,
                Given::RequestsPerUnit(amount) => requests_per_unit = Some(amount),
                Given::MaxInFlight(amount) => max_in_flight = Some(amount),
                Given::Burst(amount) => burst = Some(amount),
                Given::Weight(given) => weight = Some(given),
                Given::Overage(amount) => overage = Some(amount),
                Given::WarnAt(index) => warn_at = self.thresholds.get(index).cloned(),
            }
        }
        Amounts::Keys { requests_per_unit, max_in_flight, burst, weight, overage, warn_at }
    }
}

fn by_limit(parts: &[Part]) -> impl Iterator<Item = &[Part]> {
    parts.chunk_by(|one, other| one.name == other.name)
}

impl Serialize for Plan {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl Amounts {
    fn of_overage(most: u64) -> Self {
        if most == MAX_AMOUNT { Self::Unlimited } else { Self::Scaled(most) }
    }

    /// Whether these change how much the bucket holds, and not only a client's weight.
    pub fn changes_amount(&self) -> bool {
        !matches!(self, Self::Keys { requests_per_unit: None, max_in_flight: None, burst: None, .. })
    }

    /// Gives `limit` these amounts. A key that its algorithm lacks is ignored, since a boost outlives the rules that it
    /// was checked against.
    pub fn apply_to(&self, limit: &mut Limit) {
        let params = limit.params;
        let (rate, size) = match *self {
            Self::Unlimited => (MAX_AMOUNT, MAX_AMOUNT),
            Self::Scaled(rate) if params.rate == 0 => (rate, rate),
            Self::Scaled(rate) => {
                let size = (u128::from(params.size) * u128::from(rate)).div_ceil(params.rate.into());
                (rate, u64::try_from(size).unwrap_or(MAX_AMOUNT).min(MAX_AMOUNT))
            }
            Self::Keys { requests_per_unit, max_in_flight, burst, weight, overage, ref warn_at } => {
                limit.weight = weight.unwrap_or(limit.weight);
                limit.overage = overage.filter(|_| limit.metered).or(limit.overage);
                limit.warn_at = warn_at.clone().or(limit.warn_at.take());
                let given = if limit.period.is_none() { max_in_flight } else { requests_per_unit };
                if limit.unlimited && given.is_none() {
                    return;
                }
                let rate = given.unwrap_or(params.rate);
                // A size that equals the rate is no `burst` of its own, and follows the rate.
                let size = if params.size == params.rate { rate } else { params.size };
                (rate, burst.filter(|_| params.algorithm.has_burst()).unwrap_or(size))
            }
        };
        limit.unlimited = *self == Self::Unlimited;
        limit.params.rate = rate;
        // A bucket that never refills must not start with room.
        limit.params.size = if rate == 0 { 0 } else { size };
        limit.lease = limit.lease.map(|lease| lease.min(limit.params.size)).filter(|lease| *lease >= 2);
    }
}

impl Serialize for Amounts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Scaled(amount) => serializer.serialize_u64(amount),
            Self::Unlimited => serializer.serialize_str("unlimited"),
            Self::Keys { requests_per_unit, max_in_flight, burst, weight, overage, ref warn_at } => {
                let mut map = serializer.serialize_map(None)?;
                for (key, value) in [
                    ("requests_per_unit", requests_per_unit),
                    ("max_in_flight", max_in_flight),
                    ("burst", burst),
                    ("weight", weight.map(u64::from)),
                ] {
                    value.map(|value| map.serialize_entry(key, &value)).transpose()?;
                }
                overage.map(|most| map.serialize_entry("overage", &Self::of_overage(most))).transpose()?;
                warn_at.as_ref().map(|it| map.serialize_entry("warn_at", &it.as_written())).transpose()?;
                map.end()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_key_of_every_limit_comes_back_as_it_was_written() {
        let written = json!({
            "a": { "requests_per_unit": 1, "max_in_flight": 2, "burst": 3, "weight": 4, "overage": 5, "warn_at": 0.5 },
            "ab": 0,
            "b": { "warn_at": [0.1, 0.9], "overage": "unlimited" },
            "é": "unlimited",
        });
        let plan = Plan::from_json(&written).unwrap();
        assert_eq!(json!(plan), written);
        for name in ["", "a", "aa", "ab", "b", "c", "é", "ü"] {
            let limit = Limit { name: Some(name.into()), ..Limit::default() };
            assert_eq!(json!(plan.amounts_for(&limit)), written[name], "{name}");
        }
    }
}
