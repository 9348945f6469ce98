//! Listening sockets, and the accept loop that all of them share.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, io};

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::stream::{self, Stream};
use crate::throttle::Throttle;

/// The backlog is long because a fleet of Envoys reconnects all at once after a restart.
const BACKLOG: i32 = 4096;
/// Without a pause the accept loop would spin for as long as file descriptors are lacking.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
/// Keepalives find a peer that vanished, which would keep its permit for a whole connection age.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(15));

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl Address {
    /// What a client on this machine dials to reach a listener that has this address.
    pub fn for_local_client(&self) -> String {
        match self {
            Self::Tcp { host, port } if host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) => {
                format!("127.0.0.1:{port}")
            }
            address => address.to_string(),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen for {purpose} on {address}: {source}")]
pub struct BindError {
    purpose: &'static str,
    address: Address,
    source: io::Error,
}

/// Counts a connection against its listener's bound until it is dropped.
pub type Permit = OwnedSemaphorePermit;

enum Incoming {
    Tcp(TcpListener),
    Unix(UnixListener),
}

pub struct Listener {
    /// What the listener is for, such as `HTTP` or `debug`.
    pub purpose: &'static str,
    incoming: Incoming,
    address: Address,
    permits: Arc<Semaphore>,
    warnings: Throttle,
}

impl Listener {
    pub fn bind(purpose: &'static str, address: &Address, max_connections: usize) -> Result<Self, BindError> {
        let bound = match address {
            Address::Tcp { host, port } => bind_tcp(host, *port).and_then(|listener| {
                let address = Address::Tcp { host: host.clone(), port: listener.local_addr()?.port() };
                Ok((Incoming::Tcp(listener), address))
            }),
            Address::Unix(path) => {
                bind_unix(path).map(|listener| (Incoming::Unix(listener), address.clone()))
            }
        };
        let (incoming, address) =
            bound.map_err(|source| BindError { purpose, address: address.clone(), source })?;
        let permits = Arc::new(Semaphore::new(max_connections));
        Ok(Self { purpose, incoming, address, permits, warnings: Throttle::default() })
    }

    /// The address, with the port that the system chose, if zero was asked for.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The next connection that there is room for. Others are closed at once, so that their callers
    /// can try another node.
    pub async fn accept(&mut self) -> (Stream, Permit) {
        self.accept_making_room(|| false).await
    }

    /// Like `accept`, but at the bound it calls `make_room`, which returns whether a connection will now close.
    pub async fn accept_making_room(&mut self, make_room: impl Fn() -> bool) -> (Stream, Permit) {
        loop {
            let accepted = match &self.incoming {
                Incoming::Tcp(listener) => listener.accept().await.map(|(stream, _)| tuned(stream)),
                Incoming::Unix(listener) => {
                    listener.accept().await.map(|(stream, _)| stream::Socket::Unix(stream))
                }
            };
            match accepted.map(|socket| (Stream::new(socket), Arc::clone(&self.permits).try_acquire_owned()))
            {
                Ok((stream, Ok(permit))) => return (stream, permit),
                Ok((stream, Err(_))) if make_room() => {
                    if self.warnings.allows() {
                        tracing::warn!(
                            "too many connections are open on {}; closing idle ones",
                            self.address
                        );
                    }
                    if let Ok(permit) = Arc::clone(&self.permits).acquire_owned().await {
                        return (stream, permit);
                    }
                }
                Ok((_, Err(_))) => self.warn("too many are open"),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    self.warn(error);
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    fn warn(&self, cause: impl fmt::Display) {
        if self.warnings.allows() {
            tracing::warn!("cannot accept a connection on {}: {cause}", self.address);
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address {
            let _ = fs::remove_file(path);
        }
    }
}

fn tuned(stream: TcpStream) -> stream::Socket {
    // These options fail only on a connection that is already gone, which its first read will show.
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE);
    stream::Socket::Tcp(stream)
}

/// As in Go, both `0.0.0.0` and `::` mean every address of every family that the machine has.
fn bind_tcp(host: &str, port: u16) -> io::Result<TcpListener> {
    let found = (host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    let ip = found.ok_or(io::ErrorKind::AddrNotAvailable)?.ip();
    if !ip.is_unspecified() {
        return listen(ip, port);
    }
    listen(Ipv6Addr::UNSPECIFIED.into(), port).or_else(|error| match error.kind() {
        io::ErrorKind::AddrInUse => Err(error),
        _ => listen(Ipv4Addr::UNSPECIFIED.into(), port),
    })
}

fn listen(ip: IpAddr, port: u16) -> io::Result<TcpListener> {
    let address = SocketAddr::new(ip, port);
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if ip.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// Takes over a socket that a killed process left behind, but no live one and no other kind of file.
fn bind_unix(path: &Path) -> io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket());
    let refuses = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(refuses) {
        fs::remove_file(path)?;
    }
    UnixListener::bind(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_spelling_of_a_host_takes_ipv4_connections_without_nagle() {
        for host in ["::", "0.0.0.0", "localhost"] {
            let mut listener =
                Listener::bind("a test", &Address::Tcp { host: host.into(), port: 0 }, 1).unwrap();
            let Address::Tcp { port, .. } = *listener.address() else { panic!("not TCP") };
            let _client = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            let (mut accepted, _) = listener.accept().await;
            assert!(matches!(accepted.socket(), Ok(stream::Socket::Tcp(tcp)) if tcp.nodelay().unwrap()));
        }
    }

    #[tokio::test]
    async fn a_file_in_the_place_of_the_socket_is_left_alone() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert!(Listener::bind("a test", &Address::Unix(file.path().into()), 1).is_err());
        assert!(file.path().is_file());
    }
}
