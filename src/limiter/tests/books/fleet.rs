//! One node on the embedded store, or two on Redis, wired as the service wires them. The test moves their clock and
//! runs their background work by hand.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;

use crate::admin::kinds::{Resource, parse_value};
use crate::algorithm::{Micros, SECOND};
use crate::clock::Clock;
use crate::ledger::Ledger;
use crate::limiter::tests::open_ledger;
use crate::limiter::{Engine, EngineInputs, Limiter, LimiterSettings};
use crate::overrides::{Grant, Listed, Owner, Tables};
use crate::rules::{LoadOptions, RuleSet};
use crate::shared_state::{Keeping, SharedState};
use crate::store::redis::Pool;
use crate::store::tests::subject::connect_with;
use crate::store::{SaveSettings, Saver};
use crate::testing::process::PATIENCE;
use crate::testing::redis::Redis;

/// Late in January 2100, so that no key expires by Redis's own clock, and months of 28 and 31 days follow.
const START: Micros = 4_104_600_000 * SECOND;

struct Node {
    limiter: Limiter,
    ledger: Arc<Ledger>,
    saver: Option<Saver>,
}

pub struct Fleet<'a> {
    redis: Option<(&'a Redis, Arc<Pool>)>,
    folder: TempDir,
    clock: Clock,
    rules: Arc<RuleSet>,
    tables: Arc<Tables>,
    nodes: Vec<Node>,
    is_down: bool,
}

fn owner(client: &str, limit: &str) -> Owner {
    Owner { domain: "d".into(), client: client.into(), limit: limit.into() }
}

fn load(rules: &str) -> Arc<RuleSet> {
    Arc::new(RuleSet::from_yaml("test", rules, &LoadOptions::default()).unwrap())
}

impl<'a> Fleet<'a> {
    pub async fn start(redis: Option<&'a Redis>, rules: String) -> Self {
        let mut connected = None;
        if let Some(redis) = redis {
            redis.call(&["FLUSHALL"]);
            let variables = [
                ("REDIS_URL", &*redis.address()),
                ("WEIR_CLOCK", "node"),
                ("WEIR_REDIS_STALL_TIMEOUT", "60s"),
            ];
            connected = Some((redis, connect_with(variables).await));
        }
        let (folder, clock, tables) = (TempDir::new().unwrap(), Clock::manual(START), Arc::default());
        let mut fleet = Self {
            redis: connected,
            folder,
            clock,
            rules: load(&rules),
            tables,
            nodes: Vec::new(),
            is_down: false,
        };
        for _ in 0..=usize::from(redis.is_some()) {
            fleet.nodes.push(fleet.start_node().await);
        }
        fleet
    }

    async fn start_node(&self) -> Node {
        let inputs = EngineInputs {
            clock: self.clock.clone(),
            tables: self.tables.clone(),
            ..EngineInputs::default()
        };
        let settings = LimiterSettings {
            store_timeout: PATIENCE,
            nodes: Some(2),
            memory_buckets: 1000,
            ..LimiterSettings::default()
        };
        let (id, engine) = (inputs.node_id, Engine::new(settings, inputs));
        engine.install(self.rules.clone());
        let (limiter, state, saver) = match &self.redis {
            Some((_, pool)) => (
                Limiter::on_redis(engine, pool.clone(), None),
                SharedState::in_redis(id, self.clock.clone(), pool.clone(), ""),
                None,
            ),
            None => {
                let state_file = self.folder.path().join("state");
                let state = SharedState::embedded(id, self.clock.clone(), Keeping::Named(state_file.clone()));
                let saver = engine
                    .keep_saved(&SaveSettings { state_file, interval: Duration::from_secs(3600) })
                    .unwrap();
                (Limiter::embedded(engine), state, Some(saver))
            }
        };
        let ledger = open_ledger(&limiter, &state);
        ledger.recover(saver.as_ref().and_then(|saver| saver.restored_from)).await.unwrap();
        ledger.hand_in().await.unwrap();
        Node { limiter, ledger, saver }
    }

    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    pub fn limiter(&self, node: usize) -> &Limiter {
        &self.nodes[node].limiter
    }

