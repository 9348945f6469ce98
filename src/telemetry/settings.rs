//! What can be chosen about logs, metrics and traces. The default exports nothing.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Uri};
use regex::Regex;
use tracing::level_filters::LevelFilter;

use super::mapper::Mapper;
use crate::tls::ClientTls;

#[derive(Clone)]
#[cfg_attr(test, derive(Debug))]
pub struct TelemetrySettings {
    pub log_level: LevelFilter,
    pub log_format: LogFormat,
    pub refusal_log: RefusalLogSettings,
    pub masks_credentials: bool,
    pub max_detailed_series: usize,
    pub sanitize_dots: bool,
    /// `EXTRA_TAGS`, sorted by name.
    pub extra_tags: Vec<(String, String)>,
    pub flush_interval: Duration,
    pub prometheus: Option<PrometheusSettings>,
    pub statsd: Option<StatsdSettings>,
    pub otlp_metrics: Option<OtlpMetricsSettings>,
    pub traces: Option<TraceSettings>,
    /// The attributes by which OTLP identifies this process.
    pub resource: Vec<(String, String)>,
}

impl Default for TelemetrySettings {
    fn default() -> Self {
        Self {
            log_level: LevelFilter::WARN,
            log_format: LogFormat::Text,
            refusal_log: RefusalLogSettings::default(),
            masks_credentials: true,
            max_detailed_series: 10_000,
            sanitize_dots: false,
            extra_tags: Vec::new(),
            flush_interval: Duration::from_secs(10),
            prometheus: None,
            statsd: None,
            otlp_metrics: None,
            traces: None,
            resource: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone)]
#[cfg_attr(test, derive(Debug))]
pub struct RefusalLogSettings {
    pub mode: RefusalLogMode,
    /// The key of the digests. If it is empty, the nodes make one and share it.
    pub salt: String,
    pub interval: Duration,
    /// The most lines that one interval writes.
    pub lines: usize,
}

impl Default for RefusalLogSettings {
    fn default() -> Self {
        Self {
            mode: RefusalLogMode::Digests,
            salt: String::new(),
            interval: Duration::from_secs(60),
            lines: 300,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RefusalLogMode {
    Off,
    Digests,
    Values,
}

#[derive(Clone, Debug)]
pub struct PrometheusSettings {
    pub host: String,
    pub port: u16,
    pub path: String,
    /// Whether the response time is exported in milliseconds. It has no effect beside a mapper, whose `scale`
    /// decides.
    pub response_time_in_milliseconds: bool,
    pub mapper: Option<Arc<Mapper>>,
}

/// Displays tags as plain StatsD has them, at the end of a name: `.__env=prod`.
pub struct TagSuffix<'a>(pub &'a [(String, String)]);

impl fmt::Display for TagSuffix<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, value)| write!(out, ".__{name}={value}"))
    }
}

#[derive(Clone, Debug)]
pub struct StatsdSettings {
    pub host: String,
    pub port: u16,
    pub udp: bool,
    pub dialect: Dialect,
    /// `EXTRA_TAGS`, sorted by name.
    pub tags: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub enum Dialect {
    Statsd,
    DogStatsd(Vec<Mogrifier>),
}

/// Renames the DogStatsD metrics that match. `$1` and so on in `name` and in tag values stand for the
/// pattern's groups.
#[derive(Clone, Debug)]
pub struct Mogrifier {
    pub pattern: Regex,
    pub name: String,
    pub tags: Vec<(String, String)>,
}

#[derive(Clone)]
#[cfg_attr(test, derive(Debug))]
pub struct OtlpMetricsSettings {
    pub collector: Collector,
    pub interval: Duration,
}

#[derive(Clone)]
#[cfg_attr(test, derive(Debug))]
pub struct TraceSettings {
    pub collector: Collector,
    pub sampling: Sampling,
}

/// Which requests are traced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// The share of requests that are traced, among those that no caller decides for.
    pub rate: f64,
    /// Whether a caller's decision to trace, or not to, is followed.
    pub follows_caller: bool,
}

/// Where one OTLP signal goes.
#[derive(Clone)]
#[cfg_attr(test, derive(Debug))]
pub struct Collector {
    /// A scheme and a host and, for HTTP, the whole path to post to.
    pub url: Uri,
    pub grpc: bool,
    /// Headers for each export. They often hold a secret.
    pub headers: HeaderMap,
    pub gzip: bool,
    /// The time allowed for one attempt. No retry starts once an export has taken this long.
    pub timeout: Duration,
    pub tls: Option<ClientTls>,
}
