//! Frozen, slow, full and overloaded servers: what is refused, and what stays charged.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::{engine, request};
use crate::clock::Clock;
use crate::limiter::{Limiter, LimiterSettings};
use crate::store::tests::subject::connect;
use crate::testing::process::eventually;
use crate::testing::redis::Redis;
use crate::testing::relay::Relay;

const RULES: &str = "descriptors:
- {key: deny, rate_limit: {algorithm: token_bucket, unit: year, requests_per_unit: 100, on_store_failure: deny}}
- {key: allow, rate_limit: {algorithm: sliding_log, unit: year, requests_per_unit: 100, on_store_failure: allow}}
- {key: once, rate_limit: {algorithm: sliding_log, unit: year, requests_per_unit: 1}}
- {key: steady, rate_limit: {algorithm: token_bucket, unit: minute, requests_per_unit: 600, burst: 1000}}
- {key: second, rate_limit: {algorithm: token_bucket, unit: second, requests_per_unit: 1, burst: 1000}}
- {key: closed, rate_limit: {unit: day, requests_per_unit: 0}}";
const SHORT: Duration = Duration::from_millis(400);

async fn node(main: &str, per_second: Option<&str>) -> Limiter {
    let per_second = match per_second {
        Some(address) => Some(connect(address).await),
        None => None,
    };
    let settings = LimiterSettings { store_timeout: Duration::from_secs(30), ..LimiterSettings::default() };
    Limiter::on_redis(engine(RULES, settings, &Clock::manual(0)), connect(main).await, per_second)
}

impl Limiter {
    async fn comes_to(&self, descriptor: &str, expected: &str) {
        let probe = request(descriptor).costing(0).looking();
        eventually(&format!("{descriptor} is {expected}"), async || self.ask(&probe).await == expected).await;
    }
}

#[tokio::test]
async fn a_frozen_server_that_wakes_charges_nothing_for_requests_that_were_refused() {
    let redis = Redis::start();
    let node = node(&redis.address(), None).await;
    assert_eq!(node.ask(&request("deny=v")).await, "OK 99");
    let (calls, writes) = (redis.script_calls(), redis.calls("set"));
    redis.freeze();
    let request = request("deny=v").within(SHORT);
    assert_eq!(join_all([(); 5].map(|()| node.ask(&request))).await, ["OVER -"; 5]);
    redis.thaw();
    eventually("the call has run", async || redis.script_calls() > calls).await;
    node.comes_to("deny=v", "OK 99").await;
    assert_eq!(redis.calls("set"), writes, "nothing was charged and then given back");
}

#[tokio::test]
async fn a_charge_whose_reply_is_late_is_given_back_only_if_the_request_was_refused() {
    // The second wait outlasts the stall timeout, so the reply comes on a connection that has been given up.
    for timeout in [SHORT, Duration::from_secs(30)] {
        let redis = Redis::start();
        let relay = Relay::before(redis.port());
        let (node, observer) = (node(&relay.address(), None).await, node(&redis.address(), None).await);
        assert_eq!(node.ask(&request("deny=v")).await, "OK 99");
        relay.hold_replies(true);
        let requests =
            [request("deny=v allow=refused").within(timeout), request("allow=admitted").within(timeout)];
        assert_eq!(join_all(requests.iter().map(|request| node.ask(request))).await, ["OVER - ?", "OK ?"]);
        observer.comes_to("deny=v", "OK 98").await;

        relay.hold_replies(false);
        observer.comes_to("deny=v", "OK 99").await;
        observer.comes_to("allow=refused", "OK 100").await;
        observer.comes_to("allow=admitted", "OK 99").await;
        assert_eq!(node.engine.metrics.store_late_refunds.get(), 1);
    }
}

#[tokio::test]
async fn a_step_that_answers_late_is_given_back_when_the_next_one_refuses() {
    let (main, per_second) = (Redis::start(), Redis::start());
    let relay = Relay::before(per_second.port());
    let node = node(&main.address(), Some(&relay.address())).await;
    node.comes_to("second=v", "OK 1000").await;
    relay.hold_replies(true);
    let both = request("closed=v second=v").costing(600).within(Duration::from_secs(2));
    assert_eq!(node.ask(&both).await, "OVER - ?");
    assert_eq!(per_second.keys().len(), 1);
    relay.hold_replies(false);
    node.comes_to("second=v", "OK 1000").await;
}

#[tokio::test]
async fn a_full_server_refuses_whoever_is_spent_beside_new_clients() {
    let redis = Redis::start();
    let node = node(&redis.address(), None).await;
    node.ask(&request("once=spent deny=spent").costing(100)).await;
    redis.call(&["CONFIG", "SET", "maxmemory", "1"]);
    let requests = ["once=new", "once=spent", "steady=new", "steady=new deny=spent", "closed=v"].map(request);
    let answers = join_all(requests.iter().map(|request| node.ask(request))).await;
    assert_eq!(answers, ["error", "OVER -", "error", "OVER 1000 -", "OVER -"]);
    assert_eq!((redis.keys().len(), node.engine.metrics.failure_answers.deny.get()), (2, 0));
}

#[tokio::test]
async fn only_under_pressure_is_a_spent_bucket_refused_from_memory() {
    let redis = Redis::start();
    let node = node(&redis.address(), None).await;
    let spent = request("deny=v once=v");
    assert_eq!([node.ask(&spent).await, node.ask(&spent).await], ["OK 99 0", "OVER 99 -"]);
    let calls = redis.script_calls();
    assert_eq!(node.ask(&spent).await, "OVER 99 -");
    assert_eq!(redis.script_calls(), calls + 1);

    tokio::time::pause();
    node.engine.pressure.note(Instant::now());
    assert_eq!(node.ask(&spent).await, "OVER ? -");
    assert_eq!(node.ask(&spent.clone().costing(7)).await, "OVER ? -", "a larger cost is no way around it");
    assert_eq!(redis.script_calls(), calls + 1);
}

#[tokio::test]
async fn under_pressure_a_flood_on_a_refilling_bucket_reaches_the_store_only_as_fast_as_it_refills() {
    let redis = Redis::start();
    let node = node(&redis.address(), None).await;
    let flood = request("steady=v");
    node.ask(&flood.clone().costing(1000)).await;
    eventually("the bucket is spent", async || node.ask(&flood).await == "OVER -").await;

    tokio::time::pause();
    let check = node.applied_limits("d", &flood.descriptors[0].entries)[0].check.costing(1);
    let mut let_through = 0;
    for _ in 0..30 {
        tokio::time::advance(Duration::from_millis(20)).await;
        let_through +=
            (0..100).filter(|_| node.engine.stages.refusals.recall_refusal(&check, true).is_none()).count();
    }
    // Ten a second for 0.6 s, the one that was due, and the one that renews the refusal.
    assert!((7..=11).contains(&let_through), "{let_through} of 3000");
}

#[tokio::test]
async fn under_pressure_a_spent_client_does_not_use_up_the_room_of_a_limit_that_it_shares() {
    let redis = Redis::start();
    let node = node(&redis.address(), None).await;
    node.ask(&request("once=spent steady=shared").costing(1000)).await;
    let shared = request("steady=shared").costing(3);
    eventually("both are spent", async || node.ask(&shared).await == "OVER -").await;
    assert!(node.ask(&request("once=spent")).await == "OVER -");

    tokio::time::pause();
    tokio::time::advance(Duration::from_millis(400)).await;
    node.engine.pressure.note(Instant::now());
    let flood = request("once=spent steady=shared").costing(3);
    for _ in 0..100 {
        assert_eq!(node.ask(&flood).await, "OVER - ?");
    }
}
