//! Nodes that a test steps itself, on a real Redis and a clock of its own.

mod formats;
mod history;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::node::Shared;
use super::roster::NodeCount;
use super::rule_changes::RuleChanges;
use super::*;
use crate::algorithm::SECOND;
use crate::clock::Clock;
use crate::limiter::{Descriptor, Engine, EngineInputs, Limiter, LimiterSettings, Request, TapFilter};
use crate::rules::{LoadOptions, RuleSet, descriptor};
use crate::shared_state::SharedState;
use crate::shared_state::tests::state_on;
use crate::store::redis::ClockSource;
use crate::testing::redis::Redis;

/// The start of a minute in January 2027, in seconds.
const START: u64 = 1_800_000_000;

fn rules(amount: u64) -> Arc<RuleSet> {
    let text = format!(
        "domain: d\ndescriptors: [{{ key: user, rate_limit: {{ unit: day, requests_per_unit: {amount} }} }}]"
    );
    Arc::new(RuleSet::from_yaml("test", &text, &LoadOptions::default()).unwrap())
}

/// A node whose buckets are in memory, so that all of Redis's work is the fleet's.
struct Node {
    fleet: Arc<Fleet>,
}

impl Node {
    async fn new(redis: &Redis, clock: &Clock, rules: Arc<RuleSet>) -> Self {
        Self::on(state_on(redis, ClockSource::Node, clock).await, clock, rules)
    }

    fn on(state: SharedState, clock: &Clock, rules: Arc<RuleSet>) -> Self {
        let inputs = EngineInputs { clock: clock.clone(), ..EngineInputs::default() };
        let engine = Engine::new(LimiterSettings::default(), inputs.clone());
        engine.install(rules);
        let inputs = FleetInputs::embedded(Limiter::embedded(engine), &inputs, state);
        Self { fleet: Fleet::new(FleetSettings::default(), inputs).unwrap() }
    }

    fn shared(&self) -> &Shared {
        self.fleet.shared.as_ref().unwrap()
    }

    async fn call(&self, text: &str, cost: u64) {
        let descriptor = Descriptor {
            entries: descriptor::parse(text).unwrap(),
            cost: Some(cost),
            ..Descriptor::default()
        };
        let request = Request { domain: "d".into(), descriptors: vec![descriptor], ..Request::default() };
        self.fleet.inputs.limiter.check(&request).await.unwrap();
    }

    /// Does the work of the second that has just ended.
    async fn step(&self) {
        let sampled = self.fleet.sample(self.fleet.now() / SECOND - 1);
        self.fleet.exchange(self.shared(), &sampled).await.unwrap();
    }
}

#[tokio::test]
async fn nodes_count_each_other_forget_the_dead_and_leave_at_shutdown() {
    let (redis, clock) = (Redis::start(), Clock::manual(START * SECOND));
    let node = async || Node::new(&redis, &clock, rules(1)).await;
    let [stays, leaves, dies] = [node().await, node().await, node().await];
    leaves.step().await;
    dies.step().await;
    let (mut listed, mut counted) = (Vec::new(), Vec::new());
    for second in 0..=5 {
        clock.set((START + second) * SECOND);
        stays.step().await;
        listed.push(stays.fleet.nodes(Scope::Fleet).await.1.records.len());
        counted.push(stays.fleet.inputs.node_count.load(Relaxed));
        leaves.fleet.leave(leaves.shared()).await;
    }
    assert_eq!((listed, counted), (vec![3, 2, 2, 2, 2, 1], vec![3, 3, 3, 3, 2, 1]));
    assert_eq!(redis.call(&["HLEN", "p:w1{summaries}{values}"]).integer(), 1);
}

#[test]
fn a_lower_count_is_believed_only_after_a_run_of_good_rounds() {
    let (mut count, mut now) = (NodeCount::default(), 0);
    let mut observe = |nodes, had_own, seconds_later| {
        now += seconds_later * SECOND;
        count.observe(nodes, had_own, now);
        count.nodes
    };
    assert_eq!(observe(3, false, 1), 3);
    assert_eq!([2; 4].map(|nodes| observe(nodes, true, 1)), [3, 3, 3, 2]);
    assert_eq!(observe(1, false, 1), 2, "the table was emptied");
    assert_eq!([2; 4].map(|nodes| observe(nodes, true, 1))[3], 2);
    assert_eq!(observe(1, true, 5), 2, "the answer came late");
}

#[tokio::test]
async fn a_node_whose_clock_is_wrong_goes_by_that_of_redis() {
    let (redis, real) = (Redis::start(), Clock::default());
    let wrong = Clock::manual(real.now() + 600 * SECOND);
    let node = Node::on(state_on(&redis, ClockSource::Store, &wrong).await, &wrong, rules(1));
    node.fleet.audit.sync().await.unwrap();
    assert!(node.fleet.now().abs_diff(real.now()) < 60 * SECOND);
}

