//! Counters that the other folders increment, the exporters that read them, logs and traces.

mod export;
mod family;
mod features;
mod instruments;
mod logs;
pub mod mapper;
mod metrics;
mod otlp;
mod path;
pub mod refusals;
pub mod secrets;
mod series;
pub mod settings;
mod start;
mod stripes;
mod text;
pub mod traces;
mod worker_load;

pub use self::features::{IgnoredReport, LocalCacheStats, PoolCause, PoolGauges};
pub use export::prometheus::routes as prometheus_routes;
pub use metrics::{Metrics, RuleFault};
pub use refusals::Refusal;
pub use series::RuleCounters;
pub use settings::TelemetrySettings;
pub use start::start;
pub use stripes::Stripes;
pub use text::{escaped, printable, shortened};
