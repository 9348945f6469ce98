//! Reads the counters that another service keeps in the same Redis. Nothing here writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::keys::Keys;
use super::pool::{Pool, Script, Search};
use crate::store::{MayHaveRun, NotSent, StoreError, Tag};

/// These reads pass no batcher, so this is what bounds them on each thread when Redis is slow.
const MAX_READS_IN_FLIGHT: usize = 512;
const PERMISSION_TIMEOUT: Duration = Duration::from_secs(2);

pub struct ForeignCounters {
    pool: Arc<Pool>,
    script: Script,
    permits: Arc<Semaphore>,
    /// A key that Weir's own ACL allows, by which a question about the ACL is routed.
    own_key: Bytes,
    /// The ACL has allowed a read, so later ones do not ask first.
    is_readable: AtomicBool,
}

impl ForeignCounters {
    pub fn new(pool: Arc<Pool>, keys: &Keys) -> Self {
        // The read is a script because the pool routes scripts on every topology. GET gives a table for a key of
        // another type.
        let script = Script::new(
            "local count = redis.pcall('GET', KEYS[1]) return type(count) == 'string' and count or ''",
        );
        let (permits, own_key) =
            (Arc::new(Semaphore::new(MAX_READS_IN_FLIGHT)), keys.of_tag(Tag::new(b"", None)).into());
        Self { pool, script, permits, own_key, is_readable: AtomicBool::new(false) }
    }

    /// Looks for a key that matches `pattern`, in the syntax of SCAN, and that `is_wanted` accepts.
    pub async fn search(
        &self,
        pattern: &str,
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<Search, StoreError> {
        match self.is_allowed("SCAN", "0".into(), Instant::now() + PERMISSION_TIMEOUT).await? {
            true => Ok(self.pool.search(pattern, is_wanted).await?),
            false => Ok(Search::Incomplete),
        }
    }

    /// Asks the ACL, since a command that it denies is logged by Redis as an offence. Redis before 7 cannot be asked.
    async fn is_allowed(
        &self,
        command: &'static str,
        argument: Bytes,
        deadline: Instant,
    ) -> Result<bool, StoreError> {
        let script = Script::new(
            "return redis.acl_check_cmd and not redis.acl_check_cmd(unpack(ARGV)) and 'no' or ''",
        );
        let answer =
            self.pool.eval(&script, vec![self.own_key.clone()], vec![command.into(), argument], deadline);
        Ok(timeout_at(deadline, answer).await.map_err(|_| MayHaveRun::NoReplyInTime)??.is_empty())
    }

    /// A key that is missing, or holds anything but a decimal count, reads as zero.
    pub async fn read(&self, key: Bytes, deadline: Instant) -> Result<u64, StoreError> {
        let permit = timeout_at(deadline, Arc::clone(&self.permits).acquire_owned()).await;
        let permit = permit.map_err(|_| NotSent::OutOfTime)?;
        if !self.is_readable.load(Relaxed) {
            if !self.is_allowed("GET", key.clone(), deadline).await? {
                return Err(MayHaveRun::ErrorReply("NOPERM the ACL does not allow the key".into()).into());
            }
            self.is_readable.store(true, Relaxed);
        }
        let (pool, script) = (Arc::clone(&self.pool), self.script.clone());
        // The task keeps the permit until the reply, also when the deadline has passed.
        let task = tokio::spawn(async move {
            let _permit = permit;
            pool.eval(&script, vec![key], Vec::new(), deadline).await
        });
        let reply = timeout_at(deadline, task).await.map_err(|_| MayHaveRun::NoReplyInTime)?;
        let text = reply.map_err(|_| MayHaveRun::Interrupted)??;
        Ok(str::from_utf8(&text).ok().and_then(|text| text.parse().ok()).unwrap_or(0))
    }
}
