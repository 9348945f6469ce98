//! The debug port's `/stats`.

use std::fmt::Write;

use super::catalog::{RULE_PREFIX, families};
use crate::telemetry::Metrics;
use crate::telemetry::family::Value;
use crate::telemetry::series::STATS;

impl Metrics {
    /// Totals since the start, under their StatsD names. The page grows with the rules, so call this
    /// from a blocking task.
    pub fn stats_page(&self) -> String {
        let mut page = String::new();
        let tags = &self.tag_suffix;
        for family in families(self) {
            for (label, value) in &family.samples {
                let name = family.dotted_name(label);
                let _ = match value {
                    Value::Counter(count) => writeln!(page, "{name}{tags}: {count}"),
                    Value::Gauge(gauge) => writeln!(page, "{name}{tags}: {gauge}"),
                    Value::Histogram(histogram) => {
                        let sum = histogram.sum as f64 / histogram.steps_per_statsd_unit();
                        writeln!(page, "{name}.count{tags}: {}\n{name}.sum{tags}: {sum}", histogram.count())
                    }
                };
            }
        }
        for counters in self.rule_counters() {
            for (stat, count) in STATS.iter().zip(counters.counts()) {
                let _ = writeln!(page, "{RULE_PREFIX}.{}.{stat}{tags}: {count}", counters.path());
            }
        }
        page
    }
}
