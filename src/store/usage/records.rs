//! What both stores need to keep records of usage, and to list them.

use std::fmt;
use std::str::FromStr;

use crate::algorithm::{Micros, SECOND};
use crate::store::BucketId;

/// The records in one page of a list. Part of the stored format.
pub const PAGE_SIZE: usize = 128;

/// All usage under one limit's name in one domain. The digest is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

#[derive(Debug)]
pub struct Meter {
    /// The bucket, which is a fixed window's.
    pub bucket: BucketId,
    pub series: Series,
    /// The descriptor as text, with no control character.
    pub descriptor: String,
    /// The window's nominal length.
    pub length: Micros,
    /// For a calendar, the edges of the previous, the current and the next two windows by this node's clock. Else zeros.
    pub edges: [Micros; 5],
    /// How long after its window's end a record is kept.
    pub retention: Micros,
}

impl Meter {
    /// The window that a bucket which ends at `end` counts. `window_ending` in `usage/record.lua` is the same in Lua.
    pub fn window_ending(&self, end: Micros) -> Window {
        let neighbours = self.edges.windows(3).find(|edges| edges[1] == end);
        let (start, next_end) = neighbours
            .map_or((end.saturating_sub(self.length), end + self.length), |edges| (edges[0], edges[2]));
        let [from, to, next_to, kept_until] =
            [start, end, next_end, end + self.retention].map(|it| it / SECOND);
        Window { to, from, next_to, kept_until }
    }
}

/// What a record holds once its bucket has gone from `before` to `after`. It follows the change and not the count, so
/// a bucket that is reset takes nothing off the bill. It is never below the count, so it also has what was charged
/// before the limit was metered.
pub fn recorded_after(recorded: u64, before: u64, after: u64) -> u64 {
    recorded.saturating_add(after).saturating_sub(before).max(after)
}

/// All instants are Unix seconds. Clients with different billing days have different windows under one limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Window {
    /// The end, which comes first since it is what tells a bucket's windows apart.
    pub to: u64,
    pub from: u64,
    /// The end of the window after this one. Until then, this is the previous window.
    pub next_to: u64,
    pub kept_until: u64,
}

/// Which of a client's windows is meant, as seen from some instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Current,
    Previous,
}

impl Window {
    pub fn is(&self, period: Period, at: u64) -> bool {
        match period {
            Period::Current => (self.from..self.to).contains(&at),
            Period::Previous => (self.to..self.next_to).contains(&at),
        }
    }
}

/// The text names the window's list in Redis, so it is part of the stored format.
impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}-{}", self.from, self.to, self.next_to, self.kept_until)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it is not the name of a window")]
pub struct InvalidWindow;

impl FromStr for Window {
    type Err = InvalidWindow;

    fn from_str(text: &str) -> Result<Self, InvalidWindow> {
        let numbers: Option<Vec<u64>> = text.split('-').map(|number| number.parse().ok()).collect();
        match numbers.as_deref() {
            Some(&[from, to, next_to, kept_until]) => Ok(Self { to, from, next_to, kept_until }),
            _ => Err(InvalidWindow),
        }
    }
}

/// What is read of a list.
#[derive(Clone, Copy)]
pub enum Wanted {
    Page(u32),
    Record(BucketId),
}

/// One stored page, or one record of it.
#[derive(Default)]
pub struct RecordPage {
    /// Each record's descriptor and count.
    pub records: Vec<(String, u64)>,
    pub lost: u64,
}
