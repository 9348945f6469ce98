//! `weir nodes`: the live nodes, and what is amiss with each.

use std::process::ExitCode;

use super::admin::text::{Cell, joined, labelled, row, table};
use super::admin::{self, ConnectionArgs};
use crate::admin::reports::Report;
use crate::admin::reports::nodes::{Node, Nodes};

/// List the live nodes, with their rules and their load
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  weir nodes\n  weir nodes --json")]
pub struct Args {
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub fn run(args: Args) -> ExitCode {
    admin::run(args.connection, |session| session.report("/v1/nodes", describe))
}

fn describe(report: &Report<Nodes>) -> String {
    let titles = ["NAME", "VERSION", "RULES", "CALLS/S", "REFUSED/S", "BUSY", "STARTED", "PROBLEM"];
    table(titles, report.figures.nodes.iter().map(node_row), "No node is running.")
}

fn node_row(Node { name, version, started_at, shadow_mode, rules, store, load, .. }: &Node) -> [String; 8] {
    let (calls, busy) = (load.calls_per_second, format!("{}%", load.busy_percent));
    let all_calls: u64 = calls.to_array().iter().sum();
    let problems = [
        labelled("store: ", &store.problem),
        labelled("last reload: ", &rules.error),
        shadow_mode.then(|| "SHADOW_MODE is on".to_owned()),
    ];
    row![name, version, rules.version, all_calls, calls.refused, busy, started_at, joined(problems, "; ")]
}
