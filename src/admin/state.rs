//! What the routes of the admin API share.

use std::collections::HashMap;
use std::sync::Arc;

use http::Uri;

use super::input;
use super::problem::Problem;
use super::scope::DomainScope;
use crate::adapt::Adapter;
use crate::fleet::Fleet;
use crate::ledger::Ledger;
use crate::limiter::Limiter;
use crate::overrides::Collections;
use crate::rules::{Domain, RuleSet};
use crate::store::redis::Deployment;
use crate::telemetry::Metrics;

#[derive(Clone)]
pub struct Admin {
    pub limiter: Limiter,
    pub metrics: Arc<Metrics>,
    pub collections: Collections,
    pub ledger: Arc<Ledger>,
    pub fleet: Arc<Fleet>,
    pub pools: Arc<Adapter>,
    /// The Redis deployments whose health `/v1/status` reports. The embedded store has none.
    pub deployments: Vec<Deployment>,
    /// The domains of the caller's token. Each handler gets an `Admin` that is confined to them.
    pub scope: DomainScope,
}

impl Admin {
    pub fn domains(&self) -> OwnDomains {
        OwnDomains {
            rules: self.limiter.rules(),
            only_those_of_rules: !self.deployments.is_empty() || !self.scope.is_whole(),
            scope: self.scope.clone(),
        }
    }

    pub(super) fn confined_to(self: Arc<Self>, scope: &DomainScope) -> Arc<Self> {
        if scope.is_whole() { self } else { Arc::new(Self { scope: scope.clone(), ..Self::clone(&self) }) }
    }

    /// Fails if a URL names a domain or a rule outside the scope. The answer is the same whether that exists or not.
    pub(super) fn check_named_in(&self, path: &HashMap<String, String>, uri: &Uri) -> Result<(), Problem> {
        if self.scope.is_whole() {
            return Ok(());
        }
        let (query, domains) = (input::parameters(uri), self.domains());
        path.get("domain")
            .into_iter()
            .chain(query.get("domain"))
            .try_for_each(|domain| domains.check(domain))?;
        match query.get("rule").filter(|rule| !domains.has_rule(rule)) {
            Some(rule) => Err(Problem::not_found(format!("this token's domains have no rule {rule:?}"))),
            None => Ok(()),
        }
    }

    /// What the caller may see of a node's error about its rules. That can quote any file, so a confined caller gets
    /// this node's errors about its own domains.
    pub fn visible_rules_error(&self, error: Option<String>) -> Option<String> {
        if self.scope.is_whole() || error.is_none() {
            return error;
        }
        let is_own =
            |domains: &[String]| !domains.is_empty() && domains.iter().all(|domain| self.scope.has(domain));
        let own = self.metrics.reloads().faults.into_iter().filter(|fault| is_own(&fault.domains));
        own.map(|fault| fault.message).reduce(|all, next| all + "\n" + &next)
    }
}

/// The domains that the caller sees and changes. Other services may use the same Redis, so there they are only those
/// of the rules. So are those of a token with a scope.
#[derive(Clone)]
pub struct OwnDomains {
    pub rules: Arc<RuleSet>,
    only_those_of_rules: bool,
    scope: DomainScope,
}

impl OwnDomains {
    pub fn has(&self, domain: &str) -> bool {
        !self.only_those_of_rules
            || (self.scope.has(domain) && self.rules.domain(domain.as_bytes()).is_some())
    }

    /// Those of them that the rules have.
    pub fn iter(&self) -> impl Iterator<Item = &Domain> {
        self.rules.domains().iter().filter(|domain| self.scope.has(&domain.name))
    }

    pub fn check(&self, domain: &str) -> Result<(), Problem> {
        if !self.scope.has(domain) {
            return Err(Problem::not_found(format!("this token is not for the domain {domain:?}")));
        }
        self.has(domain).then_some(()).ok_or_else(|| Problem::unknown_domain(domain))
    }

    /// The domain of the rule with this name.
    pub fn of_rule(&self, rule: &str) -> Option<&str> {
        self.candidates(rule)
            .map(|domain| &*domain.name)
            .filter(|name| self.scope.has(name))
            .max_by_key(|name| name.len())
    }

    /// The domains with whose name a rule's begins. The audit log names a plan as `shop plan pro`.
    fn candidates(&self, rule: &str) -> impl Iterator<Item = &Domain> {
        self.rules.domains().iter().filter(|domain| {
            after(&domain.name, rule.as_bytes()).is_some_and(|rest| matches!(rest, [b'.' | b' ', ..]))
        })
    }

    /// Whether the rule is in one of the domains. `a.b.c` can be in `a` or in `a.b`, so it must also be unlike each
    /// rule of the other.
    pub fn has_rule(&self, rule: &str) -> bool {
        let could_have = |domain: &Domain| {
            let rest = rule.as_bytes().get(domain.name.len() + 1..).unwrap_or_default();
            let mut first_keys = self.rules.rules_of(domain).filter_map(|rule| rule.levels.first());
            rest.starts_with(b"plan ")
                || rest.starts_with(b"credits ")
                || first_keys.any(|level| after(&level.key, rest).is_some())
        };
        let mut others = self.candidates(rule).filter(|domain| !self.scope.has(&domain.name));
        !self.only_those_of_rules || (self.of_rule(rule).is_some() && !others.any(could_have))
    }

    /// Whether a rule passes a filter by domain, if there is one.
    pub fn is_rule_in(&self, rule: &str, domain: Option<&str>) -> bool {
        domain.is_none() || self.of_rule(rule) == domain
    }

    /// Fails while it is not known which domains they are. A backup would be empty, and look complete.
    pub fn require_known(&self) -> Result<(), Problem> {
        let is_known = !self.only_those_of_rules || !self.rules.version().is_empty();
        is_known.then_some(()).ok_or_else(|| Problem::unavailable("this node has yet to load its rules"))
    }
}

/// The rest of a rule's name, if that begins with `text`. The name has `_` for some punctuation.
fn after<'a>(text: &str, name: &'a [u8]) -> Option<&'a [u8]> {
    let (start, rest) = name.split_at_checked(text.len())?;
    let is_alike = |(own, shown): (u8, &u8)| own == *shown || (*shown == b'_' && b":|.".contains(&own));
    text.bytes().zip(start).all(is_alike).then_some(rest)
}
