//! The ledger's work between requests, and at a node's start and stop.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::accounts::{Accounts, Metered, metered_in};
use super::journal::Journal;
use super::notes::{Account, Notes};
use super::sessions::Sessions;
use crate::algorithm::Micros;
use crate::clock::{Clock, rfc3339};
use crate::overrides::{Spending, Tables};
use crate::rules::RuleSet;
use crate::shared_state::{Collection, FileError, SharedState, WriteError};
use crate::store::redis::Witness;
use crate::store::usage::{Cause, Loss};
use crate::store::{NotSent, Store, StoreError};
use crate::throttle::Throttle;

/// How often the journal is handed in and a heartbeat sent. An export waits for the next heartbeat of each node.
const INTERVAL: Duration = Duration::from_millis(250);
const SILENCE_INTERVAL: Duration = Duration::from_millis(500);
/// How often spent credits are copied. If the store loses its data, clients get back what they spent since the last
/// copy.
const WALLET_INTERVAL: Duration = Duration::from_secs(2);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// Format 1 is looked at again after this many sweeps.
const SWEEPS_BETWEEN_CARRIES: u32 = 6;
/// How long a stopping node tries to hand in its journal, and then each of its last steps.
const HAND_IN_WITHIN: Duration = Duration::from_secs(10);
const LAST_STEP_WITHIN: Duration = Duration::from_secs(2);

/// What the ledger has in common with the limiter.
pub struct LedgerInputs {
    pub store: Store,
    pub journal: Arc<Journal>,
    pub witness: Arc<Witness>,
    pub tables: Arc<Tables>,
    pub spending: Arc<Collection<Spending>>,
    /// The node's own clock, by which its journal goes.
    pub clock: Clock,
    /// Gives the rules in force.
    pub rules: Box<dyn Fn() -> Arc<RuleSet> + Send + Sync>,
    pub retention: Duration,
}

type MeteredIn = (Arc<RuleSet>, Arc<[Metered]>);

pub struct Ledger {
    pub(super) inputs: LedgerInputs,
    pub(super) state: SharedState,
    pub(super) notes: Arc<Notes>,
    pub(super) accounts: Accounts,
    pub(super) sessions: Sessions,
    /// The metered limits of the rules that were last looked at.
    metered: Mutex<Option<MeteredIn>>,
    /// Held by `hand_in`, and true once that has looked at the accounts that were on record at the start.
    turn: tokio::sync::Mutex<bool>,
    stopping: CancellationToken,
    warnings: Throttle,
}

impl Ledger {
    pub fn open(inputs: LedgerInputs, state: &SharedState) -> Result<Arc<Self>, FileError> {
        let notes = Arc::new(Notes::open(state)?);
        Ok(Arc::new(Self {
            accounts: Accounts {
                notes: notes.clone(),
                store: inputs.store.clone(),
                witness: inputs.witness.clone(),
                earliest: Mutex::default(),
            },
            sessions: Sessions::new(notes.clone(), state.clone()),
            inputs,
            state: state.clone(),
            notes,
            metered: Mutex::default(),
            turn: false.into(),
            stopping: CancellationToken::new(),
            warnings: Throttle::default(),
        }))
    }

    /// Takes note of what the embedded store has lost since its last process. `saved_at` is the time of the snapshot
    /// that it started from, if it had one.
    pub async fn recover(&self, saved_at: Option<Micros>) -> Result<(), WriteError> {
        let (Store::Memory(store, _), now) = (&self.inputs.store, self.state.now()) else { return Ok(()) };
        let ended = self.sessions.end_earlier(saved_at.unwrap_or(0)).await?;
        self.report_ended(ended);
        for account in self.notes.accounts(None).into_iter().filter(|_| saved_at.is_none() && ended == 0) {
            let loss = Loss { series: account.series, cause: Cause::StoreLostData, from: 0, to: now };
            self.inputs.journal.losses.note(loss);
        }
        let carried = Vec::from_iter(store.usage.carried.lock().keys().copied());
        for series in carried {
            self.accounts.carry_over(&Account::bare(series, ""), now).await?;
        }
        Ok(())
    }

