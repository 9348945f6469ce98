//! The limiter's work between requests.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::check::Limiter;
use crate::events::{Backlog, Publisher, WebhookSettings};
use crate::ledger::{Ledger, LedgerInputs};
use crate::overrides::Spending;
use crate::shared_state::{Collection, FileError, SharedState};
use crate::telemetry::Metrics;

const LEASE_RETURN_INTERVAL: Duration = Duration::from_millis(100);
const SATURATION_INTERVAL: Duration = Duration::from_millis(250);
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
/// Saturation has ended when no call has been shed or late for this long.
const QUIET_TIME: Duration = Duration::from_secs(10);
/// How long a start waits for the search for envoyproxy/ratelimit's counters. They are read until it has ended.
const FIRST_SEARCH_WAIT: Duration = Duration::from_millis(250);

impl Limiter {
    /// Starts publishing the events of all threads, from this one.
    pub fn publish_events(
        &self,
        webhook: Option<WebhookSettings>,
        state: &SharedState,
    ) -> Result<Arc<Publisher>, FileError> {
        let engine = Arc::clone(&self.engine);
        let has_domain = Box::new(move |name: &str| engine.rules().domain(name.as_bytes()).is_some());
        let backlog = webhook.as_ref().map(|_| Backlog::open(state, has_domain)).transpose()?;
        let (outbox, metrics) = (Arc::clone(&self.engine.events), Arc::clone(&self.engine.metrics));
        Ok(Publisher::start(outbox, self.store.clone(), webhook.zip(backlog), metrics))
    }

    /// Opens the ledger of all threads, which works through this one's store.
    pub fn open_ledger(
        &self,
        state: &SharedState,
        spending: &Arc<Collection<Spending>>,
    ) -> Result<Arc<Ledger>, FileError> {
        let engine = Arc::clone(&self.engine);
        let inputs = LedgerInputs {
            store: self.store.clone(),
            spending: Arc::clone(spending),
            journal: engine.stages.books.journal.clone(),
            witness: engine.witness.clone(),
            tables: engine.tables.clone(),
            clock: engine.clock.clone(),
            retention: engine.settings.usage_retention,
            rules: Box::new(move || engine.rules()),
        };
        Ledger::open(inputs, state)
    }

    /// Has envoyproxy/ratelimit's counters count for as long as Redis has any.
    pub async fn adopt_counters(&self) {
        let (limiter, (searched, first_search)) = (self.clone(), oneshot::channel::<()>());
        tokio::spawn(async move {
            let Some(counters) = limiter.store.foreign_counters() else { return };
            let mut searched = Some(searched);
            limiter.engine.stages.adoption.follow(counters, || drop(searched.take())).await;
        });
        let _ = timeout(FIRST_SEARCH_WAIT, first_search).await;
    }

    /// Returns idle leases, frees the memory of fresh buckets and reports saturation, for as long as it is polled.
    pub async fn maintain(&self) {
        let return_idle_leases = async {
            loop {
                sleep(LEASE_RETURN_INTERVAL).await;
                self.engine.stages.return_leases(&self.store, self.engine.settings.lease_idle).await;
            }
        };
        let sweep = async {
            loop {
                sleep(SWEEP_INTERVAL).await;
                self.engine.memory.sweep(self.engine.clock.now()).await;
            }
        };
        let report_saturation = async {
            let mut log = SaturationLog::default();
            loop {
                sleep(SATURATION_INTERVAL).await;
                log.update(&self.engine.metrics, Instant::now());
                self.engine.metrics.store_pressure.set((self.engine.pressure.level() > 0.0).into());
            }
        };
        tokio::join!(return_idle_leases, sweep, report_saturation);
    }

    /// Returns every lease to the store, as a node does before it stops.
    pub async fn return_leases(&self) {
        self.engine.stages.return_leases(&self.store, Duration::ZERO).await;
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Counts {
    shed: u64,
    late: u64,
}

/// Says in the log when calls begin to miss their deadlines because of Redis, and when that has ended.
#[derive(Default)]
struct SaturationLog {
    counts: Counts,
    episode: Option<Episode>,
}

struct Episode {
    began: Instant,
    last_failure: Instant,
    counts_before: Counts,
}

impl SaturationLog {
    /// Logs the start or the end of saturation, going by the counters. Call it a few times a second.
    fn update(&mut self, metrics: &Metrics, now: Instant) {
        let counts = Counts { shed: metrics.store_shed.get(), late: metrics.store_late.get() };
        let counts_before = std::mem::replace(&mut self.counts, counts);
        if counts != counts_before {
            let episode = self.episode.get_or_insert_with(|| {
                tracing::warn!(
                    "Redis is not keeping up, so some calls follow on_store_failure; it is overloaded, stalled, \
                     or too far away for their deadline"
                );
                Episode { began: now, last_failure: now, counts_before }
            });
            episode.last_failure = now;
        } else if let Some(episode) = self.episode.take_if(|episode| now >= episode.last_failure + QUIET_TIME)
        {
            tracing::warn!(
                seconds = (episode.last_failure - episode.began).as_secs(),
                shed = counts.shed - episode.counts_before.shed,
                late = counts.late - episode.counts_before.late,
                "Redis is keeping up again"
            );
        }
        metrics.store_saturated.set(self.episode.is_some().into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_episode_lasts_until_ten_quiet_seconds_have_passed() {
        let (metrics, start) = (Metrics::default(), Instant::now());
        let mut log = SaturationLog::default();
        let saturated = [(0, 0, 0), (1, 5, 0), (9, 0, 1), (18, 0, 0), (19, 0, 0), (20, 1, 0)].map(
            |(second, shed, late)| {
                metrics.store_shed.add(shed);
                metrics.store_late.add(late);
                log.update(&metrics, start + Duration::from_secs(second));
                metrics.store_saturated.get()
            },
        );
        assert_eq!(saturated, [0, 1, 1, 1, 0, 1]);
    }
}
