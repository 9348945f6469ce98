//! The way to an OTLP collector, by gRPC or HTTP. Spans go through `opentelemetry-otlp`, which retries
//! and compresses. Metrics share its connections but not its exporter, which takes only what the SDK's
//! own instruments counted.

mod metrics_client;
mod span_exporter;
mod transport;

pub use metrics_client::MetricsClient;
pub use span_exporter::CollectorExporter;
