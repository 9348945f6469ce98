//! Traces and OTLP metrics: the `TRACING_*` variables, and OpenTelemetry's standard ones.

use std::collections::BTreeMap;
use std::time::Duration;

use http::Uri;
use percent_encoding::percent_decode_str;

use super::sampling;
use crate::settings::Reader;
use crate::telemetry::settings::{Collector, OtlpMetricsSettings, TraceSettings};
use crate::tls::{ClientTls, SettingNames};

const DAY_IN_MILLISECONDS: u64 = 86_400_000;
const TLS_SETTINGS: SettingNames =
    SettingNames { authority: "OTEL_EXPORTER_OTLP_CERTIFICATE", server_name: "OTEL_EXPORTER_OTLP_ENDPOINT" };

pub fn sdk_disabled(reader: &mut Reader) -> bool {
    reader.leniently(|reader| reader.flag("OTEL_SDK_DISABLED", false))
}

pub fn traces(reader: &mut Reader, sdk_disabled: bool) -> Option<TraceSettings> {
    let enabled = reader.flag("TRACING_ENABLED", false);
    let enabled = unless_sdk_disabled(enabled, sdk_disabled, "TRACING_ENABLED", reader);
    only_if(enabled, reader, |reader| {
        let exporters = reader.text_or("OTEL_TRACES_EXPORTER", "otlp");
        let is_turned_off = lists(&exporters, "none");
        if is_turned_off {
            reader.ignore("TRACING_ENABLED", "OTEL_TRACES_EXPORTER is none");
        } else if !lists(&exporters, "otlp") {
            reader.ignore("OTEL_TRACES_EXPORTER", "traces are exported only by otlp");
        }
        only_if(!is_turned_off, reader, |reader| {
            let grpc = reader.choice("TRACING_EXPORTER_PROTOCOL", &[("http", false), ("grpc", true)]);
            let sampling = sampling::read(reader);
            Some(TraceSettings { collector: collector(reader, "TRACES", grpc)?, sampling: sampling? })
        })
    })
}

pub fn metrics(reader: &mut Reader, stats: bool, sdk_disabled: bool) -> Option<OtlpMetricsSettings> {
    let enabled = lists(&reader.text_or("OTEL_METRICS_EXPORTER", "none"), "otlp");
    let enabled = unless_sdk_disabled(enabled, sdk_disabled, "OTEL_METRICS_EXPORTER", reader);
    only_if(enabled && stats, reader, |reader| {
        let interval = milliseconds(reader, "OTEL_METRIC_EXPORT_INTERVAL", 60_000);
        Some(OtlpMetricsSettings { collector: collector(reader, "METRICS", None)?, interval })
    })
}

fn lists(names: &str, wanted: &str) -> bool {
    names.split(',').any(|name| name.trim().eq_ignore_ascii_case(wanted))
}

/// Whether a signal stays on. The log says so if `OTEL_SDK_DISABLED` overrules its variable `switch`.
fn unless_sdk_disabled(enabled: bool, sdk_disabled: bool, switch: &str, reader: &mut Reader) -> bool {
    if enabled && sdk_disabled {
        reader.ignore(switch, "OTEL_SDK_DISABLED is true");
    }
    enabled && !sdk_disabled
}

/// Clusters put OpenTelemetry's variables in every pod. Those of a signal that is off must not stop the start.
fn only_if<T>(enabled: bool, reader: &mut Reader, read: impl FnOnce(&mut Reader) -> Option<T>) -> Option<T> {
    let errors = reader.errors.len();
    let notes = reader.notes.len();
    let settings = read(reader);
    if !enabled {
        reader.errors.truncate(errors);
        reader.notes.truncate(notes);
    }
    settings.filter(|_| enabled)
}

