//! What the service counts. A row here or in `features` is all that a new metric needs, beside its row in the manual.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::family::{ByName, metrics};
use super::features::{
    DroppedEvents, EventCounters, IgnoredReports, LimitCounters, LocalCacheStats, PoolMetrics, UsageCounters,
};
use super::instruments::{Counter, Gauge, Histogram};
use super::mapper::Mapper;
use super::path::{self, Segment};
use super::refusals::Refusals;
use super::series::{RuleCounters, RuleSeries};
use super::settings::{TagSuffix, TelemetrySettings};
use super::text;
use super::worker_load::WorkerLoads;

/// Callers choose the names of unknown domains and plans, so only this many have series of their own.
const MAX_UNKNOWN_NAMES: usize = 100;
const MAX_LIMITS: usize = 1000;
/// The most circuit breakers that are reported. They need a bound because the addresses of Redis servers change over
/// a node's life.
const MAX_BREAKERS: usize = 1024;
const MAX_ERROR_BYTES: usize = 16 * 1024;
/// The most faults of the rules that are kept, and the most of their files that get a series.
pub(super) const MAX_FAULTS: usize = 100;

pub const RESPONSE_TIME: &str = "ratelimit_service_response_time_seconds";

metrics! {
    pub struct Metrics {
        /// Calls received.
        pub requests as "ShouldRateLimit": Counter
            = "ratelimit_service_total_requests", "ratelimit_server.{}.total_requests", by "grpc_method";
        /// Time to answer a call.
        pub response_time as "ShouldRateLimit": Histogram<Duration>
            = RESPONSE_TIME, "ratelimit_server.{}.response_time", by "grpc_method";
        /// Calls that met a store error, or were not valid.
        pub store_errors as "redis_error", service_errors as "service_error": Counter
            = "ratelimit_service_should_rate_limit_error", "ratelimit.service.call.should_rate_limit.{}", by "err_type";
        /// Refusals that SHADOW_MODE turned into OK.
        pub global_shadow_mode: Counter = "ratelimit_service_global_shadow_mode", "ratelimit.service.global_shadow_mode";
        /// Rule loads.
        rule_loads: Counter = "ratelimit_service_config_load_success", "ratelimit.service.config_load_success";
        /// Failed rule loads.
        failed_rule_loads: Counter = "ratelimit_service_config_load_error", "ratelimit.service.config_load_error";
        /// Lookups in a domain that has no rules.
        unknown_domains: ByName<Counter, MAX_UNKNOWN_NAMES>
            = "ratelimit_service_rate_limit_domain_not_found", "ratelimit.service.rate_limit.{}.domain_not_found", by "domain";

        /// Calls refused for their size.
        pub oversized_requests: Counter = "weir_oversized_requests_total", "weir.oversized_requests";
        /// Calls refused by a block.
        pub blocked_requests: Counter = "weir_blocked_requests_total", "weir.blocked_requests";
        /// Calls that met no limit because of an exemption.
        pub exempt_requests: Counter = "weir_exempt_requests_total", "weir.exempt_requests";
        /// Calls dropped because their caller gave up before this node got to them.
        pub abandoned_calls: Counter = "weir_abandoned_calls_total", "weir.abandoned_calls";
        /// Calls and connections that the gRPC port ended for a protocol error.
        pub rejected_calls as "call", rejected_connections as "connection": Counter
            = "weir_rejected_total", "weir.rejected.{}", by "scope";
        /// Selections of the amendments that match no rule.
        pub amendments_unmatched: Gauge = "weir_amendments_unmatched", "weir.amendments_unmatched";
        /// Calls that wait for their turn in a leaky bucket.
        pub held_calls: Gauge = "weir_held_calls", "weir.held_calls";
        /// Calls of clients whose plan the rules do not have.
        unknown_plans: ByName<Counter, MAX_UNKNOWN_NAMES> = "weir_unknown_plans_total", "weir.unknown_plans.{}", by "plan";
        /// Reports that settled nothing.
        pub ignored_reports: IgnoredReports = "weir_ignored_reports_total", "weir.ignored_reports.{}", by "reason";

        /// Time of a call to the store.
        pub store_latency: Histogram<Duration> = "weir_store_latency_seconds", "weir.store.latency";
        /// The longest that a request of a write to Redis waited in this node.
        pub store_queue_delay: Histogram<Duration> = "weir_store_queue_delay_seconds", "weir.store.queue_delay";
        /// Requests in one call to Redis.
        pub group_size: Histogram<u64> = "weir_store_group_size", "weir.store.group_size";
        /// Requests that were not sent to Redis, for want of time or of room in the queue.
        pub store_shed: Counter = "weir_store_shed_total", "weir.store.shed";
        /// Requests that were sent to Redis and not answered in time.
        pub store_late: Counter = "weir_store_late_total", "weir.store.late";
        /// Late replies that showed a charge which was then given back.
        pub store_late_refunds: Counter = "weir_store_late_refunds_total", "weir.store.late_refunds";
        /// Reported costs, refunds and releases that Redis could not take within 2 s of their deadline.
        pub store_dropped_effects: Counter = "weir_store_dropped_effects_total", "weir.store.dropped_effects";
        /// 1 from a request that is shed or late until ten seconds have passed without one.
        pub store_saturated: Gauge = "weir_store_saturated", "weir.store.saturated";
        /// 1 while Redis is under pressure, so that spent buckets are refused from memory.
        pub store_pressure: Gauge = "weir_store_pressure", "weir.store.pressure";
        /// Buckets dropped from a full table.
        pub evictions: Counter = "weir_store_evictions_total", "weir.store.evictions";
        /// Keys that Redis has evicted while this node watched.
        pub redis_evictions: Counter = "weir_store_redis_evictions_total", "weir.store.redis_evictions";
        /// Redis keys that could not be read.
        pub damaged_keys: Counter = "weir_store_damaged_keys_total", "weir.store.damaged_keys";
        /// Verdicts of the script that this node would have decided otherwise.
        pub replay_disagreements: Counter = "weir_store_replay_disagreements_total", "weir.store.replay_disagreements";
        /// Checks answered from a lease.
        pub lease_hits: Counter = "weir_lease_hits_total", "weir.lease_hits";
        /// Counters of envoyproxy/ratelimit that could not be read, and counted as zero.
        pub unread_adopted_counters: Counter = "weir_unread_adopted_counters_total", "weir.unread_adopted_counters";

        /// 1 if the last load of the rules failed.
        rules_load_failing: Gauge = "weir_rules_load_failing", "weir.rules.load_failing";
        /// 1 if the nodes have run different rules for five seconds or more.
        pub rules_differ: Gauge = "weir_rules_differ", "weir.rules.differ";
        /// Requests to the admin API with a wrong token.
        pub wrong_admin_tokens: Counter = "weir_admin_wrong_tokens_total", "weir.admin.wrong_tokens";

        .. {
            pub calls: Calls,
            pub failure_answers: FailureAnswers,
            pub events: EventCounters,
            pub dropped_events: DroppedEvents,
            pub usage: UsageCounters,
            pub limits: ByName<LimitCounters, MAX_LIMITS>,
            pub pools: PoolMetrics,
            pub refusals: Refusals,
            /// Set by the cache of refusals, so that a node without one has none of its gauges.
            pub local_cache: OnceLock<Arc<LocalCacheStats>>,
            pub worker_loads: WorkerLoads,
            /// What `EXTRA_TAGS` adds to each StatsD name.
            pub(super) tag_suffix: String,
            pub(super) dropped_log_lines: Counter,
            pub(super) dropped_spans: Counter,
            pub(super) series: RuleSeries,
            breakers: Mutex<BTreeMap<String, Breaker>>,
            reloads: Mutex<Reloads>,
        }
    }
}

