//! Logs: `tracing` events become lines, which a thread of their own writes to standard error.

mod format;
mod queue;

use std::sync::Arc;
use std::time::Duration;

pub use queue::Queue;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use super::Metrics;
use super::refusals::LOG_TARGET as REFUSALS;
use super::settings::LogFormat;
use crate::throttle::Throttle;

/// Debug lines are bounded in rate, because deployments of envoyproxy/ratelimit commonly run at the debug level under
/// full traffic.
const DEBUG_LINES_PER_SECOND: u64 = 1000;

pub struct Logs {
    level: LevelFilter,
    format: LogFormat,
    traces: bool,
    queue: Arc<Queue>,
    metrics: Arc<Metrics>,
    debug_lines: Throttle,
}

impl Logs {
    pub fn new(
        level: LevelFilter,
        format: LogFormat,
        traces: bool,
        queue: Arc<Queue>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let debug_lines = Throttle::new(DEBUG_LINES_PER_SECOND, Duration::from_secs(1));
        Self { level, format, traces, queue, metrics, debug_lines }
    }

    fn wants(&self, metadata: &Metadata) -> bool {
        let ours = metadata.target().starts_with("weir");
        if metadata.is_span() {
            return ours && self.traces;
        }
        // Dependencies log each frame and command at the lower levels, and some of that is secret.
        let level = if ours { self.level } else { self.level.min(LevelFilter::WARN) };
        *metadata.level() <= level || metadata.target() == REFUSALS
    }
}

fn is_debug_line(metadata: &Metadata) -> bool {
    metadata.is_event() && *metadata.level() >= Level::DEBUG
}

impl<S: Subscriber> Layer<S> for Logs {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        match (self.wants(metadata), is_debug_line(metadata)) {
            (false, _) => Interest::never(),
            (true, true) => Interest::sometimes(),
            (true, false) => Interest::always(),
        }
    }

    /// A debug line past the allowance stops here, before its fields are worked out.
    fn enabled(&self, metadata: &Metadata, _: Context<S>) -> bool {
        if !self.wants(metadata) {
            return false;
        }
        let allowed = !is_debug_line(metadata) || self.debug_lines.allows();
        if !allowed {
            self.metrics.dropped_log_lines.inc();
        }
        allowed
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level.max(LevelFilter::INFO))
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        let line = format::line(self.format, jiff::Timestamp::now(), event);
        if !self.queue.push(line.as_bytes(), *event.metadata().level() <= Level::WARN) {
            self.metrics.dropped_log_lines.inc();
        }
    }
}

#[cfg(test)]
mod tests;
