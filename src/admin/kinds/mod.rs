//! What the routes need to know of each kind of value: its fields, and what to warn of.

pub mod assignments;
pub mod blocks;
pub mod boosts;
pub mod credits;
pub mod lists;
pub mod overrides;
pub mod pins;
pub mod shadows;

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use utoipa::ToSchema;

use super::call::Call;
use super::input;
use super::problem::Problem;
use super::state::Admin;
use super::subject::{Naming, Subject, known_domain};
use crate::algorithm::Micros;
use crate::overrides::{Collection, Collections, InvalidField, Kind, Merge, Target};
use crate::rules::{Domain, RuleSet};

const SHADOW_MODE_IS_ON: &str = "SHADOW_MODE is on, so nothing is refused";

pub trait Resource: Kind {
    /// The kind's part of a route's path.
    const PATH: &str = Self::PLURAL;
    /// The body of a `PUT`, for the description.
    const EXAMPLE: &str;
    /// Whether values can name a plan, by which their list can then be filtered.
    const HAS_PLAN: bool = false;
    /// Whether an address in its descriptor matches as a range, and not as text.
    const MATCHES_RANGES: bool = false;

    /// How a `PUT` of this kind meets the stored value, unless it replaces it.
    const MERGE: Option<Merge<Self>> = None;

    /// Whether a restore only adds to the values, by `MERGE`, and never replaces or deletes one.
    const IS_PERMANENT: bool = false;
    /// The largest value in a backup. Reading one can take many times its size.
    const MAX_ITEM_BYTES: usize = 256 << 10;
    /// A value in the body of a `PUT`, in a reply and in a backup.
    type Fields: Serialize + DeserializeOwned + ToSchema + Send + 'static;

    fn collection(all: &Collections) -> &Arc<Collection<Self>>;

    fn fields(&self) -> Self::Fields;

    /// The fields with those that are too large to show, for a backup.
    fn all_fields(&self) -> Self::Fields {
        self.fields()
    }

    /// The fields, with a note of anything that they name and the rules' domain lacks.
    fn fields_under(&self, _: Option<&Domain>) -> Self::Fields {
        self.fields()
    }

    /// Puts fields in the form that they have in a list or a backup.
    fn to_listed(_: &mut Self::Fields) {}

    /// Undoes `to_listed`.
    fn from_listed(_: &mut Self::Fields) {}

    /// Changes what a URL names to what the value is kept for.
    fn redirect(_: &Admin, _: &mut Subject) {}

    /// Checks the fields of a `PUT` against the rules, and adds what follows from those.
    fn complete(_: &mut Self::Fields, _: &Put) -> Result<(), InvalidField> {
        Ok(())
    }

    /// Reads a value. `domain` is `None` for a backup's domain that the rules do not have.
    fn read(
        fields: Self::Fields,
        domain: Option<&Domain>,
        now: Micros,
        cache: &mut Self::Cache,
    ) -> Result<Self, InvalidField>;

    /// Checks the value of a `PUT` against the rules, before it is stored. The result has the warnings.
    fn review(&self, _: &Put) -> Result<Vec<String>, InvalidField> {
        Ok(Vec::new())
    }

    /// A warning about what was lost when this value replaced `old`.
    fn warn_of_loss(&self, _old: &Self) -> Option<String> {
        None
    }

    /// The plan that the value names.
    fn plan(&self) -> Option<&str> {
        None
    }
}

/// Reads the body of a `PUT`.
pub fn parse_value<K: Resource>(
    bytes: &[u8],
    domain: Option<&Domain>,
    now: Micros,
) -> Result<K, InvalidField> {
    new_value(input::body(bytes)?, domain, now)
}

pub fn new_value<K: Resource>(
    fields: K::Fields,
    domain: Option<&Domain>,
    now: Micros,
) -> Result<K, InvalidField> {
    let value = K::read(fields, domain, now, &mut K::Cache::default())?;
    if value.has_expired(now) {
        return Err(InvalidField::new("expires_at", "`expires_at` is in the past"));
    }
    Ok(value)
}

/// What a `PUT` is about.
pub struct Put<'a> {
    pub admin: &'a Admin,
    pub rules: &'a RuleSet,
    pub domain: &'a Domain,
    pub subject: &'a Subject,
    pub is_forced: bool,
}

impl<'a> Put<'a> {
    /// Fails if no request can have the subject.
    pub fn of<K: Resource>(
        call: &'a Call<impl Naming>,
        rules: &'a RuleSet,
        subject: &'a Subject,
    ) -> Result<Self, Problem> {
        let domain = known_domain(rules, &subject.domain)?;
        subject.check_addresses(domain, K::MATCHES_RANGES)?;
        Ok(Self { admin: &call.admin, rules, domain, subject, is_forced: call.query.is_forced() })
    }

    /// Whether the domain's rules have this key anywhere.
    fn knows_key(&self, key: &[u8]) -> bool {
        let Self { rules, domain, .. } = self;
        let of_rules = rules.rules_of(domain).flat_map(|rule| {
            let side_keys = rule.side_keys.iter().flat_map(|keys| keys.iter().map(|(_, key)| key));
            rule.levels.iter().map(|level| &*level.key).chain(side_keys)
        });
        domain.limits.reads(key)
            || domain.plan_key.as_deref().into_iter().chain(of_rules).any(|known| known.as_bytes() == key)
    }

    /// The warning for a plan or a boost that the client's override hides.
    fn warn_of_override(&self) -> Option<String> {
        let of_limit = self.domain.overridden_by(&self.subject.entries);
        let target =
            Target::new(&self.subject.domain, of_limit.as_ref().unwrap_or(&self.subject.entries)).ok()?;
        let hidden = format!(
            "the override of {} beats every plan and boost for the limits that it sets",
            target.name()
        );
        self.admin.collections.overrides.get(&target).map(|_| hidden)
    }
}

/// The texts whose conditions hold.
fn those_due<const N: usize>(warnings: [(bool, &str); N]) -> Vec<String> {
    warnings.into_iter().filter(|(is_due, _)| *is_due).map(|(_, text)| text.to_owned()).collect()
}
