//! Nothing that was acknowledged is lost, and nobody else's values are touched.

use serde_json::json;

use super::{RULES, backup, setup};
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::relay::Relay;
use crate::support::weir::Weir;

fn stored_overrides(redis: &Redis) -> i64 {
    redis.call(&["HLEN", "w1{overrides}"]).integer()
}

#[test]
fn a_stopping_node_finishes_its_repair() {
    let redis = Redis::start();
    let mut weir = setup().redis(&redis).patient().start();
    weir.admin_ok("POST", "/v1/import", &backup(0..10_000, 1));
    redis.call(&["FLUSHALL"]);
    weir.process.signal("TERM");
    assert!(weir.process.wait_for_exit().success());
    assert_eq!(setup().redis(&redis).patient().start().report("/v1/status")["overrides"]["count"], 10_000);
}

#[test]
fn a_node_that_cannot_finish_its_repair_fails_with_the_count() {
    let redis = Redis::start();
    let mut weir = setup().redis(&redis).patient().start();
    weir.admin_ok("POST", "/v1/import", &backup(0..300, 1));
    redis.call(&["CONFIG", "SET", "maxmemory", "1"]);
    redis.call(&["FLUSHALL"]);
    weir.process.wait_for_log("cannot keep the overrides in step");
    // A further signal cuts the wait short.
    wait_until("the node has stopped", || {
        weir.process.exit_status().is_some() || {
            weir.process.signal("TERM");
            false
        }
    });
    assert_eq!((weir.process.wait_for_exit().code(), stored_overrides(&redis)), (Some(1), 0));
    assert!(
        weir.process.log().contains("stopped before Redis had 300 overrides back"),
        "{}",
        weir.process.log()
    );
}

#[test]
fn a_full_redis_takes_a_block_and_no_import() {
    let redis = Redis::start();
    let [one, other] = [(); 2].map(|()| setup().redis(&redis).patient().start());
    redis.call(&["CONFIG", "SET", "maxmemory", "1"]);
    one.client().admits("test", &["user=flood"]);
    one.admin_ok("PUT", "/v1/blocks/flood", "{}");
    wait_until("the other node has it", || other.admin("GET", "/v1/blocks/flood", "").status == 200);
    assert!(!other.client().admits("test", &["user=flood"]));
    assert_eq!(other.report("/v1/audit")["entries"][0]["kind"], "block");
    assert_eq!(one.admin("POST", "/v1/import", &backup(0..300, 1)).status, 503);
    assert_eq!(setup().redis(&redis).patient().start().admin("GET", "/v1/blocks/flood", "").status, 200);
}

#[test]
fn a_restore_ends_what_was_set_after_its_backup() {
    let weir = setup().start();
    let empty = weir.admin("GET", "/v1/export", "").body;
    weir.admin_ok("PUT", "/v1/blocks/a", "{}");
    weir.admin_ok("PUT", "/v1/clients/a", r#"{"billing_day": 2}"#);
    assert_eq!(weir.admin_ok("POST", "/v1/import?replace=true", &empty)["deleted"], 2);
    assert!(weir.client().admits("test", &["user=a"]));
}

#[test]
fn a_reset_or_a_pin_that_is_not_confirmed_is_in_the_audit_log() {
    let redis = Redis::start();
    let relay = Relay::before(redis.port());
    let pool = "  - { key: pool, rate_limit: { algorithm: token_bucket, unit: second, requests_per_unit: 9, adapt: { target: 5, min: 1 } } }";
    let weir = Weir::setup().rules(&format!("{RULES}{pool}")).redis_at(&relay.address()).patient().start();
    let newest = || {
        let entry = &weir.report("/v1/audit")["entries"][0];
        json!([entry["kind"], entry["action"]])
    };
    relay.cut_after(br#""amount":7"#);
    assert_eq!(weir.admin("PUT", "/v1/pools/test/pool=a", r#"{"amount": 7}"#).status, 503);
    assert_eq!(newest(), json!(["pin", "perhaps changed"]));

    redis.call(&["ACL", "SETUSER", "default", "-del"]);
    wait_until("a reset fails", || weir.admin("DELETE", "/v1/buckets/a", "").status == 503);
    assert_eq!(newest(), json!(["buckets", "perhaps reset"]));
}

#[test]
fn two_services_on_one_redis_see_and_touch_only_their_own_domains() {
    let redis = Redis::start();
    let rules = RULES.replace("local }", "local, penalty: { for: 1h } }");
    let start = |domain| Weir::setup().rules(&rules.replace("test", domain)).redis(&redis).patient().start();
    let (ours, theirs) = (start("test"), start("theirs"));
    let pages = [
        "limits",
        "clients",
        "blocks",
        "export",
        "audit",
        "penalties",
        "refused?scope=fleet",
        "busiest",
        "history/refused",
    ];
    let shows_hilda =
        |weir: &Weir, page| weir.admin("GET", &format!("/v1/{page}"), "").body.contains("hilda");
    (0..3).for_each(|_| drop(theirs.client().call("theirs", &["user=hilda"])));
    theirs.admin_ok("PUT", "/v1/clients/hilda", r#"{"billing_day": 2}"#);
    theirs.set_capacity("hilda2", 1);
    theirs.admin_ok("PUT", "/v1/blocks/hilda3", "{}");
    // A second node of theirs shows that all of it is in Redis.
    let witness = start("theirs");
    pages.iter().for_each(|page| wait_until(page, || shows_hilda(&witness, page)));
    ours.set_capacity("ann", 1);
    for page in &pages {
        assert!(!shows_hilda(&ours, page), "{page}");
    }

    assert_eq!(ours.admin("DELETE", "/v1/domains/theirs/limits/user=hilda2", "").status, 404);
    let before = theirs.admin("GET", "/v1/export", "").body;
    let restored = ours.admin_ok("POST", "/v1/import?replace=true", &before.replace("hilda", "other"));
    assert_eq!(restored, json!({ "imported": 0, "deleted": 1, "changed": 1, "skipped": 3 }));
    assert_eq!(start("theirs").admin("GET", "/v1/export", "").body, before);
}
