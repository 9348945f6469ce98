//! Reads YAML into typed structs, keeping line numbers. Each error names its fix.
//!
//! `parse` makes a tree of `node`s, and `syntax` words what is wrong with a text. `section!` declares a kind of mapping
//! as a table of keys. `kinds` has what a key's value can be, and `fields` holds one mapping against its table.

mod fields;
mod kinds;
mod node;
mod parse;
mod section;
mod syntax;

pub use self::fields::{Fields, named_pairs, shown};
pub use self::kinds::{
    Choice, Custom, Decimal, Flag, Given, Kind, List, Nested, Parsed, Span, Spec, Text, Texts, Whole,
    whole_number,
};
pub use self::node::{Node, Pair, boolean};
pub use self::parse::documents;
pub(crate) use self::section::section;
pub use self::section::{Format, Key, Section, joined_keys};
#[cfg(test)]
pub use self::syntax::MAX_FILE_BYTES;
pub use self::syntax::{decode, read_file, too_deep};
pub use super::problem::{Origin, Report};
