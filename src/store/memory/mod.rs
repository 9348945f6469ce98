//! The embedded store: a bounded table in this process's memory, under sharded locks.

mod eviction;
mod saver;
mod shard;
mod slot;
mod snapshot;
#[cfg(test)]
mod tests;
mod usage;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use hashbrown::DefaultHashBuilder;
use parking_lot::Mutex;
use smallvec::SmallVec;

use self::eviction::{Evictor, Victim};
pub use self::saver::{SaveError, SaveSettings, Saver};
use self::shard::Shard;
use self::usage::{UsageTable, Wallets};
use super::bucket_id::BucketId;
use super::check::Form;
use super::check::{Check, Transaction};
use super::decide::{self, Places};
use super::funded;
use super::open_bucket::{OpenBucket, State};
use super::status::{BucketStatus, verdict_of};
use super::usage::Standing;
use crate::algorithm::{Micros, Packed};
use crate::telemetry::Metrics;

const MAX_SHARDS: usize = 64;
/// A shard is kept large enough that a sample of it stands for the whole table.
const MIN_SHARD_CAPACITY: usize = 4096;
/// How many buckets a sweep looks at before it lets requests have the lock.
const SWEEP_STEP: usize = 2048;

pub struct MemoryStore {
    shards: Box<[Mutex<Shard>]>,
    /// Chooses a bucket's shard. The hash is keyed, so that a client cannot pick values that crowd one shard.
    hasher: DefaultHashBuilder,
    /// The most buckets in the table. Each entry of a log, and each holder, counts as one more.
    capacity: usize,
    weight: AtomicUsize,
    evictor: Evictor,
    /// Tells this table's contents from any other's. It is saved with them.
    id: AtomicU32,
    pub usage: UsageTable,
    metrics: Arc<Metrics>,
}

/// One of the distinct keys of a transaction.
struct Key<'a> {
    id: BucketId,
    form: Form<'a>,
    /// The index of its shard.
    home: usize,
}

impl MemoryStore {
    pub fn new(capacity: usize, metrics: Arc<Metrics>) -> Self {
        let shards = (capacity / MIN_SHARD_CAPACITY).clamp(1, MAX_SHARDS);
        Self {
            shards: (0..shards).map(|_| Mutex::default()).collect(),
            hasher: DefaultHashBuilder::default(),
            capacity,
            weight: AtomicUsize::new(0),
            evictor: Evictor::default(),
            id: AtomicU32::new(fastrand::u32(1..)),
            usage: UsageTable::new(capacity, Arc::clone(&metrics)),
            metrics,
        }
    }

    pub fn apply(&self, transaction: &Transaction, now: Micros) -> Vec<BucketStatus> {
        let checks = transaction.checks;
        let mut keys = SmallVec::<[Key; 4]>::new();
        let mut place_of = |id, form| {
            keys.iter().position(|key| key.id == id).unwrap_or_else(|| {
                keys.push(Key { id, form, home: self.home(&id) });
                keys.len() - 1
            })
        };
        let of_checks: SmallVec<[usize; 4]> =
            checks.iter().map(|check| place_of(check.bucket, Form::Bucket(&check.params))).collect();
        let companions = checks.iter().filter(|check| check.has_companions()).flat_map(Check::companions);
        let of_companions = &companions.map(|(id, form)| (id, place_of(id, form))).collect();

        // Locking in one order rules out a deadlock.
        let mut order: SmallVec<[usize; 4]> = keys.iter().map(|key| key.home).collect();
        order.sort_unstable();
        order.dedup();
        let mut locked: SmallVec<[_; 4]> = order.iter().map(|home| self.shards[*home].lock()).collect();
        let lock_of = |key: &Key| order.partition_point(|home| *home < key.home);
        let weight_before: usize = locked.iter().map(|shard| shard.weight()).sum();

        let mut buckets: SmallVec<[OpenBucket; 4]> = keys
            .iter()
            .map(|key| OpenBucket::new(locked[lock_of(key)].open(&key.id, key.form, now)))
            .collect();
        let places = Places { of_checks: &of_checks, of_companions };
        let statuses = if transaction.postings.is_empty() {
            decide::run(transaction, &mut buckets, places, None, now).statuses
        } else {
            self.decide_and_post(transaction, &mut buckets, places, now)
        };

        for (open, key) in buckets.into_iter().zip(&keys) {
            let shard = &mut locked[lock_of(key)];
            if let (None, Some(check), State::Counter(counter)) =
                (open.last_change, open.last_refusal, &open.state)
            {
                shard.keep_until_refilled(&key.id, counter, &checks[check].params);
            }
            shard.close(
                &key.id,
                open.state,
                open.last_change.map(|check| checks[check].form_of(key.id)),
                now,
            );
        }
        let weight_after: usize = locked.iter().map(|shard| shard.weight()).sum();
        if weight_after != weight_before {
            self.weight.fetch_add(weight_after.wrapping_sub(weight_before), Relaxed);
            drop(locked);
            self.make_room(now);
        }
        statuses
    }

