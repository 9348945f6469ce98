//! What an operator writes for an override, and its validation. The short form is a token bucket's
//! `rate` and `capacity`. The long form is a `rate_limit` or `rate_limits`, as in a rule.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Number, Value, json};

use super::limits::{Displaces, OverrideLimits};
use crate::algorithm::{MAX_AMOUNT, SECOND};
use crate::rules::{Domain, Unit};
use crate::shared_state::InvalidField;

const MAX_RATE: f64 = 1e9;
const MAX_CAPACITY: u64 = 1_000_000_000_000;
/// The windows, in seconds, that are tried for writing a `rate` as a whole number of requests. They cover whole
/// rates, rates with six decimal places, and whole numbers per minute, hour, day, week or month.
const WINDOWS: [u64; 3] = [1, 1_000_000, 7 * 30 * 86_400];
const MAX_SPEC_BYTES: usize = 4096;
const MAX_CACHED_SPECS: usize = 1024;

/// An override's limits as they are written, stored and shown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OverrideSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limits: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shadow_mode: Option<bool>,
    /// The override changes only the limits that it names. It is stored beside the spec.
    #[serde(skip)]
    pub merges: bool,
}

/// A spec that has passed validation, with the limits that it describes.
#[derive(Debug)]
pub struct ValidSpec {
    /// The spec as text, which takes a tenth of the memory of its values.
    pub json: Box<RawValue>,
    pub limits: Arc<OverrideLimits>,
}

impl PartialEq for ValidSpec {
    fn eq(&self, other: &Self) -> bool {
        self.json.get() == other.json.get() && self.merges() == other.merges()
    }
}

impl ValidSpec {
    /// What the operator wrote, with the implied values filled in.
    pub fn spec(&self) -> OverrideSpec {
        OverrideSpec { merges: self.merges(), ..serde_json::from_str(self.json.get()).unwrap_or_default() }
    }

    pub fn merges(&self) -> bool {
        self.limits.displaces != Displaces::All
    }

    /// Validates the spec and fills in what it implies. With a `domain`, a limit that names no algorithm gets its
    /// default.
    pub fn new(mut spec: OverrideSpec, domain: Option<&Domain>) -> Result<Self, InvalidField> {
        let is_long_form = spec.rate_limit.is_some() || spec.rate_limits.is_some();
        let is_short_form = spec.rate.is_some() || spec.capacity.is_some();
        if is_long_form && is_short_form {
            let field = if spec.rate.is_some() { "rate" } else { "capacity" };
            let message =
                format!("`{field}` cannot stand beside `rate_limit` or `rate_limits`; keep one form");
            return Err(InvalidField::new(field, message));
        }
        let mut json = match is_long_form {
            true => json!(OverrideSpec { shadow_mode: None, ..spec.clone() }),
            false => token_bucket(&mut spec)?,
        };
        let long_field = if spec.rate_limits.is_some() { "rate_limits" } else { "rate_limit" };
        let displaces = match (spec.merges, is_long_form) {
            (false, _) => Displaces::All,
            (true, true) => Displaces::SameWindow,
            (true, false) => Displaces::Shortest,
        };
        let mut limits = OverrideLimits::from_json(&mut json, domain, displaces)
            .map_err(|error| InvalidField::from_load_error(&error, long_field))?;
        limits.shadow_mode = spec.shadow_mode;
        if is_long_form {
            if json.to_string().len() > MAX_SPEC_BYTES {
                let message = format!("`{long_field}` is longer than {MAX_SPEC_BYTES} bytes");
                return Err(InvalidField::new(long_field, message));
            }
            spec.rate_limit = json.get_mut("rate_limit").map(Value::take);
            spec.rate_limits = json.get_mut("rate_limits").map(Value::take);
        }
        let json = to_raw_value(&spec).map_err(|error| InvalidField::new(long_field, error.to_string()))?;
        // A copy, since the allocator keeps the spare room of the buffer that the text was written to.
        Ok(Self { json: (*json).to_owned(), limits: Arc::new(limits) })
    }
}

