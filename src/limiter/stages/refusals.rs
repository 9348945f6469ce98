//! The first stage: a bucket that the store has just found spent is refused without asking again, so that a flood does
//! not reach Redis. That happens while Redis is under pressure, and always if `LOCAL_CACHE_SIZE_IN_BYTES` is set.
//!
//! No refusal is kept for more than a second, so a refund or a reset on another node is noticed that much later at
//! most.

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use hashbrown::DefaultHashBuilder;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::algorithm::{Algorithm, Micros, SECOND};
use crate::clock::{Clock, micros};
use crate::limiter::applied::{AppliedLimit, CheckOutcome, is_named_once};
use crate::store::{BucketId, BucketStatus, Check, Effect, Pressure, Reporting, Role};
use crate::telemetry::{LocalCacheStats, Metrics};

/// The largest cache. It has more slots than any one node refuses distinct clients in a second.
const MAX_SLOTS: usize = 1 << 17;
/// The size of a cache that is used only under pressure.
const DEFAULT_SLOTS: usize = 1 << 14;
const LIFETIME: Micros = SECOND;
/// Under pressure, one request goes to the store at this age to renew the refusal. Otherwise it would lapse, and
/// the whole flood would go there for a round trip.
const RENEWAL_AGE: Micros = LIFETIME / 2;

/// What this stage has done with a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recalled {
    Nothing,
    /// The request is refused. Those of its other limits that are not remembered are still read, for their statuses.
    Refusal,
    /// The request is refused, and must not wait for Redis at all.
    RefusalUnderPressure,
}

/// What the store last said of a bucket: a refusal, or the status of a *bystander*, which is a limit that had room in
/// a refused request.
struct Entry {
    check: Check,
    status: BucketStatus,
    since: Instant,
    /// The same time in Unix seconds, for the metrics.
    written_at: i64,
    /// The summed costs of the requests that have been let through to the store since the entry was written.
    let_through: u64,
    is_renewing: bool,
}

impl Entry {
    fn new(check: &Check, status: BucketStatus) -> Self {
        Self {
            check: *check,
            status,
            since: Instant::now(),
            written_at: 0,
            let_through: 0,
            is_renewing: false,
        }
    }

    fn is_about(&self, check: &Check) -> bool {
        subject(&self.check) == subject(check)
    }

    /// Whether the entry is a refusal that may be given again. A cost that may be a report must reach the store, unless
    /// the store has just found that none is expected.
    fn refuses(&self, check: &Check) -> bool {
        !self.status.fits
            && (check.reporting != Reporting::MayBeReport || self.check.reporting == check.reporting)
    }

    /// The entry's age, if it is live and about this check's bucket. An edit of the rate or the size may make room.
    fn age_for(&self, check: &Check) -> Option<Micros> {
        let amounts = |check: &Check| (check.params.rate, check.params.size);
        let is_same = self.is_about(check) && amounts(&self.check) == amounts(check);
        is_same.then(|| micros(self.since.elapsed())).filter(|age| *age < LIFETIME)
    }

    /// The most room that the bucket can have gained since the refusal, counted from when its cost first fits.
    fn room_after(&self, age: Micros) -> u64 {
        let Some(draining_for) = self.status.retry_in.and_then(|wait| age.checked_sub(wait)) else {
            return 0;
        };
        let params = &self.check.params;
        if matches!(params.algorithm, Algorithm::FixedWindow | Algorithm::SlidingLog) {
            return params.size;
        }
        let drained = u128::from(draining_for) * u128::from(params.rate) / u128::from(params.window);
        u64::try_from(drained).unwrap_or(u64::MAX).saturating_add(self.check.cost.max(1))
    }
}

/// A fixed table of recent refusals. Each bucket maps to one slot, and the latest refusal replaces what is there.
pub struct Refusals {
    /// `LOCAL_CACHE_SIZE_IN_BYTES` asks for refusals from memory even with no pressure.
    is_always_on: bool,
    pressure: Arc<Pressure>,
    slot_count: usize,
    /// The table, which is allocated at the first refusal.
    slots: OnceLock<Box<[Mutex<Option<Entry>>]>>,
    hasher: DefaultHashBuilder,
    /// The cache's metrics. They leave out bystanders, and are whole and exported only if the cache is always on.
    stats: Arc<LocalCacheStats>,
}

