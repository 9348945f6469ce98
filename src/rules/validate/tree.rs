//! Builds a domain's tree and its rules from descriptor specs: which values each branch selects, and which entries are
//! side entries for its rule.

use std::borrow::Cow;
use std::sync::Arc;

use hashbrown::HashMap;

use super::limits::{Calendars, Context};
use super::warnings;
use crate::rules::matching::{Branch, RegexError, Selector, SetBuilder, Siblings, ValueRegex, parse_range};
use crate::rules::side_entries::SideKeys;
use crate::rules::spec::whole_request::{ScopeSpec, conditions_in_words};
use crate::rules::spec::{DescriptorSpec, LimitSpec};
use crate::rules::words::quoted;
use crate::rules::yaml::{Report, Spec, too_deep};
use crate::rules::{Domain, Level, Limit, MAX_DEPTH, Rule, TICKET_KEY};

const MAX_REGEXES: usize = 2_000;
/// A level's text goes into metric names and bucket ids, so it shows only so many ranges.
const RANGES_SHOWN: usize = 3;
/// Each set of side keys in a domain costs a request a pass over its entries.
const MAX_SETS: usize = 16;

/// Compiled regexes by their text, so that each is compiled once.
pub type Regexes = HashMap<String, Result<ValueRegex, RegexError>>;

/// The results and caches that all domains of one load share.
#[derive(Default)]
pub struct Output {
    pub rules: Vec<Arc<Rule>>,
    pub report: Report,
    pub regex_sets: SetBuilder,
    calendars: Calendars,
    pub regexes: Regexes,
}

pub struct Builder<'a> {
    pub domain: &'a mut Domain,
    /// Every rule has `quota_mode`.
    pub all_quota: bool,
    /// False if the domain's defaults could not be read, so that limits cannot be judged.
    pub check_limits: bool,
    /// Set while the branches of one of the domain's `limits` are added.
    pub scope: Option<ScopeSpec>,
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
            let (level, selector) = level(spec, &mut self.output.regexes, report);
            let level = Arc::new(level);
            check_reachable(spec, self.domain, report);

            path.push(level.clone());
            let rule = (self.check_limits && !spec.limits().is_empty()).then(|| self.rule(spec, path));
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
        let mut checked = Context { domain: self.domain, calendars, report }.limits(spec.limits());
        let mut specs = Cow::Borrowed(spec.limits());
        if let Some(key) = self.scope.as_ref().and_then(|scope| scope.distinct.as_ref()) {
            checked.limits.iter_mut().for_each(Limit::count_distinct);
            specs.to_mut().iter_mut().for_each(|limit| limit.holder_key = Some(key.clone()));
        }

        check_credits(spec.limits(), path, self.domain, report);
        let mut funded = spec.limits().iter().filter(|limit| limit.credits || limit.overage.is_some());
        if let Some(limit) = funded.next().filter(|_| spec.quota_mode || self.all_quota) {
            let cause = "a spent quota is served while another has room, so nothing would bound `credits` or `overage`";
            report.error(&limit.origin, "metered", format!("{cause}; turn `quota_mode` off for this rule"));
        }
        let rule = Arc::new(Rule {
            index: rules.len(),
            domain: self.domain.name.clone(),
            levels: path.to_vec(),
            shares_buckets: path.iter().any(|level| level.share_threshold),
            limits: checked.limits,
            replaces: checked.replaces,
            side_keys: side_keys(&specs, path, self.domain, report),
            shadow_mode: spec.shadow_mode,
            quota_mode: spec.quota_mode || self.all_quota,
            detailed_metric: spec.detailed_metric,
            metadata: spec.metadata.clone(),
            conditions: self.scope.as_ref().and_then(conditions_in_words),
            location: report.location(spec.origin.line),
            amended_at: spec
                .limits()
                .iter()
                .filter(|_| spec.origin.source.is_none())
                .find_map(|limit| limit.origin.amendment(""))
                .map(Box::new),
            kept_path: Default::default(),
        });
        rules.push(rule.clone());
        rule
    }
}

/// Returns the level that the spec describes and its selector, which is `None` if the spec has an error.
pub fn level(spec: &DescriptorSpec, regexes: &mut Regexes, report: &mut Report) -> (Level, Option<Selector>) {
    let failures = report.failures;
    let origin = &spec.origin;
    let value = spec.value.as_ref();
    let (pattern, selector) = match (value, &spec.regex, &spec.cidr) {
        (None, None, None) => (None, Some(Selector::Any)),
        (Some(value), None, None) => (Some(value.clone()), Some(Selector::Value(value.clone()))),
        (None, Some(text), None) => {
            let compiled = regex(text, regexes).map_err(|cause| {
                report.error(origin, "regex", format!("`regex` cannot be {}: {cause}", quoted(text)))
            });
            (Some(text.clone()), compiled.ok().map(Selector::Regex))
        }
        (None, None, Some(texts)) => {
            let (text, selector) = ranges(spec, texts, report);
            (Some(text), Some(selector))
        }
        _ => {
            let key = if spec.cidr.is_some() { "cidr" } else { "regex" };
            let message = "only one of `value`, `regex` and `cidr` may be given; use a descriptor for each";
            report.error(origin, key, message);
            (None, None)
        }
    };
    let by_pattern = spec.regex.is_some() || spec.cidr.is_some();
    let has_star = spec.key().contains('*') || value.is_some_and(|value| value.contains('*'));
    spec.check_keys(None, report);
    if by_pattern && spec.key().contains('*') {
        report.error(origin, "key", "a `key` with `*` cannot have `regex` or `cidr`; write the key out");
    }
    if spec.share_threshold && !by_pattern && !has_star && !origin.damaged {
        let fix = "give it a `value` with `*`, a `regex` or a `cidr`";
        report.error(origin, "share_threshold", format!("`share_threshold` needs a pattern to share; {fix}"));
    }
    let level = Level {
        key: spec.key().to_owned(),
        pattern,
        share_threshold: spec.share_threshold,
        value_to_metric: spec.value_to_metric,
    };
    (level, selector.filter(|_| report.failures == failures && !origin.damaged))
}

