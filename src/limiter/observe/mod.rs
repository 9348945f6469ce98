//! What operators see of the calls beyond the rules' counters: the verdicts, the busiest clients, each client's
//! activity, what matched no rule, and the calls that `weir tail` shows.
//!
//! An ordinary call pays for one counter, one random number and two flags. The rest is done for a sample.

mod drained;
mod sampling;
mod sightings;
mod tap;
mod unmatched;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;

use self::drained::Drained;
use self::sampling::Sampling;
pub use self::sightings::{Cause, CauseKind, SeenDescriptor, Sighting, Sightings};
pub use self::tap::{CallDescriptor, Sample, Tap, TapFilter};
pub use self::unmatched::{MissKind, Unmatched, UnmatchedTable};
use super::active::ActiveRules;
use super::outcome::{Outcome, RequestError, Verdict};
use super::request::Request;
use super::resolve::resolve;
use crate::clock::Clock;
use crate::overrides::Tables;
use crate::rules::Entry;
use crate::telemetry::refusals::{Ranking, TopClients};
use crate::telemetry::{Metrics, Refusal};

pub struct Observers {
    pub unmatched: UnmatchedTable,
    pub tap: Tap,
    pub drained: Drained,
    pub sightings: Sightings,
    sampling: Sampling,
    busiest: Ranking,
    metrics: Arc<Metrics>,
    tables: Arc<Tables>,
    clock: Clock,
}

impl Observers {
    pub(super) fn new(metrics: Arc<Metrics>, tables: Arc<Tables>, clock: Clock) -> Self {
        Self {
            unmatched: UnmatchedTable::default(),
            tap: Tap::default(),
            drained: Drained::default(),
            sightings: Sightings::default(),
            sampling: Sampling::default(),
            busiest: Ranking::default(),
            metrics,
            tables,
            clock,
        }
    }

    /// The clients with the most admitted calls of late, for each rule. Under heavy traffic these are estimates.
    pub fn busiest(&self) -> Vec<TopClients> {
        self.busiest.top()
    }

    /// Fits the share of calls that are sampled to the number of calls in the last second.
    pub fn fit_sampling(&self, calls: u64) {
        self.sampling.fit(calls);
    }

    /// `rules` are those in force, for a call that has no outcome to tell its rules.
    pub(super) fn record(
        &self,
        rules: &ArcSwap<ActiveRules>,
        request: &Request,
        result: &Result<Outcome, RequestError>,
    ) {
        let verdict = Verdict::of(result.as_ref().ok());
        self.count(verdict);
        match result {
            Ok(outcome) => count_in_domain(&outcome.rules, outcome.domain, verdict),
            Err(_) => {
                let rules = rules.load();
                count_in_domain(&rules, rules.set.domain_index(&request.domain), verdict);
            }
        }
        if let Ok(outcome) = result {
            self.unmatched.review(&self.metrics, &self.clock, request, outcome);
            if let Some(blocked) = outcome.blocked.as_ref().filter(|_| !request.is_look) {
                self.record_blocked(outcome, &request.descriptors[blocked.descriptor].entries);
            }
            let sampled = self.sampling.draw();
            if let Some(times) = sampled {
                self.record_sample(request, outcome, times);
            }
            // Someone may ask about any one refusal, so those are not sampled.
            if let Some(times) = if verdict == Verdict::Admitted { sampled } else { Some(1) } {
                self.sightings.record(&self.metrics, &self.tables, request, outcome, times);
            }
        }
        if self.tap.is_on() {
            self.tap.offer(
                &tap::Offer { rules: &rules.load(), metrics: &self.metrics, request, result },
                &self.clock,
            );
        }
    }

    pub(super) fn count(&self, verdict: Verdict) {
        let calls = &self.metrics.calls;
        match verdict {
            Verdict::Admitted => calls.admitted.inc(),
            Verdict::ShadowRefused => calls.shadow_refused.inc(),
            Verdict::Refused => calls.refused.inc(),
            Verdict::Failed => calls.failed.inc(),
        }
    }

    /// Counts a blocked call among the refusals of the rule that it would have met, so that a flooder does not drop out
    /// of the lists when it is blocked.
    #[cold]
    fn record_blocked(&self, outcome: &Outcome, entries: &[Entry]) {
        let Some(domain) = outcome.domain() else { return };
        let resolution = resolve(domain, &self.tables, entries, None);
        self.metrics.blocked_requests.inc();
        let counters = outcome.counters_of(&self.metrics, &resolution, entries);
        self.metrics.refusals.record(&Refusal {
            limit: Some(&"block".into()),
            shadow: outcome.admitted,
            ..resolution.client(&counters, entries)
        });
    }

    /// Counts a sampled call, which stands for `times` calls.
    #[cold]
    fn record_sample(&self, request: &Request, outcome: &Outcome, times: u64) {
        let Some(domain) = outcome.domain() else { return };
        for (descriptor, resolved) in request.descriptors.iter().zip(&outcome.descriptors) {
            let (resolution, entries) = (&resolved.resolution, &descriptor.entries);
            self.drained.note(&domain.name, entries, outcome.limits_of(resolved), self.clock.now());
            if resolved.is_unmatched() {
                self.unmatched.count_value_miss(domain, entries, times, self.clock.now());
            } else if outcome.admitted && resolved.intent.is_attempt() && !resolution.is_unmatched() {
                let counters = outcome.counters_of(&self.metrics, resolution, entries);
                self.busiest.record(times, &resolution.client(&counters, entries));
            }
        }
    }
}

fn count_in_domain(rules: &ActiveRules, domain: Option<usize>, verdict: Verdict) {
    if let Some(calls) = domain.and_then(|index| rules.domain_calls.get(index)) {
        calls[verdict as usize].fetch_add(1, Relaxed);
    }
}
