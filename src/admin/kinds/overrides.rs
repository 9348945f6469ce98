//! Overrides in the admin API.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};
use utoipa::ToSchema;

use super::{Put, Resource, SHADOW_MODE_IS_ON, those_due};
use crate::admin::input::{Lifetime, expiry, invalid};
use crate::admin::state::Admin;
use crate::admin::subject::Subject;
use crate::algorithm::Micros;
use crate::clock::timestamp;
use crate::overrides::{
    Collection, Collections, InvalidField, Merge, Override, OverrideSpec, SpecCache, Target, ValidSpec,
    adopt_buckets, json_text,
};
use crate::rules::{Domain, Entry, Side};

/// An override changes the limits of its descriptor that it names, and none of its children's. It has one of `rate`,
/// `rate_limit` and `rate_limits`.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct OverrideFields {
    /// Requests a second for a token bucket, in place of the shortest rate limit. Zero refuses everything.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<f64>, minimum = 0, maximum = 1e9)]
    pub rate: Option<Number>,
    /// The bucket's size. By default the rate, rounded up.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>, maximum = 1e12)]
    pub capacity: Option<Number>,
    /// A limit as in a rule file, in place of the one with its window, from which it inherits the other keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub rate_limit: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Object>>, min_items = 1, max_items = 16)]
    pub rate_limits: Option<Value>,
    /// The descriptor has no limits but the override's. By default false, and in a list or a backup true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replace_all: Option<bool>,
    /// By default, that of the rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shadow_mode: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_in: Option<Lifetime>,
    /// The lasting override that a temporary one lies on, and that applies alone afterwards. By default the one that
    /// is there.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub beneath: Option<Box<OverrideFields>>,
    /// Why the change is made, for the audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    pub reason: Option<String>,
}

impl Resource for Override {
    const PATH: &str = "limits";
    const EXAMPLE: &str = r#"{"rate":5,"capacity":10}"#;
    const MERGE: Option<Merge<Self>> = Some(Self::stack);

    type Fields = OverrideFields;

    fn collection(all: &Collections) -> &Arc<Collection<Self>> {
        &all.overrides
    }

    fn fields(&self) -> OverrideFields {
        let beneath = self.beneath.as_deref().map(|valid| Box::new(valid.into()));
        OverrideFields { expires_at: self.expires_at.map(timestamp), beneath, ..(&*self.valid).into() }
    }

    /// Backups from before there was `replace_all` must keep their meaning, so there it has the opposite default.
    fn to_listed(fields: &mut OverrideFields) {
        fields.change_replace_all(|given| given.is_none().then_some(false));
    }

    fn from_listed(fields: &mut OverrideFields) {
        fields.change_replace_all(|given| given.or(Some(true)));
    }

    /// A client's override belongs to the client's main item of `limits`, unless one is stored for the client as such.
    fn redirect(admin: &Admin, Subject { domain, entries, .. }: &mut Subject) {
        let is_stored =
            Target::new(domain, entries).is_ok_and(|it| admin.collections.overrides.get(&it).is_some());
        let of_limit =
            admin.limiter.rules().domain(domain.as_bytes()).and_then(|it| it.overridden_by(entries));
        if let Some(of_limit) = of_limit.filter(|_| !is_stored) {
            *entries = of_limit;
        }
    }

    fn complete(fields: &mut OverrideFields, put: &Put) -> Result<(), InvalidField> {
        fields.follow(put.domain, &put.subject.entries);
        Ok(())
    }

    fn read(
        mut fields: OverrideFields,
        domain: Option<&Domain>,
        now: Micros,
        cache: &mut SpecCache,
    ) -> Result<Self, InvalidField> {
        let (end, beneath) = ((fields.expires_in.take(), fields.expires_at), fields.beneath.take());
        let (valid, expires_at) = (cache.validate(fields.try_into()?, domain)?, expiry(end.0, end.1, now)?);
        let beneath = beneath.map(|fields| Self::read(*fields, domain, now, cache)).transpose()?;
        if beneath.as_ref().is_some_and(|beneath| expires_at.is_none() || beneath.expires_at.is_some()) {
            return Err(InvalidField::new(
                "beneath",
                "only a lasting override can lie beneath, and only a temporary one",
            ));
        }
        Ok(Self { valid, expires_at, beneath: beneath.map(|beneath| beneath.valid) })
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
                found.rule.is_some_and(|rule| rule.shadow_mode) && self.limits().shadow_mode.is_none(),
                "the rule is in shadow mode, so this override refuses nothing unless it sets shadow_mode to false",
            ),
            (admin.limiter.settings().shadow_mode, SHADOW_MODE_IS_ON),
        ]))
    }

    fn warn_of_loss(&self, old: &Self) -> Option<String> {
        let lost = match (self.expires_at, old.expires_at) {
            (Some(end), Some(old_end)) if end < old_end => Some(&old.valid),
            (None, Some(_)) => old.beneath.as_ref(),
            (None, None) if self.valid.merges() => {
                Some(&old.valid).filter(|old| !self.limits().covers(&old.limits))
            }
            _ => None,
        };
        let lost = OverrideFields::from(&**lost.filter(|lost| **lost != self.valid)?);
        Some(format!("this replaces the override {}, which does not come back", json_text(&lost)))
    }
}

impl OverrideFields {
    /// Makes each limit count in the bucket of the rule's limit that it displaces.
    pub fn follow(&mut self, domain: &Domain, entries: &[Entry]) {
        if let Some(rule) = domain.find(entries).rule.filter(|_| self.replace_all != Some(true)) {
            self.rate_limit
                .iter_mut()
                .chain(&mut self.rate_limits)
                .for_each(|written| adopt_buckets(written, rule));
        }
    }

    fn change_replace_all(&mut self, change: fn(Option<bool>) -> Option<bool>) {
        self.replace_all = change(self.replace_all);
        self.beneath.iter_mut().for_each(|beneath| beneath.change_replace_all(change));
    }
}

impl From<&ValidSpec> for OverrideFields {
    fn from(valid: &ValidSpec) -> Self {
        let OverrideSpec { rate, capacity, rate_limit, rate_limits, shadow_mode, merges } = valid.spec();
        let (capacity, replace_all) = (capacity.map(Number::from), (!merges).then_some(true));
        Self { rate, capacity, rate_limit, rate_limits, replace_all, shadow_mode, ..Self::default() }
    }
}

impl TryFrom<OverrideFields> for OverrideSpec {
    type Error = InvalidField;

    fn try_from(fields: OverrideFields) -> Result<Self, InvalidField> {
        let OverrideFields { rate, capacity, rate_limit, rate_limits, shadow_mode, replace_all, .. } = fields;
        let capacity = capacity.map(|it| whole(&it).ok_or_else(|| invalid("capacity"))).transpose()?;
        Ok(Self { rate, capacity, rate_limit, rate_limits, shadow_mode, merges: replace_all != Some(true) })
    }
}

/// Reads the number as a float, since some encoders write every number with a decimal point.
fn whole(number: &Number) -> Option<u64> {
    number.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|number| number as u64)
}
