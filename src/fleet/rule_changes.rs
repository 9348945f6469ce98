//! Turns a change of the rules into one entry of the audit log, however many nodes load it.
//!
//! The fleet keeps a short list of the versions that it has moved to. A node that loads a version looks for it
//! there, past the last one that it has loaded itself. If another node was first, there is nothing to record. The
//! fleet also keeps the latest version's limits in words, so that rules which arrive with a restart are recorded too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::audit::{Change, LimitChange};
use crate::algorithm::{Micros, SECOND};
use crate::limiter::rule_name;
use crate::rules::wording::{plan_in_words, rule_in_words};
use crate::rules::{Consequence, RuleSet};
use crate::shared_state::{SharedState, Table, Write};
use crate::store::StoreError;
use crate::telemetry::{Metrics, printable};

const VERSIONS: &str = "versions";
const LISTING: &str = "listing";
const LIFETIME: Micros = 366 * 86_400 * SECOND;
const MAX_VERSIONS: usize = 16;
/// The limits of more rules than this are not stored, so after a restart only their versions are recorded.
const MAX_RULES_STORED: usize = 2000;
const MAX_CHANGES_LISTED: usize = 20;
const MAX_TEXT_BYTES: usize = 400;

/// Each rule's limits in words, by the rule's name; and each plan's, under a name such as `shop plan pro`.
type Listing = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
struct Version {
    number: u32,
    version: String,
}

pub struct RuleChanges {
    table: Table,
    metrics: Arc<Metrics>,
    /// The rules that this node last dealt with, and their number in the fleet's list.
    known: Option<(Arc<RuleSet>, u32)>,
    /// The rules with which the node started, until they have been dealt with.
    first: Option<Arc<RuleSet>>,
}

impl RuleChanges {
    pub fn new(state: &SharedState, metrics: Arc<Metrics>, first: Arc<RuleSet>) -> Self {
        let table = state.table("rules", [VERSIONS, LISTING].len());
        Self { table, metrics, known: None, first: Some(first).filter(|rules| !rules.version().is_empty()) }
    }

    /// The rules to deal with next, given those in force. `None` while no rules have loaded.
    pub fn next_rules(&self, in_force: Arc<RuleSet>) -> Option<Arc<RuleSet>> {
        self.first.clone().or(Some(in_force)).filter(|rules| !rules.version().is_empty())
    }

    /// Takes note of the rules in force, and gives the change to record if this node is the first to have them.
    /// `is_run_elsewhere` says that another live node has them too.
    pub async fn note(
        &mut self,
        rules: Arc<RuleSet>,
        is_run_elsewhere: bool,
    ) -> Result<Option<Change>, StoreError> {
        if let Some((known, _)) = self.known.as_mut().filter(|(known, _)| known.version() == rules.version())
        {
            // An equal set that was loaded later replaces the old one, which can then be freed.
            *known = rules;
            return Ok(None);
        }
        let stored = self.table.get_one(VERSIONS).await?;
        let mut versions: Vec<Version> = serde_json::from_slice(&stored).unwrap_or_default();
        if let Some(number) = self.find(&versions, rules.version(), is_run_elsewhere) {
            (self.known, self.first) = (Some((rules, number)), None);
            return Ok(None);
        }

        let known = self.known.as_ref().map(|(known, _)| known);
        let latest = versions.last();
        let old_version = latest.map(|latest| &*latest.version).or(known.map(|known| known.version()));
        let old = match known.filter(|known| Some(known.version()) == old_version) {
            Some(known) => self.listing(known).await,
            None => serde_json::from_slice(&self.table.get_one(LISTING).await?).ok(),
        };
        let is_small = rules.rules().len() <= MAX_RULES_STORED;
        let new = if is_small || old.is_some() { self.listing(&rules).await } else { None };
        let change = old_version.map(|from| describe(from, rules.version(), old.as_ref().zip(new.as_ref())));
        let change = change.map(|change| with_consequences(change, &rules.consequences));

        let number = latest.map_or(0, |latest| latest.number).saturating_add(1);
        versions.push(Version { number, version: rules.version().to_owned() });
        let kept = &versions[versions.len().saturating_sub(MAX_VERSIONS)..];
        let writes = vec![
            Write::set(VERSIONS, json!(kept).to_string(), LIFETIME).replacing(stored),
            Write::set(LISTING, json!(new.filter(|_| is_small)).to_string(), LIFETIME),
        ];
        // If another node has written meanwhile, the next call looks again.
        let is_first = self.table.write(writes).await?;
        if is_first {
            (self.known, self.first) = (Some((rules, number)), None);
        }
        Ok(change.filter(|_| is_first))
    }

