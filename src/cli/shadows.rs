//! `weir shadows`: stops one limit from refusing, for everyone and for a time.

use std::process::ExitCode;

use clap::Subcommand;

use super::admin::client::encode;
use super::admin::{self, CommonArgs};
use crate::admin::input::{Lifetime, OnlyDomain};
use crate::admin::kinds::shadows::ShadowFields;
use crate::overrides::Shadow;

/// Stop one limit from refusing, for everyone and for a time
///
/// The limit still counts, and what it would have refused shows as shadow refusals. The token, if the service has
/// one, is read from WEIR_ADMIN_TOKEN. The exit status is 0 on success, 1 if the service refuses the request and 2 if
/// there is no answer.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir shadows set shop steady --expires-in 30m --reason 'refuses paying customers'
  weir shadows delete shop steady")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Stop the limit from refusing
    Set {
        #[command(flatten)]
        limit: Limit,
        /// Enforce it again after this long; by default 1h
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<String>,
    },
    /// Enforce the limit again
    Delete(Limit),
    /// List the shadows
    List(OnlyDomain),
}

#[derive(clap::Args)]
struct Limit {
    domain: String,
    /// A limit's name, or for all of a rule's limits the rule's, such as shop.client
    limit: String,
}

impl Limit {
    fn path(&self) -> String {
        format!("/v1/domains/{}/shadows/{}", encode(&self.domain), encode(&self.limit))
    }
}

pub fn run(args: Args) -> ExitCode {
    admin::run(args.common, |session| match args.action {
        Action::Set { limit, expires_in } => {
            let (expires_in, reason) = (expires_in.map(Lifetime::Duration), session.reason.clone());
            session.put_value::<Shadow>(&limit.path(), ShadowFields { expires_at: None, expires_in, reason })
        }
        Action::Delete(limit) => session.delete(&limit.path()),
        Action::List(query) => session.list::<Shadow>(query.into()),
    })
}
