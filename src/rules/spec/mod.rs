//! The table of rule keys. Each row gives a field of a spec, which holds rules as they were written, and says how the
//! key is read, what it goes with, and what the JSON Schema and the console's editor make of it.
//!
//! A source that is not YAML fills the specs in and gives them to a `Loader`. The keys whose values are not
//! plain mappings have their own rows in `plans`, `requests` and `whole_request`.

pub(super) mod amendments;
pub(super) mod plans;
pub(super) mod requests;
pub(super) mod whole_request;

use std::sync::Arc;

use serde_json::{Map, Number, Value as Json, json};

use self::plans::{OVERAGE, PLANS, PlanSpec, WARN_AT};
use self::requests::{REQUESTS, RequestsSpec};
use self::whole_request::{NORMALIZE, RANGES, ScopeSpec};
use super::normalize::Normalize;
use super::yaml::{
    Choice, Custom, Decimal, Fields, Flag, Format, Key, Kind, List, Nested, Node, Origin, Parsed, Report,
    Section, Span, Spec, Text, Texts, Whole, joined_keys, section,
};
use super::{Charge, FailurePolicy, HeaderStyle, ResponseOptions, Thresholds, Unit, Word, default_algorithm};
use crate::algorithm::Algorithm::{self, Concurrency, FixedWindow, LeakyBucket, TokenBucket};
use crate::algorithm::{MAX_AMOUNT, MAX_WINDOW, Micros, SECOND};

/// A Redis Cluster has this many hash slots, so more tags could not spread a domain further.
pub const MAX_SHARD_COUNT: u16 = 16_384;

pub(super) const FORMAT: Format = &[
    LimitSpec::SECTION,
    DescriptorSpec::SECTION,
    DomainSpec::SECTION,
    ResponseSpec::SECTION,
    DefaultsSpec::SECTION,
    PenaltySpec::SECTION,
    AdaptSpec::SECTION,
    ScopeSpec::SECTION,
];

const RATES: &[Algorithm] = &Algorithm::RATES;
const NEEDS_THE_LEDGER: &str = "it is counted with the usage, so add `metered: true`";
const DURATION: Span = Span(1_000..=MAX_WINDOW, "1ms to 3650d");

section! {
    DomainSpec, "the top level", "domain: shop" {
        /// The name that Envoy's rate limit filter sends.
        domain: Option<String> = Text,
            required("there is no `domain`; add the one that Envoy's filter names"), of_reference();
        /// What to match in a descriptor's first entry.
        descriptors: Vec<DescriptorSpec> = List::<DescriptorSpec>::of("descriptor");
        /// Limits that read the entries of all of a request's descriptors, in any order.
        limits: Vec<RequestLimitSpec> = List::<RequestLimitSpec>::of("request_limit");
        /// For each key, the one spelling in which its values are matched and counted.
        normalize: Option<Normalize> = NORMALIZE;
        /// Ignored. Control planes write it.
        name: Option<String> = Text;
        /// The key of the entry that names a client, for plans and the admin API.
        client_key: Option<String> = Text;
        /// The key of the entry in which Envoy names a client's plan.
        plan_key: Option<String> = Text;
        /// Plans by name. Each gives other amounts for named limits; the rules themselves are the plan `default`.
        plans: Vec<PlanSpec> = PLANS;
        /// The key of the entry whose value spreads buckets over a Redis Cluster.
        shard_by: Option<String> = Text;
        /// The number of hash tags over which `shard_by` spreads the domain. Changing it starts those buckets afresh.
        shard_count: Option<u64> = Whole(1..=MAX_SHARD_COUNT.into());
        /// What this domain's limits have unless they say otherwise.
        defaults: Option<Box<DefaultsSpec>> = Nested::<DefaultsSpec>::OF;
        /// What callers are told.
        response: Option<ResponseOptions> = RESPONSE;
        /// How an HTTP request becomes descriptors, for forward auth and access logs. Each list makes one.
        requests: Option<RequestsSpec> = REQUESTS;
    }
}

section! {
    DefaultsSpec, "`defaults`", "algorithm: token_bucket" {
        /// For limits that name none.
        algorithm: Option<Algorithm> = Parsed(default_algorithm, || json!({ "enum": Algorithm::RATES.map(Word::word) }));
        /// When a bucket is charged.
        charge: Option<Charge> = Choice::<Charge>::OF;
        /// The answer while the store is down.
        on_store_failure: Option<FailurePolicy> = Choice::<FailurePolicy>::OF;
    }
}

