//! What a request adds to the ledger, and where.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::funding::{Funding, Place, Wallet};
use crate::algorithm::{Micros, SECOND};
use crate::store::bucket_id::{BucketId, Tag};

/// All usage under one limit's name in one domain. The digest is part of the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Series(pub u64);

impl Series {
    pub fn new(domain: &str, limit: &str) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&(domain.len() as u64).to_le_bytes());
        hasher.update(domain.as_bytes()).update(limit.as_bytes());
        let hash = hasher.finalize();
        Self(u64::from_be_bytes(std::array::from_fn(|index| hash.as_bytes()[index])))
    }
}

/// A digest of a descriptor's text, which is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId(pub [u8; 16]);

impl RowId {
    pub fn new(descriptor: &str) -> Self {
        let hash = blake3::hash(descriptor.as_bytes());
        Self(std::array::from_fn(|index| hash.as_bytes()[index]))
    }

    /// The row's page, where a tag has several.
    pub fn page(self) -> u8 {
        self.0[15] % Part::PAGES
    }
}

/// The rows of one series that are stored together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Part {
    pub series: Series,
    pub tag: Tag,
    pub page: u8,
    /// The rows are in the second Redis of `REDIS_PERSECOND`, if there is one.
    pub is_per_second: bool,
}

impl Part {
    /// The pages of a domain's own tag, which keep its keys small. Tenants' tags are many already, and have one each.
    pub const PAGES: u8 = 16;

    pub fn new(series: Series, tag: Tag, row: RowId, length: Micros) -> Self {
        Self { series, tag, page: if tag.shared { row.page() } else { 0 }, is_per_second: length == SECOND }
    }
}

/// A row's period, in Unix seconds. Clients with different billing days have different windows under one limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub from: u64,
    pub to: u64,
    /// The end of the window after this one. Until then, this is the previous window.
    pub next_to: u64,
}

impl Window {
    /// A billing day can move the edges of windows this long. So the ends of each descriptor's rows are listed.
    /// A row takes all postings from its start to its end, and a new one is cut to fit between its neighbours.
    pub const MOVABLE_FROM: u64 = 28 * 86_400;

    pub fn is_movable(&self) -> bool {
        self.next_to.saturating_sub(self.to) >= Self::MOVABLE_FROM
    }
}

/// The rows of one descriptor under one metered limit.
#[derive(Clone, Debug)]
pub struct Meter {
    pub part: Part,
    pub row: RowId,
    /// The descriptor as text, with no control character.
    pub descriptor: String,
    /// The window's nominal length in seconds, which is above zero.
    pub length: u64,
    /// For a calendar, the edges of a few windows in a row, in Unix seconds. The store's clock chooses among them.
    pub edges: Vec<u64>,
    /// The client's plan, of at most 128 bytes. If it is empty, the row keeps the one that it has.
    pub plan: Box<str>,
    /// Set under `credits` or `overage`.
    pub funding: Option<Funding>,
}

impl Meter {
    pub fn new(series: Series, tag: Tag, descriptor: String, length: Micros, edges: Vec<u64>) -> Self {
        let row = RowId::new(&descriptor);
        Self {
            part: Part::new(series, tag, row, length),
            row,
            descriptor,
            length: (length / SECOND).max(1),
            edges,
            plan: Box::default(),
            funding: None,
        }
    }

    /// The wallet that pays, if the client has ever been granted credits.
    pub fn wallet(&self) -> Option<Wallet> {
        let (Funding { wallet, credit, .. }, Part { tag, is_per_second, .. }) = (self.funding?, self.part);
        Some(Wallet { id: wallet?, place: Place { tag, is_per_second, since: credit?.since } })
    }

    /// The window that holds this instant. `window_at` in `redis/usage/rows.lua` is the same in Lua.
    pub fn window_at(&self, instant: Micros) -> Window {
        let (second, length) = (instant / SECOND, self.length);
        let nominal = [0, 1, 2].map(|windows| second - second % length + windows * length);
        let holding = self.edges.array_windows().find(|[from, to, _]| (*from..*to).contains(&second));
        let [from, to, next_to] = holding.copied().unwrap_or(nominal);
        Window { from, to, next_to }
    }
}

/// Which requests a posting counts for. The script knows these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Served = 0,
    /// Also a refused one whose costs turn out to be a report.
    ServedOrReport = 1,
    Always = 2,
    /// The posting only says how its check is funded.
    Never = 3,
}

#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    pub is_served: bool,
    pub is_report: bool,
}

#[derive(Clone, Debug)]
pub struct Posting {
    pub meter: Arc<Meter>,
    /// The bucket of the metered limit.
    pub bucket: BucketId,
    pub when: When,
    pub amount: i64,
    /// What is added to the row's estimates.
    pub held: i64,
    /// How long after `at` those count as settled.
    pub timeout: Micros,
    /// When the request was served, if not now. That chooses the row.
    pub at: Option<Micros>,
}

impl Posting {
    pub fn counts_for(&self, verdict: Verdict) -> bool {
        match self.when {
            When::Served => verdict.is_served,
            When::ServedOrReport => verdict.is_served || verdict.is_report,
            When::Always => true,
            When::Never => false,
        }
    }

    /// The posting that undoes this one.
    pub fn reversed(&self) -> Self {
        Self { amount: -self.amount, held: -self.held, ..self.clone() }
    }
}
