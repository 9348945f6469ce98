//! A rule set in force, with each rule's counters looked up ahead of the requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::rules::{Rule, RuleSet};
use crate::telemetry::{Metrics, RuleCounters};

const RETIRE_POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct ActiveRules {
    pub set: Arc<RuleSet>,
    /// No load has succeeded yet, which is not the same as a load that found no rules.
    pub is_placeholder: bool,
    states: Vec<RuleState>,
    /// Each domain's calls by `Verdict`, since `Limiter::take_domain_calls`. With one domain there are none, since all
    /// calls are its own.
    pub domain_calls: Vec<[AtomicU64; 4]>,
}

pub struct RuleState {
    pub series: Series,
    /// This node has seen a check with a cost of zero, which is how gateways check a budget.
    pub gets_zero_costs: AtomicBool,
    /// This node has seen a cost that is, or that may be, a report with no ticket.
    pub gets_reports: AtomicBool,
}

/// Where a rule's hits are counted.
pub enum Series {
    /// The rule has one metric series.
    Fixed(Arc<RuleCounters>),
    /// The series depends on the request's values. These counters are their sum, and are not exported.
    Detailed(Arc<RuleCounters>),
}

impl ActiveRules {
    pub fn new(set: Arc<RuleSet>, metrics: &Metrics) -> Self {
        let state = |rule: &Arc<Rule>| RuleState {
            series: series_of(rule, metrics),
            gets_zero_costs: AtomicBool::new(false),
            gets_reports: AtomicBool::new(false),
        };
        let counted = if set.domains().len() > 1 { set.domains() } else { &[] };
        let domain_calls = counted.iter().map(|_| Default::default()).collect();
        Self { states: set.rules().iter().map(state).collect(), domain_calls, set, is_placeholder: false }
    }

    pub fn placeholder() -> Self {
        Self {
            set: Arc::new(RuleSet::empty()),
            is_placeholder: true,
            states: Vec::new(),
            domain_calls: Vec::new(),
        }
    }

    /// The counters and flags of a rule, which must belong to this set.
    pub fn state(&self, rule: &Rule) -> &RuleState {
        &self.states[rule.index]
    }

    /// The counters of all of a rule's hits, which also have its name.
    pub fn counters(&self, rule: &Rule) -> &Arc<RuleCounters> {
        let (Series::Fixed(counters) | Series::Detailed(counters)) = &self.state(rule).series;
        counters
    }

    pub fn hits(&self, rule: &Rule) -> RuleHits {
        RuleHits::default().plus(self.counters(rule))
    }
}

/// Frees replaced rules on a thread of its own, which ends with the last call that uses them.
///
/// Freeing 100,000 rules takes tens of milliseconds, and falls to whichever thread drops the last reference. Left alone
/// that is a gRPC thread, since calls are in flight during any reload, and all its calls stall.
pub fn retire(rules: Arc<ActiveRules>) {
    let free = move || {
        // The admin API and the debug port hold the inner `RuleSet` alone, so its references count too.
        let set = Arc::clone(&rules.set);
        drop_when_unique(rules);
        drop_when_unique(set);
    };
    if let Err(error) = thread::Builder::new().name("weir-retire".to_owned()).spawn(free) {
        tracing::warn!("cannot start a thread to free the old rules, so some calls may stall: {error}");
    }
}

fn drop_when_unique<T>(mut shared: Arc<T>) {
    while let Err(still_shared) = Arc::try_unwrap(shared) {
        shared = still_shared;
        thread::sleep(RETIRE_POLL_INTERVAL);
    }
}

fn series_of(rule: &Rule, metrics: &Metrics) -> Series {
    if rule.detailed_metric || rule.levels.iter().any(|level| level.value_to_metric) {
        return Series::Detailed(Arc::new(RuleCounters::named(rule_name(rule, metrics))));
    }
    Series::Fixed(metrics.rule(&rule.domain, &segments(rule)))
}

/// The name by which operators know a rule, which is its path in metrics.
pub fn rule_name(rule: &Rule, metrics: &Metrics) -> String {
    metrics.path(&rule.domain, &segments(rule))
}

fn segments(rule: &Rule) -> Vec<(&[u8], Option<&[u8]>)> {
    rule.levels
        .iter()
        .map(|level| (level.key.as_bytes(), level.pattern.as_deref().map(str::as_bytes)))
        .collect()
}

/// The hits that this node has counted.
#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
pub struct RuleHits {
    pub admitted: u64,
    pub refused: u64,
    /// Hits over the limit of a shadow rule.
    pub shadow_refused: u64,
}

impl RuleHits {
    pub fn plus(self, counters: &RuleCounters) -> Self {
        // `over_limit` includes the shadow hits. Reading it second keeps the difference from going negative.
        let shadow = counters.shadow_mode.get();
        let over = counters.over_limit.get();
        Self {
            admitted: self.admitted.saturating_add(counters.admitted.get()),
            refused: self.refused.saturating_add(over.saturating_sub(shadow)),
            shadow_refused: self.shadow_refused.saturating_add(shadow),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::limiter::{Engine, EngineInputs, LimiterSettings};
    use crate::rules::LoadOptions;
    use crate::testing::process::wait_until;

    use super::*;

    #[test]
    fn a_call_never_holds_the_last_reference_to_replaced_rules_and_they_are_freed_after_it() {
        let load = || RuleSet::from_yaml("test", "domain: d", &LoadOptions::default()).unwrap();
        let engine = Engine::new(LimiterSettings::default(), EngineInputs::default());
        engine.install(load());
        let of_a_call = engine.rules.load_full();
        let of_a_page = engine.rules();
        let old_set = Arc::downgrade(&of_a_page);
        engine.install(load());

        let old_rules = Arc::downgrade(&of_a_call);
        assert!(Arc::into_inner(of_a_call).is_none(), "the call would free them");
        wait_until("the counters are freed", || old_rules.strong_count() == 0);
        assert!(Arc::into_inner(of_a_page).is_none(), "the page would free them");
        wait_until("the rules are freed", || old_set.strong_count() == 0);
    }
}
