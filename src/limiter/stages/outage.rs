//! The stage that answers when the store has not. Whoever this node knows to be spent or locked out stays refused, and
//! each other limit follows its `on_store_failure`.
//!
//! What the node knows lies in its embedded table, beside the buckets of `local`, and shares their bound.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::algorithm::{Algorithm, BucketParams, Micros, SECOND};
use crate::clock::Clock;
use crate::limiter::applied::{AppliedLimit, CheckOutcome, checks_at, may_charge};
use crate::limiter::deadlines::Deadlines;
use crate::rules::{Charge, FailurePolicy};
use crate::store::{
    BucketId, BucketStatus, Check, Effect, Guard, MemoryStore, PenaltyStatus, Sibling, Transaction,
};

/// A `local` bucket with a window this long starts from what the node last saw. Keeping that costs each request a
/// write, and a shorter bucket that starts afresh forgives little.
const LONG_WINDOW: Micros = 3600 * SECOND;

pub struct Outage {
    memory: Arc<MemoryStore>,
    clock: Clock,
    /// `WEIR_NODES`, which replaces `node_count`.
    nodes: Option<u32>,
    /// The number of live nodes, or zero until they have been counted.
    node_count: Arc<AtomicU32>,
    /// Held while a local bucket is raised to what was last seen, so that two threads do not both add the difference.
    raising: Mutex<()>,
}

/// What the store last said of a bucket. The instants are on this node's clock.
struct LastSeen {
    used: u64,
    seen_at: Micros,
    /// Until then nothing drains, as far as the node knows.
    holds_until: Micros,
    fresh_at: Micros,
}

impl LastSeen {
    /// The units in use at `now`. That is exact for a fixed window and for a bucket that refills. A sliding window or
    /// a log is taken to drain evenly once it has begun to.
    fn used_at(&self, now: Micros) -> u64 {
        if now < self.holds_until {
            return self.used;
        }
        let left = u128::from(self.used) * u128::from(self.fresh_at.saturating_sub(now));
        (left.div_ceil((self.fresh_at - self.seen_at).into()) as u64).min(self.used)
    }

    /// When no more than `target` units are in use, which is fewer than `used`.
    fn drained_at(&self, target: u64) -> Micros {
        let last_part = u128::from(target) * u128::from(self.fresh_at - self.seen_at) / u128::from(self.used);
        (self.fresh_at - last_part as Micros).max(self.holds_until)
    }
}

impl Outage {
    pub fn new(
        memory: Arc<MemoryStore>,
        clock: Clock,
        nodes: Option<u32>,
        node_count: Arc<AtomicU32>,
    ) -> Self {
        Self { memory, clock, nodes, node_count, raising: Mutex::default() }
    }

    /// The number of nodes among which `on_store_failure: local` divides a limit.
    pub fn live_nodes(&self) -> u32 {
        self.nodes.unwrap_or_else(|| self.node_count.load(Relaxed).max(1))
    }

    /// Keeps what an outage will need of the store's answers. It also releases each holder in this node's local
    /// buckets, since a request that `local` admitted may end after the outage.
    #[inline]
    pub fn learn(&self, limits: &[AppliedLimit]) {
        for applied @ AppliedLimit { check, outcome, .. } in limits {
            let CheckOutcome::Stored(status) = outcome else { continue };
            if let Some(guard) = &check.guard {
                self.learn_penalty(guard, status);
            }
            let BucketParams { algorithm, window, .. } = check.params;
            let is_local = || applied.limit.failure_policy() == FailurePolicy::Local;
            if algorithm == Algorithm::Concurrency {
                // A release on any node can make room at any time, so there is nothing to know.
                if check.effect == Effect::Refund && is_local() {
                    self.apply_locally(check);
                }
            } else if window <= SECOND && status.fresh_in <= SECOND {
                // Such a bucket is fresh again within a second, so it is not worth a write.
            } else if status.remaining() < check.cost.max(1) || (window >= LONG_WINDOW && is_local()) {
                self.learn_bucket(check, status);
            } else if self.memory.weight() > 0 {
                self.memory.forget(&check.bucket.sibling(Sibling::LastSeen));
            }
        }
    }

