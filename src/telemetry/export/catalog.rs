//! Every metric under its names. Those of envoyproxy/ratelimit begin with `ratelimit`, the others with
//! `weir`.

use std::collections::BTreeMap;

use crate::telemetry::instruments::{Counter, Distribution};
use crate::telemetry::limit_counters::LimitCounters;
use crate::telemetry::series::{Counts, STATS};
use crate::telemetry::{LocalCacheStats, Metrics, PoolCause, PoolGauges};

pub const RESPONSE_TIME: &str = "ratelimit_service_response_time_seconds";
/// What goes before a rule's path in StatsD.
pub const RULE_PREFIX: &str = "ratelimit.service.rate_limit";

/// One metric, with a sample for each value of its label.
pub struct Family {
    /// The name in Prometheus and OTLP.
    pub name: &'static str,
    pub help: &'static str,
    /// The name in StatsD and `/stats`. `{}` stands for the label's value.
    dotted: &'static str,
    /// The name of the family's one label, or empty if it has none.
    pub label: &'static str,
    /// Each value of the label, with its sample.
    pub samples: Vec<(String, Value)>,
}

pub enum Value {
    Counter(u64),
    Gauge(i64),
    Histogram(Distribution),
}

impl Family {
    fn new(name: &'static str, dotted: &'static str, help: &'static str) -> Self {
        Self { name, help, dotted, label: "", samples: Vec::new() }
    }

    fn is(self, value: Value) -> Self {
        self.by("", [("", value)])
    }

    fn counts(self, counter: &Counter) -> Self {
        self.is(count(counter))
    }

    fn by<S: Into<String>>(self, label: &'static str, samples: impl IntoIterator<Item = (S, Value)>) -> Self {
        let samples = samples.into_iter().map(|(label, value)| (label.into(), value)).collect();
        Self { label, samples, ..self }
    }

    /// Whether envoyproxy/ratelimit has this metric too.
    pub fn is_compatible(&self) -> bool {
        self.name.starts_with("ratelimit")
    }

    pub fn dotted_name(&self, label_value: &str) -> String {
        // A domain keeps its dots, as it does in a rule's path.
        let is_reserved =
            |c: char| c == ':' || c == '|' || c.is_control() || (c == '.' && self.label != "domain");
        self.dotted.replace("{}", &label_value.replace(is_reserved, "_"))
    }
}

fn count(counter: &Counter) -> Value {
    Value::Counter(counter.get())
}

/// Every metric but the rules' own counters.
pub fn families(metrics: &Metrics) -> Vec<Family> {
    let mut families = compatible(metrics);
    families.extend(metrics.local_cache.get().into_iter().flat_map(|stats| local_cache(stats)));
    families.extend(store(metrics));
    families.extend(saturation(metrics));
    families.extend(node(metrics));
    families.extend(billing(metrics));
    families.extend(by_limit(metrics));
    families.extend(pools(metrics));
    families.retain(|family| !family.samples.is_empty());
    families
}

fn compatible(metrics: &Metrics) -> Vec<Family> {
    let reloads = metrics.reloads();
    let unknown_domains = metrics.unknown_domains.lock().clone();
    vec![
        Family::new(
            "ratelimit_service_total_requests",
            "ratelimit_server.{}.total_requests",
            "Calls received.",
        )
        .by("grpc_method", [("ShouldRateLimit", count(&metrics.requests))]),
        Family::new(RESPONSE_TIME, "ratelimit_server.{}.response_time", "Time to answer a call.")
            .by("grpc_method", [("ShouldRateLimit", Value::Histogram(metrics.response_time.snapshot()))]),
        Family::new(
            "ratelimit_service_should_rate_limit_error",
            "ratelimit.service.call.should_rate_limit.{}",
            "Calls that met a store error, or were not valid.",
        )
        .by(
            "err_type",
            [
                ("redis_error", count(&metrics.store_errors)),
                ("service_error", count(&metrics.service_errors)),
            ],
        ),
        Family::new(
            "ratelimit_service_config_load_success",
            "ratelimit.service.config_load_success",
            "Rule loads.",
        )
        .is(Value::Counter(reloads.successes)),
        Family::new(
            "ratelimit_service_config_load_error",
            "ratelimit.service.config_load_error",
            "Failed rule loads.",
        )
        .is(Value::Counter(reloads.failures)),
        Family::new(
            "ratelimit_service_global_shadow_mode",
            "ratelimit.service.global_shadow_mode",
            "Refusals that SHADOW_MODE turned into OK.",
        )
        .counts(&metrics.global_shadow_mode),
        Family::new(
            "ratelimit_service_rate_limit_domain_not_found",
            "ratelimit.service.rate_limit.{}.domain_not_found",
            "Lookups in a domain that has no rules.",
        )
        .by("domain", unknown_domains.into_iter().map(|(domain, calls)| (domain, Value::Counter(calls)))),
    ]
}

