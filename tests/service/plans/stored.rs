//! Assignments, boosts and blocks across nodes, restarts and backups.

use serde_json::json;
use tempfile::TempDir;

use super::{clients_on, left, ok, send, setup};
use crate::support::cluster::Cluster;
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

fn set_each_kind(weir: &Weir) {
    ok(weir, "POST", "/v1/clients", &clients_on("pro", 1200));
    ok(
        weir,
        "PUT",
        "/v1/boosts/c1",
        r#"{"limits": {"monthly": 70}, "expires_in": "1h", "reason": "launch"}"#,
    );
    ok(weir, "PUT", "/v1/limits/c2", r#"{"rate": 90}"#);
    ok(weir, "PUT", "/v1/blocks/c3", "{}");
}

fn has_each_kind(weir: &Weir) -> bool {
    ["c1199", "c1", "c2", "c3"].map(|client| left(weir, client)) == [50, 70, 90, 0]
}

fn export(weir: &Weir) -> String {
    send(weir, "GET", "/v1/export", "").body
}

#[test]
fn they_reach_every_node_outlast_an_outage_and_are_put_back_into_an_empty_redis() {
    let mut redis = Redis::start();
    let [writer, reader] = [(); 2].map(|()| setup().redis(&redis).start());
    set_each_kind(&writer);
    wait_until("the other node has them", || has_each_kind(&reader));
    let backup = export(&writer);
    drop(writer);

    redis.kill();
    assert!(!reader.client().admits("saas", &["org=c3"]), "a block needs no store");
    assert_eq!(send(&reader, "DELETE", "/v1/blocks/c3", "").status, 503);
    redis.restart();
    let newcomer = setup().redis(&redis).start();
    wait_until("a new node has them", || export(&newcomer) == backup);
    drop((reader, newcomer));
    assert!(has_each_kind(&setup().redis(&redis).start()), "from its first request");
}

#[test]
fn on_cluster_they_need_no_command_beyond_those_of_overrides() {
    let cluster = Cluster::start();
    let user = "ACL SETUSER weir on >PASSWORD ~p:w1{* +ping +select +info +client|id +eval +evalsha +asking +cluster|slots \
                +cluster|info +time +type +mget +set +del +pexpireat +lindex +llen +lset +ltrim +rpush +zadd +zcard +zcount \
                +zrange +zrem +zremrangebyscore +zscore +get +hdel +hget +hlen +hscan +hset";
    cluster.nodes.iter().for_each(|node| drop(node.call(&Vec::from_iter(user.split_whitespace()))));
    let [writer, reader] = [(); 2].map(|()| {
        let setup = setup().redis_at(&cluster.url()).env("REDIS_TYPE", "cluster");
        setup.env("REDIS_AUTH", "weir:PASSWORD").env("CACHE_KEY_PREFIX", "p:").start()
    });
    set_each_kind(&writer);
    wait_until("the other node has them", || has_each_kind(&reader));
}

#[test]
fn the_state_files_and_a_backup_keep_them() {
    let folder = TempDir::new().unwrap();
    let with_state = || setup().env("WEIR_STATE_FILE", folder.path().join("state").display()).start();
    let mut first = with_state();
    set_each_kind(&first);
    let backup = export(&first);
    first.process.kill();
    let second = with_state();
    assert!(has_each_kind(&second));
    assert_eq!(export(&second), backup);

    let restored = setup().start();
    ok(&restored, "PUT", "/v1/blocks/c1199", "{}");
    let counts = ok(&restored, "POST", "/v1/import?replace=true", &backup);
    assert_eq!(counts, json!({ "imported": 1203, "deleted": 1, "changed": 1204 }));
    assert!(has_each_kind(&restored));
    assert_eq!(export(&restored), backup);
}

#[test]
fn a_backup_with_each_kind_has_format_1() {
    let backup = r#"{"format":1,"overrides":[
],"blocks":[
{"domain":"saas","descriptor":"ip=203.0.113.0/24,org=a","expires_at":"2100-01-01T00:00:00Z","reason":"abuse"}
],"exemptions":[
{"domain":"saas","descriptor":"org=b"}
],"lists":[
{"domain":"saas","list":"drop","effect":"block","key":"ip","ranges":["10.0.0.0/8","2001:db8::/32"],"count":2}
],"pins":[
{"domain":"saas","descriptor":"backend=search","amount":5,"expires_at":"2100-01-01T00:00:00Z"}
],"shadows":[
{"domain":"saas","limit":"steady","expires_at":"2100-01-01T00:00:00Z","reason":"an incident"}
],"boosts":[
{"domain":"saas","client":"a","limits":{"monthly":"unlimited","steady":{"burst":9}}}
],"clients":[
{"domain":"saas","client":"a","plan":"pro","billing_day":17},
{"domain":"saas","client":"b","billing_day":31}
],"spending":[
{"domain":"saas","descriptor":"client=a,limit=monthly,place=0116bb41-1798761600000000","taken":70,"returned":20}
],"grants":[
{"domain":"saas","descriptor":"client=a,limit=monthly,id=invoice-81","amount":500,"at":"2027-01-01T00:00:00Z"}
]}
"#;
    let weir = setup().start();
    ok(&weir, "POST", "/v1/import", backup);
    assert_eq!(export(&weir), backup);
}
