//! Overrides in the admin API.

use std::sync::Arc;

use super::{Put, Resource, SHADOW_MODE_IS_ON, those_due};
use crate::admin::body::Fields;
use crate::admin::subject::Subject;
use crate::algorithm::Micros;
use crate::overrides::{
    Collection, Collections, InvalidField, Override, OverrideSpec, SpecCache, Target, json_text,
};
use crate::rules::{Domain, Entry, Side};

impl Resource for Override {
    const FIELDS: &[&str] =
        &["rate", "capacity", "rate_limit", "rate_limits", "shadow_mode", "expires_in", "expires_at"];

    fn collection(all: &Collections) -> &Arc<Collection<Self>> {
        &all.overrides
    }

    fn target_of(subject: &Subject) -> Result<Target, InvalidField> {
        Target::new(&subject.domain, &subject.entries)
    }

    fn read(
        fields: &Fields,
        domain: Option<&Domain>,
        now: Micros,
        cache: &mut SpecCache,
    ) -> Result<Self, InvalidField> {
        let spec = OverrideSpec {
            rate: fields.optional("rate", "a number of requests a second")?,
            capacity: capacity(fields)?,
            rate_limit: fields.optional("rate_limit", "a limit with numbers of a sensible size")?,
            rate_limits: fields
                .optional("rate_limits", "a list of limits with numbers of a sensible size")?,
            shadow_mode: fields.optional("shadow_mode", "true or false")?,
        };
        Ok(Self { valid: cache.validate(spec, domain)?, expires_at: fields.expiry(now)? })
    }

    fn review(&self, Put { admin, domain, subject, .. }: &Put) -> Result<Vec<String>, InvalidField> {
        let found = domain.find(&subject.entries);
        if let Some(kind) = Side::ALL.into_iter().find(|kind| found.side.index(*kind).is_some()) {
            let fix =
                format!("leave out the entry that names {}, which takes no part in matching", kind.meaning());
            return Err(InvalidField::new("descriptor", fix));
        }
        let has = |test: fn(&Entry) -> bool| subject.entries.iter().any(test);
        Ok(those_due([
            (
                has(|entry| entry.value.contains(&b'*')),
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
                json_text(old)
            )
        })
    }
}

/// Reads `capacity` as a float, since some encoders write every number with a decimal point.
fn capacity(fields: &Fields) -> Result<Option<u64>, InvalidField> {
    const KIND: &str = "a whole number that is not negative";
    match fields.optional::<f64>("capacity", KIND)? {
        Some(number) if number < 0.0 || number.fract() != 0.0 => {
            Err(InvalidField::new("capacity", format!("`capacity` must be {KIND}")))
        }
        number => Ok(number.map(|number| number as u64)),
    }
}
