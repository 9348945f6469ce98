//! Redis Cluster, and a proxy over several shards.

use std::collections::BTreeSet;
use std::time::Instant;

use super::load::{Call, Load, clients, count};
use super::{ledger, log_lines};
use crate::support::cluster::Cluster;
use crate::support::grpc::Client;
use crate::support::in_parallel;
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::redis_proxy::RedisProxy;
use crate::support::weir::{Setup, Weir};

pub fn on_cluster(setup: Setup, cluster: &Cluster) -> Setup {
    setup.redis_at(&cluster.url()).env("REDIS_TYPE", "cluster")
}

pub fn bucket_keys(servers: &[Redis]) -> BTreeSet<Vec<u8>> {
    servers
        .iter()
        .flat_map(Redis::keys)
        .filter(|key| !key.ends_with(b"}") && !key.starts_with(b"w1{overrides}"))
        .collect()
}

/// Enough that each master has one.
fn domains() -> impl Iterator<Item = String> {
    (0..16).map(|number| format!("domain{number}"))
}

/// A domain that lives on `master`, and its slot.
fn domain_on(master: usize, cluster: &Cluster, client: &Client) -> (String, usize) {
    let locate = |domain: String| {
        let before = bucket_keys(&cluster.nodes);
        assert!(client.admits(&domain, &[&format!("counter=on{master}")]));
        let key = bucket_keys(&cluster.nodes).difference(&before).next().unwrap().clone();
        (cluster.first_owner(&key) == master).then(|| (domain, cluster.slot(&key)))
    };
    domains().find_map(locate).unwrap()
}

#[test]
fn a_slot_moves_and_a_master_dies_while_the_other_shards_are_served() {
    let mut cluster = Cluster::start();
    let with_rules = || domains().fold(Weir::setup(), |setup, name| setup.file(&name, ledger::rules(&name)));
    let weirs = [(); 2].map(|()| on_cluster(with_rules(), &cluster).start());
    let client = weirs[0].client();
    let [(doomed, _), (moving, slot), (steady, _)] =
        [0, 1, 2].map(|master| domain_on(master, &cluster, &client));
    let clients = clients(&weirs);
    let [doomed, moving, steady] = [doomed, moving, steady]
        .map(|domain| Load::start(&clients, move |number| ledger::request(&domain, number)));

    for (from, to) in [(1, 2), (2, 0), (0, 1)] {
        moving.wait_for(10, Call::is_admitted);
        cluster.move_slot(slot, from, to);
    }
    moving.wait_for(10, Call::is_admitted);
    let moved = Instant::now();

    cluster.nodes[0].kill();
    doomed.wait_for(20, Call::has_failed);
    // Through the moment at which the cluster gives the master up.
    wait_until("the cluster marks the master as failed", || {
        cluster.nodes[1].call(&["CLUSTER", "NODES"]).text().contains("master,fail ")
    });
    steady.wait_for(20, Call::is_admitted);
    let (moving, steady) = (moving.stop(), steady.stop());
    assert_eq!(count(&steady, Call::has_failed), 0);
    let after_the_moves = moving.iter().filter(|call| call.sent > moved);
    let failures: Vec<_> = after_the_moves.filter_map(|call| call.answer.as_ref().err()).collect();
    assert!(failures.is_empty(), "{failures:?}");
    assert_eq!(weirs.each_ref().map(|weir| log_lines(weir, "is unavailable")), [1, 1]);
    cluster.nodes[0].restart();
    doomed.wait_for(10, Call::is_admitted);
    drop(doomed);
    ledger::audit(&client, &steady);
    ledger::audit(&client, &moving);
}

const TENANTS: &str = "
domain: saas
shard_by: tenant
descriptors:
  - { key: tenant, rate_limit: { unit: year, requests_per_unit: 20 } }
  - { key: shared, rate_limit: { unit: year, requests_per_unit: 300 } }
";

fn tenants_spread_and_a_flood_costs_only_what_is_admitted(shards: &[Redis], on: impl Fn(Setup) -> Setup) {
    let weirs = [(); 2].map(|()| on(Weir::setup().rules(TENANTS)).start());
    let clients = clients(&weirs);
    let offer = |tenant: &str, each: usize| {
        let descriptors = ["shared=all", &format!("tenant={tenant}")];
        let admitted_by =
            |caller: usize| (0..each).filter(|_| clients[caller % 2].admits("saas", &descriptors)).count();
        in_parallel(8, admitted_by).into_iter().sum::<usize>()
    };
    assert_eq!(offer("flood", 50), 20);
    assert_eq!(clients[0].remaining("saas", "shared=all"), 280);
    let tags: BTreeSet<_> = bucket_keys(shards).iter().map(|key| key[..8].to_vec()).collect();
    assert_eq!(tags.len(), 2, "the two buckets are in different slots");

    // The shared limit is one count, whichever shard a tenant lives on.
    assert_eq!((0..40).map(|tenant| offer(&tenant.to_string(), 1)).sum::<usize>(), 280);
    assert!(shards.iter().all(|shard| shard.keys().len() > 2));
    assert_eq!(offer("late", 5), 0);
    assert_eq!(clients[0].remaining("saas", "tenant=late"), 20, "what was taken first was given back");
}

#[test]
fn shard_by_on_a_cluster() {
    let cluster = Cluster::start();
    tenants_spread_and_a_flood_costs_only_what_is_admitted(&cluster.nodes, |setup| {
        on_cluster(setup, &cluster)
    });

    let weir =
        on_cluster(Weir::setup().rules(TENANTS).file("whole", ledger::rules("whole")), &cluster).start();
    weir.process.wait_for_log("shard_by");
    let warnings: Vec<_> =
        weir.process.log().lines().filter(|line| line.contains("shard_by")).map(str::to_owned).collect();
    assert!(
        matches!(&warnings[..], [only] if only.contains("whole") && !only.contains("saas")),
        "{warnings:?}"
    );
}

#[test]
fn shard_by_through_a_proxy() {
    let proxy = RedisProxy::start();
    tenants_spread_and_a_flood_costs_only_what_is_admitted(&proxy.shards, |setup| {
        setup.redis_at(&proxy.address())
    });
}
