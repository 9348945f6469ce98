//! The behaviours of fred that this module works around. If one of these fails after an upgrade,
//! its workaround may no longer be needed.

use fred::prelude::*;

use super::{Duration, eventually};
use crate::testing::redis::Redis;
use crate::testing::relay::Relay;

fn builder(port: u16) -> Builder {
    Builder::from_config(Config {
        server: ServerConfig::new_centralized("127.0.0.1", port),
        ..Config::default()
    })
}

async fn hangs(call: impl Future) -> bool {
    tokio::time::timeout(Duration::from_millis(600), call).await.is_err()
}

#[tokio::test]
async fn a_reconnect_policy_replays_a_command_that_already_ran() {
    let redis = Redis::start();
    let relay = Relay::before(redis.port());
    let client = builder(relay.port).set_policy(ReconnectPolicy::new_constant(0, 10)).build().unwrap();
    client.init().await.unwrap();
    relay.cut_after(b"INCR");
    assert_eq!(client.incr::<u64, _>("n").await, Ok(2));
}

#[tokio::test]
async fn a_command_given_after_the_connection_ended_is_never_answered() {
    let mut redis = Redis::start();
    let client = builder(redis.port()).build().unwrap();
    let router = client.init().await.unwrap();
    redis.kill();
    assert!(router.await.unwrap().is_err());
    assert!(hangs(client.incr::<u64, _>("n")).await);
}

#[tokio::test]
async fn traffic_keeps_the_unresponsive_timer_from_firing() {
    let redis = Redis::start();
    let mut builder = builder(redis.port());
    builder.with_connection_config(|config| {
        config.unresponsive.max_timeout = Some(Duration::from_secs(3));
        config.unresponsive.interval = Duration::from_millis(20);
    });
    let client = builder.build().unwrap();
    let router = client.init().await.unwrap();
    redis.freeze();
    for _ in 0..200 {
        let _ = tokio::time::timeout(Duration::from_millis(20), client.incr::<u64, _>("n")).await;
    }
    assert!(!router.is_finished());
    eventually("the timer fires once traffic stops", async || router.is_finished()).await;
}

#[test]
#[cfg(debug_assertions)]
#[should_panic(expected = "overflow")]
fn its_slot_map_overflows_when_the_first_slots_have_no_owner() {
    let node = Value::Array(vec!["127.0.0.1".into(), 1.into(), "id".into()]);
    let slots = Value::Array(vec![Value::Array(vec![100.into(), 16383.into(), node])]);
    fred::types::cluster::ClusterRouting::from_cluster_slots(slots, "127.0.0.1").unwrap().get_server(0);
}
