//! Errors as problem documents (RFC 9457).

use std::fmt::Display;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::StatusCode;
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::overrides::{InvalidField, WriteError};
use crate::server::http::Delay;
use crate::store::StoreError;

pub const PROBLEM_JSON: &str = "application/problem+json";

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    r#type: String,
    title: String,
    status: u16,
    pub detail: String,
    /// The field or the parameter that is wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    #[serde(skip)]
    delay: Option<Duration>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        Self {
            r#type: "about:blank".to_owned(),
            title: status.canonical_reason().unwrap_or_default().to_owned(),
            status: status.as_u16(),
            detail: detail.to_string(),
            field: None,
            delay: None,
        }
    }

    /// Has the listener wait this long before it sends the answer.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay: Some(delay), ..self }
    }

    pub fn not_found(detail: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    pub fn unknown_domain(name: &str) -> Self {
        Self::not_found(format!("the rules have no domain {name:?}"))
    }

    pub fn unavailable(detail: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
    }
}

impl From<InvalidField> for Problem {
    fn from(InvalidField { field, message }: InvalidField) -> Self {
        Self { field: Some(field), ..Self::new(StatusCode::BAD_REQUEST, message) }
    }
}

impl From<WriteError> for Problem {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Full { .. } | WriteError::CannotLast(_) => Self::new(StatusCode::CONFLICT, error),
            _ => {
                Self::unavailable(format!("the change is not confirmed, and is safe to send again: {error}"))
            }
        }
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        Self::unavailable(error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::SERVICE_UNAVAILABLE => Some([(RETRY_AFTER, "1")]),
            _ => None,
        };
        let delay = self.delay.map(|delay| Extension(Delay(delay)));
        (status, advice, delay, [(CONTENT_TYPE, PROBLEM_JSON)], Json(self)).into_response()
    }
}
