//! `weir blocks` and `weir exemptions`: refuse all requests of a client, a descriptor or an address range, or lift
//! all of their limits.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Subcommand;

use super::admin::client::{Rejected, encode};
use super::admin::values::{InWords, Subject};
use super::admin::{self, CommonArgs, with_query};
use crate::admin::input::{Lifetime, OnlyDomain};
use crate::admin::kinds::blocks::BlockFields;
use crate::admin::kinds::lists::{ByList, ListFields, PATH_OF_ONE, not_a_range};
use crate::admin::values::View;
use crate::failure::Failure;
use crate::input;
use crate::overrides::{Block, Exemption, RangeList, Treatment};
use crate::rules::parse_address;

/// Refuse all requests of a client, a descriptor or an address range
///
/// The token, if the service has one, is read from WEIR_ADMIN_TOKEN. The exit status is 0 on success,
/// 1 if the service refuses the request and 2 if there is no answer.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir blocks set acme --reason 'unpaid invoice'
  weir blocks set --domain saas --descriptor remote_address=203.0.113.0/24 --expires-in 1h
  weir blocks import drop.txt --list drop --key remote_address
  weir blocks delete acme")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: CommonArgs,
}

/// Lift every limit of a client, a descriptor or an address range. Its usage is still metered
///
/// The token, if the service has one, is read from WEIR_ADMIN_TOKEN. The exit status is 0 on success,
/// 1 if the service refuses the request and 2 if there is no answer.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir exemptions set partner --reason 'contract 81'
  weir exemptions import probes.txt --list probes --key remote_address")]
pub struct ExemptionArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Set one for each request that has a descriptor with all of these entries. A value can be an address range
    Set {
        #[command(flatten)]
        subject: Subject,
        /// End it after this long, such as 30m
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<String>,
    },
    /// Show one. `weir limits show` finds the one that applies to a descriptor
    Get(Subject),
    /// End one
    Delete(Subject),
    /// List those that were set one by one
    List(OnlyDomain),
    /// Replace one named list of address ranges, and touch nothing else
    Import {
        /// An address or a range on each line, or - for standard input. `#` and `;` start comments
        file: PathBuf,
        #[command(flatten)]
        list: ListName,
        /// The key of the entry that has the address, such as remote_address
        #[arg(long)]
        key: String,
        /// End the list after this long, unless it is imported again
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<String>,
    },
    /// Show the named lists, of blocks and of exemptions
    Lists(OnlyDomain),
    /// Delete a named list
    DeleteList(ListName),
}

#[derive(clap::Args)]
struct ListName {
    /// The list's name
    #[arg(long, value_name = "NAME")]
    list: String,
    /// Needed only if there are several domains
    #[arg(long, short)]
    domain: Option<String>,
}

impl ListName {
    fn path(self) -> String {
        with_query(&format!("{PATH_OF_ONE}{}", encode(&self.list)), &ByList { domain: self.domain })
    }
}

pub fn run(Args { action, common }: Args) -> ExitCode {
    perform::<Block>(action, common, Treatment::Block)
}

pub fn run_for_exemptions(ExemptionArgs { action, common }: ExemptionArgs) -> ExitCode {
    perform::<Exemption>(action, common, Treatment::Exempt)
}

fn perform<K: InWords<Fields = BlockFields>>(
    action: Action,
    common: CommonArgs,
    effect: Treatment,
) -> ExitCode {
    admin::run(common, |session| match action {
        Action::Set { subject, expires_in } => {
            let (expires_in, reason) = (expires_in.map(Lifetime::Duration), session.reason.clone());
            session
                .put_value::<K>(&subject.path(K::PATH), BlockFields { expires_at: None, expires_in, reason })
        }
        Action::Get(subject) => session.get_value::<K>(&subject.path(K::PATH)),
        Action::Delete(subject) => session.delete(&subject.path(K::PATH)),
        Action::List(query) => session.list::<K>(query.into()),
        Action::Import { file, list, key, expires_in } => {
            let fields = ListFields {
                effect: Some(effect),
                key: Some(key),
                ranges: Some(read_ranges(&file)?),
                count: None,
                expires_at: None,
                expires_in: expires_in.map(Lifetime::Duration),
                reason: session.reason.clone(),
            };
            session.put_value::<RangeList>(&list.path(), fields)
        }
        Action::Lists(query) => session.list::<RangeList>(query.into()),
        Action::DeleteList(list) => {
            let path = list.path();
            if session.fetch::<View<ListFields>>(&path)?.fields.effect != Some(effect) {
                return Err(Rejected(format!("that is not a list of {}", K::PLURAL)).into());
            }
            session.delete(&path)
        }
    })
}

fn read_ranges(file: &Path) -> Result<Vec<String>, Failure> {
    let name = input::name(file);
    let bytes =
        input::read(file, RangeList::MAX_BYTES).map_err(|error| format!("cannot read {name}: {error}"))?;
    if bytes.len() > RangeList::MAX_BYTES {
        return Err(
            Rejected(format!("{name} is larger than {} MiB; split it", RangeList::MAX_BYTES >> 20)).into()
        );
    }
    let mut ranges = Vec::new();
    for (number, line) in (1..).zip(input::text(&bytes).split('\n')) {
        let lines = line.split('\r').map(|line| line.split(['#', ';']).next().unwrap_or_default().trim());
        for text in lines.filter(|text| !text.is_empty()) {
            parse_address(text.as_bytes())
                .ok_or_else(|| Rejected(format!("{name}:{number}: {}", not_a_range(text))))?;
            ranges.push(text.to_owned());
        }
    }
    Ok(ranges)
}
