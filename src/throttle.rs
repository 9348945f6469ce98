//! Keeps a fault that repeats from flooding the log.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const USUAL_INTERVAL: Duration = Duration::from_secs(10);

/// Allows one log line in each interval. It follows tokio's clock, so a test can move it.
#[derive(Debug)]
pub struct Throttle {
    interval: Duration,
    last_allowed: Mutex<Option<Instant>>,
}

impl Default for Throttle {
    fn default() -> Self {
        Self::every(USUAL_INTERVAL)
    }
}

impl Throttle {
    pub const fn every(interval: Duration) -> Self {
        Self { interval, last_allowed: Mutex::new(None) }
    }

    /// Whether a line may be logged now. A yes starts the next quiet interval. It never waits for another thread.
    pub fn allows(&self) -> bool {
        let Some(mut last) = self.last_allowed.try_lock() else { return false };
        let is_due = last.is_none_or(|last| last.elapsed() >= self.interval);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn allows_the_first_line_and_then_one_in_each_interval() {
        let throttle = Throttle::default();
        assert_eq!([throttle.allows(), throttle.allows()], [true, false]);
        tokio::time::advance(USUAL_INTERVAL / 2).await;
        assert!(!throttle.allows());
        tokio::time::advance(USUAL_INTERVAL / 2).await;
        assert_eq!([throttle.allows(), throttle.allows()], [true, false]);
    }
}
