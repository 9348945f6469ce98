//! One node's figures of the moment, as it stores them for the others, and their sum over nodes.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use prost::Message;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::counts::{Counts, RuleFigures};
use super::roster::NodeRecord;
use crate::algorithm::Micros;
use crate::limiter::Unmatched;
use crate::rules::{Entry, descriptor};
use crate::shared_state::Table;
use crate::store::StoreError;
use crate::telemetry::refusals::{TopClient, TopClients};
use crate::telemetry::{secrets, shortened};

/// A stored summary has at most this many rules, the busiest.
const MAX_RULES: usize = 2000;
/// The size of each of a stored summary's two lists of clients.
const MAX_LIST_BYTES: usize = 48 << 10;
const CLIENTS_SHOWN: usize = 10;
const MAX_DESCRIPTOR_BYTES: usize = 2048;

/// The form in which descriptor values go to Redis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientNames {
    /// As they are, but for credentials.
    #[default]
    Values,
    /// As in the refusal log.
    Digests,
    /// No list of clients goes to Redis. The audit log has digests.
    Off,
}

#[derive(Clone, PartialEq, Message)]
pub struct Summary {
    /// The hits of all rules since the node started.
    #[prost(message, required, tag = "1")]
    pub hits: Counts,
    #[prost(message, repeated, tag = "2")]
    pub rules: Vec<RuleFigures>,
    #[prost(message, repeated, tag = "3")]
    pub refused: Vec<RuleClients>,
    #[prost(message, repeated, tag = "4")]
    pub busiest: Vec<RuleClients>,
    #[prost(message, repeated, tag = "5")]
    pub unmatched: Vec<Unmatched>,
}

/// The leading clients of one rule, the first with the highest rate.
#[derive(Clone, PartialEq, Message)]
pub struct RuleClients {
    #[prost(string, tag = "1")]
    pub rule: String,
    #[prost(bool, tag = "2")]
    pub shadow: bool,
    #[prost(message, repeated, tag = "3")]
    pub clients: Vec<Client>,
}

#[derive(Clone, PartialEq, Message, Serialize, Deserialize, ToSchema)]
#[schema(as = RankedClient)]
pub struct Client {
    #[prost(string, tag = "1")]
    pub descriptor: String,
    #[prost(string, optional, tag = "2")]
    pub limit: Option<String>,
    #[prost(float, tag = "3")]
    pub per_second: f32,
    #[prost(uint64, tag = "4")]
    pub count: u64,
    #[prost(uint64, tag = "5")]
    pub idle_seconds: u64,
    /// A key or a value was too long to be kept whole.
    #[prost(bool, tag = "6")]
    pub is_cut: bool,
    /// Some values are masks or digests.
    #[prost(bool, tag = "7")]
    pub is_hidden: bool,
}

impl Client {
    pub fn new(client: &TopClient, names: ClientNames) -> Self {
        let hides = names != ClientNames::Values;
        let entries = client.entries.iter().map(|entry| {
            let value = entry
                .digest
                .clone()
                .filter(|_| hides)
                .map_or_else(|| entry.value.clone(), String::into_bytes);
            Entry { key: entry.key.clone().into(), value: value.into() }
        });
        let entries: Vec<_> = entries.collect();
        let (descriptor, is_cut) = within(&descriptor::write(&entries), MAX_DESCRIPTOR_BYTES);
        Self {
            is_cut: is_cut || client.is_cut,
            is_hidden: entries.iter().any(|entry| secrets::is_hidden(&entry.value)),
            limit: client.limit.as_deref().map(str::to_owned),
            per_second: client.rate as f32,
            count: client.count,
            idle_seconds: client.idle.as_secs(),
            descriptor,
        }
    }
}

/// A descriptor's text within a bound, and whether it is cut for that.
pub fn within(text: &str, max_bytes: usize) -> (String, bool) {
    (String::from_utf8_lossy(&shortened(text.as_bytes(), max_bytes)).into_owned(), text.len() > max_bytes)
}

impl RuleClients {
    pub fn list(top: &[TopClients], names: ClientNames) -> Vec<Self> {
        let one = |top: &TopClients| Self {
            rule: top.rule.to_string(),
            shadow: top.shadow,
            clients: top.clients.iter().map(|client| Client::new(client, names)).collect(),
        };
        top.iter().map(one).collect()
    }
}

impl Summary {
    /// Cuts the summary down to what may be stored every second.
    pub fn bounded(mut self) -> Self {
        if self.rules.len() > MAX_RULES {
            let weight =
                |it: &RuleFigures| (it.rates.refused, it.rates.admitted, it.hits.refused, it.hits.admitted);
            self.rules.select_nth_unstable_by_key(MAX_RULES, |rule| std::cmp::Reverse(weight(rule)));
            self.rules.truncate(MAX_RULES);
        }
        keep_the_leaders(&mut self.refused);
        keep_the_leaders(&mut self.busiest);
        self
    }

