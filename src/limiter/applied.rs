//! The one record that a request has for each of its limits, from `prepare` to the response.

use std::cmp::Reverse;
use std::sync::Arc;

use bytes::Bytes;

use super::request::Intent;
use super::resolve::EffectiveLimit;
use crate::algorithm::{Algorithm, BucketParams, MAX_AMOUNT, Micros, SECOND};
use crate::ledger::UnknownTerms;
use crate::store::usage::Posting;
use crate::store::{self, BucketStatus, Check, Cost, PenaltyStatus, Reporting, Role, StoreError, admits};
use crate::telemetry::PoolCause;

/// One limit, as it applies to one descriptor of a request.
pub struct AppliedLimit {
    pub limit: EffectiveLimit,
    pub mode: Mode,
    pub intent: Intent,
    /// What the store is asked: the bucket, the cost and what becomes of it, and the limit's penalty or share.
    pub check: Check,
    pub outcome: CheckOutcome,
    /// Set if the limit is a shared pool: the parameters that its most important class sees at present.
    pub(super) whole_pool: Option<Box<BucketParams>>,
    /// Set if the limit is a shared pool, and has no room.
    pub pool_cause: Option<PoolCause>,
    /// Set for a limit that envoyproxy/ratelimit may have been counting.
    pub(super) adopted: Option<Box<AdoptedCounter>>,
    /// Set if the limit is metered, and the request may change its usage.
    pub(super) metering: Option<Box<Metering>>,
    /// For a report, the descriptor that its ticket names, if it names one.
    pub(super) subject: Option<Arc<str>>,
    /// A block refuses the request, whatever its limits say.
    pub(super) is_blocked: bool,
}

/// What a request adds to the ledger under one limit, and how far the store has got with that.
pub struct Metering {
    pub posting: Posting,
    /// Where the store cannot say, the cost is taken for a report, since the rule is known to get those.
    pub presumes_report: bool,
    /// Set if the node does not know the client's terms yet.
    pub terms: Option<Arc<UnknownTerms>>,
    pub delivery: Delivery,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// The request was answered without asking the store about this limit.
    Unsent,
    /// The store has changed neither the bucket nor the ledger.
    NotRun,
    Answered {
        is_posted: bool,
    },
    /// The reply is late, and may still come.
    Awaited,
    /// The reply is lost.
    Unknown,
}

impl Metering {
    pub fn new(posting: Posting) -> Box<Self> {
        Box::new(Self { posting, presumes_report: false, terms: None, delivery: Delivery::Unsent })
    }

    /// The end of the window of a posting that has its time.
    pub fn window_end(&self) -> Micros {
        self.posting.meter.window_at(self.posting.at.unwrap_or_default()).to * SECOND
    }
}

/// How a limit bears on the verdict, and who hears of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Enforced,
    /// The request is refused only if every quota rule refuses it. `rule` tells one's limits from another's.
    Quota {
        rule: u16,
    },
    /// A quota in a request that has another which always passes.
    SpareQuota,
    /// It never refuses, and counts in the rule's metrics.
    Shadow,
    /// It never refuses, and only operators hear of it.
    Trial,
    /// It keeps a displaced metered limit counting, and nobody hears of it.
    MeterOnly,
}

impl Mode {
    pub(super) fn role(self) -> Role {
        match self {
            Self::Enforced => Role::Enforced,
            Self::Quota { rule } => Role::Quota { rule },
            Self::SpareQuota | Self::Shadow | Self::Trial | Self::MeterOnly => Role::Advisory,
        }
    }

    /// Whether the limit only counts, and never says that it is over.
    pub fn is_shadow(self) -> bool {
        matches!(self, Self::Shadow | Self::Trial | Self::MeterOnly)
    }
}

pub struct AdoptedCounter {
    pub key: Bytes,
    /// The count that the adoption stage has read, capped at the limit's size.
    pub count: u64,
}

/// The result of checking one limit. The variant says which stage gave it.
#[derive(Clone, Debug)]
pub enum CheckOutcome {
    /// No stage has answered yet, or a remembered refusal settled the request without this limit.
    Unchecked,
    /// What the store said earlier: within the last second, or before it failed.
    Remembered(BucketStatus),
    /// The cost came out of this node's lease.
    Leased(BucketStatus),
    Stored(BucketStatus),
    /// The store failed under `on_store_failure: local`, and this node's share answered.
    Local(BucketStatus),
    /// The store failed under `on_store_failure: allow`.
    Allowed,
    /// The store failed under `on_store_failure: deny`.
    Denied,
    /// The store failed under `on_store_failure: error`, or the `outage` stage has yet to answer.
    Failed(StoreError),
}

impl CheckOutcome {
    pub fn status(&self) -> Option<&BucketStatus> {
        match self {
            Self::Remembered(status) | Self::Leased(status) | Self::Stored(status) | Self::Local(status) => {
                Some(status)
            }
            Self::Unchecked | Self::Allowed | Self::Denied | Self::Failed(_) => None,
        }
    }

    /// False if the bucket has no room for the cost, or the policy is to deny.
    pub fn fits(&self) -> bool {
        self.status().map_or(!matches!(self, Self::Denied), |status| status.fits)
    }
}

impl AppliedLimit {
    #[inline]
    pub(super) fn new(limit: EffectiveLimit, mode: Mode, intent: Intent, check: Check) -> Self {
        Self {
            limit,
            mode,
            intent,
            check,
            outcome: CheckOutcome::Unchecked,
            whole_pool: None,
            pool_cause: None,
            adopted: None,
            metering: None,
            subject: None,
            is_blocked: false,
        }
    }

