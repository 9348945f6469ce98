//! The state that nodes share, apart from buckets. There are two ways to keep it, and [`SharedState`] opens both.
//!
//! | | [`Collection`] | [`Table`] |
//! |---|---|---|
//! | Is for | What must not be lost, such as overrides and the audit log | What is renewed or can start afresh, such as the list of nodes |
//! | Holds | Versioned values of one [`Kind`] | Bytes under keys, each with a lifetime |
//! | Is read | From this node's *replica*, which holds all of it | From the store, on demand |
//! | When Redis is emptied | The nodes put it back | It starts afresh |
//! | On the embedded store | Is in a state file | Is in memory |
//!
//! Redis accepts a write to a collection only from a node that has read every earlier one. So versions rise, the
//! bound on the number of values holds across the fleet, and a change always knows the value that it replaced.
//!
//! # Example
//!
//! An operator sends `PUT /v1/limits/acme` with `{"rate": 50}` to node A.
//!
//! 1. The admin API hands [`Collection::apply`] a [`Mutation`] for the [`Target`] `client=acme`.
//! 2. A reads the collection's *change log* up to its head, say position 7. It then appends the override as
//!    position 8. Had another node appended first, A would have read that change and tried again.
//! 3. A updates its replica, which passes the change on to the table that requests look in.
//! 4. Node B polls the log within 200 ms, finds position 8, and updates its own replica.
//! 5. The operator deletes the override. That stores a *tombstone*: a record with a version and no value.
//! 6. Redis restarts empty. Each node finds its position gone and *repairs* Redis from its replica. A node
//!    that missed step 5 writes the override back, and the newer tombstone of any other node replaces it.

mod change_log;
mod collection;
mod error;
mod kind;
mod node;
mod redis;
pub mod replica;
pub mod state_file;
mod storage;
mod table;
mod target;
#[cfg(test)]
pub mod tests;

pub use self::collection::{Changed, Collection, Merge, Mutation, Summary};
pub use self::error::{FileError, InvalidField, UnreadableRecord, WriteError};
pub use self::kind::{Change, Kind, Record, WhenFull, json_text};
pub use self::node::{Keeping, NodeId, SharedState};
pub use self::table::{Table, Write};
pub use self::target::Target;
