use std::time::Duration;

use super::statsd::Sent;
use super::{prometheus, statsd};
use crate::telemetry::Metrics;
use crate::telemetry::settings::{Dialect, Mogrifier, StatsdSettings};

fn statsd(dialect: Dialect) -> StatsdSettings {
    let tags = vec![("env".to_owned(), "prod".to_owned())];
    StatsdSettings { host: String::new(), port: 0, udp: true, dialect, tags }
}

fn having<'a>(text: &'a str, part: &str) -> Vec<&'a str> {
    text.lines().filter(|line| line.contains(part) && !line.starts_with('#')).collect()
}

#[test]
fn prometheus_sums_deep_levels_and_escapes_labels() {
    let metrics = Metrics::default();
    let _unhit = metrics.rule("d", &[(b"unhit", None)]);
    for deep in [b"x", b"y"] {
        metrics.detailed("d", &[(b"a", Some(b"\"\\\n")), (b"b", None), (deep, None)]).total_hits.add(2);
    }
    assert_eq!(
        having(&prometheus::render(&metrics, false).unwrap(), "total_hits"),
        [r#"ratelimit_service_rate_limit_total_hits{domain="d",key1="a_\"\\%0A",key2="b"} 4"#]
    );
}

#[test]
fn the_response_time_alone_can_be_in_milliseconds() {
    let metrics = Metrics::default();
    metrics.response_time.observe(Duration::from_millis(4));
    metrics.store_latency.observe(Duration::from_millis(4));
    for (milliseconds, below, above) in [(false, "0.0025", "0.005"), (true, "2.5", "5")] {
        let page = prometheus::render(&metrics, milliseconds).unwrap();
        let bucket = "ratelimit_service_response_time_seconds_bucket{grpc_method=\"ShouldRateLimit\",le=";
        assert!(page.contains(&format!("{bucket}\"{below}\"}} 0\n{bucket}\"{above}\"}} 1\n")), "{page}");
        assert!(page.contains("weir_store_latency_seconds_sum 0.004\n"), "{page}");
    }
}

#[test]
fn statsd_sends_only_what_is_new() {
    let (metrics, mut sent) = (Metrics::default(), Sent::default());
    let rule = metrics.rule("d", &[(b"k", None)]);
    let mut flush = || sent.advance(&metrics, &statsd(Dialect::Statsd));
    for amount in [5, 2] {
        rule.total_hits.add(amount);
        metrics.requests.add(amount);
        let expected = [
            format!("ratelimit_server.ShouldRateLimit.total_requests.__env=prod:{amount}|c"),
            format!("ratelimit.service.rate_limit.d.k.total_hits.__env=prod:{amount}|c"),
        ];
        assert_eq!(having(&flush(), "|c"), expected);
    }
    assert_eq!(having(&flush(), "|c"), [""; 0]);
}

#[test]
fn a_timer_is_a_bounded_sample_with_the_same_quantiles() {
    let (metrics, mut sent) = (Metrics::default(), Sent::default());
    (0..10_000).for_each(|call| {
        metrics.response_time.observe(Duration::from_millis(if call < 200 { 40 } else { 1 }))
    });
    let text = sent.advance(&metrics, &statsd(Dialect::Statsd));
    let value =
        |line: &&str| line.split_once(':').unwrap().1.strip_suffix("|ms|@0.05").unwrap().parse().unwrap();
    let values: Vec<f64> = having(&text, "response_time").iter().map(value).collect();
    assert_eq!(values.len(), 500);
    assert!(values[..490].iter().all(|value| (0.5..=1.0).contains(value)), "{values:?}");
    assert!(values[490..].iter().all(|value| (25.0..=50.0).contains(value)), "{values:?}");
    assert_eq!(having(&sent.advance(&metrics, &statsd(Dialect::Statsd)), "|ms"), [""; 0]);
}

#[test]
fn a_mogrifier_renames_and_a_value_cannot_add_a_tag() {
    let metrics = Metrics::default();
    metrics.detailed("d", &[(b"k", Some(b"a,admin:1"))]).over_limit.inc();
    let mogrifier = Mogrifier {
        pattern: regex::Regex::new(r"^ratelimit\.service\.rate_limit\.(.*)\.(.*)\.(.*)$").unwrap(),
        name: "limits.$3_$9".to_owned(),
        tags: vec![("rule".to_owned(), "$1_$2".to_owned())],
    };
    let text = Sent::default().advance(&metrics, &statsd(Dialect::DogStatsd(vec![mogrifier])));
    assert_eq!(having(&text, "|c"), ["limits.over_limit_$9:1|c|#env:prod,rule:d_k_a_admin_1"]);
}

#[test]
fn datagrams_hold_whole_lines() {
    let text: String = [700, 700, 700, 2000, 10].map(|length| "x".repeat(length - 1) + "\n").concat();
    assert_eq!(
        statsd::datagrams(text.as_bytes()).map(<[u8]>::len).collect::<Vec<_>>(),
        [1400, 700, 2000, 10]
    );
}

#[test]
fn the_manual_lists_every_metric() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/metrics.md")).unwrap();
    let metrics = Metrics::default();
    metrics.rules_loaded("v");
    metrics.rules_failed([crate::telemetry::RuleFault { files: vec!["f".to_owned()], ..Default::default() }]);
    metrics.breaker("s", false);
    metrics.domain_not_found(b"d");
    metrics.local_cache.get_or_init(Default::default);
    for family in super::catalog::families(&metrics) {
        let dotted = family.dotted_name(&family.label.to_uppercase());
        assert!(
            manual.contains(&format!("`{}", family.name)) && manual.contains(&format!("`{dotted}`")),
            "{dotted}"
        );
    }
}
