//! The report of metered usage, in pages of JSON or as one CSV file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use axum::body::Body;
use futures_util::stream::try_unfold;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::call::{Answer, Call, Reply, in_background, reply};
use super::input::{self, invalid};
use super::problem::Problem;
use crate::algorithm::SECOND;
use crate::clock::timestamp;
use crate::failure::Failure;
use crate::ledger::{Ledger, Period, UsageCursor, UsagePage, UsageRequest, UsageRow};
use crate::limiter::Limiter;
use crate::overrides::InvalidField;
use crate::rules::{Entry, RuleSet, descriptor};
use crate::store::usage::{Cause, Loss};
use crate::telemetry::escaped;

pub const CSV_HEADER: &str = "descriptor,used,from,to,held,plan,included,credits,overage\n";
/// About this many rows make a page.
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
    /// Also give each descriptor's quota, as it is now
    #[arg(skip)]
    pub with_quotas: bool,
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
    /// The spans of the period in which usage may be missing. Without any, the rows are exact.
    pub gaps: Vec<Gap>,
    /// Since when the limit has been recorded.
    pub since: Option<Timestamp>,
    /// The number of `gaps`, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<u64>,
    /// Under `with_quotas`, the limit's amount for each descriptor that still has it. Null is unlimited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quotas: Option<BTreeMap<String, Option<u64>>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Used {
    pub descriptor: String,
    pub used: u64,
    pub from: Timestamp,
    pub to: Timestamp,
    /// The part of `used` that is still an estimate.
    pub held: u64,
    /// The plan under which the latest request was served, in a domain that has plans.
    pub plan: Option<String>,
    /// The parts of `used` that the allowance covered, that credits paid for, and that are still to be paid.
    pub included: u64,
    pub credits: u64,
    pub overage: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Gap {
    pub from: Timestamp,
    pub to: Timestamp,
    pub cause: Cause,
    /// The cause in words.
    pub detail: String,
}

impl From<UsagePage> for Usage {
    fn from(UsagePage { rows, gaps, since, next }: UsagePage) -> Self {
        let row = |UsageRow { descriptor, used, held, window, plan, credits, overage }| {
            let [from, to] = [window.from, window.to].map(|second| timestamp(second.saturating_mul(SECOND)));
            Used {
                descriptor,
                used,
                from,
                to,
                held,
                plan,
                included: used - credits - overage,
                credits,
                overage,
            }
        };
        let gap = |Loss { cause, from, to, .. }| {
            let [from, to] = [from / SECOND, to.div_ceil(SECOND)].map(|second| timestamp(second * SECOND));
            Gap { from, to, cause, detail: cause.meaning().to_owned() }
        };
        Self {
            usage: rows.into_iter().map(row).collect(),
            next: next.map(|next| next.to_string()),
            quotas: None,
            lost: Some(gaps.len() as u64).filter(|count| *count > 0),
            gaps: gaps.into_iter().map(gap).collect(),
            since: since.map(|since| timestamp(since / SECOND * SECOND)),
        }
    }
}

impl Gap {
    /// Whether a reader who knows of `known` has been told of this gap, which may have grown since.
    pub fn is_among(&self, known: &[Self]) -> bool {
        known.iter().any(|known| known.cause == self.cause && known.from <= self.to && self.from <= known.to)
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "this usage is incomplete from {} to {}: {}", self.from, self.to, self.detail)
    }
}

