//! All values of one kind: reads and writes, and the polling and expiry behind them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use utoipa::ToSchema;

use super::error::{FileError, WriteError};
use super::kind::{Change, Kind, WhenFull};
use super::node::{Keeping, POLL_INTERVAL, SharedState};
use super::replica::{CHUNK, OnChange, Replica, records_of};
use super::storage::{KeptIn, Pace, Storage};
use super::target::Target;
use crate::algorithm::Micros;
use crate::store::{MayHaveRun, NotSent, StoreError};

/// The most changes in one write. A batch of this size occupies Redis for about a millisecond.
const BATCH: usize = 250;
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// After Redis has lost changes, a merge waits this long for the other nodes to put theirs back. It would otherwise
/// build on an older value, and win over the newer.
const TIME_TO_REPAIR: Duration = Duration::from_secs(1);
/// How long the start waits without a further record coming. The node then goes on, and reads the rest meanwhile.
const START_TIMEOUT: Duration = Duration::from_secs(15);

/// A collection's object in `/v1/status`.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = CollectionSummary)]
pub struct Summary {
    pub count: usize,
    pub max: usize,
    pub kept_in: KeptIn,
    /// Why this node's replica may be out of date.
    pub problem: Option<String>,
}

/// Makes a target's next value from the one that is stored and a mutation's.
pub type Merge<K> = fn(Option<&K>, Option<&K>) -> Option<K>;

/// A request to set or delete one target's value.
#[derive(Clone, Debug)]
pub struct Mutation<K> {
    pub target: Target,
    /// The value to set, or `None` to delete the one that is there.
    pub value: Option<K>,
    /// It runs in the step that stores the mutation, so no other node's change can come between.
    pub merge: Option<Merge<K>>,
}

impl<K: Kind> Mutation<K> {
    pub fn new(target: Target, value: Option<K>) -> Self {
        Self { target, value, merge: None }
    }

    pub fn set(target: Target, value: K) -> Self {
        Self::new(target, Some(value))
    }

    pub fn delete(target: Target) -> Self {
        Self::new(target, None)
    }

    /// The target's value afterwards, if it had this one before.
    pub fn outcome(&self, old: Option<&K>) -> Option<K> {
        self.merge.map_or_else(|| self.value.clone(), |merge| merge(old, self.value.as_ref()))
    }
}

/// What a stored mutation did to its target. The two values differ.
pub struct Changed<K> {
    pub old: Option<K>,
    pub new: Option<K>,
}

pub struct Collection<K: Kind> {
    state: SharedState,
    kept_in: KeptIn,
    /// The most values, and the most tombstones.
    max: usize,
    pub(super) replica: Arc<Mutex<Replica<K>>>,
    /// The durable copy. Its lock is held from reading storage until the replica has the outcome, so commits take
    /// turns.
    storage: tokio::sync::Mutex<Storage>,
    /// Why the latest poll failed.
    problem: Mutex<Option<String>>,
    /// What is left to do once the replica has been read whole. `None` from then on.
    on_load: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

/// What one commit did.
struct Committed<K> {
    records: usize,
    /// The records that changed a value. A repair or a purge changes none.
    changed: Vec<Changed<K>>,
}

impl<K: Kind> Collection<K> {
    /// Reads the state file if there is one. Redis is first read by `start`. `on_load` is called once the replica has
    /// been read whole.
    pub fn open(
        state: &SharedState,
        max: usize,
        on_change: OnChange<K>,
        on_load: impl FnOnce() + Send + 'static,
    ) -> Result<Arc<Self>, FileError> {
        let mut replica = Replica::new(on_change, state.clock.clone());
        let storage = Storage::open(state, &mut replica)?;
        let kept_in = storage.kept_in();
        let collection = Self {
            state: state.clone(),
            kept_in,
            max,
            replica: Arc::new(replica.into()),
            storage: storage.into(),
            problem: Mutex::default(),
            on_load: Mutex::new(Some(Box::new(on_load))),
        };
        if kept_in != KeptIn::Redis {
            collection.mark_loaded();
        }
        Ok(Arc::new(collection))
    }

