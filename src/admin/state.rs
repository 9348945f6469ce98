//! What the routes of the admin API share.

use std::sync::Arc;

use crate::adapt::Adapter;
use crate::fleet::Fleet;
use crate::limiter::Limiter;
use crate::overrides::Collections;
use crate::store::redis::Deployment;
use crate::telemetry::Metrics;

pub struct Admin {
    pub limiter: Limiter,
    pub metrics: Arc<Metrics>,
    pub collections: Collections,
    pub fleet: Arc<Fleet>,
    pub pools: Arc<Adapter>,
    /// The Redis deployments whose health `/v1/status` reports. The embedded store has none.
    pub deployments: Vec<Deployment>,
}
