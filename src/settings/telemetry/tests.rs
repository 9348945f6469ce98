use super::*;
use crate::telemetry::settings::{Dialect, Sampling};

/// Takes `NAME=value NAME=value`.
fn settings(variables: &str) -> (TelemetrySettings, Reader) {
    let mut reader = Reader::new(variables.split_whitespace().map(|pair| pair.split_once('=').unwrap()));
    (read(&mut reader), reader)
}

#[test]
fn statsd_is_on_until_another_exporter_is_chosen() {
    let exporters = |variables| {
        let (settings, _) = settings(variables);
        let statsd =
            settings.statsd.map(|statsd| (statsd.udp, matches!(statsd.dialect, Dialect::DogStatsd(_))));
        (statsd, settings.prometheus.is_some())
    };
    assert_eq!(exporters(""), (Some((false, false)), false));
    assert_eq!(exporters("USE_PROMETHEUS=true"), (None, true));
    assert_eq!(
        exporters("USE_PROMETHEUS=true USE_STATSD=true STATSD_PROTOCOL=UDP"),
        (Some((true, false)), true)
    );
    assert_eq!(exporters("USE_DOG_STATSD=true"), (Some((true, true)), false));
    assert_eq!(exporters("DISABLE_STATS=true USE_PROMETHEUS=true"), (None, false));
}

#[test]
fn envoy_gateways_variables_start_with_a_note() {
    let (settings, reader) =
        settings("USE_PROMETHEUS=true PROMETHEUS_ADDR=:19001 PROMETHEUS_MAPPER_YAML=/missing");
    let prometheus = settings.prometheus.unwrap();
    assert_eq!((prometheus.host.as_str(), prometheus.port), ("0.0.0.0", 19001));
    assert_eq!((reader.errors.len(), reader.notes.len()), (0, 1));
}

#[test]
fn endpoints_follow_the_opentelemetry_rules() {
    for (variables, url) in [
        ("", "http://localhost:4318/v1/traces"),
        ("*ENDPOINT=https://c/base/", "https://c/base/v1/traces"),
        ("*ENDPOINT=https://c *TRACES_ENDPOINT=http://t:1/in?a=b", "http://t:1/in?a=b"),
        ("*PROTOCOL=grpc", "http://localhost:4317"),
        ("*PROTOCOL=grpc TRACING_EXPORTER_PROTOCOL=http", "http://localhost:4318/v1/traces"),
        ("TRACING_EXPORTER_PROTOCOL=grpc *ENDPOINT=c:4317", "https://c:4317"),
        ("TRACING_EXPORTER_PROTOCOL=grpc *ENDPOINT=[::1]:4317 *INSECURE=true", "http://[::1]:4317"),
    ] {
        let (settings, _) =
            settings(&format!("TRACING_ENABLED=1 {}", variables.replace('*', "OTEL_EXPORTER_OTLP_")));
        let collector = settings.traces.unwrap().collector;
        assert_eq!(collector.url.to_string(), format!("{url}{}", if collector.grpc { "/" } else { "" }));
    }
}

#[test]
fn bad_values_are_all_named_and_secrets_are_not_repeated() {
    let otlp = "OTEL_EXPORTER_OTLP_HEADERS=hunter2 OTEL_EXPORTER_OTLP_ENDPOINT=https://me:hunter2@c";
    assert_eq!(settings(otlp).1.errors, [""; 0], "a signal that is off is not checked");
    let others = "LOG_LEVEL=loud EXTRA_TAGS=env STATS_FLUSH_INTERVAL=0s PROMETHEUS_ADDR=9090 USE_DOG_STATSD=1 \
                  USE_DOG_STATSD_MOGRIFIERS=hits DOG_STATSD_MOGRIFIER_HITS_PATTERN=(";
    let (_, reader) = settings(&format!("TRACING_ENABLED=true {otlp} {others}"));
    let errors = reader.errors.join("\n");
    for name in
        ["HEADERS", "ENDPOINT", "LOG_LEVEL", "EXTRA_TAGS", "FLUSH", "_ADDR", "HITS_PATTERN", "HITS_NAME"]
    {
        assert!(errors.contains(name), "{name} in {errors}");
    }
    assert!(!errors.contains("hunter2"), "{errors}");
}

#[test]
fn an_opentelemetry_value_that_is_not_understood_gets_a_warning_and_the_default() {
    const ON: &str = "TRACING_ENABLED=true TRACING_SERVICE_INSTANCE_ID=a";
    for variable in [
        "OTEL_EXPORTER_OTLP_PROTOCOL=http/json",
        "OTEL_EXPORTER_OTLP_TIMEOUT=0",
        "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT=10s",
        "OTEL_EXPORTER_OTLP_INSECURE=yes",
        "OTEL_EXPORTER_OTLP_COMPRESSION=zstd",
        "OTEL_TRACES_SAMPLER=xray",
        "OTEL_TRACES_SAMPLER_ARG=2",
        "OTEL_TRACES_EXPORTER=zipkin",
        "OTEL_SDK_DISABLED=yes",
    ] {
        let (with, reader) = settings(&format!("{ON} {variable}"));
        assert_eq!(format!("{with:?}"), format!("{:?}", settings(ON).0), "{variable}");
        assert_eq!((reader.errors.len(), reader.notes.len()), (0, 1), "{variable}");
        assert!(reader.notes[0].starts_with(variable.split_once('=').unwrap().0), "{:?}", reader.notes);
    }
}

#[test]
fn opentelemetrys_switches_turn_exports_off_and_say_so() {
    for (variable, has_metrics) in [
        ("OTEL_SDK_DISABLED=TRUE", false),
        ("OTEL_TRACES_SAMPLER=always_off", true),
        ("OTEL_TRACES_EXPORTER=none", true),
    ] {
        let (settings, reader) = settings(&format!(
            "TRACING_ENABLED=1 TRACING_SAMPLING_RATE=1 OTEL_METRICS_EXPORTER=otlp {variable}"
        ));
        assert_eq!((settings.traces.is_some(), settings.otlp_metrics.is_some()), (false, has_metrics));
        let note = format!("TRACING_ENABLED has no effect: {}", variable.split_once('=').unwrap().0);
        assert!(reader.notes.concat().contains(&note), "{:?}", reader.notes);
    }
}

#[test]
fn the_services_own_rate_beats_the_sampler() {
    for (variables, rate, follows_caller) in [
        ("", 1.0, true),
        ("*=always_on *_ARG=0.5", 1.0, false),
        ("*=traceidratio *_ARG=0.25", 0.25, false),
        ("*=parentbased_traceidratio", 1.0, true),
        ("*=parentbased_always_off", 0.0, true),
        ("*=always_on TRACING_SAMPLING_RATE=0.1", 0.1, true),
    ] {
        let (settings, _) =
            settings(&format!("TRACING_ENABLED=1 {}", variables.replace('*', "OTEL_TRACES_SAMPLER")));
        assert_eq!(settings.traces.unwrap().sampling, Sampling { rate, follows_caller }, "{variables}");
    }
}
