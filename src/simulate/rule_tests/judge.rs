//! Compares an outcome with what a call expects, and puts it in words.

use std::time::Duration;

use super::model::{CallSpec, Verdict};
use crate::algorithm::Micros;
use crate::limiter::{self, AppliedLimit, Outcome, Request};
use crate::overrides::Tables;
use crate::rules::{Entry, RuleSet, Word, descriptor, limit_named_by};

const MAX_UNMET_SHOWN: usize = 10;

pub struct Difference {
    pub expected: String,
    pub got: String,
}

pub fn each_repetition(expected: &CallSpec, outcome: &Outcome) -> Option<Difference> {
    let got = verdict(outcome);
    let is_as_expected = match expected.expect {
        Some(Verdict::Admitted) => outcome.admitted,
        Some(verdict) => verdict == got,
        None => true,
    };
    let should_name = got == Verdict::Refused || expected.expect == Some(Verdict::WouldRefuse);
    let is_by_other = |name: &String| !without_room(outcome).any(|applied| is_named(applied, name));
    if is_as_expected && !(should_name && expected.by.as_ref().is_some_and(is_by_other)) {
        return None;
    }
    let by = |names: String| if names.is_empty() { names } else { format!(" by {names}") };
    let verdict = expected.expect.map_or("each refusal", Verdict::word);
    Some(Difference {
        expected: format!("{verdict}{}", by(expected.by.clone().unwrap_or_default())),
        got: format!(
            "{}{}",
            got.word(),
            by(without_room(outcome).map(name).collect::<Vec<_>>().join(" and "))
        ),
    })
}

/// `admitted` counts the call's repetitions that were.
pub fn last_repetition(expected: &CallSpec, outcome: &Outcome, admitted: u64) -> Option<Difference> {
    let differs = |expected: String, got: String| Some(Difference { expected, got });
    if let Some(count) = expected.admitted.filter(|count| *count != admitted) {
        return differs(format!("{count} admitted"), admitted.to_string());
    }
    for (name, amount) in &expected.left {
        let is_meant = |applied: &&AppliedLimit| {
            name.as_ref().map_or(!applied.is_shadow(), |name| is_named(applied, name))
        };
        let least = outcome.limits.iter().filter(is_meant).filter_map(left).min();
        if least != Some(*amount) {
            let of = name.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
            let got = least.map_or("a call that meets no such limit".to_owned(), |least| least.to_string());
            return differs(format!("{amount} left{of}"), got);
        }
    }
    let time = |time: Micros| duration(Duration::from_micros(time));
    // Times are compared as they are shown, so that the figure in a failure can be copied into the test.
    if let Some(wait) = expected.retry_after.map(time) {
        let got = match outcome.refused_by() {
            Some((_, applied)) => applied.retry_in().map_or("a cost that never fits".to_owned(), time),
            None => verdict(outcome).word().to_owned(),
        };
        if got != wait {
            return differs(format!("a retry after {wait}"), got);
        }
    }
    let got = if outcome.admitted { time(outcome.delay) } else { Verdict::Refused.word().to_owned() };
    expected
        .waits
        .map(time)
        .filter(|wait| *wait != got)
        .and_then(|wait| differs(format!("a wait of {wait}"), got))
}

fn verdict(outcome: &Outcome) -> Verdict {
    if !outcome.admitted {
        Verdict::Refused
    } else if outcome.descriptors.iter().all(|resolved| resolved.resolution.is_unmatched()) {
        Verdict::Unmatched
    } else if without_room(outcome).next().is_some() {
        Verdict::WouldRefuse
    } else {
        Verdict::Admitted
    }
}

/// The limits that refused or, of an admitted request, the shadow limits that would have.
fn without_room(outcome: &Outcome) -> impl Iterator<Item = &AppliedLimit> {
    outcome.limits.iter().filter(|applied| !applied.fits() && applied.is_shadow() == outcome.admitted)
}

fn is_named(applied: &AppliedLimit, name: &str) -> bool {
    applied.limit.name.as_deref() == Some(name)
}

fn name(applied: &AppliedLimit) -> String {
    applied.limit.name.as_deref().map_or_else(|| applied.limit.describe(), str::to_owned)
}

fn left(applied: &AppliedLimit) -> Option<u64> {
    applied.outcome.status().map(|status| status.remaining())
}

/// Lines that give each descriptor's rule, and what is left of its limits.
pub fn state(rules: &RuleSet, domain: &str, request: &Request, outcome: &Outcome) -> Vec<String> {
    let mut lines = Vec::new();
    lines.extend(
        outcome.is_oversized.then(|| "it has more descriptors or entries than Weir takes".to_owned()),
    );
    for (sent, resolved) in request.descriptors.iter().zip(&outcome.descriptors) {
        let Some(rule) = resolved.resolution.rule() else {
            lines.extend(resolved.is_unmatched().then(|| why_unmatched(rules, domain, &sent.entries)));
            continue;
        };
        let unlimited = if resolved.resolution.is_unlimited() { ", which is unlimited" } else { "" };
        lines.push(format!("{} meets the rule at {}{unlimited}", shown(&sent.entries), rule.location));
        lines.extend(outcome.limits_of(resolved).iter().map(|applied| format!("  {}", limit_state(applied))));
    }
    let sent = request.descriptors.iter().filter(|it| limit_named_by(&it.entries).is_none());
    let sent = Vec::from_iter(sent.map(|it| it.entries.clone()));
    let limits =
        rules.domain(domain.as_bytes()).map(|domain| domain.limits.explain(&sent)).unwrap_or_default();
    let unmet = limits.into_iter().filter(|limit| limit.descriptor.is_none()).take(MAX_UNMET_SHOWN);
    lines.extend(unmet.map(|limit| format!("{} does not apply: {}", limit.name, limit.reasons.join("; "))));
    lines
}

fn limit_state(applied: &AppliedLimit) -> String {
    let limit = &*applied.limit;
    let parts = [
        Some(limit.describe()),
        left(applied)
            .filter(|_| !limit.unlimited)
            .map(|left| format!("{left} of {} left", applied.check.params.size)),
        (applied.check.cost != 1).then(|| format!("a cost of {}", applied.check.cost)),
        (!applied.fits()).then(|| match applied.retry_in() {
            Some(wait) => format!("no room for {}", duration(Duration::from_micros(wait))),
            None => "which can never fit".to_owned(),
        }),
        applied.is_shadow().then(|| "not enforced".to_owned()),
    ];
    let name = limit.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    name + &parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

pub fn why_unmatched(rules: &RuleSet, domain: &str, entries: &[Entry]) -> String {
    let miss = limiter::explain(rules, &Tables::default(), domain, entries).miss;
    format!("{} meets no rule: {}", shown(entries), miss.map(|miss| miss.reason).unwrap_or_default())
}

fn shown(entries: &[Entry]) -> String {
    descriptor::visible(&descriptor::write(entries))
}

/// Such as `200ms`, `1.5s` or `23h59m30s`, rounded up to a millisecond. A file of tests can say it the same way.
pub fn duration(time: Duration) -> String {
    let millis = time.as_micros().div_ceil(1000);
    let (hours, minutes, seconds) =
        (millis / 3_600_000, millis / 60_000 % 60, (millis % 60_000) as f64 / 1000.0);
    match millis {
        0 => "0s".to_owned(),
        1..1000 => format!("{millis}ms"),
        _ => [(hours as f64, "h"), (minutes as f64, "m"), (seconds, "s")]
            .iter()
            .filter(|(count, _)| *count > 0.0)
            .map(|(count, unit)| format!("{count}{unit}"))
            .collect(),
    }
}
