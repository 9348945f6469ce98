//! Starts the logs, the exporters and their upkeep on the control thread.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing_subscriber::layer::SubscriberExt;

use super::export::otlp::OtlpMetrics;
use super::export::statsd::Statsd;
use super::logs::{Logs, Queue};
use super::otlp::MetricsClient;
use super::{Metrics, TelemetrySettings, traces};
use crate::failure::Failure;

const COLLECT_REFUSALS_EVERY: Duration = Duration::from_millis(250);
/// How long the end of the process waits for collectors.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot start the log's thread: {0}")]
    LogThread(io::Error),
    #[error("cannot set up TLS for OTLP: {0}")]
    Otlp(Failure),
}

/// The running exporters. Keep this until the process ends.
/// Once it is flushed or dropped, logging waits for each line, so an
/// error logged on the way out is not lost.
pub struct Telemetry {
    log: Arc<Queue>,
    metrics: Arc<Metrics>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

/// The log works from here on, even after an error about an exporter.
pub fn start(settings: &TelemetrySettings, metrics: Arc<Metrics>) -> Result<Telemetry, StartError> {
    super::secrets::set_up(settings.masks_credentials, &settings.refusal_log.salt);
    let log = Queue::spawn(io::stderr()).map_err(StartError::LogThread)?;
    let telemetry = Telemetry { log, metrics, tasks: TaskTracker::new(), stop: CancellationToken::new() };
    telemetry.subscribe(settings)?;
    telemetry.start_exporters(settings)?;
    telemetry.every(COLLECT_REFUSALS_EVERY, |metrics| metrics.refusals.collect(Instant::now()));
    telemetry.every(settings.refusal_log.interval, |metrics| metrics.refusals.write_log(Instant::now()));
    Ok(telemetry)
}

impl Telemetry {
    fn subscribe(&self, settings: &TelemetrySettings) -> Result<(), StartError> {
        let spans = settings.traces.as_ref().map(|traces| {
            let provider = traces::provider(&traces.collector, &settings.resource, self.metrics.clone())?;
            let layer = traces::layer(&provider);
            traces::start_sampling(traces.sampling);
            let stop = self.stop.clone();
            self.tasks.spawn(async move {
                stop.cancelled().await;
                let _ =
                    tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_TIMEOUT)).await;
            });
            Ok(layer)
        });
        let (spans, result) = match spans.transpose() {
            Ok(spans) => (spans, Ok(())),
            Err(failure) => (None, Err(StartError::Otlp(failure))),
        };
        let logs = Logs::new(
            settings.log_level,
            settings.log_format,
            spans.is_some(),
            self.log.clone(),
            self.metrics.clone(),
        );
        // A program that embeds the library may have a subscriber already, which then gets the events.
        let _ =
            tracing::subscriber::set_global_default(tracing_subscriber::registry().with(spans).with(logs));
        result
    }

    fn start_exporters(&self, settings: &TelemetrySettings) -> Result<(), StartError> {
        if let Some(otlp) = &settings.otlp_metrics {
            let client = MetricsClient::new(&otlp.collector).map_err(StartError::Otlp)?;
            let exporter = OtlpMetrics::new(client, &settings.resource, self.metrics.clone());
            let mut ticks = self.ticks(otlp.interval);
            self.tasks.spawn(async move {
                while ticks.next().await {
                    exporter.export().await;
                }
            });
        }
        let statsd = settings.statsd.as_ref().map(|statsd| Statsd::new(statsd, self.metrics.clone()));
        let mut ticks = self.ticks(settings.flush_interval);
        let metrics = self.metrics.clone();
        self.tasks.spawn(async move {
            while ticks.next().await {
                if let Some(statsd) = &statsd {
                    statsd.flush().await;
                }
                // The sweep comes after the flush, so that the last counts of a removed rule are sent.
                off_thread(&metrics, |metrics| metrics.series.sweep(Instant::now())).await;
            }
        });
        Ok(())
    }

    fn ticks(&self, period: Duration) -> Ticks {
        Ticks { period, last: Instant::now(), stop: self.stop.clone(), ended: false }
    }

    fn every(&self, period: Duration, work: fn(&Metrics)) {
        let mut ticks = self.ticks(period);
        let metrics = self.metrics.clone();
        self.tasks.spawn(async move {
            while ticks.next().await && !ticks.ended {
                off_thread(&metrics, work).await;
            }
        });
    }

    /// Sends and writes what is pending, within a few seconds, and ends the exporters.
    pub async fn flush(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.metrics.refusals.collect(Instant::now());
        self.metrics.refusals.write_log(Instant::now());
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, self.tasks.wait()).await;
        self.log.close();
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        self.log.close();
    }
}

/// Work that grows with the rules or the clients must not hold up the health check.
async fn off_thread(metrics: &Arc<Metrics>, work: fn(&Metrics)) {
    let metrics = metrics.clone();
    let _ = tokio::task::spawn_blocking(move || work(&metrics)).await;
}

/// A tick each period, and a last one when the process ends.
struct Ticks {
    period: Duration,
    last: Instant,
    stop: CancellationToken,
    ended: bool,
}

impl Ticks {
    async fn next(&mut self) -> bool {
        if self.ended {
            return false;
        }
        let wait = tokio::time::sleep(self.period.saturating_sub(self.last.elapsed()));
        self.ended = self.stop.run_until_cancelled(wait).await.is_none();
        self.last = Instant::now();
        true
    }
}
