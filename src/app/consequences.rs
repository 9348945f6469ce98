//! What a reload does that its author may not have meant: usage and long buckets that start afresh, and plans and credits in use
//! that stop applying. `weir diff` says the same beforehand.

use std::collections::BTreeMap;

use crate::algorithm::{Micros, SECOND};
use crate::limiter::rule_name;
use crate::overrides::Tables;
use crate::rules::diff::{DomainChange, LostCredits, pairs, stranded_plan};
use crate::rules::{Consequence, RuleSet};
use crate::telemetry::Metrics;

/// Only windows this long draw a warning. A shorter bucket that starts afresh lets little more through.
const LONG_WINDOW: Micros = 3600 * SECOND;
const MAX_CONSEQUENCES: usize = 20;

pub fn of_reload(old: &RuleSet, new: &RuleSet, tables: &Tables, metrics: &Metrics) -> Vec<Consequence> {
    let mut lost = BTreeMap::new();
    for change in DomainChange::all(old, new) {
        lost.extend(change.lost_plans().map(|(plan, cause)| ((&*change.old.name, plan), (cause, 0))));
    }
    if !lost.is_empty() {
        tables.assignments.for_each(|target, assignment| {
            let is_own = |(domain, plan): &(&str, &str)| {
                *domain == target.domain() && Some(*plan) == assignment.plan()
            };
            lost.iter_mut().filter(|(key, _)| is_own(key)).for_each(|(_, (_, clients))| *clients += 1);
        });
    }
    let plans = lost.into_iter().filter(|(_, (_, clients))| *clients > 0).map(
        |((domain, plan), (cause, clients))| Consequence {
            subject: format!("{domain} plan {plan}"),
            text: stranded_plan(plan, cause, clients),
        },
    );
    let pairs = pairs(old, new);
    let renamed = pairs.iter().filter_map(|pair| {
        Some(Consequence { text: pair.renamed_usage()?, subject: rule_name(pair.new?.rule, metrics) })
    });
    let buckets = pairs.iter().filter_map(|pair| {
        let was =
            pair.old?.limit.filter(|limit| limit.period.is_some_and(|it| it.length() >= LONG_WINDOW))?;
        let cause = pair.cause_of_fresh_buckets()?;
        let text = format!("the buckets of {} start afresh, since {cause}", was.describe());
        Some(Consequence { subject: rule_name(pair.new?.rule, metrics), text })
    });
    stranded_credits(old, new, tables)
        .into_iter()
        .chain(renamed)
        .chain(plans)
        .chain(buckets)
        .take(MAX_CONSEQUENCES)
        .collect()
}

fn stranded_credits(old: &RuleSet, new: &RuleSet, tables: &Tables) -> Vec<Consequence> {
    let mut stranded = Vec::new();
    for of_domain in LostCredits::all(old, new).chunk_by(|one, other| one.domain == other.domain) {
        let mut clients = BTreeMap::new();
        tables.wallets.for_each_in(of_domain[0].domain, |owner, purse| {
            if purse.balance(purse.spent.iter().map(|(_, spent)| spent)) != 0 {
                *clients.entry(owner.limit).or_default() += 1;
            }
        });
        stranded.extend(of_domain.iter().filter_map(|lost| {
            let text = lost.in_words(Some(*clients.get(lost.limit)?));
            Some(Consequence { subject: format!("{} credits {}", lost.domain, lost.limit), text })
        }));
    }
    stranded
}
