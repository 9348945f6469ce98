//! The events that an outcome gives.

use super::applied::{AppliedLimit, CheckOutcome, Metering};
use super::outcome::Outcome;
use super::penalty_notes::{PenaltyId, PenaltyNote, PenaltyNotes};
use super::prepare::ResolvedDescriptor;
use super::request::Request;
use crate::algorithm::Micros;
use crate::events::{Event, Kind, Level, Occasion, Outbox, Threshold};
use crate::rules::descriptor::{self, write_bounded};
use crate::rules::{Domain, Entry, limit_named_by};
use crate::store::{BucketStatus, PenaltyStatus};
use crate::telemetry::Metrics;
use crate::telemetry::refusals::SpelledOut;

/// Raises an event for each threshold that the settled costs of a bucket are past, and notes each running penalty.
#[inline]
pub fn watch(outbox: &Outbox, notes: &PenaltyNotes, metrics: &Metrics, request: &Request, outcome: &Outcome) {
    let has_events =
        |it: &AppliedLimit| it.limit.warn_at.is_some() || it.limit.metered || it.check.guard.is_some();
    let Some(domain) = outcome.domain().filter(|_| outcome.limits.iter().any(has_events)) else { return };
    for (descriptor, resolved) in request.descriptors.iter().zip(&outcome.descriptors) {
        for applied in outcome.limits_of(resolved) {
            let subject =
                Subject { outbox, metrics, domain, entries: &descriptor.entries, resolved, applied };
            subject.watch_thresholds();
            subject.watch_penalty(notes);
        }
    }
}

/// One limit of one descriptor.
struct Subject<'a> {
    outbox: &'a Outbox,
    metrics: &'a Metrics,
    domain: &'a Domain,
    entries: &'a [Entry],
    resolved: &'a ResolvedDescriptor,
    applied: &'a AppliedLimit,
}

impl Subject<'_> {
    fn event(&self, kind: Kind, time: Micros) -> Event {
        let Self { domain, entries, applied, metrics, .. } = self;
        let resolution = &self.resolved.resolution;
        let (name, spelled_out) = (applied.limit.name.clone(), resolution.spelled_out(entries));
        if let Some(entries) = applied.subject.as_deref().and_then(|text| descriptor::parse(text).ok()) {
            let entries = entries.iter().map(|entry| (&entry.key[..], &entry.value[..]));
            return Event::new(kind, time, &domain.name, entries, SpelledOut::default(), name, metrics);
        }
        // The event has the limit's name already.
        let names = usize::from(limit_named_by(entries).is_some());
        let spelled_out = if names == 0 { spelled_out } else { SpelledOut::default() };
        Event::new(
            kind,
            time,
            &domain.name,
            resolution.bucket_entries(entries).skip(names),
            spelled_out,
            name,
            metrics,
        )
    }

    fn watch_thresholds(&self) {
        let AppliedLimit { limit, check, outcome, mode, .. } = self.applied;
        // A share under `on_store_failure: local` says nothing of the fleet's bucket.
        let (CheckOutcome::Stored(status) | CheckOutcome::Leased(status)) = outcome else { return };
        // A report that comes after its window has ended says nothing of the present one.
        let is_past = |it: &Metering| it.posting.at.is_some() && it.window_end() <= status.time;
        let is_past = status.funds.is_some() && self.applied.metering.as_deref().is_some_and(is_past);
        if mode.is_shadow() || status.size == 0 || is_past {
            return;
        }
        let resets_at = status.time + status.fresh_in;
        let raise = |threshold, level: Level, kind| {
            let occasion = Occasion::new(check, &BucketStatus { size: level.size, ..*status }, threshold);
            self.outbox.raise(occasion, status.time, || Some(self.event(kind, status.time)));
        };
        let whole = Level { used: status.settled(), size: status.size, resets_at };
        let funds = status.funds.map(|funds| funds.without(status.held));
        let level =
            funds.map_or(whole, |funds| Level { used: funds.included, size: funds.allowance, resets_at });
        for warn_at in limit.warn_at.iter().flat_map(|shares| shares.passed(level.used, level.size)) {
            raise(Threshold::Warning(warn_at.to_bits()), level, Kind::Warning { warn_at, level });
        }
        // One costly request that is refused does not make a limit spent, so this goes by the least that one needs.
        let least = limit.reserve.or(limit.cost).unwrap_or(1).max(1);
        let has_used = funds.map_or(whole.used, |it| it.included + it.credits + it.overage) > 0;
        if limit.metered && has_used && whole.size.saturating_sub(whole.used) < least {
            raise(Threshold::Spent, whole, Kind::Spent(whole));
        }
        let Some(funds) = funds else { return };
        if funds.credits > 0 && funds.balance < least.cast_signed() {
            raise(Threshold::CreditsSpent, whole, Kind::CreditsSpent { balance: funds.balance });
        }
        if funds.overage > 0 {
            raise(Threshold::Overage, level, Kind::OverageBegan(level));
        }
    }

    fn watch_penalty(&self, notes: &PenaltyNotes) {
        let Self { domain, resolved, applied, .. } = *self;
        let (Some(guard), Some(status)) = (&applied.check.guard, applied.outcome.status()) else { return };
        let Some(PenaltyStatus { until, breaches, is_earned }) = status.running_penalty() else { return };
        self.metrics.limits.of(&resolved.label_of(domain, applied)).penalty_refusals.inc();
        notes.add(applied.check.bucket, until, || PenaltyNote {
            id: PenaltyId::new(&applied.check, guard).write(),
            domain: domain.name.to_string(),
            descriptor: write_bounded(resolved.resolution.bucket_entries(self.entries)),
            is_hidden: false,
            limit: applied.limit.name.as_deref().map(str::to_owned),
            until,
        });
        if is_earned && !guard.is_shadow {
            self.outbox.emit(self.event(Kind::Penalty { until, breach: breaches }, status.time));
        }
    }
}
