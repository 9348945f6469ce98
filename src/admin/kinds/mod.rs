//! What the routes need to know of each kind of value: how a body describes it, and what to warn of.

mod assignments;
mod blocks;
mod boosts;
mod overrides;

use std::sync::Arc;

use super::body::Fields;
use super::state::Admin;
use super::subject::Subject;
use crate::algorithm::Micros;
use crate::overrides::{Collection, Collections, InvalidField, Kind, Target};
use crate::rules::{Domain, RuleSet};

const SHADOW_MODE_IS_ON: &str = "SHADOW_MODE is on, so nothing is refused";

pub trait Resource: Kind {
    /// The fields of a value, in the body of a `PUT` and in a backup.
    const FIELDS: &[&str];
    /// Whether an address in its descriptor matches as a range, and not as text.
    const MATCHES_RANGES: bool = false;

    fn collection(all: &Collections) -> &Arc<Collection<Self>>;

    fn target_of(subject: &Subject) -> Result<Target, InvalidField>;

    /// Reads a value. `domain` is `None` for a backup's domain that the rules do not have.
    fn read(
        fields: &Fields,
        domain: Option<&Domain>,
        now: Micros,
        cache: &mut Self::Cache,
    ) -> Result<Self, InvalidField>;

    /// Checks the value of a `PUT` against the rules, before it is stored. The result has the warnings.
    fn review(&self, put: &Put) -> Result<Vec<String>, InvalidField>;

    /// A warning about what was lost when this value replaced `old`.
    fn warn_of_loss(&self, _old: &Self) -> Option<String> {
        None
    }

    /// The plan that the value names.
    fn plan(&self) -> Option<&str> {
        None
    }
}

/// What a `PUT` is about.
pub struct Put<'a> {
    pub admin: &'a Admin,
    pub rules: &'a RuleSet,
    pub domain: &'a Domain,
    pub subject: &'a Subject,
}

impl Put<'_> {
    /// The warning for a plan or a boost that the client's override hides.
    fn warn_of_override(&self) -> Option<String> {
        let target = Target::new(&self.subject.domain, &self.subject.entries).ok()?;
        let hidden =
            format!("the override of {} beats every plan and boost until it is deleted", target.name());
        self.admin.collections.overrides.get(&target).map(|_| hidden)
    }
}

/// The texts whose conditions hold.
fn those_due<const N: usize>(warnings: [(bool, &str); N]) -> Vec<String> {
    warnings.into_iter().filter(|(is_due, _)| *is_due).map(|(_, text)| text.to_owned()).collect()
}
