//! The TLS side of a listener. It follows its files as they rotate.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_openssl::SslStream;

use crate::throttle::Throttle;
use crate::tls::{PemFile, SetupError, TlsServer};

const POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct TlsSettings {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// If set, every client must show a certificate that this authority signed.
    pub client_ca: Option<PathBuf>,
    /// If set, the client's certificate must have this name.
    pub client_name: Option<String>,
}

/// The listeners that can have TLS.
#[derive(Clone, Copy)]
pub enum TlsPort {
    Grpc,
    Http,
    Admin,
}

impl TlsPort {
    fn name(self) -> &'static str {
        match self {
            Self::Grpc => "gRPC",
            Self::Http => "HTTP",
            Self::Admin => "admin",
        }
    }

    /// The protocol that the handshake offers, after its length.
    fn alpn(self) -> &'static [u8] {
        match self {
            Self::Grpc => b"\x02h2",
            Self::Http | Self::Admin => b"\x08http/1.1",
        }
    }
}

pub struct Acceptor {
    port: TlsPort,
    settings: TlsSettings,
    config: ArcSwap<TlsServer>,
    warnings: Throttle,
}

impl Acceptor {
    /// Loads the files, and spawns the task that reloads them.
    pub fn start(port: TlsPort, settings: TlsSettings) -> Result<Arc<Self>, SetupError> {
        let files = Files::read(&settings)?;
        let config = ArcSwap::from_pointee(files.config(port, &settings)?);
        let acceptor = Arc::new(Self { port, settings, config, warnings: Throttle::default() });
        tokio::spawn(Arc::clone(&acceptor).follow(files));
        Ok(acceptor)
    }

    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(&self, stream: S) -> Option<SslStream<S>> {
        let accepted = self.config.load_full().accept(stream).await;
        // A port probe hangs up without a word, and is no fault.
        if let Err(error) = &accepted
            && !matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset)
            && self.warnings.allows()
        {
            tracing::warn!("refused a TLS connection on the {} port: {error}", self.port.name());
        }
        accepted.ok()
    }

    /// A certificate and its key are seldom replaced in one step, so a pair that does not load leaves
    /// the last good one in use.
    async fn follow(self: Arc<Self>, mut in_use: Files) {
        let mut last_warning = String::new();
        loop {
            tokio::time::sleep(POLL).await;
            let settings = self.settings.clone();
            let Ok(read) = tokio::task::spawn_blocking(move || Files::read(&settings)).await else { return };
            if read.as_ref().is_ok_and(|files| *files == in_use) {
                last_warning.clear();
                continue;
            }
            match read.and_then(|files| Ok((files.config(self.port, &self.settings)?, files))) {
                Ok((config, files)) => {
                    self.config.store(Arc::new(config));
                    in_use = files;
                    tracing::info!("reloaded the {} certificates", self.port.name());
                }
                Err(error) if error.to_string() != last_warning => {
                    last_warning = error.to_string();
                    tracing::warn!("the last good {} certificates stay in use: {error}", self.port.name());
                }
                Err(_) => {}
            }
        }
    }
}

#[derive(PartialEq, Eq)]
struct Files {
    certificate: PemFile,
    key: PemFile,
    client_ca: Option<PemFile>,
}

impl Files {
    fn read(settings: &TlsSettings) -> Result<Self, SetupError> {
        Ok(Self {
            certificate: PemFile::read(&settings.certificate)?,
            key: PemFile::read(&settings.key)?,
            client_ca: settings.client_ca.as_deref().map(PemFile::read).transpose()?,
        })
    }

    fn config(&self, port: TlsPort, settings: &TlsSettings) -> Result<TlsServer, SetupError> {
        let client_name = settings.client_name.clone();
        TlsServer::new(&self.certificate, &self.key, self.client_ca.as_ref(), client_name, port.alpn())
    }
}
