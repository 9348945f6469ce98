//! What an outcome adds to the metrics and the refusal log.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use smallvec::SmallVec;

use super::active::{RuleState, Series};
use super::applied::{AppliedLimit, CheckOutcome, Mode};
use super::outcome::Outcome;
use super::request::{Descriptor, Request};
use super::resolve::Resolution;
use crate::rules::{Domain, Rule};
use crate::store::{Effect, Reporting};
use crate::telemetry::{Metrics, Refusal, RuleCounters};
use crate::throttle::OncePerSubject;

pub struct Accounting {
    metrics: Arc<Metrics>,
    near_limit_ratio: f32,
    /// The rules that may be charging refused checks.
    doubtful_rules: OncePerSubject,
}

impl Accounting {
    pub fn new(metrics: Arc<Metrics>, near_limit_ratio: f32) -> Self {
        Self { metrics, near_limit_ratio, doubtful_rules: OncePerSubject::default() }
    }

    pub fn record(&self, request: &Request, outcome: &Outcome) {
        let (metrics, Some(domain)) = (&*self.metrics, outcome.domain()) else { return };
        if outcome.admitted && !outcome.within_limits {
            metrics.global_shadow_mode.inc();
        }
        count_failure_answers(metrics, outcome);

        for (descriptor, resolved) in request.descriptors.iter().zip(&outcome.descriptors) {
            // A descriptor's hits are counted once, by its tightest limit. A refund or a report is no hit.
            let limits = outcome.limits_of(resolved);
            let first_live = || limits.iter().find(|applied| applied.is_live()).or(limits.first());
            let tightest = outcome.tightest_of(resolved).or_else(first_live);
            let Some(applied) = tightest.filter(|_| resolved.intent.is_attempt()) else { continue };

            let resolution = &resolved.resolution;
            let state = resolution.rule().map(|rule| outcome.rules.state(rule));
            let detailed;
            let counters = match state.map(|state| &state.series) {
                Some(Series::Fixed(counters)) => counters,
                series => {
                    if let Some(Series::Detailed(sums)) = series {
                        count_hits(sums, applied, outcome.admitted, self.near_limit_ratio);
                    }
                    detailed = detailed_counters(metrics, domain, resolution, descriptor);
                    &detailed
                }
            };
            count_hits(counters, applied, outcome.admitted, self.near_limit_ratio);

            if let Some((rule, state)) = resolution.rule().zip(state).filter(|_| descriptor.cost.is_some()) {
                limits.iter().for_each(|applied| self.watch_costs(rule, state, applied));
            }
            if limits.iter().all(AppliedLimit::fits) {
                continue;
            }

            // A spent quota in an admitted request has turned nobody away, so it is not logged. Nor is a trial's
            // refusal of a request that is refused anyway.
            let is_logged = !applied.fits()
                && applied.mode != Mode::Trial
                && (applied.is_shadow() || !outcome.within_limits);
            let trials =
                limits.iter().filter(|it| it.mode == Mode::Trial && !it.fits() && outcome.within_limits);
            for applied in is_logged.then_some(applied).into_iter().chain(trials) {
                if applied.mode == Mode::Trial {
                    metrics.limits.of(&resolved.label_of(domain, applied)).trial_refusals.inc();
                }
                let unnamed = || (limits.len() > 1).then(|| applied.limit.description());
                metrics.refusals.record(&Refusal {
                    limit: applied.limit.name.as_ref().or_else(unnamed),
                    shadow: applied.is_shadow() || outcome.admitted,
                    ..resolution.client(counters, &descriptor.entries)
                });
            }
        }
    }