    /// Returns after one attempt to read storage. Polling and expiry then go on for as long as the runtime lives.
    /// Each collection has tasks of its own, so that a block does not wait behind a million assignments.
    pub async fn start(self: Arc<Self>, on_expiry: impl Fn(Target, K) + Send + 'static) {
        let this = Arc::clone(&self);
        let mut first_poll = tokio::spawn(async move { this.poll().await });
        let mut records = 0;
        while timeout(START_TIMEOUT, &mut first_poll).await.is_err() {
            let before = std::mem::replace(&mut records, self.replica.lock().record_count());
            if records == before {
                break;
            }
        }
        tokio::spawn(Arc::clone(&self).poll_when_due());
        // Expiry has its own task, so that values end on time while a poll waits for Redis.
        tokio::spawn(async move {
            loop {
                sleep(POLL_INTERVAL).await;
                self.expire().into_iter().for_each(|(target, value)| on_expiry(target, value));
            }
        });
    }

    /// The time from which a value's end is counted. A node that has yet to reach storage tries now,
    /// since until then it has only its own clock.
    pub async fn now(&self) -> Result<Micros, WriteError> {
        if !self.has_loaded() {
            self.catch_up().await?;
        }
        Ok(self.state.now())
    }

    /// Reads what other nodes have changed, without waiting for the next poll.
    pub async fn catch_up(&self) -> Result<(), WriteError> {
        self.commit(false, |_| Ok(Vec::new())).await.map(drop)
    }

    pub fn get(&self, target: &Target) -> Option<K> {
        self.replica.lock().get(target).cloned()
    }

    /// The values of all domains or of one, in the order of their targets, from the first or from just past `after`.
    /// Going through a million takes a while, so it is not for the control thread.
    pub fn values(
        &self,
        domain: Option<&str>,
        after: Option<Target>,
    ) -> impl Iterator<Item = (Target, K)> + use<K> {
        let start = domain.map(|domain| Target::unchecked(domain, ""));
        records_of(Arc::clone(&self.replica), after.max(start.clone()))
            .take_while(move |change| {
                start.as_ref().is_none_or(|start| change.target.domain() == start.domain())
            })
            .filter_map(|change| Some((change.target, change.revision?.value?)))
    }

    /// Up to `count` of the values that are wanted, from the last target backwards. It is for small collections.
    pub fn last_values(&self, is_wanted: impl Fn(&K) -> bool, count: usize) -> Vec<K> {
        self.replica.lock().values().rev().filter(|value| is_wanted(value)).take(count).cloned().collect()
    }

    /// Whether this node has caught up with storage at least once.
    pub fn has_loaded(&self) -> bool {
        self.on_load.lock().is_none()
    }

    fn mark_loaded(&self) {
        self.on_load.lock().take().into_iter().for_each(|on_load| on_load());
    }

    /// The warning that is due if the values end with the process.
    pub fn not_durable(&self) -> Option<String> {
        let cause = "the store is embedded and has no state file (WEIR_STATE_FILE)";
        (self.kept_in == KeptIn::Memory)
            .then(|| format!("{}s will not survive a restart, because {cause}", K::NAME))
    }

    pub fn summary(&self) -> Summary {
        let count = self.replica.lock().value_count();
        let problem = self.problem.lock().clone();
        Summary { count, max: self.max, kept_in: self.kept_in, problem }
    }

