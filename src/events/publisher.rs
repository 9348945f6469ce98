//! Takes events from the outbox, settles which node reports each, and hands them to the log and the webhook.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::backlog::Backlog;
use super::claim::Occasion;
use super::event::{Event, Kind};
use super::outbox::{Outbox, Raised};
use super::webhook::{Webhook, WebhookSettings};
use crate::store::{Store, StoreError};
use crate::telemetry::Metrics;
use crate::throttle::Throttle;

/// Each queue gives `BATCH` events in this time, which bounds the claims that a flood of new names can cause.
const INTERVAL: Duration = Duration::from_millis(100);
const BATCH: usize = 100;
/// The most claims that wait for the store.
const MAX_OPEN_CLAIMS: usize = 1000;
const CLAIM_TIMEOUT: Duration = Duration::from_secs(1);
/// For how long a store that is down or full is asked for a claim, before the event is published without one.
const CLAIM_PATIENCE: Duration = Duration::from_secs(60);
const LOG_LINES_PER_SECOND: u64 = 100;
/// How often the log says what has been dropped.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);
/// How long a stopping node spends on the events that it still has.
const FINISH_WITHIN: Duration = Duration::from_secs(3);

pub struct Publisher {
    outbox: Arc<Outbox>,
    store: Store,
    webhook: Option<Arc<Webhook>>,
    metrics: Arc<Metrics>,
    open_claims: Arc<Semaphore>,
    claims: TaskTracker,
    log_lines: Throttle,
    /// The number of dropped events, for each reason, as the log last gave it.
    reported_drops: Mutex<HashMap<String, u64>>,
    stopping: CancellationToken,
}

impl Publisher {
    /// Starts publishing on the current runtime, which must be that of `store`.
    pub fn start(
        outbox: Arc<Outbox>,
        store: Store,
        webhook: Option<(WebhookSettings, Backlog)>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        let publisher = Arc::new(Self {
            outbox,
            store,
            webhook: webhook
                .map(|(settings, backlog)| Webhook::start(settings, backlog, Arc::clone(&metrics))),
            metrics,
            open_claims: Arc::new(Semaphore::new(MAX_OPEN_CLAIMS)),
            claims: TaskTracker::new(),
            log_lines: Throttle::new(LOG_LINES_PER_SECOND, Duration::from_secs(1)),
            reported_drops: Mutex::default(),
            stopping: CancellationToken::new(),
        });
        tokio::spawn(publisher.stopping.clone().run_until_cancelled_owned(Arc::clone(&publisher).run()));
        publisher
    }

    /// Publishes what is left, as far as a few seconds allow, and counts as dropped what the store does not keep.
    pub async fn finish(self: &Arc<Self>) {
        let deadline = Instant::now() + FINISH_WITHIN;
        self.stopping.cancel();
        self.take_from_outbox(usize::MAX);
        self.claims.close();
        let _ = timeout_at(deadline, self.claims.wait()).await;
        let mut lost = self.outbox.len() + self.claims.len();
        if let Some(webhook) = &self.webhook {
            lost += webhook.finish(deadline).await;
        }
        self.metrics.dropped_events.shutdown.add(lost as u64);
        self.report_drops();
    }

    async fn run(self: Arc<Self>) {
        let mut reported_at = Instant::now();
        loop {
            sleep(INTERVAL).await;
            self.take_from_outbox(BATCH);
            if reported_at.elapsed() >= REPORT_INTERVAL {
                reported_at = Instant::now();
                self.report_drops();
            }
        }
    }

    fn take_from_outbox(self: &Arc<Self>, count: usize) {
        for event in self.outbox.take_emitted(count) {
            self.publish(&event, None);
        }
        for Raised { occasion, event } in
            self.outbox.take_raised(count.min(self.open_claims.available_permits()))
        {
            let permit = Arc::clone(&self.open_claims).try_acquire_owned();
            let publisher = Arc::clone(self);
            self.claims.spawn(async move {
                if publisher.must_report(&occasion).await {
                    publisher.publish(&event, occasion.event_id());
                }
                drop(permit);
            });
        }
    }

    /// False only if the store says that the claim was taken before. A repeat does less harm than a loss, so a node
    /// that cannot tell reports.
    async fn must_report(&self, occasion: &Occasion) -> bool {
        let began = Instant::now();
        loop {
            match occasion.claim(&self.store, Instant::now() + CLAIM_TIMEOUT).await {
                Ok(is_won) => return is_won,
                Err(StoreError::NotSent(_))
                    if began.elapsed() < CLAIM_PATIENCE && !self.stopping.is_cancelled() =>
                {
                    self.stopping.run_until_cancelled(sleep(CLAIM_TIMEOUT)).await;
                }
                Err(_) => return true,
            }
        }
    }

    fn publish(&self, event: &Event, id: Option<u128>) {
        let counters = &self.metrics.events;
        let id = format!("msg_{:032x}", id.unwrap_or_else(|| fastrand::u128(..)));
        match event.kind {
            Kind::Warning { .. } => counters.warnings.inc(),
            Kind::Spent(_) => counters.spent.inc(),
            Kind::CreditsSpent { .. } => counters.credits_spent.inc(),
            Kind::OverageBegan(_) => counters.overage_began.inc(),
            Kind::Penalty { .. } => counters.penalties.inc(),
        }
        if self.log_lines.allows() {
            event.log(&id);
        } else {
            self.metrics.dropped_events.log_full.inc();
        }
        if let Some(webhook) = &self.webhook {
            webhook.deliver(event.waiting(id), event.payload().to_string());
        }
    }

    fn report_drops(&self) {
        let mut reported = self.reported_drops.lock();
        for (reason, total) in
            self.metrics.dropped_events.families().iter().flat_map(|family| family.counts())
        {
            let count = total - reported.insert(reason.to_owned(), total).unwrap_or(0);
            if count > 0 {
                tracing::warn!(reason, count, "events have been dropped");
            }
        }
    }
}
