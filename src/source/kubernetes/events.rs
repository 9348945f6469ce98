//! Reports a ConfigMap's errors as Events, which `kubectl describe` shows to the team that owns it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use http::{Method, StatusCode};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::api::{Api, REMINDER_INTERVAL, has_status};
use super::config_maps::{ConfigMap, Metadata};
use crate::source::keeper::Fault;
use crate::throttle::Throttle;

/// Kubernetes drops an Event after an hour, so an error that lasts gets a new one this often.
const REPEAT_SECONDS: i64 = 1800;
const MAX_MESSAGE_CHARACTERS: usize = 1000;

/// Events by their names.
type Events = BTreeMap<String, Value>;

/// Sends from a task of its own, so that a slow Event delays no rules.
pub struct Reporter {
    due: watch::Sender<Events>,
    /// The uids of the ConfigMaps that last had errors.
    failing: BTreeSet<String>,
}

impl Reporter {
    pub fn start(api: Arc<Api>) -> Self {
        let (due, receiver) = watch::channel(Events::new());
        tokio::spawn(send(api, receiver));
        Self { due, failing: BTreeSet::new() }
    }

    pub fn report(&mut self, maps: &[Arc<ConfigMap>], faults: &[Fault]) {
        let (failed, mut due) = (std::mem::take(&mut self.failing), Events::new());
        for ConfigMap { metadata, files } in maps.iter().map(|map| &**map) {
            let own = faults.iter().filter(|fault| files.iter().any(|file| fault.parts.contains(&file.name)));
            let errors = Vec::from_iter(own.map(ToString::to_string));
            if !errors.is_empty() {
                self.failing.insert(metadata.uid.clone());
                due.extend([event(metadata, "Warning", "RulesRejected", &errors.join("\n"))]);
            } else if failed.contains(&metadata.uid) {
                due.extend([event(metadata, "Normal", "RulesLoaded", "the rules are in force")]);
            }
        }
        if !due.is_empty() {
            self.due.send_replace(due);
        }
    }
}

/// Every node gives the same Event the same name, so only the first one's is stored.
fn event(about: &Metadata, kind: &str, reason: &str, message: &str) -> (String, Value) {
    let Metadata { namespace, name, uid, resource_version, .. } = about;
    let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
    let identity = format!("{uid} {resource_version} {} {message}", now.as_second() / REPEAT_SECONDS);
    let event_name = format!("weir-{:.24}", blake3::hash(identity.as_bytes()).to_hex().as_str());
    let event = json!({
        "metadata": { "namespace": namespace, "name": event_name },
        "involvedObject": { "apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "name": name, "uid": uid },
        "type": kind,
        "reason": reason,
        "message": format!("{message:.MAX_MESSAGE_CHARACTERS$}"),
        "source": { "component": "weir" },
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
    });
    (event_name, event)
}

async fn send(api: Arc<Api>, mut due: watch::Receiver<Events>) {
    let (mut sent, errors) = (BTreeSet::new(), Throttle::every(REMINDER_INTERVAL));
    while due.changed().await.is_ok() {
        let events = due.borrow_and_update().clone();
        sent.retain(|name| events.contains_key(name));
        for (name, event) in events {
            if sent.contains(&name) {
                continue;
            }
            let path =
                format!("namespaces/{}/events", event["metadata"]["namespace"].as_str().unwrap_or_default());
            match api.send::<IgnoredAny>(Method::POST, &path, Some(&event)).await {
                Err(error) if !has_status(&error, StatusCode::CONFLICT) => {
                    if errors.allows() {
                        tracing::warn!("cannot report on a ConfigMap in {path}: {error}");
                    }
                }
                _ => drop(sent.insert(name)),
            }
        }
    }
}
