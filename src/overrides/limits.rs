//! The limits of one override: which of the rule's limits they displace, and what they inherit from those.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::algorithm::Algorithm;
use crate::rules::{
    AmountSource, Defaults, Domain, FailurePolicy, Limit, LoadError, PackedLimit, Period, Rule, Unit,
};

/// The limits that an operator has put in place of a rule's.
#[derive(Clone, Debug)]
pub struct OverrideLimits {
    /// An `unlimited` override has no limits.
    limits: Box<[OverrideLimit]>,
    pub displaces: Displaces,
    pub replaces: Vec<Arc<str>>,
    pub holder_key: Option<String>,
    /// Whether the limits count without refusing. `None` keeps the rule's shadow mode.
    pub shadow_mode: Option<bool>,
    /// The lasting override that this temporary one lies on.
    beneath: Option<Arc<Self>>,
}

/// Which of a descriptor's limits give way to an override's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Displaces {
    All,
    SameWindow,
    Shortest,
}

/// A limit, and which of its inheritable keys the operator set.
#[derive(Clone, Debug)]
struct OverrideLimit {
    limit: PackedLimit,
    sets_charge: bool,
    sets_policy: bool,
    sets_burst: bool,
    sets_hold_timeout: bool,
}

impl OverrideLimits {
    /// Validates an object that has `rate_limit` or `rate_limits`. The defaults of `domain` that are part of a
    /// bucket's identity are written into `json`, so that a later change of the rules cannot alter them.
    pub fn from_json(
        json: &mut Value,
        domain: Option<&Domain>,
        displaces: Displaces,
    ) -> Result<Self, LoadError> {
        if let Some(domain) = domain {
            let in_domain = domain.limits_from_json(json)?;
            for (limit, object) in in_domain.limits.iter().zip(all_limit_objects(json)) {
                object.insert("algorithm".to_owned(), limit.params.algorithm.name().into());
                object.extend(limit.calendar.as_ref().map(|_| ("calendar".to_owned(), true.into())));
            }
        }
        let read = Domain::neutral().limits_from_json(json)?;
        let limits =
            read.limits.into_iter().zip(all_limit_objects(json)).map(|(limit, object)| OverrideLimit {
                limit: PackedLimit::new(Limit { source: AmountSource::Override, ..limit }),
                sets_charge: sets(object, "charge"),
                sets_policy: sets(object, "on_store_failure"),
                sets_burst: sets(object, "burst"),
                sets_hold_timeout: sets(object, "hold_timeout"),
            });
        Ok(Self {
            limits: limits.collect(),
            displaces,
            replaces: read.replaces,
            holder_key: read.holder_key,
            shadow_mode: None,
            beneath: None,
        })
    }

    pub fn on_top_of(&self, beneath: &Arc<Self>) -> Self {
        Self {
            replaces: [&self.replaces[..], &beneath.replaces].concat(),
            holder_key: self.holder_key.clone().or_else(|| beneath.holder_key.clone()),
            shadow_mode: self.shadow_mode.or(beneath.shadow_mode),
            beneath: Some(Arc::clone(beneath)),
            ..self.clone()
        }
    }

    pub fn is_unlimited(&self) -> bool {
        self.limits.is_empty()
    }

