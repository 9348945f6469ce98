//! What can be chosen about the xDS client: its server, its identity, and its pauses between attempts.

use std::time::Duration;

use http::HeaderMap;

use crate::dialer::GrpcTarget;
use crate::failure::Failure;
use crate::tls::ClientTls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A stream can be silent for days, so only probes show that the server's machine has gone.
const TCP_PROBE_INTERVAL: Duration = Duration::from_secs(10);
const TCP_PROBES: u32 = 3;
/// HTTP/2 pings detect a server that hangs. grpc-go drops a client that pings more often than every five minutes.
const PING_INTERVAL: Duration = Duration::from_secs(6 * 60);
/// The shortest pause, which keeps a setting of zero from making a busy loop.
const SHORTEST: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub struct XdsSettings {
    /// The server, as `host:port` or `unix:PATH`.
    pub target: String,
    pub tls: Option<ClientTls>,
    pub node_id: String,
    pub node_metadata: serde_json::Map<String, serde_json::Value>,
    /// Headers that are sent when a stream opens. The values may be secrets, and are marked as sensitive.
    pub headers: HeaderMap,
    pub max_message_bytes: usize,
    pub backoff: Backoff,
    /// The file or the folder of amendments.
    pub amendments: Option<std::path::PathBuf>,
}

impl XdsSettings {
    /// Fails for TLS files that cannot be used.
    pub(super) fn grpc_target(&self) -> Result<GrpcTarget, Failure> {
        let mut target = GrpcTarget::new(&self.target, self.tls.clone(), CONNECT_TIMEOUT)?;
        target.probe_tcp(TCP_PROBE_INTERVAL, TCP_PROBES);
        target.endpoint =
            target.endpoint.http2_keep_alive_interval(PING_INTERVAL).keep_alive_while_idle(true);
        Ok(target)
    }
}

#[derive(Clone, Debug)]
pub struct Backoff {
    pub connect_retry: Duration,
    pub initial: Duration,
    pub longest: Duration,
    /// The factor by which each pause is longer than the last. It is above 1.
    pub growth: f64,
    /// Shortens each pause by up to half, so that nodes which lost the server together come back apart.
    pub jitter: bool,
}

impl Backoff {
    pub(super) fn after_failed_connect(&self) -> Duration {
        self.with_jitter(self.connect_retry)
    }

    /// The pause after `unanswered` streams in a row have ended without a response.
    pub(super) fn after_stream(&self, unanswered: u32) -> Duration {
        let seconds = self.initial.max(SHORTEST).as_secs_f64() * self.growth.powf(unanswered.into());
        self.with_jitter(
            Duration::try_from_secs_f64(seconds).map_or(self.longest, |pause| pause.min(self.longest)),
        )
    }

    fn with_jitter(&self, pause: Duration) -> Duration {
        let share = if self.jitter { 1.0 - fastrand::f64() / 2.0 } else { 1.0 };
        pause.mul_f64(share).max(SHORTEST)
    }
}
