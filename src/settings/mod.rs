//! Settings from the environment, one file an area. Each turns variables into the plain settings
//! type of the folder that uses them.

pub mod admin;
mod answers;
#[cfg(test)]
mod drop_in_tests;
mod fleet;
mod kubernetes;
mod limiter;
mod listeners;
mod reader;
pub mod redis;
pub mod rules;
mod state;
#[cfg(test)]
mod table_tests;
mod telemetry;
mod webhook;
mod xds;

use std::path::PathBuf;

pub use listeners::trusted_proxies;
pub use reader::Reader;

use crate::admin::AdminSettings;
use crate::events::WebhookSettings;
use crate::fleet::FleetSettings;
use crate::limiter::LimiterSettings;
use crate::overrides::OverrideSettings;
use crate::response::ResponseSettings;
use crate::server::ServerSettings;
use crate::shared_state::Keeping;
use crate::source::SourceSettings;
use crate::store::SaveSettings;
use crate::store::redis::RedisSettings;
use crate::telemetry::TelemetrySettings;

/// Everything that `weir serve` is told.
#[cfg_attr(test, derive(Debug))]
pub struct Settings {
    pub server: ServerSettings,
    pub source: SourceSettings,
    /// `None` for the embedded store.
    pub redis: Option<RedisSettings>,
    pub limiter: LimiterSettings,
    pub answers: ResponseSettings,
    pub telemetry: TelemetrySettings,
    pub admin: AdminSettings,
    pub fleet: FleetSettings,
    pub overrides: OverrideSettings,
    /// `None` unless the store is embedded and has a state file.
    pub saving: Option<SaveSettings>,
    pub webhook: Option<WebhookSettings>,
}

impl Settings {
    /// The result is of use only if `reader` has no errors afterwards.
    pub fn read(reader: &mut Reader, config: Option<PathBuf>) -> Self {
        let server = listeners::read(reader);
        let redis = redis::read(reader, config.is_some());
        let (overrides, saving) = state::read(reader, redis.is_some(), &server.grpc.address);
        let mut source = rules::read(reader, config);
        if let Keeping::Impossible(message) = &overrides.keeping {
            source.options.metering_refusal = Some(message.clone());
        }
        Self {
            fleet: fleet::read(reader, &server.grpc.address),
            server,
            admin: admin::read(reader),
            overrides,
            saving,
            redis,
            source,
            limiter: limiter::read(reader),
            answers: answers::read(reader),
            telemetry: telemetry::read(reader),
            webhook: webhook::read(reader),
        }
    }
}

/// Notes each `WEIR_*` name that is nearly a known one. Kubernetes sets others, for a Service named `weir`.
pub fn note_misspellings(reader: &mut Reader, names: impl Iterator<Item = String>) {
    for name in names.filter(|name| name.starts_with("WEIR_") && !reader.known.contains(name)) {
        let distances = reader.known.iter().map(|known| (strsim::damerau_levenshtein(&name, known), known));
        if let Some((..=2, nearest)) = distances.min() {
            reader.notes.push(format!("{name} is not a setting; did you mean {nearest}?"));
        }
    }
}
