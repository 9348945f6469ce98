//! Delivers events to `WEIR_WEBHOOK_URL`. Each waits in a task of its own between its attempts, so one that the
//! receiver rejects holds up no other.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, StatusCode, Uri};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::backlog::{Backlog, Waiting};
use super::signature::Secrets;
use crate::algorithm::SECOND;
use crate::clock::Clock;
use crate::http_client::{HttpClient, HttpError, HttpLimits};
use crate::telemetry::Metrics;
use crate::tls::{ClientTls, SettingNames};

/// The most events that wait for an attempt. Further ones are dropped.
const MAX_PENDING: usize = 10_000;
const MAX_PARALLEL_ATTEMPTS: usize = 8;
const LIMITS: HttpLimits = HttpLimits {
    connect_timeout: Duration::from_secs(5),
    timeout: Duration::from_secs(15),
    // A reply's body is read only so that its connection can serve again.
    max_reply_bytes: 64 << 10,
    max_idle_connections: MAX_PARALLEL_ATTEMPTS,
};
const TLS_SETTINGS: SettingNames =
    SettingNames { authority: "SSL_CERT_FILE", server_name: "WEIR_WEBHOOK_URL" };
/// The seconds between an event's attempts, which add up to about a day.
const RETRY_DELAYS: [u64; 12] = [1, 2, 5, 30, 120, 300, 1800, 3600, 7200, 14_400, 28_800, 28_800];
/// The longest `Retry-After` that is obeyed.
const MAX_PAUSE: Duration = Duration::from_secs(3600);
const STORE_INTERVAL: Duration = Duration::from_millis(50);
/// Other nodes' events are looked at once in this many intervals.
const INTERVALS_BETWEEN_ADOPTIONS: u32 = 20;
const GIVE_UP_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct WebhookSettings {
    pub url: WebhookUrl,
    /// `None` if deliveries go unsigned.
    pub secrets: Option<Secrets>,
}

/// The receiver's address. Many receivers take their secret in the path or the query, so only the host is ever shown.
#[derive(Clone)]
pub struct WebhookUrl(Uri);

#[derive(Debug, thiserror::Error)]
#[error("expected a URL that begins with http:// or https://")]
pub struct InvalidUrl;

impl FromStr for WebhookUrl {
    type Err = InvalidUrl;

    fn from_str(text: &str) -> Result<Self, InvalidUrl> {
        let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.and_then(|url| url.as_str().parse().ok()).map(Self).ok_or(InvalidUrl)
    }
}

impl fmt::Debug for WebhookUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.host().unwrap_or_default())
    }
}

