//! A copy of the labelled ConfigMaps, which a list fills and a watch keeps current. A failure leaves it as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::api::{Api, Refusal, has_status};
use super::settings::KubernetesSettings;
use crate::failure::Failure;
use crate::source::files::File;
use crate::source::keeper::LastGood;

/// The server ends each watch after this long. One that outlasts it has lost its connection in silence.
const WATCH_LENGTH: Duration = Duration::from_secs(30);
const WATCH_MARGIN: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// A ConfigMap has up to 1 MiB, and more as JSON.
const PAGE_SIZE: &str = "20";
/// The most that one namespace's ConfigMaps may hold, so that no team can use up the nodes' memory.
const MAX_NAMESPACE_BYTES: usize = 16 << 20;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    /// In UTC and to the second, so the order of the texts is that of the times.
    pub creation_timestamp: String,
    /// In a list, the cursor of the next page.
    r#continue: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Object {
    pub metadata: Metadata,
    pub data: BTreeMap<String, String>,
    pub binary_data: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Page {
    metadata: Metadata,
    items: Vec<Object>,
}

#[derive(Deserialize)]
struct Event {
    r#type: String,
    object: Value,
}

#[derive(Debug, PartialEq)]
pub struct ConfigMap {
    pub metadata: Metadata,
    /// Each is named `namespace/name/key`.
    pub files: Vec<Arc<File>>,
}

impl ConfigMap {
    /// Stands for a namespace that cannot be listed. Its files do not load, so their domains keep the last good rules.
    pub fn unreadable(namespace: &str, last_good: &LastGood<File>) -> Arc<Self> {
        let own = last_good.values().flatten().filter(|file| namespace_of(file) == namespace);
        let cause = format!("Weir may not list the ConfigMaps of the namespace {namespace}");
        let names = BTreeSet::from_iter(own.map(|file| file.name.clone()));
        let files =
            names.into_iter().map(|name| Arc::new(File { name, content: Err(cause.clone()) })).collect();
        Arc::new(Self {
            metadata: Metadata { namespace: namespace.to_owned(), ..Metadata::default() },
            files,
        })
    }
}

pub fn namespace_of(file: &File) -> &str {
    file.name.split('/').next().unwrap_or_default()
}

/// ConfigMaps by namespace and name.
#[derive(Default)]
pub struct ConfigMaps(BTreeMap<String, BTreeMap<String, Arc<ConfigMap>>>);

impl ConfigMaps {
    pub fn set(&mut self, Object { metadata, data, binary_data }: Object) {
        let neighbours = self.0.entry(metadata.namespace.clone()).or_default();
        neighbours.remove(&metadata.name);
        let held = neighbours.values().flat_map(|map| &map.files).flat_map(|file| &file.content);
        let mut room = MAX_NAMESPACE_BYTES.saturating_sub(held.map(Vec::len).sum());
        let texts = data.into_iter().map(|(key, text)| (key, text.into_bytes()));
        let binaries = binary_data
            .into_iter()
            .map(|(key, text)| (key, BASE64_STANDARD.decode(text).unwrap_or_default()));
        let too_large = || format!("this namespace has more than {} MiB of rules", MAX_NAMESPACE_BYTES >> 20);
        let files = texts.chain(binaries).map(|(key, bytes)| {
            let content = room
                .checked_sub(bytes.len())
                .inspect(|left| room = *left)
                .map(|_| bytes)
                .ok_or_else(too_large);
            Arc::new(File { name: format!("{}/{}/{key}", metadata.namespace, metadata.name), content })
        });
        let files = files.collect();
        neighbours.insert(metadata.name.clone(), Arc::new(ConfigMap { metadata, files }));
    }

    fn remove(&mut self, Metadata { namespace, name, .. }: &Metadata) {
        self.0.get_mut(namespace).map(|neighbours| neighbours.remove(name));
        self.0.retain(|_, neighbours| !neighbours.is_empty());
    }

    pub fn all(&self) -> impl Iterator<Item = Arc<ConfigMap>> {
        self.0.values().flat_map(BTreeMap::values).cloned()
    }
}

enum Listing {
    Awaited,
    /// This namespace has not let the node list it. A team that deletes its namespace, and Weir's Role with it, must
    /// not keep new nodes from starting.
    Denied(String),
    Listed(ConfigMaps),
}

/// What each watch has seen.
pub struct Seen(Vec<Listing>);

#[derive(Clone, Default, PartialEq)]
pub struct Snapshot {
    pub maps: Vec<Arc<ConfigMap>>,
    pub denied_namespaces: Vec<String>,
}

