//! The ticket that an admitted request gets, and the report that brings it back.
//!
//! A *report* is a descriptor with a ticket. Its cost is the request's real one, or under `adapt` the backend's signal,
//! and it ends the request's time in flight. [`Reservations::read_reports`] makes applied limits of the debts, refunds
//! and releases that this calls for, which then pass the stages like any others.

use std::sync::Arc;

use super::applied::{AppliedLimit, CheckOutcome, Metering, Mode};
use super::outcome::Outcome;
use super::pools;
use super::prepare::{PreparedRequest, ResolvedDescriptor};
use super::request::{Descriptor, Intent, Request};
use super::resolve::EffectiveLimit;
use super::stages::Outage;
use super::ticket::{Billed, Bucket, Funded, Item, Reservation, Signal, Ticket, fingerprint};
use crate::adapt::{AdaptivePool, Goal, PoolTable};
use crate::algorithm::{Algorithm, MAX_COST, Micros};
use crate::clock::Clock;
use crate::overrides::Tables;
use crate::rules::{Charge, Domain, FailurePolicy, Limit, Period, Side, Thresholds, descriptor};
use crate::store::usage::{Funding, Meter, Posting, Series, WalletId, When};
use crate::store::{Check, Estimate, MAX_CHECKS, MemoryStore, Store};
use crate::telemetry::{IgnoredReport, Metrics};
use crate::throttle::OncePerSubject;

pub struct Reservations {
    /// This node's embedded table, whose id tells its tickets from those for another's.
    memory: Arc<MemoryStore>,
    pools: Arc<PoolTable>,
    tables: Arc<Tables>,
    metrics: Arc<Metrics>,
    clock: Clock,
    ignored: OncePerSubject,
}

impl Reservations {
    pub fn new(
        memory: Arc<MemoryStore>,
        pools: Arc<PoolTable>,
        tables: Arc<Tables>,
        metrics: Arc<Metrics>,
        clock: Clock,
    ) -> Self {
        Self { memory, pools, tables, metrics, clock, ignored: OncePerSubject::default() }
    }

    /// The ticket of an admitted request, if one of its limits expects a report or a release.
    #[inline]
    pub fn issue(&self, store: &Store, request: &Request, outcome: &Outcome) -> Option<String> {
        let has_any =
            outcome.admitted && outcome.limits.iter().any(|it| it.limit.expects_report() || it.is_place());
        if has_any { self.write_ticket(store, request, outcome) } else { None }
    }

    #[inline(never)]
    fn write_ticket(&self, store: &Store, request: &Request, outcome: &Outcome) -> Option<String> {
        let domain = outcome.domain()?;
        let mut items = Vec::new();
        for (Descriptor { entries, .. }, resolved) in request.descriptors.iter().zip(&outcome.descriptors) {
            // Under `SHADOW_MODE` a request that its limits refuse has taken nothing, but is billed.
            let has_taken = |it: &&AppliedLimit| {
                it.intent.is_attempt()
                    && it.check.cost > 0
                    && (outcome.within_limits || it.metering.is_some())
            };
            for applied @ AppliedLimit { limit, check, .. } in
                outcome.limits_of(resolved).iter().filter(has_taken)
            {
                let status = applied.outcome.status();
                let item = || Item {
                    descriptor: fingerprint(resolved.resolution.entries(entries)),
                    bucket: Bucket::of(check, status.map_or_else(|| self.clock.now(), |status| status.time)),
                    name: limit.name.as_deref().unwrap_or_default().to_owned(),
                    is_local: limit.failure_policy() == FailurePolicy::Local,
                    ..Item::default()
                };
                let subject = || descriptor::write_bounded(resolved.resolution.bucket_entries(entries));
                // A holder that was in flight already has taken nothing, and the place is the earlier request's.
                if applied.is_place() && status.is_none_or(|status| status.taken > 0) {
                    items.push(Item { holder: check.holder.into(), ..item() });
                }
                if let Some(Goal { target, min, max, .. }) = pools::goal(applied) {
                    let signal = Signal { taken: status.map_or(0, |status| status.taken), target, min, max };
                    items.push(Item { signal: Some(signal), subject: subject(), ..item() });
                }
                if limit.reserve.is_some() {
                    let reservation =
                        self.reservation_of(store, applied, resolved.label_of(domain, applied), outcome);
                    let names_subject = limit.metered || limit.warn_at.is_some();
                    let subject =
                        if names_subject { resolved.resolution.billed_as(entries) } else { String::new() };
                    items.push(Item { reservation: Some(reservation), subject, ..item() });
                }
            }
        }
        (!items.is_empty()).then(|| Ticket { items }.write(&domain.name))
    }

