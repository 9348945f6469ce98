//! Rules and plans in a line of words each, so that two versions can be compared.

use serde_json::{Value, json};

use super::explain::LimitSummary;
use super::{Charge, Limit, Plan, Rule};
use crate::algorithm::Algorithm;

pub fn rule_in_words(rule: &Rule) -> String {
    let limits = rule.limits.iter().map(limit_in_words);
    let unlimited = rule.limits.is_empty().then(|| "unlimited".to_owned());
    limits.chain(unlimited).chain(rule_keys_in_words(rule)).collect::<Vec<_>>().join("; ")
}

/// What the rule says of all its limits.
pub fn rule_keys_in_words(rule: &Rule) -> impl Iterator<Item = String> {
    let flags = [rule.shadow_mode.then_some("shadow_mode"), rule.quota_mode.then_some("quota_mode")];
    flags.into_iter().chain([rule.conditions.as_deref()]).flatten().map(str::to_owned)
}

pub fn plan_in_words(plan: &Plan) -> String {
    in_words(&json!(plan))
}

/// Such as `steady: 5 requests per second, algorithm token_bucket, burst 10`. It names each field of the summary that
/// a bare limit of the same amount would not have, so a change to any of them shows.
pub fn limit_in_words(limit: &Limit) -> String {
    let mut bare = json!(LimitSummary::from(&Limit::new(
        limit.params,
        limit.period,
        if limit.period.is_some() && limit.reserve.is_none() { Charge::Auto } else { Charge::Admitted },
        None
    )));
    bare["algorithm"] = json!(Algorithm::default().name());
    bare["burst"] = Value::Null;
    bare["hold_timeout_seconds"] = Value::Null;
    let mut fields = json!(LimitSummary::from(limit));
    if let Value::Object(fields) = &mut fields {
        fields
            .retain(|key, value| *value != bare[key] && !["name", "description", "counts"].contains(&&**key));
    }
    let name = limit.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    let words = [name + &limit.describe(), in_words(&fields)];
    words.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

/// A value without JSON's punctuation, such as `monthly 100, steady (burst 20)`.
fn in_words(value: &Value) -> String {
    let field = |(key, value): (&String, &Value)| match value {
        Value::Null => None,
        Value::Object(_) => Some(format!("{key} ({})", in_words(value))),
        _ => Some(format!("{key} {}", in_words(value))),
    };
    match value {
        Value::Object(fields) => fields.iter().filter_map(field).collect::<Vec<_>>().join(", "),
        Value::Array(items) => items.iter().map(in_words).collect::<Vec<_>>().join(" "),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