impl Seen {
    pub fn is_whole(&self) -> bool {
        self.0.iter().any(|it| matches!(it, Listing::Listed(_)))
            && !self.0.iter().any(|it| matches!(it, Listing::Awaited))
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for listing in &self.0 {
            match listing {
                Listing::Awaited => {}
                Listing::Denied(namespace) => snapshot.denied_namespaces.push(namespace.clone()),
                Listing::Listed(maps) => snapshot.maps.extend(maps.all()),
            }
        }
        snapshot
    }
}

/// Starts a watch for each namespace, or one for the whole cluster.
pub fn follow(api: &Arc<Api>, settings: &KubernetesSettings) -> watch::Receiver<Seen> {
    let namespaces = match &settings.namespaces[..] {
        [] => vec![None],
        names => names.iter().cloned().map(Some).collect(),
    };
    let (seen, receiver) = watch::channel(Seen(namespaces.iter().map(|_| Listing::Awaited).collect()));
    for (index, namespace) in namespaces.into_iter().enumerate() {
        let path = namespace
            .as_ref()
            .map_or("configmaps".to_owned(), |name| format!("namespaces/{name}/configmaps"));
        let (api, selector, seen) = (Arc::clone(api), settings.selector.clone(), seen.clone());
        tokio::spawn(Watch { api, namespace, path, selector, seen, index }.run());
    }
    receiver
}

struct Watch {
    api: Arc<Api>,
    namespace: Option<String>,
    path: String,
    selector: String,
    seen: watch::Sender<Seen>,
    /// This watch's place in `seen`.
    index: usize,
}

impl Watch {
    async fn run(self) {
        let mut pause = FIRST_PAUSE;
        loop {
            let began = Instant::now();
            let Err(error) = self.list_and_watch().await;
            pause = if began.elapsed() > WATCH_LENGTH { FIRST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
            let is_first = matches!(self.seen.borrow().0[self.index], Listing::Awaited);
            if let Some(namespace) =
                self.namespace.clone().filter(|_| is_first && has_status(&error, StatusCode::FORBIDDEN))
            {
                self.seen.send_modify(|seen| seen.0[self.index] = Listing::Denied(namespace));
            }
            // The server forgets old versions as a matter of course.
            if !has_status(&error, StatusCode::GONE) {
                tracing::warn!("cannot watch {}, and the rules in force stay: {error}", self.path);
            }
            sleep(pause.mul_f64(1.0 - fastrand::f64() / 2.0)).await;
        }
    }

    async fn list_and_watch(&self) -> Result<Infallible, Failure> {
        let mut version = self.list().await?;
        loop {
            // A proxy that ends every watch at once must not make a busy loop.
            let (watched, ()) = tokio::join!(
                timeout(WATCH_LENGTH + WATCH_MARGIN, self.watch(&mut version)),
                sleep(FIRST_PAUSE)
            );
            watched.map_err(|_| "the API server has gone silent")??;
        }
    }

    fn url(&self, parameters: &[(&str, &str)]) -> Result<String, Failure> {
        let query =
            serde_urlencoded::to_string([&[("labelSelector", &*self.selector)], parameters].concat())?;
        Ok(format!("{}?{query}", self.path))
    }

    /// Replaces the copy once all pages have come, and gives the version from which to watch.
    async fn list(&self) -> Result<String, Failure> {
        let (mut maps, mut cursor) = (ConfigMaps::default(), String::new());
        loop {
            let url = self.url(&[("limit", PAGE_SIZE), ("continue", &cursor)])?;
            let Page { metadata, items } = self.api.get(&url).await?;
            items.into_iter().for_each(|object| maps.set(object));
            cursor = metadata.r#continue;
            if cursor.is_empty() {
                self.seen.send_modify(|seen| seen.0[self.index] = Listing::Listed(maps));
                return Ok(metadata.resource_version);
            }
        }
    }

    async fn watch(&self, version: &mut String) -> Result<(), Failure> {
        let seconds = WATCH_LENGTH.as_secs().to_string();
        let parameters = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &seconds),
        ];
        let mut lines = self.api.watch(&self.url(&parameters)?).await?;
        while let Some(line) = lines.next().await? {
            let Event { r#type, object } = serde_json::from_slice(&line)?;
            if r#type == "ERROR" {
                let status = StatusCode::from_u16(u16::deserialize(&object["code"])?)?;
                return Err(Refusal::of(status, &object).into());
            }
            let object: Object = serde_json::from_value(object)?;
            version.clone_from(&object.metadata.resource_version);
            self.seen.send_if_modified(|seen| {
                match (&*r#type, &mut seen.0[self.index]) {
                    ("ADDED" | "MODIFIED", Listing::Listed(maps)) => maps.set(object),
                    ("DELETED", Listing::Listed(maps)) => maps.remove(&object.metadata),
                    _ => return false,
                }
                true
            });
        }
        Ok(())
    }
}
