//! Keeps the ledger exact, or says where it is not.
//!
//! The store records nearly all usage in the request's own atomic step (`store/usage`). This folder does the rest.
//!
//! | File | Its job |
//! |---|---|
//! | `journal` | Holds what this node has served and the store has not recorded. |
//! | `notes` | What the fleet keeps beside the rows: *accounts*, *sessions* and *gaps*. |
//! | `accounts` | Opens an account for each metered limit, and sweeps rows that are past their retention. |
//! | `sessions` | Tells how far each node has handed in its usage, and finds those that never will. |
//! | `keeper` | Runs all of that in the background, and at a node's start and stop. |
//! | `wallets` | Copies what is spent of credits to where a loss of the store cannot give it back. |
//! | `export` | Merges the rows of a period, and lists the gaps that touch it. |
//!
//! # Example
//!
//! Redis is down from 12:00 to 12:05, and two nodes serve `org=acme` under `local`.
//!
//! 1. Each node sums what it serves in one line of its journal. Its last heartbeat says "complete until 12:00".
//! 2. At 12:05 node A posts its line, charges the bucket, and says "complete until 12:05".
//! 3. Node B was killed at 12:03. Its heartbeat stays as it was, so A ends B's session.
//! 4. Every export of that month has A's usage, and a gap from 12:00 to 12:05 with the cause `unclean_stop`.

mod accounts;
mod export;
mod journal;
mod keeper;
mod notes;
mod sessions;
mod wallets;

pub use self::export::{Period, UsageCursor, UsagePage, UsageRequest, UsageRow};
pub use self::journal::{Awaited, BucketCharge, Journal, Line, UnknownTerms};
pub use self::keeper::{Ledger, LedgerInputs};
