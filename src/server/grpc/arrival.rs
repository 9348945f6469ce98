//! Drops the calls that nobody waits for any more, before any work is done on them.
//!
//! After a stall, a thread finds a backlog of calls that Envoy has already reset. Serving those first
//! would make the live ones behind them late too, and so on for as long as the overload lasts.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use http::{HeaderMap, HeaderName};
use tokio::time::Instant;
use tonic::Status;

use crate::server::rls::grpc_timeout;
use crate::telemetry::Metrics;

/// The header's name, parsed once. A name given as text would be parsed for each call.
static GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

/// When a call was read from its connection, and how long its caller waits.
#[derive(Clone, Copy)]
pub struct Arrival {
    at: Instant,
    pub timeout: Option<Duration>,
}

impl Arrival {
    pub fn now(headers: &HeaderMap) -> Self {
        let timeout = headers.get(&GRPC_TIMEOUT).and_then(|value| grpc_timeout(value.as_bytes()));
        Self { at: Instant::now(), timeout }
    }

    /// The time that is left to answer the call, or an error if there is none. If the call has been reset,
    /// hyper drops this future.
    pub async fn time_left(self, metrics: &Metrics) -> Result<Option<Duration>, Status> {
        let unless_served = CountAsAbandoned(metrics);
        let_hyper_look_for_a_reset().await;
        let left = self.timeout.map(|timeout| timeout.saturating_sub(self.at.elapsed()));
        if left == Some(Duration::ZERO) {
            return Err(Status::deadline_exceeded("the call's deadline passed while it waited in Weir"));
        }
        std::mem::forget(unless_served);
        Ok(left)
    }
}

/// hyper checks whether a stream was reset only when its handler is pending, so this is pending once.
/// `tokio::task::yield_now` would also make the thread poll its sockets.
async fn let_hyper_look_for_a_reset() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

struct CountAsAbandoned<'a>(&'a Metrics);

impl Drop for CountAsAbandoned<'_> {
    fn drop(&mut self) {
        self.0.abandoned_calls.inc();
    }
}
