//! What a node still knows when Redis is gone.

use super::reservations::settings;
use super::{engine, request};
use crate::algorithm::SECOND;
use crate::clock::Clock;
use crate::limiter::{Limiter, LimiterSettings};
use crate::rules::FailurePolicy::{Allow, Error, Local};
use crate::shared_state::SharedState;
use crate::store::tests::subject::connect;
use crate::testing::redis::Redis;

async fn node(rules: &str, redis: &Redis, nodes: u32, clock: &Clock) -> Limiter {
    let settings = LimiterSettings { nodes: Some(nodes), ..settings() };
    Limiter::on_redis(engine(rules, settings, clock), connect(&redis.address()).await, None)
}

impl Limiter {
    /// How many of `calls` are not refused. Envoy admits a request whose call fails.
    async fn lets_through(&self, descriptor: &str, calls: usize) -> usize {
        let mut count = 0;
        for _ in 0..calls {
            count += usize::from(!self.ask(&request(descriptor)).await.starts_with("OVER"));
        }
        count
    }
}

#[tokio::test]
async fn the_spent_and_the_locked_out_stay_refused_under_every_policy_but_allow() {
    for policy in ["", "on_store_failure: error", "on_store_failure: local", "on_store_failure: allow"] {
        let rules = format!(
            "descriptors:
- {{key: login, rate_limit: {{algorithm: sliding_log, unit: minute, requests_per_unit: 5, penalty: {{for: 1h}}, {policy}}}}}
- {{key: window, rate_limit: {{unit: year, requests_per_unit: 7, {policy}}}}}
- {{key: log, rate_limit: {{algorithm: sliding_log, unit: hour, requests_per_unit: 7, {policy}}}}}"
        );
        let (mut redis, clock) = (Redis::start(), Clock::manual(SECOND));
        let node = node(&rules, &redis, 1, &clock).await;
        // The last two are spent by an admitted request, and have never been refused.
        let spent = [("login=a", 6), ("window=a", 7), ("log=a", 7)];
        for (descriptor, calls) in spent {
            node.lets_through(descriptor, calls).await;
        }
        redis.kill();
        clock.set(3000 * SECOND);
        for (descriptor, _) in spent {
            let expected = if policy.ends_with("allow") { 9 } else { 0 };
            assert_eq!(node.lets_through(descriptor, 9).await, expected, "{descriptor} {policy}");
        }
        assert_eq!(node.lets_through("window=b", 1).await, 1);
        clock.set(3602 * SECOND);
        assert_eq!([node.lets_through("login=a", 1).await, node.lets_through("log=a", 1).await], [1, 1]);
    }
}

#[tokio::test]
async fn a_refilling_bucket_is_refused_only_until_it_has_room() {
    let rules =
        "descriptors: [{key: k, rate_limit: {algorithm: token_bucket, unit: day, requests_per_unit: 24}}]";
    let (mut redis, clock) = (Redis::start(), Clock::manual(SECOND));
    let node = node(rules, &redis, 1, &clock).await;
    node.lets_through("k=v", 25).await;
    redis.kill();
    clock.set(1801 * SECOND);
    let wait = node.check(&request("k=v")).await.unwrap().limits[0].retry_in().unwrap() / SECOND;
    assert!((1700..=1800).contains(&wait), "{wait}");
    clock.set(3602 * SECOND);
    assert_eq!(node.ask(&request("k=v")).await, "error");
}

#[tokio::test]
async fn a_long_local_bucket_starts_from_its_part_of_what_was_last_seen() {
    let rules =
        "descriptors: [{key: k, rate_limit: {name: n, unit: year, requests_per_unit: 100, metered: true}}]";
    let mut redis = Redis::start();
    let nodes =
        [node(rules, &redis, 2, &Clock::default()).await, node(rules, &redis, 2, &Clock::default()).await];
    nodes[0].lets_through("k=v", 79).await;
    nodes[1].lets_through("k=v", 1).await;
    redis.kill();
    assert_eq!([nodes[0].lets_through("k=v", 99).await, nodes[1].lets_through("k=v", 99).await], [10, 10]);
}

