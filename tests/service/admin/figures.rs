//! The fleet's figures, as any node gives them.

use std::process::Stdio;

use serde_json::{Value, json};

use super::setup;
use crate::support::cluster::Cluster;
use crate::support::process::{Process, wait_for, wait_until};
use crate::support::redis::Redis;
use crate::support::weir::{Weir, command, on_both_stores, repository};

impl Weir {
    fn command_for_it(&self, token: &str, arguments: &[&str]) -> std::process::Command {
        let mut command = command();
        command
            .env("WEIR_ADMIN_PORT", self.port("WEIR_ADMIN_PORT").to_string())
            .env("WEIR_ADMIN_TOKEN", token);
        command.args(arguments).stdin(Stdio::null());
        command
    }

    /// What a command that must succeed prints, on both streams.
    #[track_caller]
    pub(super) fn run(&self, token: &str, arguments: &[&str]) -> String {
        let output = self.command_for_it(token, arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    fn send(&self, times: usize, domain: &str, descriptor: &str) {
        let client = self.client();
        (0..times).for_each(|_| drop(client.call(domain, &[descriptor])));
    }

    /// The admitted, refused and shadow-refused in a history, each summed over its steps.
    fn history(&self, query: &str) -> [u64; 3] {
        let history = self.report(&format!("/v1/history?{query}"));
        ["admitted", "refused", "shadow_refused"]
            .map(|key| history[key].as_array().unwrap().iter().map(|it| it.as_u64().unwrap()).sum())
    }

    /// The descriptors and counts under the first rule of a list of clients.
    fn leaders(&self, path: &str) -> Value {
        let report = self.report(path);
        report["rules"][0]["clients"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| json!([it["descriptor"], it["count"]]))
            .collect()
    }
}

#[track_caller]
fn wait_for_equal<T: PartialEq + std::fmt::Debug>(expected: T, actual: impl Fn() -> T) {
    wait_until(&format!("it is {expected:?}"), || {
        let actual = actual();
        eprintln!("{actual:?}");
        actual == expected
    });
}

#[test]
fn a_flood_of_one_node_shows_on_the_others_and_on_one_that_starts_after_it() {
    let redis = Redis::start();
    let page = std::fs::read_to_string(repository("docs/redis.md")).unwrap();
    let acl = page[page.find("ACL SETUSER").unwrap()..].split("```").next().unwrap();
    redis.call(&acl.split_whitespace().collect::<Vec<_>>());
    let start =
        |name| setup().redis(&redis).env("REDIS_AUTH", "weir:PASSWORD").env("WEIR_NODE_NAME", name).start();
    let [first, second, mut third] = ["a", "b", "c"].map(start);
    third.send(42, "test", "user=<b>flood</b>");
    first.send(3, "test", "user=calm");
    second.send(2, "test", "user=calm");
    second.send(2, "test", "trial=new");

    let both = json!([["user=<b>flood</b>", 40], ["user=calm", 3]]);
    wait_for_equal(both, || first.leaders("/v1/refused?scope=fleet&rule=test.user"));
    assert_eq!(first.leaders("/v1/refused"), json!([["user=calm", 1]]));
    wait_for_equal(json!({ "admitted": 4, "refused": 43, "shadow_refused": 0 }), || {
        first.report("/v1/rules?scope=fleet")["rules"][0]["hits"].take()
    });
    wait_for_equal(json!([["trial=new", 2]]), || first.leaders("/v1/busiest?rule=test.trial"));
    let top = first.run("", &["top"]);
    assert!(
        top.contains("IN THE FLEET")
            && top.lines().nth(1).unwrap().ends_with("test.user   user=<b>flood</b>"),
        "{top}"
    );
    assert!(first.run("", &["busiest"]).contains("test.trial  trial=new"));
    first.admin_ok("PUT", "/v1/blocks/calm", "{}");
    first.send(1, "test", "user=calm");
    wait_until("the blocked client is listed", || {
        second.run("", &["top"]).contains("user=calm          block")
    });
    let names = |weir: &Weir| -> Value {
        weir.report("/v1/nodes")["nodes"].as_array().unwrap().iter().map(|it| it["name"].clone()).collect()
    };
    assert_eq!(names(&second), json!(["a", "b", "c"]));

    third.process.signal("TERM");
    third.process.wait_for_exit();
    let late = start("d");
    assert_eq!(names(&late), json!(["a", "b", "d"]));
    wait_for_equal([5, 44, 1], || late.history(""));
    wait_for_equal([5, 44, 1], || late.history("since=24h"));
    wait_for_equal([4, 43, 0], || late.history("rule=test.user&since=5m"));
    assert_eq!(late.history("scope=node"), [0, 0, 0]);
    let flooder = &late.report("/v1/history/refused")["clients"][0];
    assert_eq!((&flooder["descriptor"], &flooder["refused"]), (&json!("user=<b>flood</b>"), &json!(40)));
    assert!(late.run("", &["top", "--since", "1h"]).lines().nth(1).unwrap().starts_with("40 "));
    assert_eq!(redis.call(&["ACL", "LOG"]).list(), []);
}

#[test]
fn one_node_answers_for_itself_on_either_store_and_says_what_matched_nothing() {
    let rules = "domain: shop
descriptors:
  - { key: org, descriptors: [{ key: user, rate_limit: { unit: day, requests_per_unit: 1 } }] }
  - { key: plan, value: free, rate_limit: { unit: day, requests_per_unit: 1 } }
  - { key: probe }";
    on_both_stores(|setup| {
        let weir = setup.rules(rules).start();
        weir.send(5, "shpo", "org=s3cret");
        weir.send(4, "shop", "user=s3cret,org=s3cret");
        weir.send(3, "shop", "plna=free");
        weir.send(6, "shop", "plan=s3cret");
        weir.send(1, "shop", "probe=1");
        weir.send(2, "shop", "plan=free");
        let report = weir.report("/v1/unmatched");
        let row = |it: &Value| {
            json!([it["kind"], it["keys"], it["count"], it["nearest"]["domain"], it["nearest"]["rule"]])
        };
        assert_eq!(
            report["unmatched"].as_array().unwrap().iter().map(row).collect::<Value>(),
            json!([
                ["domain", null, 5, "shop", null],
                ["keys", "user,org", 4, "shop", "shop.org.user"],
                ["keys", "plna", 3, "shop", "shop.plan_free"],
                ["values", "plan", 6, "shop", "shop.plan_free"],
            ])
        );
        assert_eq!((&report["scope"], &report["warnings"]), (&json!("fleet"), &json!([])));
        let printed = weir.run("", &["unmatched"]);
        assert!(
            printed.contains("no rule has these keys  org, user at ") && !printed.contains("s3cret"),
            "{printed}"
        );
        wait_for_equal([20, 1, 0], || weir.history("since=1m"));
        assert_eq!(
            ["admitted", "refused"].map(|verdict| weir.stat(&format!("weir.calls.{verdict}"))),
            [20, 1]
        );
        for path in ["history?since=soon", "history?scope=all", "audit?after=zz", "tail?after=-1"] {
            assert_eq!(weir.admin("GET", &format!("/v1/{path}"), "").status, 400, "{path}");
        }
        assert_eq!(weir.history("since=9999-01-01T00:00:00Z&until=1000d"), [0, 0, 0]);
    });
}

#[test]
fn with_redis_down_a_node_gives_its_own_figures_and_says_so() {
    let mut redis = Redis::start();
    let [own, other] = [(); 2].map(|()| setup().redis(&redis).env("WEIR_NODES", 1).start());
    own.set_capacity("ann", 9);
    redis.call(&["CONFIG", "SET", "maxmemory", "1"]);
    wait_until("a full Redis is named", || own.report("/v1/nodes")["warnings"].to_string().contains("OOM"));
    redis.kill();
    own.send(5, "test", "user=bob");
    other.send(9, "test", "user=eve");
    wait_for_equal(json!([["user=bob", 3]]), || own.leaders("/v1/refused?scope=fleet"));
    wait_for_equal([2, 3, 0], || own.history("since=1m"));
    for path in [
        "refused?scope=fleet",
        "rules?scope=fleet",
        "status?scope=fleet",
        "busiest",
        "unmatched",
        "nodes",
        "history",
        "history/refused",
        "audit",
        "tail",
    ] {
        let report = own.report(&format!("/v1/{path}"));
        let warning = report["warnings"][0].as_str().unwrap_or_default();
        assert!(
            report["scope"] == "node"
                && warning.contains("only what this node knows")
                && warning.contains("Redis"),
            "{path}: {report}"
        );
    }
    assert_eq!(own.report("/v1/audit")["entries"][0]["client"], "ann");
    assert_eq!(own.report("/v1/nodes")["nodes"][0]["store"]["healthy"], false);

    redis.restart();
    wait_for_equal([4, 10, 0], || own.history("since=5m"));
}

#[test]
fn values_can_be_hidden_from_redis_or_kept_out_of_it() {
    for mode in ["digests", "off"] {
        let redis = Redis::start_with(&["--rdbcompression", "no"]);
        let [own, other] = [(); 2].map(|()| {
            setup()
                .redis(&redis)
                .env("WEIR_FLEET_CLIENTS", mode)
                .env("WEIR_REFUSAL_LOG_SALT", "pepper")
                .start()
        });
        assert_eq!(own.report("/v1/tail?client=bob")["scope"], "node");
        other.send(5, "test", "user=bob");
        own.send(1, "test", "user=bob");
        other.admin_ok("DELETE", "/v1/buckets/bob", "");
        wait_for_equal([2, 4, 0], || own.history("since=24h"));

        let fleet = own.report("/v1/refused?scope=fleet");
        if mode == "digests" {
            assert_eq!(own.leaders("/v1/refused?scope=fleet"), json!([["user=sha256:c774cc418908ffd6", 4]]));
            assert_eq!(fleet["rules"][0]["clients"][0]["is_hidden"], true);
        } else {
            assert_eq!(own.leaders("/v1/refused?scope=fleet"), json!([["user=bob", 1]]));
            assert!(fleet["warnings"][0].as_str().unwrap().contains("WEIR_FLEET_CLIENTS is off"));
        }
        assert_eq!(other.leaders("/v1/refused"), json!([["user=bob", 3]]));
        assert_eq!(own.report("/v1/audit?client=bob")["entries"][0]["kind"], "buckets");
        let is_hash = |key: &Vec<u8>| redis.call(&[b"TYPE", &key[..]]).text() == "hash";
        let stored = redis.keys().into_iter().filter(is_hash).flat_map(|key| {
            Vec::from_iter(
                redis
                    .call(&[b"HVALS", &key[..]])
                    .list()
                    .iter()
                    .map(|it| String::from_utf8_lossy(it.bytes()).into_owned()),
            )
        });
        let stored: String = stored.collect();
        assert!(stored.contains("user=sha256") && !stored.contains("bob"), "{stored}");
    }
}

#[test]
fn tail_shows_the_calls_of_another_node_on_a_cluster() {
    let cluster = Cluster::start();
    let on_cluster = |name| {
        setup().redis_at(&cluster.url()).env("REDIS_TYPE", "cluster").env("WEIR_NODE_NAME", name).start()
    };
    let [watched, busy] = ["watched", "busy"].map(on_cluster);
    busy.send(2, "test", "user=ann");
    let mut tail = Process::start(
        &mut watched.command_for_it("", &["tail", "--client", "ann", "--rule", "test.user", "-n", "3"]),
    );
    let status = wait_for("three calls have been shown", || {
        ["user=ann", "user=bob", "trial=ann"]
            .into_iter()
            .for_each(|descriptor| busy.send(1, "test", descriptor));
        tail.exit_status()
    });
    let printed = tail.log();
    let line = "  busy  refused   test  user=ann (test.user, over 2 requests per day)\n";
    assert!(
        status.success()
            && printed.starts_with("Watching the fleet.\n")
            && printed.matches(line).count() == 3,
        "{printed}"
    );

    let statuses = ["a", "b", "c", "d", "e"]
        .map(|domain| busy.admin("GET", &format!("/v1/tail?domain={domain}"), "").status);
    assert_eq!(statuses, [200, 200, 200, 200, 429]);
}
