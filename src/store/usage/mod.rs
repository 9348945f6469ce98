//! Metered usage: who used a fixed window, and how much.
//!
//! A bucket is known only by a digest, and is forgotten when its window ends. So a transaction that has a [`Meter`] for
//! a bucket also copies each change of that bucket to a *record*, in the same atomic step. A record has the
//! descriptor in clear, and is kept long after its window.
//!
//! To be found again, each new record is added to the *list* of its [`Series`] and [`Window`]. A list is stored in
//! pages, and beside the buckets that it is about, so there is one for each hash tag. `read` walks them all.

mod read;
mod records;

pub use self::read::{UsageCursor, UsagePage, UsageQuery, UsageRow};
pub use self::records::{Meter, PAGE_SIZE, Period, RecordPage, Series, Wanted, Window, recorded_after};
