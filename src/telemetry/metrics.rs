//! Everything that the service counts.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::billing::{EventCounters, UsageCounters};
use super::instruments::{Counter, Gauge, Histogram};
use super::limit_counters::{CountersByLimit, IgnoredReports};
use super::local_cache::LocalCacheStats;
use super::mapper::Mapper;
use super::path::{self, Segment};
use super::pools::PoolMetrics;
use super::refusals::Refusals;
use super::series::{RuleCounters, RuleSeries};
use super::settings::{TagSuffix, TelemetrySettings};
use super::text;

/// Callers choose the names of unknown domains and plans, so past this many they are counted under `OTHER_NAMES`.
const MAX_UNKNOWN_NAMES: usize = 100;
const OTHER_NAMES: &str = "weir_overflow";
/// The most circuit breakers that are reported. They need a bound because the addresses of Redis servers change over
/// a node's life.
const MAX_BREAKERS: usize = 1024;
const MAX_ERROR_BYTES: usize = 16 * 1024;

pub struct Metrics {
    pub requests: Counter,
    pub calls: Calls,
    pub response_time: Histogram<Duration>,
    pub store_errors: Counter,
    pub service_errors: Counter,
    pub global_shadow_mode: Counter,
    pub oversized_requests: Counter,
    pub blocked_requests: Counter,
    pub abandoned_calls: Counter,
    pub rejected_calls: Counter,
    pub rejected_connections: Counter,
    pub store_latency: Histogram<Duration>,
    pub store_queue_delay: Histogram<Duration>,
    pub store_shed: Counter,
    pub store_late: Counter,
    pub store_late_refunds: Counter,
    pub store_dropped_effects: Counter,
    pub store_saturated: Gauge,
    pub store_pressure: Gauge,
    pub worker_threads: Gauge,
    /// The sum over the gRPC threads of the percentage of the last second in which each was busy.
    pub worker_busy_percents: Gauge,
    pub group_size: Histogram<u64>,
    pub evictions: Counter,
    pub redis_evictions: Counter,
    pub damaged_keys: Counter,
    pub replay_disagreements: Counter,
    pub lease_hits: Counter,
    pub unread_adopted_counters: Counter,
    pub held_calls: Gauge,
    /// 1 while the nodes' rules have differed for more than a moment.
    pub rules_differ: Gauge,
    pub wrong_admin_tokens: Counter,
    pub failure_answers: FailureAnswers,
    pub events: EventCounters,
    pub usage: UsageCounters,
    pub limits: CountersByLimit,
    pub ignored_reports: IgnoredReports,
    pub refusals: Refusals,
    pub pools: PoolMetrics,
    /// Set by the cache of refusals, so that a node without one has none of its gauges.
    pub local_cache: OnceLock<Arc<LocalCacheStats>>,
    /// What `EXTRA_TAGS` adds to each StatsD name.
    pub(super) tag_suffix: String,
    pub(super) dropped_log_lines: Counter,
    pub(super) dropped_spans: Counter,
    pub(super) series: RuleSeries,
    pub(super) unknown_domains: Mutex<BTreeMap<String, u64>>,
    pub(super) unknown_plans: Mutex<BTreeMap<String, u64>>,
    breakers: Mutex<BTreeMap<String, Breaker>>,
    reloads: Mutex<Reloads>,
}

/// Answered calls by their verdict. Each call is in one of the four.
#[derive(Debug, Default)]
pub struct Calls {
    pub admitted: Counter,
    pub refused: Counter,
    /// Over a limit that only counts, and so let through.
    pub shadow_refused: Counter,
    pub failed: Counter,
}

/// Answers that `on_store_failure` decided.
#[derive(Debug, Default)]
pub struct FailureAnswers {
    pub error: Counter,
    pub allow: Counter,
    pub deny: Counter,
    pub local: Counter,
}

#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    pub open: bool,
    pub since: SystemTime,
}

#[derive(Clone, Debug, Default)]
pub struct Reloads {
    pub successes: u64,
    pub failures: u64,
    /// The version in force, and since when.
    pub loaded: Option<(String, SystemTime)>,
    /// Why and when the last load failed. A load that succeeds clears it.
    pub error: Option<(String, SystemTime)>,
}

fn count_unknown(counts: &Mutex<BTreeMap<String, u64>>, unknown: &[u8]) {
    let mut name = String::new();
    path::write(&mut name, unknown, &[], false);
    let mut counts = counts.lock();
    if counts.len() >= MAX_UNKNOWN_NAMES && !counts.contains_key(&name) {
        OTHER_NAMES.clone_into(&mut name);
    }
    *counts.entry(name).or_default() += 1;
}

impl Default for Metrics {
    fn default() -> Self {
        Self::with(&TelemetrySettings::default())
    }
}

impl Metrics {
    pub fn new(settings: &TelemetrySettings) -> Arc<Self> {
        Arc::new(Self::with(settings))
    }

