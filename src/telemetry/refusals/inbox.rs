//! Sums refusals by client as they happen. A queue would fill with one flooder's refusals and lose
//! everyone else's; here a flooder takes one tally, and costs a hash and an addition each time.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashMap};

use super::refusal::{MAX_RULES, Refusal, RuleId, SpelledOut};
use crate::telemetry::{Stripes, secrets, shortened};

/// The most clients in a stripe between two collections; one rule may take half. Past that, refusals are summed
/// by rule.
pub const MAX_CLIENTS: usize = 2048;
const MAX_ENTRIES: usize = 8;
const MAX_KEY_BYTES: usize = 64;
const MAX_VALUE_BYTES: usize = 128;

pub struct Tally {
    /// A keyed hash of the rule and the client.
    pub id: u64,
    pub rule: RuleId,
    /// `None` for the clients that found no room.
    pub client: Option<Arc<Client>>,
    pub count: u64,
}

pub struct Client {
    pub limit: Option<Arc<str>>,
    pub entries: Vec<ClientEntry>,
    /// Some key or value, or the list of entries, was too long to be kept whole.
    pub is_cut: bool,
}

#[derive(Clone, Debug)]
pub struct ClientEntry {
    pub key: Vec<u8>,
    /// The value, masked if it is a credential, and cut.
    pub value: Vec<u8>,
    /// What stands for the whole value where values must not show, or `None` if the rule spells it out.
    pub digest: Option<String>,
}

impl Client {
    pub fn new<'a>(
        limit: Option<Arc<str>>,
        mut entries: impl Iterator<Item = (&'a [u8], &'a [u8])>,
        spelled_out: SpelledOut,
    ) -> Self {
        let mut is_cut = false;
        let kept = entries.by_ref().take(MAX_ENTRIES).enumerate().map(|(index, (key, value))| {
            let shown = secrets::masked(key, value);
            is_cut |= key.len() > MAX_KEY_BYTES || shown.len() > MAX_VALUE_BYTES;
            ClientEntry {
                key: shortened(key, MAX_KEY_BYTES),
                value: shortened(&shown, MAX_VALUE_BYTES),
                digest: (!spelled_out.has(index)).then(|| secrets::digest(value)),
            }
        });
        Self { limit, entries: kept.collect(), is_cut: is_cut || entries.next().is_some() }
    }
}

#[derive(Default)]
pub struct Inbox {
    stripes: Stripes<Tallies>,
    hasher: DefaultHashBuilder,
}

#[derive(Default)]
struct Tallies {
    clients: HashMap<u64, Tally>,
    rules: HashMap<RuleId, Share>,
}

#[derive(Default)]
struct Share {
    /// The number of the rule's tallies in `clients`.
    named: usize,
    /// The rule's refusals whose client found no room there.
    unnamed: u64,
}

impl Inbox {
    /// Counts a refusal `times` times. Returns false if it was not counted at all.
    pub fn add(&self, times: u64, refusal: &Refusal) -> bool {
        let Some(mut tallies) = self.stripes.try_lock() else { return false };
        let &Refusal { rule, limit, ref entries, spelled_out, shadow } = refusal;
        let id = self.hasher.hash_one((rule, shadow, limit, entries));
        if let Some(tally) = tallies.clients.get_mut(&id) {
            tally.count += times;
            return true;
        }
        let Tallies { clients, rules } = &mut *tallies;
        let rule = RuleId { path: rule.clone(), shadow };
        if rules.len() >= MAX_RULES && !rules.contains_key(&rule) {
            return false;
        }
        let share = rules.entry(rule.clone()).or_default();
        if share.named < MAX_CLIENTS / 2 && clients.len() < MAX_CLIENTS {
            share.named += 1;
            let client = Some(Arc::new(Client::new(limit.cloned(), entries.iter().copied(), spelled_out)));
            clients.insert(id, Tally { id, rule, client, count: times });
        } else {
            share.unnamed += times;
        }
        true
    }

    /// Empties the inbox. A client may come once for each stripe.
    pub fn take(&self) -> Vec<Tally> {
        let mut all = Vec::new();
        for Tallies { clients, rules } in self.stripes.take() {
            let crowded = rules.into_iter().filter(|(_, share)| share.unnamed > 0);
            all.extend(crowded.map(|(rule, share)| Tally {
                id: 0,
                rule,
                client: None,
                count: share.unnamed,
            }));
            all.extend(clients.into_values());
        }
        all
    }
}