    fn learn_bucket(&self, check: &Check, status: &BucketStatus) {
        let (id, now) = (check.bucket.sibling(Sibling::LastSeen), self.clock.now());
        if status.used == 0 || status.fresh_in == 0 {
            return self.memory.forget(&id);
        }
        let holds_for = match check.params.algorithm {
            Algorithm::FixedWindow => status.fresh_in,
            Algorithm::TokenBucket | Algorithm::LeakyBucket => 0,
            _ if status.fits => status.more_in,
            _ => status.retry_in.unwrap_or(0).min(status.fresh_in),
        };
        // A flood of new names must push out neither those who are refused nor the local buckets.
        let has_room = check.cost.max(1) <= status.remaining();
        self.memory.put(id, [status.used, now, holds_for], now + status.fresh_in, has_room, now);
    }

    fn last_seen(&self, bucket: BucketId, now: Micros) -> Option<LastSeen> {
        let ([used, seen_at, holds_for], fresh_at) =
            self.memory.get(&bucket.sibling(Sibling::LastSeen), now)?;
        Some(LastSeen { used, seen_at, holds_until: seen_at + holds_for, fresh_at })
    }

    #[cold]
    fn learn_penalty(&self, guard: &Guard, status: &BucketStatus) {
        let (id, now) = (guard.bucket.sibling(Sibling::LastSeen), self.clock.now());
        match status.running_penalty() {
            Some(PenaltyStatus { until, breaches, .. }) => {
                let ends_at = now + (until - status.time);
                self.memory.put(id, [until, breaches, ends_at], ends_at, false, now);
            }
            None => self.memory.forget(&id),
        }
    }

    /// The penalty that the store last said was running, with the present time on the store's clock.
    fn known_penalty(&self, guard: &Guard) -> Option<(PenaltyStatus, Micros)> {
        let now = self.clock.now();
        let ([until, breaches, ends_at], _) =
            self.memory.get(&guard.bucket.sibling(Sibling::LastSeen), now)?;
        let left = ends_at.checked_sub(now).filter(|left| *left > 0)?;
        Some((PenaltyStatus { until, breaches, is_earned: false }, until.saturating_sub(left)))
    }

    /// The check's penalty, if the store last said that it was running, or this node has started one itself.
    pub fn running_penalty(&self, check: &Check) -> Option<PenaltyStatus> {
        let known = self.known_penalty(&check.guard?).map(|(penalty, _)| penalty);
        known.or_else(|| self.apply_locally(check)?.running_penalty())
    }

    /// The refusal that the store would give, by what it last said.
    fn known_refusal(&self, check: &Check, now: Micros) -> Option<BucketStatus> {
        let size = check.params.size;
        let mut status = BucketStatus { time: now, fits: true, size, ..BucketStatus::default() };
        if let Some(seen) = self.last_seen(check.bucket, now) {
            let target = size.checked_sub(check.cost.max(1));
            status.used = seen.used_at(now);
            status.fresh_in = seen.fresh_at.saturating_sub(now);
            status.more_in = status.fresh_in;
            status.fits = target.is_some_and(|target| status.used <= target);
            status.retry_in =
                target.filter(|_| !status.fits).map(|it| seen.drained_at(it).saturating_sub(now));
        }
        if let Some((penalty, time)) = check.guard.and_then(|guard| self.known_penalty(&guard)) {
            status = BucketStatus { time, ..status }.under(penalty);
        }
        (!status.fits).then_some(status)
    }

    /// Replaces the outcome of each limit that has `Failed`, unless its policy is to fail.
    #[inline]
    pub fn answer_for_failed(&self, limits: &mut [AppliedLimit], deadlines: Deadlines) {
        if limits.iter().any(|applied| matches!(applied.outcome, CheckOutcome::Failed(_))) {
            self.answer(limits, deadlines);
        }
    }

