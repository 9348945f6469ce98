//! `POST /json`: ShouldRateLimit in proto3 JSON.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_TYPE, ORIGIN};
use http::{HeaderMap, HeaderValue, StatusCode};

use crate::limiter::{Limiter, Request};
use crate::response::{Header, ResponseSettings};
use crate::server::headers::header_map;
use crate::server::rls::{flag, json, to_message};

pub const PATH: &str = "/json";

/// Whether these bytes are the beginning of a call.
pub fn begins_call(bytes: &[u8]) -> bool {
    matches!(bytes.strip_prefix(b"POST /json"), Some([b' ' | b'?', ..]))
}

/// Who may call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonFrom {
    Anywhere,
    Loopback,
}

impl JsonFrom {
    /// Why a call is refused, if it is.
    pub fn refusal(self, is_from_this_host: bool, headers: &HeaderMap) -> Option<&'static str> {
        // A browser names its page's origin in every POST. This port serves no page, so each origin is another's.
        if headers.contains_key(ORIGIN) {
            return Some("pages of another origin may not use /json\n");
        }
        (self == Self::Loopback && !is_from_this_host)
            .then_some("/json takes calls only from loopback; call gRPC, or set WEIR_JSON_FROM=anywhere\n")
    }
}

/// Answers the calls of one thread.
pub struct JsonCalls {
    pub from: JsonFrom,
    pub limiter: Limiter,
    pub answers: Arc<ResponseSettings>,
}

impl JsonCalls {
    pub async fn answer(&self, query: &str, body: &[u8]) -> Response {
        let answer = self.check(query, body).await;
        answer.unwrap_or_else(|cause| (StatusCode::BAD_REQUEST, cause + "\n").into_response())
    }

    async fn check(&self, query: &str, body: &[u8]) -> Result<Response, String> {
        let read = |name: &str| {
            let value = url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name);
            flag(name, value.as_ref().map(|(_, value)| value.as_bytes()))
        };
        let (is_look, is_check) = (read("look")?, read("check")?);
        let request =
            Request { is_look, is_check, ..json::read_request(body).map_err(|error| error.to_string())? };
        let (request, outcome) =
            self.limiter.check_in_task(request).await.map_err(|error| error.to_string())?;

        let message = to_message(&self.answers, &request, &outcome);
        let mut response = Response::new(json::write_response(&message).into());
        if !outcome.admitted {
            *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
        }
        let headers = message.response_headers_to_add.iter();
        *response.headers_mut() = header_map(
            headers.map(|header| Header { name: &header.key, value: header.value.as_str().into() }),
        );
        // This replaces the content type of a problem document.
        response.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
        Ok(response)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_shuts_out_other_hosts() {
        let is_refused = |from: JsonFrom| {
            [true, false].map(|is_local| from.refusal(is_local, &HeaderMap::new()).is_some())
        };
        assert_eq!([JsonFrom::Anywhere, JsonFrom::Loopback].map(is_refused), [[false, false], [false, true]]);
    }
}
