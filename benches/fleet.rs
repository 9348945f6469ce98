//! What the nodes' shared state costs Redis, with nine nodes, 1,000 busy rules and ever new clients. The limits are per
//! second and live in a second Redis, so that all work of the first is the fleet's.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a run fails by panicking")]

#[path = "../tests/support/mod.rs"]
pub mod support;

use std::thread::sleep;
use std::time::{Duration, Instant};

use weir_ratelimit::internals::{Counts, History, RefusedClient, history_in, id_of};

use self::support::redis::Redis;
use self::support::weir::Weir;
use self::support::{http, runtime, unix_seconds};

const NODES: usize = 9;
const RULES: usize = 1000;
const AUDIT_ENTRIES: usize = 5000;
const MEASURED: Duration = Duration::from_secs(20);
const HOUR: u64 = 3600;

/// What an open console asks for each second.
const CONSOLE: [&str; 6] = [
    "/v1/rules?scope=fleet",
    "/v1/refused?scope=fleet",
    "/v1/busiest?scope=fleet",
    "/v1/nodes",
    "/v1/history?since=2s",
    "/v1/audit",
];

fn main() {
    let (redis, buckets) = (Redis::start(), Redis::start());
    let empty = figure(&redis, "used_memory");
    runtime().block_on(async { fill_history(&history_in(&redis.address()).await.unwrap()).await });
    let nodes = [(); NODES].map(|()| {
        let setup = Weir::setup().rules(&rules()).redis(&redis).patient().env("LOG_LEVEL", "error");
        setup.env("REDIS_PERSECOND", true).env("REDIS_PERSECOND_URL", buckets.address()).start()
    });
    for number in 0..AUDIT_ENTRIES {
        let body = format!(r#"{{"rate": {}, "reason": "{}"}}"#, number + 1, "x".repeat(100));
        let url = nodes[0].url("WEIR_ADMIN_PORT", "/v1/domains/d/limits/route=r1,user=changed");
        assert_eq!(http::send("PUT", &url, &[], &body).unwrap().status, 200);
    }

    let alone = percent_of_a_core(&redis, &nodes, &[]);
    let watched = percent_of_a_core(&redis, &nodes, &CONSOLE);
    let megabytes = (figure(&redis, "used_memory") - empty) / 1e6;
    println!("Redis: {alone:.2}% of a core, {watched:.2}% with a console open, and {megabytes:.1} MB");
}

fn rules() -> String {
    let limit = "{ key: user, rate_limit: { unit: second, requests_per_unit: 1 } }";
    let rule = |number| format!("- {{ key: route, value: r{number}, descriptors: [{limit}] }}\n");
    format!("domain: d\ndescriptors:\n{}", (0..RULES).map(rule).collect::<String>())
}

fn figure(redis: &Redis, name: &str) -> f64 {
    redis.info(name).unwrap().parse().unwrap()
}

/// Writes a day of history, and its last hour in fine steps, at 1,000 admitted and 200 refused a second on each rule.
async fn fill_history(history: &History) {
    let ids: Vec<_> = (0..RULES).map(|number| id_of(&format!("d.route_r{number}.user"))).collect();
    let now = unix_seconds() / 60 * 60;
    let mut second = now - 24 * HOUR;
    while second < now {
        let step = if second < now - HOUR { 60 } else { 5 };
        let hits = Counts::from_array([1000 * step, 200 * step, 0, 0]);
        let client = |number| RefusedClient {
            rule: format!("d.route_r{number}.user"),
            descriptor: format!("route=r{number},user=client-{second}"),
            is_cut: false,
            counts: hits,
        };
        let rules = Vec::from_iter(ids.iter().map(|id| (*id, hits)));
        history.add(second, hits, &rules, &Vec::from_iter((0..20).map(client)));
        (1..step).filter(|_| step == 5).for_each(|offset| history.add(second + offset, hits, &[], &[]));
        history.flush(second + step, true).await.unwrap();
        second += step;
    }
}

/// Redis's processor time, with that of its sockets, while each second every rule of every node admits a new client
/// and then refuses it, and the first node is asked for `pages`.
fn percent_of_a_core(redis: &Redis, nodes: &[Weir], pages: &[&str]) -> f64 {
    let processor_seconds = || figure(redis, "used_cpu_user") + figure(redis, "used_cpu_sys");
    let clients = Vec::from_iter(nodes.iter().map(Weir::client));
    let (before, began) = (processor_seconds(), Instant::now());
    while began.elapsed() < MEASURED {
        let round = Instant::now();
        for client in &clients {
            let user = fastrand::u64(..);
            let descriptors = Vec::from_iter((0..RULES).map(|rule| format!("route=r{rule},user={user}")));
            for some in Vec::from_iter(descriptors.iter().map(String::as_str)).chunks(50) {
                (0..2).for_each(|_| drop(client.call("d", some)));
            }
        }
        for page in pages {
            assert_eq!(http::get(&nodes[0].url("WEIR_ADMIN_PORT", page), &[]).status, 200, "{page}");
        }
        sleep(Duration::from_secs(1).saturating_sub(round.elapsed()));
    }
    100.0 * (processor_seconds() - before) / began.elapsed().as_secs_f64()
}
