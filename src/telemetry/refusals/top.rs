//! The most refused clients of each rule, by counts that fade.

use std::collections::BTreeMap;
use std::f64::consts::LN_2;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashbrown::HashMap;

use super::inbox::{Client, ClientEntry, Tally};
use super::refusal::{MAX_RULES, RuleId};

const HALF_LIFE: Duration = Duration::from_secs(5);
/// A single refusal is forgotten after six half-lives.
const FORGOTTEN_BELOW: f64 = 1.0 / 64.0;
/// More clients are tracked than shown, so that a client can climb into the list.
const TRACKED: usize = 32;
const SHOWN: usize = 10;

#[derive(Clone, Debug)]
pub struct TopClients {
    /// The rule's path in metrics.
    pub rule: Arc<str>,
    pub shadow: bool,
    /// The clients, with the most refused first.
    pub clients: Vec<TopClient>,
}

#[derive(Clone, Debug)]
pub struct TopClient {
    pub entries: Vec<ClientEntry>,
    pub is_cut: bool,
    pub limit: Option<Arc<str>>,
    /// Refusals a second, weighted to the last few seconds.
    pub rate: f64,
    /// Refusals since the client entered the list.
    pub count: u64,
    /// The time since the client's last refusal.
    pub idle: Duration,
}

/// How often a client has been refused since `Top::take_new` last gave it.
pub struct NewRefusals {
    pub rule: RuleId,
    pub client: TopClient,
    pub count: u64,
}

#[derive(Default)]
pub struct Top {
    rules: BTreeMap<RuleId, HashMap<u64, Tracked>>,
}

struct Tracked {
    client: Arc<Client>,
    count: u64,
    /// The part of `count` that `take_new` has given.
    taken: u64,
    /// The faded count, as it was at `seen`.
    weight: f64,
    seen: Instant,
}

impl Tracked {
    fn weight_at(&self, now: Instant) -> f64 {
        self.weight * (-now.saturating_duration_since(self.seen).div_duration_f64(HALF_LIFE)).exp2()
    }

    fn show(&self, now: Instant) -> TopClient {
        TopClient {
            entries: self.client.entries.clone(),
            is_cut: self.client.is_cut,
            limit: self.client.limit.clone(),
            rate: self.weight_at(now) * LN_2 / HALF_LIFE.as_secs_f64(),
            count: self.count,
            idle: now.saturating_duration_since(self.seen),
        }
    }
}

impl Top {
    pub fn add(&mut self, tallies: &[Tally], now: Instant) {
        for Tally { id, rule, client, count } in tallies {
            let Some(client) = client else { continue };
            let new = || Tracked { client: client.clone(), count: 0, taken: 0, weight: 0.0, seen: now };
            let tracked = self.rules.entry(rule.clone()).or_default().entry(*id).or_insert_with(new);
            tracked.weight = tracked.weight_at(now) + *count as f64;
            tracked.count += count;
            tracked.seen = now;
        }
        for clients in self.rules.values_mut() {
            clients.retain(|_, tracked| tracked.weight_at(now) >= FORGOTTEN_BELOW);
            if clients.len() > TRACKED {
                let weighted = clients.drain().map(|entry| (entry.1.weight_at(now), entry));
                *clients = heaviest(weighted, TRACKED).collect();
            }
        }
        self.rules.retain(|_, clients| !clients.is_empty());
        if self.rules.len() > MAX_RULES {
            let weighted = std::mem::take(&mut self.rules)
                .into_iter()
                .map(|entry| (entry.1.values().map(|tracked| tracked.weight_at(now)).sum(), entry));
            self.rules = heaviest(weighted, MAX_RULES).collect();
        }
    }

    pub fn snapshot(&self, now: Instant) -> Vec<TopClients> {
        let rules = self.rules.iter().map(|(rule, clients)| {
            let weighted = clients.values().map(|tracked| (tracked.weight_at(now), tracked));
            let clients = heaviest(weighted, SHOWN).map(|tracked| tracked.show(now)).collect();
            TopClients { rule: rule.path.clone(), shadow: rule.shadow, clients }
        });
        rules.collect()
    }

    /// The clients with the most refusals that no earlier call has given. The others keep theirs for a later call.
    pub fn take_new(&mut self, most: usize, now: Instant) -> Vec<NewRefusals> {
        let all =
            self.rules.iter_mut().flat_map(|(rule, clients)| clients.values_mut().map(move |it| (rule, it)));
        let weighted =
            all.filter(|(_, it)| it.count > it.taken).map(|it| ((it.1.count - it.1.taken) as f64, it));
        let take = |(rule, tracked): (&RuleId, &mut Tracked)| {
            let count = tracked.count - std::mem::replace(&mut tracked.taken, tracked.count);
            NewRefusals { rule: rule.clone(), client: tracked.show(now), count }
        };
        heaviest(weighted, most).map(take).collect()
    }
}

fn heaviest<T>(weighted: impl Iterator<Item = (f64, T)>, most: usize) -> impl Iterator<Item = T> {
    let mut all: Vec<_> = weighted.collect();
    all.sort_unstable_by(|one, other| other.0.total_cmp(&one.0));
    all.into_iter().take(most).map(|(_, item)| item)
}
