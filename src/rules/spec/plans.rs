//! Reads `plans`, and the `limits` of a boost. The keys of both are names that the author chooses.

use serde_json::{Value as Json, json};

use crate::algorithm::MAX_AMOUNT;
use crate::rules::Thresholds;
use crate::rules::plan::{Amounts, MAX_WEIGHT};
use crate::rules::words::quoted;
use crate::rules::yaml::{
    Custom, Fields, Format, Kind, Node, Origin, Pair, Parsed, Report, Spec, Whole, named_pairs, section,
    shown, whole_number,
};

section! {
    AmountKeysSpec, "a plan's amounts", "requests_per_unit: 50" {
        /// How many are allowed in one window.
        requests_per_unit: Option<u64> = Whole(0..=MAX_AMOUNT);
        /// The bucket's size.
        burst: Option<u64> = Whole(1..=MAX_AMOUNT);
        /// How many holders may be in at once.
        max_in_flight: Option<u64> = Whole(0..=MAX_AMOUNT);
        /// The client's weight in a pool with `fair_by`. Without a plan it is 1.
        weight: Option<u64> = Whole(1..=MAX_WEIGHT.into());
        /// How much more of a metered limit is served in one window: a number, or `unlimited`.
        overage: Option<u64> = OVERAGE;
        /// The share of the limit past which the client is warned, or a list of shares.
        warn_at: Option<Thresholds> = WARN_AT;
    }
}

pub const OVERAGE: Parsed<u64> = Parsed(
    |text| match whole_number("overage", text.trim()) {
        Ok(amount @ ..=MAX_AMOUNT) => Ok(amount),
        _ if text.trim().eq_ignore_ascii_case("unlimited") => Ok(MAX_AMOUNT),
        _ => Err(format!("use 0 to {MAX_AMOUNT}, or `unlimited`")),
    },
    || json!({ "oneOf": [Whole(0..=MAX_AMOUNT).schema(), { "enum": ["unlimited"] }] }),
);

pub const WARN_AT: Custom<Option<Thresholds>> = Custom(warn_at, || {
    let (least, most) = (f64::MIN_POSITIVE, Thresholds::MAX);
    let share = json!({ "type": "number", "minimum": least, "maximum": 1.0 });
    json!({ "type": ["number", "array"], "minimum": least, "maximum": 1.0, "items": share, "minItems": 1, "maxItems": most })
});

fn warn_at(fields: &mut Fields<'_, '_>, key: &'static str) -> Option<Thresholds> {
    let fix = "above 0 and at most 1; write 0.8 for 80%";
    let share = |text: &str| text.trim().parse().ok();
    let Node::List(items) = fields.node(key)? else {
        let one = |text: &str| Thresholds::new(vec![share(text)?]);
        return fields.parsed(key, |text| one(text).ok_or_else(|| format!("it must be {fix}")));
    };
    let shares =
        items.iter().map(|item| share(item.text()?)).collect::<Option<_>>().and_then(Thresholds::new);
    if shares.is_none() {
        fields.reject(key, format!("`{key}` takes 1 to {} shares, each {fix}", Thresholds::MAX));
    }
    shares
}

#[derive(Clone, Debug, Hash)]
pub struct PlanSpec {
    pub name: String,
    pub limits: Vec<AmountsSpec>,
    pub origin: Origin,
}

/// What a plan or a boost says of the limit with this name.
#[derive(Clone, Debug, Hash)]
pub struct AmountsSpec {
    pub limit: String,
    pub amounts: Amounts,
    pub origin: Origin,
}

pub const PLANS: Custom<Vec<PlanSpec>> =
    Custom(plans, || json!({ "type": ["object", "null"], "additionalProperties": plan_schema() }));

fn plan_schema() -> Json {
    let amounts =
        [Whole(0..=MAX_AMOUNT).schema(), json!({ "enum": ["unlimited"] }), AmountKeysSpec::SECTION.schema()];
    json!({
        "description": "Amounts by the name of their limit. A bare number scales the burst with it, and `unlimited` still counts.",
        "type": "object",
        "minProperties": 1,
        "additionalProperties": { "oneOf": amounts },
    })
}

