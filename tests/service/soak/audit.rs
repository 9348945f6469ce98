//! Holds every answer against what the algorithms and `docs/maintainers/internals.md` allow at its time.

use std::fmt::Display;
use std::ops::Range;

use super::NODES;
use super::faults::{Fault, Flood, Outage};
use super::flood::Verdicts;
use super::rules::{LEASE, LIMIT, Steady, steady_clients};
use super::traffic::{Call, Expectation};

/// Every run of up to this many admissions, about half a minute's, is held against its time span.
const LONGEST_RUN: usize = 120;
const MOST_CALLS_SHOWN: usize = 50;

#[derive(Default)]
pub struct Report {
    pub failures: usize,
}

impl Report {
    pub fn check(&mut self, passed: bool, line: impl Display) {
        self.failures += usize::from(!passed);
        println!("{:6} {line}", if passed { "ok" } else { "FAILED" });
    }

    pub fn steady_client(&mut self, client: &Steady, calls: &[Call], outages: &[Outage]) {
        let admitted = Vec::from_iter(calls.iter().copied().filter(|call| call.status == 200));
        let refused = calls.iter().filter(|call| call.status == 429).count();
        let others = calls.len() - admitted.len() - refused;
        let times = calls.iter().map(|call| call.sent);
        let seconds = times.clone().fold(f64::MIN, f64::max) - times.fold(f64::MAX, f64::min);
        let (name, served) = (&client.name, admitted.len() as f64 / seconds);
        let mut line = format!(
            "{name}: {} admitted ({served:.2} a second), {refused} refused, {others} other answers",
            admitted.len()
        );
        let excess = first_excess(client, admitted, outages);
        line.extend(excess.iter().map(|excess| format!("; {excess}")));
        // A limit that never binds, or that refuses everything, would prove nothing.
        let was_tested = refused > 0 && served > f64::from(LIMIT) / 2.0;
        self.check(excess.is_none() && others == 0 && was_tested, line);
    }

    pub fn flood(&mut self, fault: Fault, flood: &Flood) {
        let Flood { verdicts: Verdicts { admitted, refused, unanswered }, charged } = flood;
        let line = format!(
            "flood during {fault:?}: {admitted} admitted, {refused} refused, {unanswered} unanswered, {charged} charged"
        );
        self.check(is_served_and_fairly_charged(flood), line);
    }

    pub fn expectations(&mut self, name: &str, calls: &[Expectation], outages: &[Outage]) {
        let is_excused = |call: &Call| {
            let during = |outage: &Outage| overlap(&outage.whole, &(call.sent..call.answered)).is_some();
            call.status >= 500
                && outages.iter().any(|outage| outage.fault.lets_calls_fail() && during(outage))
        };
        let (excused, wrong): (Vec<&Expectation>, Vec<_>) = calls
            .iter()
            .filter(|(call, status)| call.status != *status)
            .partition(|(call, _)| is_excused(call));
        let (all, excused) = (calls.len(), excused.len());
        let mut line = format!("{name}: {all} calls, {excused} failed during a fault, {} wrong", wrong.len());
        for (call, status) in wrong.iter().take(MOST_CALLS_SHOWN) {
            line += &format!("\n{:9}expected {status} of {call:.3?}", "");
        }
        self.check(wrong.is_empty() && all > excused, line);
    }
}

/// A flood that is never refused was no strain, and one that is hardly admitted met a collapse.
fn is_served_and_fairly_charged(flood: &Flood) -> bool {
    let Verdicts { admitted, refused, unanswered } = flood.verdicts;
    let may_be_charged = i64::from(admitted)..=i64::from(admitted + unanswered);
    refused > 0 && admitted * 20 > refused + unanswered && may_be_charged.contains(&flood.charged)
}

fn overlap(one: &Range<f64>, other: &Range<f64>) -> Option<Range<f64>> {
    Some(one.start.max(other.start)..one.end.min(other.end)).filter(|both| both.start <= both.end)
}

