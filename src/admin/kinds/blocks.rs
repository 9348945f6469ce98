//! Blocks and exemptions in the admin API.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Put, Resource, SHADOW_MODE_IS_ON, those_due};
use crate::admin::input::{Lifetime, expiry, reason};
use crate::algorithm::Micros;
use crate::clock::timestamp;
use crate::overrides::{Block, Collection, Collections, Exemption, InvalidField};
use crate::rules::Domain;

/// A block or an exemption is for each request that has a descriptor with all of its entries. A value can be an address range.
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

    fn review(&self, put: &Put) -> Result<Vec<String>, InvalidField> {
        let in_shadow = put.admin.limiter.settings().shadow_mode.then(|| SHADOW_MODE_IS_ON.to_owned());
        Ok(review(put, "a block", "block").into_iter().chain(in_shadow).collect())
    }

    fn warn_of_loss(&self, old: &Self) -> Option<String> {
        ends_sooner(self, old).then(|| "this replaces a block that would have lasted longer".to_owned())
    }
}

impl Resource for Exemption {
    const EXAMPLE: &str = r#"{"reason":"a partner"}"#;
    const MATCHES_RANGES: bool = true;
    type Fields = BlockFields;

    fn collection(all: &Collections) -> &Arc<Collection<Self>> {
        &all.exemptions
    }

    fn fields(&self) -> BlockFields {
        self.0.fields()
    }

    fn read(
        fields: BlockFields,
        domain: Option<&Domain>,
        now: Micros,
        (): &mut (),
    ) -> Result<Self, InvalidField> {
        Block::read(fields, domain, now, &mut ()).map(Self)
    }

    fn review(&self, put: &Put) -> Result<Vec<String>, InvalidField> {
        let target = Block::target_of(&put.subject.domain, &put.subject.entries)?;
        let blocked = put
            .admin
            .collections
            .blocks
            .get(&target)
            .map(|_| "a block has the same entries, and wins".to_owned());
        Ok(review(put, "an exemption", "exempt").into_iter().chain(blocked).collect())
    }

    fn warn_of_loss(&self, old: &Self) -> Option<String> {
        ends_sooner(&self.0, &old.0)
            .then(|| "this replaces an exemption that would have lasted longer".to_owned())
    }
}

fn review(put: &Put, noun: &str, verb: &str) -> Vec<String> {
    let entries = &put.subject.entries;
    let literal = format!(
        "{noun}'s values are literal or address ranges, so `*` matches only that character; leave an entry \
                 out to {verb} all of its values"
    );
    let unknown = format!(
        "no rule has one of these keys; {noun} applies only if Envoy sends all of them in one descriptor"
    );
    those_due([
        (entries.iter().any(|entry| entry.value.contains(&b'*')), &literal),
        (!entries.iter().all(|entry| put.knows_key(&entry.key)), &unknown),
    ])
}

fn ends_sooner(new: &Block, old: &Block) -> bool {
    new.expires_at.is_some_and(|end| end < old.expires_at.unwrap_or(Micros::MAX))
}
