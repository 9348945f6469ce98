//! What is charged, held and counted, on the embedded store.

use std::time::Duration;

use futures_util::FutureExt;

use super::{engine, request};
use crate::algorithm::{Algorithm, SECOND};
use crate::clock::Clock;
use crate::limiter::{Limiter, LimiterSettings, Request, SentLimit};
use crate::rules::{FailurePolicy, Period, Unit};

fn limiter(rules: &str) -> Limiter {
    with(rules, LimiterSettings::default())
}

fn with(rules: &str, settings: LimiterSettings) -> Limiter {
    Limiter::embedded(engine(rules, settings, &Clock::manual(0)))
}

fn counts(limiter: &Limiter, path: &str) -> [u64; 6] {
    limiter.engine.metrics.rule_counters().iter().find(|counters| counters.path() == path).unwrap().counts()
}

#[tokio::test]
async fn each_charge_treats_a_refused_request_its_own_way() {
    let limiter = limiter(
        "descriptors:
- {key: block, rate_limit: {unit: day, requests_per_unit: 0}}
- {key: admitted, rate_limit: {unit: day, requests_per_unit: 10}}
- {key: costs, rate_limit: {unit: day, requests_per_unit: 10, charge: costs}}
- {key: always, rate_limit: {unit: day, requests_per_unit: 10, charge: always}}",
    );
    for (key, after_a_check, after_a_cost) in [("admitted", 10, 10), ("costs", 10, 7), ("always", 9, 6)] {
        let refused = request(&format!("block=x {key}=x"));
        assert_eq!(limiter.ask(&refused).await, format!("OVER - {after_a_check}"));
        assert_eq!(limiter.ask(&refused.costing(3)).await, format!("OVER - {after_a_cost}"));
    }
}

#[tokio::test]
async fn a_budget_runs_out_only_under_costs() {
    for (charge, afterwards) in [("costs", "OVER -"), ("admitted", "OK 100")] {
        let limiter = limiter(&format!(
            "descriptors: [{{key: k, rate_limit: {{unit: day, requests_per_unit: 100, charge: {charge}}}}}]"
        ));
        assert_eq!(limiter.ask(&request("k=v").costing(0)).await, "OK 100");
        assert_eq!(limiter.ask(&request("k=v").costing(u64::MAX)).await, "OVER -");
        assert_eq!(limiter.ask(&request("k=v").costing(0)).await, afterwards);
    }
}

#[tokio::test]
async fn a_shadow_rule_neither_refuses_nor_delays() {
    let limiter = limiter(
        "descriptors:
- {key: s, shadow_mode: true, rate_limit: {algorithm: leaky_bucket, unit: minute, requests_per_unit: 2}}
- {key: k, rate_limit: {unit: day, requests_per_unit: 10}}",
    );
    for _ in 0..2 {
        assert_eq!(limiter.check(&request("s=v k=v")).await.unwrap().delay, 0);
    }
    assert_eq!(limiter.ask(&request("s=v k=v")).await, "OK - 7");
    assert_eq!(counts(&limiter, "d.s"), [3, 2, 1, 1, 0, 1]);
}

#[tokio::test]
async fn seven_hits_on_a_limit_of_five_count_as_in_the_reference() {
    for charge in ["admitted", "always"] {
        let limiter = limiter(&format!(
            "descriptors: [{{key: k, rate_limit: {{unit: day, requests_per_unit: 5, charge: {charge}}}}}]"
        ));
        for _ in 0..7 {
            limiter.ask(&request("k=v")).await;
        }
        assert_eq!(counts(&limiter, "d.k"), [7, 5, 1, 2, 0, 0]);
    }
}

const QUEUES: &str = "descriptors:
- {key: fast, rate_limit: {algorithm: leaky_bucket, unit: second, requests_per_unit: 10}}
- {key: slow, rate_limit: {algorithm: leaky_bucket, unit: second, requests_per_unit: 2, burst: 9}}";

#[tokio::test(start_paused = true)]
async fn an_answer_is_held_for_its_latest_turn_if_that_is_in_time() {
    let limiter = limiter(QUEUES);
    let both = request("fast=v slow=v").within(Duration::from_millis(1200));
    let mut held = Vec::new();
    for _ in 0..4 {
        let started = tokio::time::Instant::now();
        let outcome = limiter.check(&both).await.unwrap();
        held.push((outcome.admitted, started.elapsed().as_millis()));
    }
    assert_eq!(held, [(true, 0), (true, 500), (true, 1000), (false, 0)]);
    assert_eq!(limiter.check(&request("slow=v")).await.unwrap().delay, 3 * SECOND / 2);
}

