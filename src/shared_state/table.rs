//! A table of entries that expire, in Redis or in this node's memory. `table.lua` describes the layout in Redis.
//!
//! Redis only stores and compares. Summing and merging happen on the nodes, since Redis's time is the scarce thing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::redis::{Redis, SharedScript, StoreClock, text, unreadable};
use crate::algorithm::Micros;
use crate::store::{MayHaveRun, StoreError};

static SCRIPT: LazyLock<SharedScript> = LazyLock::new(|| SharedScript::new(include_str!("table.lua"), false));
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// The most entries that one call reads, so that no call keeps Redis from the limits for long.
const PAGE: usize = 200;

/// A change to one entry.
pub struct Write {
    key: String,
    expected: Option<Bytes>,
    value: Bytes,
    lifetime: Micros,
}

impl Write {
    pub fn set(key: impl Into<String>, value: impl Into<Bytes>, lifetime: Micros) -> Self {
        Self { key: key.into(), expected: None, value: value.into(), lifetime }
    }

    pub fn delete(key: impl Into<String>) -> Self {
        Self::set(key, "", 0)
    }

    /// Makes the whole call depend on the entry still having this value. An empty one stands for no entry.
    pub fn replacing(self, expected: Bytes) -> Self {
        Self { expected: Some(expected), ..self }
    }
}

pub struct Table {
    /// Past this many entries, those that end first are dropped.
    pub(super) max_entries: usize,
    pub(super) storage: Storage,
}

pub enum Storage {
    Redis { redis: Redis, name: &'static str },
    Memory { entries: Arc<Mutex<Entries>>, clock: StoreClock },
}

impl Table {
    /// One value for each key, which is empty if there is no such entry.
    pub async fn get(&self, keys: &[String]) -> Result<Vec<Bytes>, StoreError> {
        match &self.storage {
            Storage::Memory { entries, clock } => {
                let (entries, now) = (entries.lock(), clock.now());
                Ok(keys.iter().map(|key| entries.get(key, now)).collect())
            }
            Storage::Redis { redis, name } => {
                let mut values = Vec::with_capacity(keys.len());
                for page in keys.chunks(PAGE) {
                    values.extend(
                        call(redis, name, "get", page.iter().cloned().map(Bytes::from).collect()).await?,
                    );
                }
                (values.len() == keys.len()).then_some(values).ok_or_else(unreadable)
            }
        }
    }

    pub async fn get_one(&self, key: &str) -> Result<Bytes, StoreError> {
        Ok(self.get(&[key.to_owned()]).await?.pop().unwrap_or_default())
    }

    pub async fn list(&self) -> Result<BTreeMap<String, Bytes>, StoreError> {
        self.read_all("list").await
    }

    pub async fn keys(&self) -> Result<Vec<String>, StoreError> {
        Ok(self.read_all("keys").await?.into_keys().collect())
    }

    async fn read_all(&self, action: &'static str) -> Result<BTreeMap<String, Bytes>, StoreError> {
        match &self.storage {
            Storage::Memory { entries, clock } => Ok(entries.lock().list(clock.now())),
            Storage::Redis { redis, name } => {
                let (mut entries, mut cursor) = (BTreeMap::new(), Bytes::new());
                loop {
                    let mut parts = call(redis, name, action, vec![cursor]).await?;
                    cursor = parts.pop().ok_or_else(unreadable)?;
                    entries.extend(parts.as_chunks().0.iter().map(|[key, value]| (text(key), value.clone())));
                    if cursor.is_empty() {
                        return Ok(entries);
                    }
                }
            }
        }
    }

    /// Whether a `write` is known to have changed nothing. One that may have run must not be repeated, if it adds.
    pub fn wrote_nothing(outcome: &Result<bool, StoreError>) -> bool {
        matches!(outcome, Ok(false) | Err(StoreError::NotSent(_)))
    }

    /// Makes all of the writes, or none if an entry does not have the value that its write expects. Returns
    /// whether it made them.
    pub async fn write(&self, writes: Vec<Write>) -> Result<bool, StoreError> {
        match &self.storage {
            Storage::Memory { entries, clock } => {
                Ok(entries.lock().write(writes, self.max_entries, clock.now()))
            }
            Storage::Redis { redis, name } => {
                let mut arguments = vec![self.max_entries.to_string().into()];
                for Write { key, expected, value, lifetime } in writes {
                    let expected =
                        expected.map(|expected| [b"=", &expected[..]].concat()).unwrap_or_default();
                    arguments.extend([
                        key.into(),
                        expected.into(),
                        value,
                        lifetime.div_ceil(1000).to_string().into(),
                    ]);
                }
                Ok(call(redis, name, "write", arguments).await? == ["written"])
            }
        }
    }
}

async fn call(
    redis: &Redis,
    name: &str,
    action: &'static str,
    arguments: Vec<Bytes>,
) -> Result<Vec<Bytes>, StoreError> {
    let keys = vec![redis.key(name, ""), redis.key(name, "{values}")];
    let reply = timeout(CALL_TIMEOUT, redis.call(&SCRIPT, keys, action, arguments)).await;
    reply.map_err(|_| MayHaveRun::NoReplyInTime)?
}

/// A table's contents in memory.
#[derive(Default)]
pub struct Entries {
    /// Each entry's end and value.
    by_key: BTreeMap<String, (Micros, Bytes)>,
    by_end: BTreeSet<(Micros, String)>,
}

impl Entries {
    fn get(&self, key: &str, now: Micros) -> Bytes {
        self.by_key.get(key).filter(|(end, _)| *end > now).map(|(_, value)| value.clone()).unwrap_or_default()
    }

    fn list(&self, now: Micros) -> BTreeMap<String, Bytes> {
        let live = self.by_key.iter().filter(|(_, (end, _))| *end > now);
        live.map(|(key, (_, value))| (key.clone(), value.clone())).collect()
    }

    fn write(&mut self, writes: Vec<Write>, max_entries: usize, now: Micros) -> bool {
        let is_outdated =
            |write: &Write| write.expected.as_ref().is_some_and(|it| *it != self.get(&write.key, now));
        if writes.iter().any(is_outdated) {
            return false;
        }
        for Write { key, value, lifetime, .. } in writes {
            let end = now.saturating_add(lifetime);
            if let Some((old_end, _)) = self.by_key.insert(key.clone(), (end, value)) {
                self.by_end.remove(&(old_end, key.clone()));
            }
            self.by_end.insert((end, key));
        }
        while self.by_end.first().is_some_and(|(end, _)| *end <= now || self.by_key.len() > max_entries)
            && let Some((_, key)) = self.by_end.pop_first()
        {
            self.by_key.remove(&key);
        }
        true
    }
}
