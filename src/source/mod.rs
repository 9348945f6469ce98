//! Delivers new rule sets to a [`Sink`], from one of three sources: files (`watch`), `xds` with its `amendments`, or
//! `kubernetes`. Each loads through a `keeper`, so that a bad file holds back only its own domains.

pub mod amendments;
pub mod files;
mod keeper;
pub mod kubernetes;
mod listing;
mod settings;
mod sink;
#[cfg(test)]
mod tests;
mod watch;
pub mod xds;

use std::sync::Arc;

pub use self::keeper::Fault;
pub use self::listing::RuleFiles;
pub use self::settings::SourceSettings;
pub use self::sink::Sink;
use crate::rules::LoadError;

/// Loads the rules into the sink, and then again on each change or SIGHUP for as long as the runtime lives.
pub async fn start(settings: SourceSettings, sink: Arc<dyn Sink>) -> Result<(), LoadError> {
    if let Some(cluster) = settings.kubernetes {
        return kubernetes::start(cluster, settings.options, settings.start_without_rules, sink).await;
    }
    match settings.xds {
        Some(server) => xds::start(server, settings.options, settings.start_without_rules, sink).await,
        None => watch::start(settings, sink).await,
    }
}
