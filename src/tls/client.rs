//! The client's side of TLS.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use openssl::ssl::{Ssl, SslContext};
use openssl::stack::StackRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_openssl::SslStream;

use super::pem::{PemFile, SetupError};
use super::trust::{Peer, Trust};
use super::{handshake, names};

/// What a client trusts and presents.
#[derive(Clone, Debug)]
pub struct ClientTls {
    /// A file of authorities to trust.
    pub authority: Option<PathBuf>,
    /// Whether the system's authorities are trusted too.
    pub trusts_system: bool,
    pub identity: Option<Identity>,
    /// The name to ask the server for, if not the host that is dialled.
    pub server_name: Option<String>,
    /// Whether the server's certificate must be for that name. Its chain is always checked.
    pub checks_name: bool,
    pub settings: SettingNames,
}

/// The files of a certificate and of its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// The settings that a message about a refused certificate points to.
#[derive(Clone, Copy, Debug)]
pub struct SettingNames {
    pub authority: &'static str,
    /// The setting that changes or skips the check of the server's name.
    pub server_name: &'static str,
}

impl ClientTls {
    /// Trusts the authorities in the file, or without one those of the system, and presents no certificate.
    pub fn trusting(authority: Option<PathBuf>, settings: SettingNames) -> Self {
        let trusts_system = authority.is_none();
        Self { authority, trusts_system, identity: None, server_name: None, checks_name: true, settings }
    }

    /// Trusts the authorities in the file beside those of the system.
    pub fn also_trusting(authority: Option<PathBuf>, settings: SettingNames) -> Self {
        Self { trusts_system: true, ..Self::trusting(authority, settings) }
    }

    /// Reads the files afresh, and so blocks.
    pub fn load(&self) -> Result<TlsClient, SetupError> {
        let authorities =
            self.authority.as_ref().map(|path| PemFile::read(path)?.authorities()).transpose()?;
        let trust = Trust::new(Peer::Server, authorities.unwrap_or_default(), self.settings.authority)?;
        let trust = Arc::new(if self.trusts_system { trust.and_the_system() } else { trust });
        let mut context = handshake::context()?;
        if let Some(Identity { certificate, key }) = &self.identity {
            handshake::present(&mut context, &PemFile::read(certificate)?, &PemFile::read(key)?)?;
        }
        Ok(TlsClient { context: context.build(), trust, tls: self.clone() })
    }
}

/// A [`ClientTls`] whose files have been read.
pub struct TlsClient {
    context: SslContext,
    trust: Arc<Trust>,
    tls: ClientTls,
}

impl TlsClient {
    /// Opens TLS on a connection to `host`, and offers `protocol` by ALPN.
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        self,
        host: &str,
        protocol: Option<&str>,
        stream: S,
    ) -> io::Result<SslStream<S>> {
        let Self { context, trust, tls } = self;
        let name = tls.server_name.unwrap_or_else(|| host.trim_matches(['[', ']']).to_owned());
        let mut ssl = Ssl::new(&context)?;
        ssl.set_connect_state();
        // SNI takes no address.
        if name.parse::<IpAddr>().is_err() {
            ssl.set_hostname(name.trim_end_matches('.'))?;
        }
        protocol.map(|protocol| ssl.set_alpn_protos(&handshake::alpn(protocol))).transpose()?;
        let judge = move |chain: &StackRef<_>| match trust.verify(chain)? {
            leaf if !tls.checks_name || names::covers(leaf, &name) => Ok(()),
            leaf => Err(trust.reject(&format!(
                "is not valid for name {name} (NotValidForName): {}. Issue it for that name, or set {}",
                names::describe(leaf),
                tls.settings.server_name
            ))),
        };
        handshake::shake_hands(ssl, stream, Some(judge)).await
    }
}