    /// Notes the signs that a rule's costs come after the response.
    #[inline(never)]
    fn watch_costs(&self, rule: &Rule, state: &RuleState, applied: &AppliedLimit) {
        // A flag that is only read stays in every thread's cache.
        let set = |flag: &AtomicBool| {
            if !flag.load(Relaxed) {
                flag.store(true, Relaxed);
            }
        };
        let Some(status) = applied.outcome.status() else { return };
        match applied.check.reporting {
            Reporting::ExpectsCost => set(&state.gets_zero_costs),
            // A cost that can never fit finds its bucket fresh, with no trace of a check.
            Reporting::MayBeReport if status.is_report || applied.check.cost > status.size => {
                set(&state.gets_reports)
            }
            Reporting::MayBeReport | Reporting::None => {}
        }
        let is_doubtful = status.is_report && !status.fits && !state.gets_zero_costs.load(Relaxed);
        if is_doubtful && self.doubtful_rules.is_first((&rule.domain, rule.index)) {
            tracing::warn!(
                rule = rule.path(),
                at = %rule.location,
                "a cost that did not fit followed checks with no cost, so it was taken for a report and charged; \
                 set `charge: costs` if this rule's costs come after the response, or `charge: admitted` if not"
            );
        }
    }
}

fn count_failure_answers(metrics: &Metrics, outcome: &Outcome) {
    use CheckOutcome::{Allowed, Denied, Failed, Leased, Local, Remembered, Stored, Unchecked};
    let answers = &metrics.failure_answers;
    for applied in &outcome.limits {
        match applied.outcome {
            Failed(_) => answers.error.inc(),
            Allowed => answers.allow.inc(),
            Denied => answers.deny.inc(),
            Local(_) => answers.local.inc(),
            Stored(_) | Leased(_) | Remembered(_) | Unchecked => {}
        }
    }
}

/// The series of a descriptor whose metric name has values from the request.
fn detailed_counters(
    metrics: &Metrics,
    domain: &Domain,
    resolution: &Resolution,
    descriptor: &Descriptor,
) -> Arc<RuleCounters> {
    let levels = resolution.bucket_entries(&descriptor.entries).enumerate().map(|(depth, (key, value))| {
        let rule = resolution.rule().filter(|rule| !rule.detailed_metric);
        match rule.and_then(|rule| rule.levels.get(depth)).filter(|level| !level.value_to_metric) {
            Some(level) => (key, level.pattern.as_deref().map(str::as_bytes)),
            // No rule has asked for an override's values in metrics, and they may be secrets.
            None if resolution.is_overridden() && resolution.rule().is_none() => (key, None),
            None => (key, Some(value).filter(|value| !value.is_empty())),
        }
    });
    metrics.detailed(&domain.name, &levels.collect::<SmallVec<[_; 4]>>())
}

/// Splits the cost as envoyproxy/ratelimit does, which charges it whatever the verdict: the part that
/// lies between the near threshold and the limit is near, and only the part beyond the limit is over.
fn count_hits(counters: &RuleCounters, applied: &AppliedLimit, is_admitted: bool, near_limit_ratio: f32) {
    let cost = applied.check.cost;
    counters.total_hits.add(cost);
    let Some(status) = applied.outcome.status() else {
        if !applied.fits() {
            counters.over_limit.add(cost);
        }
        return;
    };
    let is_charged_anyway = applied.check.effect != Effect::IfAdmitted || status.is_report;
    let charged = if status.fits { status.taken } else { u64::from(is_charged_anyway) * cost };
    let used_before = status.used.saturating_sub(charged);
    let near_threshold = (status.size as f32 * near_limit_ratio) as u64;
    let near_hits = (used_before + cost).min(status.size).saturating_sub(used_before.max(near_threshold));

    if status.fits {
        let is_served = is_admitted || status.is_report;
        let within_limit = if is_served { &counters.admitted } else { &counters.refused_elsewhere };
        within_limit.add(cost);
        counters.near_limit.add(near_hits);
        return;
    }
    let room = status.size.saturating_sub(used_before);
    // A cost can be refused with room to spare: the request names the bucket twice, or a leaky bucket's
    // turn is too far away. All of it is then over.
    let over = if room < cost { cost - room } else { cost };
    counters.over_limit.add(over);
    counters.near_limit.add(near_hits.min(cost - over));
    if applied.is_shadow() {
        counters.shadow_mode.add(over);
    }
    if matches!(applied.outcome, CheckOutcome::Remembered(_)) {
        counters.over_limit_with_local_cache.add(over);
    }
}
