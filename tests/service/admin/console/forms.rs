//! Each form: what it opens with, and what it stores.

use serde_json::{Value, json};

use super::super::tokens::{READ, TokenFile, WRITE};
use super::SAAS;
use crate::support::browser::{Browser, ENTER, ESCAPE, RIGHT};
use crate::support::weir::Weir;

const ACME: &str = "client?domain=saas&descriptor=org%3Dacme";
const POOL: &str = "pool?domain=saas&descriptor=backend%3Dsearch";

/// The reasons in the audit log, the oldest first.
fn reasons(weir: &Weir) -> Vec<Value> {
    let entries = weir.report("/v1/audit")["entries"].take();
    let reasons = entries.as_array().unwrap().iter().rev().map(|entry| entry["reason"].clone());
    reasons.filter(Value::is_string).collect()
}

#[test]
fn a_client_gets_a_plan_a_boost_and_a_block_and_loses_them() {
    let (weir, browser) = (Weir::start(SAAS), Browser::start());
    let client = weir.client();
    (0..3).for_each(|_| assert!(client.admits("saas", &["org=acme"])));
    browser.visit(&weir, "");
    browser.wait_for_text("h1", "Overview");
    browser.press(&format!("/acme{ENTER}"));
    browser.wait_for_text("#limits li", "3 of 10 used");
    browser.wait_for_text("#limits li .origin", "From the rule");
    browser.wait_for_text("#usage tbody .number", "3");

    browser.open_form("#plan button");
    browser.fill("plan", "pro");
    browser.fill("billing_day", "17");
    browser.save("upgraded");
    assert_eq!(
        weir.report("/v1/clients/acme"),
        json!({ "client": "acme", "plan": "pro", "billing_day": 17 })
    );
    browser.wait_for_text("#limits li .origin", "From the plan pro; the rule has 5 requests per week");

    // The form has the plan's amounts, also for a limit of the client's deeper descriptors, and not the pool.
    browser.open_form("#boost [name=set]");
    assert_eq!(
        ["steady", "monthly", "words"].map(|name| browser.field(&format!("limits.{name}"))),
        ["50", "1000", "90000"]
    );
    browser.wait_for_text("dialog", "tokens per 6 hours");
    assert_eq!(browser.count("dialog [name='limits.pool']"), 0);
    browser.fill("limits.words", "200000");
    browser.wait_for_refreshes();
    assert_eq!(
        browser.evaluate("[document.activeElement.name, document.activeElement.value]"),
        json!(["limits.words", "200000"])
    );
    browser.focus("dialog [name='unlimited.monthly']");
    browser.press(" ");
    browser.save("launch");
    let boost = weir.report("/v1/boosts/acme");
    assert_eq!(boost["limits"], json!({ "monthly": "unlimited", "words": 200_000 }));
    browser.wait_for_text("#limits li:last-child", "Unlimited requests per month");

    // What is left alone stays exactly as it was, the end too.
    browser.open_form("#boost [name=set]");
    assert_eq!([browser.field("limits.words"), browser.field("reason")], ["200000", "launch"]);
    browser.fill("limits.steady", "70");
    browser.save("more");
    let changed = weir.report("/v1/boosts/acme");
    assert_eq!(changed["limits"], json!({ "monthly": "unlimited", "steady": 70, "words": 200_000 }));
    assert!(changed["expires_at"].is_string() && changed["expires_at"] == boost["expires_at"]);
    browser.open_form("#boost [name=remove]");
    browser.save("over");
    browser.wait_for_text("#boost", "None");

    browser.open_form("#block [name=set]");
    browser.fill("expires_in", "soon");
    browser.press(ENTER);
    browser.wait_for_text("dialog .error", "`expires_in` must be");
    browser.wait_for_count("dialog [name=expires_in][aria-invalid]:focus", 1);
    browser.fill("expires_in", "");
    browser.save("abuse");
    assert!(!client.admits("saas", &["org=acme,model=large"]));
    // On a deeper descriptor's page, the button lifts the block that it falls under.
    browser.visit(&weir, "client?domain=saas&descriptor=org%3Dacme,model%3Dlarge");
    browser.wait_for_text("#block", "Blocked as org=acme\nNo end");
    browser.open_form("#block [name=remove]");
    browser.save("sorry");
    assert!(client.admits("saas", &["org=acme,model=large"]));

    browser.visit(&weir, ACME);
    browser.wait_for_text("#limits li", "steady");
    browser.open_form("#reset");
    browser.save("fresh");
    browser.wait_for_text("#limits li", "0 of 100 used");
    browser.open_form("#plan button");
    assert_eq!([browser.field("plan"), browser.field("billing_day")], ["pro", "17"]);
    browser.fill("plan", "None");
    browser.fill("billing_day", "");
    browser.save("left");
    assert_eq!(weir.admin("GET", "/v1/clients/acme", "").status, 404);

    assert_eq!(reasons(&weir), ["upgraded", "launch", "more", "over", "abuse", "sorry", "fresh", "left"]);
    browser.assert_no_errors();
}

