//! Pure integer arithmetic, one file an algorithm. Time is an argument.
//!
//! Every algorithm is opened at an instant from what was stored, and then looks the same to a store:
//! a whole number of units in use, which a charge raises, a refund lowers and time drains.
//! `store/redis/lua/` holds the same arithmetic for Redis.

mod bucket;
mod concurrency;
mod counter;
mod estimates;
pub mod fair_share;
mod fixed_window;
mod leaky_bucket;
mod params;
mod penalty;
mod sliding_log;
mod sliding_window;
mod token_bucket;
mod units;

pub use bucket::{Bucket, Packed};
pub use concurrency::{HolderId, Holders};
pub use counter::Counter;
pub use estimates::Estimates;
pub use params::{Algorithm, Boundaries, BucketParams};
pub use penalty::{FACTOR_ONE, Penalty, PenaltyParams};
#[cfg(test)]
pub use sliding_log::MAX_ENTRIES_REWRITTEN;
pub use sliding_log::SlidingLog;
#[cfg(test)]
pub use units::HORIZON;
pub use units::{MAX_AMOUNT, MAX_COST, MAX_WINDOW, Micros, SECOND};