    fn with(settings: &TelemetrySettings) -> Self {
        let mapper = settings.prometheus.as_ref().and_then(|prometheus| prometheus.mapper.as_deref());
        Self {
            requests: Counter::default(),
            calls: Calls::default(),
            response_time: Histogram::with_more_bounds(mapper.into_iter().flat_map(Mapper::bounds_in_micros)),
            store_errors: Counter::default(),
            service_errors: Counter::default(),
            global_shadow_mode: Counter::default(),
            oversized_requests: Counter::default(),
            blocked_requests: Counter::default(),
            abandoned_calls: Counter::default(),
            rejected_calls: Counter::default(),
            rejected_connections: Counter::default(),
            store_latency: Histogram::default(),
            store_queue_delay: Histogram::default(),
            store_shed: Counter::default(),
            store_late: Counter::default(),
            store_late_refunds: Counter::default(),
            store_dropped_effects: Counter::default(),
            store_saturated: Gauge::default(),
            store_pressure: Gauge::default(),
            worker_threads: Gauge::default(),
            worker_busy_percents: Gauge::default(),
            group_size: Histogram::default(),
            evictions: Counter::default(),
            redis_evictions: Counter::default(),
            damaged_keys: Counter::default(),
            replay_disagreements: Counter::default(),
            lease_hits: Counter::default(),
            unread_adopted_counters: Counter::default(),
            held_calls: Gauge::default(),
            rules_differ: Gauge::default(),
            wrong_admin_tokens: Counter::default(),
            failure_answers: FailureAnswers::default(),
            events: EventCounters::default(),
            usage: UsageCounters::default(),
            limits: CountersByLimit::default(),
            ignored_reports: IgnoredReports::default(),
            refusals: Refusals::new(&settings.refusal_log),
            pools: PoolMetrics::default(),
            local_cache: OnceLock::new(),
            tag_suffix: TagSuffix(&settings.extra_tags).to_string(),
            dropped_log_lines: Counter::default(),
            dropped_spans: Counter::default(),
            series: RuleSeries::new(settings.max_detailed_series, settings.sanitize_dots),
            unknown_domains: Mutex::default(),
            unknown_plans: Mutex::default(),
            breakers: Mutex::default(),
            reloads: Mutex::default(),
        }
    }

    /// A rule's counters, looked up when the rules load. The same path gives the same counters for as long as someone holds them.
    pub fn rule(&self, domain: &str, segments: &[Segment]) -> Arc<RuleCounters> {
        self.series.rule(domain, segments)
    }

    /// The counters of a path with text from a request, in a domain that the rules know. Past the cap
    /// they are those of an overflow series.
    pub fn detailed(&self, domain: &str, segments: &[Segment]) -> Arc<RuleCounters> {
        self.series.detailed(domain, segments)
    }

    /// The path that `rule` gives these segments.
    pub fn path(&self, domain: &str, segments: &[Segment]) -> String {
        self.series.path(domain, segments)
    }

    pub fn domain_not_found(&self, domain: &[u8]) {
        count_unknown(&self.unknown_domains, domain);
    }

    pub fn plan_not_found(&self, plan: &[u8]) {
        count_unknown(&self.unknown_plans, plan);
    }

    pub fn rules_loaded(&self, version: &str) {
        let mut reloads = self.reloads.lock();
        reloads.successes += 1;
        reloads.error = None;
        if reloads.loaded.as_ref().is_none_or(|(current, _)| current != version) {
            reloads.loaded = Some((version.to_owned(), SystemTime::now()));
        }
    }

    pub fn rules_failed(&self, error: &str) {
        let error = String::from_utf8_lossy(text::head(error.as_bytes(), MAX_ERROR_BYTES)).into_owned();
        let mut reloads = self.reloads.lock();
        reloads.failures += 1;
        reloads.error = Some((error, SystemTime::now()));
    }

    /// A shard that leaves the deployment should be reported closed, so that it raises no alert.
    pub fn breaker(&self, shard: &str, open: bool) {
        let mut breakers = self.breakers.lock();
        if breakers.get(shard).is_some_and(|breaker| breaker.open == open) {
            return;
        }
        breakers.insert(shard.to_owned(), Breaker { open, since: SystemTime::now() });
        if breakers.len() > MAX_BREAKERS {
            let stalest = breakers.iter().min_by_key(|(_, breaker)| (breaker.open, breaker.since));
            if let Some(shard) = stalest.map(|(shard, _)| shard.clone()) {
                breakers.remove(&shard);
            }
        }
    }

    pub fn breakers(&self) -> BTreeMap<String, Breaker> {
        self.breakers.lock().clone()
    }

    pub fn reloads(&self) -> Reloads {
        self.reloads.lock().clone()
    }

    /// Shows `visit` the counters of every rule and detailed series, in no order. It must be quick.
    pub fn for_each_rule_counters(&self, visit: impl FnMut(&RuleCounters)) {
        self.series.for_each(visit);
    }

    /// The counters of every rule and detailed series, sorted by path.
    pub fn rule_counters(&self) -> Vec<Arc<RuleCounters>> {
        let mut all = self.series.all();
        all.sort_unstable_by(|one, other| one.path().cmp(other.path()));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_domains_and_breakers_are_bounded() {
        let metrics = Metrics::default();
        metrics.breaker("down:6379", true);
        for index in 0..2000 {
            metrics.domain_not_found(format!("d{index}").as_bytes());
            metrics.breaker(&format!("host{index}:6379"), false);
        }
        let domains = metrics.unknown_domains.lock();
        assert_eq!((domains.len(), domains[OTHER_NAMES]), (MAX_UNKNOWN_NAMES + 1, 1900));
        assert_eq!(metrics.breakers().len(), MAX_BREAKERS);
        assert!(metrics.breakers()["down:6379"].open);
    }

    #[test]
    fn a_good_load_clears_the_error_and_the_same_version_keeps_its_age() {
        let metrics = Metrics::default();
        metrics.rules_loaded("v1");
        let loaded = metrics.reloads().loaded;
        metrics.rules_failed("line 3: unknown key");
        assert_eq!(metrics.reloads().error.unwrap().0, "line 3: unknown key");
        metrics.rules_loaded("v1");
        let reloads = metrics.reloads();
        assert_eq!(
            (reloads.successes, reloads.failures, reloads.error, reloads.loaded),
            (2, 1, None, loaded)
        );
    }
}
