//! One thread's handle on whichever store the service uses.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::answer::PendingAnswer;
use super::bucket_id::{BucketId, Tag};
use super::check::{Check, Transaction};
use super::error::StoreError;
use super::memory::MemoryStore;
use super::redis::{Batcher, ForeignCounters, ScriptRunner, UsageParts};
use super::usage::{Carried, Part, Posting, RowPage, RowRange, Series, Spent, Wallet};
use crate::clock::Clock;

/// How many calls on the ledger's parts are in flight at once, which hides the distance to Redis and delays requests
/// little.
pub const CALLS_AT_ONCE: usize = 8;
/// About half a millisecond of Redis's time.
const WALLETS_IN_CALL: usize = 500;
/// Format 1 was read under at least this many tenants' tags, which is the default of `shard_count`.
const FORMER_SHARD_COUNT: u16 = 256;

type RedisBatcher = Arc<Batcher<ScriptRunner>>;

#[derive(Clone)]
pub enum Store {
    Memory(Arc<MemoryStore>, Clock),
    Redis { main: RedisBatcher, per_second: Option<RedisBatcher> },
}

/// Where a check is sent. Checks with the same route can be one transaction. Every node takes from routes in the same
/// order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    /// The hash tag of the checks, or `None` where one script call can reach the keys of every tag.
    tag: Option<Tag>,
    /// False for the second Redis of `REDIS_PERSECOND`.
    on_main: bool,
}

impl Route {
    fn choose<'a>(self, main: &'a RedisBatcher, per_second: &'a Option<RedisBatcher>) -> &'a RedisBatcher {
        per_second.as_ref().filter(|_| !self.on_main).unwrap_or(main)
    }
}

impl Store {
    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Redis { .. })
    }

    pub fn route(&self, check: &Check) -> Route {
        let Self::Redis { main, per_second } = self else { return Route::default() };
        let per_second = per_second.as_ref().filter(|_| check.is_per_second());
        let tag = (!per_second.unwrap_or(main).transport().spans_tags()).then_some(check.tag);
        Route { tag, on_main: per_second.is_none() }
    }

    /// The recent round trip on a route, or zero if none is known.
    pub fn round_trip(&self, route: Route) -> Duration {
        match self {
            Self::Memory(..) => Duration::ZERO,
            Self::Redis { main, per_second } => route.choose(main, per_second).round_trip(route.tag),
        }
    }

    /// The counters that another service keeps in the main Redis.
    pub fn foreign_counters(&self) -> Option<&ForeignCounters> {
        match self {
            Self::Memory(..) => None,
            Self::Redis { main, .. } => Some(&main.transport().foreign_counters),
        }
    }

    /// Deletes buckets that have the tag and the route of `check`.
    pub async fn forget(
        &self,
        check: &Check,
        buckets: &[BucketId],
        deadline: Instant,
    ) -> Result<(), StoreError> {
        match self {
            Self::Memory(store, _) => buckets.iter().for_each(|bucket| store.forget(bucket)),
            Self::Redis { main, per_second } => {
                self.route(check)
                    .choose(main, per_second)
                    .transport()
                    .forget(check.tag, buckets, deadline)
                    .await?;
            }
        }
        Ok(())
    }

    /// Applies a transaction, whose answer comes by `deadline`. Its unconditional effects are still sent after
    /// the deadline, and after the answer is dropped.
    pub fn apply(&self, route: Route, transaction: &Transaction, deadline: Instant) -> PendingAnswer {
        match self {
            Self::Memory(store, clock) => PendingAnswer::Ready(store.apply(transaction, clock.now())),
            Self::Redis { main, per_second } => {
                route.choose(main, per_second).submit(route.tag, transaction, deadline)
            }
        }
    }
}

/// Where one part of the ledger is kept.
enum Keeper<'a> {
    Memory(&'a MemoryStore, &'a Clock),
    Redis(&'a UsageParts),
}

