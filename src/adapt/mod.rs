//! The amounts of the pools that have `adapt`. The fleet has one amount for each, and no request waits for it.
//!
//! Requests read the amount from this node's [`PoolTable`], and leave their counts and reports there. Four times a
//! second the [`Adapter`] sends those to the store and fetches the amounts. One node, the *leader*, also takes what
//! all have sent, runs each pool's `controller` on the sum, and stores the result. So the controller sees the same
//! on one node as on nine. The leader keeps nothing to itself, and another takes over a second after it stops.
//!
//! A pin is an operator's value, which requests find in `overrides`. The leader notes it in the pool's record, so that
//! the controller goes on from the pinned amount.

mod adapter;
mod controller;
mod record;
mod table;
mod tally;
#[cfg(test)]
mod tests;

pub use self::adapter::{Adapter, SYNC_INTERVAL};
pub use self::controller::Reason;
pub use self::record::PoolRecord;
pub use self::table::PoolTable;
pub use self::tally::{AdaptivePool, Goal, Tally};
