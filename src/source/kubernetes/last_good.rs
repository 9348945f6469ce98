//! Keeps the files of the rules in force in one ConfigMap of Weir's own, for a node that starts while one is bad.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::task::spawn_blocking;

use super::api::{Api, has_status};
use super::config_maps::Object;
use crate::failure::Failure;
use crate::input;
use crate::source::files::File;
use crate::source::keeper::LastGood;

/// The key of format 1, which is a list of `StoredFile` as JSON, compressed.
const KEY: &str = "v1.json.gz";
const MAX_UNPACKED_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
struct StoredFile {
    name: String,
    text: String,
    /// Those of its domains that are in force.
    domains: Vec<String>,
}

pub struct Store {
    api: Arc<Api>,
    path: String,
    /// The ConfigMap's version and content, as this node last read or wrote them.
    known: Option<(String, LastGood<File>)>,
}

impl Store {
    pub fn new(api: Arc<Api>, name: &str) -> Self {
        Self { path: format!("namespaces/{}/configmaps/{name}", api.namespace), api, known: None }
    }

    /// What another node has stored since this one last looked.
    pub async fn read_news(&mut self) -> Result<Option<LastGood<File>>, Failure> {
        let Object { metadata, mut binary_data, .. } = self.api.get(&self.path).await?;
        if self.known.as_ref().is_some_and(|(version, _)| *version == metadata.resource_version) {
            return Ok(None);
        }
        let stored =
            spawn_blocking(move || binary_data.remove(KEY).map(|text| unpack(&text)).transpose()).await?;
        let stored = stored.unwrap_or_else(|error| {
            tracing::warn!("{} cannot be read, and will be replaced: {error}", self.path);
            None
        });
        let old = self.known.replace((metadata.resource_version, stored.clone().unwrap_or_default()));
        // A new label also changes the version.
        Ok(stored.filter(|stored| old.is_none_or(|(_, old)| old != *stored)))
    }

    /// Returns false if another node has written first.
    pub async fn write(&mut self, last_good: &LastGood<File>) -> Result<bool, Failure> {
        let (version, stored) =
            self.known.as_ref().ok_or_else(|| format!("{} has not been read", self.path))?;
        if stored == last_good {
            return Ok(true);
        }
        let copy = last_good.clone();
        let packed = spawn_blocking(move || pack(&copy)).await??;
        let patch = json!({ "metadata": { "resourceVersion": version }, "binaryData": { KEY: packed } });
        match self.api.send::<Object>(Method::PATCH, &self.path, Some(&patch)).await {
            Ok(written) => self.known = Some((written.metadata.resource_version, last_good.clone())),
            Err(error) if has_status(&error, StatusCode::CONFLICT) => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }
}

pub fn pack(last_good: &LastGood<File>) -> Result<String, Failure> {
    // Two domains can be in force from different versions of one file.
    let mut domains: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for (domain, files) in last_good {
        for file in files {
            domains
                .entry((&file.name, file.content.as_deref().unwrap_or_default()))
                .or_default()
                .push(domain.clone());
        }
    }
    let files = domains.into_iter().map(|((name, bytes), domains)| StoredFile {
        name: name.clone(),
        text: input::text(bytes).into(),
        domains,
    });
    let mut packer = std::io::BufWriter::new(GzEncoder::new(Vec::new(), Compression::default()));
    serde_json::to_writer(&mut packer, &Vec::from_iter(files))?;
    Ok(BASE64_STANDARD.encode(packer.into_inner().map_err(|error| error.into_error())?.finish()?))
}

pub fn unpack(packed: &str) -> Result<LastGood<File>, Failure> {
    let mut json = Vec::new();
    GzDecoder::new(&*BASE64_STANDARD.decode(packed)?).take(MAX_UNPACKED_BYTES).read_to_end(&mut json)?;
    let mut last_good = LastGood::new();
    for StoredFile { name, text, domains } in serde_json::from_slice::<Vec<_>>(&json)? {
        let file = Arc::new(File { name, content: Ok(text.into_bytes()) });
        domains.into_iter().for_each(|domain| last_good.entry(domain).or_default().push(Arc::clone(&file)));
    }
    Ok(last_good)
}
