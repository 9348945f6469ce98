//! Checks the limits of one descriptor and applies their defaults.

use std::ops::RangeInclusive;
use std::sync::Arc;

use hashbrown::HashMap;

use crate::algorithm::{Algorithm, BucketParams, MAX_AMOUNT, MAX_WINDOW, Micros, SECOND};
use crate::rules::calendar::Calendar;
use crate::rules::problem::Report;
use crate::rules::spec::LimitSpec;
use crate::rules::wording::quoted;
use crate::rules::{Charge, Defaults, Limit, Period, Unit};

const MAX_LIMITS: usize = 16;
const MAX_NAME_BYTES: usize = 256;
const DEFAULT_HOLD_TIMEOUT: Micros = 60 * SECOND;
const LOG_ENTRY_BYTES: u64 = 24;
/// A sliding log with a higher limit gets a warning.
const LARGE_LOG: u64 = 10_000;

/// One validated `rate_limit` or `rate_limits`. The fields are those of `Rule`.
#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub limits: Vec<Limit>,
    pub replaces: Vec<Arc<str>>,
    pub holder_key: Option<String>,
}

/// Calendars by period and time zone, so that limits with the same window share one.
pub type Calendars = HashMap<(Period, String), Arc<Calendar>>;

pub struct Context<'a> {
    pub defaults: Defaults,
    pub calendar_months: bool,
    /// The domain has a `response`, whose headers can quote a limit's name.
    pub names_in_headers: bool,
    pub calendars: &'a mut Calendars,
    pub report: &'a mut Report,
}

