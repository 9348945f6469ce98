//! A client's settings, and the connection that is made from them.

use std::fmt;
use std::time::Duration;

use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::error::with_causes;
use super::{Client, Error, OnFailure};

const DEFAULT_TIMEOUT: Duration = Duration::from_millis(100);
/// `grpc-timeout` cannot say every duration, and no call should take longer.
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// How long a new connection or a ping may take, before the next call tries a new connection.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
/// Pings find a node that vanished, whose connection would otherwise swallow calls for minutes.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PEM_CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----";

/// The settings of a [`Client`], from [`Client::builder`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    url: String,
    domain: String,
    timeout: Duration,
    on_failure: OnFailure,
    /// PEM text.
    authority: Option<Vec<u8>>,
    identity: Option<Identity>,
}

impl Client {
    /// Begins a client for the rules of `domain`. `url` is Weir's gRPC port, such as `http://weir:8081`, or
    /// `unix:///path` for its `GRPC_UDS`.
    pub fn builder(url: impl Into<String>, domain: impl Into<String>) -> Builder {
        Builder {
            url: url.into(),
            domain: domain.into(),
            timeout: DEFAULT_TIMEOUT,
            on_failure: OnFailure::default(),
            authority: None,
            identity: None,
        }
    }
}

impl Builder {
    /// Sets the deadline of each call, connecting included. The default is 100 ms. Weir is told, so it answers by
    /// `on_store_failure` in time, and a leaky bucket holds a call no longer.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(MAX_TIMEOUT), ..self }
    }

    /// Chooses between failing open, which is the default, and failing closed.
    pub fn on_failure(self, on_failure: OnFailure) -> Self {
        Self { on_failure, ..self }
    }

    /// Trusts the authorities in this PEM text to sign Weir's certificate. An `https://` URL needs it.
    pub fn tls_authority(self, pem: impl AsRef<[u8]>) -> Self {
        Self { authority: Some(pem.as_ref().to_vec()), ..self }
    }

    /// Presents this certificate to a Weir that has `GRPC_CLIENT_TLS_CACERT`. Both arguments are PEM text.
    pub fn tls_identity(self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        Self { identity: Some(Identity::from_pem(certificate, key)), ..self }
    }

    /// Makes the client. It connects at its first call, and again whenever the connection is lost, so Weir need not be
    /// running yet.
    ///
    /// # Errors
    ///
    /// [`Error::Setup`] if a setting cannot be used, or if this is called outside a tokio runtime.
    pub fn build(self) -> Result<Client, Error> {
        let is_tls = self.url.starts_with("https://");
        let mistake = if !["http://", "https://", "unix://"].iter().any(|scheme| self.url.starts_with(scheme))
        {
            "the URL must begin with http://, https:// or unix://"
        } else if is_tls && self.authority.is_none() {
            "an https:// URL needs `tls_authority`"
        } else if !is_tls && (self.authority.is_some() || self.identity.is_some()) {
            "TLS needs an https:// URL"
        } else if self
            .authority
            .as_deref()
            .is_some_and(|pem| !String::from_utf8_lossy(pem).contains(PEM_CERTIFICATE))
        {
            // tonic would trust nobody, and every call would fail.
            "`tls_authority` has no certificate; it takes the PEM text, not a path"
        } else if self.domain.is_empty() {
            "the domain is empty"
        } else if self.timeout.is_zero() {
            "the timeout is zero"
        } else if tokio::runtime::Handle::try_current().is_err() {
            "it must be built inside a tokio runtime"
        } else {
            let endpoint = self.endpoint().map_err(|error| Error::Setup(with_causes(&error)))?;
            return Ok(Client::new(endpoint.connect_lazy(), self.domain, self.timeout, self.on_failure));
        };
        Err(Error::Setup(mistake.to_owned()))
    }

    fn endpoint(&self) -> Result<Endpoint, tonic::transport::Error> {
        let endpoint = Endpoint::from_shared(self.url.clone())?
            .connect_timeout(CONNECTION_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(CONNECTION_TIMEOUT)
            .keep_alive_while_idle(true);
        let Some(authority) = self.authority.clone() else { return Ok(endpoint) };
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(authority))
            .timeout(CONNECTION_TIMEOUT);
        endpoint.tls_config(self.identity.clone().into_iter().fold(tls, ClientTlsConfig::identity))
    }
}

/// Leaves out the key.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("url", &self.url)
            .field("domain", &self.domain)
            .finish_non_exhaustive()
    }
}
