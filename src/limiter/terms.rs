//! A client's terms: its plan, its boost and its billing day, as they apply to one descriptor.
//!
//! They apply to every descriptor that has the client's entry. The assigned plan beats the one that Envoy names, and a
//! boost changes the limits that it names on top of either.

use std::sync::Arc;

use bytes::Bytes;

use super::request::Descriptor;
use crate::overrides::{Assignment, Tables};
use crate::rules::explain::PlanSummary;
use crate::rules::{AmountSource, BillingDay, DEFAULT_PLAN, Domain, Entry, Limit, Plan};
use crate::telemetry::printable;

const MAX_NAME_BYTES: usize = 128;

pub struct Terms {
    assignment: Option<Assignment>,
    /// The plan that Envoy names.
    sent_plan: Option<Bytes>,
    /// The amounts of the plan in force. `None` for the default plan, and for one that the rules do not have.
    plan: Option<Arc<Plan>>,
    boost: Option<Arc<Plan>>,
    /// The client's billing day, unless other clients share the descriptor's buckets.
    pub(super) billing_day: Option<BillingDay>,
}

/// Finds the terms of one request's descriptors.
pub struct TermsFinder<'a> {
    domain: &'a Domain,
    tables: &'a Tables,
    /// Each plan that Envoy names in the request, after the client in the same descriptor.
    sent_plans: Vec<(Option<&'a Bytes>, &'a Bytes)>,
}

impl<'a> TermsFinder<'a> {
    /// `None` if no descriptor of this domain can have terms.
    #[inline]
    pub fn new(domain: &'a Domain, tables: &'a Tables, descriptors: &'a [Descriptor]) -> Option<Self> {
        let has_clients =
            domain.client_key.is_some() && !(tables.assignments.is_empty() && tables.boosts.is_empty());
        (has_clients || domain.plan_key.is_some()).then(|| {
            let sent = |Descriptor { entries, .. }: &'a Descriptor| {
                let plan = value_of(&domain.plan_key, entries)?;
                Some((value_of(&domain.client_key, entries), plan))
            };
            Self { domain, tables, sent_plans: descriptors.iter().filter_map(sent).collect() }
        })
    }

    pub fn find(&self, entries: &[Entry]) -> Option<Box<Terms>> {
        let Self { domain, tables, .. } = self;
        let client = value_of(&domain.client_key, entries);
        let assignment = client.and_then(|client| tables.assignments.get(&domain.name, client));
        let boost = client.and_then(|client| tables.boosts.get(&domain.name, client));
        let sent_plan = value_of(&domain.plan_key, entries).or_else(|| self.sent_plan_of(client?));
        if assignment.is_none() && boost.is_none() && sent_plan.is_none() {
            return None;
        }
        let billing_day = assignment.as_ref().and_then(Assignment::billing_day);
        let mut terms = Terms { assignment, sent_plan: sent_plan.cloned(), plan: None, boost, billing_day };
        terms.plan = terms.plan_name().and_then(|name| domain.plan(name)).cloned();
        Some(Box::new(terms))
    }

    /// Whether this key and value name the client of the descriptor with these entries.
    pub fn is_client(&self, key: &[u8], value: &[u8], entries: &[Entry]) -> bool {
        let client_key = &self.domain.client_key;
        client_key.as_ref().is_some_and(|wanted| wanted.as_bytes() == key)
            && value_of(client_key, entries).is_some_and(|client| client == value)
    }

    /// The plan that another descriptor names beside this client or, failing that, beside no client.
    fn sent_plan_of(&self, client: &Bytes) -> Option<&'a Bytes> {
        let beside =
            |wanted| self.sent_plans.iter().find(|(other, _)| *other == wanted).map(|(_, plan)| *plan);
        beside(Some(client)).or_else(|| beside(None))
    }
}

/// The value of the first entry with this key. An empty value names nothing.
fn value_of<'e>(key: &Option<String>, entries: &'e [Entry]) -> Option<&'e Bytes> {
    let key = key.as_ref()?.as_bytes();
    entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value).filter(|value| !value.is_empty())
}

impl Terms {
    fn assigned_plan(&self) -> Option<&str> {
        self.assignment.as_ref()?.plan()
    }

    /// The plan that Envoy names, even if an assigned one beats it.
    pub(super) fn sent_plan(&self) -> Option<&[u8]> {
        self.sent_plan.as_deref()
    }

    fn plan_name(&self) -> Option<&[u8]> {
        self.assigned_plan().map(str::as_bytes).or(self.sent_plan.as_deref())
    }

    /// The name of the client's plan, if the rules have it and it is not the default.
    pub(super) fn known_plan(&self) -> Option<&str> {
        str::from_utf8(self.plan_name().filter(|_| self.plan.is_some())?).ok()
    }

    /// The name of the client's plan, if the rules have no such plan and so apply as they stand.
    pub fn unknown_plan(&self) -> Option<&[u8]> {
        self.plan_name().filter(|name| self.plan.is_none() && *name != DEFAULT_PLAN.as_bytes())
    }

    /// A rule's limit under these terms, or `None` if they leave it as it is.
    pub(super) fn adjusted(&self, of_rule: &Limit) -> Option<Box<Limit>> {
        let mut adjusted = None;
        for (source, layer) in [(AmountSource::Plan, &self.plan), (AmountSource::Boost, &self.boost)] {
            if let Some(amounts) = layer.as_ref().and_then(|layer| layer.amounts_for(of_rule)) {
                let limit = adjusted.get_or_insert_with(|| Box::new(of_rule.clone()));
                amounts.apply_to(limit);
                limit.source = source;
            }
        }
        if self.billing_day.is_some() && of_rule.has_calendar_months() {
            adjusted.get_or_insert_with(|| Box::new(of_rule.clone())).billing_day = self.billing_day;
        }
        adjusted
    }

    pub(super) fn summary(&self) -> Option<PlanSummary> {
        Some(PlanSummary {
            name: printable(self.plan_name()?, MAX_NAME_BYTES),
            named_by: if self.assigned_plan().is_some() { "assignment" } else { "envoy" }.to_owned(),
            known: self.unknown_plan().is_none(),
        })
    }
}
