//! Puts each rule set in force, and warns of what an operator may not expect of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::consequences;
use crate::limiter::Engine;
use crate::rules::{Charge, Consequence, RuleSet};
use crate::source::{Fault, Sink};
use crate::telemetry::{Metrics, RuleFault};

const MOST_DOMAINS_NAMED: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Caveat {
    OneShard,
    ChargesCosts,
    ChargesAlways,
}

impl Caveat {
    const fn text(self) -> &'static str {
        match self {
            Self::OneShard => {
                "without shard_by, all the counts of a domain are on one master of the Redis Cluster"
            }
            Self::ChargesCosts => {
                "under charge: costs, a descriptor's own hits_addend is charged even if the request is refused"
            }
            Self::ChargesAlways => "under charge: always, a refused request is charged too",
        }
    }
}

pub struct Installer {
    engine: Arc<Engine>,
    metrics: Arc<Metrics>,
    on_cluster: bool,
    /// The caveats of the rules in force, each with its domain. They have been logged already.
    caveats: Mutex<BTreeSet<(Caveat, Arc<str>)>>,
}

impl Installer {
    pub fn new(engine: Arc<Engine>, metrics: Arc<Metrics>, on_cluster: bool) -> Self {
        Self { engine, metrics, on_cluster, caveats: Mutex::default() }
    }

    fn warn_of_new_caveats(&self, rules: &RuleSet) {
        let unsharded = rules.domains().iter().filter(|domain| self.on_cluster && domain.shard_by.is_none());
        let mut caveats: BTreeSet<_> =
            unsharded.map(|domain| (Caveat::OneShard, domain.name.clone())).collect();
        for rule in rules.rules() {
            caveats.extend(rule.limits.iter().filter_map(|limit| match limit.charge {
                Charge::Auto | Charge::Admitted => None,
                Charge::Costs => Some((Caveat::ChargesCosts, rule.domain.clone())),
                Charge::Always => Some((Caveat::ChargesAlways, rule.domain.clone())),
            }));
        }
        let mut known = self.caveats.lock();
        let new: Vec<_> = caveats.difference(&known).collect();
        for alike in new.chunk_by(|one, other| one.0 == other.0) {
            let mut names: Vec<&str> =
                alike.iter().take(MOST_DOMAINS_NAMED).map(|(_, name)| &**name).collect();
            names.extend((alike.len() > names.len()).then_some("..."));
            tracing::warn!(domains = names.join(", "), "{}", alike[0].0.text());
        }
        *known = caveats;
    }
}

impl Sink for Installer {
    fn loaded(&self, mut rules: RuleSet) {
        let old = self.engine.rules();
        if !old.rules().is_empty() && old.version() != rules.version() {
            rules.consequences = consequences::of_reload(&old, &rules, self.engine.tables(), &self.metrics);
        }
        drop(old);
        for Consequence { subject, text } in &rules.consequences {
            tracing::warn!(rule = subject, "with the new rules, {text}");
        }
        self.warn_of_new_caveats(&rules);
        let version = rules.version().to_owned();
        self.metrics.amendments_unmatched.set(rules.unmatched_amendments() as _);
        self.engine.install(rules);
        self.metrics.rules_loaded(&version);
    }

    fn failed(&self, faults: &[Fault]) {
        let fault = |fault: &Fault| RuleFault {
            files: fault.parts.clone(),
            domains: fault.domains.iter().cloned().collect(),
            message: fault.to_string(),
        };
        self.metrics.rules_failed(faults.iter().map(fault));
    }
}
