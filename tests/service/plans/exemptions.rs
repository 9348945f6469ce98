//! Exemptions, and named lists for them and for blocks.

use std::fs;

use serde_json::json;

use super::{ok, send};
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::weir::{Weir, command, on_both_stores};

const RULES: &str = "domain: saas
client_key: org
descriptors:
  - { key: org, rate_limit: { name: monthly, unit: month, requests_per_unit: 1, metered: true } }
  - { key: ip, rate_limit: { unit: day, requests_per_unit: 0 } }
";

/// Whether the command succeeded, and all that it printed.
fn run(weir: &Weir, arguments: &str) -> (bool, String) {
    let mut command = command();
    command
        .current_dir(weir.working_folder())
        .env("WEIR_ADMIN_PORT", weir.port("WEIR_ADMIN_PORT").to_string());
    let output = command.args(arguments.split(' ')).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn succeeds(weir: &Weir, arguments: &str) -> String {
    let (is_success, printed) = run(weir, arguments);
    assert!(is_success, "{arguments}: {printed}");
    printed
}

/// `blocked`, `exempt`, or `limited` for a request that the limit of 0 on its address refuses.
fn standing(weir: &Weir, descriptors: &[&str]) -> &'static str {
    let answer = weir.client().call("saas", descriptors);
    match answer.dynamic_metadata.as_ref().is_some_and(|it| it.fields.contains_key("blocked")) {
        true => "blocked",
        false if answer.statuses.iter().all(|status| status.limit_remaining == u32::MAX) => "exempt",
        false => "limited",
    }
}

#[test]
fn an_exempt_partner_meets_no_limit_not_even_a_later_one_and_is_still_billed() {
    on_both_stores(|setup| {
        let weir = setup.rules(RULES).patient().start();
        succeeds(&weir, "exemptions set partner --reason contract");
        let admits = |org: &str| weir.client().admits("saas", &[&format!("org={org}"), "ip=10.0.0.1"]);
        assert_eq!(["partner", "partner", "other"].map(admits), [true, true, false]);

        let later = "limits:
  - { name: none, unit: day, requests_per_unit: 0 }
  - { name: daily, per: [org], unit: day, requests_per_unit: 0, metered: true }";
        weir.write_rules(&[RULES, later].concat());
        wait_until("the new limits are in force", || weir.debug_page("/rlconfig").contains("daily"));
        assert!(admits("partner") && !weir.client().admits("saas", &["org=other"]));
        for (limit, used) in [("monthly", 3), ("daily", 1)] {
            let rows = ok(&weir, "GET", &format!("/v1/usage?limit={limit}"), "")["usage"].take();
            assert_eq!(
                [&rows[0]["descriptor"], &rows[0]["used"], &rows[1]],
                [&json!("org=partner"), &json!(used), &json!(null)]
            );
        }
        assert_eq!(weir.stat("weir.exempt_requests"), 3);
        assert!(succeeds(&weir, "limits show partner").contains("org=partner: exempt, because: contract"));

        succeeds(&weir, "exemptions delete partner");
        assert!(!admits("partner"));
    });
}

#[test]
fn the_narrower_of_a_block_and_an_exemption_wins_and_a_block_wins_a_tie() {
    let weir = Weir::start(RULES);
    for (kind, descriptor) in [
        ("blocks", "ip=10.0.0.0/8"),
        ("exemptions", "ip=10.1.0.0/16"),
        ("blocks", "ip=10.1.1.0/24"),
        ("exemptions", "ip=10.1.1.0/24"),
        ("exemptions", "org=partner"),
        ("blocks", "org=partner,user=mallory"),
        ("blocks", "ip=10.9.9.9"),
    ] {
        succeeds(&weir, &format!("{kind} set --domain saas --descriptor {descriptor}"));
    }
    for (descriptors, expected) in [
        (&["ip=11.0.0.1"][..], "limited"),
        (&["ip=10.0.0.1"], "blocked"),
        (&["ip=10.1.0.1"], "exempt"),
        (&["ip=10.1.1.1"], "blocked"),
        (&["ip=10.1.1.1", "org=partner"], "exempt"),
        (&["ip=10.9.9.9", "org=partner"], "blocked"),
        (&["org=partner,user=mallory"], "blocked"),
    ] {
        assert_eq!(standing(&weir, descriptors), expected, "{descriptors:?}");
    }
}

