//! This node's access to the shared state: its id, the store's clock, and where collections and tables are kept.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::change_log::{self, ChangeLog, Position};
use super::redis::{Redis, StoreClock};
use super::table::{Entries, Storage, Table};
use crate::algorithm::Micros;
use crate::clock::Clock;
use crate::store::redis::Pool;

/// How often a node looks for changes: well within the second in which a change must reach every node.
pub const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// All collections have this hash tag, so that one call can ask about all of them.
const COLLECTIONS_TAG: &str = "overrides";

/// Tells this process from every other node, and from itself before a restart. The default is a new random id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeId(NonZeroU32);

impl NodeId {
    pub fn get(self) -> u32 {
        self.0.get()
    }
}

impl Default for NodeId {
    fn default() -> Self {
        Self(NonZeroU32::MIN.saturating_add(fastrand::u32(..)))
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:08x}", self.0)
    }
}

/// The latest head of each collection's change log, by the collection's suffix. `None` if it is not known.
pub type Heads = BTreeMap<&'static str, Option<Position>>;

type TablesInMemory = HashMap<&'static str, Arc<Mutex<Entries>>>;

/// Where the embedded store keeps its collections.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Keeping {
    /// They end with the process.
    #[default]
    Off,
    /// The operator's path, which must be usable from the start.
    Named(PathBuf),
    /// The default path, whose folder is made when there is first something to keep.
    Default(PathBuf),
    /// The default path cannot be written, so what must last is refused with this message.
    Impossible(Arc<str>),
}

impl Keeping {
    pub fn path(&self) -> Option<&PathBuf> {
        if let Self::Named(path) | Self::Default(path) = self { Some(path) } else { None }
    }
}

#[derive(Clone)]
pub struct SharedState {
    node_id: NodeId,
    pub(super) clock: StoreClock,
    redis: Option<Redis>,
    pub(super) keeping: Keeping,
    tables_in_memory: Arc<Mutex<TablesInMemory>>,
    pub(super) heads: watch::Sender<Heads>,
}

impl SharedState {
    pub fn embedded(node_id: NodeId, clock: Clock, keeping: Keeping) -> Self {
        let (tables_in_memory, heads) = Default::default();
        Self { node_id, clock: clock.into(), redis: None, keeping, tables_in_memory, heads }
    }

    /// State that no other node shares and that ends with the process, as a simulation has.
    pub fn in_memory(clock: Clock) -> Self {
        Self::embedded(NodeId::default(), clock, Keeping::Off)
    }

    pub fn in_redis(node_id: NodeId, clock: Clock, pool: Arc<Pool>, key_prefix: &str) -> Self {
        let state = Self::embedded(node_id, clock, Keeping::Off);
        Self {
            redis: Some(Redis { pool, key_prefix: key_prefix.into(), clock: state.clock.clone() }),
            ..state
        }
    }

    /// The same tables as another node sees them, for a simulated fleet.
    pub fn for_node(&self, node_id: NodeId) -> Self {
        Self { node_id, ..self.clone() }
    }

    pub fn node_id(&self) -> NodeId {
        self.node_id
    }

    /// The time that all nodes share.
    pub fn now(&self) -> Micros {
        self.clock.now()
    }

    pub fn is_in_redis(&self) -> bool {
        self.redis.is_some()
    }

    /// Whether collections outlive the process.
    pub fn is_durable(&self) -> bool {
        self.is_in_redis() || self.keeping.path().is_some()
    }

    /// The table of this name, whose keys in Redis begin with `w1{<name>}`. Another format must take another name.
    pub fn table(&self, name: &'static str, max_entries: usize) -> Table {
        let storage = match self.redis.clone() {
            Some(redis) => Storage::Redis { redis, name },
            None => {
                let entries = Arc::clone(self.tables_in_memory.lock().entry(name).or_default());
                Storage::Memory { entries, clock: self.clock.clone() }
            }
        };
        Table { max_entries, storage }
    }

    /// The path of a collection's state file. If `WEIR_STATE_FILE` is a link, it lies beside the link's target.
    pub fn state_file(&self, suffix: &str) -> Option<PathBuf> {
        let base = self.keeping.path()?;
        let mut path = base.canonicalize().unwrap_or_else(|_| base.clone()).into_os_string();
        path.push(suffix);
        Some(path.into())
    }

    /// The hash in Redis that has this tag and no suffix, for reading what an earlier release kept there.
    pub fn former_hash(&self, tag: &str) -> Option<ChangeLog> {
        self.redis.as_ref().map(|redis| ChangeLog::new(redis.clone(), redis.key(tag, "")))
    }

    pub(super) fn change_log(&self, suffix: &str) -> Option<ChangeLog> {
        self.redis.as_ref().map(|redis| ChangeLog::new(redis.clone(), redis.key(COLLECTIONS_TAG, suffix)))
    }

    /// Wakes the started collections in each interval, for as long as the runtime lives.
    pub async fn drive_collections(self) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let suffixes: Vec<_> = self.heads.borrow().keys().copied().collect();
            let mut found = self.read_heads(&suffixes).await.into_iter();
            self.heads
                .send_modify(|heads| heads.extend(suffixes.iter().map(|suffix| (*suffix, found.next()))));
        }
    }

    /// If the call fails there are no heads, and each collection finds out for itself what is wrong.
    pub(super) async fn read_heads(&self, suffixes: &[&str]) -> Vec<Bytes> {
        let Some(redis) = self.redis.as_ref().filter(|_| !suffixes.is_empty()) else { return Vec::new() };
        let keys = suffixes.iter().map(|suffix| redis.key(COLLECTIONS_TAG, suffix)).collect();
        change_log::heads(redis, keys).await.unwrap_or_default()
    }
}
