//! This node's copy of every value and tombstone of one kind.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Deref};

use parking_lot::Mutex;

use super::kind::{Change, Kind, Record, Revision, WhenFull};
use super::redis::StoreClock;
use super::target::Target;
use crate::algorithm::Micros;

/// Work on all records is done this many at a time, so that nobody waits long for the replica or its thread.
pub const CHUNK: usize = 1000;

/// Targets in order of time: tombstones by their version, or temporary values by their end.
type TimeIndex = BTreeSet<(Micros, Target)>;

/// Is told of each value that is set, and with `None` of each that ends.
pub type OnChange<K> = Box<dyn Fn(&Target, Option<&K>) + Send>;

pub struct Replica<K: Kind> {
    on_change: OnChange<K>,
    clock: StoreClock,
    revisions: BTreeMap<Target, Revision<K>>,
    /// The deleted targets by version, so that the oldest tombstones are purged first.
    tombstones: TimeIndex,
    /// The temporary values by their end.
    expiries: TimeIndex,
    /// The targets that storage lacks, or has an older version of.
    unstored: BTreeSet<Target>,
    cache: K::Cache,
}

impl<K: Kind> Replica<K> {
    pub fn new(on_change: OnChange<K>, clock: StoreClock) -> Self {
        Self {
            on_change,
            clock,
            revisions: BTreeMap::new(),
            tombstones: BTreeSet::new(),
            expiries: BTreeSet::new(),
            unstored: BTreeSet::new(),
            cache: K::Cache::default(),
        }
    }

    pub fn revision(&self, target: &Target) -> Option<&Revision<K>> {
        self.revisions.get(target)
    }

    pub fn get(&self, target: &Target) -> Option<&K> {
        self.revisions.get(target)?.value.as_ref()
    }

    /// The next `CHUNK` records in the order of their targets, from the first or from just past `after`. They are
    /// given as the changes that would make an empty replica equal to this one.
    pub fn chunk(&self, after: Option<&Target>) -> Vec<Change<K>> {
        let from = after.map_or(Bound::Unbounded, Bound::Excluded);
        let revisions = self.revisions.range::<Target, _>((from, Bound::Unbounded)).take(CHUNK);
        revisions.map(|(target, it)| Change { target: target.clone(), revision: Some(it.clone()) }).collect()
    }

