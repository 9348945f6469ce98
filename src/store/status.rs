//! What a store says of one check.

use super::bucket_id::BucketId;
use super::check::{Check, Estimate, Transaction, admits};
use super::usage::{Funds, Verdict};
use crate::algorithm::{Algorithm, Bucket, BucketParams, Counter, Micros};

/// The bucket as the check left it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BucketStatus {
    /// The time on the store's clock.
    pub time: Micros,
    /// Whether the bucket had room for the cost, and no penalty runs. The request may still be refused by another
    /// check.
    pub fits: bool,
    /// The cost was taken for a report, and so counts whatever the verdict.
    pub is_report: bool,
    /// The store was too full to write, so the check was only judged.
    pub is_read_only: bool,
    /// The amount that a check with room took. It exceeds the cost by any tokens that were fetched for a lease.
    pub taken: u64,
    /// The units in use. They exceed the size when the bucket is in debt.
    pub used: u64,
    pub size: u64,
    /// The part of `used` that is still an estimate.
    pub held: u64,
    /// When an estimate that this check took counts as settled.
    pub settled_at: Micros,
    /// The time until the bucket is as if never used; for a fixed window, until its end.
    pub fresh_in: Micros,
    /// For a check with room, the time until more is left than now. It is `fresh_in` if nothing is used, and for
    /// requests in flight, which may end at any time.
    pub more_in: Micros,
    /// For a check without room, the time until it would have some. `None` if it had room, or never will.
    pub retry_in: Option<Micros>,
    /// The time until the request's turn in a leaky bucket.
    pub delay: Micros,
    pub penalty: Option<PenaltyStatus>,
    pub share: Option<ShareStatus>,
    /// Set under `credits` or `overage`. The size and the units in use then cover those too.
    pub funds: Option<Funds>,
}

/// A descriptor's last penalty. The numbers are zero if it has had none, or that one is forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PenaltyStatus {
    /// When it ends, on the store's clock.
    pub until: Micros,
    /// How many penalties in a row there have been.
    pub breaches: u64,
    /// This very request has earned it.
    pub is_earned: bool,
}

/// One client's part of a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShareStatus {
    pub used: u64,
    /// For a check without room, the time until this client would get some in a pool that stays busy.
    pub retry_in: Option<Micros>,
}

/// The result of one check: `None` if it had no room, else the amount taken.
pub type Taken = Option<u64>;

impl BucketStatus {
    pub fn remaining(&self) -> u64 {
        self.size.saturating_sub(self.used)
    }

    /// The units in use whose cost is known.
    pub fn settled(&self) -> u64 {
        self.used.saturating_sub(self.held)
    }

    /// The status as it will be after `age`, if nobody else uses the bucket. The units in use stay as they are.
    pub fn aged(&self, age: Micros) -> Self {
        Self {
            time: self.time + age,
            penalty: self.penalty.map(|penalty| PenaltyStatus { is_earned: false, ..penalty }),
            fresh_in: self.fresh_in.saturating_sub(age),
            more_in: self.more_in.saturating_sub(age),
            retry_in: self.retry_in.map(|wait| wait.saturating_sub(age)),
            ..*self
        }
    }

    pub fn running_penalty(&self) -> Option<PenaltyStatus> {
        self.penalty.filter(|penalty| self.time < penalty.until)
    }

    /// The status of a check that has this penalty. A retry has to wait for both its end and the bucket's room.
    pub fn under(self, penalty: PenaltyStatus) -> Self {
        let left = penalty.until.saturating_sub(self.time);
        if left == 0 {
            return Self { penalty: Some(penalty), ..self };
        }
        let retry_in = if self.fits { Some(0) } else { self.retry_in }.map(|wait| wait.max(left));
        Self { fits: false, retry_in, delay: 0, penalty: Some(penalty), ..self }
    }

    /// The check that returns `amount` of what `check` took. It is void once the charge would have drained anyway,
    /// since it could then only cancel someone else's.
    pub fn give_back(&self, check: &Check, amount: u64) -> Check {
        let estimate = check.estimate.map(|_| Estimate::Release { settled_at: self.settled_at, amount });
        Check { estimate, ..check.refund_until(amount, self.time + self.fresh_in) }
    }

    /// For how long some of what `check` took can be returned by a report. Nothing returns to a window that has ended,
    /// though a sliding window still counts it for one more.
    pub fn refundable_for(&self, check: &Check) -> Micros {
        let is_sliding = check.params.algorithm == Algorithm::SlidingWindow;
        self.fresh_in.saturating_sub(if is_sliding { check.params.window } else { 0 })
    }
}

/// The verdict that a transaction with these statuses got.
pub fn verdict_of(checks: &[Check], was_refused: bool, statuses: &[BucketStatus]) -> Verdict {
    let judged = checks.iter().zip(statuses).map(|(check, status)| (check.role, status.fits));
    Verdict { is_served: !was_refused && admits(judged), is_report: statuses.iter().any(|it| it.is_report) }
}

/// Makes the status of one of the buckets in which a check counts, after that check.
#[derive(Clone, Copy)]
pub(super) struct Reading<'a> {
    pub transaction: &'a Transaction<'a>,
    /// The check's position in the transaction.
    pub index: usize,
    pub bucket: BucketId,
    pub taken: Taken,
    pub now: Micros,
}

impl Reading<'_> {
    /// `drained_at` says when the units in use will have come down to a given number.
    #[inline(always)]
    pub fn status(self, used: u64, fresh_at: Micros, drained_at: impl Fn(u64) -> Micros) -> BucketStatus {
        let Self { transaction, index, bucket, taken, now } = self;
        let BucketParams { size, algorithm, .. } = transaction.checks[index].params;
        let fresh_in = fresh_at.saturating_sub(now);
        let drains_by_degrees = !matches!(algorithm, Algorithm::FixedWindow | Algorithm::Concurrency);
        let target = taken.is_none().then(|| size.checked_sub(transaction.need(index, bucket))).flatten();
        BucketStatus {
            time: now,
            fits: taken.is_some(),
            taken: taken.unwrap_or(0),
            used,
            size,
            fresh_in,
            more_in: match taken.is_some() && used > 0 && drains_by_degrees {
                true => drained_at(used - 1).saturating_sub(now),
                false => fresh_in,
            },
            retry_in: target
                .map(|target| if used > target { drained_at(target).saturating_sub(now) } else { 0 }),
            ..BucketStatus::default()
        }
    }

    #[inline(always)]
    pub fn of_counter(self, counter: &Counter) -> BucketStatus {
        let Self { transaction, index, bucket, now, .. } = self;
        let check = &transaction.checks[index];
        let params = &check.params;
        let mut status =
            self.status(counter.used(), counter.fresh_at(params), |to| counter.drained_at(params, to));
        if status.taken > 0 {
            status.delay = counter.wait(params, -status.taken.cast_signed());
        }
        if let Some(retry_in) = status.retry_in.as_mut().filter(|_| check.cost > 0) {
            if bucket != check.bucket && status.used > 0 {
                // In a pool that stays busy, a client gets room as its own usage drains.
                let target = status.used.saturating_sub(check.cost);
                *retry_in = counter.drained_at(params, target).saturating_sub(now).max(*retry_in);
            }
            let turn = counter.wait(params, (transaction.need(index, bucket) - check.cost).cast_signed());
            if turn > transaction.max_wait {
                let [refills_from, ..] = counter.pack();
                *retry_in = (refills_from.saturating_sub(now) + turn - transaction.max_wait).max(*retry_in);
            }
        }
        status
    }
}
