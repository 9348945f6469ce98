//! The export against the buckets, after many clients have raced on two nodes of which one is killed.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::{DOMAIN, costing, usage_despite};
use crate::support::cluster::Cluster;
use crate::support::grpc::{Client, Code, request_of};
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::weir::{Setup, Weir};
use crate::support::{in_parallel, unix_seconds};

const CLIENTS: usize = 5000;
const WINDOW: u64 = 3;
const YEARLY: u64 = 1_000_000;
/// Every request charges both limits alike, so the windows of `short` add up to the bucket of `long`.
const RULES: &str = "domain: saas
SHARD_BY
descriptors:
  - key: org
    rate_limit: { name: short, unit: second, unit_multiplier: 3, requests_per_unit: 4, metered: true }
    descriptors:
      - { key: total, rate_limit: { name: long, unit: year, requests_per_unit: 1000000, metered: true } }
";

/// For each client, the costs that were admitted and those whose calls failed.
#[derive(Default)]
struct Tally {
    admitted: AtomicUsize,
    unknown: AtomicUsize,
}

/// Neighbouring calls are for the same client and on different nodes, and some of them do not fit together.
fn race(nodes: [Client; 2], kill_second_node: impl FnOnce()) -> Vec<Tally> {
    let tallies = Vec::from_iter((0..CLIENTS).map(|_| Tally::default()));
    let (calls, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    let call = |node: usize, client: usize, cost: usize| {
        let descriptors = [format!("org={client}"), format!("org={client},total=t")];
        let answer =
            nodes[node].send(request_of(DOMAIN, descriptors.map(|text| costing(&text, cost as u64))));
        match answer.as_ref().map(|answer| answer.overall_code()) {
            Ok(Code::Ok) => tallies[client].admitted.fetch_add(cost, Relaxed),
            Ok(_) => 0,
            Err(_) => tallies[client].unknown.fetch_add(cost, Relaxed),
        };
        answer.is_ok()
    };
    let caller = |_| {
        let mut live_nodes = 2;
        while !is_over.load(Relaxed) {
            let number = calls.fetch_add(1, Relaxed);
            let (client, cost) = (number / 2 % CLIENTS, 1 + number % 3);
            if !call(number % live_nodes, client, cost) {
                live_nodes = 1;
                call(0, client, cost);
            }
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| in_parallel(32, caller));
        let first_window = unix_seconds() / WINDOW;
        let wait = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for quarter in 1..=4 {
                wait_until("more clients have called", || calls.load(Relaxed) > quarter * CLIENTS / 4);
            }
            kill_second_node();
            for quarter in 5..=8 {
                wait_until("more clients have called", || calls.load(Relaxed) > quarter * CLIENTS / 4);
            }
            wait_until("a window has ended", || unix_seconds() / WINDOW > first_window + 1);
        }));
        is_over.store(true, Relaxed);
        wait.unwrap();
    });
    tallies
}

/// What the buckets of `long` hold, by checks that cost nothing. On Cluster each descriptor is a step with its share of
/// the deadline, so a call has few.
fn charged(client: &Client) -> Vec<u64> {
    let read = |numbers: &[usize]| {
        let descriptors = numbers.iter().map(|number| costing(&format!("org={number},total=t"), 0));
        let statuses = client.send(request_of(DOMAIN, descriptors)).unwrap().statuses;
        statuses.into_iter().map(|status| YEARLY - u64::from(status.limit_remaining))
    };
    let numbers = Vec::from_iter(0..CLIENTS);
    let parts = Vec::from_iter(numbers.chunks(CLIENTS / 8));
    in_parallel(parts.len(), |part| Vec::from_iter(parts[part].chunks(5).flat_map(read))).concat()
}

fn the_export_equals_the_buckets(on: impl Fn(Setup) -> Setup, servers: &[Redis]) {
    let rules = RULES.replace("SHARD_BY", if servers.len() > 1 { "shard_by: org" } else { "" });
    let start = || on(Weir::setup().rules(&rules).patient()).start();
    let (survivor, mut victim) = (start(), start());
    let first_window = unix_seconds() / WINDOW;
    let tallies = race([survivor.client(), victim.client()], || victim.process.kill());

    let mut sums = BTreeMap::<String, u64>::new();
    let mut windows_used = 0;
    for window in first_window..=unix_seconds() / WINDOW {
        let at = jiff::Timestamp::from_second((window * WINDOW).cast_signed()).unwrap();
        let used = usage_despite("unclean_stop", &survivor, &format!("limit=short&at={at}"));
        windows_used += usize::from(!used.is_empty());
        for (descriptor, used) in used {
            assert!(used <= 4, "{descriptor} used {used}");
            *sums.entry(descriptor).or_default() += used;
        }
    }
    let totals = usage_despite("unclean_stop", &survivor, "limit=long");
    assert!(windows_used > 1);
    assert_eq!((sums.len(), totals.len()), (CLIENTS, CLIENTS));
    for (client, (charged, tally)) in charged(&survivor.client()).into_iter().zip(&tallies).enumerate() {
        let exported = [sums[&format!("org={client}")], totals[&format!("org={client},total=t")]];
        assert_eq!(exported, [charged; 2], "client {client}");
        let (admitted, unknown) = (tally.admitted.load(Relaxed), tally.unknown.load(Relaxed));
        assert!((admitted..=admitted + unknown).contains(&(charged as usize)), "client {client}");
    }
    assert!(tallies.iter().any(|tally| tally.unknown.load(Relaxed) > 0), "no call met the killed node");
}

#[test]
fn on_one_redis() {
    let redis = [Redis::start()];
    the_export_equals_the_buckets(|setup| setup.redis(&redis[0]), &redis);
}

#[test]
fn on_cluster_with_shard_by() {
    let cluster = Cluster::start();
    the_export_equals_the_buckets(
        |setup| setup.redis_at(&cluster.url()).env("REDIS_TYPE", "cluster"),
        &cluster.nodes,
    );
    assert!(cluster.nodes.iter().all(|node| node.call(&["DBSIZE"]).integer() > 1000));
}
