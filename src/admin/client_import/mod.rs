//! Assigns plans in bulk, from what a billing system or a spreadsheet exports. It touches nothing but assignments.

mod columns;
mod csv_rows;
mod doubts;
mod json_rows;
mod rows;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use self::columns::ColumnNames;
use self::rows::{Reader, Row, RowError, Rows};
use super::call::{Answer, Call, in_background, reply};
use super::import::{Import, Imported, require_loaded};
use super::problem::Problem;
use super::subject::{client_domain, known_domain, only_client_key};
use crate::overrides::{InvalidField, Tables};
use crate::rules::{Domain, RuleSet, quoted};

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
    /// Only the rows with these values, such as `status=active,status=trialing`
    #[arg(skip)]
    #[serde(rename = "where")]
    pub conditions: Option<String>,
    /// Also assign plans that the rules do not have
    #[arg(long)]
    force: bool,
    /// Let `replace` delete more than a tenth of the assignments
    #[arg(long)]
    yes: bool,
}

/// Nothing is written unless the whole file is valid.
pub async fn import(mut call: Call<ImportQuery>) -> Answer<Imported> {
    let ImportQuery { domain, dry_run, replace, client_column, plan_column, conditions, force, yes } =
        std::mem::take(&mut call.query);
    let (current, domains) = (call.admin.collections.assignments.clone(), call.admin.domains());
    let name = client_domain(&domains, domain.as_deref())?.0.name.to_string();
    let body = std::mem::take(&mut call.body);
    require_loaded(&current)?;
    current.catch_up().await?;

    let (import, unknown_plans, mut warnings) = in_background(move || {
        let (rules, max) = (Arc::clone(&domains.rules), current.summary().max);
        let domain = known_domain(&rules, &name)?;
        let names = ColumnNames::new(domain, client_column, plan_column).choosing(conditions.as_deref())?;
        let file = read(&body, Reader::new(&rules, domain, &names, max), force)?;
        drop(body);
        current.check_count(file.rows.len() + usize::from(file.is_too_long))?;
        let mut warnings = Vec::from_iter(check_whole(&file, replace, conditions.is_some())?);

        let assigned = if replace { current.values(Some(&name), None).count() } else { 0 };
        let mut import = Import::new(domains, Some(name), replace, dry_run);
        import.outcome.skipped = Some(file.skipped);
        import.add(&current, file.rows.into_iter().map(|row| row.mutation).collect());
        if import.outcome.deleted * 10 > assigned && !yes {
            let deleted = import.outcome.deleted;
            let message = format!(
                "this deletes {deleted} of {assigned} assignments; if that is meant, add --yes (`yes=true`)"
            );
            if !dry_run {
                return Err(InvalidField::new("yes", message).into());
            }
            warnings.push(message);
        }
        Ok::<_, Problem>((import, file.unknown_plans, warnings))
    })
    .await??;

    let unknown_plans: BTreeMap<_, _> =
        unknown_plans.into_iter().take(MAX_UNKNOWN_PLANS).map(|(plan, it)| (plan, it.count)).collect();
    if !unknown_plans.is_empty() {
        let plans: Vec<_> =
            unknown_plans.iter().map(|(plan, clients)| format!("{plan:?} ({clients})")).collect();
        warnings.push(format!(
            "the rules do not have these plans, whose clients get the default: {}",
            plans.join(", ")
        ));
    }
    let outcome = Imported { unknown_plans: Some(unknown_plans), ..import.run(&call, "clients").await? };
    Ok(reply(outcome).warn(call.admin.collections.assignments.not_durable()).warn(warnings))
}

/// Fails, or gives a warning, if the file has less than its sender probably thinks.
fn check_whole(file: &Rows, replace: bool, has_conditions: bool) -> Result<Option<String>, InvalidField> {
    let page =
        |field: &String| format!("the file is one page of a longer list, as its {} says", quoted(field));
    match file.next_page.as_ref().map(page) {
        Some(page) if replace => Err(InvalidField::new(
            "body",
            format!("{page}, so `replace` would delete the others' clients; join all the pages"),
        )),
        _ if file.rows.is_empty() && has_conditions => {
            Err(InvalidField::new("where", "no row of the file has these values"))
        }
        // An export that went wrong is often empty.
        _ if file.rows.is_empty() && replace => {
            Err(InvalidField::new("body", "the file has no client, so `replace` would delete them all"))
        }
        page => Ok(page),
    }
}

/// A file's assignments as tables, for a simulation that has no service to import it into. They are in `domain`, or
/// else in the only one with a `client_key`. A plan that the rules do not have means the default, as on a service.
pub fn read_assignments(
    bytes: &[u8],
    rules: &RuleSet,
    domain: Option<&Domain>,
) -> Result<Tables, InvalidField> {
    let (domain, _) = only_client_key(domain.map_or(rules.domains(), std::slice::from_ref))?;
    let (names, tables) = (ColumnNames::new(domain, None, None), Tables::default());
    for Row { mutation, .. } in read(bytes, Reader::new(rules, domain, &names, usize::MAX), true)?.rows {
        tables.set(&mutation.target, mutation.value.as_ref());
    }
    Ok(tables)
}

/// One row for each client, in the order of their targets, unless the file is too long.
fn read(bytes: &[u8], mut reader: Reader, allows_unknown_plans: bool) -> Result<Rows, InvalidField> {
    let text = crate::input::text(bytes);
    if text.contains('\0') {
        let cause =
            "this is not text; it may be a spreadsheet's own format, or UTF-16 without a byte order mark";
        return Err(InvalidField::new("body", format!("{cause}. Save it as CSV in UTF-8")));
    }
    let read = match text.trim_start().chars().next() {
        None => return Err(InvalidField::new("body", "the file is empty")),
        Some('[' | '{') => json_rows::read(&text, &mut reader),
        Some(_) => csv_rows::read(&text, &mut reader),
    };
    let mut file = reader.read;
    match read {
        Err(_) if file.is_too_long => return Ok(file),
        Err(RowError { offset, message }) => {
            let line = doubts::lines_at(&text, [offset].into_iter())[&offset];
            return Err(InvalidField::new(&format!("line {line}"), message));
        }
        Ok(()) => {}
    }
    file.rows.sort_unstable_by(|one, other| {
        (&one.mutation.target, one.offset).cmp(&(&other.mutation.target, other.offset))
    });
    doubts::check(&text, &file, reader.domain, allows_unknown_plans)?;
    file.rows.dedup_by(|one, other| one.mutation.target == other.mutation.target);
    Ok(file)
}
