//! The events that an outcome gives.

use super::applied::{AppliedLimit, CheckOutcome};
use super::outcome::Outcome;
use super::penalty_notes::{PenaltyId, PenaltyNote, PenaltyNotes};
use super::prepare::ResolvedDescriptor;
use super::request::Request;
use crate::algorithm::Micros;
use crate::events::{Event, Kind, Level, Occasion, Outbox, Threshold};
use crate::rules::descriptor::{self, write_bounded};
use crate::rules::{Domain, Entry, limit_named_by};
use crate::store::PenaltyStatus;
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
        if mode.is_shadow() || status.size == 0 || status.settled() == 0 {
            return;
        }
        let level =
            Level { used: status.settled(), size: status.size, resets_at: status.time + status.fresh_in };
        let raise = |threshold, kind| {
            let event = || Some(self.event(kind, status.time));
            self.outbox.raise(Occasion::new(check, status, threshold), status.time, event);
        };
        if let Some(warn_at) = limit.warn_at.filter(|share| level.used as f64 / status.size as f64 > *share) {
            raise(Threshold::Warning(warn_at.to_bits()), Kind::Warning { warn_at, level });
        }
        // One costly request that is refused does not make a limit spent, so this goes by the least that one needs.
        if limit.metered
            && level.size.saturating_sub(level.used) < limit.reserve.or(limit.cost).unwrap_or(1).max(1)
        {
            raise(Threshold::Spent, Kind::Spent(level));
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
