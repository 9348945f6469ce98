//! Receives OTLP by gRPC and HTTP, and Zipkin's JSON, on one port.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::Arc;
use std::time::Instant;

use axum::routing::post;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::metrics::v1::Metric;
use parking_lot::Mutex;
use prost::Message;
use tokio_util::task::AbortOnDropHandle;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Server, ServerTlsConfig};
use tonic::{Request, Response, Status};

use crate::support::runtime;

#[derive(Clone, Debug)]
pub struct Span {
    pub service: String,
    pub trace: String,
    pub id: String,
    pub parent: String,
    /// Of the export that brought it.
    pub headers: HeaderMap,
}

#[derive(Default)]
pub struct Received {
    pub spans: Mutex<Vec<Span>>,
    /// All that the exports of spans have said, as text.
    pub spans_in_full: Mutex<String>,
    pub metrics: Mutex<Vec<Metric>>,
    /// The headers of each export of metrics.
    pub metric_headers: Mutex<Vec<HeaderMap>>,
    /// Answers for the next posts of spans, which are then not taken.
    pub rejections: Mutex<VecDeque<(StatusCode, HeaderMap)>>,
    /// When each post of spans came.
    pub posts: Mutex<Vec<Instant>>,
}

pub struct Collector {
    pub port: u16,
    pub received: Arc<Received>,
    _server: AbortOnDropHandle<Result<(), tonic::transport::Error>>,
}

impl Collector {
    pub fn start(port: u16, tls: Option<ServerTlsConfig>) -> Self {
        let _inside = runtime().enter();
        let received = Arc::<Received>::default();
        let [traces, metrics, zipkin] = [(); 3].map(|()| received.clone());
        let routes = Routes::new(TraceServiceServer::from_arc(received.clone()).accept_compressed(Gzip))
            .add_service(MetricsServiceServer::from_arc(received.clone()).accept_compressed(Gzip))
            .into_axum_router()
            .route(
                "/v1/traces",
                post(async move |headers: HeaderMap, body: Bytes| {
                    traces.posts.lock().push(Instant::now());
                    let rejection = traces.rejections.lock().pop_front();
                    rejection
                        .map_or(Ok(()), Err)
                        .map(|()| traces.add_spans(decode(&headers, &body), &headers))
                }),
            )
            .route(
                "/v1/metrics",
                post(async move |headers: HeaderMap, body: Bytes| {
                    metrics.add_metrics(decode(&headers, &body), headers)
                }),
            )
            .route("/zipkin", post(async move |body: Bytes| zipkin.add_zipkin(&body)));
        let mut server = Server::builder().accept_http1(true);
        if let Some(tls) = tls {
            server = server.tls_config(tls).unwrap();
        }
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], port).into()).unwrap();
        let serving = server.add_routes(routes.into()).serve_with_incoming(incoming);
        Self { port, received, _server: AbortOnDropHandle::new(tokio::spawn(serving)) }
    }

    pub fn span(&self, wanted: impl Fn(&Span) -> bool) -> Option<Span> {
        self.received.spans.lock().iter().find(|span| wanted(span)).cloned()
    }
}

fn decode<T: Message + Default>(headers: &HeaderMap, body: &[u8]) -> T {
    if headers.get("content-encoding").is_none_or(|encoding| encoding != "gzip") {
        return T::decode(body).unwrap();
    }
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(body).read_to_end(&mut plain).unwrap();
    T::decode(&*plain).unwrap()
}

/// `name=value,name=value` of the attributes that are text.
pub fn describe(attributes: &[KeyValue]) -> String {
    let text = |attribute: &KeyValue| match attribute.value.as_ref()?.value.as_ref()? {
        Value::StringValue(value) => Some(format!("{}={value}", attribute.key)),
        _ => None,
    };
    attributes.iter().filter_map(text).collect::<Vec<_>>().join(",")
}

impl Received {
    fn add_spans(&self, request: ExportTraceServiceRequest, headers: &HeaderMap) {
        self.spans_in_full.lock().push_str(&format!("{request:?}"));
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        for resource in request.resource_spans {
            let mut attributes = resource.resource.unwrap().attributes;
            attributes.retain(|attribute| attribute.key == "service.name");
            let spans = resource.scope_spans.iter().flat_map(|scope| &scope.spans);
            self.spans.lock().extend(spans.map(|span| Span {
                service: describe(&attributes).replace("service.name=", ""),
                trace: hex(&span.trace_id),
                id: hex(&span.span_id),
                parent: hex(&span.parent_span_id),
                headers: headers.clone(),
            }));
        }
    }

    fn add_zipkin(&self, body: &[u8]) {
        for span in serde_json::from_slice::<Vec<serde_json::Value>>(body).unwrap() {
            let text =
                |pointer| span.pointer(pointer).and_then(|value| value.as_str()).unwrap_or("").to_owned();
            self.spans.lock().push(Span {
                service: text("/localEndpoint/serviceName"),
                trace: format!("{:0>32}", text("/traceId")),
                id: text("/id"),
                parent: text("/parentId"),
                headers: HeaderMap::new(),
            });
        }
    }

    fn add_metrics(&self, request: ExportMetricsServiceRequest, headers: HeaderMap) {
        self.metric_headers.lock().push(headers);
        let scopes = request.resource_metrics.into_iter().flat_map(|resource| resource.scope_metrics);
        self.metrics.lock().extend(scopes.flat_map(|scope| scope.metrics));
    }
}

#[tonic::async_trait]
impl TraceService for Received {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let (metadata, _, message) = request.into_parts();
        self.add_spans(message, &metadata.into_headers());
        Ok(Response::new(Default::default()))
    }
}

#[tonic::async_trait]
impl MetricsService for Received {
    async fn export(
        &self,
        request: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        let (metadata, _, message) = request.into_parts();
        self.add_metrics(message, metadata.into_headers());
        Ok(Response::new(Default::default()))
    }
}
