//! What the HTTP port and the debug port serve.

use std::sync::Arc;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use bytes::Bytes;
use http::StatusCode;
use http::header::CONTENT_TYPE;

use crate::limiter::{Engine, Request};
use crate::proto::envoy::service::ratelimit::v3::rate_limit_response::Code as Verdict;
use crate::response::Header;
use crate::server::headers::header_map;
use crate::server::rls::{Rls, flag, from_message};
use crate::server::{Health, proto_json};
use crate::telemetry::Metrics;

const DEBUG_INDEX: &str = "/rlconfig: the rules in force\n/stats: the counters\n";

pub fn service_routes(rls: Rls, health: Arc<Health>) -> Router {
    let verdict = |problem: Option<&'static str>, failure| {
        problem.map_or((StatusCode::OK, "OK"), |text| (failure, text))
    };
    let for_readiness = Arc::clone(&health);
    Router::new()
        .route("/healthcheck", any(async move || verdict(health.fault(), StatusCode::INTERNAL_SERVER_ERROR)))
        .route("/ready", any(async move || verdict(for_readiness.unready(), StatusCode::SERVICE_UNAVAILABLE)))
        .route("/json", post(answer_json).with_state(rls))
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

/// `POST /json`: ShouldRateLimit in proto3 JSON.
async fn answer_json(State(rls): State<Rls>, RawQuery(query): RawQuery, body: Bytes) -> Response {
    let read = |name: &str| {
        let mut parameters = url::form_urlencoded::parse(query.as_deref().unwrap_or_default().as_bytes());
        flag(name, parameters.find(|(key, _)| key == name).as_ref().map(|(_, value)| value.as_bytes()))
    };
    let (is_look, is_check) = match read("look").and_then(|is_look| Ok((is_look, read("check")?))) {
        Ok(flags) => flags,
        Err(error) => return (StatusCode::BAD_REQUEST, format!("{error}\n")).into_response(),
    };
    let request = match proto_json::read_request(&body) {
        Ok(request) => request,
        Err(error) => return (StatusCode::BAD_REQUEST, format!("{error}\n")).into_response(),
    };
    let response = match rls.answer(&Request { is_look, is_check, ..from_message(request) }).await {
        Ok(response) => response,
        Err(status) => return (StatusCode::BAD_REQUEST, format!("{}\n", status.message())).into_response(),
    };
    let status = match response.overall_code() {
        Verdict::Ok => StatusCode::OK,
        Verdict::OverLimit => StatusCode::TOO_MANY_REQUESTS,
        Verdict::Unknown => StatusCode::INTERNAL_SERVER_ERROR,
    };
    let headers = response.response_headers_to_add.iter().cloned();
    let headers = header_map(headers.map(|header| Header { name: header.key, value: header.value }));
    match proto_json::write_response(&response) {
        // The content type comes last, and replaces that of a problem document.
        Ok(text) => (status, headers, [(CONTENT_TYPE, "application/json")], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")).into_response(),
    }
}
