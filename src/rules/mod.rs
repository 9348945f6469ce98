//! Parses and validates rules into an immutable set, and matches descriptors against it.
//!
//! `read` turns bytes into the plain structs of `spec`, `validate` turns those into a `RuleSet`, and
//! `matching` is the tree that a request walks.
//!
//! A *descriptor* is the list of entries that a request sends. Each item of `descriptors` in a rule file
//! becomes a *branch* of the tree, and a branch that has limits is a *rule*.
//!
//! A new rule key is listed in `read/keys.rs`, read in `read/sections.rs` into a field of `spec`, checked
//! in `validate`, and described in `schema/` and `docs/rules.md`.

mod calendar;
pub mod descriptor;
mod domain;
mod dump;
pub mod explain;
mod limit;
mod matching;
mod mismatch;
mod options;
mod period;
mod plan;
mod pool;
mod problem;
mod reach;
mod read;
pub mod requests;
mod rule;
mod set;
mod side_entries;
pub mod spec;
#[cfg(test)]
mod tests;
mod validate;
mod wording;
mod words;

pub use calendar::BillingDay;
pub use domain::Domain;
pub use limit::{Charge, Defaults, FailurePolicy, Limit};
pub use matching::parse_address;
pub use mismatch::Mismatch;
pub use options::LoadOptions;
pub use period::{Period, Unit};
pub use plan::{AmountSource, DEFAULT_PLAN, Plan, check_plan_name};
pub use pool::SharedPool;
pub use problem::{LoadError, Problems};
pub use reach::PossibleEntry;
pub use read::{MAX_FILE_BYTES, parse_response};
pub use rule::{Entry, HeaderStyle, Level, Location, ResponseOptions, Rule};
pub use set::RuleSet;
pub use side_entries::{Side, SideEntries, TICKET_KEY};
pub use spec::MAX_DEPTH;
pub use validate::Loader;
pub use wording::counted;
pub use words::{Word, default_algorithm};

/// The reader of rule files, for the other YAML that commands read. It keeps line numbers, and its errors name the fix.
pub mod yaml {
    pub use super::problem::Report;
    pub use super::read::{Fields, Node, Section, boolean, decode, documents};
    pub use super::wording::{nearest, quoted};
}