impl Context<'_> {
    pub fn limits(&mut self, specs: &[LimitSpec]) -> Limits {
        let mut all = Limits::default();
        if let Some(extra) = specs.get(MAX_LIMITS) {
            self.reject(extra, "name", format!("a descriptor may have {MAX_LIMITS} limits; remove some"));
            return all;
        }
        for spec in specs.iter().filter(|spec| !spec.origin.damaged) {
            let failures = self.report.failures;
            self.check_names(spec, specs);
            all.replaces.extend(spec.replaces.iter().map(|name| Arc::from(name.as_str())));
            if spec.unlimited {
                self.check_unlimited(spec, specs.len());
                continue;
            }
            let Some(limit) = self.limit(spec).filter(|_| self.report.failures == failures) else { continue };
            if all.limits.iter().any(|earlier| earlier.shares_bucket_with(&limit)) {
                let message = "an earlier limit here has the same algorithm and window, so both would count in \
                               one bucket; keep the tighter one, or say what each `counts`";
                self.reject(spec, "unit", message);
            }
            all.holder_key = all.holder_key.or_else(|| spec.holder_key.clone());
            all.limits.push(limit);
        }
        if let Some(adapting) = specs.iter().find(|spec| spec.adapt.is_some())
            && specs.iter().any(|spec| spec.reserve.is_some())
        {
            let cause = "a report has one number, so one descriptor cannot have both `reserve` and `adapt`";
            self.reject(adapting, "adapt", format!("{cause}; give the pool a descriptor of its own"));
        }
        if let Some(second) = specs.iter().filter(|spec| spec.adapt.is_some()).nth(1) {
            self.reject(
                second,
                "adapt",
                "two limits that follow one signal would fight; keep `adapt` on one of them",
            );
        }
        all.limits.shrink_to_fit();
        all
    }

    pub(super) fn reject(&mut self, spec: &LimitSpec, key: &str, message: impl Into<String>) {
        self.report.error(&spec.origin, key, message);
    }

    fn check_names(&mut self, spec: &LimitSpec, siblings: &[LimitSpec]) {
        let name = spec.name.as_deref().unwrap_or_default();
        let quotable = self.names_in_headers || spec.warn_at.is_some();
        let breaks = |c: char| c.is_control() || (quotable && (!c.is_ascii() || c == '"' || c == '\\'));
        if name.contains(breaks) || name.len() > MAX_NAME_BYTES {
            let fix = format!("use up to {MAX_NAME_BYTES} printable ASCII characters, without `\"` or `\\`");
            self.reject(spec, "name", format!("`name` {} could break an HTTP header; {fix}", quoted(name)));
        }
        for replaced in &spec.replaces {
            if replaced.is_empty() {
                self.reject(
                    spec,
                    "replaces",
                    "an item of `replaces` has no `name`; name a limit, or remove it",
                );
            } else if siblings.iter().any(|sibling| sibling.name.as_ref() == Some(replaced)) {
                let message =
                    format!("`replaces` names {}, a limit of this same descriptor", quoted(replaced));
                self.reject(spec, "replaces", format!("{message}; name another descriptor's limit"));
            }
        }
    }

    fn check_unlimited(&mut self, spec: &LimitSpec, limits: usize) {
        if limits > 1 {
            self.reject(spec, "unlimited", "`unlimited` cannot stand beside other limits; remove it or them");
        }
        for (key, _) in given_keys(spec) {
            let message = format!("`{key}` means nothing beside `unlimited: true`; remove one of them");
            match (key, spec.requests_per_unit) {
                // envoyproxy/ratelimit accepts `requests_per_unit` beside `unlimited`, so it cannot be an error.
                ("requests_per_unit", Some(0)) => {}
                ("requests_per_unit", _) => self.report.warn(&spec.origin, key, message),
                _ => self.reject(spec, key, message),
            }
        }
    }

    fn limit(&mut self, spec: &LimitSpec) -> Option<Limit> {
        let algorithm = spec.algorithm.unwrap_or(self.defaults.algorithm);
        let failures = self.report.failures;
        for (key, users) in
            given_keys(spec).filter(|(_, users)| !users.is_empty() && !users.contains(&algorithm))
        {
            let fix = match users {
                [only] => format!("remove it, or set `algorithm: {only}`"),
                [one, other] => format!("remove it, or set `algorithm` to {one} or {other}"),
                _ => "remove it".to_owned(),
            };
            self.reject(spec, key, format!("`{key}` means nothing for {algorithm}; {fix}"));
        }
        let warn_at = spec.warn_at.as_ref().and_then(serde_json::Number::as_f64);
        if warn_at.is_some_and(|share| share <= 0.0 || share > 1.0) {
            self.reject(spec, "warn_at", "`warn_at` must be above 0 and at most 1; write 0.8 for 80%");
        }
        let limit = match algorithm {
            Algorithm::Concurrency => self.concurrency(spec),
            // Concurrency keys with no unit: the missing `algorithm` has been reported, and no unit is due.
            _ if spec.unit.is_none() && self.report.failures > failures => None,
            _ => self.rate(spec, algorithm),
        }?;
        let name = spec.name.as_deref().filter(|name| !name.is_empty()).map(Arc::from);
        let mut limit = Limit { name, warn_at, ..limit };
        self.counting(spec, &mut limit);
        limit.penalty = self.penalty(spec).map(Arc::new);
        limit.pool = self.pool(spec, &limit).map(Arc::new);
        Some(limit)
    }

    /// Returns `value` if it is given and in range, and reports it if it is out of range.
    pub(super) fn within(
        &mut self,
        spec: &LimitSpec,
        key: &str,
        value: Option<u64>,
        range: RangeInclusive<u64>,
    ) -> Option<u64> {
        if !range.contains(&value?) {
            self.reject(
                spec,
                key,
                format!("`{key}` is out of range; use {} to {}", range.start(), range.end()),
            );
            return None;
        }
        value
    }

    fn concurrency(&mut self, spec: &LimitSpec) -> Option<Limit> {
        if spec.holder_key.is_none() {
            let fix = "name the entry that carries the request's id, such as `holder_key: request_id`";
            self.reject(spec, "holder_key", format!("concurrency needs `holder_key`; {fix}"));
        }
        if spec.max_in_flight.is_none() {
            self.reject(
                spec,
                "max_in_flight",
                "concurrency needs `max_in_flight`; say how many may run at once",
            );
        }
        let timeout = spec.hold_timeout.unwrap_or(DEFAULT_HOLD_TIMEOUT);
        if !(1_000..=MAX_WINDOW).contains(&timeout) {
            self.reject(spec, "hold_timeout", "`hold_timeout` is out of range; use 1ms to 3650d");
        }
        let max_in_flight = self.within(spec, "max_in_flight", spec.max_in_flight, 0..=MAX_AMOUNT)?;
        let params = BucketParams::new(Algorithm::Concurrency, max_in_flight, timeout);
        let policy = spec.on_store_failure.or(self.defaults.on_store_failure);
        Some(Limit::new(params, None, Charge::Admitted, policy))
    }

    fn rate(&mut self, spec: &LimitSpec, algorithm: Algorithm) -> Option<Limit> {
        let rate = self.within(spec, "requests_per_unit", spec.requests_per_unit.or(Some(0)), 0..=MAX_AMOUNT);
        let burst = self.within(spec, "burst", spec.burst, 1..=MAX_AMOUNT);
        let period = self.period(spec)?;
        let calendar = self.calendar(spec, algorithm, period);
        let rate = rate?;
        if rate == 0 && burst.is_some() {
            let message =
                "`burst` with a rate of 0 would never refill; set `requests_per_unit`, or remove `burst`";
            self.reject(spec, "burst", message);
        } else if spec.requests_per_unit.is_none() {
            let message =
                "there is no `requests_per_unit`, so every request is refused; write 0 if that is meant";
            self.report.warn(&spec.origin, "unit", message);
        }
        if algorithm == Algorithm::SlidingLog && rate > LARGE_LOG {
            let megabytes = (rate * LOG_ENTRY_BYTES) as f64 / 1e6;
            let cost = format!("a sliding_log of {rate} can take {megabytes:.1} MB for each bucket");
            self.report.warn(
                &spec.origin,
                "requests_per_unit",
                format!("{cost}; sliding_window keeps two counts"),
            );
        }
        let size = burst.unwrap_or(rate);
        if spec.lease.is_some_and(|lease| !(2..=size).contains(&lease)) && algorithm == Algorithm::TokenBucket
        {
            self.reject(
                spec,
                "lease",
                format!("`lease` is out of range; use 2 to the burst, which is {size}"),
            );
        }
        let params = BucketParams { size, ..BucketParams::new(algorithm, rate, period.length()) };
        let charge = spec.charge.unwrap_or(self.defaults.charge);
        let policy = spec.on_store_failure.or(self.defaults.on_store_failure);
        Some(Limit { lease: spec.lease, calendar, ..Limit::new(params, Some(period), charge, policy) })
    }

    fn period(&mut self, spec: &LimitSpec) -> Option<Period> {
        let Some(unit) = spec.unit else {
            let fix = "add one such as `unit: minute`, or write `unlimited: true`";
            self.reject(spec, "unit", format!("the limit has no `unit`; {fix}"));
            return None;
        };
        let allowed = 1..=MAX_WINDOW / unit.length();
        let multiplier = self.within(spec, "unit_multiplier", spec.unit_multiplier.or(Some(1)), allowed)?;
        Some(Period { unit, multiplier: multiplier.try_into().ok()? })
    }

    fn calendar(&mut self, spec: &LimitSpec, algorithm: Algorithm, period: Period) -> Option<Arc<Calendar>> {
        if algorithm != Algorithm::FixedWindow {
            return None;
        }
        if !(spec.calendar || (self.calendar_months && period.unit == Unit::Month)) {
            if spec.time_zone.is_some() {
                self.reject(spec, "time_zone", "`time_zone` means nothing alone; add `calendar: true`");
            }
            return None;
        }
        if matches!(period.unit, Unit::Second | Unit::Minute) {
            self.reject(spec, "calendar", "`calendar` needs a `unit` of an hour or more; remove it");
            return None;
        }
        let window = (period, spec.time_zone.as_deref().unwrap_or("UTC").trim().to_owned());
        if let Some(known) = self.calendars.get(&window) {
            return Some(known.clone());
        }
        let calendar = Calendar::new(period, &window.1)
            .map_err(|error| self.reject(spec, "time_zone", error.to_string()));
        Some(self.calendars.entry(window).or_insert(Arc::new(calendar.ok()?)).clone())
    }
}

