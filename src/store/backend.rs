//! One thread's handle on whichever store the service uses.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::answer::PendingAnswer;
use super::bucket_id::{BucketId, Tag};
use super::check::{Check, Transaction};
use super::error::StoreError;
use super::memory::MemoryStore;
use super::redis::{Batcher, ForeignCounters, ScriptRunner};
use crate::clock::Clock;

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
