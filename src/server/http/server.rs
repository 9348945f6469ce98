//! Serves the connections of an HTTP listener.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use super::idle::{Activity, IdleConnections};
use super::json::{self, JsonCalls, JsonFrom};
use super::routes::service_routes;
use crate::limiter::Limiter;
use crate::response::ResponseSettings;
use crate::server::body::read_whole;
use crate::server::forward_auth::{self, ForwardAuth, ForwardAuthSettings, Tolerant};
use crate::server::listener::Permit;
use crate::server::protocol::{Expected, ProtocolCheck};
use crate::server::stream::{PEEKED_BYTES, Stream, Transport};
use crate::server::{Acceptor, Health, Lifetime, Listener, MemoryBudget};
use crate::throttle::Throttle;

const MAX_BODY_BYTES: usize = 1 << 20;
/// The memory of all bodies that are still arriving at one listener.
const MAX_UNFINISHED_BYTES: usize = 32 << 20;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// As many headers as fit. A check carries all of a client's, and hyper's default of 100 would let the client fail it.
const MAX_CHECK_HEADERS: usize = MAX_HEADER_BYTES / "a:\n".len();
/// The longest life of a connection.
const AGE: Duration = Duration::from_secs(300);

/// The bounds on the clients of each HTTP listener.
#[derive(Clone, Copy, Debug)]
pub struct HttpLimits {
    pub max_connections: usize,
    /// The time for a request's headers to arrive, again for its body, and for the client to take more of a page.
    pub timeout: Duration,
    /// The routes put their own bounds on a body, and get it unread.
    pub routes_read_bodies: bool,
}

/// An extension of a response that delays it. Meanwhile its connection counts as idle, so a listener that is full of
/// delayed answers still makes room for a new connection.
#[derive(Clone, Copy)]
pub struct Delay(pub Duration);

/// An accepted connection, past its TLS handshake if it has one.
pub struct Connection {
    transport: Box<dyn Transport>,
    /// It comes from this host, where that matters.
    is_local: bool,
    permit: Permit,
    /// `None` for forward auth's connections, which have a bound of their own and never give way to a newer one.
    activity: Option<Activity>,
}

/// Gives a connection to a worker.
pub type HandOver = Box<dyn Fn(Connection) + Send + Sync>;

/// What the HTTP port's control thread needs to pass connections on.
struct ToWorkers {
    hand_over: HandOver,
    /// One permit for each forward auth connection that the workers may have.
    forward_auth_permits: Arc<Semaphore>,
    warnings: Throttle,
}

/// The routes that ask the limiter.
struct Checks {
    forward_auth: ForwardAuth,
    json: JsonCalls,
}

