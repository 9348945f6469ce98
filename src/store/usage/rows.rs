//! What is read of the ledger.

use super::funding::{MAX_SUM, Split};
use super::posting::{RowId, Window};
use crate::algorithm::Estimates;

/// How many bits of a row's id are in its position. With the window's end they fill a double.
const ID_BITS: u32 = 20;

/// The order of rows in every part: by the window's end, and then by id. A few rows can share a position.
pub fn position(to: u64, id: RowId) -> u64 {
    let [first, second, third, ..] = id.0;
    first_position(to) + u64::from(u32::from_be_bytes([0, first, second, third]) >> (24 - ID_BITS))
}

/// No row of a window that ends at `to` or later is before this position.
pub fn first_position(to: u64) -> u64 {
    to.min(1 << 32) << ID_BITS
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub id: RowId,
    pub descriptor: String,
    pub window: Window,
    /// The sum of the postings. A refund that has overtaken its charge makes it negative.
    pub used: i64,
    pub estimates: Estimates,
    pub split: Split,
    /// The plan under which the latest request was served. It is empty if that is not known.
    pub plan: Box<str>,
}

impl Row {
    pub const MAX_USED: i64 = MAX_SUM;

    pub fn new(id: RowId, descriptor: String, window: Window) -> Self {
        let (estimates, split, plan) = Default::default();
        Self { id, descriptor, window, used: 0, estimates, split, plan }
    }

    pub fn position(&self) -> u64 {
        position(self.window.to, self.id)
    }

    /// Adds what another part has of this row. After a change of the billing day the two can begin at different times,
    /// and the sum must span both.
    pub fn add(&mut self, other: Self) {
        self.used = self.used.saturating_add(other.used);
        self.window.from = self.window.from.min(other.window.from);
        self.estimates.0.extend(other.estimates.0);
        self.split.credits = self.split.credits.saturating_add(other.split.credits);
        self.split.overage = self.split.overage.saturating_add(other.split.overage);
        self.plan = other.plan.max(std::mem::take(&mut self.plan));
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RowRange {
    pub first: u64,
    /// The position before which the range ends.
    pub end: u64,
    /// The page ends with the position that reaches this many rows.
    pub count: usize,
    /// The one descriptor that is wanted, if not all are.
    pub id: Option<RowId>,
}

#[derive(Debug, Default)]
pub struct RowPage {
    pub rows: Vec<Row>,
    /// Where the next page begins, if the range has more.
    pub next: Option<u64>,
}

/// What has been carried over from format 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Carried {
    /// The start of the first window and the end of the last.
    pub from: u64,
    pub to: u64,
    /// The length of the longest window, and the longest time for which one was to be kept, in seconds.
    pub longest: u64,
    pub retention: u64,
    /// The number of the last tenants' tag that had rows.
    pub shard_count: u16,
    pub is_per_second: bool,
}

impl Carried {
    /// Reads a window's name in format 1, `FROM-TO-NEXT_TO-KEPT_UNTIL`.
    pub fn window(name: &str) -> Option<(Window, Self)> {
        let numbers: Vec<u32> = name.split('-').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let [from, to, next_to, kept_until] = <[u32; 4]>::try_from(numbers).ok()?.map(u64::from);
        let longest = to.checked_sub(from)?.max(next_to.checked_sub(to)?);
        let retention = kept_until.saturating_sub(to);
        Some((
            Window { from, to, next_to },
            Self { from, to, longest, retention, shard_count: 0, is_per_second: longest == 1 },
        ))
    }

    pub fn and(self, other: Option<Self>) -> Self {
        let other = other.unwrap_or(self);
        Self {
            from: self.from.min(other.from),
            to: self.to.max(other.to),
            longest: self.longest.max(other.longest),
            retention: self.retention.max(other.retention),
            shard_count: self.shard_count.max(other.shard_count),
            is_per_second: self.is_per_second || other.is_per_second,
        }
    }
}
