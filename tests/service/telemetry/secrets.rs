//! Credentials stay out of all that Weir writes of what it has seen.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::Scraped;
use super::collector::Collector;
use crate::support::grpc::{descriptor, request_of};
use crate::support::http;
use crate::support::process::{free_port, wait_for, wait_until};
use crate::support::proto::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::RateLimitOverride;
use crate::support::redis::Redis;
use crate::support::weir::{Weir, daily};

/// Each credential that must stay hidden has `MARK` in it. Those with `KEPT` are stored on purpose.
const RULES: &str = "domain: test
client_key: api_key
requests: [[{ key: api_key, header: x-api-key }]]
descriptors:
  - key: api_key
    rate_limit: { name: daily, unit: day, requests_per_unit: 2, warn_at: 0.4, penalty: { for: 1h } }
  - { key: api_key, value: MARK-of-a-rule, rate_limit: { unit: day, requests_per_unit: 1 } }
  - { key: user, value: sk_live_MARK_of_a_rule, rate_limit: { unit: day, requests_per_unit: 1 } }
  - { key: user, detailed_metric: true, rate_limit: { unit: day, requests_per_unit: 1 } }
  - { key: authorization, shadow_mode: true, rate_limit: { unit: day, requests_per_unit: 1 } }
  - { key: token, rate_limit: { name: billed, unit: day, requests_per_unit: 1, metered: true } }
";
const DESCRIPTORS: [&str; 8] = [
    "api_key=MARK-sent",
    "api_key=MARK-of-a-rule",
    "user=sk_live_MARK_of_a_rule",
    "user=sk_live_MARK_in_a_metric",
    "user=/v1/maps?key=MARK",
    "authorization=Bearer MARK",
    "secret=MARK-unmatched",
    "token=KEPT-metered",
];
const PAGES: [&str; 14] = [
    "refused",
    "refused?scope=fleet",
    "busiest",
    "busiest?scope=node",
    "history/refused",
    "history/refused?scope=node",
    "unmatched",
    "rules",
    "domains",
    "nodes",
    "status",
    "audit",
    "penalties",
    "pools",
];

fn admin(weir: &Weir, method: &str, path: &str, body: &str) -> http::Answer {
    let answer = http::send(method, &weir.url("WEIR_ADMIN_PORT", &format!("/v1/{path}")), &[], body).unwrap();
    assert!(answer.status < 300, "{path}: {answer:?}");
    answer
}

fn send_traffic(weir: &Weir) {
    let client = weir.client();
    DESCRIPTORS.iter().for_each(|text| drop(client.call("test", &[text])));
    client.call("unknown", &["api_key=MARK-elsewhere"]);
    let mut with_limit = descriptor("password=MARK-with-a-limit");
    with_limit.limit = Some(RateLimitOverride { requests_per_unit: 1, unit: 4, ..Default::default() });
    client.send(request_of("test", [with_limit])).unwrap();
    http::get(&weir.url("PORT", "/auth/test"), &[("x-api-key", "MARK-of-a-header")]);
    let call = json!({ "domain": "test", "descriptors": [{ "entries": [{ "key": "api_key", "value": "MARK-in-json" }] }] });
    http::post(&weir.url("PORT", "/json"), &call.to_string());
}

#[track_caller]
fn assert_lacks(word: &str, place: &str, text: &str) {
    let found = text
        .find(word)
        .map(|at| &text[text.floor_char_boundary(at.saturating_sub(200))..text.ceil_char_boundary(at + 40)]);
    assert_eq!(found, None, "in {place}");
}

