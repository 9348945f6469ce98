//! Amendments to rules in the shape of Envoy Gateway's.

use std::fs;

use super::{DOMAIN, serving};
use crate::support::http;
use crate::support::process::wait_until;
use crate::support::weir::{Weir, command};
use crate::support::xds::{RateLimitConfig, RateLimitDescriptor, RateLimitPolicy, RateLimitUnit};

const AMENDMENTS: &str = "domain: default/eg/*
client_key: rule-0-match-0
amend:
  - select: [httproute/default/api/*, '*/rule/0', rule-0-match-0]
    rate_limit: { name: steady, algorithm: token_bucket, burst: 20 }
plans: { pro: { steady: 500 } }
";

fn route(name: &str) -> String {
    format!("httproute/default/{name}/rule/0/match/0/www_example_com")
}

/// Two routes, each with a limit for each value of a header, as the rule with this number.
fn sent(number: u32, requests_per_unit: u32) -> RateLimitConfig {
    let branch = |name| {
        let rate_limit = Some(RateLimitPolicy {
            unit: RateLimitUnit::Day.into(),
            requests_per_unit,
            ..Default::default()
        });
        let rule =
            RateLimitDescriptor { key: format!("rule-{number}-match-0"), rate_limit, ..Default::default() };
        let policy = format!("default/limits/rule/{number}");
        let policy = RateLimitDescriptor {
            key: policy.clone(),
            value: policy,
            descriptors: vec![rule],
            ..Default::default()
        };
        RateLimitDescriptor {
            key: route(name),
            value: route(name),
            descriptors: vec![policy],
            ..Default::default()
        }
    };
    RateLimitConfig {
        name: DOMAIN.into(),
        domain: DOMAIN.into(),
        descriptors: ["api", "web"].map(branch).into(),
    }
}

fn descriptor(name: &str, number: u32, user: &str) -> String {
    let policy = format!("default/limits/rule/{number}");
    format!("{0}={0},{policy}={policy},rule-{number}-match-0={user}", route(name))
}

fn admin(weir: &Weir, method: &str, path: &str, body: &str) -> String {
    let answer = http::send(method, &weir.url("WEIR_ADMIN_PORT", path), &[], body).unwrap();
    assert_eq!(answer.status, 200, "{answer:?}");
    answer.body
}

#[test]
fn one_route_gets_a_token_bucket_a_plan_and_a_boost_and_keeps_them() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("more.yaml");
    fs::write(&file, AMENDMENTS).unwrap();
    let (server, setup) = serving(sent(0, 100));
    let weir = setup.env("WEIR_AMENDMENTS", folder.path().display()).start();
    admin(&weir, "PUT", "/v1/clients/pro", r#"{"plan": "pro"}"#);
    admin(&weir, "PUT", "/v1/boosts/boosted", r#"{"limits": {"steady": {"burst": 33}}}"#);
    let left = |name, user| weir.client().remaining(DOMAIN, &descriptor(name, 0, user));
    let all_left = || [left("api", "ann"), left("api", "pro"), left("api", "boosted"), left("web", "pro")];
    assert_eq!(all_left(), [20, 100, 33, 100]);
    assert!(admin(&weir, "GET", "/v1/rules", "").contains("more.yaml:5"));

    server.deliver(&[sent(0, 250)]);
    assert_eq!(all_left(), [20, 40, 33, 250]);
    assert_eq!(weir.stat("weir.amendments_unmatched"), 0);

    server.deliver(&[sent(1, 250)]);
    weir.process
        .wait_for_log("matches no rule, so it amends nothing; the gateway may have renumbered its rules");
    assert_eq!(weir.stat("weir.amendments_unmatched"), 1);
    assert!(weir.process.log().contains("stops applying to 1 client, since its limits are gone"));
    let left = || weir.client().remaining(DOMAIN, &descriptor("api", 1, "pro"));
    assert_eq!(left(), 250);

    fs::write(&file, AMENDMENTS.replace("rule-0", "rule-1").replace("rule/0", "rule/1")).unwrap();
    wait_until("the edit is in force", || left() == 40 && weir.stat("weir.amendments_unmatched") == 0);
}

#[test]
fn a_bad_amendment_leaves_the_last_good_one_and_holds_back_no_update() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (server, setup) = serving(sent(0, 100));
    let setup = setup.env("WEIR_AMENDMENTS", file.path().display());
    fs::write(&file, AMENDMENTS).unwrap();
    let weir = setup.start();
    for (amount, (from, to, error)) in (200..).zip([
        ("token_bucket", "fixed_window", "`burst` means nothing for fixed_window"),
        ("select", "selcet", "did you mean `select`?"),
    ]) {
        fs::write(&file, AMENDMENTS.replace(from, to)).unwrap();
        weir.process.wait_for_log(error);
        server.deliver(&[sent(0, amount)]);
        let left = ["api", "web"].map(|name| weir.client().remaining(DOMAIN, &descriptor(name, 0, "ann")));
        assert_eq!(left, [20, amount]);
        assert!(
            admin(&weir, "GET", "/v1/nodes", "").contains(error)
                || admin(&weir, "GET", "/v1/status", "").contains(error)
        );
    }
    let mut weir = weir;
    weir.stop();
    assert!(weir.again().failure().contains("did you mean `select`?"));
}

#[test]
fn check_and_explain_work_on_a_saved_copy() {
    let (_server, setup) = serving(sent(0, 100));
    let weir = setup.start();
    let run = |amendments: &str, arguments: &[&str]| {
        fs::write(weir.working_folder().join("more.yaml"), amendments).unwrap();
        let mut command = command();
        command
            .env("WEIR_AMENDMENTS", "more.yaml")
            .env("WEIR_ADMIN_PORT", weir.port("WEIR_ADMIN_PORT").to_string());
        let output = command.current_dir(weir.working_folder()).args(arguments).output().unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    };
    fs::write(weir.working_folder().join("sent.yaml"), run("", &["xds-rules"]).1).unwrap();
    assert_eq!(
        run("domain: '*'", &["check", "--list", "sent.yaml"]).1.lines().next(),
        weir.debug_page("/rlconfig").lines().next()
    );
    assert!(run(AMENDMENTS, &["check", "--strict", "sent.yaml"]).0);
    let (passes, report) = run(&AMENDMENTS.replace("api", "apu"), &["check", "--strict", "sent.yaml"]);
    assert!(!passes && report.contains("more.yaml:4: warning: `select`"), "{report}");
    let (_, page) =
        run(AMENDMENTS, &["explain", "-c", "sent.yaml", "--plan", "pro", &descriptor("api", 0, "ann")]);
    assert!(
        page.contains("amended at more.yaml:5")
            && page.contains("500 requests per day (token_bucket, burst 100"),
        "{page}"
    );
}
