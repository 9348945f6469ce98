//! The HTTP client of the webhook, of OTLP, of the Kubernetes API and of the commands.
//!
//! It follows no redirect and ignores `HTTP_PROXY`, so what it sends goes to the address that it is given alone.

use std::convert::Infallible;
use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, EXPECT, RETRY_AFTER, USER_AGENT};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use crate::dialer::Dialer;
use crate::failure::root_cause;
use crate::tls::ClientTls;

const PRODUCT: HeaderValue = HeaderValue::from_static(concat!("weir/", env!("CARGO_PKG_VERSION")));
/// How long a request with `Expect: 100-continue` waits for that answer, which a proxy may never give.
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct HttpLimits {
    pub connect_timeout: Duration,
    /// The time for one whole exchange.
    pub timeout: Duration,
    pub max_reply_bytes: usize,
    pub max_idle_connections: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct HttpError {
    cause: String,
    /// Whether the server took the connection and closed it.
    pub has_hung_up: bool,
}

impl HttpError {
    fn of(error: &(dyn Error + 'static)) -> Self {
        let has_hung_up = std::iter::successors(Some(error), |&error| error.source()).any(|cause| {
            let kind = cause.downcast_ref().map(io::Error::kind);
            matches!(kind, Some(ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof))
                || cause.downcast_ref().is_some_and(hyper::Error::is_incomplete_message)
        });
        Self { cause: root_cause(error), has_hung_up }
    }
}

/// A reply of any status. Its body has a result of its own, since for most callers the status is enough.
pub type Reply = Response<Result<Bytes, HttpError>>;

/// A client for one server.
#[derive(Debug)]
pub struct HttpClient {
    client: Client<Dialer, BoxBody<Bytes, Infallible>>,
    limits: HttpLimits,
    /// When the server last failed with a `Retry-After`, and its length.
    pause: Mutex<(Instant, Duration)>,
}

impl HttpClient {
    /// Only `tls` decides whether TLS is spoken.
    pub fn new(tls: Option<ClientTls>, limits: HttpLimits) -> Self {
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_max_idle_per_host(limits.max_idle_connections)
            .build(Dialer::new(tls, "http/1.1", limits.connect_timeout));
        Self { client, limits, pause: Mutex::new((Instant::now(), Duration::ZERO)) }
    }

    /// Waits out the server's last `Retry-After`, or the first `longest` of it.
    pub async fn obey_retry_after(&self, longest: Duration) {
        let (since, length) = *self.pause.lock();
        tokio::time::sleep_until(since + length.min(longest)).await;
    }

    /// Gives the reply with its body unread, and has no bound on time or size. A user and a password in the request's
    /// URL are sent as basic authentication.
    pub async fn open(&self, mut request: Request<Bytes>) -> Result<Response<Incoming>, HttpError> {
        request.headers_mut().entry(USER_AGENT).or_insert(PRODUCT);
        if let Some(credentials) = basic_authentication(request.uri()) {
            request.headers_mut().entry(AUTHORIZATION).or_insert(credentials);
        }
        self.client.request(with_body(request)).await.map_err(|error| HttpError::of(&error))
    }

    /// One whole exchange, within the limits.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Reply, HttpError> {
        let deadline = Instant::now() + self.limits.timeout;
        let too_late = |_| HttpError {
            cause: format!("no answer within {:?}", self.limits.timeout),
            has_hung_up: false,
        };
        let (head, body) = timeout_at(deadline, self.open(request)).await.map_err(too_late)??.into_parts();

        let seconds =
            head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
        if let Some(seconds) = seconds.filter(|_| !head.status.is_success()) {
            *self.pause.lock() = (Instant::now(), Duration::from_secs(seconds));
        }
        let body = timeout_at(deadline, Limited::new(body, self.limits.max_reply_bytes).collect()).await;
        let body = body.map_err(too_late).and_then(|body| body.map_err(|error| HttpError::of(&*error)));
        Ok(Response::from_parts(head, body.map(|body| body.to_bytes())))
    }

    /// Like `send`, for a command, which has no runtime.
    pub fn send_blocking(&self, request: Request<Bytes>) -> Result<Reply, HttpError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| HttpError::of(&error))?;
        let reply = runtime.block_on(self.send(request));
        // A lookup of the name that has timed out is not waited for.
        runtime.shutdown_background();
        reply
    }
}

fn basic_authentication(url: &Uri) -> Option<HeaderValue> {
    let (login, _) = url.authority()?.as_str().rsplit_once('@')?;
    let mut login = Vec::from_iter(percent_decode_str(login));
    if !login.contains(&b':') {
        login.push(b':');
    }
    format!("Basic {}", BASE64_STANDARD.encode(login)).try_into().ok()
}

/// hyper sends an `Expect` header and does not wait, so the body of such a request holds itself back.
fn with_body(mut request: Request<Bytes>) -> Request<BoxBody<Bytes, Infallible>> {
    if !request.headers().contains_key(EXPECT) {
        return request.map(|bytes| Full::new(bytes).boxed());
    }
    let length = request.body().len();
    request.headers_mut().insert(CONTENT_LENGTH, length.into());
    let go_on = Arc::new(Notify::new());
    let notice = Arc::clone(&go_on);
    hyper::ext::on_informational(&mut request, move |_| notice.notify_one());
    request.map(|bytes| {
        let held = async move {
            let _ = timeout(CONTINUE_TIMEOUT, go_on.notified()).await;
            Ok(Frame::data(bytes))
        };
        StreamBody::new(futures_util::stream::once(held)).boxed()
    })
}
