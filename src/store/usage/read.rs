//! Reads a report of usage from either store, a few pages at a time.

use std::fmt;
use std::pin::pin;
use std::str::FromStr;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::records::{Period, RecordPage, Series, Wanted, Window};
use crate::algorithm::{Algorithm, BucketParams, SECOND};
use crate::store::memory::UsageTable;
use crate::store::redis::UsageLists;
use crate::store::{BucketId, Check, Store, StoreError, Tag, Transaction};

/// How many calls are in flight at once, which hides the distance to Redis and delays requests little.
const CALLS_AT_ONCE: usize = 8;

pub struct UsageQuery {
    pub series: Series,
    /// Every tag under which the series may have records, in the same order each time.
    pub tags: Vec<Tag>,
    /// The one bucket that is wanted, if not all are.
    pub bucket: Option<BucketId>,
    pub period: Period,
    /// The Unix second from which `period` is seen, if not the store's present.
    pub at: Option<u64>,
    pub cursor: Option<UsageCursor>,
    /// The report ends with the stored page that reaches this many rows.
    pub rows: usize,
    /// The time for each call to the store.
    pub timeout: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub struct UsageRow {
    pub descriptor: String,
    pub used: u64,
    pub window: Window,
}

#[derive(Debug, Default)]
pub struct UsagePage {
    pub rows: Vec<UsageRow>,
    /// At least this many records belong in `rows`, and the store has lost them or had no room for them.
    pub lost: u64,
    pub next: Option<UsageCursor>,
}

/// One page of one list. A report reads pages in this type's order, and a record never moves, so no row comes twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    /// The number of a part of the store: a hash tag in Redis, or a shard of the embedded table.
    part: u32,
    window: Window,
    page: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UsageCursor {
    /// The instant that the first page was about, so that a report which runs across a window's end stays in one period.
    at: u64,
    position: Position,
}

#[derive(Debug, thiserror::Error)]
#[error("it must be the `next` of an earlier answer")]
pub struct InvalidCursor;

impl fmt::Display for UsageCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Position { part, window, page } = self.position;
        write!(f, "{}.{part}.{window}.{page}", self.at)
    }
}

impl FromStr for UsageCursor {
    type Err = InvalidCursor;

    fn from_str(text: &str) -> Result<Self, InvalidCursor> {
        let parse = || {
            let [at, part, window, page] = Vec::from_iter(text.split('.')).try_into().ok()?;
            let position =
                Position { part: part.parse().ok()?, window: window.parse().ok()?, page: page.parse().ok()? };
            Some(Self { at: at.parse().ok()?, position })
        };
        parse().ok_or(InvalidCursor)
    }
}

/// A part of the store that has lists of its own.
#[derive(Clone, Copy)]
enum Part<'a> {
    Memory(&'a UsageTable, usize),
    Redis(&'a UsageLists, Tag),
}

impl Part<'_> {
    /// The windows that may be those of `period`, in order, each with its number of pages.
    async fn windows(self, query: &UsageQuery, at: u64) -> Result<Vec<(Window, u32)>, StoreError> {
        match self {
            Self::Memory(table, shard) => Ok(table.windows(shard, query.series, query.period, at)),
            Self::Redis(lists, tag) => {
                lists.windows(tag, query.series, query.period, at, query.timeout).await
            }
        }
    }

    async fn page(self, query: &UsageQuery, position: Position) -> Result<RecordPage, StoreError> {
        let Position { window, page, .. } = position;
        let wanted = query.bucket.map_or(Wanted::Page(page), Wanted::Record);
        match self {
            Self::Memory(table, shard) => Ok(table.read(shard, (query.series, window), wanted)),
            Self::Redis(lists, tag) => lists.read(tag, query.series, window, wanted, query.timeout).await,
        }
    }
}

impl Store {
    pub async fn read_usage(&self, query: &UsageQuery) -> Result<UsagePage, StoreError> {
        let now = self.unix_time(query).await?;
        let at = query.cursor.map(|cursor| cursor.at).or(query.at).unwrap_or(now);
        let start = query.cursor.map(|cursor| cursor.position).unwrap_or_default();
        let parts = self.usage_parts(&query.tags);

        let positions_in = |number: u32| {
            let part = parts[number as usize];
            async move {
                let mut windows = part.windows(query, at).await?;
                windows.retain(|(window, _)| window.is(query.period, at) && now < window.kept_until);
                let positions = windows.into_iter().flat_map(move |(window, pages)| {
                    let reads = if query.bucket.is_some() { 1 } else { pages };
                    (0..reads).map(move |page| Position { part: number, window, page })
                });
                Ok::<_, StoreError>(stream::iter(
                    positions.filter(move |position| *position >= start).map(Ok),
                ))
            }
        };
        let read = |position: Position| {
            let part = parts[position.part as usize];
            async move { Ok::<_, StoreError>((position, part.page(query, position).await?)) }
        };
        let positions =
            stream::iter(start.part..parts.len() as u32).map(positions_in).buffered(CALLS_AT_ONCE);
        let mut pages = pin!(positions.try_flatten().map_ok(read).try_buffered(CALLS_AT_ONCE));

        let mut report = UsagePage::default();
        while let Some((position, RecordPage { records, lost })) = pages.try_next().await? {
            if report.rows.len() >= query.rows {
                report.next = Some(UsageCursor { at, position });
                break;
            }
            // A record is at zero when all that it counted has been given back.
            let rows = records.into_iter().filter(|(_, used)| *used > 0);
            report.rows.extend(rows.map(|(descriptor, used)| UsageRow {
                descriptor,
                used,
                window: position.window,
            }));
            report.lost += lost;
        }
        Ok(report)
    }

    fn usage_parts(&self, tags: &[Tag]) -> Vec<Part<'_>> {
        match self {
            Self::Memory(store, _) => {
                (0..UsageTable::SHARDS).map(|shard| Part::Memory(&store.usage, shard)).collect()
            }
            Self::Redis { main, per_second } => {
                let lists = [main].into_iter().chain(per_second).map(|batcher| &batcher.transport().usage);
                lists.flat_map(|lists| tags.iter().map(move |tag| Part::Redis(lists, *tag))).collect()
            }
        }
    }

    /// The time on the store's clock, which ends the windows. By a node's clock that is ahead, a window that is still
    /// open could be billed as the previous one.
    async fn unix_time(&self, query: &UsageQuery) -> Result<u64, StoreError> {
        let Some(tag) = query.tags.first() else { return Ok(0) };
        let params = BucketParams::new(Algorithm::FixedWindow, 1, 60 * SECOND);
        let read = [Check { cost: 0, ..Check::new(BucketId([0; 16]), *tag, params) }];
        let answer =
            self.apply(self.route(&read[0]), &Transaction::unattended(&read), Instant::now() + query.timeout);
        let statuses = answer.await.map_err(|failure| failure.error)?;
        Ok(statuses.first().map_or(0, |status| status.time / SECOND))
    }
}
