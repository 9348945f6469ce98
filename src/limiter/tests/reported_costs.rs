//! The default `charge`, with the check on one node and its report on another.

use std::sync::Arc;

use super::reservations::{embedded, on_redis, settings};
use super::{engine, request};
use crate::algorithm::SECOND;
use crate::clock::Clock;
use crate::limiter::{Limiter, LimiterSettings, Request};
use crate::store::tests::subject::{connect, connect_to};
use crate::testing::cluster::Cluster;
use crate::testing::redis::Redis;

const RULES: &str = "shard_by: user
descriptors:
- {key: user, rate_limit: {unit: year, requests_per_unit: 10}}
- {key: shared, rate_limit: {unit: year, requests_per_unit: 100}}
- {key: first, quota_mode: true, rate_limit: {unit: year, requests_per_unit: 10}}
- {key: second, quota_mode: true, rate_limit: {unit: year, requests_per_unit: 100}}";

fn each_costing(descriptors: &str, cost: u64) -> Request {
    let mut request = request(descriptors);
    request.descriptors.iter_mut().for_each(|descriptor| descriptor.cost = Some(cost));
    request
}

async fn used(node: &Limiter, descriptors: &str) -> Vec<u64> {
    let mut used = Vec::new();
    for descriptor in request(descriptors).descriptors {
        used.push(node.inspect("d", &descriptor.entries).await[0].status.as_ref().unwrap().used);
    }
    used
}

/// The rows of the manual's table of costs. `checker` gets every check, and `reporter` every report.
async fn every_row_is_right(checker: &Limiter, reporter: &Limiter) {
    for _ in 0..9 {
        checker.ask(&request("user=bystander shared=own")).await;
    }
    for node in [checker, reporter].repeat(10) {
        node.ask(&each_costing("user=own shared=own", 5)).await;
        node.ask(&each_costing("user=quota second=own", 5)).await;
    }
    assert_eq!(used(checker, "user=own shared=own second=own").await, [10, 19, 10]);

    for (descriptors, check_cost, expected) in [
        ("user=plain shared=plain", None, (2, vec![14, 14])),
        ("first=plain", None, (2, vec![14])),
        ("user=zero shared=zero", Some(0), (2, vec![12, 12])),
    ] {
        let check = check_cost.map_or_else(|| request(descriptors), |cost| each_costing(descriptors, cost));
        let mut served = 0;
        while served < 40 && checker.check(&check).await.unwrap().admitted {
            served += 1;
            reporter.ask(&each_costing(descriptors, 6)).await;
        }
        assert_eq!((served, used(checker, descriptors).await), expected, "{descriptors}");
    }
}

#[tokio::test]
async fn on_the_embedded_store() {
    let node = embedded(RULES, &Clock::default());
    every_row_is_right(&node, &node).await;
}

#[tokio::test]
async fn on_two_nodes_also_while_they_refuse_from_memory() {
    for refusal_cache_bytes in [0, 1 << 20] {
        let redis = Redis::start();
        let node = async || {
            let engine =
                engine(RULES, LimiterSettings { refusal_cache_bytes, ..settings() }, &Clock::default());
            Limiter::on_redis(engine, connect(&redis.address()).await, None)
        };
        every_row_is_right(&node().await, &node().await).await;
    }
}

#[tokio::test]
async fn across_shards() {
    let cluster = Cluster::start();
    let pool = connect_to("cluster", &cluster.url()).await;
    let node = || Limiter::on_redis(engine(RULES, settings(), &Clock::default()), Arc::clone(&pool), None);
    let (checker, reporter) = (node(), node());
    every_row_is_right(&checker, &reporter).await;

    // The shared limit is asked last, and a report that it refuses keeps what the user's has taken.
    checker.ask(&each_costing("shared=late", 98)).await;
    checker.ask(&each_costing("user=late shared=late", 0)).await;
    reporter.ask(&each_costing("user=late shared=late", 5)).await;
    assert_eq!(used(&checker, "user=late shared=late").await, [5, 103]);
}

#[tokio::test]
async fn open_requests_are_charged_after_a_refusal_is_remembered() {
    let redis = Redis::start();
    let node = on_redis(RULES, &redis.address()).await;
    let (check, report) = (each_costing("user=a shared=a", 0), each_costing("user=a shared=a", 20));
    for request in [&check, &check, &check, &report, &check] {
        node.ask(request).await;
    }
    node.engine.pressure.note(tokio::time::Instant::now());
    node.ask(&report).await;
    node.ask(&report).await;
    assert_eq!(used(&node, "user=a shared=a").await, [60, 60]);
}

#[tokio::test]
async fn a_budget_runs_out_though_each_checks_unit_has_refilled_before_its_report() {
    let clock = Clock::manual(SECOND);
    let rules = "descriptors: [{key: k, rate_limit: {algorithm: token_bucket, unit: minute, requests_per_unit: 1000}}]";
    let node = embedded(rules, &clock);
    let mut served = 0;
    for _ in 0..40 {
        let is_admitted = node.check(&request("k=v")).await.unwrap().admitted;
        clock.set(clock.now() + SECOND);
        if is_admitted {
            served += 1;
            node.ask(&request("k=v").costing(2500)).await;
        }
    }
    assert_eq!(served, 2);
}

#[tokio::test]
async fn a_reset_forgets_the_own_costs_too() {
    let node = embedded(RULES, &Clock::default());
    node.ask(&request("user=a").costing(9)).await;
    node.reset("d", &request("user=a").descriptors[0].entries).await.unwrap();
    node.ask(&request("user=a")).await;
    node.ask(&request("user=a").costing(10)).await;
    assert_eq!(used(&node, "user=a").await, [11]);
}
