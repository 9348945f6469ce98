//! One event, as a webhook's payload and as a log line.

use std::sync::Arc;

use serde_json::{Value, json};

use super::backlog::Waiting;
use crate::algorithm::Micros;
use crate::clock::rfc3339;
use crate::rules::descriptor;
use crate::telemetry::Metrics;
use crate::telemetry::refusals::SpelledOut;

#[derive(Clone, Debug)]
pub struct Event {
    pub kind: Kind,
    /// When it happened, on the store's clock.
    time: Micros,
    domain: String,
    /// The descriptor with its values in clear, for the webhook.
    descriptor: String,
    /// The descriptor as the refusal log shows it, which hides its values by default.
    logged_descriptor: String,
    limit: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// More than the share `warn_at` of the limit is used.
    Warning { warn_at: f64, level: Level },
    /// A metered limit has no room for another request.
    Spent(Level),
    /// The client's credits do not cover another request.
    CreditsSpent { balance: i64 },
    /// The window has its first overage. The level is that of the allowance.
    OverageBegan(Level),
    /// The descriptor is refused until `until`. `breach` counts from one.
    Penalty { until: Micros, breach: u64 },
}

/// How full a bucket was.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Level {
    pub used: u64,
    pub size: u64,
    /// When the bucket is fresh again: for a fixed window, its end.
    pub resets_at: Micros,
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Warning { .. } => "limit.warning",
            Self::Spent(_) => "limit.spent",
            Self::CreditsSpent { .. } => "credits.spent",
            Self::OverageBegan(_) => "overage.began",
            Self::Penalty { .. } => "penalty.earned",
        }
    }
}

impl Event {
    /// `entries` are the keys and values that identify the bucket. The event keeps no part of the request's buffer.
    pub fn new<'a>(
        kind: Kind,
        time: Micros,
        domain: &str,
        entries: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone,
        spelled_out: SpelledOut,
        limit: Option<Arc<str>>,
        metrics: &Metrics,
    ) -> Self {
        Self {
            kind,
            time,
            domain: domain.to_owned(),
            descriptor: descriptor::write_bounded(entries.clone()),
            logged_descriptor: metrics.refusals.describe(entries, spelled_out),
            limit,
        }
    }

    pub fn payload(&self) -> Value {
        let of_level = |Level { used, size, resets_at }| json!({ "used": used, "size": size, "resets_at": rfc3339(resets_at) });
        let mut data = match self.kind {
            Kind::Warning { level, .. } | Kind::Spent(level) | Kind::OverageBegan(level) => of_level(level),
            Kind::CreditsSpent { balance } => json!({ "balance": balance }),
            Kind::Penalty { until, breach } => json!({ "until": rfc3339(until), "breach": breach }),
        };
        if let Kind::Warning { warn_at, .. } = self.kind {
            data["warn_at"] = json!(warn_at);
        }
        data["domain"] = json!(self.domain);
        data["descriptor"] = json!(self.descriptor);
        data["limit"] = json!(self.limit.as_deref());
        json!({ "type": self.kind.name(), "timestamp": rfc3339(self.time), "data": data })
    }

    pub(super) fn waiting(&self, id: String) -> Waiting {
        let body = Self { descriptor: descriptor::masked_text(&self.descriptor), ..self.clone() }
            .payload()
            .to_string();
        Waiting { domain: self.domain.clone(), id, body, attempts: 0, node: None, due_at: 0 }
    }

    pub(super) fn log(&self, id: &str) {
        let (event, domain, limit) = (self.kind.name(), &self.domain, self.limit.as_deref());
        let descriptor = &self.logged_descriptor;
        match self.kind {
            Kind::Warning { level: Level { used, size, .. }, warn_at } => {
                tracing::warn!(
                    event,
                    id,
                    domain,
                    limit,
                    descriptor,
                    used,
                    size,
                    warn_at,
                    "a client has passed warn_at"
                );
            }
            Kind::Spent(Level { used, size, .. }) => {
                tracing::warn!(
                    event,
                    id,
                    domain,
                    limit,
                    descriptor,
                    used,
                    size,
                    "a client has spent a metered limit"
                );
            }
            Kind::CreditsSpent { balance } => {
                tracing::warn!(
                    event,
                    id,
                    domain,
                    limit,
                    descriptor,
                    balance,
                    "a client has spent its credits"
                );
            }
            Kind::OverageBegan(Level { size, .. }) => {
                tracing::warn!(event, id, domain, limit, descriptor, size, "a client has gone into overage");
            }
            Kind::Penalty { until, breach } => {
                let until = rfc3339(until);
                tracing::warn!(
                    event,
                    id,
                    domain,
                    limit,
                    descriptor,
                    until,
                    breach,
                    "a client has earned a penalty"
                );
            }
        }
    }
}
