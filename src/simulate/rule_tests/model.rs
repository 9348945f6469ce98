//! The keys of a file of tests, and a test as it is run.

use std::sync::Arc;

use serde_json::{Value as Json, json};

use crate::algorithm::{MAX_AMOUNT, Micros};
use crate::overrides::Tables;
use crate::rules::yaml::{
    Choice, Custom, Fields, Flag, Format, List, Node, Parsed, Span, Spec, Text, Whole, named_pairs, section,
};
use crate::rules::{BillingDay, Location, quoted, words};

/// In a descriptor, this stands for the number of the repetition.
pub const REPETITION: &str = "{n}";
const MAX_TIMES: u64 = 1_000_000;

pub const FORMAT: Format = &[CallSpec::SECTION, TestSpec::SECTION, FileSpec::SECTION, ClientSpec::SECTION];

const COUNT: Parsed<u64> = Parsed(count, || json!({ "type": "integer", "minimum": 0 }));
const DURATION: Span = Span(0..=Micros::MAX, "any duration");

section! {
    FileSpec, "the top level", "tests: [...]" {
        /// Each test starts with fresh buckets.
        tests: Vec<TestSpec> = List::<TestSpec>::of("test");
    }
}

section! {
    TestSpec, "a test", "name: a burst passes" {
        /// What the test shows.
        name: Option<String> = Text, required("the test has no `name`; say what it shows");
        /// Needed only if the rules have several domains.
        domain: Option<String> = Text;
        /// The date at which the clock starts. It defaults to 2026-01-01T00:00:00Z.
        start: Option<Micros> = Parsed(date, || json!({ "type": "string" }));
        /// What operators have set for each client, by the value of the domain's `client_key`.
        clients: Vec<(String, ClientSpec)> =
            Custom(clients, || json!({ "type": "object", "additionalProperties": ClientSpec::SECTION.schema() }));
        /// The calls, in the order of time.
        calls: Vec<CallSpec> = List::<CallSpec>::of("call");
    }
}

section! {
    ClientSpec, "a client", "plan: pro" {
        /// The plan that is assigned to the client.
        plan: Option<String> = Text;
        /// The day of the month on which the client's calendar months start.
        billing_day: Option<BillingDay> = Parsed(billing_day, || Whole(1..=31).schema());
        /// Amounts by the names of their limits, as in a plan.
        boost: Option<Json> = Custom(|fields, key| fields.node(key).map(Node::to_json), || json!({ "type": "object" }));
        /// The client's prepaid credits, for each limit that has `credits`.
        credits: Option<u64> = Whole(1..=MAX_AMOUNT);
    }
}

section! {
    CallSpec, "a call", "send: [client=ann]" {
        /// The time since the test's start, or a date. By default, the time of the call before.
        at: Option<String> = Text;
        /// The request's descriptors, each as key=value,key=value. {n} is the number of the repetition.
        send: Vec<SentSpec> = SEND,
            required("the call sends nothing; give it descriptors, such as `send: [client=ann]`");
        /// How often the request is sent. It defaults to 1.
        times: Option<u64> = Parsed(times, || Whole(1..=MAX_TIMES).schema());
        /// The time between two repetitions.
        every: Option<Micros> = DURATION;
        /// The cost of each descriptor that has none of its own.
        cost: Option<u64> = COUNT;
        /// The cost is given back, or the holder is released.
        refund: bool = Flag;
        /// The real cost, or the signal, that each admitted repetition reports with its ticket.
        report: Option<u64> = COUNT;
        /// The time from a repetition to its report.
        report_after: Option<Micros> = DURATION, needs("report", "that is the real cost");
        /// The verdict on every repetition.
        expect: Option<Verdict> = Choice::<Verdict>::OF;
        /// The name of a limit that has no room in each refusal.
        by: Option<String> = Text;
        /// How many of the repetitions are admitted.
        admitted: Option<u64> = COUNT, excludes(&["expect"], "that is about every repetition; keep one");
        /// What is left after the last repetition: of the tightest limit, or of each limit named.
        left: Vec<(Option<String>, u64)> =
            Custom(left, || json!({ "anyOf": [COUNT.schema(), { "type": "object", "additionalProperties": COUNT.schema() }] }));
        /// The time from the last repetition, which is refused, until there is room.
        retry_after: Option<Micros> = DURATION;
        /// The last repetition's wait for its turn in a leaky bucket.
        waits: Option<Micros> = DURATION;
    }
}

