//! Where a source hands over the rules that it has loaded.

use super::keeper::{Fault, Load};
use crate::rules::RuleSet;

/// Receives the outcome of each load, on any thread. The source has already logged it.
pub trait Sink: Send + Sync {
    fn loaded(&self, rules: RuleSet);
    /// A load failed, wholly or in part. It follows `loaded` if the other parts brought something new.
    fn failed(&self, faults: &[Fault]);
}

/// Logs a load's outcome and hands it over.
pub fn announce(Load { rules, faults }: Load, sink: &dyn Sink) {
    if let Some(rules) = rules {
        deliver(rules, sink);
    }
    for fault in &faults {
        tracing::error!("these rules were not loaded, and those in force stay: {fault}");
    }
    if !faults.is_empty() {
        sink.failed(&faults);
    }
}

fn deliver(rules: RuleSet, sink: &dyn Sink) {
    for warning in &rules.warnings().listed {
        tracing::warn!("{warning}");
    }
    if rules.missing.is_some() {
        tracing::error!(
            "some rules have not loaded since the start, so calls for their domains fail until they do"
        );
    }
    let domains = rules.domains().len();
    let count = rules.rules().len();
    let version = rules.version().to_owned();
    sink.loaded(rules);
    if domains == 0 {
        tracing::warn!("there are no rules, so nothing is limited");
    } else {
        tracing::info!(domains, rules = count, version, "rules loaded");
    }
}
