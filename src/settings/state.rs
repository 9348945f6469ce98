//! The bounds on what operators set, and the state file in which the embedded store keeps that and its own counts.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, access};

use super::Reader;
use crate::overrides::OverrideSettings;
use crate::server::Address;
use crate::shared_state::Keeping;
use crate::store::SaveSettings;

pub fn read(reader: &mut Reader, on_redis: bool, grpc: &Address) -> (OverrideSettings, Option<SaveSettings>) {
    if on_redis {
        reader.ignore("WEIR_STATE_FILE", "overrides are kept in Redis");
    }
    let keeping = match reader.text("WEIR_STATE_FILE") {
        _ if on_redis => Keeping::Off,
        Some(text) if text.eq_ignore_ascii_case("off") => Keeping::Off,
        Some(path) => Keeping::Named(path.into()),
        None => by_default(grpc),
    };
    let state_file = keeping.path().cloned();
    let overrides = OverrideSettings {
        keeping,
        max_overrides: reader.number("WEIR_MAX_OVERRIDES", 1..=10_000_000).unwrap_or(250_000),
        max_clients: reader.number("WEIR_MAX_CLIENTS", 1..=10_000_000).unwrap_or(2_000_000),
    };
    let interval = reader.duration_from("WEIR_STATE_SAVE_INTERVAL", Duration::from_millis(10));
    let interval = interval.unwrap_or(Duration::from_secs(5));
    (overrides, state_file.map(|state_file| SaveSettings { state_file, interval }))
}

/// The gRPC address tells the nodes that share a working folder apart. Port 0 is another at each start, so it names
/// none.
fn by_default(grpc: &Address) -> Keeping {
    let name: PathBuf = match grpc {
        Address::Tcp { port: 0, .. } => return Keeping::Off,
        Address::Tcp { port, .. } => port.to_string().into(),
        Address::Unix(path) => path.file_name().unwrap_or_default().into(),
    };
    let folder = Path::new("weir-data").join(name);
    let nearest = folder.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
    match access(nearest, Access::WRITE_OK | Access::EXEC_OK) {
        Ok(()) => Keeping::Default(folder.join("state")),
        Err(error) => Keeping::Impossible(
            format!(
                "a restart would lose this, because the embedded store cannot write to {}: {error}; set WEIR_STATE_FILE to a \
                 file that it can write, or to `off` to keep nothing",
                std::path::absolute(&folder).unwrap_or(folder.clone()).display()
            )
            .into(),
        ),
    }
}
