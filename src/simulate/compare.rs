//! `--compare`: whom the rules refuse, beside whom the old rules refuse.

use std::cmp::Reverse;

use hashbrown::HashMap;
use serde::Serialize;

use super::replay::{Totals, bucket_name};
use super::simulation::label;
use crate::limiter::{Outcome, Request};
use crate::rules::{RuleSet, descriptor};

#[derive(Clone, Copy)]
pub enum Version {
    Old,
    New,
}

/// The refusals of one client.
#[derive(Default, Serialize)]
pub struct Refusals {
    pub client: String,
    pub before: u64,
    pub after: u64,
    /// The limit that first refused the client under the new rules.
    pub by: Option<String>,
}

/// Holds only the clients that were refused.
#[derive(Default)]
pub struct Tally(HashMap<String, Refusals>);

/// Each list has the largest change first.
pub struct Comparison {
    pub old: Totals,
    /// The clients whom the old rules never refused.
    pub newly_refused: Vec<Refusals>,
    pub refused_more: Vec<Refusals>,
    pub refused_less: Vec<Refusals>,
}

impl Tally {
    /// Counts the request if it was refused. Its client is the entry that `rules` name in `client_key` or, without
    /// one, the descriptor that was refused. Pass the new rules for both versions, so that the names agree.
    pub fn count(&mut self, version: Version, rules: &RuleSet, request: &Request, outcome: &Outcome) {
        let Some((resolved, applied)) = outcome.refused_by().filter(|_| !outcome.admitted) else { return };
        let request = outcome.checked(request);
        let client_key = rules.domain(&request.domain).and_then(|domain| domain.client_key.as_deref());
        let mut entries = request.descriptors.iter().flat_map(|sent| &sent.entries);
        let client = match client_key.and_then(|key| entries.find(|entry| entry.key == key.as_bytes())) {
            Some(entry) => descriptor::write_bounded([(&entry.key[..], &entry.value[..])].into_iter()),
            None => {
                let mut sent = request.descriptors.iter().zip(&outcome.descriptors);
                let refused = sent.find(|(_, other)| std::ptr::eq(*other, resolved));
                refused.map(|(sent, _)| bucket_name(sent, resolved)).unwrap_or_default()
            }
        };
        let refusals = self.0.entry(client).or_default();
        match version {
            Version::Old => refusals.before += 1,
            Version::New => {
                refusals.after += 1;
                if refusals.by.is_none() {
                    refusals.by = resolved.resolution.rule().map(|rule| label(rule, &applied.limit));
                }
            }
        }
    }

    pub fn finish(self, old: Totals) -> Comparison {
        let changed = self.0.into_iter().filter(|(_, refusals)| refusals.before != refusals.after);
        let mut changed: Vec<_> = changed.map(|(client, refusals)| Refusals { client, ..refusals }).collect();
        let change = |refusals: &Refusals| Reverse(refusals.before.abs_diff(refusals.after));
        changed
            .sort_unstable_by(|one, other| (change(one), &one.client).cmp(&(change(other), &other.client)));
        let (worse, refused_less): (Vec<_>, _) = changed.into_iter().partition(|it| it.after > it.before);
        let (newly_refused, refused_more) = worse.into_iter().partition(|it| it.before == 0);
        Comparison { old, newly_refused, refused_more, refused_less }
    }
}
