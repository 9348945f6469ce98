//! `weir blocks`: refuses all requests of a client, a descriptor or an address range.

use std::process::ExitCode;

use clap::Subcommand;

use super::admin::values::Subject;
use super::admin::{self, CommonArgs};
use crate::admin::input::{Lifetime, OnlyDomain};
use crate::admin::kinds::blocks::BlockFields;
use crate::overrides::Block;

/// Refuse all requests of a client, a descriptor or an address range
///
/// The token, if the service has one, is read from WEIR_ADMIN_TOKEN. The exit status is 0 on success,
/// 1 if the service refuses the request and 2 if there is no answer.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir blocks set acme --reason 'unpaid invoice'
  weir blocks set --domain saas --descriptor remote_address=203.0.113.0/24 --expires-in 1h
  weir blocks delete acme")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Refuse each request that has a descriptor with all of these entries. A value can be an address range
    Set {
        #[command(flatten)]
        subject: Subject,
        /// End the block after this long, such as 30m
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<String>,
    },
    /// Show a block. `weir limits show` finds the block that refuses a descriptor
    Get(Subject),
    /// Lift a block
    Delete(Subject),
    /// List the blocks
    List(OnlyDomain),
}

pub fn run(args: Args) -> ExitCode {
    admin::run(args.common, |session| match args.action {
        Action::Set { subject, expires_in } => {
            let (expires_in, reason) = (expires_in.map(Lifetime::Duration), session.reason.clone());
            session.put_value::<Block>(
                &subject.path("blocks"),
                BlockFields { expires_at: None, expires_in, reason },
            )
        }
        Action::Get(subject) => session.get_value::<Block>(&subject.path("blocks")),
        Action::Delete(subject) => session.delete(&subject.path("blocks")),
        Action::List(query) => session.list::<Block>(query.into()),
    })
}
