//! The adoption of counters, under the names that envoyproxy/ratelimit was seen to use.

use std::time::SystemTime;

use super::cluster::on_cluster;
use crate::support::cluster::Cluster;
use crate::support::grpc::{Code, request};
use crate::support::redis::{Connection, Redis};
use crate::support::redis_proxy::RedisProxy;
use crate::support::sentinel::Sentinels;
use crate::support::weir::{Setup, Weir};
use crate::support::{http, in_parallel};

const RULES: &str = "
domain: shop
descriptors:
  - key: plan
    value: free
    descriptors: [{ key: user, rate_limit: { unit: year, requests_per_unit: 10 } }]
  - { key: file, value: 'docs/*', share_threshold: true, rate_limit: { unit: year, requests_per_unit: 10 } }
  - { key: short, rate_limit: { unit: minute, requests_per_unit: 10 } }
  - { key: bucket, rate_limit: { algorithm: token_bucket, unit: year, requests_per_unit: 10 } }
";
const YEAR: u64 = 31_536_000;

fn key(entries: &str, window: u64) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    format!("prodshop_{entries}_{}", now / window * window)
}

fn setup() -> Setup {
    Weir::setup().rules(RULES).env("CACHE_KEY_PREFIX", "prod").patient()
}

/// `send` runs a command whose second word is a key, on the server that has it.
fn counts_carry_over(setup: Setup, send: impl Fn(&[&str]) -> i64) -> Weir {
    let (bob, ann) = (key("plan_free_user_bob", YEAR), key("plan_free_user_ann", YEAR));
    send(&["INCRBY", &bob, "7"]);
    let weir = setup.start();
    let client = weir.client();
    let admitted = in_parallel(8, |_| weir.client().admits("shop", &["plan=free,user=bob"]));
    assert_eq!(admitted.iter().filter(|admitted| **admitted).count(), 3);
    assert_eq!((send(&["INCRBY", &bob, "0"]), send(&["TTL", &bob])), (7, -1), "Weir does not write it");

    // The other service goes on counting, also past the limit.
    assert_eq!(client.call("shop", &["plan=free,user=ann"]).statuses[0].limit_remaining, 9);
    send(&["INCRBY", &ann, "5"]);
    assert_eq!(client.call("shop", &["plan=free,user=ann"]).statuses[0].limit_remaining, 3);
    send(&["INCRBY", &ann, "50"]);
    assert!(!client.admits("shop", &["plan=free,user=ann"]));
    assert_eq!(weir.stat("weir.unread_adopted_counters"), 0);
    weir
}

#[test]
fn on_one_server_only_long_fixed_windows_count_the_old_counters() {
    let redis = Redis::start();
    let with_retry_after = setup().redis(&redis).env("WEIR_DEFAULT_RESPONSE", "{retry_after: true}");
    let weir = counts_carry_over(with_retry_after, |command| redis.call(command).integer());

    for (entries, window) in
        [("file_docs/*", YEAR), ("short_a", 60), ("bucket_a", YEAR), ("plan_free_user_eve", YEAR)]
    {
        redis.call(&["SET", &key(entries, window), if entries.ends_with("eve") { "junk" } else { "4" }]);
    }
    let left = ["file=docs/a.pdf", "short=a", "bucket=a", "plan=free,user=eve"]
        .map(|it| weir.client().remaining("shop", it));
    assert_eq!(left, [6, 10, 10, 10]);
    let refusal = weir.client().call("shop", &["plan=free,user=ann"]);
    assert_eq!(refusal.response_headers_to_add[0].key, "Retry-After");
    let shown =
        http::get(&weir.url("WEIR_ADMIN_PORT", "/v1/domains/shop/buckets/plan=free,user=bob"), &[]).json();
    assert_eq!([&shown["buckets"][0]["used"], &shown["buckets"][0]["size"]], [10, 10]);

    let without = setup().redis(&redis).env("WEIR_ADOPT_COUNTERS", false).start();
    assert_eq!(without.client().remaining("shop", "plan=free,user=bob"), 7);
}

