//! Keeps the events that wait for the webhook in the store, so that another node delivers them if this one stops.
//!
//! An event is stored with its node and the time of its next attempt. A node that stops gives its events up, and one
//! that is killed lets them become overdue. Either way the first node to notice takes them over.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::algorithm::{Micros, SECOND};
use crate::shared_state::{
    Collection, FileError, InvalidField, Kind, Mutation, SharedState, Target, UnreadableRecord, WhenFull,
    WriteError,
};

/// The most events of the whole fleet. It is ten times what one node holds.
const MAX_STORED: usize = 100_000;
/// An event is taken over when its attempt is this late, which is longer than an attempt can take.
const OVERDUE: Micros = 20 * SECOND;
/// An event whose domain no node serves any more is dropped after this.
const LIFETIME: Micros = 7 * 86_400 * SECOND;

/// Stored as JSON, in format 1.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiting {
    pub domain: String,
    pub id: String,
    /// The payload, with credentials masked.
    pub body: String,
    pub attempts: usize,
    /// The node that delivers it, if any does.
    pub node: Option<u32>,
    pub due_at: Micros,
}

impl Kind for Waiting {
    const NAME: &str = "waiting event";
    const PLURAL: &str = "waiting events";
    const NAMED_BY: &str = "id";
    const SUFFIX: &str = ".events";
    const WHEN_FULL: WhenFull = WhenFull::DropFirst;

    type Cache = ();

    fn target(domain: &str, id: &str) -> Result<Target, InvalidField> {
        Ok(Target::unchecked(domain, id))
    }

    fn expires_at(&self) -> Option<Micros> {
        Some(self.due_at + LIFETIME)
    }

    fn to_stored(&self) -> impl Serialize {
        self
    }

    fn from_stored(text: &str, (): &mut ()) -> Result<Self, UnreadableRecord> {
        Ok(serde_json::from_str(text)?)
    }
}

impl Waiting {
    fn place(&self) -> Target {
        Target::unchecked(&self.domain, &self.id)
    }

    fn is_orphan_at(&self, now: Micros) -> bool {
        self.node.is_none() || self.due_at + OVERDUE < now
    }
}

/// Says whether this service has a domain. Another service on the same Redis has a receiver of its own.
pub type HasDomain = Box<dyn Fn(&str) -> bool + Send + Sync>;

pub struct Backlog {
    collection: Arc<Collection<Waiting>>,
    state: SharedState,
    has_domain: HasDomain,
    own: Mutex<BTreeMap<Target, Own>>,
    /// Held while `own` is being written to the store.
    turn: tokio::sync::Mutex<()>,
}

/// An event that this node delivers.
#[derive(Clone, PartialEq)]
struct Own {
    /// `None` once it is delivered or given up.
    latest: Option<Waiting>,
    /// What the store was last given.
    stored: Option<Waiting>,
}

impl Backlog {
    pub fn open(state: &SharedState, has_domain: HasDomain) -> Result<Self, FileError> {
        let collection = Collection::open(state, MAX_STORED, Box::new(|_, _| {}), || {})?;
        Ok(Self { collection, state: state.clone(), has_domain, own: Mutex::default(), turn: ().into() })
    }

    pub async fn start(&self) {
        Arc::clone(&self.collection).start(|_, _| {}).await;
        if !self.state.is_in_redis() {
            // The embedded store has one process at a time, so the nodes of these events are gone.
            let left = self.collection.last_values(|_| true, usize::MAX).into_iter();
            let given_up = left.map(|event| Mutation::set(event.place(), Waiting { node: None, ..event }));
            let _ = self.collection.apply(given_up.collect(), drop).await;
        }
    }

    /// Notes that this node tries the event next after `delay`.
    pub fn schedule(&self, event: &Waiting, delay: Micros) {
        let latest =
            Some(Waiting { node: Some(self.node()), due_at: self.state.now() + delay, ..event.clone() });
        self.own.lock().entry(event.place()).or_insert(Own { latest: None, stored: None }).latest = latest;
    }

    pub fn remove(&self, event: &Waiting) {
        self.own.lock().entry(event.place()).and_modify(|own| own.latest = None);
    }

    /// Whether another node has taken the event over, in which case this one forgets it.
    pub fn has_lost(&self, event: &Waiting) -> bool {
        let (target, mut own) = (event.place(), self.own.lock());
        let is_others = || self.collection.get(&target).is_none_or(|stored| stored.node != Some(self.node()));
        own.get(&target).is_some_and(|own| own.stored.is_some())
            && is_others()
            && own.remove(&target).is_some()
    }

    /// Brings the store up to date. An event that was delivered at once never reaches it.
    pub async fn store(&self) -> Result<(), WriteError> {
        let _turn = self.turn.lock().await;
        let mut changed = Vec::new();
        self.own.lock().retain(|target, own| {
            changed.extend((own.latest != own.stored).then(|| (target.clone(), own.latest.clone())));
            own.latest.is_some() || own.stored.is_some()
        });
        if changed.is_empty() || !self.state.is_durable() {
            return Ok(());
        }
        self.collection
            .apply(
                changed.iter().cloned().map(|(target, event)| Mutation::new(target, event)).collect(),
                drop,
            )
            .await?;
        let mut own = self.own.lock();
        for (target, event) in changed {
            own.entry(target).and_modify(|own| own.stored = event);
        }
        Ok(())
    }

    /// Takes over up to `count` events that no node delivers, and gives them.
    pub async fn adopt(&self, count: usize) -> Vec<Waiting> {
        let (node, now) = (Some(self.node()), self.state.now());
        let mut orphans =
            self.collection.last_values(|it| it.is_orphan_at(now) && it.node != node, MAX_STORED);
        orphans.retain(|it| (self.has_domain)(&it.domain) && !self.own.lock().contains_key(&it.place()));
        let claim = |event: Waiting| Mutation {
            merge: Some(|old: Option<&Waiting>, new: Option<&Waiting>| {
                new.filter(|new| old.is_some_and(|old| old.is_orphan_at(new.due_at))).or(old).cloned()
            }),
            ..Mutation::set(event.place(), Waiting { node, due_at: now, ..event })
        };
        let mut adopted = Vec::new();
        let claims = orphans.into_iter().take(count).map(claim).collect();
        let _ = self.collection.apply(claims, |changed| adopted.extend(changed.new)).await;
        let owned = |event: &Waiting| {
            (event.place(), Own { latest: Some(event.clone()), stored: Some(event.clone()) })
        };
        self.own.lock().extend(adopted.iter().map(owned));
        adopted
    }

    /// Leaves this node's events to the others, as far as the store takes them.
    pub async fn give_up(&self) {
        self.own
            .lock()
            .values_mut()
            .filter_map(|own| own.latest.as_mut())
            .for_each(|event| event.node = None);
        let _ = self.store().await;
    }

    /// The number of waiting events that would end with this process.
    pub fn unstored_count(&self) -> usize {
        self.own.lock().values().filter(|own| own.latest.is_some() && own.stored.is_none()).count()
    }

    fn node(&self) -> u32 {
        self.state.node_id().get()
    }
}
