//! The recipe for model calls, and reservations through a real Envoy and two nodes.

use std::thread;

use serde_json::{Value, json};

use crate::support::envoy::{Bootstrap, Envoy};
use crate::support::http::{self, Answer};
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::weir::{Weir, repository};

/// An Envoy before two nodes on one Redis.
pub struct Stack {
    pub envoy: Envoy,
    pub nodes: [Weir; 2],
    pub redis: Redis,
}

impl Stack {
    pub fn start(bootstrap: Bootstrap, rules: &str) -> Self {
        let redis = Redis::start();
        let nodes = [(); 2].map(|()| Weir::setup().rules(rules).redis(&redis).start());
        Self { envoy: Envoy::start(bootstrap, &[&nodes[0], &nodes[1]]), nodes, redis }
    }

    /// The sum of a line of `/stats` over both nodes.
    pub fn stat(&self, name: &str) -> u64 {
        self.nodes.iter().map(|node| node.stat(name)).sum()
    }

    /// What each bucket of a descriptor holds.
    pub fn used(&self, domain: &str, descriptor: &str) -> Vec<u64> {
        let url = self.nodes[0].url("WEIR_ADMIN_PORT", &format!("/v1/domains/{domain}/buckets/{descriptor}"));
        let buckets = http::get(&url, &[]).json()["buckets"].take();
        buckets.as_array().unwrap().iter().map(|bucket| bucket["used"].as_u64().unwrap()).collect()
    }

    /// Sends the requests at once. The backend holds those that reach it until `admitted` have, and all others have
    /// been refused.
    pub fn at_once(&self, count: usize, admitted: usize, send: impl Fn(usize) -> Answer + Sync) -> Vec<u16> {
        thread::scope(|scope| {
            let send = &send;
            let calls: Vec<_> = (0..count).map(|call| scope.spawn(move || send(call).status)).collect();
            let answered = || calls.iter().filter(|call| call.is_finished()).count();
            wait_until("the others are refused", || answered() == count - admitted);
            self.envoy.backend.wait_for_in_flight(admitted);
            self.envoy.backend.release();
            calls.into_iter().map(|call| call.join().unwrap()).collect()
        })
    }
}

pub fn recipe(name: &str) -> (Bootstrap, String) {
    let rules = std::fs::read_to_string(repository(&format!("examples/envoy/{name}/rules.yaml"))).unwrap();
    (Bootstrap::read(&format!("examples/envoy/{name}/envoy.yaml")), rules)
}

/// The recipe with windows in which nothing refills or ends during a test.
fn standing_still() -> (Bootstrap, String) {
    let (bootstrap, rules) = recipe("model-tokens");
    let rules = rules
        .replace("unit: minute", "unit: year")
        .replace("unit: day", "unit: year\n          unit_multiplier: 10");
    (bootstrap, rules)
}

fn call(envoy: &Envoy, team: &str, model: &str, more: &[(&str, &str)]) -> Answer {
    envoy.get("/", &[&[("x-team", team), ("x-model", model)], more].concat())
}

#[test]
fn of_fifty_calls_at_once_two_are_admitted_and_the_buckets_end_with_their_real_costs() {
    let (bootstrap, rules) = standing_still();
    let stack = Stack::start(bootstrap, &rules);
    let cost = |call: usize| 100 + 150 * call as u64;
    let statuses = stack.at_once(50, 2, |number| {
        call(
            &stack.envoy,
            "a",
            "large",
            &[("x-hold", "1"), ("x-reply-x-tokens-used", &cost(number).to_string())],
        )
    });
    assert_eq!(statuses.iter().filter(|status| **status == 429).count(), 48);
    let tokens: u64 = (0..50).filter(|call| statuses[*call] == 200).map(cost).sum();
    wait_until("the reports are in", || stack.used("models", "team=a,model=large") == [2, tokens]);
    wait_until("the money is settled", || stack.used("models", "team=a,budget=daily") == [15 * tokens]);
    let of_tokens = |name: &str| stack.stat(&format!("weir.{name}.models_tokens"));
    assert_eq!(["reservations", "reserved", "settlements", "settled"].map(of_tokens), [2, 8000, 2, tokens]);
    assert_eq!(stack.envoy.stat("cluster.weir.upstream_rq_total"), 52);
}

#[test]
fn an_error_costs_nothing_and_a_call_with_no_count_keeps_its_estimate() {
    let (bootstrap, rules) = standing_still();
    let stack = Stack::start(bootstrap, &rules);
    let Stack { envoy, .. } = &stack;
    assert_eq!(call(envoy, "no-count", "large", &[]).status, 200);
    assert_eq!(call(envoy, "timeout", "large", &[("x-status", "504")]).status, 504);
    let left = envoy.hold("/", &[("x-team", "left"), ("x-model", "large")]);
    envoy.backend.wait_for_in_flight(1);
    drop(left);
    envoy.backend.wait_for_in_flight(0);
    assert_eq!(call(envoy, "error", "large", &[("x-status", "500")]).status, 500);
    assert_eq!(call(envoy, "cheap", "small", &[("x-reply-x-tokens-used", "70")]).status, 200);

    for (team, money) in
        [("error", 0), ("cheap", 70), ("no-count", 60_000), ("timeout", 60_000), ("left", 60_000)]
    {
        wait_until(team, || stack.used("models", &format!("team={team},budget=daily")) == [money]);
    }
    assert_eq!(stack.used("models", "team=left,model=large"), [1, 4000]);
    assert_eq!(envoy.get("/", &[("x-team", "a")]).status, 400);
}

