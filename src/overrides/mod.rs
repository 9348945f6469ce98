//! All that operators set on a running fleet: overrides, assignments of plans, boosts and blocks. Each of these
//! four *kinds* has a *collection* of its own, and all collections work the same way.
//!
//! A request must not wait for storage to learn what applies to it, so every node keeps each collection
//! in memory, in a *replica*. The durable copy is in Redis, with a *change log* that the nodes
//! poll, or in a state file beside the embedded store. A change is stored before it takes effect.
//!
//! Redis accepts a write only from a node that has read every earlier one. So versions rise, the bound
//! on the number of values holds across the fleet, and the old value in the log line is the true one.
//!
//! # Example
//!
//! An operator sends `PUT /v1/limits/acme` with `{"rate": 50}` to node A.
//!
//! 1. The admin API checks the [`OverrideSpec`], and hands [`Collection::apply`] a [`Mutation`] for the
//!    [`Target`] `client=acme`.
//! 2. A reads the change log up to its head, say position 7. It then appends the override as position 8.
//!    Had another node appended first, A would have read that change and tried again.
//! 3. A updates its replica, which updates the [`Tables`] that requests look in.
//! 4. Node B polls the log within 200 ms, finds position 8, and updates its own replica and tables.
//! 5. The operator deletes the override. That stores a *tombstone*: a record with a version and no limits.
//! 6. Redis restarts empty. Each node finds its position gone and *repairs* Redis from its replica. A node
//!    that missed step 5 writes the override back, and the newer tombstone of any other node replaces it.
//!
//! # Files
//!
//! | File | Its job |
//! |---|---|
//! | `kinds/`, `target` | Each kind's value and stored form, and what a value applies to. |
//! | `spec`, `limits` | What the operator wrote for an override, and the limits that follow. |
//! | `tables/` | The lookups on the request's path. |
//! | `collection`, `collections` | The operations on one kind: apply, list, poll, expire. The tasks that run them. |
//! | `replica`, `change` | This node's copy, and the versioned changes that it is made of. |
//! | `clock` | The time by which values expire, which is the store's. |
//! | `sync`, `storage/` | The exchange between the replica and storage; Redis and the state file. |

mod change;
mod clock;
mod collection;
mod collections;
mod error;
mod kinds;
mod limits;
pub mod replica;
mod spec;
pub mod storage;
mod sync;
mod tables;
mod target;
#[cfg(test)]
mod tests;

pub use self::change::{Mutation, json_text};
pub use self::collection::{Changed, Collection, Expired, Summary};
pub use self::collections::{Collections, OverrideSettings};
pub use self::error::{InvalidField, WriteError};
pub use self::kinds::{Assignment, AssignmentCache, Block, Boost, Kind, Override};
pub use self::limits::OverrideLimits;
pub use self::spec::{OverrideSpec, SpecCache};
pub use self::tables::{OverrideMatch, Tables};
pub use self::target::Target;
