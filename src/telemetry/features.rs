//! The metrics of single features: events, usage, reservations and penalties, pools, and the cache of refusals.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::family::{Family, Instrument, Value, metrics};
use super::instruments::{Counter, Gauge};

metrics! {
    pub struct EventCounters {
        /// Events that this node has reported for the fleet.
        pub warnings as "limit.warning", spent as "limit.spent", penalties as "penalty.earned",
            credits_spent as "credits.spent", overage_began as "overage.began": Counter
            = "weir_events_total", "weir.events.{}", by "type";
        /// Posts to the webhook's receiver.
        pub webhook_deliveries as "delivered", webhook_failures as "failed": Counter
            = "weir_webhook_attempts_total", "weir.webhook.attempts.{}", by "result";
        /// Events that the receiver has not taken yet.
        pub webhook_pending: Gauge = "weir_webhook_pending", "weir.webhook.pending";
    }
}

metrics! {
    pub struct DroppedEvents {
        /// Events lost to a bound or never delivered.
        pub queue_full,   // They came faster than the publisher takes them.
            log_full,     // They were past the bound on log lines. The webhook still gets them.
            webhook_full, // Too many were waiting for the receiver.
            undelivered,  // The receiver did not take them in any attempt.
            shutdown      // The node still had them when it stopped.
            : Counter = "weir_events_dropped_total", "weir.events_dropped.{}", by "reason";
    }
}

metrics! {
    pub struct UsageCounters {
        /// Units of metered limits that were used and may be missing from the usage.
        pub store_failed, // Their call failed, or the store's reply was lost.
            journal_full, // The node served them without the store, and had no room to keep that.
            table_full    // The embedded store had no room for their record.
            : Counter = "weir_usage_unrecorded_total", "weir.usage.unrecorded.{}", by "reason";
        /// Times that this node has put a gap in the usage on record, or made one longer.
        pub gaps: Counter = "weir_usage_gaps_total", "weir.usage.gaps";
        /// Lines of usage that the store has not taken yet.
        pub journal_lines: Gauge = "weir_usage_journal_lines", "weir.usage.journal_lines";
        /// 1 if the embedded store's usage and buckets could not be saved at the last try.
        pub saving_fails: Gauge = "weir_state_saving_fails", "weir.state.saving_fails";
    }
}

metrics! {
    /// The counters of one limit.
    pub struct LimitCounters {
        /// Requests admitted under `reserve`.
        pub reservations: Counter = "weir_reservations_total", "weir.reservations.{}";
        /// Units that reservations took.
        pub reserved: Counter = "weir_reserved_total", "weir.reserved.{}";
        /// Reservations that were reported.
        pub settlements: Counter = "weir_settlements_total", "weir.settlements.{}";
        /// Units of real cost that were reported.
        pub settled: Counter = "weir_settled_total", "weir.settled.{}";
        /// Requests that met or earned a penalty.
        pub penalty_refusals: Counter = "weir_penalty_refusals_total", "weir.penalty_refusals.{}";
        /// Admitted requests that a trial would refuse.
        pub trial_refusals: Counter = "weir_trial_refusals_total", "weir.trial_refusals.{}";
    }
}

impl LimitCounters {
    /// Whether the limit has used the feature that `family` belongs to. A limit that reserves has all the counters of
    /// reservations, so that reports which never come show as a zero.
    pub(super) fn is_shown_in(&self, family: &Family) -> bool {
        let is_of_reservations = !family.name.ends_with("_refusals_total");
        (is_of_reservations && self.reservations.get() > 0) || family.counts().any(|(_, count)| count > 0)
    }
}

/// Why a report settled nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IgnoredReport {
    Unreadable,
    NoCost,
    /// The ticket has no reservation for the report's descriptor or limit.
    OtherLimit,
    /// The report names no limit, and the ticket's limits count different things.
    Ambiguous,
}

#[derive(Debug, Default)]
pub struct IgnoredReports([Counter; 4]);

impl IgnoredReports {
    pub fn of(&self, reason: IgnoredReport) -> &Counter {
        &self.0[reason as usize]
    }
}

impl Instrument for IgnoredReports {
    fn samples(&self, _: &str) -> Vec<(String, Value)> {
        let reasons = ["unreadable", "no_cost", "other_limit", "ambiguous"];
        reasons.iter().zip(&self.0).flat_map(|(reason, counter)| counter.samples(reason)).collect()
    }
}

metrics! {
    pub struct PoolMetrics {
        /// Requests that a shared pool turned away.
        pub refusals: [Counter; PoolCause::ALL.len()] = "weir_pool_refusals_total", "weir.pool.refusals.{}", by "cause";
        /// Failed exchanges of the pools' amounts with the store.
        pub sync_failures: Counter = "weir_pool_sync_failures_total", "weir.pool.sync_failures";
        /// Counts that were dropped because too many pools have `adapt`.
        pub unplaced: Counter = "weir_pool_overflow_total", "weir.pool.overflow";
        .. {
            /// The fleet's adaptive pools, by domain and descriptor. `adapt` bounds their number.
            pub adaptive: Mutex<BTreeMap<String, PoolGauges>>,
        }
    }
}

impl Instrument for [Counter; PoolCause::ALL.len()] {
    fn samples(&self, _: &str) -> Vec<(String, Value)> {
        PoolCause::ALL.iter().flat_map(|cause| self[*cause as usize].samples(cause.name())).collect()
    }
}

#[derive(Clone, Copy)]
pub struct PoolGauges {
    pub amount: u64,
    /// The rule's amount.
    pub max: u64,
    pub signal: Option<u64>,
    pub is_pinned: bool,
}

/// Why a shared pool had no room for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolCause {
    /// The pool has room, but only for clients who use less than this one.
    FairBy,
    /// The pool has room, but only for more important classes.
    Priorities,
    /// The pool is full at an amount that is below its rule's.
    Adapt,
    /// The pool is full at its rule's amount.
    Full,
}

impl PoolCause {
    pub const ALL: [Self; 4] = [Self::FairBy, Self::Priorities, Self::Adapt, Self::Full];

    /// The name in metadata and metrics, which is that of the rule's key.
    pub fn name(self) -> &'static str {
        match self {
            Self::FairBy => "fair_by",
            Self::Priorities => "priorities",
            Self::Adapt => "adapt",
            Self::Full => "full",
        }
    }
}

/// What the cache of recent refusals has done, for envoyproxy/ratelimit's `ratelimit.localcache` gauges.
#[derive(Debug, Default)]
pub struct LocalCacheStats {
    pub hits: Counter,
    pub misses: Counter,
    /// Entries that a lookup found too old, and removed.
    pub expired: Counter,
    /// Entries whose slot was taken by the refusal of another bucket.
    pub evicted: Counter,
    /// Entries that a newer refusal of the same bucket replaced.
    pub overwritten: Counter,
    entries: Gauge,
    /// The sum of the Unix times, in seconds, at which the entries were written.
    write_times: Gauge,
}

impl LocalCacheStats {
    pub fn entry_added(&self, written_at: i64) {
        self.entries.inc();
        self.write_times.add(written_at);
    }

    pub fn entry_removed(&self, written_at: i64) {
        self.entries.dec();
        self.write_times.add(-written_at);
    }

    pub(super) fn entries(&self) -> i64 {
        self.entries.get()
    }

    /// Zero for an empty cache.
    pub(super) fn mean_write_time(&self) -> i64 {
        self.write_times.get().checked_div(self.entries.get()).unwrap_or(0)
    }
}
