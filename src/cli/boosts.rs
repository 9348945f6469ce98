//! `weir boosts`: changes a client's amounts for a while, on top of its plan.

use std::process::ExitCode;

use clap::Subcommand;
use serde_json::{Map, Value};

use super::admin::values::ClientName;
use super::admin::{self, CommonArgs};
use crate::admin::input::{Lifetime, OnlyDomain};
use crate::admin::kinds::boosts::BoostFields;
use crate::overrides::Boost;

/// Give a client other amounts for a while, on top of its plan
///
/// The token, if the service has one, is read from WEIR_ADMIN_TOKEN. The exit status is 0 on success,
/// 1 if the service refuses the request and 2 if there is no answer.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir boosts set acme steady=200 monthly=unlimited --expires-in 1h --reason 'product launch'
  weir boosts set acme --limits '{steady: {requests_per_unit: 200, burst: 1000}}' --expires-in 1h")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Set a client's boost, in place of any that it has
    Set {
        #[command(flatten)]
        client: ClientName,
        /// A limit's name and its amount: a number, or `unlimited`
        #[arg(value_name = "LIMIT=AMOUNT", required_unless_present = "limits", value_parser = amount)]
        amounts: Vec<(String, Value)>,
        /// The amounts as in a plan, in YAML or JSON
        #[arg(long, value_name = "YAML", conflicts_with = "amounts")]
        #[arg(value_parser = |text: &str| serde_yaml::from_str::<Value>(text))]
        limits: Option<Value>,
        /// End the boost after this long, such as 30m
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<String>,
    },
    /// Show a client's boost
    Get(ClientName),
    /// End a client's boost
    Delete(ClientName),
    /// List the boosts
    List(OnlyDomain),
}

fn amount(text: &str) -> Result<(String, Value), &'static str> {
    let (name, amount) =
        text.rsplit_once('=').ok_or("write a limit's name and its amount, such as steady=200")?;
    Ok((name.to_owned(), amount.into()))
}

pub fn run(args: Args) -> ExitCode {
    admin::run(args.common, |session| match args.action {
        Action::Set { client, amounts, limits, expires_in } => {
            let limits = limits.unwrap_or_else(|| Map::from_iter(amounts).into());
            let (expires_in, reason) = (expires_in.map(Lifetime::Duration), session.reason.clone());
            let fields = BoostFields { limits, expires_at: None, expires_in, reason };
            session.put_value::<Boost>(&client.path("boosts"), fields)
        }
        Action::Get(client) => session.get_value::<Boost>(&client.path("boosts")),
        Action::Delete(client) => session.delete(&client.path("boosts")),
        Action::List(query) => session.list::<Boost>(query.into()),
    })
}
