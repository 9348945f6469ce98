//! Health and reflection, which tonic serves.

use std::future::poll_fn;
use std::io::Cursor;
use std::sync::Arc;

use h2::{Reason, SendStream};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body as _, Frame};
use tonic::body::Body;
use tonic::service::Routes;
use tower::Service;

use super::unfinished::{Unfinished, error_status};
use crate::proto;
use crate::server::body::{BodyError, Reservation};
use crate::server::http2::{Incoming, Responder};
use crate::server::{Health, rls};

const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";
const HEALTH_WATCH: &str = "/grpc.health.v1.Health/Watch";
/// The largest request to health or reflection, each of which only names a service or a file.
const MAX_MESSAGE_BYTES: usize = 4 << 10;

#[derive(Clone)]
pub struct OtherServices {
    routes: Routes,
    unfinished: Arc<Unfinished>,
}

impl OtherServices {
    pub fn new(
        health: &Health,
        unfinished: Arc<Unfinished>,
    ) -> Result<Self, tonic_reflection::server::Error> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let routes = Routes::new(health.grpc_service())
            .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(reflection().build_v1alpha()?.max_decoding_message_size(MAX_MESSAGE_BYTES));
        Ok(Self { routes: routes.prepare(), unfinished })
    }

    pub async fn serve(&self, request: Request<Incoming>, mut responder: Responder) {
        let mut reservation = None;
        let response = tokio::select! {
            biased;
            response = self.call(request, &mut reservation) => response,
            _ = poll_fn(|context| responder.poll_reset(context)) => return,
        };
        let (head, body) = response.unwrap_or_else(|error| error_status(&error).into_http()).into_parts();
        let is_whole = body.is_end_stream();
        if let Ok(stream) = responder.send_response(Response::from_parts(head, ()), is_whole)
            && !is_whole
        {
            let _ = send_body(body, stream).await;
        }
    }

    /// A call that stays open leaves its memory in `reservation`. A health check needs none if it arrives whole.
    async fn call(
        &self,
        request: Request<Incoming>,
        reservation: &mut Option<Reservation>,
    ) -> Result<Response<Body>, BodyError> {
        let (head, body) = request.into_parts();
        if head.uri.path() != HEALTH_CHECK {
            *reservation = Some(self.unfinished.open_stream(&head.headers)?);
        }
        let body = if [HEALTH_CHECK, HEALTH_WATCH].contains(&head.uri.path()) {
            let timeout = head.headers.get("grpc-timeout").and_then(|it| rls::grpc_timeout(it.as_bytes()));
            Body::new(Full::new(
                self.unfinished.gather(&head.headers, body, MAX_MESSAGE_BYTES, timeout).await?,
            ))
        } else {
            Body::new(body)
        };
        // The services are always ready, so `poll_ready` is skipped.
        let Ok(response) = self.routes.clone().call(Request::from_parts(head, body)).await;
        Ok(response)
    }
}

/// Takes the next message only when the peer has room for the last, so that one which does not read costs no memory.
async fn send_body(mut body: Body, mut stream: SendStream<Cursor<Vec<u8>>>) -> Result<(), h2::Error> {
    loop {
        let frame = tokio::select! {
            biased;
            reset = poll_fn(|context| stream.poll_reset(context)) => return reset.map(drop),
            frame = body.frame() => frame,
        };
        // Dropping an unfinished stream resets it.
        let frame = frame.transpose().map_err(|_| Reason::INTERNAL_ERROR)?;
        match frame.map(Frame::into_data) {
            Some(Ok(data)) => {
                stream.reserve_capacity(data.len());
                while !data.is_empty() && stream.capacity() == 0 {
                    poll_fn(|context| stream.poll_capacity(context)).await.ok_or(Reason::CANCEL)??;
                }
                stream.send_data(Cursor::new(data.into()), false)?;
            }
            Some(Err(trailers)) => return stream.send_trailers(trailers.into_trailers().unwrap_or_default()),
            None => return stream.send_data(Cursor::default(), true),
        }
    }
}