#[tokio::test]
async fn what_has_ended_since_it_was_seen_refuses_nobody() {
    let rules = |amount| {
        format!("descriptors: [{{key: k, rate_limit: {{unit: year, requests_per_unit: {amount}, penalty: {{for: 1h}}}}}},
 {{key: raised, rate_limit: {{unit: year, requests_per_unit: {amount}}}}}]")
    };
    let (mut redis, clock) = (Redis::start(), Clock::default());
    let (node, other) = (node(&rules(2), &redis, 1, &clock).await, node(&rules(2), &redis, 1, &clock).await);
    for descriptor in ["k=elsewhere", "k=here", "raised=a"] {
        node.lets_through(descriptor, 3).await;
    }
    let entries = |text| request(text).descriptors.remove(0).entries;
    other.reset("d", &entries("k=elsewhere")).await.unwrap();
    assert_eq!(node.lets_through("k=elsewhere", 1).await, 1);

    redis.kill();
    assert!(node.reset("d", &entries("k=here")).await.is_err());
    assert_eq!([node.lets_through("k=elsewhere", 1).await, node.lets_through("k=here", 1).await], [1, 1]);
    node.engine.install(engine(&rules(3), settings(), &clock).rules());
    assert_eq!(node.ask(&request("raised=a")).await, "error");
}

#[test]
fn limits_that_lock_out_reserve_or_bill_default_to_local() {
    let limits = ["penalty: {for: 1m}", "reserve: 1", "name: n, metered: true", "warn_at: 0.5"];
    for (defaults, expected) in
        [("{}", [Local, Local, Local, Error]), ("{on_store_failure: allow}", [Allow; 4])]
    {
        let policy = |keys| {
            let limit = format!("{{unit: day, requests_per_unit: 5, {keys}}}");
            let rules = format!("defaults: {defaults}\ndescriptors: [{{key: k, rate_limit: {limit}}}]");
            engine(&rules, settings(), &Clock::default()).rules().rules()[0].limits[0].failure_policy()
        };
        assert_eq!(limits.map(policy), expected);
    }
}

#[tokio::test]
async fn terms_that_are_not_known_yet_give_no_penalty_event_or_billing_window() {
    let rules = "client_key: client
descriptors:
- key: client
  rate_limits:
  - {name: yearly, unit: year, requests_per_unit: 2, warn_at: 0.1, penalty: {for: 1h}}
  - {name: monthly, unit: month, calendar: true, requests_per_unit: 100, metered: true}";
    let redis = Redis::start();
    let node = node(rules, &redis, 1, &Clock::default()).await;
    let publisher = node.publish_events(None, &SharedState::in_memory(Clock::default())).unwrap();
    let entries = request("client=a").descriptors.remove(0).entries;
    let stored =
        async || Vec::from_iter(node.inspect("d", &entries).await.into_iter().map(|it| it.status.unwrap()));

    node.engine.tables.mark_unread();
    assert_eq!(node.lets_through("client=a", 5).await, 2);
    publisher.finish().await;
    let [yearly, monthly] = stored().await[..] else { panic!() };
    assert_eq!((yearly.running_penalty(), monthly.used, redis.keys().len()), (None, 0, 1));

    node.engine.tables.mark_read();
    node.lets_through("client=a", 1).await;
    assert!(stored().await[0].running_penalty().is_some());
}

#[tokio::test]
async fn a_refused_cost_takes_nothing_from_a_local_bucket_that_starts_from_what_was_seen() {
    let rules = "defaults: {on_store_failure: local}
descriptors: [{key: k, rate_limit: {unit: year, requests_per_unit: 10}}]";
    let mut redis = Redis::start();
    let node = node(rules, &redis, 1, &Clock::default()).await;
    node.ask(&request("k=v").costing(2)).await;
    redis.kill();
    for (cost, expected) in [(5, "OK 3"), (5, "OVER -"), (3, "OK 0")] {
        assert_eq!(node.ask(&request("k=v").costing(cost)).await, expected);
    }
}

#[tokio::test]
async fn a_flood_of_new_names_pushes_out_no_lock_out() {
    let rules = "descriptors:
- {key: login, rate_limit: {unit: day, requests_per_unit: 0, penalty: {for: 1h}, on_store_failure: error}}
- {key: k, rate_limit: {name: n, unit: year, requests_per_unit: 100, metered: true}}";
    let mut redis = Redis::start();
    let engine = engine(rules, LimiterSettings { memory_buckets: 10, ..settings() }, &Clock::default());
    let node = Limiter::on_redis(engine, connect(&redis.address()).await, None);
    node.ask(&request("login=a")).await;
    for name in 0..100 {
        node.ask(&request(&format!("k={name}"))).await;
    }
    redis.kill();
    assert_eq!((node.ask(&request("login=a")).await.as_str(), node.engine.memory.weight()), ("OVER -", 10));
}
