//! Reads and validates a mapping file. Unknown keys are passed over, as statsd_exporter does.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use regex::Regex;
use serde::Deserialize;

use super::mapping::{Mapper, Mapping, MetricType, Observer};

const MAX_FILE_BYTES: u64 = 1 << 20;
/// The most mappings in a file. Each new series is tried against them one by one.
const MAX_MAPPINGS: usize = 1000;
const MAX_BUCKETS: usize = 200;
/// The defaults of Prometheus's client libraries.
const DEFAULT_BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
const DEFAULT_QUANTILES: [f64; 3] = [0.5, 0.9, 0.99];

#[derive(Debug, thiserror::Error)]
pub enum MapperError {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("it is larger than {} MiB", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("it has more than {MAX_MAPPINGS} mappings")]
    TooManyMappings,
    #[error("it is not a mapping file: {0}")]
    Yaml(#[from] serde_yaml::Error),
    #[error("`defaults`: {0}")]
    Defaults(Mistake),
    #[error("mapping {number} (`match: {pattern}`): {mistake}")]
    Mapping { number: usize, pattern: String, mistake: Mistake },
}

#[derive(Debug, thiserror::Error)]
pub enum Mistake {
    #[error("a glob is names and `*` between dots; for anything else, add `match_type: regex`")]
    Glob,
    #[error("{0}")]
    Regex(#[from] regex::Error),
    #[error("`name` is needed, and may have letters, digits, `_`, and groups such as `${{1}}`")]
    Name,
    #[error("{0:?} cannot be a label; use letters, digits and `_`, and neither `le` nor `quantile`")]
    Label(String),
    #[error("`scale` must be above zero")]
    Scale,
    #[error("`buckets` must rise, and there may be {MAX_BUCKETS}")]
    Buckets,
    #[error("each `quantile` must be from 0 to 1")]
    Quantiles,
}

/// The keys of a mapping. `defaults` has some of the same.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Keys {
    #[serde(rename = "match")]
    pattern: String,
    match_type: Option<MatchType>,
    match_metric_type: Option<MetricType>,
    action: Option<Action>,
    name: String,
    labels: Option<BTreeMap<String, String>>,
    help: Option<String>,
    scale: Option<f64>,
    observer_type: Option<ObserverType>,
    histogram_options: Option<ObserverOptions>,
    summary_options: Option<ObserverOptions>,
    glob_disable_ordering: bool,
    // The older spellings of `observer_type` and of the options.
    timer_type: Option<ObserverType>,
    buckets: Vec<f64>,
    quantiles: Vec<Quantile>,
}

#[derive(Default, Deserialize)]
struct File {
    defaults: Option<Keys>,
    mappings: Option<Vec<Keys>>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum MatchType {
    Glob,
    Regex,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Action {
    Map,
    Drop,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum ObserverType {
    Histogram,
    Summary,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObserverOptions {
    buckets: Vec<f64>,
    quantiles: Vec<Quantile>,
}

#[derive(Deserialize)]
struct Quantile {
    quantile: f64,
}

impl Mapper {
    pub fn from_file(path: &Path) -> Result<Self, MapperError> {
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a file").into());
        }
        if metadata.len() > MAX_FILE_BYTES {
            return Err(MapperError::TooLarge);
        }
        Self::from_yaml(&crate::input::text(&fs::read(path)?))
    }

    pub fn from_yaml(text: &str) -> Result<Self, MapperError> {
        let file = serde_yaml::from_str::<Option<File>>(text)?.unwrap_or_default();
        let defaults = file.defaults.unwrap_or_default();
        let default_observer = defaults.observer(&defaults).map_err(MapperError::Defaults)?;
        let mut numbered: Vec<(usize, Keys)> = (1..).zip(file.mappings.unwrap_or_default()).collect();
        if numbered.len() > MAX_MAPPINGS {
            return Err(MapperError::TooManyMappings);
        }
        // Every glob is tried before any regex. Without ordering, a name goes before a `*` in the same position.
        numbered.sort_by_cached_key(|(_, keys)| {
            let is_regex = keys.is_regex(&defaults);
            let by_stars = defaults.glob_disable_ordering && !is_regex;
            let stars = by_stars.then(|| keys.pattern.split('.').map(|part| part == "*").collect::<Vec<_>>());
            (is_regex, stars)
        });
        let validate = |(number, keys): (usize, Keys)| {
            keys.mapping(&defaults).map(Arc::new).map_err(|mistake| MapperError::Mapping {
                number,
                pattern: keys.pattern,
                mistake,
            })
        };
        Ok(Self { mappings: numbered.into_iter().map(validate).collect::<Result<_, _>>()?, default_observer })
    }
}

impl Keys {
    fn is_regex(&self, defaults: &Self) -> bool {
        self.match_type.or(defaults.match_type) == Some(MatchType::Regex)
    }

    fn mapping(&self, defaults: &Self) -> Result<Mapping, Mistake> {
        let drops = self.action == Some(Action::Drop);
        if !drops && !is_word(&self.name, "${}") {
            return Err(Mistake::Name);
        }
        let labels = self.labels.clone().unwrap_or_default();
        let is_reserved = |label: &str| matches!(label, "le" | "quantile") || label.starts_with("__");
        if let Some(label) = labels.keys().find(|label| !is_word(label, "") || is_reserved(label)) {
            return Err(Mistake::Label(label.clone()));
        }
        let scale = self.scale.unwrap_or(1.0);
        if !scale.is_finite() || scale <= 0.0 {
            return Err(Mistake::Scale);
        }
        Ok(Mapping {
            pattern: if self.is_regex(defaults) { Regex::new(&self.pattern)? } else { glob(&self.pattern)? },
            metric_type: self.match_metric_type,
            drops,
            name: self.name.clone(),
            labels,
            help: self.help.clone().filter(|help| !help.is_empty()),
            scale,
            observer: self.observer(defaults)?,
        })
    }

    fn observer(&self, defaults: &Self) -> Result<Observer, Mistake> {
        let layers = [self, defaults];
        let observer_type = layers.iter().find_map(|keys| keys.observer_type.or(keys.timer_type));
        if observer_type == Some(ObserverType::Histogram) {
            let given = layers.iter().map(|keys| keys.buckets()).find(|buckets| !buckets.is_empty());
            let mut bounds = given.unwrap_or(&DEFAULT_BUCKETS).to_vec();
            // The bucket that takes the rest is always there.
            bounds.pop_if(|last| *last == f64::INFINITY);
            let is_valid = bounds.len() <= MAX_BUCKETS && bounds.is_sorted_by(|lower, upper| lower < upper);
            return is_valid.then_some(Observer::Histogram(bounds)).ok_or(Mistake::Buckets);
        }
        let given = layers.iter().map(|keys| keys.quantiles()).find(|quantiles| !quantiles.is_empty());
        let mut quantiles = given.unwrap_or_else(|| DEFAULT_QUANTILES.to_vec());
        quantiles.sort_by(f64::total_cmp);
        quantiles.dedup();
        let is_valid = quantiles.iter().all(|quantile| (0.0..=1.0).contains(quantile));
        is_valid.then_some(Observer::Summary(quantiles)).ok_or(Mistake::Quantiles)
    }

    fn buckets(&self) -> &[f64] {
        let options = self.histogram_options.as_ref().filter(|options| !options.buckets.is_empty());
        options.map_or(&self.buckets, |options| &options.buckets)
    }

    fn quantiles(&self) -> Vec<f64> {
        let options = self.summary_options.as_ref().filter(|options| !options.quantiles.is_empty());
        options.map_or(&self.quantiles, |options| &options.quantiles).iter().map(|it| it.quantile).collect()
    }
}

/// A `*` stands for one whole part between dots.
fn glob(pattern: &str) -> Result<Regex, Mistake> {
    let is_literal = |part: &str| part.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let parts = pattern.split('.').map(|part| match part {
        "*" => Ok("([^.]*)"),
        _ if !part.is_empty() && is_literal(part) => Ok(part),
        _ => Err(Mistake::Glob),
    });
    Ok(Regex::new(&format!("^{}$", parts.collect::<Result<Vec<_>, _>>()?.join(r"\.")))?)
}

/// Whether the text is a Prometheus name, once the characters in `also` are allowed.
fn is_word(text: &str, also: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || also.contains(c))
}
