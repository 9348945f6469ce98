//! Matches what Envoy can send against the rules, in both directions.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use super::actions::Prediction;
use super::filters::{Call, Envoys};
use crate::algorithm::Algorithm;
use crate::clock::micros;
use crate::limiter::longest_hold;
use crate::rules::{
    Domain, Limit, Location, Problems, Rule, RuleSet, Side, Spelling, TICKET_KEY, descriptor, did_you_mean,
};

/// `--list` names at most this many of a descriptor's rules.
const MAX_RULES_LISTED: usize = 5;

#[derive(Default)]
pub struct Review {
    pub warnings: Problems,
    /// What could not be followed, and what cannot be judged for that reason.
    pub notes: Problems,
    /// One line for each descriptor that Envoy can send, with the rules that it meets.
    pub descriptors: Vec<String>,
}

/// A descriptor of a call, and the rules that it can meet.
struct Matched<'a> {
    descriptor: &'a Prediction,
    rules: Vec<&'a Rule>,
}

struct Reviewer<'a> {
    rules: &'a RuleSet,
    envoys: &'a Envoys,
    /// The rules that each descriptor meets in a domain.
    matches: HashMap<(&'a str, &'a Prediction), Vec<&'a Rule>>,
    /// The indexes of the rules that something meets.
    reached: HashSet<usize>,
    review: Review,
}

pub fn review(rules: &RuleSet, envoys: &Envoys) -> Review {
    let mut reviewer = Reviewer {
        rules,
        envoys,
        matches: HashMap::new(),
        reached: HashSet::new(),
        review: Review::default(),
    };
    for (location, message) in &envoys.findings.warnings {
        reviewer.warn(location, message.clone());
    }
    for (location, message) in &envoys.findings.notes {
        reviewer.review.notes.add(location.clone(), message.clone());
    }
    envoys.calls.iter().for_each(|call| reviewer.review_call(call));
    reviewer.find_unreached_rules();
    reviewer.review
}

impl<'a> Reviewer<'a> {
    fn warn(&mut self, location: &Location, message: String) {
        self.review.warnings.add(location.clone(), message);
    }

