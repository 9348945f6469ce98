//! Blocks in the admin API.

use std::sync::Arc;

use super::{Put, Resource, SHADOW_MODE_IS_ON, those_due};
use crate::admin::body::Fields;
use crate::admin::subject::Subject;
use crate::algorithm::Micros;
use crate::overrides::{Block, Collection, Collections, InvalidField, Target};
use crate::rules::{Domain, Entry};

impl Resource for Block {
    const FIELDS: &[&str] = &["expires_in", "expires_at", "reason"];
    const MATCHES_RANGES: bool = true;

    fn collection(all: &Collections) -> &Arc<Collection<Self>> {
        &all.blocks
    }

    fn target_of(subject: &Subject) -> Result<Target, InvalidField> {
        Self::target_of(&subject.domain, &subject.entries)
    }

    fn read(fields: &Fields, _: Option<&Domain>, now: Micros, (): &mut ()) -> Result<Self, InvalidField> {
        Ok(Self { expires_at: fields.expiry(now)?, reason: fields.reason()? })
    }

    fn review(&self, Put { admin, rules, domain, subject }: &Put) -> Result<Vec<String>, InvalidField> {
        let is_known = |Entry { key, .. }: &Entry| {
            let own_rules = rules.rules().iter().filter(|rule| rule.domain == domain.name);
            let of_rules = own_rules.flat_map(|rule| {
                let side_keys = rule.side_keys.iter().flat_map(|keys| keys.iter().map(|(_, key)| key));
                rule.levels.iter().map(|level| &*level.key).chain(side_keys)
            });
            domain.plan_key.as_deref().into_iter().chain(of_rules).any(|known| known.as_bytes() == key)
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
