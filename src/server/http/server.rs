//! Serves the connections of an HTTP listener.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header::CONNECTION;
use http::{HeaderMap, HeaderValue, Request};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use super::idle::{Activity, IdleConnections};
use super::routes::service_routes;
use crate::limiter::Limiter;
use crate::response::ResponseSettings;
use crate::server::forward_auth::{self, ForwardAuth, ForwardAuthSettings, Tolerant};
use crate::server::listener::Stream;
use crate::server::protocol::{Expected, ProtocolCheck};
use crate::server::rls::Rls;
use crate::server::{Acceptor, Health, Lifetime, Listener, MemoryBudget, read_body};

const MAX_BODY_BYTES: usize = 1 << 20;
/// The memory of all bodies that are still arriving at one listener.
const MAX_UNFINISHED_BYTES: usize = 32 << 20;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// As many headers as fit. A check carries all of a client's, and hyper's default of 100 would let the client fail it.
const MAX_CHECK_HEADERS: usize = MAX_HEADER_BYTES / "a:\n".len();
/// The longest life of a connection. It is what ends a client that never reads its answer.
const AGE: Duration = Duration::from_secs(300);

/// The bounds on the clients of each HTTP listener.
#[derive(Clone, Copy, Debug)]
pub struct HttpLimits {
    pub max_connections: usize,
    /// The time for a request's headers to arrive, and again for its body.
    pub timeout: Duration,
    /// The routes put their own bounds on a body, and get it unread.
    pub routes_read_bodies: bool,
}

/// An extension of a response that delays it. Meanwhile its connection counts as idle, so a listener that is full of
/// delayed answers still makes room for a new connection.
#[derive(Clone, Copy)]
pub struct Delay(pub Duration);

/// Gives a connection to a worker, or gives it back if they have no room.
pub type HandOver = Box<dyn Fn(Stream) -> Option<Stream> + Send + Sync>;

/// What all the connections of a listener on one thread share.
pub(in crate::server) struct Server {
    routes: Router,
    /// Set on the HTTP port.
    forward_auth: Option<ForwardAuth>,
    /// Set on the HTTP port's control thread.
    hand_over: Option<HandOver>,
    tls: Option<Arc<Acceptor>>,
    limits: HttpLimits,
    unfinished: Arc<MemoryBudget>,
    protocol: ProtocolCheck,
    draining: CancellationToken,
}

/// Serves until the drain begins, and returns when the last connection has closed.
pub async fn serve(listener: Listener, routes: Router, limits: HttpLimits, draining: CancellationToken) {
    serve_with_tls(listener, None, routes, limits, draining).await;
}

/// As `serve`. With an acceptor, every connection must speak TLS.
pub async fn serve_with_tls(
    listener: Listener,
    tls: Option<Arc<Acceptor>>,
    routes: Router,
    limits: HttpLimits,
    draining: CancellationToken,
) {
    let unfinished = Arc::new(MemoryBudget::new("HTTP", MAX_UNFINISHED_BYTES));
    let protocol = ProtocolCheck::new(listener.purpose);
    let server =
        Server { routes, forward_auth: None, hand_over: None, tls, limits, unfinished, protocol, draining };
    server.listen(listener).await;
}

impl Server {
    async fn listen(self, mut listener: Listener) {
        let server = Arc::new(self);
        let idle = Arc::<IdleConnections>::default();
        let open = TaskTracker::new();
        while let Some((stream, permit)) =
            server.draining.run_until_cancelled(listener.accept_making_room(|| idle.close_oldest())).await
        {
            let server = Arc::clone(&server);
            let activity = Activity::new(Arc::clone(&idle));
            open.spawn(async move {
                activity.close.run_until_cancelled(server.greet(stream, &activity)).await;
                drop(permit);
            });
        }
        drop(listener);
        open.close();
        open.wait().await;
    }

    /// Waits for a new connection's first bytes, which say where it is served.
    async fn greet(&self, stream: Stream, activity: &Activity) {
        let opening = self.draining.run_until_cancelled(stream.peek());
        let Ok(Some(first_bytes)) = tokio::time::timeout(self.limits.timeout, opening).await else { return };
        let expected = if self.tls.is_some() { Expected::Http1OverTls } else { Expected::Http1 };
        let stays = match &self.hand_over {
            Some(hand_over) if forward_auth::begins_check(&first_bytes) => hand_over(stream),
            _ => self.protocol.passes(expected, &first_bytes).then_some(stream),
        };
        if let Some(stream) = stays {
            self.serve(stream, Some(activity)).await;
        }
    }

