//! What a store is asked to do.

use super::bucket_id::{BucketId, Derivation, Sibling, Tag};
use super::reported_costs::{EXPECTED_REPORTS, Reporting};
use super::usage::{Funding, Posting};
use crate::algorithm::{Algorithm, BucketParams, HolderId, Micros, PenaltyParams, SECOND};

/// The most checks in one transaction. The script's reply for them has to fit Lua's stack.
pub const MAX_CHECKS: usize = 1024;

/// What happens to the cost. The script knows these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Charged if the request is admitted and this bucket has room.
    IfAdmitted = 0,
    /// Charged whatever the verdict, up to the cap on a bucket's debt.
    Debt = 1,
    /// As `Debt`, but a sliding log keeps only its newest units, up to its size.
    Always = 2,
    /// Given back whatever the verdict. For `concurrency`, the holder leaves.
    Refund = 3,
}

/// What it means for the request if this check has no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The request is refused.
    Enforced,
    /// The request is not affected: the check belongs to a shadow rule, say.
    Advisory,
    /// This quota rule refuses; the request is refused if all of them do. A rule's checks are adjacent.
    Quota { rule: u16 },
}

/// A limit's penalty. The check does not fit while the penalty runs.
#[derive(Clone, Copy, Debug)]
pub struct Guard {
    /// Where the penalty is kept.
    pub bucket: BucketId,
    pub params: PenaltyParams,
    /// Penalties that are earned in shadow mode have keys of their own, so that enforcing a rule locks nobody out for
    /// the past.
    pub is_shadow: bool,
    /// A check without room starts a penalty. Otherwise the penalty is only read.
    pub may_start: bool,
}

impl Guard {
    pub fn new(guarded: BucketId, params: PenaltyParams, is_shadow: bool) -> Self {
        Self {
            bucket: guarded.derive(Derivation::Penalty, &[is_shadow.into()]),
            params,
            is_shadow,
            may_start: true,
        }
    }
}

/// One client's part of a pool. It is charged with the pool, and the check has room only if both have.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub bucket: BucketId,
    /// The factor of `algorithm::fair_share::allowance`, which is at least one.
    pub factor: u32,
}

/// What a check does to the estimates in its bucket. They are kept beside it, so that penalties, events and the time
/// to retry can go by settled costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Estimate {
    /// What the check takes is held until its report or this timeout, and no longer than a fixed window lasts.
    Hold { timeout: Micros },
    /// This much of what was held until `settled_at` is no longer an estimate, whatever the verdict.
    Release { settled_at: Micros, amount: u64 },
}

