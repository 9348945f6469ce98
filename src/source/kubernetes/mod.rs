//! Rules from labelled ConfigMaps, through the Kubernetes API.
//!
//! `config_maps` keeps a copy of them current. After each change, `claims` refuses the files that name another
//! namespace's domain, and the rest are loaded. `last_good` then stores what is in force for the nodes that start
//! later, and `events` tells each team of its errors.

mod api;
mod claims;
mod config_maps;
mod events;
mod last_good;
mod settings;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use self::api::{Api, REMINDER_INTERVAL};
use self::config_maps::{ConfigMap, Seen, Snapshot};
use self::last_good::Store;
pub use self::settings::KubernetesSettings;
use super::files::File;
use super::keeper::{Fault, Keeper, Load};
use super::sink::{Sink, announce};
use crate::failure::Failure;
use crate::rules::{LoadError, LoadOptions, Loader};
use crate::throttle::Throttle;

/// Even a node that may start without rules waits this long for them.
const FIRST_RULES_TIMEOUT: Duration = Duration::from_secs(2);
/// While a file is bad, the last good rules are read this often, since another node may have seen later ones.
const REVIEW_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Starts following the ConfigMaps. It fails only outside a pod, and waits for an API server that is away.
pub async fn start(
    settings: KubernetesSettings,
    options: LoadOptions,
    start_without_rules: bool,
    sink: Arc<dyn Sink>,
) -> Result<(), LoadError> {
    let unusable = |cause: Failure| LoadError::new("CONFIG_TYPE=KUBERNETES", cause.to_string());
    let api = Arc::new(Api::in_pod(&settings.server).map_err(unusable)?);
    let seen = config_maps::follow(&api, &settings);
    let (in_force, mut has_loaded) = watch::channel(false);
    let follower = Follower {
        store: Store::new(Arc::clone(&api), &settings.last_good),
        events: events::Reporter::start(api),
        keeper: Keeper::sharing_last_good(options),
        announced: None,
        sink,
    };
    tokio::spawn(follower.run(seen, in_force));

    if timeout(FIRST_RULES_TIMEOUT, has_loaded.changed()).await.is_ok() {
        return Ok(());
    } else if start_without_rules {
        tracing::warn!("starting with no rules from the Kubernetes API yet");
        return Ok(());
    }
    tracing::warn!("no port opens until the rules have been read from the Kubernetes API");
    has_loaded.changed().await.map_err(|error| unusable(error.into()))
}

struct Follower {
    store: Store,
    events: events::Reporter,
    keeper: Keeper<File>,
    /// The version in force and the faults, as the sink last heard of them.
    announced: Option<(String, Vec<Fault>)>,
    sink: Arc<dyn Sink>,
}

impl Follower {
    async fn run(mut self, mut seen: watch::Receiver<Seen>, in_force: watch::Sender<bool>) {
        let (errors, mut loaded) = (Throttle::every(REMINDER_INTERVAL), None);
        let complain = |error: Failure| {
            if errors.allows() {
                tracing::error!(
                    "a node that starts while a file is bad may lack its last good rules: {error}"
                );
            }
        };
        while let Ok(snapshot) = seen.wait_for(Seen::is_whole).await.map(|seen| seen.snapshot()) {
            match self.store.read_news().await {
                Ok(Some(last_good)) => (self.keeper.last_good, loaded) = (last_good, None),
                Ok(None) => {}
                // Without what is stored, a starting node could give a domain to the wrong namespace.
                Err(error) if self.announced.is_none() && api::may_pass(&error) => {
                    complain(error);
                    sleep(RETRY_INTERVAL).await;
                    continue;
                }
                Err(error) => complain(error),
            }
            if loaded.as_ref() != Some(&snapshot) {
                let snapshot = loaded.insert(snapshot.clone()).clone();
                let Ok(follower) = spawn_blocking(move || self.load(snapshot)).await else { return };
                self = follower;
                in_force.send_replace(true);
            }
            let faults = self.announced.as_ref().map_or(&[][..], |(_, faults)| faults);
            self.events.report(&snapshot.maps, faults);
            let pause = match self.store.write(&self.keeper.last_good).await {
                Ok(true) if faults.is_empty() => Duration::MAX,
                Ok(true) => REVIEW_INTERVAL,
                Ok(false) => RETRY_INTERVAL,
                Err(error) => {
                    complain(error);
                    REVIEW_INTERVAL
                }
            };
            let _ = timeout(pause, seen.changed()).await;
        }
    }

    fn load(mut self, Snapshot { mut maps, denied_namespaces }: Snapshot) -> Self {
        maps.extend(denied_namespaces.iter().map(|name| ConfigMap::unreadable(name, &self.keeper.last_good)));
        // The version of the rules depends on the order, and must be the same on every node.
        maps.sort_by(|one, other| one.metadata.namespace.cmp(&other.metadata.namespace));
        let files = claims::allowed_files(&maps, &self.keeper);
        let Load { rules, faults } = self.keeper.load(&files);
        let old = self.announced.take();
        // One team's first file, if it is bad, must not keep the nodes from starting.
        let rules =
            rules.or_else(|| old.is_none().then(|| Loader::new(&self.keeper.options).finish().ok())?);
        let version =
            rules.as_ref().map(|rules| rules.version()).or(old.as_ref().map(|(version, _)| &**version));
        self.announced = Some((version.unwrap_or_default().to_owned(), faults.clone()));
        if self.announced != old {
            announce(Load { rules, faults }, &*self.sink);
        }
        self
    }
}