#[test]
fn a_refresh_replaces_one_list_and_leaves_what_was_set_by_hand() {
    let weir = Weir::start(RULES);
    let import = |kind: &str, name: &str, text: &str| {
        fs::write(weir.working_folder().join("ranges.txt"), text).unwrap();
        run(&weir, &format!("{kind} import ranges.txt --list {name} --key ip"))
    };
    succeeds(&weir, "blocks set --domain saas --descriptor ip=10.1.0.0/16");
    let published = "\u{feff}; a list\r\n10.1.0.0/16 ; SBL1\r\n\r\n10.2.0.0/16\r\n2001:db8::/32 # six\r\n";
    assert_eq!(import("blocks", "drop", published), (true, "drop: 3 ranges of ip, blocked\n".to_owned()));
    assert!(import("exemptions", "probes", "10.2.0.7").0);
    let addresses = ["ip=10.1.0.1", "ip=10.2.0.1", "ip=10.2.0.7", "ip=2001:db8::1", "ip=10.3.0.1"];
    let standings = |weir: &Weir| addresses.map(|address| standing(weir, &[address]));
    assert_eq!(standings(&weir), ["blocked", "blocked", "exempt", "blocked", "limited"]);
    assert!(
        succeeds(&weir, "limits show -d saas --descriptor ip=10.2.0.1")
            .contains("ip=10.2.0.0/16: blocked by the list drop")
    );

    for (kind, text, says) in [
        ("blocks", "10.3.0.0/16\n<html>", "ranges.txt:2: \"<html>\" is not an address"),
        ("blocks", "# nothing\n", "to empty one, delete it"),
        ("exemptions", "10.3.0.0/16", "the opposite effect"),
    ] {
        let (is_success, printed) = import(kind, "drop", text);
        assert!(!is_success && printed.contains(says), "{printed}");
    }
    assert!(!run(&weir, "exemptions delete-list --list drop").0);
    assert!(import("blocks", "drop", "10.3.0.0/16").0);
    let refreshed = ["blocked", "limited", "exempt", "limited", "blocked"];
    assert_eq!(standings(&weir), refreshed);

    let backup = send(&weir, "GET", "/v1/export", "").body;
    let mut other = Weir::start(RULES);
    ok(&other, "POST", "/v1/import", &backup);
    other.stop();
    let other = other.again().start();
    assert_eq!(standings(&other), refreshed);
    succeeds(&other, "blocks delete-list --list drop");
    assert_eq!(standing(&other, &["ip=10.3.0.1"]), "limited");
    assert!(succeeds(&weir, "audit").contains("1 range of ip, blocked"));
}

#[test]
fn a_list_of_200_000_ranges_reaches_the_fleet_and_an_emptied_redis() {
    let redis = Redis::start();
    let node = || Weir::setup().rules(RULES).redis(&redis).patient().start();
    let (first, second) = (node(), node());
    let ranges = (0..200_000_u32)
        .map(|number| format!("{}/{}\n", std::net::Ipv4Addr::from_bits(number << 12), 21 + number % 12));
    fs::write(first.working_folder().join("ranges.txt"), String::from_iter(ranges)).unwrap();
    let started = std::time::Instant::now();
    assert!(succeeds(&first, "blocks import ranges.txt --list big --key ip").contains("200000 ranges"));
    wait_until("the other node has it", || standing(&second, &["ip=48.211.240.0"]) == "blocked");
    eprintln!("in force on both nodes after {:?}", started.elapsed());
    assert_eq!(standing(&second, &["ip=48.211.255.1"]), "limited");

    redis.call(&["FLUSHALL"]);
    let third = node();
    wait_until("it is put back", || standing(&third, &["ip=48.211.240.0"]) == "blocked");
}
