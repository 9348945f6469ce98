//! The bounded queues between requests and the publisher.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashMap};
use parking_lot::Mutex;

use super::claim::Occasion;
use super::event::Event;
use crate::algorithm::{Micros, SECOND};
use crate::telemetry::Metrics;

/// The most events in each queue.
const MAX_WAITING: usize = 10_000;
/// How soon a request raises again an occasion that found the queue full.
const RAISE_AGAIN_AFTER: Micros = 10 * SECOND;

/// An event that is published only if this node gets its claim.
pub(super) struct Raised {
    pub occasion: Occasion,
    pub event: Event,
}

pub struct Outbox {
    emitted: Mutex<VecDeque<Event>>,
    raised: Mutex<VecDeque<Raised>>,
    recent: Recent,
    metrics: Arc<Metrics>,
}

impl Outbox {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { emitted: Mutex::default(), raised: Mutex::default(), recent: Recent::default(), metrics }
    }

    /// Queues an event that no other request of the fleet will have. It never waits.
    pub fn emit(&self, event: Event) {
        self.push(&self.emitted, event);
    }

    /// Queues an event that many requests may have, of which one is published. `now` is on the store's clock.
    pub fn raise(&self, occasion: Occasion, now: Micros, event: impl FnOnce() -> Option<Event>) {
        self.recent.unless_remembered(&occasion, now, || {
            let is_queued = event().is_some_and(|event| self.push(&self.raised, Raised { occasion, event }));
            if is_queued { occasion.settled_until(now) } else { now + RAISE_AGAIN_AFTER }
        });
    }

    /// The oldest emitted events, up to `count`.
    pub fn take_emitted(&self, count: usize) -> Vec<Event> {
        take(&self.emitted, count)
    }

    pub(super) fn take_raised(&self, count: usize) -> Vec<Raised> {
        take(&self.raised, count)
    }

    pub(super) fn len(&self) -> usize {
        let emitted = self.emitted.lock().len();
        emitted + self.raised.lock().len()
    }

    fn push<T>(&self, queue: &Mutex<VecDeque<T>>, item: T) -> bool {
        let mut queue = queue.lock();
        let has_room = queue.len() < MAX_WAITING;
        if has_room {
            queue.push_back(item);
        } else {
            self.metrics.dropped_events.queue_full.inc();
        }
        has_room
    }
}

fn take<T>(queue: &Mutex<VecDeque<T>>, count: usize) -> Vec<T> {
    let mut queue = queue.lock();
    let count = count.min(queue.len());
    queue.drain(..count).collect()
}

const SHARDS: usize = 64;
/// With 64 shards, about 230,000 occasions in 4 MiB.
const MAX_IN_SHARD: usize = 3584;

/// The occasions that this node has raised of late. It only saves calls to the store, so it may forget.
struct Recent {
    /// By the keyed hash of an occasion, the instant from which it is raised again.
    shards: Box<[Mutex<HashMap<u64, Micros>>]>,
    hasher: DefaultHashBuilder,
}

impl Default for Recent {
    fn default() -> Self {
        Self {
            shards: (0..SHARDS).map(|_| Mutex::default()).collect(),
            hasher: DefaultHashBuilder::default(),
        }
    }
}

impl Recent {
    /// Calls `raise` unless the occasion is remembered at `now`, and remembers it until the instant that `raise` gives.
    fn unless_remembered(&self, occasion: &Occasion, now: Micros, raise: impl FnOnce() -> Micros) {
        let hash = self.hasher.hash_one(occasion);
        let mut shard = self.shards[hash as usize % SHARDS].lock();
        if shard.get(&hash).is_some_and(|until| now < *until) {
            return;
        }
        if shard.len() >= MAX_IN_SHARD {
            // A random eighth goes with the expired, so that a full shard is not searched for every new occasion.
            shard.retain(|_, until| now < *until && fastrand::u8(..8) > 0);
        }
        shard.insert(hash, raise());
    }
}