impl Refusals {
    pub fn new(bytes: usize, pressure: Arc<Pressure>, metrics: &Metrics) -> Self {
        let asked = bytes.div_ceil(size_of::<Mutex<Option<Entry>>>()).min(MAX_SLOTS);
        Self {
            is_always_on: asked > 0,
            pressure,
            slot_count: if asked > 0 { asked } else { DEFAULT_SLOTS },
            slots: OnceLock::new(),
            hasher: DefaultHashBuilder::default(),
            stats: if asked > 0 {
                Arc::clone(metrics.local_cache.get_or_init(Arc::default))
            } else {
                Arc::default()
            },
        }
    }

    #[inline]
    pub fn recall(&self, limits: &mut [AppliedLimit]) -> Recalled {
        let level = self.pressure.level();
        let is_under_pressure = level > 0.0 && fastrand::f32() < level;
        if !is_under_pressure && !self.is_always_on {
            return Recalled::Nothing;
        }

        let is_open = |applied: &&mut AppliedLimit| matches!(applied.outcome, CheckOutcome::Unchecked);
        let mut is_refused = false;
        for AppliedLimit { check, outcome, .. } in limits.iter_mut().filter(is_open) {
            if let Some(status) = self.recall_refusal(check, is_under_pressure) {
                *outcome = CheckOutcome::Remembered(status);
                is_refused = true;
            }
        }
        if !is_refused {
            return Recalled::Nothing;
        }
        for AppliedLimit { check, outcome, .. } in limits.iter_mut().filter(is_open) {
            if let Some(status) = self.recall_bystander(check) {
                *outcome = CheckOutcome::Remembered(status);
            }
        }
        if is_under_pressure { Recalled::RefusalUnderPressure } else { Recalled::Refusal }
    }

    /// Remembers what the store said of a refused request, and forgets the refusals that a refund may have ended.
    #[inline]
    pub fn learn(&self, limits: &[AppliedLimit], is_refused: bool) {
        for applied @ AppliedLimit { check, outcome, .. } in limits {
            match outcome {
                _ if check.effect == Effect::Refund => self.forget(check),
                // A refusal from memory starts no penalty, so that of a look must not stand for the next attempt.
                _ if applied.is_look() => {}
                // A bucket that a request names twice may have room for a request that names it once.
                CheckOutcome::Stored(status) if !status.fits && is_named_once(limits, check) => {
                    self.remember(check, *status);
                }
                // A pool and a client's share of it are judged together, so neither may be answered without the other.
                CheckOutcome::Stored(status) if status.fits && self.is_always_on && check.share.is_none() => {
                    self.remember_bystander(check, *status, is_refused);
                }
                _ => {}
            }
        }
        if self.pressure.level() > 0.0 {
            let is_uncharged = |it: &&AppliedLimit| {
                it.outcome.status().is_none_or(|status| status.fits && status.taken == 0)
            };
            limits.iter().filter(is_uncharged).for_each(|applied| self.release(&applied.check));
        }
    }

    /// The refusal of this check, if one is remembered and still holds.
    pub fn recall_refusal(&self, check: &Check, is_under_pressure: bool) -> Option<BucketStatus> {
        let refusal = match is_cacheable(check) {
            true if is_under_pressure => self.recall_under_pressure(check),
            true => self.recall_exactly(check),
            false => None,
        };
        if refusal.is_some() { &self.stats.hits } else { &self.stats.misses }.inc();
        refusal
    }

    /// Recalls a refusal of exactly this cost, until the time at which the cost would fit.
    fn recall_exactly(&self, check: &Check) -> Option<BucketStatus> {
        // When a leaky bucket next admits a call depends on that call's deadline.
        let mut slot = self.slot(check).filter(|_| check.params.algorithm != Algorithm::LeakyBucket)?.lock();
        let is_same = |entry: &&Entry| entry.is_about(check) && entry.check.cost == check.cost;
        let entry = slot.as_ref().filter(is_same).filter(|entry| entry.refuses(check))?;
        let Some(age) = entry.age_for(check).filter(|age| entry.room_after(*age) == 0) else {
            self.stats.expired.inc();
            self.take_refusal(&mut slot);
            return None;
        };
        Some(entry.status.aged(age))
    }

    /// Recalls a refusal of this cost or a smaller one. Once the bucket may have room again, as many requests as can
    /// fit go to the store, and the rest are still refused. So a flood on a bucket that refills all the time is
    /// stopped too.
    fn recall_under_pressure(&self, check: &Check) -> Option<BucketStatus> {
        let need = check.cost.max(1);
        let mut slot = self.slot(check)?.lock();
        let entry = slot.as_mut().filter(|entry| entry.refuses(check) && entry.check.cost <= need)?;
        let age = entry.age_for(check)?;
        if entry.let_through + need <= entry.room_after(age) {
            entry.let_through += need;
            return None;
        }
        let renews = age >= RENEWAL_AGE && !std::mem::replace(&mut entry.is_renewing, true);
        (!renews).then(|| entry.status.aged(age))
    }