    /// Stores and applies the mutations, which must name each target once, and passes on those that changed
    /// something. After an error some may have been stored, and it is safe to repeat them all.
    ///
    /// The future must run to its end, or a change may be stored that this node does not apply.
    pub async fn apply(
        &self,
        mutations: Vec<Mutation<K>>,
        mut on_change: impl FnMut(Changed<K>),
    ) -> Result<(), WriteError> {
        if let Keeping::Impossible(message) = &self.state.keeping {
            return Err(WriteError::CannotLast(message.clone()));
        }
        self.check_room_for(&mutations).await?;
        let mut rest = mutations.into_iter();
        let mut pace = Pace::new(self.kept_in);
        loop {
            let batch: Vec<_> = rest.by_ref().take(BATCH).collect();
            if batch.is_empty() {
                return Ok(());
            }
            let merges = batch.iter().any(|mutation| mutation.merge.is_some());
            let committed = self.commit(merges, |replica| self.changes_for(replica, &batch)).await?;
            committed.changed.into_iter().for_each(&mut on_change);
            pace.after_batch().await;
        }
    }

    /// Puts a value in force on this node, unless the target has or had one. The next `sync` or poll that succeeds
    /// stores it. This is for a fact that must be kept even while storage is away.
    pub fn add_unstored(&self, target: Target, value: K) {
        self.replica.lock().add_unstored(target, value, self.max);
    }

    /// Fails if there would be too many values after all of the mutations.
    pub async fn check_room_for(&self, mutations: &[Mutation<K>]) -> Result<(), WriteError> {
        let mut added = 0;
        for chunk in mutations.chunks(CHUNK) {
            added += growth(&self.replica.lock(), chunk);
            yield_now().await;
        }
        self.check_room(&self.replica.lock(), added)
    }

    fn check_room(&self, replica: &Replica<K>, added: isize) -> Result<(), WriteError> {
        if added > 0 { self.check_count(replica.value_count().saturating_add_signed(added)) } else { Ok(()) }
    }

    /// Fails if there cannot be this many values.
    pub fn check_count(&self, count: usize) -> Result<(), WriteError> {
        match K::WHEN_FULL {
            WhenFull::Refuse(setting) if count > self.max => {
                Err(WriteError::Full { max: self.max, kind: K::NAME, setting })
            }
            _ => Ok(()),
        }
    }

    /// Gives each mutation a version, and leaves out those that storage already agrees with.
    fn changes_for(
        &self,
        replica: &Replica<K>,
        mutations: &[Mutation<K>],
    ) -> Result<Vec<Change<K>>, WriteError> {
        self.check_room(replica, growth(replica, mutations))?;
        let now = self.state.now();
        let to_change = |mutation: &Mutation<K>| {
            let (target, old) = (&mutation.target, replica.get(&mutation.target));
            let value = mutation.outcome(old);
            let version = replica.revision(target).map_or(now, |old| now.max(old.version.saturating_add(1)));
            (old != value.as_ref() || !replica.is_stored(target))
                .then(|| Change::new(target.clone(), version, value))
        };
        Ok(mutations.iter().filter_map(to_change).collect())
    }

    /// Brings the replica up to date, asks `prepare` for changes, stores them, and applies them. If
    /// another node writes in between, it starts again.
    async fn commit(
        &self,
        merges: bool,
        prepare: impl Fn(&Replica<K>) -> Result<Vec<Change<K>>, WriteError>,
    ) -> Result<Committed<K>, WriteError> {
        // This thread also answers the health check, which a long run of batches must not keep waiting.
        yield_now().await;
        let deadline = Instant::now() + WRITE_TIMEOUT;
        let lock = || timeout_at(deadline, self.storage.lock());
        let mut storage = lock().await.map_err(|_| WriteError::Contended)?;
        loop {
            if let Storage::Redis(log) = &mut *storage {
                log.catch_up(&self.replica).await?;
                self.mark_loaded();
                if merges
                    && let Some(repaired) = log.lost_at.map(|at| at + TIME_TO_REPAIR)
                    && (Instant::now()..deadline).contains(&repaired)
                {
                    drop(storage);
                    sleep_until(repaired).await;
                    storage = lock().await.map_err(|_| WriteError::Contended)?;
                    continue;
                }
            }
            let changes = prepare(&self.replica.lock())?;
            if changes.is_empty() || storage.write(&changes).await? {
                return Ok(self.apply_stored(changes));
            }
            if Instant::now() >= deadline {
                return Err(WriteError::Contended);
            }
        }
    }

