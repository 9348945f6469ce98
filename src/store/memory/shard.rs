//! The buckets under one lock: reading, writing, expiry and eviction.

use hashbrown::HashMap;

use super::slot::{Rank, Slot, Slots, UsedShare};
use crate::algorithm::{
    Algorithm, Bucket, BucketParams, Counter, Estimates, Micros, Packed, Penalty, SECOND, SlidingLog,
};
use crate::store::BucketId;
use crate::store::check::Form;
use crate::store::open_bucket::State;

/// How many random buckets one sample has.
const EVICTION_SAMPLE: usize = 16;

/// A bucket that takes this long to become fresh is kept across a crash.
const LASTING_FROM: Micros = 3600 * SECOND;

/// A bucket that could be evicted.
pub struct Candidate {
    id: BucketId,
    pub rank: Rank,
}

/// A bucket in the `.counts` file.
#[derive(prost::Message)]
pub struct SavedBucket {
    #[prost(bytes = "vec", tag = "1")]
    pub id: Vec<u8>,
    #[prost(uint64, tag = "2")]
    pub expires_at: Micros,
    /// How much of its limit is used, in 64ths.
    #[prost(uint32, tag = "3")]
    pub share: u32,
    /// The three numbers of a counter or a penalty.
    #[prost(uint64, repeated, tag = "4")]
    pub numbers: Vec<u64>,
    /// For each entry of a sliding log, when it leaves and its units.
    #[prost(uint64, repeated, tag = "5")]
    pub log: Vec<u64>,
    /// For each sum of estimates, when it counts as settled and its units.
    #[prost(uint64, repeated, tag = "6")]
    pub estimates: Vec<u64>,
    #[prost(bool, tag = "7")]
    pub is_short: bool,
}

#[derive(Default)]
pub struct Shard {
    /// Every bucket has a slot, for its expiry. A counter needs no more.
    slots: Slots,
    lists: HashMap<BucketId, State>,
    list_entries: usize,
}

impl Shard {
    pub fn weight(&self) -> usize {
        self.slots.len() + self.list_entries
    }

    /// Opens a bucket at `now`. A sliding log or a list of holders is moved out of the shard, so `close` must follow.
    pub fn open(&mut self, id: &BucketId, form: Form, now: Micros) -> State {
        let mut stored = [0; 3];
        if let Some(at) = self.slots.position(id) {
            if self.slots[at].has_expired(now) {
                self.remove(at);
            } else {
                stored = self.slots[at].counter();
            }
        }
        let params = match form {
            Form::Bucket(params) => params,
            Form::Penalty(params) => return State::Penalty(Penalty::open(stored, params, now)),
            Form::Estimates => {
                let stored = self.take_list(id).filter(|list| matches!(list, State::Estimates(_)));
                return stored.unwrap_or_else(|| State::Estimates(Estimates::default()));
            }
        };
        if let Some(counter) = Counter::open(stored, params, now) {
            return State::Counter(counter);
        }
        let mut list = self.take_list(id).unwrap_or_else(|| match params.algorithm {
            Algorithm::Concurrency => State::Holders(Box::default()),
            _ => State::Log(Box::default()),
        });
        match &mut list {
            State::Log(log) => log.open(params, now),
            State::Holders(holders) => holders.open(now),
            State::Counter(_) | State::Penalty(_) | State::Estimates(_) | State::Remote => {}
        }
        list
    }

    /// Puts back a bucket that `open` gave. `changed_as` is its form in the last check that changed it, if one did.
    pub fn close(&mut self, id: &BucketId, state: State, changed_as: Option<Form>, now: Micros) {
        if let (State::Penalty(penalty), Some(Form::Penalty(params))) = (&state, changed_as) {
            self.slots.put(
                Slot::new(*id, penalty.forgotten_at(params), UsedShare::ALL, penalty.pack()).lasting(true),
            );
        } else if let (State::Estimates(estimates), Some(_)) = (&state, changed_as) {
            if estimates.0.is_empty() {
                return self.forget(id);
            }
            self.slots.put(Slot::new(*id, estimates.end(), UsedShare::ALL, [0; 3]));
        } else if let Some(Form::Bucket(params)) = changed_as {
            let (counter, fresh_at) = match &state {
                State::Counter(counter) => match counter.pack() {
                    [_, 0, 0] => ([0; 3], 0),
                    packed => (packed, counter.fresh_at(params)),
                },
                State::Log(log) => ([0, log.used(), 0], log.fresh_at(params)),
                State::Holders(holders) => ([0, holders.used(), 0], holders.fresh_at()),
                State::Penalty(_) | State::Estimates(_) | State::Remote => return,
            };
            if fresh_at <= now {
                return self.forget(id);
            }
            let slot = Slot::new(*id, fresh_at, UsedShare::new(state.used(), params), counter);
            self.slots.put(slot.lasting(is_lasting(params, fresh_at - now)));
        }
        if state.entries() > 0 {
            self.list_entries += state.entries();
            self.lists.insert(*id, state);
        }
    }

    /// Moves the expiry of a token or leaky bucket that has refused, in case its rate has been lowered.
    /// `keep_until_refilled` in `redis/lua/counters.lua` does the same in Redis.
    pub fn keep_until_refilled(&mut self, id: &BucketId, counter: &Counter, params: &BucketParams) {
        let fresh_at = counter.fresh_at(params);
        if params.algorithm.has_burst()
            && fresh_at > 0
            && let Some(at) = self.slots.position(id)
        {
            let (old, share) = (&self.slots[at], UsedShare::new(counter.used(), params));
            self.slots.put(Slot::new(*id, fresh_at, share, old.counter()).lasting(old.is_lasting()));
        }
    }

