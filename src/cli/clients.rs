//! `weir clients`: assigns plans and billing days.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;

use super::admin::client::Rejected;
use super::admin::values::ClientName;
use super::admin::{self, CommonArgs, Session, with_query};
use crate::admin::client_import::ImportQuery;
use crate::admin::kinds::assignments::AssignmentFields;
use crate::admin::values::ListQuery;
use crate::failure::Failure;
use crate::overrides::Assignment;

/// Put clients on plans, on a running service
///
/// The token, if the service has one, is read from WEIR_ADMIN_TOKEN. The exit status is 0 on success,
/// 1 if the service refuses the request and 2 if there is no answer.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir clients set acme --plan pro --billing-day 17
  weir clients list --plan pro
  weir clients import subscriptions.csv --dry-run")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Set a client's plan or billing day, and keep the one that is not given
    Set {
        #[command(flatten)]
        client: ClientName,
        #[command(flatten)]
        terms: Terms,
    },
    /// Show a client's assignment
    Get(ClientName),
    /// Delete a client's assignment, so that it has the plan that Envoy names, or the default
    Delete(ClientName),
    /// List the assignments
    List(ListQuery),
    /// Assign the plans of a CSV or JSON file. Overrides, boosts and blocks stay as they are
    Import {
        /// A file with the columns client, plan and, if wanted, billing_day; or - for standard input
        file: PathBuf,
        #[command(flatten)]
        query: ImportQuery,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Terms {
    /// One of the domain's plans, or `default`
    #[arg(long)]
    plan: Option<String>,
    /// The day on which the client's calendar months start
    #[arg(long, value_name = "DAY", value_parser = clap::value_parser!(u8).range(1..=31))]
    billing_day: Option<u8>,
    /// Leave the plan to Envoy
    #[arg(long, conflicts_with = "plan")]
    no_plan: bool,
    /// Start the months on the first
    #[arg(long, conflicts_with = "billing_day")]
    no_billing_day: bool,
}

pub fn run(args: Args) -> ExitCode {
    admin::run(args.common, |session| match args.action {
        Action::Set { client, terms } => set(session, &client.path("clients"), terms),
        Action::Get(client) => session.get_value::<Assignment>(&client.path("clients")),
        Action::Delete(client) => session.delete(&client.path("clients")),
        Action::List(query) => session.list::<Assignment>(query),
        Action::Import { file, query } => session.import(&with_query("/v1/clients", &query), &file),
    })
}

/// A `PUT` replaces the whole assignment, so this first reads what is to be kept.
fn set(session: &Session, path: &str, terms: Terms) -> Result<String, Failure> {
    let current: AssignmentFields = match session.fetch(path) {
        Err(error) if error.is::<Rejected>() => AssignmentFields::default(),
        current => current?,
    };
    let plan = terms.plan.or(current.plan.filter(|_| !terms.no_plan));
    let billing_day = terms.billing_day.map(TryInto::try_into).transpose()?;
    let billing_day = billing_day.or(current.billing_day.filter(|_| !terms.no_billing_day));
    if plan.is_none() && billing_day.is_none() {
        return session.delete(path);
    }
    session.put_value::<Assignment>(path, AssignmentFields { plan, billing_day, ..Default::default() })
}
