//! The last stage: what the store has posted to the ledger is held against what became of the request, and the
//! difference goes to the journal. That covers an outage, a step that a later one refused, and an answer from memory.

use std::sync::Arc;

use crate::algorithm::Micros;
use crate::clock::Clock;
use crate::ledger::{Awaited, BucketCharge, Journal, Line};
use crate::limiter::applied::{AppliedLimit, CheckOutcome, Delivery, Metering, all_admit, costs_are_report};
use crate::store::usage::{Cause, Posting, Verdict, When};
use crate::store::{Answer, Effect, Estimate, StoreError};

pub struct Books {
    pub journal: Arc<Journal>,
    pub clock: Clock,
}

impl Books {
    /// Runs before the request's charges are undone, while its statuses are still the store's. The result is what
    /// depends on a late reply.
    #[inline(never)]
    pub fn reconcile(&self, limits: &mut [AppliedLimit]) -> Vec<LatePosting> {
        let mut late = Vec::new();
        let is_admitted = all_admit(&*limits);
        // Whether the proxy serves a request whose call fails is its own setting.
        let has_failed = is_admitted && limits.iter().any(|it| matches!(it.outcome, CheckOutcome::Failed(_)));
        let is_report = costs_are_report(limits) == Some(true);

        for (index, AppliedLimit { metering, check, outcome, .. }) in limits.iter_mut().enumerate() {
            let Some(Metering { posting, presumes_report, terms, delivery }) = metering.as_deref_mut() else {
                continue;
            };
            if posting.when == When::Never {
                continue;
            }
            posting.meter.wallet().into_iter().for_each(|wallet| self.journal.note_use(wallet));
            let as_sent = posting.clone();
            let at = *posting
                .at
                .get_or_insert_with(|| outcome.status().map_or_else(|| self.clock.now(), |it| it.time));
            let is_answered = matches!(delivery, Delivery::Answered { .. });
            let is_report = is_report || (*presumes_report && !is_answered);
            let is_owed = posting.counts_for(Verdict { is_served: is_admitted && !has_failed, is_report });
            if has_failed && !is_owed {
                self.journal.doubt(posting, Cause::Unanswered, at);
            }

            // The report of a reservation that the store has not seen charges the whole cost.
            let is_reserving = matches!(check.estimate, Some(Estimate::Hold { .. })) && posting.held > 0;
            let is_charged =
                !is_reserving && (is_admitted || is_report || check.effect != Effect::IfAdmitted);
            let amount = if check.effect == Effect::Refund {
                -check.cost.cast_signed()
            } else {
                check.cost.cast_signed()
            };
            let charge = is_charged.then_some(BucketCharge { params: check.params, amount });
            let owed = is_owed.then(|| Line { posting: posting.clone(), charge, terms: terms.clone() });
            match (*delivery, owed) {
                (Delivery::Answered { is_posted: true }, None) => self.reverse(posting),
                (Delivery::Answered { is_posted: true }, Some(_)) => {}
                (Delivery::NotRun, Some(line)) => self.journal.add(line),
                (Delivery::Unsent, Some(line)) if line.terms.is_some() => self.journal.add(line),
                (Delivery::Unsent | Delivery::Answered { .. }, Some(line)) => {
                    self.journal.add(Line { charge: None, ..line })
                }
                (Delivery::Unsent | Delivery::NotRun | Delivery::Answered { .. }, None) => {}
                (Delivery::Unknown, _) => self.journal.doubt(posting, Cause::Unconfirmed, at),
                (Delivery::Awaited, owed) => {
                    late.push(LatePosting {
                        index,
                        as_sent,
                        at,
                        owed,
                        awaited: self.journal.await_reply(at),
                    });
                }
            }
        }
        late
    }

    /// Takes note that the proxy may have served a request that these limits refused, or the other way round.
    #[cold]
    pub fn doubt_verdict(&self, limits: &[AppliedLimit]) {
        for Metering { posting, .. } in limits.iter().filter_map(|applied| applied.metering.as_deref()) {
            if matches!(posting.when, When::Served | When::ServedOrReport) {
                self.journal.doubt(
                    posting,
                    Cause::Unanswered,
                    posting.at.unwrap_or_else(|| self.clock.now()),
                );
            }
        }
    }

    /// Takes a posting that has its time off the bill again.
    fn reverse(&self, posting: &Posting) {
        self.journal.add(Line { posting: posting.reversed(), charge: None, terms: None });
    }
}

/// A posting whose transaction was still in flight when the request was answered.
pub struct LatePosting {
    /// The position of its limit among those of the request.
    pub index: usize,
    as_sent: Posting,
    at: Micros,
    /// What the ledger should have.
    owed: Option<Line>,
    awaited: Awaited,
}

impl LatePosting {
    /// `verdict` is the one in the answer, if that has statuses.
    pub fn conclude(self, answer: &Answer, verdict: Option<Verdict>) {
        let Self { as_sent, at, owed, awaited, .. } = self;
        let journal = &awaited.0;
        match answer.as_ref().map(|statuses| statuses.first().zip(verdict)) {
            Ok(Some((status, verdict))) if !status.is_read_only => {
                let posted = as_sent
                    .counts_for(verdict)
                    .then(|| Posting { at: as_sent.at.or(Some(status.time)), ..as_sent.reversed() });
                for posting in posted.into_iter().chain(owed.map(|line| line.posting)) {
                    journal.add(Line { posting, charge: None, terms: None });
                }
            }
            Err(failure) if matches!(failure.error, StoreError::MayHaveRun(_)) => {
                journal.doubt(&as_sent, Cause::Unconfirmed, at)
            }
            Ok(_) | Err(_) => owed.into_iter().for_each(|line| journal.add(line)),
        }
    }
}