    fn review_call(&mut self, call: &'a Call) {
        let Some(domain) = self.rules.domain(call.domain.as_bytes()) else {
            let near = did_you_mean(&call.domain, self.rules.domains().iter().map(|domain| &*domain.name));
            let fix = near.map(|near| format!("; {near}")).unwrap_or_default();
            let message =
                format!("the rules have no domain {:?}, so this filter limits nothing{fix}", call.domain);
            return self.warn(&call.domain_location, message);
        };
        let matched = |descriptor| Matched { descriptor, rules: self.rules_of(domain, descriptor) };
        let matched: Vec<Matched<'a>> = call.descriptors.iter().map(matched).collect();
        matched.iter().for_each(|it| self.review_paths(call, domain, it));
        let (after, before): (Vec<_>, Vec<_>) = matched.iter().partition(|it| it.descriptor.on_stream_done);
        let variants =
            Vec::from_iter(before.iter().filter_map(|it| it.descriptor.variants().into_iter().next()));
        for rule in domain.reach_limits(&Vec::from_iter(variants.iter().flatten())) {
            let Some(first) = before.first() else { break };
            // Such a limit takes its side entries from any descriptor, and is reported to by the ticket alone.
            let keys = || rule.side_keys.iter().flat_map(|keys| keys.iter());
            let check =
                before.iter().find(|it| keys().all(|(_, key)| it.descriptor.may_have(key))).unwrap_or(first);
            let after = Vec::from_iter(
                after.iter().map(|it| it.descriptor).filter(|it| it.is_ticket_alone() || it.is_refund),
            );
            self.reached.insert(rule.index);
            self.review_rule(call, check.descriptor, rule, &after);
        }
        for check in before {
            for rule in &check.rules {
                let meets_rule = |it: &&&Matched<'a>| {
                    it.descriptor.is_ticket_alone()
                        || it.rules.binary_search_by_key(&rule.index, |it| it.index).is_ok()
                };
                let after: Vec<&Prediction> =
                    after.iter().filter(meets_rule).map(|it| it.descriptor).collect();
                self.review_rule(call, check.descriptor, rule, &after);
            }
        }
    }

    /// The rules that the descriptor can meet, in their order. The first time, this lists it and warns if it meets
    /// none.
    fn rules_of(&mut self, domain: &'a Domain, descriptor: &'a Prediction) -> Vec<&'a Rule> {
        if let Some(rules) = self.matches.get(&(&*domain.name, descriptor)) {
            return rules.clone();
        }
        let reaches: Vec<_> = descriptor.variants().iter().map(|entries| domain.reach(entries)).collect();
        // A request that lacks an optional entry may well be meant to pass, so only the whole descriptor must match.
        if let Some(dead_end) = reaches.first().and_then(|whole| whole.dead_end.as_ref())
            && !descriptor.has_limit
            && !descriptor.is_ticket_alone()
        {
            let message =
                format!("the descriptor `{descriptor}` meets no rule of {:?}: {dead_end}", domain.name);
            self.warn(&descriptor.location, message);
        }
        let by_index: BTreeMap<usize, &Rule> =
            reaches.iter().flat_map(|reach| &reach.rules).map(|rule| (rule.index, *rule)).collect();
        self.reached.extend(by_index.keys());
        let rules: Vec<&Rule> = by_index.into_values().collect();
        self.review.descriptors.push(listing(domain, descriptor, &rules));
        self.matches.insert((&domain.name, descriptor), rules.clone());
        rules
    }

    /// Warns if a client can leave a path's bucket by spelling the path another way.
    fn review_paths(&mut self, call: &Call, domain: &Domain, matched: &Matched<'_>) {
        let is_raw = |key: &&str| domain.normalize.spelling_of(key.as_bytes()) != Some(Spelling::Path);
        let takes_any_query = |pattern: &String| pattern.ends_with('*') || pattern.contains(r"\?");
        for key in matched.descriptor.raw_path_keys().filter(is_raw) {
            let limiting = matched.rules.iter().filter(|rule| !rule.limits.is_empty());
            let levels =
                Vec::from_iter(limiting.flat_map(|rule| &rule.levels).filter(|level| level.key == key));
            let are_shared = levels
                .iter()
                .all(|it| it.share_threshold && it.pattern.as_ref().is_some_and(takes_any_query));
            let is_read = !levels.is_empty() || domain.limits.reads(key.as_bytes());
            let cause = if !are_shared || domain.limits.reads_exactly(key.as_bytes()) {
                "with its query, so a client gets past the limit by adding `?n=1`"
            } else if is_read && !call.normalises_paths {
                "as the client spelt it, so without `normalize_path` and `merge_slashes` a `//` gets past the limit"
            } else {
                continue;
            };
            let fix = format!("give the domain `normalize: {{ {key}: path }}`");
            self.warn(&matched.descriptor.location, format!("the entry `{key}` has the path {cause}; {fix}"));
        }
    }

    /// Warns of what the rule needs from Envoy, beyond the descriptor `check`. `after` are the descriptors that meet
    /// the rule after the response.
    fn review_rule(&mut self, call: &Call, check: &Prediction, rule: &Rule, after: &[&Prediction]) {
        let place = &rule.location;
        for (side, key) in rule.side_keys.iter().flat_map(|keys| keys.iter()) {
            if !check.may_have(key) {
                let message = format!(
                    "the descriptor `{check}` has no entry `{key}`, which names {} for the rule at {place}",
                    side.meaning()
                );
                self.warn(&check.location, message);
            }
        }
        let has_holder =
            rule.side_keys.iter().flat_map(|keys| keys.iter()).any(|(side, _)| side == Side::Holder);
        let is_released_by_holder = has_holder && after.iter().any(|release| release.is_refund);
        for limit in &rule.limits {
            if let Some(key) = key_that_needs_reports(limit) {
                let is_for_limit = |it: &&Prediction| {
                    it.named_limit().is_none_or(|name| limit.name.as_deref() == Some(name))
                };
                let after = Vec::from_iter(after.iter().copied().filter(is_for_limit));
                self.review_reports(call, check, &format!("`{key}` at {place}"), &after, true);
            } else if limit.period.is_none() && !is_released_by_holder {
                self.review_reports(call, check, &format!("the concurrency limit at {place}"), after, false);
            }
            if let Some(timeout) = call.timeout.filter(|_| !rule.shadow_mode && !limit.trial) {
                self.review_timeout(call, timeout, rule, limit);
            }
        }
    }

    fn review_reports(
        &mut self,
        call: &Call,
        check: &Prediction,
        subject: &str,
        after: &[&Prediction],
        needs_cost: bool,
    ) {
        let (namespace, name) = (&call.metadata_namespace, format!("ticket.{}", call.domain));
        let source = format!("`metadata_key: {{ key: {namespace}, path: [{{ key: {name} }}] }}`");
        let reports: Vec<_> = after.iter().filter(|report| report.may_have(TICKET_KEY)).collect();
        if reports.is_empty() {
            let cost = if needs_cost { ", a `hits_addend`," } else { "" };
            let message = format!(
                "nothing reports to {subject}; add an item with `apply_on_stream_done: true`{cost} and one `metadata` \
                 action, with `descriptor_key: {TICKET_KEY}` and {source}"
            );
            self.warn(&check.location, message);
        }
        for report in reports {
            if report
                .ticket_source
                .as_ref()
                .is_some_and(|it| it.namespace != *namespace || it.path != [&*name])
            {
                let message =
                    format!("this report to {subject} never finds its ticket, which is at {source}");
                self.warn(&report.location, message);
            } else if needs_cost && !report.has_cost {
                let message = format!(
                    "this report to {subject} has no `hits_addend` that Envoy reads, so the real cost never arrives"
                );
                self.warn(&report.location, message);
            }
        }
    }

    fn review_timeout(&mut self, call: &Call, timeout: Duration, rule: &Rule, limit: &Limit) {
        let params = limit.params;
        if params.algorithm != Algorithm::LeakyBucket || params.rate == 0 {
            return;
        }
        let (window, rate) = (u128::from(params.window), u128::from(params.rate));
        let longest_wait = u128::from(params.size.saturating_sub(1)) * window / rate;
        let hold = u128::from(micros(longest_hold(timeout)));
        if hold < longest_wait {
            let message = format!(
                "a timeout of {timeout:?} is too short for the leaky bucket at {}: its last request waits {:?}, so \
                 only {} of its burst of {} can be used; raise `timeout` or lower `burst`",
                rule.location,
                Duration::from_micros(longest_wait.try_into().unwrap_or(u64::MAX)),
                1 + hold * rate / window,
                params.size,
            );
            self.warn(&call.timeout_location, message);
        }
    }

    fn find_unreached_rules(&mut self) {
        let called: HashSet<&str> = self.envoys.calls.iter().map(|call| &*call.domain).collect();
        let unused = self.rules_of_unused_actions();
        let mut uncalled_domains = HashSet::new();
        for rule in self.rules.rules().iter().filter(|rule| !self.reached.contains(&rule.index)) {
            let levels: Vec<String> =
                rule.levels.iter().map(|level| descriptor::visible(&level.to_string())).collect();
            let subject = format!("nothing that Envoy sends meets the rule `{}`", levels.join(","));
            let message = match unused.get(&rule.index) {
                Some((location, reason)) => {
                    format!("{subject}; the actions at {location} would, but {reason}")
                }
                None if called.contains(&*rule.domain) => subject,
                None if self.has_forward_auth(&rule.domain) => continue,
                None if uncalled_domains.insert(&rule.domain) => {
                    format!(
                        "Envoy sends nothing in the domain {:?}, so none of its rules is met",
                        rule.domain
                    )
                }
                None => continue,
            };
            match self.envoys.findings.has_followed_all_of(&rule.domain) {
                true => self.review.warnings.add(rule.location.clone(), message),
                false => {
                    self.review.notes.add(rule.location.clone(), format!("as far as was followed, {message}"))
                }
            }
        }
    }

    /// Such a domain needs no Envoy. One that Envoy does call may have `requests` only for replaying its logs.
    fn has_forward_auth(&self, domain: &str) -> bool {
        self.rules.domain(domain.as_bytes()).is_some_and(|domain| domain.requests.is_some())
    }

    /// For the index of each rule that unused actions would meet: where they are, and why they are unused.
    fn rules_of_unused_actions(&self) -> HashMap<usize, (&'a Location, &'static str)> {
        let mut seen = HashSet::new();
        let mut rules = HashMap::new();
        for unused in self.envoys.unused.iter().filter(|it| seen.insert((&it.domain, &it.descriptor))) {
            let Some(domain) = self.rules.domain(unused.domain.as_bytes()) else { continue };
            for rule in unused.descriptor.variants().iter().flat_map(|entries| domain.reach(entries).rules) {
                rules.entry(rule.index).or_insert((&unused.descriptor.location, unused.reason));
            }
        }
        rules
    }
}

fn key_that_needs_reports(limit: &Limit) -> Option<&'static str> {
    limit.reserve.map(|_| "reserve").or(limit.adapts().then_some("adapt"))
}

fn listing(domain: &Domain, descriptor: &Prediction, rules: &[&Rule]) -> String {
    let mut met: Vec<String> =
        rules.iter().take(MAX_RULES_LISTED).map(|rule| rule.location.to_string()).collect();
    met.extend((rules.len() > MAX_RULES_LISTED).then(|| format!("{} more", rules.len() - MAX_RULES_LISTED)));
    let none = match descriptor.is_ticket_alone() {
        true => "the limits of its ticket",
        false if domain.limits.is_empty() => "no rule",
        false => "no rule of its own; `limits` may read it",
    };
    let met = if met.is_empty() { none.to_owned() } else { met.join(", ") };
    let when = if descriptor.on_stream_done { ", after the response" } else { "" };
    format!("{}: {} {descriptor} -> {met}{when}", descriptor.location, domain.name)
}
