//! The durable copy of a collection, and the pace at which it is written.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use utoipa::ToSchema;

use super::change_log::ChangeLog;
use super::error::{FileError, WriteError};
use super::kind::{Change, Kind};
use super::node::{Keeping, SharedState};
use super::replica::{Replica, records_of};
use super::state_file::StateFile;
use crate::atomic_file::{has_folder, make_folder_of};

/// A long run of batches pauses after this many, for as long as `PAUSE_IN_BATCHES` of them took. Redis accepts a write
/// only from a node that has read every earlier one, which another node would otherwise never manage during an import.
const BATCHES_BETWEEN_PAUSES: u32 = 24;
const PAUSE_IN_BATCHES: u32 = 4;
const MAX_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeptIn {
    Redis,
    StateFile,
    /// The values end with the process.
    Memory,
}

pub enum Storage {
    Redis(ChangeLog),
    File(Arc<Mutex<StateFile>>),
    /// A file in the default folder, which nothing has needed yet.
    FileToMake(PathBuf),
    None,
}

impl Storage {
    /// Reads the state file into the replica, if there is one.
    pub fn open<K: Kind>(state: &SharedState, replica: &mut Replica<K>) -> Result<Self, FileError> {
        if let Some(log) = state.change_log(K::SUFFIX) {
            return Ok(Self::Redis(log));
        }
        let Some(path) = state.state_file(K::SUFFIX) else { return Ok(Self::None) };
        if matches!(state.keeping, Keeping::Default(_)) && !has_folder(&path) {
            return Ok(Self::FileToMake(path));
        }
        let (file, records) = StateFile::open(&path)?;
        replica.merge(&records);
        Ok(Self::File(Arc::new(file.into())))
    }

    pub fn kept_in(&self) -> KeptIn {
        match self {
            Self::Redis(_) => KeptIn::Redis,
            Self::File(_) | Self::FileToMake(_) => KeptIn::StateFile,
            Self::None => KeptIn::Memory,
        }
    }

    /// Stores all of the changes and returns true, or stores none because another node has written meanwhile.
    pub async fn write<K: Kind>(&mut self, changes: &[Change<K>]) -> Result<bool, WriteError> {
        let records = || Vec::from_iter(changes.iter().map(Change::to_record));
        match self {
            Self::Redis(log) => return Ok(log.append(records()).await?),
            Self::File(file) => {
                let (file, records) = (Arc::clone(file), records());
                spawn_blocking(move || file.lock().append(&records)).await??;
            }
            Self::FileToMake(path) => {
                let (path, records) = (path.clone(), records());
                let make = move || {
                    make_folder_of(&path).map_err(|cause| FileError { path: path.clone(), cause })?;
                    let (mut file, _) = StateFile::open(&path)?;
                    file.append(&records).map(|()| file)
                };
                *self = Self::File(Arc::new(spawn_blocking(make).await??.into()));
            }
            Self::None => {}
        }
        Ok(true)
    }

    /// Rewrites the state file if it is mostly superseded records. Redis has none.
    pub async fn compact<K: Kind>(&self, replica: &Arc<Mutex<Replica<K>>>) -> Result<(), WriteError> {
        if let Self::File(file) = self
            && file.lock().needs_compaction(replica.lock().record_count())
        {
            let (file, records) = (Arc::clone(file), Arc::clone(replica));
            let snapshot = move || Vec::from_iter(records_of(records, None).map(|it| it.to_record()));
            spawn_blocking(move || file.lock().rewrite(&snapshot())).await??;
        }
        Ok(())
    }
}

/// Leaves gaps in a long run of batches, in which other nodes can write.
pub struct Pace {
    has_other_writers: bool,
    batches: u32,
    since: Instant,
}

impl Pace {
    pub fn new(kept_in: KeptIn) -> Self {
        Self { has_other_writers: kept_in == KeptIn::Redis, batches: 0, since: Instant::now() }
    }

    pub async fn after_batch(&mut self) {
        self.batches += 1;
        if self.has_other_writers && self.batches == BATCHES_BETWEEN_PAUSES {
            sleep((self.since.elapsed() / BATCHES_BETWEEN_PAUSES * PAUSE_IN_BATCHES).min(MAX_PAUSE)).await;
            self.batches = 0;
            self.since = Instant::now();
        }
    }
}
