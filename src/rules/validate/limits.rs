//! Checks what the table of keys cannot say about the limits of one descriptor, and applies their defaults.

use std::sync::Arc;

use hashbrown::HashMap;
use serde_json::Number;

use crate::algorithm::{Algorithm, BucketParams, FACTOR_ONE, MAX_WINDOW, Micros, PenaltyParams, SECOND};
use crate::rules::calendar::Calendar;
use crate::rules::limit::Adapt;
use crate::rules::spec::{AdaptSpec, DescriptorSpec, LimitSpec, PenaltySpec};
use crate::rules::words::quoted;
use crate::rules::yaml::{Key, Node, Report, Spec};
use crate::rules::{Charge, Domain, Limit, LoadError, Period, SharedPool, Unit, read};

const MAX_LIMITS: usize = 16;
const MAX_NAME_BYTES: usize = 256;
const MAX_COUNTS_BYTES: usize = 32;
const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_PRIORITIES: usize = 16;
/// The default of a penalty's `max` and `forget_after`.
const DAY: Micros = 86_400 * SECOND;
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

impl Domain {
    /// Checks a JSON object that has `rate_limit` or `rate_limits`, as if it were a descriptor of this
    /// domain. Each error's `field` is its path, such as `rate_limits[1].burst`.
    pub fn limits_from_json(&self, json: &serde_json::Value) -> Result<Limits, LoadError> {
        let mut report = Report::about(&self.name);
        let body: DescriptorSpec = read::spec(&Node::from_json(json), None, &mut report);
        if body.limits().is_empty() && report.failures == 0 {
            report.error_in(None, Some("rate_limit".to_owned()), "give a `rate_limit` or `rate_limits`");
        }
        for spec @ LimitSpec { origin, .. } in body.limits() {
            // A file may leave `requests_per_unit` out, which means 0. Here that would block a client by accident.
            if spec.unit.is_some() && spec.requests_per_unit.is_none() && !origin.damaged {
                report.error(origin, "requests_per_unit", "the limit has no `requests_per_unit`; add it");
            }
            for Key { name, .. } in spec.given().filter(|key| key.is_only_for_rules) {
                let fix = "an override with the rule's algorithm and window keeps the rule's";
                report.error(origin, name, format!("`{name}` belongs in the rules; {fix}"));
            }
        }
        let mut context = Context { domain: self, calendars: &mut Calendars::new(), report: &mut report };
        let limits = context.limits(body.limits());
        report.finish().map(|_| limits)
    }
}

