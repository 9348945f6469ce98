//! The headers that tell a caller where it stands.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::settings::{HeaderNames, STANDARD_NAMES};
use crate::algorithm::{Micros, SECOND};
use crate::limiter::{AppliedLimit, DescriptorStatus, Outcome, Request};
use crate::rules::{HeaderStyle, Limit};

pub struct Header<'a> {
    pub name: &'a str,
    pub value: Cow<'a, str>,
}

impl<'a> Header<'a> {
    pub(super) fn new(name: &'a str, value: impl Into<Cow<'a, str>>) -> Self {
        Self { name, value: value.into() }
    }
}

/// The headers that a domain's `response.headers` asks for. `binding` is the limit that refused, or will do so first.
pub fn in_style<'a>(style: HeaderStyle, outcome: &'a Outcome, binding: &AppliedLimit) -> Vec<Header<'a>> {
    match style {
        HeaderStyle::RateLimit => limit_remaining_reset(STANDARD_NAMES, binding),
        HeaderStyle::Ietf => ietf(outcome, binding),
    }
}

/// The three headers for the limit that envoyproxy/ratelimit would choose: that of the last enforced status
/// which refuses, else that of the first status with the least left.
pub fn compatible<'a>(names: &'a HeaderNames, request: &Request, outcome: &Outcome) -> Vec<Header<'a>> {
    let shown = outcome.statuses(request).filter_map(|status| match status {
        DescriptorStatus::Limited(applied) => Some(applied),
        DescriptorStatus::Unknown | DescriptorStatus::Unlimited | DescriptorStatus::Blocked => None,
    });
    let refusing = shown.clone().rfind(|applied| applied.refuses() && applied.is_enforced());
    let chosen = refusing.or_else(|| shown.min_by_key(|applied| applied.remaining()));
    chosen.map_or_else(Vec::new, |applied| {
        limit_remaining_reset([&names.limit, &names.remaining, &names.reset], applied)
    })
}

/// `None` if no wait would help. Up to `jitter` is added at random.
pub fn retry_after(wait: Option<Micros>, jitter: Micros) -> Option<Header<'static>> {
    let wait = wait?.saturating_add(fastrand::u64(0..=jitter));
    Some(Header::new("Retry-After", wait.div_ceil(SECOND).max(1).to_string()))
}

/// A warning about the fullest of the limits that are past their `warn_at`.
pub fn warning(outcome: &Outcome) -> Option<Header<'static>> {
    let past_threshold = outcome.limits.iter().filter(|applied| !applied.is_shadow()).filter_map(|applied| {
        let thresholds = applied.limit.warn_at.as_ref()?;
        let status = applied.outcome.status().filter(|status| status.fits)?;
        let (used, size) = status.funds.map_or((status.used, status.size), |it| (it.included, it.allowance));
        thresholds.passed(used, size).next().map(|_| (used * 100 / size, applied))
    });
    let (percent, applied) = past_threshold.max_by_key(|(percent, _)| *percent)?;
    let text = format!("{percent}% of the limit of {} is used", applied.limit.describe());
    Some(Header::new("RateLimit-Warning", text))
}

/// What is left of the client's credits. Of several balances, the lowest.
pub fn balance(outcome: &Outcome) -> Option<Header<'static>> {
    let with_credits = outcome.limits.iter().filter(|applied| applied.limit.credits && !applied.is_shadow());
    let balance = with_credits.filter_map(|applied| Some(applied.outcome.status()?.funds?.balance)).min()?;
    Some(Header::new("RateLimit-Balance", balance.to_string()))
}

/// The limit that will refuse first. Callers are not told of shadow rules, nor of a spent quota while another serves
/// them.
pub fn tightest_shown(outcome: &Outcome) -> Option<&AppliedLimit> {
    AppliedLimit::tightest(outcome.limits.iter().filter(|applied| is_shown(applied) && applied.fits()))
}

/// Whether callers are told of the limit. One that their plan has lifted has no numbers worth showing.
fn is_shown(applied: &AppliedLimit) -> bool {
    !applied.is_shadow() && !applied.limit.unlimited
}

fn limit_remaining_reset<'a>(names: [&'a str; 3], applied: &AppliedLimit) -> Vec<Header<'a>> {
    let values = [applied.limit.params.rate, applied.remaining(), applied.reset_seconds()];
    names.into_iter().zip(values).map(|(name, value)| Header::new(name, value.to_string())).collect()
}

/// The fields of draft-ietf-httpapi-ratelimit-headers-10: every policy that applies, and where the
/// caller stands with the one that binds.
fn ietf<'a>(outcome: &'a Outcome, binding: &AppliedLimit) -> Vec<Header<'a>> {
    let (mut items, mut policies) = (SmallVec::<[Cow<str>; 8]>::new(), String::with_capacity(128));
    for applied in outcome.limits.iter().filter(|applied| is_shown(applied)) {
        let [_, item] = policy(&applied.limit);
        let item = match window_seconds(applied) {
            Some(seconds) => Cow::Owned(format!("{item};w={seconds}")),
            None => Cow::Borrowed(&**item),
        };
        if !items.contains(&item) {
            policies.extend((!items.is_empty()).then_some(", "));
            policies.push_str(&item);
            items.push(item);
        }
    }
    let [name, _] = policy(&binding.limit);
    let mut standing = String::with_capacity(name.len() + 32);
    standing.push_str(name);
    for (key, number) in [(";r=", binding.remaining()), (";t=", binding.more_in_seconds())] {
        standing.push_str(key);
        standing.push_str(itoa::Buffer::new().format(number));
    }
    // A refusal adds two more.
    let mut headers = Vec::with_capacity(4);
    headers.push(Header::new("RateLimit-Policy", policies));
    headers.push(Header::new("RateLimit", standing));
    headers
}

/// The length of the present window of a calendar limit, which differs from month to month and when clocks change.
fn window_seconds(applied: &AppliedLimit) -> Option<u64> {
    applied.limit.calendar.as_ref()?;
    let params = &applied.check.params;
    let length = params.boundaries.map(|edges| {
        let now = applied.outcome.status().map_or(edges[1], |status| status.time);
        let window = edges.windows(2).find(|window| now < window[1]).unwrap_or(&edges[1..3]);
        window[1] - window[0]
    });
    Some(length.unwrap_or(params.window) / SECOND)
}

/// The limit's name as a policy, and its item in `RateLimit-Policy`. That of a calendar limit lacks the window.
fn policy(limit: &Limit) -> &[String; 2] {
    limit.texts.policy.get_or_init(|| {
        // The draft allows only its own units in `qu`, and asks that other parameters have the vendor's prefix.
        let unit = match (limit.period, limit.counts.as_deref()) {
            (None, _) => ";qu=\"concurrent-requests\"".to_owned(),
            (_, None | Some("requests")) => String::new(),
            (_, Some(counts)) => format!(";weir-unit=\"{counts}\""),
        };
        let window = limit.period.filter(|_| limit.calendar.is_none());
        let window = window.map(|period| format!(";w={}", period.length() / SECOND)).unwrap_or_default();
        let name = policy_name(limit);
        let item = format!("{name};q={}{unit}{window}", limit.params.rate);
        Box::new([name, item])
    })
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
