//! The report of metered usage, in pages of JSON or as one CSV file.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::call::{Answer, Call, Reply, reply};
use super::input::{self, invalid};
use super::problem::Problem;
use super::state::Admin;
use crate::algorithm::SECOND;
use crate::clock::timestamp;
use crate::limiter::UsageRequest;
use crate::overrides::InvalidField;
use crate::rules::RuleSet;
use crate::store::usage::{Period, UsageCursor, UsagePage, UsageRow};

/// A page ends with the stored page that reaches this many rows.
const ROWS_IN_PAGE: usize = 1000;
/// The most metered limits that an error names.
const MAX_NAMED: usize = 20;

#[derive(Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct UsageQuery {
    /// Needed if several domains have metered limits
    #[arg(long, short)]
    pub domain: Option<String>,
    /// The limit's name, needed if several are metered
    #[arg(long, short, value_name = "NAME")]
    pub limit: Option<String>,
    /// Only this descriptor, such as org=acme
    #[arg(long, value_name = "KEY=VALUE,...")]
    pub descriptor: Option<String>,
    /// Each client's open window, or the one before it
    #[arg(long, short, value_enum, default_value_t)]
    #[param(inline)]
    pub period: WhichPeriod,
    /// See the period from this date or instant, and not from the present
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
    #[arg(skip)]
    #[param(inline)]
    pub format: Format,
    /// The `next` of the page before
    #[arg(skip)]
    pub after: Option<String>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum WhichPeriod {
    #[default]
    Current,
    Previous,
}

#[derive(Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Json,
    Csv,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub usage: Vec<Used>,
    pub next: Option<String>,
    /// Present if the store has lost records of this page, or had no room for them: at least this many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Used {
    pub descriptor: String,
    pub used: u64,
    pub from: Timestamp,
    pub to: Timestamp,
}

impl From<UsageRow> for Used {
    fn from(UsageRow { descriptor, used, window }: UsageRow) -> Self {
        let [from, to] = [window.from, window.to].map(|second| timestamp(second.saturating_mul(SECOND)));
        Self { descriptor, used, from, to }
    }
}

pub async fn report(Call { admin, query, .. }: Call<UsageQuery>) -> Answer<Usage> {
    let UsageQuery { domain, limit, descriptor, period, at, format, after } = query;
    let period = match period {
        WhichPeriod::Current => Period::Current,
        WhichPeriod::Previous => Period::Previous,
    };
    let is_csv = format == Format::Csv;
    let entries = descriptor.as_deref().map(input::entries).transpose()?;
    let at = at.as_deref().map(unix_second).transpose()?;
    let cursor = after.map(|text| text.parse::<UsageCursor>()).transpose();
    let cursor = cursor.map_err(|error| InvalidField::new("after", error.to_string()))?;

    let rules = admin.limiter.rules();
    let metered = metered_limits(&rules);
    if metered.is_empty() && domain.is_none() && limit.is_none() && !is_csv {
        return Ok(reply(Usage::default()).warn([describe(&metered)]));
    }
    let (domain, limit) = choose(&metered, domain.as_deref(), limit.as_deref())?;
    let request = UsageRequest { domain, limit, entries: entries.as_deref(), period, at };
    let page = admin.limiter.usage(&request, cursor, ROWS_IN_PAGE).await?;
    // A limit that has left the rules can still be billed, but a mistyped name must not give an empty bill.
    if cursor.is_none() && page.rows.is_empty() && page.lost == 0 && !metered.contains(&(domain, limit)) {
        let detail = format!("domain {domain:?} has no metered limit {limit:?}; {}", describe(&metered));
        return Err(Problem::not_found(detail));
    }
    if is_csv {
        return whole_csv(&admin, &request, page).await;
    }
    let UsagePage { rows, lost, next } = page;
    let usage = rows.into_iter().map(Used::from).collect();
    let view = Usage { usage, next: next.map(|next| next.to_string()), lost: (lost > 0).then_some(lost) };
    Ok(reply(view).warn(warning_of_loss(&request, lost)))
}

