//! The two halves of a reservation: the ticket that an admitted request gets, and the report that brings it back.
//!
//! A *report* is a descriptor with a ticket. Its cost is the request's real one, or under `adapt` the backend's signal.
//! [`Reservations::read_reports`] turns its limits into the debts and refunds that settle the difference, which then
//! pass the stages like any others.

use std::sync::Arc;

use super::applied::{AppliedLimit, CheckOutcome};
use super::outcome::Outcome;
use super::pools::Subject;
use super::prepare::{PreparedRequest, ResolvedDescriptor};
use super::request::{Descriptor, Request};
use super::stages::Outage;
use super::ticket::{Reservation, Ticket, fingerprint};
use crate::adapt::PoolTable;
use crate::algorithm::MAX_COST;
use crate::clock::Clock;
use crate::rules::{Domain, Side};
use crate::shared_state::NodeId;
use crate::store::{Check, Store};
use crate::telemetry::{IgnoredReport, Metrics};
use crate::throttle::OncePerSubject;

pub struct Reservations {
    /// Tells the tickets for this process's memory from those for another's.
    node_id: NodeId,
    pools: Arc<PoolTable>,
    metrics: Arc<Metrics>,
    clock: Clock,
    ignored: OncePerSubject,
}

impl Reservations {
    pub fn new(node_id: NodeId, pools: Arc<PoolTable>, metrics: Arc<Metrics>, clock: Clock) -> Self {
        Self { node_id, pools, metrics, clock, ignored: OncePerSubject::default() }
    }

    /// The ticket of an admitted request, if one of its limits expects a report.
    #[inline]
    pub fn issue(&self, store: &Store, outcome: &Outcome) -> Option<String> {
        let has_any =
            outcome.within_limits && outcome.limits.iter().any(|applied| applied.limit.expects_report());
        if has_any { self.write_ticket(store, outcome) } else { None }
    }

    #[inline(never)]
    fn write_ticket(&self, store: &Store, outcome: &Outcome) -> Option<String> {
        let domain = outcome.domain()?;
        let mut reservations = Vec::new();
        for descriptor in outcome.descriptors.iter().filter(|descriptor| descriptor.intent.is_attempt()) {
            let reserves = |applied: &&AppliedLimit| applied.check.cost > 0 && applied.limit.expects_report();
            for applied in outcome.limits_of(descriptor).iter().filter(reserves) {
                let reservation = self.reservation_of(store, applied);
                if applied.limit.reserve.is_some() {
                    let counters = self.metrics.limits.of(&descriptor.label_of(domain, applied));
                    counters.reservations.inc();
                    counters.reserved.add(reservation.taken);
                }
                reservations.push(reservation);
            }
        }
        (!reservations.is_empty()).then(|| Ticket { reservations }.write(&domain.name))
    }

    fn reservation_of(&self, store: &Store, applied: &AppliedLimit) -> Reservation {
        let bucket = fingerprint(&applied.check.bucket);
        let Some(status) = applied.outcome.status() else {
            return Reservation { bucket, time: self.clock.now(), ..Reservation::default() };
        };
        let is_in_memory = !store.is_remote() || matches!(applied.outcome, CheckOutcome::Local(_));
        Reservation {
            bucket,
            taken: status.taken,
            time: status.time,
            lasts: status.refundable_for(&applied.check),
            node: if is_in_memory { self.node_id.get() } else { 0 },
            is_declined: applied.is_shadow() && !status.fits,
        }
    }

    /// Replaces the limits of each report with what settles its reservations.
    #[inline(never)]
    pub fn read_reports(
        &self,
        store: &Store,
        outage: &Outage,
        domain: &Domain,
        request: &Request,
        prepared: &mut PreparedRequest,
    ) {
        let mut reader = Reader { reservations: self, store, outage, domain, tickets: Vec::new() };
        let mut all = std::mem::take(&mut prepared.limits).into_iter();
        for (descriptor, resolved) in request.descriptors.iter().zip(&mut prepared.descriptors) {
            let mut limits: Vec<_> = all.by_ref().take(resolved.limits.len()).collect();
            if let Some(ticket) = resolved.resolution.side.get(Side::Ticket, &descriptor.entries) {
                let cost = descriptor.cost.or((request.hits > 0).then_some(request.hits.into()));
                limits = reader.read(&ticket.value, (descriptor, resolved), cost, limits).unwrap_or_else(
                    |reason| {
                        self.ignore(&domain.name, reason);
                        Vec::new()
                    },
                );
            }
            let first = prepared.limits.len();
            prepared.limits.extend(limits);
            resolved.limits = first..prepared.limits.len();
        }
    }