#[tokio::test(start_paused = true)]
async fn past_the_bound_on_held_calls_only_an_immediate_turn_is_given() {
    let limiter = with(QUEUES, LimiterSettings { max_held_calls: 1, ..LimiterSettings::default() });
    limiter.ask(&request("slow=v")).await;
    let second = request("slow=v");
    let mut held = Box::pin(limiter.check(&second));
    assert!(held.as_mut().now_or_never().is_none());
    assert_eq!(limiter.ask(&request("slow=v")).await, "OVER -");
    assert_eq!(limiter.ask(&request("slow=another")).await, "OK 8");
    drop(held);
    assert_eq!(limiter.ask(&request("slow=v")).await, "OK 6");
}

#[tokio::test]
async fn envoys_override_keeps_the_rules_algorithm_and_policy() {
    let limiter = limiter(
        "descriptors: [{key: k, shadow_mode: true, rate_limit:
  {name: n, algorithm: token_bucket, unit: day, requests_per_unit: 9, on_store_failure: deny}}]",
    );
    let mut request = request("k=v");
    let period = Period { unit: Unit::Second, multiplier: 30 };
    request.descriptors[0].limit = Some(SentLimit { requests_per_unit: 10, period });
    let outcome = limiter.check(&request).await.unwrap();
    let (applied, limit) = (&outcome.limits[0], &outcome.limits[0].limit);
    assert_eq!(
        (limit.params.algorithm, limit.failure_policy()),
        (Algorithm::TokenBucket, FailurePolicy::Deny)
    );
    assert_eq!(
        (limit.name.as_deref(), applied.is_shadow(), applied.remaining(), applied.reset_seconds()),
        (None, false, 9, 3)
    );

    let period = Period { unit: Unit::Year, multiplier: u32::MAX };
    request.descriptors[0].limit = Some(SentLimit { requests_per_unit: u32::MAX, period });
    assert_eq!(limiter.ask(&request).await, format!("OK {}", u32::MAX - 1));
}

#[tokio::test]
async fn a_release_does_not_refund_the_rate_beside_it() {
    let limiter = limiter(
        "descriptors:
- key: client
  rate_limits:
  - {algorithm: concurrency, max_in_flight: 1, hold_timeout: 60s, holder_key: id}
  - {unit: day, requests_per_unit: 10}",
    );
    assert_eq!(limiter.ask(&request("client=c,id=1")).await, "OK 0 9");
    assert_eq!(limiter.ask(&request("id=2,client=c")).await, "OVER - 9");
    assert_eq!(limiter.ask(&request("client=c,id=1").refunded()).await, "OK 1 9");
    assert_eq!(limiter.ask(&request("client=c")).await, "OK 0 8");
    assert_eq!(limiter.ask(&request("client=c")).await, "OVER - 8", "requests with no id are not one holder");
}

#[tokio::test]
async fn a_request_past_a_size_limit_is_too_large() {
    let limiter = limiter(
        "descriptors:
- {key: k, rate_limits: [{unit: day, requests_per_unit: 999}, {unit: hour, requests_per_unit: 999}, {unit: week}]}",
    );
    let too_large = async |request: Request| limiter.check(&request).await.unwrap().is_oversized;
    assert!(!too_large(request(&["a=b"; 512].join(" "))).await);
    assert!(too_large(request(&["a=b"; 513].join(" "))).await);
    assert!(too_large(request(&["a=b"; 129].join(","))).await);
    assert!(too_large(request(&["k=v"; 342].join(" "))).await);
}

#[tokio::test]
async fn a_value_that_spells_a_pattern_does_not_reach_its_shared_bucket() {
    let limiter = limiter(
        "descriptors:
- {key: k, regex: '[0-9]+', share_threshold: true, rate_limit: {unit: day, requests_per_unit: 5}}
- {key: k, rate_limit: {unit: day, requests_per_unit: 100}}",
    );
    assert_eq!(limiter.ask(&request("k=1 k=[0-9]+ k=2")).await, "OK 4 99 3");
}

#[tokio::test]
async fn under_envoys_override_a_release_is_no_refund() {
    let limiter = limiter(
        "descriptors: [{key: k, rate_limit: {algorithm: concurrency, max_in_flight: 1, holder_key: id}}]",
    );
    let mut hit = request("k=v,id=1");
    hit.descriptors[0].limit =
        Some(SentLimit { requests_per_unit: 5, period: Period { unit: Unit::Day, multiplier: 1 } });
    assert_eq!([limiter.ask(&hit).await, limiter.ask(&hit.refunded()).await], ["OK 4", "OK 4"]);
}