/// The file is complete before its first byte is sent, so a store that fails halfway gives an error and not half a bill.
async fn whole_csv(admin: &Admin, request: &UsageRequest<'_>, mut page: UsagePage) -> Answer<Usage> {
    // Quotes keep a descriptor in one cell where a spreadsheet splits at semicolons or spaces.
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::NonNumeric)
        .has_headers(false)
        .from_writer(b"descriptor,used,from,to\n".to_vec());
    let mut lost = 0;
    loop {
        lost += page.lost;
        for row in page.rows.into_iter().map(Used::from) {
            writer
                .serialize(Used { descriptor: as_text(row.descriptor), ..row })
                .map_err(Problem::internal)?;
        }
        let Some(next) = page.next else { break };
        tokio::task::yield_now().await;
        page = admin.limiter.usage(request, Some(next), ROWS_IN_PAGE).await?;
    }
    let body = writer.into_inner().map_err(Problem::internal)?;
    Ok(Reply::file("text/csv; charset=utf-8", body).warn(warning_of_loss(request, lost)))
}

/// Puts an apostrophe before a cell that a spreadsheet would take for a formula. A tab or a carriage return, which
/// would do that too, is never in a descriptor's text.
fn as_text(cell: String) -> String {
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell }
}

fn warning_of_loss(request: &UsageRequest, lost: u64) -> Option<String> {
    let cause = "the store has evicted, or had no room for,";
    let text =
        (lost > 0).then(|| format!("this usage is incomplete: {cause} at least {lost} of its records"));
    text.inspect(|text| tracing::warn!(domain = request.domain, limit = request.limit, "{text}"))
}

/// Reads an instant, or a date, which stands for its start in UTC.
fn unix_second(text: &str) -> Result<u64, InvalidField> {
    let instant = text.parse::<Timestamp>().or_else(|_| format!("{text}T00:00:00Z").parse());
    instant.ok().and_then(|instant| u64::try_from(instant.as_second()).ok()).ok_or_else(|| invalid("at"))
}

/// The domain and the name of each metered limit.
fn metered_limits(rules: &RuleSet) -> BTreeSet<(&str, &str)> {
    let limits = rules.rules().iter().flat_map(|rule| rule.limits.iter().map(|limit| (&*rule.domain, limit)));
    limits
        .filter_map(|(domain, limit)| Some((domain, limit.name.as_deref().filter(|_| limit.metered)?)))
        .collect()
}

/// Completes the domain and the limit, which may be left out if only one metered limit fits the rest.
fn choose<'a>(
    metered: &BTreeSet<(&'a str, &'a str)>,
    domain: Option<&'a str>,
    limit: Option<&'a str>,
) -> Result<(&'a str, &'a str), InvalidField> {
    let fits =
        |it: &&(&str, &str)| domain.is_none_or(|name| name == it.0) && limit.is_none_or(|name| name == it.1);
    match (domain.zip(limit), Vec::from_iter(metered.iter().filter(fits)).as_slice()) {
        (Some(named), _) | (None, &[&named]) => Ok(named),
        (None, _) => {
            let field = if domain.is_none() { "domain" } else { "limit" };
            Err(InvalidField::new(field, format!("name the domain and the limit; {}", describe(metered))))
        }
    }
}

fn describe(metered: &BTreeSet<(&str, &str)>) -> String {
    let names = metered.iter().take(MAX_NAMED).map(|(domain, limit)| format!("{limit:?} in {domain:?}"));
    match Vec::from_iter(names).join(", ") {
        names if names.is_empty() => "no limit of the rules has `metered: true`".to_owned(),
        names if metered.len() > MAX_NAMED => format!("the metered limits include {names}"),
        names => format!("the metered limits are {names}"),
    }
}
