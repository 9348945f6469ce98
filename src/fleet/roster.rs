//! The live nodes as each describes itself, how many there are, and what is amiss among them.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::counts::Counts;
use crate::algorithm::{Micros, SECOND};
use crate::limiter::TapFilter;
use crate::store::StoreError;

/// After an outage or a flush the table fills up one node at a time, so a lower count is believed only after this many
/// good rounds in a row.
const SETTLING_ROUNDS: u32 = 4;
/// A node samples for at most this many filters of other nodes.
const MAX_FOREIGN_FILTERS: usize = 8;
/// Nodes never reload or start in the same instant, so a difference among them counts only once it has lasted this
/// long.
const A_MOMENT: Micros = 5 * SECOND;

/// What a node says of itself each second. It is stored as JSON, under the node's id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeRecord {
    pub id: String,
    pub name: String,
    pub version: String,
    pub started_at: Micros,
    pub written_at: Micros,
    /// Empty until the rules have loaded.
    pub rules_version: String,
    pub rules_count: usize,
    pub rules_loaded_at: Option<Micros>,
    /// Why the last reload failed.
    pub rules_error: Option<String>,
    /// Why a shard of the store cannot be used.
    pub store_problem: Option<String>,
    pub shadow_mode: bool,
    /// The calls of the last second.
    pub calls: Counts,
    /// The share of the last second in which the gRPC threads were busy.
    pub busy_percent: u64,
    /// The node stores no lists of clients.
    pub withholds_clients: bool,
    /// What is being watched through this node with `weir tail`.
    pub watches: Vec<TapFilter>,
}

/// The table of nodes at one time.
pub struct Roster {
    /// The live nodes, by name.
    pub nodes: Vec<NodeRecord>,
    /// The number of live nodes, those whose record cannot be read included.
    count: u32,
    /// Whether the table had this node.
    had_own: bool,
}

impl Roster {
    /// `own` takes the place of this node's stored record, which is older or missing.
    pub fn new(mut stored: BTreeMap<String, Bytes>, own: NodeRecord) -> Self {
        let had_own = stored.remove(&own.id).is_some();
        let mut nodes: Vec<NodeRecord> =
            stored.values().filter_map(|json| serde_json::from_slice(json).ok()).collect();
        nodes.push(own);
        nodes.sort_by(|one, other| (&one.name, &one.id).cmp(&(&other.name, &other.id)));
        Self { nodes, count: stored.len() as u32 + 1, had_own }
    }
}

/// The versions of the rules that these nodes have loaded.
pub fn rules_versions(nodes: &[NodeRecord]) -> BTreeSet<&str> {
    nodes.iter().map(|node| &*node.rules_version).filter(|version| !version.is_empty()).collect()
}

/// What this node last learned of the others.
#[derive(Default)]
pub struct Peers {
    pub count: NodeCount,
    /// The filters that are watched through other nodes.
    pub watches: BTreeSet<TapFilter>,
    /// The versions of the rules that other nodes run, once this node has seen the others.
    pub rules_versions: Option<BTreeSet<String>>,
    /// Whether the nodes' rules have differed for more than a moment.
    pub rules_differ: bool,
    several_versions_since: Option<Micros>,
    /// Why the latest round failed.
    pub failure: Option<StoreError>,
}

impl Peers {
    pub fn observe(&mut self, roster: &Roster, own_id: &str, now: Micros) {
        let others = || roster.nodes.iter().filter(|node| node.id != own_id);
        self.count.observe(roster.count, roster.had_own, now);
        self.watches = others().flat_map(|node| &node.watches).take(MAX_FOREIGN_FILTERS).cloned().collect();
        self.rules_versions = Some(others().map(|node| node.rules_version.clone()).collect());

        let versions = rules_versions(&roster.nodes);
        self.several_versions_since =
            (versions.len() > 1).then(|| self.several_versions_since.unwrap_or(now));
        let rules_differ =
            self.several_versions_since.is_some_and(|since| now.saturating_sub(since) >= A_MOMENT);
        if rules_differ && !self.rules_differ {
            let versions = Vec::from_iter(versions).join(",");
            tracing::warn!(versions, "the nodes run different rules; `weir nodes` shows which runs which");
        } else if self.rules_differ && !rules_differ {
            tracing::warn!("the nodes run the same rules again");
        }
        self.rules_differ = rules_differ;
    }

    pub fn end_round(&mut self, failure: Option<StoreError>) {
        if failure.is_some() {
            self.watches.clear();
        }
        self.failure = failure;
    }
}

/// The number of live nodes, by which each knows its share of a limit when Redis fails. An outage does not lower it.
#[derive(Default)]
pub struct NodeCount {
    pub nodes: u32,
    good_rounds: u32,
    last_round: Micros,
}

impl NodeCount {
    pub fn observe(&mut self, nodes: u32, had_own: bool, now: Micros) {
        // A round that follows an outage finds that the other nodes have lapsed.
        let is_punctual = now.abs_diff(std::mem::replace(&mut self.last_round, now)) < 2 * SECOND;
        self.good_rounds = if is_punctual && had_own { self.good_rounds.saturating_add(1) } else { 0 };
        if nodes > self.nodes || self.good_rounds >= SETTLING_ROUNDS {
            self.nodes = nodes;
        }
    }
}
