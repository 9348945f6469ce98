//! Opens the connections of Weir's HTTP and gRPC clients, with Weir's own TLS.

use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Uri;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::transport::{Channel, Endpoint};
use tower::{Service, ServiceExt};

use crate::failure::Failure;
use crate::tls::ClientTls;

/// A connection, with TLS or without.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Connection for Box<dyn Stream> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

/// A connector for hyper and tonic. It reads the TLS files for each connection, and so picks up rotated ones.
#[derive(Clone, Debug)]
pub struct Dialer {
    tcp: HttpConnector,
    tls: Option<ClientTls>,
    /// What the handshake offers by ALPN.
    protocol: &'static str,
    /// The time for the connection and the handshake together.
    timeout: Duration,
}

impl Dialer {
    pub fn new(tls: Option<ClientTls>, protocol: &'static str, timeout: Duration) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        Self { tcp, tls, protocol, timeout }
    }

    async fn dial(self, uri: Uri) -> Result<Box<dyn Stream>, Failure> {
        let stream = self.tcp.oneshot(uri.clone()).await?.into_inner();
        let Some(tls) = self.tls else { return Ok(Box::new(stream)) };
        let tls = tokio::task::spawn_blocking(move || tls.load()).await??;
        Ok(Box::new(tls.connect(uri.host().unwrap_or_default(), Some(self.protocol), stream).await?))
    }
}

impl Service<Uri> for Dialer {
    type Response = TokioIo<Box<dyn Stream>>;
    type Error = Failure;
    type Future = BoxFuture<'static, Result<Self::Response, Failure>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let (dialer, timeout) = (self.clone(), self.timeout);
        Box::pin(async move {
            let dialled = tokio::time::timeout(timeout, dialer.dial(uri)).await;
            Ok(TokioIo::new(dialled.map_err(|_| format!("no connection within {timeout:?}"))??))
        })
    }
}

/// A gRPC server, and the way to it.
pub struct GrpcTarget {
    pub endpoint: Endpoint,
    /// `None` for a Unix socket, which tonic opens itself.
    dialer: Option<Dialer>,
}

impl GrpcTarget {
    /// `address` is `HOST:PORT`, a URL or `unix:PATH`. Only `tls` decides whether TLS is spoken. Its files are read, so
    /// that bad ones show now.
    pub fn new(address: &str, tls: Option<ClientTls>, connect_timeout: Duration) -> Result<Self, Failure> {
        let invalid = || format!("{address} is not an address");
        if address.starts_with("unix:") {
            if tls.is_some() {
                return Err("TLS cannot be used on a Unix socket".into());
            }
            let endpoint = Endpoint::from_shared(address.to_owned()).map_err(|_| invalid())?;
            return Ok(Self { endpoint: endpoint.connect_timeout(connect_timeout), dialer: None });
        }
        tls.as_ref().map(ClientTls::load).transpose()?;
        let (scheme, usual_port) = if tls.is_some() { ("https", 443) } else { ("http", 80) };
        let authority =
            address.parse().ok().and_then(|uri: Uri| uri.into_parts().authority).ok_or_else(invalid)?;
        // For `https://` tonic would add a TLS layer of its own, so the real scheme is only in the origin.
        let port = authority.port_u16().unwrap_or(usual_port);
        let endpoint = Endpoint::from_shared(format!("http://{}:{port}", authority.host()))?;
        let endpoint = endpoint.origin(format!("{scheme}://{authority}").parse()?);
        Ok(Self { endpoint, dialer: Some(Dialer::new(tls, "h2", connect_timeout)) })
    }

    /// Probes a silent connection after each `interval`, and closes it when `probes` in a row go unanswered.
    pub fn probe_tcp(&mut self, interval: Duration, probes: u32) {
        if let Some(Dialer { tcp, .. }) = &mut self.dialer {
            tcp.set_keepalive(Some(interval));
            tcp.set_keepalive_interval(Some(interval));
            tcp.set_keepalive_retries(Some(probes));
        }
    }

    pub async fn connect(&self) -> Result<Channel, tonic::transport::Error> {
        match self.dialer.clone() {
            Some(dialer) => self.endpoint.connect_with_connector(dialer).await,
            None => self.endpoint.connect().await,
        }
    }

    /// A channel that connects when it is first used, and again after each failure.
    pub fn connect_lazily(&self) -> Channel {
        match self.dialer.clone() {
            Some(dialer) => self.endpoint.connect_with_connector_lazy(dialer),
            None => self.endpoint.connect_lazy(),
        }
    }
}
