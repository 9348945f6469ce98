//! What the fleet or one node has seen. Each answer says in `scope` whose figures it has.

pub mod activity;
pub mod audit;
pub mod clients;
pub mod history;
pub mod nodes;
pub mod rules;
pub mod search;
pub mod tail;
pub mod unmatched;
pub mod xds_rules;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::call::{Reply, reply};
use crate::algorithm::Micros;
use crate::clock::timestamp;
use crate::fleet::Coverage;
use crate::telemetry::secrets;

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

/// The forms in which a value can have been recorded, by the settings of the node that did so.
pub fn spellings(value: &str) -> Vec<String> {
    vec![value.to_owned(), secrets::mask(value.as_bytes()), secrets::digest(value.as_bytes())]
}