section! {
    SentSpec, "an item of `send`", "descriptor: client=ann" {
        /// The entries, as key=value,key=value.
        descriptor: Option<String> = Text;
        /// This descriptor's own cost.
        cost: Option<u64> = COUNT;
        /// This descriptor's cost is given back, or its holder is released.
        refund: bool = Flag;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    Admitted,
    Refused,
    /// Admitted, though a shadow rule or a trial limit had no room.
    WouldRefuse,
    /// Admitted, because no descriptor met a rule.
    Unmatched,
}

words!(Verdict {
    Admitted: "admitted",
    Refused: "refused",
    WouldRefuse: "would_refuse",
    Unmatched: "unmatched"
});

pub struct Test {
    pub name: String,
    pub location: Location,
    pub domain: Arc<str>,
    /// The instant from which the calls' times are counted.
    pub start: Micros,
    /// The assignments and boosts of the test's `clients`.
    pub tables: Arc<Tables>,
    pub calls: Vec<Call>,
}

pub struct Call {
    pub location: Location,
    /// The instant of the first repetition.
    pub at: Micros,
    pub times: u64,
    /// Its descriptors are known to parse.
    pub spec: CallSpec,
}

impl Call {
    /// The instant of a repetition, counted from one.
    pub fn time_of(&self, repetition: u64) -> Micros {
        self.at.saturating_add(self.spec.every.unwrap_or(0).saturating_mul(repetition - 1))
    }
}

const SEND: Custom<Vec<SentSpec>> = Custom(send, || {
    let item = json!({ "anyOf": [{ "type": "string" }, SentSpec::SECTION.schema()] });
    json!({ "type": ["string", "array"], "minItems": 1, "items": item })
});

fn send(fields: &mut Fields<'_, '_>, key: &'static str) -> Vec<SentSpec> {
    let items = fields.node(key).map(Node::items).unwrap_or_default();
    let read = |(index, item): (usize, &'_ Node<'_>)| match item.text() {
        Some(text) => SentSpec { descriptor: Some(text.to_owned()), ..SentSpec::default() },
        None => SentSpec::read(fields.child(key, Some(index), &items[index], SentSpec::SECTION)),
    };
    items.iter().enumerate().map(read).collect()
}

fn clients(fields: &mut Fields<'_, '_>, key: &'static str) -> Vec<(String, ClientSpec)> {
    let Some(node) = fields.node(key) else { return Vec::new() };
    if !matches!(node, Node::Map(_)) {
        fields.reject(key, "`clients` must name each client, such as `{ acme: { plan: pro } }`".to_owned());
    }
    let pairs = named_pairs(node, fields.report).into_iter();
    pairs
        .map(|it| {
            (it.key.to_string(), ClientSpec::read(fields.child(key, None, &it.value, ClientSpec::SECTION)))
        })
        .collect()
}

/// `left: 9`, or `left: { steady: 9, monthly: 999 }`.
fn left(fields: &mut Fields<'_, '_>, key: &str) -> Vec<(Option<String>, u64)> {
    let Some(Node::Map(pairs)) = fields.node(key) else {
        return fields.parsed(key, count).map(|amount| (None, amount)).into_iter().collect();
    };
    let mut amounts = Vec::new();
    for pair in pairs {
        match count(pair.value.text().unwrap_or_default()) {
            Ok(amount) => amounts.push((Some(pair.key.to_string()), amount)),
            Err(fix) => fields.reject(key, format!("what is `left` of {}: {fix}", quoted(&pair.key))),
        }
    }
    amounts
}

fn count(text: &str) -> Result<u64, String> {
    text.trim().replace('_', "").parse().map_err(|_| "give a whole number".to_owned())
}

fn times(text: &str) -> Result<u64, String> {
    let times = count(text)?;
    (1..=MAX_TIMES).contains(&times).then_some(times).ok_or_else(|| format!("give from 1 to {MAX_TIMES}"))
}

fn billing_day(text: &str) -> Result<BillingDay, String> {
    BillingDay::try_from(u8::try_from(count(text)?).unwrap_or(0)).map_err(|error| error.to_string())
}

pub fn date(text: &str) -> Result<Micros, String> {
    let instant = text.trim().parse::<jiff::Timestamp>().ok();
    let instant = instant.and_then(|instant| Micros::try_from(instant.as_microsecond()).ok());
    instant.ok_or_else(|| "give a date with a time and a zone, such as 2026-02-01T00:00:00Z".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_committed_schema_is_current() {
        let definitions = json!({ "test": TestSpec::SECTION.schema(), "call": CallSpec::SECTION.schema() });
        let schema = FileSpec::SECTION.file_schema("Tests of Weir's rules", definitions);
        crate::testing::assert_schema_is_current("tests", &schema);
    }
}