    /// Says whether the id is new.
    pub fn put(&mut self, id: BucketId, numbers: Packed, expires_at: Micros, is_expendable: bool) -> bool {
        let before = self.slots.len();
        self.slots.put(Slot::new(
            id,
            expires_at,
            if is_expendable { UsedShare(0) } else { UsedShare::ALL },
            numbers,
        ));
        self.slots.len() > before
    }

    pub fn get(&self, id: &BucketId, now: Micros) -> Option<(Packed, Micros)> {
        let slot = &self.slots[self.slots.position(id)?];
        Some((slot.counter(), slot.expires() * 1000)).filter(|(_, expires_at)| now < *expires_at)
    }

    pub fn forget(&mut self, id: &BucketId) {
        if let Some(at) = self.slots.position(id) {
            self.remove(at);
        }
    }

    /// Looks at `count` buckets from position `at` and drops the expired. Returns the position to continue from, if
    /// any.
    pub fn sweep(&mut self, mut at: usize, count: usize, now: Micros) -> Option<usize> {
        for _ in 0..count {
            if at >= self.slots.len() {
                self.slots.release_spare_memory();
                return None;
            }
            if self.slots[at].has_expired(now) {
                self.remove(at);
            } else {
                at += 1;
            }
        }
        Some(at)
    }

    /// The nearest to fresh of a few random buckets, or `None` if the shard is empty.
    pub fn sample(&self, now_ms: u64) -> Option<Candidate> {
        let count = self.slots.len();
        let index = |n| if count <= EVICTION_SAMPLE { n } else { fastrand::usize(..count) };
        let slots = (0..count.min(EVICTION_SAMPLE)).map(|n| &self.slots[index(n)]);
        slots.map(|slot| Candidate { id: slot.id, rank: slot.rank(now_ms) }).min_by_key(|it| it.rank)
    }

    /// Drops the candidate, unless it has been charged since it was sampled. Returns whether a count was lost.
    pub fn evict(&mut self, candidate: &Candidate, now: Micros) -> bool {
        let at = self.slots.position(&candidate.id);
        let at = at.filter(|at| self.slots[*at].rank(now / 1000) <= candidate.rank);
        at.and_then(|at| self.remove(at)).is_some_and(|slot| !slot.has_expired(now))
    }

    /// Whether a lasting bucket has changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.slots.has_lasting_change)
    }

    /// Copies the `count` buckets before position `end`, or the lasting ones of them, and gives the position of the
    /// first. A removal moves the last slot forward, so a walk from the back may meet a bucket twice but misses none.
    /// Requests in flight are left out, since their releases are lost while the node is down.
    pub fn copy_before(&self, end: usize, count: usize, with_short: bool) -> (Vec<SavedBucket>, usize) {
        let end = end.min(self.slots.len());
        let start = end.saturating_sub(count);
        let saved = |slot: &Slot| SavedBucket {
            id: slot.id.0.into(),
            expires_at: slot.expires() * 1000,
            share: slot.share().0.into(),
            numbers: slot.counter().into(),
            log: match self.lists.get(&slot.id) {
                Some(State::Log(log)) => log.charges().flatten().collect(),
                _ => Vec::new(),
            },
            estimates: match self.lists.get(&slot.id) {
                Some(State::Estimates(estimates)) => estimates.0.concat(),
                _ => Vec::new(),
            },
            is_short: !slot.is_lasting(),
        };
        let is_kept = |slot: &&Slot| {
            slot.is_lasting() || (with_short && !matches!(self.lists.get(&slot.id), Some(State::Holders(_))))
        };
        ((start..end).map(|at| &self.slots[at]).filter(is_kept).map(saved).collect(), start)
    }

    /// Puts back a bucket that `copy_before` gave. `None` if it is not one.
    pub fn restore(&mut self, id: BucketId, saved: &SavedBucket) -> Option<()> {
        let (share, numbers) = (UsedShare(saved.share.try_into().ok()?), saved.numbers[..].try_into().ok()?);
        self.take_list(&id);
        self.slots.put(Slot::new(id, saved.expires_at, share, numbers).lasting(!saved.is_short));
        let list = match saved.estimates.as_chunks().0 {
            [] => State::Log(Box::new(SlidingLog::from_charges(saved.log.as_chunks().0))),
            sums => State::Estimates(Estimates(sums.into())),
        };
        self.close(&id, list, None, 0);
        Some(())
    }

    fn remove(&mut self, at: usize) -> Option<Slot> {
        let slot = self.slots.remove(at)?;
        self.take_list(&slot.id);
        Some(slot)
    }

    fn take_list(&mut self, id: &BucketId) -> Option<State> {
        self.lists.remove(id).inspect(|list| self.list_entries -= list.entries())
    }
}

/// Whether a bucket is kept across a crash. A token bucket's window can be short and its refill long.
fn is_lasting(params: &BucketParams, fresh_in: Micros) -> bool {
    params.window.max(fresh_in) >= LASTING_FROM && params.algorithm != Algorithm::Concurrency
}
