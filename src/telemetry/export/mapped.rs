//! envoyproxy/ratelimit's metrics under the names and labels of a mapper.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::catalog::{RULE_PREFIX, RuleFamily};
use super::exposition::{pairs, write_header, write_sample};
use crate::telemetry::family::{Family, Value};
use crate::telemetry::instruments::Distribution;
use crate::telemetry::mapper::{Mapper, MetricType, Observer, Target};
use crate::telemetry::series::{Counts, STATS};
use crate::telemetry::{Metrics, RuleCounters};

type Labels = Vec<(String, String)>;

/// What is kept between scrapes. It has entries only for live series, so their bounds are its bounds.
pub struct MappedSeries {
    mapper: Arc<Mapper>,
    /// The rules that have been hit, by the address of their counters, so that each is mapped once.
    rules: HashMap<usize, MappedRule>,
    /// The counts of removed rules, by the name and labels of a series that other rules still add to.
    /// Without them the sum would fall, which Prometheus takes for a restart.
    retired: HashMap<(String, Labels), f64>,
    response_time: Timer,
}

struct MappedRule {
    /// Keeps the address from being reused, without keeping the series alive.
    _counters: Weak<RuleCounters>,
    /// The target of each of `STATS`, or `None` where the mapper drops it.
    targets: [Option<Target>; STATS.len()],
    counts: Counts,
}

/// The series of one name. Several StatsD names can map to one series, which is then their sum.
struct Sums<'a> {
    metric_type: MetricType,
    help: &'a str,
    by_labels: BTreeMap<&'a Labels, f64>,
}

impl MappedSeries {
    pub fn new(mapper: Arc<Mapper>) -> Self {
        Self { mapper, rules: HashMap::new(), retired: HashMap::new(), response_time: Timer::default() }
    }

    /// Writes the `families` and the counters of every rule.
    pub fn write(
        &mut self,
        out: &mut String,
        metrics: &Metrics,
        families: &[Family],
        now: Instant,
    ) -> fmt::Result {
        self.refresh_rules(metrics);
        let mut numbers = Vec::new();
        let mut timers = Vec::new();
        for family in families {
            for (label, value) in &family.samples {
                let (metric_type, number) = match value {
                    Value::Counter(count) => (MetricType::Counter, *count as f64),
                    Value::Gauge(gauge) => (MetricType::Gauge, *gauge as f64),
                    Value::Histogram(_) => (MetricType::Observer, 0.0),
                };
                let statsd_name = family.dotted_name(label) + &metrics.tag_suffix;
                let Some(target) = self.mapper.target(&statsd_name, metric_type) else { continue };
                match value {
                    Value::Histogram(observed) => timers.push((target, family.help, observed)),
                    _ => numbers.push((target, family.help, metric_type, number)),
                }
            }
        }

        let helps: Vec<&str> = RuleFamily::all().map(|family| family.help).collect();
        let of_service = numbers.iter().map(|(target, help, kind, number)| (target, *help, *kind, *number));
        let of_rules = self.rules.values().flat_map(MappedRule::samples);
        let of_rules =
            of_rules.map(|(stat, target, count)| (target, helps[stat], MetricType::Counter, count));
        let mut names = sum_by_name(of_service.chain(of_rules));
        self.retired.retain(|(name, labels), count| {
            let sum = names.get_mut(name.as_str()).and_then(|sums| sums.by_labels.get_mut(labels));
            sum.map(|sum| *sum += *count).is_some()
        });
        // A page on which one name has two types is refused whole, so the timer keeps its name.
        for (target, ..) in &timers {
            for suffix in ["", "_bucket", "_sum", "_count"] {
                names.remove(format!("{}{suffix}", target.name).as_str());
            }
        }
        for (name, sums) in names {
            let kind = if sums.metric_type == MetricType::Gauge { "gauge" } else { "counter" };
            write_header(out, name, kind, sums.help)?;
            sums.by_labels
                .into_iter()
                .try_for_each(|(labels, sum)| write_sample(out, name, pairs(labels), sum))?;
        }
        timers.iter().try_for_each(|(target, help, observed)| {
            let help = target.help().unwrap_or(help);
            write_header(out, &target.name, self.mapper.observer(target).kind(), help)?;
            self.response_time.write(out, target, self.mapper.observer(target), observed, now)
        })
    }

