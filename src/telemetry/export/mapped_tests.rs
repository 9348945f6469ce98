use std::sync::Arc;
use std::time::{Duration, Instant};

use super::catalog;
use super::mapped::MappedSeries;
use crate::telemetry::family::Family;
use crate::telemetry::mapper::Mapper;
use crate::telemetry::settings::PrometheusSettings;
use crate::telemetry::{Metrics, TelemetrySettings};

fn with_mapper(yaml: &str) -> (Arc<Metrics>, MappedSeries) {
    let mapper = Arc::new(Mapper::from_yaml(yaml).unwrap());
    let prometheus = PrometheusSettings {
        host: String::new(),
        port: 0,
        path: String::new(),
        response_time_in_milliseconds: false,
        mapper: Some(mapper.clone()),
    };
    let settings = TelemetrySettings { prometheus: Some(prometheus), ..TelemetrySettings::default() };
    (Metrics::new(&settings), MappedSeries::new(mapper))
}

/// The samples whose name begins with `prefix`.
fn scrape(metrics: &Metrics, mapped: &mut MappedSeries, prefix: &str, now: Instant) -> Vec<String> {
    let families: Vec<_> = catalog::families(metrics).into_iter().filter(Family::is_compatible).collect();
    let mut page = String::new();
    mapped.write(&mut page, metrics, &families, now).unwrap();
    page.lines().filter(|line| line.starts_with(prefix)).map(str::to_owned).collect()
}

#[test]
fn a_sum_of_rules_never_falls_and_goes_with_the_last_of_them() {
    let (metrics, mut mapped) = with_mapper(
        "mappings: [{ match: ratelimit.service.rate_limit.*.*.total_hits, name: hits, labels: { domain: $1 }, scale: 2 }]",
    );
    let mut hits = || {
        metrics.series.sweep(Instant::now());
        scrape(&metrics, &mut mapped, "hits", Instant::now())
    };
    let [gone, kept] = [b"a", b"b"].map(|key| metrics.rule("d\"", &[(key, None)]));
    gone.total_hits.add(5);
    kept.total_hits.add(2);
    assert_eq!(hits(), [r#"hits{domain="d\""} 14"#]);
    drop(gone);
    kept.total_hits.inc();
    assert_eq!(hits(), [r#"hits{domain="d\""} 16"#]);
    assert_eq!(hits(), [r#"hits{domain="d\""} 16"#]);
    drop(kept);
    assert_eq!(hits(), [""; 0]);
    let again = metrics.rule("d\"", &[(b"a", None)]);
    again.total_hits.inc();
    assert_eq!(hits(), [r#"hits{domain="d\""} 2"#]);
}

#[test]
fn buckets_are_exact_at_the_mappers_bounds() {
    let (metrics, mut mapped) = with_mapper(
        "mappings: [{ match: '*.*.response_time', name: took, timer_type: histogram, scale: 0.001, buckets: [0.003, 0.007] }]",
    );
    for micros in [3000, 3001, 7000, 7999] {
        metrics.response_time.observe(Duration::from_micros(micros));
    }
    assert_eq!(
        scrape(&metrics, &mut mapped, "took", Instant::now()),
        [
            r#"took_bucket{le="0.003"} 1"#,
            r#"took_bucket{le="0.007"} 3"#,
            r#"took_bucket{le="+Inf"} 4"#,
            "took_sum 0.021",
            "took_count 4"
        ]
    );
}

#[test]
fn a_summary_forgets_what_is_older_than_ten_minutes() {
    let (metrics, mut mapped) = with_mapper("");
    let start = Instant::now();
    let mut median = |minutes: u64| {
        let series = r#"ratelimit_server_ShouldRateLimit_response_time{quantile="0.5"} "#;
        scrape(&metrics, &mut mapped, series, start + Duration::from_secs(60 * minutes))[0]
            .replace(series, "")
    };
    (0..9).for_each(|_| metrics.response_time.observe(Duration::from_millis(80)));
    assert_eq!([median(0), median(5)], ["75", "75"]);
    metrics.response_time.observe(Duration::from_millis(8));
    assert_eq!([median(11), median(22)], ["7.5", "NaN"]);
}

#[test]
fn a_name_has_one_type_whatever_the_mapper_says() {
    let (metrics, mut mapped) = with_mapper("mappings: [{ match: ., match_type: regex, name: all }]");
    metrics.local_cache.get_or_init(Default::default);
    metrics.requests.inc();
    assert_eq!(scrape(&metrics, &mut mapped, "# TYPE", Instant::now()), ["# TYPE all summary"]);
}
