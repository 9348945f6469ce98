//! Each way in which a request with a reservation can end.

use std::time::Duration;

use futures_util::future::join_all;

use super::{engine, request};
use crate::algorithm::{Algorithm, SECOND};
use crate::clock::Clock;
use crate::limiter::{Limiter, LimiterSettings, Request};
use crate::rules::{LoadOptions, RuleSet};
use crate::store::tests::subject::{connect, connect_to};
use crate::telemetry::IgnoredReport;
use crate::testing::cluster::Cluster;
use crate::testing::process::{PATIENCE, eventually};
use crate::testing::redis::Redis;
use crate::testing::relay::Relay;

/// 10,000 for each `team` in ten years, of which a request reserves 4,000.
fn rules(more_keys: &str) -> String {
    let limit = "name: tokens, unit: year, unit_multiplier: 10, requests_per_unit: 10000, reserve: 4000";
    format!("descriptors: [{{key: team, rate_limit: {{{limit}, {more_keys}}}}}]")
}

pub fn settings() -> LimiterSettings {
    LimiterSettings { store_timeout: PATIENCE, hold_answers: false, ..LimiterSettings::default() }
}

pub fn embedded(rules: &str, clock: &Clock) -> Limiter {
    Limiter::embedded(engine(rules, settings(), clock))
}

pub async fn on_redis(rules: &str, address: &str) -> Limiter {
    Limiter::on_redis(engine(rules, settings(), &Clock::default()), connect(address).await, None)
}

fn report(descriptor: &str, ticket: &str, cost: u64) -> Request {
    request(&format!("{descriptor},weir_ticket={ticket}")).costing(cost)
}

impl Limiter {
    async fn reserve(&self, descriptors: &str) -> Option<String> {
        self.check(&request(descriptors)).await.unwrap().ticket
    }

    async fn report(&self, descriptor: &str, ticket: &str, cost: u64) {
        let request = report(descriptor, ticket, cost);
        let outcome = self.check(&request).await.unwrap();
        assert!(outcome.admitted && outcome.ticket.is_none() && outcome.delay == 0);
        assert!(outcome.limits.iter().all(|applied| applied.fits()));
    }

    async fn used(&self, descriptor: &str) -> Vec<u64> {
        let buckets = self.inspect("d", &request(descriptor).descriptors[0].entries).await;
        buckets.into_iter().map(|bucket| bucket.status.unwrap().used).collect()
    }

    fn admitted_hits(&self) -> u64 {
        let mut sum = 0;
        self.for_each_rule(|_, _, hits| sum += hits.admitted);
        sum
    }

    fn ignored(&self, reason: IgnoredReport) -> u64 {
        self.engine.metrics.ignored_reports.of(reason).get()
    }

    fn edit(&self, rules: &str) {
        let rules = RuleSet::from_yaml("test", &format!("domain: d\n{rules}"), &LoadOptions::default());
        self.engine.install(rules.unwrap());
    }
}

#[tokio::test]
async fn of_fifty_at_once_two_are_admitted_and_the_bucket_ends_with_their_real_costs() {
    let redis = Redis::start();
    // A leaky bucket admits a request only if its turn comes within the deadline, so it has a test of its own.
    for algorithm in Algorithm::RATES.into_iter().filter(|algorithm| *algorithm != Algorithm::LeakyBucket) {
        let rules = rules(&format!("algorithm: {algorithm}"));
        let alone = embedded(&rules, &Clock::default());
        let fleet = [on_redis(&rules, &redis.address()).await, on_redis(&rules, &redis.address()).await];
        for nodes in [[alone.clone(), alone], fleet] {
            let calls = (0..50).map(|call| nodes[call % 2].reserve("team=a"));
            let tickets: Vec<String> = join_all(calls).await.into_iter().flatten().collect();
            assert_eq!((tickets.len(), nodes[0].used("team=a").await), (2, vec![8000]), "{algorithm}");
            nodes[0].report("team=a", &tickets[0], 12_345).await;
            nodes[1].report("team=a", &tickets[1], 55).await;
            assert_eq!(nodes[0].used("team=a").await, [12_400], "{algorithm}");
        }
    }
}

#[tokio::test]
async fn a_leaky_bucket_gets_its_turns_back() {
    let rules = "descriptors: [{key: team, rate_limit: {algorithm: leaky_bucket, unit: second, requests_per_unit: 100, reserve: 40}}]";
    let limiter = embedded(rules, &Clock::manual(SECOND));
    let ticket = limiter.reserve("team=a").await.unwrap();
    limiter.report("team=a", &ticket, 7).await;
    assert_eq!(limiter.used("team=a").await, [7]);
    let ticket = limiter.reserve("team=b").await.unwrap();
    limiter.report("team=b", &ticket, 300).await;
    assert_eq!(limiter.used("team=b").await, [300]);
}

