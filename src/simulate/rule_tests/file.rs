//! Reads a file of tests. A name that the rules do not have is an error, since its test could prove nothing.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::model::{Call, CallSpec, ClientSpec, FORMAT, FileSpec, REPETITION, Test, TestSpec, Verdict, date};
use crate::algorithm::{Micros, SECOND};
use crate::clock::micros;
use crate::overrides::{Assignment, Boost, Grant, Owner, Tables, Target};
use crate::rules::yaml::{self, Fields, Node, Origin, Report, Spec};
use crate::rules::{Domain, LoadError, RuleSet, descriptor, quoted, unknown};
use crate::simulate::simulation::LATEST;

/// 2026-01-01T00:00:00Z, a Thursday. It starts a day, a week as windows count them, and a calendar month and year.
const DEFAULT_START: Micros = 1_767_225_600 * SECOND;

pub fn read(path: &Path, rules: &RuleSet) -> Result<Vec<Test>, LoadError> {
    let (name, bytes) = yaml::read_file(path, "the tests")?;
    let mut report = Report::about(&name);
    let text = yaml::decode(&bytes, &mut report).unwrap_or_default();
    let mut tests = Vec::new();
    for document in yaml::documents(&text, 0, &mut report).iter().filter(|node| !matches!(node, Node::Null)) {
        let file =
            FileSpec::read(Fields::open(document, FileSpec::SECTION, FORMAT, Origin::default(), &mut report));
        tests.extend(file.tests.into_iter().filter_map(|spec| test(spec, rules, &mut report)));
    }
    if tests.is_empty() && report.failures == 0 {
        report.error_at(None, "the file has no tests; list them under `tests`");
    }
    report.finish().map(|_| tests)
}

fn test(spec: TestSpec, rules: &RuleSet, report: &mut Report) -> Option<Test> {
    let failures = report.failures;
    spec.check_keys(None, report);
    let domain = rules.chosen_domain(spec.domain.as_deref(), "the test needs a `domain`");
    let domain = domain.map_err(|error| report.error(&spec.origin, "domain", error)).ok()?;
    let TestSpec { name, start, clients, calls, origin, .. } = spec;
    if !clients.is_empty() && domain.client_key.is_none() {
        report.error(&origin, "clients", "`clients` needs a `client_key` in the domain's rules");
    }
    let tables = Arc::default();
    clients.iter().for_each(|(name, client)| add_client(&tables, name, client, rules, domain, report));

    let asserts = |call: &CallSpec| {
        let expectations = ["expect", "by", "admitted", "left", "retry_after", "waits"];
        call.origin.damaged || call.given().any(|key| expectations.contains(&key.name))
    };
    let asserts_nothing = !origin.damaged && !calls.iter().any(asserts);
    let start = start.unwrap_or(DEFAULT_START);
    let limits = rules.named_limits(domain);
    let limit_names = limits.iter().filter_map(|named| named.limit.name.as_deref()).collect();
    let mut reader = CallReader { start, now: start, limit_names, report };
    let calls = calls.into_iter().map(|call| reader.call(call)).collect();
    if asserts_nothing && report.failures == failures {
        report.error(
            &origin,
            "name",
            "the test asserts nothing; give it `calls`, and one of them an `expect`",
        );
    }
    let location = report.location(origin.line_of("name"));
    Some(Test { name: name?, location, domain: domain.name.clone(), start, tables, calls })
}

