//! What this node keeps for its part in the fleet.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use parking_lot::Mutex;

use super::activity::{Activities, Subjects};
use super::audit::{AuditLog, MAX_ENTRIES};
use super::counts::Meter;
use super::history::History;
use super::roster::Peers;
use super::summary::{ClientNames, ReadSummaries};
use super::tail::Watches;
use crate::algorithm::Micros;
use crate::clock::Clock;
use crate::limiter::{Limiter, MAX_LISTED_PENALTIES};
use crate::shared_state::{Collection, FileError, SharedState, Table};
use crate::store::redis::Deployment;
use crate::telemetry::Metrics;

/// The bound on each table that has an entry or a few for each node.
const MAX_NODE_ENTRIES: usize = 10_000;

#[derive(Clone, Debug, Default)]
pub struct FleetSettings {
    pub node_name: String,
    pub clients: ClientNames,
}

/// What the fleet has in common with the other parts of the service.
pub struct FleetInputs {
    pub limiter: Limiter,
    pub metrics: Arc<Metrics>,
    /// This node's own clock, by which the limiter's observers go.
    pub clock: Clock,
    pub state: SharedState,
    pub deployments: Vec<Deployment>,
    /// Where the number of live nodes is kept for the limiter.
    pub node_count: Arc<AtomicU32>,
}

#[cfg(any(test, feature = "internals"))]
impl FleetInputs {
    /// The inputs of a node whose buckets are in memory.
    pub fn embedded(limiter: Limiter, engine: &crate::limiter::EngineInputs, state: SharedState) -> Self {
        Self {
            limiter,
            metrics: Arc::clone(&engine.metrics),
            clock: engine.clock.clone(),
            state,
            deployments: Vec::new(),
            node_count: Arc::clone(&engine.node_count),
        }
    }
}

/// This node's part in the fleet.
pub struct Fleet {
    pub(super) id: String,
    pub(super) settings: FleetSettings,
    pub(super) started_at: Micros,
    pub(super) inputs: FleetInputs,
    pub(super) meter: Mutex<Meter>,
    pub(super) own_history: History,
    pub(super) own_activities: Activities,
    pub(super) watches: Mutex<Watches>,
    pub(super) peers: Mutex<Peers>,
    pub audit: AuditLog,
    /// `None` on the embedded store, where this node is the whole fleet.
    pub(super) shared: Option<Shared>,
}

/// The tables in Redis.
pub struct Shared {
    /// Each live node's `NodeRecord` as JSON, by the node's id.
    pub nodes: Table,
    /// Each live node's `Summary`, by the node's id.
    pub summaries: Table,
    /// The last few seconds' batches of sampled calls as JSON, by node and time.
    pub tail: Table,
    /// The running penalties. An entry's key is its `PenaltyNote` as JSON, and it has no value.
    pub penalties: Table,
    pub history: History,
    pub activities: Activities,
    /// When those two were last flushed.
    pub flushed_at: AtomicU64,
    /// The subjects of `activities` as they were last read, and when.
    pub read_subjects: tokio::sync::Mutex<(Micros, Subjects)>,
    pub read_summaries: tokio::sync::Mutex<ReadSummaries>,
}

impl Fleet {
    pub fn new(mut settings: FleetSettings, inputs: FleetInputs) -> Result<Arc<Self>, FileError> {
        let state = &inputs.state;
        let shared = state.is_in_redis().then(|| Shared {
            nodes: state.table("nodes", MAX_NODE_ENTRIES),
            summaries: state.table("summaries", MAX_NODE_ENTRIES),
            tail: state.table("tail", MAX_NODE_ENTRIES),
            penalties: state.table("fleet1:penalties", MAX_LISTED_PENALTIES),
            history: History::new(state),
            activities: Activities::new(state),
            flushed_at: AtomicU64::new(0),
            read_subjects: Default::default(),
            read_summaries: Default::default(),
        });
        if shared.is_none() {
            settings.clients = ClientNames::Values;
        }
        Ok(Arc::new(Self {
            id: state.node_id().to_string(),
            settings,
            started_at: state.now(),
            meter: Mutex::default(),
            own_history: History::new(&SharedState::in_memory(inputs.clock.clone())),
            own_activities: Activities::new(&SharedState::in_memory(inputs.clock.clone())),
            watches: Mutex::default(),
            peers: Mutex::default(),
            audit: Collection::open(state, MAX_ENTRIES, Box::new(|_, _| ()), || ())?,
            shared,
            inputs,
        }))
    }

    /// The time that the nodes share.
    pub fn now(&self) -> Micros {
        self.inputs.state.now()
    }

    pub fn node_id(&self) -> &str {
        &self.id
    }
}
