//! Builds a domain's tree and its rules from descriptor specs.

use std::sync::Arc;

use super::limits::{Calendars, Context};
use super::selector::{self, Regexes};
use super::{side_keys, warnings};
use crate::rules::matching::{Branch, SetBuilder, Siblings};
use crate::rules::problem::Report;
use crate::rules::spec::{DescriptorSpec, MAX_DEPTH, too_deep};
use crate::rules::wording::quoted;
use crate::rules::{Domain, Level, LoadOptions, Rule};

/// The results and caches that all domains of one load share.
#[derive(Default)]
pub struct Output {
    pub rules: Vec<Arc<Rule>>,
    pub report: Report,
    pub regex_sets: SetBuilder,
    calendars: Calendars,
    regexes: Regexes,
}

pub struct Builder<'a> {
    pub domain: &'a mut Domain,
    pub options: &'a LoadOptions,
    /// False if the domain's defaults could not be read, so that limits cannot be judged.
    pub check_limits: bool,
    pub output: &'a mut Output,
}

impl Builder<'_> {
    pub fn add(&mut self, specs: &[DescriptorSpec], siblings: &mut Siblings, path: &mut Vec<Arc<Level>>) {
        for spec in specs {
            let report = &mut self.output.report;
            if path.len() == MAX_DEPTH {
                return report.error_at(spec.origin.line, too_deep());
            }
            let location = report.location(spec.origin.line);
            let (level, selector) = selector::level(spec, &mut self.output.regexes, report);
            let level = Arc::new(level);
            side_keys::check_branch(spec, self.domain, report);

            path.push(level.clone());
            let rule = (self.check_limits && !spec.limits.is_empty()).then(|| self.rule(spec, path));
            let mut children = (!spec.descriptors.is_empty()).then(Box::<Siblings>::default);
            if let Some(children) = &mut children {
                self.add(&spec.descriptors, children, path);
            }
            path.pop();

            let Some(selector) = selector else { continue };
            let report = &mut self.output.report;
            warnings::branch(spec, &selector, siblings, report);
            let branch = Branch { level: level.clone(), location, rule, children };
            if let Err(earlier) = siblings.insert(selector, branch) {
                let fix = match spec.cidr {
                    Some(_) => "list each range once",
                    None => "join them, and list several limits under `rate_limits`",
                };
                let name = quoted(&level.to_string());
                report
                    .error_at(spec.origin.line, format!("{name} repeats the descriptor at {earlier}; {fix}"));
            }
        }
    }

    fn rule(&mut self, spec: &DescriptorSpec, path: &[Arc<Level>]) -> Arc<Rule> {
        let Output { rules, report, calendars, .. } = &mut *self.output;
        let checked = Context {
            defaults: self.domain.defaults,
            calendar_months: self.domain.calendar_months,
            names_in_headers: self.domain.response.is_some(),
            calendars,
            report,
        }
        .limits(&spec.limits);

        let rule = Arc::new(Rule {
            index: rules.len(),
            domain: self.domain.name.clone(),
            levels: path.to_vec(),
            shares_buckets: path.iter().any(|level| level.share_threshold),
            limits: checked.limits,
            replaces: checked.replaces,
            side_keys: side_keys::of_rule(&spec.limits, path, self.domain, report),
            shadow_mode: spec.shadow_mode,
            quota_mode: spec.quota_mode || self.options.quota_mode,
            detailed_metric: spec.detailed_metric,
            metadata: spec.metadata.clone(),
            location: report.location(spec.origin.line),
        });
        rules.push(rule.clone());
        rule
    }
}
