//! What collections and tables have in common in Redis: the names of keys, the clock, and the framing of a script's
//! call, which `prelude.lua` describes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::algorithm::Micros;
use crate::clock::Clock;
use crate::store::redis::{ClockOffset, ClockSource, Pool, Script};
use crate::store::{MayHaveRun, StoreError};

/// How long a call that was not sent, for want of a connection or after a redirection, is tried again.
const RETRY_FOR: Duration = Duration::from_secs(1);

/// The time that all nodes share, however wrong their own clocks are. It is Redis's, and keeps running during an
/// outage. The node's clock stands in until Redis has answered, on the embedded store, and under `WEIR_CLOCK=node`.
#[derive(Clone)]
pub struct StoreClock {
    node: Clock,
    redis: Arc<Mutex<Option<ClockOffset>>>,
}

impl StoreClock {
    pub fn now(&self) -> Micros {
        self.redis.lock().map_or_else(|| self.node.now(), |offset| offset.on_server(Instant::now()))
    }
}

impl From<Clock> for StoreClock {
    fn from(node: Clock) -> Self {
        Self { node, redis: Arc::default() }
    }
}

#[derive(Clone)]
pub struct Redis {
    pub pool: Arc<Pool>,
    pub key_prefix: Arc<str>,
    pub clock: StoreClock,
}

pub struct SharedScript {
    script: Script,
    /// In a Cluster the keys are on different servers, and only one of their clocks can be the fleet's.
    sets_clock: bool,
}

impl SharedScript {
    pub fn new(source: &str, sets_clock: bool) -> Self {
        Self { script: Script::new([include_str!("prelude.lua"), source].concat()), sets_clock }
    }
}

impl Redis {
    pub fn key(&self, tag: &str, suffix: &str) -> Bytes {
        format!("{}w1{{{tag}}}{suffix}", self.key_prefix).into()
    }

    /// Runs one action of a script, and returns the parts of its reply that follow the time.
    pub async fn call(
        &self,
        SharedScript { script, sets_clock }: &SharedScript,
        keys: Vec<Bytes>,
        action: &'static str,
        arguments: Vec<Bytes>,
    ) -> Result<Vec<Bytes>, StoreError> {
        let reads_clock = self.pool.clock() == ClockSource::Store;
        let node_time = if reads_clock { String::new() } else { self.clock.now().to_string() };
        let arguments = [action.into(), node_time.into()].into_iter().chain(arguments).collect();
        let sent = Instant::now();
        let mut reply = self.pool.eval(script, keys, arguments, sent + RETRY_FOR).await?;
        let time = number(&take_part(&mut reply)?)?;
        if reads_clock && *sets_clock {
            let mut offset = self.clock.redis.lock();
            offset.get_or_insert(ClockOffset::guess(sent)).observe(sent, time, Instant::now());
        }
        std::iter::from_fn(|| (!reply.is_empty()).then(|| take_part(&mut reply))).collect()
    }
}

/// Splits the first `LENGTH:BYTES` off a reply.
fn take_part(reply: &mut Bytes) -> Result<Bytes, StoreError> {
    let colon = memchr::memchr(b':', reply).ok_or_else(unreadable)?;
    let length = number(&reply.split_to(colon + 1)[..colon])? as usize;
    (length <= reply.len()).then(|| reply.split_to(length)).ok_or_else(unreadable)
}

pub fn number(digits: &[u8]) -> Result<u64, StoreError> {
    str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).ok_or_else(unreadable)
}

pub fn text(part: &[u8]) -> String {
    String::from_utf8_lossy(part).into_owned()
}

pub fn unreadable() -> StoreError {
    MayHaveRun::UnreadableReply("it does not have the parts of a shared record").into()
}