/// envoyproxy/ratelimit reports all of these as gauges, even those that only rise.
fn local_cache(stats: &LocalCacheStats) -> Vec<Family> {
    macro_rules! gauge {
        ($name:literal, $help:literal, $value:expr) => {
            Family::new(
                concat!("ratelimit_localcache_", $name),
                concat!("ratelimit.localcache.", $name),
                $help,
            )
            .is(Value::Gauge($value))
        };
    }
    let total = |counter: &Counter| counter.get().cast_signed();
    vec![
        gauge!("lookupCount", "Lookups in the local cache.", total(&stats.hits) + total(&stats.misses)),
        gauge!("hitCount", "Lookups that found a refusal.", total(&stats.hits)),
        gauge!("missCount", "Lookups that found none.", total(&stats.misses)),
        gauge!("entryCount", "Refusals in the local cache.", stats.entries()),
        gauge!("expiredCount", "Entries that a lookup found too old.", total(&stats.expired)),
        gauge!("evacuateCount", "Entries that gave way to another bucket's.", total(&stats.evicted)),
        gauge!("overwriteCount", "Entries replaced by a newer refusal.", total(&stats.overwritten)),
        gauge!(
            "averageAccessTime",
            "Mean Unix time at which the entries were written.",
            stats.mean_write_time()
        ),
    ]
}

fn store(metrics: &Metrics) -> Vec<Family> {
    let answers = &metrics.failure_answers;
    let answers = [
        ("error", &answers.error),
        ("allow", &answers.allow),
        ("deny", &answers.deny),
        ("local", &answers.local),
    ];
    let breakers = metrics.breakers().into_iter();
    vec![
        Family::new("weir_store_latency_seconds", "weir.store.latency", "Time of a call to the store.")
            .is(Value::Histogram(metrics.store_latency.snapshot())),
        Family::new("weir_store_group_size", "weir.store.group_size", "Requests in one call to Redis.")
            .is(Value::Histogram(metrics.group_size.snapshot())),
        Family::new(
            "weir_store_breaker_open",
            "weir.store.{}.breaker_open",
            "1 while a shard is known to be down.",
        )
        .by("shard", breakers.map(|(shard, breaker)| (shard, Value::Gauge(breaker.open.into())))),
        Family::new(
            "weir_failure_answers_total",
            "weir.failure_answers.{}",
            "Answers given by on_store_failure.",
        )
        .by("policy", answers.map(|(policy, counter)| (policy, count(counter)))),
        Family::new(
            "weir_store_evictions_total",
            "weir.store.evictions",
            "Buckets dropped from a full table.",
        )
        .counts(&metrics.evictions),
        Family::new(
            "weir_store_redis_evictions_total",
            "weir.store.redis_evictions",
            "Keys that Redis has evicted while this node watched.",
        )
        .counts(&metrics.redis_evictions),
        Family::new(
            "weir_store_damaged_keys_total",
            "weir.store.damaged_keys",
            "Redis keys that could not be read.",
        )
        .counts(&metrics.damaged_keys),
        Family::new(
            "weir_store_replay_disagreements_total",
            "weir.store.replay_disagreements",
            "Verdicts of the script that this node would have decided otherwise.",
        )
        .counts(&metrics.replay_disagreements),
        Family::new("weir_lease_hits_total", "weir.lease_hits", "Checks answered from a lease.")
            .counts(&metrics.lease_hits),
        Family::new(
            "weir_unread_adopted_counters_total",
            "weir.unread_adopted_counters",
            "Counters of envoyproxy/ratelimit that could not be read, and counted as zero.",
        )
        .counts(&metrics.unread_adopted_counters),
    ]
}

