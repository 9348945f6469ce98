//! One gRPC call, from its headers to its answer. ShouldRateLimit is served here, with no router or middleware.

use std::future::poll_fn;
use std::io::Cursor;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use tokio::time::Instant;
use tonic::Status;
use tonic::metadata::{GRPC_CONTENT_TYPE, MetadataValue};
use tracing::Instrument;

use super::others::OtherServices;
use super::unfinished::{PREFIX_BYTES, Unfinished, error_status};
use crate::limiter::{DescriptorStatus, Limiter, Outcome, Request, RequestError};
use crate::proto::{CHECK_METADATA, LOOK_METADATA, NEVER_FITS_METADATA};
use crate::response::ResponseSettings;
use crate::server::body::BodyError;
use crate::server::http2::needless::{SHORT_PATH, SHOULD_RATE_LIMIT};
use crate::server::http2::{Call, Incoming, Responder};
use crate::server::rls;
use crate::telemetry::{Metrics, traces};

/// Room for sixteen descriptors that each carry the largest header that Envoy takes by default.
const MAX_REQUEST_BYTES: usize = 1 << 20;

/// What one worker needs to answer its calls.
pub struct Calls {
    pub limiter: Limiter,
    pub answers: Arc<ResponseSettings>,
    pub metrics: Arc<Metrics>,
    pub unfinished: Arc<Unfinished>,
    pub others: OtherServices,
}

/// What a call's headers say.
#[derive(Default)]
struct Options<'a> {
    timeout: Option<Duration>,
    look: Option<&'a [u8]>,
    check: Option<&'a [u8]>,
    compression: Option<&'a [u8]>,
}

impl<'a> Options<'a> {
    /// One pass over a call's few headers costs less than a search for each name.
    fn of(headers: &'a HeaderMap) -> Self {
        let mut options = Self::default();
        for (name, value) in headers {
            let value = value.as_bytes();
            match name.as_str() {
                "grpc-timeout" => options.timeout = rls::grpc_timeout(value),
                "grpc-encoding" if value != b"identity" => options.compression = Some(value),
                LOOK_METADATA => options.look = Some(value),
                CHECK_METADATA => options.check = Some(value),
                _ => {}
            }
        }
        options
    }
}

impl Calls {
    /// `arrived` is when the call was read from its connection.
    pub async fn serve(&self, Call { request, mut responder }: Call, arrived: Instant) {
        if !matches!(request.uri().path(), SHORT_PATH | SHOULD_RATE_LIMIT) {
            return Box::pin(self.others.serve(request, responder)).await;
        }
        let (http::request::Parts { headers, .. }, body) = request.into_parts();
        if let Err(status) = self.should_rate_limit(headers, body, &mut responder, arrived).await {
            let _ = responder.send_response(status.into_http(), true);
        }
    }

    async fn should_rate_limit(
        &self,
        headers: HeaderMap,
        body: Incoming,
        responder: &mut Responder,
        arrived: Instant,
    ) -> Result<(), Status> {
        let options = Options::of(&headers);
        let mut request =
            match self.unfinished.gather(&headers, body, MAX_REQUEST_BYTES, options.timeout).await {
                Ok(framed) => read_request(framed, &options)?,
                // Envoy admits a request whose call fails, so a client must not be able to cause an error by a large
                // request, or by using up the memory for unfinished calls.
                Err(BodyError::TooLarge(_) | BodyError::NoMemory) => {
                    let _ = self.send(responder, &Request::default(), &self.limiter.check_unread());
                    return Ok(());
                }
                Err(error) => return Err(error_status(&error)),
            };

        // After a stall, a thread finds a backlog of calls that Envoy has already reset. Serving those would make the
        // live ones behind them late too, and so on for as long as the overload lasts.
        let mut poll_gone = |context: &mut Context<'_>| responder.poll_reset(context).map(drop);
        if !request.may_settle() {
            if poll_fn(|context| Poll::Ready(poll_gone(context))).await.is_ready() {
                self.metrics.abandoned_calls.inc();
                return Ok(());
            }
            request.timeout = request.timeout.map(|timeout| timeout.saturating_sub(arrived.elapsed()));
            if request.timeout == Some(Duration::ZERO) {
                self.metrics.abandoned_calls.inc();
                return Err(Status::deadline_exceeded("the call's deadline passed while it waited in Weir"));
            }
        }

        let span = traces::request_span(&headers);
        drop(headers);
        // The future is pinned first, so that `instrument` moves only a pointer.
        let result = pin!(self.limiter.check_unless_gone(&request, poll_gone)).instrument(span.clone()).await;
        let Some(result) = result else { return Ok(()) };
        let result = result.map_err(request_error_status);
        if !span.is_none() {
            let verdict = result.as_ref().map(|outcome| rls::verdict(!outcome.admitted).as_str_name());
            traces::record_outcome(&span, &request.domain, verdict.map_err(Status::message));
        }
        let outcome = result?;
        if self.send(responder, &request, &outcome).is_err() {
            Box::pin(self.limiter.give_back(&request, &outcome)).await;
        }
        Ok(())
    }