/// The keys that are set, each with the algorithms that use it. No algorithm listed means all.
fn given_keys(spec: &LimitSpec) -> impl Iterator<Item = (&'static str, &'static [Algorithm])> + use<> {
    use Algorithm::{Concurrency, FixedWindow, LeakyBucket, TokenBucket};
    let keys: [(&str, bool, &[Algorithm]); 25] = [
        ("algorithm", spec.algorithm.is_some(), &[]),
        ("on_store_failure", spec.on_store_failure.is_some(), &[]),
        ("warn_at", spec.warn_at.is_some(), &[]),
        ("unit", spec.unit.is_some(), &Algorithm::RATES),
        ("unit_multiplier", spec.unit_multiplier.is_some(), &Algorithm::RATES),
        ("requests_per_unit", spec.requests_per_unit.is_some(), &Algorithm::RATES),
        ("charge", spec.charge.is_some(), &Algorithm::RATES),
        ("burst", spec.burst.is_some(), &[TokenBucket, LeakyBucket]),
        ("lease", spec.lease.is_some(), &[TokenBucket]),
        ("calendar", spec.calendar, &[FixedWindow]),
        ("time_zone", spec.time_zone.is_some(), &[FixedWindow]),
        ("max_in_flight", spec.max_in_flight.is_some(), &[Concurrency]),
        ("hold_timeout", spec.hold_timeout.is_some(), &[Concurrency]),
        ("holder_key", spec.holder_key.is_some(), &[Concurrency]),
        ("counts", spec.counts.is_some(), &Algorithm::RATES),
        ("cost", spec.cost.is_some(), &Algorithm::RATES),
        ("reserve", spec.reserve.is_some(), &Algorithm::RATES),
        ("message", spec.message.is_some(), &[]),
        ("metered", spec.metered, &[FixedWindow]),
        ("trial", spec.trial, &[]),
        ("penalty", spec.penalty.is_some(), &[]),
        ("fair_by", spec.fair_by.is_some(), &[]),
        ("priority_key", spec.priority_key.is_some(), &[]),
        ("priorities", spec.priorities.is_some(), &[]),
        ("adapt", spec.adapt.is_some(), &[]),
    ];
    keys.into_iter().filter(|(_, given, _)| *given).map(|(key, _, users)| (key, users))
}
