//! The fleet's background work, and what a node tells Redis each second and learns there of the others.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::node::{Fleet, Shared};
use super::roster::Roster;
use super::sampling::Sampled;
use super::summary::ClientNames;
use super::tail::Batch;
use crate::algorithm::{Micros, SECOND};
use crate::shared_state::{Write, json_text};
use crate::store::StoreError;

/// Each node waits a random part of this before it writes, so that nodes seldom add to one cell at once.
const MAX_STAGGER: Duration = Duration::from_millis(200);
const LEAVING_TIME: Duration = Duration::from_millis(500);
/// A node that dies without leaving is listed and counted for this long.
const NODE_LIFETIME: Micros = 5 * SECOND;
/// A batch of sampled calls stays stored this long, so that a watcher's node cannot miss it.
const BATCH_LIFETIME: Micros = 3 * SECOND;
const FLUSH_INTERVAL_UNDER_PRESSURE: Micros = 10 * SECOND;

impl Fleet {
    /// Spawns the background work. When `draining` is cancelled, the tasks on `tasks` store their last figures and
    /// take this node out of the fleet.
    pub fn start(self: &Arc<Self>, tasks: &TaskTracker, draining: &CancellationToken) {
        let (samples, sampled) = watch::channel(Arc::default());
        tasks.spawn(Arc::clone(self).sample_each_second(samples, draining.clone()));
        tasks.spawn(Arc::clone(self).exchange_each_second(sampled));
        tokio::spawn(Arc::clone(&self.audit).start(|_, _| ()));
        tokio::spawn(Arc::clone(self).record_rule_changes());
        tokio::spawn(Arc::clone(self).share_penalties());
    }

    /// Stores each sample until there are no more, and then takes this node out of the fleet.
    async fn exchange_each_second(self: Arc<Self>, mut samples: watch::Receiver<Arc<Sampled>>) {
        let Some(shared) = &self.shared else { return };
        let stagger = MAX_STAGGER.mul_f64(fastrand::f64());
        let mut samples_end = samples.clone();
        let exchanging = async {
            loop {
                let sampled = Arc::clone(&samples.borrow_and_update());
                // The pool logs the cause of a failure, and the next round starts afresh.
                let failure = self.exchange(shared, &sampled).await.err();
                self.peers.lock().end_round(failure);
                let _ = samples.changed().await;
                sleep(stagger).await;
            }
        };
        tokio::select! {
            () = exchanging => {}
            _ = samples_end.wait_for(|_| false) => {}
        }
        let _ = timeout(LEAVING_TIME, self.leave(shared)).await;
    }

    pub(super) async fn exchange(&self, shared: &Shared, sampled: &Sampled) -> Result<(), StoreError> {
        let own = self.own_record();
        let (now, is_watching) = (own.written_at, !own.watches.is_empty());
        // In a Cluster the summaries may be on a shard that is down, which must not hide the nodes.
        let summary =
            shared.summaries.write(vec![Write::set(&self.id, sampled.summary.clone(), NODE_LIFETIME)]).await;
        let stored = shared.nodes.list().await?;
        // The record follows the summary, since a reader takes a new one for the sign of a new summary.
        shared.nodes.write(vec![Write::set(&self.id, json_text(&own), NODE_LIFETIME)]).await?;
        self.take_in(&Roster::new(stored, own), self.now());
        // History and clients' activity are most of what an exchange costs Redis, and they can wait. So a Redis that is
        // short of time for requests gets them seldom. History then goes whole, and activity at its usual bound.
        let is_sparing = self.inputs.limiter.pressure().level() > 0.0;
        let flushes =
            !is_sparing || now.abs_diff(shared.flushed_at.load(Relaxed)) >= FLUSH_INTERVAL_UNDER_PRESSURE;
        if flushes {
            shared.flushed_at.store(now, Relaxed);
            shared.history.flush(now / SECOND, is_sparing).await?;
        }
        summary?;

        if !sampled.batches.is_empty() {
            let key = format!("{}:{now}", self.id);
            shared.tail.write(vec![Write::set(key, json_text(&sampled.batches), BATCH_LIFETIME)]).await?;
        }
        if flushes {
            shared.activities.flush(now / SECOND).await?;
        }
        if is_watching {
            for stored in shared.tail.list().await?.values() {
                let batches: Vec<Batch> = serde_json::from_slice(stored).unwrap_or_default();
                batches.iter().for_each(|batch| self.watches.lock().deliver(batch, self.now()));
            }
        }
        Ok(())
    }

    fn take_in(&self, roster: &Roster, now: Micros) {
        let mut peers = self.peers.lock();
        peers.observe(roster, &self.id, now);
        if self.settings.clients != ClientNames::Values {
            peers.watches.clear();
        }
        self.inputs.node_count.store(peers.count.nodes, Relaxed);
        self.inputs.metrics.rules_differ.set(peers.rules_differ.into());
        drop(peers);
        self.aim_the_tap();
    }

    pub(super) async fn leave(&self, shared: &Shared) {
        let _ = tokio::join!(
            shared.nodes.write(vec![Write::delete(&self.id)]),
            shared.history.flush(self.now() / SECOND, true),
            shared.activities.flush(self.now() / SECOND),
            self.audit.sync(),
        );
    }
}
