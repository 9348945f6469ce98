//! What a simulation found, as JSON.

use serde_json::{Map, Value, json};

use super::compare::Comparison;
use super::report::Report;
use super::timeline::{Demand, PERCENTILES, Share, Timeline};
use crate::algorithm::{Micros, SECOND};

/// The clients with the highest peaks are listed, up to this many or as many as the suggested limit does not spare.
const MIN_CLIENTS_LISTED: usize = 100;

pub fn write(report: &Report) -> String {
    let limits: Vec<Value> = report.timelines.iter().map(|timeline| limit(timeline, report.spare)).collect();
    let mut all = json!({
        "requests": report.requests,
        "forwarded": report.totals.map(|totals| totals.forwarded),
        "refused": report.totals.map(|totals| totals.refused),
        "unmatched": report.totals.map(|totals| totals.unmatched),
        "limits": limits,
    });
    if let Some(logs) = &report.logs {
        let skip = |(reason, lines): (_, &super::logs::SkippedLines)| json!({ "reason": format!("{reason}"), "lines": lines.count, "first": lines.first });
        all["formats"] = json!(logs.samples);
        all["lines"] = json!(logs.lines);
        all["skipped"] = json!(logs.skipped_count());
        all["skipped_by_reason"] = logs.skipped.iter().map(skip).collect();
        all["logged_429"] = json!(logs.logged_429);
        all["notes"] = json!(logs.notes);
    }
    if let Some(Comparison { old, newly_refused, refused_more, refused_less }) = &report.comparison {
        all["compare"] = json!({
            "old": { "forwarded": old.forwarded, "refused": old.refused },
            "newly_refused": newly_refused,
            "refused_more": refused_more,
            "refused_less": refused_less,
        });
    }
    format!("{all:#}\n")
}

fn limit(timeline: &Timeline, spare: Option<Share>) -> Value {
    let mut limit = json!({
        "limit": timeline.label,
        "window_seconds": timeline.window.map(|window| window / SECOND),
        "forwarded": timeline.forwarded,
        "refused": timeline.refused,
        "most_in_a_window": timeline.most_in_a_window(),
        "longest_wait_seconds": seconds(timeline.longest_wait),
    });
    if let Some((spare, demand)) = spare.zip(Demand::of(timeline)) {
        limit["by_client"] = by_client(&demand, spare);
    }
    limit
}

fn by_client(demand: &Demand<'_>, spare: Share) -> Value {
    let peaks: Map<_, _> =
        PERCENTILES.iter().map(|(name, share)| (name.to_string(), json!(demand.sparing(*share)))).collect();
    let amount = demand.sparing(spare);
    let highest = demand.clients.iter().take(demand.above(amount).max(MIN_CLIENTS_LISTED)).map(|client| {
        json!({ "client": client.name, "peak": client.demand.most, "requests": client.requests, "refused": client.refused })
    });
    json!({
        "clients": demand.clients.len(),
        "peaks": peaks,
        "spare": { "share": spare.fraction(), "limit": amount, "clients_above": demand.above(amount) },
        "highest": highest.collect::<Value>(),
    })
}

fn seconds(time: Micros) -> f64 {
    time as f64 / SECOND as f64
}
