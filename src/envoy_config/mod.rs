//! Holds rules and Envoy's configuration against each other, for `weir check --envoy`.
//!
//! `documents` reads the files, and `resources` finds the listeners, routes, clusters and Istio's `patches` in them.
//! `filters` works out the calls that each route makes, `actions` the descriptors in them, and `hazards` what keeps
//! those from doing their job. `review` then matches the descriptors against the rules.

mod actions;
mod documents;
mod field;
mod filters;
mod hazards;
mod patches;
mod resources;
mod review;
#[cfg(test)]
mod tests;

pub use self::filters::Envoys;
pub use self::review::{Review, review};
