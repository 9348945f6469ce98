//! The service behind Envoy. It records what reaches it, and a request's headers say how to answer:
//!
//! - `x-hold`: not before [`Backend::release`].
//! - `x-sleep-ms: N`: after that long.
//! - `x-status: N`: with that status.
//! - `x-reply-NAME: VALUE`: with the header `NAME: VALUE`.
//! - `x-event: DATA`: with a stream of server-sent events, one for each such header.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::process::wait_until;
use super::runtime;

pub const CONTENT: &str = "application/vnd.backend";

#[derive(Clone, Debug)]
pub struct Arrival {
    pub at: Instant,
    pub path: String,
    pub headers: HeaderMap,
    /// The requests being served when it came, itself included.
    pub in_flight: usize,
}

#[derive(Default)]
struct Record {
    arrivals: Mutex<Vec<Arrival>>,
    /// Each request being served holds a clone.
    serving: Arc<()>,
    released: Notify,
}

impl Record {
    fn in_flight(&self) -> usize {
        Arc::strong_count(&self.serving) - 1
    }
}

pub struct Backend {
    pub port: u16,
    record: Arc<Record>,
    server: JoinHandle<()>,
}

impl Backend {
    pub fn start() -> Self {
        let listener = runtime().block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let record = Arc::new(Record::default());
        let routes = Router::new().fallback(answer).with_state(Arc::clone(&record));
        Self { port, record, server: runtime().spawn(async { axum::serve(listener, routes).await.unwrap() }) }
    }

    pub fn arrivals(&self) -> Vec<Arrival> {
        self.record.arrivals.lock().clone()
    }

    /// Keeps the record of a long run from growing.
    pub fn forget(&self) {
        self.record.arrivals.lock().clear();
    }

    #[track_caller]
    pub fn wait_for_in_flight(&self, count: usize) {
        wait_until(&format!("the backend serves {count} requests"), || self.record.in_flight() == count);
    }

    /// Answers the requests that are being held.
    pub fn release(&self) {
        self.record.released.notify_waiters();
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn answer(
    State(record): State<Arc<Record>>,
    uri: Uri,
    headers: HeaderMap,
) -> (StatusCode, HeaderMap, String) {
    let released = record.released.notified();
    let _serving = Arc::clone(&record.serving);
    let (at, path, in_flight) = (Instant::now(), uri.path().to_owned(), record.in_flight());
    record.arrivals.lock().push(Arrival { at, path, headers: headers.clone(), in_flight });
    if headers.contains_key("x-hold") {
        released.await;
    }
    if let Some(millis) = headers.get("x-sleep-ms") {
        tokio::time::sleep(Duration::from_millis(millis.to_str().unwrap().parse().unwrap())).await;
    }
    let mut reply = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(CONTENT))]);
    for (name, value) in &headers {
        if let Some(name) = name.as_str().strip_prefix("x-reply-") {
            reply.insert(HeaderName::try_from(name).unwrap(), value.clone());
        }
    }
    let status =
        headers.get("x-status").map_or(StatusCode::OK, |it| StatusCode::from_bytes(it.as_bytes()).unwrap());
    let events =
        headers.get_all("x-event").iter().map(|data| format!("data: {}\n\n", data.to_str().unwrap()));
    let events = String::from_iter(events);
    if events.is_empty() {
        return (status, reply, "from the backend\n".to_owned());
    }
    reply.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    (status, reply, events)
}
