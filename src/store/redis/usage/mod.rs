//! The ledger in Redis. `rows.lua` describes the keys.
//!
//! A group with postings runs a script of its own, which has the ordinary one inside it. Its second argument is
//! little-endian, like the first:
//!
//! ```text
//! the node's id, u16 parts
//! each posting: u16 request, u8 when, u16 part, POSTING
//!
//! POSTING: u16 length of the rest, amount, held, timeout, time or 0, the window's length, the row's id,
//!          u8 bytes of edges, the edges, u16 length of the descriptor, the descriptor
//! ```

mod former;
mod parts;
mod witness;

pub use self::parts::{Recording, UsageParts};
pub use self::witness::Witness;
