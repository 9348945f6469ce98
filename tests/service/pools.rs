//! Shared pools in the running service: the recipes through a real Envoy, the fleet's one amount, and the commands.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};

use crate::support::envoy::{Bootstrap, Envoy};
use crate::support::http::{self, Answer};
use crate::support::process::{wait_for, wait_until};
use crate::support::redis::Redis;
use crate::support::weir::{self, Setup, Weir, on_both_stores, repository};

fn recipe(setup: Setup, name: &str) -> Weir {
    setup
        .args(&["--config", repository(&format!("examples/envoy/{name}/rules.yaml")).to_str().unwrap()])
        .start()
}

fn envoy(name: &str, nodes: &[&Weir]) -> Envoy {
    Envoy::start(Bootstrap::read(&format!("examples/envoy/{name}/envoy.yaml")), nodes)
}

fn admin(node: &Weir, method: &str, path: &str, body: &str) -> Answer {
    http::send(method, &node.url("WEIR_ADMIN_PORT", path), &[], body).unwrap()
}

/// The node's one pool.
fn pool(node: &Weir) -> Value {
    admin(node, "GET", "/v1/pools", "").json()["pools"][0].take()
}

fn amount(node: &Weir) -> u64 {
    pool(node)["amount"].as_u64().unwrap()
}

fn pin(node: &Weir, domain: &str, amount: u64) {
    let path = format!("/v1/pools/{domain}/backend=shop");
    assert_eq!(admin(node, "PUT", &path, &json!({ "amount": amount }).to_string()).status, 200);
}

/// Keeps eight requests with these headers going while `watch` runs.
fn under_load(envoy: &Envoy, headers: &[(&str, &str)], watch: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (is_stopped, url) = (AtomicBool::new(false), envoy.url("/"));
    std::thread::scope(|scope| {
        let _stop = Stop(&is_stopped);
        for _ in 0..8 {
            scope.spawn(|| {
                while !is_stopped.load(Relaxed) {
                    http::get(&url, headers);
                    std::thread::sleep(std::time::Duration::from_millis(20));
                }
            });
        }
        watch();
    });
}

#[test]
fn slow_responses_through_envoy_lower_the_amount_of_both_nodes_under_the_published_acl() {
    let redis = Redis::start();
    let manual = std::fs::read_to_string(repository("docs/redis.md")).unwrap();
    let acl = manual.split("```").find(|block| block.trim_start().starts_with("ACL SETUSER weir")).unwrap();
    assert_eq!(redis.call(&Vec::from_iter(acl.split_whitespace())).text(), "OK");
    let url = format!("redis://weir:PASSWORD@{}", redis.address());
    let nodes = [(); 2].map(|()| recipe(Weir::setup().redis_at(&url), "pool-latency"));
    let envoy = envoy("pool-latency", &nodes.each_ref());
    assert_eq!(amount(&nodes[0]), 400);

    under_load(&envoy, &[("x-client-id", "ann"), ("x-sleep-ms", "400")], || {
        wait_until("both nodes have a low amount", || nodes.iter().all(|node| amount(node) < 100));
    });
    let first = pool(&nodes[1])["adapt"]["moves"].as_array().unwrap().last().unwrap().clone();
    assert_eq!((&first["from"], &first["reason"]), (&json!(400), &json!("above_target")));
    assert!(first["signal"].as_u64().unwrap() >= 396, "{first}");
    assert!(nodes.iter().all(|node| node.stat("weir.pool.amount.latency/backend=shop") < 400));
    assert!(nodes.iter().any(|node| node.process.log().contains("a pool's amount is lowered")));
}

