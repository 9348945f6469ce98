//! Opens a connection: reads the secrets, shakes hands and logs in, and explains what goes wrong on the way.

use std::convert::Infallible;
use std::time::Duration;

use fred::prelude::{Config, Value};
use fred::types::RespVersion;
use fred::types::config::ServerConfig as FredServer;
use tokio::net::TcpStream;

use super::config::{Auth, Endpoint, ServerConfig};
use super::connection::{Connection, within};
use super::deployment::Deployment;
use super::fault::{Fault, FaultKind};
use super::tunnel::Tunnel;
use crate::tls::ClientTls;

/// How long the check of whether a silent port takes connections at all may last.
const DIAGNOSIS_TIMEOUT: Duration = Duration::from_millis(250);
const PASSWORD_POLL_PAUSE: Duration = Duration::from_millis(250);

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
    match within(config.connect_timeout, attempt).await {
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

/// Logs an open connection in again when its password file changes. A cloud's login expires within minutes or hours,
/// and the server then closes the connections that still rest on it. A refused AUTH leaves the old login in force,
/// and is tried again.
pub async fn follow_password_file(
    connection: &Connection,
    shard: &str,
    deployment: &Deployment,
) -> Infallible {
    let auth = &deployment.config.auth;
    if !matches!(auth, Auth::File(_)) {
        return std::future::pending().await;
    }
    let mut in_force = connection.first_login.clone();
    loop {
        tokio::time::sleep(PASSWORD_POLL_PAUSE).await;
        let auth = auth.clone();
        // The file may be missing or empty while it is being replaced.
        let Ok(Ok(Some(login))) = tokio::task::spawn_blocking(move || auth.login()).await else { continue };
        if in_force.as_ref() == Some(&login) {
            continue;
        }
        let arguments = login.user.iter().chain([&login.password]).map(Value::from).collect();
        match connection.require("AUTH", arguments).await {
            Ok(_) => in_force = Some(login),
            Err(fault) => {
                let cause = format!("the new login in the password file does not work yet: {}", fault.cause);
                deployment.registry.warn_throttled(shard, &cause);
            }
        }
    }
}
