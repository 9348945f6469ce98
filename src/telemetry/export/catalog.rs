//! Gathers every metric: the declared ones, and those that are worked out when they are read.

use std::collections::{BTreeMap, BTreeSet};

use crate::telemetry::family::{Family, Value};
use crate::telemetry::instruments::Counter;
use crate::telemetry::metrics::MAX_FAULTS;
use crate::telemetry::series::{Counts, STATS};
use crate::telemetry::{LocalCacheStats, Metrics, PoolGauges};

/// What goes before a rule's path in StatsD.
pub const RULE_PREFIX: &str = "ratelimit.service.rate_limit";

const MAX_FILE_NAME_BYTES: usize = 256;

/// Every metric but the rules' own counters.
pub fn families(metrics: &Metrics) -> Vec<Family> {
    let groups = [
        metrics.families(),
        metrics.calls.families(),
        metrics.failure_answers.families(),
        metrics.events.families(),
        metrics.dropped_events.families(),
        metrics.usage.families(),
        metrics.pools.families(),
        metrics.local_cache.get().map_or_else(Vec::new, |stats| local_cache(stats)),
        rules(metrics),
        node(metrics),
        by_limit(metrics),
        by_pool(metrics),
    ];
    groups.into_iter().flatten().filter(|family| !family.samples.is_empty()).collect()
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

fn rules(metrics: &Metrics) -> Vec<Family> {
    let reloads = metrics.reloads();
    let age = reloads.loaded.as_ref().map(|(_, since)| since.elapsed().unwrap_or_default().as_secs());
    let bad_files = BTreeSet::from_iter(
        reloads
            .faults
            .into_iter()
            .flat_map(|fault| fault.files)
            .take(MAX_FAULTS)
            .map(|file| crate::telemetry::printable(file.as_bytes(), MAX_FILE_NAME_BYTES)),
    );
    vec![
        Family::new(
            "weir_rules_held_back",
            "weir.rules.held_back.{}",
            "1 for each rule file that does not load.",
        )
        .by("file", bad_files.into_iter().map(|file| (file, Value::Gauge(1)))),
        Family::new("weir_rules_info", "weir.rules.version.{}", "The version of the rules in force.")
            .by("version", reloads.loaded.map(|(version, _)| (version, Value::Gauge(1)))),
        Family::new(
            "weir_rules_age_seconds",
            "weir.rules.age_seconds",
            "Time since this version of the rules loaded.",
        )
        .by("", age.map(|age| ("", Value::Gauge(age as i64)))),
        Family::new(
            "weir_detailed_series",
            "weir.detailed_series",
            "Rule paths that hold text from requests.",
        )
        .is(Value::Gauge(metrics.series.detailed_count() as i64)),
    ]
}

fn node(metrics: &Metrics) -> Vec<Family> {
    let breakers = metrics.breakers().into_iter();
    let dropped = [
        ("log_lines", &metrics.dropped_log_lines),
        ("spans", &metrics.dropped_spans),
        ("refused_clients", &metrics.refusals.unattributed),
    ];
    vec![
        Family::new("weir_build_info", "weir.build.{}", "The version of Weir.")
            .by("version", [(env!("CARGO_PKG_VERSION"), Value::Gauge(1))]),
        Family::new(
            "weir_store_breaker_open",
            "weir.store.{}.breaker_open",
            "1 while a shard is known to be down.",
        )
        .by("shard", breakers.map(|(shard, breaker)| (shard, Value::Gauge(breaker.open.into())))),
        Family::new(
            "weir_worker_busy_percent",
            "weir.worker_busy_percent",
            "How much of the last second the busiest worker thread was busy.",
        )
        .is(Value::Gauge(metrics.worker_loads.busiest_percent().into())),
        Family::new(
            "weir_telemetry_dropped_total",
            "weir.telemetry_dropped.{}",
            "Telemetry lost to a bound.",
        )
        .by("kind", dropped.map(|(kind, counter)| (kind, Value::Counter(counter.get())))),
    ]
}

/// Each family of `LimitCounters`, with a sample for each limit that has used its feature.
fn by_limit(metrics: &Metrics) -> Vec<Family> {
    let mut joined: BTreeMap<&str, Family> = BTreeMap::new();
    for (limit, counters) in metrics.limits.all() {
        for mut family in counters.families().into_iter().filter(|family| counters.is_shown_in(family)) {
            let samples =
                std::mem::take(&mut family.samples).into_iter().map(|(_, value)| (limit.clone(), value));
            family.label = "limit";
            joined.entry(family.name).or_insert(family).samples.extend(samples);
        }
    }
    joined.into_values().collect()
}

fn by_pool(metrics: &Metrics) -> Vec<Family> {
    let adaptive = metrics.pools.adaptive.lock().clone();
    let gauge = |name, dotted, help, field: fn(&PoolGauges) -> Option<u64>| {
        let sample = |gauges| Some(Value::Gauge(i64::try_from(field(gauges)?).unwrap_or(i64::MAX)));
        Family::new(name, dotted, help)
            .by("pool", adaptive.iter().filter_map(|(pool, it)| Some((pool, sample(it)?))))
    };
    vec![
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
