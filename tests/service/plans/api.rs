//! The routes, on one node.

use serde_json::json;

use super::{RULES, clients_on, left, ok, send, setup};
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

/// The warnings of a change that must succeed, other than that it will not survive a restart.
#[track_caller]
fn warnings(weir: &Weir, method: &str, path: &str, body: &str) -> String {
    let answer = send(weir, method, path, body);
    assert_eq!(answer.status, 200, "{answer:?}");
    let all = answer.headers.get_all("weir-warning").iter().map(|value| value.to_str().unwrap());
    all.filter(|warning| !warning.contains("survive a restart")).collect::<Vec<_>>().join("\n")
}

#[test]
fn each_kind_has_its_own_slot_and_an_edit_of_a_plan_reaches_its_clients() {
    let weir = setup().start();
    let plan = json!({ "client": "acme", "plan": "pro", "billing_day": 17 });
    assert_eq!(
        ok(&weir, "PUT", "/v1/clients/acme", r#"{"plan": "pro", "billing_day": 17, "reason": "paid"}"#),
        plan
    );
    let boost = ok(&weir, "PUT", "/v1/boosts/acme", r#"{"limits": {"monthly": 70}, "reason": "launch"}"#);
    assert_eq!(boost, json!({ "client": "acme", "limits": { "monthly": 70 }, "reason": "launch" }));
    ok(&weir, "PUT", "/v1/limits/acme", r#"{"rate": 90, "reason": "incident"}"#);
    assert_eq!(ok(&weir, "PUT", "/v1/blocks/acme", "{}"), json!({ "client": "acme" }));
    assert!(!weir.client().admits("saas", &["org=acme"]));
    let by_descriptor = ok(&weir, "GET", "/v1/domains/saas/blocks/org=acme", "");
    assert_eq!(by_descriptor, json!({ "domain": "saas", "descriptor": "org=acme" }));

    for (slot, afterwards) in [("blocks", 90), ("limits", 70), ("boosts", 50)] {
        ok(&weir, "DELETE", &format!("/v1/{slot}/acme?reason=over"), "");
        assert_eq!(send(&weir, "DELETE", &format!("/v1/{slot}/acme"), "").status, 404);
        assert_eq!(
            (left(&weir, "acme"), ok(&weir, "GET", "/v1/clients/acme", "")),
            (afterwards, plan.clone())
        );
    }
    for reason in ["paid", "launch", "incident", "over"] {
        weir.process.wait_for_log(&format!("reason={reason}"));
    }

    weir.write_rules(&RULES.replace("monthly: 50", "monthly: 60"));
    wait_until("the plan's new amount applies", || left(&weir, "acme") == 60);
    weir.write_rules(&RULES.replace("pro:", "plus:"));
    wait_until("the plan is unknown", || left(&weir, "acme") == 2);
    assert_eq!(ok(&weir, "GET", "/v1/clients", "")["clients"][0]["unknown_plan"], true);
}

#[test]
fn a_mistake_names_its_field_and_changes_nothing() {
    let weir = setup().env("WEIR_MAX_CLIENTS", 3).start();
    let before = send(&weir, "GET", "/v1/export", "").body;
    for (method, path, body, field, part) in [
        ("PUT", "/v1/clients/a", "{}", "plan", "or both"),
        ("PUT", "/v1/clients/a", r#"{"plan": 5}"#, "plan", "text"),
        ("PUT", "/v1/clients/a", r#"{"plan": "enterprize"}"#, "plan", "did you mean \"enterprise\""),
        ("PATCH", "/v1/clients/a", r#"{"plan": "gold"}"#, "plan", "--force"),
        ("PATCH", "/v1/clients/a", "{}", "plan", "or both"),
        ("POST", "/v1/clients", "client,plan\na,pro\nSumme,2\n", "line 3", "no plan \"2\""),
        ("POST", "/v1/clients?where=plan%3Dx", "client,plan\na,pro\n", "where", "no row"),
        ("POST", "/v1/clients?where=plan", "client,plan\na,pro\n", "where", "COLUMN=VALUE"),
        (
            "POST",
            "/v1/clients?replace=true",
            r#"{"clients": [{"client": "a", "plan": "pro"}], "next": "b"}"#,
            "body",
            "one page",
        ),
        ("PUT", "/v1/clients/a", r#"{"plan": ""}"#, "plan", "cannot name a plan"),
        ("PUT", "/v1/clients/a", r#"{"plan": "pro", "billing_day": 0}"#, "billing_day", "1 to 31"),
        ("PUT", "/v1/clients/a", r#"{"plan": "pro", "expires_in": "1h"}"#, "expires_in", "unknown"),
        ("PUT", "/v1/clients/a%0Ab", r#"{"plan": "pro"}"#, "client", "control character"),
        ("PUT", "/v1/boosts/a", "{}", "limits", "missing"),
        ("PUT", "/v1/boosts/a", r#"{"limits": {}}"#, "limits", "names no limit"),
        ("PUT", "/v1/boosts/a", r#"{"limits": {"montly": 5}}"#, "limits", "did you mean \"monthly\""),
        ("PUT", "/v1/boosts/a", r#"{"limits": {"monthly": {"burst": 5}}}"#, "limits", "remove `burst`"),
        ("PUT", "/v1/blocks/a", r#"{"expires_in": "soon"}"#, "expires_in", "duration"),
        ("PUT", "/v1/domains/saas/blocks/ip=10.0.0.0/40", "{}", "descriptor", "at most 32"),
        ("POST", "/v1/clients", "client,plan\na,pro\nb,pro,extra", "line 3", "cells"),
        ("POST", "/v1/clients?replace=true", "client,plan\n", "body", "no client"),
        (
            "POST",
            "/v1/import",
            r#"{"format":1,"blocks":[{"domain":"saas","descriptor":"org=a"}],"clients":[{}]}"#,
            "clients[0].domain",
            "missing",
        ),
    ] {
        let problem = send(&weir, method, path, body).json();
        assert_eq!(
            (&problem["status"], &problem["field"]),
            (&json!(400), &json!(field)),
            "{path} {body}: {problem}"
        );
        assert!(problem["detail"].as_str().unwrap().contains(part), "{problem}");
    }
    for path in ["/v1/clients", "/v1/clients?dry_run=true"] {
        let full = send(&weir, "POST", path, &clients_on("pro", 4));
        assert!(full.status == 409 && full.body.contains("WEIR_MAX_CLIENTS"), "{full:?}");
    }
    assert_eq!(send(&weir, "GET", "/v1/export", "").body, before);
}

#[test]
fn a_change_that_will_disappoint_has_a_warning() {
    let weir = setup().start();
    let monthly = r#"{"rate_limit": {"unit": "month", "calendar": true, "requests_per_unit": 1000}}"#;
    for (path, body, parts) in [
        ("/v1/limits/a", monthly, &[][..]),
        ("/v1/limits/a", r#"{"rate": 50, "expires_in": "1h"}"#, &[]),
        ("/v1/limits/a", r#"{"rate": 50}"#, &["\"requests_per_unit\":1000", "not come back"]),
        ("/v1/limits/*", r#"{"rate": 0}"#, &["literal", "block"]),
        ("/v1/domains/saas/limits/org=203.0.113.0/24", r#"{"rate": 0}"#, &["literal", "block"]),
        ("/v1/clients/a", r#"{"plan": "pro"}"#, &["the override of org=a beats"]),
        ("/v1/boosts/a", r#"{"limits": {"monthly": 9}}"#, &["the override of org=a beats"]),
        ("/v1/clients/b", r#"{"plan": "pro", "billing_day": 5}"#, &[]),
        (
            "/v1/clients/b",
            r#"{"plan": "prö", "force": true}"#,
            &["no plan \"pr\\u{f6}\"", "did you mean \"pro\"", "`billing_day` was 5"],
        ),
        ("/v1/blocks/b", "{}", &[]),
        ("/v1/blocks/b", r#"{"expires_in": 60}"#, &["would have lasted longer"]),
        ("/v1/blocks/*", "{}", &["matches only that character"]),
        ("/v1/domains/saas/blocks/orgg=b", "{}", &["no rule has one of these keys"]),
    ] {
        let warnings = warnings(&weir, "PUT", path, body);
        assert_eq!(warnings.is_empty(), parts.is_empty(), "{path} {body}: {warnings}");
        assert!(parts.iter().all(|part| warnings.contains(part)), "{path} {body}: {warnings}");
    }
    assert!(
        warnings(&weir, "POST", "/v1/clients?force=true", &clients_on("gold", 7)).contains("\"gold\" (7)")
    );
}

#[test]
fn an_import_is_one_log_line_keeps_to_its_domain_and_can_be_tried_first() {
    let weir = setup().file("other.yaml", RULES.replace("saas", "other")).start();
    assert_eq!(send(&weir, "POST", "/v1/clients", "client,plan\na,pro").json()["field"], "domain");
    for domain in ["saas", "other"] {
        ok(&weir, "PUT", &format!("/v1/clients/c0?domain={domain}"), r#"{"billing_day": 9}"#);
        ok(&weir, "PUT", &format!("/v1/clients/gone?domain={domain}"), r#"{"plan": "pro"}"#);
        ok(&weir, "PUT", &format!("/v1/limits/gone?domain={domain}"), r#"{"rate": 1}"#);
    }
    let (before, file) = (send(&weir, "GET", "/v1/export", "").body, clients_on("pro", 5000));
    let path = "/v1/clients?domain=saas&replace=true&yes=true";
    let tried = ok(&weir, "POST", &format!("{path}&dry_run=true"), &file);
    let first = json!({ "kind": "assignment", "domain": "saas", "client": "gone", "old": { "plan": "pro" }, "new": null });
    assert_eq!((&tried["changed"], &tried["changes"][0]), (&json!(5001), &first));
    assert_eq!(send(&weir, "GET", "/v1/export", "").body, before);

    let lines = weir.process.log().lines().count();
    let counts =
        json!({ "imported": 5000, "deleted": 1, "changed": 5001, "skipped": 0, "unknown_plans": {} });
    assert_eq!(ok(&weir, "POST", &format!("{path}&reason=nightly"), &file), counts);
    weir.process.wait_for_log("reason=nightly");
    assert!(weir.process.log().lines().count() < lines + 10);
    assert_eq!(ok(&weir, "POST", path, &file)["changed"], 0);
    assert_eq!(
        ok(&weir, "GET", "/v1/clients/c0?domain=saas", "")["billing_day"],
        9,
        "the file has no such column"
    );

    let (mut listed, mut after) = (0, String::new());
    loop {
        let page = ok(&weir, "GET", &format!("/v1/clients?domain=saas&plan=pro&limit=1000{after}"), "");
        listed += page["clients"].as_array().unwrap().len();
        let Some(next) = page["next"].as_str() else { break };
        after = format!("&after={next}");
    }
    assert_eq!(listed, 5000);

    let emptied = ok(&weir, "POST", "/v1/import?replace=true&domain=saas", r#"{"format":1,"overrides":[]}"#);
    assert_eq!(emptied["deleted"], 1, "only the domain's own, and only of the lists that the backup has");
    ok(&weir, "GET", "/v1/limits/gone?domain=other", "");
    ok(&weir, "GET", "/v1/clients/gone?domain=other", "");
}

#[test]
fn a_remembered_refusal_ends_with_an_upgrade_and_a_lease_with_a_downgrade() {
    let redis = Redis::start();
    let leased = "  - { key: api, descriptors: [{ key: org, rate_limit: { name: leased, algorithm: token_bucket, \
                  unit: day, requests_per_unit: 1000, lease: 100 } }] }\nplans:\n  none: { leased: 0 }\n";
    let rules = RULES.replace("plans:\n", leased);
    let weir = Weir::setup().rules(&rules).redis(&redis).env("LOCAL_CACHE_SIZE_IN_BYTES", 100_000).start();
    let client = weir.client();
    assert_eq!([(); 4].map(|()| client.admits("saas", &["org=a"])), [true, true, false, false]);
    ok(&weir, "PUT", "/v1/clients/a", r#"{"plan": "pro"}"#);
    assert!(client.admits("saas", &["org=a"]));

    assert!(client.admits("saas", &["api=x,org=a"]));
    ok(&weir, "PUT", "/v1/clients/a", r#"{"plan": "none"}"#);
    assert!(!client.admits("saas", &["api=x,org=a"]));
}

#[test]
fn changes_of_one_assignment_through_two_nodes_merge_also_with_an_import() {
    let redis = Redis::start();
    let [one, other] = [(); 2].map(|()| setup().redis(&redis).patient().start());
    for number in 0..20 {
        let path = format!("/v1/clients/a{number}");
        ok(&one, "PATCH", &path, r#"{"plan": "Pro"}"#);
        let merged = ok(&other, "PATCH", &path, r#"{"billing_day": 17}"#);
        assert_eq!(merged, json!({ "client": format!("a{number}"), "plan": "pro", "billing_day": 17 }));
    }
    assert_eq!(
        ok(&one, "PATCH", "/v1/clients/a0", r#"{"plan": null}"#),
        json!({ "client": "a0", "billing_day": 17 })
    );

    // The clients are stored in the order of their names, so those that begin with 9 come last.
    std::thread::scope(|scope| {
        let import = scope.spawn(|| ok(&one, "POST", "/v1/clients", &clients_on("enterprise", 10_000)));
        wait_until("the import has begun", || send(&one, "GET", "/v1/clients/c0", "").status == 200);
        ok(&one, "PUT", "/v1/clients/c9999", r#"{"plan": "enterprise", "billing_day": 5}"#);
        ok(&other, "PATCH", "/v1/clients/c9998", r#"{"billing_day": 5}"#);
        import.join().unwrap();
    });
    for client in ["c9998", "c9999"] {
        let expected = json!({ "client": client, "plan": "enterprise", "billing_day": 5 });
        wait_until("both changes stand", || {
            ok(&one, "GET", &format!("/v1/clients/{client}"), "") == expected
        });
    }
}

#[test]
fn an_import_asks_before_it_deletes_more_than_a_tenth() {
    let weir = setup().start();
    let path = "/v1/clients?replace=true";
    ok(&weir, "POST", path, &clients_on("pro", 100));
    assert_eq!(ok(&weir, "POST", path, &clients_on("pro", 90))["deleted"], 10);
    let asked = send(&weir, "POST", path, &clients_on("pro", 80));
    assert!(asked.status == 400 && asked.body.contains("deletes 10 of 90"), "{asked:?}");
    assert!(
        warnings(&weir, "POST", &format!("{path}&dry_run=true"), &clients_on("pro", 80)).contains("--yes")
    );
    assert_eq!(ok(&weir, "POST", &format!("{path}&yes=true"), &clients_on("pro", 80))["deleted"], 10);
}
