//! Sends messages of metrics. None is retried: the totals are cumulative, so the next export makes up
//! for a lost one.

use std::io::Write;
use std::sync::Arc;

use flate2::write::GzEncoder;
use http::Request;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use opentelemetry_http::HttpClient;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_client::MetricsServiceClient;
use prost::Message;
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;

use super::transport::{HttpTransport, OutageLog, Transport};
use crate::failure::{Failure, root_cause};
use crate::telemetry::settings::Collector;

pub struct MetricsClient {
    collector: Collector,
    transport: Transport,
    outages: Arc<OutageLog>,
}

impl MetricsClient {
    /// Fails only for certificates that cannot be used. It connects when it first sends.
    pub fn new(collector: &Collector) -> Result<Self, Failure> {
        let outages = OutageLog::new("metrics", collector);
        let transport = Transport::new(collector, &outages)?;
        Ok(Self { collector: collector.clone(), transport, outages })
    }

    /// Returns whether the collector took the message.
    pub async fn send(&self, message: ExportMetricsServiceRequest) -> bool {
        let outcome = match &self.transport {
            Transport::Grpc(channel) => self.send_by_grpc(channel, message).await,
            Transport::Http(client) => self.send_by_http(client, message).await,
        };
        let outcome = outcome.map_err(|error| root_cause(&*error));
        self.outages.record(&outcome);
        outcome.is_ok()
    }

    async fn send_by_grpc(
        &self,
        channel: &Channel,
        message: ExportMetricsServiceRequest,
    ) -> Result<(), Failure> {
        let mut client = MetricsServiceClient::new(channel.clone());
        if self.collector.gzip {
            client = client.send_compressed(CompressionEncoding::Gzip);
        }
        let mut request = tonic::Request::new(message);
        *request.metadata_mut() = MetadataMap::from_headers(self.collector.headers.clone());
        tokio::time::timeout(self.collector.timeout, client.export(request)).await??;
        Ok(())
    }

    async fn send_by_http(
        &self,
        client: &HttpTransport,
        message: ExportMetricsServiceRequest,
    ) -> Result<(), Failure> {
        let mut request = Request::post(&self.collector.url).header(CONTENT_TYPE, "application/x-protobuf");
        let mut body = message.encode_to_vec();
        if self.collector.gzip {
            let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(&body)?;
            body = encoder.finish()?;
            request = request.header(CONTENT_ENCODING, "gzip");
        }
        let status = client.send_bytes(request.body(body.into())?).await?.status();
        if status.is_success() { Ok(()) } else { Err(format!("the collector answered {status}").into()) }
    }
}
