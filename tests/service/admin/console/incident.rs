//! An incident on a fleet, as an operator lives it.

use super::super::tokens::{TokenFile, WRITE};
use super::{MARKUP, during_traffic};
use crate::support::browser::{Browser, ENTER, LEFT, TAB};
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

const RULES: &str = "domain: shop
client_key: client
descriptors:
  - { key: client, rate_limit: { name: steady, algorithm: token_bucket, unit: second, requests_per_unit: 2 } }
  - { key: login, rate_limit: { unit: day, requests_per_unit: 1 } }
";

const TOP_ROW: &str = "#most-refused tbody tr:first-child";

/// The rate that the overview gives for a verdict.
fn rate(browser: &Browser, verdict: &str) -> Option<f64> {
    browser.text(&format!("#{verdict} strong")).trim_end_matches("/s now").parse().ok()
}

#[test]
fn a_flood_on_another_node_is_found_blocked_recorded_and_remembered() {
    let (redis, tokens) = (Redis::start(), TokenFile::new());
    let start =
        |name: &str| tokens.on(Weir::setup().rules(RULES).redis(&redis)).env("WEIR_NODE_NAME", name).start();
    let nodes = ["first", "second", "third"].map(start);
    let browser = Browser::start();
    browser.visit(&nodes[0], "");
    browser.sign_in("wrong");
    browser.wait_for_text("#sign-in", "not a token of this node");
    browser.sign_in(WRITE);
    browser.wait_for_text("#health", "3 nodes");
    browser.wait_for_text("#most-refused", "Nobody was refused");

    // The node that serves the console has a refused client of its own, whom the flooder must pass.
    let near = nodes[0].client();
    (0..3).for_each(|_| drop(near.call("shop", &["login=ann"])));
    browser.wait_for_text(TOP_ROW, "login=ann");

    let (far, flooder) = (nodes[2].client(), format!("client={MARKUP}"));
    during_traffic(
        |_| drop(far.call("shop", &[&flooder])),
        || {
            browser.wait_for_text(TOP_ROW, &flooder);
            browser.wait_for_text(TOP_ROW, "by steady");
            wait_until("some of its calls are admitted", || rate(&browser, "admitted") > Some(0.0));

            browser.open_form("#most-refused button[aria-label*=img]");
            browser.wait_for_text("dialog header", &flooder);
            browser.wait_for_focus("expires_in");
            browser.press(&format!("2h{TAB}{MARKUP} again{ENTER}"));
            browser.wait_for_text("#toast", &format!("{flooder} is blocked"));
            browser.wait_for_text("#most-refused", "by block");
            wait_until("all of its calls are refused", || {
                rate(&browser, "admitted") == Some(0.0) && rate(&browser, "refused") > Some(0.0)
            });
        },
    );

    browser.activate("#most-refused a.code[href*=img]");
    browser.wait_for_text("h1", &flooder);
    browser.wait_for_text("#block", &format!("minutes · {MARKUP} again"));
    browser.activate("#bar a[href='#/audit']");
    browser.wait_for_text("#audit li", &format!("Block set {flooder}"));
    assert_eq!(browser.text("#audit li .by"), "ann");
    assert_eq!(browser.text("#audit li .reason"), format!("{MARKUP} again"));
    assert_eq!(browser.count("main img, dialog img, #toast img"), 0);
    browser.evaluate("history.back()");
    browser.wait_for_text("h1", &flooder);

    // The flood is over, and no node that saw it is left.
    drop(nodes);
    let latecomer = start("fourth");
    browser.visit(&latecomer, "");
    browser.sign_in(WRITE);
    browser.wait_for_text("#most-refused", &flooder);
    browser.wait_for_count("#traffic path.refused:not([d=''])", 1);
    browser.activate("#traffic .marks a:last-child");
    browser.wait_for_text("#audit", &format!("Block set {flooder}"));

    browser.evaluate("history.back()");
    browser.focus("#traffic .plot");
    browser.press(LEFT);
    browser.wait_for_text("#traffic .readout", "Refused");
    browser.press(ENTER);
    wait_until("the chart zooms in", || browser.evaluate("location.hash.startsWith('#/?from=')") == true);
    browser.wait_for_count("#traffic path.refused:not([d=''])", 1);
    browser.assert_no_errors();
}

#[test]
fn a_masked_client_and_an_odd_name_can_be_blocked() {
    let weir = Weir::start(super::SAAS);
    let (browser, client) = (Browser::start(), weir.client());
    browser.visit(&weir, "");
    for (name, shown) in [("sk_live_0123456789abcdef", "sk_…"), ("wait\u{202e}for…", "wait\\u202efor…")]
    {
        let is_blocked = || !client.admits("saas", &[&format!("other=a,org={name}")]);
        (0..12).for_each(|_| drop(client.call("saas", &[&format!("org={name}")])));
        browser.wait_for_text("#most-refused", shown);
        browser.open_form(&format!("#most-refused button[aria-label^='Block org={}']", &name[..3]));
        browser.save("abuse");
        assert!(is_blocked(), "{name}");
    }
    browser.visit(&weir, "clients?list=blocks");
    browser.wait_for_text("#list", "sk_…");
    browser.open_form("#list button[aria-label^=Unblock]");
    browser.save("sorry");
    assert!(client.admits("saas", &["other=a,org=sk_live_0123456789abcdef"]));
    browser.assert_no_errors();
}
