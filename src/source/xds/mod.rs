//! Rules from an xDS server: state of the world, over ADS.

mod amended;
mod resources;
mod settings;
mod stream;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::amended::Amended;
pub use self::settings::{Backoff, XdsSettings};
use self::stream::{Client, Progress};
use super::sink::Sink;
use crate::dialer::GrpcTarget;
use crate::failure::root_cause;
use crate::rules::{LoadError, LoadOptions};

/// Even a node that may start without rules waits this long for them, so that a rolling restart does
/// not let a moment's traffic through unchecked.
const FIRST_RULES_TIMEOUT: Duration = Duration::from_secs(2);

/// Starts the xDS client. It fails only for a fault that no retry can cure. A server that is away, or sends bad
/// rules, is waited for.
pub async fn start(
    settings: XdsSettings,
    options: LoadOptions,
    start_without_rules: bool,
    sink: Arc<dyn Sink>,
) -> Result<(), LoadError> {
    let unusable = |cause: String| LoadError::new("xDS", cause);
    let target = settings.grpc_target().map_err(|error| unusable(error.to_string()))?;
    let hangups = signal(SignalKind::hangup()).map_err(|error| unusable(error.to_string()))?;

    let (progress, mut seen) = watch::channel(Progress::Starting);
    let rules = Amended::start(options, settings.amendments.clone(), &sink)?;
    tokio::spawn(follow(Client { settings, rules, sink, progress }, target, hangups));

    let _ = timeout(FIRST_RULES_TIMEOUT, seen.wait_for(|progress| *progress != Progress::Starting)).await;
    if *seen.borrow() == Progress::Loaded {
        return Ok(());
    }
    if start_without_rules {
        tracing::warn!("starting with no rules from the xDS server yet");
    } else {
        tracing::warn!("no port opens until the xDS server has sent rules that load");
        seen.wait_for(|progress| *progress == Progress::Loaded)
            .await
            .map_err(|error| unusable(error.to_string()))?;
    }
    Ok(())
}

/// Keeps a stream open for as long as the runtime lives. SIGHUP opens a new one at once.
async fn follow(client: Client, target: GrpcTarget, mut hangups: Signal) {
    let mut unanswered_streams = 0;
    loop {
        tokio::select! {
            () = attempt(&client, &target, &mut unanswered_streams) => {}
            Some(()) = hangups.recv() => {}
        }
    }
}

/// One connection, and the pause after it.
async fn attempt(client: &Client, target: &GrpcTarget, unanswered_streams: &mut u32) {
    let XdsSettings { target: server, backoff, .. } = &client.settings;
    let (what, cause, pause) = match target.connect().await {
        Err(error) => ("cannot reach", root_cause(&error), backoff.after_failed_connect()),
        Ok(channel) => {
            let ended = client.subscribe(channel).await;
            *unanswered_streams = if ended.answered { 0 } else { unanswered_streams.saturating_add(1) };
            ("lost", ended.cause, backoff.after_stream(*unanswered_streams))
        }
    };
    client.reach(Progress::Waiting);
    tracing::warn!("{what} the xDS server at {server}: {cause}; trying again in {pause:.1?}");
    sleep(pause).await;
}
