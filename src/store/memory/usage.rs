//! Metered usage in the embedded store: the lists of `store/usage`, in a bounded table under locks of its own.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::algorithm::{Counter, Micros, SECOND};
use crate::store::open_bucket::{OpenBucket, State};
use crate::store::usage::{Meter, PAGE_SIZE, Period, RecordPage, Series, Wanted, Window, recorded_after};
use crate::store::{BucketId, Transaction};
use crate::telemetry::Metrics;
use crate::throttle::Throttle;

/// A record weighs one, and one more for each such length of its descriptor.
const BYTES_PER_WEIGHT: usize = 128;
const LIST_WEIGHT: usize = 4;
/// A full table still takes empty lists up to this weight, so that a report can say that it lacks records.
const ROOM_FOR_EMPTY_LISTS: usize = 100_000;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub type ListId = (Series, Window);

#[derive(Clone)]
pub struct Record {
    pub bucket: BucketId,
    pub descriptor: Box<str>,
    pub used: u64,
}

#[derive(Default)]
struct List {
    records: Vec<Record>,
    positions: HashMap<BucketId, u32>,
    /// The table had no room for some record of this list.
    has_gap: bool,
    weight: usize,
}

pub struct UsageTable {
    shards: Box<[Mutex<BTreeMap<ListId, List>>]>,
    capacity: usize,
    weight: AtomicUsize,
    /// Set by every change, and cleared when the table is saved.
    pub(super) has_changed: AtomicBool,
    /// Set when a record finds no room, and cleared when the log has said so.
    has_overflowed: AtomicBool,
    warnings: Throttle,
    metrics: Arc<Metrics>,
}

/// A metered bucket of a transaction, as it was before the transaction.
pub struct Reading<'a> {
    meter: &'a Meter,
    bucket: usize,
    count: u64,
}

/// Reads the metered ones of a transaction's open buckets. `bucket_of` gives each check's index in `buckets`.
pub fn readings<'a>(
    transaction: &Transaction<'a>,
    buckets: &[OpenBucket],
    bucket_of: &[usize],
) -> Vec<Reading<'a>> {
    let mut readings = Vec::<Reading>::new();
    for meter in transaction.meters {
        let check = transaction.checks.iter().position(|check| check.bucket == meter.bucket);
        let is_repeat =
            readings.iter().any(|it| (it.meter.bucket, it.meter.series) == (meter.bucket, meter.series));
        if let Some(bucket) = check.filter(|_| !is_repeat).map(|check| bucket_of[check]) {
            readings.push(Reading { meter, bucket, count: buckets[bucket].state.used() });
        }
    }
    readings
}

impl UsageTable {
    pub const SHARDS: usize = 64;

    pub fn new(capacity: usize, metrics: Arc<Metrics>) -> Self {
        let shards = (0..Self::SHARDS).map(|_| Mutex::default()).collect();
        Self {
            shards,
            capacity,
            weight: AtomicUsize::new(0),
            has_changed: AtomicBool::new(false),
            has_overflowed: AtomicBool::new(false),
            warnings: Throttle::every(WARNING_INTERVAL),
            metrics,
        }
    }

    /// Records what has become of the buckets since `readings`. The caller still holds their locks.
    pub fn record_changes(&self, readings: &[Reading], buckets: &[OpenBucket]) {
        for Reading { meter, bucket, count: before } in readings {
            if let State::Counter(Counter::Fixed(window)) = &buckets[*bucket].state
                && let [end, after, _] = window.pack()
                && after != *before
            {
                self.record(meter, end, *before, after);
            }
        }
    }

    fn record(&self, meter: &Meter, end: Micros, before: u64, after: u64) {
        let window = meter.window_ending(end);
        let mut lists = self.shard_of(&meter.bucket).lock();
        self.has_changed.store(true, Relaxed);
        // A change of the retention or of the billing day gives one window of a bucket a second list.
        for (_, list) in lists.range_mut(ending_within(meter.series, window.to..=window.to)) {
            if let Some(position) = list.positions.get(&meter.bucket) {
                let record = &mut list.records[*position as usize];
                record.used = recorded_after(record.used, before, after);
                return;
            }
        }
        let (id, weight) = ((meter.series, window), self.weight.load(Relaxed));
        if weight < self.capacity {
            let record =
                Record { bucket: meter.bucket, descriptor: meter.descriptor.as_str().into(), used: after };
            return self.add(self.list(&mut lists, id), record);
        }
        self.has_overflowed.store(true, Relaxed);
        self.metrics.usage.table_full.add(after.saturating_sub(before));
        if weight < self.capacity + ROOM_FOR_EMPTY_LISTS || lists.contains_key(&id) {
            self.list(&mut lists, id).has_gap = true;
        }
    }

