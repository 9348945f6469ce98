//! The tree of a domain's rules. A lookup never backtracks, and reads a value about once however
//! many patterns its key has.

mod conditions;
mod key_lists;
mod ranges;
mod regexes;
mod siblings;
#[cfg(test)]
mod tests;
mod wildcards;

pub use self::conditions::{Condition, ConditionIndex};
pub use self::key_lists::KeyLists;
pub use self::ranges::{parse_address, parse_range};
pub use self::regexes::{RegexError, SetBuilder, ValueRegex};
pub use self::siblings::{Branch, Selector, Siblings};
pub use self::wildcards::Wildcard;
