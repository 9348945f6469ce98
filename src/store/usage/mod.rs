//! How the stores keep the ledger: who was served how much under a metered limit.
//!
//! A transaction carries a [`Posting`] for each metered limit, and the store adds it to a [`Row`] in the same atomic
//! step. A row is a plain sum for one [`Series`], descriptor and [`Window`]. It knows nothing of buckets, so it has no
//! cap, outlives a reset, and takes postings in any order.
//!
//! Rows lie beside their buckets, so a series has several [`Part`]s. A change of `shard_count` spreads one row over
//! two parts. Every part lists its rows in the same order, and a reader adds them up as it merges the parts.

mod funding;
mod losses;
mod posting;
mod rows;

pub use self::funding::{Credit, Funding, Funds, Place, Spent, Split, Standing, Wallet, WalletId};
pub use self::losses::{Cause, Loss, Losses};
pub use self::posting::{Meter, Part, Posting, RowId, Series, Verdict, When, Window};
pub use self::rows::{Carried, Row, RowPage, RowRange, first_position, position};