metrics! {
    /// Each answered call is in one of the four. One that is `shadow_refused` was admitted, though a shadow limit would
    /// have refused it.
    pub struct Calls {
        /// Answered calls, by their verdict.
        pub admitted, refused, shadow_refused, failed: Counter = "weir_calls_total", "weir.calls.{}", by "verdict";
    }
}

metrics! {
    pub struct FailureAnswers {
        /// Answers given by on_store_failure.
        pub error, allow, deny, local: Counter = "weir_failure_answers_total", "weir.failure_answers.{}", by "policy";
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    pub open: bool,
    pub since: SystemTime,
}

#[derive(Clone, Debug, Default)]
pub struct Reloads {
    /// The version in force, and since when.
    pub loaded: Option<(String, SystemTime)>,
    /// Why and when the last load failed. A load that succeeds clears it.
    pub error: Option<(String, SystemTime)>,
    /// The parts of that error.
    pub faults: Vec<RuleFault>,
}

/// Rule files that do not load, and the domains that they hold back.
#[derive(Clone, Debug, Default)]
pub struct RuleFault {
    pub files: Vec<String>,
    pub domains: Vec<String>,
    pub message: String,
}

fn count_unknown(counters: &ByName<Counter, MAX_UNKNOWN_NAMES>, unknown: &[u8]) {
    let mut name = String::new();
    path::write(&mut name, unknown, &[], false);
    counters.of(&name).inc();
}

impl Metrics {
    pub fn new(settings: &TelemetrySettings) -> Arc<Self> {
        let mapper = settings.prometheus.as_ref().and_then(|prometheus| prometheus.mapper.as_deref());
        Arc::new(Self {
            response_time: Histogram::with_more_bounds(mapper.into_iter().flat_map(Mapper::bounds_in_micros)),
            refusals: Refusals::new(&settings.refusal_log),
            tag_suffix: TagSuffix(&settings.extra_tags).to_string(),
            series: RuleSeries::new(settings.max_detailed_series, settings.sanitize_dots),
            ..Self::default()
        })
    }

    /// A rule's counters, looked up when the rules load. The same path gives the same counters for as long as someone
    /// holds them.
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
        self.rule_loads.inc();
        self.rules_load_failing.set(0);
        reloads.error = None;
        reloads.faults.clear();
        if reloads.loaded.as_ref().is_none_or(|(current, _)| current != version) {
            reloads.loaded = Some((version.to_owned(), SystemTime::now()));
        }
    }

    pub fn rules_failed(&self, faults: impl IntoIterator<Item = RuleFault>) {
        let cut =
            |error: &str| String::from_utf8_lossy(text::head(error.as_bytes(), MAX_ERROR_BYTES)).into_owned();
        let faults = faults
            .into_iter()
            .take(MAX_FAULTS)
            .map(|fault| RuleFault { message: cut(&fault.message), ..fault });
        let faults = Vec::from_iter(faults);
        let error = cut(&Vec::from_iter(faults.iter().map(|fault| &*fault.message)).join("\n"));
        let mut reloads = self.reloads.lock();
        reloads.faults = faults;
        self.failed_rule_loads.inc();
        self.rules_load_failing.set(1);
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
        let domains = metrics.unknown_domains.all();
        assert_eq!((domains.len(), domains["weir_overflow"].get()), (MAX_UNKNOWN_NAMES + 1, 1900));
        assert_eq!(metrics.breakers().len(), MAX_BREAKERS);
        assert!(metrics.breakers()["down:6379"].open);
    }

    #[test]
    fn a_good_load_clears_the_error_and_the_same_version_keeps_its_age() {
        let metrics = Metrics::default();
        metrics.rules_loaded("v1");
        let loaded = metrics.reloads().loaded;
        metrics
            .rules_failed([RuleFault { message: "line 3: unknown key".to_owned(), ..RuleFault::default() }]);
        assert_eq!(metrics.reloads().error.unwrap().0, "line 3: unknown key");
        metrics.rules_loaded("v1");
        let reloads = metrics.reloads();
        assert_eq!(
            (metrics.rule_loads.get(), metrics.failed_rule_loads.get(), reloads.error, reloads.loaded),
            (2, 1, None, loaded)
        );
    }
}