#[tokio::test]
async fn damaged_records_are_left_out_and_then_replaced() {
    let (redis, clock) = (Redis::start(), Clock::manual(START * SECOND));
    let [one, other] = [Node::new(&redis, &clock, rules(0)).await, Node::new(&redis, &clock, rules(0)).await];
    for (round, damage) in (1..).zip(["values", "types"]) {
        other.call("user=a", 1).await;
        other.step().await;
        other.fleet.record(&Author::default(), Change::new("test", "changed")).await;
        for key in redis.keys() {
            if redis.call(&[b"TYPE", &key[..]]).text() == "hash" {
                for field in redis.call(&[b"HKEYS", &key[..]]).list() {
                    redis.call(&[b"HSET", &key[..], field.bytes(), b"\xff\x0899999999999 <0>{"]);
                }
            }
            if damage == "types" {
                redis.call(&[b"SET", &key[..], b"text"]);
            }
        }
        assert_eq!(one.fleet.figures(Scope::Fleet).await.0.scope, Scope::Fleet);
        clock.set((START + round) * SECOND);
        one.step().await;
        other.step().await;
        other.fleet.audit.sync().await.unwrap();
        assert_eq!(one.fleet.figures(Scope::Fleet).await.1.hits.refused, round, "{damage}");
        assert_eq!(one.fleet.changes(|_| true, 10).await.1.len() as u64, round, "{damage}");
    }
}

#[tokio::test]
async fn the_audit_log_is_bounded_and_loses_nothing_to_nodes_that_write_at_once() {
    let (redis, clock) = (Redis::start(), Clock::manual(START * SECOND));
    let mut nodes = Vec::new();
    for _ in 0..4 {
        nodes.push(Node::new(&redis, &clock, rules(1)).await);
    }
    let write = async |node: &Node, count| {
        for number in 0..count {
            node.fleet.record(&Author::default(), Change::new("test", "changed").new_value(&number)).await;
        }
        node.fleet.audit.sync().await.unwrap();
    };
    futures_util::future::join_all(nodes[..3].iter().map(|node| write(node, 50))).await;
    assert_eq!(nodes[3].fleet.changes(|_| true, usize::MAX).await.1.len(), 150);
    let stored = || {
        let fields = redis.call(&["HKEYS", "p:w1{overrides}.audit"]);
        fields.list().iter().filter(|field| !field.bytes().starts_with(b"#")).count()
    };
    assert_eq!(stored(), 150);

    write(&nodes[0], 5010).await;
    nodes[1].fleet.audit.sync().await.unwrap();
    let kept = nodes[1].fleet.changes(|_| true, usize::MAX).await.1;
    assert_eq!((kept.len(), &kept[0].new, &kept[4999].new), (5000, &5009.into(), &10.into()));
    assert_eq!(stored(), 5000);
}

#[tokio::test]
async fn each_move_of_the_rules_is_recorded_once_however_the_nodes_take_turns() {
    let state = SharedState::in_memory(Clock::default());
    let mut nodes = [(); 4].map(|()| RuleChanges::new(&state, Arc::default(), rules(1)));
    // The node, the amount in the rules that it loads, whether another node runs them, and the change recorded.
    for (node, amount, is_run_elsewhere, recorded) in [
        (0, 1, false, None),
        (1, 1, true, None),
        (0, 2, false, Some((1, 2))),
        (0, 3, false, Some((2, 3))),
        (2, 1, true, None),
        (1, 2, false, None),
        (1, 3, true, None),
        (2, 3, true, None),
        (1, 2, false, Some((3, 2))),
        (0, 2, true, None),
        (3, 1, false, Some((2, 1))),
    ] {
        let change = nodes[node].note(rules(amount), is_run_elsewhere).await.unwrap();
        let amount_in = |words: &Option<String>| words.as_ref().unwrap()[..1].parse::<u64>().unwrap();
        let amounts =
            change.map(|change| (amount_in(&change.limits[0].old), amount_in(&change.limits[0].new)));
        assert_eq!(amounts, recorded, "node {node} loads {amount}");
    }
}

#[tokio::test]
async fn calls_are_sampled_within_a_bound_and_only_while_someone_asks() {
    let (redis, clock) = (Redis::start(), Clock::manual(START * SECOND));
    let [watched, busy] =
        [Node::new(&redis, &clock, rules(5)).await, Node::new(&redis, &clock, rules(5)).await];
    let is_tapped = |node: &Node| node.fleet.inputs.limiter.observers().tap.is_on();
    let filter = TapFilter { client: Some("ann".to_owned()), ..TapFilter::default() };
    let start = watched.fleet.tail(filter.clone(), None).await.unwrap().1.next;
    assert!(!is_tapped(&busy));
    watched.step().await;
    busy.step().await;
    for _ in 0..500 {
        busy.call("user=ann", 1).await;
        busy.call("user=bob", 1).await;
    }
    for second in 1..3 {
        clock.set((START + second) * SECOND);
        busy.step().await;
        watched.step().await;
    }
    let page = watched.fleet.tail(filter.clone(), Some(start)).await.unwrap().1;
    let [batch] = &page.batches[..] else { panic!("{:?}", page.batches) };
    assert_eq!((batch.sample.seen, batch.sample.calls.len()), (500, 20));
    assert!(watched.fleet.tail(filter, Some(page.next)).await.unwrap().1.batches.is_empty());

    clock.set((START + 8) * SECOND);
    watched.step().await;
    busy.step().await;
    assert!(!is_tapped(&watched) && !is_tapped(&busy));
    assert!(watched.shared().tail.list().await.unwrap().is_empty());
    assert!(
        matches!(redis.call(&["TTL", "p:w1{tail}{values}"]).integer(), -2 | 0..=10),
        "Redis soon drops the calls"
    );
}
