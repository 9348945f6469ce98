//! Blocks in the admin API.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Put, Resource, SHADOW_MODE_IS_ON, those_due};
use crate::admin::input::{Lifetime, expiry, reason};
use crate::algorithm::Micros;
use crate::clock::timestamp;
use crate::overrides::{Block, Collection, Collections, InvalidField};
use crate::rules::{Domain, Entry};

/// A block refuses each request that has a descriptor with all of its entries. A value can be an address range.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct BlockFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_in: Option<Lifetime>,
    /// Why it is set. It is kept with the value, and in the audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Resource for Block {
    const EXAMPLE: &str = r#"{"expires_in":"1h"}"#;
    const MATCHES_RANGES: bool = true;

    type Fields = BlockFields;

    fn collection(all: &Collections) -> &Arc<Collection<Self>> {
        &all.blocks
    }

    fn fields(&self) -> BlockFields {
        let reason = self.reason.as_deref().map(str::to_owned);
        BlockFields { expires_at: self.expires_at.map(timestamp), expires_in: None, reason }
    }

    fn read(fields: BlockFields, _: Option<&Domain>, now: Micros, (): &mut ()) -> Result<Self, InvalidField> {
        let expires_at = expiry(fields.expires_in, fields.expires_at, now)?;
        Ok(Self { expires_at, reason: reason(fields.reason)?.map(Box::from) })
    }

    fn review(&self, Put { admin, rules, domain, subject, .. }: &Put) -> Result<Vec<String>, InvalidField> {
        let is_known = |Entry { key, .. }: &Entry| {
            let own_rules = rules.rules().iter().filter(|rule| rule.domain == domain.name);
            let of_rules = own_rules.flat_map(|rule| {
                let side_keys = rule.side_keys.iter().flat_map(|keys| keys.iter().map(|(_, key)| key));
                rule.levels.iter().map(|level| &*level.key).chain(side_keys)
            });
            domain.limits.reads(key)
                || domain.plan_key.as_deref().into_iter().chain(of_rules).any(|known| known.as_bytes() == key)
        };
        Ok(those_due([
            (
                subject.entries.iter().any(|entry| entry.value.contains(&b'*')),
                "a block's values are literal or address ranges, so `*` matches only that character; leave an entry \
                 out to block all of its values",
            ),
            (
                !subject.entries.iter().all(is_known),
                "no rule has one of these keys; the block applies only if Envoy sends all of them in one descriptor",
            ),
            (admin.limiter.settings().shadow_mode, SHADOW_MODE_IS_ON),
        ]))
    }

    fn warn_of_loss(&self, old: &Self) -> Option<String> {
        (self.expires_at? < old.expires_at.unwrap_or(Micros::MAX))
            .then(|| "this replaces a block that would have lasted longer".to_owned())
    }
}