#[test]
fn on_a_cluster() {
    let cluster = Cluster::start();
    let on_owner =
        |command: &[&str]| cluster.nodes[cluster.first_owner(command[1].as_bytes())].call(command).integer();
    counts_carry_over(on_cluster(setup(), &cluster), on_owner);
}

#[test]
fn under_sentinel() {
    let sentinels = Sentinels::start();
    let setup = setup().redis_at(&sentinels.url()).env("REDIS_TYPE", "sentinel");
    counts_carry_over(setup, |command| sentinels.servers[0].call(command).integer());
}

#[test]
fn behind_a_proxy() {
    let proxy = RedisProxy::start();
    let through_proxy =
        |command: &[&str]| Connection::open(proxy.port).unwrap().call(command).unwrap().integer();
    counts_carry_over(setup().redis_at(&proxy.address()), through_proxy);
}

#[test]
fn counters_that_an_acl_hides_are_reported_and_the_limit_still_holds() {
    let redis = Redis::start();
    redis.call(&["ACL", "SETUSER", "weir", "on", ">secret", "~prodw1{*", "+@all"]);
    redis.call(&["SET", &key("plan_free_user_bob", YEAR), "7"]);
    let weir = setup().redis(&redis).env("REDIS_AUTH", "weir:secret").start();
    let admitted = (0..12).filter(|_| weir.client().admits("shop", &["plan=free,user=bob"])).count();
    assert_eq!((admitted, weir.stat("weir.unread_adopted_counters")), (10, 12));
    crate::support::process::wait_until("Weir warns", || weir.process.log().contains("counts as zero"));
}

#[test]
fn a_fleet_that_has_none_reads_none_unless_it_is_told_to() {
    let redis = Redis::start();
    // Neither a short window's counter nor another program's key is one to adopt.
    redis.call(&["SET", "prodshop_short_a_1798217940", "4"]);
    redis.call(&["SET", "prodsession_1700000001", "4"]);
    for (forced, reads) in [("", 0), ("true", 5)] {
        let weir = setup().redis(&redis).env("WEIR_ADOPT_COUNTERS", forced).start();
        let is_read = |_: &u32| {
            let before = redis.calls("get");
            weir.client().call("shop", &[&format!("plan=free,user=bob{forced}")]);
            redis.calls("get") > before
        };
        crate::support::process::wait_until("the search has ended", || reads > 0 || !is_read(&0));
        assert_eq!((0..5).filter(is_read).count(), reads);
    }
}

#[test]
fn a_node_that_starts_before_redis_finds_the_counters_among_many_keys() {
    let mut redis = Redis::start();
    redis.call(&["EVAL", "for n = 1, 20000 do redis.call('SET', 'other:' .. n, n) end", "0"]);
    redis.call(&["SET", &key("plan_free_user_bob", YEAR), "10"]);
    redis.call(&["SAVE"]);
    redis.kill();
    let weir = setup().redis(&redis).env("LOG_LEVEL", "info").start();
    redis.restart();
    weir.process.wait_for_log("Redis has counters of envoyproxy/ratelimit");
    let answer = || weir.client().send(request("shop", &["plan=free,user=bob"])).map(|it| it.overall_code());
    crate::support::process::wait_until("the worker has Redis too", || answer().is_ok());
    assert_eq!(answer().unwrap(), Code::OverLimit);
}

#[test]
fn a_user_who_may_neither_search_nor_read_tries_once() {
    let redis = Redis::start();
    redis.call(&["ACL", "SETUSER", "weir", "on", ">secret", "~prodw1{*", "+@all", "-scan"]);
    let weir = setup().redis(&redis).env("REDIS_AUTH", "weir:secret").start();
    let admitted = (0..12).filter(|_| weir.client().admits("shop", &["plan=free,user=bob"])).count();
    assert_eq!((admitted, weir.stat("weir.unread_adopted_counters")), (10, 1));
    weir.process.wait_for_log("set WEIR_ADOPT_COUNTERS=false");
}
