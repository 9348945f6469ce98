//! Builds a domain's `limits`: a rule in the tree for each, and the index by which a request finds those that apply.

use std::sync::Arc;

use hashbrown::HashMap;

use super::tree::{self, Builder};
use super::warnings;
use crate::algorithm::Algorithm;
use crate::rules::matching::{Condition, ConditionIndex, Selector, Siblings};
use crate::rules::spec::whole_request::{ConditionSpec, in_words};
use crate::rules::spec::{DescriptorSpec, Document, RequestLimitSpec};
use crate::rules::whole_request::{Key, KeyId, RequestLimit, RequestLimits, Test};
use crate::rules::words::quoted;
use crate::rules::yaml::{Report, Spec};
use crate::rules::{LIMIT_KEY, Location, MAX_DEPTH, TICKET_KEY};

/// The keys of a `rate_limit` that mean something for a count of different values.
const WITH_DISTINCT: [&str; 11] = [
    "name",
    "unit",
    "unit_multiplier",
    "requests_per_unit",
    "replaces",
    "on_store_failure",
    "warn_at",
    "counts",
    "message",
    "trial",
    "penalty",
];

/// The ways to find a limit: each is a key that it needs, and the values that will do.
type Anchors = Vec<(KeyId, Vec<(String, Selector)>)>;

/// Adds the rules of the documents' `limits` to `top`.
pub fn build(builder: &mut Builder, documents: &[Document], top: &mut Siblings) -> RequestLimits {
    let (mut limits, mut anchors) = (RequestLimits::default(), Vec::new());
    let mut names: HashMap<&str, Location> = HashMap::new();
    for Document { source, spec } in documents {
        builder.output.report.source = source.clone();
        for spec @ RequestLimitSpec { limit, .. } in &spec.limits {
            let report = &mut builder.output.report;
            let (name, failures) = (limit.name.as_deref().unwrap_or_default(), report.failures);
            check(spec, builder.domain.plan_key.as_deref(), report);
            if let Some(first) =
                names.insert(name, report.location(limit.origin.line)).filter(|_| !name.is_empty())
            {
                let message =
                    format!("the limit at {first} has the name {} too; choose another", quoted(name));
                report.error(&limit.origin, "name", message);
            }
            if report.failures == failures {
                anchors.extend(add(builder, spec, top, &mut limits));
            }
        }
    }
    index(&mut limits, &anchors);
    limits.keys.iter_mut().for_each(|key| key.limits.build(&mut builder.output.regex_sets));
    limits
}

fn check(RequestLimitSpec { scope, limit }: &RequestLimitSpec, plan_key: Option<&str>, report: &mut Report) {
    let origin = &limit.origin;
    match &limit.name {
        None if !origin.damaged => {
            report.error(
                origin,
                "name",
                "an item of `limits` needs a `name`, by which its buckets are known",
            );
        }
        Some(name) if name.contains('*') => report.error(origin, "name", "this `name` cannot have a `*`"),
        _ => {}
    }
    let per = scope.per.as_deref().unwrap_or_default();
    if per.len() >= MAX_DEPTH / 2 {
        report.error(origin, "per", format!("`per` takes fewer than {} keys", MAX_DEPTH / 2));
    }
    let needed = per.iter().map(|key| ("per", key)).chain(scope.distinct.iter().map(|key| ("distinct", key)));
    for (index, (field, key)) in needed.enumerate().take(MAX_DEPTH) {
        let fault = if per[..index.min(per.len())].contains(key) {
            "which `per` has already; name it once"
        } else if key.is_empty() || key.contains(['*', ',']) {
            "which is not one key; write each key out, and several as a list such as [org, user]"
        } else if [TICKET_KEY, LIMIT_KEY].contains(&&**key) || plan_key == Some(key) {
            "which tells no buckets apart, since it is left out of matching; remove it"
        } else {
            continue;
        };
        report.error(origin, field, format!("`{field}` has {}, {fault}", quoted(key)));
    }
    for key in limit.given().filter(|key| scope.distinct.is_some() && !WITH_DISTINCT.contains(&key.name)) {
        let cause = "each value counts once, for one window from when it is first seen";
        report.error(origin, key.name, format!("`{}` cannot stand beside `distinct`: {cause}", key.name));
    }
}

