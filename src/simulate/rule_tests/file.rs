//! Reads a file of tests. A name that the rules do not have is an error, since its test could prove nothing.

use std::path::Path;
use std::sync::Arc;

use super::model::{self, Call, Expected, REPETITION, SentDescriptor, Test, Verdict};
use crate::algorithm::{Micros, SECOND};
use crate::clock::micros;
use crate::input;
use crate::overrides::{Assignment, Boost, Tables, Target};
use crate::rules::spec::Origin;
use crate::rules::yaml::{self, Fields, Node, Report, Section, nearest, quoted};
use crate::rules::{BillingDay, Domain, LoadError, MAX_FILE_BYTES, RuleSet, descriptor};
use crate::simulate::simulation::LATEST;

/// 2026-01-01T00:00:00Z, a Thursday. It starts a day, a week as windows count them, and a calendar month and year.
const DEFAULT_START: Micros = 1_767_225_600 * SECOND;
const MAX_TIMES: u64 = 1_000_000;

const FILE: Section = Section { name: "the top level", example: "tests: [...]", keys: &["tests"] };
const TEST: Section = Section {
    name: "a test",
    example: "name: a burst passes",
    keys: &["name", "domain", "start", "clients", "calls"],
};
const CALL: Section = Section {
    name: "a call",
    example: "send: [client=ann]",
    keys: &[
        "at",
        "send",
        "times",
        "every",
        "cost",
        "refund",
        "report",
        "report_after",
        "expect",
        "by",
        "admitted",
        "left",
        "retry_after",
        "waits",
    ],
};
const DESCRIPTOR: Section = Section {
    name: "an item of `send`",
    example: "descriptor: client=ann",
    keys: &["descriptor", "cost", "refund"],
};

pub fn read(path: &Path, rules: &RuleSet) -> Result<Vec<Test>, LoadError> {
    let name = input::name(path);
    let bytes = input::read(path, MAX_FILE_BYTES)
        .map_err(|error| LoadError::new(&name, format!("cannot read the tests: {error}")))?;
    let mut report = Report::about(&name);
    report.own_sections = Some(&[&CALL, &TEST, &FILE, &CLIENT]);
    let text = yaml::decode(&bytes, &mut report).unwrap_or_default();
    let mut tests = Vec::new();
    for document in yaml::documents(&text, 0, &mut report).iter().filter(|node| !matches!(node, Node::Null)) {
        let mut file = Fields::open(document, &FILE, Origin::default(), &mut report);
        tests.extend(file.each("tests", &TEST, |fields| test(fields, rules)).into_iter().flatten());
    }
    if tests.is_empty() && report.failures == 0 {
        report.error_at(None, "the file has no tests; list them under `tests`");
    }
    report.finish().map(|_| tests)
}

fn test(mut fields: Fields<'_, '_>, rules: &RuleSet) -> Option<Test> {
    let failures = fields.report.failures;
    let name = fields.text("name");
    if name.is_none() && fields.is_whole() {
        fields.reject("name", "the test has no `name`; say what it shows".to_owned());
    }
    let domain = domain(&mut fields, rules)?;
    let start = fields.parsed("start", date).unwrap_or(DEFAULT_START);
    let limit_names =
        rules.rules().iter().filter(|rule| rule.domain == domain.name).flat_map(|rule| &rule.limits);
    let limit_names = limit_names.filter_map(|limit| limit.name.as_deref()).collect();
    let mut reader = CallReader { start, now: start, limit_names };
    let tables = Arc::new(clients(&mut fields, domain));
    let calls = fields.each("calls", &CALL, |fields| reader.call(fields));

    let asserts_nothing = calls.iter().all(|call| call.expected == Expected::default());
    if asserts_nothing && fields.is_whole() && fields.report.failures == failures {
        fields.reject(
            "name",
            "the test asserts nothing; give it `calls`, and one of them an `expect`".to_owned(),
        );
    }
    Some(Test {
        name: name?,
        location: fields.location("name"),
        domain: domain.name.clone(),
        start,
        tables,
        calls,
    })
}

fn domain<'r>(fields: &mut Fields<'_, '_>, rules: &'r RuleSet) -> Option<&'r Domain> {
    let names = || rules.domains().iter().map(|domain| &*domain.name);
    match (fields.node("domain"), rules.domains()) {
        (None, [only]) => Some(only),
        (None, _) => {
            fields
                .reject("domain", "the rules have several domains, so the test needs a `domain`".to_owned());
            None
        }
        (Some(node), _) => {
            let name = node.text().unwrap_or_default();
            let found = rules.domain(name.as_bytes());
            if found.is_none() {
                fields.reject("domain", unknown("the rules have no domain", name, names()));
            }
            found
        }
    }
}