    /// The number under which the fleet already has this node's move to `version`.
    fn find(&self, versions: &[Version], version: &str, is_run_elsewhere: bool) -> Option<u32> {
        let latest = versions.last()?.number;
        let mut numbers = versions.iter().filter(|it| it.version == version).map(|it| it.number);
        match &self.known {
            Some((_, passed)) => numbers.find(|number| number > passed || *number == latest),
            // A node that restarts with its old rules in the middle of a rollout has changed nothing.
            None => numbers.next_back().filter(|number| *number == latest || is_run_elsewhere),
        }
    }

    async fn listing(&self, rules: &Arc<RuleSet>) -> Option<Listing> {
        let (rules, metrics) = (Arc::clone(rules), Arc::clone(&self.metrics));
        tokio::task::spawn_blocking(move || listing(&rules, &metrics)).await.ok()
    }
}

fn describe(old_version: &str, new_version: &str, listings: Option<(&Listing, &Listing)>) -> Change {
    let change = Change::new("rules", "changed").old(&json!({ "version": old_version }));
    let Some((old, new)) = listings else { return change.new_value(&json!({ "version": new_version })) };
    let changed: BTreeSet<_> =
        old.keys().chain(new.keys()).filter(|rule| old.get(*rule) != new.get(*rule)).collect();
    let cut = |text: &String| printable(text.as_bytes(), MAX_TEXT_BYTES);
    let limits = changed.iter().take(MAX_CHANGES_LISTED).map(|rule| LimitChange {
        rule: (*rule).clone(),
        old: old.get(*rule).map(cut),
        new: new.get(*rule).map(cut),
    });
    let new = json!({ "version": new_version, "rules_changed": changed.len() });
    Change { limits: limits.collect(), ..change.new_value(&new) }
}

/// Lists first each rule and plan that has a consequence, with that as a warning.
fn with_consequences(mut change: Change, consequences: &[Consequence]) -> Change {
    for Consequence { subject, text } in consequences.iter().rev() {
        let listed =
            change.limits.iter().position(|it| it.rule == *subject).map(|at| change.limits.remove(at));
        let (old, new) = listed.map_or((None, None), |it| (it.old, it.new));
        let new = format!("{}warning: {text}", new.map(|words| words + "; ").unwrap_or_default());
        change.limits.insert(0, LimitChange { rule: subject.clone(), old, new: Some(new) });
    }
    change.limits.truncate(MAX_CHANGES_LISTED);
    change
}

fn listing(rules: &RuleSet, metrics: &Metrics) -> Listing {
    let mut listing: Listing =
        rules.rules().iter().map(|rule| (rule_name(rule, metrics), rule_in_words(rule))).collect();
    for domain in rules.domains() {
        let plans =
            domain.plans().map(|(name, plan)| (format!("{} plan {name}", domain.name), plan_in_words(plan)));
        listing.extend(plans);
    }
    listing
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::LoadOptions;

    #[test]
    fn a_listing_has_all_that_is_not_a_default_and_the_plans() {
        let text = "domain: d
client_key: org
descriptors:
  - key: org
    rate_limits:
      - { name: steady, algorithm: token_bucket, unit: second, requests_per_unit: 5, burst: 10, charge: always }
      - { name: daily, unit: day, requests_per_unit: 9 }
  - { key: probe, shadow_mode: true, rate_limit: { unlimited: true } }
plans: { pro: { steady: { burst: 20 }, daily: unlimited } }";
        let rules = RuleSet::from_yaml("test", text, &LoadOptions::default()).unwrap();
        let org = "steady: 5 requests per second, algorithm token_bucket, burst 10, charge always; daily: 9 requests per day";
        let expected = json!({ "d.org": org, "d.probe": "unlimited; shadow_mode", "d plan pro": "daily unlimited, steady (burst 20)" });
        assert_eq!(json!(listing(&rules, &Metrics::default())), expected);
    }
}