#[test]
fn a_client_is_exempted_and_limited_again() {
    let (weir, browser) = (Weir::start(SAAS), Browser::start());
    weir.admin_ok("PUT", "/v1/limits/acme", r#"{"rate": 0}"#);
    let admits = || weir.client().admits("saas", &["org=acme"]);
    assert!(!admits());
    browser.visit(&weir, ACME);
    browser.open_form("#exemption [name=set]");
    browser.save("a partner");
    assert!(admits() && weir.report("/v1/exemptions/acme")["expires_at"].is_string());
    browser.wait_for_text("#changes", "Exemption set");

    for (name, effect) in [("drop", "block"), ("probes", "exempt")] {
        let list =
            format!(r#"{{"effect": "{effect}", "key": "remote_address", "ranges": ["192.0.2.0/24"]}}"#);
        weir.admin_ok("PUT", &format!("/v1/lists/{name}?domain=saas"), &list);
    }
    browser.visit(&weir, "clients?list=exemptions");
    browser.wait_for_text("#list", "a partner");
    browser.wait_for_text("#imported tbody tr:only-child", "probes");
    browser.visit(&weir, "client?domain=saas&descriptor=org%3Dacme,model%3Dlarge");
    browser.wait_for_text("#exemption", "Exempt as org=acme");
    browser.open_form("#exemption [name=remove]");
    browser.save("over");
    assert!(!admits());
    browser.assert_no_errors();
}

#[test]
fn an_override_is_edited_in_the_limits_own_units() {
    let (weir, browser) = (Weir::start(SAAS), Browser::start());
    let path = "/v1/domains/saas/limits/org=acme,model=large";
    let client = weir.client();
    assert!(client.admits("saas", &["org=acme,model=large"]));
    browser.visit(&weir, "clients");
    browser.focus("#look-up input");
    browser.press(&format!("org=acme,model=large{ENTER}"));

    browser.open_form("#override [name=set]");
    browser.wait_for_focus("rate_limits[0].requests_per_unit");
    assert_eq!(browser.text("dialog label:focus-within"), "Tokens");
    let fields = ["requests_per_unit", "unit_multiplier", "unit"];
    assert_eq!(fields.map(|key| browser.field(&format!("rate_limits[0].{key}"))), ["9000", "6", "hour"]);
    browser.press("12000");
    browser.activate("#add-limit");
    browser.fill("rate_limits[1].requests_per_unit", "5");
    browser.fill("rate_limits[1].burst", "0");
    browser.press(ENTER);
    browser.wait_for_count("dialog [name='rate_limits[1].burst'][aria-invalid]:focus", 1);
    browser.press("8");
    browser.fill("shadow_mode", "Shadow");
    browser.save("trying");
    let stored = weir.report(path);
    assert_eq!(
        stored["rate_limits"],
        json!([
            {
                "name": "words", "algorithm": "fixed_window", "counts": "tokens", "requests_per_unit": 12_000,
                "unit": "hour", "unit_multiplier": 6, "warn_at": 0.5,
            },
            { "algorithm": "token_bucket", "requests_per_unit": 5, "unit": "second", "burst": 8 },
        ])
    );
    assert_eq!(stored["shadow_mode"], true);
    browser.wait_for_text("#limits li", "1 of 12,000 used");

    // Every key that an override can have comes through the form unchanged.
    let rich = json!({ "rate_limits": [
        {
            "name": "a", "algorithm": "fixed_window", "unit": "day", "requests_per_unit": 7, "calendar": true,
            "time_zone": "Asia/Tokyo", "charge": "always", "on_store_failure": "deny", "cost": 2, "message": "Slow down",
            "penalty": { "for": "1m", "factor": 2, "max": "1h", "forget_after": "2h" }, "replaces": [{ "name": "steady" }],
        },
        { "name": "b", "algorithm": "token_bucket", "unit": "second", "requests_per_unit": 9, "burst": 20, "lease": 4 },
        { "name": "c", "algorithm": "sliding_window", "unit": "hour", "requests_per_unit": 9, "reserve": 3, "trial": true },
        { "name": "d", "algorithm": "concurrency", "max_in_flight": 3, "holder_key": "id", "hold_timeout": "30s" },
    ] });
    let stored = weir.admin_ok("PUT", path, &rich.to_string());
    browser.wait_for_text("#override", "3 requests in flight");
    browser.open_form("#override [name=set]");
    browser.save("");
    assert_eq!(weir.report(path), stored);

    for shown in ["Unlimited", "Refuses all"] {
        browser.open_form("#override [name=set]");
        browser.focus("dialog [name=kind]:checked");
        browser.press(RIGHT);
        browser.save("");
        browser.wait_for_text("#override", shown);
    }
    assert!(!client.admits("saas", &["org=acme,model=large"]));
    browser.open_form("#override [name=remove]");
    browser.press(ESCAPE);
    browser.wait_for_count("#override [name=remove]:focus", 1);
    assert_eq!(weir.report(path)["rate"], 0);
    browser.open_form("#override [name=remove]");
    browser.save("done");
    assert!(client.admits("saas", &["org=acme,model=large"]));
    assert_eq!(reasons(&weir), ["trying", "done"]);
    browser.assert_no_errors();
}

#[test]
fn a_write_token_lifts_a_penalty_and_pins_a_pool_and_a_read_token_sees_no_controls() {
    let tokens = TokenFile::new();
    let (weir, browser) = (tokens.on(Weir::setup().rules(SAAS)).start(), Browser::start());
    let (client, login) = (weir.client(), "org=acme,login=bob");
    assert_eq!([(); 2].map(|()| client.admits("saas", &[login])), [true, false]);

    // Each page with what shows that it has loaded, and the number of its controls.
    let pages = [
        ("", "#most-refused", login, 1),
        ("clients?list=penalties", "#list", login, 1),
        (POOL, "#amount-0", "400", 1),
        (ACME, "#penalties", login, 7),
    ];
    browser.visit(&weir, "");
    for (token, role) in [(READ, "read only"), (WRITE, "can write")] {
        browser.sign_in(token);
        browser.wait_for_text("#caller", role);
        for (view, place, text, controls) in pages {
            browser.visit(&weir, view);
            browser.wait_for_text(place, text);
            browser.wait_for_count("main button[type=button]", if token == READ { 0 } else { controls });
        }
        if token == READ {
            browser.activate("#sign-out");
        }
    }

    browser.open_form("#penalties button");
    browser.save("it was Bob");
    browser.wait_for_count("#penalties", 0);
    browser.wait_for_text("#changes", "Penalty lifted");
    assert!(client.admits("saas", &[login]));

    browser.visit(&weir, POOL);
    browser.open_form("#pin");
    assert_eq!(browser.field("amount"), "400");
    browser.fill("amount", "80");
    browser.save("failover");
    browser.wait_for_text("#amount-0", "80\npinned, ends in");
    browser.wait_for_text("#moves-0", "400 → 80");
    browser.wait_for_text("#changes", "Pinned at 80");
    browser.open_form("#unpin");
    browser.save("back");
    browser.wait_for_text("#amount-0", "between 20 and 400");
    browser.assert_no_errors();
}