    fn decide_and_post(
        &self,
        transaction: &Transaction,
        buckets: &mut [OpenBucket],
        places: Places,
        now: Micros,
    ) -> Vec<BucketStatus> {
        let (usage, mut funded) = (&self.usage, transaction.funded().peekable());
        let (mut locked, mut none) = (funded.peek().map(|_| usage.wallets.lock()), Wallets::new());
        let wallets = locked.as_deref_mut().unwrap_or(&mut none);
        let rooms =
            usage.rooms(wallets, transaction, |index| buckets[places.of_checks[index]].state.used(), now);
        let mut statuses = match &rooms[..] {
            [] => decide::run(transaction, buckets, places, None, now).statuses,
            rooms => funded::run(transaction, rooms.iter().copied(), buckets, places, None, now).statuses,
        };
        let (verdict, mut standings) =
            (verdict_of(transaction.checks, transaction.refused, &statuses), Vec::new());
        for posting in transaction.postings {
            if posting.counts_for(verdict) {
                usage.post_with(wallets, posting, now);
            }
            if let Some((index, _, funding)) = funded.next_if(|(_, it, _)| std::ptr::eq(*it, posting)) {
                let (_, standing) = usage.standing(wallets, posting, funding, statuses[index].used, now);
                standings.push(Standing { room: rooms[standings.len()], ..standing });
            }
        }
        funded::restate(transaction, &standings, &mut statuses);
        statuses
    }

    /// Keeps three numbers until `expires_at`. They share the table's bound and its eviction with the buckets. What
    /// `is_expendable` is evicted before anything else, and of that, the lowest second number first.
    pub fn put(&self, id: BucketId, numbers: Packed, expires_at: Micros, is_expendable: bool, now: Micros) {
        let mut shard = self.shards[self.home(&id)].lock();
        if shard.put(id, numbers, expires_at, is_expendable) {
            self.weight.fetch_add(1, Relaxed);
            drop(shard);
            self.make_room(now);
        }
    }

    /// What `put` has kept, and its expiry rounded up to a millisecond.
    pub fn get(&self, id: &BucketId, now: Micros) -> Option<(Packed, Micros)> {
        self.shards[self.home(id)].lock().get(id, now)
    }

    pub fn forget(&self, bucket: &BucketId) {
        self.shrinking(&mut self.shards[self.home(bucket)].lock(), |shard| shard.forget(bucket));
    }

    /// Drops every bucket that has become fresh.
    pub async fn sweep(&self, now: Micros) {
        for shard in &self.shards {
            let mut next = Some(0);
            while let Some(from) = next {
                next = self.shrinking(&mut shard.lock(), |shard| shard.sweep(from, SWEEP_STEP, now));
                tokio::task::yield_now().await;
            }
        }
    }

    /// A number above zero.
    pub fn id(&self) -> u32 {
        self.id.load(Relaxed)
    }

    pub fn weight(&self) -> usize {
        self.weight.load(Relaxed)
    }

    fn home(&self, bucket: &BucketId) -> usize {
        self.hasher.hash_one(bucket) as usize % self.shards.len()
    }

    /// Evicts buckets until the table is within its capacity. The caller must hold no shard's lock.
    fn make_room(&self, now: Micros) {
        while self.weight() > self.capacity
            && let Some(Victim { shard, candidate }) = self.evictor.choose(&self.shards, now / 1000)
        {
            let had_count = self.shrinking(&mut shard.lock(), |shard| shard.evict(&candidate, now));
            self.metrics.evictions.add(had_count.into());
        }
    }

    fn shrinking<T>(&self, shard: &mut Shard, work: impl FnOnce(&mut Shard) -> T) -> T {
        let before = shard.weight();
        let result = work(shard);
        self.weight.fetch_sub(before - shard.weight(), Relaxed);
        result
    }
}