    /// Whether the limit counts requests in flight.
    pub fn is_place(&self) -> bool {
        self.check.params.algorithm == Algorithm::Concurrency && !self.limit.distinct
    }

    /// The limit's penalty, if it is known to be running.
    pub fn running_penalty(&self) -> Option<PenaltyStatus> {
        self.outcome.status()?.running_penalty()
    }

    pub fn fits(&self) -> bool {
        self.outcome.fits()
    }

    pub fn is_shadow(&self) -> bool {
        self.mode.is_shadow()
    }

    /// Whether the check settles a reservation. It is then never refused, and is no hit.
    pub fn is_report(&self) -> bool {
        self.intent == Intent::Report
    }

    pub(super) fn is_look(&self) -> bool {
        self.intent == Intent::Look
    }

    /// Whether callers and the rule's metrics hear of this limit.
    pub fn is_live(&self) -> bool {
        !matches!(self.mode, Mode::Trial | Mode::MeterOnly)
    }

    /// Whether this limit's status is OVER_LIMIT.
    pub fn refuses(&self) -> bool {
        !self.is_shadow() && !self.fits()
    }

    /// Whether this limit alone can refuse the request, unlike a shadow rule's or a quota rule's.
    pub fn is_enforced(&self) -> bool {
        self.check.role == Role::Enforced
    }

    /// Whether there are numbers to show for this limit: it has a bucket status, or its failure policy denied.
    pub fn is_known(&self) -> bool {
        self.outcome.status().is_some() || !self.fits()
    }

    /// What is left of the limit. It is zero without room, because Envoy takes its headers from the smallest.
    /// Overage without a bound is no number worth showing, so it is left out.
    pub fn remaining(&self) -> u64 {
        self.outcome.status().filter(|status| status.fits).map_or(0, |status| match status.funds {
            Some(funds) if funds.max_overage == MAX_AMOUNT => funds.paid_for(),
            _ => status.remaining(),
        })
    }

    /// For a limit without room, the time until it has some. `None` if the cost can never fit.
    pub fn retry_in(&self) -> Option<Micros> {
        // A store that is down is worth asking again soon.
        self.outcome.status().map_or(Some(SECOND), |status| {
            // Only the store knows of funds. Without it, a wallet looks like a bucket that its window's end refills.
            let is_wallet =
                self.limit.credits && self.limit.params.size + self.limit.overage.unwrap_or(0) == 0;
            status.retry_in.filter(|_| status.funds.is_some() || !is_wallet)
        })
    }

    /// The time until the limit has room again or, if it has room, until its bucket is fresh.
    pub fn reset_seconds(&self) -> u64 {
        let Some(status) = self.outcome.status() else { return 1 };
        if status.fits
            || (self.limit.params.algorithm == Algorithm::FixedWindow && self.check.guard.is_none())
        {
            status.fresh_in.div_ceil(SECOND)
        } else {
            status.retry_in.unwrap_or(status.fresh_in).div_ceil(SECOND).max(1)
        }
    }

    /// The time until more of the limit is available than now.
    pub fn more_in_seconds(&self) -> u64 {
        match self.outcome.status() {
            Some(status) if status.fits => status.more_in.div_ceil(SECOND),
            _ => self.reset_seconds(),
        }
    }

    /// The limit that a caller most needs to know of: the one without room that has the longest wait, else
    /// the one with the least left. The first wins a tie.
    pub fn tightest<'a>(limits: impl Iterator<Item = &'a Self>) -> Option<&'a Self> {
        limits.filter(|applied| applied.is_known()).min_by_key(|applied| match applied.fits() {
            false => (false, Reverse(applied.retry_in().unwrap_or(Micros::MAX)), 0),
            true => (true, Reverse(0), applied.remaining()),
        })
    }
}

/// Whether these limits admit the request, by what the stages know so far.
pub fn all_admit<'a>(limits: impl IntoIterator<Item = &'a AppliedLimit>) -> bool {
    admits(
        limits
            .into_iter()
            .map(|it| if it.is_blocked { (Role::Enforced, false) } else { (it.check.role, it.fits()) }),
    )
}

/// Whether no other limit of the request is on the bucket of `check`.
pub fn is_named_once(limits: &[AppliedLimit], check: &Check) -> bool {
    limits.iter().filter(|other| other.check.bucket == check.bucket).count() == 1
}

/// Whether the next transaction may charge what depends on the verdict.
pub fn may_charge(limits: &[AppliedLimit]) -> bool {
    all_admit(limits) && !limits.first().is_some_and(AppliedLimit::is_look)
}

/// Whether the request's own costs are a report, by the statuses so far. `None` if no such cost has a status.
pub fn costs_are_report(limits: &[AppliedLimit]) -> Option<bool> {
    let costs = limits.iter().filter(|applied| applied.check.reporting == Reporting::MayBeReport);
    let costs = costs
        .filter_map(|it| it.outcome.status())
        .map(|it| Cost { fits: it.fits, is_expected: it.is_report });
    costs.clone().next().map(|_| store::is_report(costs))
}

/// The checks of the limits at `indexes`, for one transaction.
pub fn checks_at(limits: &[AppliedLimit], indexes: &[usize]) -> Vec<Check> {
    let mut checks: Vec<Check> = indexes.iter().map(|index| limits[*index].check).collect();
    if indexes.len() < limits.len() {
        let is_refused_check = !all_admit(limits) && costs_are_report(limits) == Some(false);
        for check in &mut checks {
            // A part of a request cannot tell whether all of its quota rules refuse.
            if check.role != Role::Enforced {
                check.role = Role::Advisory;
            }
            if is_refused_check {
                check.reporting = Reporting::None;
            }
        }
    }
    checks
}
