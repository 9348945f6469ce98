//! `weir usage`: what each client has used of a metered limit.

use std::cmp::Reverse;
use std::process::ExitCode;

use clap::ValueEnum;
use jiff::Timestamp;

use super::admin::text::{Cell, row, sorted_json, table};
use super::admin::{self, ConnectionArgs, with_query};
use super::streams::{complain, try_print};
use crate::admin::usage::{CSV_HEADER, Gap, Usage, UsageQuery, Used, csv_rows};
use crate::failure::Failure;

/// Show what each client has used of a metered limit, on a running service
///
/// The exit status is 0 if the usage is exact, 1 if the service refuses the request, 2 if there is no answer, and 3 if
/// the period has a gap, in which usage may be missing.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir usage
  weir usage --domain saas --limit monthly --period previous --format csv > invoices.csv
  weir usage --at 2026-03-15")]
pub struct Args {
    #[command(flatten)]
    query: UsageQuery,
    /// The default is a table, with the heaviest users first
    #[arg(long, short, value_enum, conflicts_with = "json")]
    format: Option<Format>,
    /// Exit with 0 even if the period has a gap
    #[arg(long)]
    accept_gaps: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

const EXIT_WITH_GAPS: u8 = 3;

pub fn run(Args { query, format, accept_gaps, connection }: Args) -> ExitCode {
    let mut has_gaps = false;
    let status = admin::run(connection, |session| {
        let format = format.unwrap_or(if session.as_json { Format::Json } else { Format::Table });
        let mut export = Export { format, ..Export::default() };
        let path = with_query("/v1/usage", &query);
        let mut next = export.take(session.fetch(&path)?)?;
        while let Some(after) = next {
            next = export.take(session.fetch(&with_query(&path, &[("after", after)]))?)?;
        }
        has_gaps = !export.gaps.is_empty();
        Ok(export.finish())
    });
    if status == ExitCode::SUCCESS && has_gaps && !accept_gaps {
        ExitCode::from(EXIT_WITH_GAPS)
    } else {
        status
    }
}

/// Prints JSON and CSV a page at a time, so that any number of clients fits in memory.
#[derive(Default)]
struct Export {
    format: Format,
    has_begun: bool,
    /// The start of the earliest window so far.
    earliest: Option<Timestamp>,
    since: Option<Timestamp>,
    gaps: Vec<Gap>,
    for_table: Vec<Used>,
}

impl Export {
    /// Gives the page's `next`.
    fn take(&mut self, page: Usage) -> Result<Option<String>, Failure> {
        self.gaps.retain(|gap| !gap.is_among(&page.gaps));
        self.gaps.extend(page.gaps);
        self.since = page.since;
        let (is_first, had_rows) = (!std::mem::replace(&mut self.has_begun, true), self.earliest.is_some());
        self.earliest = page.usage.iter().map(|row| row.from).chain(self.earliest).min();
        let (head, rows) = match self.format {
            Format::Table => {
                self.for_table.extend(page.usage);
                return Ok(page.next);
            }
            Format::Csv => (CSV_HEADER, csv_rows(page.usage)?),
            Format::Json => {
                let comma = |index| if had_rows || index > 0 { "," } else { "" };
                let rows = page
                    .usage
                    .iter()
                    .enumerate()
                    .map(|(index, row)| format!("{}{}", comma(index), sorted_json(row)));
                ("{\"usage\":[", rows.collect())
            }
        };
        try_print([if is_first { head } else { "" }, &rows].concat().as_bytes())?;
        Ok(page.next)
    }

    /// Gives the text that is left to print.
    fn finish(mut self) -> String {
        if let Some(since) = self.since.filter(|since| self.earliest.is_none_or(|from| from < *since)) {
            complain(format!("note: this limit has been recorded since {since}"));
        }
        match self.format {
            Format::Csv => String::new(),
            Format::Json => {
                format!("],\"gaps\":{},\"since\":{}}}\n", sorted_json(&self.gaps), sorted_json(&self.since))
            }
            Format::Table => {
                self.for_table.sort_by_cached_key(|it| (Reverse(it.used), it.descriptor.cell()));
                // A column that no row needs is left out.
                let is_split = self.for_table.iter().any(|it| it.included < it.used);
                let rows = self.for_table.iter().map(|it| {
                    let [included, credits, overage] =
                        [it.included, it.credits, it.overage].map(|it| is_split.then_some(it));
                    row![it.descriptor, it.used, it.from, it.to, it.held, it.plan, included, credits, overage]
                });
                let titles =
                    ["DESCRIPTOR", "USED", "FROM", "TO", "HELD", "PLAN", "INCLUDED", "CREDITS", "OVERAGE"];
                table(titles, rows, "Nothing was used in this period.") + "\n"
            }
        }
    }
}
