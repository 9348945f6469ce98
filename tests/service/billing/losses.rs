//! What Redis misses is made up from the journal, and what cannot be made up is a gap.

use tempfile::TempDir;

use super::{DOMAIN, RULES, charge, gaps, get_usage, rows, usage, usage_command};
use crate::support::grpc::{Code, request};
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::relay::Relay;
use crate::support::weir::{Setup, Weir};

fn under(policy: &str) -> Setup {
    Weir::setup()
        .rules(&RULES.replace("metered: true", &format!("metered: true, on_store_failure: {policy}")))
}

/// A Redis that keeps what it has across a kill, as the chart's does.
fn durable_redis(folder: &TempDir) -> Redis {
    Redis::start_with(&["--appendonly", "yes", "--dir", folder.path().to_str().unwrap()])
}

fn wait_for_store(weir: &Weir) {
    wait_until("the store is back", || get_usage(weir, "").status == 200);
}

#[test]
fn an_outage_is_made_up_once_in_the_bill_and_in_the_quota() {
    let folder = TempDir::new().unwrap();
    let mut redis = durable_redis(&folder);
    let weir = under("local").redis(&redis).start();
    let client = weir.client();
    assert!(charge(&client, "org=acme", 5));
    redis.kill();
    wait_until("the node knows", || {
        ["", "format=csv"].map(|query| get_usage(&weir, query).status) == [503; 2]
    });
    assert!((0..80).all(|_| client.admits(DOMAIN, &["org=acme"])));
    // The calls are summed in one line, beside one that is being sent. A quarter of an hour can end meanwhile too.
    assert!((1..=3).contains(&weir.stat("weir.usage.journal_lines")));
    redis.restart();
    wait_for_store(&weir);
    assert_eq!(usage(&weir, ""), rows([("org=acme", 85)]));
    assert_eq!(client.remaining(DOMAIN, "org=acme"), 15);
}

#[test]
fn a_full_redis_bills_what_each_policy_served() {
    let redis = Redis::start();
    let rule = |policy| {
        format!(
            "- {{key: {policy}, rate_limit: {{name: yearly, unit: year, requests_per_unit: 9, metered: true, on_store_failure: {policy}}}}}\n"
        )
    };
    let rules =
        "domain: saas\ndescriptors:\n".to_owned() + &["error", "allow", "deny", "local"].map(rule).concat();
    let weir = Weir::setup().rules(&rules).redis(&redis).start();
    let during_outage = |text| {
        redis.call(&["CONFIG", "SET", "maxmemory", "1"]);
        let answer = weir.client().send(request(DOMAIN, &[text]));
        redis.call(&["CONFIG", "SET", "maxmemory", "0"]);
        answer.ok().map(|answer| answer.overall_code() == Code::Ok)
    };
    assert_eq!(["allow=v", "deny=v", "local=v"].map(during_outage), [Some(true), Some(false), Some(true)]);
    assert_eq!(usage(&weir, ""), rows([("allow=v", 1), ("local=v", 1)]));
    assert_eq!((during_outage("error=v"), gaps(&weir)), (None, vec!["unanswered".to_owned()]));
}

