//! A thread with its own runtime, limiter and connections to the store. A call stays on it from its
//! first byte to its answer.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::connection::Connections;
use super::routes::Routes;
use super::unfinished::Unfinished;
use crate::failure::Failure;
use crate::limiter::Limiter;
use crate::response::ResponseSettings;
use crate::server::Acceptor;
use crate::server::Lifetime;
use crate::server::http::ServicePort;
use crate::server::http2::Rejections;
use crate::server::listener::{Permit, Stream};
use crate::server::protocol::ProtocolCheck;
use crate::server::rls::Rls;
use crate::telemetry::Metrics;

/// What every worker is made from.
pub struct WorkerParts {
    pub answers: Arc<ResponseSettings>,
    pub metrics: Arc<Metrics>,
    pub unfinished: Arc<Unfinished>,
    /// The health and reflection services.
    pub others: tonic::service::Routes,
    pub http_port: Arc<ServicePort>,
    pub tls: Option<Arc<Acceptor>>,
    pub protocol: Arc<ProtocolCheck>,
    pub rejections: Arc<Rejections>,
    pub lifetime: Lifetime,
    pub draining: CancellationToken,
}

/// Who is at the other end of a connection.
#[derive(Clone, Copy)]
pub enum Caller {
    Grpc,
    ForwardAuth,
}

/// A connection on its way from the runtime that accepted it to the one that serves it.
struct Handover {
    caller: Caller,
    socket: OwnedFd,
    attach: fn(OwnedFd) -> io::Result<Stream>,
    /// Counts it against the listener's bound and the worker's load for as long as it is open.
    counted: (Permit, TaskTrackerToken),
}

/// The control thread's handle on a worker. The worker's thread ends when the last handle is dropped.
#[derive(Clone)]
pub struct Worker {
    /// The connections on their way to the worker. The listener's permits bound their number.
    inbox: mpsc::UnboundedSender<Handover>,
    /// The open connections of each [`Caller`].
    open: [TaskTracker; 2],
}

impl Worker {
    /// Returns once `connect` has run on the new thread.
    pub async fn start<E: Into<Failure>>(
        number: usize,
        parts: Arc<WorkerParts>,
        connect: impl AsyncFnOnce() -> Result<Limiter, E> + Send + 'static,
    ) -> Result<Self, Failure> {
        let (inbox, handovers) = mpsc::unbounded_channel();
        let (report_start, started) = oneshot::channel();
        let life = async move || match connect().await {
            Ok(limiter) => {
                let _ = report_start.send(Ok(()));
                work(&parts, limiter, handovers).await;
            }
            Err(error) => drop(report_start.send(Err(error.into()))),
        };
        std::thread::Builder::new().name(format!("weir-grpc-{number}")).spawn(move || {
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime.block_on(life()),
                Err(error) => tracing::error!("cannot make a runtime: {error}"),
            }
        })?;
        started.await.map_err(|_| "a gRPC thread ended while starting")??;
        Ok(Self { inbox, open: Default::default() })
    }

    pub fn load(&self, caller: Caller) -> usize {
        self.open[caller as usize].len()
    }

    pub fn take(&self, caller: Caller, stream: Stream, permit: Permit) -> io::Result<()> {
        let (socket, attach): (OwnedFd, fn(OwnedFd) -> _) = match stream {
            Stream::Tcp(tcp) => {
                (tcp.into_std()?.into(), |fd| TcpStream::from_std(fd.into()).map(Stream::Tcp))
            }
            Stream::Unix(unix) => {
                (unix.into_std()?.into(), |fd| UnixStream::from_std(fd.into()).map(Stream::Unix))
            }
        };
        let handover =
            Handover { caller, socket, attach, counted: (permit, self.open[caller as usize].token()) };
        self.inbox.send(handover).map_err(|_| io::Error::other("the thread has ended"))
    }

    /// Waits until the worker has no connection left.
    pub async fn drained(&self) {
        for open in &self.open {
            open.close();
            open.wait().await;
        }
    }
}

async fn work(parts: &WorkerParts, limiter: Limiter, mut handovers: mpsc::UnboundedReceiver<Handover>) {
    let http = Arc::new(parts.http_port.server(limiter.clone()));
    let rls = Rls::new(limiter, Arc::clone(&parts.answers));
    let connections = Arc::new(Connections {
        routes: Routes::new(
            rls,
            parts.others.clone(),
            Arc::clone(&parts.unfinished),
            Arc::clone(&parts.metrics),
        ),
        tls: parts.tls.clone(),
        protocol: Arc::clone(&parts.protocol),
        rejections: Arc::clone(&parts.rejections),
        lifetime: parts.lifetime,
        draining: parts.draining.clone(),
    });
    while let Some(Handover { caller, socket, attach, counted }) = handovers.recv().await {
        let (connections, http) = (Arc::clone(&connections), Arc::clone(&http));
        tokio::spawn(async move {
            match (attach(socket), caller) {
                (Ok(stream), Caller::Grpc) => connections.serve(stream).await,
                (Ok(stream), Caller::ForwardAuth) => http.serve(stream, None).await,
                (Err(error), _) => tracing::warn!("cannot serve a connection: {error}"),
            }
            drop(counted);
        });
    }
}
