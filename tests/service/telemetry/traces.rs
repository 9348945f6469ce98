use std::net::TcpListener;
use std::time::Duration;

use futures_util::future::try_join_all;
use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

use super::RULES;
use super::collector::Collector;
use crate::support::certificates::Authority;
use crate::support::envoy::{Bootstrap, Envoy};
use crate::support::grpc::request;
use crate::support::process::{free_port, wait_for, wait_until};
use crate::support::runtime;
use crate::support::weir::{Setup, Weir};

fn traced(protocol: &str, port: u16) -> Setup {
    Weir::setup()
        .rules(RULES)
        .env("TRACING_ENABLED", true)
        .env("TRACING_EXPORTER_PROTOCOL", protocol)
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{port}"))
}

fn tracing_envoy(tracer: &Value, collector: &Collector, weir: &Weir) -> Envoy {
    let mut bootstrap = Bootstrap::plain();
    bootstrap.connection_manager()["tracing"] = json!({ "provider": tracer });
    let mut cluster = bootstrap.cluster("weir").clone();
    let address = json!({ "socket_address": { "address": "127.0.0.1", "port_value": collector.port } });
    cluster["name"] = json!("collector");
    cluster["load_assignment"] = json!({
        "cluster_name": "collector",
        "endpoints": [{ "lb_endpoints": [{ "endpoint": { "address": address } }] }],
    });
    bootstrap.0["static_resources"]["clusters"].as_array_mut().unwrap().push(cluster);
    bootstrap.0["node"] = json!({ "id": "envoy", "cluster": "envoy" });
    let at_once = json!({ "tracing.opentelemetry.min_flush_spans": 1, "tracing.zipkin.min_flush_spans": 1 });
    bootstrap.0["layered_runtime"] = json!({ "layers": [{ "name": "static", "static_layer": at_once }] });
    Envoy::start(bootstrap, &[weir])
}

fn weirs_span_is_a_child_of_envoys(tracer: &Value) {
    for protocol in ["grpc", "http"] {
        let collector = Collector::start(free_port(), None);
        // Envoy's decision to sample counts, not this rate.
        let setup = traced(protocol, collector.port).env("TRACING_SAMPLING_RATE", 0);
        let weir = setup.env("OTEL_EXPORTER_OTLP_HEADERS", "api-key=a%20b").start();
        weir.client().call("test", &["user=unsampled"]);
        let envoy = tracing_envoy(tracer, &collector, &weir);
        assert_eq!(envoy.get("/", &[("x-user", "alice")]).status, 200);

        let span = wait_for("Weir's span", || collector.span(|span| span.service == "RateLimit"));
        let parent = wait_for("its parent", || collector.span(|parent| parent.id == span.parent));
        assert_eq!((parent.service.as_str(), &parent.trace), ("envoy", &span.trace));
        assert_eq!(span.headers["api-key"], "a b");
        assert_eq!(span.headers["content-type"] == "application/grpc", protocol == "grpc");
    }
}

#[test]
fn joins_envoys_trace_by_w3c_headers() {
    weirs_span_is_a_child_of_envoys(&json!({
        "name": "envoy.tracers.opentelemetry",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.config.trace.v3.OpenTelemetryConfig",
            "service_name": "envoy",
            "grpc_service": { "envoy_grpc": { "cluster_name": "collector" } },
        },
    }));
}

#[test]
fn joins_envoys_trace_by_b3_headers() {
    weirs_span_is_a_child_of_envoys(&json!({
        "name": "envoy.tracers.zipkin",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.config.trace.v3.ZipkinConfig",
            "collector_cluster": "collector",
            "collector_endpoint": "/zipkin",
            "collector_endpoint_version": "HTTP_JSON",
        },
    }));
}

#[test]
fn exports_over_mutual_tls_to_a_trusted_collector_only() {
    let (authority, stranger) = (Authority::generate(), Authority::generate());
    let (server, client) = (authority.issue(&["127.0.0.1"]), authority.issue(&["weir"]));
    let read = |path: &str| std::fs::read(path).unwrap();
    let tls = ServerTlsConfig::new()
        .identity(Identity::from_pem(read(&server.certificate), read(&server.key)))
        .client_ca_root(Certificate::from_pem(read(&authority.certificate())));
    let collector = Collector::start(free_port(), Some(tls));
    let trusting = |trusted: &Authority| {
        let weir = traced("grpc", collector.port)
            .env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("https://127.0.0.1:{}", collector.port))
            .env("OTEL_EXPORTER_OTLP_CERTIFICATE", trusted.certificate())
            .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &client.certificate)
            .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", &client.key)
            .start();
        weir.client().call("test", &["user=alice"]);
        weir
    };
    trusting(&stranger).process.wait_for_log("if it is self-signed, in OTEL_EXPORTER_OTLP_CERTIFICATE");
    assert!(collector.span(|_| true).is_none());
    let _weir = trusting(&authority);
    wait_for("a span with no parent", || collector.span(|span| span.parent.is_empty()));
}

