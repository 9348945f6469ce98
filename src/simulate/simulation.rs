//! The service's own limiter on a simulated clock.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use crate::adapt::{Adapter, SYNC_INTERVAL};
use crate::algorithm::{Micros, SECOND};
use crate::clock::{Clock, micros};
use crate::limiter::{
    Descriptor, Engine, EngineInputs, Limiter, LimiterSettings, Outcome, Request, RequestError,
};
use crate::overrides::Tables;
use crate::rules::{Limit, Rule, RuleSet};
use crate::shared_state::SharedState;

/// The year 2112. Later instants leave the range in which every store's arithmetic is exact.
pub const LATEST: Micros = 1 << 52;

/// This long after its last report, a pool with `adapt` is back at the rule's amount, and has nothing left to do.
const ADAPTS_FOR: Micros = 300 * SECOND;

/// A node on the embedded store. Nobody waits in its leaky buckets, no deadline cuts their queues short, and no bucket
/// is evicted.
pub struct Node {
    pub limiter: Limiter,
    pub adapter: Arc<Adapter>,
}

impl Node {
    /// It shares its buckets with `peer`, and its pools' record with all that have this `state`, as on Redis.
    pub fn new(rules: Arc<RuleSet>, inputs: EngineInputs, state: &SharedState, peer: Option<&Self>) -> Self {
        let settings = LimiterSettings {
            max_hold: Duration::MAX,
            hold_answers: false,
            memory_buckets: usize::MAX,
            ..LimiterSettings::default()
        };
        let adapter = Adapter::new(
            state.for_node(inputs.node_id),
            inputs.pools.clone(),
            inputs.tables.clone(),
            inputs.metrics.clone(),
        );
        let engine = Engine::new(settings, inputs);
        engine.install(rules);
        let limiter = match peer {
            Some(peer) => peer.limiter.on_same_store(engine),
            None => Limiter::embedded(engine),
        };
        Self { limiter, adapter }
    }
}

/// One node, whose buckets start fresh, and the clock that requests move.
pub struct Simulation {
    clock: Clock,
    node: Node,
    runtime: Runtime,
    /// The reports and releases that are yet to be sent, by their time.
    later: BTreeMap<Micros, Vec<Request>>,
    /// The adapter runs at its usual interval from `next_sync`, for as long as that is before `adapts_until`.
    next_sync: Micros,
    adapts_until: Micros,
}

impl Simulation {
    /// `tables` has what operators have set.
    pub fn new(rules: Arc<RuleSet>, tables: Arc<Tables>) -> io::Result<Self> {
        let clock = Clock::manual(0);
        let inputs = EngineInputs { clock: clock.clone(), tables, ..EngineInputs::default() };
        let node = Node::new(rules, inputs, &SharedState::in_memory(clock.clone()), None);
        let runtime = Builder::new_current_thread().build()?;
        Ok(Self { clock, node, runtime, later: BTreeMap::new(), next_sync: 0, adapts_until: 0 })
    }

    /// Checks a request that arrives at `time`, after all that is due by then. Times must not go back.
    pub fn check(&mut self, time: Micros, request: &Request) -> Result<Outcome, RequestError> {
        while let Some(due) = self.later.first_entry().filter(|due| *due.key() <= time) {
            let (then, requests) = due.remove_entry();
            requests.iter().try_for_each(|request| self.send(then, request).map(drop))?;
        }
        self.send(time, request)
    }

    /// Has these descriptors sent at `time`, as Envoy does when `request` has ended.
    pub fn follow_up(&mut self, time: Micros, request: &Request, descriptors: Vec<Descriptor>) {
        let request = Request { domain: request.domain.clone(), descriptors, ..Request::default() };
        self.later.entry(time).or_default().push(request);
    }

    fn send(&mut self, time: Micros, request: &Request) -> Result<Outcome, RequestError> {
        // This is what the service's adapter would have done in the background by now.
        while self.next_sync < time.min(self.adapts_until) {
            self.clock.set(self.next_sync);
            // Only Redis can make a sync fail.
            let _ = self.runtime.block_on(self.node.adapter.sync());
            self.next_sync += micros(SYNC_INTERVAL);
        }
        self.clock.set(time);
        let outcome = self.runtime.block_on(self.node.limiter.check(request))?;
        if outcome.descriptors.iter().any(|resolved| resolved.is_report()) {
            self.next_sync = self.next_sync.max(time);
            self.adapts_until = time.saturating_add(ADAPTS_FOR);
        }
        Ok(outcome)
    }
}

/// A limit's name or, if it has none, its rule and its amount.
pub fn label(rule: &Rule, limit: &Limit) -> String {
    limit.name.as_deref().map_or_else(|| format!("{} ({})", rule.path(), limit.describe()), str::to_owned)
}
