//! The connection to the xDS server.

use std::path::PathBuf;
use std::time::Duration;

use crate::dialer::GrpcTarget;
use crate::failure::Failure;
use crate::tls::{ClientTls, Identity, SettingNames};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A stream can be silent for days, so only probes show that the server's machine has gone.
const TCP_PROBE_INTERVAL: Duration = Duration::from_secs(10);
const TCP_PROBES: u32 = 3;
/// HTTP/2 pings detect a server that hangs. grpc-go drops a client that pings more often than every five minutes.
const PING_INTERVAL: Duration = Duration::from_secs(6 * 60);

#[derive(Clone, Debug)]
pub struct Server {
    /// `host:port` or `unix:PATH`.
    pub target: String,
    pub tls: Option<TlsFiles>,
}

#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// Trusted beside the system's authorities.
    pub authority: Option<PathBuf>,
    pub identity: Option<Identity>,
    /// The name to expect in the server's certificate, if not its host's.
    pub server_name: Option<String>,
}

impl Server {
    /// Fails for TLS files that cannot be used.
    pub(super) fn grpc_target(&self) -> Result<GrpcTarget, Failure> {
        let tls = self.tls.clone().map(|TlsFiles { authority, identity, server_name }| ClientTls {
            authority,
            trusts_system: true,
            identity,
            server_name,
            checks_name: true,
            settings: SettingNames {
                authority: "CONFIG_GRPC_XDS_SERVER_TLS_CACERT",
                server_name: "CONFIG_GRPC_XDS_SERVER_TLS_SAN",
            },
        });
        let mut target = GrpcTarget::new(&self.target, tls, CONNECT_TIMEOUT)?;
        target.probe_tcp(TCP_PROBE_INTERVAL, TCP_PROBES);
        target.endpoint =
            target.endpoint.http2_keep_alive_interval(PING_INTERVAL).keep_alive_while_idle(true);
        Ok(target)
    }
}
