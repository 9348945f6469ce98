//! Where Redis is and how to log in to it.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::tls::{ClientTls, SettingNames};

#[derive(Clone, Debug)]
pub struct RedisSettings {
    pub main: ServerConfig,
    pub per_second: Option<ServerConfig>,
    /// Fail the health check while no shard can be reached.
    pub health_check_active_connection: bool,
}

#[derive(Clone, Debug)]
pub struct ServerConfig {
    /// Starts the names of this deployment's variables, for messages.
    pub variable_prefix: &'static str,
    pub topology: Topology,
    pub auth: Auth,
    pub sentinel_auth: Auth,
    pub database: u8,
    /// Its files are read again for each connection.
    pub tls: Option<ClientTls>,
    /// Starts the names of the keys that a new connection is probed with.
    pub key_prefix: String,
    pub clock: ClockSource,
    /// The longest that one attempt to connect may take.
    pub connect_timeout: Duration,
    /// A server that stays silent for this long is taken to be down.
    pub stall_timeout: Duration,
}

impl ServerConfig {
    pub const TLS_SETTINGS: SettingNames = SettingNames {
        authority: "REDIS_TLS_CACERT",
        server_name: "REDIS_TLS_SKIP_HOSTNAME_VERIFICATION=true",
    };

    pub fn new(topology: Topology) -> Self {
        Self {
            variable_prefix: "REDIS_",
            topology,
            auth: Auth::None,
            sentinel_auth: Auth::None,
            database: 0,
            tls: None,
            key_prefix: String::new(),
            clock: ClockSource::Store,
            // Longer, and the kernel's growing pauses between SYNs would delay recovery.
            connect_timeout: Duration::from_secs(2),
            stall_timeout: Duration::from_secs(1),
        }
    }
}

/// Whose clock the scripts go by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockSource {
    /// Scripts call `TIME`, so all nodes agree.
    Store,
    /// Each node passes its own time to the scripts, for a server that forbids `TIME` in them.
    Node,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    /// One server, or a proxy that stands for several.
    Single(Endpoint),
    Sentinel {
        master: String,
        sentinels: Vec<Endpoint>,
    },
    Cluster {
        seeds: Vec<Endpoint>,
    },
}

/// Where one Redis server or sentinel listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl Endpoint {
    /// Reads `host:port`. Redis itself writes IPv6 hosts without brackets, so they are optional.
    pub fn parse_tcp(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = host.trim_start_matches('[').trim_end_matches(']');
        Some(Self::Tcp { host: host.to_owned(), port: port.parse().ok().filter(|port| *port != 0)? })
    }

    /// A cluster node leaves out the host to mean the one that it was reached at.
    pub(super) fn relative_to(self, asked: &Self) -> Self {
        match (self, asked) {
            (Self::Tcp { host, port }, Self::Tcp { host: same, .. }) if host.is_empty() => {
                Self::Tcp { host: same.clone(), port }
            }
            (address, _) => address,
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Auth {
    None,
    Fixed(Login),
    /// A file that holds `password` or `user:password`, and that is followed as it changes.
    File(PathBuf),
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read the password file {}: {source}", path.display())]
pub(super) struct PasswordFileError {
    path: PathBuf,
    source: std::io::Error,
}

impl Auth {
    pub(super) fn login(&self) -> Result<Option<Login>, PasswordFileError> {
        match self {
            Self::None => Ok(None),
            Self::Fixed(login) => Ok(Some(login.clone())),
            Self::File(path) => {
                match std::fs::read(path).map(|bytes| crate::input::text(&bytes).into_owned()) {
                    Ok(text) => Ok(text.lines().next().filter(|line| !line.is_empty()).map(Login::parse)),
                    Err(source) => Err(PasswordFileError { path: path.clone(), source }),
                }
            }
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Login {
    pub user: Option<String>,
    pub password: String,
}

impl Login {
    /// Reads `password` or `user:password`. A password with a colon in it needs a leading `:`.
    pub fn parse(text: &str) -> Self {
        let (user, password) = text.split_once(':').unwrap_or(("", text));
        Self::new(user, password)
    }

    pub fn new(user: &str, password: &str) -> Self {
        Self { user: (!user.is_empty()).then(|| user.to_owned()), password: password.to_owned() }
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").field("user", &self.user).finish_non_exhaustive()
    }
}