    /// Whether this names every limit that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let window = |it: &OverrideLimit| it.limit.period.map(Period::length);
        let is_named = |other: &OverrideLimit| self.limits.iter().any(|it| window(it) == window(other));
        let both_are_rates = [self, other].iter().all(|it| it.displaces == Displaces::Shortest);
        self.is_unlimited() || both_are_rates || other.limits.iter().all(is_named)
    }

    /// The limits in force, given those that would be without the override. Each of the override's takes the place of
    /// the one that it displaces, and those that stay keep their `source`.
    pub fn over(&self, limits: Vec<Limit>, defaults: Defaults) -> Vec<Limit> {
        let earlier = match &self.beneath {
            Some(beneath) => beneath.over(limits, defaults),
            None => limits,
        };
        if self.displaces == Displaces::All || self.is_unlimited() {
            let completed = |own: &OverrideLimit| own.completed(own.limit.unpack(), None, &earlier, defaults);
            return self.limits.iter().map(completed).collect();
        }
        let mut in_place: Vec<Option<Limit>> = vec![None; earlier.len()];
        let mut added = Vec::new();
        for own in &self.limits {
            let free = (0..earlier.len()).filter(|index| in_place[*index].is_none());
            let limit = own.limit.unpack();
            match self.displaced_by(&limit, free.map(|index| (index, &earlier[index]))) {
                Some(index) => {
                    in_place[index] = Some(own.completed(limit, Some(&earlier[index]), &earlier, defaults))
                }
                None => added.push(own.completed(limit, None, &earlier, defaults)),
            }
        }
        // Two limits in one bucket would charge it twice.
        let stays: Vec<bool> = (earlier.iter())
            .map(|limit| !in_place.iter().flatten().chain(&added).any(|own| own.shares_bucket_with(limit)))
            .collect();
        let places = in_place.into_iter().zip(earlier).zip(stays);
        places.filter_map(|((own, limit), stays)| own.or(stays.then_some(limit))).chain(added).collect()
    }

    fn displaced_by<'a>(
        &self,
        own: &Limit,
        others: impl Iterator<Item = (usize, &'a Limit)>,
    ) -> Option<usize> {
        let alike =
            others.filter(|(_, other)| other.trial_name() == own.trial_name() && counts_alike(own, other));
        let nearness = |other: &Limit| (distance(own, other), other.params.algorithm != own.params.algorithm);
        let found = match self.displaces {
            // A rate is never meant to lift what a client pays for.
            Displaces::Shortest => alike
                .filter(|(_, other)| other.period.is_some() && !other.is_funded() && !other.distinct)
                .min_by_key(|(_, other)| (window(other), nearness(other))),
            _ => alike
                .filter(|(_, other)| window(other) == window(own))
                .min_by_key(|(_, other)| nearness(other)),
        };
        found.map(|(index, _)| index)
    }
}

impl OverrideLimit {
    /// Gives the unpacked `limit` the keys that it does not set. They come from the one limit that it has `displaced`. Without
    /// one, only the costs and policies come, from the earlier limit with the same algorithm and window. Failing that,
    /// they are the strictest policy and the first rate limit's costs, or else `defaults`.
    fn completed(
        &self,
        mut limit: Limit,
        displaced: Option<&Limit>,
        earlier: &[Limit],
        defaults: Defaults,
    ) -> Limit {
        let own = &limit;
        let kind = |limit: &Limit| (limit.params.algorithm, limit.params.window);
        let same_kind = displaced.or_else(|| closest(own, earlier, |other| kind(other) == kind(own)));
        let model = same_kind
            .or_else(|| closest(own, earlier, |other| other.period.is_some() == own.period.is_some()));
        if !self.sets_charge && limit.period.is_some() {
            limit.charge = model.map_or(defaults.charge, |model| model.charge);
        }
        if let Some(model) = model {
            limit.inherit_from(model);
        }
        if !self.sets_policy {
            let source = same_kind.or_else(|| earlier.iter().max_by_key(|other| strictness(other)));
            limit.on_store_failure = source.map_or(defaults.on_store_failure, Limit::policy_to_inherit);
        }
        if let Some(displaced) = displaced {
            self.take_the_place_of(displaced, &mut limit);
        }
        limit
    }

    fn take_the_place_of(&self, displaced: &Limit, limit: &mut Limit) {
        if displaced.distinct {
            limit.count_distinct();
        }
        let (old, new) = (displaced.params, &mut limit.params);
        // A size that equals the rate is no `burst` of its own.
        if !self.sets_burst && new.algorithm.has_burst() && new.rate > 0 && old.size != old.rate {
            new.size = old.size;
        }
        if !self.sets_hold_timeout && new.algorithm == Algorithm::Concurrency {
            new.window = old.window;
        }
        let is_same_bucket = limit.shares_bucket_with(displaced);
        // A metered limit goes on counting under its name.
        if limit.name.is_none() && (is_same_bucket || !displaced.metered) {
            limit.name.clone_from(&displaced.name);
        }
        if is_same_bucket && limit.lease.is_none() && limit.penalty.is_none() && limit.reserve.is_none() {
            limit.lease =
                displaced.lease.map(|lease| lease.min(limit.params.size)).filter(|lease| *lease >= 2);
        }
        limit.warn_at = limit.warn_at.take().or_else(|| displaced.warn_at.clone());
        limit.weight = displaced.weight;
    }
}

