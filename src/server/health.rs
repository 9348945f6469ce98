//! Whether this node is alive, which `/healthcheck` answers, and whether it should get traffic, which `/ready` and
//! gRPC health answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{BoxStream, unfold};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::{self, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tonic_health::server::{HealthReporter, HealthService};

use crate::proto::envoy::service::ratelimit::v3::rate_limit_service_server::SERVICE_NAME;

/// `ratelimit` is the name under which envoyproxy/ratelimit reports.
const NAMES: [&str; 3] = ["", "ratelimit", SERVICE_NAME];
const REFRESH: Duration = Duration::from_millis(250);

/// What the rest of the node knows of its own state. Both questions are asked several times a second, so
/// the answers must be cheap.
pub trait HealthChecks: Send + Sync {
    /// Why the health check fails, if it does.
    fn fault(&self) -> Option<&'static str>;
    /// What the node still waits for before its answers are right.
    fn awaited(&self) -> Option<&'static str>;
}

pub struct Health {
    checks: Box<dyn HealthChecks>,
    stopping: AtomicBool,
    reporter: HealthReporter,
    draining: CancellationToken,
}

impl Health {
    pub fn new(checks: impl HealthChecks + 'static, draining: CancellationToken) -> Arc<Self> {
        let checks = Box::new(checks);
        let reporter = HealthReporter::new();
        Arc::new(Self { checks, stopping: AtomicBool::new(false), reporter, draining })
    }

    /// Sets gRPC health, and spawns the task that keeps it current. Call it before the ports open.
    pub async fn start(self: &Arc<Self>) {
        let first = self.publish().await;
        if first.is_some() {
            log_readiness(first);
        }
        tokio::spawn(Arc::clone(self).publish_changes(first));
    }

    /// Why `/ready` and gRPC health fail, if they do.
    pub fn unready(&self) -> Option<&'static str> {
        self.fault().or_else(|| self.checks.awaited())
    }

    pub fn fault(&self) -> Option<&'static str> {
        if self.stopping.load(Ordering::Relaxed) { Some("shutting down") } else { self.checks.fault() }
    }

    pub async fn fail_for_shutdown(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.publish().await;
    }

    pub fn grpc_service(&self) -> HealthServer<GrpcHealth> {
        let service = HealthService::from_health_reporter(self.reporter.clone());
        HealthServer::new(GrpcHealth { service, draining: self.draining.clone() })
    }

    async fn publish(&self) -> Option<&'static str> {
        let cause = self.unready();
        let status = if cause.is_none() { ServingStatus::Serving } else { ServingStatus::NotServing };
        for name in NAMES {
            self.reporter.set_service_status(name, status).await;
        }
        cause
    }

    /// Watchers get a message for every status that is set, so only a change is published.
    async fn publish_changes(self: Arc<Self>, mut published: Option<&'static str>) {
        while !self.stopping.load(Ordering::Relaxed) {
            if self.unready() != published {
                published = self.publish().await;
                log_readiness(published);
            }
            tokio::time::sleep(REFRESH).await;
        }
    }
}

fn log_readiness(obstacle: Option<&str>) {
    match obstacle {
        Some(cause) => tracing::warn!("this node is not ready: {cause}"),
        None => tracing::info!("this node is ready"),
    }
}

/// tonic's health service, with watches that end when the drain begins. The drain waits for every open call.
pub struct GrpcHealth {
    service: HealthService,
    draining: CancellationToken,
}

#[tonic::async_trait]
impl health_server::Health for GrpcHealth {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        self.service.check(request).await
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let statuses = self.service.watch(request).await?.into_inner();
        let until_the_drain = unfold((statuses, self.draining.clone()), async |(mut statuses, draining)| {
            // A status that is waiting goes first, so the watcher always learns of the shutdown.
            let status = tokio::select! {
                biased;
                status = statuses.next() => status?,
                () = draining.cancelled() => return None,
            };
            Some((status, (statuses, draining)))
        });
        Ok(Response::new(until_the_drain.boxed()))
    }
}
