//! Puts each service under one strain after another, and prints what its callers see beside the target.
//! Linux only. `docs/maintainers/measurements.md` explains the results.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a run fails by panicking")]

mod behind_envoy;
mod callers;
#[path = "../common/mod.rs"]
pub mod common;
mod distance;
mod full_stores;
mod report;
mod slow_redis;
#[path = "../../tests/support/mod.rs"]
pub mod support;

use clap::{Parser, ValueEnum};

use self::common::contender::Contender;
use self::common::programs::Programs;
use self::report::{Finding, Report};

#[derive(Parser)]
struct Arguments {
    /// What to run [default: all]
    scenarios: Vec<Scenario>,
    #[command(flatten)]
    programs: Programs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// Redis is starved, and offered 2 and 4 times its capacity
    Overload,
    /// The same, with nine calls in ten from one client that has spent a fixed window
    Flood,
    /// The same, with a token bucket
    FloodTokenBucket,
    /// Redis is idle, and half the deadline away
    Distance,
    /// A request takes two steps on a Cluster, each a quarter of the deadline
    Cluster,
    /// Redis is frozen for 5 s, and then woken
    Frozen,
    /// The service is starved behind Envoy, and offered twice its capacity
    Envoy,
    /// A million keys reach their window's end
    Expiry,
    /// The embedded table meets ten times its size in new clients
    FullTable,
    /// Redis is full under noeviction, and a spent client calls beside new ones
    FullRedis,
}

impl Scenario {
    fn run(self, contender: &Contender) -> Vec<Finding> {
        match self {
            Self::FloodTokenBucket | Self::Cluster | Self::FullTable if !contender.is_weir() => Vec::new(),
            Self::Overload => slow_redis::overload(contender),
            Self::Flood => slow_redis::flood(contender, "fixed_window"),
            Self::FloodTokenBucket => slow_redis::flood(contender, "token_bucket"),
            Self::Distance => distance::one_server(contender),
            Self::Cluster => distance::cluster(contender),
            Self::Frozen => slow_redis::frozen(contender),
            Self::Envoy => behind_envoy::starved(contender),
            Self::Expiry => full_stores::expiry(contender),
            Self::FullTable => full_stores::table(contender),
            Self::FullRedis => full_stores::redis(contender),
        }
    }
}

fn main() {
    let Arguments { scenarios, programs } = Arguments::parse();
    let contenders = programs.all();
    let mut report = Report::new(contenders.iter().map(|contender| contender.name.clone()).collect());
    let mut broken = Vec::new();
    for scenario in if scenarios.is_empty() { Scenario::value_variants() } else { &scenarios } {
        for (column, contender) in contenders.iter().enumerate() {
            let run = format!("{}: {}", scenario.to_possible_value().unwrap().get_name(), contender.name);
            eprintln!("{run}");
            common::rules::avoid_end_of_day();
            // One service that breaks down must not cost the whole table.
            match std::panic::catch_unwind(|| scenario.run(contender)) {
                Ok(findings) => report.add(column, findings),
                Err(_) => broken.push(run),
            }
        }
    }
    report.print();
    assert!(broken.is_empty(), "these runs broke down, and show as n/a: {broken:?}");
}