/// Sets what an operator would have set for the client, through the admin API.
fn add_client(
    tables: &Tables,
    name: &str,
    client: &ClientSpec,
    rules: &RuleSet,
    domain: &Domain,
    report: &mut Report,
) {
    let ClientSpec { plan, billing_day, boost, credits, origin } = client;
    let target = match Target::client(&domain.name, name) {
        Ok(target) => target,
        Err(error) => return report.error(origin, "plan", error.to_string()),
    };
    if let Some(plan) = plan.as_ref().filter(|plan| !domain.knows_plan(plan.as_bytes())) {
        report.error(
            origin,
            "plan",
            format!("the rules have no plan {}; {}", quoted(plan), domain.plans_hint(plan)),
        );
    }
    tables.set(&target, Assignment::new(plan.as_deref(), *billing_day).ok().as_ref());
    if let Some(amount) = credits {
        let limits = rules.rules_of(domain).flat_map(|rule| &rule.limits).filter(|limit| limit.credits);
        let owner =
            |limit: &str| Owner { domain: domain.name.to_string(), client: name.into(), limit: limit.into() };
        let grants =
            Vec::from_iter(limits.filter_map(|limit| owner(limit.name.as_deref()?).grant("test").ok()));
        if grants.is_empty() {
            report.error(origin, "credits", "no limit of this domain has `credits: true`");
        }
        let grant = Grant { amount: amount.cast_signed(), at: 0, reason: None };
        grants.iter().for_each(|target| tables.set(target, Some(&grant)));
    }
    match boost.as_ref().map(Boost::new).transpose() {
        Ok(boost) => tables.set(&target, boost.as_ref()),
        Err(error) => report.error(origin, "boost", error.to_string()),
    }
}

struct CallReader<'r> {
    start: Micros,
    /// The instant of the last repetition so far.
    now: Micros,
    limit_names: Vec<&'r str>,
    report: &'r mut Report,
}

impl CallReader<'_> {
    fn call(&mut self, spec: CallSpec) -> Call {
        spec.check_keys(None, self.report);
        for sent in spec.send.iter().filter(|sent| !sent.origin.damaged) {
            let text = sent.descriptor.as_deref().unwrap_or_default();
            if let Err(cause) = descriptor::parse(&text.replace(REPETITION, "1")) {
                self.report.error(&spec.origin, "send", cause);
            }
        }
        let at = spec.at.as_ref().and_then(|text| {
            let error = |fix| format!("`at` cannot be {}: {fix}", quoted(text));
            self.instant(text).map_err(|fix| self.report.error(&spec.origin, "at", error(fix))).ok()
        });
        let location = self.report.location(spec.origin.line_of("send"));
        let call = Call { location, at: at.unwrap_or(self.now), times: spec.times.unwrap_or(1), spec };
        self.now = call.time_of(call.times);
        if self.now >= LATEST {
            let message = "this call is later than the year 2112, where the simulated clock ends";
            self.report.error(&call.spec.origin, "at", message);
        }
        self.check_expectations(&call);
        call
    }

    fn instant(&self, text: &str) -> Result<Micros, String> {
        let since_start =
            crate::duration::parse(text.trim()).map(|since| self.start.saturating_add(micros(since)));
        let instant = since_start.or_else(|_| date(text)).map_err(|_| {
            "give the time since the test's start, such as 1.5s or 2h, or a date such as 2026-02-01T00:00:00Z"
        })?;
        if instant < self.now {
            let now = Duration::from_micros(self.now - self.start);
            return Err(format!(
                "the clock is at {now:?} by then, and cannot go back; times count from the test's start"
            ));
        }
        Ok(instant)
    }

    fn check_expectations(&mut self, Call { spec, times, .. }: &Call) {
        let mut reject = |key, message: String| self.report.error(&spec.origin, key, message);
        let has_refusals = matches!(spec.expect, Some(Verdict::Refused | Verdict::WouldRefuse))
            || spec.admitted.is_some_and(|admitted| admitted < *times);
        if let Some(admitted) = spec.admitted.filter(|admitted| admitted > times && !spec.origin.damaged) {
            reject("admitted", format!("`admitted` cannot be {admitted}: `times` is only {times}"));
        } else if spec.by.is_some() && !has_refusals && !spec.origin.damaged {
            reject("by", "`by` names the limit that refuses, so it needs `expect: refused`".to_owned());
        }
        let in_left = spec.left.iter().filter_map(|(name, _)| Some(("left", name.as_ref()?)));
        for (key, name) in spec.by.iter().map(|name| ("by", name)).chain(in_left) {
            if !self.limit_names.contains(&name.as_str()) {
                let names = self.limit_names.iter().copied();
                reject(key, unknown("no limit of this domain has the `name`", name, names));
            }
        }
    }
}