    fn reservation_of(
        &self,
        store: &Store,
        applied: &AppliedLimit,
        label: String,
        outcome: &Outcome,
    ) -> Reservation {
        let AppliedLimit { limit, check, metering, .. } = applied;
        let billed = |Metering { posting, .. }: &Metering| {
            Some(Billed { amount: check.cost, at: posting.at?.max(1), timeout: posting.timeout })
        };
        let is_in_memory = !store.is_remote() || matches!(applied.outcome, CheckOutcome::Local(_));
        let status = applied.outcome.status();
        let counters = self.metrics.limits.of(&label);
        counters.reservations.inc();
        counters.reserved.add(status.map_or(0, |status| status.taken));
        Reservation {
            taken: status.map_or(0, |status| status.taken),
            time: status.map_or_else(|| self.clock.now(), |status| status.time),
            lasts: status.map_or(0, |status| status.refundable_for(check)),
            held_for: status.map_or(0, |status| status.settled_at.saturating_sub(status.time)),
            table: if is_in_memory { self.memory.id() } else { 0 },
            is_declined: !outcome.within_limits || (applied.is_shadow() && !applied.fits()),
            is_shadow: applied.is_shadow(),
            reserve: limit.reserve.unwrap_or_default(),
            counts: limit.counts.as_deref().unwrap_or_default().to_owned(),
            warn_at: limit.warn_at.iter().flat_map(Thresholds::shares).collect(),
            label: if limit.name.is_some() { String::new() } else { label },
            billed: metering.as_deref().and_then(billed),
            funded: metering.as_ref().and_then(|it| it.posting.meter.funding).map(|funding| Funded {
                allowance: funding.allowance,
                overage: funding.overage,
                wallet: funding.wallet.iter().flat_map(|id| id.0.to_be_bytes()).collect(),
            }),
        }
    }

