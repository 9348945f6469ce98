//! A blocking client for ShouldRateLimit and gRPC health.

use std::time::Duration;

use bytes::Bytes;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::HealthCheckRequest;
pub use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::process::PATIENCE;
pub use super::proto::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use super::proto::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::Entry;
pub use super::proto::envoy::service::ratelimit::v3::rate_limit_response::Code;
use super::proto::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;
pub use super::proto::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use super::runtime;

/// A descriptor from raw keys and values.
pub fn entries<K: AsRef<[u8]>, V: AsRef<[u8]>>(
    pairs: impl IntoIterator<Item = (K, V)>,
) -> RateLimitDescriptor {
    let entry = |(key, value): (K, V)| Entry {
        key: Bytes::copy_from_slice(key.as_ref()),
        value: Bytes::copy_from_slice(value.as_ref()),
    };
    RateLimitDescriptor { entries: pairs.into_iter().map(entry).collect(), ..Default::default() }
}

/// A descriptor from `key=value,key=value`.
pub fn descriptor(text: &str) -> RateLimitDescriptor {
    entries(text.split(',').map(|entry| entry.split_once('=').unwrap()))
}

pub fn request(domain: &str, descriptors: &[&str]) -> RateLimitRequest {
    request_of(domain, descriptors.iter().map(|text| descriptor(text)))
}

pub fn request_of(
    domain: &str,
    descriptors: impl IntoIterator<Item = RateLimitDescriptor>,
) -> RateLimitRequest {
    let descriptors = descriptors.into_iter().collect();
    RateLimitRequest { domain: domain.to_owned().into(), descriptors, hits_addend: 0 }
}

/// One connection, made at the first call and again after it closes. Clones share it.
#[derive(Clone)]
pub struct Client {
    pub channel: Channel,
    timeout: Duration,
    look: Option<&'static str>,
}

impl Client {
    /// Takes `http://host:port` or `unix:PATH`.
    pub fn connect(uri: &str) -> Self {
        Self::over(Endpoint::from_shared(uri.to_owned()).unwrap())
    }

    pub fn over(endpoint: Endpoint) -> Self {
        let _inside = runtime().enter();
        Self { channel: endpoint.connect_lazy(), timeout: PATIENCE, look: None }
    }

    /// Sets each call's `grpc-timeout`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets each call's `weir-look`.
    pub fn look(self, value: &'static str) -> Self {
        Self { look: Some(value), ..self }
    }

    pub async fn send_async(&self, request: RateLimitRequest) -> Result<RateLimitResponse, Status> {
        let mut request = tonic::Request::new(request);
        request.set_timeout(self.timeout);
        if let Some(value) = self.look {
            request.metadata_mut().insert("weir-look", value.parse().unwrap());
        }
        let mut service = RateLimitServiceClient::new(self.channel.clone());
        service.should_rate_limit(request).await.map(tonic::Response::into_inner)
    }

    pub fn send(&self, request: RateLimitRequest) -> Result<RateLimitResponse, Status> {
        runtime().block_on(self.send_async(request))
    }

    /// Each descriptor is `key=value,key=value`. A gRPC error fails the test.
    #[track_caller]
    pub fn call(&self, domain: &str, descriptors: &[&str]) -> RateLimitResponse {
        self.send(request(domain, descriptors)).unwrap()
    }

    #[track_caller]
    pub fn admits(&self, domain: &str, descriptors: &[&str]) -> bool {
        self.call(domain, descriptors).overall_code() == Code::Ok
    }

    /// What a descriptor has left, by a look.
    #[track_caller]
    pub fn remaining(&self, domain: &str, text: &str) -> u32 {
        let free = RateLimitDescriptor { hits_addend: Some(0), ..descriptor(text) };
        self.clone().look("true").send(request_of(domain, [free])).unwrap().statuses[0].limit_remaining
    }

    pub fn health(&self, service: &str) -> Result<ServingStatus, Status> {
        let mut health = HealthClient::new(self.channel.clone());
        let answer = runtime().block_on(health.check(HealthCheckRequest { service: service.to_owned() }))?;
        Ok(answer.into_inner().status())
    }
}
