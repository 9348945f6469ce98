//! The server's side of TLS.

use std::io;
use std::sync::Arc;

use openssl::ssl::{AlpnError, Ssl, SslContext, select_next_proto};
use openssl::stack::StackRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_openssl::SslStream;

use super::pem::{PemFile, SetupError};
use super::trust::{Peer, Trust};
use super::{handshake, names};

pub struct TlsServer {
    context: SslContext,
    client_trust: Option<Arc<Trust>>,
    client_name: Option<String>,
}

impl TlsServer {
    /// With `client_ca`, every client must show a certificate from that authority, and with `client_name` too, one for
    /// that name. A client that uses ALPN must offer the one protocol in `alpn`, which is in that extension's form.
    pub fn new(
        certificate: &PemFile,
        key: &PemFile,
        client_ca: Option<&PemFile>,
        client_name: Option<String>,
        alpn: &'static [u8],
    ) -> Result<Self, SetupError> {
        let mut context = handshake::context()?;
        handshake::present(&mut context, certificate, key)?;
        context.set_alpn_select_callback(|_, offered| {
            select_next_proto(alpn, offered).ok_or(AlpnError::ALERT_FATAL)
        });
        let mut client_trust = None;
        if let Some(authorities) = client_ca.map(PemFile::authorities).transpose()? {
            // A client chooses among its certificates by these names.
            authorities.iter().try_for_each(|authority| context.add_client_ca(authority))?;
            client_trust = Some(Arc::new(Trust::new(Peer::Client, authorities, "GRPC_CLIENT_TLS_CACERT")?));
        }
        Ok(Self { context: context.build(), client_trust, client_name })
    }

    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(&self, stream: S) -> io::Result<SslStream<S>> {
        let mut ssl = Ssl::new(&self.context)?;
        ssl.set_accept_state();
        let name = self.client_name.clone();
        let judge = self.client_trust.clone().map(|trust| {
            move |chain: &StackRef<_>| match (trust.verify(chain)?, &name) {
                (leaf, Some(name)) if !names::covers(leaf, name) => Err(trust.reject(&format!(
                    "is not for {name}: {}. Issue it for that name, or change GRPC_CLIENT_TLS_SAN",
                    names::describe(leaf)
                ))),
                _ => Ok(()),
            }
        });
        handshake::shake_hands(ssl, stream, judge).await
    }
}
