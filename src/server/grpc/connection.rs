//! One gRPC connection, from its handshake to its end.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::routes::Routes;
use crate::server::Acceptor;
use crate::server::Lifetime;
use crate::server::http2::{Http2Socket, Rejections};
use crate::server::listener::{PEEKED_BYTES, Stream};
use crate::server::protocol::{Expected, ProtocolCheck};

/// The timeout for a peer's first byte, and again for the rest of a TLS handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// An Envoy worker puts all its calls on one connection, those that a leaky bucket holds included.
const MAX_STREAMS: u32 = 16_384;
/// Envoy resets every call that times out. After a stall they are all read at once, and h2's default
/// of 20 would take that for an attack and close the connection.
const MAX_RESETS: usize = 1 << 18;
/// Room for a backlog of calls, so that flow control adds no round trips to a stall.
const CONNECTION_WINDOW: u32 = 8 << 20;
/// Envoy passes on trace headers that its own client chose, up to 60 KB by default. Past this limit
/// the call would fail, and the request be admitted.
const MAX_HEADER_BYTES: u32 = 256 << 10;

/// What all the connections of a worker share.
pub struct Connections {
    pub routes: Arc<Routes>,
    pub tls: Option<Arc<Acceptor>>,
    pub protocol: Arc<ProtocolCheck>,
    pub rejections: Arc<Rejections>,
    pub lifetime: Lifetime,
    pub draining: CancellationToken,
}

impl Connections {
    pub async fn serve(&self, stream: Stream) {
        let Ok(first_bytes) = timeout(HANDSHAKE_TIMEOUT, stream.peek()).await else {
            return tracing::debug!("closed a connection that sent nothing");
        };
        let expected = if self.tls.is_some() { Expected::GrpcOverTls } else { Expected::Grpc };
        if self.passes(expected, &first_bytes) {
            match stream {
                Stream::Tcp(stream) => self.secure(stream).await,
                Stream::Unix(stream) => self.secure(stream).await,
            }
        }
    }

    fn passes(&self, expected: Expected, first_bytes: &[u8]) -> bool {
        let passes = self.protocol.passes(expected, first_bytes);
        if !passes {
            self.rejections.count_connection();
        }
        passes
    }

    async fn secure(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let Some(tls) = &self.tls else { return self.speak_http2(stream).await };
        let opening = async {
            let mut stream = tls.accept(stream).await?;
            let mut first_bytes = [0; PEEKED_BYTES];
            Pin::new(&mut stream).peek(&mut first_bytes).await.ok()?;
            self.passes(Expected::Grpc, &first_bytes).then_some(stream)
        };
        if let Ok(Some(stream)) = timeout(HANDSHAKE_TIMEOUT, opening).await {
            self.speak_http2(stream).await;
        }
    }

    async fn speak_http2(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let routes = Arc::clone(&self.routes);
        let connection = http2::Builder::new(TokioExecutor::new())
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_RESETS)
            .max_local_error_reset_streams(MAX_RESETS)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEADER_BYTES)
            .auto_date_header(false)
            .serve_connection(
                TokioIo::new(Http2Socket::new(stream, Arc::clone(&self.rejections))),
                service_fn(move |request| Arc::clone(&routes).call(request)),
            );
        self.lifetime.run(connection, http2::Connection::graceful_shutdown, &self.draining).await;
    }
}