    fn ignore(&self, domain: &str, reason: IgnoredReport) {
        self.metrics.ignored_reports.of(reason).inc();
        if self.ignored.is_first((domain, reason)) {
            let cause = match reason {
                IgnoredReport::Unreadable => "its ticket is damaged, or is another domain's",
                IgnoredReport::NoCost => "it has no `hits_addend`, or has `is_negative_hits`",
                IgnoredReport::OtherLimit => {
                    "its ticket has nothing for this descriptor's limits; it must repeat the entries of the check"
                }
            };
            tracing::warn!(domain, "a report is ignored, so its estimate stays charged: {cause}");
        }
    }
}

/// Makes each report OK and prompt, whatever debt it has left.
pub fn accept_reports(limits: &mut [AppliedLimit]) {
    for applied in limits.iter_mut().filter(|applied| applied.is_report()) {
        if let CheckOutcome::Stored(status) | CheckOutcome::Local(status) = &mut applied.outcome {
            status.fits = true;
            status.retry_in = None;
            status.delay = 0;
        }
    }
}

/// Reads the reports of one call.
struct Reader<'a> {
    reservations: &'a Reservations,
    store: &'a Store,
    outage: &'a Outage,
    domain: &'a Domain,
    /// Each different ticket of the call, by its text, less the reservations that have been settled.
    tickets: Vec<(&'a [u8], Option<Ticket>)>,
}

impl<'a> Reader<'a> {
    /// Gives those of a report's `limits` that have something to settle.
    fn read(
        &mut self,
        text: &'a [u8],
        (descriptor, resolved): (&Descriptor, &ResolvedDescriptor),
        cost: Option<u64>,
        limits: Vec<AppliedLimit>,
    ) -> Result<Vec<AppliedLimit>, IgnoredReport> {
        let ticket = self.ticket(text).ok_or(IgnoredReport::Unreadable)?;
        let cost = cost.filter(|_| !descriptor.refund).ok_or(IgnoredReport::NoCost)?.min(MAX_COST);
        let reserved: Vec<_> = (limits.into_iter().filter(|applied| applied.limit.expects_report()))
            .filter_map(|applied| Some((ticket.take(&applied.check.bucket)?, applied)))
            .collect();
        if reserved.is_empty() {
            return Err(IgnoredReport::OtherLimit);
        }

        let mut settling = Vec::new();
        for (reservation, applied) in reserved {
            if applied.limit.reserve.is_none() {
                let subject =
                    Subject { domain: self.domain.name.as_bytes(), entries: &descriptor.entries, resolved };
                subject.count_report(&self.reservations.pools, &applied, reservation.taken, cost);
                continue;
            }
            let counters = self.reservations.metrics.limits.of(&resolved.label_of(self.domain, &applied));
            counters.settlements.inc();
            counters.settled.add(cost);
            let check = self.settlement(&applied.check, &reservation, cost);
            settling.extend(
                (check.cost > 0 && !reservation.is_declined).then_some(AppliedLimit { check, ..applied }),
            );
        }
        Ok(settling)
    }

    fn ticket(&mut self, text: &'a [u8]) -> Option<&mut Ticket> {
        let index = self.tickets.iter().position(|(known, _)| *known == text).unwrap_or_else(|| {
            self.tickets.push((text, Ticket::parse(text, &self.domain.name)));
            self.tickets.len() - 1
        });
        self.tickets[index].1.as_mut()
    }

    /// The check that brings the store from what it gave for `reservation` to the real `cost`. A store that gave
    /// nothing, since it was down or is another node's, is charged the whole cost.
    fn settlement(&self, check: &Check, reservation: &Reservation, cost: u64) -> Check {
        let void_at = reservation.time + reservation.lasts;
        let is_from_this_node = reservation.node == self.reservations.node_id.get();
        let is_from_the_store =
            if self.store.is_remote() { reservation.node == 0 } else { is_from_this_node };
        if is_from_this_node && !is_from_the_store {
            self.outage.apply_locally(&check.refund_until(reservation.taken, void_at));
        }

        let taken = if is_from_the_store { reservation.taken } else { 0 };
        match cost.checked_sub(taken) {
            Some(excess) => check.debt(excess),
            None => check.refund_until(taken - cost, void_at),
        }
    }
}
