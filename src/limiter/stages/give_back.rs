//! The give-back stage: a refused request returns what an earlier stage or step took for it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::books::LatePosting;
use super::leases::Leases;
use super::outage::Outage;
use crate::limiter::applied::{AppliedLimit, CheckOutcome, costs_are_report};
use crate::limiter::deadlines::Deadlines;
use crate::store::{BucketStatus, Check, Effect, PendingAnswer, Reporting, Store, Transaction, verdict_of};
use crate::telemetry::Metrics;

/// The most refunds in one transaction, where they are many more than a request's.
const REFUND_BATCH: usize = 128;

/// What a request has to return to the store.
#[derive(Default)]
pub struct GiveBack {
    pub refunds: Vec<Check>,
    pub late_charges: Vec<LateCharge>,
    pub late_postings: Vec<LatePosting>,
}

/// A transaction that was in flight when its failure policy answered. It may have run in time all the same.
pub struct LateCharge {
    /// The positions of its limits among those of the request.
    indexes: Vec<usize>,
    checks: Vec<Check>,
    was_refused: bool,
    reply: Box<PendingAnswer>,
}

impl LateCharge {
    /// Where the failure policy admits a reservation, its ticket says that the store gave nothing and its report
    /// charges the whole cost. Where the call fails, no report comes. So all that the store did give is extra, and goes
    /// back.
    pub fn new(indexes: &[usize], transaction: &Transaction, reply: Box<PendingAnswer>) -> Self {
        let mut checks = transaction.checks.to_vec();
        for check in checks.iter_mut().filter(|check| check.estimate.is_some()) {
            check.extra += std::mem::take(&mut check.cost);
        }
        Self { indexes: indexes.into(), checks, was_refused: transaction.refused, reply }
    }
}

impl GiveBack {
    pub fn is_empty(&self) -> bool {
        self.refunds.is_empty() && self.late_charges.is_empty()
    }

    /// Undoes the charges of a refused request on this node, and notes those that the store must undo.
    pub fn undo_charges(&mut self, leases: &Leases, outage: &Outage, limits: &mut [AppliedLimit]) {
        let is_report = costs_are_report(limits) == Some(true);
        for AppliedLimit { check, outcome, .. } in limits {
            if check.effect != Effect::IfAdmitted || (is_report && check.reporting == Reporting::MayBeReport)
            {
                continue;
            }
            match outcome {
                CheckOutcome::Stored(status) => self.refunds.extend(uncharge(check, status)),
                CheckOutcome::Local(status) => {
                    if let Some(refund) = uncharge(check, status) {
                        outage.apply_locally(&refund);
                    }
                }
                CheckOutcome::Leased(status) => {
                    uncharge(check, status);
                    self.refunds.extend(leases.put_back(check, status));
                }
                _ => {}
            }
        }
    }

    /// Sends the refunds, and leaves a task for each late reply. The batcher's window bounds those tasks.
    /// `timeout` is the longest wait for the store.
    pub async fn finish(
        mut self,
        store: &Store,
        is_refused: bool,
        deadlines: Deadlines,
        timeout: Duration,
        metrics: &Arc<Metrics>,
    ) {
        for LateCharge { indexes, checks, was_refused, reply } in self.late_charges {
            let postings =
                Vec::from_iter(self.late_postings.extract_if(.., |it| indexes.contains(&it.index)));
            if !is_refused && postings.is_empty() && checks.iter().all(|check| check.extra == 0) {
                continue;
            }
            let (store, metrics) = (store.clone(), Arc::clone(metrics));
            tokio::spawn(async move {
                let answer = reply.await;
                let verdict = answer.as_ref().ok().map(|statuses| verdict_of(&checks, was_refused, statuses));
                postings.into_iter().for_each(|posting| posting.conclude(&answer, verdict));
                let Ok(statuses) = answer else { return };
                let refunds = late_refunds(&checks, &statuses, is_refused);
                metrics.store_late_refunds.add((!refunds.is_empty()).into());
                send(&store, refunds, Instant::now() + timeout).await;
            });
        }
        // The refunds have a deadline of their own, since the request's may be nearly over. The request waits for
        // them only as long as it can, so that its caller's next one usually finds the tokens back.
        let deadline = Instant::now() + timeout;
        let mut refunds = self.refunds;
        let sent = by_route(store, &mut refunds).map(|refunds| {
            store.apply(store.route(&refunds[0]), &Transaction::unattended(refunds), deadline)
        });
        let _ = timeout_at(deadlines.store, join_all(sent)).await;
    }
}

/// The refunds that a late reply calls for. A request that its failure policy admitted keeps its cost, and returns
/// only the lease that nobody received.
fn late_refunds(checks: &[Check], statuses: &[BucketStatus], is_refused: bool) -> Vec<Check> {
    let charged = checks
        .iter()
        .zip(statuses)
        .filter(|(check, status)| check.effect == Effect::IfAdmitted && !status.is_report);
    let refunds = charged.filter_map(|(check, status)| {
        let surplus = status.taken.saturating_sub(if is_refused { 0 } else { check.cost });
        (surplus > 0).then(|| status.give_back(check, surplus))
    });
    refunds.collect()
}

/// Takes the charge out of `status`, and gives the check that takes it out of the bucket.
fn uncharge(check: &Check, status: &mut BucketStatus) -> Option<Check> {
    let taken = std::mem::take(&mut status.taken);
    status.used = status.used.saturating_sub(taken);
    (taken > 0).then(|| status.give_back(check, taken))
}

/// Sends refunds to the store, and waits for it until `deadline`. The batcher keeps trying for a while after
/// that. A refund that it cannot deliver is lost, which errs on the side of refusing.
pub async fn send(store: &Store, mut refunds: Vec<Check>, deadline: Instant) {
    join_all(by_route(store, &mut refunds).map(|refunds| send_on_one_route(store, refunds, deadline))).await;
}

fn by_route<'a>(store: &'a Store, refunds: &'a mut [Check]) -> impl Iterator<Item = &'a [Check]> {
    refunds.sort_by_cached_key(|check| store.route(check));
    refunds.chunk_by(|one, other| store.route(one) == store.route(other))
}

async fn send_on_one_route(store: &Store, refunds: &[Check], deadline: Instant) {
    for batch in refunds.chunks(REFUND_BATCH) {
        let transaction = Transaction::unattended(batch);
        if let Err(failure) = store.apply(store.route(&batch[0]), &transaction, deadline).await {
            tracing::debug!(error = %failure.error, "tokens may not have been given back");
        }
    }
}
