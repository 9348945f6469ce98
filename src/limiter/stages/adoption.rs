//! The adoption stage: a long fixed window also counts what envoyproxy/ratelimit holds for it, so that moving to Weir
//! does not give every client a fresh quota.
//!
//! Those counters have no hash tag, so the script cannot read them on a Cluster. They are read first, and the store is
//! asked about a bucket that is so much smaller. That takes a round trip, so a node searches Redis for such keys when
//! it starts, and reads none if there are none.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;

use crate::algorithm::{Algorithm, BucketParams, Micros, SECOND};
use crate::clock::Clock;
use crate::limiter::applied::{AdoptedCounter, AppliedLimit, CheckOutcome};
use crate::limiter::deadlines::Deadlines;
use crate::limiter::settings::LimiterSettings;
use crate::store::redis::{ForeignCounters, Search};
use crate::store::{BucketStatus, MayHaveRun, Store, StoreError};
use crate::telemetry::Metrics;
use crate::throttle::Throttle;

/// The shortest window whose counter is adopted. A shorter one ends before a rollout does.
const SHORTEST_WINDOW: Micros = 3600 * SECOND;
/// The longest window of envoyproxy/ratelimit.
const LONGEST_WINDOW: Micros = 366 * 86_400 * SECOND;
/// Where a search cannot tell, as behind a proxy, a node stops after this many reads in a row have found nothing.
const MAX_MISSES: u64 = 10_000;
/// What `misses_left` is while counters are known to exist.
const NO_END: u64 = u64::MAX;
const SEARCH_INTERVAL: Duration = Duration::from_secs(600);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Adoption {
    /// `WEIR_ADOPT_COUNTERS`
    is_forced: Option<bool>,
    key_prefix: String,
    /// Counters are read while this is above zero.
    misses_left: AtomicU64,
    /// Unless adoption is forced, a window that begins later than this node is Weir's alone.
    started_at: Micros,
    clock: Clock,
    metrics: Arc<Metrics>,
    warnings: Throttle,
}

impl Adoption {
    pub fn new(settings: &LimiterSettings, metrics: Arc<Metrics>, clock: Clock) -> Self {
        let is_forced = settings.adopt_counters;
        Self {
            is_forced,
            key_prefix: settings.key_prefix.clone(),
            misses_left: AtomicU64::new(if is_forced == Some(true) { NO_END } else { 0 }),
            started_at: if is_forced == Some(true) { Micros::MAX } else { clock.now() },
            clock,
            metrics,
            warnings: Throttle::default(),
        }
    }

    pub fn is_on(&self) -> bool {
        self.misses_left.load(Relaxed) > 0
    }

    /// Has counters read until a search shows that there are none, or none any more. `searched` is called after
    /// each search.
    pub async fn follow(&self, counters: &ForeignCounters, mut searched: impl FnMut()) {
        if self.is_forced.is_some() {
            return;
        }
        self.misses_left.store(MAX_MISSES, Relaxed);
        let literal = |c| ['\\'].into_iter().filter(move |_| "*?[]\\".contains(c)).chain([c]);
        let pattern = format!(
            "{}*_{}",
            String::from_iter(self.key_prefix.chars().flat_map(literal)),
            "[0-9]".repeat(10)
        );
        loop {
            let (misses_left, pause) = match counters.search(&pattern, |key| self.is_counter(key)).await {
                Ok(Search::Found) => (Some(NO_END), Some(SEARCH_INTERVAL)),
                Ok(Search::Absent) => (Some(0), None),
                Ok(Search::Incomplete) | Err(StoreError::MayHaveRun(MayHaveRun::ErrorReply(_))) => {
                    (Some(self.misses_left.load(Relaxed).min(MAX_MISSES)), None)
                }
                Err(_) => (None, Some(RETRY_INTERVAL)),
            };
            if let Some(left) = misses_left
                && self.misses_left.swap(left, Relaxed) != NO_END
                && left == NO_END
            {
                tracing::info!(
                    "Redis has counters of envoyproxy/ratelimit, which count until their windows end"
                );
            }
            searched();
            let Some(pause) = pause else { return };
            tokio::time::sleep(pause).await;
        }
    }

