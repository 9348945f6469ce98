//! statsd_exporter's mapping file, by which `PROMETHEUS_MAPPER_YAML` turns StatsD names into Prometheus
//! names and labels.
//!
//! ```yaml
//! mappings:
//!   - match: ratelimit.service.rate_limit.*.*.over_limit
//!     name: refused_hits
//!     labels: { domain: $1, rule: $2 }
//! ```
//!
//! With this file, `ratelimit.service.rate_limit.shop.user.over_limit` is exported as
//! `refused_hits{domain="shop",rule="user"}`.

mod file;
mod mapping;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

pub use self::file::MapperError;
use self::mapping::{Mapping, escape_name};
pub use self::mapping::{MetricType, Observer};

#[derive(Debug)]
pub struct Mapper {
    /// In the order in which they are tried.
    mappings: Vec<Arc<Mapping>>,
    /// The observer of a timer that no mapping matches.
    default_observer: Observer,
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
    pub fn from_file(path: &Path) -> Result<Self, MapperError> {
        Self::from_yaml(&file::read(path)?)
    }

    pub fn from_yaml(text: &str) -> Result<Self, MapperError> {
        let file::Parsed { mappings, default_observer } = file::parse(text)?;
        Ok(Self { mappings: mappings.into_iter().map(Arc::new).collect(), default_observer })
    }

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
