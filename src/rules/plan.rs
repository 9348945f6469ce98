//! A plan: other amounts for named limits. It never changes an algorithm or a window, so a client that changes plan
//! keeps its buckets.

use std::collections::BTreeMap;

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
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Plan(pub(super) BTreeMap<Box<str>, Amounts>);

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
    /// What the plan says of this limit, if it names it.
    pub fn amounts_for(&self, limit: &Limit) -> Option<&Amounts> {
        self.0.get(limit.name.as_deref()?)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Amounts)> {
        self.0.iter().map(|(name, amounts)| (&**name, amounts))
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
