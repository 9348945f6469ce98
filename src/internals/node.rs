//! A whole Weir inside the calling process for the examples of `client`, and a fleet's history for its benchmark.

use std::path::Path;
use std::sync::Arc;

use crate::app::Service;
use crate::clock::Clock;
use crate::failure::Failure;
use crate::fleet::History;
use crate::settings::{Reader, Settings};
use crate::shared_state::{NodeId, SharedState};
use crate::store::redis::{Deployment, Endpoint, Pool, ServerConfig, Topology};

/// Serves `rules` from memory, on a socket in `folder`. Returns what keeps it running, and its URL.
pub async fn serve(folder: &Path, rules: &str) -> Result<(impl Sized + use<>, String), Failure> {
    let (config, socket) = (folder.join("rules.yaml"), folder.join("weir.sock").display().to_string());
    std::fs::write(&config, rules)?;
    let mut reader = Reader::new([
        ("GRPC_UDS", &*socket),
        ("HOST", "127.0.0.1"),
        ("PORT", "0"),
        ("DEBUG_HOST", "127.0.0.1"),
        ("DEBUG_PORT", "0"),
        ("WEIR_ADMIN_PORT", "off"),
    ]);
    let service = Service::start(Settings::read(&mut reader, Some(config)), Arc::default()).await?;
    Ok((service, format!("unix://{socket}")))
}

/// The history of the fleet on the Redis at `address`.
pub async fn history_in(address: &str) -> Result<History, Failure> {
    let config =
        ServerConfig::new(Topology::Single(Endpoint::parse_tcp(address).ok_or("expected HOST:PORT")?));
    let pool = Pool::connect(&Deployment::new(config, Arc::default())).await?;
    Ok(History::new(&SharedState::in_redis(NodeId::default(), Clock::default(), pool, "")))
}