    /// Takes the current counts, maps the rules that have had their first hit, and retires removed ones.
    fn refresh_rules(&mut self, metrics: &Metrics) {
        let mut gone = std::mem::take(&mut self.rules);
        for counters in metrics.series.all() {
            let counts = counters.counts();
            if counts == Counts::default() {
                continue;
            }
            let address = Arc::as_ptr(&counters).addr();
            let rule = gone.remove(&address).unwrap_or_else(|| {
                let name = |stat| format!("{RULE_PREFIX}.{}.{stat}{}", counters.path(), metrics.tag_suffix);
                let targets = STATS.map(|stat| self.mapper.target(&name(stat), MetricType::Counter));
                MappedRule { _counters: Arc::downgrade(&counters), targets, counts }
            });
            self.rules.insert(address, MappedRule { counts, ..rule });
        }
        for (_, target, count) in gone.values().flat_map(MappedRule::samples) {
            *self.retired.entry((target.name.clone(), target.labels.clone())).or_default() +=
                count * target.scale();
        }
    }
}

impl MappedRule {
    /// The index in `STATS`, the target and the count of each counter that is not dropped.
    fn samples(&self) -> impl Iterator<Item = (usize, &Target, f64)> {
        let targets = self.targets.iter().enumerate();
        targets.filter_map(|(stat, target)| Some((stat, target.as_ref()?, self.counts[stat] as f64)))
    }
}

/// A name takes the type of its first sample, and samples of another type are left out. A counter that no
/// mapping names appears with its first count, since each is a metric of its own.
fn sum_by_name<'a>(
    samples: impl Iterator<Item = (&'a Target, &'a str, MetricType, f64)>,
) -> BTreeMap<&'a str, Sums<'a>> {
    let mut names = BTreeMap::new();
    for (target, help, metric_type, number) in samples {
        if number == 0.0 && metric_type == MetricType::Counter && !target.is_mapped() {
            continue;
        }
        let help = target.help().unwrap_or(help);
        let new = || Sums { metric_type, help, by_labels: BTreeMap::new() };
        let sums = names.entry(target.name.as_str()).or_insert_with(new);
        if sums.metric_type == metric_type {
            *sums.by_labels.entry(&target.labels).or_default() += number * target.scale();
        }
    }
    names
}

/// A summary's quantiles cover about this long, as in Prometheus's client libraries.
const SUMMARY_AGE: Duration = Duration::from_secs(600);
/// The start of that time moves on in steps of this length.
const SUMMARY_STEP: Duration = Duration::from_secs(120);

/// A timer as the histogram or the summary that a mapper asks for.
#[derive(Default)]
struct Timer {
    /// Earlier states of the timer's histogram, oldest first, for a summary's quantiles.
    snapshots: VecDeque<(Instant, Distribution)>,
}

impl Timer {
    fn write(
        &mut self,
        out: &mut String,
        target: &Target,
        observer: &Observer,
        observed: &Distribution,
        now: Instant,
    ) -> fmt::Result {
        let Target { name, labels, .. } = target;
        let scaled = |steps: f64| steps / observed.steps_per_statsd_unit() * target.scale();
        match observer {
            Observer::Histogram(bounds) => {
                let bucket = format!("{name}_bucket");
                for bound in bounds {
                    let count = observed.count_up_to(Mapper::bound_in_micros(*bound, target.scale()));
                    write_sample(out, &bucket, pairs(labels).chain([("le", &*bound.to_string())]), count)?;
                }
                write_sample(out, &bucket, pairs(labels).chain([("le", "+Inf")]), observed.count())?;
            }
            Observer::Summary(quantiles) => {
                let recent = self.recent(observed, now);
                for quantile in quantiles {
                    let value =
                        if recent.count() == 0 { f64::NAN } else { scaled(recent.quantile(*quantile)) };
                    write_sample(
                        out,
                        name,
                        pairs(labels).chain([("quantile", &*quantile.to_string())]),
                        value,
                    )?;
                }
            }
        }
        write_sample(out, &format!("{name}_sum"), pairs(labels), scaled(observed.sum as f64))?;
        write_sample(out, &format!("{name}_count"), pairs(labels), observed.count())
    }

    /// What has been observed in about the last `SUMMARY_AGE`.
    fn recent(&mut self, observed: &Distribution, now: Instant) -> Distribution {
        let is_older = |age, (taken, _): &(Instant, Distribution)| now.duration_since(*taken) >= age;
        if self.snapshots.back().is_none_or(|newest| is_older(SUMMARY_STEP, newest)) {
            self.snapshots.push_back((now, observed.clone()));
        }
        while self.snapshots.get(1).is_some_and(|second| is_older(SUMMARY_AGE, second)) {
            self.snapshots.pop_front();
        }
        let start = self.snapshots.front().filter(|oldest| is_older(SUMMARY_AGE, oldest));
        start.map_or_else(|| observed.clone(), |(_, earlier)| observed.since(earlier))
    }
}