    #[cold]
    fn answer(&self, limits: &mut [AppliedLimit], deadlines: Deadlines) {
        let now = self.clock.now();
        let mut local = Vec::new();
        let failed =
            limits.iter_mut().enumerate().filter(|(_, it)| matches!(it.outcome, CheckOutcome::Failed(_)));
        for (index, applied) in failed {
            let policy = policy(applied);
            let may_refuse = policy != FailurePolicy::Allow && applied.intent.asks();
            match (may_refuse.then(|| self.known_refusal(&applied.check, now)).flatten(), policy) {
                (Some(refusal), _) => applied.outcome = CheckOutcome::Remembered(refusal),
                (None, FailurePolicy::Error) => {}
                (None, FailurePolicy::Allow) => applied.outcome = CheckOutcome::Allowed,
                (None, FailurePolicy::Deny) => applied.outcome = CheckOutcome::Denied,
                (None, FailurePolicy::Local) => local.push(index),
            }
        }
        if local.is_empty() {
            return;
        }
        let checks = Vec::from_iter(checks_at(limits, &local).iter().map(|check| self.share_of(check)));
        for (index, share) in local.iter().zip(&checks) {
            self.raise_to_last_seen(share, &limits[*index], now);
        }
        let max_wait = deadlines.max_wait_from_now();
        let transaction =
            Transaction { checks: &checks, refused: !may_charge(limits), max_wait, postings: &[] };
        for (index, status) in local.into_iter().zip(self.memory.apply(&transaction, now)) {
            limits[index].outcome = CheckOutcome::Local(status);
        }
    }

    /// Makes this node's `share` of a limit's bucket at least as full as the whole was when last seen.
    fn raise_to_last_seen(&self, share: &Check, whole: &AppliedLimit, now: Micros) {
        let credit = whole.metering.as_ref().and_then(|it| it.posting.meter.funding?.credit);
        let spent = credit.map(|credit| credit.floor.net().max(0).unsigned_abs());
        let Some(seen) = self.last_seen(share.bucket, now).map(|it| it.used_at(now)).max(spent) else {
            return;
        };
        let wanted = u128::from(seen) * u128::from(share.params.size);
        let wanted = wanted.div_ceil(whole.check.params.size.max(1).into()) as u64;
        let charge = |bucket, amount| {
            let check = Check { bucket, share: None, ..share.debt(amount) };
            self.memory.apply(&Transaction::unattended(&[check]), now).pop().map_or(0, |status| status.used)
        };
        let _one_at_a_time = self.raising.lock();
        let missing = wanted.saturating_sub(charge(share.bucket, 0));
        if missing > 0 {
            charge(share.bucket, missing);
            // Usage that no own cost explains would pass for checks that still expect their reports.
            if whole.limit.charge == Charge::Auto {
                charge(share.bucket.sibling(Sibling::OwnCosts), missing);
            }
        }
    }

    fn share_of(&self, check: &Check) -> Check {
        Check { params: check.params.share(self.live_nodes().into()), ..*check }
    }

    /// Applies a check to this node's share of its bucket, outside any verdict.
    pub fn apply_locally(&self, check: &Check) -> Option<BucketStatus> {
        self.memory.apply(&Transaction::unattended(&[self.share_of(check)]), self.clock.now()).pop()
    }

    /// Drops this node's share of a bucket or its own penalty, and what it last saw of the store's.
    pub fn forget(&self, bucket: BucketId) {
        self.memory.forget(&bucket);
        self.memory.forget(&bucket.sibling(Sibling::LastSeen));
    }
}

/// The failure policy to follow for this limit. A shadow rule never turns a request away, and a refund or a
/// report is never refused, whatever the limit says. A report returns no cost to the node's share, which did not give
/// it.
fn policy(applied: &AppliedLimit) -> FailurePolicy {
    let is_refund = applied.check.effect == Effect::Refund;
    match applied.limit.failure_policy() {
        FailurePolicy::Error | FailurePolicy::Deny if applied.is_shadow() || applied.is_report() => {
            FailurePolicy::Allow
        }
        FailurePolicy::Local if applied.is_report() && is_refund && !applied.is_place() => {
            FailurePolicy::Allow
        }
        FailurePolicy::Deny if is_refund => FailurePolicy::Allow,
        policy => policy,
    }
}
