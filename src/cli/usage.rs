//! `weir usage`: what each client has used of a metered limit.

use std::cmp::Reverse;
use std::process::ExitCode;

use clap::ValueEnum;

use super::admin::text::{Cell, row, sorted_json, table};
use super::admin::{self, ConnectionArgs, with_query};
use crate::admin::usage::{self, Usage, UsageQuery};

/// Show what each client has used of a metered limit, on a running service
///
/// The exit status is 0 on success, 1 if the service refuses the request and 2 if there is no answer.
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
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

pub fn run(Args { query, format, connection }: Args) -> ExitCode {
    admin::run(connection, |session| {
        let format = format.unwrap_or(if session.as_json { Format::Json } else { Format::Table });
        if format == Format::Csv {
            return session
                .download(&with_query("/v1/usage", &UsageQuery { format: usage::Format::Csv, ..query }));
        }
        let mut rows = Vec::new();
        session.pages(&with_query("/v1/usage", &query), |page: Usage| {
            rows.extend(page.usage);
            page.next
        })?;
        if format == Format::Json {
            return Ok(format!("{{\"usage\":{}}}\n", sorted_json(&rows)));
        }
        rows.sort_by_cached_key(|it| (Reverse(it.used), it.descriptor.cell()));
        let rows = rows.iter().map(|it| row![it.descriptor, it.used, it.from, it.to]);
        Ok(table(["DESCRIPTOR", "USED", "FROM", "TO"], rows, "Nothing was used in this period.") + "\n")
    })
}
