mod collections;
mod storage;
mod tables;

use std::sync::Arc;

use super::{NodeId, SharedState};
use crate::clock::Clock;
use crate::store::redis::{ClockSource, Deployment, Endpoint, Pool, ServerConfig, Topology};
use crate::testing::redis::Redis;

/// A new node's state, under the key prefix `p:`. `clock` is the node's own.
pub async fn state_on(redis: &Redis, source: ClockSource, clock: &Clock) -> SharedState {
    let address = Endpoint::parse_tcp(&redis.address()).unwrap();
    let patience = crate::testing::process::PATIENCE;
    let config = ServerConfig {
        clock: source,
        stall_timeout: patience,
        ..ServerConfig::new(Topology::Single(address))
    };
    let pool = Pool::connect(&Deployment::new(config, Arc::default())).await.unwrap();
    SharedState::in_redis(NodeId::default(), clock.clone(), pool, "p:")
}