    pub fn ledger(&self, node: usize) -> &Ledger {
        &self.nodes[node].ledger
    }

    pub fn now(&self) -> Micros {
        self.clock.now()
    }

    pub fn wait(&self, length: Micros) -> String {
        self.clock.set(self.now() + length);
        "wait".to_owned()
    }

    pub fn install(&mut self, rules: String) -> String {
        self.rules = load(&rules);
        self.nodes.iter().for_each(|node| node.limiter.engine.install(self.rules.clone()));
        rules
    }

    pub fn set<K: Resource + Listed>(&self, name: &str, body: Option<String>) -> String {
        let value = body
            .as_ref()
            .map(|body| parse_value::<K>(body.as_bytes(), self.rules.domain(b"d"), self.now()).unwrap());
        self.tables.set(&K::target("d", name).unwrap(), value.as_ref());
        format!("{} of {name}: {body:?}", K::NAME)
    }

    pub fn grant(&self, client: &str, limit: &str, amount: i64) -> String {
        let target = owner(client, limit).grant(&fastrand::u64(..).to_string()).unwrap();
        self.tables.set(&target, Some(&Grant { amount, at: 0, reason: None }));
        format!("grant of {amount}")
    }

    pub async fn granted_and_spent(&self, client: &str, limit: &str) -> (i64, i64) {
        self.ledger(0).granted_and_spent(&owner(client, limit)).await.unwrap()
    }

    /// A Redis that is full takes no write, and keeps what it has.
    pub fn toggle_outage(&mut self) -> String {
        if let Some((redis, _)) = self.redis {
            self.is_down = !self.is_down;
            redis.call(&["CONFIG", "SET", "maxmemory", if self.is_down { "1" } else { "0" }]);
        }
        format!("outage {}", self.is_down)
    }

    pub fn end_outage(&mut self) {
        self.is_down.then(|| self.toggle_outage());
    }

    /// One round of the nodes' background work, which may fail.
    pub async fn hand_in(&self) {
        for Node { ledger, .. } in &self.nodes {
            let _ = ledger
                .poll()
                .await
                .and(ledger.hand_in().await)
                .and(ledger.copy_used_wallets().await)
                .and(ledger.beat().await)
                .and(ledger.end_silent().await);
        }
    }

    /// Lets the nodes catch up, and find out those that are gone.
    pub async fn settle(&mut self) {
        self.end_outage();
        self.hand_in().await;
        self.wait(6 * SECOND);
        self.hand_in().await;
        self.hand_in().await;
        self.nodes[0].ledger.sweep(false).await.unwrap();
    }

    pub async fn restart(&mut self, node: usize) -> String {
        self.replace(node, true, |_| {}).await;
        "restart".to_owned()
    }

    pub async fn kill(&mut self, node: usize) -> String {
        let saved = fs::read(self.folder.path().join("state.counts"));
        self.replace(node, false, |counts| {
            drop(saved.map_or_else(|_| fs::remove_file(counts), |saved| fs::write(counts, saved)))
        })
        .await;
        "kill".to_owned()
    }

    pub async fn empty_store(&mut self) -> String {
        match self.redis {
            Some((redis, _)) => drop(redis.call(&["FLUSHALL"])),
            None => self.replace(0, true, |counts| fs::remove_file(counts).unwrap()).await,
        }
        "empty the store".to_owned()
    }

    /// `meanwhile` gets the path of the embedded store's counts.
    pub async fn replace(&mut self, node: usize, is_clean: bool, meanwhile: impl FnOnce(&std::path::Path)) {
        self.end_outage();
        let Node { ledger, saver, .. } = self.nodes.remove(node);
        assert!(!is_clean || ledger.finish().await);
        if let Some(saver) = saver {
            assert!(saver.finish().await);
        }
        if is_clean {
            ledger.close().await;
        }
        drop(ledger);
        meanwhile(&self.folder.path().join("state.counts"));
        self.wait(SECOND);
        self.nodes.insert(node, self.start_node().await);
    }
}
