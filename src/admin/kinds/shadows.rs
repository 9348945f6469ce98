//! Shadows in the admin API.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Put, Resource, SHADOW_MODE_IS_ON, those_due};
use crate::admin::input::{Lifetime, expiry, reason};
use crate::algorithm::{Micros, SECOND};
use crate::clock::timestamp;
use crate::overrides::{Collection, Collections, InvalidField, Shadow};
use crate::rules::Domain;

/// Every shadow ends, so that one which is forgotten after an incident does not leave a limit off.
const DEFAULT_LIFETIME: Micros = 3600 * SECOND;

/// A shadow stops one limit from refusing, for everyone. By default it ends after an hour.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct ShadowFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_in: Option<Lifetime>,
    /// Why it is set. It is kept with the value, and in the audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Resource for Shadow {
    const EXAMPLE: &str = r#"{"expires_in":"30m","reason":"refuses paying customers"}"#;
    type Fields = ShadowFields;

    fn collection(all: &Collections) -> &Arc<Collection<Self>> {
        &all.shadows
    }

    fn fields(&self) -> ShadowFields {
        ShadowFields {
            expires_at: Some(timestamp(self.expires_at)),
            expires_in: None,
            reason: self.reason.clone(),
        }
    }

    fn read(
        fields: ShadowFields,
        _: Option<&Domain>,
        now: Micros,
        (): &mut (),
    ) -> Result<Self, InvalidField> {
        let expires_at = expiry(fields.expires_in, fields.expires_at, now)?.unwrap_or(now + DEFAULT_LIFETIME);
        Ok(Self { expires_at, reason: reason(fields.reason)? })
    }

    fn review(&self, Put { admin, .. }: &Put) -> Result<Vec<String>, InvalidField> {
        Ok(those_due([(admin.limiter.settings().shadow_mode, SHADOW_MODE_IS_ON)]))
    }
}