pub fn resource(reader: &mut Reader) -> Vec<(String, String)> {
    let mut attributes = BTreeMap::from([
        ("service.name".to_owned(), "RateLimit".to_owned()),
        ("service.version".to_owned(), env!("CARGO_PKG_VERSION").to_owned()),
        ("service.instance.id".to_owned(), format!("{:032x}", fastrand::u128(..))),
    ]);
    let given = reader.text_or("OTEL_RESOURCE_ATTRIBUTES", "");
    let pairs = given.split(',').filter_map(|item| item.split_once('='));
    attributes.extend(pairs.map(|(name, value)| (percent_decoded(name), percent_decoded(value))));
    for (variable, attribute) in [
        ("OTEL_SERVICE_NAME", "service.name"),
        ("TRACING_SERVICE_NAME", "service.name"),
        ("TRACING_SERVICE_NAMESPACE", "service.namespace"),
        ("TRACING_SERVICE_INSTANCE_ID", "service.instance.id"),
    ] {
        attributes.extend(reader.text(variable).map(|value| (attribute.to_owned(), value)));
    }
    attributes.into_iter().collect()
}

/// `signal` is spelt as in `OTEL_EXPORTER_OTLP_TRACES_ENDPOINT`.
fn collector(reader: &mut Reader, signal: &str, grpc: Option<bool>) -> Option<Collector> {
    let options = [
        "ENDPOINT",
        "PROTOCOL",
        "INSECURE",
        "HEADERS",
        "TIMEOUT",
        "COMPRESSION",
        "CERTIFICATE",
        "CLIENT_CERTIFICATE",
        "CLIENT_KEY",
    ];
    let [endpoint, protocol, insecure, headers, timeout, compression, ca, certificate, key] =
        options.map(|option| variable(reader, signal, option));
    let grpc = grpc
        .or_else(|| {
            reader.leniently(|reader| reader.choice(&protocol, &[("http/protobuf", false), ("grpc", true)]))
        })
        .unwrap_or(false);
    let method = reader.text_or(&compression, "none").trim().to_ascii_lowercase();
    let gzip = method == "gzip";
    if !gzip && method != "none" {
        reader.ignore(&compression, "the only compression is gzip");
    }
    let tls = ClientTls {
        identity: reader.identity(&certificate, &key),
        ..ClientTls::trusting(reader.text(&ca).map(Into::into), TLS_SETTINGS)
    };
    let insecure = reader.leniently(|reader| reader.flag(&insecure, false));
    let timeout = milliseconds(reader, &timeout, 10_000);
    let headers = reader.headers(&headers, '=', percent_decoded);
    // The endpoint may hold a secret, so its error does not repeat it.
    let base =
        reader.text_or(&endpoint, if grpc { "http://localhost:4317" } else { "http://localhost:4318" });
    let url = url(base.trim(), signal, grpc, insecure, endpoint.contains(signal));
    if url.is_none() {
        reader.refuse(&endpoint, "expected an http or https URL with no user name");
    }
    let url = url?;
    Some(Collector {
        tls: (url.scheme_str() == Some("https")).then_some(tls),
        url,
        grpc,
        headers,
        gzip,
        timeout,
    })
}

/// The signal's own variable if it is set, else the one for all signals.
fn variable(reader: &mut Reader, signal: &str, option: &str) -> String {
    let own = format!("OTEL_EXPORTER_OTLP_{signal}_{option}");
    let general = format!("OTEL_EXPORTER_OTLP_{option}");
    reader.known.insert(general.clone());
    if reader.text(&own).is_some() { own } else { general }
}

/// An HTTP endpoint for one signal is used as it stands; one for all signals gets the signal's path.
fn url(endpoint: &str, signal: &str, grpc: bool, insecure: bool, is_whole: bool) -> Option<Uri> {
    let (scheme, rest) =
        endpoint.split_once("://").unwrap_or((if insecure { "http" } else { "https" }, endpoint));
    let given: Uri = format!("{}://{rest}", scheme.to_ascii_lowercase()).parse().ok()?;
    let scheme = given.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"))?;
    let authority = given.authority().filter(|authority| !authority.as_str().contains('@'))?;
    let path = match (grpc, is_whole) {
        (true, _) => String::new(),
        (false, true) => return Some(given),
        (false, false) => format!("{}/v1/{}", given.path().trim_end_matches('/'), signal.to_lowercase()),
    };
    format!("{scheme}://{authority}{path}").parse().ok()
}

fn percent_decoded(text: &str) -> String {
    percent_decode_str(text.trim()).decode_utf8_lossy().into_owned()
}

fn milliseconds(reader: &mut Reader, name: &str, default: u64) -> Duration {
    Duration::from_millis(
        reader.leniently(|reader| reader.number(name, 1..=DAY_IN_MILLISECONDS)).unwrap_or(default),
    )
}
