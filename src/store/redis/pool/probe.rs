//! Finds out what is at the other end of a connection, before any request is trusted to it and again after
//! an unexpected error reply.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use fred::prelude::Value;
use futures_util::future::try_join_all;

use super::config::{ClockSource, Endpoint, ServerConfig, Topology};
use super::connection::{Connection, Reply, within};
use super::deployment::{Deployment, Discovered};
use super::error_reply::ErrorReplyKind;
use super::fault::{Fault, FaultKind};
use super::script::Script;
use crate::algorithm::{Algorithm, BucketParams};
use crate::clock::Clock;
use crate::store::redis::codec::{self, Timing};
use crate::store::redis::keys::Keys;
use crate::store::redis::source;
use crate::store::{BucketId, Check, Tag, Transaction};

pub const IS_CLUSTER_NODE: &str = "it is a Cluster node: set REDIS_TYPE=cluster";

/// A proxy over two shards sends this many hash tags to one of them once in 2^15 deployments, and it
/// would also have to pass INFO on to that one.
const TAGS: usize = 16;
/// The slots that are tried on a Cluster primary. A slot that is moving shows nothing, so one is too few.
const SLOTS: usize = 3;
/// The hash tags that are searched for slots of one primary: four times the number of slots.
const MAX_SEARCHED_TAGS: usize = 65_536;
const OLDEST_MAJOR_VERSION: u32 = 6;

static EVERY_COMMAND: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("probe.lua")));
static DECISION: LazyLock<Script> = LazyLock::new(|| Script::new(source::DECIDE.as_str()));

/// Fails unless the server at `address` can run requests. Records what else it learns in `deployment`.
pub async fn check(
    connection: &Connection,
    address: &Endpoint,
    deployment: &Deployment,
) -> Result<(), Fault> {
    let config = &deployment.config;
    within(config.connect_timeout, async {
        // An ACL or a proxy may refuse INFO, and then nothing is proven.
        let info = connection.call("INFO", vec!["server".into()]).await?;
        let info = Info(info.ok().and_then(Value::into_string));
        info.check()?;

        let tags = tags_to_try(address, deployment);
        let trials = try_join_all(tags.iter().map(|tag| try_commands(connection, config, *tag))).await?;
        if !deployment.is_cluster() && trials.iter().any(|trial| matches!(trial, Trial::Redirected)) {
            return Err(FaultKind::Unusable.because(IS_CLUSTER_NODE));
        }
        if trials.iter().all(|trial| matches!(trial, Trial::UpstreamDown)) {
            return Err(FaultKind::Unreachable.because("the proxy reaches no Redis behind it"));
        }
        // A Cluster node that redirects every key has shown all that it can: it took the login and the script.
        if let Some((tag, _)) = tags.iter().zip(&trials).find(|(_, trial)| matches!(trial, Trial::Ran { .. }))
        {
            try_request(connection, config, *tag).await?;
        }

        let holds_every_tag = match config.topology {
            Topology::Single(_) => is_one_server(connection, config, &info, &trials).await?,
            Topology::Sentinel { .. } => true,
            Topology::Cluster { .. } => false,
        };
        deployment.holds_every_tag.store(holds_every_tag, Relaxed);
        Ok(())
    })
    .await
}

/// The numbers of the hash tags whose keys are tried. No script goes without a key, which some managed
/// clusters refuse.
fn tags_to_try(address: &Endpoint, deployment: &Deployment) -> Vec<usize> {
    let config = &deployment.config;
    let mut tags = Vec::new();
    match (&config.topology, deployment.layout.borrow().clone()) {
        (Topology::Single(_), _) => tags.extend(0..TAGS),
        (Topology::Cluster { .. }, Discovered::Known(layout)) => {
            if let Some(primary) = layout.primaries.iter().position(|primary| primary == address) {
                let is_here = |tag: &usize| layout.owner(&key(config, *tag)) == Some(primary);
                tags.extend((0..MAX_SEARCHED_TAGS).filter(is_here).take(SLOTS));
            }
        }
        _ => {}
    }
    if tags.is_empty() { vec![0] } else { tags }
}

/// Whether one server is proven to hold the keys of every hash tag.
async fn is_one_server(
    connection: &Connection,
    config: &ServerConfig,
    info: &Info,
    trials: &[Trial],
) -> Result<bool, Fault> {
    let ran_here = |trial: &Trial| matches!(trial, Trial::Ran { server_id } if Some(&**server_id) == info.field("run_id"));
    Ok(trials.iter().all(ran_here)
        && info.mode() == Some("standalone")
        // It must also take keys of different tags in one script.
        && run_every_command(connection, config, &[key(config, 0), key(config, 1)]).await?.is_ok())
}

/// What came of trying one key, short of a fault.
enum Trial {
    Ran {
        /// The `run_id` of the server that ran the script, or nothing if it may not be read.
        server_id: String,
    },
    /// The key's slot is moving, or is on another Cluster node.
    Redirected,
    /// A proxy cannot reach the key's shard, though it may reach others.
    UpstreamDown,
}

/// A key that no bucket has, in the hash tag with this number.
fn key(config: &ServerConfig, tag: usize) -> Bytes {
    format!("{}w1{{probe{tag}}}", config.key_prefix).into()
}

