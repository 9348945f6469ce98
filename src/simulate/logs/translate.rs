//! Makes requests of an access log's lines, through a domain's `requests`.

use bytes::Bytes;

use super::doubts::Doubts;
use super::record::LoggedRequest;
use super::summary::Skip;
use crate::algorithm::{Algorithm, Micros, SECOND};
use crate::failure::Failure;
use crate::limiter::{Descriptor, Request};
use crate::rules::requests::{EntryTemplate, Part, ValueSource};
use crate::rules::{Domain, Limit, RuleSet, Word};

pub struct Arrival {
    pub time: Micros,
    pub request: Request,
    /// The same request, if the rules of `--compare` make other descriptors of it.
    pub under_old_rules: Option<Box<Request>>,
    /// How long it was in flight. `None` in a request log, which has the releases as lines of their own.
    pub duration: Option<Micros>,
}

/// A line's request and whether the log gives it the status 429, or why the line is of no use.
pub type Parsed = Result<(Arrival, bool), Skip>;

pub struct Translator<'a> {
    rules: &'a RuleSet,
    /// The domains that could be meant. An access log needs exactly one.
    domains: Vec<&'a Domain>,
    /// The same domain under `--compare`, if it has `requests`.
    old_domain: Option<&'a Domain>,
    seen: Seen<'a>,
}

/// What the lines so far have had.
#[derive(Default)]
struct Seen<'a> {
    request: bool,
    descriptor: bool,
    duration: bool,
    fraction_of_second: bool,
    doubts: Doubts,
    /// The entries for which no line has had a value.
    unfilled: Vec<&'a EntryTemplate>,
}

impl<'a> Translator<'a> {
    pub fn new(
        rules: &'a RuleSet,
        old_rules: Option<&'a RuleSet>,
        domain: Option<&str>,
    ) -> Result<Self, Failure> {
        if let Some(name) = domain.filter(|name| rules.domain(name.as_bytes()).is_none()) {
            return Err(format!("the rules have no domain {name:?}").into());
        }
        let named = rules.domains().iter().filter(|other| domain.is_none_or(|name| *other.name == *name));
        let domains: Vec<_> = named.filter(|domain| domain.requests.is_some()).collect();
        let old_domain = domains.first().and_then(|domain| old_rules?.domain(domain.name.as_bytes()));
        let old_domain = old_domain.filter(|old| old.requests.is_some());
        let all = domains.first().into_iter().chain(&old_domain).flat_map(|domain| &domain.requests);
        let seen = Seen {
            unfilled: all.flat_map(|requests| requests.lists.iter().flatten()).collect(),
            ..Seen::default()
        };
        Ok(Self { rules, domains, old_domain, seen })
    }

    pub(super) fn translate(
        &mut self,
        logged: &LoggedRequest<'_>,
        log_name: &str,
    ) -> Result<Parsed, Failure> {
        let domain = match self.domains[..] {
            [only] => only,
            [] => {
                let need = "the rules need `requests` to say how a line becomes descriptors";
                return Err(format!("{log_name}: this is an access log, so {need}").into());
            }
            _ => {
                let names: Vec<&str> = self.domains.iter().take(20).map(|domain| &*domain.name).collect();
                let names = names.join(", ");
                return Err(format!("several domains have `requests`; choose with --domain: {names}").into());
            }
        };
        let Some(time) = logged.time() else { return Ok(Err(Skip::Time)) };
        let request_by = |domain: &Domain| Request {
            domain: Bytes::copy_from_slice(domain.name.as_bytes()),
            descriptors: domain
                .descriptors_of(logged)
                .map(|entries| Descriptor { entries, ..Descriptor::default() })
                .collect(),
            ..Request::default()
        };
        let (request, duration) = (request_by(domain), logged.duration());

        let seen = &mut self.seen;
        seen.request = true;
        seen.descriptor |= !request.descriptors.is_empty();
        seen.duration |= duration.is_some();
        seen.fraction_of_second |= !time.is_multiple_of(SECOND);
        seen.unfilled.retain(|template| template.entry(logged).is_none());
        seen.doubts.count(logged);
        let under_old_rules = self.old_domain.map(request_by).map(Box::new);
        let arrival = Arrival { time, request, under_old_rules, duration: duration.or(Some(0)) };
        Ok(Ok((arrival, logged.has_status_429())))
    }

    /// Whether there were requests in an access log, and none of them had a descriptor.
    pub fn has_made_nothing(&self) -> bool {
        self.seen.request && !self.seen.descriptor
    }

    /// What the access logs lacked that the rules need.
    pub fn notes(&self) -> Vec<String> {
        let Some(domain) = self.domains.first().filter(|_| self.seen.request) else { return Vec::new() };
        let mut missing: Vec<&str> =
            self.seen.unfilled.iter().filter_map(|it| source_name(&it.source)).collect();
        missing.sort_unstable();
        missing.dedup();
        let no_field = |name| {
            format!(
                "No line has `{name}`, so the descriptors that need it were never sent. Name its field with --field {name}=FIELD."
            )
        };
        let mut notes: Vec<String> = missing.into_iter().map(no_field).collect();

        let any_limit =
            |test: fn(&Limit) -> bool| self.rules.rules_of(domain).flat_map(|rule| &rule.limits).any(test);
        let mut templates = domain.requests.iter().flat_map(|requests| requests.lists.iter().flatten());
        if templates.any(|it| matches!(it.source, ValueSource::Part(Part::Address { .. }))) {
            notes.extend(self.seen.doubts.about_addresses());
        }
        let has_concurrency = any_limit(|limit| limit.params.algorithm == Algorithm::Concurrency);
        notes.extend(self.seen.doubts.about_durations().filter(|_| has_concurrency));
        let is_short = |limit: &Limit| limit.period.is_some_and(|period| period.length() < 10 * SECOND);
        let others = [
            (
                !self.seen.fraction_of_second && any_limit(is_short),
                "The log has whole seconds, so each second's requests arrive at once. Short windows may refuse too many.",
            ),
            (
                !self.seen.duration && has_concurrency,
                "The log has no durations, so each request ends at once, and concurrency limits refuse none.",
            ),
            (
                any_limit(Limit::expects_report),
                "An access log has no reports, so each `reserve` stays charged, and `adapt` keeps the rule's amount.",
            ),
        ];
        notes.extend(others.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned()));
        notes
    }
}

fn source_name(source: &ValueSource) -> Option<&str> {
    match source {
        ValueSource::Header(name) => Some(name),
        // `Doubts` says more of an address.
        ValueSource::Part(Part::Address { .. }) => None,
        ValueSource::Part(part) => Some(part.word()),
        ValueSource::Cookie(_) => Some("cookie"),
        // Most requests lack any one parameter.
        ValueSource::Query(_) | ValueSource::Constant(_) => None,
    }
}
