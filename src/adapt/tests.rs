use std::sync::Arc;

use super::controller::{Controller, Reason};
use super::record::FleetRecord;
use super::tally::MAX_POOLS;
use super::*;
use crate::algorithm::{Micros, SECOND};
use crate::clock::Clock;
use crate::overrides::{Pin, Tables, Target};
use crate::shared_state::json_text;
use crate::shared_state::tests::state_on;
use crate::store::redis::ClockSource;
use crate::store::{BucketId, StoreError};
use crate::testing::redis::Redis;

const STEP: Micros = SECOND / 4;
const GOAL: Goal = Goal { target: 100, min: 10, max: 1000, window: Some(SECOND) };

fn pool(number: u16) -> AdaptivePool {
    let mut bucket = [0; 16];
    bucket[..2].copy_from_slice(&number.to_le_bytes());
    AdaptivePool { bucket, domain: "d".into(), descriptor: format!("backend={number}"), goal: GOAL }
}

/// This many requests were admitted and reported `signal`, and as many were refused.
fn tally(reports: u64, signal: u64) -> Tally {
    let mut tally = Tally { admitted: reports, refused: reports, finished: reports, ..Tally::default() };
    (0..reports).for_each(|_| tally.signals.record(signal));
    tally
}

fn run(controller: &mut Controller, steps: u64, tally: &Tally) -> u64 {
    (0..steps).for_each(|_| _ = controller.step(&GOAL, tally, STEP));
    controller.amount()
}

#[test]
fn one_bad_reading_moves_nothing_and_a_second_goes_to_the_measured_capacity() {
    let mut controller = Controller::new(GOAL.max);
    run(&mut controller, 8, &tally(50, 20));
    assert_eq!(run(&mut controller, 1, &tally(50, 5000)), 1000);
    assert_eq!(run(&mut controller, 1, &tally(50, 20)), 1000);
    assert!((180..220).contains(&run(&mut controller, 2, &tally(50, 120))));
}

#[test]
fn a_signal_that_stays_high_ends_at_the_minimum_and_silence_at_the_rule_s_amount() {
    for signal in [101, u64::MAX] {
        let mut controller = Controller::new(GOAL.max);
        assert_eq!(run(&mut controller, 4 * 30, &tally(50, signal)), GOAL.min);
        assert_eq!(run(&mut controller, 4 * 4, &Tally::default()), GOAL.min);
        assert!((450..550).contains(&run(&mut controller, 4 * 60, &Tally::default())));
        assert_eq!(run(&mut controller, 4 * 61, &Tally::default()), GOAL.max);
    }
}

#[test]
fn an_outage_or_a_clock_that_steps_back_moves_nothing() {
    let mut controller = Controller::new(200);
    for elapsed in [600 * SECOND, 0] {
        assert_eq!(controller.step(&GOAL, &tally(50, 5000), elapsed), None);
    }
    assert_eq!(run(&mut controller, 4, &Tally::default()), 200);
}

#[test]
fn moves_say_why_and_a_pin_beats_the_controller_until_it_ends() {
    let (mut record, mut now) = (FleetRecord::parse(b"", 0), 0);
    let mut run = |record: &mut FleetRecord, steps, signal, pin| {
        for _ in 0..steps {
            now += STEP;
            record.step(&[(pool(1), tally(25, signal)), (pool(1), tally(25, signal))], |_| pin, now);
        }
        record.pools[0].amount()
    };
    let lowered = run(&mut record, 8, 400, None);
    assert!(run(&mut record, 8, 50, None) > lowered);
    assert_eq!(run(&mut record, 11, 50, Some(3)), 3);
    assert_eq!(run(&mut record, 1, 50, None), GOAL.min);
    let moves = Vec::from_iter(record.pools[0].moves.iter().map(|it| it.reason));
    assert_eq!(moves, [Reason::AboveTarget, Reason::BelowTarget, Reason::Pinned, Reason::Unpinned]);
    let first = &record.pools[0].moves[0];
    assert_eq!((first.from, first.to, first.signal), (1000, lowered, Some(400)));
}

#[test]
fn a_pool_at_rest_follows_its_rule_at_once_and_a_lowered_one_keeps_within_it() {
    let mut record = FleetRecord::parse(b"", 0);
    let mut under = |min, max, lowered: Option<u64>| {
        let record = record.place(&AdaptivePool { goal: Goal { min, max, ..GOAL }, ..pool(1) }, 0).unwrap();
        let amount = record.amount();
        lowered.into_iter().for_each(|amount| record.controller.restart_at(amount));
        amount
    };
    assert_eq!([under(10, 1000, None), under(10, 2000, Some(300))], [1000, 2000]);
    assert_eq!([under(10, 4000, None), under(500, 4000, None), under(10, 200, None)], [300, 500, 200]);
}

