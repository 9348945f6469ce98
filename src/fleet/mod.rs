//! What nodes tell each other, so that any one of them can answer for all.
//!
//! None of it is on the request's path. Once a second a node reads its own counters (`sampling`) and then, if the
//! store is Redis, writes what it found and reads who else is there (`exchange`). The other nodes' figures are read
//! only when an operator asks (`figures`). A node also keeps its own history in memory, which is all there is on
//! the embedded store, and what it falls back on while Redis is down.
//!
//! # Example
//!
//! A client floods node C, and an operator has the console open on node A.
//!
//! 1. At the turn of the second C finds 900 refusals. It stores its [`Summary`], in which the client leads the
//!    most refused, and adds the 900 to that second's cell of the history.
//! 2. The console asks A for `/v1/refused?scope=fleet`. A reads the live nodes' summaries and sums them.
//! 3. The operator blocks the client. A adds an entry to the audit log, under the name of the operator's token.
//! 4. Node D starts an hour later. It reads the flood from the history, and the block from the audit log.
//!
//! # Files
//!
//! | File | Its job |
//! |---|---|
//! | `heartbeat` | Counts the live nodes, those of earlier releases included. |
//! | `tables` | The storage under all the rest, in Redis or in memory. |
//! | `roster`, `summary`, `history`, `tail`, `penalties`, `audit/` | One kind of record each. |
//! | `meter`, `sampling`, `exchange` | The work of each second. |
//! | `figures`, `changes` | What the admin API asks: the fleet's figures, and recording and listing changes. |

mod audit;
mod changes;
mod counts;
mod exchange;
mod figures;
mod heartbeat;
mod history;
mod meter;
mod penalties;
mod roster;
mod sampling;
mod settings;
mod summary;
mod tables;
mod tail;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::audit::AuditLog;
pub use self::audit::{AuditEntry, AuditFilter, Author, Change, LimitChange};
pub use self::counts::{Counts, id_of};
use self::exchange::Peers;
use self::figures::ReadSummaries;
pub use self::figures::{Coverage, Scope};
use self::history::History;
pub use self::history::{HOUR, Span};
use self::meter::Meter;
pub use self::penalties::RunningPenalty;
pub use self::roster::{NodeRecord, rules_versions};
pub use self::settings::{ClientNames, FleetSettings};
pub use self::summary::{Client, RuleClients, Summary};
use self::tables::{FleetClock, Tables};
use self::tail::Watches;
use crate::algorithm::Micros;
use crate::clock::Clock;
use crate::limiter::Limiter;
use crate::store::redis::{Deployment, Pool};
use crate::telemetry::Metrics;

/// What the fleet has in common with the other parts of the service.
pub struct FleetInputs {
    pub limiter: Limiter,
    pub metrics: Arc<Metrics>,
    pub clock: Clock,
    /// The main Redis, unless the store is embedded.
    pub redis: Option<Arc<Pool>>,
    pub deployments: Vec<Deployment>,
    /// Where the heartbeat keeps the number of live nodes.
    pub node_count: Arc<AtomicU32>,
    /// The embedded store's state file, beside which the audit log is kept.
    pub state_file: Option<PathBuf>,
}

#[cfg(any(test, feature = "internals"))]
impl FleetInputs {
    /// The inputs of a node on the embedded store, with no state file.
    pub fn embedded(limiter: Limiter, engine: &crate::limiter::EngineInputs) -> Self {
        Self {
            limiter,
            metrics: Arc::clone(&engine.metrics),
            clock: engine.clock.clone(),
            redis: None,
            deployments: Vec::new(),
            node_count: Arc::clone(&engine.node_count),
            state_file: None,
        }
    }
}

/// This node's part in the fleet.
pub struct Fleet {
    id: String,
    settings: FleetSettings,
    started_at: Micros,
    inputs: FleetInputs,
    clock: FleetClock,
    meter: Mutex<Meter>,
    own_history: History,
    watches: Mutex<Watches>,
    peers: Mutex<Peers>,
    audit: AuditLog,
    /// `None` on the embedded store, where this node is the whole fleet.
    shared: Option<Shared>,
}

/// What is in Redis.
struct Shared {
    tables: Arc<Tables>,
    history: History,
    summaries: tokio::sync::Mutex<ReadSummaries>,
}

impl Fleet {
    pub fn new(mut settings: FleetSettings, inputs: FleetInputs) -> Arc<Self> {
        let clock = FleetClock::new(inputs.clock.clone());
        let key_prefix = &inputs.limiter.settings().key_prefix;
        let tables =
            inputs.redis.clone().map(|pool| Arc::new(Tables::in_redis(pool, key_prefix, clock.clone())));
        if tables.is_none() {
            settings.clients = ClientNames::Values;
        }
        let audit_file = inputs.state_file.as_ref().map(|path| path.with_added_extension("audit"));
        Arc::new(Self {
            id: format!("{:016x}", fastrand::u64(..)),
            settings,
            started_at: clock.now(),
            inputs,
            clock,
            meter: Mutex::default(),
            own_history: History::new(Arc::new(Tables::in_memory())),
            watches: Mutex::default(),
            peers: Mutex::default(),
            audit: AuditLog::new(tables.clone(), audit_file),
            shared: tables.map(|tables| Shared {
                history: History::new(Arc::clone(&tables)),
                summaries: Default::default(),
                tables,
            }),
        })
    }

    /// Spawns the work of each second. When `draining` is cancelled, the tasks on `tasks` store their last figures
    /// and take this node out of the fleet.
    pub fn start(self: &Arc<Self>, tasks: &TaskTracker, draining: &CancellationToken) {
        let (samples, sampled) = watch::channel(Arc::default());
        tasks.spawn(Arc::clone(self).sample_each_second(samples, draining.clone()));
        tokio::spawn(Arc::clone(self).keep_the_audit_log());
        if let Some(redis) = self.inputs.redis.clone() {
            tasks.spawn(Arc::clone(self).exchange_each_second(sampled));
            tokio::spawn(Arc::clone(self).share_penalties(Arc::clone(&redis)));
            let key_prefix = self.inputs.limiter.settings().key_prefix.clone();
            let (node_count, draining) = (Arc::clone(&self.inputs.node_count), draining.clone());
            tasks.spawn(async move { heartbeat::run(redis, &key_prefix, node_count, draining).await });
        }
    }

    /// The time that the nodes share.
    pub fn now(&self) -> Micros {
        self.clock.now()
    }

    pub fn node_id(&self) -> &str {
        &self.id
    }
}
