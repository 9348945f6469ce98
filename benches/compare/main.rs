//! Runs workloads in interleaved rounds against Weir, a floor and any other service that is given,
//! and prints medians, spread and ratios. Linux only. `docs/performance.md` explains the output.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a run fails by panicking")]

mod assignments;
#[path = "../common/mod.rs"]
pub mod common;
mod envoy;
mod floor;
mod memory;
mod options;
mod protocols;
mod rounds;
mod scenarios;
#[path = "../../tests/support/mod.rs"]
pub mod support;
mod usage;

use clap::{Parser, ValueEnum};

use self::options::Options;
use self::scenarios::Scenario;

#[derive(Parser)]
struct Arguments {
    /// What to run [default: all but memory-10m]
    scenarios: Vec<Scenario>,
    #[command(flatten)]
    options: Options,
    /// Be the floor, on GRPC_PORT
    #[arg(long, hide = true)]
    floor: bool,
}

fn main() {
    let Arguments { scenarios, options, floor } = Arguments::parse();
    if floor {
        return floor::serve();
    }
    let usual = Scenario::value_variants().iter().filter(|scenario| **scenario != Scenario::Memory10m);
    let chosen = if scenarios.is_empty() { usual.copied().collect() } else { scenarios };
    for scenario in chosen {
        let value = scenario.to_possible_value().unwrap();
        println!("\n## {}: {}\n", value.get_name(), value.get_help().unwrap());
        scenario.run(&options);
    }
}
