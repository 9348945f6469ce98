//! Holds rules and Envoy's configuration against each other, for `weir check --envoy`.
//!
//! `resources` finds the listeners, routes and clusters in a file. `filters` works out the calls that each route makes,
//! and `actions` the descriptors in them. `review` then matches those against the rules.

mod actions;
mod field;
mod filters;
mod resources;
mod review;
#[cfg(test)]
mod tests;

pub use self::filters::Envoys;
pub use self::review::{Review, review};
