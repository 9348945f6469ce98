//! Counts the calls that match no rule, and warns of those that none can ever match and of plans that the rules
//! lack, since a limit that does nothing is otherwise silent. The table keeps no descriptor's value.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hashbrown::HashMap;
use parking_lot::RwLock;
use smallvec::SmallVec;

use crate::algorithm::{Micros, SECOND};
use crate::clock::Clock;
use crate::limiter::outcome::Outcome;
use crate::limiter::request::Request;
use crate::rules::{Domain, Entry, Mismatch};
use crate::telemetry::{Metrics, printable};
use crate::throttle::OncePerSubject;

const MAX_NAME_BYTES: usize = 128;
const MAX_NAMES_SHOWN: usize = 8;
/// Callers choose domains and keys, so the table has at most this many rows.
const MAX_ROWS: usize = 100;
const IDLE_LIFETIME: Micros = 3600 * SECOND;
/// In a full table, rows give way to new ones after this long.
const IDLE_LIFETIME_WHEN_FULL: Micros = 10 * SECOND;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    prost::Enumeration,
    serde::Serialize,
    serde::Deserialize,
    utoipa::ToSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum MissKind {
    /// The rules have no such domain.
    Domain = 0,
    /// No rule has these keys in this order.
    Keys = 1,
    /// Rules have these keys, for other values. That may well be meant.
    Values = 2,
}

/// One domain or list of keys that met no rule.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Unmatched {
    #[prost(enumeration = "MissKind", tag = "1")]
    pub kind: i32,
    #[prost(string, tag = "2")]
    pub domain: String,
    /// The keys, joined by commas. Empty for an unknown domain.
    #[prost(string, tag = "3")]
    pub keys: String,
    #[prost(uint64, tag = "4")]
    pub count: u64,
    #[prost(uint64, tag = "5")]
    pub idle_seconds: u64,
}

#[derive(Default)]
pub struct UnmatchedTable {
    rows: RwLock<HashMap<u64, Row>>,
    hasher: RandomState,
    warned_of_domains: OncePerSubject,
    warned_of_keys: OncePerSubject,
    warned_of_plans: OncePerSubject,
}

struct Row {
    subject: Unmatched,
    count: AtomicU64,
    last_seen: AtomicU64,
}

impl UnmatchedTable {
    /// The rows at `now`, after dropping those that have gone quiet.
    pub fn rows(&self, now: Micros) -> Vec<Unmatched> {
        let idle = |row: &Row| now.saturating_sub(row.last_seen.load(Relaxed));
        let mut rows = self.rows.write();
        let lifetime = if rows.len() < MAX_ROWS { IDLE_LIFETIME } else { IDLE_LIFETIME_WHEN_FULL };
        rows.retain(|_, row| idle(row) < lifetime);
        let show = |row: &Row| Unmatched {
            count: row.count.load(Relaxed),
            idle_seconds: idle(row) / SECOND,
            ..row.subject.clone()
        };
        rows.values().map(show).collect()
    }

    fn add(&self, kind: MissKind, domain: &[u8], keys: &[&[u8]], times: u64, now: Micros) {
        let id = self.hasher.hash_one((kind, domain, keys));
        let count = |row: &Row| {
            row.count.fetch_add(times, Relaxed);
            row.last_seen.store(now, Relaxed);
        };
        let rows = self.rows.read();
        if rows.get(&id).map(count).is_some() || rows.len() >= MAX_ROWS {
            return;
        }
        drop(rows);
        let (domain, keys) = (printable(domain, MAX_NAME_BYTES), listed(keys.iter().copied()));
        let subject = Unmatched { kind: kind.into(), domain, keys, ..Unmatched::default() };
        let row = Row { subject, count: AtomicU64::new(0), last_seen: AtomicU64::new(now) };
        count(self.rows.write().entry(id).or_insert(row));
    }

