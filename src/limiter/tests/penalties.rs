//! Penalties as callers and operators meet them.

use futures_util::future::join_all;

use super::reservations::{embedded, on_redis};
use super::{engine, request};
use crate::algorithm::{Micros, SECOND};
use crate::clock::Clock;
use crate::events::Kind;
use crate::limiter::{Limiter, LimiterSettings};
use crate::response::{Response, ResponseSettings};
use crate::testing::redis::Redis;

/// Two tries for each `user`, and a first penalty of a minute.
fn rules(keys: &str) -> String {
    let penalty = "penalty: {for: 1m, factor: 2, max: 3m, forget_after: 1h}";
    format!(
        "response: {{retry_after: true, body: problem}}
descriptors:
- {{key: user, rate_limit: {{name: tries, {keys}, requests_per_unit: 2, {penalty}}}}}
- {{key: closed, rate_limit: {{unit: day, requests_per_unit: 0}}}}"
    )
}

const SLOW_LOG: &str = "algorithm: sliding_log, unit: hour";

impl Limiter {
    /// The `Retry-After` of a refusal, or `None` if the request is admitted.
    async fn retry_after(&self, descriptors: &str) -> Option<u64> {
        let request = request(descriptors);
        let outcome = self.check(&request).await.unwrap();
        let headers = Response::leaked(ResponseSettings::default(), &request, outcome).headers;
        headers.iter().find(|header| header.name == "Retry-After").map(|header| header.value.parse().unwrap())
    }

    /// Calls until it is refused, and gives how many were admitted and the `Retry-After`.
    async fn breach(&self) -> (usize, u64) {
        for admitted in 0..10 {
            if let Some(wait) = self.retry_after("user=a").await {
                return (admitted, wait);
            }
        }
        panic!("nothing was refused")
    }

    fn earned(&self) -> Vec<(Micros, u64)> {
        let events = self.engine.events.take_emitted(100).into_iter();
        let penalty =
            |kind| if let Kind::Penalty { until, breach } = kind { Some((until, breach)) } else { None };
        events.filter_map(|event| penalty(event.kind)).collect()
    }
}

#[tokio::test]
async fn the_lock_out_doubles_to_its_maximum_and_a_client_that_waits_is_admitted() {
    for algorithm in ["fixed_window", "sliding_log", "sliding_window", "token_bucket"] {
        let clock = Clock::manual(600 * SECOND);
        let limiter = embedded(&rules(&format!("algorithm: {algorithm}, unit: second")), &clock);
        for (expected, pause) in [(60, 0), (120, 0), (180, 0), (180, 3599), (180, 3600), (60, 0)] {
            assert_eq!(limiter.breach().await, (2, expected), "{algorithm}");
            clock.set(clock.now() + (expected - 1) * SECOND);
            assert_eq!(limiter.breach().await, (0, 1));
            clock.set(clock.now() + (1 + pause) * SECOND);
        }
        assert_eq!(
            limiter.earned().iter().map(|(_, breach)| *breach).collect::<Vec<_>>(),
            [1, 2, 3, 4, 5, 1]
        );
    }
}

#[tokio::test]
async fn retry_after_covers_a_bucket_that_stays_spent_for_longer_than_the_penalty() {
    let clock = Clock::manual(SECOND);
    let limiter = embedded(&rules(SLOW_LOG), &clock);
    assert_eq!(limiter.breach().await, (2, 3600));
    clock.set(3601 * SECOND);
    assert_eq!(limiter.retry_after("user=a").await, None);
}

#[tokio::test]
async fn attempts_under_a_penalty_spend_nothing_even_under_always() {
    let clock = Clock::manual(SECOND);
    let limiter = embedded(&rules("algorithm: sliding_log, unit: minute, charge: always"), &clock);
    limiter.breach().await;
    clock.set(60 * SECOND);
    assert_eq!([limiter.breach().await, limiter.breach().await], [(0, 1); 2]);
    clock.set(61 * SECOND);
    assert_eq!(limiter.breach().await, (2, 120));
}

