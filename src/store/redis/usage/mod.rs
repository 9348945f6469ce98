//! The ledger in Redis. `rows.lua` describes the keys.
//!
//! A group with postings runs a script of its own, which has the ordinary one inside it. Its second argument is
//! little-endian, like the first:
//!
//! ```text
//! the node's id, u16 keys of the ordinary script, u16 parts, u16 funded postings
//! each posting: u16 request, u16 part, u16 bytes after the terms, amount, held, the row's id, u16 bytes of terms, TERMS,
//!               FUNDS if it is funded, u16 bytes of the descriptor, the descriptor
//!
//! TERMS: u8 when, u8 flags (1 funded, 2 overdraws, 4 resets), timeout, time or 0, the window's length, allowance,
//!        overage, u8 bytes of edges, the edges, u8 bytes of the plan, the plan
//! FUNDS: u16 the number of its check or 0, u16 that check's bucket, demand, u16 the wallet's key or 0, granted, the least
//!        taken and returned
//! ```
//!
//! Most postings of a group have the same terms, which the script reads once. A posting's *demand* is the most that the
//! group can ask of its row and its wallet. With that much room, the order of the requests does not matter.
//!
//! The reply has five doubles for each funded posting, which are the fields of a `Standing`.

mod former;
mod parts;
mod postings;
mod witness;

pub use self::parts::{Recording, UsageParts};
pub use self::witness::Witness;
