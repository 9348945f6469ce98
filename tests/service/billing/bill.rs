//! The bill is what was served, whatever became of the bucket, the plan or the rules.

use serde_json::json;

use super::{DOMAIN, RULES, admin, charge, get_usage, report, rows, send, usage};
use crate::support::http;
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::weir::{Weir, on_both_stores};

const TOKENS: &str = "domain: saas
client_key: org
response: { retry_after: true }
descriptors:
  - key: org
    rate_limit: { name: yearly, unit: year, requests_per_unit: 1000, reserve: 400, metered: true }
  - key: org
    value: shadow
    shadow_mode: true
    rate_limit: { name: yearly, unit: year, requests_per_unit: 10, metered: true }
plans: { pro: { yearly: 100000 } }";

/// Replaces the rules, and waits until they are in force.
fn edit(weir: &Weir, rules: &str) {
    let version =
        || http::get(&weir.url("WEIR_ADMIN_PORT", "/v1/status"), &[]).json()["rules"]["version"].take();
    let before = version();
    weir.write_rules(rules);
    wait_until("the rules are reloaded", || version() != before);
}

#[test]
fn no_cap_mode_plan_reset_or_block_changes_it() {
    on_both_stores(|setup| {
        let weir = setup.rules(TOKENS).start();
        let reserve =
            |text, cost, count| Vec::from_iter((0..count).map(|_| send(&weir, text, cost).unwrap()));
        let settle =
            |tickets: Vec<String>, cost| tickets.iter().for_each(|ticket| report(&weir, ticket, cost));
        assert!((0..50).all(|_| weir.client().admits(DOMAIN, &["org=shadow"])));
        settle(reserve("org=dear", 0, 1), 50_000);

        admin(&weir, "PUT", "clients/downgraded", r#"{"plan": "pro"}"#);
        settle(reserve("org=downgraded", 0, 1), 50_000);
        let open = reserve("org=downgraded", 0, 10);
        admin(&weir, "DELETE", "clients/downgraded", "");
        settle(open, 5000);

        admin(&weir, "PUT", "clients/reset", r#"{"plan": "pro"}"#);
        let open = reserve("org=reset", 4000, 10);
        admin(&weir, "DELETE", "buckets/org=reset", "");
        settle(open, 100);

        let open = reserve("org=blocked", 0, 1);
        admin(&weir, "PUT", "blocks/org=blocked", "{}");
        settle(open, 500);

        let billed = [
            ("org=blocked", 500),
            ("org=dear", 50_000),
            ("org=downgraded", 100_000),
            ("org=reset", 1000),
            ("org=shadow", 50),
        ];
        assert_eq!(usage(&weir, ""), rows(billed));
    });
}

#[test]
fn a_cost_that_follows_a_check_at_no_cost_is_billed_though_the_client_is_blocked_by_then() {
    on_both_stores(|setup| {
        let weir = setup.rules(RULES).start();
        assert!(charge(&weir.client(), "org=acme", 0));
        admin(&weir, "PUT", "blocks/org=acme", "{}");
        charge(&weir.client(), "org=acme", 500);
        assert_eq!(usage(&weir, ""), rows([("org=acme", 500)]));
    });
}

#[test]
fn a_report_after_the_windows_end_settles_in_its_own_window() {
    on_both_stores(|setup| {
        let weir = setup.rules(&TOKENS.replace("unit: year", "unit: second, unit_multiplier: 2")).start();
        let ticket = send(&weir, "org=acme", 0).unwrap();
        let mut row = json!(null);
        wait_until("the window has ended", || {
            row = get_usage(&weir, "period=previous").json()["usage"].get(0).cloned().unwrap_or_default();
            row.is_object()
        });
        assert_eq!([&row["used"], &row["held"]], [400, 400]);
        report(&weir, &ticket, 10);
        let settled =
            get_usage(&weir, &format!("at={}", row["from"].as_str().unwrap())).json()["usage"][0].take();
        assert_eq!([&settled["used"], &settled["held"]], [10, 0]);
        assert_eq!(usage(&weir, ""), rows([]));
    });
}

#[test]
fn an_edit_of_the_rules_leaves_one_row_for_each_client() {
    on_both_stores(|setup| {
        let rules = |shards: u32, more: &str| {
            RULES
                .replace("shard_by: org", &format!("shard_by: org\nshard_count: {shards}"))
                .replace("metered: true", &format!("metered: true{more}"))
        };
        let weir = setup.rules(&rules(1024, "")).start();
        let client = weir.client();
        let serve_all = || assert!((0..200).all(|number| client.admits(DOMAIN, &[&format!("org={number}")])));
        serve_all();
        for edited in [rules(12, ""), rules(13, ""), rules(13, ", counts: calls")] {
            edit(&weir, &edited);
            serve_all();
        }
        assert_eq!(Vec::from_iter(usage(&weir, "").into_values()), [4; 200]);
        assert_eq!(usage(&weir, "descriptor=org=7"), rows([("org=7", 4)]));
    });
}

#[test]
fn rows_meet_when_the_billing_day_moves() {
    on_both_stores(|setup| {
        let weir = setup.rules(&TOKENS.replace("unit: year", "unit: month, calendar: true")).start();
        let all_rows = || get_usage(&weir, "").json()["usage"].take();
        report(&weir, &send(&weir, "org=acme", 0).unwrap(), 5);
        let mut expected = all_rows();
        for day in [2, 17] {
            admin(&weir, "PUT", "clients/acme", &json!({ "billing_day": day }).to_string());
            report(&weir, &send(&weir, "org=acme", 0).unwrap(), 1);
        }
        expected[0]["used"] = json!(7);
        expected[0]["included"] = json!(7);
        assert_eq!(all_rows(), expected, "the open row runs to its end");
    });
}

#[test]
fn a_node_with_a_lower_retention_removes_no_earlier_window() {
    let (redis, rules) = (Redis::start(), RULES.replace("unit: year", "unit: second"));
    let keeper = Weir::setup().rules(&rules).redis(&redis).start();
    let hasty = Weir::setup().rules(&rules).redis(&redis).env("WEIR_USAGE_RETENTION", "1s").start();
    let before = jiff::Timestamp::now().as_second();
    assert!(charge(&keeper.client(), "org=acme", 5));
    let seconds = before..=jiff::Timestamp::now().as_second();
    wait_until("the lower retention has passed", || jiff::Timestamp::now().as_second() > seconds.end() + 3);
    for weir in [&hasty, &keeper] {
        let at = |second| {
            usage(weir, &format!("at={}", jiff::Timestamp::from_second(second).unwrap())).into_values()
        };
        assert_eq!(seconds.clone().flat_map(at).sum::<u64>(), 5);
    }
}

#[test]
fn estimates_alone_give_no_event_and_a_short_wait() {
    on_both_stores(|setup| {
        let mut weir = setup.rules(&TOKENS.replace("1000, reserve: 400", "100, reserve: 50")).start();
        let tickets = [(); 2].map(|()| send(&weir, "org=acme", 0).unwrap());
        let body =
            json!({ "domain": DOMAIN, "descriptors": [{ "entries": [{ "key": "org", "value": "acme" }] }] });
        let refusal = http::post(&weir.url("PORT", "/json"), &body.to_string());
        let headers = refusal.json()["responseHeadersToAdd"].to_string().to_lowercase();
        assert!(
            refusal.status == 429 && headers.contains(r#""key":"retry-after","value":"1""#),
            "{refusal:?}"
        );
        tickets.iter().for_each(|ticket| report(&weir, ticket, 1));
        report(&weir, &send(&weir, "org=acme", 0).unwrap(), 98);
        assert_eq!(weir.stop(), Some(0));
        let log = weir.process.log();
        let spent = Vec::from_iter(log.lines().filter(|line| line.contains("limit.spent")));
        assert!(matches!(spent[..], [line] if line.contains("used=100")), "{log}");
    });
}
