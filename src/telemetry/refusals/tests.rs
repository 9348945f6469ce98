use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::*;
use crate::telemetry::Metrics;
use crate::telemetry::settings::{RefusalLogMode, TelemetrySettings};

fn metrics(mode: RefusalLogMode, lines: usize) -> Arc<Metrics> {
    let refusal_log = RefusalLogSettings { mode, lines, ..Default::default() };
    Metrics::new(&TelemetrySettings { refusal_log, ..Default::default() })
}

fn refuse(metrics: &Metrics, rule: &str, value: impl Into<Bytes>, shadow: bool, times: usize) {
    let (counters, value) = (metrics.rule("d", &[(rule.as_bytes(), None)]), value.into());
    for _ in 0..times {
        let entries = [(&b"user"[..], &value[..])].into_iter().collect();
        metrics.refusals.record(&Refusal {
            rule: counters.rule(),
            limit: None,
            spelled_out: SpelledOut::default(),
            entries,
            shadow,
        });
    }
}

fn lines(metrics: &Metrics, now: Instant) -> Vec<(String, u64)> {
    metrics.refusals.collect(now);
    let lines = metrics.refusals.log.lock().take_lines(now);
    lines.into_iter().map(|line| (line.descriptor.unwrap_or_default(), line.count)).collect()
}

#[test]
fn a_digest_is_that_of_the_whole_value() {
    let metrics = metrics(RefusalLogMode::Digests, 10);
    refuse(&metrics, "r", "k".repeat(300), false, 2);
    assert_eq!(
        lines(&metrics, Instant::now()),
        [(format!("user={}", crate::telemetry::secrets::digest(&[b'k'; 300])), 2)]
    );
}

#[test]
fn a_flooder_takes_one_line_and_every_quiet_client_gets_its_turn() {
    let (metrics, start) = (metrics(RefusalLogMode::Values, 10), Instant::now());
    (0..40).for_each(|user| refuse(&metrics, "r", format!("quiet{user}"), true, 1));
    let mut named = BTreeSet::new();
    for interval in 0..10 {
        refuse(&metrics, "r", "flooder", true, 5000);
        (0..10).for_each(|user| refuse(&metrics, "r", format!("busy{user}"), true, 50));
        let lines = lines(&metrics, start + Duration::from_secs(interval));
        assert_eq!((lines.len(), &lines[0]), (10, &("user=flooder".to_owned(), 5000)));
        named.extend(lines.into_iter().filter(|(descriptor, _)| descriptor.contains("quiet")));
    }
    assert_eq!(named.len(), 40);
    assert_eq!(metrics.refusals.unattributed.get(), 0);
}

#[test]
fn a_flood_of_distinct_values_is_bounded_counted_and_spares_other_rules() {
    let (metrics, now) = (metrics(RefusalLogMode::Values, 10_000), Instant::now());
    for round in 0..10 {
        (0..inbox::MAX_CLIENTS + 100)
            .for_each(|user| refuse(&metrics, "flood", format!("{round}.{user}"), false, 1));
        metrics.refusals.collect(now);
    }
    refuse(&metrics, "calm", "alice", false, 1);
    let lines = lines(&metrics, now);
    let total = 10 * (inbox::MAX_CLIENTS as u64 + 100) + 1;
    assert!(lines.len() < log::MAX_WAITING / 2 && lines[..2].contains(&("user=alice".to_owned(), 1)));
    assert_eq!(lines.iter().map(|(_, count)| count).sum::<u64>(), total);
    assert!(lines.contains(&(String::new(), metrics.refusals.unattributed.get())));
}

#[test]
fn one_rules_flood_leaves_room_in_the_inbox_for_another() {
    let metrics = metrics(RefusalLogMode::Values, 10);
    (0..2 * inbox::MAX_CLIENTS).for_each(|user| refuse(&metrics, "flood", user.to_string(), false, 1));
    refuse(&metrics, "calm", "alice", true, 1);
    assert!(lines(&metrics, Instant::now()).contains(&("user=alice".to_owned(), 1)));
}

#[test]
fn the_requests_buffer_is_let_go() {
    let (metrics, buffer) = (Metrics::default(), Bytes::from(vec![b'x'; 1000]));
    refuse(&metrics, "r", buffer.slice(..10), false, 1);
    assert!(buffer.is_unique());
}

#[test]
fn a_detailed_rule_is_named_without_the_requests_values() {
    let metrics = Metrics::default();
    let counters = metrics.detailed("d", &[(b"api_key", Some(b"secret"))]);
    metrics.refusals.record(&Refusal {
        rule: counters.rule(),
        limit: None,
        spelled_out: SpelledOut::default(),
        entries: Default::default(),
        shadow: false,
    });
    metrics.refusals.collect(Instant::now());
    assert_eq!(&*metrics.refusals.top()[0].rule, "d.api_key");
}

#[test]
fn the_top_list_ranks_keeps_shadow_apart_and_fades() {
    let (metrics, start) = (metrics(RefusalLogMode::Off, 10), Instant::now());
    let at = |second| start + Duration::from_secs(second);
    for second in 0..40 {
        refuse(&metrics, "r", "flooder", false, 100);
        refuse(&metrics, "r", "watched", true, 1);
        (0..100).for_each(|user| refuse(&metrics, "r", format!("{second}.{user}"), false, 1));
        metrics.refusals.collect(at(second));
    }
    let top = |second| metrics.refusals.top.lock().snapshot(at(second));
    let [real, shadow] = &top(39)[..] else { panic!("{:?}", top(39)) };
    let flooder = &real.clients[0];
    assert_eq!(
        (real.clients.len(), &flooder.entries[0].value[..], flooder.count),
        (10, &b"flooder"[..], 4000)
    );
    assert!((90.0..110.0).contains(&flooder.rate), "{flooder:?}");
    assert_eq!((shadow.shadow, &shadow.clients[0].entries[0].value[..]), (true, &b"watched"[..]));

    let later = &top(69)[0].clients[0];
    assert!(later.rate < 2.0 && later.idle == Duration::from_secs(30), "{later:?}");
    assert_eq!(lines(&metrics, at(150)), []);
    assert!(top(150).is_empty());
}
