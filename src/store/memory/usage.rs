//! The ledger in the embedded store: a bounded table under locks of its own. `redis/usage/rows.lua` is the same in Lua.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::algorithm::{Estimates, Micros, SECOND};
use crate::store::check::Transaction;
use crate::store::usage::{
    Carried, Cause, Funding, Loss, Losses, Meter, Part, Posting, Row, RowId, RowPage, RowRange, Series,
    Spent, Standing, Wallet, Window, position,
};
use crate::telemetry::Metrics;
use crate::throttle::Throttle;

/// A row weighs one, and one more for each such length of its descriptor.
const BYTES_PER_WEIGHT: usize = 128;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// The most rows that are removed under one lock.
const SWEEP_STEP: usize = 2048;

/// A row's series, position and id.
pub type RowKey = (Series, u64, RowId);

/// There is one for each client that has grants, which bounds them.
pub type Wallets = HashMap<Wallet, Spent>;

#[derive(Default)]
struct Page {
    rows: BTreeMap<RowKey, Row>,
    /// The ends of each descriptor's [movable](Window::MOVABLE_FROM) windows, in order.
    ends: HashMap<(Series, RowId), SmallVec<[u64; 2]>>,
}

pub struct UsageTable {
    pages: [Mutex<Page>; Part::PAGES as usize],
    /// Locked after a transaction's shards, and before any page.
    pub(super) wallets: Mutex<Wallets>,
    capacity: usize,
    weight: AtomicUsize,
    /// Set by every change, and cleared when the table is saved.
    pub(super) has_changed: AtomicBool,
    /// What each series got from a file in format 1, until the ledger has taken note.
    pub carried: Mutex<HashMap<Series, Carried>>,
    pub losses: Arc<Losses>,
    warnings: Throttle,
    metrics: Arc<Metrics>,
}

impl Page {
    fn row(&self, meter: &Meter, to: u64) -> Option<&Row> {
        self.rows.get(&key(meter.part.series, to, meter.row))
    }

    /// The window of the row that takes a posting at this instant. There may be no such row yet.
    fn window_for(&self, meter: &Meter, at: Micros) -> Window {
        let (mut window, second) = (meter.window_at(at), at / SECOND);
        let has_natural_row = self.row(meter, window.to).is_some_and(|row| row.window.from <= second);
        if has_natural_row || !window.is_movable() {
            return window;
        }
        for &to in self.ends.get(&(meter.part.series, meter.row)).into_iter().flatten() {
            if to <= second {
                window.from = window.from.max(to);
            } else if let Some(row) = self.row(meter, to) {
                if second < row.window.from {
                    window.to = window.to.min(row.window.from);
                // A much longer row is that of a limit whose window has been edited since.
                } else if to - second <= meter.length + meter.length / 8 {
                    return row.window;
                }
            }
        }
        window
    }
}

impl UsageTable {
    pub fn new(capacity: usize, metrics: Arc<Metrics>) -> Self {
        Self {
            pages: Default::default(),
            wallets: Mutex::default(),
            capacity,
            weight: AtomicUsize::new(0),
            has_changed: AtomicBool::new(false),
            carried: Mutex::default(),
            losses: Arc::default(),
            warnings: Throttle::every(WARNING_INTERVAL),
            metrics,
        }
    }

    pub fn post(&self, posting: &Posting, now: Micros) {
        match posting.meter.funding {
            Some(_) => self.post_with(&mut self.wallets.lock(), posting, now),
            None => self.post_with(&mut Wallets::new(), posting, now),
        }
    }

    /// The room of each funded check of a transaction. `in_bucket` gives what a check's bucket has counted.
    pub(super) fn rooms(
        &self,
        wallets: &Wallets,
        transaction: &Transaction,
        in_bucket: impl Fn(usize) -> u64,
        now: Micros,
    ) -> Vec<u64> {
        // What the earlier postings want of each row, and of each wallet.
        let (mut of_rows, mut of_wallets) = (HashMap::<RowKey, i64>::new(), HashMap::<_, i64>::new());
        let room = |(index, posting, funding): (usize, &Posting, &Funding)| {
            let (key, standing) = self.standing(wallets, posting, funding, in_bucket(index), now);
            let (wanted, left) = (of_rows.entry(key).or_default(), funding.allowance_left(standing.counted));
            let claimed = of_wallets.entry(posting.meter.wallet().ok_or(index)).or_default();
            let of_others = *claimed - (*wanted - left).max(0);
            *wanted += posting.amount.max(0);
            *claimed = of_others + (*wanted - left).max(0);
            funding.room(standing, of_others)
        };
        transaction.funded().map(room).collect()
    }

    /// Where a full table has no row, the bucket's count stands in, so that the client stays limited.
    pub(super) fn standing(
        &self,
        wallets: &Wallets,
        posting: &Posting,
        funding: &Funding,
        in_bucket: u64,
        now: Micros,
    ) -> (RowKey, Standing) {
        let meter = &*posting.meter;
        let page = self.pages[usize::from(meter.row.page())].lock();
        let to = page.window_for(meter, posting.at.unwrap_or(now)).to;
        let spent = meter.wallet().and_then(|wallet| wallets.get(&wallet)).copied().unwrap_or_default();
        let (mut used, mut split) =
            page.row(meter, to).map_or_else(Default::default, |it| (it.used, it.split));
        if self.is_full() && page.row(meter, to).is_none() && meter.wallet().is_none() {
            used = in_bucket.cast_signed();
            split.overage = in_bucket.saturating_sub(funding.allowance).cast_signed();
        }
        (key(meter.part.series, to, meter.row), funding.standing(used, split, spent))
    }

