//! Bounds the memory of gRPC calls that have begun and not finished arriving.
//!
//! Health's messages are gathered here too. tonic would allocate a message's declared length as soon as it had read it,
//! and then wait for the rest without a deadline.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use tonic::Status;

use crate::server::body::{BodyError, BodyReader, MemoryBudget, Reservation};
use crate::server::http2::Incoming;

/// The memory of all calls whose message is still arriving.
const MAX_BYTES_OF_CALLS: usize = 64 << 20;
/// The memory of all health watches and reflection streams. They have their own bound, since they stay open.
const MAX_BYTES_OF_STREAMS: usize = 64 << 20;
/// What a waiting call holds besides its headers and its message: its future, and its stream in h2.
const CALL_OVERHEAD: usize = 8 << 10;
/// The same for an open stream, which also has tonic's two buffers.
const STREAM_OVERHEAD: usize = 32 << 10;
/// What one header takes besides its text.
const HEADER_OVERHEAD: usize = 128;
/// The longest wait for a message, whatever the call's deadline.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// A message begins with a flag and a length of four bytes.
pub const PREFIX_BYTES: usize = 5;

/// The memory budgets of unfinished calls and open streams. All gRPC threads share one.
pub struct Unfinished {
    calls: MemoryBudget,
    streams: MemoryBudget,
}

impl Default for Unfinished {
    fn default() -> Self {
        Self {
            calls: MemoryBudget::new("gRPC", MAX_BYTES_OF_CALLS),
            streams: MemoryBudget::new("gRPC health and reflection", MAX_BYTES_OF_STREAMS),
        }
    }
}

impl Unfinished {
    /// The body of a call that has one message.
    pub async fn gather(
        &self,
        headers: &HeaderMap,
        body: Incoming,
        max_message_bytes: usize,
        timeout: Option<Duration>,
    ) -> Result<Bytes, BodyError> {
        let reader = BodyReader {
            budget: &self.calls,
            max_bytes: PREFIX_BYTES + max_message_bytes,
            timeout: timeout.map_or(MAX_WAIT, |timeout| timeout.min(MAX_WAIT)),
            declared_length,
        };
        reader.read(body, || CALL_OVERHEAD + header_bytes(headers)).await
    }

    /// Counts a stream against the bound until the reservation is dropped.
    pub fn open_stream(&self, headers: &HeaderMap) -> Result<Reservation, BodyError> {
        let mut reservation = Reservation::default();
        self.streams.reserve(&mut reservation, STREAM_OVERHEAD + header_bytes(headers))?;
        Ok(reservation)
    }
}

/// The answer to a call whose message was not gathered.
pub fn error_status(error: &BodyError) -> Status {
    let status = match error {
        BodyError::TooLarge(_) => Status::out_of_range,
        BodyError::TimedOut(_) => Status::deadline_exceeded,
        BodyError::NoMemory => Status::resource_exhausted,
        BodyError::Broken(_) => Status::cancelled,
    };
    status(error.to_string())
}

fn declared_length(received: &[u8]) -> usize {
    let Some(&[_, length @ ..]) = received.first_chunk::<PREFIX_BYTES>() else { return 0 };
    (u32::from_be_bytes(length) as usize).saturating_add(PREFIX_BYTES)
}

fn header_bytes(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len() + HEADER_OVERHEAD).sum()
}
