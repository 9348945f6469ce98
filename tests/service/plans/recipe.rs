//! `examples/envoy/plans`, through a real Envoy.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use serde_json::{Value, json};

use super::{clients_on, ok};
use crate::support::envoy::{Bootstrap, Envoy, example_token};
use crate::support::http::Answer;
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::weir::{Weir, repository};

fn file(name: &str) -> String {
    std::fs::read_to_string(repository("examples/envoy/plans").join(name)).unwrap()
}

fn envoy(nodes: &[&Weir]) -> Envoy {
    Envoy::start(Bootstrap::read("examples/envoy/plans/envoy.yaml"), nodes)
}

fn get(envoy: &Envoy, claims: Value) -> Answer {
    envoy.get("/", &[("authorization", &example_token(claims))])
}

/// The amounts of `steady`, `monthly` and `per-user` that the answer's headers give.
fn amounts(answer: &Answer) -> [Option<u64>; 3] {
    let policies = answer.header("ratelimit-policy").unwrap_or_default();
    ["steady", "monthly", "per-user"]
        .map(|name| policies.split_once(&format!("\"{name}\";q="))?.1.split(';').next()?.parse().ok())
}

#[test]
fn the_token_s_plan_sets_the_limits_of_the_organisation_and_its_users() {
    let weir = Weir::start(&file("rules.yaml"));
    let envoy = envoy(&[&weir]);
    assert_eq!(envoy.get("/", &[]).status, 401);
    let default = [Some(5), Some(1000), Some(3)];
    for (claims, expected) in [
        (json!({ "org": "a", "sub": "u", "plan": "free" }), default),
        (json!({ "org": "b", "sub": "u", "plan": "pro" }), [Some(50), Some(100_000), Some(30)]),
        (json!({ "org": "c", "sub": "u", "plan": "enterprise" }), [Some(500), None, Some(300)]),
        (json!({ "org": "d", "sub": "u", "plan": "gold" }), default),
        (json!({ "org": "e", "sub": "u" }), default),
        (json!({}), default),
    ] {
        let answer = get(&envoy, claims.clone());
        assert_eq!((answer.status, amounts(&answer)), (200, expected), "{claims}");
    }
    let unknown =
        weir.debug_page("/stats").lines().filter(|line| line.contains("unknown_plans")).collect::<String>();
    assert_eq!(unknown, "weir.unknown_plans.gold: 1");
    weir.process.wait_for_log("clients are on a plan that the rules do not have");

    assert_eq!(ok(&weir, "POST", "/v1/clients", &file("subscriptions.csv"))["unknown_plans"], json!({}));
    let ann = || get(&envoy, json!({ "org": "acme", "sub": "ann", "plan": "free" }));
    assert_eq!(amounts(&ann()), [Some(50), Some(100_000), Some(30)]);
    ok(&weir, "PUT", "/v1/domains/saas/blocks/remote_address=127.0.0.0/8", r#"{"expires_in": "1h"}"#);
    let refusal = ann();
    assert_eq!((refusal.status, &refusal.json()["title"]), (429, &json!("Blocked")));
    assert!((3000..=3600).contains(&refusal.header("retry-after").unwrap().parse::<u32>().unwrap()));
    assert_eq!(weir.stat("weir.blocked_requests"), 1);
}

#[test]
fn a_customer_upgrades_is_boosted_blocked_and_unblocked_and_keeps_its_plan_and_its_usage() {
    const FREE: u64 = 8;
    let redis = Redis::start();
    let rules = file("rules.yaml")
        .replace(": 1000,", &format!(": {FREE},"))
        .replace(": 1000 }", &format!(": {FREE} }}"));
    let nodes = [(); 2].map(|()| Weir::setup().rules(&rules).redis(&redis).start());
    let [billing, support] = &nodes;
    let envoy = envoy(&[billing, support]);
    let on_both = |what: &str, holds: &dyn Fn(&Value) -> bool| {
        wait_until(what, || nodes.iter().all(|node| holds(&ok(node, "GET", "/v1/buckets/acme", ""))));
    };
    // Each request is another user's, and Envoy takes the nodes in turn.
    let (sent, admitted) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let request = || {
        let answer = get(
            &envoy,
            json!({ "org": "acme", "sub": sent.fetch_add(1, Relaxed).to_string(), "plan": "free" }),
        );
        admitted.fetch_add(usize::from(answer.status == 200), Relaxed);
        answer
    };
    let assert_served = |steady: u64| {
        for answer in [(); 4].map(|()| request()) {
            assert_eq!((answer.status, amounts(&answer)), (200, [Some(steady), Some(100_000), Some(30)]));
        }
    };

    assert!((0..FREE).all(|_| request().status == 200));
    assert_eq!(
        request().json()["detail"],
        "Too little is left of the allowance of 8 requests per month and the credits"
    );

    ok(billing, "PUT", "/v1/clients/acme", r#"{"plan": "pro", "billing_day": 17}"#);
    on_both("both nodes have the plan", &|shown| shown["assignment"]["plan"] == "pro");
    assert_served(50);

    ok(support, "PUT", "/v1/boosts/acme", r#"{"limits": {"steady": 200}, "expires_in": "1h"}"#);
    on_both("both nodes have the boost", &|shown| shown["buckets"][0]["size"] == 400);
    assert_served(200);
    ok(support, "PUT", "/v1/boosts/acme", r#"{"limits": {"steady": 200}, "expires_in": "500ms"}"#);
    on_both("the boost ends", &|shown| shown["boost"].is_null());
    assert_served(50);

    let (imports, is_done) = (AtomicUsize::new(0), AtomicBool::new(false));
    let after_a_whole_import = || {
        let before = imports.load(Relaxed);
        wait_until("an import has begun and ended", || imports.load(Relaxed) >= before + 2);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // The bound ends the imports if an assertion fails.
            for plan in ["pro", "free"].into_iter().cycle().take(200).take_while(|_| !is_done.load(Relaxed)) {
                let counts =
                    ok(billing, "POST", "/v1/clients?replace=true", &(clients_on(plan, 2000) + "acme,Pro\n"));
                assert_eq!(counts["changed"], 2000);
                imports.fetch_add(1, Relaxed);
            }
        });
        ok(support, "PUT", "/v1/blocks/acme", r#"{"reason": "abuse"}"#);
        on_both("both nodes have the block", &|shown| shown["block"]["reason"] == "abuse");
        after_a_whole_import();
        for answer in [(); 2].map(|()| request()) {
            assert_eq!((answer.status, &answer.json()["type"]), (429, &json!("/problems/blocked")));
        }
        ok(support, "DELETE", "/v1/blocks/acme?reason=resolved", "");
        on_both("the block is lifted", &|shown| shown["block"].is_null());
        assert_served(50);
        is_done.store(true, Relaxed);
    });

    assert_served(50);
    for node in &nodes {
        assert_eq!(
            ok(node, "GET", "/v1/clients/acme", ""),
            json!({ "client": "acme", "plan": "pro", "billing_day": 17 })
        );
        assert_eq!(ok(node, "GET", "/v1/buckets/acme", "")["buckets"][1]["used"], admitted.load(Relaxed));
        assert!(node.stat("weir.blocked_requests") > 0, "Envoy used only one node");
    }
}