fn regex(text: &str, regexes: &mut Regexes) -> Result<ValueRegex, RegexError> {
    if regexes.len() >= MAX_REGEXES && !regexes.contains_key(text) {
        return Err(RegexError::TooMany(MAX_REGEXES));
    }
    regexes.entry_ref(text).or_insert_with(|| ValueRegex::new(text)).clone()
}

fn ranges(spec: &DescriptorSpec, texts: &[String], report: &mut Report) -> (String, Selector) {
    if texts.is_empty() {
        report.error(&spec.origin, "cidr", "`cidr` is empty; list a range, or remove the descriptor");
    }
    let mut ranges = Vec::with_capacity(texts.len());
    for text in texts {
        let Some(range) = parse_range(text.trim()) else {
            let fix = "write one such as 10.0.0.0/8 or \"fd00::/8\", and several as a list";
            report.error(&spec.origin, "cidr", format!("{} is not an address range; {fix}", quoted(text)));
            continue;
        };
        if range != range.trunc() {
            let message = format!("{range} covers all of {}; write that, or a longer prefix", range.trunc());
            report.warn(&spec.origin, "cidr", message);
        }
        ranges.push(range.trunc());
    }
    let mut shown: Vec<String> = ranges.iter().take(RANGES_SHOWN).map(ToString::to_string).collect();
    shown.extend((ranges.len() > RANGES_SHOWN).then(|| "...".to_owned()));
    (shown.join(","), Selector::Ranges(ranges))
}

/// The side keys of the rule with these limits, at `path`. They are added to those of the domain.
fn side_keys(
    limits: &[LimitSpec],
    path: &[Arc<Level>],
    domain: &mut Domain,
    report: &mut Report,
) -> Option<Arc<SideKeys>> {
    let mut keys = SideKeys::default();
    let mut last_named = None;
    for limit in limits {
        for (name, given, known) in [
            ("holder_key", &limit.holder_key, &mut keys.holder),
            ("fair_by", &limit.fair_by, &mut keys.fair_by),
            ("priority_key", &limit.priority_key, &mut keys.priority),
        ] {
            let Some(key) = given else { continue };
            let fault = if path.iter().any(|level| level.key == *key) {
                "is also a `key` on the way here; its entry is left out of matching, so remove that level"
            } else if known.get_or_insert_with(|| key.clone()) != key {
                "differs from that of an earlier limit here; use one for the descriptor"
            } else if key == TICKET_KEY {
                "is the key of tickets; use another"
            } else {
                last_named = Some((limit, name));
                continue;
            };
            report.error(&limit.origin, name, format!("`{name}` {} {fault}", quoted(key)));
        }
    }
    let (limit, name) = last_named?;
    if let Some(known) = domain.side_keys.iter().find(|known| ***known == keys) {
        return Some(Arc::clone(known));
    }
    if domain.side_keys.len() == MAX_SETS {
        let what = "different holder keys, or combinations of those with `fair_by` and `priority_key`";
        report.error(&limit.origin, name, format!("a domain may have {MAX_SETS} {what}; reuse one"));
        return None;
    }
    domain.side_keys.push(Arc::new(keys));
    domain.side_keys.last().cloned()
}

/// Credits are a client's, and are taken in one atomic step with the bucket.
fn check_credits(limits: &[LimitSpec], path: &[Arc<Level>], domain: &Domain, report: &mut Report) {
    let is_client =
        |level: &Arc<Level>| domain.client_key.as_ref() == Some(&level.key) && !level.share_threshold;
    for limit in limits.iter().filter(|limit| limit.credits) {
        let fault = if !path.iter().any(is_client) {
            "belong to a client; set the domain's `client_key`, and put this limit under that key"
        } else if domain.shard_by.is_some() && domain.shard_by != domain.client_key {
            "must be on one shard with all of their client's buckets; make `shard_by` the `client_key`"
        } else {
            continue;
        };
        report.error(&limit.origin, "credits", format!("`credits` {fault}"));
    }
}

/// Reports a branch whose key is that of a side entry of the whole domain, so that nothing can reach it.
fn check_reachable(spec: &DescriptorSpec, domain: &Domain, report: &mut Report) {
    if domain.plan_key.as_deref() == Some(spec.key()) {
        let cause = format!("`key` {} is also the domain's `plan_key`", quoted(spec.key()));
        let fix = "its entry is left out of matching, so remove this level and put the amounts under `plans`";
        report.error(&spec.origin, "key", format!("{cause}; {fix}"));
    } else if spec.key() == TICKET_KEY {
        let message =
            format!("`{TICKET_KEY}` is left out of matching, so nothing reaches this level; remove it");
        report.warn(&spec.origin, "key", message);
    }
}
