//! A rule set in force, with each rule's counters looked up ahead of the requests.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::rules::{Rule, RuleSet};
use crate::telemetry::{Metrics, RuleCounters};

pub struct ActiveRules {
    pub set: Arc<RuleSet>,
    /// No load has succeeded yet, which is not the same as a load that found no rules.
    pub is_placeholder: bool,
    states: Vec<RuleState>,
}

pub struct RuleState {
    pub series: Series,
    /// Which kinds of request `accounting::watch_for_lost_costs` has seen on this rule, one bit for each.
    pub signs_of_lost_costs: AtomicU8,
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
            signs_of_lost_costs: AtomicU8::new(0),
        };
        Self { states: set.rules().iter().map(state).collect(), set, is_placeholder: false }
    }

    pub fn placeholder() -> Self {
        Self { set: Arc::new(RuleSet::empty()), is_placeholder: true, states: Vec::new() }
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
            admitted: self.admitted.saturating_add(counters.within_limit.get()),
            refused: self.refused.saturating_add(over.saturating_sub(shadow)),
            shadow_refused: self.shadow_refused.saturating_add(shadow),
        }
    }
}
