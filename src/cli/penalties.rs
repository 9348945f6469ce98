//! `weir penalties`: who is locked out, and lifting a penalty.

use std::process::ExitCode;

use clap::Subcommand;

use super::admin::client::encode;
use super::admin::text::{Cell, and_more, joined, row, table};
use super::admin::{self, CommonArgs, with_query};
use crate::admin::input::PageSize;
use crate::admin::penalties::{Penalties, Penalty, PenaltyQuery};
use crate::admin::reports::Report;

/// List who is locked out by a penalty, or lift one
///
/// The token, if the service has one, is read from WEIR_ADMIN_TOKEN. The exit status is 0 on success,
/// 1 if the service refuses the request and 2 if there is no answer.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir penalties
  weir penalties list --client ann
  weir penalties lift AQwkc81ObUQsSGVy9BOkiYu-4Es --reason 'called support'")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List the running penalties, those that end last first (also what a bare `weir penalties` does)
    List(PenaltyQuery),
    /// Lift a penalty, and make its bucket fresh
    Lift {
        /// The penalty's id, from the list
        id: String,
    },
}

pub fn run(args: Args) -> ExitCode {
    admin::run(args.common, |session| match args.action.unwrap_or(Action::List(PenaltyQuery::default())) {
        Action::List(query) => {
            session.get(&with_query("/v1/penalties", &PenaltyQuery { limit: PageSize::MAX, ..query }), list)
        }
        Action::Lift { id } => session.delete(&format!("/v1/penalties/{}", encode(&id))),
    })
}

fn list(Report { coverage, figures }: &Report<Penalties>) -> String {
    let rows = figures.penalties.iter().map(|Penalty { id, domain, descriptor, lockout, shadow, .. }| {
        let mode = if *shadow { "shadow" } else { "" };
        row![domain, descriptor, lockout.limit, lockout.until, lockout.breach, mode, id]
    });
    let titles = ["DOMAIN", "DESCRIPTOR", "LIMIT", "UNTIL", "BREACH", "MODE", "ID"];
    let more = and_more(figures.total, figures.penalties.len());
    let more = more.map(|more| more + "; narrow the list with --domain or --client");
    let warnings = coverage.warnings.iter().map(|warning| Some(warning.cell()));
    joined([Some(table(titles, rows, "Nobody is locked out.")), more].into_iter().chain(warnings), "\n")
}