/// Tries every command that the scripts use.
async fn try_commands(connection: &Connection, config: &ServerConfig, tag: usize) -> Result<Trial, Fault> {
    let reply = match run_every_command(connection, config, &[key(config, tag)]).await? {
        Ok(reply) => reply.into_string().unwrap_or_default(),
        Err(error) => return without_running(&error, config),
    };
    let mut lines = reply.split('\n');
    let server_id = lines.next().unwrap_or_default().to_owned();
    let mut forbidden = Vec::new();
    for (command, error) in lines.filter_map(|line| line.split_once(' ')) {
        match ErrorReplyKind::of(error) {
            ErrorReplyKind::OutOfMemory => {}
            ErrorReplyKind::NoPermission | ErrorReplyKind::UnknownCommand => forbidden.push(command),
            // A server that replicates scripts as text takes no write after TIME.
            _ if error.contains("non deterministic") => forbidden.push("TIME"),
            _ => return Err(Fault::from_reply(error)),
        }
    }
    if forbidden.is_empty() { Ok(Trial::Ran { server_id }) } else { Err(forbids(&forbidden)) }
}

/// Runs the decision script as a request does, by its text and then by its digest. The window is one
/// millisecond, so the bucket is gone at once.
async fn try_request(connection: &Connection, config: &ServerConfig, tag: usize) -> Result<(), Fault> {
    let params = BucketParams::new(Algorithm::FixedWindow, 1, 1000);
    let checks = [Check::new(BucketId([0; 16]), Tag::new(b"", None), params)];
    let transaction = Transaction { checks: &checks, refused: false, max_wait: 0, postings: &[] };
    let now = (config.clock == ClockSource::Node).then(|| Clock::default().now());
    let timing = Timing { now, ..Timing::default() };
    let call = codec::encode(&Keys::new(&config.key_prefix), &[transaction], &timing);
    let keys = vec![key(config, tag); call.keys.len()];
    let args = [call.argument];
    for with_source in [true, false] {
        let (command, arguments) = DECISION.command(with_source, &keys, &args);
        if let Err(error) = connection.call(command, arguments).await?
            && ErrorReplyKind::of(&error) != ErrorReplyKind::NoScript
        {
            without_running(&error, config)?;
        }
    }
    Ok(())
}

async fn run_every_command(
    connection: &Connection,
    config: &ServerConfig,
    keys: &[Bytes],
) -> Result<Reply, Fault> {
    let reads_clock = if config.clock == ClockSource::Store { "1" } else { "0" };
    let (command, arguments) = EVERY_COMMAND.command(true, keys, &[reads_clock.into()]);
    connection.call(command, arguments).await
}

/// Judges an error reply to a script as a whole.
fn without_running(error: &str, config: &ServerConfig) -> Result<Trial, Fault> {
    let fault = Fault::from_reply(error);
    let cause = &fault.cause;
    Err(match ErrorReplyKind::of(error) {
        ErrorReplyKind::UpstreamFailure => return Ok(Trial::UpstreamDown),
        ErrorReplyKind::Moved(_) | ErrorReplyKind::Ask(_) | ErrorReplyKind::TryAgain => {
            return Ok(Trial::Redirected);
        }
        // A full server still refuses spent clients, so it stays in use.
        ErrorReplyKind::OutOfMemory => return Ok(Trial::Ran { server_id: String::new() }),
        ErrorReplyKind::NoPermission | ErrorReplyKind::UnknownCommand if error.contains("@user_script") => {
            FaultKind::Unusable.because(format!("it forbids a command of Weir's script ({cause})"))
        }
        ErrorReplyKind::NoPermission if error.contains("to access") => {
            let pattern = format!("~{}w1{{*", config.key_prefix);
            FaultKind::Unusable
                .because(format!("Weir's user may not use Weir's keys: add {pattern} to its ACL ({cause})"))
        }
        ErrorReplyKind::NoPermission => FaultKind::Unusable
            .because(format!("Weir's user may not run scripts: add +eval +evalsha to its ACL ({cause})")),
        ErrorReplyKind::UnknownCommand => FaultKind::Unusable
            .because(format!("it refuses scripts, and Weir needs EVAL and EVALSHA ({cause})")),
        _ => fault,
    })
}

fn forbids(commands: &[&str]) -> Fault {
    let permissions: Vec<_> = commands.iter().map(|command| format!("+{}", command.to_lowercase())).collect();
    let mut cause = format!(
        "it does not let Weir's scripts run {}: add {} to the ACL of Weir's user",
        commands.join(", "),
        permissions.join(" ")
    );
    if commands.contains(&"TIME") {
        cause.push_str(". To do without TIME, set WEIR_CLOCK=node");
    }
    FaultKind::Unusable.because(cause)
}

/// The `name:value` lines of INFO.
struct Info(Option<String>);

impl Info {
    fn field(&self, name: &str) -> Option<&str> {
        self.0.as_deref()?.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    /// The server's mode, whose field Valkey renamed.
    fn mode(&self) -> Option<&str> {
        self.field("redis_mode").or_else(|| self.field("server_mode"))
    }

    fn check(&self) -> Result<(), Fault> {
        let version = self.field("redis_version").unwrap_or_default();
        let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
        let cause = if self.mode() == Some("sentinel") {
            "it is a Sentinel: set REDIS_TYPE=sentinel and REDIS_URL=MASTER,HOST:PORT".to_owned()
        } else if major.is_some_and(|major| major < OLDEST_MAJOR_VERSION) {
            format!("it is Redis {version}, and Weir needs {OLDEST_MAJOR_VERSION}.0 or later")
        } else {
            return Ok(());
        };
        Err(FaultKind::Unusable.because(cause))
    }
}
