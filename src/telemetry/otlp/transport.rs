//! The connection to a collector, and the log of its outages.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use tonic::transport::Channel;

use crate::dialer::GrpcTarget;
use crate::failure::Failure;
use crate::http_client::{HttpClient, HttpLimits};
use crate::telemetry::settings::Collector;
use crate::tls::ClientTls;

/// A collector that asks for a longer pause is tried again after this one.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// A reply only says how much was rejected, and why.
const MAX_REPLY_BYTES: usize = 4 << 20;

pub enum Transport {
    Grpc(Channel),
    Http(Box<HttpTransport>),
}

impl Transport {
    /// Fails only for certificates that cannot be used. It connects when it first sends.
    pub fn new(collector: &Collector, outages: &Arc<OutageLog>) -> Result<Self, Failure> {
        let Collector { url, timeout, tls, .. } = collector;
        if collector.grpc {
            let mut target = GrpcTarget::new(&url.to_string(), tls.clone(), *timeout)?;
            target.endpoint = target.endpoint.timeout(*timeout);
            return Ok(Self::Grpc(target.connect_lazily()));
        }
        tls.as_ref().map(ClientTls::load).transpose()?;
        let limits = HttpLimits {
            connect_timeout: *timeout,
            timeout: *timeout,
            max_reply_bytes: MAX_REPLY_BYTES,
            max_idle_connections: 1,
        };
        let (client, headers) = (HttpClient::new(tls.clone(), limits), collector.headers.clone());
        Ok(Self::Http(Box::new(HttpTransport { client, headers, outages: Arc::clone(outages) })))
    }
}

#[derive(Debug)]
pub struct HttpTransport {
    client: HttpClient,
    headers: HeaderMap,
    outages: Arc<OutageLog>,
}

#[tonic::async_trait]
impl opentelemetry_http::HttpClient for HttpTransport {
    async fn send_bytes(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, Failure> {
        // The exporter waits for a `Retry-After` within one export, but gives up an export whose timeout is shorter,
        // and would then send the next batch at once.
        self.client.obey_retry_after(MAX_RETRY_AFTER).await;
        request.headers_mut().extend(self.headers.clone());
        // The exporter would report only "network error", so the cause is logged here.
        let reply = self.client.send(request).await.inspect_err(|error| self.outages.failed(error))?;
        Ok(reply.map(Result::unwrap_or_default))
    }
}

/// Logs an outage when it begins and when it ends, and not for each export.
#[derive(Debug)]
pub struct OutageLog {
    /// "traces" or "metrics".
    signal: &'static str,
    host: String,
    failing: AtomicBool,
}

impl OutageLog {
    pub fn new(signal: &'static str, collector: &Collector) -> Arc<Self> {
        let host = collector.url.host().unwrap_or_default().to_owned();
        Arc::new(Self { signal, host, failing: AtomicBool::new(false) })
    }

    pub fn record<E: Display>(&self, outcome: &Result<(), E>) {
        match outcome {
            Err(error) => self.failed(error),
            Ok(()) if self.failing.swap(false, Relaxed) => {
                tracing::info!(host = self.host, "exporting {} again", self.signal);
            }
            Ok(()) => {}
        }
    }

    pub fn failed(&self, error: impl Display) {
        if !self.failing.swap(true, Relaxed) {
            tracing::warn!(host = self.host, %error, "cannot export {}", self.signal);
        }
    }
}
