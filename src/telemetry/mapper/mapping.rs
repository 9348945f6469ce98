//! A validated mapping file, and the series that it makes of a StatsD name.

use std::collections::BTreeMap;
use std::sync::Arc;

use regex::Regex;
use serde::Deserialize;

/// The StatsD type of a metric.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum MetricType {
    Counter,
    Gauge,
    #[serde(alias = "timer")]
    Observer,
}

/// How a timer is exported.
#[derive(Clone, Debug, PartialEq)]
pub enum Observer {
    /// The upper bounds of the buckets, rising, in milliseconds times the scale.
    Histogram(Vec<f64>),
    /// The quantiles to give, from 0 to 1.
    Summary(Vec<f64>),
}

impl Observer {
    /// The type's name in Prometheus.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Histogram(_) => "histogram",
            Self::Summary(_) => "summary",
        }
    }
}

#[derive(Debug)]
pub struct Mapping {
    /// A glob is a regex too, with a group for each `*`.
    pub pattern: Regex,
    /// `None` matches every type.
    pub metric_type: Option<MetricType>,
    pub drops: bool,
    /// `$1` and so on stand for the pattern's groups, here and in the values of the labels.
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub help: Option<String>,
    pub scale: f64,
    pub observer: Observer,
}

#[derive(Debug)]
pub struct Mapper {
    /// In the order in which they are tried.
    pub(super) mappings: Vec<Arc<Mapping>>,
    /// The observer of a timer that no mapping matches.
    pub(super) default_observer: Observer,
}

/// The series that a StatsD name is exported as.
#[derive(Clone, Debug)]
pub struct Target {
    pub name: String,
    /// Sorted by name. Those with an empty value are left out, which is the same to Prometheus.
    pub labels: Vec<(String, String)>,
    /// `None` if no mapping matched, so that `name` is the whole StatsD name, escaped.
    mapping: Option<Arc<Mapping>>,
}

impl Target {
    pub fn is_mapped(&self) -> bool {
        self.mapping.is_some()
    }

    pub fn scale(&self) -> f64 {
        self.mapping.as_ref().map_or(1.0, |mapping| mapping.scale)
    }

    pub fn help(&self) -> Option<&str> {
        self.mapping.as_ref()?.help.as_deref()
    }
}

impl Mapper {
    /// `None` if the metric is dropped.
    pub fn target(&self, statsd_name: &str, metric_type: MetricType) -> Option<Target> {
        let mut of_type =
            self.mappings.iter().filter(|it| it.metric_type.is_none_or(|own| own == metric_type));
        let found = of_type.find_map(|mapping| Some((mapping, mapping.pattern.captures(statsd_name)?)));
        let Some((mapping, groups)) = found else {
            return Some(Target { name: escape_name(statsd_name), labels: Vec::new(), mapping: None });
        };
        let expand = |template: &str| {
            let mut text = String::new();
            groups.expand(template, &mut text);
            text
        };
        let name = escape_name(&expand(&mapping.name));
        if mapping.drops || name.is_empty() {
            return None;
        }
        let labels = mapping.labels.iter().map(|(label, template)| (label.clone(), expand(template)));
        let labels = labels.filter(|(_, value)| !value.is_empty()).collect();
        Some(Target { name, labels, mapping: Some(mapping.clone()) })
    }

    pub fn observer<'a>(&'a self, target: &'a Target) -> &'a Observer {
        target.mapping.as_ref().map_or(&self.default_observer, |mapping| &mapping.observer)
    }

    /// Every bucket's bound as a time. The response time is counted at these bounds too, so that the
    /// mapper's buckets are exact.
    pub fn bounds_in_micros(&self) -> impl Iterator<Item = u64> {
        let of_mappings = self.mappings.iter().map(|mapping| (&mapping.observer, mapping.scale));
        of_mappings.chain([(&self.default_observer, 1.0)]).flat_map(|(observer, scale)| {
            let bounds = match observer {
                Observer::Histogram(bounds) => &bounds[..],
                Observer::Summary(_) => &[],
            };
            bounds.iter().map(move |bound| Self::bound_in_micros(*bound, scale))
        })
    }

    /// A bucket's bound is in milliseconds times the scale.
    pub fn bound_in_micros(bound: f64, scale: f64) -> u64 {
        (bound / scale * 1e3).round() as u64
    }
}

/// Replaces what Prometheus does not allow in a name with `_`, exactly as statsd_exporter does.
fn escape_name(name: &str) -> String {
    let mut escaped = String::with_capacity(name.len() + 1);
    if name.starts_with(|first: char| first.is_ascii_digit()) {
        escaped.push('_');
    }
    let mut previous = None;
    for character in name.chars() {
        let repeats_dash = character == '-' && previous == Some('-');
        if !repeats_dash {
            escaped.push(if character.is_ascii_alphanumeric() { character } else { '_' });
        }
        previous = Some(character);
    }
    escaped
}