section! {
    ResponseSpec, "`response`", "headers: ratelimit" {
        /// RateLimit-Limit, -Remaining and -Reset, or the IETF draft's RateLimit and RateLimit-Policy.
        headers: Option<HeaderStyle> = Choice::<HeaderStyle>::OF;
        /// Send Retry-After with a refusal.
        retry_after: bool = Flag;
        /// Add up to this much to Retry-After at random.
        retry_jitter: Option<Micros> = Span(0..=3_600 * SECOND, "at most 1h");
        /// Send application/problem+json with a refusal.
        body: Option<()> = Parsed(problem_body, || json!({ "enum": ["problem"] }));
    }
}

section! {
    /// One item of a `descriptors` list.
    DescriptorSpec, "a descriptor", "key: client" {
        /// The entry's key.
        key: Option<String> = Text,
            required("the descriptor has no `key`; name the entry that it matches"), of_reference();
        /// An exact value, or a wildcard with `*`. Without `value`, `regex` or `cidr`, each value has its own bucket.
        value: Option<String> = Text, of_reference();
        /// A regular expression that matches the whole value.
        regex: Option<String> = Custom(|fields, key| filled(Text, fields, key), || Text.schema());
        /// Address ranges. The longest prefix wins.
        cidr: Option<Vec<String>> = Custom(|fields, key| filled(RANGES, fields, key), || RANGES.schema());
        /// The limit.
        rate_limit: Option<Box<LimitSpec>> = ONE_LIMIT, of_reference();
        /// Several limits, all of which must have room.
        rate_limits: Vec<LimitSpec> = List::<LimitSpec>::of("limit");
        /// What to match in the next entry.
        descriptors: Vec<DescriptorSpec> = List::<DescriptorSpec>::of("descriptor"), of_reference();
        /// Count, but never refuse.
        shadow_mode: bool = Flag, of_reference();
        /// Refuse only if all of the request's quotas are spent.
        quota_mode: bool = Flag, of_reference();
        /// Put the request's values in the metric's name, at every level.
        detailed_metric: bool = Flag, of_reference();
        /// Put this level's value in the metric's name.
        value_to_metric: bool = Flag, of_reference();
        /// All values that match the pattern share one bucket.
        share_threshold: bool = Flag, of_reference();
        /// Returned in the dynamic metadata.
        metadata: Option<Arc<Map<String, Json>>> = Custom(metadata, || json!({ "type": ["object", "null"] })),
            of_reference();
    }
}

