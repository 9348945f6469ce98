//! Moves the pins and the audit log that release 0.1.1 stored into their collections.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use serde_json::Value;
use tokio::time::sleep;

use crate::fleet::{AuditEntry, AuditLog};
use crate::overrides::{Pin, Tables};
use crate::shared_state::{
    Change, Collection, FileError, Kind, Record, SharedState, Target, WriteError, state_file,
};

const AUDIT_FILE_HEADER: &[u8] = b"weir audit 1\n";
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const SLOW_RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// Rewrites the former audit file, which has a line of JSON for each entry, as a state file. The caller must hold
/// the lock of `state_file`.
pub fn convert_audit_file(state_file: &Path, state: &SharedState) -> Result<(), FileError> {
    let former = state_file.with_added_extension("audit");
    let read = || fs::read(&former).ok().filter(|bytes| bytes.starts_with(AUDIT_FILE_HEADER));
    let Some((bytes, path)) = read().zip(state.state_file(AuditEntry::SUFFIX)) else { return Ok(()) };
    let entries = bytes.split(|byte| *byte == b'\n').filter_map(audit_entry);
    let records: Vec<_> =
        entries.map(|(target, entry)| Change::new(target, 0, Some(entry)).to_record()).collect();
    let convert = || -> io::Result<()> {
        state_file::replace(&path, &records)?;
        // The two paths differ if the state file is a link.
        read().map_or(Ok(()), |_| fs::remove_file(&former))
    };
    convert().map_err(|cause| FileError { path, cause })
}

/// Copies from the former hashes in Redis. These stay for a day, so that a rollout loses nothing that its last old
/// nodes write. A value that a collection has, or has deleted, is not copied again.
pub struct RedisMigration {
    pub state: SharedState,
    pub tables: Arc<Tables>,
    pub pins: Arc<Collection<Pin>>,
    pub audit: AuditLog,
}

impl RedisMigration {
    /// Returns after one attempt, and goes on in the background if that failed.
    pub async fn start(self) {
        if self.attempt().await.is_ok() {
            return;
        }
        // The node waits for one more attempt after the pins' collection has loaded, and no longer. In a Cluster, a
        // master that is down and has only a former hash must not keep every new node from being ready.
        self.tables.mark_unread();
        tokio::spawn(async move {
            while !self.pins.has_loaded() {
                sleep(RETRY_INTERVAL).await;
            }
            let mut result = self.attempt().await;
            self.tables.mark_read();
            while result.is_err() {
                sleep(SLOW_RETRY_INTERVAL).await;
                result = self.attempt().await;
            }
        });
    }

    async fn attempt(&self) -> Result<(), WriteError> {
        self.copy("pools", &self.pins, pins).await?;
        self.copy("fleet1:audit", &self.audit, |field| Vec::from_iter(audit_entry(field.value.as_bytes())))
            .await
    }

    async fn copy<K: Kind>(
        &self,
        tag: &str,
        collection: &Collection<K>,
        values_in: fn(&Record) -> Vec<(Target, K)>,
    ) -> Result<(), WriteError> {
        let Some(hash) = self.state.former_hash(tag) else { return Ok(()) };
        collection.catch_up().await?;
        let mut cursor = Some(0);
        while let Some(next) = cursor {
            let page = hash.scan(next).await?;
            page.records
                .iter()
                .flat_map(values_in)
                .for_each(|(target, value)| collection.add_unstored(target, value));
            cursor = page.next;
        }
        collection.sync().await?;
        Ok(hash.retire().await?)
    }
}

fn audit_entry(json: &[u8]) -> Option<(Target, AuditEntry)> {
    let entry = serde_json::from_slice::<AuditEntry>(json).ok().filter(|entry| !entry.id.is_empty())?;
    Some((entry.target(), entry))
}

/// The pins in the field that has the record of all adaptive pools.
fn pins(field: &Record) -> Vec<(Target, Pin)> {
    let record: Value = serde_json::from_str(&field.value).unwrap_or_default();
    let pin_of = |record: &Value| {
        let (pool, pin) = (&record["pool"], &record["pin"]);
        let target = Pin::target(pool["domain"].as_str()?, pool["descriptor"].as_str()?).ok()?;
        Some((target, Pin { amount: pin["amount"].as_u64()?, expires_at: pin["expires_at"].as_u64() }))
    };
    record["pools"].as_array().into_iter().flatten().filter_map(pin_of).collect()
}
