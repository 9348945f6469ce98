//! A value for each client, or for each other name in a domain.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashbrown::hash_table::Entry;

use super::stripes::Stripes;
use crate::shared_state::Target;

pub struct ClientTable<V> {
    items: Stripes<(Target, V)>,
    count: AtomicUsize,
}

impl<V> Default for ClientTable<V> {
    fn default() -> Self {
        Self { items: Stripes::default(), count: AtomicUsize::new(0) }
    }
}

impl<V: Clone> ClientTable<V> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    pub fn get(&self, domain: &str, client: &[u8]) -> Option<V> {
        if self.is_empty() {
            return None;
        }
        let hash = self.items.hash((domain, client));
        let stripe = self.items.of(hash).read();
        stripe.find(hash, |(target, _)| target.is(domain, client)).map(|(_, value)| value.clone())
    }

    /// Shows `visit` every value. There can be millions, so it is not for the request's path.
    pub fn for_each(&self, mut visit: impl FnMut(&Target, &V)) {
        for stripe in self.items.all() {
            stripe.read().iter().for_each(|(target, value)| visit(target, value));
        }
    }

    /// Sets the client's value, or removes it if `new` is `None`.
    pub fn set(&self, target: &Target, new: Option<V>) {
        let hash_of = |target: &Target| {
            let (domain, client) = target.parts();
            self.items.hash((domain, client.as_bytes()))
        };
        let hash = hash_of(target);
        let mut stripe = self.items.of(hash).write();
        match (stripe.entry(hash, |(other, _)| other == target, |(other, _)| hash_of(other)), new) {
            (Entry::Occupied(mut old), Some(new)) => *old.get_mut() = (target.clone(), new),
            (Entry::Occupied(old), None) => {
                old.remove();
                self.count.fetch_sub(1, Relaxed);
            }
            (Entry::Vacant(room), Some(new)) => {
                room.insert((target.clone(), new));
                self.count.fetch_add(1, Relaxed);
            }
            (Entry::Vacant(_), None) => {}
        }
    }
}
