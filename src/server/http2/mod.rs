//! The server's end of an HTTP/2 connection: h2, with the bounds that suit Envoy and a wrapper around its socket.

mod frame;
mod hpack;
mod incoming;
pub mod needless;
mod outgoing;
mod socket;

use std::io::Cursor;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use h2::server::{Builder, Connection, SendResponse};
use http::Request;
use hyper::body::{Body, Frame};

pub use self::outgoing::Rejections;
use self::socket::Http2Socket;
use super::stream::Transport;

/// An Envoy worker puts all its calls on one connection, those that a leaky bucket holds included.
const MAX_STREAMS: u32 = 16_384;
/// Envoy resets every call that times out. After a stall they are all read at once, and h2's default
/// of 20 would take that for an attack and close the connection.
const MAX_RESETS: usize = 1 << 18;
/// Room for a backlog of calls, so that flow control adds no round trips to a stall.
const CONNECTION_WINDOW: u32 = 8 << 20;
/// Room for the largest request.
const STREAM_WINDOW: u32 = 1 << 20;
/// Envoy passes on trace headers that its own client chose, up to 60 KB by default. Past this limit
/// the call would fail, and the request be admitted.
const MAX_HEADER_BYTES: u32 = 256 << 10;

pub type Responder = SendResponse<Cursor<Vec<u8>>>;

pub struct Call {
    pub request: Request<Incoming>,
    pub responder: Responder,
}

/// Dropping it closes the socket. Its calls keep what they have received, and find themselves reset.
pub struct Http2Connection {
    h2: Connection<Http2Socket, Cursor<Vec<u8>>>,
    has_ended: Arc<AtomicBool>,
}

impl Http2Connection {
    pub async fn open(stream: Box<dyn Transport>, rejections: Arc<Rejections>) -> Option<Self> {
        let has_ended = Arc::<AtomicBool>::default();
        let handshake = Builder::new()
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_RESETS)
            .max_local_error_reset_streams(Some(MAX_RESETS))
            .initial_connection_window_size(CONNECTION_WINDOW)
            .initial_window_size(STREAM_WINDOW)
            .max_header_list_size(MAX_HEADER_BYTES)
            .handshake(Http2Socket::new(stream, rejections, Arc::clone(&has_ended)));
        Some(Self { h2: handshake.await.inspect_err(report).ok()?, has_ended })
    }

    /// Reads what has come, writes the answers that are queued, and gives the next call. `None` once the connection has
    /// ended and each of its calls has been given.
    #[inline]
    pub fn poll_call(&mut self, context: &mut Context<'_>) -> Poll<Option<Call>> {
        match self.h2.poll_accept(context) {
            Poll::Pending if !self.has_ended.load(Relaxed) => Poll::Pending,
            Poll::Ready(Some(Ok((request, responder)))) => {
                Poll::Ready(Some(Call { request: request.map(Incoming), responder }))
            }
            Poll::Ready(Some(Err(error))) => {
                report(&error);
                Poll::Ready(None)
            }
            Poll::Pending | Poll::Ready(None) => Poll::Ready(None),
        }
    }

    /// Tells the peer to begin no more calls. The connection ends after those that are open.
    pub fn wind_down(&mut self) {
        self.h2.graceful_shutdown();
    }
}

fn report(error: &h2::Error) {
    tracing::debug!(?error, "a connection ended badly");
}

/// A call's body. The peer may send more as soon as a part has been taken.
pub struct Incoming(RecvStream);

impl Body for Incoming {
    type Data = Bytes;
    type Error = h2::Error;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let Some(data) = ready!(self.0.poll_data(context)?) else { return Poll::Ready(None) };
        // This fails only for more than was received.
        let _ = self.0.flow_control().release_capacity(data.len());
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::*;

    /// h2's own client writes every string in the Huffman code, so this also proves the coded forms.
    #[tokio::test]
    async fn what_envoy_repeats_is_left_out_after_the_first_call_and_the_rest_stays() {
        let (near, far) = tokio::io::duplex(1 << 16);
        let opening = Http2Connection::open(Box::new(near), Rejections::new(Arc::default()));
        let (server, client) = tokio::join!(opening, h2::client::handshake(far));
        let (mut server, (mut client, connection)) = (server.unwrap(), client.unwrap());
        tokio::spawn(connection);

        let mut seen = Vec::new();
        let health = "/grpc.health.v1.Health/Check";
        for path in [needless::SHOULD_RATE_LIMIT; 3].into_iter().chain([health]) {
            let request = Request::post(format!("http://weir{path}")).header("grpc-timeout", "20m");
            let request =
                needless::NAMES.iter().fold(request, |request, name| request.header(name.0, "trailers"));
            let _open = client.send_request(request.body(()).unwrap(), false).unwrap();
            let Call { request, .. } = poll_fn(|context| server.poll_call(context)).await.unwrap();
            assert_eq!(request.headers()["grpc-timeout"], "20m");
            seen.push((request.uri().path().to_owned(), request.headers().len()));
        }
        let expected = [
            (needless::SHOULD_RATE_LIMIT, 6),
            (needless::SHORT_PATH, 1),
            (needless::SHORT_PATH, 1),
            (health, 1),
        ];
        assert_eq!(seen, expected.map(|(path, headers)| (path.to_owned(), headers)));
    }
}
