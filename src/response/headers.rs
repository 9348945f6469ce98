//! The headers that tell a caller where it stands.

use super::settings::HeaderNames;
use crate::algorithm::{Micros, SECOND};
use crate::limiter::{AppliedLimit, DescriptorStatus, Outcome, Request};
use crate::rules::{HeaderStyle, Limit};

pub struct Header {
    pub name: String,
    pub value: String,
}

impl Header {
    pub(super) fn new(name: impl Into<String>, value: impl ToString) -> Self {
        Self { name: name.into(), value: value.to_string() }
    }
}

/// The headers that a domain's `response.headers` asks for.
pub fn in_style(style: HeaderStyle, outcome: &Outcome) -> Vec<Header> {
    match (style, binding_limit(outcome)) {
        (_, None) => Vec::new(),
        (HeaderStyle::RateLimit, Some(binding)) => limit_remaining_reset(HeaderNames::default(), binding),
        (HeaderStyle::Ietf, Some(binding)) => ietf(outcome, binding),
    }
}

/// The three headers for the limit that envoyproxy/ratelimit would choose: that of the last enforced status
/// which refuses, else that of the first status with the least left.
pub fn compatible(names: &HeaderNames, request: &Request, outcome: &Outcome) -> Vec<Header> {
    let shown = outcome.statuses(request).filter_map(|status| match status {
        DescriptorStatus::Limited(applied) => Some(applied),
        DescriptorStatus::Unknown | DescriptorStatus::Unlimited | DescriptorStatus::Blocked => None,
    });
    let refusing = shown.clone().rfind(|applied| applied.refuses() && applied.is_enforced());
    let chosen = refusing.or_else(|| shown.min_by_key(|applied| applied.remaining()));
    chosen.map_or_else(Vec::new, |applied| limit_remaining_reset(names.clone(), applied))
}

/// `None` if no wait would help. Up to `jitter` is added at random.
pub fn retry_after(wait: Option<Micros>, jitter: Micros) -> Option<Header> {
    let wait = wait?.saturating_add(fastrand::u64(0..=jitter));
    Some(Header::new("Retry-After", wait.div_ceil(SECOND).max(1)))
}

/// A warning about the fullest of the limits that are past their `warn_at`.
pub fn warning(outcome: &Outcome) -> Option<Header> {
    let past_threshold = outcome.limits.iter().filter(|applied| !applied.is_shadow()).filter_map(|applied| {
        let threshold = applied.limit.warn_at?;
        let status = applied.outcome.status().filter(|status| status.fits)?;
        let share_used = status.used as f64 / status.size as f64;
        (share_used > threshold).then_some((status.used * 100 / status.size.max(1), applied))
    });
    let (percent, applied) = past_threshold.max_by_key(|(percent, _)| *percent)?;
    let text = format!("{percent}% of the limit of {} is used", applied.limit.describe());
    Some(Header::new("RateLimit-Warning", text))
}

/// The limit that refused, or else the one that will do so first. Callers are not told of shadow
/// rules, nor of a spent quota while another serves them.
fn binding_limit(outcome: &Outcome) -> Option<&AppliedLimit> {
    if outcome.within_limits {
        AppliedLimit::tightest(outcome.limits.iter().filter(|applied| is_shown(applied) && applied.fits()))
    } else {
        outcome.refused_by().map(|(_, applied)| applied)
    }
}

/// Whether callers are told of the limit. One that their plan has lifted has no numbers worth showing.
fn is_shown(applied: &AppliedLimit) -> bool {
    !applied.is_shadow() && !applied.limit.unlimited
}

fn limit_remaining_reset(names: HeaderNames, applied: &AppliedLimit) -> Vec<Header> {
    vec![
        Header::new(names.limit, applied.limit.params.rate),
        Header::new(names.remaining, applied.remaining()),
        Header::new(names.reset, applied.reset_seconds()),
    ]
}

/// The fields of draft-ietf-httpapi-ratelimit-headers-10: every policy that applies, and where the
/// caller stands with the one that binds.
fn ietf(outcome: &Outcome, binding: &AppliedLimit) -> Vec<Header> {
    let mut policies = Vec::new();
    for AppliedLimit { limit, .. } in outcome.limits.iter().filter(|applied| is_shown(applied)) {
        let extent = match (limit.period, &limit.counts) {
            (Some(period), None) => format!("w={}", period.length() / SECOND),
            (Some(period), Some(counts)) => format!("qu=\"{counts}\";w={}", period.length() / SECOND),
            (None, _) => "qu=\"concurrent-requests\"".to_owned(),
        };
        let policy = format!("{};q={};{extent}", policy_name(limit), limit.params.rate);
        if !policies.contains(&policy) {
            policies.push(policy);
        }
    }
    let standing =
        format!("{};r={};t={}", policy_name(&binding.limit), binding.remaining(), binding.more_in_seconds());
    vec![Header::new("RateLimit-Policy", policies.join(", ")), Header::new("RateLimit", standing)]
}

/// The limit's name as a structured-field string, which holds printable ASCII only.
fn policy_name(limit: &Limit) -> String {
    let Some(name) = &limit.name else {
        let counts = limit.counts.as_ref().map(|counts| format!("-{counts}")).unwrap_or_default();
        return match limit.period {
            Some(period) => format!("\"{}{counts}-per-{}s\"", limit.params.rate, period.length() / SECOND),
            None => format!("\"{}-in-flight\"", limit.params.rate),
        };
    };
    let printable = name.replace(|c| !matches!(c, ' '..='~'), "?");
    format!("\"{}\"", printable.replace('\\', "\\\\").replace('"', "\\\""))
}