#[test]
fn a_header_s_utilisation_moves_the_amount_and_its_absence_counts_as_full() {
    let node = recipe(Weir::setup(), "pool-utilisation");
    let envoy = envoy("pool-utilisation", &[&node]);
    let reads = |signal: u64| wait_until("the signal is read", || pool(&node)["adapt"]["signal"] == signal);
    under_load(&envoy, &[("x-reply-x-utilisation", "0.75")], || reads(75));
    assert_eq!(amount(&node), 400);
    under_load(&envoy, &[], || {
        reads(100);
        wait_until("the amount falls", || amount(&node) < 400);
    });
}

#[test]
fn envoy_answers_429_for_a_client_s_share_and_503_for_shedding() {
    // The recipe's pool, with a window that does not move while the test runs.
    let rules = std::fs::read_to_string(repository("examples/envoy/pool-latency/rules.yaml")).unwrap();
    let rules = rules.replace("unit: second", "unit: year\n      unit_multiplier: 10");
    on_both_stores(|setup| {
        let node = setup.rules(&rules).start();
        let envoy = envoy("pool-latency", &[&node]);
        pin(&node, "latency", 4);
        let status = |path, client| envoy.get(path, &[("x-client-id", client)]).status;
        assert_eq!([(); 3].map(|()| status("/", "ann")), [200, 200, 429]);
        assert_eq!([envoy.get("/", &[]).status, status("/", "bob")], [200, 503]);
        assert_eq!([status("/checkout", "bob"), status("/checkout", "cy")], [200, 503]);
        assert!(envoy.get("/", &[]).header("retry-after").is_some());
        let refusals =
            ["fair_by", "priorities", "adapt"].map(|it| node.stat(&format!("weir.pool.refusals.{it}")));
        assert_eq!(refusals, [1, 1, 2]);
    });
}

#[test]
fn a_pin_reaches_every_node_and_a_new_one_and_holds_without_redis() {
    let mut redis = Redis::start();
    let start = |redis: &Redis| recipe(Weir::setup().redis(redis), "pool-latency");
    let (first, second) = (start(&redis), start(&redis));
    pin(&first, "latency", 0);
    wait_until("the second node has the pin", || amount(&second) == 0);
    let newcomer = start(&redis);
    assert_eq!(amount(&newcomer), 0, "from its first request");
    assert!(!newcomer.client().admits("latency", &["backend=shop"]));

    redis.kill();
    second.process.wait_for_log("the pools' amounts hold still");
    let answer = admin(&second, "GET", "/v1/pools", "").json();
    assert!(answer["error"].is_string() && answer["pools"][0]["amount"] == 0, "{answer}");
    assert!(!second.client().admits("latency", &["backend=shop"]));
    assert_eq!(admin(&second, "DELETE", "/v1/pools/latency/backend=shop", "").status, 503);
}