    /// The status that a limit with room had when a request with it was last refused.
    fn recall_bystander(&self, check: &Check) -> Option<BucketStatus> {
        let slot = self.slot(check).filter(|_| !check.is_unconditional())?.lock();
        let entry = slot
            .as_ref()
            .filter(|entry| entry.status.fits && check.cost.max(1) <= entry.status.remaining())?;
        Some(entry.status.aged(entry.age_for(check)?))
    }

    /// Undoes the letting through of a request that was then not charged, so that another can have its room.
    fn release(&self, check: &Check) {
        let Some(mut slot) = self.slot(check).map(Mutex::lock) else { return };
        if let Some(entry) = slot.as_mut().filter(|entry| entry.is_about(check)) {
            entry.let_through = entry.let_through.saturating_sub(check.cost.max(1));
        }
    }

    fn remember(&self, check: &Check, mut refusal: BucketStatus) {
        let has_room = |status: &BucketStatus| check.cost.max(1) <= status.remaining();
        if let Some(share) = refusal.share {
            // A fair pool that is full is not kept, since heavy clients would use up the few requests that are let
            // through to it. Where it had room, the client's share is kept as a bucket that is full.
            if !has_room(&refusal) {
                return;
            }
            refusal =
                BucketStatus { used: share.used, size: share.used, retry_in: share.retry_in, ..refusal };
        }
        // A leaky bucket with room has refused a call for its deadline, and the next call may have a longer one.
        if is_cacheable(check) && !has_room(&refusal) && !refusal.is_report {
            self.slots.get_or_init(|| (0..self.slot_count).map(|_| Mutex::default()).collect());
            self.replace(check, Some(refusal), |_| true);
        }
    }

    /// Keeps the status of a limit that had room in a refused request, though in no live refusal's slot. An admitted
    /// request only keeps such a status current.
    fn remember_bystander(&self, check: &Check, status: BucketStatus, is_refused: bool) {
        let is_live_refusal = |entry: &Entry| !entry.status.fits && entry.age_for(&entry.check).is_some();
        self.replace(check, Some(status), |entry| match is_refused {
            true => !entry.is_some_and(is_live_refusal),
            false => entry.is_some_and(|entry| entry.status.fits && entry.is_about(check)),
        });
    }

    pub fn forget(&self, check: &Check) {
        self.replace(check, None, |entry| entry.is_some_and(|entry| entry.is_about(check)));
    }

    fn replace(
        &self,
        check: &Check,
        status: Option<BucketStatus>,
        may_replace: impl FnOnce(Option<&Entry>) -> bool,
    ) {
        let Some(mut slot) = self.slot(check).map(Mutex::lock) else { return };
        if !may_replace(slot.as_ref()) {
            return;
        }
        let old_refusal = if self.is_always_on { self.take_refusal(&mut slot) } else { None };
        *slot = status.map(|status| Entry::new(check, BucketStatus { taken: 0, delay: 0, ..status }));
        if let Some(refusal) = slot.as_mut().filter(|entry| self.is_always_on && !entry.status.fits) {
            refusal.written_at = (Clock::default().now() / SECOND).cast_signed();
            self.stats.entry_added(refusal.written_at);
            match old_refusal {
                Some(old) if old.is_about(check) => self.stats.overwritten.inc(),
                Some(_) => self.stats.evicted.inc(),
                None => {}
            }
        }
    }

    /// Empties the slot, and gives its entry if that was a refusal.
    fn take_refusal(&self, slot: &mut Option<Entry>) -> Option<Entry> {
        slot.take()
            .filter(|entry| !entry.status.fits)
            .inspect(|entry| self.stats.entry_removed(entry.written_at))
    }

    fn slot(&self, check: &Check) -> Option<&Mutex<Option<Entry>>> {
        Some(&self.slots.get()?[self.hasher.hash_one(subject(check)) as usize % self.slot_count])
    }
}

/// The bucket by which a check is remembered.
fn subject(check: &Check) -> BucketId {
    check.share.map_or(check.bucket, |share| share.bucket)
}

/// Whether a refusal of this check holds until a known time, and skipping its charge changes no verdict.
fn is_cacheable(check: &Check) -> bool {
    check.role == Role::Enforced
        && check.effect != Effect::Refund
        && match check.params.algorithm {
            // Skipping a charge is harmless here: the window is spent already, and any debt ends with it.
            Algorithm::FixedWindow => true,
            // A release on any node can make room at any time.
            Algorithm::Concurrency => false,
            _ => check.effect == Effect::IfAdmitted || check.cost == 0,
        }
}