#[test]
fn a_call_reserves_its_max_tokens_or_else_the_estimate_and_a_stream_settles_from_its_last_event() {
    let (bootstrap, rules) = standing_still();
    let stack = Stack::start(bootstrap, &rules);
    let post = |team: &str, body: &str, events: &[&str]| {
        let mut headers = vec![("x-team", team), ("x-model", "small"), ("content-type", "application/json")];
        headers.extend(events.iter().map(|data| ("x-event", *data)));
        assert_eq!(http::send("POST", &stack.envoy.url("/"), &headers, body).unwrap().status, 200, "{body}");
    };
    let tokens = |team: &str| stack.used("models", &format!("team={team},model=small"));
    let unusable = [
        "{}",
        r#"{"max_tokens": null}"#,
        r#"{"max_tokens": -1}"#,
        r#"{"max_tokens": 1e12}"#,
        r#"{"max_tokens": "x"}"#,
        "{",
    ];
    for (team, body) in unusable.into_iter().enumerate() {
        post(&team.to_string(), body, &[]);
        assert_eq!(tokens(&team.to_string()), [1, 4000], "{body}");
    }
    post("cut-off", r#"{"max_tokens": 300}"#, &[r#"{"usage": null}"#]);
    assert_eq!(tokens("cut-off"), [1, 300]);
    post(
        "streamed",
        r#"{"max_tokens": 300}"#,
        &[r#"{"usage": null}"#, r#"{"usage": {"total_tokens": 321}}"#, "[DONE]"],
    );
    wait_until("the stream is settled", || tokens("streamed") == [1, 321]);
    assert_eq!(stack.used("models", "team=streamed,budget=daily"), [321]);
}

#[test]
fn a_route_that_changes_the_request_still_settles_and_releases() {
    let (mut bootstrap, rules) = standing_still();
    let route = &mut bootstrap.connection_manager()["route_config"]["virtual_hosts"][0]["routes"][0];
    route["request_headers_to_remove"] = json!(["x-team", "x-model"]);
    route["route"] =
        json!({ "cluster": "backend", "prefix_rewrite": "/v1/", "host_rewrite_literal": "models" });
    let places = "          - { name: open, algorithm: concurrency, max_in_flight: 1, hold_timeout: 1h }\n";
    let stack =
        Stack::start(bootstrap, &rules.replace("reserve: 4000 }\n", &format!("reserve: 4000 }}\n{places}")));
    for calls in 1..=4 {
        assert_eq!(call(&stack.envoy, "a", "small", &[("x-reply-x-tokens-used", "70")]).status, 200);
        wait_until("the report is in", || {
            stack.used("models", "team=a,model=small") == [calls, 70 * calls, 0]
        });
    }
    assert_eq!(stack.used("models", "team=a,budget=daily"), [280]);
    let arrival = stack.envoy.backend.arrivals().remove(0);
    assert_eq!((&*arrival.path, arrival.headers.get("x-team")), ("/v1/", None));
}

#[test]
fn the_recipe_as_it_stands_names_tokens_in_its_refusal() {
    let (bootstrap, rules) = recipe("model-tokens");
    let stack = Stack::start(bootstrap, &rules);
    assert_eq!(call(&stack.envoy, "a", "large", &[("x-reply-x-tokens-used", "100000")]).status, 200);
    wait_until("the debt is charged", || stack.used("models", "team=a,model=large")[1] > 50_000);
    let refusal = call(&stack.envoy, "a", "large", &[]);
    assert_eq!(
        (refusal.status, &refusal.json()["detail"]),
        (429, &json!("10000 tokens per minute are allowed"))
    );
    assert_eq!(call(&stack.envoy, "a", "small", &[]).status, 200);
}

#[test]
fn two_filters_with_two_domains_each_settle_their_own_and_a_later_refusal_costs_nothing() {
    let (mut bootstrap, rules) = standing_still();
    let first = bootstrap.connection_manager()["http_filters"][3].to_string();
    let mut second: Value = serde_json::from_str(&first.replace("models", "second")).unwrap();
    second["name"] = json!("second");
    bootstrap.connection_manager()["http_filters"].as_array_mut().unwrap().insert(4, second);
    let second_rules =
        rules.replace("models", "second").replace("requests_per_unit: 60", "requests_per_unit: 1");
    let stack = Stack::start(bootstrap, &format!("{rules}---\n{second_rules}"));

    let send = || call(&stack.envoy, "a", "large", &[("x-reply-x-tokens-used", "70")]).status;
    assert_eq!([send(), send()], [200, 429]);
    wait_until("the first is settled", || stack.used("models", "team=a,model=large") == [2, 70]);
    wait_until("the second is settled", || stack.used("second", "team=a,model=large") == [1, 70]);
    assert_eq!(
        stack.stat("weir.ignored_reports.unreadable") + stack.stat("weir.ignored_reports.other_limit"),
        0
    );
}
