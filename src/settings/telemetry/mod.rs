//! Logs, metrics and traces.

mod otlp;
mod sampling;
mod stats;
#[cfg(test)]
mod tests;

use tracing::level_filters::LevelFilter;

use super::Reader;
use crate::telemetry::settings::{LogFormat, RefusalLogMode, RefusalLogSettings, TelemetrySettings};

const LEVELS: &[(&str, LevelFilter)] = &[
    ("trace", LevelFilter::TRACE),
    ("debug", LevelFilter::DEBUG),
    ("info", LevelFilter::INFO),
    ("warn", LevelFilter::WARN),
    ("warning", LevelFilter::WARN),
    ("error", LevelFilter::ERROR),
    ("fatal", LevelFilter::ERROR),
    ("panic", LevelFilter::ERROR),
];

pub fn read(reader: &mut Reader) -> TelemetrySettings {
    let default = TelemetrySettings::default();
    let formats = [("text", LogFormat::Text), ("json", LogFormat::Json)];
    let stats = !reader.flag("DISABLE_STATS", false);
    let prometheus = stats::prometheus(reader).filter(|_| stats);
    let extra_tags = stats::extra_tags(reader);
    let sdk_disabled = otlp::sdk_disabled(reader);
    let statsd = stats::statsd(reader, prometheus.is_some(), extra_tags.clone()).filter(|_| stats);
    TelemetrySettings {
        log_level: reader.choice("LOG_LEVEL", LEVELS).unwrap_or(default.log_level),
        log_format: reader.choice("LOG_FORMAT", &formats).unwrap_or(default.log_format),
        refusal_log: refusal_log(reader),
        masks_credentials: reader.flag("WEIR_MASK_CREDENTIALS", true),
        max_detailed_series: reader
            .number("WEIR_MAX_DETAILED_SERIES", 0..=1_000_000)
            .unwrap_or(default.max_detailed_series),
        sanitize_dots: reader.flag("SANITIZE_DESCRIPTOR_METRIC_DOTS", default.sanitize_dots),
        extra_tags,
        flush_interval: reader.duration_above_zero("STATS_FLUSH_INTERVAL", default.flush_interval),
        prometheus,
        statsd,
        otlp_metrics: otlp::metrics(reader, stats, sdk_disabled),
        traces: otlp::traces(reader, sdk_disabled),
        resource: otlp::resource(reader),
    }
}

fn refusal_log(reader: &mut Reader) -> RefusalLogSettings {
    let default = RefusalLogSettings::default();
    let modes = [
        ("digests", RefusalLogMode::Digests),
        ("values", RefusalLogMode::Values),
        ("off", RefusalLogMode::Off),
    ];
    RefusalLogSettings {
        mode: reader.choice("WEIR_REFUSAL_LOG", &modes).unwrap_or(default.mode),
        salt: reader.text_or("WEIR_REFUSAL_LOG_SALT", ""),
        interval: reader.duration_above_zero("WEIR_REFUSAL_LOG_INTERVAL", default.interval),
        lines: reader.number("WEIR_REFUSAL_LOG_LINES", 1..=10_000).unwrap_or(default.lines),
    }
}
