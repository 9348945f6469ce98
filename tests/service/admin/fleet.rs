//! Overrides across nodes, restarts and failures.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tempfile::TempDir;

use super::{RULES, backup, setup, slow};
use crate::support::cluster::Cluster;
use crate::support::envoy::Envoy;
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::redis_proxy::RedisProxy;
use crate::support::sentinel::Sentinels;
use crate::support::weir::{Setup, Weir};
use crate::support::{http, in_parallel};

const HASH: &str = "w1{overrides}";

fn nodes<const COUNT: usize>(redis: &Redis) -> [Weir; COUNT] {
    [(); COUNT].map(|()| setup().redis(redis).start())
}

fn wait_until_stored(redis: &Redis, client: &str) {
    let field = format!(r#"["test","user={client}"]"#);
    wait_until("Redis has the override", || redis.call(&["HEXISTS", HASH, &field]).integer() == 1);
}

#[test]
fn a_put_on_one_node_changes_what_envoy_gets_from_another_and_lasts() {
    let mut redis = Redis::start();
    let [writer, reader] = nodes(&redis);
    let envoy = Envoy::before(&reader);
    let status = || envoy.get("/", &[("x-user", "ann")]).status;
    assert_eq!([(); 3].map(|()| status()), [200, 200, 429]);

    writer.set_capacity("ann", 4);
    wait_until("Envoy admits the client", || status() == 200);

    let stored = || redis.call(&["DUMP", HASH]).bytes().to_vec();
    let before = stored();
    [&writer, &reader].iter().for_each(|node| node.set_capacity("ann", 4));
    assert_eq!(stored(), before);
    assert_eq!([(); 4].map(|()| status()), [200, 200, 200, 429]);

    reader.write_rules(&RULES.replace("unit: 2", "unit: 9"));
    wait_until("the rules reload", || reader.client().remaining("test", "user=bob") == 9);
    assert_eq!(status(), 429);

    drop((writer, reader));
    let restarted: [Weir; 2] = nodes(&redis);
    assert!(restarted.iter().all(|node| !node.client().admits("test", &["user=ann"])));
    redis.call(&["FLUSHALL"]);
    wait_until_stored(&redis, "ann");
    redis.restart();
    wait_until_stored(&redis, "ann");
    drop(restarted);
    assert_eq!(setup().redis(&redis).start().client().remaining("test", "user=ann"), 4);
}

#[test]
fn a_deleted_override_does_not_come_back_from_a_node_that_missed_it() {
    let redis = Redis::start();
    let [witness, absent] = nodes(&redis);
    ["ann", "bob"].iter().for_each(|client| absent.set_capacity(client, 4));
    absent.process.signal("STOP");
    assert_eq!(witness.admin("DELETE", "/v1/limits/ann", "").status, 204);
    witness.process.signal("STOP");
    redis.call(&["FLUSHALL"]);
    absent.process.signal("CONT");
    wait_until_stored(&redis, "ann");
    witness.process.signal("CONT");
    absent.wait_for_capacity("ann", None);
    for node in [witness, absent, setup().redis(&redis).start()] {
        assert_eq!(["ann", "bob"].map(|client| node.capacity(client)), [None, Some(4)]);
    }
}

#[test]
fn a_failover_to_a_stale_replica_loses_nothing() {
    let mut group = Sentinels::start();
    let on_sentinel =
        |group: &Sentinels| setup().redis_at(&group.url()).env("REDIS_TYPE", "sentinel").start();
    let node = on_sentinel(&group);
    node.set_capacity("deleted", 4);
    let (leader, replicas) = group.servers.split_first_mut().unwrap();
    for replica in &*replicas {
        wait_until_stored(replica, "deleted");
        // From now on it cannot log in to its leader.
        replica.call(&["CONFIG", "SET", "masteruser", "nobody", "masterauth", "wrong"]);
    }
    leader.call(&["CLIENT", "KILL", "TYPE", "replica"]);
    assert_eq!(node.admin("DELETE", "/v1/limits/deleted", "").status, 204);
    node.set_capacity("late", 5);
    assert_eq!(replicas[0].call(&["HEXISTS", HASH, r#"["test","user=late"]"#]).integer(), 0);
    leader.kill();

    wait_until_stored(&group.servers[group.new_leader(0)], "late");
    drop(node);
    let node = on_sentinel(&group);
    node.wait_for_capacity("late", Some(5));
    assert_eq!(node.capacity("deleted"), None);
}

#[test]
fn overrides_and_resets_work_on_a_cluster_and_through_redis_proxy() {
    let (cluster, proxy) = (Cluster::start(), RedisProxy::start());
    for (url, kind) in [(cluster.url(), "cluster"), (proxy.address(), "single")] {
        let [one, other] = [(); 2]
            .map(|()| setup().redis_at(&url).env("REDIS_TYPE", kind).env("CACHE_KEY_PREFIX", "p:").start());
        one.set_capacity("ann", 1);
        other.wait_for_capacity("ann", Some(1));
        let admits = || other.client().admits("test", &["user=ann"]);
        assert_eq!([admits(), admits()], [true, false]);
        one.admin_ok("DELETE", "/v1/buckets/ann", "");
        assert!(admits());
    }
}

#[test]
fn while_redis_is_down_writes_get_503_and_known_overrides_hold() {
    let mut redis = Redis::start();
    let [node] = nodes(&redis);
    node.set_capacity("ann", 5);
    redis.freeze();
    assert_eq!(node.admin("PUT", "/v1/limits/bob", &slow(1)).status, 503);
    redis.kill();
    for (method, path, body) in [
        ("PUT", "/v1/limits/ann", slow(1)),
        ("DELETE", "/v1/limits/ann", String::new()),
        ("DELETE", "/v1/buckets/ann", String::new()),
        ("POST", "/v1/import", backup(0..1, 1)),
    ] {
        assert_eq!(node.admin(method, path, &body).status, 503, "{method} {path}");
    }
    // The rule's `on_store_failure: local` has passed to the override.
    assert_eq!((0..9).filter(|_| node.client().admits("test", &["user=ann"])).count(), 5);
    assert_eq!(node.report("/v1/status")["store"]["healthy"], false);
    assert!(node.report("/v1/buckets/ann")["buckets"][0]["error"].is_string());

    let [newcomer] = nodes(&redis);
    assert_eq!(newcomer.admin("GET", "/v1/export", "").status, 503);
    redis.restart();
    newcomer.wait_for_capacity("ann", Some(5));
    assert_eq!(newcomer.capacity("bob"), None);
}

fn loses_nothing_to_kill_9(setup: impl Fn() -> Setup) {
    const WRITERS: usize = 4;
    let acknowledged = [(); WRITERS].map(|()| AtomicU32::new(0));
    for round in 1..=3 {
        let node = setup().start();
        let url = node.url("WEIR_ADMIN_PORT", "/v1/limits");
        in_parallel(WRITERS + 1, |writer| match acknowledged.get(writer) {
            Some(count) => {
                let put =
                    || http::send("PUT", &format!("{url}/{writer}-{}", count.load(Relaxed)), &[], &slow(7));
                while let Ok(answer) = put() {
                    assert_eq!(answer.status, 200);
                    count.fetch_add(1, Relaxed);
                }
            }
            None => {
                wait_until("writes are under way", || {
                    acknowledged.iter().all(|it| it.load(Relaxed) > 10 * round)
                });
                node.process.signal("KILL");
            }
        });
    }
    let export = setup().start().admin("GET", "/v1/export", "").body;
    for (writer, count) in acknowledged.iter().enumerate() {
        for number in 0..count.load(Relaxed) {
            assert!(export.contains(&format!(r#""user={writer}-{number}""#)), "{writer}-{number} is lost");
        }
    }
}

#[test]
fn kill_9_in_the_middle_of_writes_loses_nothing_that_was_acknowledged() {
    let (folder, redis) = (TempDir::new().unwrap(), Redis::start());
    loses_nothing_to_kill_9(|| setup().env("WEIR_STATE_FILE", folder.path().join("state").display()));
    loses_nothing_to_kill_9(|| setup().redis(&redis));
}

#[test]
fn nodes_that_write_at_once_end_with_the_same_overrides() {
    let redis = Redis::start();
    let nodes: [Weir; 3] = nodes(&redis);
    in_parallel(3, |node| {
        (0..30).for_each(|turn| nodes[node].set_capacity(&format!("c{}", turn % 5), 1 + turn + node as u32))
    });
    let exports = || nodes.each_ref().map(|node| node.report("/v1/export"));
    wait_until("they agree", || exports().windows(2).all(|pair| pair[0] == pair[1]));
    assert_eq!(exports()[0]["overrides"].as_array().unwrap().len(), 5);
}

/// In parts, so that no one request of a debug build outlasts the client's patience.
fn import(count: usize, writer: &Weir, reader: &Weir) {
    const PART: usize = 5000;
    for first in (0..count).step_by(PART) {
        assert_eq!(writer.admin_ok("POST", "/v1/import", &backup(first..first + PART, 9))["changed"], PART);
    }
    wait_until("the node has them all", || reader.report("/v1/status")["overrides"]["count"] == count);
}

#[test]
fn with_100_000_overrides_one_change_reads_only_itself() {
    let redis = Redis::start();
    let [writer, reader] = nodes(&redis);
    import(100_000, &writer, &reader);
    let sent = || redis.info("total_net_output_bytes").unwrap().parse::<u64>().unwrap();
    let (before, scans) = (sent(), redis.calls("hscan"));
    writer.set_capacity("c5", 3);
    reader.wait_for_capacity("c5", Some(3));
    // All of them come to 9 MB.
    assert!(sent() - before < 100_000);
    assert_eq!(redis.calls("hscan"), scans);
    assert_eq!(["user=c5", "user=c99999"].map(|text| reader.client().remaining("test", text)), [3, 9]);
}

#[test]
fn one_change_only_appends_to_a_large_state_file() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("state");
    let start = || setup().env("WEIR_STATE_FILE", path.display()).start();
    let node = start();
    import(10_000, &node, &node);
    let before = std::fs::read(&path).unwrap();
    node.set_capacity("c5", 3);
    assert!(std::fs::read(&path).unwrap().strip_prefix(&before[..]).unwrap().len() < 200);
    drop(node);
    let node = start();
    assert_eq!(["user=c5", "user=c9999"].map(|text| node.client().remaining("test", text)), [3, 9]);
}
