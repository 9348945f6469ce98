//! The audit log, and the change log that goes with it.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::tokens::{TokenFile, WRITE};
use super::{RULES, setup, slow};
use crate::support::process::{wait_for, wait_until};
use crate::support::redis::Redis;
use crate::support::relay::Relay;
use crate::support::weir::Weir;

/// The digest of `bob` under the salt `pepper`.
const BOB: &str = "sha256:c774cc418908ffd6";

fn entries(weir: &Weir, query: &str) -> Vec<Value> {
    let page = weir.with_token(WRITE, "GET", &format!("/v1/audit?{query}"), "");
    page.json()["entries"].as_array().unwrap_or_else(|| panic!("{page:?}")).clone()
}

fn column(weir: &Weir, query: &str, field: &str) -> Value {
    entries(weir, query).iter().map(|entry| entry[field].clone()).collect()
}

#[test]
fn every_node_says_who_changed_what_and_why() {
    let (redis, file) = (Redis::start(), TokenFile::new());
    let [one, other] = ["one", "other"].map(|name| {
        file.on(setup().redis(&redis).env("WEIR_NODE_NAME", name).env("WEIR_REFUSAL_LOG_SALT", "pepper"))
            .start()
    });
    let change = |weir: &Weir, method, path, body: &str| {
        assert!(weir.with_token(WRITE, method, path, body).status < 300)
    };
    change(&one, "PUT", "/v1/limits/bob", r#"{"rate": 5, "reason": "<b>launch</b>\nday"}"#);
    change(&other, "PUT", "/v1/limits/bob", r#"{"rate": 5}"#);
    change(&other, "PUT", "/v1/limits/bob?reason=too+much", r#"{"rate": 2}"#);
    change(&one, "PUT", "/v1/clients/%3Ci%3E", r#"{"billing_day": 3}"#);
    change(&one, "DELETE", "/v1/limits/bob", "");
    change(&other, "DELETE", "/v1/domains/test/buckets/trial=x", "");
    let long_reason = json!({ "rate": 1, "reason": "x".repeat(501) }).to_string();
    assert_eq!(one.with_token(WRITE, "PUT", "/v1/limits/bob", &long_reason).json()["field"], "reason");

    assert_eq!(
        column(&one, "", "kind"),
        json!(["buckets", "override", "assignment", "override", "override"])
    );
    assert_eq!(entries(&one, ""), entries(&other, ""));
    let mut cut = entries(&one, "client=bob").remove(1);
    assert!(cut["id"].take().is_string() && cut["at"].take().as_str().unwrap().ends_with('Z'));
    assert_eq!(
        cut,
        json!({
            "id": null, "at": null, "by": "ann", "reason": "too much", "node": "other", "kind": "override",
            "action": "changed", "domain": "test", "descriptor": "user=bob", "client": "bob", "rule": "test.user",
            "old": { "rate": 5, "capacity": 5 }, "new": { "rate": 2, "capacity": 2 }, "limits": [], "is_hidden": false,
        })
    );
    assert_eq!(column(&other, "client=bob", "reason"), json!([null, "too much", "<b>launch</b>\nday"]));
    assert_eq!(column(&other, "client=%3Ci%3E", "new"), json!([{ "billing_day": 3 }]));
    for (query, count) in
        [("rule=test.trial", 1), ("descriptor=user=bob", 3), ("by=zoe", 0), ("since=1h", 5), ("until=1h", 0)]
    {
        assert_eq!(entries(&one, query).len(), count, "{query}");
    }
    let page = one.with_token(WRITE, "GET", "/v1/audit?limit=2", "").json();
    assert_eq!(entries(&other, &format!("after={}", page["next"].as_str().unwrap())), entries(&one, "")[2..]);

    let printed = other.run(WRITE, &["audit", "--client", "bob"]);
    let lines = "  override changed for user=bob in test by ann\n  reason: too much\n  before: 5 a second, capacity 5\n  after:  2 a second, capacity 2\n";
    assert!(printed.contains(lines), "{printed}");
    other.process.wait_for_log(&format!(
        r#"msg="override changed" by=ann reason="too much" domain=test descriptor="user={BOB}""#
    ));
    assert!(![one, other].iter().any(|weir| weir.process.log().contains("bob")));
}

#[test]
fn the_logs_have_digests_but_for_values_that_a_rule_spells_out() {
    let rules = "domain: test\ndescriptors: [{ key: meter, value: tokens, descriptors: [{ key: user, rate_limit: { unit: day, requests_per_unit: 0 } }] }]";
    for (mode, shown) in [("digests", BOB), ("off", BOB), ("values", "bob")] {
        let setup = Weir::setup()
            .rules(rules)
            .env("WEIR_REFUSAL_LOG", mode)
            .env("WEIR_REFUSAL_LOG_SALT", "pepper")
            .env("LOG_LEVEL", "debug");
        let weir = setup.env("WEIR_REFUSAL_LOG_INTERVAL", "50ms").start();
        let descriptor = format!("meter=tokens,user={shown}");
        assert!(!weir.client().admits("test", &["meter=tokens,user=bob"]));
        weir.admin_ok(
            "PUT",
            "/v1/domains/test/limits/meter=tokens,user=bob",
            r#"{"rate": 1, "expires_in": 0.05}"#,
        );
        let messages = ["call", "override changed", "override expired", "refused"];
        for message in messages.iter().filter(|message| mode != "off" || **message != "refused") {
            let has = |line: &str| line.contains(&format!("msg=\"{message}\"")) && line.contains(&descriptor);
            wait_until(&format!("{message} has {descriptor}"), || weir.process.log().lines().any(has));
        }
    }
}

#[test]
fn a_change_of_the_rules_is_one_entry_whether_by_reload_or_by_restart() {
    let redis = Redis::start();
    let nodes = [(); 3].map(|()| setup().redis(&redis).start());
    let with = |amount: u32| RULES.replace("requests_per_unit: 2", &format!("requests_per_unit: {amount}"));
    let limits = |amount| format!("{amount} requests per day, on_store_failure local");
    let change =
        |old: u32, new: u32| json!([{ "rule": "test.user", "old": limits(old), "new": limits(new) }]);
    nodes.iter().for_each(|node| node.write_rules(&with(7)));
    wait_until("all have reloaded", || {
        let status = nodes[0].report("/v1/status?scope=fleet");
        status["fleet"]["nodes"] == 3
            && status["fleet"]["rules_versions"].as_array().unwrap().len() == 1
            && !entries(&nodes[0], "").is_empty()
    });
    let late = Weir::setup().rules(&with(8)).redis(&redis).start();
    wait_until("the new rules are recorded", || entries(&late, "").len() > 1);
    assert_eq!(column(&late, "rule=test.user", "limits"), json!([change(7, 8), change(2, 7)]));
    let printed = late.run("", &["audit", "-n", "1"]);
    assert!(
        printed.contains(&format!("  test.user: {} -> {}\n", limits(7), limits(8)))
            && printed.contains("--after"),
        "{printed}"
    );

    assert_eq!(late.stat("weir.rules.differ"), 0);
    wait_until("the difference has lasted", || late.stat("weir.rules.differ") == 1);
    late.process.wait_for_log("the nodes run different rules");
    assert!(late.run("", &["nodes"]).contains("warning: The nodes run different rules."));
    nodes.iter().for_each(|node| node.write_rules(&with(8)));
    late.process.wait_for_log("the nodes run the same rules again");
    assert_eq!((late.stat("weir.rules.differ"), entries(&late, "").len()), (0, 2));
}

#[test]
fn it_outlives_a_flush_of_redis_and_a_restart_on_a_state_file() {
    let redis = Redis::start();
    let writer = setup().redis(&redis).start();
    writer.set_capacity("bob", 1);
    redis.call(&["FLUSHALL"]);
    writer.admin_ok("PUT", "/v1/limits/eve", &slow(2));
    let reader = setup().redis(&redis).start();
    assert_eq!(column(&reader, "", "client"), json!(["eve", "bob"]));

    let folder = TempDir::new().unwrap();
    let start = || setup().env("WEIR_STATE_FILE", folder.path().join("state").display()).start();
    start().set_capacity("bob", 1);
    let file = folder.path().join("state.audit");
    std::fs::write(&file, std::fs::read_to_string(&file).unwrap() + "\n{\"id\":\"cut sho").unwrap();
    start().set_capacity("eve", 1);
    let weir = start();
    weir.write_rules("domain: test");
    let kinds = wait_for("the reload is recorded", || {
        Some(column(&weir, "", "kind")).filter(|kinds| kinds[0] == "rules")
    });
    assert_eq!(kinds, json!(["rules", "override", "override"]));
}

#[test]
fn a_change_whose_reply_is_lost_still_has_an_entry() {
    let redis = Redis::start();
    let relay = Relay::before(redis.port());
    let [cut_off, other] = [relay.address(), redis.address()].map(|url| setup().redis_at(&url).start());
    relay.cut_after(b"user=bob");
    assert_eq!(cut_off.admin("PUT", "/v1/limits/bob", &slow(1)).status, 503);
    other.wait_for_capacity("bob", Some(1));
    let entry = wait_for("the entry is stored", || entries(&other, "client=bob").pop());
    assert_eq!((&entry["action"], &entry["new"]["capacity"]), (&json!("perhaps changed"), &json!(1)));
}
