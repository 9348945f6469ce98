//! `ShouldRateLimit`: the adapter between Envoy's messages and the limiter.

mod codec;
mod decode;
mod encode;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use tonic::Status;
use tracing::Instrument;

pub use self::codec::RlsCodec;
#[cfg(any(test, feature = "internals"))]
pub use self::decode::read_request;
pub use self::decode::{flag, from_message, grpc_timeout};
use crate::limiter::{DescriptorStatus, Limiter, Outcome, Request, RequestError};
use crate::proto::envoy::service::ratelimit::v3::RateLimitResponse;
use crate::proto::{CHECK_METADATA, LOOK_METADATA, NEVER_FITS_METADATA};
use crate::response::ResponseSettings;
use crate::telemetry::traces;

/// Room for sixteen descriptors that each carry the largest header that Envoy takes by default.
pub const MAX_REQUEST_BYTES: usize = 1 << 20;

static LOOK: HeaderName = HeaderName::from_static(LOOK_METADATA);
static CHECK: HeaderName = HeaderName::from_static(CHECK_METADATA);

#[derive(Clone)]
pub struct Rls {
    limiter: Limiter,
    settings: Arc<ResponseSettings>,
}

impl Rls {
    pub fn new(limiter: Limiter, settings: Arc<ResponseSettings>) -> Self {
        Self { limiter, settings }
    }

    /// The answer to a message past `MAX_REQUEST_BYTES`.
    pub fn oversized(&self) -> RateLimitResponse {
        encode::to_message(&self.settings, &Request::default(), &self.limiter.check_unread())
    }

    pub async fn answer(&self, request: &Request) -> Result<RateLimitResponse, Status> {
        let outcome = self.limiter.check(request).await.map_err(error_status)?;
        Ok(encode::to_message(&self.settings, request, &outcome))
    }

    /// Answers one gRPC call. This is not an `async fn`, which would keep room for the headers in every open call.
    pub fn should_rate_limit(
        &self,
        call: tonic::Request<Request>,
        timeout: Option<Duration>,
    ) -> impl Future<Output = Result<tonic::Response<Vec<u8>>, Status>> {
        let (metadata, _, request) = call.into_parts();
        let headers = metadata.into_headers();
        let read = |name: &HeaderName| flag(name.as_str(), headers.get(name).map(HeaderValue::as_bytes));
        let flags = read(&LOOK).and_then(|is_look| Ok((is_look, read(&CHECK)?)));
        let (is_look, is_check) = flags.clone().unwrap_or_default();
        let request = Request { timeout, is_look, is_check, ..request };
        let span = traces::request_span(&headers);
        async move {
            flags.map_err(Status::invalid_argument)?;
            // The future is pinned first, so that `instrument` moves only a pointer.
            let outcome =
                pin!(self.limiter.check(&request)).instrument(span.clone()).await.map_err(error_status);
            if !span.is_none() {
                let verdict =
                    outcome.as_ref().map(|outcome| encode::verdict(!outcome.admitted).as_str_name());
                traces::record_outcome(&span, &request.domain, verdict.map_err(Status::message));
            }
            let outcome = outcome?;
            let mut response = tonic::Response::new(encode::to_bytes(&self.settings, &request, &outcome));
            if !outcome.admitted {
                for index in never_fitting(&request, &outcome) {
                    response.metadata_mut().append(NEVER_FITS_METADATA, index.into());
                }
            }
            Ok(response)
        }
    }
}

/// The positions of the descriptors for which no wait would help.
fn never_fitting(request: &Request, outcome: &Outcome) -> impl Iterator<Item = usize> {
    let never_fits =
        |status| matches!(status, DescriptorStatus::Limited(it) if it.refuses() && it.retry_in().is_none());
    outcome
        .statuses(request)
        .enumerate()
        .filter_map(move |(index, status)| never_fits(status).then_some(index))
}

fn error_status(error: RequestError) -> Status {
    match error {
        RequestError::NoDomain | RequestError::NoDescriptors => Status::invalid_argument(error.to_string()),
        RequestError::NoRules | RequestError::Store(_) => Status::unavailable(error.to_string()),
    }
}
