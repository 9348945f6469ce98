//! The store in Redis. `batcher` gathers transactions into groups. `script_runner` encodes each group with `codec`,
//! runs the script in `lua/` over a connection from `pool`, and decodes the result with `reply`.

pub(super) mod batcher;
pub(crate) mod codec;
pub mod evictions;
mod foreign_counters;
mod keys;
mod pool;
pub(crate) mod reply;
mod script_runner;
pub(super) mod source;
mod usage;

pub use batcher::{Batcher, BatcherSettings, ClockOffset};
pub use foreign_counters::ForeignCounters;
pub use keys::Keys;
pub use pool::{
    Auth, ClockSource, Deployment, Endpoint, Login, Pool, RedisSettings, Script, Search, ServerConfig,
    ShardHealth, Topology, Unusable,
};
pub use script_runner::ScriptRunner;
pub use usage::{UsageParts, Witness};