section! {
    LimitSpec, "a `rate_limit`", "unit: second" {
        /// The window. Any case and the plural are read too.
        unit: Option<Unit> = UNIT, only(RATES), of_reference(),
            required("the limit has no `unit`; add one such as `unit: minute`, or write `unlimited: true`");
        /// How many are allowed in one window. 0 refuses all.
        requests_per_unit: Option<u64> = Whole(0..=MAX_AMOUNT), only(RATES), of_reference();
        /// The window is this many units, at most ten years in all.
        unit_multiplier: Option<u64> = Whole(1..=MAX_WINDOW / SECOND), only(RATES);
        /// Admit without counting.
        unlimited: bool = Flag, of_reference();
        /// For `replaces`, plans, headers and logs.
        name: Option<String> = Text, of_reference();
        /// Limits that do not apply to a request that matches this one.
        replaces: Vec<ReplacedSpec> = List::<ReplacedSpec>::of("replaced"), of_reference();
        /// How requests are counted.
        algorithm: Option<Algorithm> = Choice::<Algorithm>::OF;
        /// The bucket's size. It defaults to `requests_per_unit`.
        burst: Option<u64> = Whole(1..=MAX_AMOUNT), only(&[TokenBucket, LeakyBucket]);
        /// Follow the calendar of `time_zone`.
        calendar: bool = Flag, only(&[FixedWindow]);
        /// An IANA name such as Europe/Berlin. It defaults to UTC.
        time_zone: Option<String> = Text, only(&[FixedWindow]);
        /// When the bucket is charged: only for admitted requests, also for reported costs, or always.
        charge: Option<Charge> = Choice::<Charge>::OF, only(RATES);
        /// The answer while the store is down.
        on_store_failure: Option<FailurePolicy> = Choice::<FailurePolicy>::OF;
        /// The share of the limit past which callers get a RateLimit-Warning header, or a list of shares.
        warn_at: Option<Thresholds> = WARN_AT;
        /// How many tokens a node takes at a time, at most the burst.
        lease: Option<u64> = Whole(2..=MAX_AMOUNT), only(&[TokenBucket]),
            excludes(&["reserve", "penalty", "fair_by", "priorities", "adapt"], "leased tokens would pass it by; remove `lease`");
        /// How many holders may be in at once.
        max_in_flight: Option<u64> = Whole(0..=MAX_AMOUNT), only(&[Concurrency]),
            required("concurrency needs `max_in_flight`; say how many may run at once");
        /// When a holder that was never released leaves. It defaults to 60s.
        hold_timeout: Option<Micros> = DURATION, only(&[Concurrency]);
        /// The key of the entry that carries the request's id, for a release that has no ticket.
        holder_key: Option<String> = Text, only(&[Concurrency]);
        /// What is counted, such as tokens. Limits that count different things can share an algorithm and a window.
        counts: Option<String> = Text, only(RATES);
        /// The cost of every request, whatever the request says.
        cost: Option<u64> = Whole(1..=MAX_AMOUNT), only(RATES),
            excludes(&["reserve"], "one is fixed, and the other is settled by a report; keep one of them");
        /// The estimate that an admitted request takes. Its report settles the difference.
        reserve: Option<u64> = Whole(1..=MAX_AMOUNT), only(RATES);
        /// When an estimate that has had no report counts as settled. It defaults to 10m.
        report_timeout: Option<Micros> = DURATION, only(RATES),
            needs("reserve", "only an estimate waits for a report, so add one or remove this");
        /// The detail of a refusal's problem body.
        message: Option<String> = Text;
        /// Record who used each window, for the usage export.
        metered: bool = Flag, only(&[FixedWindow]), only_for_rules(),
            needs("name", "usage is asked for by it, so give this limit a `name`"),
            excludes(&["trial"], "a trial is not billed; remove `metered` until the limit is live");
        /// Once the window's amount is spent, take from the client's prepaid credits.
        credits: bool = Flag, only(&[FixedWindow]), only_for_rules(), needs("metered", NEEDS_THE_LEDGER);
        /// How much more is served in one window and billed as overage: a number, or `unlimited`.
        overage: Option<u64> = OVERAGE, only(&[FixedWindow]), only_for_rules(), needs("metered", NEEDS_THE_LEDGER);
        /// Only report whom this limit would refuse. It counts in a bucket of its own.
        trial: bool = Flag;
        /// Locks a descriptor out once this limit refuses it.
        penalty: Option<Box<PenaltySpec>> = Nested::<PenaltySpec>::OF,
            excludes(&["fair_by", "priorities", "adapt"], "on a shared pool it would lock every client out; remove it");
        /// The key of the entry that names the client, among whom the limit is divided fairly.
        fair_by: Option<String> = Text, only_for_rules();
        /// The classes, the most important first. A full pool sheds the last first.
        priorities: Option<Vec<String>> = Texts("a list of names, such as [critical, normal]"), only_for_rules(),
            needs("priority_key", "name the entry that carries the class, such as `priority_key: priority`");
        /// The key of the entry that names the request's class.
        priority_key: Option<String> = Text, only_for_rules(),
            needs("priorities", "list the classes, the most important first");
        /// Moves the amount so that the reported signal stays near a target.
        adapt: Option<Box<AdaptSpec>> = Nested::<AdaptSpec>::OF, only_for_rules();
    }
}

section! {
    ReplacedSpec, "an item of `replaces`", "name: steady" {
        /// The name of another descriptor's limit.
        name: Option<String> = Text, required("an item of `replaces` has no `name`; name a limit, or remove it");
    }
}

section! {
    PenaltySpec, "`penalty`", "for: 1m" {
        /// How long a first penalty lasts.
        r#for: Option<Micros> = DURATION,
            required("`penalty` needs `for`; say how long a first one lasts, such as `for: 1m`");
        /// What each new breach multiplies the time by. It defaults to 1.
        factor: Option<Number> = Decimal(1.0..=100.0, "use 1 to 100, such as 2 or 1.5");
        /// The longest penalty. It defaults to 24h.
        max: Option<Micros> = DURATION;
        /// How long after a penalty's end a breach still counts as a repeat. It defaults to 24h.
        forget_after: Option<Micros> = DURATION;
    }
}

section! {
    AdaptSpec, "`adapt`", "target: 250" {
        /// The signal to stay near, such as milliseconds.
        target: Option<u64> = Whole(1..=MAX_AMOUNT),
            required("`adapt` needs a `target`: the reported signal to stay near");
        /// The least that the amount may fall to.
        min: Option<u64> = Whole(1..=MAX_AMOUNT),
            required("`adapt` needs a `min`: the least that the amount may fall to");
    }
}

/// An item of `limits`.
#[derive(Clone, Debug, Hash)]
pub struct RequestLimitSpec {
    pub scope: ScopeSpec,
    pub limit: LimitSpec,
}