fn plans(fields: &mut Fields<'_, '_>, key: &str) -> Vec<PlanSpec> {
    let Some(node) = fields.node(key) else { return Vec::new() };
    if !matches!(node, Node::Map(_)) {
        let fix = "give each plan by its name, such as `pro: { monthly: 100000 }`";
        fields.reject(key, format!("`plans` cannot be {}; {fix}", shown(node)));
    }
    let pairs = named_pairs(node, fields.report);
    let plan = |Pair { key, line, value }: &Pair| PlanSpec {
        name: key.to_string(),
        limits: limits(value, &format!("the plan {}", quoted(key)), *line, fields.format, fields.report),
        origin: Origin { line: *line, ..Origin::default() },
    };
    pairs.into_iter().map(plan).collect()
}

/// The amounts of one plan or boost, which messages call `whose`.
pub fn limits(
    node: &Node<'_>,
    whose: &str,
    line: Option<usize>,
    format: Format,
    report: &mut Report,
) -> Vec<AmountsSpec> {
    let pairs = named_pairs(node, report);
    if pairs.is_empty() {
        let fix = "give an amount by the `name` of its limit, such as `monthly: 100000`";
        report.error_at(line, format!("{whose} names no limit; {fix}"));
    }
    let spec = |pair: &Pair| {
        let origin = Origin { line: pair.line.or(line), ..Origin::default() };
        let amounts = amounts(pair, origin.clone(), format, report)?;
        Some(AmountsSpec { limit: pair.key.to_string(), amounts, origin })
    };
    pairs.into_iter().filter_map(spec).collect()
}

fn amounts(pair: &Pair<'_>, origin: Origin, format: Format, report: &mut Report) -> Option<Amounts> {
    let is_shape =
        |key: &str| ["unit", "unit_multiplier", "algorithm", "calendar", "time_zone"].contains(&key);
    let fix = match &pair.value {
        Node::Map(pairs)
            if let Some(Pair { key, line, .. }) = pairs.iter().find(|pair| is_shape(&pair.key)) =>
        {
            let message = format!("a plan or a boost never changes an algorithm or a window; remove `{key}`");
            report.error_at(line.or(origin.line), message);
            return None;
        }
        Node::Map(_) => {
            let fields = Fields::open(&pair.value, AmountKeysSpec::SECTION, format, origin, report);
            return keys(AmountKeysSpec::read(fields), report);
        }
        Node::Scalar { text, .. } if text.trim().eq_ignore_ascii_case("unlimited") => {
            return Some(Amounts::Unlimited);
        }
        Node::Scalar { text, .. } => match whole_number("amount", text.trim()) {
            Ok(amount @ ..=MAX_AMOUNT) if amount == 0 || !text.trim().starts_with('0') => {
                return Some(Amounts::Scaled(amount));
            }
            Ok(..=MAX_AMOUNT) => "remove the leading zero".to_owned(),
            Ok(_) => format!("use 0 to {MAX_AMOUNT}, or `unlimited`"),
            Err(_) => "write a whole number such as 1000 or 1_000, or `unlimited`".to_owned(),
        },
        Node::Null | Node::List(_) => {
            "give a number, `unlimited`, or keys such as `requests_per_unit`".to_owned()
        }
    };
    report.error_at(
        origin.line,
        format!("the amount of {} cannot be {}; {fix}", quoted(&pair.key), shown(&pair.value)),
    );
    None
}

fn keys(spec: AmountKeysSpec, report: &mut Report) -> Option<Amounts> {
    let AmountKeysSpec { requests_per_unit, burst, max_in_flight, weight, overage, ref warn_at, ref origin } =
        spec;
    if requests_per_unit == Some(0) && burst.is_some() {
        report.error(origin, "burst", "`burst` with a rate of 0 would never refill; remove it");
    } else if !origin.damaged && spec.given().next().is_none() {
        let keys = AmountKeysSpec::SECTION.names().join(", ");
        report.error(origin, "requests_per_unit", format!("no amount is given; the keys are {keys}"));
    }
    let weight = weight.and_then(|weight| weight.try_into().ok());
    (!origin.damaged).then_some(Amounts::Keys {
        requests_per_unit,
        max_in_flight,
        burst,
        weight,
        overage,
        warn_at: warn_at.clone(),
    })
}
