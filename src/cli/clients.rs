//! `weir clients`: assigns plans and billing days.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;
use http::Method;
use serde_json::{Map, Value};

use super::admin::values::{ClientName, named};
use super::admin::{self, CommonArgs, Session, with_query};
use crate::admin::client_import::ImportQuery;
use crate::admin::subject::ForPlan;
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
  weir clients import subscriptions.csv --where status=active --dry-run")]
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
        /// Assign a plan that the rules do not have
        #[arg(long)]
        force: bool,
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
        /// Only the rows with this value, such as status=active. Several values for one column are alternatives
        #[arg(long = "where", value_name = "COLUMN=VALUE")]
        conditions: Vec<String>,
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
        Action::Set { client, terms, force } => {
            set(session, &with_query(&client.path("clients"), &ForPlan { domain: None, force }), terms)
        }
        Action::Get(client) => session.get_value::<Assignment>(&client.path("clients")),
        Action::Delete(client) => session.delete(&client.path("clients")),
        Action::List(query) => session.list::<Assignment>(query),
        Action::Import { file, conditions, mut query } => {
            query.conditions = (!conditions.is_empty()).then(|| conditions.join(","));
            session.import(&with_query("/v1/clients", &query), &file)
        }
    })
}

fn set(session: &Session, path: &str, terms: Terms) -> Result<String, Failure> {
    let mut fields = Map::new();
    if terms.plan.is_some() || terms.no_plan {
        fields.insert("plan".to_owned(), terms.plan.into());
    }
    if terms.billing_day.is_some() || terms.no_billing_day {
        fields.insert("billing_day".to_owned(), terms.billing_day.into());
    }
    session.change(Method::PATCH, path, Value::from(fields).to_string().into(), named::<Assignment>)
}
