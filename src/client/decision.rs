//! Weir's answer, in no protobuf types.

use std::time::Duration;

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::Error;
use crate::proto::envoy::service::ratelimit::v3::RateLimitResponse;
use crate::proto::envoy::service::ratelimit::v3::rate_limit_response::Code;

/// What a [`Client`](super::Client) decides when Weir gives no verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFailure {
    /// Fail open, as Envoy does by default.
    #[default]
    Admit,
    /// Fail closed.
    Refuse,
}

/// Whether a request may go ahead, and what to tell its sender.
#[derive(Clone, Debug)]
#[must_use = "a request is limited only if its decision is obeyed"]
pub struct Decision {
    is_admitted: bool,
    remaining: Option<u64>,
    pub(super) headers: HeaderMap,
    /// The body of a refusal, if the domain asks for one.
    pub(super) body: Bytes,
    error: Option<Error>,
}

impl Decision {
    /// Whether the request may go ahead. If Weir gave no verdict, this follows [`OnFailure`].
    pub fn is_admitted(&self) -> bool {
        self.is_admitted
    }

    /// What is left of the tightest limit, or `None` if no limit applied.
    pub fn remaining(&self) -> Option<u64> {
        self.remaining
    }

    /// How long a refused request should wait, in whole seconds. It is `None` if waiting will not help.
    pub fn retry_after(&self) -> Option<Duration> {
        self.headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
    }

    /// The headers for the response, as the domain's `response` key chooses them. If it chooses nothing, a refusal has
    /// a `Retry-After` for the time at which its limits reset.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// Why Weir gave no verdict, if it gave none.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    pub(super) fn unlimited() -> Self {
        Self {
            is_admitted: true,
            remaining: None,
            headers: HeaderMap::new(),
            body: Bytes::new(),
            error: None,
        }
    }

    pub(super) fn failed(error: Error, on_failure: OnFailure) -> Self {
        Self { is_admitted: on_failure == OnFailure::Admit, error: Some(error), ..Self::unlimited() }
    }

    pub(super) fn answered(answer: RateLimitResponse) -> Self {
        let is_admitted = answer.overall_code() != Code::OverLimit;
        let mut headers = HeaderMap::new();
        for header in answer.response_headers_to_add {
            if let (Ok(name), Ok(value)) =
                (HeaderName::try_from(header.key), HeaderValue::try_from(header.value))
            {
                let _ = headers.try_append(name, value);
            }
        }
        if !is_admitted && headers.is_empty() {
            let refusing = answer.statuses.iter().filter(|status| status.code() == Code::OverLimit);
            let reset = refusing.filter_map(|status| Some(status.duration_until_reset?.seconds)).max();
            headers.extend(reset.map(|seconds| (RETRY_AFTER, seconds.max(1).into())));
        }
        let limited = answer.statuses.iter().filter(|status| status.current_limit.is_some());
        let remaining = limited.map(|status| status.limit_remaining.into()).min();
        Self { is_admitted, remaining, headers, body: answer.raw_body, error: None }
    }
}
