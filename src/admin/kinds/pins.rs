//! Pins in the admin API. Their routes are those of the pools.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Put, Resource};
use crate::admin::input::{Lifetime, expiry};
use crate::algorithm::Micros;
use crate::clock::timestamp;
use crate::overrides::{Collection, Collections, InvalidField, Pin};
use crate::rules::Domain;

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct PinFields {
    /// At most the rule's amount.
    pub amount: u64,
    pub expires_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_in: Option<Lifetime>,
    /// Why the change is made, for the audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    pub reason: Option<String>,
}

impl Resource for Pin {
    const EXAMPLE: &str = r#"{"amount":5,"expires_in":"30m","reason":"database failover"}"#;

    type Fields = PinFields;

    fn collection(all: &Collections) -> &Arc<Collection<Self>> {
        &all.pins
    }

    fn fields(&self) -> PinFields {
        PinFields { amount: self.amount, expires_at: self.expires_at.map(timestamp), ..PinFields::default() }
    }

    fn read(fields: PinFields, _: Option<&Domain>, now: Micros, (): &mut ()) -> Result<Self, InvalidField> {
        Ok(Self { amount: fields.amount, expires_at: expiry(fields.expires_in, fields.expires_at, now)? })
    }

    fn review(&self, Put { admin, subject, .. }: &Put) -> Result<Vec<String>, InvalidField> {
        match admin.limiter.adaptive_pool(&subject.domain, &subject.entries).map(|pool| pool.goal.max) {
            Some(max) if self.amount > max => Err(InvalidField::new(
                "amount",
                format!("`amount` can be at most the rule's {max}; for more, set an override"),
            )),
            _ => Ok(Vec::new()),
        }
    }
}
