//! The refusal log: a line for each client and interval, up to a bound. Clients that get no line
//! wait for a later interval with their counts, so the quiet ones are named too.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use super::inbox::{Client, ClientEntry, Tally};
use super::refusal::{MAX_RULES, RuleId};
use crate::telemetry::printable;
use crate::telemetry::settings::{RefusalLogMode, RefusalLogSettings};

/// The refusal log has a switch and a bound of its own, so `LOG_LEVEL` does not apply to this target.
pub const LOG_TARGET: &str = "weir::refusals";
/// At most this many clients wait for a line, over all rules.
pub const MAX_WAITING: usize = 16_384;
/// A flood of distinct values on one rule leaves room for the other rules.
const MAX_WAITING_IN_RULE: usize = MAX_WAITING / 4;
/// Each rule has room for this many clients even when `MAX_WAITING` is reached.
const RESERVED_IN_RULE: usize = 8;

pub struct Log {
    mode: RefusalLogMode,
    max_lines: usize,
    /// A rule's clients by id; `None` sums those that found no room.
    rules: BTreeMap<RuleId, HashMap<Option<u64>, Waiting>>,
}

struct Waiting {
    client: Option<Arc<Client>>,
    count: u64,
    since: Instant,
}

#[derive(Debug)]
pub struct Line {
    pub rule: RuleId,
    pub limit: Option<Arc<str>>,
    /// `None` for the sum of clients that are not named.
    pub descriptor: Option<String>,
    pub count: u64,
    /// The time since the first of these refusals.
    pub seconds: u64,
}

impl Line {
    pub fn write(&self) {
        let Self { rule, limit, descriptor, count, seconds } = self;
        tracing::info!(
            target: LOG_TARGET,
            rule = &*rule.path,
            limit = limit.as_deref(),
            shadow = rule.shadow,
            descriptor = descriptor.as_deref(),
            count,
            seconds,
            "{}",
            if descriptor.is_some() { "refused" } else { "refused others" }
        );
    }
}

impl Log {
    pub fn new(settings: &RefusalLogSettings) -> Self {
        Self { mode: settings.mode, max_lines: settings.lines, rules: BTreeMap::new() }
    }

    /// Returns the number of refusals whose client will not be named.
    pub fn add(&mut self, mut tallies: Vec<Tally>, now: Instant) -> u64 {
        if self.mode == RefusalLogMode::Off {
            return 0;
        }
        // If room runs out, the most refused clients get it.
        tallies.sort_unstable_by_key(|tally| Reverse(tally.count));
        let mut waiting: usize = self.rules.values().map(HashMap::len).sum();
        let mut unnamed = 0;
        for Tally { id, rule, client, count } in tallies {
            if self.rules.len() >= MAX_RULES && !self.rules.contains_key(&rule) {
                unnamed += count;
                continue;
            }
            let clients = self.rules.entry(rule).or_default();
            let room = if waiting < MAX_WAITING { MAX_WAITING_IN_RULE } else { RESERVED_IN_RULE };
            let client = client.filter(|_| clients.len() < room || clients.contains_key(&Some(id)));
            if client.is_none() {
                unnamed += count;
            }
            let entry = clients.entry(client.as_ref().map(|_| id)).or_insert_with(|| {
                waiting += 1;
                Waiting { client, count: 0, since: now }
            });
            entry.count += count;
        }
        unnamed
    }

    /// Rules take turns, and the rule that has waited longest goes first.
    pub fn take_lines(&mut self, now: Instant) -> Vec<Line> {
        let mut candidates = Vec::new();
        for (rule, clients) in &self.rules {
            let oldest = clients.values().map(|waiting| waiting.since).min();
            let turns = in_turn(clients, self.max_lines).into_iter().enumerate();
            candidates.extend(turns.map(|(turn, id)| (turn, oldest, rule.clone(), id)));
        }
        candidates.sort_unstable();
        let mut lines = Vec::new();
        for (_, _, rule, id) in candidates {
            if lines.len() == self.max_lines {
                break;
            }
            let Some(waiting) = self.rules.get_mut(&rule).and_then(|clients| clients.remove(&id)) else {
                continue;
            };
            lines.push(Line {
                rule,
                limit: waiting.client.as_ref().and_then(|client| client.limit.clone()),
                descriptor: waiting.client.map(|client| describe(&client.entries, self.mode)),
                count: waiting.count,
                seconds: now.saturating_duration_since(waiting.since).as_secs() + 1,
            });
        }
        self.rules.retain(|_, clients| !clients.is_empty());
        lines
    }
}

/// Entries as a log shows them: the keys in clear, and the values as digests unless `mode` says
/// otherwise or the rule spells them out.
pub fn describe(entries: &[ClientEntry], mode: RefusalLogMode) -> String {
    let escape = |bytes: &[u8]| printable(bytes, usize::MAX).replace(',', "%2C");
    let entries = entries.iter().map(|entry| {
        let value = entry
            .digest
            .clone()
            .filter(|_| mode != RefusalLogMode::Values)
            .unwrap_or_else(|| escape(&entry.value));
        format!("{}={value}", escape(&entry.key))
    });
    entries.collect::<Vec<_>>().join(",")
}

/// Orders clients by taking the most refused and the longest waiting alternately. A client may come twice.
fn in_turn(clients: &HashMap<Option<u64>, Waiting>, most: usize) -> Vec<Option<u64>> {
    let mut heaviest: Vec<_> = clients.iter().collect();
    heaviest.sort_unstable_by_key(|(_, waiting)| Reverse(waiting.count));
    let mut oldest = heaviest.clone();
    oldest.sort_unstable_by_key(|(_, waiting)| (waiting.since, waiting.count));
    heaviest.into_iter().zip(oldest).take(most).flat_map(|(heavy, old)| [*heavy.0, *old.0]).collect()
}
