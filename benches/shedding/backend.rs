//! An HTTP server with a fixed number of workers and one queue. A worker sleeps, and finishes a request even if its
//! caller has given up.

use std::net::TcpListener;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

const WORKERS: usize = 10;
/// Give or take a fifth.
const SERVICE_TIME: Duration = Duration::from_millis(50);

/// Requests a second.
pub fn capacity(is_halved: bool) -> f64 {
    workers(is_halved) as f64 / SERVICE_TIME.as_secs_f64()
}

fn workers(is_halved: bool) -> usize {
    if is_halved { WORKERS / 2 } else { WORKERS }
}

pub struct Backend(TcpListener);

impl Backend {
    pub fn bind() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").unwrap())
    }

    pub fn port(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    /// Serves with half of the workers in the seconds `halved`, counted from `start`.
    pub async fn serve(self, start: Instant, halved: Range<u64>) {
        // A request's turn is worked out when it arrives, so a busy machine that wakes a sleeper late costs no
        // capacity.
        let free_at = Arc::new(Mutex::new([start; WORKERS]));
        let answer = move || {
            let mut free_at = free_at.lock();
            let begins_at = |worker: usize| {
                let time = free_at[worker].max(Instant::now());
                let is_off = worker >= workers(halved.contains(&(time - start).as_secs()));
                if is_off { start + Duration::from_secs(halved.end) } else { time }
            };
            let (begins, worker) = (0..WORKERS).map(|worker| (begins_at(worker), worker)).min().unwrap();
            free_at[worker] = begins + SERVICE_TIME.mul_f64(0.8 + 0.4 * fastrand::f64());
            sleep_until(free_at[worker])
        };
        self.0.set_nonblocking(true).unwrap();
        let listener = tokio::net::TcpListener::from_std(self.0).unwrap();
        axum::serve(listener, Router::new().fallback(answer)).await.unwrap();
    }
}