fn add(
    builder: &mut Builder,
    RequestLimitSpec { scope, limit }: &RequestLimitSpec,
    top: &mut Siblings,
    limits: &mut RequestLimits,
) -> Option<Anchors> {
    let (name, per) = (limit.name.clone()?, scope.per.as_deref().unwrap_or_default());
    let origin = &limit.origin;
    let mut rate_limit = Box::new(limit.clone());
    // Any algorithm without keys of its own will do for the checks. The rule then gets that of `distinct`.
    rate_limit.algorithm = rate_limit.algorithm.or(scope.distinct.as_ref().map(|_| Algorithm::SlidingWindow));
    let mut branch =
        DescriptorSpec { rate_limit: Some(rate_limit), origin: origin.clone(), ..DescriptorSpec::default() };
    for key in per.iter().rev() {
        let descriptors = vec![DescriptorSpec { key: Some(key.clone()), ..branch }];
        branch = DescriptorSpec { descriptors, origin: origin.clone(), ..DescriptorSpec::default() };
    }
    let branch = DescriptorSpec { key: Some(LIMIT_KEY.to_owned()), value: Some(name.clone()), ..branch };
    let first_rule = builder.output.rules.len();
    builder.scope = Some(scope.clone());
    builder.add(&[branch], top, &mut Vec::new());
    builder.scope = None;

    let mut anchors = Anchors::new();
    let when = scope.when.iter().map(|spec| test(builder, spec, limits, &mut anchors)).collect();
    let unless = scope.unless.iter().map(|spec| test(builder, spec, limits, &mut Anchors::new())).collect();
    let needed = Vec::from_iter(per.iter().chain(&scope.distinct).map(|key| id_of(key, limits)));
    anchors.extend(needed.iter().map(|key| (*key, vec![("*".to_owned(), Selector::Any)])));
    let mut side = Vec::new();
    for key in [&builder.domain.plan_key, &limit.holder_key, &limit.fair_by, &limit.priority_key] {
        side.extend(key.as_ref().map(|key| id_of(key, limits)).filter(|key| !side.contains(key)));
    }
    let rule = Arc::clone(builder.output.rules.get(first_rule)?);
    limits.all.push(RequestLimit { name, rule, when, unless, needed, side });
    Some(anchors)
}

fn id_of(key: &str, RequestLimits { ids, keys, .. }: &mut RequestLimits) -> KeyId {
    *ids.entry(key.as_bytes().into()).or_insert_with(|| {
        keys.push(Key { name: key.to_owned(), limits: ConditionIndex::default() });
        keys.len() - 1
    })
}

fn test(
    builder: &mut Builder,
    spec: &ConditionSpec,
    limits: &mut RequestLimits,
    anchors: &mut Anchors,
) -> Test {
    let (mut texts, mut selectors) = (Vec::new(), Vec::new());
    for pattern in &spec.any_of {
        let branch = DescriptorSpec {
            key: Some(spec.key.clone()),
            value: pattern.value.clone(),
            regex: pattern.regex.clone(),
            cidr: pattern.cidr.clone(),
            origin: pattern.origin.clone(),
            ..DescriptorSpec::default()
        };
        let (level, selector) = tree::level(&branch, &mut builder.output.regexes, &mut builder.output.report);
        let Some(selector) = selector else { continue };
        let report = &mut builder.output.report;
        warnings::branch(&branch, &selector, &Siblings::default(), report);
        warnings::unmet_values(builder.domain, std::slice::from_ref(&branch), report);
        texts.push(level.pattern.unwrap_or_default());
        selectors.push(selector);
    }
    if spec.key.contains('*')
        && let Some(pattern) = spec.any_of.first()
    {
        let message = format!("the key {} of a condition cannot have a `*`; write it out", quoted(&spec.key));
        builder.output.report.error_at(pattern.origin.line, message);
    }
    let (key, condition) = (id_of(&spec.key, limits), Condition::new(&selectors));
    anchors.push((key, texts.into_iter().zip(selectors).collect()));
    Test { key, condition, text: in_words(spec) }
}

/// Puts each limit in the index of the condition that the fewest others share.
fn index(limits: &mut RequestLimits, anchors: &[Anchors]) {
    let mut uses: HashMap<(KeyId, &str), usize> = HashMap::new();
    for (key, selectors) in anchors.iter().flatten() {
        selectors.iter().for_each(|(text, _)| *uses.entry((*key, text)).or_default() += 1);
    }
    for (id, choices) in anchors.iter().enumerate() {
        let crowding = |(key, selectors): &&(KeyId, Vec<(String, Selector)>)| {
            let takes_any = selectors.iter().any(|(text, _)| text == "*");
            let shared = selectors.iter().filter_map(|(text, _)| uses.get(&(*key, &**text))).max().copied();
            (takes_any, shared, selectors.iter().any(|(_, it)| matches!(it, Selector::Regex(_))))
        };
        match choices.iter().min_by_key(crowding) {
            Some((key, selectors)) => {
                selectors.iter().for_each(|(_, it)| limits.keys[*key].limits.insert(it, id))
            }
            None => limits.unconditional.push(id),
        }
    }
}