const REQUEST_LIMIT_KEYS: [Key; ScopeSpec::SECTION.keys.len() + LimitSpec::SECTION.keys.len()] =
    joined_keys(ScopeSpec::SECTION, LimitSpec::SECTION);

impl Spec for RequestLimitSpec {
    const SECTION: &'static Section = &Section { keys: &REQUEST_LIMIT_KEYS, ..*ScopeSpec::SECTION };

    fn read(mut fields: Fields<'_, '_>) -> Self {
        Self { scope: ScopeSpec::read(fields.again()), limit: LimitSpec::read(fields) }
    }

    fn given(&self) -> impl Iterator<Item = &'static Key> + Clone {
        self.scope.given().chain(self.limit.given())
    }

    fn origin(&self) -> &Origin {
        &self.limit.origin
    }
}

/// One YAML document or xDS resource.
pub(super) struct Document {
    /// The name of the file or resource, for messages.
    pub source: Arc<str>,
    pub spec: DomainSpec,
}

impl DomainSpec {
    pub(super) fn domain(&self) -> &str {
        self.domain.as_deref().unwrap_or_default()
    }
}

impl DescriptorSpec {
    pub(super) fn key(&self) -> &str {
        self.key.as_deref().unwrap_or_default()
    }

    /// The limits under `rate_limit` or `rate_limits`.
    pub(super) fn limits(&self) -> &[LimitSpec] {
        self.rate_limit.as_deref().map_or(&self.rate_limits, std::slice::from_ref)
    }
}

/// A selector that a template left empty must not turn into a rule for every value.
fn filled<T>(kind: impl Kind<Option<T>>, fields: &mut Fields<'_, '_>, key: &'static str) -> Option<T> {
    let value = kind.read(fields, key);
    if fields.is_written(key) && fields.node(key).is_none_or(|node| node.text() == Some("")) {
        fields.reject(key, format!("`{key}` is empty; fill it in, or remove it to match every value"));
    }
    value
}

fn metadata(fields: &mut Fields<'_, '_>, key: &str) -> Option<Arc<Map<String, Json>>> {
    let Json::Object(object) = fields.node(key)?.to_json() else {
        fields.reject(key, "`metadata` must have keys, such as `tier: gold`".to_owned());
        return None;
    };
    (!object.is_empty()).then(|| Arc::new(object))
}

const ONE_LIMIT: Custom<Option<Box<LimitSpec>>> =
    Custom(one_limit, || json!({ "anyOf": [{ "$ref": "#/definitions/limit" }, { "type": "null" }] }));

fn one_limit(fields: &mut Fields<'_, '_>, key: &'static str) -> Option<Box<LimitSpec>> {
    let error = match fields.node(key)? {
        Node::List(_) => "`rate_limit` takes one limit; for a list, write `rate_limits`",
        _ if fields.node("rate_limits").is_some() => {
            "`rate_limit` and `rate_limits` are both given; move the limit into `rate_limits`"
        }
        _ => return Nested::OF.read(fields, key),
    };
    fields.reject(key, error.to_owned());
    None
}

/// Control planes write units in capitals, and `UNKNOWN` beside `unlimited`.
const UNIT: Custom<Option<Unit>> = Custom(
    |fields, key| match Flag.read(fields, "unlimited") {
        true => Unit::from_word(fields.node(key)?.text()?).ok(),
        false => Choice::OF.read(fields, key),
    },
    || {
        let names = Unit::ALL.map(Unit::name);
        json!({ "enum": ([names.map(str::to_owned), names.map(str::to_uppercase)].concat()) })
    },
);

const RESPONSE: Custom<Option<ResponseOptions>> = Custom(
    |fields, key| Some(Nested::<ResponseSpec>::OF.read(fields, key)?.options(fields.report)),
    || ResponseSpec::SECTION.schema(),
);

impl ResponseSpec {
    pub(super) fn options(&self, report: &mut Report) -> ResponseOptions {
        let Self { headers, retry_after, .. } = *self;
        let retry_jitter = self.retry_jitter.unwrap_or(0);
        if retry_jitter > 0 && !retry_after && !self.origin.damaged {
            report.error(
                &self.origin,
                "retry_jitter",
                "`retry_jitter` means nothing alone; add `retry_after: true`",
            );
        }
        ResponseOptions { headers, retry_after, retry_jitter, problem_body: self.body.is_some() }
    }
}

fn problem_body(text: &str) -> Result<(), String> {
    let is_problem = text.trim().eq_ignore_ascii_case("problem");
    is_problem.then_some(()).ok_or_else(|| "the only choice is `problem`".to_owned())
}
