//! Reads each kind of mapping into its spec.

use std::num::NonZeroU16;
use std::sync::Arc;

use serde_json::{Number, Value as Json};

use super::fields::Fields;
use super::keys::{ADAPT, DEFAULTS, DESCRIPTOR, DOMAIN, LIMIT, PENALTY, REPLACES, RESPONSE};
use super::node::Node;
use crate::algorithm::{Micros, SECOND};
use crate::rules::problem::Report;
use crate::rules::spec::{
    AdaptSpec, DefaultsSpec, DescriptorSpec, Document, DomainSpec, LimitSpec, MAX_SHARD_COUNT, Origin,
    PenaltySpec,
};
use crate::rules::{ResponseOptions, Unit, Word, default_algorithm};

const MAX_RETRY_JITTER: Micros = 3_600 * SECOND;

/// `None` for an empty document. `lines_before` is the number of lines of a manifest above its text.
pub(in crate::rules) fn document(
    node: &Node<'_>,
    lines_before: usize,
    report: &mut Report,
) -> Option<Document> {
    if matches!(node, Node::Null) {
        return None;
    }
    let origin = Origin { line: Some(lines_before + 1), ..Origin::default() };
    let spec = domain(Fields::open(node, &DOMAIN, origin, report));
    Some(Document { source: report.source.clone(), spec })
}

fn domain(mut fields: Fields<'_, '_>) -> DomainSpec {
    let mut defaults = DefaultsSpec::default();
    let mut defaults_unreadable = false;
    if let Some(node) = fields.node("defaults") {
        let mut inner = fields.child("defaults", None, node, &DEFAULTS);
        defaults.algorithm = inner.parsed("algorithm", default_algorithm);
        defaults.charge = inner.word("charge");
        defaults.on_store_failure = inner.word("on_store_failure");
        defaults_unreadable = inner.origin.damaged;
    }
    DomainSpec {
        domain: fields.text("domain").unwrap_or_default(),
        client_key: fields.text("client_key"),
        plan_key: fields.text("plan_key"),
        plans: super::plans::plans(&mut fields),
        shard_by: fields.text("shard_by"),
        shard_count: shard_count(&mut fields),
        defaults,
        defaults_unreadable,
        response: fields
            .node("response")
            .map(|node| response(fields.child("response", None, node, &RESPONSE))),
        requests: super::requests::requests(&mut fields),
        descriptors: fields.each("descriptors", &DESCRIPTOR, descriptor),
        origin: fields.origin,
    }
}

fn shard_count(fields: &mut Fields<'_, '_>) -> Option<NonZeroU16> {
    let count = fields.number("shard_count")?;
    let valid = u16::try_from(count).ok().filter(|count| *count <= MAX_SHARD_COUNT).and_then(NonZeroU16::new);
    if valid.is_none() {
        fields.reject(
            "shard_count",
            format!("`shard_count` is {count}; give a number from 1 to {MAX_SHARD_COUNT}"),
        );
    }
    valid
}

pub fn response(mut fields: Fields<'_, '_>) -> ResponseOptions {
    let problem = |text: &str| match text.trim().eq_ignore_ascii_case("problem") {
        true => Ok(true),
        false => Err("the only choice is `problem`".to_owned()),
    };
    let response = ResponseOptions {
        headers: fields.word("headers"),
        retry_after: fields.flag("retry_after"),
        retry_jitter: fields.duration("retry_jitter").unwrap_or(0),
        problem_body: fields.parsed("body", problem).unwrap_or(false),
    };
    if response.retry_jitter > MAX_RETRY_JITTER {
        fields.reject("retry_jitter", "`retry_jitter` is too long; use at most 1h".to_owned());
    } else if response.retry_jitter > 0 && !response.retry_after && !fields.origin.damaged {
        fields
            .reject("retry_jitter", "`retry_jitter` means nothing alone; add `retry_after: true`".to_owned());
    }
    response
}

fn descriptor(mut fields: Fields<'_, '_>) -> DescriptorSpec {
    DescriptorSpec {
        key: fields.text("key").unwrap_or_default(),
        value: fields.text("value"),
        regex: fields.text("regex").or_else(|| fields.node("regex")?.text().map(str::to_owned)),
        cidr: ranges(&mut fields),
        limits: limits(&mut fields),
        shadow_mode: fields.flag("shadow_mode"),
        quota_mode: fields.flag("quota_mode"),
        detailed_metric: fields.flag("detailed_metric"),
        value_to_metric: fields.flag("value_to_metric"),
        share_threshold: fields.flag("share_threshold"),
        metadata: match fields.node("metadata").map(Node::to_json) {
            None => None,
            Some(Json::Object(object)) => (!object.is_empty()).then(|| Arc::new(object)),
            Some(_) => {
                fields.reject("metadata", "`metadata` must have keys, such as `tier: gold`".to_owned());
                None
            }
        },
        descriptors: fields.each("descriptors", &DESCRIPTOR, descriptor),
        origin: fields.origin,
    }
}

