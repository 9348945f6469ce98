//! Dynamic metadata, for the proxy's access log and its other filters.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use crate::limiter::{AppliedLimit, Descriptor, Outcome, Request, ResolvedDescriptor};
use crate::rules::Domain;
use crate::telemetry::PoolCause;

/// A limit without room, and its descriptor.
pub type Refusing<'a> = (&'a ResolvedDescriptor, &'a AppliedLimit);
/// The top-level fields, each with a name of its own.
pub type Metadata = Vec<(Cow<'static, str>, Value)>;

/// `echo` adds what envoyproxy/ratelimit sends under `RESPONSE_DYNAMIC_METADATA`.
pub fn build(echo: bool, request: &Request, outcome: &Outcome, refused_by: Option<Refusing>) -> Metadata {
    let mut fields = Metadata::new();
    if echo {
        fields.push(("domain".into(), String::from_utf8_lossy(&request.domain).into()));
        fields.push(("descriptors".into(), request.descriptors.iter().map(descriptor).collect()));
        fields.extend((request.hits > 0).then(|| ("hitsAddend".into(), request.hits.into())));
        let passed = of_rules_that_passed(outcome);
        fields.extend((!passed.is_empty()).then(|| ("metadata".into(), passed.into())));
    }
    let is_remarkable =
        outcome.ticket.is_some() || !outcome.within_limits || !outcome.limits.iter().all(AppliedLimit::fits);
    let Some(domain) = outcome.domain().filter(|_| is_remarkable) else { return fields };
    fields.extend(
        outcome.ticket.clone().map(|ticket| (["ticket.", &domain.name].concat().into(), ticket.into())),
    );
    if outcome.blocked.is_some() {
        fields.extend([("blocked".into(), true.into()), ("refused_by".into(), "block".into())]);
    } else if !outcome.within_limits && domain.response.is_some() {
        fields.extend(refused_by.map(|refusal| ("refused_by".into(), name_of(domain, refusal))));
    }
    if !outcome.within_limits {
        fields.extend(pool_cause(outcome).map(|cause| ("pool_cause".into(), cause.name().into())));
    }
    // Rules that envoyproxy/ratelimit can load get its answers, which say nothing of a shadow rule.
    let shadow = outcome.shadow_refused_by().filter(|(_, it)| it.limit.trial || domain.response.is_some());
    fields.extend(shadow.map(|refusal| ("shadow_refused_by".into(), name_of(domain, refusal))));
    fields
}

/// Why a pool refused the request. A client that is past a limit of its own as well is not being shed.
fn pool_cause(outcome: &Outcome) -> Option<PoolCause> {
    let refusing = outcome.limits.iter().filter(|applied| applied.refuses());
    let mut causes = refusing.clone().filter_map(|applied| applied.pool_cause);
    let first = causes.next()?;
    if first == PoolCause::FairBy || causes.any(|cause| cause == PoolCause::FairBy) {
        return Some(PoolCause::FairBy);
    }
    refusing
        .filter(|applied| applied.is_enforced())
        .all(|applied| applied.pool_cause.is_some())
        .then_some(first)
}

/// The limit's name, else its rule's path, else the domain.
fn name_of(domain: &Domain, (descriptor, applied): Refusing) -> Value {
    let name = applied.limit.name.as_deref().or_else(|| Some(descriptor.resolution.rule()?.kept_path()));
    name.unwrap_or(&domain.name).into()
}

/// Invalid UTF-8 is replaced, because it would make Envoy drop the whole answer.
fn descriptor(descriptor: &Descriptor) -> Value {
    let text = String::from_utf8_lossy;
    let entries: Value = descriptor
        .entries
        .iter()
        .map(|entry| format!("{}={}", text(&entry.key), text(&entry.value)))
        .collect();
    let mut fields = json!({ "entries": entries });
    if let Some(limit) = descriptor.limit {
        let unit = limit.period.unit.name().to_uppercase();
        fields["limit"] = format!("requests_per_unit:{} unit:{unit}", limit.requests_per_unit).into();
    }
    if let Some(cost) = descriptor.cost {
        fields["hitsAddend"] = cost.into();
    }
    fields
}

/// The merged `metadata` of the rules whose limits all had room.
fn of_rules_that_passed(outcome: &Outcome) -> Map<String, Value> {
    let mut merged = Map::new();
    for descriptor in &outcome.descriptors {
        let limits = outcome.limits_of(descriptor);
        if let Some(metadata) = descriptor.resolution.rule().and_then(|rule| rule.metadata.as_deref())
            && !limits.is_empty()
            && !limits.iter().any(AppliedLimit::refuses)
        {
            merge(&mut merged, metadata);
        }
    }
    merged
}

/// The earlier value wins, except that two maps are merged.
fn merge(into: &mut Map<String, Value>, from: &Map<String, Value>) {
    for (key, value) in from {
        match (into.get_mut(key), value) {
            (Some(Value::Object(earlier)), Value::Object(later)) => merge(earlier, later),
            (Some(_), _) => {}
            (None, _) => drop(into.insert(key.clone(), value.clone())),
        }
    }
}
