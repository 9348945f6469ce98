//! The audit log: who changed what, when and why.
//!
//! Every node keeps the latest entries in memory, in its *replica*, and answers from there. A new entry goes into
//! the replica first and is then stored, so one that Redis cannot take now is stored when it is back. For the
//! same reason the nodes put the log back if Redis loses it.

mod entry;
mod file;
mod replica;
mod ring;
mod rule_changes;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub use self::entry::{AuditEntry, AuditFilter, Author, Change, LimitChange};
use self::file::AuditFile;
use self::replica::Replica;
use self::ring::Ring;
pub(super) use self::rule_changes::RuleChanges;
use super::tables::Tables;
use crate::algorithm::{Micros, SECOND};
use crate::store::StoreError;

/// The log keeps this many of the latest entries.
const MAX_ENTRIES: usize = 5000;
/// How long a change or a reader waits for storage. An entry that is not stored by then is stored later.
const SYNC_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: std::io::Error },
    #[error("the audit log's storage is busy")]
    Busy,
}

enum Storage {
    Redis(Ring),
    File(AuditFile),
    /// The entries end with the process.
    None,
}

pub struct AuditLog {
    replica: Mutex<Replica>,
    storage: tokio::sync::Mutex<Storage>,
}

impl AuditLog {
    /// A log in Redis if there is one, else in `file` if there is one. `sync` reads it.
    pub(super) fn new(redis: Option<Arc<Tables>>, file: Option<PathBuf>) -> Self {
        let storage = match (redis, file) {
            (Some(tables), _) => Storage::Redis(Ring::new(tables)),
            (None, Some(path)) => Storage::File(AuditFile::new(path)),
            (None, None) => Storage::None,
        };
        Self { replica: Mutex::default(), storage: storage.into() }
    }

    /// The time for a new entry: `now`, or just after the newest entry if that is a little later. Clocks differ by
    /// a few milliseconds, and a change must not be listed before one that it followed.
    pub(super) fn next_time(&self, now: Micros) -> Micros {
        let newest = self.replica.lock().newest_first().next().map_or(0, |entry| entry.at);
        if (now..now + SECOND).contains(&newest) { newest + 1 } else { now }
    }

    pub(super) fn has_unstored(&self) -> bool {
        !self.replica.lock().unstored(1).is_empty()
    }

    /// Adds an entry and tries to store it. The next `sync` tries again, and reports a failure.
    pub(super) async fn add(&self, entry: AuditEntry) {
        self.replica.lock().insert(entry, false);
        let _ = self.sync_briefly().await;
    }

    /// Reads the entries of other nodes, and stores those that storage lacks.
    pub(super) async fn sync(&self) -> Result<(), AuditError> {
        match &mut *self.storage.lock().await {
            Storage::Redis(ring) => Ok(ring.sync(&self.replica).await?),
            Storage::File(file) => file.sync(&self.replica).await,
            Storage::None => {
                let mut replica = self.replica.lock();
                let new = replica.unstored(MAX_ENTRIES);
                replica.mark_stored(&new);
                Ok(())
            }
        }
    }

    pub(super) async fn sync_briefly(&self) -> Result<(), AuditError> {
        tokio::time::timeout(SYNC_TIMEOUT, self.sync()).await.unwrap_or(Err(AuditError::Busy))
    }

    /// Up to `limit` entries that pass the filter, the newest first.
    pub(super) fn list(&self, filter: &AuditFilter, limit: usize) -> Vec<Arc<AuditEntry>> {
        self.replica.lock().newest_first().filter(|entry| filter.passes(entry)).take(limit).cloned().collect()
    }
}
