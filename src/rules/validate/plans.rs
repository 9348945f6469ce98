//! Checks plans and boosts against the limits that they name.

use std::sync::Arc;

use hashbrown::HashMap;

use super::warnings::unknown_limit;
use crate::algorithm::Algorithm;
use crate::rules::plan::{Amounts, DEFAULT_PLAN, Plan, check_plan_name};
use crate::rules::spec::plans::{self, AmountsSpec};
use crate::rules::spec::{Document, FORMAT};
use crate::rules::words::quoted;
use crate::rules::yaml::{Node, Report};
use crate::rules::{Domain, Limit, LoadError, Location, Rule, RuleSet};

/// The plans of a domain's documents. `rules` are the domain's own.
pub fn build(
    documents: &[Document],
    domain: &Domain,
    rules: &[Arc<Rule>],
    report: &mut Report,
) -> HashMap<Box<str>, Arc<Plan>> {
    let mut plans = HashMap::new();
    if documents.iter().all(|document| document.spec.plans.is_empty()) {
        return plans;
    }
    // A limit that has an error is missing from `rules`, and a plan that names it has made no mistake.
    let limits = (report.failures == 0).then(|| NamedLimits::of(domain, rules.iter()));
    let mut locations: HashMap<&str, Location> = HashMap::new();
    for Document { source, spec } in documents {
        report.source = source.clone();
        if !spec.plans.is_empty() && domain.client_key.is_none() && domain.plan_key.is_none() {
            let fix = "add `client_key` to assign them through the API, or `plan_key` for Envoy to name them";
            report.error(&spec.origin, "plans", format!("nobody can be on these `plans`; {fix}"));
        }
        for plan in &spec.plans {
            let line = plan.origin.line;
            if let Err(error) = check_plan_name(&plan.name) {
                report.error_at(line, error.to_string());
            } else if plan.name == DEFAULT_PLAN {
                report.error_at(
                    line,
                    format!("the rules themselves are the plan `{DEFAULT_PLAN}`; use another name"),
                );
            } else if let Some(first) = locations.insert(&plan.name, report.location(line)) {
                report.error_at(
                    line,
                    format!("the plan {} is already defined at {first}; keep one", quoted(&plan.name)),
                );
            }
            let whose = format!("the plan {}", quoted(&plan.name));
            for (limits, AmountsSpec { limit, amounts, origin }) in limits.iter().cycle().zip(&plan.limits) {
                limits.check(&whose, limit, amounts, origin.line, report);
            }
            plans.insert(plan.name.as_str().into(), Arc::new(to_plan(&plan.limits)));
        }
    }
    plans
}

fn to_plan(limits: &[AmountsSpec]) -> Plan {
    Plan::new(limits.iter().map(|spec| (&*spec.limit, &spec.amounts)).collect())
}

impl Plan {
    /// Reads the `limits` of a boost. It checks their form, and `RuleSet::check_boost` their names.
    pub fn from_json(json: &serde_json::Value) -> Result<Self, LoadError> {
        let mut report = Report::default();
        let limits = plans::limits(&Node::from_json(json), "the boost", None, FORMAT, &mut report);
        report.finish().map(|_| to_plan(&limits))
    }
}

impl RuleSet {
    /// Checks a boost as a plan of this domain would be checked, and gives the warnings. It looks at every rule.
    pub fn check_boost(&self, domain: &Domain, boost: &Plan) -> Result<Vec<String>, LoadError> {
        let limits = NamedLimits::of(domain, self.rules_of(domain));
        let mut report = Report::default();
        boost.iter().for_each(|(name, amounts)| limits.check("the boost", name, &amounts, None, &mut report));
        Ok(report.finish()?.listed.into_iter().map(|warning| warning.message).collect())
    }

    /// The first limit of each name in the domain, in the order of the rules. It looks at every rule.
    pub fn named_limits<'a>(&'a self, domain: &'a Domain) -> Vec<NamedLimit<'a>> {
        let limits = NamedLimits::of(domain, self.rules_of(domain));
        let mut groups = Vec::from_iter(limits.by_name.values());
        groups.sort_by_key(|group| (group[0].0.index, &group[0].1.name));
        let named = groups.into_iter().map(|group| NamedLimit {
            limit: group[0].1,
            is_boostable: group.iter().any(|(rule, limit)| limits.can_reach(rule, limit))
                && !group.iter().any(|(_, limit)| limits.is_shared_by_clients(limit)),
        });
        named.collect()
    }
}

