//! The questions of a support ticket, asked on a node that served none of the client's calls.

use serde_json::json;

use crate::support::browser::{Browser, DOWN, ENTER};
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

const SAAS: &str = "domain: saas
client_key: org
plan_key: plan
descriptors:
  - key: org
    rate_limit: { name: budget, unit: month, calendar: true, requests_per_unit: 10, metered: true }
    descriptors:
      - { key: team, rate_limit: { name: per-team, unit: month, calendar: true, requests_per_unit: 100 } }
plans:
  enterprise: { budget: unlimited }
";

const SHOP: &str = "domain: shop
client_key: user
descriptors:
  - { key: user, rate_limit: { name: orders, unit: month, requests_per_unit: 1 } }
";

fn two_nodes(redis: &Redis) -> [Weir; 2] {
    ["near", "far"].map(|name| {
        Weir::setup().rules(SAAS).file("shop.yaml", SHOP).redis(redis).env("WEIR_NODE_NAME", name).start()
    })
}

#[test]
fn a_team_learns_that_its_organisation_is_spent() {
    let redis = Redis::start();
    let ([near, far], browser) = (two_nodes(&redis), Browser::start());
    let client = far.client();
    let admitted = |team: &str, calls| {
        let team = format!("org=acme,team={team}");
        (0..calls).filter(|_| client.admits("saas", &["org=acme", &team])).count()
    };
    assert_eq!([admitted("ads", 9), admitted("search", 4)], [9, 1]);
    (0..3).for_each(|_| drop(client.call("shop", &["user=acme-fan"])));

    browser.visit(&near, "");
    browser.wait_for_text("#health", "2 nodes");
    browser.press("/SEAR");
    browser.wait_for_text("#suggestions", "org=acme,team=search");
    browser.press(&format!("{DOWN}{ENTER}"));
    browser.wait_for_text("#limits", "1 of 100 used");
    browser.wait_for_text("#why", "by the limit budget of org=acme (10 requests per month)");
    browser.wait_for_text("#why", "It is still spent");
    browser.wait_for_text("#refusals tbody td.number", "3");
    browser.wait_for_text("#admitted strong", "1");

    browser.activate("#why a");
    browser.wait_for_text("#limits", "10 of 10 used");
    browser.wait_for_text("#nested tbody tr:first-child", "9 of 100 used");
    browser.wait_for_text("#nested tbody tr:last-child", "org=acme,team=search");
    browser.wait_for_text("#admitted strong", "10");
    browser.wait_for_text("#plan", "Envoy named no other");

    near.admin_ok("PUT", "/v1/domains/saas/blocks/org=acme", "{}");
    wait_until("the block arrives", || {
        far.admin("GET", "/v1/domains/saas/blocks/org=acme", "").status == 200
    });
    assert_eq!(admitted("ads", 1), 0);
    browser.visit(&near, "client?domain=saas&descriptor=org%3Dacme%2Cteam%3Dads");
    browser.wait_for_text("#why", "by a block on org=acme. It is blocked now");

    // The team's rule had room for all 13 calls, and the budget admitted 10.
    let hits =
        || near.admin_ok("GET", "/v1/rules?scope=fleet&rule=saas.org.team", "")["rules"][0]["hits"].clone();
    wait_until("the hits are shared", || {
        hits() == json!({ "admitted": 10, "refused": 0, "shadow_refused": 0 })
    });

    browser.visit(&near, "");
    browser.wait_for_text("#most-refused", "org=acme");
    browser.focus("#only-domain");
    browser.press("shop");
    browser.wait_for_count("#rules tbody tr", 1);
    browser.wait_for_count("#most-refused tbody tr", 1);
    browser.wait_for_text("#most-refused", "user=acme-fan");
    browser.wait_for_text("#refused .quiet", "2 in the range");
    for (section, place, text) in [
        ("rules", "#rules h2", "1 rule"),
        ("usage", "#usage", "No limit has metered"),
        ("clients", "#list", "default plan"),
    ] {
        browser.activate(&format!("#bar nav a[href*={section}]"));
        browser.wait_for_text(place, text);
    }
    browser.activate("#list a[href*=blocks]");
    browser.wait_for_text("#list", "Nobody is blocked");
    browser.assert_no_errors();
}