const CLIENT: Section =
    Section { name: "a client", example: "plan: pro", keys: &["plan", "billing_day", "boost"] };

/// What an operator would have set for each of the test's `clients`, through the admin API.
fn clients(test: &mut Fields<'_, '_>, domain: &Domain) -> Tables {
    let tables = Tables::default();
    let clients = match test.node("clients") {
        None => &[][..],
        Some(Node::Map(clients)) => clients,
        Some(_) => {
            test.reject(
                "clients",
                "`clients` must name each client, such as `{ acme: { plan: pro } }`".to_owned(),
            );
            &[]
        }
    };
    if !clients.is_empty() && domain.client_key.is_none() {
        test.reject("clients", "`clients` needs a `client_key` in the domain's rules".to_owned());
    }
    for client in clients {
        let mut fields = test.child("clients", None, &client.value, &CLIENT);
        match Target::client(&domain.name, &client.key) {
            Ok(target) => {
                tables.set(&target, assignment(&mut fields, domain).as_ref());
                tables.set(&target, boost(&mut fields).as_ref());
            }
            Err(error) => fields.reject("plan", error.to_string()),
        }
    }
    tables
}

fn assignment(fields: &mut Fields<'_, '_>, domain: &Domain) -> Option<Assignment> {
    let plan = fields.text("plan");
    if let Some(plan) = plan.as_ref().filter(|plan| !domain.knows_plan(plan.as_bytes())) {
        fields
            .reject("plan", format!("the rules have no plan {}; {}", quoted(plan), domain.plans_hint(plan)));
    }
    let billing_day = fields.parsed("billing_day", |text| {
        let day = u8::try_from(count(text)?).ok().and_then(|day| BillingDay::try_from(day).ok());
        day.ok_or_else(|| "give a day of the month, from 1 to 31".to_owned())
    });
    Assignment::new(plan.as_deref(), billing_day).ok()
}

fn boost(fields: &mut Fields<'_, '_>) -> Option<Boost> {
    let boost = Boost::new(&fields.node("boost")?.to_json());
    boost.map_err(|error| fields.reject("boost", error.to_string())).ok()
}

struct CallReader<'r> {
    start: Micros,
    /// The instant of the last repetition so far.
    now: Micros,
    limit_names: Vec<&'r str>,
}

impl CallReader<'_> {
    fn call(&mut self, mut fields: Fields<'_, '_>) -> Call {
        let times = fields.parsed("times", |text| match count(text)? {
            times @ 1..=MAX_TIMES => Ok(times),
            _ => Err(format!("give from 1 to {MAX_TIMES}")),
        });
        let call = Call {
            location: fields.location("send"),
            at: fields.parsed("at", |text| self.instant(text)).unwrap_or(self.now),
            times: times.unwrap_or(1),
            every: fields.duration("every").unwrap_or(0),
            send: descriptors(&mut fields),
            report: report(&mut fields),
            expected: self.expected(&mut fields, times.unwrap_or(1)),
        };
        self.now = call.time_of(call.times);
        if self.now >= LATEST {
            fields.reject(
                "at",
                "this call is later than the year 2112, where the simulated clock ends".to_owned(),
            );
        }
        call
    }

    fn instant(&self, text: &str) -> Result<Micros, String> {
        let since_start =
            crate::duration::parse(text.trim()).map(|since| self.start.saturating_add(micros(since)));
        let instant = since_start.or_else(|_| date(text)).map_err(|_| {
            "give the time since the test's start, such as 1.5s or 2h, or a date such as 2026-02-01T00:00:00Z"
        })?;
        if instant < self.now {
            let now = std::time::Duration::from_micros(self.now - self.start);
            return Err(format!(
                "the clock is at {now:?} by then, and cannot go back; times count from the test's start"
            ));
        }
        Ok(instant)
    }

    fn expected(&self, fields: &mut Fields<'_, '_>, times: u64) -> Expected {
        let expected = Expected {
            verdict: fields.word("expect"),
            by: fields.text("by"),
            admitted: fields.parsed("admitted", |text| match count(text)? {
                admitted if admitted > times => Err(format!("`times` is only {times}")),
                admitted => Ok(admitted),
            }),
            left: left(fields),
            retry_after: fields.duration("retry_after"),
            waits: fields.duration("waits"),
        };
        let has_refusals = matches!(expected.verdict, Some(Verdict::Refused | Verdict::WouldRefuse))
            || expected.admitted.is_some_and(|admitted| admitted < times);
        if expected.verdict.is_some() && expected.admitted.is_some() {
            fields.reject(
                "admitted",
                "`expect` is about every repetition, so it cannot go with `admitted`".to_owned(),
            );
        } else if expected.by.is_some() && !has_refusals && fields.is_whole() {
            fields
                .reject("by", "`by` names the limit that refuses, so it needs `expect: refused`".to_owned());
        }
        let in_left = expected.left.iter().filter_map(|(name, _)| Some(("left", name.as_ref()?)));
        for (key, name) in expected.by.iter().map(|name| ("by", name)).chain(in_left) {
            if !self.limit_names.contains(&name.as_str()) {
                let names = self.limit_names.iter().copied();
                fields.reject(key, unknown("no limit of this domain has the `name`", name, names));
            }
        }
        expected
    }
}

