//! `weir xds-rules`: saves what a gateway has sent as a rule file.

use std::process::ExitCode;

use super::admin::client::Rejected;
use super::admin::{self, ConnectionArgs, with_query};
use crate::admin::input::OnlyDomain;
use crate::admin::reports::xds_rules::XdsRules;
use crate::overrides::json_text;

/// Print the rules that a running service has by xDS, without its amendments, as a rule file
#[derive(clap::Args)]
#[command(after_help = "Example:
  weir xds-rules > gateway.yaml
  WEIR_AMENDMENTS=amendments/ weir check --strict gateway.yaml")]
pub struct Args {
    #[command(flatten)]
    query: OnlyDomain,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub fn run(Args { query, connection }: Args) -> ExitCode {
    admin::run(connection, |session| {
        let rules: XdsRules = session.fetch(&with_query("/v1/xds-rules", &query))?;
        if session.as_json {
            return Ok(json_text(&rules) + "\n");
        } else if rules.documents.is_empty() {
            let which = query.domain.as_ref().map_or("no rules", |_| "no rules for this domain");
            return Err(Rejected(format!(
                "the service has {which} from xDS, and rules from files are not listed"
            ))
            .into());
        }
        let documents = rules.documents.iter().map(serde_yaml::to_string).collect::<Result<Vec<_>, _>>()?;
        Ok(documents.join("---\n"))
    })
}
