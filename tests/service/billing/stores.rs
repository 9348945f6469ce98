//! Usage on each topology, and its format in Redis.

use std::collections::BTreeSet;

use jiff::civil::Date;
use serde_json::json;

use super::{DOMAIN, RULES, admin, charge, get_usage, refund, rows, send, usage};
use crate::support::cluster::Cluster;
use crate::support::http;
use crate::support::redis::Redis;
use crate::support::redis_proxy::RedisProxy;
use crate::support::weir::{Setup, Weir, on_both_stores};

/// Charges, refunds, a give-back where the store has shards, an override and a reset.
fn follows_the_buckets(setup: Setup) {
    let weir = setup.rules(RULES).start();
    let client = weir.client();
    assert!(charge(&client, "org=spent", 100) && !charge(&client, "org=spent", 1));
    assert!(charge(&client, "org=refunded", 10) && charge(&client, "org=undone", 3));
    refund(&client, "org=refunded", 4);
    refund(&client, "org=undone", 9);
    assert!(client.admits(DOMAIN, &["org=refused"]) && !client.admits(DOMAIN, &["org=refused", "closed=v"]));
    assert!(client.admits(DOMAIN, &["org=twice", "org=twice"]));
    assert!(charge(&client, "org=reset", 100));
    admin(&weir, "DELETE", "buckets/org=reset", "");
    assert!(charge(&client, "org=reset", 7));
    admin(&weir, "PUT", "limits/org=overridden", r#"{"rate": 1, "capacity": 500}"#);
    assert!(charge(&client, "org=overridden", 400) && !charge(&client, "org=overridden", 400));

    let expected = rows([
        ("org=overridden", 400),
        ("org=refunded", 6),
        ("org=refused", 1),
        ("org=reset", 107),
        ("org=spent", 100),
        ("org=twice", 2),
    ]);
    assert_eq!(usage(&weir, ""), expected);
    assert_eq!(usage(&weir, "period=previous"), rows([]));
    assert_eq!(usage(&weir, "descriptor=org=overridden"), rows([("org=overridden", 400)]));
    assert_eq!(["org=new", "closed=v"].map(|text| usage(&weir, &format!("descriptor={text}")).len()), [0; 2]);
}

#[test]
fn on_the_embedded_store_and_one_redis() {
    on_both_stores(follows_the_buckets);
}

#[test]
fn behind_redis_proxy_by_the_nodes_clock() {
    let proxy = RedisProxy::start();
    follows_the_buckets(Weir::setup().redis_at(&proxy.address()).env("WEIR_CLOCK", "node"));
}

#[test]
fn on_cluster_as_the_released_user() {
    const RELEASED_ACL: &str = "ACL SETUSER weir on >PASSWORD ~p:w1{*
      +ping +select +info +client|id +eval +evalsha +asking +cluster|slots +cluster|info
      +time +type +mget +set +del +pexpireat +lindex +llen +lset +ltrim +rpush
      +zadd +zcard +zcount +zrange +zrem +zremrangebyscore +zscore +get +hdel +hget +hlen +hscan +hset";
    let cluster = Cluster::start();
    cluster.nodes.iter().for_each(|node| drop(node.call(&Vec::from_iter(RELEASED_ACL.split_whitespace()))));
    let setup = Weir::setup().redis_at(&cluster.url()).env("REDIS_TYPE", "cluster");
    follows_the_buckets(setup.env("REDIS_AUTH", "weir:PASSWORD").env("CACHE_KEY_PREFIX", "p:"));
    // Redis before 7 cannot be asked what it allows, so there the look for envoyproxy/ratelimit's counters is denied.
    let must_try = cluster.nodes[0].info("redis_version").unwrap().starts_with("6.");
    for log in cluster.nodes.iter().map(|node| node.call(&["ACL", "LOG"])) {
        for denied in log.list().iter().map(|entry| entry.list()[7].text()) {
            assert!(must_try && (denied == "scan" || denied.starts_with("p:saas_")), "{denied}");
        }
    }
}

#[test]
fn each_client_has_its_own_months_and_a_report_settles_its_estimate() {
    const PLANS: &str = "domain: saas
client_key: org
descriptors:
  - key: org
    rate_limit: { name: monthly, unit: month, calendar: true, requests_per_unit: 50, reserve: 40, metered: true }
plans: { pro: { monthly: unlimited } }";
    on_both_stores(|setup| {
        let weir = setup.rules(PLANS).start();
        let days = [(1, 7), (17, 40), (31, 900)];
        for (day, cost) in days {
            let terms = json!({ "plan": "pro", "billing_day": day }).to_string();
            let url = weir.url("WEIR_ADMIN_PORT", &format!("/v1/clients/{day}"));
            assert_eq!(http::send("PUT", &url, &[], &terms).unwrap().status, 200);
            let ticket = send(&weir, &format!("org={day}"), 0).unwrap();
            assert_eq!(usage(&weir, "")[&format!("org={day}")], 40);
            send(&weir, &format!("org={day},weir_ticket={ticket}"), cost);
        }
        assert_eq!(usage(&weir, ""), rows([("org=1", 7), ("org=17", 40), ("org=31", 900)]));
        for (day, cost) in days {
            let descriptor = format!("org={day}");
            let row = get_usage(&weir, &format!("descriptor={descriptor}")).json()["usage"][0].take();
            let [from, to] =
                ["from", "to"].map(|edge| row[edge].as_str().unwrap()[..10].parse::<Date>().unwrap());
            assert!([from, to].iter().all(|edge| edge.day() == edge.days_in_month().min(day)), "{row}");
            let next_month = to.last_of_month().tomorrow().unwrap();
            let next_to = next_month.with().day(next_month.days_in_month().min(day)).build().unwrap();
            let dates = [to.yesterday().unwrap(), to, next_to.yesterday().unwrap(), next_to];
            let previous =
                dates.map(|at| usage(&weir, &format!("period=previous&at={at}")).remove(&descriptor));
            assert_eq!(previous, [None, Some(cost), Some(cost), None], "{row}");
        }
    });
}

#[test]
fn the_stored_format_stays_and_no_key_of_it_can_expire() {
    const YEAR: u64 = 365 * 86_400;
    let redis = Redis::start();
    let weir = Weir::setup().rules(&RULES.replace("shard_by: org\n", "")).redis(&redis).start();
    assert!(charge(&weir.client(), "org=acme", 3));
    let keys = redis.keys().into_iter().map(|key| String::from_utf8(key).unwrap());
    let keys = BTreeSet::from_iter(keys.filter(|key| key.contains("}u2:")));
    let [part, index] = ["", ":index"].map(|end| format!("w1{{FrtB}}u2:8d22fe0a1e3c077e:PAGE{end}"));
    assert!(keys.iter().all(|key| redis.call(&["TTL", key]).integer() == -1));

    let now = redis.call(&["TIME"]).list()[0].text().parse::<u64>().unwrap();
    let to = now - now % YEAR + YEAR;
    let id = blake3::hash(b"org=acme").as_bytes()[..16].to_vec();
    let [part, index] = [part, index].map(|key| key.replace("PAGE", &(id[15] % 16).to_string()));
    let field = [&to.to_be_bytes()[3..], &id].concat();
    let numbers = [3, to - YEAR, to + YEAR].map(|number| (number as f64).to_le_bytes()).concat();
    let row = [&numbers[..], &[0; 6], b"org=acme"].concat();
    assert_eq!(redis.call(&[&b"HGET"[..], part.as_bytes(), &field]).bytes(), row);
    assert_eq!(redis.call(&["ZRANGE", &index, "0", "-1"]).list()[0].bytes(), field);
}
