//! Keeps this node's amounts in step with the fleet's, and runs the controllers while this node leads.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{MissedTickBehavior, interval};

use super::record::{FleetRecord, PoolRecord, Standing};
use super::table::PoolTable;
use super::tally::{AdaptivePool, MAX_POOLS, Tally};
use crate::algorithm::{Micros, SECOND};
use crate::overrides::Tables;
use crate::shared_state::{SharedState, Table, Write, json_text};
use crate::store::{BucketId, StoreError};
use crate::telemetry::{Metrics, PoolGauges};
use crate::throttle::Throttle;

pub const SYNC_INTERVAL: Duration = Duration::from_millis(250);
const OVERFLOW_WARNING_INTERVAL: Duration = Duration::from_secs(60);

// The keys of the shared table. Every value but the leader's id is JSON.
const LEADER: &str = "leader";
const RECORD: &str = "record";
/// The part of the record that every node needs.
const STANDINGS: &str = "standings";
/// Begins the key of what one node has counted in one round, until the leader takes it.
const TALLIES: &str = "tallies:";

const MAX_ENTRIES: usize = 1024;
const LEADER_LIFETIME: Micros = SECOND;
/// Long enough for another node to take over from a leader that has stopped.
const TALLIES_LIFETIME: Micros = 3 * SECOND;
const RECORD_LIFETIME: Micros = 86_400 * SECOND;

pub struct Adapter {
    state: SharedState,
    shared: Table,
    table: Arc<PoolTable>,
    /// Where the pins are.
    operators: Arc<Tables>,
    metrics: Arc<Metrics>,
    /// The number of rounds so far. Its lock makes them take turns.
    rounds: tokio::sync::Mutex<u64>,
}

impl Adapter {
    pub fn new(
        state: SharedState,
        table: Arc<PoolTable>,
        operators: Arc<Tables>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        let shared = state.table("amounts", MAX_ENTRIES);
        Arc::new(Self { state, shared, table, operators, metrics, rounds: 0.into() })
    }

    /// Fetches the amounts, so that a new node's first requests meet them, and then keeps them current.
    pub async fn start(self: &Arc<Self>) {
        // A failure is logged by the task, which tries again at once.
        let _ = self.sync().await;
        let adapter = Arc::clone(self);
        tokio::spawn(async move { adapter.keep_in_sync().await });
    }

    async fn keep_in_sync(&self) {
        let mut ticks = interval(SYNC_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let (mut is_failing, mut unplaced, warnings) = (false, 0, Throttle::every(OVERFLOW_WARNING_INTERVAL));
        loop {
            ticks.tick().await;
            let result = self.sync().await;
            self.metrics.pools.sync_failures.add(result.is_err().into());
            match (std::mem::replace(&mut is_failing, result.is_err()), result) {
                (false, Err(error)) => {
                    tracing::warn!(%error, "the pools' amounts hold still until the store serves")
                }
                (true, Ok(())) => tracing::info!("the pools' amounts adapt again"),
                _ => {}
            }
            if self.metrics.pools.unplaced.get() > unplaced && warnings.allows() {
                unplaced = self.metrics.pools.unplaced.get();
                tracing::warn!(
                    "more than {MAX_POOLS} pools have `adapt`, and the rest keep their rule's amount; give such a \
                     rule a `value`, so that requests cannot make new pools"
                );
            }
        }
    }

    /// Sends this node's tallies and fetches the amounts. After a failure the amounts are as they were.
    pub async fn sync(&self) -> Result<(), StoreError> {
        let mut round = self.rounds.lock().await;
        *round += 1;
        let tallies = self.table.take_tallies();
        self.metrics.pools.unplaced.add(self.table.take_overflow());
        if !self.table.is_wanted() {
            self.install(Vec::new());
            return Ok(());
        }
        let node = self.state.node_id().to_string();
        let mut sent = Ok(true);
        if !tallies.is_empty() {
            let write = Write::set(format!("{TALLIES}{node}:{round}"), json_text(&tallies), TALLIES_LIFETIME);
            sent = self.shared.write(vec![write]).await;
        }
        // A Redis that is full takes no tallies, and still tells a node that has just started what the amounts are.
        let found = self.shared.get(&[STANDINGS.into(), LEADER.into()]).await?;
        let [standings, leader]: [Bytes; 2] = found.try_into().unwrap_or_default();
        // Damaged standings change nothing, and the leader's next write replaces them.
        if let Ok(standings) = serde_json::from_slice(if standings.is_empty() { b"[]" } else { &standings }) {
            self.install(standings);
        }
        sent?;
        // A node that has yet to read the pins would take them for ended.
        if (leader.is_empty() || leader == node) && self.operators.are_known() {
            self.lead(Write::set(LEADER, node, LEADER_LIFETIME).replacing(leader)).await?;
        }
        Ok(())
    }

    /// Takes all tallies and stores the controllers' next step, in one write that holds only if `claim` does.
    async fn lead(&self, claim: Write) -> Result<(), StoreError> {
        let (mut entries, now) = (self.shared.list().await?, self.state.now());
        let stored = entries.remove(RECORD).unwrap_or_default();
        entries.retain(|key, _| key.starts_with(TALLIES));
        if stored.is_empty() && entries.is_empty() {
            return Ok(());
        }
        let parse = |text: &Bytes| serde_json::from_slice::<Vec<(AdaptivePool, Tally)>>(text).ok();
        let tallies: Vec<_> = entries.values().filter_map(parse).flatten().collect();
        let mut record = FleetRecord::parse(&stored, now);
        let pin_of = |pool: &AdaptivePool| self.operators.pins.get(&pool.domain, pool.descriptor.as_bytes());
        self.metrics.pools.unplaced.add(record.step(&tallies, pin_of, now));

        let standings = record.standings();
        let mut writes = vec![
            claim,
            Write::set(RECORD, json_text(&record), RECORD_LIFETIME),
            Write::set(STANDINGS, json_text(&standings), RECORD_LIFETIME),
        ];
        writes.extend(entries.into_keys().map(Write::delete));
        if self.shared.write(writes).await? {
            self.install(standings);
        }
        Ok(())
    }

    /// What the fleet knows of each pool that has had requests lately.
    pub async fn pools(&self) -> Result<Vec<PoolRecord>, StoreError> {
        Ok(FleetRecord::parse(&self.shared.get_one(RECORD).await?, self.state.now()).pools)
    }

    /// Has the leader note a change of this pool's pin soon, even if the pool has no requests. The pin holds without
    /// that, so a failure does not matter.
    pub async fn note_pin(&self, pool: AdaptivePool) {
        self.table.count(BucketId(pool.bucket), || pool, |_| ());
        let _ = self.sync().await;
    }

    fn install(&self, standings: Vec<Standing>) {
        self.table.install(&standings);
        let gauges = standings.into_iter().map(|Standing { pool, amount, signal, is_pinned }| {
            let max = pool.goal.max;
            let gauges = PoolGauges { amount: amount.unwrap_or(max), max, signal, is_pinned };
            (format!("{}/{}", pool.domain, pool.descriptor), gauges)
        });
        *self.metrics.pools.adaptive.lock() = gauges.collect();
    }
}
