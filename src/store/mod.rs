//! The store: applies a request's checks to their buckets atomically, in Redis or in this process's memory.
//!
//! A [`Check`] names a bucket, its parameters and a cost. A [`Transaction`] is the checks of one request. The
//! store judges all of them first, and only then charges, so a transaction that is refused takes nothing. It
//! answers with one [`BucketStatus`] for each check, and knows nothing of rules or descriptors.
//!
//! # Example
//!
//! Bucket A has used 3 of 5, and bucket B 9 of 10. Two transactions arrive together.
//!
//! | Transaction | Judged | Verdict | A, B afterwards |
//! |---|---|---|---|
//! | 1 from A, 1 from B | both have room | admitted | 4, 10 |
//! | 1 from A, 1 from B | B has none | refused | 4, 10 |
//!
//! `memory` does this under the locks of A and B, with the code in `decide`. `redis` sends both transactions
//! in one call of a Lua script, which does the same and writes each key once.

mod answer;
mod backend;
mod bucket_id;
mod check;
mod decide;
mod error;
mod funded;
mod memory;
mod open_bucket;
mod pressure;
pub mod redis;
mod reported_costs;
mod status;
#[cfg(test)]
pub mod tests;
pub mod usage;

pub use answer::{Answer, AnswerSender, PendingAnswer, TransactionFailure};
pub use backend::{CALLS_AT_ONCE, Route, Store};
pub use bucket_id::{BucketId, Derivation, Identity, Sibling, Tag, Tenant, holder_id};
pub use check::{Check, Effect, Estimate, Guard, MAX_CHECKS, Role, Share, Transaction, admits};
pub use error::{MayHaveRun, NotSent, StoreError};
pub use memory::{MemoryStore, SaveError, SaveSettings, Saver};
pub use pressure::Pressure;
pub use reported_costs::{Cost, Reporting, is_report};
pub use status::{BucketStatus, PenaltyStatus, verdict_of};
