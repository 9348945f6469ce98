//! One collection in Redis, and how far this node has read its changes. `change_log.lua` describes the layout.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::error::WriteError;
use super::kind::{Kind, Record};
use super::redis::{Redis, SharedScript, number, text, unreadable};
use super::replica::{Replica, mark_all_unstored};
use crate::store::StoreError;

static SCRIPT: LazyLock<SharedScript> =
    LazyLock::new(|| SharedScript::new(include_str!("change_log.lua"), true));
/// The head of a Redis with no log. Such a Redis looks the same after it is emptied.
const START: &str = "0 -";
/// A scan makes room for the records that Redis counts, up to this many, since growing later would stall the thread.
const MAX_PLAUSIBLE_RECORDS: usize = 20_000_000;

/// A point in one history of changes. A Redis that has lost changes no longer has it.
pub type Position = Bytes;

/// A stretch of the log.
pub struct Changes {
    /// The current record of each key that changed in this stretch.
    pub records: Vec<Record>,
    pub reached: Position,
    pub head: Position,
}

/// One page of a scan of all records.
pub struct Page {
    pub records: Vec<Record>,
    /// The cursor of the next page, if there is one.
    pub next: Option<u64>,
    /// The number of records on all pages together.
    pub total: usize,
    pub head: Position,
}

pub struct ChangeLog {
    redis: Redis,
    key: Bytes,
    /// The replica has every change up to here. `None` until a scan has ended.
    pub position: Option<Position>,
    /// When this node last found that Redis had lost changes.
    pub lost_at: Option<Instant>,
}

/// The head of each of these logs, from one call. Their keys must have the same hash tag.
pub async fn heads(redis: &Redis, keys: Vec<Bytes>) -> Result<Vec<Position>, StoreError> {
    redis.call(&SCRIPT, keys, "heads", Vec::new()).await
}

impl ChangeLog {
    pub fn new(redis: Redis, key: Bytes) -> Self {
        Self { redis, key, position: None, lost_at: None }
    }

    /// Brings other nodes' changes into the replica. It reads every record only the first time, when Redis
    /// has lost changes, or when this node has missed more than the log keeps.
    pub async fn catch_up<K: Kind>(&mut self, replica: &Mutex<Replica<K>>) -> Result<(), WriteError> {
        if self.position.is_some() {
            if self.follow(replica).await? {
                return Ok(());
            }
            self.lost_at = Some(Instant::now());
            if K::LOGS_LOSS {
                tracing::warn!(
                    "Redis has lost {}s, or this node has missed many; comparing all of them",
                    K::NAME
                );
            }
        }
        // One retry only: a total that is wrong twice comes from damage, which must not block reads.
        if !self.merge_all(replica).await? {
            self.merge_all(replica).await?;
        }
        self.follow(replica).await?.then_some(()).ok_or(WriteError::Contended)
    }

    /// Merges the changes up to the log's head. Returns false if the log does not have this node's position.
    async fn follow<K: Kind>(&mut self, replica: &Mutex<Replica<K>>) -> Result<bool, StoreError> {
        while let Some(position) = &self.position
            && let Some(Changes { records, reached, head }) = self.read(position).await?
        {
            replica.lock().merge(&records);
            if *self.position.insert(reached) == head {
                return Ok(true);
            }
        }
        self.position = None;
        Ok(false)
    }

    /// Merges every stored record, and marks for repair those that only the replica has. Returns whether as many
    /// came as Redis counted. A failover between two pages makes a scan miss some.
    async fn merge_all<K: Kind>(&mut self, replica: &Mutex<Replica<K>>) -> Result<bool, StoreError> {
        self.position = None;
        let mut page = self.scan(0).await?;
        mark_all_unstored(replica).await;
        let (start, mut expected) = (page.head.clone(), page.total);
        let hasher = RandomState::new();
        let mut seen = HashSet::with_capacity(expected.min(MAX_PLAUSIBLE_RECORDS));
        loop {
            replica.lock().merge(&page.records);
            seen.extend(page.records.iter().map(|record| hasher.hash_one(&record.key)));
            expected = expected.min(page.total);
            let Some(cursor) = page.next else { break };
            page = self.scan(cursor).await?;
        }
        // Records without a log are written again, since only a log shows when Redis loses them.
        if start == START {
            mark_all_unstored(replica).await;
        }
        // Reading the log from where the scan began finds what changed meanwhile.
        self.position = Some(start);
        Ok(seen.len() >= expected)
    }

    /// Writes all of the records and returns true, or writes none if another node has written since `catch_up`.
    pub async fn append(&mut self, records: Vec<Record>) -> Result<bool, StoreError> {
        let Some(position) = self.position.clone() else { return Ok(false) };
        let mut arguments = vec![position, format!("{:016x}", fastrand::u64(..)).into()];
        arguments.extend(records.into_iter().flat_map(|record| [record.key.into(), record.value.into()]));
        let Some(head) = self.call("append", arguments).await?.pop() else { return Ok(false) };
        self.position = Some(head);
        Ok(true)
    }

    /// The changes after `since`. `None` if the log does not have that position.
    pub async fn read(&self, since: &Position) -> Result<Option<Changes>, StoreError> {
        let parts = self.call("read", vec![since.clone()]).await?;
        let [head, pairs @ .., reached] = &parts[..] else { return Err(unreadable()) };
        let changes = Changes { records: records(pairs), reached: reached.clone(), head: head.clone() };
        Ok((!reached.is_empty()).then_some(changes))
    }

    /// Reads one page of all records. The first cursor is zero.
    pub async fn scan(&self, cursor: u64) -> Result<Page, StoreError> {
        let parts = self.call("scan", vec![cursor.to_string().into()]).await?;
        let [head, next, total, pairs @ ..] = &parts[..] else { return Err(unreadable()) };
        let next = Some(number(next)?).filter(|next| *next != 0);
        Ok(Page { records: records(pairs), next, total: number(total)? as usize, head: head.clone() })
    }

    /// Lets the hash expire a day from the first call.
    pub async fn retire(&self) -> Result<(), StoreError> {
        self.call("retire", Vec::new()).await.map(drop)
    }

    async fn call(&self, action: &'static str, arguments: Vec<Bytes>) -> Result<Vec<Bytes>, StoreError> {
        self.redis.call(&SCRIPT, vec![self.key.clone()], action, arguments).await
    }
}

fn records(pairs: &[Bytes]) -> Vec<Record> {
    pairs.as_chunks().0.iter().map(|[key, value]| Record { key: text(key), value: text(value) }).collect()
}
