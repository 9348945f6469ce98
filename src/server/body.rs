//! Reads a request's body within a size, a time, and a bound on the memory of all unfinished requests.
//!
//! Memory is taken as bytes arrive, never on the strength of a declared length. A body that is already
//! whole when it is first read, as nearly all are, does not touch the shared bound.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use crate::failure::Failure;
use crate::throttle::Throttle;

/// The memory that the unfinished requests of one listener may hold together.
pub struct MemoryBudget {
    /// One permit a byte.
    free: Arc<Semaphore>,
    listener: &'static str,
    warnings: Throttle,
}

/// Bytes of a budget, which return to it when this is dropped.
#[derive(Default)]
pub struct Reservation(Option<OwnedSemaphorePermit>);

impl MemoryBudget {
    pub fn new(listener: &'static str, bytes: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(bytes)), listener, warnings: Throttle::default() }
    }

    /// Grows the reservation to `bytes`.
    pub fn reserve(&self, reservation: &mut Reservation, bytes: usize) -> Result<(), BodyError> {
        let held = reservation.0.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let more = u32::try_from(bytes.saturating_sub(held)).unwrap_or(u32::MAX);
        let Ok(mut permit) = Arc::clone(&self.free).try_acquire_many_owned(more) else {
            if self.warnings.allows() {
                let listener = self.listener;
                tracing::warn!(
                    "unfinished {listener} requests hold all the memory allowed; refusing more of them"
                );
            }
            return Err(BodyError::NoMemory);
        };
        if let Some(earlier) = reservation.0.take() {
            permit.merge(earlier);
        }
        reservation.0 = Some(permit);
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is larger than {0} bytes")]
    TooLarge(usize),
    #[error("the body did not arrive within {0:?}")]
    TimedOut(Duration),
    #[error("too many unfinished requests are open")]
    NoMemory,
    #[error(transparent)]
    Broken(Failure),
}

pub struct BodyReader<'a> {
    pub budget: &'a MemoryBudget,
    pub max_bytes: usize,
    pub timeout: Duration,
    /// The length that a body's first bytes announce, or 0. A body that announces more than `max_bytes` is refused at
    /// once.
    pub declared_length: fn(&[u8]) -> usize,
}

impl BodyReader<'_> {
    /// The whole body. `overhead` gives the memory that the request holds besides, while it waits.
    pub async fn read<B>(&self, mut body: B, overhead: impl Fn() -> usize) -> Result<Bytes, BodyError>
    where
        B: Body<Data = Bytes, Error: Into<Failure>> + Unpin,
    {
        let mut received = Vec::new();
        let mut reservation = Reservation::default();
        let mut deadline = None;
        loop {
            let frame = match body.frame().now_or_never() {
                Some(frame) => frame,
                None => {
                    self.budget.reserve(&mut reservation, overhead() + received.capacity())?;
                    let deadline = *deadline.get_or_insert_with(|| Instant::now() + self.timeout);
                    timeout_at(deadline, body.frame()).await.map_err(|_| BodyError::TimedOut(self.timeout))?
                }
            };
            let Some(frame) = frame else { break };
            let Ok(data) = frame.map_err(|error| BodyError::Broken(error.into()))?.into_data() else { break };
            if received.is_empty() && body.is_end_stream() {
                return self.check_size(&data).map(|()| data);
            }
            self.append(&mut received, &data);
            self.check_size(&received)?;
        }
        Ok(received.into())
    }

    fn check_size(&self, received: &[u8]) -> Result<(), BodyError> {
        let fits = received.len().max((self.declared_length)(received)) <= self.max_bytes;
        if fits { Ok(()) } else { Err(BodyError::TooLarge(self.max_bytes)) }
    }

    /// Copies the frame, since keeping it would keep the connection's whole read buffer.
    fn append(&self, received: &mut Vec<u8>, data: &[u8]) {
        let needed = received.len() + data.len();
        if needed > received.capacity() {
            let capacity = (2 * received.capacity()).min(self.max_bytes).max(needed);
            received.reserve_exact(capacity - received.len());
        }
        received.extend_from_slice(data);
    }
}

/// An HTTP request's whole body, or the status and the cause to refuse it with.
pub async fn read_whole(
    body: impl Body<Data = Bytes, Error: Into<Failure>> + Unpin,
    max_bytes: usize,
    timeout: Duration,
    budget: &MemoryBudget,
) -> Result<Bytes, (StatusCode, String)> {
    let reader = BodyReader { budget, max_bytes, timeout, declared_length: |_| 0 };
    // The headers need no budget: the bound on connections already bounds their sum.
    reader.read(body, || 0).await.map_err(|error| {
        let status = match error {
            BodyError::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            BodyError::TimedOut(_) => StatusCode::REQUEST_TIMEOUT,
            // A caller of `/json` may admit a request on a 5xx, but takes this for a refusal.
            BodyError::NoMemory => StatusCode::TOO_MANY_REQUESTS,
            BodyError::Broken(_) => StatusCode::BAD_REQUEST,
        };
        (status, error.to_string())
    })
}

/// The request with the result of [`read_whole`] for its body.
pub async fn read_body(
    request: Request<axum::body::Body>,
    max_bytes: usize,
    timeout: Duration,
    budget: &MemoryBudget,
) -> Result<Request<axum::body::Body>, (StatusCode, String)> {
    let (head, body) = request.into_parts();
    Ok(Request::from_parts(head, read_whole(body, max_bytes, timeout, budget).await?.into()))
}
