//! Parses and validates rules into an immutable set, and matches descriptors against it.
//!
//! `spec` is the table of rule keys. `read` turns a file into its structs by means of `yaml`, `validate` turns those
//! into a `RuleSet`, and `matching` is the tree that a request walks.
//!
//! A *descriptor* is the list of entries that a request sends. Each item of `descriptors` in a rule file
//! becomes a *branch* of the tree, and a branch that has limits is a *rule*.
//!
//! A new key of a limit is a row in `spec`, a field of `Limit`, and the line of `validate/limits.rs` that joins the
//! two. The compiler then asks for its name in `packed_limit.rs`.

mod amendments;
mod calendar;
pub mod descriptor;
pub mod diff;
mod domain;
pub mod explain;
mod limit;
mod matching;
mod mismatch;
mod normalize;
mod packed_limit;
mod period;
mod plan;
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
mod whole_request;
pub mod wording;
mod words;
pub mod yaml;

pub use amendments::Amendments;
pub use calendar::BillingDay;
pub use descriptor::{Entry, MAX_DEPTH};
pub use domain::Domain;
pub use limit::{AmountSource, Charge, Defaults, FailurePolicy, Limit, SharedPool, Thresholds, WarnAt};
pub use matching::parse_address;
pub use mismatch::Mismatch;
pub use normalize::Spelling;
pub use packed_limit::PackedLimit;
pub use period::{Period, Unit};
pub use plan::{DEFAULT_PLAN, Plan, check_plan_name};
pub use problem::{LoadError, Location, Problems};
pub use reach::PossibleEntry;
pub use read::parse_response;
pub use rule::{HeaderStyle, Level, ResponseOptions, Rule};
pub use set::{Consequence, RuleSet};
pub use side_entries::{LIMIT_KEY, Side, SideEntries, TICKET_KEY};
pub use validate::{LoadOptions, Loader};
pub use whole_request::{Applicability, limit_named_by, without_limit_name};
pub(crate) use words::words;
pub use words::{Word, counted, default_algorithm, did_you_mean, quoted, unknown};
