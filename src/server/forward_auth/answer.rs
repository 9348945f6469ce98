//! The answers to a check. Traefik and Caddy pass each but a 200 to the client as it is.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, StatusCode};

use crate::response::{self, Header};
use crate::server::headers::header_map;

/// Carries the body of a refusal for nginx, which passes on only the headers of a check.
static PROBLEM: HeaderName = HeaderName::from_static("weir-problem");
/// nginx takes a check for failed if its headers pass `proxy_buffer_size`, which is 4 KiB by default.
const MAX_PROBLEM_HEADER_BYTES: usize = 2048;
/// It names no cause, since the client reads it. The log has the cause.
const UNAVAILABLE: &str =
    r#"{"title":"Service unavailable","status":503,"detail":"The limit cannot be checked at the moment"}"#;
const NO_RULES: &str =
    r#"{"title":"Not found","status":404,"detail":"The rate limit service has no rules for this check"}"#;

#[derive(Clone, Copy)]
pub enum Dialect {
    Plain,
    /// nginx's `auth_request` turns a 429 into a 500, and closes its connection after an answer with a body.
    Nginx,
}

pub fn admitted(headers: Vec<Header>) -> Response {
    header_map(headers).into_response()
}

pub fn refused(response::Response { headers, body, .. }: response::Response, dialect: Dialect) -> Response {
    let mut headers = header_map(headers);
    match dialect {
        Dialect::Plain => {
            (StatusCode::TOO_MANY_REQUESTS, headers, Body::from(body.into_owned())).into_response()
        }
        Dialect::Nginx => {
            headers.remove(CONTENT_TYPE);
            if (1..=MAX_PROBLEM_HEADER_BYTES).contains(&body.len())
                && let Ok(problem) = HeaderValue::try_from(&*body)
            {
                headers.insert(&PROBLEM, problem);
            }
            (StatusCode::FORBIDDEN, headers).into_response()
        }
    }
}

pub fn unavailable() -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, [(CONTENT_TYPE, "application/problem+json")], UNAVAILABLE)
        .into_response()
}

pub fn no_rules() -> Response {
    (StatusCode::NOT_FOUND, [(CONTENT_TYPE, "application/problem+json")], NO_RULES).into_response()
}
