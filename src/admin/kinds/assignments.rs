//! Assignments in the admin API.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Put, Resource};
use crate::algorithm::Micros;
use crate::overrides::{Assignment, AssignmentCache, Collection, Collections, InvalidField};
use crate::rules::{BillingDay, DEFAULT_PLAN, Domain, check_plan_name, quoted};

pub const FORCE: &str = "If the rules are about to get it, add --force (`force=true`)";

/// A client's plan, its billing day or both.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct AssignmentFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    /// The client's calendar months start on this day, from 1 to 31, or on a month's last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub billing_day: Option<BillingDay>,
    /// The rules do not have the plan, so the default applies.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schema(read_only)]
    pub unknown_plan: bool,
    /// Store a plan that the rules do not have.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    pub force: Option<bool>,
    /// Why the change is made, for the audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    pub reason: Option<String>,
}

impl Resource for Assignment {
    const EXAMPLE: &str = r#"{"plan":"pro","billing_day":17}"#;
    const HAS_PLAN: bool = true;

    type Fields = AssignmentFields;

    fn collection(all: &Collections) -> &Arc<Collection<Self>> {
        &all.assignments
    }

    fn fields(&self) -> AssignmentFields {
        AssignmentFields {
            plan: self.plan().map(str::to_owned),
            billing_day: self.billing_day(),
            ..Default::default()
        }
    }

    fn fields_under(&self, domain: Option<&Domain>) -> AssignmentFields {
        let is_known = |plan: &str| domain.is_some_and(|domain| domain.knows_plan(plan.as_bytes()));
        AssignmentFields { unknown_plan: self.plan().is_some_and(|plan| !is_known(plan)), ..self.fields() }
    }

    fn complete(fields: &mut AssignmentFields, put: &Put) -> Result<(), InvalidField> {
        let Some(given) = fields.plan.as_mut().filter(|given| check_plan_name(given).is_ok()) else {
            return Ok(());
        };
        match plan_like(put.domain, given) {
            Some(known) => *given = known.to_owned(),
            None if put.is_forced || fields.force == Some(true) => {}
            None => {
                return Err(InvalidField::new(
                    "plan",
                    format!("{}. {FORCE}", unknown_plan(put.domain, given)),
                ));
            }
        }
        Ok(())
    }

    fn read(
        fields: AssignmentFields,
        _: Option<&Domain>,
        _: Micros,
        cache: &mut AssignmentCache,
    ) -> Result<Self, InvalidField> {
        cache.get(fields.plan.as_deref(), fields.billing_day)
    }

    fn review(&self, put: &Put) -> Result<Vec<String>, InvalidField> {
        let Put { rules, domain, .. } = put;
        let unknown = self
            .plan()
            .filter(|plan| !domain.knows_plan(plan.as_bytes()))
            .map(|plan| format!("the default applies, because {}", unknown_plan(domain, plan)));
        let own_rules = rules.rules().iter().filter(|rule| rule.domain == domain.name);
        let has_months = || own_rules.flat_map(|rule| &rule.limits).any(|limit| limit.has_calendar_months());
        let idle_day = (self.billing_day().is_some() && !has_months()).then(|| {
            "`billing_day` has no effect, since no limit has `unit: month` and `calendar: true`".to_owned()
        });
        Ok([unknown, idle_day, self.plan().and_then(|_| put.warn_of_override())]
            .into_iter()
            .flatten()
            .collect())
    }

    fn warn_of_loss(&self, old: &Self) -> Option<String> {
        let lost = match (old.plan(), old.billing_day()) {
            (Some(plan), _) if self.plan().is_none() => format!("`plan` was {plan:?}"),
            (_, Some(day)) if self.billing_day().is_none() => format!("`billing_day` was {day}"),
            _ => return None,
        };
        Some(format!(
            "{lost} and is now unset, since a PUT replaces the whole assignment and a PATCH does not"
        ))
    }

    fn plan(&self) -> Option<&str> {
        Assignment::plan(self)
    }
}

/// The rules' name for a plan. A billing system's `Pro` is their `pro`, unless they have several plans like it.
pub fn plan_like<'a>(domain: &'a Domain, given: &str) -> Option<&'a str> {
    let names = || domain.plans().map(|(name, _)| name).chain([DEFAULT_PLAN]);
    let folded = given.to_lowercase();
    let alike: Vec<_> = names().filter(|name| name.to_lowercase() == folded).collect();
    if let [only] = alike[..] { Some(only) } else { names().find(|name| *name == given) }
}

pub fn unknown_plan(domain: &Domain, plan: &str) -> String {
    format!("the rules have no plan {}; {}", quoted(plan), domain.plans_hint(plan))
}