#[test]
fn a_pin_outlives_an_emptied_redis_a_restart_and_a_backup() {
    let redis = Redis::start();
    let start = |setup: Setup| recipe(setup, "pool-latency");
    let running = start(Weir::setup().redis(&redis));
    pin(&running, "latency", 3);
    redis.call(&["FLUSHALL"]);
    wait_until("the pin is put back", || redis.keys().contains(&b"w1{overrides}.pins".to_vec()));
    let backup = admin(&running, "GET", "/v1/export", "").body;
    assert!(backup.contains(r#"{"domain":"latency","descriptor":"backend=shop","amount":3"#), "{backup}");
    drop(running);

    let folder = tempfile::tempdir().unwrap();
    let embedded = || start(Weir::setup().env("WEIR_STATE_FILE", folder.path().join("state").display()));
    assert_eq!(admin(&embedded(), "POST", "/v1/import", &backup).status, 200);
    for node in [start(Weir::setup().redis(&redis)), embedded()] {
        assert_eq!((amount(&node), &pool(&node)["adapt"]["pin"]["amount"]), (3, &json!(3)));
    }
}

#[test]
fn a_wrong_pin_is_refused_with_its_cause() {
    let node = recipe(Weir::setup(), "pool-latency");
    for (method, path, body, status, says) in [
        ("PUT", "latency/backend=shop", r#"{"amount": 401}"#, 400, "at most the rule's 400"),
        ("PUT", "latency/backend=shop", r#"{"amount": -1}"#, 400, "`amount` must be"),
        ("PUT", "latency/backend=shop", r#"{"amount": 1, "for": "1h"}"#, 400, "`for` is unknown"),
        (
            "PUT",
            "latency/backend=shop",
            r#"{"amount": 1, "expires_at": "2001-01-01T00:00:00Z"}"#,
            400,
            "past",
        ),
        ("PUT", "latency/backend=other", r#"{"amount": 1}"#, 404, "`adapt`"),
        ("PUT", "other/backend=shop", r#"{"amount": 1}"#, 404, "no domain"),
        ("GET", "latency/backend=other", "", 404, "`fair_by`"),
        ("DELETE", "latency/backend=shop", "", 404, "not pinned"),
    ] {
        let answer = admin(&node, method, &format!("/v1/pools/{path}"), body);
        assert!(answer.status == status && answer.body.contains(says), "{method} {path} {body}: {answer:?}");
    }
    assert_eq!(amount(&node), 400);
}

fn output_of(arguments: &str) -> Result<String, String> {
    let output = weir::command().current_dir(repository("")).args(arguments.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
fn the_command_pins_shows_and_unpins_and_the_audit_log_has_it() {
    let node = recipe(Weir::setup(), "pool-latency");
    let pools = |words: &str| {
        output_of(&format!("pools {words} --address 127.0.0.1:{}", node.port("WEIR_ADMIN_PORT")))
    };
    let pinned = pools("pin -d latency backend=shop 80 --expires-in 1h --reason failover").unwrap();
    assert!(pinned.starts_with("pinned at 80 until 2"), "{pinned}");
    let words = |text: String| Vec::from_iter(text.split_whitespace()).join(" ");
    assert!(words(pools("list").unwrap()).contains("latency backend=shop shop 0 80 400 250 pinned at 80"));
    pools("unpin -d latency backend=shop --reason over").unwrap();
    let shown = words(pools("show -d latency backend=shop").unwrap());
    assert!(shown.contains("400 80 pinned") && shown.contains("80 80 unpinned"), "{shown}");
    assert!(pools("unpin -d latency backend=shop").unwrap_err().contains("not pinned"));
    wait_for("the audit log has both", || {
        let log = admin(&node, "GET", "/v1/audit", "").body;
        ["failover", "over", "pin"].iter().all(|word| log.contains(&format!("\"{word}\""))).then_some(())
    });
}

#[test]
fn simulate_draws_a_backend_and_names_each_mistake() {
    let folder = tempfile::tempdir().unwrap();
    let picture = folder.path().join("pool.svg");
    let simulate = |words: &str| {
        let backend = "--config examples/envoy/pool-latency/rules.yaml --workers 2 --service-time 50ms";
        output_of(&format!("simulate backend {backend} {words}"))
    };
    let report =
        simulate(&format!("--send backend=shop --rate 120 --for 30s --svg {}", picture.display())).unwrap();
    let row = Vec::from_iter(report.lines().find(|line| line.starts_with("28s")).unwrap().split_whitespace());
    assert!((32..=48).contains(&row[3].parse::<u32>().unwrap()), "{report}");
    let picture = std::fs::read_to_string(picture).unwrap();
    assert!(["offered", "admitted", "amount", "p90"].iter().all(|line| picture.contains(line)));

    for (words, says) in [
        ("--send backend=other --rate 1", "meets no limit"),
        ("--send backend=shop --rate 1 --rate 2", "one rate for each"),
        ("--send backend=shop --rate 1,2", "NUMBER@TIME"),
        ("--send backend=shop --rate 900000", "lower one"),
        ("--send backend=shop --rate 1 --domain other", "no domain"),
    ] {
        let error = simulate(words).unwrap_err();
        assert!(error.contains(says), "{words}: {error}");
    }
}