fn first_excess(client: &Steady, mut admitted: Vec<Call>, outages: &[Outage]) -> Option<String> {
    admitted.sort_by(|one, other| one.sent.total_cmp(&other.sent));
    (0..admitted.len()).find_map(|first| {
        let mut span = admitted[first].sent..admitted[first].sent;
        let outages = &outages[outages.partition_point(|outage| outage.whole.end < span.start)..];
        (1..).zip(admitted[first..].iter().take(LONGEST_RUN)).find_map(|(count, call)| {
            span.end = span.end.max(call.answered);
            let most = allowance(client, &span, outages);
            (count > most).then(|| format!("{count} admitted where {most} may be, in {span:.3?}"))
        })
    })
}

/// The most that may be admitted within `span`.
fn allowance(client: &Steady, span: &Range<f64>, outages: &[Outage]) -> u32 {
    let mut by_redis = one_bucket(client.algorithm, span);
    let mut besides = if client.leases { LEASE * NODES as u32 } else { 0 };
    for outage in outages.iter().take_while(|outage| outage.whole.start <= span.end) {
        let Some(during) = overlap(&outage.whole, span) else { continue };
        if outage.total.as_ref().is_some_and(|total| total.start <= span.start && span.end <= total.end) {
            by_redis = 0;
        } else if outage.fault.empties_buckets() {
            by_redis += LIMIT + in_service(client.algorithm);
        }
        // The nodes' shares add up to one more bucket, which starts fresh.
        if client.policy == "local" && outage.fault.lets_calls_fail() {
            besides +=
                one_bucket(client.algorithm, &during) + in_service(client.algorithm) * (NODES as u32 - 1);
        }
    }
    by_redis + besides
}

/// For a window of one second.
fn one_bucket(algorithm: &str, span: &Range<f64>) -> u32 {
    let seconds = span.end - span.start;
    match algorithm {
        "fixed_window" | "sliding_window" => LIMIT * (1 + (span.end.floor() - span.start.floor()) as u32),
        "sliding_log" | "concurrency" => LIMIT * (1 + seconds as u32),
        _ => LIMIT + in_service(algorithm) + (seconds * f64::from(LIMIT)) as u32,
    }
}

/// The turn that a leaky bucket is serving does not count against its burst.
fn in_service(algorithm: &str) -> u32 {
    (algorithm == "leaky_bucket").into()
}

#[test]
fn the_audit_allows_no_charge_for_a_refused_call() {
    let passes = |admitted, refused, charged| {
        is_served_and_fairly_charged(&Flood {
            verdicts: Verdicts { admitted, refused, unanswered: 2 },
            charged,
        })
    };
    assert_eq!([99, 100, 102, 103].map(|charged| passes(100, 500, charged)), [false, true, true, false]);
    assert!(!passes(100, 0, 100));
    assert!(!passes(10, 500, 10));
}

#[test]
fn the_audit_allows_a_fault_its_due_and_not_one_request_more() {
    let outage = |fault, total| [Outage { fault, whole: 10.0..20.0, total, flood: None }];
    let freeze = outage(Fault::Freeze, Some(11.0..16.0));
    for (name, time, outages, most) in [
        ("fixed_window-deny", 5.5, &freeze, LIMIT),
        ("fixed_window-deny", 12.5, &freeze, 0),
        ("sliding_log-local", 12.5, &freeze, LIMIT),
        ("sliding_log-local", 17.5, &freeze, 2 * LIMIT),
        ("sliding_log-local", 21.5, &freeze, LIMIT),
        ("token_bucket-deny", 12.5, &outage(Fault::FlushedData, None), 2 * LIMIT),
        ("token_bucket-local", 12.5, &outage(Fault::FlushedScripts, None), LIMIT),
    ] {
        let client = steady_clients().into_iter().find(|client| client.name == name).unwrap();
        let calls = |count| vec![Call { sent: time, answered: time + 0.01, status: 200 }; count as usize];
        assert_eq!(first_excess(&client, calls(most), outages), None, "{name} at {time}");
        assert!(first_excess(&client, calls(most + 1), outages).is_some(), "{name} at {time}");
    }
}
