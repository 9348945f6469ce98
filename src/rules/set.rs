//! The immutable rule set, which is swapped whole.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;

use hashbrown::HashMap;

use super::{Domain, Limit, Problems, Rule, unknown};

#[derive(Debug, Default)]
pub struct RuleSet {
    pub(super) domains: Vec<Domain>,
    pub(super) by_name: HashMap<Box<[u8]>, usize>,
    pub(super) rules: Vec<Arc<Rule>>,
    pub(super) version: String,
    pub(super) all_quota: bool,
    pub(super) warnings: Problems,
    pub(super) unmatched_amendments: usize,
    pub(super) received: Vec<(String, String)>,
    /// What putting these rules in force has done on this node, for the audit log.
    pub consequences: Vec<Consequence>,
    /// Set while files have been bad ever since the start, to the domains that they seem to have. This node has no
    /// earlier rules for those, though others may.
    pub missing: Option<BTreeSet<String>>,
}

/// Something that a reload does, and that its author may not have meant.
#[derive(Debug)]
pub struct Consequence {
    /// The name of a rule, or such as `shop plan pro`.
    pub subject: String,
    pub text: String,
}

impl RuleSet {
    pub fn empty() -> Self {
        Self::default()
    }

    pub fn domain(&self, name: &[u8]) -> Option<&Domain> {
        self.domains.get(self.domain_index(name)?)
    }

    /// The domain that a person has named or, if they named none, the only one. `how` says how to name one.
    pub fn chosen_domain(&self, name: Option<&str>, how: &str) -> Result<&Domain, String> {
        let names = self.domains.iter().map(|domain| &*domain.name);
        match (name, &self.domains[..]) {
            (None, [only]) => Ok(only),
            (None, all) => Err(format!("the rules have {} domains; {how}", all.len())),
            (Some(name), _) => {
                self.domain(name.as_bytes()).ok_or_else(|| unknown("the rules have no domain", name, names))
            }
        }
    }

    /// Whether this domain, which the rules lack, is one of those that are `missing`.
    pub fn misses(&self, domain: &[u8]) -> bool {
        self.missing
            .as_ref()
            .zip(str::from_utf8(domain).ok())
            .is_some_and(|(missing, name)| missing.contains(name))
    }

    /// Where the domain is in `domains`.
    pub fn domain_index(&self, name: &[u8]) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// The domains, in the order in which they were read.
    pub fn domains(&self) -> &[Domain] {
        &self.domains
    }

    pub fn rules(&self) -> &[Arc<Rule>] {
        &self.rules
    }

    /// The rules of one domain. It looks at every rule.
    pub fn rules_of<'a>(&'a self, domain: &'a Domain) -> impl Iterator<Item = &'a Arc<Rule>> {
        self.rules.iter().filter(|rule| rule.domain == domain.name)
    }

    /// A digest of what the rules say. Comments, layout and file names do not change it.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Whether every descriptor counts as a quota, even one that matches no rule.
    pub fn all_quota(&self) -> bool {
        self.all_quota
    }

    /// Things in the rules that loaded but are probably mistakes.
    pub fn warnings(&self) -> &Problems {
        &self.warnings
    }

    /// How many of the amendments' selections have found nothing.
    pub fn unmatched_amendments(&self) -> usize {
        self.unmatched_amendments
    }

    /// Each resource that came by xDS: its domain, and the JSON of a rule file that says the same.
    pub fn received(&self) -> &[(String, String)] {
        &self.received
    }

    /// A line for each limit, as envoyproxy/ratelimit's `/rlconfig` has it, with Weir's keys at the end.
    /// A line for each plan follows.
    pub fn dump(&self) -> String {
        let mut page = String::new();
        for rule in &self.rules {
            let path = rule.path();
            let unlimited = rule.limits.is_empty().then_some(None);
            for limit in rule.limits.iter().map(Some).chain(unlimited) {
                let unit =
                    limit.and_then(|limit| limit.period).map_or("unknown", |period| period.unit.name());
                let _ = writeln!(
                    page,
                    "{path}: unit={} requests_per_unit={}, shadow_mode: {}, quota_mode: {}{}",
                    unit.to_uppercase(),
                    limit.map_or(0, |limit| limit.params.rate),
                    rule.shadow_mode,
                    rule.quota_mode,
                    limit.map(additions).unwrap_or_default(),
                );
            }
        }
        for domain in &self.domains {
            for (name, plan) in domain.plans() {
                let _ = writeln!(page, "{}: plan {name}: {}", domain.name, serde_json::json!(plan));
            }
        }
        page
    }
}

fn additions(limit: &Limit) -> String {
    let algorithm = limit.params.algorithm;
    let multiplier = limit.period.map(|period| period.multiplier).filter(|multiplier| *multiplier > 1);
    let additions = [
        (algorithm != Default::default() && !limit.distinct).then(|| format!(", algorithm: {algorithm}")),
        multiplier.map(|multiplier| format!(", unit_multiplier: {multiplier}")),
        algorithm.has_burst().then(|| format!(", burst: {}", limit.params.size)),
        limit.calendar.as_ref().map(|calendar| format!(", calendar: {}", calendar.zone_name())),
        limit.counts.as_ref().map(|counts| format!(", counts: {counts}")),
        limit.cost.map(|cost| format!(", cost: {cost}")),
        limit.reserve.map(|reserve| format!(", reserve: {reserve}")),
        limit.distinct.then(|| ", distinct: true".to_owned()),
        limit.credits.then(|| ", credits: true".to_owned()),
        limit.overage.map(|overage| format!(", overage: {overage}")),
        limit.trial.then(|| ", trial: true".to_owned()),
    ];
    additions.into_iter().flatten().collect()
}
