//! The gRPC listener. The control thread accepts, and hands each connection to the worker that has
//! the fewest. Forward auth's connections are handed to the same workers.

mod arrival;
mod connection;
mod routes;
mod unfinished;
mod worker;

use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::worker::{Caller, Worker, WorkerParts};
use super::http::{HandOver, ServicePort};
use super::http2::Rejections;
use super::listener::{Permit, Stream};
use super::protocol::ProtocolCheck;
use super::{Acceptor, Address, Health, Lifetime, Listener, TlsPort, TlsSettings};
use crate::failure::Failure;
use crate::limiter::Limiter;
use crate::response::ResponseSettings;
use crate::telemetry::Metrics;
use crate::throttle::Throttle;

#[derive(Clone, Debug)]
pub struct GrpcSettings {
    pub address: Address,
    /// The number of workers, at least one.
    pub threads: usize,
    pub max_connections: usize,
    pub lifetime: Lifetime,
    pub tls: Option<TlsSettings>,
}

/// The gRPC workers, which run until this is dropped.
pub struct GrpcServer {
    workers: Vec<Worker>,
    /// One permit for each forward auth connection that the workers may have.
    forward_auth_permits: Arc<Semaphore>,
    draining: CancellationToken,
}

impl GrpcServer {
    /// Starts the workers, each with the limiter that `connect` makes on its thread. No port opens yet.
    pub async fn start<E: Into<Failure>>(
        settings: &GrpcSettings,
        answers: Arc<ResponseSettings>,
        metrics: Arc<Metrics>,
        health: &Health,
        http_port: Arc<ServicePort>,
        draining: CancellationToken,
        connect: impl AsyncFnOnce() -> Result<Limiter, E> + Clone + Send + 'static,
    ) -> Result<Self, Failure> {
        let forward_auth_permits = Arc::new(Semaphore::new(http_port.max_worker_connections()));
        let parts = Arc::new(WorkerParts {
            http_port,
            answers,
            rejections: Rejections::new(Arc::clone(&metrics)),
            metrics,
            unfinished: Arc::default(),
            others: routes::other_services(health)?,
            tls: settings.tls.clone().map(|tls| Acceptor::start(TlsPort::Grpc, tls)).transpose()?,
            protocol: Arc::new(ProtocolCheck::new("gRPC")),
            lifetime: settings.lifetime,
            draining: draining.clone(),
        });
        let start = |number| Worker::start(number, Arc::clone(&parts), connect.clone());
        Ok(Self {
            workers: try_join_all((0..settings.threads).map(start)).await?,
            forward_auth_permits,
            draining,
        })
    }

    /// The way by which forward auth's connections reach the workers.
    pub fn forward_auth(&self) -> HandOver {
        let workers = self.workers.clone();
        let permits = Arc::clone(&self.forward_auth_permits);
        let warnings = Throttle::default();
        Box::new(move |stream| {
            let Ok(permit) = Arc::clone(&permits).try_acquire_owned() else {
                if warnings.allows() {
                    tracing::warn!(
                        "forward auth has WEIR_AUTH_MAX_CONNECTIONS open, so each further check is slower"
                    );
                }
                return Some(stream);
            };
            give_to_idlest(&workers, Caller::ForwardAuth, stream, permit);
            None
        })
    }

    /// Serves until the drain begins, and ends when the last connection has closed.
    pub fn serve(&self, mut listener: Listener) -> impl Future<Output = ()> + use<> {
        let workers = self.workers.clone();
        let draining = self.draining.clone();
        async move {
            while let Some((stream, permit)) = draining.run_until_cancelled(listener.accept()).await {
                give_to_idlest(&workers, Caller::Grpc, stream, permit);
            }
            drop(listener);
            join_all(workers.iter().map(Worker::drained)).await;
        }
    }
}

/// Each kind of caller is spread on its own, since one gRPC connection carries as much as many of forward auth's.
fn give_to_idlest(workers: &[Worker], caller: Caller, stream: Stream, permit: Permit) {
    let idlest = workers.iter().min_by_key(|worker| worker.load(caller));
    if let Some(Err(error)) = idlest.map(|worker| worker.take(caller, stream, permit)) {
        tracing::warn!("cannot hand a connection to a worker thread: {error}");
    }
}