    /// Gives each report the applied limits that its ticket calls for.
    #[inline(never)]
    pub fn read_reports(
        &self,
        store: &Store,
        outage: &Outage,
        domain: &Domain,
        request: &Request,
        prepared: &mut PreparedRequest,
    ) {
        let room = MAX_CHECKS - prepared.limits.len();
        let mut reader =
            Reader { reservations: self, store, outage, domain, request, room, tickets: Vec::new() };
        let mut reports = Vec::from_iter(request.descriptors.iter().zip(&prepared.descriptors).enumerate());
        reports.retain(|(_, (_, resolved))| resolved.is_report());
        // A report that says nothing of its limit is for those that the others leave.
        reports.sort_by_key(|(_, (descriptor, _))| descriptor.entries.len() == 1);
        let mut of_reports = Vec::from_iter(request.descriptors.iter().map(|_| Vec::new()));
        for (index, (descriptor, resolved)) in reports {
            if let Err(reason) = reader.read(descriptor, resolved, &mut of_reports[index]) {
                self.ignore(&domain.name, reason);
            }
        }

        let mut of_checks = std::mem::take(&mut prepared.limits).into_iter();
        for (resolved, of_report) in prepared.descriptors.iter_mut().zip(of_reports) {
            let first = prepared.limits.len();
            prepared.limits.extend(of_checks.by_ref().take(resolved.limits.len()).chain(of_report));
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
                    "its ticket has nothing for its `weir_limit` or its other entries"
                }
                IgnoredReport::Ambiguous => {
                    "its ticket's limits count different things; say which it is for, in an entry `weir_limit`"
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
    request: &'a Request,
    /// How many more limits one transaction has room for.
    room: usize,
    /// Each different ticket of the call, by its text, if it can be read.
    tickets: Vec<(&'a [u8], Option<OpenTicket>)>,
}

/// A ticket less the items that have been settled, and whether it held a place in flight.
type OpenTicket = (Ticket, bool);

impl<'a> Reader<'a> {
    /// Adds what one report settles and releases to `limits`.
    fn read(
        &mut self,
        descriptor: &'a Descriptor,
        resolved: &ResolvedDescriptor,
        limits: &mut Vec<AppliedLimit>,
    ) -> Result<(), IgnoredReport> {
        let (items, result) = self.take_items(descriptor, resolved);
        for (item, cost) in items.into_iter().take(self.room) {
            let Some(check) = item.bucket.check() else { continue };
            self.room -= 1;
            match (&item.reservation, item.signal) {
                (Some(reservation), _) => limits.push(self.settle(&item, reservation, &check, cost)),
                (_, Some(signal)) => self.count_signal(item.subject, signal, &check, cost),
                _ => {
                    let holder = item.holder[..].try_into().unwrap_or_default();
                    limits.push(applied(
                        &item,
                        Check { holder, ..check.refund_until(1, Micros::MAX) },
                        |_| {},
                    ));
                }
            }
        }
        result
    }

    /// Takes from its ticket what a report is for, so that one call settles nothing twice. Each item comes with its
    /// cost.
    fn take_items(
        &mut self,
        descriptor: &'a Descriptor,
        resolved: &ResolvedDescriptor,
    ) -> (Vec<(Item, u64)>, Result<(), IgnoredReport>) {
        let (Descriptor { entries, .. }, resolution, hits) =
            (descriptor, &resolved.resolution, self.request.hits);
        let value = |side| resolution.side.get(side, entries).map(|entry| &entry.value[..]);
        let Some((ticket, had_place)) = self.ticket(value(Side::Ticket).unwrap_or_default()) else {
            return (Vec::new(), Err(IgnoredReport::Unreadable));
        };
        let repeated = resolution.entries(entries).next().map(|_| fingerprint(resolution.entries(entries)));
        let name = value(Side::Limit);
        let is_own = |item: &Item| repeated.is_none_or(|descriptor| descriptor == item.descriptor);
        let places = ticket.items.extract_if(.., |item| is_own(item) && !item.holder.is_empty());
        let mut taken = Vec::from_iter(places.map(|item| (item, 0)));

        // Envoy gives a call that names no cost one hit, which for a release says nothing of a reservation.
        let of_call = (hits > u32::from(*had_place)).then_some(hits.into());
        let cost = descriptor.cost.or(of_call).filter(|_| !descriptor.refund);
        let is_wanted = |item: &Item| is_own(item) && name.is_none_or(|name| name == item.name.as_bytes());
        let mut kinds = ticket
            .items
            .iter()
            .filter(|item| is_wanted(item))
            .map(|item| item.reservation.as_ref().map(|it| &it.counts));
        let is_bare = repeated.is_none() && name.is_none();
        let result = match (kinds.next(), cost) {
            (None, _) if is_bare || !taken.is_empty() => Ok(()),
            (_, None) if *had_place && name.is_none() => Ok(()),
            (_, None) => Err(IgnoredReport::NoCost),
            (None, _) => Err(IgnoredReport::OtherLimit),
            (Some(first), _) if is_bare && kinds.any(|kind| kind != first) => Err(IgnoredReport::Ambiguous),
            (_, Some(cost)) => {
                let wanted = ticket.items.extract_if(.., |item| is_wanted(item));
                taken.extend(wanted.map(|item| (item, cost.min(MAX_COST))));
                Ok(())
            }
        };
        (taken, result)
    }

    fn ticket(&mut self, text: &'a [u8]) -> Option<&mut OpenTicket> {
        let index = self.tickets.iter().position(|(known, _)| *known == text).unwrap_or_else(|| {
            let ticket = Ticket::parse(text, &self.domain.name).map(|ticket| {
                let had_place = ticket.items.iter().any(|item| !item.holder.is_empty());
                (ticket, had_place)
            });
            self.tickets.push((text, ticket));
            self.tickets.len() - 1
        });
        self.tickets[index].1.as_mut()
    }

    fn count_signal(
        &self,
        descriptor: String,
        Signal { taken, target, min, max }: Signal,
        check: &Check,
        signal: u64,
    ) {
        let window = (check.params.algorithm != Algorithm::Concurrency).then_some(check.params.window);
        let goal = Goal { target, min, max, window };
        let pool = || AdaptivePool {
            bucket: check.bucket.0,
            domain: self.domain.name.to_string(),
            descriptor,
            goal,
        };
        self.reservations.pools.count(check.bucket, pool, |tally| {
            tally.finished = tally.finished.saturating_add(taken);
            tally.signals.record(signal);
        });
    }

    /// The limit that brings the bucket and the ledger from the estimate to the real `cost`.
    fn settle(&self, item: &Item, reservation: &Reservation, bucket: &Check, cost: u64) -> AppliedLimit {
        let named = || format!("{}.{}", self.domain.name, item.name);
        let counters = self.reservations.metrics.limits.of(&if item.name.is_empty() {
            reservation.label.clone()
        } else {
            named()
        });
        counters.settlements.inc();
        counters.settled.add(cost);

        let is_from_own_table = reservation.table == self.reservations.memory.id();
        let is_from_the_store =
            if self.store.is_remote() { reservation.table == 0 } else { is_from_own_table };
        let (taken, void_at) = (reservation.taken, reservation.time + reservation.lasts);
        let estimate =
            Some(Estimate::Release { settled_at: reservation.time + reservation.held_for, amount: taken });
        if is_from_own_table && !is_from_the_store {
            self.outage.apply_locally(&Check { estimate, ..bucket.refund_until(taken, void_at) });
        }
        // A store that gave nothing, since it was down or is another node's, is charged the whole cost.
        let (taken, estimate) =
            if is_from_the_store { (taken, estimate) } else { (0, estimate.map(|_| RELEASE_NOTHING)) };
        let metering =
            reservation.billed.map(|billed| self.metering(item, bucket, billed, is_from_the_store, cost));
        let check = match if reservation.is_declined { Some(0) } else { cost.checked_sub(taken) } {
            None => bucket.refund_until(taken - cost, void_at),
            // An excess that comes after its window counts against the next. That of a metered limit does not, since it
            // is billed in its own, and nor does one that comes later than the calendar edges in the ticket.
            Some(excess) => {
                let window_end = metering.as_ref().map(|it| it.window_end().max(void_at));
                let last_edge = bucket.params.boundaries.map(|[.., last]| last);
                Check { void_at: window_end.or(last_edge).unwrap_or(Micros::MAX), ..bucket.debt(excess) }
            }
        };
        let applied = applied(item, Check { estimate, ..check }, |limit| {
            limit.reserve = Some(reservation.reserve);
            limit.warn_at = Thresholds::new(reservation.warn_at.clone());
            limit.metered = metering.is_some();
        });
        AppliedLimit {
            metering,
            mode: if reservation.is_shadow { Mode::Shadow } else { Mode::Enforced },
            ..applied
        }
    }

    fn metering(
        &self,
        item: &Item,
        bucket: &Check,
        billed: Billed,
        is_from_the_store: bool,
        cost: u64,
    ) -> Box<Metering> {
        // What a node serves without Redis reaches the ledger through its journal, but another embedded store's never
        // does.
        let estimate =
            if is_from_the_store || self.store.is_remote() { billed.amount.cast_signed() } else { 0 };
        let series = Series::new(&self.domain.name, &item.name);
        let mut meter = Meter::new(
            series,
            bucket.tag,
            item.subject.clone(),
            bucket.params.window,
            item.bucket.edges.clone(),
        );
        meter.funding = item.reservation.as_ref().and_then(|reservation| {
            let Funded { allowance, overage, ref wallet } = *reservation.funded.as_ref()?;
            let wallet = wallet[..].try_into().ok().map(|id| WalletId(u128::from_be_bytes(id)));
            let credit = wallet.and_then(|id| {
                self.reservations.tables.wallets.credit(id, bucket.tag, bucket.is_per_second())
            });
            let is_shadow = reservation.is_shadow || reservation.is_declined;
            Some(Funding { allowance, overage, wallet, credit, is_shadow, resets: false })
        });
        Metering::new(Posting {
            meter: Arc::new(meter),
            bucket: bucket.bucket,
            when: When::Always,
            amount: cost.cast_signed() - estimate,
            held: -estimate,
            timeout: billed.timeout,
            at: Some(billed.at),
        })
    }
}

/// Only reads a bucket's estimates.
const RELEASE_NOTHING: Estimate = Estimate::Release { settled_at: 0, amount: 0 };

/// The applied limit of a ticket's item. `complete` adds to the limit.
fn applied(item: &Item, check: Check, complete: impl FnOnce(&mut Limit)) -> AppliedLimit {
    let period =
        (check.params.algorithm != Algorithm::Concurrency).then(|| Period::of_length(check.params.window));
    let policy = if item.is_local { FailurePolicy::Local } else { FailurePolicy::Allow };
    let mut limit = Limit::new(check.params, period, Charge::Admitted, Some(policy));
    limit.name = Some(&*item.name).filter(|name| !name.is_empty()).map(Arc::from);
    complete(&mut limit);
    let applied =
        AppliedLimit::new(EffectiveLimit::Derived(Box::new(limit)), Mode::Enforced, Intent::Report, check);
    AppliedLimit { subject: Some(&*item.subject).filter(|it| !it.is_empty()).map(Arc::from), ..applied }
}
