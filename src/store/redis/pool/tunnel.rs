//! Carries one connection of fred's over Weir's TLS.
//!
//! fred takes no stream or connector from outside. Its own TLS is either rustls, or OpenSSL with no say in how
//! certificates are judged: that refuses a trusted intermediate and takes a common name for a host's. So fred dials a
//! Unix socket of this process, and the same thread passes the bytes on.

use std::io;
use std::path::PathBuf;

use tokio::net::{TcpStream, UnixListener};
use tokio_openssl::SslStream;

use crate::tls::TlsClient;

/// Room for a whole TLS record in each direction.
const BUFFER_BYTES: usize = 16 << 10;

pub struct Tunnel {
    /// Where fred must connect.
    pub entrance: PathBuf,
    listener: UnixListener,
    server: SslStream<TcpStream>,
}

impl Tunnel {
    pub async fn open(tls: TlsClient, host: &str, port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect((host, port)).await?;
        stream.set_nodelay(true)?;
        let server = tls.connect(host, None, stream).await?;
        let name = format!("weir-{:016x}", fastrand::u64(..));
        // Linux's abstract sockets need no folder that can be written.
        let entrance = if cfg!(target_os = "linux") {
            format!("\0{name}").into()
        } else {
            std::env::temp_dir().join(name)
        };
        Ok(Self { listener: UnixListener::bind(&entrance)?, entrance, server })
    }

    /// Runs until the connection ends.
    pub async fn run(self) -> io::Result<()> {
        let Self { entrance, listener, mut server } = self;
        let (mut client, _) = listener.accept().await?;
        drop((listener, std::fs::remove_file(entrance)));
        // Another process must not get the use of Weir's certificate.
        if client.peer_cred()?.pid() != Some(std::process::id().cast_signed()) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER_BYTES, BUFFER_BYTES)
            .await
            .map(drop)
    }
}