    pub(super) fn review(&self, metrics: &Metrics, clock: &Clock, request: &Request, outcome: &Outcome) {
        let Some(domain) = outcome.domain() else {
            if !outcome.is_oversized {
                self.review_unknown_domain(request, outcome.rules.set.domains(), clock);
            }
            return;
        };
        let mut unknown_plan = None;
        for (descriptor, resolved) in request.descriptors.iter().zip(&outcome.descriptors) {
            if resolved.is_unmatched() {
                self.review_unmatched(domain, &descriptor.entries, clock);
            }
            if let Some(terms) = resolved.resolution.terms() {
                unknown_plan = unknown_plan.or(terms.unknown_plan());
            }
        }
        if let Some(plan) = unknown_plan {
            self.review_unknown_plan(metrics, domain, plan);
        }
    }

    #[cold]
    fn review_unknown_plan(&self, metrics: &Metrics, domain: &Domain, plan: &[u8]) {
        metrics.plan_not_found(plan);
        if self.warned_of_plans.is_first((&domain.name, plan)) {
            tracing::warn!(
                domain = &*domain.name,
                plan = printable(plan, MAX_NAME_BYTES),
                known = listed(domain.plans().map(|(name, _)| name.as_bytes())),
                "clients are on a plan that the rules do not have, so they get the default"
            );
        }
    }

    #[cold]
    fn review_unknown_domain(&self, request: &Request, known: &[Domain], clock: &Clock) {
        self.add(MissKind::Domain, &request.domain, &[], 1, clock.now());
        if self.warned_of_domains.is_first(&request.domain) {
            tracing::warn!(
                domain = printable(&request.domain, MAX_NAME_BYTES),
                known = listed(known.iter().map(|domain| domain.name.as_bytes())),
                "calls name a domain that the rules do not have, so they are not limited; \
                 the `domain` of Envoy's filter must be that of the rules"
            );
        }
    }

    /// Counts and warns of a list of keys that no rule expects. Keys that match for other values are no mistake: the
    /// rules may limit only some values.
    #[inline(never)]
    fn review_unmatched(&self, domain: &Domain, entries: &[Entry], clock: &Clock) {
        if domain.expects_keys(entries) {
            return;
        }
        let keys = keys_of(entries);
        self.add(MissKind::Keys, domain.name.as_bytes(), &keys, 1, clock.now());
        if self.warned_of_keys.is_first((&domain.name, &keys)) {
            tracing::warn!(
                domain = &*domain.name,
                keys = listed(keys.into_iter()),
                "no rule has these keys in this order, so descriptors with them are not limited; \
                 `weir explain` shows the nearest rules"
            );
        }
    }

    /// Counts a descriptor whose keys some rule has, for other values. These can be most of the traffic, so they come
    /// from the sample.
    pub(super) fn count_value_miss(&self, domain: &Domain, entries: &[Entry], times: u64, now: Micros) {
        if domain.expects_keys(entries) && domain.mismatch(entries) != Mismatch::Exempt {
            self.add(MissKind::Values, domain.name.as_bytes(), &keys_of(entries), times, now);
        }
    }
}

fn keys_of(entries: &[Entry]) -> SmallVec<[&[u8]; 8]> {
    entries.iter().map(|entry| &entry.key[..]).collect()
}

fn listed<'a>(mut names: impl Iterator<Item = &'a [u8]>) -> String {
    let mut shown: Vec<_> =
        names.by_ref().take(MAX_NAMES_SHOWN).map(|name| printable(name, MAX_NAME_BYTES)).collect();
    shown.extend(names.next().map(|_| "…".to_owned()));
    shown.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_keeps_its_busy_rows_and_makes_room() {
        let table = UnmatchedTable::default();
        let add = |name: &str, now| table.add(MissKind::Domain, name.as_bytes(), &[], 1, now);
        (0..10 * MAX_ROWS).for_each(|number| add(&number.to_string(), 0));
        assert_eq!(table.rows(SECOND).len(), MAX_ROWS);
        add("7", 9 * SECOND);
        assert_eq!(table.rows(11 * SECOND).len(), 1);
        add("new", 12 * SECOND);
        let mut rows: Vec<_> =
            table.rows(60 * SECOND).into_iter().map(|it| (it.domain, it.count, it.idle_seconds)).collect();
        rows.sort();
        assert_eq!(rows, [("7".to_owned(), 2, 51), ("new".to_owned(), 1, 48)]);
    }
}
