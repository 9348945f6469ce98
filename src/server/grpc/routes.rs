//! Sends each call to its service. ShouldRateLimit passes through no router and no middleware.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;

use bytes::{BufMut, BytesMut};
use futures_util::future::BoxFuture;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use prost::Message;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic::server::Grpc;
use tower::{Service, service_fn};

use super::arrival::Arrival;
use super::unfinished::{Unfinished, error_response};
use crate::server::Health;
use crate::server::body::BodyError;
use crate::server::rls::{MAX_REQUEST_BYTES, Rls, RlsCodec};
use crate::telemetry::Metrics;
use crate::{limiter, proto};

const SHOULD_RATE_LIMIT: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";
const HEALTH_WATCH: &str = "/grpc.health.v1.Health/Watch";
/// The largest request to health or reflection, each of which only names a service or a file.
const MAX_OTHER_MESSAGE_BYTES: usize = 4 << 10;

/// Health and reflection.
pub fn other_services(health: &Health) -> Result<tonic::service::Routes, tonic_reflection::server::Error> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(tonic::service::Routes::new(health.grpc_service())
        .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_OTHER_MESSAGE_BYTES))
        .add_service(reflection().build_v1alpha()?.max_decoding_message_size(MAX_OTHER_MESSAGE_BYTES))
        .prepare())
}

/// The services that a worker's calls go to. Each worker has its own, so that no reference count is shared between
/// threads.
pub struct Routes {
    rls: Rls,
    others: tonic::service::Routes,
    unfinished: Arc<Unfinished>,
    metrics: Arc<Metrics>,
}

impl Routes {
    pub fn new(
        rls: Rls,
        others: tonic::service::Routes,
        unfinished: Arc<Unfinished>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        Arc::new(Self { rls, others, unfinished, metrics })
    }

    /// Routes one call. The services are always ready, so `poll_ready` is skipped. The future is boxed because hyper
    /// and tokio would copy its kilobytes nine times on the way into a task and out.
    pub fn call(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> BoxFuture<'static, Result<Response<Body>, Infallible>> {
        let arrival = Arrival::now(request.headers());
        if request.uri().path() != SHOULD_RATE_LIMIT {
            return Box::pin(async move {
                Ok(self.call_other(request, arrival).await.unwrap_or_else(|error| error_response(&error)))
            });
        }
        // The generated server would box the call three times, and take no codec but the default.
        Box::pin(async move {
            let request = match self.unfinished.gather(request, MAX_REQUEST_BYTES, arrival.timeout).await {
                Ok(request) => request,
                Err(BodyError::TooLarge(_) | BodyError::NoMemory) => return Ok(self.refuse_oversized()),
                Err(error) => return Ok(error_response(&error)),
            };
            let this = &*self;
            let serve = |call: tonic::Request<limiter::Request>| async move {
                let timeout = match call.get_ref().may_settle() {
                    true => arrival.timeout,
                    false => arrival.time_left(&this.metrics).await?,
                };
                this.rls.should_rate_limit(call, timeout).await
            };
            let mut grpc = Grpc::new(RlsCodec).max_decoding_message_size(MAX_REQUEST_BYTES);
            Ok(grpc.unary(service_fn(serve), request).await)
        })
    }

    /// Health and reflection. A health check needs no memory from any bound if it arrives whole.
    async fn call_other(
        &self,
        request: Request<Incoming>,
        arrival: Arrival,
    ) -> Result<Response<Body>, BodyError> {
        let path = request.uri().path();
        let has_one_message = path == HEALTH_CHECK || path == HEALTH_WATCH;
        let stream =
            (path != HEALTH_CHECK).then(|| self.unfinished.open_stream(request.headers())).transpose()?;
        let request = match has_one_message {
            true => self
                .unfinished
                .gather(request, MAX_OTHER_MESSAGE_BYTES, arrival.timeout)
                .await?
                .map(Body::new),
            false => request.map(Body::new),
        };
        let Ok(response) = self.others.clone().call(request).await;
        // The closure keeps the reservation for as long as the response's body lives.
        Ok(response.map(|body| {
            Body::new(body.map_frame(move |frame| {
                let _reserved = &stream;
                frame
            }))
        }))
    }

    /// Answers with a refusal and not an error. Envoy admits a request whose call fails, so a client must not be able
    /// to cause an error by a large request, or by using up the memory for unfinished calls.
    fn refuse_oversized(&self) -> Response<Body> {
        let message = self.rls.oversized().encode_to_vec();
        let mut framed = BytesMut::new();
        framed.put_u8(0);
        framed.put_u32(message.len() as u32);
        framed.put_slice(&message);
        let ok = HeaderMap::from_iter([(Status::GRPC_STATUS, HeaderValue::from_static("0"))]);
        let body = Full::new(framed.freeze()).with_trailers(ready(Some(Ok(ok))));
        let mut response = Response::new(Body::new(body));
        response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
        response
    }
}
