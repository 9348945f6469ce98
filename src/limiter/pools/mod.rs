//! Shared pools: why one has refused a request, and what the controller of an adaptive one is told.
//!
//! | Key | Effect on the limit's check, by `sizes` |
//! |---|---|
//! | `adapt` | The bucket's size is the fleet's present amount. |
//! | `priorities` | The size is smaller for each less important class, which is therefore refused sooner. |
//! | `fair_by` | The check has a share, which counts the client's own part. |
//!
//! A bucket stores what is used and not what is left, so requests that see different sizes share one count.

pub mod sizes;
#[cfg(test)]
mod tests;

use super::applied::{AppliedLimit, CheckOutcome, all_admit};
use super::prepare::{PreparedRequest, ResolvedDescriptor};
use super::request::Request;
use crate::adapt::{AdaptivePool, Goal, PoolTable, Tally};
use crate::algorithm::{Algorithm, SECOND};
use crate::rules::{Entry, descriptor};
use crate::telemetry::{Metrics, PoolCause};

/// One descriptor of a request, with what is needed to name its pools.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub domain: &'a [u8],
    pub entries: &'a [Entry],
    pub resolved: &'a ResolvedDescriptor,
}

/// Whether any of a request's limits is a shared pool.
pub fn are_met(limits: &[AppliedLimit]) -> bool {
    limits.iter().any(|applied| applied.whole_pool.is_some())
}

/// After the stages: says of each pool without room why it had none, and counts the request.
#[inline(never)]
pub fn conclude(table: &PoolTable, metrics: &Metrics, request: &Request, prepared: &mut PreparedRequest) {
    let PreparedRequest { descriptors, limits } = prepared;
    let is_admitted = all_admit(&*limits);
    for (descriptor, resolved) in request.descriptors.iter().zip(&*descriptors) {
        for pool in limits[resolved.limits.clone()].iter_mut().filter(|pool| pool.intent.asks()) {
            pool.pool_cause = explain_refusal(pool);
            let Some(status) = pool.outcome.status().filter(|_| pool.intent.is_attempt()) else { continue };
            if let Some(cause) = pool.pool_cause.filter(|_| !is_admitted && !pool.is_shadow()) {
                metrics.pools.refusals[cause as usize].inc();
            }
            if pool.check.cost > 0 {
                Subject { domain: &request.domain, entries: &descriptor.entries, resolved }.count(
                    table,
                    pool,
                    |tally| {
                        tally.admitted += u64::from(is_admitted && status.fits);
                        tally.refused += u64::from(!status.fits);
                        tally.peak = tally.peak.max(status.used);
                    },
                );
            }
        }
    }
}

/// If the limit is a pool that has no room, gives the cause, and sets the time to retry that suits it.
fn explain_refusal(pool: &mut AppliedLimit) -> Option<PoolCause> {
    let (whole_size, class_size) = (pool.whole_pool.as_ref()?.size, pool.check.params.size);
    let need = pool.check.cost.max(1);
    let status = match &mut pool.outcome {
        // Of a fair pool, only a client's share is remembered.
        CheckOutcome::Remembered(status) if status.share.is_some() => return Some(PoolCause::FairBy),
        CheckOutcome::Stored(status) | CheckOutcome::Local(status) | CheckOutcome::Remembered(status) => {
            status
        }
        _ => return None,
    };
    if status.fits {
        return None;
    }
    // Under `on_store_failure: local` the status is of this node's part of the class's size.
    let kept_for_others = (whole_size - class_size) as f64;
    let kept_for_others = match class_size {
        0 => kept_for_others,
        size => kept_for_others * status.size as f64 / size as f64,
    };
    let is_lowered = whole_size < pool.limit.params.size;
    let cause = match status.share {
        Some(share) if need <= status.remaining() => {
            status.retry_in = share.retry_in;
            PoolCause::FairBy
        }
        _ if (status.used + need) as f64 <= status.size as f64 + kept_for_others => PoolCause::Priorities,
        _ if is_lowered => PoolCause::Adapt,
        _ => PoolCause::Full,
    };
    // Any of a pool's many requests in flight may end now, and an amount may rise.
    let is_in_flight = pool.check.params.algorithm == Algorithm::Concurrency && status.retry_in.is_some();
    if is_in_flight || (status.retry_in.is_none() && is_lowered && need <= pool.limit.params.size) {
        status.retry_in = Some(SECOND);
    }
    Some(cause)
}

impl Subject<'_> {
    fn count(self, table: &PoolTable, pool: &AppliedLimit, add: impl FnOnce(&mut Tally)) {
        if let Some(goal) = goal(pool) {
            table.count(pool.check.bucket, || self.describe(pool, goal), add);
        }
    }

    /// The pool as the fleet knows it, if the limit has `adapt`.
    pub fn adaptive_pool(self, applied: &AppliedLimit) -> Option<AdaptivePool> {
        Some(self.describe(applied, goal(applied)?))
    }

    fn describe(self, pool: &AppliedLimit, goal: Goal) -> AdaptivePool {
        AdaptivePool {
            bucket: pool.check.bucket.0,
            domain: String::from_utf8_lossy(self.domain).into_owned(),
            descriptor: descriptor::write_bounded(self.resolved.resolution.bucket_entries(self.entries)),
            goal,
        }
    }
}

pub fn goal(applied: &AppliedLimit) -> Option<Goal> {
    let adapt = applied.limit.pool.as_ref()?.adapt?;
    let params = &applied.limit.params;
    let window = (params.algorithm != Algorithm::Concurrency).then_some(params.window);
    // An override may have put the amount below the rule's `min`.
    Some(Goal { target: adapt.target, min: adapt.min.min(params.rate), max: params.rate, window })
}