#[test]
fn a_plan_that_envoy_names_is_the_last_seen_or_not_known() {
    let redis = Redis::start();
    let ([near, far], browser) = (two_nodes(&redis), Browser::start());
    let client = far.client();
    assert!((0..40).all(|_| client.admits("saas", &["org=big,plan=enterprise"])));

    browser.visit(&near, "client?domain=saas&descriptor=org%3Dbig");
    browser.wait_for_text("#plan", "Named by Envoy in a call");
    browser.wait_for_text("#limits", "Unlimited requests per month");
    browser.wait_for_text("#limits .used", "40 used");
    browser.wait_for_text("#admitted strong", "40");

    redis.call(&["DEL", "w1{activity}", "w1{activity}{values}"]);
    browser.wait_for_text("#limits", "Plan not known");
    assert_eq!((browser.text("#limits .used"), browser.count("#limits .bad")), ("40 used".to_owned(), 0));
    browser.assert_no_errors();
}

#[test]
fn limits_over_the_whole_request_are_found_by_what_they_count() {
    let rules = "domain: api
client_key: org
plan_key: plan
limits:
  - { name: budget, per: [org], unit: month, requests_per_unit: 1 }
  - { name: per-user, per: [user], when: { path: /* }, unit: month, requests_per_unit: 9 }
plans: { pro: { budget: 3 } }
";
    let weir = Weir::setup().rules(rules).start();
    let client = weir.client();
    let admits =
        |path: &u32| client.admits("api", &["org=acme", "plan=pro", "user=ann", &format!("path=/{path}")]);
    assert_eq!((0..5).filter(admits).count(), 3);

    let refusal = || weir.admin_ok("GET", "/v1/domains/api/activity/user=ann", "")["refusals"][0].clone();
    wait_until("both refusals are recorded", || refusal()["count"] == 2);
    assert_eq!([&refusal()["limit"], &refusal()["descriptor"]], ["budget", "org=acme"]);
    let found = weir.admin_ok("GET", "/v1/search", "")["matches"].take();
    assert_eq!(found, json!(["org=acme", "user=ann"].map(|it| json!({ "descriptor": it, "domain": "api" }))));
    let buckets = weir.admin_ok("GET", "/v1/buckets/acme", "");
    assert_eq!(
        (&buckets["buckets"][0]["size"], &buckets["explanation"]["plan"]["name"]),
        (&json!(3), &json!("pro"))
    );
}

#[test]
fn credits_are_added_and_usage_shows_what_paid_for_it() {
    let rules = "domain: llm
client_key: org
plan_key: plan
descriptors:
  - key: org
    rate_limit:
      { name: monthly, counts: tokens, unit: month, calendar: true, requests_per_unit: 10, metered: true, credits: true }
plans:
  pro: { monthly: { requests_per_unit: 20, overage: 100, warn_at: [0.5, 0.8] } }
  enterprise: { monthly: unlimited }
";
    let (weir, browser) = (Weir::setup().rules(rules).start(), Browser::start());
    let client = weir.client();
    let admitted = |descriptor, calls| (0..calls).filter(|_| client.admits("llm", &[descriptor])).count();
    assert_eq!(admitted("org=acme", 11), 10);

    browser.visit(&weir, "client?domain=llm&descriptor=org%3Dacme");
    browser.wait_for_text("#why", "It is still spent");
    browser.open_form("#credits-0 button");
    browser.fill("amount", "5");
    browser.save("goodwill");
    browser.wait_for_text("#credits-0 tbody", "goodwill");
    browser.wait_for_text("#why", "It has 5 left now");
    browser.wait_for_text("#changes", "monthly: +5");
    assert_eq!([admitted("org=acme", 3), admitted("org=big,plan=pro", 30)], [3, 30]);
    assert_eq!(admitted("org=huge,plan=enterprise", 1), 1);
    browser.wait_for_text("#limits", "10 of 10 used");
    browser.wait_for_text("#limits", "3 from credits · 2 left in all");
    browser.wait_for_text("#credits-0 strong", "2");

    browser.visit(&weir, "usage");
    browser.wait_for_text("#totals", "44\ntokens, by 3 clients\nFrom credits\n3\ntokens\nOverage\n10");
    for (row, text) in [(1, "pro"), (1, "150%"), (2, "130%"), (3, "Unlimited")] {
        browser.wait_for_text(&format!("#usage tbody tr:nth-child({row})"), text);
    }
    browser.assert_no_errors();
}
