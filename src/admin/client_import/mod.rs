//! Assigns plans in bulk, from what a billing system or a spreadsheet exports. It touches nothing but assignments.

mod columns;
mod csv_rows;
mod json_rows;
mod rows;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use self::columns::ColumnNames;
use self::rows::{Reader, Row, RowError, Rows};
use super::call::{Answer, Call, in_background, reply};
use super::import::{Import, Imported, require_loaded};
use super::problem::Problem;
use super::subject::{client_domain, known_domain, only_client_key};
use crate::overrides::{Assignment, AssignmentCache, InvalidField, Mutation, Tables, Target};
use crate::rules::{BillingDay, Domain, RuleSet};

pub const PATH: &str = "/v1/clients";
/// The answer names at most this many plans that the rules do not have.
const MAX_UNKNOWN_PLANS: usize = 20;

#[derive(Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct ImportQuery {
    /// Needed only if several domains have a client_key
    #[arg(long, short)]
    domain: Option<String>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also delete the domain's assignments that the file does not have
    #[arg(long)]
    replace: bool,
    /// The column that names the client, if it has another name
    #[arg(long, value_name = "NAME")]
    client_column: Option<String>,
    /// The column that names the plan, if it has another name
    #[arg(long, value_name = "NAME")]
    plan_column: Option<String>,
}

/// Nothing is written unless the whole file is valid.
pub async fn import(mut call: Call<ImportQuery>) -> Answer<Imported> {
    let ImportQuery { domain, dry_run, replace, client_column, plan_column } =
        std::mem::take(&mut call.query);
    let (current, rules) = (call.admin.collections.assignments.clone(), call.admin.limiter.rules());
    let (name, body) = (client_domain(&rules, domain.as_deref())?.0.name.to_string(), call.body.clone());
    require_loaded(&current)?;
    current.catch_up().await?;

    let (import, skipped, unknown_plans) = in_background(move || {
        let domain = known_domain(&rules, &name)?;
        let Rows { rows, skipped } =
            read(&body, &rules, domain, &ColumnNames::new(domain, client_column, plan_column))?;
        // An export that went wrong is often empty.
        if rows.is_empty() && replace {
            let message = "the file has no client, so `replace` would delete them all";
            return Err(InvalidField::new("body", message).into());
        }
        let unknown_plans = unknown_plans(&rows, domain);
        let mut import = Import::new(Some(name), replace, dry_run);
        import.add(&current, mutations(rows, |client| current.get(client)?.billing_day())?);
        Ok::<_, Problem>((import, skipped, unknown_plans))
    })
    .await??;

    let outcome = import.run(&call, "clients").await?;
    let unknown = (!unknown_plans.is_empty()).then(|| {
        let plans: Vec<_> =
            unknown_plans.iter().map(|(plan, clients)| format!("{plan:?} ({clients})")).collect();
        format!("the rules do not have these plans, whose clients get the default: {}", plans.join(", "))
    });
    let outcome = Imported { skipped: Some(skipped), unknown_plans: Some(unknown_plans), ..outcome };
    Ok(reply(outcome).warn(call.admin.collections.assignments.not_durable()).warn(unknown))
}

/// A file's assignments as tables, for a simulation that has no service to import it into. They are in `domain`, or
/// else in the only one with a `client_key`.
pub fn read_assignments(
    bytes: &[u8],
    rules: &RuleSet,
    domain: Option<&Domain>,
) -> Result<Tables, InvalidField> {
    let (domain, _) = only_client_key(domain.map_or(rules.domains(), std::slice::from_ref))?;
    let rows = read(bytes, rules, domain, &ColumnNames::new(domain, None, None))?.rows;
    let tables = Tables::default();
    for Mutation { target, value } in mutations(rows, |_| None)? {
        tables.set(&target, value.as_ref());
    }
    Ok(tables)
}

fn read(bytes: &[u8], rules: &RuleSet, domain: &Domain, names: &ColumnNames) -> Result<Rows, InvalidField> {
    let text = crate::input::text(bytes);
    if text.contains('\0') {
        let cause =
            "this is not text; it may be a spreadsheet's own format, or UTF-16 without a byte order mark";
        return Err(InvalidField::new("body", format!("{cause}. Save it as CSV in UTF-8")));
    }
    let mut reader = Reader::new(rules, domain);
    let read = match text.trim_start().chars().next() {
        None => return Err(InvalidField::new("body", "the file is empty")),
        Some('[' | '{') => json_rows::read(&text, names, &mut reader),
        Some(_) => csv_rows::read(&text, names, &mut reader),
    };
    let at = |offset| format!("line {}", line_at(&text, offset));
    read.map_err(|RowError { offset, message }| InvalidField::new(&at(offset), message))?;

    let mut rows = reader.read;
    rows.rows.sort_by(|one, other| one.target.cmp(&other.target));
    let differ = |[one, other]: &&[Row; 2]| {
        one.target == other.target && (&one.plan, one.billing_day) != (&other.plan, other.billing_day)
    };
    if let Some([first, second]) = rows.rows.array_windows().find(differ) {
        let cause = format!(
            "{:?} is also on {}, with another plan or billing day",
            first.target.name(),
            at(first.offset)
        );
        return Err(InvalidField::new(&at(second.offset), format!("{cause}; keep one")));
    }
    rows.rows.dedup_by(|one, other| one.target == other.target);
    Ok(rows)
}

/// The line of the first character at or after `offset` that is not a line break. A line may end in CR alone.
fn line_at(text: &str, offset: usize) -> usize {
    let (before, rest) = text.split_at_checked(offset).unwrap_or((text, ""));
    let before = &text[..before.len() + rest.len() - rest.trim_start_matches(['\r', '\n']).len()];
    1 + before.matches('\n').count().max(before.matches('\r').count())
}

/// A client keeps its `current` billing day if the file says nothing of it. One that is left with no plan and no
/// billing day has no assignment.
fn mutations(
    rows: Vec<Row>,
    current: impl Fn(&Target) -> Option<BillingDay>,
) -> Result<Vec<Mutation<Assignment>>, InvalidField> {
    let mut cache = AssignmentCache::default();
    let mutation = |Row { target, plan, billing_day, .. }| {
        let day = billing_day.unwrap_or_else(|| current(&target));
        let value = (plan.is_some() || day.is_some()).then(|| cache.get(plan.as_deref(), day)).transpose()?;
        Ok(Mutation { target, value })
    };
    rows.into_iter().map(mutation).collect()
}

/// The number of clients on each plan that the rules do not have.
fn unknown_plans(rows: &[Row], domain: &Domain) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for plan in
        rows.iter().filter_map(|row| row.plan.as_deref()).filter(|plan| !domain.knows_plan(plan.as_bytes()))
    {
        if let Some(count) = counts.get_mut(plan) {
            *count += 1;
        } else if counts.len() < MAX_UNKNOWN_PLANS {
            counts.insert(plan.to_owned(), 1);
        }
    }
    counts
}