#[tokio::test]
async fn a_report_touches_only_what_reserves_and_is_no_hit() {
    let limiter = embedded(
        "descriptors:
- key: team
  rate_limits:
  - {name: calls, unit: day, requests_per_unit: 9, cost: 1}
  - {name: tokens, unit: day, requests_per_unit: 900, counts: tokens, reserve: 100}",
        &Clock::manual(SECOND),
    );
    let ticket = limiter.check(&request("team=secret").costing(300)).await.unwrap().ticket.unwrap();
    assert!(ticket.len() <= 140, "{ticket}");
    assert_eq!(limiter.used("team=secret").await, [1, 300]);
    let hits = limiter.admitted_hits();
    limiter.report("team=secret", &ticket, 20).await;
    assert_eq!((limiter.used("team=secret").await, limiter.admitted_hits()), (vec![1, 20], hits));

    limiter.check(&request("team=secret").costing(0)).await.unwrap();
    assert_eq!(limiter.used("team=secret").await, [2, 120]);
    let counters = limiter.engine.metrics.limits.of("d.tokens");
    let counts = [&counters.reservations, &counters.reserved, &counters.settlements, &counters.settled];
    assert_eq!(counts.map(|counter| counter.get()), [2, 400, 1, 20]);
}

#[tokio::test]
async fn after_the_windows_end_nothing_returns_and_an_excess_is_charged_to_the_next() {
    for algorithm in ["fixed_window", "sliding_log", "token_bucket", "sliding_window"] {
        let clock = Clock::manual(59 * SECOND);
        let limit = format!("algorithm: {algorithm}, unit: minute, requests_per_unit: 100, reserve: 30");
        let limiter = embedded(&format!("descriptors: [{{key: team, rate_limit: {{{limit}}}}}]"), &clock);
        let tickets = [limiter.reserve("team=a").await.unwrap(), limiter.reserve("team=a").await.unwrap()];
        clock.set(120 * SECOND);
        limiter.reserve("team=a").await.unwrap();
        limiter.report("team=a", &tickets[0], 0).await;
        assert_eq!(limiter.used("team=a").await, [30], "{algorithm}");
        limiter.report("team=a", &tickets[1], 35).await;
        assert_eq!(limiter.used("team=a").await, [35], "{algorithm}");
    }
}

#[tokio::test]
async fn a_report_settles_in_the_bucket_of_its_ticket_after_any_edit() {
    let limiter = embedded(&rules(""), &Clock::manual(SECOND));
    for (number, edited) in (1..).zip([
        rules("").replace("10000", "50000").replace("4000", "10"),
        rules("counts: tokens"),
        rules("").replace(", reserve: 4000", ""),
        "descriptors: []".to_owned(),
    ]) {
        let ticket = limiter.reserve("team=a").await.unwrap();
        limiter.edit(&edited);
        limiter.report("team=a", &ticket, 1000).await;
        limiter.edit(&rules(""));
        assert_eq!(limiter.used("team=a").await, [number * 1000], "{edited}");
    }
    assert_eq!(limiter.ignored(IgnoredReport::OtherLimit), 0);
}

#[tokio::test]
async fn a_report_follows_a_change_of_plan() {
    let rules = format!("client_key: team\nplan_key: plan\nplans: {{pro: {{tokens: 99000}}}}\n{}", rules(""));
    let limiter = embedded(&rules, &Clock::manual(SECOND));
    let ticket = limiter.reserve("team=a,plan=free").await.unwrap();
    limiter.report("team=a,plan=pro", &ticket, 30_000).await;
    let ticket = limiter.reserve("team=a,plan=pro").await.unwrap();
    limiter.report("team=a,plan=free", &ticket, 1).await;
    assert_eq!(limiter.used("team=a").await, [30_001]);
}

#[tokio::test]
async fn a_ticket_settles_only_its_own_descriptor_and_only_once_in_a_call() {
    let limiter = embedded(&rules(""), &Clock::manual(SECOND));
    let ticket = limiter.reserve("team=a").await.unwrap();
    limiter.reserve("team=a team=b").await.unwrap();
    limiter.report("team=b", &ticket, 0).await;
    limiter.report("team=a", &ticket[..ticket.len() - 1], 0).await;
    let without_cost = request(&format!("weir_ticket={ticket},team=a"));
    for request in [report("team=a", &ticket, 1).refunded(), without_cost] {
        assert!(limiter.check(&request).await.unwrap().admitted);
    }
    assert_eq!([limiter.used("team=a").await, limiter.used("team=b").await], [[8000], [4000]]);

    let mut twice = report("team=a", &ticket, 0);
    twice.descriptors.push(twice.descriptors[0].clone());
    limiter.check(&twice).await.unwrap();
    assert_eq!(limiter.used("team=a").await, [4000]);
    let reasons = [IgnoredReport::OtherLimit, IgnoredReport::Unreadable, IgnoredReport::NoCost];
    assert_eq!(reasons.map(|reason| limiter.ignored(reason)), [2, 1, 2]);
}

#[tokio::test]
async fn a_shadow_limit_is_charged_only_for_what_it_would_have_admitted() {
    let limiter =
        embedded(&rules("").replace("key: team,", "key: team, shadow_mode: true,"), &Clock::manual(SECOND));
    let tickets = join_all((0..3).map(|_| limiter.reserve("team=a"))).await;
    for ticket in tickets {
        limiter.report("team=a", &ticket.unwrap(), 100).await;
    }
    assert_eq!(limiter.used("team=a").await, [200]);
}

