//! `weir credits`: a client's prepaid credits.

use std::process::ExitCode;

use clap::Subcommand;
use http::Method;

use super::admin::client::encode;
use super::admin::text::{Cell, row, table};
use super::admin::values::ClientName;
use super::admin::{self, CommonArgs, with_query};
use crate::admin::credit_moves::{CreditMove, MovedCredits};
use crate::admin::credits::{Credits, CreditsQuery, ListedGrant, TopUp};
use crate::overrides::json_text;
use crate::rules::counted;

/// Add to a client's prepaid credits, show them, or move all of a renamed limit's
///
/// The token, if the service has one, is read from WEIR_ADMIN_TOKEN. The exit status is 0 on success,
/// 1 if the service refuses the request and 2 if there is no answer.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir credits add acme 5000 --id invoice-81
  weir credits add acme -500 --id refund-12 --reason 'partly refunded'
  weir credits show acme
  weir credits move saas monthly calls")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The limit's name, needed if several have credits
    #[arg(long, short, global = true, value_name = "NAME")]
    limit: Option<String>,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Add credits. It is safe to repeat
    Add {
        #[command(flatten)]
        client: ClientName,
        /// A negative amount corrects
        #[arg(allow_negative_numbers = true)]
        amount: i64,
        /// Such as the payment's. Each counts once
        #[arg(long)]
        id: String,
    },
    /// Show the balance and the grants
    Show(ClientName),
    /// Move every client's balance to another limit, once the rules have changed. It is safe to repeat
    Move {
        domain: String,
        /// The limit that had credits
        from: String,
        /// The limit that has them now
        to: String,
    },
}

pub fn run(Args { action, limit, common }: Args) -> ExitCode {
    admin::run(common, |session| match action {
        Action::Add { client, amount, id } => {
            let top_up = json_text(&TopUp { limit, amount, id, reason: session.reason.clone() });
            session.change(Method::POST, &client.path_to("clients", "/credits"), top_up.into(), balance)
        }
        Action::Show(client) => {
            let query = CreditsQuery { domain: None, limit };
            session.get(&with_query(&client.path_to("clients", "/credits"), &query), with_grants)
        }
        Action::Move { domain, from, to } => {
            let path = format!("/v1/domains/{}/credits/move", encode(&domain));
            session.change(
                Method::POST,
                &path,
                json_text(&CreditMove { from, to, reason: None }).into(),
                moved,
            )
        }
    })
}

fn balance(Credits { client, limit, balance, granted, spent, .. }: &Credits) -> String {
    format!(
        "{}: a balance of {balance} for {}, after {spent} spent of {granted}",
        client.cell(),
        limit.cell()
    )
}

fn moved(MovedCredits { from, to, clients, amount }: &MovedCredits) -> String {
    format!("Moved {amount} from {} to {}, for {}.", from.cell(), to.cell(), counted(*clients, "client"))
}

fn with_grants(credits: &Credits) -> String {
    let rows = credits.grants.iter();
    let rows =
        rows.map(|ListedGrant { id, fields }| row![id, fields.amount.to_string(), fields.at, fields.reason]);
    format!("{}\n{}", balance(credits), table(["ID", "AMOUNT", "AT", "REASON"], rows, "There are no grants."))
}
