//! All values of one kind: an operator's reads and writes, and the polling and expiry behind them.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Notify, oneshot};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout_at};
use utoipa::ToSchema;

use super::change::{Change, Mutation, Revision};
use super::clock::StoreClock;
use super::error::WriteError;
use super::kinds::Kind;
use super::replica::{CHUNK, Replica, records_of};
use super::storage::{ChangeLog, FileError, Position, StateFile};
use super::sync::{Storage, WriteOutcome};
use super::tables::Tables;
use super::target::Target;
use crate::algorithm::Micros;
use crate::store::{MayHaveRun, NotSent, StoreError};

/// The most changes in one write. A batch of this size occupies Redis for about a millisecond.
const BATCH: usize = 250;
/// A long run of batches pauses after this many, for as long as `PAUSE_IN_BATCHES` of them took. Redis accepts a write
/// only from a node that has read every earlier one, which another node would otherwise never manage during an import.
const BATCHES_BETWEEN_PAUSES: u32 = 24;
const PAUSE_IN_BATCHES: u32 = 4;
const MAX_PAUSE: Duration = Duration::from_secs(1);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// Where the overrides are stored. Another kind's Redis key or file has the same name with that kind's suffix, so a
/// release that does not know the kind leaves it alone.
#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    Redis(&'a ChangeLog),
    StateFile(&'a Path),
    Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeptIn {
    Redis,
    StateFile,
    /// The values end with the process.
    Memory,
}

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

/// What a stored mutation did to its target. The two values differ.
pub struct Changed<K> {
    pub target: Target,
    pub old: Option<K>,
    pub new: Option<K>,
}

pub struct Collection<K: Kind> {
    kept_in: KeptIn,
    pub(super) clock: StoreClock,
    max: usize,
    pub(super) replica: Arc<Mutex<Replica<K>>>,
    /// The durable copy. Its lock is held from reading storage until the replica has the outcome, so commits take
    /// turns.
    storage: tokio::sync::Mutex<Storage>,
    /// Why the latest poll failed.
    problem: Mutex<Option<String>>,
    has_loaded: AtomicBool,
    tables: Arc<Tables>,
    poll_is_due: Notify,
}

/// What one commit did.
struct Committed<K> {
    records: usize,
    /// The records that changed a value. A repair or a purge changes none.
    changed: Vec<Changed<K>>,
}

impl<K: Kind> Collection<K> {
    pub(super) fn open(
        place: Place,
        max: usize,
        tables: &Arc<Tables>,
        clock: &StoreClock,
    ) -> Result<Arc<Self>, FileError> {
        let mut replica = Replica::new(Arc::clone(tables), clock.clone());
        let (kept_in, storage) = match place {
            Place::Redis(log) => {
                tables.mark_unread();
                (KeptIn::Redis, Storage::Redis { log: log.beside(K::SUFFIX), position: None })
            }
            Place::StateFile(path) => {
                // If the overrides' file is a link, the others lie beside the file that it points to.
                let mut path = path.canonicalize().unwrap_or_else(|_| path.to_owned()).into_os_string();
                path.push(K::SUFFIX);
                let (file, records) = StateFile::open(path.as_ref())?;
                replica.merge(&records);
                (KeptIn::StateFile, Storage::File(Arc::new(Mutex::new(file))))
            }
            Place::Memory => (KeptIn::Memory, Storage::None),
        };
        Ok(Arc::new(Self {
            kept_in,
            clock: clock.clone(),
            max,
            replica: Arc::new(replica.into()),
            storage: storage.into(),
            problem: Mutex::default(),
            has_loaded: (kept_in != KeptIn::Redis).into(),
            tables: Arc::clone(tables),
            poll_is_due: Notify::new(),
        }))
    }

    /// The time from which a value's end is counted. A node that has yet to reach storage tries now,
    /// since until then it has only its own clock.
    pub async fn now(&self) -> Result<Micros, WriteError> {
        if !self.has_loaded() {
            self.catch_up().await?;
        }
        Ok(self.clock.now())
    }

    /// Reads what other nodes have changed, without waiting for the next poll.
    pub async fn catch_up(&self) -> Result<(), WriteError> {
        self.commit(|_| Ok(Vec::new())).await.map(drop)
    }

    pub fn get(&self, target: &Target) -> Option<K> {
        self.replica.lock().get(target).cloned()
    }

    /// The values of all domains or of one, in the order of their targets, from the first or from just past `after`.
    /// Going through a million takes a while, so it is not for the control thread.
    pub fn values(&self, domain: Option<&str>, after: Option<Target>) -> impl Iterator<Item = (Target, K)> {
        let start = domain.map(|domain| Target::unchecked(domain, ""));
        records_of(&self.replica, after.max(start))
            .take_while(move |change| domain.is_none_or(|domain| change.target.domain() == domain))
            .filter_map(|change| Some((change.target, change.revision?.value?)))
    }

    /// Whether this node has caught up with storage at least once.
    pub fn has_loaded(&self) -> bool {
        self.has_loaded.load(Relaxed)
    }

    /// The warning that is due if the values end with the process.
    pub fn not_durable(&self) -> Option<String> {
        let cause = "the store is embedded and WEIR_STATE_FILE is not set";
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
        self.check_room_for(&mutations).await?;
        let mut rest = mutations.into_iter();
        let mut pace = Pace::new(self.kept_in);
        loop {
            let batch: Vec<_> = rest.by_ref().take(BATCH).collect();
            if batch.is_empty() {
                return Ok(());
            }
            let committed = self.commit(|replica| self.changes_for(replica, &batch)).await?;
            committed.changed.into_iter().for_each(&mut on_change);
            pace.after_batch().await;
        }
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
        if added > 0 && replica.value_count().saturating_add_signed(added) > self.max {
            return Err(WriteError::Full { max: self.max, kind: K::NAME, setting: K::MAX_SETTING });
        }
        Ok(())
    }

    /// Gives each mutation a version, and leaves out those that storage already agrees with.
    fn changes_for(
        &self,
        replica: &Replica<K>,
        mutations: &[Mutation<K>],
    ) -> Result<Vec<Change<K>>, WriteError> {
        self.check_room(replica, growth(replica, mutations))?;
        let now = self.clock.now();
        let is_needed = |Mutation { target, value }: &&Mutation<K>| {
            replica.get(target) != value.as_ref() || !replica.is_stored(target)
        };
        let to_change = |Mutation { target, value }: &Mutation<K>| {
            let version = replica.revision(target).map_or(now, |old| now.max(old.version.saturating_add(1)));
            Change { target: target.clone(), revision: Some(Revision { version, value: value.clone() }) }
        };
        Ok(mutations.iter().filter(is_needed).map(to_change).collect())
    }

    /// Brings the replica up to date, asks `prepare` for changes, stores them, and applies them. If
    /// another node writes in between, it starts again.
    async fn commit(
        &self,
        prepare: impl Fn(&Replica<K>) -> Result<Vec<Change<K>>, WriteError>,
    ) -> Result<Committed<K>, WriteError> {
        // This thread also answers the health check, which a long run of batches must not keep waiting.
        yield_now().await;
        let deadline = Instant::now() + WRITE_TIMEOUT;
        let mut storage =
            timeout_at(deadline, self.storage.lock()).await.map_err(|_| WriteError::Contended)?;
        loop {
            storage.catch_up(&self.replica).await?;
            if !self.has_loaded.swap(true, Relaxed) {
                self.tables.mark_read();
            }
            let changes = prepare(&self.replica.lock())?;
            if changes.is_empty() || storage.write(&changes).await? == WriteOutcome::Stored {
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
                committed.changed.push(Changed {
                    target: change.target.clone(),
                    old: old.cloned(),
                    new: new.cloned(),
                });
            }
            replica.apply(change);
        }
        committed
    }

    /// One round of reading other nodes' changes and repairing storage. A failure is logged when it begins.
    pub(super) async fn poll(&self) {
        let problem = self.catch_up_and_repair().await.err();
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

    async fn catch_up_and_repair(&self) -> Result<(), WriteError> {
        let next_repairs = |replica: &Replica<K>| Ok(replica.repairs(self.max).take(BATCH).collect());
        let mut pace = Pace::new(self.kept_in);
        while self.commit(next_repairs).await?.records > 0 {
            pace.after_batch().await;
        }
        self.storage.lock().await.compact(&self.replica).await
    }
}

/// Leaves gaps in a long run of batches, in which other nodes can write.
struct Pace {
    has_other_writers: bool,
    batches: u32,
    since: Instant,
}

impl Pace {
    fn new(kept_in: KeptIn) -> Self {
        Self { has_other_writers: kept_in == KeptIn::Redis, batches: 0, since: Instant::now() }
    }

    async fn after_batch(&mut self) {
        self.batches += 1;
        if self.has_other_writers && self.batches == BATCHES_BETWEEN_PAUSES {
            sleep((self.since.elapsed() / BATCHES_BETWEEN_PAUSES * PAUSE_IN_BATCHES).min(MAX_PAUSE)).await;
            self.batches = 0;
            self.since = Instant::now();
        }
    }
}

/// How many more values there would be after the mutations.
fn growth<K: Kind>(replica: &Replica<K>, mutations: &[Mutation<K>]) -> isize {
    let step =
        |it: &Mutation<K>| isize::from(it.value.is_some()) - isize::from(replica.get(&it.target).is_some());
    mutations.iter().map(step).sum()
}

/// The background work on a collection, whatever its kind.
pub(super) trait Upkeep: Send + Sync {
    fn suffix(&self) -> &'static str;

    fn record_count(&self) -> usize;

    /// Starts the task that polls at once, and then whenever a poll is due. The result tells when the first has ended.
    fn spawn_polling(self: Arc<Self>) -> oneshot::Receiver<()>;

    /// Makes a poll due, unless the replica is at the change log's `head` and storage needs nothing from it.
    fn poll_unless_at(&self, head: Option<&Position>);

    /// Ends the values whose time has come.
    fn expire(&self) -> Vec<Expired>;
}

impl<K: Kind> Upkeep for Collection<K> {
    fn suffix(&self) -> &'static str {
        K::SUFFIX
    }

    fn record_count(&self) -> usize {
        self.replica.lock().record_count()
    }

    fn spawn_polling(self: Arc<Self>) -> oneshot::Receiver<()> {
        let (first_poll, first_poll_ended) = oneshot::channel();
        tokio::spawn(async move {
            self.poll().await;
            let _ = first_poll.send(());
            loop {
                self.poll_is_due.notified().await;
                self.poll().await;
            }
        });
        first_poll_ended
    }

    fn poll_unless_at(&self, head: Option<&Position>) {
        let is_current = self.storage.try_lock().is_ok_and(|storage| storage.is_at(head))
            && self.problem.lock().is_none()
            && self.replica.lock().repairs(self.max).next().is_none();
        if !is_current {
            self.poll_is_due.notify_one();
        }
    }

    fn expire(&self) -> Vec<Expired> {
        let expired = self.replica.lock().expire().into_iter();
        let names_client = K::NAMED_BY == "client";
        expired
            .map(|(target, value)| Expired { kind: K::NAME, target, names_client, value: json!(value) })
            .collect()
    }
}

/// A value of any kind that has ended by itself.
pub struct Expired {
    pub kind: &'static str,
    pub target: Target,
    /// Whether the target is a client, and not a descriptor.
    pub names_client: bool,
    pub value: Value,
}
