//! Runs scripts on Redis at most once, whatever its topology.
//!
//! fred serves as one plain connection to each primary. Its own retries, cluster routing and liveness
//! checks can replay a command or let one dead shard block the rest, so those jobs are done here.
//! A [`Deployment`] knows the layout (which primary serves which hash slots), each thread's [`Pool`]
//! routes by it, and a `Shard` supervises the `Connection` to each primary.

mod call;
mod cluster;
mod config;
mod connection;
mod deployment;
mod error_reply;
mod fault;
mod health;
mod layout;
mod login;
mod probe;
mod script;
mod sentinel;
mod shard;
mod shard_map;
#[cfg(test)]
mod tests;
mod tunnel;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::RwLock;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use self::call::{Attempt, Call, Obstacle};
pub use self::config::{Auth, ClockSource, Endpoint, Login, RedisSettings, ServerConfig, Topology};
pub use self::connection::LateReply;
pub use self::deployment::Deployment;
use self::deployment::{Discovered, LayoutPublisher};
use self::fault::FaultKind;
pub use self::health::ShardHealth;
pub use self::script::Script;
use self::shard::Shard;
use self::shard_map::ShardMap;
use crate::store::{MayHaveRun, NotSent, StoreError};

/// The pause before a repeat that waits for something to change, such as the end of a slot's move.
const RETRY_PAUSE: Duration = Duration::from_millis(2);
/// Repeats without a pause: enough for MOVED, ASK and NOSCRIPT in a row. A call that needs more is
/// being sent in circles.
const IMMEDIATE_REPEATS: u32 = 4;
/// How many keys one SCAN looks at. A search gives up on a server after a million.
const SCAN_PAGE: &str = "1000";
const MAX_SCAN_PAGES: u32 = 1000;
const SCAN_PAUSE: Duration = Duration::from_millis(10);
const SCAN_TIMEOUT: Duration = Duration::from_secs(2);

/// The result of a search for a key.
pub enum Search {
    Found,
    Absent,
    /// A server has too many keys or refuses SCAN, or a proxy hides the servers.
    Incomplete,
}

/// The settings name something that can never work.
#[derive(Debug, thiserror::Error)]
#[error("Redis at {name} cannot be used: {cause}")]
pub struct Unusable {
    name: Arc<str>,
    cause: Arc<str>,
}

pub struct EvalFailure {
    pub error: StoreError,
    /// Set if the server has stalled with the call in flight.
    pub late_reply: Option<LateReply>,
}

impl From<NotSent> for EvalFailure {
    fn from(error: NotSent) -> Self {
        Self { error: error.into(), late_reply: None }
    }
}

