//! Overrides in the admin API.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};
use utoipa::ToSchema;

use super::{Put, Resource, SHADOW_MODE_IS_ON, those_due};
use crate::admin::input::{Lifetime, expiry, invalid};
use crate::algorithm::Micros;
use crate::clock::timestamp;
use crate::overrides::{Collection, Collections, InvalidField, Override, OverrideSpec, SpecCache, json_text};
use crate::rules::{Domain, Side};

/// An override replaces all the limits of its descriptor, and none of its children's. It has one of `rate`,
/// `rate_limit` and `rate_limits`.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct OverrideFields {
    /// Requests a second for a token bucket. Zero refuses everything.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<f64>, minimum = 0, maximum = 1e9)]
    pub rate: Option<Number>,
    /// The bucket's size. By default the rate, rounded up.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>, maximum = 1e12)]
    pub capacity: Option<Number>,
    /// A limit, as in a rule file.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub rate_limit: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Object>>, min_items = 1, max_items = 16)]
    pub rate_limits: Option<Value>,
    /// By default, that of the rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shadow_mode: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_in: Option<Lifetime>,
    /// Why the change is made, for the audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    pub reason: Option<String>,
}

impl Resource for Override {
    const PATH: &str = "limits";
    const EXAMPLE: &str = r#"{"rate":5,"capacity":10}"#;

    type Fields = OverrideFields;

    fn collection(all: &Collections) -> &Arc<Collection<Self>> {
        &all.overrides
    }

    fn fields(&self) -> OverrideFields {
        let OverrideSpec { rate, capacity, rate_limit, rate_limits, shadow_mode } = self.spec().clone();
        let (capacity, expires_at) = (capacity.map(Number::from), self.expires_at.map(timestamp));
        OverrideFields {
            rate,
            capacity,
            rate_limit,
            rate_limits,
            shadow_mode,
            expires_at,
            ..Default::default()
        }
    }

    fn read(
        fields: OverrideFields,
        domain: Option<&Domain>,
        now: Micros,
        cache: &mut SpecCache,
    ) -> Result<Self, InvalidField> {
        let OverrideFields { rate, rate_limit, rate_limits, shadow_mode, expires_at, expires_in, .. } =
            fields;
        let capacity = fields.capacity.map(|it| whole(&it).ok_or_else(|| invalid("capacity"))).transpose()?;
        let spec = OverrideSpec { rate, capacity, rate_limit, rate_limits, shadow_mode };
        Ok(Self { valid: cache.validate(spec, domain)?, expires_at: expiry(expires_in, expires_at, now)? })
    }

    fn review(&self, Put { admin, domain, subject, .. }: &Put) -> Result<Vec<String>, InvalidField> {
        let found = domain.find(&subject.entries);
        if let Some(kind) = Side::ALL.into_iter().find(|kind| found.side.index(*kind).is_some()) {
            let fix =
                format!("leave out the entry that names {}, which takes no part in matching", kind.meaning());
            return Err(InvalidField::new("descriptor", fix));
        }
        Ok(those_due([
            (
                subject.entries.iter().any(|entry| entry.value.contains(&b'*')),
                "an override's values are literal, so `*` matches only that character; to refuse all of a client's \
                 requests set a block, and to limit every value edit the rules",
            ),
            (
                subject.entries.iter().any(|entry| domain.is_range_of_clients(entry)),
                "an override's values are literal, so no address in this range matches it; to refuse a range, set \
                 a block",
            ),
            (
                found.rule.is_none(),
                "no rule matches this descriptor; the override applies only if Envoy sends exactly these entries",
            ),
            (
                found.rule.is_some_and(|rule| rule.shadow_mode) && self.spec().shadow_mode.is_none(),
                "the rule is in shadow mode, so this override refuses nothing unless it sets shadow_mode to false",
            ),
            (admin.limiter.settings().shadow_mode, SHADOW_MODE_IS_ON),
        ]))
    }

    fn warn_of_loss(&self, old: &Self) -> Option<String> {
        let ends_sooner = self.expires_at? < old.expires_at.unwrap_or(Micros::MAX);
        (ends_sooner && self.spec() != old.spec()).then(|| {
            format!(
                "this replaces the override {}, which does not come back when this one ends; a boost on top of a \
                 plan raises amounts for a while and loses nothing",
                json_text(&old.fields())
            )
        })
    }
}

/// Reads the number as a float, since some encoders write every number with a decimal point.
fn whole(number: &Number) -> Option<u64> {
    number.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|number| number as u64)
}
