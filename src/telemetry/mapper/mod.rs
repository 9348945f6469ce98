//! statsd_exporter's mapping file, by which `PROMETHEUS_MAPPER_YAML` turns StatsD names into Prometheus
//! names and labels.
//!
//! ```yaml
//! mappings:
//!   - match: ratelimit.service.rate_limit.*.*.over_limit
//!     name: refused_hits
//!     labels: { domain: $1, rule: $2 }
//! ```
//!
//! With this file, `ratelimit.service.rate_limit.shop.user.over_limit` is exported as
//! `refused_hits{domain="shop",rule="user"}`.

mod file;
mod mapping;
#[cfg(test)]
mod tests;

pub use self::file::MapperError;
pub use self::mapping::{Mapper, MetricType, Observer, Target};
