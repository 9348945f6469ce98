//! All that operators set on a running fleet, such as overrides, assignments of plans, blocks and credits. Each of
//! these *kinds* is a collection of `shared_state`. A request must not wait for storage to learn what applies to it, so
//! each collection also keeps a table in memory current.
//!
//! | File | Its job |
//! |---|---|
//! | `kinds/` | Each kind's value and stored form. |
//! | `spec`, `limits` | What the operator wrote for an override, and the limits that follow. |
//! | `range_set` | The address ranges of a named list. |
//! | `tables/` | The lookups on the request's path. |
//! | `collections` | Opens the collections of all kinds. |

mod collections;
mod kinds;
mod limits;
mod range_set;
mod spec;
mod tables;
#[cfg(test)]
mod tests;

pub use self::collections::{Collections, OverrideSettings};
pub use self::kinds::{
    Assignment, AssignmentCache, Block, Boost, Exemption, Grant, Override, Owner, Pin, RangeList, Shadow,
    Spending, Treatment,
};
pub use self::limits::{Displaces, OverrideLimits, adopt_buckets};
pub use self::spec::{OverrideSpec, SpecCache, ValidSpec};
#[cfg(any(test, feature = "internals"))]
pub use self::tables::Listed;
pub use self::tables::{Asker, OverrideMatch, Tables};
pub use crate::shared_state::{
    Changed, Collection, InvalidField, Kind, Merge, Mutation, Summary, Target, WriteError, json_text,
};
