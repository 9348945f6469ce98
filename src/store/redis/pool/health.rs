//! What all threads together know of each shard. An outage is logged here, once for the process.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::fault::{Fault, FaultKind};
use crate::telemetry::Metrics;
use crate::throttle::Throttle;

/// The pause between log lines about error replies, which can come for every call.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DeploymentHealth {
    pub shards: Vec<ShardHealth>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ShardHealth {
    /// An address, or the master's name under Sentinel.
    pub name: String,
    /// Whether any thread has a working connection.
    pub connected: bool,
    /// The cause of the outage, while any thread's breaker is open.
    pub problem: Option<String>,
}

impl DeploymentHealth {
    pub fn is_connected(&self) -> bool {
        self.shards.iter().any(|shard| shard.connected)
    }

    /// Whether some shard is connected, with no thread's breaker open.
    pub fn serves_every_thread(&self) -> bool {
        self.shards.iter().any(|shard| shard.connected && shard.problem.is_none())
    }
}

/// Collects what each thread reports about each shard.
pub struct HealthRegistry {
    metrics: Arc<Metrics>,
    shards: Mutex<BTreeMap<Arc<str>, Entry>>,
    warnings: Throttle,
}

#[derive(Default)]
struct Entry {
    /// The number of reporters in each [`Condition`].
    reporters: [usize; 3],
    /// One fault for each kind seen in this outage, the latest last.
    outage: Vec<Fault>,
}

#[derive(Clone, Copy)]
enum Condition {
    Untried,
    Up,
    Down,
}

impl Entry {
    fn any(&self, condition: Condition) -> bool {
        self.reporters[condition as usize] > 0
    }
}

impl HealthRegistry {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, shards: Mutex::default(), warnings: Throttle::every(WARNING_INTERVAL) }
    }

    pub fn reporter(self: &Arc<Self>, shard: Arc<str>) -> Reporter {
        self.shards.lock().entry(Arc::clone(&shard)).or_default().reporters[Condition::Untried as usize] += 1;
        Reporter { registry: Arc::clone(self), shard, condition: Condition::Untried }
    }

    pub fn snapshot(&self) -> DeploymentHealth {
        let describe = |(name, entry): (&Arc<str>, &Entry)| ShardHealth {
            name: name.to_string(),
            connected: entry.any(Condition::Up),
            problem: entry.outage.last().map(|fault| fault.cause.to_string()),
        };
        DeploymentHealth { shards: self.shards.lock().iter().map(describe).collect() }
    }

    /// Whether the latest fault of some shard points to Weir's settings.
    pub fn blames_the_settings(&self) -> bool {
        let shards = self.shards.lock();
        shards.values().filter_map(|entry| entry.outage.last()).any(|fault| fault.kind.blames_the_settings())
    }

    /// Logs trouble that opens no breaker, such as a server that is out of memory.
    pub fn warn_throttled(&self, shard: &str, cause: &str) {
        if self.warnings.allows() {
            tracing::warn!("Redis at {shard} refused a call (logged at most once a minute): {cause}");
        }
    }
}

/// One thread's view of one shard.
pub struct Reporter {
    registry: Arc<HealthRegistry>,
    shard: Arc<str>,
    condition: Condition,
}

impl Reporter {
    pub fn up(&mut self) {
        self.report(Some(Condition::Up), None);
    }

    pub fn down(&mut self, fault: &Fault) {
        self.report(Some(Condition::Down), Some(fault));
    }

    /// Records this reporter's new condition, or with `None` removes the reporter.
    fn report(&mut self, condition: Option<Condition>, fault: Option<&Fault>) {
        let shard = &self.shard;
        let mut shards = self.registry.shards.lock();
        let Some(entry) = shards.get_mut(shard) else { return };
        entry.reporters[self.condition as usize] -= 1;
        if let Some(condition) = condition {
            entry.reporters[condition as usize] += 1;
            self.condition = condition;
        }
        if let Some(fault) = fault {
            match entry.outage.iter().position(|seen| seen.kind == fault.kind) {
                Some(seen) => drop(entry.outage.remove(seen)),
                None => log_outage(shard, fault),
            }
            entry.outage.push(fault.clone());
        } else if entry.any(Condition::Up) && !entry.any(Condition::Down) && !entry.outage.is_empty() {
            entry.outage.clear();
            tracing::warn!("Redis at {shard} is available again");
        }
        let is_gone = entry.reporters == [0; 3];
        self.registry.metrics.breaker(shard, !is_gone && !entry.outage.is_empty());
        if is_gone {
            shards.remove(shard);
        }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.report(None, None);
    }
}

fn log_outage(shard: &str, fault: &Fault) {
    let cause = &fault.cause;
    match fault.kind {
        FaultKind::Unusable => tracing::error!("Redis at {shard} cannot be used: {cause}"),
        _ => {
            tracing::error!("Redis at {shard} is unavailable, so its limits follow on_store_failure: {cause}")
        }
    }
}