#[test]
fn marked_credentials_are_found_only_where_an_operator_has_put_them() {
    let folder = TempDir::new().unwrap();
    let redis = Redis::start_with(&["--rdbcompression", "no", "--dir", folder.path().to_str().unwrap()]);
    let collector = Collector::start(free_port(), None);
    let mut nodes = ["digests", "values"].map(|mode| {
        let setup = Weir::setup().rules(RULES).redis(&redis).patient().env("LOG_LEVEL", "debug");
        let setup = setup.env("WEIR_REFUSAL_LOG", mode).env("TRACING_ENABLED", true);
        Scraped::start(
            setup.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{}", collector.port)),
        )
    });
    let [one, other] = [&nodes[0].weir, &nodes[1].weir];
    let mut seen = Vec::new();

    // One node watches the calls that the other takes.
    for filter in ["", "&client=MARK-sent"] {
        let next = admin(one, "GET", &format!("tail?{filter}"), "").json()["next"].clone();
        seen.push((
            "the tail",
            wait_for("calls are sampled", || {
                send_traffic(other);
                let page =
                    admin(one, "GET", &format!("tail?after={}{filter}", next.as_str().unwrap()), "").body;
                page.contains("api_key=").then_some(page)
            }),
        ));
    }
    let dump = || {
        redis.call(&["SAVE"]);
        String::from_utf8_lossy(&std::fs::read(folder.path().join("dump.rdb")).unwrap()).into_owned()
    };
    let while_watched = dump();
    (0..3).for_each(|_| send_traffic(one));
    admin(one, "DELETE", "buckets/MARK-of-a-header", "");
    admin(other, "PUT", "limits/KEPT-by-an-operator", r#"{"rate": 1}"#);
    for weir in [one, other] {
        weir.write_rules(&RULES.replace("requests_per_unit: 1 }", "requests_per_unit: 0 }"));
    }
    wait_until("the edit is recorded", || {
        admin(one, "GET", "audit?kind=rules", "").body.contains("test.user_sk_…")
    });
    other.write_rules(&format!("{RULES}  - {{ key: user, value: sk_live_MARK_of_a_rule }}"));
    wait_until("the mistake is shared", || admin(one, "GET", "nodes", "").body.contains("rules.yaml:"));
    wait_until("the history has the clients", || {
        admin(one, "GET", "history/refused", "").body.contains("api_key=…")
    });
    assert_eq!(
        admin(one, "GET", "audit?client=KEPT-by-an-operator", "").json()["entries"][0]["kind"],
        "override"
    );
    assert_eq!(admin(one, "GET", "penalties?client=MARK-sent", "").json()["total"], 1);

    for node @ Scraped { weir, .. } in &nodes {
        seen.extend(PAGES.map(|page| (page, admin(weir, "GET", page, "").body)));
        seen.extend(["/stats", "/rlconfig"].map(|page| (page, weir.debug_page(page))));
        seen.push(("/metrics", node.page()));
    }
    for (place, text) in [
        ("the first dump", while_watched),
        ("the second dump", dump()),
        ("the backup", admin(one, "GET", "export", "").body),
    ] {
        assert!(text.contains("KEPT"), "{place}");
        assert_lacks("MARK", place, &text);
    }
    for Scraped { weir, .. } in &mut nodes {
        weir.process.signal("TERM");
        weir.process.wait_for_exit();
        assert!(weir.process.log().contains("user=sk_…"));
        seen.push(("the log", weir.process.log()));
    }
    seen.push(("the traces", collector.received.spans_in_full.lock().clone()));
    for (place, text) in &seen {
        assert!(!text.is_empty(), "{place}");
        ["MARK", "KEPT"].into_iter().for_each(|word| assert_lacks(word, place, text));
    }
}

fn most_refused(weir: &Weir) -> Value {
    wait_for("a client is refused", || {
        admin(weir, "GET", "refused?scope=fleet", "").json().pointer("/rules/0/clients/0").cloned()
    })
}

#[test]
fn a_masked_client_can_be_blocked_through_any_node_and_stays_so() {
    let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
    let key = "user=sk_live_0123456789abcdef";
    let on_redis = || Weir::setup().rules(&daily(1)).redis(&redis).patient().start();
    let embedded = || {
        Weir::setup().rules(&daily(1)).env("WEIR_STATE_FILE", folder.path().join("state").display()).start()
    };
    for (start, is_fleet) in [(&on_redis as &dyn Fn() -> Weir, true), (&embedded, false)] {
        let first = start();
        (0..2).for_each(|_| drop(first.client().call("test", &[key])));
        let second = is_fleet.then(start);
        let operator = second.as_ref().unwrap_or(&first);
        let mask = most_refused(operator)["descriptor"].as_str().unwrap().replace('…', "%E2%80%A6");
        assert!(mask.starts_with("user=sk_%E2"), "{mask}");
        let as_override = operator.url("WEIR_ADMIN_PORT", &format!("/v1/domains/test/limits/{mask}"));
        assert_eq!(http::send("PUT", &as_override, &[], r#"{"rate": 1}"#).unwrap().status, 400);
        admin(operator, "PUT", &format!("domains/test/blocks/{mask}"), "{}");
        drop((first, second));

        let client_of = start();
        let admits = |key: &str| client_of.client().admits("test", &[&format!("{key},path=/")]);
        assert_eq!([admits(key), admits(&key.replace('f', "0"))], [false, true]);
    }
}

#[test]
fn a_digest_is_keyed_and_alike_on_all_nodes_of_a_fleet() {
    let redis = Redis::start();
    let digest = |weir: &Weir| {
        admin(weir, "GET", "domains/test/buckets/user=203.0.113.9", "").json()["digest"].clone()
    };
    let start = || {
        Weir::setup()
            .rules(&daily(0))
            .redis(&redis)
            .patient()
            .env("WEIR_REFUSAL_LOG_INTERVAL", "50ms")
            .start()
    };
    let first = start();
    let expected = digest(&first);
    assert_ne!(digest(&Weir::start(&daily(0))), expected);
    redis.call(&["FLUSHALL"]);
    let second = start();
    wait_until("the first key is put back", || digest(&second) == expected);
    second.client().call("test", &["user=203.0.113.9"]);
    second.process.wait_for_log(expected.as_str().unwrap());
}

#[test]
fn masking_can_be_turned_off_and_only_a_cut_value_is_called_so() {
    let weir = Weir::setup().rules(&daily(0)).env("WEIR_MASK_CREDENTIALS", false).start();
    weir.client().call("test", &["user=sk_live_0123456789…"]);
    let client = most_refused(&weir);
    assert_eq!(json!([client["descriptor"], client["is_cut"]]), json!(["user=sk_live_0123456789…", false]));
    weir.client().call("test", &[&format!("user={}", "x".repeat(200))]);
    wait_until("the history has both", || {
        let clients = admin(&weir, "GET", "history/refused", "").json()["clients"].take();
        json!([clients[0]["is_cut"], clients[1]["is_cut"]]) == json!([false, true])
    });
}
