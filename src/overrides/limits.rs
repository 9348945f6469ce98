//! The limits of one override, and what they inherit from the rule's limits that they displace.

use std::sync::Arc;

use serde_json::Value;

use crate::rules::{Defaults, Domain, FailurePolicy, Limit, LoadError};

/// The limits that an operator has put in place of a rule's.
#[derive(Debug)]
pub struct OverrideLimits {
    /// An `unlimited` override has no limits.
    limits: Vec<OverrideLimit>,
    pub replaces: Vec<Arc<str>>,
    pub holder_key: Option<String>,
    /// Whether the limits count without refusing. `None` keeps the rule's shadow mode.
    pub shadow_mode: Option<bool>,
}

/// A limit, and which of its inheritable keys the operator set.
#[derive(Debug)]
struct OverrideLimit {
    limit: Limit,
    sets_charge: bool,
    sets_policy: bool,
}

impl OverrideLimits {
    /// Validates an object that has `rate_limit` or `rate_limits`. The defaults of `domain` that are part of a
    /// bucket's identity are written into `json`, so that a later change of the rules cannot alter them.
    pub fn from_json(json: &mut Value, domain: Option<&Domain>) -> Result<Self, LoadError> {
        if let Some(domain) = domain {
            let in_domain = domain.limits_from_json(json)?;
            for (limit, object) in in_domain.limits.iter().zip(limit_objects(json)) {
                object.insert("algorithm".to_owned(), limit.params.algorithm.name().into());
                object.extend(limit.calendar.as_ref().map(|_| ("calendar".to_owned(), true.into())));
            }
        }
        let read = Domain::neutral().limits_from_json(json)?;
        let limits = read.limits.into_iter().zip(limit_objects(json)).map(|(limit, object)| {
            let sets = |key| object.get(key).is_some_and(|value| !value.is_null());
            OverrideLimit { limit, sets_charge: sets("charge"), sets_policy: sets("on_store_failure") }
        });
        Ok(Self {
            limits: limits.collect(),
            replaces: read.replaces,
            holder_key: read.holder_key,
            shadow_mode: None,
        })
    }

    pub fn is_unlimited(&self) -> bool {
        self.limits.is_empty()
    }

    /// The limits in force. Each inherits the keys that it does not set from the displaced limit with the same
    /// algorithm and window. If there is none, it takes the strictest displaced limit's policy, and the rest from the
    /// first displaced rate limit. If nothing is displaced, it takes `defaults`.
    pub fn limits(&self, displaced: &[Limit], defaults: Defaults) -> impl Iterator<Item = Limit> {
        self.limits.iter().map(move |OverrideLimit { limit, sets_charge, sets_policy }| {
            let kind = |limit: &Limit| (limit.params.algorithm, limit.params.window);
            let same_kind = closest(limit, displaced, |other| kind(other) == kind(limit));
            let model = same_kind.or_else(|| {
                closest(limit, displaced, |other| other.period.is_some() == limit.period.is_some())
            });
            let mut limit = limit.clone();
            if !sets_charge && limit.period.is_some() {
                limit.charge = model.map_or(defaults.charge, |model| model.charge);
            }
            if let Some(model) = model {
                limit.inherit_from(model);
            }
            if !sets_policy {
                let source = same_kind.or_else(|| displaced.iter().max_by_key(|other| strictness(other)));
                limit.on_store_failure = source.map_or(defaults.on_store_failure, Limit::policy_to_inherit);
            }
            limit
        })
    }
}

/// The first of the live limits that `is_like` accepts and that count what `limit` says it counts. One with the same
/// name comes first, then one that counts requests.
fn closest<'a>(limit: &Limit, displaced: &'a [Limit], is_like: impl Fn(&Limit) -> bool) -> Option<&'a Limit> {
    let counts_the_same = |other: &Limit| limit.counts.is_none() || other.counts == limit.counts;
    let candidates =
        displaced.iter().filter(|other| !other.trial && counts_the_same(other) && is_like(other));
    candidates.min_by_key(|other| (limit.name.is_none() || other.name != limit.name, other.counts.is_some()))
}

fn strictness(limit: &Limit) -> u8 {
    match limit.failure_policy() {
        FailurePolicy::Allow => 0,
        FailurePolicy::Error => 1,
        FailurePolicy::Local => 2,
        FailurePolicy::Deny => 3,
    }
}

/// The object of `rate_limit`, or each object of `rate_limits`.
fn limit_objects(json: &mut Value) -> impl Iterator<Item = &mut serde_json::Map<String, Value>> {
    let values = json.as_object_mut().into_iter().flat_map(|object| object.values_mut());
    let items = values.flat_map(|value| match value {
        Value::Array(items) => items.as_mut_slice(),
        one => std::slice::from_mut(one),
    });
    items.filter_map(Value::as_object_mut)
}
