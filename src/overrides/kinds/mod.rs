//! The kinds of value that operators set. Each kind has a collection of its own, so setting or ending a value of
//! one kind never touches another.

mod assignments;
mod blocks;
mod boosts;
mod credits;
mod digest_keys;
mod exemptions;
mod lists;
mod overrides;
mod pins;
mod shadows;

pub use self::assignments::{Assignment, AssignmentCache};
pub use self::blocks::{Block, Pattern};
pub use self::boosts::Boost;
pub use self::credits::{Grant, Owner, Spending};
pub use self::digest_keys::DigestKey;
pub use self::exemptions::Exemption;
pub use self::lists::{RangeList, Treatment};
pub use self::overrides::Override;
pub use self::pins::Pin;
pub use self::shadows::Shadow;
