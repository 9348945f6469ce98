//! Runs one test, on buckets of its own.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::judge::{self, Difference};
use super::model::{Call, REPETITION, SentSpec, Test, Verdict};
use crate::algorithm::Micros;
use crate::limiter::{Descriptor, Outcome, Request};
use crate::rules::{Location, RuleSet, descriptor};
use crate::simulate::simulation::Simulation;

pub struct TestResult<'a> {
    pub test: &'a Test,
    pub warnings: Vec<String>,
    /// The first call that failed. The test stops there, since later calls build on it.
    pub failure: Option<Failure>,
}

pub struct Failure {
    location: Location,
    /// Such as "expected admitted, got refused by steady".
    pub summary: String,
    /// The call, and then its rules and what was left of their limits.
    details: Vec<String>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.location, self.summary)?;
        self.details.iter().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

impl Failure {
    fn of_error(location: &Location, error: impl fmt::Display) -> Self {
        Self { location: location.clone(), summary: error.to_string(), details: Vec::new() }
    }
}

struct Runner<'a> {
    test: &'a Test,
    rules: &'a RuleSet,
    simulation: Simulation,
    is_strict: bool,
    warnings: &'a mut Vec<String>,
}

pub fn run<'a>(test: &'a Test, rules: &Arc<RuleSet>, is_strict: bool) -> TestResult<'a> {
    let mut warnings = Vec::new();
    let simulation = Simulation::new(Arc::clone(rules), Arc::clone(&test.tables))
        .map_err(|error| Failure::of_error(&test.location, error));
    let result = simulation.and_then(|simulation| {
        let mut runner = Runner { test, rules, simulation, is_strict, warnings: &mut warnings };
        test.calls.iter().try_for_each(|call| runner.run_call(call))
    });
    TestResult { test, warnings, failure: result.err() }
}

impl Runner<'_> {
    fn run_call(&mut self, call: &Call) -> Result<(), Failure> {
        let mut admitted = 0;
        for repetition in 1..=call.times {
            let request = self.request(call, repetition);
            let time = call.time_of(repetition);
            let outcome = self.simulation.check(time, &request);
            let outcome = outcome.map_err(|error| Failure::of_error(&call.location, error))?;
            admitted += u64::from(outcome.admitted);
            let request = outcome.checked(&request);

            let mut difference = judge::each_repetition(&call.spec, &outcome);
            if outcome.admitted {
                difference = difference.or_else(|| self.schedule_report(call, time, request, &outcome));
            }
            if repetition == 1 {
                difference = difference.or_else(|| self.look_for_unmatched(call, request, &outcome));
            }
            if repetition == call.times {
                difference = difference.or_else(|| judge::last_repetition(&call.spec, &outcome, admitted));
            }
            if let Some(difference) = difference {
                return Err(self.failure(call, repetition, request, &outcome, difference));
            }
        }
        Ok(())
    }

    fn request(&self, call: &Call, repetition: u64) -> Request {
        let descriptor = |sent: &SentSpec| Descriptor {
            entries: descriptor::parse(
                &sent.descriptor.as_deref().unwrap_or_default().replace(REPETITION, &repetition.to_string()),
            )
            .unwrap_or_default(),
            cost: sent.cost.or(call.spec.cost),
            refund: sent.refund || call.spec.refund,
            ..Descriptor::default()
        };
        let domain = Bytes::copy_from_slice(self.test.domain.as_bytes());
        Request { domain, descriptors: call.spec.send.iter().map(descriptor).collect(), ..Request::default() }
    }

    fn schedule_report(
        &mut self,
        call: &Call,
        time: Micros,
        request: &Request,
        outcome: &Outcome,
    ) -> Option<Difference> {
        let (cost, after) = (call.spec.report?, call.spec.report_after.unwrap_or(0));
        let Some(ticket) = &outcome.ticket else {
            let got = "none, since no limit has `reserve` or `adapt`".to_owned();
            return Some(Difference { expected: "a ticket for the report".to_owned(), got });
        };
        let sent = request.descriptors.iter().zip(&outcome.descriptors);
        let reports = sent
            .filter(|(_, it)| !it.resolution.is_unmatched())
            .map(|(sent, _)| sent.report(ticket, Some(cost)));
        self.simulation.follow_up(time.saturating_add(after), request, reports.collect());
        None
    }

    /// A mistyped descriptor is admitted, so it would let a test pass that shows nothing.
    fn look_for_unmatched(
        &mut self,
        call: &Call,
        request: &Request,
        outcome: &Outcome,
    ) -> Option<Difference> {
        if call.spec.expect == Some(Verdict::Unmatched) {
            return None;
        }
        let mut sent = request.descriptors.iter().zip(&outcome.descriptors);
        let (unmatched, _) = sent.find(|(_, resolved)| resolved.is_unmatched())?;
        let got = judge::why_unmatched(self.rules, &self.test.domain, &unmatched.entries);
        if !self.is_strict {
            self.warnings.push(format!("{}: warning: {got}", call.location));
        }
        let got = format!("none for {}", descriptor::write(&unmatched.entries));
        self.is_strict.then(|| Difference { expected: "a rule for each descriptor".to_owned(), got })
    }

    fn failure(
        &self,
        call: &Call,
        repetition: u64,
        request: &Request,
        outcome: &Outcome,
        difference: Difference,
    ) -> Failure {
        let time = Duration::from_micros(call.time_of(repetition) - self.test.start);
        let number = if call.times > 1 { format!(" {repetition} of {}", call.times) } else { String::new() };
        let mut details =
            vec![format!("call{number} at {}, in the domain {}", judge::duration(time), self.test.domain)];
        details.extend(judge::state(self.rules, &self.test.domain, request, outcome));
        let summary = format!("expected {}, got {}", difference.expected, difference.got);
        Failure { location: call.location.clone(), summary, details }
    }
}