    /// Whether the key ends in the start of a long window that may still be open.
    fn is_counter(&self, key: &[u8]) -> bool {
        let seconds =
            key.last_chunk::<10>().and_then(|digits| str::from_utf8(digits).ok()?.parse::<u64>().ok());
        seconds.map(|seconds| seconds * SECOND).is_some_and(|start| {
            start % SHORTEST_WINDOW == 0
                && start <= self.started_at
                && self.clock.now() < start + LONGEST_WINDOW
        })
    }

    /// The counter that envoyproxy/ratelimit keeps for this limit, if the limit is one to adopt.
    pub fn counter_of<'a>(
        &self,
        domain: &str,
        entries: impl Iterator<Item = (&'a [u8], &'a [u8])>,
        params: &BucketParams,
    ) -> Option<Box<AdoptedCounter>> {
        if params.algorithm != Algorithm::FixedWindow || params.window < SHORTEST_WINDOW {
            return None;
        }
        let now = self.clock.now();
        let window_start = params.boundaries.map_or(now - now % params.window, |[_, start, ..]| start);
        if window_start > self.started_at {
            return None;
        }
        let mut key = format!("{}{domain}_", self.key_prefix).into_bytes();
        for (entry_key, value) in entries {
            key.extend([entry_key, b"_", value, b"_"].into_iter().flatten());
        }
        write!(key, "{}", window_start / SECOND).ok()?;
        Some(Box::new(AdoptedCounter { key: Bytes::from(key), count: 0 }))
    }

    /// Reads the counters of the limits that have no outcome yet. A counter that cannot be read counts as zero: to
    /// fail the limit instead would, under Envoy's default, lift it altogether.
    pub async fn read(&self, store: &Store, limits: &mut [AppliedLimit], deadlines: Deadlines) {
        let open = limits.iter_mut().filter(|applied| matches!(applied.outcome, CheckOutcome::Unchecked));
        let reads = open.filter_map(|AppliedLimit { check, adopted, .. }| {
            let (counter, counters) = (adopted.as_mut()?, store.foreign_counters()?);
            let deadline = deadlines.of_step(&[store.round_trip(store.route(check))]);
            Some(async move {
                let read = counters.read(counter.key.clone(), deadline).await;
                // envoyproxy/ratelimit also counts the hits that it refused, so its counter can be past the limit.
                counter.count = read.as_ref().map_or(0, |count| check.params.size.min(*count));
                self.note(read);
            })
        });
        join_all(reads).await;
    }

    fn note(&self, read: Result<u64, StoreError>) {
        // An ACL that hides these keys will refuse every read.
        let is_denied = read.as_ref().is_err_and(|error| error.to_string().contains("NOPERM"));
        let counted = self.misses_left.fetch_update(Relaxed, Relaxed, |left| match &read {
            _ if left == NO_END => None,
            Ok(0) => left.checked_sub(1),
            Ok(_) => Some(MAX_MISSES),
            Err(_) => is_denied.then_some(0),
        });
        let Err(error) = read else { return };
        self.metrics.unread_adopted_counters.inc();
        // While it is not known that there are counters, an outage is no reason to speak of them.
        if (is_denied || counted == Err(NO_END)) && self.warnings.allows() {
            tracing::warn!(
                %error,
                "a counter of envoyproxy/ratelimit cannot be read, and counts as zero; \
                 if this Redis has none, set WEIR_ADOPT_COUNTERS=false"
            );
        }
    }
}

/// What `Adoption::read` has found for this limit.
pub fn count(applied: &AppliedLimit) -> u64 {
    applied.adopted.as_ref().map_or(0, |counter| counter.count)
}

/// Puts the status of the smaller bucket in terms of the whole limit.
pub fn add_count(applied: &AppliedLimit, status: &mut BucketStatus) {
    let Some(counter) = &applied.adopted else { return };
    status.size += counter.count;
    status.used += counter.count;
    // A cost that could never fit the smaller bucket fits the next window's.
    if !status.fits && applied.check.cost.max(1) <= status.size {
        status.retry_in = status.retry_in.or(Some(status.fresh_in));
    }
}
