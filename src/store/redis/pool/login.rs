//! Opens a connection: reads the secrets, shakes hands and logs in, and explains what goes wrong on the way.

use std::time::Duration;

use fred::prelude::Config;
use fred::types::RespVersion;
use fred::types::config::ServerConfig as FredServer;
use tokio::net::TcpStream;

use super::config::{Auth, Endpoint, ServerConfig};
use super::connection::Connection;
use super::fault::{Fault, FaultKind};
use super::timeout;
use super::tunnel::Tunnel;
use crate::tls::ClientTls;

/// How long the check of whether a silent port takes connections at all may last.
const DIAGNOSIS_TIMEOUT: Duration = Duration::from_millis(250);

/// What the server at the other end is.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Data,
    Sentinel,
}

impl Role {
    /// The variable that holds the login for this kind of server, for messages.
    fn auth_variable(self, config: &ServerConfig) -> String {
        let (auth, name) = match self {
            Self::Data => (&config.auth, "AUTH"),
            Self::Sentinel => (&config.sentinel_auth, "SENTINEL_AUTH"),
        };
        let suffix = if matches!(auth, Auth::File(_)) { "_FILE" } else { "" };
        format!("{}{name}{suffix}", config.variable_prefix)
    }
}

/// Connects and logs in, within the connect timeout.
pub async fn open(address: &Endpoint, config: &ServerConfig, role: Role) -> Result<Connection, Fault> {
    let attempt = async { Ok(log_in(address, config, role).await) };
    match timeout::within(config.connect_timeout, attempt).await {
        Ok(outcome) => outcome.map_err(|fault| fault.while_logging_in(&role.auth_variable(config))),
        // A port without TLS often waits in silence for the rest of what it takes for a command.
        Err(_) if config.tls.is_some() && accepts_connections(address).await => Err(FaultKind::Tls.because(
            "TLS failed: it takes connections and does not finish the handshake. Is this a port without TLS?",
        )),
        Err(timed_out) => Err(timed_out),
    }
}

async fn log_in(address: &Endpoint, config: &ServerConfig, role: Role) -> Result<Connection, Fault> {
    let auth = if role == Role::Data { &config.auth } else { &config.sentinel_auth }.clone();
    let files = config.tls.clone();
    let secrets = tokio::task::spawn_blocking(move || {
        let login = auth.login().map_err(|cause| FaultKind::Login.because(cause.to_string()))?;
        let tls = files.as_ref().map(ClientTls::load).transpose();
        Ok::<_, Fault>((login, tls.map_err(|cause| FaultKind::Tls.because(cause.to_string()))?))
    });
    let (login, tls) = secrets.await.map_err(|error| FaultKind::Unreachable.because(error.to_string()))??;
    let (server, tunnel) = match (address, tls) {
        (Endpoint::Tcp { host, port }, Some(tls)) => {
            let tunnel = Tunnel::open(tls, host, *port).await?;
            (FredServer::Unix { path: tunnel.entrance.clone() }, Some(tunnel))
        }
        (Endpoint::Tcp { host, port }, None) => (FredServer::new_centralized(host.as_str(), *port), None),
        (Endpoint::Unix(path), _) => (FredServer::Unix { path: path.clone() }, None),
    };
    let fred_config = Config {
        server,
        version: RespVersion::RESP2,
        username: login.as_ref().and_then(|login| login.user.clone()),
        password: login.as_ref().map(|login| login.password.clone()),
        database: (role == Role::Data && config.database != 0).then_some(config.database),
        ..Config::default()
    };
    let connection = Connection::start(fred_config, login, tunnel);
    connection.ping().await?;
    Ok(connection)
}

async fn accepts_connections(address: &Endpoint) -> bool {
    let Endpoint::Tcp { host, port } = address else { return false };
    let connected = tokio::time::timeout(DIAGNOSIS_TIMEOUT, TcpStream::connect((host.as_str(), *port))).await;
    matches!(connected, Ok(Ok(_)))
}
