//! At the debug level, a line for each call: what was sent, and the rule that it met or why it met none.
//!
//! Deployments commonly run at that level under full traffic, so the lines are bounded in rate before any
//! of their text is made.

use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::outcome::{Outcome, RequestError};
use super::request::{Descriptor, Request};
use crate::telemetry::{Metrics, printable};
use crate::throttle::Throttle;

const LINES_PER_SECOND: u64 = 100;
const MAX_DESCRIPTORS_SHOWN: usize = 16;
const MAX_DOMAIN_BYTES: usize = 128;

pub struct CallLog {
    matched: Throttle,
    /// Calls that miss a rule have a bound of their own, so that ordinary traffic does not hide them.
    others: Throttle,
}

impl Default for CallLog {
    fn default() -> Self {
        let throttle = || Throttle::new(LINES_PER_SECOND, Duration::from_secs(1));
        Self { matched: throttle(), others: throttle() }
    }
}

impl CallLog {
    #[inline]
    pub fn record(&self, metrics: &Metrics, request: &Request, result: &Result<Outcome, RequestError>) {
        if LevelFilter::current() >= LevelFilter::DEBUG {
            self.write(metrics, request, result);
        }
    }

    #[cold]
    fn write(&self, metrics: &Metrics, request: &Request, result: &Result<Outcome, RequestError>) {
        let outcome = result.as_ref().ok();
        let all_matched = outcome.is_some_and(|outcome| {
            outcome.domain().is_some() && !outcome.descriptors.iter().any(|it| it.is_unmatched())
        });
        let throttle = if all_matched { &self.matched } else { &self.others };
        let Some(skipped) = throttle.take() else { return };

        let shown = request.descriptors.iter().take(MAX_DESCRIPTORS_SHOWN).enumerate();
        let describe = |(index, descriptor): (usize, &Descriptor)| {
            let entries = descriptor.entries.iter().map(|entry| (&entry.key[..], &entry.value[..]));
            let resolution =
                outcome.and_then(|outcome| outcome.descriptors.get(index)).map(|it| &it.resolution);
            let spelled_out =
                resolution.map(|it| it.spelled_out_among_all(&descriptor.entries)).unwrap_or_default();
            let entries = metrics.refusals.describe(entries, spelled_out);
            match outcome {
                Some(outcome) => format!("{entries} -> {}", what_applied(outcome, index, descriptor)),
                None => entries,
            }
        };
        tracing::debug!(
            domain = printable(&request.domain, MAX_DOMAIN_BYTES),
            verdict = outcome.map_or("error", |outcome| if outcome.admitted { "OK" } else { "OVER_LIMIT" }),
            error = result.as_ref().err().map(ToString::to_string),
            descriptors = shown.map(describe).collect::<Vec<_>>().join("; "),
            skipped = (skipped > 0).then_some(skipped),
            "call"
        );
    }
}

/// What decided the descriptor at `index`, or why nothing did.
fn what_applied(outcome: &Outcome, index: usize, descriptor: &Descriptor) -> String {
    if let Some(blocked) = &outcome.blocked {
        return if blocked.descriptor == index { "blocked" } else { "not checked" }.to_owned();
    }
    let Some((domain, resolved)) = outcome.domain().zip(outcome.descriptors.get(index)) else {
        let cause = if outcome.is_oversized { "the call is too large" } else { "the domain is unknown" };
        return format!("no rule: {cause}");
    };
    let resolution = &resolved.resolution;
    let source = match resolution.rule() {
        _ if resolved.is_report() => {
            return format!("a report, for {} limits", outcome.limits_of(resolved).len());
        }
        _ if resolution.is_exempt => return "exempt".to_owned(),
        _ if resolution.is_unmatched() && !resolved.is_unmatched() => return "read by `limits`".to_owned(),
        _ if resolution.is_unmatched() => {
            return format!("no rule: {}", domain.mismatch(&descriptor.entries));
        }
        _ if resolution.is_overridden() => "override".to_owned(),
        Some(rule) => format!("rule {} at {}", rule.path(), rule.location),
        None => "limit from Envoy".to_owned(),
    };
    let limits = outcome.limits_of(resolved);
    let state = match limits.iter().find(|applied| !applied.fits()) {
        Some(spent) if spent.is_shadow() => format!("over {}, in shadow mode", spent.limit.describe()),
        Some(spent) => format!("over {}", spent.limit.describe()),
        None if resolution.is_unlimited() => "unlimited".to_owned(),
        None if limits.is_empty() => "replaced by another rule".to_owned(),
        None if limits.iter().all(|applied| applied.is_known()) => "within its limits".to_owned(),
        None => "not checked in the store".to_owned(),
    };
    format!("{source}: {state}")
}
