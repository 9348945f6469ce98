//! The health of the nodes, and of this one in detail.

use std::collections::BTreeMap;
use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Report, report, truncated};
use crate::admin::call::{Answer, Call};
use crate::admin::kinds::Resource;
use crate::admin::kinds::shadows::ShadowFields;
use crate::admin::state::Admin;
use crate::admin::values::{Place, View};
use crate::algorithm::SECOND;
use crate::clock::micros;
use crate::fleet::{Counts, NodeRecord, Scope, rules_versions};
use crate::overrides::{Shadow, Summary};
use crate::rules::Plan;
use crate::store::redis::ShardHealth;

const MAX_SHADOWS: usize = 20;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct NodesQuery {
    /// Whose figures to give. By default the fleet's for /v1/nodes, and the node's for /v1/status.
    scope: Option<Scope>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Nodes {
    pub nodes: Vec<Node>,
    /// The nodes' rules have differed for five seconds or more.
    pub rules_differ: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Node {
    pub id: String,
    pub name: String,
    /// The node that answered.
    pub is_self: bool,
    pub version: String,
    pub started_at: Timestamp,
    pub shadow_mode: bool,
    pub rules: NodeRules,
    pub store: NodeStore,
    pub load: NodeLoad,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NodeRules {
    /// Empty until they have loaded.
    pub version: String,
    pub count: usize,
    pub loaded_at: Option<Timestamp>,
    /// Why the last reload failed.
    pub error: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NodeStore {
    pub healthy: bool,
    pub problem: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NodeLoad {
    pub calls_per_second: Counts,
    /// Of the gRPC threads, in the last second.
    pub busy_percent: u64,
}

pub async fn list(Call { admin, query, .. }: Call<NodesQuery>) -> Answer<Report<Nodes>> {
    let (coverage, found) = admin.fleet.nodes(query.scope.unwrap_or(Scope::Fleet)).await;
    let nodes = found.records.into_iter().map(|node| show(node, &admin)).collect();
    Ok(report(coverage, Nodes { nodes, rules_differ: found.rules_differ }))
}

fn show(node: NodeRecord, admin: &Admin) -> Node {
    let loaded_at = node.rules_loaded_at.map(|at| truncated(at, SECOND));
    Node {
        is_self: node.id == admin.fleet.node_id(),
        id: node.id,
        name: node.name,
        version: node.version,
        started_at: truncated(node.started_at, SECOND),
        shadow_mode: node.shadow_mode,
        rules: NodeRules {
            version: node.rules_version,
            count: node.rules_count,
            loaded_at,
            error: admin.visible_rules_error(node.rules_error),
        },
        store: NodeStore { healthy: node.store_problem.is_none(), problem: node.store_problem },
        load: NodeLoad { calls_per_second: node.calls, busy_percent: node.busy_percent },
    }
}

#[derive(Serialize, ToSchema)]
pub struct Status {
    /// Only for the fleet. The other fields are always those of the node that answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    fleet: Option<FleetStatus>,
    version: &'static str,
    nodes: u64,
    shadow_mode: bool,
    store: StoreStatus,
    rules: RulesStatus,
    overrides: Summary,
    clients: Summary,
    boosts: Summary,
    blocks: Summary,
    exemptions: Summary,
    lists: Summary,
    /// The first 20 limits that an operator has stopped from refusing.
    shadows: Vec<View<ShadowFields>>,
}

#[derive(Serialize, ToSchema)]
struct FleetStatus {
    nodes: usize,
    rules_versions: Vec<String>,
    rules_differ: bool,
    /// Nodes whose last reload failed.
    rules_failing: usize,
    /// Nodes that cannot use some shard.
    store_unhealthy: usize,
    calls_per_second: Counts,
}

#[derive(Serialize, ToSchema)]
struct StoreStatus {
    /// `embedded` or `redis`.
    kind: &'static str,
    healthy: bool,
    shards: Vec<ShardHealth>,
}

#[derive(Serialize, ToSchema)]
struct RulesStatus {
    version: String,
    count: usize,
    domains: Vec<DomainStatus>,
    loaded_at: Option<Timestamp>,
    /// Why the last reload failed.
    error: Option<ReloadError>,
}

#[derive(Serialize, ToSchema)]
struct DomainStatus {
    name: String,
    client_key: Option<String>,
    #[schema(value_type = BTreeMap<String, Object>)]
    plans: BTreeMap<String, Plan>,
}

#[derive(Serialize, ToSchema)]
struct ReloadError {
    message: String,
    at: Timestamp,
}

pub async fn status(Call { admin, query, .. }: Call<NodesQuery>) -> Answer<Report<Status>> {
    let (coverage, found) = admin.fleet.nodes(query.scope.unwrap_or(Scope::Node)).await;
    let records = &found.records;
    let fleet = (coverage.scope == Scope::Fleet).then(|| FleetStatus {
        nodes: records.len(),
        rules_versions: rules_versions(records).into_iter().map(str::to_owned).collect(),
        rules_differ: found.rules_differ,
        rules_failing: records
            .iter()
            .filter(|node| admin.visible_rules_error(node.rules_error.clone()).is_some())
            .count(),
        store_unhealthy: records.iter().filter(|node| node.store_problem.is_some()).count(),
        calls_per_second: records.iter().fold(Counts::default(), |sum, node| sum.plus(node.calls)),
    });
    let shards: Vec<_> = admin.deployments.iter().flat_map(|redis| redis.health().shards).collect();
    let kind = if admin.deployments.is_empty() { "embedded" } else { "redis" };
    let healthy = shards.iter().all(|shard| shard.connected && shard.problem.is_none());
    let status = Status {
        fleet,
        version: env!("CARGO_PKG_VERSION"),
        nodes: admin.limiter.live_nodes().into(),
        shadow_mode: admin.limiter.settings().shadow_mode,
        store: StoreStatus { kind, healthy, shards },
        rules: rules_status(&admin),
        overrides: admin.collections.overrides.summary(),
        clients: admin.collections.assignments.summary(),
        boosts: admin.collections.boosts.summary(),
        blocks: admin.collections.blocks.summary(),
        exemptions: admin.collections.exemptions.summary(),
        lists: admin.collections.lists.summary(),
        shadows: shadows(&admin),
    };
    Ok(report(coverage, status))
}

fn shadows(admin: &Admin) -> Vec<View<ShadowFields>> {
    let domains = admin.domains();
    let own = admin.collections.shadows.values(None, None).filter(|(target, _)| domains.has(target.domain()));
    own.take(MAX_SHADOWS)
        .map(|(target, it)| View { place: Place::of::<Shadow>(&target), fields: it.fields() })
        .collect()
}

fn rules_status(admin: &Admin) -> RulesStatus {
    let (rules, reloads) = (admin.limiter.rules(), admin.metrics.reloads());
    let instant =
        |at: SystemTime| truncated(at.duration_since(SystemTime::UNIX_EPOCH).map_or(0, micros), SECOND);
    let own = admin.domains();
    let domains = own.iter().map(|domain| DomainStatus {
        name: domain.name.to_string(),
        client_key: domain.client_key.clone(),
        plans: domain.plans().map(|(name, plan)| (name.to_owned(), plan.clone())).collect(),
    });
    RulesStatus {
        version: rules.version().to_owned(),
        count: rules.rules().iter().filter(|rule| admin.scope.has(&rule.domain)).count(),
        domains: domains.collect(),
        loaded_at: reloads.loaded.map(|(_, at)| instant(at)),
        error: reloads.error.and_then(|(message, at)| {
            Some(ReloadError { message: admin.visible_rules_error(Some(message))?, at: instant(at) })
        }),
    }
}
