//! Counts and logs the calls and connections that h2 ends for a protocol error. h2 has no hook for the resets that it
//! sends by itself, so they are read from the frames that it writes.

use std::sync::Arc;

use super::frame::{GOAWAY, HEAD_BYTES, Head, RST_STREAM};
use crate::telemetry::Metrics;
use crate::throttle::Throttle;

#[derive(Clone, Copy)]
pub enum Rejection {
    /// RST_STREAM, with its error code.
    Call(u32),
    /// GOAWAY, with its error code.
    Connection(u32),
    /// The connection did not begin as HTTP/2 does.
    Preface,
}

/// Where all the connections of a listener report.
pub struct Rejections {
    metrics: Arc<Metrics>,
    call_warnings: Throttle,
    connection_warnings: Throttle,
}

impl Rejections {
    pub fn new(metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self {
            metrics,
            call_warnings: Throttle::default(),
            connection_warnings: Throttle::default(),
        })
    }

    /// Counts a connection that was closed with a warning of its own.
    pub fn count_connection(&self) {
        self.metrics.rejected_connections.inc();
    }

    pub fn record(&self, rejection: Rejection) {
        let Some(cause) = cause(rejection) else { return };
        let (counter, warnings, what) = match rejection {
            Rejection::Call(_) => (&self.metrics.rejected_calls, &self.call_warnings, "reset a call"),
            _ => (&self.metrics.rejected_connections, &self.connection_warnings, "ended a connection"),
        };
        counter.inc();
        if warnings.allows() {
            tracing::warn!(
                "HTTP/2 {what} on the gRPC port, and Envoy admits a request whose call fails: {cause}"
            );
        }
    }
}

/// What h2 means by each error code. `None` if it is no fault.
fn cause(rejection: Rejection) -> Option<&'static str> {
    use Rejection::{Call, Connection, Preface};
    Some(match rejection {
        Preface => "its first bytes are not HTTP/2; the port does not take the PROXY protocol, for one",
        // NO_ERROR and CANCEL end what Weir has seen. STREAM_CLOSED answers the later frames of a call that has ended.
        Call(0 | 5 | 8) | Connection(0) => return None,
        Call(1) => {
            "PROTOCOL_ERROR: its headers are too large, lack a valid :method, :scheme or :path, or have one that \
             HTTP/2 forbids, such as `connection`; check the initial_metadata of Envoy's grpc_service"
        }
        Connection(1 | 9) => "PROTOCOL_ERROR: a frame, or a header's name or value, is malformed",
        Call(3) | Connection(3) => "FLOW_CONTROL_ERROR: the peer did not keep to its window",
        Connection(6) => "FRAME_SIZE_ERROR: a frame is too large",
        Call(7) => "REFUSED_STREAM: too many calls are open on one connection",
        Connection(11) => {
            "ENHANCE_YOUR_CALM: the peer sent too many resets or frames, or far too large headers"
        }
        Call(_) | Connection(_) => "an error in h2 itself, or one that it does not explain",
    })
}

/// Follows the frames that h2 writes, however they are cut.
#[derive(Default)]
pub struct Outgoing {
    /// How many of the next bytes are of no interest.
    passing: usize,
    /// The start of a frame that a write cut short: at most its head and its error code.
    begun: Vec<u8>,
}

impl Outgoing {
    pub fn watch(&mut self, mut written: &[u8], rejections: &Rejections) {
        while !self.begun.is_empty()
            && let Some(&byte) = written.split_off_first()
        {
            self.begun.push(byte);
            if let Some(length) = inspect_frame(&self.begun, rejections) {
                self.passing = length.saturating_sub(self.begun.len());
                self.begun.clear();
            }
        }
        let mut end = self.passing;
        while let Some(frame @ [_, ..]) = written.get(end..) {
            let Some(length) = inspect_frame(frame, rejections) else {
                self.begun.extend(frame);
                break;
            };
            end += length;
        }
        self.passing = end.saturating_sub(written.len());
    }
}

/// Records the frame at the start of `bytes` if it is a rejection, and returns its length. `None` if it takes more
/// bytes to tell.
#[inline(always)]
fn inspect_frame(bytes: &[u8], rejections: &Rejections) -> Option<usize> {
    let (head, payload) = Head::read(bytes)?;
    let code_at = |offset| Some(u32::from_be_bytes(*payload.get(offset..)?.first_chunk()?));
    match head.kind {
        RST_STREAM => rejections.record(Rejection::Call(code_at(0)?)),
        GOAWAY => rejections.record(Rejection::Connection(code_at(4)?)),
        _ => {}
    }
    Some(HEAD_BYTES + head.length)
}