#[test]
fn a_collector_that_hangs_holds_up_neither_calls_nor_the_exit() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let setup = traced("grpc", silent.local_addr().unwrap().port());
    let mut weir = setup.env("OTEL_EXPORTER_OTLP_TIMEOUT", 3_600_000).start();
    let client = weir.client().timeout(Duration::from_secs(5));
    // More than the queue and the batch in flight can hold.
    for _ in 0..90 {
        let calls = (0..100).map(|_| client.send_async(request("test", &["other=x"])));
        runtime().block_on(try_join_all(calls)).unwrap();
    }
    assert!(weir.stat("weir.telemetry_dropped.spans") > 0);
    assert_eq!(weir.healthcheck().status, 200);
    drop(client);
    weir.process.signal("TERM");
    assert!(weir.process.wait_for_exit().success());
}

#[test]
fn an_outage_is_logged_once_and_exports_resume() {
    let port = free_port();
    let weir = traced("http", port).start();
    for lost in 1..=2 {
        weir.client().call("test", &["user=alice"]);
        wait_until("the span to be dropped", || weir.stat("weir.telemetry_dropped.spans") == lost);
    }
    let collector = Collector::start(port, None);
    weir.client().call("test", &["user=alice"]);
    weir.process.wait_for_log("exporting traces again");
    assert_eq!(collector.received.spans.lock().len(), 1);
    assert_eq!(weir.process.log().matches("cannot export traces").count(), 1);
}

#[test]
fn spans_and_metrics_are_compressed_on_request() {
    for (protocol, header) in [("grpc", "grpc-encoding"), ("http/protobuf", "content-encoding")] {
        let collector = Collector::start(free_port(), None);
        let weir = traced("", collector.port)
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
            .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
            .env("OTEL_EXPORTER_OTLP_HEADERS", "api-key=100%2525")
            .env("OTEL_METRICS_EXPORTER", "otlp")
            .env("OTEL_METRIC_EXPORT_INTERVAL", 100)
            .start();
        weir.client().call("test", &["user=alice"]);
        let of_spans = wait_for("a span", || collector.span(|_| true)).headers;
        let of_metrics = wait_for("metrics", || collector.received.metric_headers.lock().pop());
        for headers in [of_spans, of_metrics] {
            assert_eq!(headers[header], "gzip");
            assert_eq!(headers.get_all("api-key").iter().collect::<Vec<_>>(), ["100%25"]);
        }
    }
}

#[test]
fn queued_spans_are_sent_at_shutdown() {
    let collector = Collector::start(free_port(), None);
    let mut weir = traced("http", collector.port).start();
    weir.client().call("test", &["user=alice"]);
    weir.process.signal("TERM");
    assert!(weir.process.wait_for_exit().success());
    assert_eq!(collector.received.spans.lock().len(), 1);
}

#[test]
fn a_batch_that_meets_a_503_is_sent_again() {
    let collector = Collector::start(free_port(), None);
    collector.received.rejections.lock().push_back((StatusCode::SERVICE_UNAVAILABLE, HeaderMap::new()));
    let weir = traced("http", collector.port).start();
    weir.client().call("test", &["user=alice"]);
    wait_for("the span", || collector.span(|_| true));
    assert_eq!((collector.received.posts.lock().len(), weir.stat("weir.telemetry_dropped.spans")), (2, 0));
}

#[test]
fn retry_after_is_waited_for_even_past_the_timeout() {
    for (timeout, lost) in [(10_000, 0), (900, 1)] {
        let collector = Collector::start(free_port(), None);
        let one_second = HeaderMap::from_iter([(RETRY_AFTER, 1.into())]);
        collector.received.rejections.lock().push_back((StatusCode::TOO_MANY_REQUESTS, one_second));
        let weir = traced("http", collector.port).env("OTEL_EXPORTER_OTLP_TIMEOUT", timeout).start();
        weir.client().call("test", &["user=alice"]);
        wait_until("the first post", || !collector.received.posts.lock().is_empty());
        weir.client().call("test", &["user=alice"]);
        wait_until("the spans", || collector.received.spans.lock().len() == 2 - lost);
        let posts = collector.received.posts.lock();
        assert!(posts[1] - posts[0] >= Duration::from_secs(1), "{posts:?}");
        assert_eq!(weir.stat("weir.telemetry_dropped.spans"), lost as u64);
    }
}

#[test]
fn opentelemetrys_switches_stop_the_export() {
    for (name, value, spans) in [
        ("OTEL_SDK_DISABLED", "true", 0),
        ("OTEL_TRACES_SAMPLER", "always_off", 0),
        ("OTEL_TRACES_EXPORTER", "none", 0),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", 1),
    ] {
        let collector = Collector::start(free_port(), None);
        let mut weir = traced("", collector.port).env(name, value).start();
        weir.client().call("test", &["user=alice"]);
        weir.process.signal("TERM");
        assert!(weir.process.wait_for_exit().success());
        assert_eq!(collector.received.spans.lock().len(), spans, "{name}");
        assert!(weir.process.log().contains(name), "{name}");
    }
}
