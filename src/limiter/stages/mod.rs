//! The stages that give each applied limit its outcome, in the order in which they run.
//!
//! | Stage | What it does | Its state |
//! |---|---|---|
//! | `refusals` | Refuses from memory a bucket that the store has just found spent. | The last second's refusals |
//! | `leases` | Takes the cost from tokens that this node holds already. | Those tokens |
//! | `adoption` | During a migration, reads what envoyproxy/ratelimit has counted. | Whether there is any such count |
//! | `steps` | Checks and charges the rest in the store, in one transaction for each shard. | |
//! | `outage` | Answers for a shard that gave no verdict. | What the node last saw, and its local buckets |
//! | `books` | Puts in the journal what the ledger lacks, or should not have. | The journal |
//! | `give_back` | Returns what was taken for a request that is refused after all, even if the reply came late. | |
//!
//! Nearly every request is one transaction and passes the other stages untouched. One that takes from a lease
//! or from several shards never admits too much, though another request may be refused for tokens that then come back.
//!
//! A new stage is a file here and a line in `run_in_order`. It sets the `outcome` of the limits that it can
//! answer, and leaves the others `Unchecked` for the stages after it. It changes no limit's `check`.

pub mod adoption;
mod books;
mod give_back;
mod leases;
mod outage;
mod refusals;
mod steps;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use tokio::time::Instant;

pub use self::adoption::Adoption;
use self::books::Books;
use self::give_back::GiveBack;
use self::leases::{Leases, Refills};
pub use self::outage::Outage;
use self::refusals::{Recalled, Refusals};
use super::applied::{AppliedLimit, all_admit};
use super::deadlines::Deadlines;
use super::settings::LimiterSettings;
use crate::clock::Clock;
use crate::ledger::Journal;
use crate::store::{MayHaveRun, MemoryStore, Pressure, Store, StoreError};
use crate::telemetry::Metrics;

pub struct Stages {
    pub refusals: Refusals,
    leases: Leases,
    pub adoption: Adoption,
    pub outage: Outage,
    pub books: Books,
    metrics: Arc<Metrics>,
    store_timeout: Duration,
}

impl Stages {
    pub fn new(
        settings: &LimiterSettings,
        metrics: &Arc<Metrics>,
        clock: &Clock,
        memory: Arc<MemoryStore>,
        pressure: Arc<Pressure>,
        node_count: Arc<AtomicU32>,
        journal: Arc<Journal>,
    ) -> Self {
        Self {
            refusals: Refusals::new(settings.refusal_cache_bytes, pressure, metrics),
            leases: Leases::default(),
            adoption: Adoption::new(settings, Arc::clone(metrics), clock.clone()),
            outage: Outage::new(memory, clock.clone(), settings.nodes, node_count),
            books: Books { journal, clock: clock.clone() },
            metrics: Arc::clone(metrics),
            store_timeout: settings.store_timeout,
        }
    }

    /// Runs the stages on a request's limits. It fails only if the process is stopping: a failure of the store becomes
    /// the outcome of each limit that it affects.
    pub async fn run(
        self: &Arc<Self>,
        store: &Store,
        limits: &mut Vec<AppliedLimit>,
        deadlines: Deadlines,
    ) -> Result<(), StoreError> {
        // A new stage that takes tokens must be named here.
        let takes_from_several_sources =
            store.is_remote() && (leases::are_wanted(limits) || steps::spans_shards(store, limits));
        if !takes_from_several_sources {
            self.run_in_order(store, limits, deadlines).await;
            return Ok(());
        }
        // A caller that hangs up drops this future. Such a request could then stop halfway with tokens taken, so it
        // runs to its end in a task of its own.
        let (stages, store, mut owned) = (Arc::clone(self), store.clone(), std::mem::take(limits));
        let task = tokio::spawn(async move {
            stages.run_in_order(&store, &mut owned, deadlines).await;
            owned
        });
        *limits = task.await.map_err(|_| MayHaveRun::Interrupted)?;
        Ok(())
    }

    /// The futures of the rare stages are boxed, so that they take no room in every open call.
    async fn run_in_order(&self, store: &Store, limits: &mut [AppliedLimit], deadlines: Deadlines) {
        let Self { refusals, leases, adoption, outage, metrics, .. } = self;
        let is_remote = store.is_remote();
        let (mut refills, mut give_back) = (Refills::default(), GiveBack::default());
        outage.answer_for_failed(limits, deadlines);

        let recalled = if is_remote { refusals.recall(limits) } else { Recalled::Nothing };
        if is_remote && recalled == Recalled::Nothing && leases::are_wanted(limits) {
            refills = Box::pin(leases.take(limits, deadlines, metrics)).await;
        }
        if recalled == Recalled::RefusalUnderPressure {
            steps::send_unconditional(store, limits, deadlines);
        } else {
            if limits.iter().any(|applied| applied.adopted.is_some()) {
                Box::pin(adoption.read(store, limits, deadlines)).await;
            }
            steps::apply(store, outage, limits, deadlines, &mut refills, &mut give_back).await;
        }

        if limits.iter().any(|applied| applied.metering.is_some()) {
            give_back.late_postings = self.books.reconcile(limits);
        }
        let is_refused = !all_admit(&*limits);
        if is_refused {
            give_back.undo_charges(leases, outage, limits);
        }
        if !give_back.is_empty() {
            Box::pin(give_back.finish(store, is_refused, deadlines, self.store_timeout, metrics)).await;
        }
        if is_remote {
            refusals.learn(limits, is_refused);
            outage.learn(limits);
        }
    }

    /// Returns to the store the leases that have not been used for `idle`.
    pub async fn return_leases(&self, store: &Store, idle: Duration) {
        give_back::send(store, self.leases.take_idle(idle), Instant::now() + self.store_timeout).await;
    }
}
