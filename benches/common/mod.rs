//! What the benchmarks of whole services share: the services, and the load on them.

pub mod assignments;
pub mod contender;
pub mod http1;
pub mod http2;
pub mod load;
pub mod programs;
pub mod rules;
pub mod tally;
pub mod workload;