/// What all the connections of a listener on one thread share.
pub(in crate::server) struct Server {
    routes: Router,
    /// Set on the HTTP port.
    checks: Option<Checks>,
    /// Set on the HTTP port's control thread.
    to_workers: Option<ToWorkers>,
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
        Server { routes, checks: None, to_workers: None, tls, limits, unfinished, protocol, draining };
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
            open.spawn(async move { server.greet(stream, permit, activity).await });
        }
        drop(listener);
        open.close();
        open.wait().await;
    }

    /// Waits for the beginning of a new connection's first request, which says where it is served.
    async fn greet(&self, mut stream: Stream, permit: Permit, activity: Activity) {
        let is_local = self.checks.as_ref().is_some_and(|it| it.json.from == JsonFrom::Loopback)
            && stream.is_from_this_host();
        let opened = tokio::select! {
            biased;
            () = activity.close.cancelled() => None,
            () = self.draining.cancelled() => None,
            opened = self.open(stream) => opened,
            () = tokio::time::sleep(self.limits.timeout) => None,
        };
        let Some((transport, first_bytes)) = opened else { return };
        let connection = Connection { transport, is_local, permit, activity: Some(activity) };
        match &self.to_workers {
            Some(workers) if json::begins_call(&first_bytes) => (workers.hand_over)(connection),
            Some(workers) if forward_auth::begins_check(&first_bytes) => {
                if let Ok(permit) = Arc::clone(&workers.forward_auth_permits).try_acquire_owned() {
                    return (workers.hand_over)(Connection { permit, activity: None, ..connection });
                }
                if workers.warnings.allows() {
                    tracing::warn!(
                        "forward auth has WEIR_AUTH_MAX_CONNECTIONS open, so each further check is slower"
                    );
                }
                self.serve(connection).await;
            }
            _ if self.protocol.passes(Expected::Http1, &first_bytes) => self.serve(connection).await,
            _ => {}
        }
    }

    /// Shakes hands if the listener has TLS, and gives the first bytes of HTTP, which stay unread.
    async fn open(&self, mut stream: Stream) -> Option<(Box<dyn Transport>, [u8; PEEKED_BYTES])> {
        if self.checks.is_none() {
            stream.end_stalls_after(self.limits.timeout);
        }
        let first_bytes = stream.peek().await;
        let Some(tls) = &self.tls else { return Some((self.transport(stream), first_bytes)) };
        self.protocol.passes(Expected::Http1OverTls, &first_bytes).then_some(())?;
        let (mut stream, mut first_bytes) = (tls.accept(stream).await?, [0; PEEKED_BYTES]);
        Pin::new(&mut stream).peek(&mut first_bytes).await.ok()?;
        Some((self.transport(stream), first_bytes))
    }

    fn transport(&self, stream: impl Transport + 'static) -> Box<dyn Transport> {
        if self.checks.is_some() { Box::new(Tolerant::new(stream)) } else { Box::new(stream) }
    }

    /// Serves one connection to its end, or until it must give way.
    pub(in crate::server) async fn serve(
        &self,
        Connection { transport, is_local, permit, activity }: Connection,
    ) {
        let serving = self.speak_http1(transport, activity.as_ref(), is_local);
        match &activity {
            Some(activity) => drop(activity.close.run_until_cancelled(serving).await),
            None => serving.await,
        }
        drop(permit);
    }

    async fn speak_http1(&self, transport: Box<dyn Transport>, activity: Option<&Activity>, is_local: bool) {
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(self.limits.timeout)
            .max_buf_size(MAX_HEADER_BYTES);
        if self.checks.is_some() {
            builder.max_headers(MAX_CHECK_HEADERS).ignore_invalid_headers(true);
        }
        let answer = |request| async move {
            let response = self.answer(request, activity, is_local).await;
            activity.inspect(|activity| activity.set_idle());
            Ok::<_, Infallible>(response.unwrap_or_else(|refusal| *refusal))
        };
        let mut connection = pin!(builder.serve_connection(TokioIo::new(transport), service_fn(answer)));
        let result = Lifetime { age: AGE, grace: self.limits.timeout }.begin().run(
            &mut connection,
            |connection, context| connection.as_mut().poll(context),
            |connection| connection.as_mut().graceful_shutdown(),
            &self.draining,
        );
        if let Some(Err(error)) = result.await {
            tracing::debug!(?error, "a connection ended badly");
        }
    }

    /// The error is the answer to a request that was not read.
    async fn answer(
        &self,
        mut request: Request<Incoming>,
        activity: Option<&Activity>,
        is_local: bool,
    ) -> Result<Response, Box<Response>> {
        let Some(checks) = &self.checks else { return Box::pin(self.route(request, activity)).await };
        // So many headers must not be kept while a body arrives.
        let headers: HeaderMap = std::mem::take(request.headers_mut());
        let mut response = if let Some(route) = forward_auth::Route::of(request.uri().path()) {
            activity.inspect(|activity| activity.set_busy());
            checks.forward_auth.answer(route, headers).await
        } else if request.uri().path() == json::PATH && request.method() == Method::POST {
            let refusal = checks.json.from.refusal(is_local, &headers);
            drop(headers);
            let body = self.read_body(request.body_mut()).await?;
            if let Some(cause) = refusal {
                return Ok((StatusCode::FORBIDDEN, cause).into_response());
            }
            activity.inspect(|activity| activity.set_busy());
            checks.json.answer(request.uri().query().unwrap_or_default(), &body).await
        } else {
            drop(headers);
            return Box::pin(self.route(request, activity)).await;
        };
        if self.to_workers.is_some() {
            // The caller's next connection will begin with a check, and so go to a worker.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }

    async fn read_body(&self, body: &mut Incoming) -> Result<Bytes, Box<Response>> {
        let body = read_whole(body, MAX_BODY_BYTES, self.limits.timeout, &self.unfinished).await;
        body.map_err(|(status, cause)| {
            Box::new((status, [(CONNECTION, "close")], cause + "\n").into_response())
        })
    }

    /// Reads the whole body before routing, so that no route can forget the bounds.
    async fn route(
        &self,
        request: Request<Incoming>,
        activity: Option<&Activity>,
    ) -> Result<Response, Box<Response>> {
        let (head, mut body) = request.into_parts();
        let body = if self.limits.routes_read_bodies {
            Body::new(body)
        } else {
            self.read_body(&mut body).await?.into()
        };
        activity.inspect(|activity| activity.set_busy());
        let Ok(response) = self.routes.clone().oneshot(Request::from_parts(head, body)).await;
        if let Some(&Delay(delay)) = response.extensions().get() {
            activity.inspect(|activity| activity.set_idle());
            self.draining.run_until_cancelled(tokio::time::sleep(delay)).await;
        }
        Ok(response)
    }
}

/// The HTTP port. Its connections stay on the control thread, except those that begin with a check, by forward auth
/// or `/json`: these go to a worker, as gRPC's do. Every thread serves all of the port's routes, since a proxy may send
/// its health checks on the same connection.
pub struct ServicePort {
    limits: HttpLimits,
    json_from: JsonFrom,
    answers: Arc<ResponseSettings>,
    health: Arc<Health>,
    forward_auth: Arc<forward_auth::Shared>,
    unfinished: Arc<MemoryBudget>,
    draining: CancellationToken,
}

impl ServicePort {
    pub fn new(
        limits: HttpLimits,
        json_from: JsonFrom,
        forward_auth: ForwardAuthSettings,
        answers: Arc<ResponseSettings>,
        health: Arc<Health>,
        draining: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            limits,
            json_from,
            forward_auth: Arc::new(forward_auth::Shared::new(forward_auth, Arc::clone(&answers))),
            unfinished: Arc::new(MemoryBudget::new("HTTP", MAX_UNFINISHED_BYTES)),
            answers,
            health,
            draining,
        })
    }

    /// The server of the thread that owns `limiter`.
    pub(in crate::server) fn server(&self, limiter: Limiter) -> Server {
        Server {
            routes: service_routes(Arc::clone(&self.health)),
            checks: Some(Checks {
                forward_auth: ForwardAuth::new(limiter.clone(), Arc::clone(&self.forward_auth)),
                json: JsonCalls { from: self.json_from, limiter, answers: Arc::clone(&self.answers) },
            }),
            to_workers: None,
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
        tls: Option<Arc<Acceptor>>,
        limiter: Limiter,
        hand_over: HandOver,
    ) -> impl Future<Output = ()> + use<> {
        let forward_auth_permits = Arc::new(Semaphore::new(self.forward_auth.settings.max_connections));
        let to_workers = ToWorkers { hand_over, forward_auth_permits, warnings: Throttle::default() };
        Server { to_workers: Some(to_workers), tls, ..self.server(limiter) }.listen(listener)
    }
}
