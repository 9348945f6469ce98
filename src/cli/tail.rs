//! `weir tail`: a sample of the fleet's calls as they happen.

use std::process::ExitCode;
use std::time::Duration;

use super::admin::client::Rejected;
use super::admin::text::{Cell, joined, labelled, row, sorted_json};
use super::admin::{self, ConnectionArgs, Session, with_query};
use crate::admin::reports::Report;
use crate::admin::reports::tail::{SampledCall, Tail, TailQuery};
use crate::cli::streams::{complain, try_print};
use crate::failure::Failure;
use crate::fleet::{Coverage, Scope};
use crate::limiter::CallDescriptor;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Show a sample of live calls and their verdicts, from all nodes
///
/// Each node gives at most 20 calls a second, chosen at random. Those of other nodes begin after about three
/// seconds. With --json each call is a line of JSON.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  weir tail\n  weir tail --client client-42 --count 10")]
pub struct Args {
    #[command(flatten)]
    query: TailQuery,
    /// Stop after this many calls
    #[arg(long, short = 'n')]
    count: Option<usize>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub fn run(Args { query, count, connection }: Args) -> ExitCode {
    admin::run(connection, |session| {
        follow(session, query, count.unwrap_or(usize::MAX)).map(|()| String::new())
    })
}

/// Prints calls until `left` have come or the reader has gone. Once a node has answered, it may go away and come back.
fn follow(session: &Session, mut query: TailQuery, mut left: usize) -> Result<(), Failure> {
    let (mut last_notice, mut has_told_of_sampling) = (String::new(), false);
    while left > 0 {
        let (calls, seen, notice) = match session.fetch::<Report<Tail>>(&with_query("/v1/tail", &query)) {
            Ok(Report { coverage, figures: Tail { calls, seen, next } }) => {
                query.after = Some(next);
                (calls, seen, watching(&coverage))
            }
            Err(error) if query.after.is_none() || error.is::<Rejected>() => return Err(error),
            Err(error) => (Vec::new(), 0, format!("warning: {error}; trying again")),
        };
        if notice != last_notice {
            complain(&notice);
            last_notice = notice;
        }
        if seen > calls.len() as u64 && !std::mem::replace(&mut has_told_of_sampling, true) {
            complain("More calls pass than can be shown, so this is a sample.");
        }
        for call in calls.iter().take(left) {
            let line = if session.as_json { sorted_json(call) } else { line(call) };
            if try_print(format!("{line}\n").as_bytes()).is_err() {
                return Ok(());
            }
            left -= 1;
        }
        if left > 0 {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
    Ok(())
}

fn watching(coverage: &Coverage) -> String {
    let watched = if coverage.scope == Scope::Fleet { "Watching the fleet." } else { "Watching one node." };
    let warnings = coverage.warnings.iter().map(|warning| Some(warning.cell()));
    joined([Some(watched.to_owned())].into_iter().chain(warnings), " ")
}

/// Such as `09:41:07.532  node-1  refused   shop  client=ann (shop.client, over 5 requests per second)`.
fn line(call: &SampledCall) -> String {
    let time = call.at.strftime("%H:%M:%S%.3f");
    let verdict = if call.verdict == "shadow_refused" { "shadow" } else { &call.verdict };
    let [node, verdict, domain] = row![call.node, verdict, call.domain];
    let cause = labelled("", &call.error).or(call.is_blocked.then(|| "blocked".to_owned()));
    let is_unchecked = cause.is_some();
    let descriptors = call.descriptors.iter().map(|it| Some(descriptor(it, is_unchecked)));
    format!("{time}  {node}  {verdict:8}  {domain}  {}", joined(descriptors.chain([cause]), "; "))
}

fn descriptor(shown: &CallDescriptor, is_unchecked: bool) -> String {
    let [text, rule, limit] = row![shown.descriptor, shown.rule, shown.limit];
    match shown.remaining {
        _ if is_unchecked => text,
        _ if rule.is_empty() => format!("{text} (no rule)"),
        _ if limit.is_empty() => format!("{text} ({rule})"),
        _ if shown.is_over => format!("{text} ({rule}, over {limit})"),
        None => format!("{text} ({rule}, not checked against {limit})"),
        Some(remaining) => format!("{text} ({rule}, {remaining} left of {limit})"),
    }
}