    /// Serves one connection to its end. On a worker it has no `activity`, and never gives way to a newer one.
    pub(in crate::server) async fn serve(&self, stream: Stream, activity: Option<&Activity>) {
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(self.limits.timeout)
            .max_buf_size(MAX_HEADER_BYTES);
        let has_checks = self.forward_auth.is_some();
        if has_checks {
            builder.max_headers(MAX_CHECK_HEADERS).ignore_invalid_headers(true);
        }
        match stream {
            Stream::Tcp(stream) if has_checks => {
                self.speak_http1(&builder, Tolerant::new(stream), activity).await
            }
            Stream::Tcp(stream) if let Some(tls) = &self.tls => {
                if let Ok(Some(stream)) = tokio::time::timeout(self.limits.timeout, tls.accept(stream)).await
                {
                    self.speak_http1(&builder, stream, activity).await;
                }
            }
            Stream::Tcp(stream) => self.speak_http1(&builder, stream, activity).await,
            Stream::Unix(stream) => self.speak_http1(&builder, stream, activity).await,
        }
    }

    async fn speak_http1(
        &self,
        builder: &http1::Builder,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        activity: Option<&Activity>,
    ) {
        let answer = |request| async move {
            let response = self.answer(request, activity).await;
            activity.inspect(|activity| activity.set_idle());
            response
        };
        let connection = builder.serve_connection(TokioIo::new(stream), service_fn(answer));
        let lifetime = Lifetime { age: AGE, grace: self.limits.timeout };
        lifetime.run(connection, http1::Connection::graceful_shutdown, &self.draining).await;
    }

    async fn answer(
        &self,
        mut request: Request<Incoming>,
        activity: Option<&Activity>,
    ) -> Result<Response, Infallible> {
        let Some(forward_auth) = &self.forward_auth else { return self.route(request, activity).await };
        // No other route of the HTTP port reads a header, and so many must not be kept while a body arrives.
        let headers: HeaderMap = std::mem::take(request.headers_mut());
        let Some(route) = forward_auth::Route::of(request.uri().path()) else {
            drop(headers);
            return Box::pin(self.route(request, activity)).await;
        };
        activity.inspect(|activity| activity.set_busy());
        let mut response = forward_auth.answer(route, headers).await;
        if self.hand_over.is_some() {
            // The proxy's next connection will begin with a check, and so go to a worker.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }

    /// Reads the whole body before routing, so that no route can forget the bounds.
    async fn route(
        &self,
        request: Request<Incoming>,
        activity: Option<&Activity>,
    ) -> Result<Response, Infallible> {
        let mut request = request.map(Body::new);
        if !self.limits.routes_read_bodies {
            request = match read_body(request, MAX_BODY_BYTES, self.limits.timeout, &self.unfinished).await {
                Ok(request) => request,
                Err((status, cause)) => {
                    return Ok((status, [(CONNECTION, "close")], cause + "\n").into_response());
                }
            };
        }
        activity.inspect(|activity| activity.set_busy());
        let response = self.routes.clone().oneshot(request).await?;
        if let Some(&Delay(delay)) = response.extensions().get() {
            activity.inspect(|activity| activity.set_idle());
            self.draining.run_until_cancelled(tokio::time::sleep(delay)).await;
        }
        Ok(response)
    }
}

/// The HTTP port. Its connections stay on the control thread, except those that begin with a forward auth check: these
/// go to a worker, as gRPC's do. Every thread serves all of the port's routes, since a proxy may send its health checks
/// on the same connection.
pub struct ServicePort {
    limits: HttpLimits,
    answers: Arc<ResponseSettings>,
    health: Arc<Health>,
    forward_auth: Arc<forward_auth::Shared>,
    unfinished: Arc<MemoryBudget>,
    draining: CancellationToken,
}

impl ServicePort {
    pub fn new(
        limits: HttpLimits,
        forward_auth: ForwardAuthSettings,
        answers: Arc<ResponseSettings>,
        health: Arc<Health>,
        draining: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            limits,
            forward_auth: Arc::new(forward_auth::Shared::new(forward_auth, Arc::clone(&answers))),
            unfinished: Arc::new(MemoryBudget::new("HTTP", MAX_UNFINISHED_BYTES)),
            answers,
            health,
            draining,
        })
    }

    /// The most forward auth connections that the workers take together.
    pub(in crate::server) fn max_worker_connections(&self) -> usize {
        self.forward_auth.settings.max_connections
    }

    /// The server of the thread that owns `limiter`.
    pub(in crate::server) fn server(&self, limiter: Limiter) -> Server {
        Server {
            routes: service_routes(
                Rls::new(limiter.clone(), Arc::clone(&self.answers)),
                Arc::clone(&self.health),
            ),
            forward_auth: Some(ForwardAuth::new(limiter, Arc::clone(&self.forward_auth))),
            hand_over: None,
            tls: None,
            limits: self.limits,
            unfinished: Arc::clone(&self.unfinished),
            protocol: ProtocolCheck::new("HTTP"),
            draining: self.draining.clone(),
        }
    }

    /// Serves on the control thread until the drain begins, and ends when its last connection there has closed.
    pub fn serve(
        &self,
        listener: Listener,
        limiter: Limiter,
        hand_over: HandOver,
    ) -> impl Future<Output = ()> + use<> {
        Server { hand_over: Some(hand_over), ..self.server(limiter) }.listen(listener)
    }
}