/// How a key's value is read.
#[derive(Clone, Copy)]
pub enum Form<'a> {
    Bucket(&'a BucketParams),
    Penalty(&'a PenaltyParams),
    Estimates,
}

#[derive(Clone, Copy, Debug)]
pub struct Check {
    pub bucket: BucketId,
    pub tag: Tag,
    pub params: BucketParams,
    /// The cost is at most `MAX_COST`, and at most one for `concurrency`. Zero asks whether anything is left.
    pub cost: u64,
    /// The tokens to fetch for a lease. Up to this many are taken on top of an admitted cost, as far as there is
    /// room. It may be set only for a bucket that the transaction names once.
    pub extra: u64,
    /// For a refund of one earlier charge, the instant on the store's clock at which that charge has drained. The
    /// refund returns only what has not drained yet, since it could otherwise cancel someone else's charge.
    pub void_at: Micros,
    pub effect: Effect,
    pub role: Role,
    /// The request that takes or releases a unit of `concurrency`, whose effect is `IfAdmitted` or `Refund`.
    pub holder: HolderId,
    /// The holder was made up for this check, so a store need not look whether it is in flight already.
    pub is_new_holder: bool,
    pub guard: Option<Guard>,
    pub share: Option<Share>,
    /// It may be set only for the effect `IfAdmitted` on a rate.
    pub reporting: Reporting,
    pub estimate: Option<Estimate>,
}

impl Check {
    /// A check that is enforced and costs one.
    pub const fn new(bucket: BucketId, tag: Tag, params: BucketParams) -> Self {
        Self {
            bucket,
            tag,
            params,
            cost: 1,
            extra: 0,
            void_at: Micros::MAX,
            effect: Effect::IfAdmitted,
            role: Role::Enforced,
            holder: [0; 16],
            is_new_holder: false,
            guard: None,
            share: None,
            reporting: Reporting::None,
            estimate: None,
        }
    }

    pub fn has_companions(&self) -> bool {
        self.guard.is_some()
            || self.share.is_some()
            || self.reporting != Reporting::None
            || self.estimate.is_some()
    }

    /// The keys that the check uses beside its own bucket, in the order in which the script gets them.
    pub fn companions(&self) -> impl Iterator<Item = (BucketId, Form<'_>)> {
        let sibling = |sibling, params| (self.bucket.sibling(sibling), Form::Bucket(params));
        [
            self.guard.as_ref().map(|guard| (guard.bucket, Form::Penalty(&guard.params))),
            self.share.map(|share| (share.bucket, Form::Bucket(&self.params))),
            (self.reporting != Reporting::None).then(|| sibling(Sibling::ExpectedReports, &EXPECTED_REPORTS)),
            (self.reporting == Reporting::MayBeReport).then(|| sibling(Sibling::OwnCosts, &self.params)),
            self.estimate.map(|_| (self.bucket.sibling(Sibling::Estimates), Form::Estimates)),
        ]
        .into_iter()
        .flatten()
    }

    /// The form of the check's own bucket, or of one of its companions.
    pub fn form_of(&self, bucket: BucketId) -> Form<'_> {
        let companion = (bucket != self.bucket).then(|| self.companions().find(|(id, _)| *id == bucket));
        companion.flatten().map_or(Form::Bucket(&self.params), |(_, form)| form)
    }

    /// Whether the cost goes into this bucket, which may be the check's share.
    pub fn counts_in(&self, bucket: BucketId) -> bool {
        self.bucket == bucket || self.share.is_some_and(|share| share.bucket == bucket)
    }

    /// Whether the bucket belongs in the second Redis of `REDIS_PERSECOND`, if there is one.
    pub fn is_per_second(&self) -> bool {
        self.params.window == SECOND && self.params.algorithm != Algorithm::Concurrency
    }

    /// Whether the check may change its bucket even if the request is refused.
    pub fn is_unconditional(&self) -> bool {
        let ignores_verdict = self.effect != Effect::IfAdmitted || self.reporting == Reporting::MayBeReport;
        (ignores_verdict && self.cost > 0) || matches!(self.estimate, Some(Estimate::Release { .. }))
    }

    /// The check that charges `amount` whatever the verdict, and starts no penalty.
    pub fn debt(&self, amount: u64) -> Self {
        let (effect, role) = (Effect::Debt, Role::Advisory);
        Self {
            cost: amount,
            extra: 0,
            effect,
            role,
            guard: None,
            reporting: Reporting::None,
            estimate: None,
            ..*self
        }
    }

    /// The check that returns `amount` of a charge which has drained by `void_at`.
    pub fn refund_until(&self, amount: u64, void_at: Micros) -> Self {
        Self { void_at, effect: Effect::Refund, ..self.debt(amount) }
    }

    /// How much of a refund to a counter is still due at `now`. A token or leaky bucket has refilled since the charge,
    /// and what it has got back that way is not returned twice.
    pub(super) fn refundable_at(&self, now: Micros) -> u64 {
        let BucketParams { algorithm, rate, window, .. } = self.params;
        if self.void_at == Micros::MAX || !algorithm.has_burst() || rate == 0 {
            return self.cost;
        }
        let unrefilled =
            (u128::from(self.void_at.saturating_sub(now)) * u128::from(rate)).div_ceil(window.into());
        u64::try_from(unrefilled).map_or(self.cost, |unrefilled| unrefilled.min(self.cost))
    }
}

/// Checks that are judged in order and charged together or not at all.
#[derive(Clone, Copy, Debug)]
pub struct Transaction<'a> {
    /// From one check to `MAX_CHECKS`.
    pub checks: &'a [Check],
    /// The request is refused already, so only unconditional effects apply.
    pub refused: bool,
    /// A leaky bucket refuses a turn that is further away.
    pub max_wait: Micros,
    /// What the ledger records in the same step, as far as the verdict calls for it.
    pub postings: &'a [Posting],
}

impl<'a> Transaction<'a> {
    /// A transaction of checks that nobody waits for, such as refunds.
    pub fn unattended(checks: &'a [Check]) -> Self {
        Self { checks, refused: true, max_wait: 0, postings: &[] }
    }

    /// Each funded posting, with the index of its check. Postings are in the order of their checks.
    pub fn funded(&self) -> impl Iterator<Item = (usize, &'a Posting, &'a Funding)> + use<'a> {
        let mut checks = self.checks.iter().enumerate();
        self.postings.iter().filter_map(move |posting| {
            let (index, _) = checks.find(|(_, check)| check.bucket == posting.bucket)?;
            Some((index, posting, posting.meter.funding.as_ref()?))
        })
    }

    /// The room that check `index` needs in `bucket`: its own cost, plus the costs of the earlier checks of this
    /// transaction on the same bucket. A retry fits only when there is this much.
    pub fn need(&self, index: usize, bucket: BucketId) -> u64 {
        let check = &self.checks[index];
        self.checks[..index]
            .iter()
            .filter(|earlier| earlier.counts_in(bucket) && earlier.effect != Effect::Refund)
            .fold(check.cost.max(1), |need, earlier| need.saturating_add(earlier.cost))
    }
}

/// The verdict on a request, from the role of each check and whether it had room.
pub fn admits(checks: impl Iterator<Item = (Role, bool)>) -> bool {
    let mut some_quota_passed = false;
    let mut last_quota: Option<(u16, bool)> = None;
    for (role, fits) in checks {
        match (role, &mut last_quota) {
            (Role::Enforced, _) if !fits => return false,
            (Role::Quota { rule }, Some((last, passes))) if rule == *last => *passes &= fits,
            (Role::Quota { rule }, last) => {
                some_quota_passed |= last.replace((rule, fits)).is_some_and(|(_, passed)| passed);
            }
            _ => {}
        }
    }
    some_quota_passed || last_quota.is_none_or(|(_, passed)| passed)
}