    pub(super) fn post_with(&self, wallets: &mut Wallets, posting: &Posting, now: Micros) {
        let (meter, at) = (&*posting.meter, posting.at.unwrap_or(now));
        let (series, id) = (meter.part.series, meter.row);
        let mut page = self.pages[usize::from(id.page())].lock();
        let window = page.window_for(meter, at);
        if page.row(meter, window.to).is_none() {
            // Grants bound the clients that have a wallet, and their credit must not go uncounted.
            if self.is_full() && meter.wallet().is_none() {
                return self.overflow(posting, at);
            }
            self.add(&mut page, series, Row::new(id, meter.descriptor.clone(), window));
        }
        let Some(row) = page.rows.get_mut(&key(series, window.to, id)) else { return };
        if let Some(funding) = &meter.funding {
            let mut no_wallet = Spent::default();
            let spent = meter.wallet().map_or(&mut no_wallet, |wallet| wallets.entry(wallet).or_default());
            funding.divide(posting.amount, row.used, &mut row.split, spent);
        }
        let is_latest = posting.at.is_none() || row.plan.is_empty();
        if posting.amount > 0 && is_latest && !meter.plan.is_empty() && row.plan != meter.plan {
            row.plan.clone_from(&meter.plan);
        }
        row.used = row.used.saturating_add(posting.amount).clamp(-Row::MAX_USED, Row::MAX_USED);
        if posting.held != 0 {
            row.estimates.change(Estimates::settled_at(at, posting.timeout), posting.held, now);
        }
        self.has_changed.store(true, Relaxed);
    }

    fn overflow(&self, posting: &Posting, at: Micros) {
        self.losses.note(Loss::at(posting.meter.part.series, Cause::TableFull, at));
        self.metrics.usage.table_full.add(posting.amount.max(0).unsigned_abs());
        if self.warnings.allows() {
            tracing::warn!(
                "the table of usage is full, so new clients are not recorded; raise WEIR_MEMORY_BUCKETS or lower \
                 WEIR_USAGE_RETENTION"
            );
        }
    }

    fn add(&self, page: &mut Page, series: Series, row: Row) {
        self.weight.fetch_add(weight(&row), Relaxed);
        if row.window.is_movable() {
            let ends = page.ends.entry((series, row.id)).or_default();
            ends.insert(ends.partition_point(|to| *to < row.window.to), row.window.to);
        }
        page.rows.insert(key(series, row.window.to, row.id), row);
    }

    /// Puts back a saved row, or adds to it. None is dropped for want of room: a smaller table must not cost a bill.
    pub(super) fn restore(&self, series: Series, row: Row) {
        let mut page = self.pages[usize::from(row.id.page())].lock();
        match page.rows.get_mut(&key(series, row.window.to, row.id)) {
            Some(known) => known.used = known.used.saturating_add(row.used),
            None => self.add(&mut page, series, row),
        }
    }

    pub fn read(&self, part: Part, range: RowRange) -> RowPage {
        let page = self.pages[usize::from(part.page)].lock();
        let (mut found, mut last) = (RowPage::default(), None);
        let rows = page.rows.range(keys(part.series, range.first..range.end));
        for (seen, (&(_, position, id), row)) in rows.enumerate() {
            if seen >= range.count && last.is_some_and(|last| last < position) {
                found.next = Some(position);
                break;
            }
            last = Some(position);
            found.rows.extend(range.id.is_none_or(|wanted| wanted == id).then(|| row.clone()));
        }
        found
    }

    /// Removes some of the rows at these positions, and gives their number.
    pub fn sweep(&self, part: Part, positions: Range<u64>) -> usize {
        let Page { rows, ends } = &mut *self.pages[usize::from(part.page)].lock();
        let removed =
            Vec::from_iter(rows.extract_if(keys(part.series, positions), |_, _| true).take(SWEEP_STEP));
        for (_, row) in &removed {
            self.weight.fetch_sub(weight(row), Relaxed);
            if let Entry::Occupied(mut own) = ends.entry((part.series, row.id)) {
                own.get_mut().retain(|to| *to != row.window.to);
                own.get().is_empty().then(|| own.remove());
            }
            self.has_changed.store(true, Relaxed);
        }
        removed.len()
    }

    /// Copies up to `count` rows of a page, from the first or from just past `after`.
    pub(super) fn copy(&self, page: u8, after: Option<RowKey>, count: usize) -> Vec<(RowKey, Row)> {
        let page = self.pages[usize::from(page)].lock();
        let rows = page.rows.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        rows.take(count).map(|(key, row)| (*key, row.clone())).collect()
    }

    fn is_full(&self) -> bool {
        self.weight.load(Relaxed) >= self.capacity
    }

    pub fn spent(&self, wallet: &Wallet) -> Spent {
        self.wallets.lock().get(wallet).copied().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.weight.load(Relaxed) == 0
    }
}

fn key(series: Series, to: u64, id: RowId) -> RowKey {
    (series, position(to, id), id)
}

fn keys(series: Series, positions: Range<u64>) -> Range<RowKey> {
    let edge = |position| (series, position, RowId([0; 16]));
    edge(positions.start)..edge(positions.end.max(positions.start))
}

fn weight(row: &Row) -> usize {
    1 + row.descriptor.len() / BYTES_PER_WEIGHT
}