pub async fn report(Call { admin, query, .. }: Call<UsageQuery>) -> Answer<Usage> {
    let UsageQuery { domain, limit, descriptor, period, at, format, after, with_quotas } = query;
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
    let mut metered = metered_limits(&rules);
    metered.retain(|(domain, _)| admin.scope.has(domain));
    if metered.is_empty() && domain.is_none() && limit.is_none() && !is_csv {
        return Ok(reply(Usage::default()).warn([describe(&metered)]));
    }
    let (domain, limit) = choose(&metered, domain.as_deref(), limit.as_deref())?;
    admin.domains().check(domain)?;
    let descriptor = entries.map(|entries| admin.limiter.billed_as(domain, &entries));
    let request = UsageRequest { domain: domain.to_owned(), limit: limit.to_owned(), descriptor, period, at };
    let page = admin.ledger.export(&request, cursor, ROWS_IN_PAGE).await.map_err(Problem::unavailable)?;
    // A limit that has left the rules can still be billed, but a mistyped name must not give an empty bill.
    if page.since.is_none() {
        let detail = format!("domain {domain:?} has no metered limit {limit:?}; {}", describe(&metered));
        return Err(Problem::not_found(detail));
    }
    let (next, page) = (page.next, Usage::from(page));
    let warnings = Vec::from_iter(page.gaps.iter().map(Gap::to_string));
    if !is_csv {
        return in_background(move || {
            let quotas = with_quotas.then(|| quotas_of(&admin.limiter, &request, &page.usage));
            reply(Usage { quotas, ..page }).warn(warnings)
        })
        .await;
    }
    let since = page.since.unwrap_or_default().to_string();
    let file = Reply::file("text/csv; charset=utf-8", csv_file(admin.ledger.clone(), request, page, next));
    Ok(file.header("weir-since", &since).warn(warnings))
}

fn quotas_of(limiter: &Limiter, request: &UsageRequest, rows: &[Used]) -> BTreeMap<String, Option<u64>> {
    let plan_key = limiter.rules().domain(request.domain.as_bytes()).and_then(|it| it.plan_key.clone());
    let quota = |row: &Used| {
        let mut entries = descriptor::parse(&row.descriptor).ok()?;
        // Envoy may have named the row's plan. An assigned plan still beats it.
        let plan = plan_key.clone().zip(row.plan.clone());
        entries.extend(plan.map(|(key, plan)| Entry { key: key.into(), value: plan.into() }));
        let limit = limiter.limit_named(&request.domain, &entries, &request.limit)?;
        Some((row.descriptor.clone(), (!limit.unlimited).then_some(limit.params.rate)))
    };
    rows.iter().filter_map(quota).collect()
}

/// Reads each page when the one before has been sent. The headers have gone by then, so a failure of the store or a
/// new gap breaks the transfer off: half a bill must not look like a whole one.
fn csv_file(ledger: Arc<Ledger>, request: UsageRequest, first: Usage, next: Option<UsageCursor>) -> Body {
    let start = (Some(first.usage), next, Arc::new((ledger, request, first.gaps)));
    Body::from_stream(try_unfold(start, async |(first, next, export)| {
        let (ledger, request, gaps) = &*export;
        let (text, next) = match (first, next) {
            (Some(rows), _) => (CSV_HEADER.to_owned() + &csv_rows(rows)?, next),
            (None, None) => return Ok::<_, Failure>(None),
            (None, cursor) => {
                let page = ledger.export(request, cursor, ROWS_IN_PAGE).await?;
                let (next, page) = (page.next, Usage::from(page));
                if let Some(gap) = page.gaps.iter().find(|gap| !gap.is_among(gaps)) {
                    return Err(gap.to_string().into());
                }
                (csv_rows(page.usage)?, next)
            }
        };
        Ok(Some((text, (None, next, export))))
    }))
}

pub fn csv_rows(rows: Vec<Used>) -> Result<String, Failure> {
    // Quotes keep a descriptor in one cell where a spreadsheet splits at semicolons or spaces.
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::NonNumeric)
        .has_headers(false)
        .from_writer(Vec::new());
    for row in rows {
        writer.serialize(Used {
            descriptor: as_text(escaped(&row.descriptor).into_owned()),
            plan: row.plan.map(as_text),
            ..row
        })?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Puts an apostrophe before a cell that a spreadsheet would take for a formula. A tab or a carriage return, which
/// would do that too, is never in a descriptor's text.
fn as_text(cell: String) -> String {
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell }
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