fn saturation(metrics: &Metrics) -> Vec<Family> {
    vec![
        Family::new(
            "weir_store_queue_delay_seconds",
            "weir.store.queue_delay",
            "The longest that a request of a write to Redis waited in this node.",
        )
        .is(Value::Histogram(metrics.store_queue_delay.snapshot())),
        Family::new(
            "weir_store_shed_total",
            "weir.store.shed",
            "Requests that were not sent to Redis, for want of time or of room in the queue.",
        )
        .counts(&metrics.store_shed),
        Family::new(
            "weir_store_late_total",
            "weir.store.late",
            "Requests that were sent to Redis and not answered in time.",
        )
        .counts(&metrics.store_late),
        Family::new(
            "weir_store_late_refunds_total",
            "weir.store.late_refunds",
            "Late replies that showed a charge which was then given back.",
        )
        .counts(&metrics.store_late_refunds),
        Family::new(
            "weir_store_dropped_effects_total",
            "weir.store.dropped_effects",
            "Reported costs, refunds and releases that Redis could not take within 2 s of their deadline.",
        )
        .counts(&metrics.store_dropped_effects),
        Family::new(
            "weir_store_saturated",
            "weir.store.saturated",
            "1 from a request that is shed or late until ten seconds have passed without one.",
        )
        .is(Value::Gauge(metrics.store_saturated.get())),
        Family::new(
            "weir_store_pressure",
            "weir.store.pressure",
            "1 while Redis is under pressure, so that spent buckets are refused from memory.",
        )
        .is(Value::Gauge(metrics.store_pressure.get())),
        Family::new(
            "weir_worker_busy_percent",
            "weir.worker_busy_percent",
            "How much of the last second the gRPC threads were busy, on average.",
        )
        .is(Value::Gauge(metrics.worker_busy_percents.get() / metrics.worker_threads.get().max(1))),
    ]
}

fn node(metrics: &Metrics) -> Vec<Family> {
    let reloads = metrics.reloads();
    let age = reloads.loaded.as_ref().map(|(_, since)| since.elapsed().unwrap_or_default().as_secs());
    vec![
        Family::new("weir_build_info", "weir.build.{}", "The version of Weir.")
            .by("version", [(env!("CARGO_PKG_VERSION"), Value::Gauge(1))]),
        Family::new("weir_rules_info", "weir.rules.version.{}", "The version of the rules in force.")
            .by("version", reloads.loaded.map(|(version, _)| (version, Value::Gauge(1)))),
        Family::new(
            "weir_rules_age_seconds",
            "weir.rules.age_seconds",
            "Time since this version of the rules loaded.",
        )
        .by("", age.map(|age| ("", Value::Gauge(age as i64)))),
        Family::new(
            "weir_rules_load_failing",
            "weir.rules.load_failing",
            "1 if the last load of the rules failed.",
        )
        .is(Value::Gauge(reloads.error.is_some().into())),
        Family::new(
            "weir_rules_differ",
            "weir.rules.differ",
            "1 if the nodes have run different rules for five seconds or more.",
        )
        .is(Value::Gauge(metrics.rules_differ.get())),
        Family::new("weir_calls_total", "weir.calls.{}", "Answered calls, by their verdict.").by(
            "verdict",
            [
                ("admitted", count(&metrics.calls.admitted)),
                ("refused", count(&metrics.calls.refused)),
                ("shadow_refused", count(&metrics.calls.shadow_refused)),
                ("failed", count(&metrics.calls.failed)),
            ],
        ),
        Family::new(
            "weir_admin_wrong_tokens_total",
            "weir.admin.wrong_tokens",
            "Requests to the admin API with a wrong token.",
        )
        .counts(&metrics.wrong_admin_tokens),
        Family::new(
            "weir_held_calls",
            "weir.held_calls",
            "Calls that wait for their turn in a leaky bucket.",
        )
        .is(Value::Gauge(metrics.held_calls.get())),
        Family::new(
            "weir_oversized_requests_total",
            "weir.oversized_requests",
            "Calls refused for their size.",
        )
        .counts(&metrics.oversized_requests),
        Family::new("weir_blocked_requests_total", "weir.blocked_requests", "Calls refused by a block.")
            .counts(&metrics.blocked_requests),
        Family::new(
            "weir_unknown_plans_total",
            "weir.unknown_plans.{}",
            "Calls of clients whose plan the rules do not have.",
        )
        .by(
            "plan",
            metrics.unknown_plans.lock().iter().map(|(plan, calls)| (plan.clone(), Value::Counter(*calls))),
        ),
        Family::new(
            "weir_abandoned_calls_total",
            "weir.abandoned_calls",
            "Calls dropped because their caller gave up before this node got to them.",
        )
        .counts(&metrics.abandoned_calls),
        Family::new(
            "weir_rejected_total",
            "weir.rejected.{}",
            "Calls and connections that the gRPC port ended for a protocol error.",
        )
        .by(
            "scope",
            [("call", count(&metrics.rejected_calls)), ("connection", count(&metrics.rejected_connections))],
        ),
        Family::new(
            "weir_detailed_series",
            "weir.detailed_series",
            "Rule paths that hold text from requests.",
        )
        .is(Value::Gauge(metrics.series.detailed_count() as i64)),
        Family::new(
            "weir_telemetry_dropped_total",
            "weir.telemetry_dropped.{}",
            "Telemetry lost to a bound.",
        )
        .by(
            "kind",
            [
                ("log_lines", count(&metrics.dropped_log_lines)),
                ("spans", count(&metrics.dropped_spans)),
                ("refused_clients", count(&metrics.refusals.unattributed)),
            ],
        ),
    ]
}