#[derive(Debug, thiserror::Error)]
enum AttemptError {
    #[error("it answered {0}")]
    Rejected(StatusCode),
    #[error("{0}")]
    Unreachable(#[from] HttpError),
    #[error("{0}")]
    Malformed(#[from] http::Error),
}

pub struct Webhook {
    settings: WebhookSettings,
    client: HttpClient,
    backlog: Backlog,
    metrics: Arc<Metrics>,
    /// One task for each event that is not yet delivered or given up.
    deliveries: TaskTracker,
    attempts: Semaphore,
    is_failing: AtomicBool,
    stopping: CancellationToken,
}

impl Webhook {
    pub fn start(settings: WebhookSettings, backlog: Backlog, metrics: Arc<Metrics>) -> Arc<Self> {
        let tls =
            (settings.url.0.scheme_str() == Some("https")).then(|| ClientTls::trusting(None, TLS_SETTINGS));
        let webhook = Arc::new(Self {
            backlog,
            client: HttpClient::new(tls, LIMITS),
            settings,
            metrics,
            deliveries: TaskTracker::new(),
            attempts: Semaphore::new(MAX_PARALLEL_ATTEMPTS),
            is_failing: AtomicBool::new(false),
            stopping: CancellationToken::new(),
        });
        tokio::spawn(Arc::clone(&webhook).keep_backlog());
        webhook
    }

    /// Queues an event for delivery, or counts it as dropped. `body` is in clear, unlike the one that is stored.
    pub fn deliver(self: &Arc<Self>, event: Waiting, body: String) {
        if self.deliveries.len() >= MAX_PENDING {
            return self.metrics.dropped_events.webhook_full.inc();
        }
        self.backlog.schedule(&event, 0);
        self.spawn_delivery(event, body);
    }

    /// Gives each waiting event a last attempt until `deadline`, and leaves the rest to the next node. It returns how
    /// many the store could not keep.
    pub async fn finish(&self, deadline: Instant) -> usize {
        self.stopping.cancel();
        self.deliveries.close();
        let _ = timeout_at(deadline, self.deliveries.wait()).await;
        self.attempts.close();
        let _ = timeout(GIVE_UP_WITHIN, self.backlog.give_up()).await;
        self.backlog.unstored_count()
    }

    async fn keep_backlog(self: Arc<Self>) {
        self.backlog.start().await;
        for round in (0..INTERVALS_BETWEEN_ADOPTIONS).cycle().take_while(|_| !self.stopping.is_cancelled()) {
            // What the store does not take now is offered again in the next round.
            if self.backlog.store().await.is_ok() && round == 0 {
                for event in self.backlog.adopt(MAX_PENDING.saturating_sub(self.deliveries.len())).await {
                    self.spawn_delivery(event.clone(), event.body);
                }
            }
            sleep(STORE_INTERVAL).await;
        }
    }

    fn spawn_delivery(self: &Arc<Self>, event: Waiting, body: String) {
        self.metrics.events.webhook_pending.inc();
        let webhook = Arc::clone(self);
        self.deliveries.spawn(async move {
            webhook.try_until_delivered(event, &body).await;
            webhook.metrics.events.webhook_pending.dec();
        });
    }

    async fn try_until_delivered(&self, mut event: Waiting, body: &str) {
        loop {
            let is_last_chance = self.stopping.is_cancelled();
            let error = match self.attempt(&event, body).await {
                Some(Ok(())) => return self.backlog.remove(&event),
                Some(Err(error)) if !is_last_chance => error,
                _ => return,
            };
            let is_unwanted = matches!(error, AttemptError::Rejected(StatusCode::GONE));
            let Some(delay) = RETRY_DELAYS.get(event.attempts).filter(|_| !is_unwanted) else {
                self.backlog.remove(&event);
                return self.metrics.dropped_events.undelivered.inc();
            };
            let jittered = Duration::from_secs(*delay).mul_f32(0.9 + fastrand::f32() / 5.0);
            event.attempts += 1;
            self.backlog.schedule(&event, jittered.as_micros() as u64);
            self.stopping.run_until_cancelled(sleep(jittered)).await;
        }
    }

    /// Gives `None` if the event has become another node's to deliver.
    async fn attempt(&self, event: &Waiting, body: &str) -> Option<Result<(), AttemptError>> {
        let _permit = self.attempts.acquire().await.ok()?;
        self.stopping.run_until_cancelled(self.client.obey_retry_after(MAX_PAUSE)).await;
        if self.backlog.has_lost(event) {
            return None;
        }
        let result = self.post(&event.id, body).await;
        self.record(result.as_ref().err());
        Some(result)
    }

    /// Counts an attempt, and logs when the receiver begins to fail and when it recovers.
    fn record(&self, error: Option<&AttemptError>) {
        let counters = &self.metrics.events;
        if error.is_some() { &counters.webhook_failures } else { &counters.webhook_deliveries }.inc();
        let receiver = &self.settings.url;
        match (self.is_failing.swap(error.is_some(), Relaxed), error) {
            (false, Some(error)) => {
                tracing::warn!(?receiver, %error, "the webhook's receiver did not take an event")
            }
            (true, None) => tracing::warn!(?receiver, "the webhook's receiver takes events again"),
            _ => {}
        }
    }

    async fn post(&self, id: &str, body: &str) -> Result<(), AttemptError> {
        let timestamp = Clock::default().now() / SECOND;
        let mut request = Request::post(&self.settings.url.0)
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp);
        if let Some(secrets) = &self.settings.secrets {
            request = request.header("webhook-signature", secrets.sign(id, timestamp, body));
        }
        let status = self.client.send(request.body(Bytes::from(body.to_owned()))?).await?.status();
        if status.is_success() { Ok(()) } else { Err(AttemptError::Rejected(status)) }
    }
}
