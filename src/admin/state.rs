//! What the routes of the admin API share.

use std::sync::Arc;

use super::problem::Problem;
use crate::adapt::Adapter;
use crate::fleet::Fleet;
use crate::ledger::Ledger;
use crate::limiter::Limiter;
use crate::overrides::Collections;
use crate::rules::RuleSet;
use crate::store::redis::Deployment;
use crate::telemetry::Metrics;

pub struct Admin {
    pub limiter: Limiter,
    pub metrics: Arc<Metrics>,
    pub collections: Collections,
    pub ledger: Arc<Ledger>,
    pub fleet: Arc<Fleet>,
    pub pools: Arc<Adapter>,
    /// The Redis deployments whose health `/v1/status` reports. The embedded store has none.
    pub deployments: Vec<Deployment>,
}

impl Admin {
    pub fn domains(&self) -> OwnDomains {
        OwnDomains { rules: self.limiter.rules(), is_shared: !self.deployments.is_empty() }
    }
}

/// The domains that this node's operators see and change. Other services may use the same Redis, so there they are
/// only those of the rules.
#[derive(Clone)]
pub struct OwnDomains {
    pub rules: Arc<RuleSet>,
    is_shared: bool,
}

impl OwnDomains {
    pub fn has(&self, domain: &str) -> bool {
        !self.is_shared || self.rules.domain(domain.as_bytes()).is_some()
    }

    pub fn check(&self, domain: &str) -> Result<(), Problem> {
        self.has(domain).then_some(()).ok_or_else(|| Problem::unknown_domain(domain))
    }

    /// The domain of the rule with this name, which has `_` for some of the punctuation in the domain's.
    pub fn of_rule(&self, rule: &str) -> Option<&str> {
        let begins_name = |domain: &&str| {
            let is_alike = |(own, shown): (u8, u8)| own == shown || (shown == b'_' && b":|.".contains(&own));
            // The audit log names a plan as `shop plan pro`.
            matches!(rule.as_bytes().get(domain.len()), Some(b'.' | b' '))
                && domain.bytes().zip(rule.bytes()).all(is_alike)
        };
        self.rules
            .domains()
            .iter()
            .map(|domain| &*domain.name)
            .filter(begins_name)
            .max_by_key(|name| name.len())
    }

    pub fn has_rule(&self, rule: &str) -> bool {
        !self.is_shared || self.of_rule(rule).is_some()
    }

    /// Fails while it is not known which domains they are. A backup would be empty, and look complete.
    pub fn require_known(&self) -> Result<(), Problem> {
        let is_known = !self.is_shared || !self.rules.version().is_empty();
        is_known.then_some(()).ok_or_else(|| Problem::unavailable("this node has yet to load its rules"))
    }
}
