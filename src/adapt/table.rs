//! This node's view of the adaptive pools: what requests read, and where they leave their counts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::record::Standing;
use super::tally::{AdaptivePool, MAX_POOLS, Tally};
use crate::store::BucketId;

#[derive(Default)]
pub struct PoolTable {
    /// Whether any rule in force has `adapt`. If none has, the store is left alone.
    is_wanted: AtomicBool,
    /// The amounts that differ from their rule's.
    amounts: ArcSwap<HashMap<BucketId, u64>>,
    tallies: Mutex<HashMap<BucketId, (AdaptivePool, Tally)>>,
    /// The counts that found `tallies` full.
    overflow: AtomicU64,
}

impl PoolTable {
    pub fn set_wanted(&self, is_wanted: bool) {
        self.is_wanted.store(is_wanted, Relaxed);
    }

    /// The fleet's amount for a pool, if it has lowered or pinned it.
    pub fn amount(&self, bucket: &BucketId) -> Option<u64> {
        self.amounts.load().get(bucket).copied()
    }

    /// Lets `count` add to a pool's tally. `describe` is called only for the first count since the last sync.
    pub fn count(
        &self,
        bucket: BucketId,
        describe: impl FnOnce() -> AdaptivePool,
        count: impl FnOnce(&mut Tally),
    ) {
        let mut tallies = self.tallies.lock();
        if tallies.len() < MAX_POOLS || tallies.contains_key(&bucket) {
            count(&mut tallies.entry(bucket).or_insert_with(|| (describe(), Tally::default())).1);
        } else {
            self.overflow.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.is_wanted.load(Relaxed)
    }

    pub(super) fn take_tallies(&self) -> Vec<(AdaptivePool, Tally)> {
        self.tallies.lock().drain().map(|(_, tally)| tally).collect()
    }

    pub(super) fn take_overflow(&self) -> u64 {
        self.overflow.swap(0, Relaxed)
    }

    pub(super) fn install(&self, standings: &[Standing]) {
        let amounts = standings.iter().filter_map(|it| Some((BucketId(it.pool.bucket), it.amount?)));
        self.amounts.store(Arc::new(amounts.collect()));
    }
}