#[tokio::test]
async fn a_request_that_only_another_limit_refuses_earns_none() {
    let limiter = embedded(&rules(SLOW_LOG), &Clock::manual(SECOND));
    for _ in 0..5 {
        assert_eq!(limiter.ask(&request("user=a closed=1")).await, "OVER 2 -");
    }
    assert_eq!((limiter.earned(), limiter.retry_after("user=a").await), (vec![], None));
}

#[tokio::test]
async fn racing_nodes_earn_one_penalty_and_a_reset_on_either_lifts_it() {
    let redis = Redis::start();
    let rules = rules(SLOW_LOG).replace("for: 1m", "for: 2h").replace("max: 3m", "max: 9h");
    let nodes = [on_redis(&rules, &redis.address()).await, on_redis(&rules, &redis.address()).await];
    let waits = join_all((0..50).map(|call| nodes[call % 2].retry_after("user=a"))).await;
    assert_eq!(waits.iter().filter(|wait| wait.is_none()).count(), 2);
    assert!(waits.iter().flatten().all(|wait| (7000..=7200).contains(wait)), "{waits:?}");
    let [(until, 1)] = nodes.iter().flat_map(Limiter::earned).collect::<Vec<_>>()[..] else { panic!() };

    let entries = request("user=a").descriptors.remove(0).entries;
    for node in &nodes {
        let penalty = node.inspect("d", &entries).await[0].penalty.unwrap();
        assert_eq!(penalty.until, until);
    }
    nodes[1].reset("d", &entries).await.unwrap();
    assert_eq!(nodes[0].breach().await, (2, 7200));
}

#[tokio::test]
async fn a_penalty_holds_under_local() {
    let mut redis = Redis::start();
    let rules =
        rules(&format!("{SLOW_LOG}, on_store_failure: local")).replace("1m, factor: 2, max: 3m", "2h");
    let limiter = on_redis(&rules, &redis.address()).await;
    redis.kill();
    assert_eq!(limiter.breach().await, (2, 7200));
    assert_eq!(limiter.earned().len(), 1);
}

#[tokio::test]
async fn in_shadow_mode_a_penalty_is_only_reported_and_does_not_hold_once_the_rule_is_enforced() {
    let clock = Clock::manual(SECOND);
    let enforced = rules("unit: second");
    let by_rule = embedded(&enforced.replace("key: user,", "key: user, shadow_mode: true,"), &clock);
    let everywhere = LimiterSettings { shadow_mode: true, ..LimiterSettings::default() };
    for limiter in [Limiter::embedded(engine(&enforced, everywhere, &clock)), by_rule.clone()] {
        for _ in 0..3 {
            assert_eq!(limiter.retry_after("user=a").await, None);
        }
        clock.set(clock.now() + 5 * SECOND);
        assert_eq!(limiter.ask(&request("user=a")).await, "OK -");
        assert_eq!(
            (limiter.earned(), limiter.engine.metrics.limits.of("d.tries").penalty_refusals.get()),
            (vec![], 2)
        );
    }
    by_rule.engine.install(engine(&enforced, LimiterSettings::default(), &clock).rules());
    assert_eq!(by_rule.ask(&request("user=a")).await, "OK 1");
}

#[tokio::test]
async fn requests_in_flight_still_leave_under_a_penalty() {
    let limit =
        "algorithm: concurrency, max_in_flight: 1, holder_key: id, hold_timeout: 1h, penalty: {for: 1m}";
    let clock = Clock::manual(SECOND);
    let limiter = embedded(&format!("descriptors: [{{key: user, rate_limit: {{{limit}}}}}]"), &clock);
    assert_eq!(
        [limiter.ask(&request("user=a,id=1")).await, limiter.ask(&request("user=a,id=2")).await],
        ["OK 0", "OVER -"]
    );
    assert_eq!(limiter.ask(&request("user=a,id=1").refunded()).await, "OK 1");
    assert_eq!(limiter.ask(&request("user=a,id=3")).await, "OVER -");
    clock.set(61 * SECOND);
    assert_eq!(limiter.ask(&request("user=a,id=3")).await, "OK 0");
}