#[test]
fn the_pools_are_bounded_and_idle_ones_make_room() {
    let mut record = FleetRecord::parse(b"", 0);
    let tallies = Vec::from_iter((0..300).map(|number| (pool(number), tally(1, 1))));
    let pin_of = |it: &AdaptivePool| (*it == pool(0)).then_some(5);
    assert_eq!(record.step(&tallies, pin_of, STEP), 300 - MAX_POOLS as u64);
    assert_eq!(record.step(&tallies[MAX_POOLS..], pin_of, 60 * SECOND), 0);
    assert_eq!(record.pools.len(), MAX_POOLS);
    record.step(&[], pin_of, 86_400 * SECOND);
    assert_eq!(Vec::from_iter(record.pools.iter().map(PoolRecord::amount)), [5]);
}

/// Another format must take another table.
#[test]
fn format_2_is_unchanged() {
    let mut record = FleetRecord::parse(b"", 0);
    let tallies = [(pool(1), tally(7, 300))];
    (1..=5).for_each(|step| _ = record.step(&tallies, |_| (step == 5).then_some(5), step * STEP));
    let written = [json_text(&tallies), json_text(&record), json_text(&record.standings())];
    let stored = Vec::from_iter(include_str!("format_2.txt").lines());
    assert_eq!(written[..], stored);
    assert_eq!(FleetRecord::parse(stored[1].as_bytes(), 0), record);
}

struct Node {
    table: Arc<PoolTable>,
    operators: Arc<Tables>,
    adapter: Arc<Adapter>,
}

impl Node {
    async fn on(redis: &Redis, clock: &Clock) -> Self {
        let (table, operators) = (Arc::<PoolTable>::default(), Arc::<Tables>::default());
        table.set_wanted(true);
        let state = state_on(redis, ClockSource::Node, clock).await;
        Self {
            adapter: Adapter::new(state, Arc::clone(&table), Arc::clone(&operators), Arc::default()),
            table,
            operators,
        }
    }

    fn amount(&self) -> Option<u64> {
        self.table.amount(&BucketId(pool(1).bucket))
    }

    async fn report(&self, signal: u64) -> Result<(), StoreError> {
        self.table.count(BucketId(pool(1).bucket), || pool(1), |sum| sum.add(&tally(10, signal)));
        self.adapter.sync().await
    }

    async fn pin(&self, amount: u64) {
        self.operators
            .set(&Target::parse("d", "backend=1").unwrap(), Some(&Pin { amount, expires_at: None }));
        self.adapter.note_pin(pool(1)).await;
    }
}

#[tokio::test]
async fn one_node_s_reports_lower_every_node_s_amount_and_another_leads_when_the_leader_stops() {
    let (redis, clock) = (Redis::start(), Clock::manual(SECOND));
    let (first, second) = (Node::on(&redis, &clock).await, Node::on(&redis, &clock).await);
    first.report(1).await.unwrap();
    for _ in 0..12 {
        clock.set(clock.now() + STEP);
        second.report(900).await.unwrap();
        first.adapter.sync().await.unwrap();
    }
    assert!(first.amount().is_some() && second.amount().is_some());

    // Only the first node has this pin, so it ends when the second leads.
    first.pin(7).await;
    for (later, amount) in [(SECOND - 1000, 7), (1000, GOAL.min)] {
        clock.set(clock.now() + later);
        second.adapter.sync().await.unwrap();
        assert_eq!(second.amount(), Some(amount));
    }
}

#[tokio::test]
async fn the_amount_holds_still_without_the_store_and_a_full_one_still_tells_it() {
    let (mut redis, clock) = (Redis::start(), Clock::manual(SECOND));
    let node = Node::on(&redis, &clock).await;
    node.pin(70).await;

    let newcomer = Node::on(&redis, &clock).await;
    redis.call(&["CONFIG", "SET", "maxmemory", "1"]);
    assert!(newcomer.report(900).await.unwrap_err().to_string().contains("OOM"));
    assert_eq!(newcomer.amount(), Some(70));

    redis.kill();
    assert!(node.report(900).await.is_err());
    assert_eq!(node.amount(), Some(70));
}

#[tokio::test]
async fn damaged_keys_are_replaced() {
    let redis = Redis::start();
    let node = Node::on(&redis, &Clock::manual(SECOND)).await;
    let damages: [&[&str]; 4] = [
        &["SET", "p:w1{amounts}", "text"],
        &["SET", "p:w1{amounts}{values}", "text"],
        &["HSET", "p:w1{amounts}{values}", "record", "{", "standings", "a\nb"],
        &["ZADD", "p:w1{amounts}", "9000", "tallies:empty"],
    ];
    node.report(1).await.unwrap();
    for damage in damages {
        redis.call(damage);
        node.report(1).await.unwrap();
        assert_eq!(node.adapter.pools().await.unwrap().len(), 1, "{damage:?}");
    }
}

#[tokio::test]
async fn a_node_without_adapt_leaves_the_store_alone() {
    let redis = Redis::start();
    let node = Node::on(&redis, &Clock::default()).await;
    node.pin(9).await;
    node.table.set_wanted(false);
    redis.call(&["FLUSHALL"]);
    node.report(1).await.unwrap();
    assert_eq!((redis.keys().len(), node.amount()), (0, None));
}
