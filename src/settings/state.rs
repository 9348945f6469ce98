//! The bounds on what operators set, and the state file in which the embedded store keeps that and its own counts.

use std::path::PathBuf;
use std::time::Duration;

use super::Reader;
use crate::overrides::OverrideSettings;
use crate::store::SaveSettings;

pub fn read(reader: &mut Reader, on_redis: bool) -> (OverrideSettings, Option<SaveSettings>) {
    if on_redis {
        reader.ignore("WEIR_STATE_FILE", "overrides are kept in Redis");
    }
    let state_file = reader.text("WEIR_STATE_FILE").filter(|_| !on_redis).map(PathBuf::from);
    let overrides = OverrideSettings {
        state_file: state_file.clone(),
        max_overrides: reader.number("WEIR_MAX_OVERRIDES", 1..=10_000_000).unwrap_or(250_000),
        max_clients: reader.number("WEIR_MAX_CLIENTS", 1..=10_000_000).unwrap_or(2_000_000),
    };
    let interval = reader.duration_from("WEIR_STATE_SAVE_INTERVAL", Duration::from_millis(10));
    let interval = interval.unwrap_or(Duration::from_secs(5));
    (overrides, state_file.map(|state_file| SaveSettings { state_file, interval }))
}
