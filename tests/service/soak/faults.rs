//! What is done to Redis, and what `docs/maintainers/internals.md` allows for it.

use std::net::TcpListener;
use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use super::flood::{self, Verdicts};
use super::now;
use crate::support::redis::Redis;
use crate::support::relay::Relay;
use crate::support::starver::Starver;
use crate::support::weir::Weir;

const LENGTH: Duration = Duration::from_secs(5);
/// The two seconds within which Weir is back on Redis, and one for a busy machine.
const RECOVERY: f64 = 3.0;
/// What a starved Redis gets of every 20 ms, which is less than the flood needs.
const QUOTA: Duration = Duration::from_micros(200);
const ROUND_TRIP: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Redis is starved, and flooded beyond its capacity.
    Overload,
    /// The node behind the relay is far from Redis, and both are flooded.
    Distance,
    Restart,
    Freeze,
    OutOfMemory,
    Demotion,
    CutConnections,
    FlushedData,
    FlushedScripts,
}

#[derive(Debug)]
pub struct Outage {
    pub fault: Fault,
    /// From just before the fault until Weir must have recovered.
    pub whole: Range<f64>,
    /// The part in which Redis can admit nothing.
    pub total: Option<Range<f64>>,
    pub flood: Option<Flood>,
}

#[derive(Debug)]
pub struct Flood {
    pub verdicts: Verdicts,
    /// Once Weir has recovered.
    pub charged: i64,
}

impl Fault {
    pub const ALL: [Self; 9] = [
        Self::Overload,
        Self::Distance,
        Self::Restart,
        Self::Freeze,
        Self::OutOfMemory,
        Self::Demotion,
        Self::CutConnections,
        Self::FlushedData,
        Self::FlushedScripts,
    ];

    /// Of the calls through Envoy, whose deadline is far longer than `ROUND_TRIP`.
    pub fn lets_calls_fail(self) -> bool {
        !matches!(self, Self::Distance | Self::FlushedData | Self::FlushedScripts)
    }

    pub fn empties_buckets(self) -> bool {
        matches!(self, Self::Restart | Self::FlushedData)
    }

    /// Returns once Redis is well again.
    pub fn inflict(self, redis: &mut Redis, relay: &Relay, nodes: &[Weir]) -> Outage {
        let ledger_before = flood::ledger(nodes);
        let mut verdicts = None;
        let (start, mut total) = (now(), None);
        let mut stay_down = || {
            let from = now();
            sleep(LENGTH);
            total = Some(from..now());
        };
        match self {
            Self::Overload => {
                let _starver = Starver::start(redis.id(), QUOTA);
                verdicts = Some(flood::send(nodes, 2 * LENGTH));
            }
            Self::Distance => {
                relay.set_round_trip(ROUND_TRIP);
                verdicts = Some(flood::send(nodes, 2 * LENGTH));
                relay.set_round_trip(Duration::ZERO);
            }
            Self::Restart => {
                redis.kill();
                stay_down();
                redis.restart();
            }
            Self::Freeze => {
                redis.freeze();
                stay_down();
                redis.thaw();
            }
            Self::OutOfMemory => {
                redis.call(&["CONFIG", "SET", "maxmemory", "1"]);
                sleep(LENGTH);
                redis.call(&["CONFIG", "SET", "maxmemory", "0"]);
            }
            Self::Demotion => {
                let silent_leader = TcpListener::bind("127.0.0.1:0").unwrap();
                redis.call(&[
                    "REPLICAOF",
                    "127.0.0.1",
                    &silent_leader.local_addr().unwrap().port().to_string(),
                ]);
                stay_down();
                redis.call(&["REPLICAOF", "NO", "ONE"]);
            }
            Self::CutConnections => drop(redis.call(&["CLIENT", "KILL", "TYPE", "normal"])),
            Self::FlushedData => drop(redis.call(&["FLUSHALL"])),
            Self::FlushedScripts => drop(redis.call(&["SCRIPT", "FLUSH"])),
        }
        let whole = start..now() + RECOVERY;
        let flood = verdicts.map(|verdicts| {
            sleep(Duration::from_secs_f64(RECOVERY));
            Flood { verdicts, charged: i64::from(ledger_before) - i64::from(flood::ledger(nodes)) }
        });
        Outage { fault: self, whole, total, flood }
    }
}
