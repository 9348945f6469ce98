//! What makes this node unhealthy, and what it waits for before it is ready.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::stores::Stores;
use crate::overrides::Tables;
use crate::rules::FailurePolicy;
use crate::server::HealthChecks;
use crate::store::redis::Deployment;

pub struct NodeHealth {
    pub stores: Stores,
    /// `HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED`
    pub needs_rules: bool,
    /// `REDIS_HEALTH_CHECK_ACTIVE_CONNECTION`
    pub needs_store: bool,
    /// Off under `FORCE_START_WITHOUT_INITIAL_CONFIG`.
    pub needs_all_rules: bool,
    pub tables: Arc<Tables>,
    /// Set once the node has had all that it waits for. It then stays ready through an outage of Redis, which every
    /// other node would meet too.
    pub has_started: AtomicBool,
}

impl NodeHealth {
    /// Whether some limit relies on the store: nobody has chosen what it answers without one, or they chose `error`.
    fn some_limit_needs_the_store(&self) -> bool {
        let rules = self.stores.engine.rules();
        let mut limits = rules.rules().iter().flat_map(|rule| &rule.limits);
        limits.any(|limit| limit.on_store_failure.is_none_or(|policy| policy == FailurePolicy::Error))
    }

    fn missing(&self) -> Option<&'static str> {
        let stores = &self.stores;
        if !stores.engine.has_loaded_rules() {
            return Some("the rules have not loaded yet");
        }
        // A rollout must not replace nodes that have a domain's last good rules with ones that have none.
        if self.needs_all_rules && stores.engine.rules().missing.is_some() {
            return Some("some of the rules have not loaded since the start; the log has the cause");
        }
        if !stores.deployments().all(|redis| redis.health().serves_every_thread()) {
            return Some("Redis has not answered yet");
        }
        if self.tables.are_known() {
            return None;
        }
        let mut shards = stores.deployments().flat_map(|redis| redis.health().shards);
        Some(if shards.any(|shard| shard.problem.is_some()) {
            "what operators have set cannot be read, because a Redis master is unavailable; the log names it"
        } else {
            "what operators have set has not been read from Redis yet"
        })
    }
}

impl HealthChecks for NodeHealth {
    /// An outage of Redis is no fault, since a restart would not help. A node that Redis has never let in is
    /// one, so that the rollout which brought its settings halts.
    fn fault(&self) -> Option<&'static str> {
        let stores = &self.stores;
        if self.needs_rules && stores.engine.rules().domains().is_empty() {
            Some("no rules are loaded")
        } else if self.needs_store && !stores.deployments().all(|redis| redis.health().is_connected()) {
            Some("Redis cannot be reached")
        } else if stores.deployments().any(Deployment::is_misconfigured) && self.some_limit_needs_the_store()
        {
            Some("Redis has never let this node in; the log has the cause")
        } else {
            None
        }
    }

    fn awaited(&self) -> Option<&'static str> {
        if self.has_started.load(Relaxed) {
            return None;
        }
        let missing = self.missing();
        self.has_started.fetch_or(missing.is_none(), Relaxed);
        missing
    }
}
