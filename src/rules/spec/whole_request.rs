//! Reads a domain's `limits` and `normalize`.

use serde_json::{Value as Json, json};

use crate::rules::descriptor::visible;
use crate::rules::normalize::{Normalize, Spelling};
use crate::rules::words::{Word, quoted};
use crate::rules::yaml::{
    Choice, Custom, Fields, Kind, Node, Origin, Pair, Spec, Text, Texts, named_pairs, section, shown,
};
use crate::rules::{LIMIT_KEY, TICKET_KEY};
use crate::telemetry::secrets;

/// A request's entries are compared with each of them.
const MAX_NORMALIZED_KEYS: usize = 32;

pub const RANGES: Texts = Texts("ranges such as 10.0.0.0/8; put one that ends in a colon in quotes");

section! {
    /// The keys that an item of `limits` has beside those of a `rate_limit`.
    ScopeSpec, "an item of `limits`", "per: [user]" {
        /// The limit applies only if the request has a matching entry for each of these keys.
        when: Vec<ConditionSpec> = CONDITIONS;
        /// The limit does not apply if the request has a matching entry for each of these keys.
        unless: Vec<ConditionSpec> = CONDITIONS;
        /// The keys whose values have a bucket each. A request that lacks one does not meet the limit.
        per: Option<Vec<String>> = Texts("a list of keys, such as [org, user]");
        /// Count the different values of this key, and not requests.
        distinct: Option<String> = Text;
    }
}

section! {
    PatternSpec, "a condition", "cidr: 10.0.0.0/8" {
        /// An exact value, or a wildcard with `*`.
        value: Option<String> = Text;
        /// A regular expression that matches the whole value.
        regex: Option<String> = Text;
        /// Address ranges.
        cidr: Option<Vec<String>> = RANGES;
    }
}

/// One key of a `when` or an `unless`, and what its value may be.
#[derive(Clone, Debug, Hash)]
pub struct ConditionSpec {
    pub key: String,
    pub any_of: Vec<PatternSpec>,
}

const CONDITIONS: Custom<Vec<ConditionSpec>> = Custom(conditions, || {
    let one = [json!({ "type": ["string", "number", "boolean"] }), PatternSpec::SECTION.schema()];
    let list = json!({ "type": "array", "minItems": 1, "items": { "anyOf": one } });
    json!({ "type": "object", "minProperties": 1, "additionalProperties": { "anyOf": [one[0], one[1], list] } })
});

/// A condition that a template left empty must not change whom a limit applies to.
fn conditions(fields: &mut Fields<'_, '_>, key: &'static str) -> Vec<ConditionSpec> {
    let pairs = fields.node(key).map(|node| named_pairs(node, fields.report)).unwrap_or_default();
    if pairs.is_empty() && fields.is_written(key) {
        fields.reject(
            key,
            format!("`{key}` takes keys with their values, such as `{key}: {{ path: /login }}`"),
        );
    }
    pairs.into_iter().map(|pair| condition(fields, key, pair)).collect()
}

fn condition<'n>(fields: &mut Fields<'n, '_>, key: &'static str, pair: &'n Pair<'n>) -> ConditionSpec {
    let mut any_of = Vec::new();
    for item in pair.value.items() {
        let origin = Origin { line: pair.line.or(fields.origin.line), ..Origin::default() };
        any_of.push(match item {
            Node::Map(_) => PatternSpec::read(fields.child(key, None, item, PatternSpec::SECTION)),
            _ => {
                let value = item.text().filter(|text| !text.is_empty()).map(str::to_owned);
                PatternSpec { value, origin, ..PatternSpec::default() }
            }
        });
    }
    if any_of.is_empty() || any_of.iter().any(|it| it.given().count() != 1 && !it.origin.damaged) {
        let fix =
            "give a value, `{ cidr: ... }`, `{ regex: ... }` or a list of those; \"*\" matches any value";
        fields.reject(key, format!("{} in `{key}` has no single thing to match; {fix}", quoted(&pair.key)));
    }
    ConditionSpec { key: pair.key.to_string(), any_of }
}

pub const NORMALIZE: Custom<Option<Normalize>> = Custom(normalize, normalize_schema);

fn normalize_schema() -> Json {
    json!({ "type": ["object", "null"], "additionalProperties": Choice::<Spelling>::OF.schema() })
}

fn normalize(fields: &mut Fields<'_, '_>, key: &'static str) -> Option<Normalize> {
    let node = fields.node(key)?;
    let pairs = named_pairs(node, fields.report);
    if !matches!(node, Node::Map(_)) || pairs.len() > MAX_NORMALIZED_KEYS {
        let example = "such as `normalize: { user: lowercase }`";
        fields.reject(key, format!("`normalize` takes up to {MAX_NORMALIZED_KEYS} keys, {example}"));
    }
    let spelling = |Pair { key, line, value }: &Pair| {
        let spelling = match [TICKET_KEY, LIMIT_KEY].contains(&&**key) {
            true => Err("Weir reads that entry as it is; remove it".to_owned()),
            false => Spelling::from_word(value.text().unwrap_or_default()),
        };
        let error = |fix| format!("`normalize` cannot have {} for {}: {fix}", shown(value), quoted(key));
        Some((key.to_string(), spelling.map_err(|fix| fields.report.error_at(*line, error(fix))).ok()?))
    };
    let mut spellings = Vec::from_iter(pairs.into_iter().filter_map(spelling));
    spellings.sort_by(|one, other| one.0.cmp(&other.0));
    Some(Normalize(spellings))
}

/// Such as `POST or PUT`.
pub fn in_words(ConditionSpec { key, any_of }: &ConditionSpec) -> String {
    let patterns = any_of.iter().flat_map(|it| {
        let texts =
            it.value.iter().chain(it.cidr.iter().flatten()).map(|text| secrets::masked_text(key, text));
        texts.chain(it.regex.iter().map(|regex| format!("the regex {regex}")))
    });
    visible(&patterns.collect::<Vec<_>>().join(" or "))
}

/// Whom the limit applies to, such as `when path is /login, unless org is acme`. `None` if it has no conditions.
pub fn conditions_in_words(scope: &ScopeSpec) -> Option<Box<str>> {
    let clause = |(word, conditions): (&str, &Vec<ConditionSpec>)| {
        let all =
            Vec::from_iter(conditions.iter().map(|it| format!("{} is {}", visible(&it.key), in_words(it))));
        (!all.is_empty()).then(|| format!("{word} {}", all.join(" and ")))
    };
    let clauses =
        Vec::from_iter([("when", &scope.when), ("unless", &scope.unless)].into_iter().filter_map(clause));
    (!clauses.is_empty()).then(|| clauses.join(", ").into())
}
