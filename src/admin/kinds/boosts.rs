//! Boosts in the admin API.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Put, Resource};
use crate::admin::input::{Lifetime, expiry, reason};
use crate::algorithm::Micros;
use crate::clock::timestamp;
use crate::overrides::{Boost, Collection, Collections, InvalidField, json_text};
use crate::rules::{Domain, Plan};

/// A boost changes the limits that it names, on top of the client's plan.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct BoostFields {
    /// Amounts by the name of their limit, as in a plan.
    #[serde(serialize_with = "as_a_plan")]
    #[schema(value_type = Object)]
    pub limits: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_in: Option<Lifetime>,
    /// Why it is set. It is kept with the value, and in the audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// Keeps the order of keys that a plan has, where `Value` would sort them.
fn as_a_plan<S: Serializer>(limits: &Value, serializer: S) -> Result<S::Ok, S::Error> {
    match Plan::from_json(limits) {
        Ok(plan) => plan.serialize(serializer),
        Err(_) => limits.serialize(serializer),
    }
}

impl Resource for Boost {
    const EXAMPLE: &str = r#"{"limits":{"steady":200},"expires_in":"1h"}"#;

    type Fields = BoostFields;

    fn collection(all: &Collections) -> &Arc<Collection<Self>> {
        &all.boosts
    }

    fn fields(&self) -> BoostFields {
        let limits = serde_json::to_value(&*self.limits).unwrap_or_default();
        let reason = self.reason.as_deref().map(str::to_owned);
        BoostFields { limits, expires_at: self.expires_at.map(timestamp), expires_in: None, reason }
    }

    fn read(fields: BoostFields, _: Option<&Domain>, now: Micros, (): &mut ()) -> Result<Self, InvalidField> {
        let boost = Self::new(&fields.limits)?;
        let expires_at = expiry(fields.expires_in, fields.expires_at, now)?;
        Ok(Self { expires_at, reason: reason(fields.reason)?.map(Box::from), ..boost })
    }

    fn review(&self, put: &Put) -> Result<Vec<String>, InvalidField> {
        let checked = put.rules.check_boost(put.domain, &self.limits);
        let mut warnings = checked.map_err(|error| InvalidField::from_load_error(&error, "limits"))?;
        warnings.extend(put.warn_of_override());
        Ok(warnings)
    }

    fn warn_of_loss(&self, old: &Self) -> Option<String> {
        let is_kept = |name| self.limits.iter().any(|(other, _)| other == name);
        (!old.limits.iter().all(|(name, _)| is_kept(name)))
            .then(|| format!("a client has one boost, so this replaces all of {}", json_text(&*old.limits)))
    }
}
