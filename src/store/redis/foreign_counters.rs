//! Reads the counters that another service keeps in the same Redis. Nothing here writes.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::pool::{Pool, Script, Search};
use crate::store::{MayHaveRun, NotSent, StoreError};

/// These reads pass no batcher, so this is what bounds them on each thread when Redis is slow.
const MAX_READS_IN_FLIGHT: usize = 512;

pub struct ForeignCounters {
    pool: Arc<Pool>,
    script: Script,
    permits: Arc<Semaphore>,
}

impl ForeignCounters {
    pub fn new(pool: Arc<Pool>) -> Self {
        // The read is a script because the pool routes scripts on every topology. GET gives a table for a key of
        // another type.
        let script = Script::new(
            "local count = redis.pcall('GET', KEYS[1]) return type(count) == 'string' and count or ''",
        );
        Self { pool, script, permits: Arc::new(Semaphore::new(MAX_READS_IN_FLIGHT)) }
    }

    /// Looks for a key that matches `pattern`, in the syntax of SCAN, and that `is_wanted` accepts.
    pub async fn search(&self, pattern: &str, is_wanted: impl Fn(&[u8]) -> bool) -> Result<Search, NotSent> {
        self.pool.search(pattern, is_wanted).await
    }

    /// A key that is missing, or holds anything but a decimal count, reads as zero.
    pub async fn read(&self, key: Bytes, deadline: Instant) -> Result<u64, StoreError> {
        let permit = timeout_at(deadline, Arc::clone(&self.permits).acquire_owned()).await;
        let permit = permit.map_err(|_| NotSent::OutOfTime)?;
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