/// One thread's connections. They are driven by the runtime that made them.
pub struct Pool {
    deployment: Deployment,
    shard_map: Arc<RwLock<ShardMap>>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl Pool {
    /// Makes one bounded attempt on each shard, and keeps trying those that fail in the background.
    pub async fn connect(deployment: &Deployment) -> Result<Arc<Self>, Unusable> {
        let discovery = AbortOnDropHandle::new(tokio::spawn(discover(deployment.clone())));
        let mut layouts = deployment.layout.subscribe();
        let first_outcome = layouts.wait_for(|layout| !matches!(layout, Discovered::Pending));
        let discovered = first_outcome.await.map_or(Discovered::Pending, |found| found.clone());
        let shard_map = ShardMap::new(deployment, &discovered, &[]);

        let attempts = join_all(shard_map.shards.iter().map(|shard| shard.settled())).await;
        let mut faults: Vec<_> = attempts.into_iter().filter_map(Result::err).collect();
        if let Discovered::Failed(fault) = discovered {
            faults.push(fault);
        }
        if let Some(fault) = faults.into_iter().find(|fault| fault.kind == FaultKind::Unusable) {
            return Err(Unusable { name: deployment.name(), cause: fault.cause });
        }

        let shard_map = Arc::new(RwLock::new(shard_map));
        let routing =
            tokio::spawn(shard_map::keep_current(Arc::clone(&shard_map), deployment.clone(), layouts));
        let _tasks = [discovery, AbortOnDropHandle::new(routing)];
        Ok(Arc::new(Self { deployment: deployment.clone(), shard_map, _tasks }))
    }

    /// Whether one script may name keys of any hash tag.
    pub fn spans_tags(&self) -> bool {
        self.deployment.holds_every_tag.load(Relaxed)
    }

    pub fn is_cluster(&self) -> bool {
        self.deployment.is_cluster()
    }

    /// The index in the layout of the primary that serves this key.
    pub fn primary_of(&self, key: &[u8]) -> Option<usize> {
        self.shard_map.read().primary_of(key)
    }

    /// Whose clock the scripts must go by.
    pub fn clock(&self) -> ClockSource {
        self.deployment.config.clock
    }

    /// Runs a script that returns one string, on the shard of `keys[0]`. The call is repeated only
    /// after a reply which proves that nothing ran, and not after `retry_until`. Once sent, the call ends
    /// with its reply, or when the connection is lost or found to have stalled. While the shard's breaker
    /// is open, the call fails at once.
    pub async fn eval(
        &self,
        script: &Script,
        keys: Vec<Bytes>,
        args: Vec<Bytes>,
        retry_until: Instant,
    ) -> Result<Bytes, StoreError> {
        self.eval_keeping_late_reply(script, keys, args, retry_until).await.map_err(|failure| failure.error)
    }

    /// As `eval`, for a caller that wants to know what a stalled server did once it wakes.
    pub async fn eval_keeping_late_reply(
        &self,
        script: &Script,
        keys: Vec<Bytes>,
        args: Vec<Bytes>,
        retry_until: Instant,
    ) -> Result<Bytes, EvalFailure> {
        let mut call = Call::new(script, keys, args);
        let mut shard = self.owner(call.routing_key())?;
        let mut repeats = 0;
        loop {
            let connection = shard.connection(retry_until).await?;
            let not_run = match call.send(&connection).await {
                Attempt::Replied(reply) => return Ok(reply),
                Attempt::NotRun(not_run) => not_run,
                Attempt::MayHaveRun(error, late_reply) => {
                    // The loss of the connection is logged as an outage.
                    if let MayHaveRun::ErrorReply(cause) | MayHaveRun::ConnectionLost(cause) = &error
                        && !connection.is_closed()
                    {
                        self.suspect(&shard, cause);
                    }
                    return Err(EvalFailure { error: error.into(), late_reply });
                }
            };
            let (returned, obstacle) = not_run.into_parts();
            call = returned;
            repeats += 1;
            let must_wait = matches!(obstacle, Obstacle::SlotMoving | Obstacle::ConnectionUseless(_));
            if let Obstacle::ConnectionUseless(fault) = &obstacle {
                connection.close(fault.clone());
            }
            if must_wait || repeats > IMMEDIATE_REPEATS {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            shard = self.get_around(obstacle, &mut call, shard)?;
            if Instant::now() >= retry_until {
                return Err(NotSent::OutOfTime.into());
            }
        }
    }

    /// Each primary's address, with one section of its INFO if it gives that within `timeout`.
    pub async fn info_of_primaries(&self, section: &str, timeout: Duration) -> Vec<(String, Option<String>)> {
        let shards = self.shard_map.read().shards.clone();
        let deadline = Instant::now() + timeout;
        let info_of = async |shard: &Shard| {
            let connection = shard.connection(deadline).await.ok()?;
            let reply =
                tokio::time::timeout_at(deadline, connection.call("INFO", vec![section.into()])).await;
            reply.ok()?.ok()?.ok()?.into_string()
        };
        let infos = join_all(shards.iter().map(|shard| info_of(shard))).await;
        shards.iter().map(|shard| shard.address.to_string()).zip(infos).collect()
    }

    /// Scans the primaries for a key that matches `pattern` and that `is_wanted` accepts. The pauses keep that to a few
    /// percent of a server's time.
    pub async fn search(&self, pattern: &str, is_wanted: impl Fn(&[u8]) -> bool) -> Result<Search, NotSent> {
        if !self.is_cluster() && !self.spans_tags() {
            return Ok(Search::Incomplete);
        }
        let shards = self.shard_map.read().shards.clone();
        let mut result = if shards.is_empty() { Err(NotSent::OutOfTime) } else { Ok(Search::Absent) };
        for shard in shards {
            let mut cursor = "0".to_owned();
            for page in 1.. {
                let deadline = Instant::now() + SCAN_TIMEOUT;
                let connection = shard.connection(deadline).await?;
                let arguments = [&cursor, "MATCH", pattern, "COUNT", SCAN_PAGE].map(Into::into).into();
                let reply = tokio::time::timeout_at(deadline, connection.call("SCAN", arguments)).await;
                let reply = reply.ok().and_then(Result::ok).ok_or(NotSent::OutOfTime)?;
                let Some((next, keys)) = reply.ok().and_then(|it| it.convert::<(String, Vec<Bytes>)>().ok())
                else {
                    return Ok(Search::Incomplete);
                };
                if keys.iter().any(|key| is_wanted(key)) {
                    return Ok(Search::Found);
                } else if next == "0" {
                    break;
                } else if page == MAX_SCAN_PAGES {
                    result = Ok(Search::Incomplete);
                    break;
                }
                cursor = next;
                tokio::time::sleep(SCAN_PAUSE).await;
            }
        }
        result
    }

    fn owner(&self, key: &[u8]) -> Result<Arc<Shard>, NotSent> {
        self.shard_map.read().owner(key).cloned()
    }

    /// Logs an unexpected error reply, and has a probe find out whether every call would get one.
    fn suspect(&self, shard: &Shard, cause: &str) {
        self.deployment.registry.warn_throttled(&shard.name, cause);
        shard.request_probe();
    }

    /// Prepares the repeat of a call that `shard` did not run, and gives the shard to send it to.
    fn get_around(
        &self,
        obstacle: Obstacle,
        call: &mut Call<'_>,
        shard: Arc<Shard>,
    ) -> Result<Arc<Shard>, NotSent> {
        let redirect = |target: Endpoint| {
            self.shard_map.write().redirect_target(&self.deployment, target.relative_to(&shard.address))
        };
        match obstacle {
            Obstacle::ScriptNotCached => {
                call.with_source = true;
                Ok(shard)
            }
            Obstacle::Moved(_) | Obstacle::Ask(_) if !self.deployment.is_cluster() => {
                self.suspect(&shard, probe::IS_CLUSTER_NODE);
                Err(NotSent::Unavailable(probe::IS_CLUSTER_NODE.into()))
            }
            Obstacle::Refused(cause) => {
                self.suspect(&shard, &cause);
                Err(NotSent::Unavailable(cause))
            }
            Obstacle::Moved(owner) => {
                self.deployment.refresh.notify_one();
                call.asking = false;
                redirect(owner).inspect(|owner| self.shard_map.write().note_move(call.routing_key(), owner))
            }
            Obstacle::Ask(importer) => {
                call.asking = true;
                redirect(importer)
            }
            Obstacle::OutOfMemory(cause) => {
                self.deployment.registry.warn_throttled(&shard.name, &cause);
                Err(NotSent::OutOfMemory(cause))
            }
            Obstacle::SlotMoving | Obstacle::ConnectionUseless(_) => {
                call.asking = false;
                self.owner(call.routing_key())
            }
        }
    }
}

/// Keeps a deployment's layout current. Every thread runs this. One does the work, and another takes over if that one
/// ends.
async fn discover(deployment: Deployment) {
    let _turn = deployment.discovery.lock().await;
    let publisher = LayoutPublisher::new(deployment.clone());
    match &deployment.config.topology {
        Topology::Single(_) => {}
        Topology::Sentinel { master, sentinels } => {
            sentinel::follow(&deployment, master, sentinels, publisher).await
        }
        Topology::Cluster { seeds } => cluster::follow(&deployment, seeds, publisher).await,
    }
}