fn billing(Metrics { events, usage, .. }: &Metrics) -> Vec<Family> {
    let counts = |samples: &[(&'static str, &Counter)]| {
        Vec::from_iter(samples.iter().map(|(label, counter)| (*label, count(counter))))
    };
    let kinds = [
        ("limit.warning", &events.warnings),
        ("limit.spent", &events.spent),
        ("penalty.earned", &events.penalties),
    ];
    vec![
        Family::new(
            "weir_events_total",
            "weir.events.{}",
            "Events that this node has reported for the fleet.",
        )
        .by("type", counts(&kinds)),
        Family::new(
            "weir_events_dropped_total",
            "weir.events_dropped.{}",
            "Events lost to a bound or never delivered.",
        )
        .by("reason", counts(&events.dropped())),
        Family::new(
            "weir_webhook_attempts_total",
            "weir.webhook.attempts.{}",
            "Posts to the webhook's receiver.",
        )
        .by(
            "result",
            counts(&[("delivered", &events.webhook_deliveries), ("failed", &events.webhook_failures)]),
        ),
        Family::new(
            "weir_webhook_pending",
            "weir.webhook.pending",
            "Events that the receiver has not taken yet.",
        )
        .is(Value::Gauge(events.webhook_pending.get())),
        Family::new(
            "weir_usage_unrecorded_total",
            "weir.usage.unrecorded.{}",
            "Units of metered limits that were used and may be missing from the usage.",
        )
        .by("reason", counts(&[("store_failed", &usage.store_failed), ("table_full", &usage.table_full)])),
        Family::new(
            "weir_state_saving_fails",
            "weir.state.saving_fails",
            "1 if the embedded store's usage and buckets could not be saved at the last try.",
        )
        .is(Value::Gauge(usage.saving_fails.get())),
    ]
}

fn pools(Metrics { pools, .. }: &Metrics) -> Vec<Family> {
    let adaptive = pools.adaptive.lock().clone();
    let gauge = |name, dotted, help, field: fn(&PoolGauges) -> Option<u64>| {
        let sample = |gauges| Some(Value::Gauge(i64::try_from(field(gauges)?).unwrap_or(i64::MAX)));
        Family::new(name, dotted, help)
            .by("pool", adaptive.iter().filter_map(|(pool, it)| Some((pool, sample(it)?))))
    };
    vec![
        Family::new(
            "weir_pool_refusals_total",
            "weir.pool.refusals.{}",
            "Requests that a shared pool turned away.",
        )
        .by("cause", PoolCause::ALL.map(|cause| (cause.name(), count(&pools.refusals[cause as usize])))),
        gauge("weir_pool_amount", "weir.pool.amount.{}", "An adaptive pool's present amount.", |it| {
            Some(it.amount)
        }),
        gauge(
            "weir_pool_rule_amount",
            "weir.pool.rule_amount.{}",
            "The amount that its rule gives it.",
            |it| Some(it.max),
        ),
        gauge("weir_pool_signal", "weir.pool.signal.{}", "The median of its latest reports.", |it| it.signal),
        gauge("weir_pool_pinned", "weir.pool.pinned.{}", "1 if an operator has pinned its amount.", |it| {
            Some(it.is_pinned.into())
        }),
        Family::new(
            "weir_pool_sync_failures_total",
            "weir.pool.sync_failures",
            "Failed exchanges of the pools' amounts with the store.",
        )
        .counts(&pools.sync_failures),
        Family::new(
            "weir_pool_overflow_total",
            "weir.pool.overflow",
            "Counts that were dropped because too many pools have `adapt`.",
        )
        .counts(&pools.unplaced),
    ]
}

/// A limit is in a family from its first use of that feature on.
fn by_limit(metrics: &Metrics) -> Vec<Family> {
    type Field = fn(&LimitCounters) -> &Counter;
    let limits = metrics.limits.all();
    let family = |name, dotted, help, field: Field, is_in_use: Field| {
        let in_use = limits.iter().filter(|(_, all)| is_in_use(all).get() > 0 || field(all).get() > 0);
        Family::new(name, dotted, help)
            .by("limit", in_use.map(|(limit, all)| (limit.clone(), count(field(all)))))
    };
    let [reservations, penalties, trials]: [Field; 3] =
        [|it| &it.reservations, |it| &it.penalty_refusals, |it| &it.trial_refusals];
    vec![
        family(
            "weir_reservations_total",
            "weir.reservations.{}",
            "Requests admitted under `reserve`.",
            reservations,
            reservations,
        ),
        family(
            "weir_reserved_total",
            "weir.reserved.{}",
            "Units that reservations took.",
            |it| &it.reserved,
            reservations,
        ),
        family(
            "weir_settlements_total",
            "weir.settlements.{}",
            "Reservations that were reported.",
            |it| &it.settlements,
            reservations,
        ),
        family(
            "weir_settled_total",
            "weir.settled.{}",
            "Units of real cost that were reported.",
            |it| &it.settled,
            reservations,
        ),
        family(
            "weir_penalty_refusals_total",
            "weir.penalty_refusals.{}",
            "Requests that met or earned a penalty.",
            penalties,
            penalties,
        ),
        family(
            "weir_trial_refusals_total",
            "weir.trial_refusals.{}",
            "Admitted requests that a trial would refuse.",
            trials,
            trials,
        ),
        Family::new("weir_ignored_reports_total", "weir.ignored_reports.{}", "Reports that settled nothing.")
            .by(
                "reason",
                metrics.ignored_reports.by_label().map(|(reason, counter)| (reason, count(counter))),
            ),
    ]
}

/// One of a rule's counters in Prometheus and OTLP.
pub struct RuleFamily {
    pub name: String,
    pub help: &'static str,
    stat: usize,
}

impl RuleFamily {
    pub fn all() -> impl Iterator<Item = Self> {
        let help: [_; STATS.len()] = [
            "Hits on a rule.",
            "Hits within the limit.",
            "Hits within the limit and past NEAR_LIMIT_RATIO of it.",
            "Hits over the limit.",
            "Hits over the limit that were answered from the local cache.",
            "Hits over the limit of a shadow rule.",
        ];
        let name = |stat: usize| format!("ratelimit_service_rate_limit_{}", STATS[stat]);
        help.into_iter().enumerate().map(move |(stat, help)| Self { name: name(stat), help, stat })
    }

    /// Zeros are shown, so that `rate` sees a rule's first refusals. The local cache is mostly off, and
    /// its zeros would be a sixth of all series.
    pub fn samples<'a>(&self, sums: &'a BTreeMap<String, Counts>) -> impl Iterator<Item = (&'a str, u64)> {
        let shows_zero = STATS[self.stat] != "over_limit_with_local_cache";
        let samples = sums.iter().map(|(path, counts)| (path.as_str(), counts[self.stat]));
        samples.filter(move |(_, count)| shows_zero || *count > 0)
    }
}
