//! Each route of the admin API, on one node.

use serde_json::{Value, json};

use super::{RULES, backup, setup, slow};
use crate::support::grpc::{RateLimitRequest, request};
use crate::support::process::{wait_for, wait_until};
use crate::support::weir::on_both_stores;

#[test]
fn an_override_is_set_shown_logged_and_deleted() {
    let weir = setup()
        .env("WEIR_STATE_FILE", "off")
        .env("LOG_LEVEL", "")
        .env("LOG_FORMAT", "json")
        .env("WEIR_REFUSAL_LOG_SALT", "pepper")
        .start();
    let put = weir.admin("PUT", "/v1/limits/client-42", r#"{"rate": 5, "capacity": 10}"#);
    assert_eq!((put.status, &*put.body), (200, r#"{"client":"client-42","rate":5,"capacity":10}"#));
    assert!(put.header("weir-warning").unwrap().contains("will not survive a restart"));
    assert_eq!(weir.report("/v1/limits/client-42"), put.json());
    assert_eq!(
        weir.report("/v1/domains/test/limits/user=client-42"),
        json!({ "domain": "test", "descriptor": "user=client-42", "rate": 5, "capacity": 10 })
    );
    weir.admin_ok("PUT", "/v1/limits/client-42", r#"{"rate": 5.0, "capacity": 10}"#);
    weir.admin_ok("PUT", "/v1/limits/client-42", r#"{"rate": 0.5}"#);
    let statuses =
        ["DELETE", "DELETE", "GET"].map(|method| weir.admin(method, "/v1/limits/client-42", "").status);
    assert_eq!(statuses, [204, 404, 404]);

    weir.process.wait_for_log(r#""new":"none""#);
    let log = weir.process.log();
    assert!(log.contains("has no state file (WEIR_STATE_FILE)"));
    let changes = log.lines().filter(|line| line.contains("override changed")).map(|line| {
        let line: Value = serde_json::from_str(line).unwrap();
        assert_eq!(line["descriptor"], "user=sha256:f255db13a3832c04");
        ["old", "new"].map(|key| line[key].as_str().unwrap().to_owned())
    });
    let (first, second) = (r#"{"rate":5,"capacity":10}"#, r#"{"rate":0.5,"capacity":1}"#);
    assert_eq!(changes.collect::<Vec<_>>(), [["none", first], [first, second], [second, "none"]]);
}

#[test]
fn the_long_form_takes_any_descriptor_and_any_limits() {
    let weir = setup().start();
    let limits = r#"{"rate_limits": [{"unit": "day", "requests_per_unit": 9}, {"unit": "week", "requests_per_unit": 7}]}"#;
    weir.admin_ok("PUT", "/v1/domains/test/limits/user=ann,path=/v1/a%20b", limits);
    assert_eq!(weir.client().remaining("test", "user=ann,path=/v1/a b"), 7);
    weir.set_capacity("a%2Fb%2Cc", 3);
    assert_eq!(weir.report("/v1/limits?contains=a/b")["overrides"][0]["descriptor"], r"user=a/b\,c");
    let shadowed = weir.admin("PUT", "/v1/domains/test/limits/trial=ann", &slow(1));
    assert!(
        shadowed
            .headers
            .get_all("weir-warning")
            .iter()
            .any(|it| it.to_str().unwrap().contains("shadow mode"))
    );
}

#[test]
fn a_temporary_override_ends() {
    let weir = setup().start();
    let shown = weir.admin_ok("PUT", "/v1/limits/ann", r#"{"rate": 50, "expires_in": 0.2}"#);
    assert!(shown["expires_at"].is_string());
    weir.process.wait_for_log("override expired");
    assert_eq!((weir.capacity("ann"), weir.client().remaining("test", "user=ann")), (None, 2));
}

#[test]
fn mistakes_get_a_problem_document_and_change_nothing() {
    let other = RULES.replace("domain: test", "domain: other");
    let weir = setup().file("other.yaml", other).env("WEIR_MAX_OVERRIDES", 2).start();
    let (path, good) = ("/v1/limits/ann?domain=test", slow(1));
    for (method, path, body, status, field) in [
        ("PUT", path, "{", 400, Some("body")),
        ("PUT", path, r#"{"rate": -5}"#, 400, Some("rate")),
        ("PUT", path, r#"{"rate": 5, "capcity": 5}"#, 400, Some("capcity")),
        ("PUT", path, &" ".repeat(70_000), 413, None),
        ("PUT", "/v1/limits/ann", &good, 400, Some("domain")),
        ("PUT", "/v1/limits/ann?domian=test", &good, 400, Some("domian")),
        ("PUT", "/v1/limits/%FF?domain=test", &good, 400, Some("path")),
        ("PUT", "/v1/limits/ann?domain=none", &good, 404, None),
        ("PUT", "/v1/domains/none/limits/a=b", &good, 404, None),
        ("PUT", "/v1/domains/test/limits/ann", &good, 400, Some("descriptor")),
        ("POST", path, &good, 405, None),
        ("GET", "/v1/limits?limit=0", "", 400, Some("limit")),
        ("GET", "/v1/limits?plan=pro", "", 400, Some("plan")),
        ("GET", "/v1/history?limit=1", "", 400, Some("limit")),
        ("PUT", "/v1/clients/ann?domain=test", r#"{"unknown_plan": true}"#, 400, Some("unknown_plan")),
        ("GET", "/v1/limits?after=x", "", 400, Some("after")),
        ("GET", "/v2", "", 404, None),
        (
            "POST",
            "/v1/import",
            &backup(0..2, 1).replace("c1\",\"rate\":1", "c1\",\"rate\":-1"),
            400,
            Some("overrides[1].rate"),
        ),
        ("POST", "/v1/import", &backup(0..3, 1), 409, None),
    ] {
        let answer = weir.admin(method, path, body);
        assert_eq!(answer.header("content-type"), Some("application/problem+json"), "{path}");
        let problem = answer.json();
        assert_eq!(
            (answer.status, &problem["status"], problem["field"].as_str()),
            (status, &json!(status), field)
        );
    }
    assert_eq!(weir.report("/v1/limits"), json!({ "overrides": [], "next": null }));
}

#[test]
fn a_backup_restores_the_whole_set_and_the_listing_pages_through_it() {
    let (old, new) = (setup().start(), setup().start());
    old.admin_ok("POST", "/v1/import", &backup(0..25, 4));
    old.admin_ok(
        "PUT",
        "/v1/domains/test/limits/a=%5Cxff",
        r#"{"rate_limit": {"unlimited": true}, "expires_in": "1h"}"#,
    );
    let export = old.admin("GET", "/v1/export", "").body;
    new.set_capacity("stray", 1);
    assert_eq!(
        new.admin_ok("POST", "/v1/import", &export),
        json!({ "imported": 26, "deleted": 0, "changed": 26 })
    );
    let replaced = new.admin_ok("POST", "/v1/import?replace=true", &export);
    assert_eq!(replaced, json!({ "imported": 26, "deleted": 1, "changed": 1 }));
    assert_eq!(new.admin("GET", "/v1/export", "").body, export);

    let mut pages = vec![new.report("/v1/limits?limit=10")];
    while let Some(next) = pages.last().unwrap()["next"].as_str() {
        pages.push(new.report(&format!("/v1/limits?limit=10&after={next}")));
    }
    let listed: Vec<_> = pages.iter().flat_map(|page| page["overrides"].as_array().unwrap()).collect();
    assert_eq!((pages.len(), json!(listed)), (3, old.report("/v1/export")["overrides"].take()));
    assert_eq!(new.report("/v1/limits?domain=other")["overrides"], json!([]));
}

#[test]
fn a_bucket_of_any_algorithm_is_inspected_without_charge_and_reset() {
    let rates = ["fixed_window", "sliding_window", "sliding_log", "token_bucket", "leaky_bucket"];
    let limits =
        rates.map(|name| format!("{{ algorithm: {name}, unit: day, requests_per_unit: 3 }}")).join(",");
    let in_flight = "{ algorithm: concurrency, max_in_flight: 3, holder_key: id }";
    let rules = format!("domain: test\ndescriptors: [{{ key: user, rate_limits: [{limits}, {in_flight}] }}]");
    on_both_stores(|setup| {
        let weir = setup.rules(&rules).start();
        let both = request("test", &["user=ann,id=1", "user=bob,id=1"]);
        weir.client().send(RateLimitRequest { hits_addend: 2, ..both }).unwrap();
        // A leaky bucket's first turn has passed already, and a holder takes one place whatever its cost.
        let charged = [1, 1, 1, 1, 2, 2];
        let left = |user| {
            let report = weir.report(&format!("/v1/domains/test/buckets/user={user}"));
            report["buckets"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["remaining"].as_u64().unwrap())
                .collect::<Vec<_>>()
        };
        assert_eq!([left("ann"), left("ann")], [charged; 2]);
        assert_eq!(weir.admin_ok("DELETE", "/v1/domains/test/buckets/user=ann", ""), json!({ "reset": 6 }));
        assert_eq!([left("ann"), left("bob")], [[3; 6], charged]);
        assert_eq!(weir.stat("ratelimit.service.rate_limit.test.user.total_hits"), 4);
        weir.process.wait_for_log("buckets reset");
    });
}

#[test]
fn the_reports_say_who_is_refused_and_what_failed() {
    let weir = setup().rules(&RULES.replace("key: user,", "key: user, detailed_metric: true,")).start();
    let client = weir.client();
    for (text, calls) in [("user=ann", 9), ("user=bob", 3), ("trial=cat", 4)] {
        (0..calls).for_each(|_| drop(client.call("test", &[text])));
    }
    let summary = |rule: &Value| {
        let clients =
            rule["clients"].as_array().unwrap().iter().map(|it| json!([it["descriptor"], it["count"]]));
        json!([rule["domain"], rule["shadow"], clients.collect::<Vec<_>>()])
    };
    let expected = [
        json!(["test", true, [["trial=cat", 3]]]),
        json!(["test", false, [["user=ann", 7], ["user=bob", 1]]]),
    ];
    wait_until("all are counted", || {
        weir.report("/v1/refused")["rules"].as_array().unwrap().iter().map(summary).eq(expected.clone())
    });
    assert_eq!(weir.report("/v1/refused")["scope"], "node");
    assert_eq!(weir.report("/v1/rules")["hits"], json!({ "admitted": 5, "refused": 8, "shadow_refused": 3 }));
    assert_eq!(
        weir.report("/v1/rules?limit=1")["rules"][0]["hits"],
        json!({ "admitted": 4, "refused": 8, "shadow_refused": 0 })
    );

    weir.write_rules("domain: test\ndescriptorz: []");
    let error =
        wait_for("the reload fails", || weir.report("/v1/status")["rules"]["error"].get("message").cloned());
    assert!(error.as_str().unwrap().contains("descriptorz"));
}
