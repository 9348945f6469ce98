//! The gRPC listener. The control thread accepts, and hands each connection to a worker. The HTTP port's checks go to
//! the same workers.

mod calls;
mod connection;
mod handshake;
mod others;
mod unfinished;

use std::sync::Arc;

use tokio_util::sync::{CancellationToken, DropGuard};

use self::calls::Calls;
use self::connection::Connection;
use self::handshake::Handshake;
use self::others::OtherServices;
use self::unfinished::Unfinished;
use super::balance::{Balance, Protocol};
use super::http::{self, HandOver, ServicePort};
use super::workers::Workers;
use super::{Acceptor, Address, Health, Lifetime, Listener, TlsPort, TlsSettings};
use crate::failure::Failure;
use crate::limiter::Limiter;
use crate::response::ResponseSettings;
use crate::telemetry::Metrics;

#[derive(Clone, Debug)]
pub struct GrpcSettings {
    pub address: Address,
    /// The number of workers, at least one.
    pub threads: usize,
    pub max_connections: usize,
    pub lifetime: Lifetime,
    pub tls: Option<TlsSettings>,
}

/// What each worker has for itself, so that its calls share no reference count with another thread's.
struct Worker {
    calls: Calls,
    http: http::Server,
}

struct Shared {
    workers: Workers<Worker>,
    balance: Balance,
    handshake: Handshake,
    lifetime: Lifetime,
    draining: CancellationToken,
}

/// The workers, which run until this is dropped.
pub struct GrpcServer {
    shared: Arc<Shared>,
    _stop_workers: DropGuard,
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
        let tls = settings.tls.clone().map(|tls| Acceptor::start(TlsPort::Grpc, tls)).transpose()?;
        let handshake = Handshake::new(tls, Arc::clone(&metrics));
        let unfinished = Arc::<Unfinished>::default();
        let others = OtherServices::new(health, Arc::clone(&unfinished))?;
        let prepare = async move || {
            let limiter = connect().await.map_err(Into::into)?;
            let http = http_port.server(limiter.clone());
            Ok(Worker { calls: Calls { limiter, answers, metrics, unfinished, others }, http })
        };
        let stop = CancellationToken::new();
        let workers = Workers::start(settings.threads, &stop, prepare).await?;
        let balance = Balance::new(settings.threads);
        let shared = Arc::new(Shared { workers, balance, handshake, lifetime: settings.lifetime, draining });
        Ok(Self { shared, _stop_workers: stop.drop_guard() })
    }

    /// The way by which the HTTP port's connections reach the workers.
    pub fn hand_over(&self) -> HandOver {
        let shared = Arc::clone(&self.shared);
        Box::new(move |connection| {
            let placement = shared.balance.place(Protocol::Http1);
            shared.workers.spawn(placement.worker(), async move |worker| {
                worker.http.serve(connection).await;
                drop(placement);
            });
        })
    }

    /// Serves until the drain begins, and ends when the last connection has closed and its calls have ended.
    pub fn serve(&self, mut listener: Listener) -> impl Future<Output = ()> + use<> {
        let shared = Arc::clone(&self.shared);
        async move {
            while let Some((stream, permit)) = shared.draining.run_until_cancelled(listener.accept()).await {
                let (placement, for_task) = (shared.balance.place(Protocol::Grpc), Arc::clone(&shared));
                shared.workers.spawn(placement.worker(), async move |worker| {
                    if let Some(http2) = for_task.handshake.open(stream).await {
                        let connection = Connection::new(http2, for_task.lifetime.begin(), placement, permit);
                        for_task.serve_on(&worker, connection).await;
                    }
                });
            }
            drop(listener);
            shared.workers.drained().await;
        }
    }
}

impl Shared {
    async fn serve_on(self: Arc<Self>, worker: &Worker, connection: Box<Connection>) {
        connection.serve(&worker.calls, &self.draining, |connection| self.move_on(connection)).await;
    }

    fn move_on(self: &Arc<Self>, connection: Box<Connection>) {
        let shared = Arc::clone(self);
        self.workers
            .spawn(connection.worker(), async move |worker| shared.serve_on(&worker, connection).await);
    }
}
