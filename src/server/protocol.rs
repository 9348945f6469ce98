//! Warns of a peer that speaks the wrong protocol. Envoy admits a request whose call fails, so such a
//! mistake turns every limit off and shows nowhere else.

use std::time::Duration;

use crate::throttle::Throttle;

/// The time between two warnings of one kind. A port scanner that draws one must not hide a later mistake.
const WARNING_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Protocol {
    Http1,
    /// Envoy's call, from a cluster without HTTP/2.
    GrpcInHttp1,
    Http2,
    Tls,
}

impl Protocol {
    /// What a connection's first bytes show, if they show anything.
    fn of(first_bytes: &[u8]) -> Option<Self> {
        const METHODS: [&[u8]; 3] = [b"GET ", b"POST", b"HEAD"];
        match first_bytes {
            [b'P', b'R', b'I', b' ', ..] => Some(Self::Http2),
            // A handshake record of TLS 1.x.
            [0x16, 0x03, ..] => Some(Self::Tls),
            _ if first_bytes.starts_with(b"POST /envoy.service.ratelimit.") => Some(Self::GrpcInHttp1),
            _ => METHODS.iter().any(|method| first_bytes.starts_with(method)).then_some(Self::Http1),
        }
    }
}

/// What a listener expects its peers to speak next.
#[derive(Clone, Copy)]
pub enum Expected {
    Grpc,
    GrpcOverTls,
    Http1,
    Http1OverTls,
}

/// One listener's warnings.
pub struct ProtocolCheck {
    /// The listener's purpose, as in "the gRPC port".
    port: &'static str,
    /// One for each [`Protocol`].
    warnings: [Throttle; 4],
}

impl ProtocolCheck {
    pub fn new(port: &'static str) -> Self {
        Self { port, warnings: [(); 4].map(|()| Throttle::every(WARNING_INTERVAL)) }
    }

    /// Whether `first_bytes` may be what is expected. If not, the log says how to mend it.
    pub fn passes(&self, expected: Expected, first_bytes: &[u8]) -> bool {
        let Some(spoken) = Protocol::of(first_bytes) else { return true };
        let (what, fix) = match (expected, spoken) {
            (Expected::Grpc, Protocol::Http2)
            | (Expected::GrpcOverTls | Expected::Http1OverTls, Protocol::Tls)
            | (Expected::Http1, Protocol::Http1) => return true,
            (Expected::Grpc, Protocol::Http1 | Protocol::GrpcInHttp1) => (
                "HTTP/1",
                "give Envoy's cluster http2_protocol_options, and send HTTP probes and /json to PORT",
            ),
            (Expected::Grpc, Protocol::Tls) => {
                ("TLS", "set GRPC_SERVER_USE_TLS=true, or take the transport_socket off Envoy's cluster")
            }
            (Expected::GrpcOverTls, _) => {
                ("without TLS", "give Envoy's cluster a TLS transport_socket, or unset GRPC_SERVER_USE_TLS")
            }
            (Expected::Http1OverTls, _) if self.port == "HTTP" => {
                ("without TLS", "use https:// here, or unset WEIR_HTTP_TLS_CERT")
            }
            (Expected::Http1OverTls, _) => ("without TLS", "use https:// here, or unset WEIR_ADMIN_TLS_CERT"),
            (Expected::Http1, Protocol::Http2) => {
                ("HTTP/2 or gRPC", "point Envoy's cluster at the gRPC port, GRPC_PORT")
            }
            (Expected::Http1, Protocol::GrpcInHttp1) => (
                "gRPC in HTTP/1",
                "point Envoy's cluster at the gRPC port, GRPC_PORT, and give it http2_protocol_options",
            ),
            (Expected::Http1, Protocol::Tls) => {
                ("TLS", "use http:// here, and point Envoy's cluster at the gRPC port, GRPC_PORT")
            }
        };
        if self.warnings[spoken as usize].allows() {
            tracing::warn!("a peer speaks {what} to the {} port, so its calls fail: {fix}", self.port);
        }
        false
    }
}
