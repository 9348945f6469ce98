//! The page that Prometheus scrapes. The text is written here because client libraries add
//! `_total` to every counter, which the names of envoyproxy/ratelimit lack.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use http::{StatusCode, Uri};
use tokio::sync::Mutex;

use super::catalog::{self, RuleFamily};
use super::exposition::{write_header, write_sample};
use super::mapped::MappedSeries;
use super::process;
use crate::telemetry::family::{Family, Value};
use crate::telemetry::metrics::RESPONSE_TIME;
use crate::telemetry::settings::PrometheusSettings;
use crate::telemetry::{Metrics, path};

struct Page {
    settings: PrometheusSettings,
    metrics: Arc<Metrics>,
    /// What the mapper keeps between scrapes. Its lock makes scrapes take turns even without a mapper, so
    /// that many at once cannot take the processor from requests.
    mapped: Arc<Mutex<Option<MappedSeries>>>,
}

pub fn routes(settings: PrometheusSettings, metrics: Arc<Metrics>) -> Router {
    let mapped = Arc::new(Mutex::new(settings.mapper.clone().map(MappedSeries::new)));
    Router::new().fallback(scrape).with_state(Arc::new(Page { settings, metrics, mapped }))
}

async fn scrape(State(page): State<Arc<Page>>, uri: Uri) -> Response {
    if uri.path() != page.settings.path {
        return (StatusCode::NOT_FOUND, format!("metrics are at {}\n", page.settings.path)).into_response();
    }
    let mut mapped = page.mapped.clone().lock_owned().await;
    let rendering = tokio::task::spawn_blocking(move || {
        let mut text = match &mut *mapped {
            Some(mapped) => render_mapped(&page.metrics, mapped),
            None => render(&page.metrics, page.settings.response_time_in_milliseconds),
        }?;
        process::write(&mut text).map(|()| text)
    });
    match rendering.await {
        Ok(Ok(text)) => ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

/// The mapper applies only to the metrics that it was written for. Many mappers end by dropping everything
/// else, which would silence the alerts on Weir's own.
pub fn render_mapped(metrics: &Metrics, mapped: &mut MappedSeries) -> Result<String, fmt::Error> {
    let mut out = String::new();
    let (compatible, own): (Vec<_>, Vec<_>) =
        catalog::families(metrics).into_iter().partition(Family::is_compatible);
    mapped.write(&mut out, metrics, &compatible, Instant::now())?;
    own.iter().try_for_each(|family| write_family(&mut out, family, false))?;
    Ok(out)
}

/// The page with the names of envoyproxy/ratelimit's default mapper.
pub fn render(metrics: &Metrics, response_time_in_milliseconds: bool) -> Result<String, fmt::Error> {
    let mut out = String::new();
    for family in catalog::families(metrics) {
        write_family(&mut out, &family, response_time_in_milliseconds && family.name == RESPONSE_TIME)?;
    }
    let sums = metrics.series.by_labels();
    for family in RuleFamily::all() {
        let RuleFamily { name, help, .. } = &family;
        write_header(&mut out, name, "counter", help)?;
        for (path, count) in family.samples(&sums) {
            write_sample(&mut out, name, path::labels(path), count)?;
        }
    }
    Ok(out)
}

fn write_family(out: &mut String, family: &Family, in_milliseconds: bool) -> fmt::Result {
    let Family { name, help, .. } = family;
    let kind = match family.samples.first() {
        Some((_, Value::Gauge(_))) => "gauge",
        Some((_, Value::Histogram(_))) => "histogram",
        _ => "counter",
    };
    write_header(out, name, kind, help)?;
    for (label_value, value) in &family.samples {
        let label = (!family.label.is_empty()).then_some((family.label, label_value.as_str()));
        match value {
            Value::Counter(count) => write_sample(out, name, label, count)?,
            Value::Gauge(gauge) => write_sample(out, name, label, gauge)?,
            Value::Histogram(histogram) => {
                let unit = if in_milliseconds {
                    histogram.steps_per_statsd_unit()
                } else {
                    histogram.steps_per_unit()
                };
                let bounds = histogram.bounds.iter().map(|bound| (*bound as f64 / unit).to_string());
                let mut so_far = 0;
                for (bound, count) in bounds.chain(["+Inf".to_owned()]).zip(&histogram.counts) {
                    so_far += count;
                    let labels = label.into_iter().chain([("le", bound.as_str())]);
                    write_sample(out, &format!("{name}_bucket"), labels, so_far)?;
                }
                write_sample(out, &format!("{name}_sum"), label, histogram.sum as f64 / unit)?;
                write_sample(out, &format!("{name}_count"), label, so_far)?;
            }
        }
    }
    Ok(())
}
