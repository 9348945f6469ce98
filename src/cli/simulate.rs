//! `weir simulate`: shows what an algorithm, or a rule file, does to some traffic.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clap::ArgGroup;

use super::check;
use super::streams::{complain, print};
use crate::failure::Failure;
use crate::simulate::{backend, json, report, svg, through_algorithms, through_rules};

/// Show what an algorithm, or a rule file, does to some traffic
///
/// A time is milliseconds (600), a duration (1.5s), Unix seconds (1772366400.25) or a date
/// (2026-03-01T12:00:00.250Z). Windows are counted from zero, or from the Unix epoch.
#[derive(clap::Args)]
#[command(subcommand_negates_reqs = true, args_conflicts_with_subcommands = true)]
#[command(group(ArgGroup::new("traffic").required(true).args(["at", "file", "pattern", "log"])))]
#[command(after_help = "Examples:
  weir simulate --limit 5 --at 600,700,800,900,950,1000,1050,1100,1150,1200,1250 --svg eleven.svg
  weir simulate --limit 100 --window 1m --algorithm token_bucket --pattern bursts --rate 3 --for 10m
  weir simulate --config rules/ --log access.log --by-client
  weir simulate --config rules/ --log access.log --compare old-rules/")]
pub struct Args {
    #[command(subcommand)]
    model: Option<Model>,

    #[command(flatten)]
    algorithms: through_algorithms::Args,
    /// Draw the timelines into this file
    #[arg(long, value_name = "PATH")]
    svg: Option<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    replay: through_rules::Args,
}

#[derive(clap::Subcommand)]
enum Model {
    Backend(backend::Args),
}

pub fn run(args: Args) -> ExitCode {
    match simulate(&args) {
        Ok(report) => {
            print(report.as_bytes());
            ExitCode::SUCCESS
        }
        Err(error) => {
            complain(&error);
            ExitCode::FAILURE
        }
    }
}

fn simulate(args: &Args) -> Result<String, Failure> {
    let load = |path: &Path| Ok(Arc::new(check::load(path).ok_or("the rules did not load")?));
    let report = match &args.model {
        Some(Model::Backend(args)) => return backend::run(args, load(&args.config)?),
        None if args.replay.log.is_empty() => through_algorithms::run(&args.algorithms)?,
        None => through_rules::run(&args.replay, args.svg.is_some(), load)?,
    };
    if let Some(path) = &args.svg {
        let picture = svg::draw(&report.heading, &report.timelines);
        std::fs::write(path, picture).map_err(|cause| format!("{}: {cause}", path.display()))?;
    }
    Ok(if args.json { json::write(&report) } else { report::write(&report) })
}
