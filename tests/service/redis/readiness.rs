//! A new node gets no traffic until it has read all that operators have set.

use super::cluster::on_cluster;
use super::ready;
use crate::support::cluster::Cluster;
use crate::support::grpc::ServingStatus;
use crate::support::http;
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::relay::Relay;
use crate::support::weir::{self, Setup, Weir};

const RULES: &str = "domain: saas
client_key: org
descriptors:
  - key: org
    rate_limit: { name: monthly, unit: month, calendar: true, requests_per_unit: 2 }
plans:
  pro: { monthly: 50 }
";

fn setup() -> Setup {
    Weir::setup().rules(RULES).patient()
}

#[track_caller]
fn change(weir: &Weir, method: &str, path: &str, body: &str) {
    let answer = http::send(method, &weir.url("WEIR_ADMIN_PORT", path), &[], body).unwrap();
    assert_eq!(answer.status, 200, "{answer:?}");
}

fn health_command(weir: &Weir, flags: &[&str]) -> bool {
    let address = format!("127.0.0.1:{}", weir.port("PORT"));
    weir::command().args(["health", "--address", &address]).args(flags).output().unwrap().status.success()
}

/// What `/ready`, gRPC health and `weir health` say.
fn invites_traffic(weir: &Weir) -> [bool; 3] {
    let by_grpc = weir.client().health("").unwrap() == ServingStatus::Serving;
    [ready(weir) == 200, by_grpc, health_command(weir, &[])]
}

#[track_caller]
fn assert_alive_and_not_ready(weir: &Weir, cause: &str) {
    assert_eq!(invites_traffic(weir), [false; 3]);
    assert!(weir.healthcheck().status == 200 && health_command(weir, &["--live"]));
    let answer = http::get(&weir.url("PORT", "/ready"), &[]);
    assert!(answer.body.contains(cause), "{answer:?}");
    weir.process.wait_for_log(&format!("this node is not ready: {}", answer.body.trim()));
}

#[test]
fn a_node_that_starts_before_redis_is_ready_only_with_every_assignment() {
    const CLIENTS: usize = 30_000;
    let redis = Redis::start();
    let file =
        (0..CLIENTS).fold("client,plan\n".to_owned(), |file, number| file + &format!("c{number},pro\n"));
    change(&setup().redis(&redis).start(), "POST", "/v1/clients", &file);

    // The relay hangs up until it is led to Redis.
    let mut absent = Redis::start();
    absent.kill();
    let relay = Relay::before(absent.port());
    let setup = setup().rules(&RULES.replace("unit: 2", "unit: 2, on_store_failure: local"));
    let weir = setup.redis_at(&relay.address()).start();
    assert_alive_and_not_ready(&weir, "Redis has not answered");

    relay.lead_to(redis.port());
    wait_until("some probe invites traffic", || invites_traffic(&weir).contains(&true));
    let status = http::get(&weir.url("WEIR_ADMIN_PORT", "/v1/status"), &[]).json();
    assert_eq!(status["clients"]["count"], CLIENTS, "{status}");
    assert_eq!(weir.client().remaining("saas", "org=c29999"), 50);
    wait_until("every probe invites traffic", || invites_traffic(&weir) == [true; 3]);
}

#[test]
fn a_node_that_starts_while_the_master_of_the_blocks_is_down_is_not_ready_and_says_why() {
    let mut cluster = Cluster::start();
    let running = on_cluster(setup(), &cluster).start();
    change(&running, "PUT", "/v1/blocks/acme", "{}");
    let master = cluster.first_owner(b"{overrides}");
    cluster.nodes[master].call(&["SAVE"]);
    cluster.nodes[master].kill();

    let new = on_cluster(setup(), &cluster).start();
    assert_alive_and_not_ready(&new, "cannot be read, because a Redis master is unavailable");
    new.process.wait_for_log(&format!("Redis at {} is unavailable", cluster.nodes[master].address()));
    assert_eq!(invites_traffic(&running), [true; 3]);

    cluster.nodes[master].restart();
    wait_until("some probe invites traffic", || invites_traffic(&new).contains(&true));
    assert!(!new.client().admits("saas", &["org=acme"]));
}
