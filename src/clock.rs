//! The wall clock, and a stand-in that simulations and tests move themselves.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use crate::algorithm::Micros;

#[derive(Clone, Debug, Default)]
pub struct Clock(Option<Arc<AtomicU64>>);

impl Clock {
    /// A clock that stands still until it is `set`.
    pub fn manual(now: Micros) -> Self {
        Self(Some(Arc::new(now.into())))
    }

    pub fn now(&self) -> Micros {
        match &self.0 {
            Some(manual) => manual.load(Relaxed),
            None => SystemTime::UNIX_EPOCH.elapsed().map_or(0, micros),
        }
    }

    /// Moves a manual clock and all of its clones.
    pub fn set(&self, now: Micros) {
        self.0.iter().for_each(|manual| manual.store(now, Relaxed));
    }
}

pub fn micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}

/// An instant in UTC, such as `2026-03-01T00:00:00Z`, with a fraction only if it has one.
pub fn rfc3339(instant: Micros) -> String {
    timestamp(instant).to_string()
}

pub fn timestamp(instant: Micros) -> jiff::Timestamp {
    let timestamp = i64::try_from(instant).ok().and_then(|it| jiff::Timestamp::from_microsecond(it).ok());
    timestamp.unwrap_or(jiff::Timestamp::MAX)
}