pub struct NamedLimit<'a> {
    pub limit: &'a Limit,
    /// A boost can give one client another amount of it.
    pub is_boostable: bool,
}

/// A domain's limits by name. Several can have the same one.
struct NamedLimits<'a> {
    domain: &'a Domain,
    by_name: HashMap<&'a str, Vec<(&'a Rule, &'a Limit)>>,
}

impl<'a> NamedLimits<'a> {
    fn of(domain: &'a Domain, rules: impl Iterator<Item = &'a Arc<Rule>>) -> Self {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for rule in rules {
            for (name, limit) in rule.limits.iter().filter_map(|limit| Some((limit.name.as_deref()?, limit)))
            {
                by_name.entry(name).or_default().push((&**rule, limit));
            }
        }
        Self { domain, by_name }
    }

    fn check(&self, whose: &str, name: &str, amounts: &Amounts, line: Option<usize>, report: &mut Report) {
        let subject = format!("{whose} names {}", quoted(name));
        let Some(limits) = self.by_name.get(name) else {
            let message = unknown_limit(self.domain, name, self.by_name.keys().copied());
            return report.error_at(line, format!("{whose} names {message}"));
        };
        if let Some(misfit) = limits.iter().find_map(|(_, limit)| self.misfit(amounts, limit)) {
            return report.error_at(line, format!("{subject}, {misfit}"));
        }
        if matches!(amounts, Amounts::Keys { overage: Some(_), .. })
            && limits.iter().any(|(it, _)| it.quota_mode)
        {
            return report.error_at(
                line,
                format!("{subject}, whose `quota_mode` would not bound `overage`; remove it"),
            );
        }
        let is_log = |(_, limit): &(_, &Limit)| limit.params.algorithm == Algorithm::SlidingLog;
        let warning = if !limits.iter().any(|(rule, limit)| self.can_reach(rule, limit)) {
            "whose descriptors have no entry for the `client_key`, so it never applies; put the limit under that key"
        } else if *amounts == Amounts::Unlimited && limits.iter().any(is_log) {
            "a sliding_log, which under `unlimited` stores every request of its window; give it an amount"
        } else {
            return;
        };
        report.warn_at(report.location(line), format!("{subject}, {warning}"));
    }

    /// Why the limit cannot take these amounts.
    fn misfit(&self, amounts: &Amounts, limit: &Limit) -> Option<&'static str> {
        let algorithm = limit.params.algorithm;
        let is_concurrency = limit.period.is_none();
        Some(match *amounts {
            Amounts::Keys { weight: Some(_), .. } if fair_by(limit).is_none() => {
                "which has no `fair_by`; remove `weight`"
            }
            Amounts::Keys { overage: Some(_), .. } if !limit.metered => {
                "which is not `metered`, so its overage could not be billed; add `metered: true` to it"
            }
            _ if amounts.changes_amount() && self.is_shared_by_clients(limit) => {
                "a pool that all clients share; give a `weight` in place of an amount"
            }
            Amounts::Keys { burst: Some(_), .. } if !algorithm.has_burst() => {
                "which is no token_bucket or leaky_bucket; remove `burst`"
            }
            Amounts::Keys { requests_per_unit: Some(_), .. } if is_concurrency => {
                "which limits requests in flight; write `max_in_flight` for `requests_per_unit`"
            }
            Amounts::Keys { max_in_flight: Some(_), .. } if !is_concurrency => {
                "which limits a rate; write `requests_per_unit` for `max_in_flight`"
            }
            _ => return None,
        })
    }

    fn is_shared_by_clients(&self, limit: &Limit) -> bool {
        fair_by(limit).is_some_and(|key| self.domain.client_key.as_deref() == Some(key))
    }

    /// Whether a descriptor of this rule can say whose plan applies.
    fn can_reach(&self, rule: &Rule, limit: &Limit) -> bool {
        let is_client = |key: &str| self.domain.client_key.as_deref() == Some(key);
        self.domain.plan_key.is_some()
            || self.is_shared_by_clients(limit)
            || rule.levels.iter().any(|it| is_client(&it.key))
    }
}

fn fair_by(limit: &Limit) -> Option<&str> {
    limit.pool.as_ref()?.fair_by.as_deref()
}