    fn add(&self, list: &mut List, record: Record) {
        let weight = 1 + record.descriptor.len() / BYTES_PER_WEIGHT;
        self.weight.fetch_add(weight, Relaxed);
        list.weight += weight;
        list.positions.insert(record.bucket, list.records.len() as u32);
        list.records.push(record);
    }

    /// The list with this id, which is made if it is new.
    fn list<'a>(&self, lists: &'a mut BTreeMap<ListId, List>, id: ListId) -> &'a mut List {
        lists.entry(id).or_insert_with(|| {
            self.weight.fetch_add(LIST_WEIGHT, Relaxed);
            List { weight: LIST_WEIGHT, ..List::default() }
        })
    }

    /// The windows of `period` in one shard, in order, each with its number of pages.
    pub fn windows(&self, shard: usize, series: Series, period: Period, at: u64) -> Vec<(Window, u32)> {
        let ends = if period == Period::Previous { 0..=at } else { at..=u64::MAX };
        let lists = self.shards[shard].lock();
        let wanted =
            lists.range(ending_within(series, ends)).filter(|((_, window), _)| window.is(period, at));
        wanted
            .map(|((_, window), list)| (*window, list.records.len().div_ceil(PAGE_SIZE).max(1) as u32))
            .collect()
    }

    pub fn read(&self, shard: usize, id: ListId, wanted: Wanted) -> RecordPage {
        let (records, lost) = match wanted {
            Wanted::Page(page) => {
                let (records, has_gap) = self.copy_page(shard, id, page as usize);
                (records, (has_gap && page == 0).into())
            }
            Wanted::Record(bucket) => {
                let find = |list: &List| Some(list.records[*list.positions.get(&bucket)? as usize].clone());
                (Vec::from_iter(self.shards[shard].lock().get(&id).and_then(find)), 0)
            }
        };
        RecordPage { records: records.into_iter().map(|it| (it.descriptor.into(), it.used)).collect(), lost }
    }

    /// One page's records, and whether their list has a gap.
    pub(super) fn copy_page(&self, shard: usize, id: ListId, page: usize) -> (Vec<Record>, bool) {
        let lists = self.shards[shard].lock();
        let Some(list) = lists.get(&id) else { return (Vec::new(), false) };
        (list.records.chunks(PAGE_SIZE).nth(page).unwrap_or_default().to_vec(), list.has_gap)
    }

    pub(super) fn list_ids(&self, shard: usize) -> Vec<ListId> {
        self.shards[shard].lock().keys().copied().collect()
    }

    /// Puts back saved records. None is dropped for want of room: a smaller table must not cost a bill.
    pub(super) fn restore(&self, id: ListId, records: Vec<Record>, has_gap: bool) {
        if has_gap {
            self.list(&mut self.shards[0].lock(), id).has_gap = true;
        }
        for record in records {
            self.add(self.list(&mut self.shard_of(&record.bucket).lock(), id), record);
        }
    }

    /// Drops the lists whose time is over, and warns if the table has been full.
    pub async fn sweep(&self, now: Micros) {
        if self.has_overflowed.load(Relaxed) && self.warnings.allows() {
            self.has_overflowed.store(false, Relaxed);
            tracing::warn!(
                "the table of usage is full, so new clients are not recorded; raise WEIR_MEMORY_BUCKETS or lower \
                 WEIR_USAGE_RETENTION"
            );
        }
        for shard in &self.shards {
            // The lists are freed after the lock is released.
            let expired = Vec::from_iter(
                shard.lock().extract_if(.., |(_, window), _| window.kept_until <= now / SECOND),
            );
            if !expired.is_empty() {
                self.weight.fetch_sub(expired.iter().map(|(_, list)| list.weight).sum(), Relaxed);
                self.has_changed.store(true, Relaxed);
                tokio::task::yield_now().await;
            }
        }
    }

    fn shard_of(&self, bucket: &BucketId) -> &Mutex<BTreeMap<ListId, List>> {
        &self.shards[usize::from(bucket.0[0]) % Self::SHARDS]
    }
}

/// The ids of a series' lists whose windows end in this span.
fn ending_within(series: Series, ends: RangeInclusive<u64>) -> RangeInclusive<ListId> {
    let edge = |to, rest| (series, Window { to, from: rest, next_to: rest, kept_until: rest });
    edge(*ends.start(), 0)..=edge(*ends.end(), u64::MAX)
}
