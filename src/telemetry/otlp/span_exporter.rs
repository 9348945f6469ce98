//! Sends batches of spans with `opentelemetry-otlp`.

use std::sync::Arc;

use opentelemetry_otlp::{Compression, Protocol, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use tokio::runtime::Handle;
use tonic::metadata::MetadataMap;

use super::transport::{OutageLog, Transport};
use crate::failure::Failure;
use crate::telemetry::settings::Collector;

#[derive(Debug)]
pub struct CollectorExporter {
    exporter: Arc<opentelemetry_otlp::SpanExporter>,
    outages: Arc<OutageLog>,
    /// The SDK exports from a thread of its own, which has no runtime for the connections.
    runtime: Handle,
}

impl CollectorExporter {
    /// Fails only for certificates that cannot be used. It connects when it first sends.
    pub fn new(collector: &Collector, resource: &Resource) -> Result<Self, Failure> {
        let outages = OutageLog::new("traces", collector);
        let mut exporter = match Transport::new(collector, &outages)? {
            Transport::Grpc(channel) => {
                let builder = opentelemetry_otlp::SpanExporter::builder()
                    .with_tonic()
                    .with_channel(channel)
                    .with_metadata(MetadataMap::from_headers(collector.headers.clone()))
                    .with_timeout(collector.timeout);
                if collector.gzip { builder.with_compression(Compression::Gzip) } else { builder }.build()?
            }
            Transport::Http(client) => {
                let builder = opentelemetry_otlp::SpanExporter::builder()
                    .with_http()
                    .with_protocol(Protocol::HttpBinary)
                    .with_endpoint(collector.url.to_string())
                    .with_http_client(*client)
                    .with_timeout(collector.timeout);
                if collector.gzip { builder.with_compression(Compression::Gzip) } else { builder }.build()?
            }
        };
        exporter.set_resource(resource);
        Ok(Self { exporter: Arc::new(exporter), outages, runtime: Handle::current() })
    }
}

impl SpanExporter for CollectorExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let exporter = self.exporter.clone();
        let export = self.runtime.spawn(async move { exporter.export(batch).await });
        // The task is cancelled only when the process ends.
        let outcome = export.await.map_err(|_| OTelSdkError::AlreadyShutdown)?;
        self.outages.record(&outcome);
        outcome
    }
}