    /// Returns after one attempt to open the accounts and the session, and goes on until `finish`.
    pub async fn start(self: &Arc<Self>) {
        Arc::clone(&self.notes.collection).start(|_, _| {}).await;
        self.warn_of(self.hand_in().await);
        let this = Arc::clone(self);
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(async move {
            let hand_in = this.every(INTERVAL, |_| this.hand_in());
            let beat = this.every(INTERVAL, |_| this.beat());
            let end_silent = this.every(SILENCE_INTERVAL, |_| this.end_silent());
            let sweep = this.every(SWEEP_INTERVAL, |round| this.sweep(round % SWEEPS_BETWEEN_CARRIES == 0));
            let wallets = this.every(WALLET_INTERVAL, |_| this.copy_used_wallets());
            tokio::join!(hand_in, beat, end_silent, sweep, wallets)
        }));
    }

    /// Runs each job in a loop of its own, so that a long one delays no heartbeat.
    async fn every<F: Future<Output = Result<(), WriteError>>>(
        &self,
        interval: Duration,
        job: impl Fn(u32) -> F,
    ) {
        for round in (1..=SWEEPS_BETWEEN_CARRIES).cycle() {
            sleep(interval).await;
            self.warn_of(job(round).await);
        }
    }

    /// Keeps the session and the accounts open, posts the journal, and puts this node's losses on record.
    pub async fn hand_in(&self) -> Result<(), WriteError> {
        let LedgerInputs { store, journal, tables, .. } = &self.inputs;
        let mut has_begun = self.turn.lock().await;
        let metered = self.metered();
        let former = journal.former_accounts();
        if metered.is_empty() && former.is_empty() && self.oldest_unrecorded().is_none() {
            return Ok(());
        }
        if !*has_begun {
            self.notes.collection.catch_up().await?;
            self.accounts.opened_parts(&self.notes.accounts(None));
            *has_begun = true;
        }
        // A Cluster may have lost only the master with the notes, so the journal is posted whatever becomes of them.
        let mut result =
            self.sessions.keep_open(metered.iter().map(|it| it.account.series), self.complete_until()).await;
        for Metered { account, .. } in metered.iter() {
            result = result.and(self.accounts.keep_open(account, self.state.now()).await);
        }
        for account in &former {
            let opened = self.accounts.keep_open(account, self.state.now()).await;
            result = result.and(opened.inspect(|()| journal.confirm_account(account)));
        }
        if tables.are_known() {
            result = result
                .and(journal.flush(store, tables, &(self.inputs.rules)()).await.map_err(WriteError::from));
        }
        for loss in journal.losses.all() {
            self.notes.store(vec![self.notes.gap(loss)]).await?;
            // A node that started after the loss has opened the account anew, and its later `since` would cut the gap short.
            for Metered { account, .. } in metered.iter().filter(|it| it.account.series == loss.series) {
                self.accounts.keep_open(account, self.state.now()).await?;
            }
            journal.losses.forget(&loss);
            journal.metrics.usage.gaps.inc();
            if self.warnings.allows() {
                tracing::error!(
                    from = rfc3339(loss.from),
                    to = rfc3339(loss.to),
                    "usage has a gap: {}",
                    loss.cause.meaning()
                );
            }
        }
        result
    }

    /// What the notes' own task does once `start` has run.
    #[cfg(test)]
    pub async fn poll(&self) -> Result<(), WriteError> {
        self.notes.collection.sync().await
    }

    pub async fn beat(&self) -> Result<(), WriteError> {
        Ok(self.sessions.beat(self.complete_until()).await?)
    }

    pub async fn end_silent(&self) -> Result<(), WriteError> {
        if self.state.is_in_redis() {
            self.report_ended(self.sessions.end_silent().await?);
        }
        Ok(())
    }

    /// Sweeps the rows, and with `carries` first looks for news in format 1.
    pub async fn sweep(&self, carries: bool) -> Result<(), WriteError> {
        for Metered { account, .. } in self.metered().iter().filter(|_| carries) {
            self.accounts.carry_again(account, self.state.now()).await?;
        }
        self.accounts.sweep(self.state.now()).await
    }

    /// Hands in what is left, as far as the store allows, and says whether that was all.
    pub async fn finish(&self) -> bool {
        self.stopping.cancel();
        // Only this node knows how many of its writes each part should have.
        let _ = timeout(LAST_STEP_WITHIN, self.accounts.look_at(self.inputs.witness.written_parts())).await;
        let deadline = Instant::now() + HAND_IN_WITHIN;
        // Rules that were in force only for a moment may have no account yet, and without one no export finds their rows.
        if self.oldest_unrecorded().is_none() {
            let _ = timeout(LAST_STEP_WITHIN, self.hand_in()).await;
        }
        while self.oldest_unrecorded().is_some() && Instant::now() < deadline {
            let _ = tokio::join!(self.hand_in(), self.beat());
            if self.oldest_unrecorded().is_some() {
                sleep(INTERVAL).await;
            }
        }
        let _ = timeout(LAST_STEP_WITHIN, self.copy_used_wallets()).await;
        let oldest = self.oldest_unrecorded();
        oldest
            .inspect(|oldest| {
                tracing::error!(
                    since = rfc3339(*oldest),
                    "the store has not taken all usage, so the rest is lost"
                )
            })
            .is_none()
    }

    /// Ends this node's session, once the store has all of its usage for good. Otherwise the session becomes a gap.
    pub async fn close(&self) {
        if !matches!(timeout(LAST_STEP_WITHIN, self.sessions.close()).await, Ok(Ok(()))) {
            tracing::warn!("the store has not taken note of this clean stop, so usage will show a gap");
        }
    }

    pub(super) fn metered(&self) -> Arc<[Metered]> {
        let (rules, mut known) = ((self.inputs.rules)(), self.metered.lock());
        known.take_if(|(known, _)| !Arc::ptr_eq(known, &rules));
        let read = || (Arc::clone(&rules), metered_in(&rules, self.inputs.retention).into());
        Arc::clone(&known.get_or_insert_with(read).1)
    }

    /// When the oldest request was served that is neither in the ledger nor in a gap, by the node's clock.
    fn oldest_unrecorded(&self) -> Option<Micros> {
        let journal = &self.inputs.journal;
        journal.oldest().into_iter().chain(journal.losses.all().iter().map(|loss| loss.from)).min()
    }

    /// The instant, by the store's clock, before which this node has nothing more to hand in.
    pub(super) fn complete_until(&self) -> Micros {
        let now = self.state.now();
        // What has only just been served is not complete either.
        self.oldest_unrecorded()
            .map_or(now, |oldest| now.saturating_sub(self.inputs.clock.now().saturating_sub(oldest).max(1)))
    }

    fn report_ended(&self, sessions: usize) {
        if sessions > 0 {
            self.inputs.journal.metrics.usage.gaps.add(sessions as u64);
            tracing::error!(nodes = sessions, "usage has a gap: {}", Cause::UncleanStop.meaning());
        }
    }

    fn warn_of(&self, result: Result<(), WriteError>) {
        match result {
            // The pool logs an outage of Redis itself.
            Ok(())
            | Err(WriteError::Store(StoreError::NotSent(
                NotSent::Unavailable(_) | NotSent::OutOfMemory(_),
            ))) => {}
            Err(error) if self.warnings.allows() => {
                tracing::warn!("cannot keep the ledger up to date: {error}")
            }
            Err(_) => {}
        }
    }
}