    fn apply_stored(&self, changes: Vec<Change<K>>) -> Committed<K> {
        let mut replica = self.replica.lock();
        let mut committed = Committed { records: changes.len(), changed: Vec::new() };
        if replica.record_count() == 0
            && !changes.is_empty()
            && let Some(warning) = self.not_durable()
        {
            tracing::warn!("{warning}");
        }
        for change in changes {
            let (old, new) = (replica.get(&change.target), change.value());
            if old != new {
                committed.changed.push(Changed { old: old.cloned(), new: new.cloned() });
            }
            replica.apply(change);
        }
        committed
    }

    /// Ends the values whose time has come, and returns them.
    pub fn expire(&self) -> Vec<(Target, K)> {
        self.replica.lock().expire()
    }

    /// Polls in each interval, unless the replica is at the change log's head and storage needs nothing from it.
    async fn poll_when_due(self: Arc<Self>) {
        self.state.heads.send_modify(|heads| drop(heads.insert(K::SUFFIX, None)));
        let mut heads = self.state.heads.subscribe();
        while heads.changed().await.is_ok() {
            let head = heads.borrow_and_update().get(K::SUFFIX).cloned().flatten();
            let is_at_head =
                matches!(&*self.storage.lock().await, Storage::Redis(log) if log.position == head);
            let has_work =
                self.problem.lock().is_some() || self.replica.lock().repairs(self.max).next().is_some();
            if !is_at_head || has_work {
                self.poll().await;
            }
        }
    }

    /// One `sync`, whose failure is logged when it begins.
    pub async fn poll(&self) {
        let problem = self.sync().await.err();
        let was_healthy = self.problem.lock().is_none();
        match &problem {
            // The pool logs an outage of Redis itself.
            None
            | Some(WriteError::Store(
                StoreError::NotSent(NotSent::Unavailable(_))
                | StoreError::MayHaveRun(MayHaveRun::ConnectionLost(_)),
            )) => {}
            Some(error) if was_healthy => {
                tracing::warn!("cannot keep the {}s in step with their store: {error}", K::NAME)
            }
            Some(_) => {}
        }
        *self.problem.lock() = problem.map(|error| error.to_string());
    }

    /// Reads other nodes' changes, and stores what storage lacks.
    pub async fn sync(&self) -> Result<(), WriteError> {
        let next_repairs = |replica: &Replica<K>| Ok(replica.repairs(self.max).take(BATCH).collect());
        let mut pace = Pace::new(self.kept_in);
        while self.commit(false, next_repairs).await?.records > 0 {
            pace.after_batch().await;
        }
        self.storage.lock().await.compact(&self.replica).await
    }

    /// The number of records that only this node is known to have.
    pub fn unstored_count(&self) -> usize {
        self.replica.lock().unstored_count()
    }

    /// Stores what Redis has lost, before the node stops. It gives up when nothing has been stored for a while.
    pub async fn finish(&self) {
        let (mut left, mut since) = (self.unstored_count(), Instant::now());
        while self.kept_in == KeptIn::Redis && self.sync().await.is_err() {
            match self.unstored_count() {
                0 => return,
                count if count != left => (left, since) = (count, Instant::now()),
                _ if since.elapsed() > WRITE_TIMEOUT => return,
                _ => sleep(POLL_INTERVAL).await,
            }
        }
    }
}

/// How many more values there would be after the mutations.
fn growth<K: Kind>(replica: &Replica<K>, mutations: &[Mutation<K>]) -> isize {
    let step = |mutation: &Mutation<K>| {
        let old = replica.get(&mutation.target);
        isize::from(mutation.outcome(old).is_some()) - isize::from(old.is_some())
    };
    mutations.iter().map(step).sum()
}
