//! The ways out for metrics. Each reads snapshots on a blocking task, away from requests and from
//! the health check.

mod catalog;
mod exposition;
mod mapped;
#[cfg(test)]
mod mapped_tests;
pub mod otlp;
mod process;
pub mod prometheus;
mod stats_page;
pub mod statsd;

#[cfg(test)]
mod tests;
