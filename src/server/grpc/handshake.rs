//! Opens a gRPC connection: its first bytes, TLS, and the preface of HTTP/2.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::server::Acceptor;
use crate::server::http2::{Http2Connection, Rejections};
use crate::server::protocol::{Expected, ProtocolCheck};
use crate::server::stream::{PEEKED_BYTES, Stream, Transport};
use crate::telemetry::Metrics;

/// The timeout for a peer's first byte, and again for the rest of the handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Handshake {
    tls: Option<Arc<Acceptor>>,
    protocol: ProtocolCheck,
    rejections: Arc<Rejections>,
}

impl Handshake {
    pub fn new(tls: Option<Arc<Acceptor>>, metrics: Arc<Metrics>) -> Self {
        Self { tls, protocol: ProtocolCheck::new("gRPC"), rejections: Rejections::new(metrics) }
    }

    pub async fn open(&self, mut stream: Stream) -> Option<Http2Connection> {
        let Ok(first_bytes) = timeout(HANDSHAKE_TIMEOUT, stream.peek()).await else {
            tracing::debug!("closed a connection that sent nothing");
            return None;
        };
        let opening = async {
            let transport = self.secure(stream, &first_bytes).await?;
            Http2Connection::open(transport, Arc::clone(&self.rejections)).await
        };
        timeout(HANDSHAKE_TIMEOUT, opening).await.ok().flatten()
    }

    async fn secure(&self, stream: Stream, first_bytes: &[u8]) -> Option<Box<dyn Transport>> {
        let Some(tls) = &self.tls else {
            self.expect(Expected::Grpc, first_bytes)?;
            return Some(Box::new(stream));
        };
        self.expect(Expected::GrpcOverTls, first_bytes)?;
        let mut stream = tls.accept(stream).await?;
        let mut first_bytes = [0; PEEKED_BYTES];
        Pin::new(&mut stream).peek(&mut first_bytes).await.ok()?;
        self.expect(Expected::Grpc, &first_bytes)?;
        Some(Box::new(stream))
    }

    fn expect(&self, expected: Expected, first_bytes: &[u8]) -> Option<()> {
        let passes = self.protocol.passes(expected, first_bytes);
        if !passes {
            self.rejections.count_connection();
        }
        passes.then_some(())
    }
}
