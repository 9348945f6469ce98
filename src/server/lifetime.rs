//! Ends a connection politely, when it grows old or the process stops.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    /// The mean age at which a connection is closed. Each differs by up to a tenth, so that clients do
    /// not all reconnect together.
    pub age: Duration,
    /// How long the calls that are open at that age may still take.
    pub grace: Duration,
}

impl Lifetime {
    /// A time longer than any process lives, and short enough for any clock.
    pub const ENDLESS: Duration = Duration::from_secs(10 * 365 * 86_400);

    /// The life of a connection that opens now.
    pub fn begin(self) -> Life {
        Life { old_at: Instant::now() + self.age.mul_f64(0.9 + 0.2 * fastrand::f64()), grace: self.grace }
    }
}

#[derive(Clone, Copy)]
pub struct Life {
    old_at: Instant,
    grace: Duration,
}

impl Life {
    /// Polls `connection` until it is ready, or returns `None` if its grace runs out. `wind_down` must make it finish
    /// its open calls and take no more.
    pub async fn run<C, T>(
        self,
        connection: &mut C,
        mut poll: impl FnMut(&mut C, &mut Context<'_>) -> Poll<T>,
        wind_down: impl FnOnce(&mut C),
        draining: &CancellationToken,
    ) -> Option<T> {
        // Every poll locks the token, so each connection has its own.
        let draining = draining.child_token();
        let grace = tokio::select! {
            biased;
            result = poll_fn(|context| poll(connection, context)) => return Some(result),
            () = sleep_until(self.old_at) => self.grace,
            // The drain has a deadline of its own.
            () = draining.cancelled() => Lifetime::ENDLESS,
        };
        wind_down(connection);
        let result = timeout(grace, poll_fn(|context| poll(connection, context))).await;
        result.inspect_err(|_| tracing::debug!("closed a connection whose grace period ran out")).ok()
    }
}