pub struct Context<'a> {
    pub domain: &'a Domain,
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
            all.replaces.extend(spec.replaces.iter().filter_map(|item| item.name.as_deref()).map(Arc::from));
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
            if let Some(refusal) = self.domain.metering_refusal.clone().filter(|_| limit.metered) {
                self.reject(spec, "metered", &*refusal);
            }
            if limit.metered && all.limits.iter().any(|earlier| earlier.metered && earlier.name == limit.name)
            {
                self.reject(
                    spec,
                    "name",
                    "an earlier metered limit here has this name, so each request would be billed twice",
                );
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
            let message = "two limits that follow one signal would fight; keep `adapt` on one of them";
            self.reject(second, "adapt", message);
        }
        all.limits.shrink_to_fit();
        all
    }

    fn reject(&mut self, spec: &LimitSpec, key: &str, message: impl Into<String>) {
        self.report.error(&spec.origin, key, message);
    }

    fn check_names(&mut self, spec: &LimitSpec, siblings: &[LimitSpec]) {
        let name = spec.name.as_deref().unwrap_or_default();
        // The headers of a `response`, and the warning, quote the name.
        let quotable = self.domain.response.is_some() || spec.warn_at.is_some();
        let breaks = |c: char| c.is_control() || (quotable && (!c.is_ascii() || c == '"' || c == '\\'));
        if name.contains(breaks) || name.len() > MAX_NAME_BYTES {
            let fix = format!("use up to {MAX_NAME_BYTES} printable ASCII characters, without `\"` or `\\`");
            self.reject(spec, "name", format!("`name` {} could break an HTTP header; {fix}", quoted(name)));
        }
        for item in &spec.replaces {
            item.check_keys(None, self.report);
            if let Some(replaced) =
                item.name.as_ref().filter(|_| siblings.iter().any(|it| it.name == item.name))
            {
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
        for key in spec.given().map(|key| key.name) {
            let message = format!("`{key}` means nothing beside `unlimited: true`; remove one of them");
            match (key, spec.requests_per_unit) {
                ("unlimited" | "name" | "replaces", _) => {}
                // envoyproxy/ratelimit accepts `requests_per_unit` beside `unlimited`, so it cannot be an error.
                ("requests_per_unit", Some(0)) => {}
                ("requests_per_unit", _) => self.report.warn(&spec.origin, key, message),
                _ => self.reject(spec, key, message),
            }
        }
    }

    fn limit(&mut self, spec: &LimitSpec) -> Option<Limit> {
        let algorithm = spec.algorithm.unwrap_or(self.domain.defaults.algorithm);
        spec.check_keys(Some(algorithm), self.report);
        let counted = match algorithm {
            Algorithm::Concurrency => {
                let timeout = spec.hold_timeout.unwrap_or(DEFAULT_HOLD_TIMEOUT);
                Limit::new(
                    BucketParams::new(algorithm, spec.max_in_flight?, timeout),
                    None,
                    Charge::Admitted,
                    None,
                )
            }
            _ => self.rate(spec, algorithm)?,
        };
        self.check_counting(spec, counted.params.size);
        Some(Limit {
            name: spec.name.as_deref().map(Arc::from),
            on_store_failure: spec.on_store_failure.or(self.domain.defaults.on_store_failure),
            warn_at: spec.warn_at.clone(),
            credits: spec.credits,
            overage: spec.overage,
            lease: spec.lease,
            counts: spec.counts.as_deref().map(Arc::from),
            cost: spec.cost,
            reserve: spec.reserve,
            report_timeout: spec.report_timeout,
            message: spec.message.as_deref().map(|message| Arc::from(message.trim())),
            metered: spec.metered,
            trial: spec.trial,
            penalty: spec.penalty.as_ref().and_then(|penalty| self.penalty(penalty)).map(Arc::new),
            pool: self.pool(spec, &counted).map(Arc::new),
            ..counted
        })
    }

    fn rate(&mut self, spec: &LimitSpec, algorithm: Algorithm) -> Option<Limit> {
        let period = self.period(spec)?;
        let rate = spec.requests_per_unit.unwrap_or(0);
        if rate == 0 && spec.burst.is_some() {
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
            let message = format!("{cost}; sliding_window keeps two counts");
            self.report.warn(&spec.origin, "requests_per_unit", message);
        }
        let size = spec.burst.unwrap_or(rate);
        if spec.lease.is_some_and(|lease| lease > size) && algorithm == Algorithm::TokenBucket {
            let message = format!("`lease` is out of range; use 2 to the burst, which is {size}");
            self.reject(spec, "lease", message);
        }
        let params = BucketParams { size, ..BucketParams::new(algorithm, rate, period.length()) };
        let charge =
            spec.reserve.map_or(spec.charge.unwrap_or(self.domain.defaults.charge), |_| Charge::Admitted);
        let calendar = self.calendar(spec, algorithm, period);
        Some(Limit { calendar, ..Limit::new(params, Some(period), charge, None) })
    }

    fn period(&mut self, spec: &LimitSpec) -> Option<Period> {
        let (unit, multiplier) = (spec.unit?, spec.unit_multiplier.unwrap_or(1));
        let most = MAX_WINDOW / unit.length();
        if multiplier > most {
            self.reject(
                spec,
                "unit_multiplier",
                format!("`unit_multiplier` is out of range; use 1 to {most}"),
            );
        }
        Some(Period { unit, multiplier: multiplier.min(most).try_into().ok()? })
    }

    fn calendar(&mut self, spec: &LimitSpec, algorithm: Algorithm, period: Period) -> Option<Arc<Calendar>> {
        if algorithm != Algorithm::FixedWindow {
            return None;
        }
        if !(spec.calendar || (self.domain.calendar_months && period.unit == Unit::Month)) {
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

    /// Checks what the limit counts and what a request costs it, in a bucket of this size.
    fn check_counting(&mut self, spec: &LimitSpec, size: u64) {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || " -_".contains(c);
        if let Some(counts) = &spec.counts
            && (counts.len() > MAX_COUNTS_BYTES || !counts.chars().all(is_plain) || counts.trim() != counts)
        {
            let cause = format!("`counts` {} could break an HTTP header", quoted(counts));
            let fix =
                format!("use a word such as `tokens`, of up to {MAX_COUNTS_BYTES} ASCII letters and digits");
            self.reject(spec, "counts", format!("{cause}; {fix}"));
        }
        if spec.message.as_ref().is_some_and(|message| message.len() > MAX_MESSAGE_BYTES) {
            let message = format!("`message` is too long; use at most {MAX_MESSAGE_BYTES} bytes");
            self.reject(spec, "message", message);
        }
        if spec.reserve.is_some() && matches!(spec.charge, Some(Charge::Costs | Charge::Always)) {
            let cause = "only an admitted request reserves, since a refused one is never reported";
            self.reject(spec, "charge", format!("{cause}; remove `charge`"));
        }
        for (key, cost) in [("cost", spec.cost), ("reserve", spec.reserve)] {
            if size > 0 && !spec.credits && spec.overage.is_none() && cost.is_some_and(|cost| cost > size) {
                let message =
                    format!("`{key}` can never fit, since the limit holds {size} at once; lower it");
                self.report.warn(&spec.origin, key, message);
            }
        }
    }

    fn penalty(&mut self, spec: &PenaltySpec) -> Option<PenaltyParams> {
        spec.check_keys(None, self.report);
        let first = spec.r#for.filter(|_| !spec.origin.damaged)?;
        let max = spec.max.unwrap_or(DAY.max(first));
        if max < first {
            self.report.error(&spec.origin, "max", "`max` is shorter than `for`; raise it, or remove it");
        } else if spec.factor.is_none() && spec.max.is_some_and(|max| max > first) {
            let message = "`max` is never reached, since the penalty does not grow; add `factor: 2`";
            self.report.warn(&spec.origin, "max", message);
        }
        let factor = spec.factor.as_ref().and_then(Number::as_f64).unwrap_or(1.0);
        let factor = (factor * FACTOR_ONE as f64).round() as u64;
        Some(PenaltyParams { first, factor, max, forget_after: spec.forget_after.unwrap_or(DAY) })
    }

    fn pool(&mut self, spec: &LimitSpec, limit: &Limit) -> Option<SharedPool> {
        let key = spec.given().find(|key| matches!(key.name, "fair_by" | "priorities" | "adapt"))?;
        self.check_pool_counting(spec, limit, key.name);
        spec.priorities.iter().for_each(|classes| self.check_priorities(spec, classes));
        Some(SharedPool {
            fair_by: spec.fair_by.clone(),
            priority_key: spec.priority_key.clone(),
            priorities: spec.priorities.clone().unwrap_or_default(),
            adapt: spec.adapt.as_ref().and_then(|adapt| self.adapt(adapt, limit.params.rate)),
        })
    }

    /// A pool is divided as its room comes free, so that must happen evenly, and only what is admitted may use it up.
    fn check_pool_counting(&mut self, spec: &LimitSpec, limit: &Limit, key: &str) {
        let algorithm = limit.params.algorithm;
        let unfit = match algorithm {
            Algorithm::FixedWindow | Algorithm::SlidingLog => {
                Some("gives a whole window's room to whoever comes first")
            }
            Algorithm::LeakyBucket => Some("queues requests in the order of their arrival"),
            Algorithm::TokenBucket if key == "fair_by" => Some("does not keep what each client has used"),
            Algorithm::SlidingWindow | Algorithm::TokenBucket | Algorithm::Concurrency => None,
        };
        if let Some(cause) = unfit {
            let fix = "set `algorithm` to sliding_window or concurrency";
            self.reject(spec, key, format!("`{key}` does not work on {algorithm}, which {cause}; {fix}"));
        }
        if limit.charge == Charge::Always {
            let cause = "under `charge: always` refused requests would use the pool up";
            self.reject(spec, key, format!("{cause}; set `charge: admitted` on this limit"));
        }
        if spec.adapt.is_some() && algorithm == Algorithm::SlidingWindow && limit.params.window > SECOND {
            let message = "a window longer than a second lets bursts through that `adapt` cannot follow; \
                           give the amount for `unit: second`";
            self.report.warn(&spec.origin, "adapt", message);
        }
    }

    fn check_priorities(&mut self, spec: &LimitSpec, classes: &[String]) {
        if !(2..=MAX_PRIORITIES).contains(&classes.len()) {
            let fix = "write them as a list, such as [critical, normal]";
            self.reject(
                spec,
                "priorities",
                format!("`priorities` takes 2 to {MAX_PRIORITIES} classes; {fix}"),
            );
        } else if let Some((_, twice)) =
            classes.iter().enumerate().find(|(at, it)| classes[..*at].contains(it))
        {
            self.reject(spec, "priorities", format!("`priorities` has {} twice; keep one", quoted(twice)));
        }
    }

    fn adapt(&mut self, spec: &AdaptSpec, amount: u64) -> Option<Adapt> {
        spec.check_keys(None, self.report);
        if spec.min? > amount {
            let message = format!("`adapt` needs a `min` from 1 to {amount}, which is the limit's amount");
            self.report.error(&spec.origin, "min", message);
        }
        Some(Adapt { target: spec.target?, min: spec.min? })
    }
}
