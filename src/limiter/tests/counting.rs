//! `counts`, `cost`, `message` and `trial`, and side entries.

use super::{engine, request};
use crate::algorithm::SECOND;
use crate::clock::Clock;
use crate::limiter::{DescriptorStatus, Limiter, LimiterSettings, Request, SentLimit};
use crate::response::{Response, ResponseSettings};
use crate::rules::{Period, Unit};

fn limiter(rules: &str) -> Limiter {
    Limiter::embedded(engine(rules, LimiterSettings::default(), &Clock::manual(3600 * SECOND)))
}

async fn respond(limiter: &Limiter, request: &Request) -> Response<'static> {
    Response::leaked(ResponseSettings::default(), request, limiter.check(request).await.unwrap())
}

fn detail(response: &Response) -> String {
    serde_json::from_str::<serde_json::Value>(&response.body).unwrap()["detail"].as_str().unwrap().to_owned()
}

const REQUESTS_AND_TOKENS: &str = "response: {body: problem, headers: ietf}
descriptors:
- key: team
  rate_limits:
  - {unit: minute, requests_per_unit: 3, cost: 1, message: Slow <down>}
  - {unit: minute, requests_per_unit: 100, counts: tokens}";

#[tokio::test]
async fn requests_and_tokens_share_a_descriptor_and_a_window() {
    let limiter = limiter(REQUESTS_AND_TOKENS);
    assert_eq!(limiter.ask(&request("team=a").costing(60)).await, "OK 2 40");
    let refusal = respond(&limiter, &request("team=a").costing(60)).await;
    assert_eq!(detail(&refusal), "100 tokens per minute are allowed");
    let policies = r#""3-per-60s";q=3;w=60, "100-tokens-per-60s";q=100;weir-unit="tokens";w=60"#;
    assert_eq!(refusal.headers[0].value, policies);
    assert_eq!(limiter.ask(&request("team=a").costing(0)).await, "OK 1 40");
    assert_eq!(limiter.ask(&request("team=a").costing(1)).await, "OK 0 39");
    assert_eq!(detail(&respond(&limiter, &request("team=a").costing(1)).await), "Slow <down>");
}

#[tokio::test]
async fn a_cost_above_the_size_is_told_that_it_can_never_fit() {
    let refusal = respond(&limiter(REQUESTS_AND_TOKENS), &request("team=a").costing(101)).await;
    assert_eq!(detail(&refusal), "A cost of 101 can never fit: the limit holds 100 tokens at once");
}

#[tokio::test]
async fn a_sent_limit_counts_what_the_rule_counts_in_the_rules_bucket() {
    let limiter = limiter(
        "descriptors: [{key: a, rate_limit: {unit: day, requests_per_unit: 9, counts: rows, cost: 2}}]",
    );
    assert_eq!(limiter.ask(&request("a=1")).await, "OK 7");
    let mut sent = request("a=1");
    let period = Period { unit: Unit::Day, multiplier: 1 };
    sent.descriptors[0].limit = Some(SentLimit { requests_per_unit: 20, period });
    assert_eq!(limiter.ask(&sent).await, "OK 16");
}

#[tokio::test]
async fn a_trial_has_its_own_bucket_and_only_reports() {
    let limiter = limiter(
        "response: {headers: ratelimit}
descriptors:
- key: a
  rate_limits:
  - {name: tight, unit: minute, requests_per_unit: 1, trial: true}
  - {name: live, unit: minute, requests_per_unit: 4}
  - {name: loose, unit: minute, requests_per_unit: 3, trial: true}",
    );
    assert_eq!(limiter.ask(&request("a=1")).await, "OK 0 3 2");
    let response = respond(&limiter, &request("a=1")).await;
    assert_eq!(response.field("shadow_refused_by"), "tight");
    assert_eq!(response.headers.iter().map(|header| &header.value[..]).collect::<Vec<_>>(), ["4", "2", "60"]);

    let outcome = limiter.check(&request("a=1")).await.unwrap();
    let Some(DescriptorStatus::Limited(shown)) = outcome.statuses(&request("a=1")).next() else { panic!() };
    assert_eq!((outcome.admitted, shown.limit.name.as_deref()), (true, Some("live")));
    let mut all_hits = Vec::new();
    limiter.for_each_rule(|_, _, hits| all_hits.push(hits));
    let hits = all_hits[0];
    assert_eq!((hits.admitted, hits.refused, hits.shadow_refused), (3, 0, 0));
}

#[tokio::test]
async fn the_plan_is_left_out_of_the_bucket_wherever_it_stands() {
    let limiter = limiter(
        "plan_key: plan
descriptors: [{key: a, descriptors: [{key: b, rate_limit: {unit: day, requests_per_unit: 9}}]}]",
    );
    for (descriptor, left) in
        [("a=1,b=1", 8), ("plan=x,a=1,b=1", 7), ("a=1,plan=y,b=1", 6), ("a=1,b=1,plan=", 5)]
    {
        assert_eq!(limiter.ask(&request(descriptor)).await, format!("OK {left}"));
    }
}

#[tokio::test]
async fn the_refusals_of_a_rules_unnamed_limits_are_listed_apart() {
    let limiter = limiter(REQUESTS_AND_TOKENS);
    for cost in [101, 1, 1, 1, 1, 1] {
        limiter.ask(&request("team=a").costing(cost)).await;
    }
    let refusals = &limiter.engine.metrics.refusals;
    refusals.collect(std::time::Instant::now());
    let top = refusals.top();
    let listed = Vec::from_iter(top[0].clients.iter().map(|client| (client.limit.as_deref(), client.count)));
    assert_eq!(listed, [(Some("3 requests per minute"), 2), (Some("100 tokens per minute"), 1)]);
}

#[tokio::test]
async fn a_calendar_policy_has_the_length_of_the_present_month() {
    let rules = "response: {headers: ietf}
descriptors: [{key: team, rate_limit: {name: m, unit: month, calendar: true, requests_per_unit: 5}}]";
    for (day_of_1971, days) in [(0, 31), (40, 28), (100, 30)] {
        let clock = Clock::manual((day_of_1971 * 86_400 + 1) * SECOND + 365 * 86_400 * SECOND);
        let limiter = Limiter::embedded(engine(rules, LimiterSettings::default(), &clock));
        let policy = respond(&limiter, &request("team=a")).await.headers[0].value.to_string();
        assert_eq!(policy, format!("\"m\";q=5;w={}", days * 86_400));
    }
}
