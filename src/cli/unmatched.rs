//! `weir unmatched`: what callers send that meets no rule.

use std::process::ExitCode;

use super::admin::text::{Cell, row, span, table};
use super::admin::{self, ConnectionArgs};
use crate::admin::reports::Report;
use crate::admin::reports::unmatched::{MissedKeys, Misses};
use crate::limiter::MissKind;

/// Show the domains and keys that met no rule in the last hour, each with the nearest rule
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  weir unmatched\n  weir unmatched --json")]
pub struct Args {
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub fn run(args: Args) -> ExitCode {
    admin::run(args.connection, |session| session.report("/v1/unmatched", describe))
}

fn describe(report: &Report<Misses>) -> String {
    let titles = ["COUNT", "LAST SEEN", "DOMAIN", "KEYS", "WHY", "NEAREST"];
    table(titles, report.figures.unmatched.iter().map(miss_row), "Every call has met a rule lately.")
}

fn miss_row(miss: &MissedKeys) -> [String; 6] {
    let why = match miss.kind {
        MissKind::Domain => "no such domain",
        MissKind::Keys => "no rule has these keys",
        MissKind::Values => "no rule has the values",
    };
    let nearest = miss.nearest.as_ref().map(|nearest| match &nearest.path {
        None => nearest.domain.clone(),
        Some(path) => format!("{path} at {}", nearest.location.cell()),
    });
    row![miss.count, format!("{} ago", span(miss.idle_seconds as f64)), miss.domain, miss.keys, why, nearest]
}
