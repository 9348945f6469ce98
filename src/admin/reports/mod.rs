//! What the fleet or one node has seen. Each answer says in `scope` whose figures it has.

pub mod audit;
pub mod clients;
pub mod history;
pub mod nodes;
pub mod rules;
pub mod tail;
pub mod unmatched;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::call::{Reply, reply};
use crate::algorithm::Micros;
use crate::clock::timestamp;
use crate::fleet::Coverage;
use crate::rules::RuleSet;

/// Figures, and whose they are. `scope` is `node` in place of `fleet` if Redis did not answer, and `warnings` says so.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Report<Figures> {
    #[serde(flatten)]
    pub coverage: Coverage,
    #[serde(flatten)]
    #[schema(inline)]
    pub figures: Figures,
}

pub fn report<Figures: Serialize>(coverage: Coverage, figures: Figures) -> Reply<Report<Figures>> {
    reply(Report { coverage, figures })
}

/// A time without what is finer than `unit`.
fn truncated(time: Micros, unit: Micros) -> Timestamp {
    timestamp(time - time % unit)
}

/// Whether a stored descriptor has a digest in place of some value.
fn has_digest(descriptor: &str) -> bool {
    descriptor.contains("=sha256:")
}

/// The domain of the rule with this name, which has `_` for some of the punctuation in the domain's.
fn domain_of(rules: &RuleSet, rule: &str) -> Option<String> {
    let begins_name = |domain: &&str| {
        let is_alike = |(own, shown): (u8, u8)| own == shown || (shown == b'_' && b":|.".contains(&own));
        rule.as_bytes().get(domain.len()) == Some(&b'.') && domain.bytes().zip(rule.bytes()).all(is_alike)
    };
    let names = rules.domains().iter().map(|domain| &*domain.name);
    names.filter(begins_name).max_by_key(|name| name.len()).map(str::to_owned)
}
