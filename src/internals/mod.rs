//! What this repository's benchmarks, fuzz targets and examples reach into. It can change in any release.

pub mod fuzz;
mod node;

pub use self::node::{history_in, serve};
pub use crate::algorithm::{Algorithm, BucketParams, SECOND};
pub use crate::fleet::{Counts, History, RefusedClient, id_of};
pub use crate::rules::{Entry, LoadOptions, RuleSet};
pub use crate::store::{Check, Identity, MemoryStore, Tag, Transaction};