    /// The values in the order of their targets.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = &K> {
        self.revisions.values().filter_map(|revision| revision.value.as_ref())
    }

    pub fn value_count(&self) -> usize {
        self.revisions.len() - self.tombstones.len()
    }

    /// The number of values and tombstones together.
    pub fn record_count(&self) -> usize {
        self.revisions.len()
    }

    pub fn unstored_count(&self) -> usize {
        self.unstored.len()
    }

    pub fn is_stored(&self, target: &Target) -> bool {
        !self.unstored.contains(target)
    }

    /// The writes that storage needs: first the records that it has lost, and once it has them all, the purge of
    /// those past `max`. These are the oldest tombstones, and the first values of a kind that drops them.
    pub fn repairs(&self, max: usize) -> impl Iterator<Item = Change<K>> {
        let excess = |count: usize| if self.unstored.is_empty() { count.saturating_sub(max) } else { 0 };
        let tombstones = self.tombstones.iter().map(|(_, target)| target).take(excess(self.tombstones.len()));
        let dropped = if K::WHEN_FULL == WhenFull::DropFirst { excess(self.value_count()) } else { 0 };
        let current =
            |target: &Target| Change { target: target.clone(), revision: self.revision(target).cloned() };
        let purge = |target: &Target| Change { target: target.clone(), revision: None };
        self.unstored
            .iter()
            .map(current)
            .chain(tombstones.chain(self.revisions.keys().take(dropped)).map(purge))
    }

    /// Adds a value that storage has yet to get, unless the target has a revision. It has the lowest version, so any
    /// stored revision replaces it. While storage is away, at most `max` such values wait for it.
    pub fn add_unstored(&mut self, target: Target, value: K, max: usize) {
        if self.revisions.contains_key(&target) {
            return;
        }
        self.unstored.insert(target.clone());
        self.replace(Change::new(target, 0, Some(value)).expired_by(self.clock.now()));
        if self.unstored.len() > max
            && let Some(first) =
                self.unstored.first().filter(|it| self.revision(it).is_some_and(|it| it.version == 0))
        {
            self.apply(Change { target: first.clone(), revision: None });
        }
    }

    /// Applies records that were read from storage. Where the replica's revision is newer, it stays and
    /// is marked for repair.
    pub fn merge(&mut self, records: &[Record]) {
        let now = self.clock.now();
        let mut unreadable = Vec::new();
        for record in records {
            match Change::from_record(record, &mut self.cache).map(|change| change.expired_by(now)) {
                Ok(stored) if self.is_newer_than(&stored) => drop(self.unstored.insert(stored.target)),
                Ok(stored) => self.apply(stored),
                Err(error) => unreadable.push(error),
            }
        }
        if let Some(first) = unreadable.first() {
            tracing::warn!(
                count = unreadable.len(),
                "ignoring stored {} that cannot be read: {first}",
                K::PLURAL
            );
        }
    }

    fn is_newer_than(&self, stored: &Change<K>) -> bool {
        match (self.revisions.get(&stored.target), &stored.revision) {
            (Some(local), Some(stored)) => local.version > stored.version,
            // A purge has no version. It cannot be meant for a revision that storage has yet to get.
            (local, None) => local.is_some() && !self.is_stored(&stored.target),
            (None, Some(_)) => false,
        }
    }

    /// Applies a change that storage already has.
    pub fn apply(&mut self, change: Change<K>) {
        self.unstored.remove(&change.target);
        if self.revisions.get(&change.target) != change.revision.as_ref() {
            self.replace(change);
        }
    }

    /// Ends each value whose time has come, and returns those values.
    pub fn expire(&mut self) -> Vec<(Target, K)> {
        let now = self.clock.now();
        let mut expired = Vec::new();
        while let Some((_, target)) = self.expiries.first().filter(|(at, _)| *at <= now).cloned()
            && let Some(Revision { version, value: Some(value) }) = self.revisions.get(&target).cloned()
        {
            self.replace(Change::new(target.clone(), version, value.after_expiry()));
            expired.push((target, value));
        }
        expired
    }

    fn replace(&mut self, change: Change<K>) {
        (self.on_change)(&change.target, change.value());
        let Change { target, revision } = change;
        if let Some(old) = self.revisions.remove(&target)
            && let Some((index, at)) = self.index_of(&old)
        {
            index.remove(&(at, target.clone()));
        }
        if let Some(revision) = revision {
            if let Some((index, at)) = self.index_of(&revision) {
                index.insert((at, target.clone()));
            }
            self.revisions.insert(target, revision);
        }
    }

    /// Returns this revision's time index and sort key. A permanent value has none.
    fn index_of(&mut self, revision: &Revision<K>) -> Option<(&mut TimeIndex, Micros)> {
        match &revision.value {
            None => Some((&mut self.tombstones, revision.version)),
            Some(value) => Some((&mut self.expiries, value.expires_at()?)),
        }
    }
}

/// A shared replica's records in order, from the first or from just past `after`. The lock is taken for one chunk at
/// a time, so a record that changes meanwhile is seen either before or after its change.
pub fn records_of<K: Kind>(
    replica: impl Deref<Target = Mutex<Replica<K>>>,
    mut after: Option<Target>,
) -> impl Iterator<Item = Change<K>> {
    let next_chunk = move || {
        let chunk = replica.lock().chunk(after.as_ref());
        after = Some(chunk.last()?.target.clone());
        Some(chunk)
    };
    std::iter::from_fn(next_chunk).flatten()
}

/// Counts every record as missing from storage, until `merge` or `apply` sees it there again.
pub async fn mark_all_unstored<K: Kind>(replica: &Mutex<Replica<K>>) {
    let mut chunk = replica.lock().chunk(None);
    while let Some(last) = chunk.last().map(|change| change.target.clone()) {
        replica.lock().unstored.extend(chunk.into_iter().map(|change| change.target));
        tokio::task::yield_now().await;
        chunk = replica.lock().chunk(Some(&last));
    }
}
