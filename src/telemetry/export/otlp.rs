//! Metrics by OTLP, cumulative and under their Prometheus names. The messages are built here because
//! the SDK cannot export a histogram that it did not count itself.

use std::sync::Arc;

use opentelemetry::KeyValue;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1 as common;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, Gauge, Histogram, HistogramDataPoint, Metric, NumberDataPoint, ResourceMetrics,
    ScopeMetrics, Sum, number_data_point,
};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::transform::common::tonic::Attributes;

use super::catalog::{self, RuleFamily};
use crate::clock::Clock;
use crate::telemetry::family::{Family, Value};
use crate::telemetry::otlp::MetricsClient;
use crate::telemetry::{Metrics, path};

/// Keeps a message under the 4 MiB that collectors accept by default.
const MAX_POINTS_IN_MESSAGE: usize = 2000;
const CUMULATIVE: i32 = AggregationTemporality::Cumulative as i32;

pub struct OtlpMetrics {
    client: MetricsClient,
    metrics: Arc<Metrics>,
    resource: Resource,
    started: u64,
}

impl OtlpMetrics {
    pub fn new(client: MetricsClient, resource: &[(String, String)], metrics: Arc<Metrics>) -> Self {
        let attributes = attributes(resource.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        Self {
            client,
            metrics,
            resource: Resource { attributes, ..Resource::default() },
            started: unix_nanos(),
        }
    }

    pub async fn export(&self) {
        let metrics = self.metrics.clone();
        let resource = self.resource.clone();
        let interval = Interval { start: self.started, end: unix_nanos() };
        let messages = tokio::task::spawn_blocking(move || interval.messages(&metrics, &resource)).await;
        for message in messages.unwrap_or_default() {
            if !self.client.send(message).await {
                break;
            }
        }
    }
}

/// The time that cumulative points cover, in Unix nanoseconds.
struct Interval {
    start: u64,
    end: u64,
}

impl Interval {
    fn messages(&self, metrics: &Metrics, resource: &Resource) -> Vec<ExportMetricsServiceRequest> {
        let service = catalog::families(metrics).iter().map(|family| self.metric(family)).collect();
        let mut messages = vec![message(service, resource)];
        let sums = metrics.series.by_labels();
        for family in RuleFamily::all() {
            for samples in family.samples(&sums).collect::<Vec<_>>().chunks(MAX_POINTS_IN_MESSAGE) {
                let point =
                    |(path, count): &(&str, u64)| self.point(attributes(path::labels(path)), signed(*count));
                let data = sum(samples.iter().map(point).collect());
                messages.push(message(vec![metric(&family.name, family.help, data)], resource));
            }
        }
        messages
    }

    fn metric(&self, family: &Family) -> Metric {
        let mut counts = Vec::new();
        let mut gauges = Vec::new();
        let mut histograms = Vec::new();
        for (label, value) in &family.samples {
            let attributes = attributes((!family.label.is_empty()).then_some((family.label, label.as_str())));
            match value {
                Value::Counter(count) => counts.push(self.point(attributes, signed(*count))),
                Value::Gauge(gauge) => gauges.push(self.point(attributes, *gauge)),
                Value::Histogram(histogram) => histograms.push(HistogramDataPoint {
                    attributes,
                    start_time_unix_nano: self.start,
                    time_unix_nano: self.end,
                    count: histogram.count(),
                    sum: Some(histogram.sum as f64 / histogram.steps_per_unit()),
                    bucket_counts: histogram.counts.clone(),
                    explicit_bounds: histogram
                        .bounds
                        .iter()
                        .map(|bound| *bound as f64 / histogram.steps_per_unit())
                        .collect(),
                    ..HistogramDataPoint::default()
                }),
            }
        }
        let data = if !histograms.is_empty() {
            Data::Histogram(Histogram { data_points: histograms, aggregation_temporality: CUMULATIVE })
        } else if !gauges.is_empty() {
            Data::Gauge(Gauge { data_points: gauges })
        } else {
            sum(counts)
        };
        metric(family.name, family.help, data)
    }

    fn point(&self, attributes: Vec<common::KeyValue>, value: i64) -> NumberDataPoint {
        NumberDataPoint {
            attributes,
            start_time_unix_nano: self.start,
            time_unix_nano: self.end,
            value: Some(number_data_point::Value::AsInt(value)),
            ..NumberDataPoint::default()
        }
    }
}

fn sum(data_points: Vec<NumberDataPoint>) -> Data {
    Data::Sum(Sum { data_points, aggregation_temporality: CUMULATIVE, is_monotonic: true })
}

fn metric(name: &str, help: &str, data: Data) -> Metric {
    let unit = if name.ends_with("_seconds") { "s" } else { "" };
    Metric {
        name: name.into(),
        description: help.into(),
        unit: unit.into(),
        data: Some(data),
        ..Metric::default()
    }
}

fn message(metrics: Vec<Metric>, resource: &Resource) -> ExportMetricsServiceRequest {
    let scope = Some(common::InstrumentationScope { name: "weir".to_owned(), ..Default::default() });
    let scope_metrics = vec![ScopeMetrics { scope, metrics, ..ScopeMetrics::default() }];
    let resource_metrics =
        ResourceMetrics { resource: Some(resource.clone()), scope_metrics, ..Default::default() };
    ExportMetricsServiceRequest { resource_metrics: vec![resource_metrics] }
}

fn attributes<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<common::KeyValue> {
    Attributes::from(pairs.into_iter().map(|(name, value)| KeyValue::new(name.to_owned(), value.to_owned())))
        .0
}

fn signed(count: u64) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

fn unix_nanos() -> u64 {
    Clock::default().now() * 1000
}