/// The `rate_limit` that the short form stands for.
fn token_bucket(spec: &mut OverrideSpec) -> Result<Value, InvalidField> {
    let Some(rate) = spec.rate.as_ref().and_then(Number::as_f64) else {
        return Err(InvalidField::new(
            "rate",
            "give a `rate` in requests a second, a `rate_limit` or `rate_limits`",
        ));
    };
    if !(0.0..=MAX_RATE).contains(&rate) {
        return Err(InvalidField::new("rate", format!("`rate` is out of range; use 0 to {MAX_RATE}")));
    }
    let Some(Fraction { requests, seconds }) = exact_fraction(rate) else {
        let fix = "round it, or give a `rate_limit` with a longer `unit`";
        return Err(InvalidField::new("rate", format!("`rate` has too many decimal places; {fix}")));
    };
    let capacity = *spec.capacity.get_or_insert(requests.div_ceil(seconds));
    if requests == 0 && capacity > 0 {
        return Err(InvalidField::new(
            "capacity",
            "a `capacity` with a `rate` of 0 would never refill; remove it",
        ));
    } else if requests > 0 && !(1..=MAX_CAPACITY).contains(&capacity) {
        return Err(InvalidField::new(
            "capacity",
            format!("`capacity` is out of range; use 1 to {MAX_CAPACITY}"),
        ));
    }
    spec.rate = match seconds {
        1 => Some(requests.into()),
        _ => Number::from_f64(requests as f64 / seconds as f64),
    };
    let window = seconds * SECOND;
    let unit =
        Unit::ALL.into_iter().rfind(|unit| window.is_multiple_of(unit.length())).unwrap_or(Unit::Second);
    let mut limit = json!({
        "algorithm": "token_bucket",
        "requests_per_unit": requests,
        "unit": unit.name(),
        "unit_multiplier": window / unit.length(),
    });
    if capacity > 0 {
        limit["burst"] = capacity.into();
    }
    Ok(json!({ "rate_limit": limit }))
}

/// A rate as a whole number of requests in a whole number of seconds.
struct Fraction {
    requests: u64,
    seconds: u64,
}

/// `rate` as a fraction in lowest terms, so that a whole rate is per second. `None` if it has no exact one.
fn exact_fraction(rate: f64) -> Option<Fraction> {
    let requests_in = |seconds: u64| (rate * seconds as f64).round();
    // The last bit or two of a double depend on how it was computed and parsed, so they may differ.
    let error = |seconds: u64| (requests_in(seconds) / seconds as f64 - rate).abs();
    let seconds = WINDOWS.into_iter().find(|seconds| error(*seconds) <= 2.0 * f64::EPSILON * rate)?;
    let requests = requests_in(seconds) as u64;
    let divisor = greatest_common_divisor(seconds, requests);
    let fraction = Fraction { requests: requests / divisor, seconds: seconds / divisor };
    (fraction.requests <= MAX_AMOUNT).then_some(fraction)
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// Validates each distinct spec once. Many clients have the same limits, and then share one copy of them.
#[derive(Default)]
pub struct SpecCache(HashMap<CacheKey, Arc<ValidSpec>>);

#[derive(PartialEq, Eq, Hash)]
struct CacheKey {
    domain: Option<Arc<str>>,
    spec: OverrideSpec,
}

impl SpecCache {
    pub fn validate(
        &mut self,
        spec: OverrideSpec,
        domain: Option<&Domain>,
    ) -> Result<Arc<ValidSpec>, InvalidField> {
        let key = CacheKey { domain: domain.map(|domain| Arc::clone(&domain.name)), spec };
        if let Some(valid) = self.0.get(&key) {
            return Ok(Arc::clone(valid));
        }
        let valid = Arc::new(ValidSpec::new(key.spec.clone(), domain)?);
        if self.0.len() >= MAX_CACHED_SPECS {
            self.0.clear();
        }
        self.0.insert(key, Arc::clone(&valid));
        Ok(valid)
    }
}
