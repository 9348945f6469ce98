//! Prometheus, StatsD and DogStatsD.

use std::sync::Arc;

use regex::Regex;

use crate::settings::Reader;
use crate::telemetry::mapper::{Mapper, MapperError};
use crate::telemetry::settings::{Dialect, Mogrifier, PrometheusSettings, StatsdSettings};

const MAPPER: &str = "PROMETHEUS_MAPPER_YAML";

pub fn prometheus(reader: &mut Reader) -> Option<PrometheusSettings> {
    let enabled = reader.flag("USE_PROMETHEUS", false);
    let (host, port) = reader.parsed("PROMETHEUS_ADDR", address).unwrap_or((String::new(), 9090));
    let host = if host.is_empty() { "0.0.0.0".to_owned() } else { host };
    let path = reader.parsed("PROMETHEUS_PATH", |path| match path.starts_with('/') {
        true => Ok(path.to_owned()),
        false => Err("expected a path that begins with /".to_owned()),
    });
    let path = path.unwrap_or_else(|| "/metrics".to_owned());
    let response_time_in_milliseconds = reader.flag("PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS", false);
    let mapper = reader.text(MAPPER).filter(|_| enabled).and_then(|path| mapper(reader, &path));
    if mapper.is_some() && response_time_in_milliseconds {
        reader.ignore("PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS", "the mapper's `scale` sets the unit");
    }
    enabled.then_some(PrometheusSettings { host, port, path, response_time_in_milliseconds, mapper })
}

/// A file that cannot be read does not stop the start, since Envoy Gateway names one that may be missing.
fn mapper(reader: &mut Reader, path: &str) -> Option<Arc<Mapper>> {
    match Mapper::from_file(path.as_ref()) {
        Ok(mapper) => return Some(Arc::new(mapper)),
        Err(error @ MapperError::Unreadable(_)) => {
            reader.ignore(MAPPER, &format!("{path} {error}; metrics have the names of the default mapper"));
        }
        Err(error) => reader.refuse(MAPPER, format!("{path}: {error}")),
    }
    None
}

fn address(text: &str) -> Result<(String, u16), String> {
    let parts = text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (host, port) = parts.ok_or("expected host:port or :port")?;
    Ok((host.trim_matches(['[', ']']).to_owned(), port))
}

/// envoyproxy/ratelimit refuses to start with two exporters. Here Prometheus only turns StatsD's default
/// off, and DogStatsD replaces StatsD, since they share an address.
pub fn statsd(reader: &mut Reader, prometheus: bool, tags: Vec<(String, String)>) -> Option<StatsdSettings> {
    let plain = reader.flag("USE_STATSD", !prometheus);
    let dog = reader.flag("USE_DOG_STATSD", false);
    let host = reader.host("STATSD_HOST", "localhost");
    let port = reader.number("STATSD_PORT", 1..=u16::MAX).unwrap_or(8125);
    let protocols =
        [("tcp", false), ("tcp4", false), ("tcp6", false), ("udp", true), ("udp4", true), ("udp6", true)];
    let udp = reader.choice("STATSD_PROTOCOL", &protocols).unwrap_or(false);
    let names = reader.text_or("USE_DOG_STATSD_MOGRIFIERS", "");
    let dialect = if dog {
        let names = names.split(',').map(str::trim).filter(|name| !name.is_empty());
        Dialect::DogStatsd(names.filter_map(|name| mogrifier(reader, name)).collect())
    } else {
        Dialect::Statsd
    };
    (plain || dog).then_some(StatsdSettings { host, port, udp: udp || dog, dialect, tags })
}

pub fn extra_tags(reader: &mut Reader) -> Vec<(String, String)> {
    let mut tags = reader.parsed("EXTRA_TAGS", pairs).unwrap_or_default();
    tags.retain(|(name, value)| !name.is_empty() && !value.is_empty());
    for (_, value) in &mut tags {
        *value = value.replace(['.', '|'], "_");
    }
    tags
}

fn mogrifier(reader: &mut Reader, name: &str) -> Option<Mogrifier> {
    let [pattern, name, tags] = ["PATTERN", "NAME", "TAGS"]
        .map(|part| format!("DOG_STATSD_MOGRIFIER_{}_{part}", name.to_uppercase()));
    for required in [&pattern, &name] {
        if reader.text(required).is_none() {
            reader.refuse(required, "is needed by USE_DOG_STATSD_MOGRIFIERS");
        }
    }
    let tags = reader.parsed(&tags, pairs).unwrap_or_default();
    let pattern = reader.parsed(&pattern, |text| Regex::new(text).map_err(|error| error.to_string()))?;
    Some(Mogrifier { pattern, name: reader.text(&name)?, tags })
}

/// Reads `name:value,name:value`, and sorts the pairs by name.
fn pairs(text: &str) -> Result<Vec<(String, String)>, String> {
    let pair = |item: &str| match item.split(':').collect::<Vec<_>>()[..] {
        [name, value] if !item.contains(char::is_control) => {
            Ok((name.trim().to_owned(), value.trim().to_owned()))
        }
        _ => Err("expected name:value,name:value".to_owned()),
    };
    let mut pairs =
        text.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect::<Result<Vec<_>, _>>()?;
    pairs.sort();
    Ok(pairs)
}