#[tokio::test]
async fn another_nodes_embedded_store_is_charged_the_whole_cost_and_refunds_nothing() {
    let [one, other] = [(); 2].map(|()| embedded(&rules(""), &Clock::manual(SECOND)));
    let ticket = one.reserve("team=a").await.unwrap();
    other.reserve("team=a").await.unwrap();
    other.report("team=a", &ticket, 7).await;
    assert_eq!([one.used("team=a").await, other.used("team=a").await], [[4000], [4007]]);
}

#[tokio::test]
async fn across_shards_a_refused_request_keeps_no_reservation_and_one_report_settles_both() {
    let cluster = Cluster::start();
    let limit =
        |amount| format!("{{unit: year, unit_multiplier: 10, requests_per_unit: {amount}, reserve: 10}}");
    let rules = format!(
        "shard_by: team\ndescriptors: [{{key: team, rate_limit: {}}}, {{key: all, rate_limit: {}}}]",
        limit(99),
        limit(15)
    );
    let pool = connect_to("cluster", &cluster.url()).await;
    let limiter = Limiter::on_redis(engine(&rules, settings(), &Clock::default()), pool, None);
    let ticket = limiter.reserve("team=a all=1").await.unwrap();
    assert_eq!(limiter.reserve("team=a all=1").await, None);
    assert_eq!(limiter.used("team=a").await, [10]);

    let mut both = report("team=a", &ticket, 3);
    both.descriptors.extend(report("all=1", &ticket, 12).descriptors);
    limiter.check(&both).await.unwrap();
    assert_eq!([limiter.used("team=a").await, limiter.used("all=1").await], [[3], [12]]);
}

#[tokio::test]
async fn a_request_that_is_admitted_in_an_outage_is_charged_its_real_cost_afterwards() {
    for (policy, is_admitted) in [("allow", true), ("local", true), ("deny", false), ("error", false)] {
        let mut redis = Redis::start();
        let limiter = on_redis(&rules(&format!("on_store_failure: {policy}")), &redis.address()).await;
        redis.kill();
        let ticket = limiter.check(&request("team=a")).await.ok().and_then(|outcome| outcome.ticket);
        assert_eq!(ticket.is_some(), is_admitted, "{policy}");
        let Some(ticket) = ticket else { continue };

        redis.restart();
        let entries = request("team=a").descriptors.remove(0).entries;
        eventually("Redis is back", async || limiter.inspect("d", &entries).await[0].status.is_ok()).await;
        limiter.reserve("team=a").await.unwrap();
        limiter.report("team=a", &ticket, 30).await;
        assert_eq!(limiter.used("team=a").await, [4030], "{policy}");
    }
}

#[tokio::test]
async fn a_report_in_an_outage_is_ok_under_each_policy() {
    for policy in ["allow", "local", "deny", "error"] {
        let mut redis = Redis::start();
        let limiter = on_redis(&rules(&format!("on_store_failure: {policy}")), &redis.address()).await;
        let tickets = [limiter.reserve("team=a").await.unwrap(), limiter.reserve("team=a").await.unwrap()];
        redis.kill();
        limiter.report("team=a", &tickets[0], 0).await;
        limiter.report("team=a", &tickets[1], 5000).await;
    }
}

#[tokio::test]
async fn under_local_a_node_gets_back_only_what_its_own_share_gave() {
    let mut redis = Redis::start();
    let limiter = on_redis(&rules("on_store_failure: local"), &redis.address()).await;
    let from_redis = limiter.reserve("team=a").await.unwrap();
    redis.kill();
    // The node's share starts from the 4,000 that it last saw.
    let from_the_node = limiter.reserve("team=a").await.unwrap();
    limiter.report("team=a", &from_redis, 0).await;
    assert_eq!(limiter.ask(&request("team=a").costing(1)).await, "OK 1999");
    limiter.report("team=a", &from_the_node, 500).await;
    assert_eq!(limiter.ask(&request("team=a").costing(1)).await, "OK 5498");
}

#[tokio::test]
async fn a_reservation_whose_reply_comes_late_is_not_charged_beside_the_real_cost() {
    let redis = Redis::start();
    let relay = Relay::before(redis.port());
    let rules = rules("on_store_failure: allow");
    let (limiter, witness) =
        (on_redis(&rules, &relay.address()).await, on_redis(&rules, &redis.address()).await);
    limiter.reserve("team=loads-the-script").await.unwrap();

    relay.hold_replies(true);
    let outcome = limiter.check(&request("team=a").within(Duration::from_millis(1500))).await.unwrap();
    assert_eq!(witness.used("team=a").await, [4000]);
    relay.hold_replies(false);
    eventually("the estimate is given back", async || witness.used("team=a").await == [0]).await;
    witness.report("team=a", &outcome.ticket.unwrap(), 30).await;
    assert_eq!(witness.used("team=a").await, [30]);
}