#[test]
fn an_emptied_redis_is_a_gap_in_every_interface_and_stays_one() {
    let mut redis = Redis::start();
    let weir = under("local").redis(&redis).start();
    assert!(charge(&weir.client(), "org=acme", 30));
    assert_eq!(usage_command(&weir, &[]).0, 0);
    redis.restart();
    wait_for_store(&weir);
    assert!(charge(&weir.client(), "org=acme", 1));

    let (status, csv, warning) = usage_command(&weir, &["--format", "csv"]);
    assert!(
        status == 3 && csv.contains("\"org=acme\",1,") && warning.contains("the store was emptied"),
        "{warning}"
    );
    assert_eq!(usage_command(&weir, &["--accept-gaps"]).0, 0);
    assert!(usage_command(&weir, &["--json"]).1.contains(r#""cause":"store_lost_data""#));
    assert!(
        get_usage(&weir, "format=csv").header("weir-warning").unwrap().contains("this usage is incomplete")
    );
    wait_until("the alert's counter rises", || weir.stat("weir.usage.gaps") > 0);
    assert_eq!(gaps(&under("local").redis(&redis).start()), ["store_lost_data"]);
}

#[test]
fn a_failover_to_a_replica_that_was_behind_is_a_gap() {
    let (master, replica) = (Redis::start(), Redis::start());
    replica.follow(&master);
    let relay = Relay::before(master.port());
    let weir = under("local").redis_at(&relay.address()).start();
    assert!(charge(&weir.client(), "org=acme", 10));
    assert_eq!(master.call(&["WAIT", "1", "0"]).integer(), 1);
    replica.wait_for_its_leader();
    replica.call(&["REPLICAOF", "NO", "ONE"]);
    assert!(charge(&weir.client(), "org=acme", 20));
    relay.lead_to(replica.port());
    drop(master);
    wait_for_store(&weir);
    assert_eq!(gaps(&weir), ["store_lost_data"]);
}

#[test]
fn a_flood_of_names_evicts_no_row_under_the_recommended_policy() {
    let redis = Redis::start_with(&["--maxmemory-policy", "volatile-lfu"]);
    let rules = format!("{RULES}  - {{ key: flood, rate_limit: {{ unit: year, requests_per_unit: 9 }} }}\n");
    let weir = Weir::setup().rules(&rules).redis(&redis).patient().start();
    let client = weir.client();
    assert!((0..200).all(|number| charge(&client, &format!("org={number}"), 3)));
    let used: u64 = redis.info("used_memory").unwrap().parse().unwrap();
    redis.call(&["CONFIG", "SET", "maxmemory", &(used + 300_000).to_string()]);
    let mut names = (0..).map(|number| format!("flood={number}"));
    while redis.info("evicted_keys").unwrap().parse::<u64>().unwrap() < 3000 {
        let some = Vec::from_iter(names.by_ref().take(50));
        let _ = client.send(request(DOMAIN, &Vec::from_iter(some.iter().map(String::as_str))));
    }
    assert_eq!(Vec::from_iter(usage(&weir, "").into_values()), [3; 200]);
}

#[test]
fn any_evicted_or_damaged_key_of_usage_is_a_gap() {
    for index in 0.. {
        let redis = Redis::start();
        let weir = under("local").redis(&redis).start();
        assert!(charge(&weir.client(), "org=acme", 5));
        let mut keys =
            Vec::from_iter(redis.keys().into_iter().filter(|key| key.windows(4).any(|it| it == b"}u2:")));
        keys.sort();
        let Some(key) = keys.get(index / 2) else { return assert!(index >= 4) };
        redis.call(&if index % 2 == 0 { vec![b"DEL", &key[..]] } else { vec![b"SET", &key[..], b"damaged"] });
        assert!(charge(&weir.client(), "org=acme", 1));
        assert_eq!(gaps(&weir), ["store_lost_data"], "{index}");
    }
}

#[test]
fn a_node_that_is_killed_or_whose_journal_is_full_leaves_a_gap_and_one_that_stops_leaves_none() {
    let redis = Redis::start();
    let [mut first, mut second, watcher] =
        [(); 3].map(|()| under("allow").redis(&redis).env("WEIR_JOURNAL_LINES", 1).start());
    let during_outage = |weir: &Weir, names: &[&str]| {
        redis.call(&["CONFIG", "SET", "maxmemory", "1"]);
        assert!(weir.client().admits(DOMAIN, names));
        redis.call(&["CONFIG", "SET", "maxmemory", "0"]);
    };
    during_outage(&first, &["org=a"]);
    assert_eq!((first.stop(), usage(&watcher, "")), (Some(0), rows([("org=a", 1)])));
    during_outage(&second, &["org=a", "org=b"]);
    assert_eq!(gaps(&watcher), ["journal_full"]);
    second.process.kill();
    assert_eq!(gaps(&watcher), ["journal_full", "unclean_stop"]);
}

#[test]
fn a_refused_request_whose_reply_came_late_leaves_the_bill() {
    let redis = Redis::start();
    let relay = Relay::before(redis.port());
    let weir = under("deny").redis_at(&relay.address()).env("WEIR_REDIS_STALL_TIMEOUT", "60s").start();
    let client = weir.client();
    assert!(charge(&client, "org=acme", 1));
    relay.hold_replies(true);
    assert!(!charge(&client, "org=acme", 50));
    relay.hold_replies(false);
    assert_eq!(usage(&weir, ""), rows([("org=acme", 1)]));
    wait_until("the charge is given back", || client.remaining(DOMAIN, "org=acme") == 99);
}

#[test]
fn reservations_whose_calls_failed_on_a_late_reply_are_not_billed() {
    let redis = Redis::start();
    let relay = Relay::before(redis.port());
    let rules = RULES.replace("100, ", "100000, reserve: 4000, on_store_failure: error, ");
    let weir =
        Weir::setup().rules(&rules).redis_at(&relay.address()).env("WEIR_REDIS_STALL_TIMEOUT", "60s").start();
    relay.hold_replies(true);
    assert!((0..5).all(|_| weir.client().send(request(DOMAIN, &["org=acme"])).is_err()));
    relay.hold_replies(false);
    let page = get_usage(&weir, "").json();
    assert!(page["usage"][0].is_null() && page["gaps"][0]["cause"] == "unanswered", "{page}");
}