    /// Queues the answer on the connection. It fails if the caller has gone.
    fn send(&self, responder: &mut Responder, request: &Request, outcome: &Outcome) -> Result<(), h2::Error> {
        let mut head = Response::new(());
        *head.headers_mut() = only_header(CONTENT_TYPE, GRPC_CONTENT_TYPE);
        if !outcome.admitted {
            for index in never_fitting(request, outcome) {
                head.headers_mut().append(NEVER_FITS_METADATA, index.into());
            }
        }
        let mut stream = responder.send_response(head, false)?;

        let mut framed = Vec::with_capacity(if outcome.admitted { 256 } else { 512 });
        framed.extend([0; PREFIX_BYTES]);
        rls::write_answer(&self.answers, request, outcome, &mut framed);
        let length = (framed.len() - PREFIX_BYTES) as u32;
        framed[1..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
        stream.send_data(Cursor::new(framed), false)?;
        stream.send_trailers(only_header(Status::GRPC_STATUS, const { HeaderValue::from_static("0") }))
    }
}

fn only_header(name: HeaderName, value: HeaderValue) -> HeaderMap {
    let mut headers = HeaderMap::with_capacity(1);
    headers.insert(name, value);
    headers
}

/// Reads the first message of a call's body.
fn read_request(framed: Bytes, options: &Options) -> Result<Request, Status> {
    if let Some(compression) = options.compression {
        let compression = compression.escape_ascii();
        let mut status =
            Status::unimplemented(format!("Weir does not take messages compressed with `{compression}`"));
        status.metadata_mut().insert("grpc-accept-encoding", MetadataValue::from_static("identity"));
        return Err(status);
    }
    let message = match framed.split_first_chunk::<PREFIX_BYTES>() {
        Some((&[0, length @ ..], rest)) => rest.get(..u32::from_be_bytes(length) as usize),
        Some(_) => {
            return Err(Status::internal("the message is marked as compressed, with no grpc-encoding"));
        }
        None => None,
    };
    let message = message.ok_or_else(|| Status::internal("the call ended without a whole message"))?;
    // A part of the connection's read buffer would keep all of it while the call is open. With a byte to spare, `Bytes`
    // is ready to be shared at once.
    let mut copy = Vec::with_capacity(message.len() + 1);
    copy.extend_from_slice(message);
    let request = rls::read_request(copy.into()).map_err(|error| Status::internal(error.to_string()))?;
    let flag = |name, value| rls::flag(name, value).map_err(Status::invalid_argument);
    let (is_look, is_check) = (flag(LOOK_METADATA, options.look)?, flag(CHECK_METADATA, options.check)?);
    Ok(Request { timeout: options.timeout, is_look, is_check, ..request })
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

fn request_error_status(error: RequestError) -> Status {
    match error {
        RequestError::NoDomain | RequestError::NoDescriptors => Status::invalid_argument(error.to_string()),
        RequestError::NoRules | RequestError::DomainNotLoaded | RequestError::Store(_) => {
            Status::unavailable(error.to_string())
        }
    }
}
