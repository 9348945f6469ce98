//! An assignment: a client's plan and billing day.

use std::sync::Arc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::rules::{BillingDay, check_plan_name};
use crate::shared_state::{InvalidField, Kind, Target, UnreadableRecord, WhenFull};

const MAX_CACHED_PLANS: usize = 1024;

/// A plan, a billing day or both. It is one pointer, and clients with the same terms can share what it points to.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment(Arc<Terms>);

/// Format 1.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Terms {
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    billing_day: Option<BillingDay>,
}

impl Assignment {
    /// The plan need not be in the rules: they may be on their way.
    pub fn new(plan: Option<&str>, billing_day: Option<BillingDay>) -> Result<Self, InvalidField> {
        if plan.is_none() && billing_day.is_none() {
            return Err(InvalidField::new("plan", "give a `plan`, a `billing_day` or both"));
        }
        plan.map(check_plan_name)
            .transpose()
            .map_err(|error| InvalidField::new("plan", error.to_string()))?;
        Ok(Self(Arc::new(Terms { plan: plan.map(Box::from), billing_day })))
    }

    pub fn plan(&self) -> Option<&str> {
        self.0.plan.as_deref()
    }

    pub fn billing_day(&self) -> Option<BillingDay> {
        self.0.billing_day
    }

    /// Merges a change that says nothing of the billing day.
    pub fn keep_billing_day(old: Option<&Self>, new: Option<&Self>) -> Option<Self> {
        Self::join(new, old)
    }

    /// Merges a change that says nothing of the plan.
    pub fn keep_plan(old: Option<&Self>, new: Option<&Self>) -> Option<Self> {
        Self::join(old, new)
    }

    /// The plan of one with the billing day of another. It is one of the two if it can be, to share its memory.
    fn join(with_plan: Option<&Self>, with_day: Option<&Self>) -> Option<Self> {
        let (plan, day) = (with_plan.and_then(Self::plan), with_day.and_then(Self::billing_day));
        let same =
            with_plan.into_iter().chain(with_day).find(|it| it.plan() == plan && it.billing_day() == day);
        same.cloned().or_else(|| Self::new(plan, day).ok())
    }
}

impl Kind for Assignment {
    const NAME: &str = "assignment";
    const PLURAL: &str = "clients";
    const NAMED_BY: &str = "client";
    const SUFFIX: &str = ".clients";
    const WHEN_FULL: WhenFull = WhenFull::Refuse("WEIR_MAX_CLIENTS");

    type Cache = AssignmentCache;

    fn target(domain: &str, name: &str) -> Result<Target, InvalidField> {
        Target::client(domain, name)
    }

    fn to_stored(&self) -> impl Serialize {
        &*self.0
    }

    fn from_stored(text: &str, cache: &mut AssignmentCache) -> Result<Self, UnreadableRecord> {
        let Terms { plan, billing_day } = serde_json::from_str(text)?;
        Ok(cache.get(plan.as_deref(), billing_day)?)
    }
}

/// Makes each distinct assignment once, since a million clients have only a few plans among them.
#[derive(Default)]
pub struct AssignmentCache {
    /// The assignments of each plan, which differ in their billing day. Those without a plan are under "".
    by_plan: HashMap<Box<str>, Vec<Assignment>>,
}

impl AssignmentCache {
    pub fn get(&mut self, plan: Option<&str>, day: Option<BillingDay>) -> Result<Assignment, InvalidField> {
        let name = plan.unwrap_or_default();
        let mut known = self.by_plan.get(name).into_iter().flatten();
        if let Some(found) = known.find(|it| it.billing_day() == day && it.plan() == plan) {
            return Ok(found.clone());
        }
        let assignment = Assignment::new(plan, day)?;
        if self.by_plan.len() >= MAX_CACHED_PLANS {
            self.by_plan.clear();
        }
        self.by_plan.entry(name.into()).or_default().push(assignment.clone());
        Ok(assignment)
    }
}