fn ranges(fields: &mut Fields<'_, '_>) -> Option<Vec<String>> {
    // A `cidr` or `regex` that a template left empty must not turn into a rule for every value.
    for key in ["cidr", "regex"] {
        if fields.node(key).is_none() && fields.origin.key_lines.iter().any(|(name, _)| *name == key) {
            fields.reject(key, format!("`{key}` is empty; fill it in, or remove it to match every value"));
        }
    }
    let items = fields.node("cidr")?.items();
    let ranges: Option<Vec<String>> = items.iter().map(|item| item.text().map(str::to_owned)).collect();
    if ranges.is_none() {
        let message = "`cidr` takes ranges such as 10.0.0.0/8; put one that ends in a colon in quotes";
        fields.reject("cidr", message.to_owned());
    }
    ranges
}

pub fn limits(fields: &mut Fields<'_, '_>) -> Vec<LimitSpec> {
    let mut limits = fields.each("rate_limits", &LIMIT, limit);
    match fields.node("rate_limit") {
        None => {}
        Some(Node::List(_)) => {
            fields.reject(
                "rate_limit",
                "`rate_limit` takes one limit; for a list, write `rate_limits`".to_owned(),
            );
        }
        Some(_) if fields.node("rate_limits").is_some() => {
            let message = "`rate_limit` and `rate_limits` are both given; move the limit into `rate_limits`";
            fields.reject("rate_limit", message.to_owned());
        }
        Some(node) => limits = vec![limit(fields.child("rate_limit", None, node, &LIMIT))],
    }
    limits
}

fn limit(mut fields: Fields<'_, '_>) -> LimitSpec {
    let unlimited = fields.flag("unlimited");
    // Control planes write `unit: UNKNOWN` beside `unlimited`.
    let unit = |text: &str| match Unit::from_word(text) {
        Err(_) if unlimited => Ok(None),
        unit => unit.map(Some),
    };
    let replaced = fields.each("replaces", &REPLACES, |mut item| match item.text("name") {
        None if item.origin.damaged => None,
        name => Some(name.unwrap_or_default()),
    });
    LimitSpec {
        name: fields.text("name"),
        replaces: replaced.into_iter().flatten().collect(),
        unlimited,
        algorithm: fields.word("algorithm"),
        unit: fields.parsed("unit", unit).flatten(),
        unit_multiplier: fields.number("unit_multiplier"),
        requests_per_unit: fields.number("requests_per_unit"),
        burst: fields.number("burst"),
        calendar: fields.flag("calendar"),
        time_zone: fields.text("time_zone"),
        charge: fields.word("charge"),
        on_store_failure: fields.word("on_store_failure"),
        warn_at: decimal(&mut fields, "warn_at", "write a share of the limit, such as 0.8"),
        lease: fields.number("lease"),
        max_in_flight: fields.number("max_in_flight"),
        hold_timeout: fields.duration("hold_timeout"),
        holder_key: fields.text("holder_key"),
        counts: fields.text("counts"),
        cost: fields.number("cost"),
        reserve: fields.number("reserve"),
        message: fields.text("message"),
        metered: fields.flag("metered"),
        trial: fields.flag("trial"),
        penalty: fields.node("penalty").map(|node| penalty(fields.child("penalty", None, node, &PENALTY))),
        fair_by: fields.text("fair_by"),
        priority_key: fields.text("priority_key"),
        priorities: priorities(&mut fields),
        adapt: fields.node("adapt").map(|node| adapt(fields.child("adapt", None, node, &ADAPT))),
        origin: fields.origin,
    }
}

fn penalty(mut fields: Fields<'_, '_>) -> Box<PenaltySpec> {
    Box::new(PenaltySpec {
        first: fields.duration("for"),
        factor: decimal(&mut fields, "factor", "write a number such as 2 or 1.5"),
        max: fields.duration("max"),
        forget_after: fields.duration("forget_after"),
        origin: fields.origin,
    })
}

fn priorities(fields: &mut Fields<'_, '_>) -> Option<Vec<String>> {
    let items = fields.node("priorities")?.items();
    let classes: Option<Vec<String>> = items.iter().map(|item| item.text().map(str::to_owned)).collect();
    if classes.is_none() {
        fields.reject(
            "priorities",
            "`priorities` takes a list of names, such as [critical, normal]".to_owned(),
        );
    }
    classes
}

fn adapt(mut fields: Fields<'_, '_>) -> Box<AdaptSpec> {
    Box::new(AdaptSpec { target: fields.number("target"), min: fields.number("min"), origin: fields.origin })
}

fn decimal(fields: &mut Fields<'_, '_>, key: &str, fix: &str) -> Option<Number> {
    fields
        .parsed(key, |text| text.trim().parse().ok().and_then(Number::from_f64).ok_or_else(|| fix.to_owned()))
}
