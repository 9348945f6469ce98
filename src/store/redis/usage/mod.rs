//! The ledger in Redis. `rows.lua` describes the keys.
//!
//! A group with postings runs a script of its own, which has the ordinary one inside it. Its second argument is
//! little-endian, like the first:
//!
//! ```text
//! the node's id, u16 keys of the ordinary script, u16 parts, u16 funded postings
//! each posting: u16 request, u8 when, u16 part, u16 the number of its check if it is funded or else 0, POSTING
//!
//! POSTING: u16 length of the rest, amount, held, timeout, time or 0, the window's length, the row's id,
//!          u8 bytes of edges, the edges, u16 length of the descriptor, the descriptor, u8 length of the plan, the plan,
//!          u8 flags: 1 funded, 2 overdraws, 4 resets
//!          if it is funded: u16 the wallet's key or 0, allowance, overage, granted, the least taken and returned
//! ```
//!
//! The reply has five doubles for each funded posting, which are the fields of a `Standing`.

mod former;
mod parts;
mod witness;

pub use self::parts::{Recording, UsageParts};
pub use self::witness::Witness;