/// The ledger's parts.
impl Store {
    /// The parts in which a series may have rows, if its domain has had at most this `shard_count`.
    pub fn parts(&self, series: Series, domain: &str, shard_count: u16, is_per_second: bool) -> Vec<Part> {
        // The embedded store has one set of pages, whatever the tag.
        let (domain, shard_count, is_per_second) =
            if self.is_remote() { (domain, shard_count, is_per_second) } else { ("", 0, false) };
        let pages = |tag: Tag| {
            (0..if tag.shared { Part::PAGES } else { 1 }).map(move |page| Part {
                series,
                tag,
                page,
                is_per_second,
            })
        };
        Tag::all(domain.as_bytes(), shard_count).flat_map(pages).collect()
    }

    /// Applies a batch from the journal. It is safe to repeat under the same number.
    pub async fn post(&self, part: Part, batch: u64, postings: &[Posting]) -> Result<(), StoreError> {
        match self.keeper(part.is_per_second) {
            Keeper::Memory(store, clock) => {
                postings.iter().for_each(|posting| store.usage.post(posting, clock.now()))
            }
            Keeper::Redis(parts) => parts.post(part, batch, postings).await?,
        }
        Ok(())
    }

    /// Reads a page of rows. In Redis any read also opens the part's book, and finds out whether it has lost writes.
    pub async fn read_rows(&self, part: Part, range: RowRange) -> Result<RowPage, StoreError> {
        match self.keeper(part.is_per_second) {
            Keeper::Memory(store, _) => Ok(store.usage.read(part, range)),
            Keeper::Redis(parts) => parts.read(part, range).await,
        }
    }

    /// Removes some of the rows at these positions, and gives their number.
    pub async fn sweep_rows(&self, part: Part, positions: Range<u64>) -> Result<usize, StoreError> {
        match self.keeper(part.is_per_second) {
            Keeper::Memory(store, _) => Ok(store.usage.sweep(part, positions)),
            Keeper::Redis(parts) => parts.sweep(part, positions).await,
        }
    }

    /// What has been spent of each wallet, in their order. It takes fewest calls if they are sorted.
    pub async fn spent(&self, wallets: &[Wallet]) -> Result<Vec<Spent>, StoreError> {
        let home = |wallet: &Wallet| (wallet.place.tag, wallet.place.is_per_second);
        let some =
            wallets.chunk_by(|one, other| home(one) == home(other)).flat_map(|it| it.chunks(WALLETS_IN_CALL));
        let read = async |some: &[Wallet]| match self.keeper(some[0].place.is_per_second) {
            Keeper::Memory(store, _) => Ok(some.iter().map(|wallet| store.usage.spent(wallet)).collect()),
            Keeper::Redis(parts) => parts.spent(some[0].place.tag, some).await,
        };
        stream::iter(Vec::from_iter(some.map(read))).buffered(CALLS_AT_ONCE).try_concat().await
    }

    /// Carries a series over from format 1, and says what there was of it. The flag is set if any of that was news.
    pub async fn carry_over(
        &self,
        series: Series,
        domain: &str,
        shard_count: u16,
    ) -> Result<Option<(Carried, bool)>, StoreError> {
        let (main, per_second) = match self {
            Self::Memory(store, _) => {
                return Ok(store.usage.carried.lock().get(&series).map(|it| (*it, false)));
            }
            Self::Redis { main, per_second } => (main, per_second),
        };
        let mut calls = Vec::new();
        for batcher in [main].into_iter().chain(per_second) {
            for (shard_count, tag) in
                (0..=u16::MAX).zip(Tag::all(domain.as_bytes(), shard_count.max(FORMER_SHARD_COUNT)))
            {
                calls.push(async move {
                    let found = batcher.transport().usage.carry_over(series, tag).await?;
                    Ok::<_, StoreError>(
                        found.map(|(carried, has_news)| (Carried { shard_count, ..carried }, has_news)),
                    )
                });
            }
        }
        let found: Vec<_> = stream::iter(calls).buffer_unordered(CALLS_AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().reduce(|one, other| (one.0.and(Some(other.0)), one.1 || other.1)))
    }

    fn keeper(&self, is_per_second: bool) -> Keeper<'_> {
        match self {
            Self::Memory(store, clock) => Keeper::Memory(store, clock),
            Self::Redis { main, per_second } => {
                let route = Route { tag: None, on_main: !is_per_second };
                Keeper::Redis(&route.choose(main, per_second).transport().usage)
            }
        }
    }
}
