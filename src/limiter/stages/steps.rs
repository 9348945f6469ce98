//! The stage that asks the store. Limits on one shard are one atomic transaction. A request that spans shards is one
//! such step after another, and a step after a refusal charges nothing that depends on the verdict.

use std::time::Duration;

use smallvec::SmallVec;

use super::adoption;
use super::give_back::{GiveBack, LateCharge};
use super::leases::Refills;
use super::outage::Outage;
use crate::limiter::applied::{AppliedLimit, CheckOutcome, Delivery, checks_at, may_charge};
use crate::limiter::deadlines::Deadlines;
use crate::store::{Check, Route, Store, StoreError, Transaction, TransactionFailure, verdict_of};

/// The limits that one transaction checks.
struct Step {
    route: Route,
    /// The positions of these limits among those of the request.
    indexes: SmallVec<[usize; 4]>,
}

pub fn spans_shards(store: &Store, limits: &[AppliedLimit]) -> bool {
    let mut routes = limits.iter().map(|applied| store.route(&applied.check));
    routes.next().is_some_and(|first| routes.any(|route| route != first))
}

/// Gives an outcome to each limit that has none, and adds to `give_back` what may have to be returned.
pub async fn apply(
    store: &Store,
    outage: &Outage,
    limits: &mut [AppliedLimit],
    deadlines: Deadlines,
    refills: &mut Refills,
    give_back: &mut GiveBack,
) {
    let steps = steps(store, limits, |_| true);
    for (number, Step { route, indexes }) in steps.iter().enumerate() {
        let mut checks = checks_at(limits, indexes);
        for (check, index) in checks.iter_mut().zip(indexes) {
            check.extra = refills.extra(*index);
            check.params.size -= adoption::count(&limits[*index]);
        }
        let is_whole = indexes.len() == limits.len();
        let max_wait = if is_whole { deadlines.max_wait() } else { deadlines.max_wait_from_now() };
        let metered = indexes.iter().filter_map(|index| limits[*index].metering.as_ref());
        let postings = Vec::from_iter(metered.map(|metering| metering.posting.clone()));
        let transaction =
            Transaction { checks: &checks, refused: !may_charge(limits), max_wait, postings: &postings };
        let later_round_trips: SmallVec<[Duration; 2]> =
            steps[number + 1..].iter().map(|later| store.round_trip(later.route)).collect();
        match store.apply(*route, &transaction, deadlines.of_step(&later_round_trips)).await {
            Ok(statuses) => {
                let verdict =
                    (!postings.is_empty()).then(|| verdict_of(&checks, transaction.refused, &statuses));
                for (index, mut status) in indexes.iter().zip(statuses) {
                    let applied = &mut limits[*index];
                    if let Some(refill) = refills.take(*index) {
                        give_back.refunds.extend(refill.deliver(applied.check.cost, &mut status));
                    }
                    if let Some((metering, verdict)) = applied.metering.as_mut().zip(verdict) {
                        let is_posted = metering.posting.counts_for(verdict);
                        metering.delivery = if status.is_read_only {
                            Delivery::NotRun
                        } else {
                            Delivery::Answered { is_posted }
                        };
                    }
                    adoption::add_count(applied, &mut status);
                    applied.outcome = CheckOutcome::Stored(status);
                }
            }
            Err(TransactionFailure { error, late_reply }) => {
                let delivery = match error {
                    StoreError::NotSent(_) => Delivery::NotRun,
                    StoreError::MayHaveRun(_) if late_reply.is_some() => Delivery::Awaited,
                    StoreError::MayHaveRun(_) => Delivery::Unknown,
                };
                for index in indexes {
                    limits[*index].metering.iter_mut().for_each(|metering| metering.delivery = delivery);
                    // No lease is coming, and dropping the refill tells the requests that wait for it.
                    drop(refills.take(*index));
                    limits[*index].outcome = CheckOutcome::Failed(error.clone());
                }
                outage.answer_for_failed(limits, deadlines);
                give_back
                    .late_charges
                    .extend(late_reply.map(|reply| LateCharge::new(indexes, &transaction, reply)));
            }
        }
    }
}

/// For a request that is refused already: sends only the costs and refunds that count whatever the verdict, and
/// does not wait for them.
pub fn send_unconditional(store: &Store, limits: &[AppliedLimit], deadlines: Deadlines) {
    for Step { route, indexes } in steps(store, limits, Check::is_unconditional) {
        let mut checks = checks_at(limits, &indexes);
        checks.retain(Check::is_unconditional);
        if !checks.is_empty() {
            drop(store.apply(route, &Transaction::unattended(&checks), deadlines.store));
        }
    }
}

/// The steps for the wanted checks that have no outcome yet, in an order that is the same on every node.
fn steps(store: &Store, limits: &[AppliedLimit], is_wanted: impl Fn(&Check) -> bool) -> SmallVec<[Step; 1]> {
    let mut steps = SmallVec::<[Step; 1]>::new();
    for (index, AppliedLimit { check, outcome, .. }) in limits.iter().enumerate() {
        if matches!(outcome, CheckOutcome::Unchecked) && is_wanted(check) {
            let route = store.route(check);
            match steps.iter_mut().find(|step| step.route == route) {
                Some(step) => step.indexes.push(index),
                None => steps.push(Step { route, indexes: SmallVec::from_slice(&[index]) }),
            }
        }
    }
    // Buckets that all tenants share come last, so that a tenant who is refused by its own limit never takes from
    // them, even briefly.
    let is_shared = |step: &Step| step.indexes.iter().any(|index| limits[*index].check.tag.shared);
    steps.sort_unstable_by_key(|step| (is_shared(step), step.route));
    steps
}
