//! What the HTTP port and the debug port serve.

use std::sync::Arc;

use axum::Router;
use axum::routing::{any, get};
use http::StatusCode;
use http::header::ALLOW;

use super::json;
use crate::limiter::Engine;
use crate::server::Health;
use crate::telemetry::Metrics;

const DEBUG_INDEX: &str = "/rlconfig: the rules in force\n/stats: the counters\n";

/// The checks do not come here. A router would cost them a tenth more.
pub fn service_routes(health: Arc<Health>) -> Router {
    let verdict = |problem: Option<&'static str>, failure| {
        problem.map_or((StatusCode::OK, "OK"), |text| (failure, text))
    };
    let for_readiness = Arc::clone(&health);
    Router::new()
        .route("/healthcheck", any(async move || verdict(health.fault(), StatusCode::INTERNAL_SERVER_ERROR)))
        .route("/ready", any(async move || verdict(for_readiness.unready(), StatusCode::SERVICE_UNAVAILABLE)))
        .route(json::PATH, any(async || (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST")])))
}

pub fn debug_routes(engine: Arc<Engine>, metrics: Arc<Metrics>) -> Router {
    Router::new()
        .route("/", get(DEBUG_INDEX))
        .route("/rlconfig", get(move || page(move || engine.rules().dump())))
        .route("/stats", get(move || page(move || metrics.stats_page())))
}

/// Writes a page on a blocking task. With many rules that takes a while, and this thread also accepts the gRPC
/// connections.
async fn page(write: impl FnOnce() -> String + Send + 'static) -> Result<String, StatusCode> {
    tokio::task::spawn_blocking(write).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
