//! The listeners: gRPC for Envoy, and HTTP for other proxies, probes and people. Protobuf types stop here.

mod acceptor;
mod balance;
mod body;
pub mod forward_auth;
pub mod grpc;
mod headers;
mod health;
pub mod http;
pub mod http2;
mod lifetime;
mod listener;
mod protocol;
pub mod rls;
mod stream;
mod workers;

use std::time::Duration;

pub use acceptor::{Acceptor, TlsPort, TlsSettings};
pub use body::{MemoryBudget, read_body};
pub use health::{Health, HealthChecks};
pub use lifetime::Lifetime;
pub use listener::{Address, BindError, Listener};

#[derive(Clone, Debug)]
pub struct ServerSettings {
    pub grpc: grpc::GrpcSettings,
    pub http: Address,
    pub http_tls: Option<TlsSettings>,
    pub debug: Address,
    pub http_limits: http::HttpLimits,
    pub json_from: http::JsonFrom,
    pub forward_auth: forward_auth::ForwardAuthSettings,
    /// The health check fails while no domain is loaded.
    pub health_needs_rules: bool,
    /// The time from SIGTERM, when the health check begins to fail, until the drain.
    pub shutdown_delay: Duration,
    pub drain_timeout: Duration,
}