fn descriptors(fields: &mut Fields<'_, '_>) -> Vec<SentDescriptor> {
    let (cost, refund) = (fields.parsed("cost", count), fields.flag("refund"));
    let items = fields.node("send").map(Node::items).unwrap_or_default();
    if items.is_empty() && fields.is_whole() {
        fields.reject(
            "send",
            "the call sends nothing; give it descriptors, such as `send: [client=ann]`".to_owned(),
        );
    }
    let mut sent = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let item = match item.text() {
            Some(text) => SentDescriptor { text: text.to_owned(), cost, refund },
            None => {
                let mut own = fields.child("send", Some(index), item, &DESCRIPTOR);
                let text = own.text("descriptor").unwrap_or_default();
                let item = SentDescriptor {
                    text,
                    cost: own.parsed("cost", count).or(cost),
                    refund: own.flag("refund") || refund,
                };
                if !own.is_whole() {
                    continue;
                }
                item
            }
        };
        match descriptor::parse(&item.text.replace(REPETITION, "1")) {
            Ok(_) => sent.push(item),
            Err(cause) => fields.reject("send", cause.to_string()),
        }
    }
    sent
}

fn report(fields: &mut Fields<'_, '_>) -> Option<model::Report> {
    let (cost, after) = (fields.parsed("report", count), fields.duration("report_after"));
    if after.is_some() && cost.is_none() && fields.is_whole() {
        fields.reject("report_after", "`report_after` needs a `report`, which is the real cost".to_owned());
    }
    Some(model::Report { cost: cost?, after: after.unwrap_or(0) })
}

/// `left: 9`, or `left: { steady: 9, monthly: 999 }`.
fn left(fields: &mut Fields<'_, '_>) -> Vec<(Option<String>, u64)> {
    let Some(Node::Map(pairs)) = fields.node("left") else {
        return fields.parsed("left", count).map(|amount| (None, amount)).into_iter().collect();
    };
    let mut amounts = Vec::new();
    for pair in pairs {
        match count(pair.value.text().unwrap_or_default()) {
            Ok(amount) => amounts.push((Some(pair.key.to_string()), amount)),
            Err(fix) => fields.reject("left", format!("what is `left` of {}: {fix}", quoted(&pair.key))),
        }
    }
    amounts
}

fn count(text: &str) -> Result<u64, String> {
    text.trim().replace('_', "").parse().map_err(|_| "give a whole number".to_owned())
}

fn date(text: &str) -> Result<Micros, String> {
    let instant = text.trim().parse::<jiff::Timestamp>().ok();
    let instant = instant.and_then(|instant| Micros::try_from(instant.as_microsecond()).ok());
    instant.ok_or_else(|| "give a date with a time and a zone, such as 2026-02-01T00:00:00Z".to_owned())
}

fn unknown<'a>(complaint: &str, name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let fix = nearest(name, known).map(|near| format!("; did you mean {}?", quoted(near)));
    format!("{complaint} {}{}", quoted(name), fix.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schema_has_the_keys_that_are_read() {
        let schema: serde_json::Value =
            serde_json::from_str(include_str!("../../../schema/tests.schema.json")).unwrap();
        let part = |name: &str| &schema["definitions"][name];
        for (section, described) in [
            (FILE, &schema),
            (TEST, part("test")),
            (CALL, part("call")),
            (CLIENT, part("client")),
            (DESCRIPTOR, part("descriptor")),
        ] {
            let mut keys = section.keys.to_vec();
            let mut properties: Vec<_> = described["properties"].as_object().unwrap().keys().collect();
            keys.sort_unstable();
            properties.sort_unstable();
            assert_eq!(properties, keys, "{}", section.name);
            assert_eq!(described["additionalProperties"], false);
        }
        let words: Vec<_> =
            <Verdict as crate::rules::Word>::CHOICES.iter().map(|it| crate::rules::Word::word(*it)).collect();
        assert_eq!(part("call")["properties"]["expect"]["enum"], serde_json::json!(words));
    }
}