    pub fn sum(summaries: impl IntoIterator<Item = Self>) -> Self {
        let mut hits = Counts::default();
        let mut rules = HashMap::<u32, RuleFigures>::new();
        let (mut refused, mut busiest) = (Vec::new(), Vec::new());
        let mut unmatched = BTreeMap::new();
        for summary in summaries {
            hits = hits.plus(summary.hits);
            for rule in summary.rules {
                let sum = rules.entry(rule.id).or_default();
                *sum = RuleFigures {
                    id: rule.id,
                    hits: sum.hits.plus(rule.hits),
                    rates: sum.rates.plus(rule.rates),
                };
            }
            refused.extend(summary.refused);
            busiest.extend(summary.busiest);
            for row in summary.unmatched {
                let key = (row.kind, row.domain.clone(), row.keys.clone());
                let sum = unmatched.entry(key).or_insert(Unmatched { count: 0, ..row.clone() });
                sum.count = sum.count.saturating_add(row.count);
                sum.idle_seconds = sum.idle_seconds.min(row.idle_seconds);
            }
        }
        let (rules, unmatched) = (rules.into_values().collect(), unmatched.into_values().collect());
        Self { hits, rules, refused: sum_clients(refused), busiest: sum_clients(busiest), unmatched }
    }
}

/// Keeps as many clients as fit in `MAX_LIST_BYTES`. A client's rate counts for less the lower it is in its rule's
/// list, so the heaviest clients stay, and rules with equal traffic each keep their first.
fn keep_the_leaders(rules: &mut Vec<RuleClients>) {
    let mut candidates = Vec::new();
    for (index, rule) in rules.iter().enumerate() {
        for (place, client) in (1_u16..).zip(&rule.clients) {
            let bytes = client.encoded_len() + 3 + if place == 1 { rule.rule.len() + 8 } else { 0 };
            candidates.push((client.per_second / f32::from(place), index, bytes));
        }
    }
    candidates.sort_by(|one, other| other.0.total_cmp(&one.0));
    let (mut kept, mut total) = (vec![0; rules.len()], 0);
    for (_, index, bytes) in candidates {
        total += bytes;
        kept[index] += usize::from(total <= MAX_LIST_BYTES);
    }
    rules.iter_mut().zip(kept).for_each(|(rule, kept)| rule.clients.truncate(kept));
    rules.retain(|rule| !rule.clients.is_empty());
}

fn sum_clients(lists: Vec<RuleClients>) -> Vec<RuleClients> {
    let mut rules = BTreeMap::<_, BTreeMap<_, Client>>::new();
    for RuleClients { rule, shadow, clients } in lists {
        let sums = rules.entry((rule, shadow)).or_default();
        for client in clients {
            let zero = || Client { per_second: 0.0, count: 0, ..client.clone() };
            let sum = sums.entry((client.descriptor.clone(), client.limit.clone())).or_insert_with(zero);
            sum.per_second += client.per_second;
            sum.count = sum.count.saturating_add(client.count);
            sum.idle_seconds = sum.idle_seconds.min(client.idle_seconds);
        }
    }
    let list = |((rule, shadow), sums): (_, BTreeMap<_, Client>)| {
        let mut clients: Vec<_> = sums.into_values().collect();
        clients.sort_by(|one, other| other.per_second.total_cmp(&one.per_second));
        clients.truncate(CLIENTS_SHOWN);
        RuleClients { rule, shadow, clients }
    };
    rules.into_iter().map(list).collect()
}

/// The other nodes' summaries as they were last read, by node id, each with the time on its node's record then. However
/// many operators ask, each summary is read from Redis once.
#[derive(Default)]
pub struct ReadSummaries(HashMap<String, (Micros, Bytes)>);

impl ReadSummaries {
    pub async fn read(&mut self, table: &Table, nodes: &[NodeRecord]) -> Result<Vec<Bytes>, StoreError> {
        let mut earlier = std::mem::take(&mut self.0);
        for NodeRecord { id, written_at, .. } in nodes {
            let stored = match earlier.remove(id).filter(|(then, _)| then == written_at) {
                Some((_, stored)) => stored,
                // A call for each, since a summary can be large.
                None => table.get_one(id).await?,
            };
            self.0.insert(id.clone(), (*written_at, stored));
        }
        Ok(self.0.values().map(|(_, stored)| stored.clone()).collect())
    }
}