/// Writes into a `rate_limit`, or each of `rate_limits`, the keys that make it count in the bucket of the rule's limit
/// with its window. They decide which other keys are valid, so they cannot wait for a request.
pub fn adopt_buckets(written: &mut Value, rule: &Rule) {
    for object in limit_objects(written) {
        let text = |key: &str| object.get(key).and_then(Value::as_str);
        let unit = Unit::ALL
            .into_iter()
            .find(|unit| text("unit").is_some_and(|it| it.eq_ignore_ascii_case(unit.name())));
        let multiplier =
            object.get("unit_multiplier").map(|it| it.to_string().trim_matches('"').parse().unwrap_or(1));
        let period = unit.map(|unit| Period { unit, multiplier: multiplier.unwrap_or(1) });
        if period.is_none() && !sets(object, "max_in_flight") {
            continue;
        }
        let length =
            |period: Option<Period>| period.map(|it| it.unit.length().saturating_mul(it.multiplier.into()));
        let [name, counts] = ["name", "counts"].map(|key| text(key).map(Arc::from));
        let own = Limit { name, counts, ..Limit::default() };
        let is_like = |other: &Limit| {
            window(other) == length(period)
                && !other.distinct
                && text("algorithm").is_none_or(|it| it.eq_ignore_ascii_case(other.params.algorithm.name()))
        };
        let Some(model) = closest(&own, &rule.limits, is_like) else { continue };
        let mut keys = vec![("algorithm", Value::from(model.params.algorithm.name()))];
        keys.extend(rule.holder_key().filter(|_| period.is_none()).map(|key| ("holder_key", key.into())));
        let wants_calendar = object.get("calendar") != Some(&Value::Bool(false)) && model.period == period;
        if let Some(calendar) = model.calendar.as_ref().filter(|_| wants_calendar) {
            keys.push(("calendar", true.into()));
            keys.extend(
                Some(calendar.zone_name())
                    .filter(|zone| *zone != "UTC")
                    .map(|zone| ("time_zone", zone.into())),
            );
        }
        for (key, value) in keys {
            if !sets(object, key) {
                object.insert(key.to_owned(), value);
            }
        }
    }
}

fn sets(object: &Map<String, Value>, key: &str) -> bool {
    object.get(key).is_some_and(|value| !value.is_null())
}

/// The length of a rate limit's window. A limit on requests in flight has none.
fn window(limit: &Limit) -> Option<u64> {
    limit.period.map(Period::length)
}

fn counts_alike(limit: &Limit, other: &Limit) -> bool {
    limit.counts.is_none() || other.counts == limit.counts
}

/// Orders the limits that `limit` may stand for: one with its name first, then one that counts requests.
fn distance(limit: &Limit, other: &Limit) -> [bool; 2] {
    [limit.name.is_none() || other.name != limit.name, other.counts.is_some()]
}

/// The nearest of the live limits that `is_like` accepts and that count what `limit` says it counts.
fn closest<'a>(limit: &Limit, others: &'a [Limit], is_like: impl Fn(&Limit) -> bool) -> Option<&'a Limit> {
    let candidates =
        others.iter().filter(|other| !other.trial && counts_alike(limit, other) && is_like(other));
    candidates.min_by_key(|other| distance(limit, other))
}

fn strictness(limit: &Limit) -> u8 {
    match limit.failure_policy() {
        FailurePolicy::Allow => 0,
        FailurePolicy::Error => 1,
        FailurePolicy::Local => 2,
        FailurePolicy::Deny => 3,
    }
}

/// The objects in the value of `rate_limit` or of `rate_limits`.
fn limit_objects(value: &mut Value) -> impl Iterator<Item = &mut Map<String, Value>> {
    let items = match value {
        Value::Array(items) => items.as_mut_slice(),
        one => std::slice::from_mut(one),
    };
    items.iter_mut().filter_map(Value::as_object_mut)
}

fn all_limit_objects(json: &mut Value) -> impl Iterator<Item = &mut Map<String, Value>> {
    json.as_object_mut().into_iter().flat_map(Map::values_mut).flat_map(limit_objects)
}
