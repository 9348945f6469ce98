//! Operators' overrides as requests find them: a table in memory, changed one descriptor at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use smallvec::SmallVec;

use super::stripes::Stripes;
use crate::overrides::limits::OverrideLimits;
use crate::rules::{Entry, MAX_DEPTH, Side, SideEntries};
use crate::shared_state::Target;

pub struct OverrideMatch {
    /// The limits that replace the rule's.
    pub with: Arc<OverrideLimits>,
    /// The entries that took no part in matching. The override may name a holder that the rule does not.
    pub side: SideEntries,
}

/// Short keys lie in the table itself, which spares a request a cache miss.
type Item = (SmallVec<[u8; 48]>, Arc<OverrideLimits>);
type Key = SmallVec<[u8; Target::MAX_BYTES]>;

#[derive(Default)]
pub struct OverrideTable {
    items: Stripes<Item>,
    count: AtomicUsize,
    /// How many of the overrides have a `holder_key`.
    with_holder: AtomicUsize,
}

impl OverrideTable {
    /// Sets the descriptor's override, or removes it if `new` is `None`.
    pub fn set(&self, target: &Target, new: Option<Arc<OverrideLimits>>) {
        let mut key = Key::new();
        let Some(key) = write_key(&mut key, target.domain(), &target.entries(), SideEntries::default())
        else {
            return;
        };
        let adjust_counts = |it: &OverrideLimits, step: fn(&AtomicUsize, usize, _) -> usize| {
            step(&self.count, 1, Relaxed);
            step(&self.with_holder, it.holder_key.is_some().into(), Relaxed);
        };
        let hash = self.items.hash(key);
        let mut stripe = self.items.of(hash).write();
        let old = stripe.find_entry(hash, |(other, _)| **other == *key).ok().map(|old| old.remove().0.1);
        if let Some(new) = new {
            adjust_counts(&new, AtomicUsize::fetch_add);
            stripe.insert_unique(hash, (key.into(), new), |(other, _)| self.items.hash(&other[..]));
        }
        old.inspect(|old| adjust_counts(old, AtomicUsize::fetch_sub));
    }

    /// The descriptor's override, found without allocating. `side` has its side entries under the rule that it
    /// matches.
    #[inline]
    pub fn find(&self, domain: &str, entries: &[Entry], side: SideEntries) -> Option<OverrideMatch> {
        if self.count.load(Relaxed) == 0 || entries.len() > MAX_DEPTH + Side::ALL.len() {
            return None;
        }
        let as_holder = |index: usize| {
            let side = side.with(Side::Holder, index);
            let with = self.get(domain, entries, side)?;
            (with.holder_key.as_ref()?.as_bytes() == entries[index].key)
                .then_some(OverrideMatch { with, side })
        };
        match self.get(domain, entries, side) {
            Some(with) => Some(OverrideMatch { with, side }),
            None if self.with_holder.load(Relaxed) > 0 => (0..entries.len()).find_map(as_holder),
            None => None,
        }
    }

    fn get(&self, domain: &str, entries: &[Entry], side: SideEntries) -> Option<Arc<OverrideLimits>> {
        let mut key = Key::new();
        let key = write_key(&mut key, domain, entries, side)?;
        let hash = self.items.hash(key);
        self.items
            .of(hash)
            .read()
            .find(hash, |(other, _)| **other == *key)
            .map(|(_, limits)| Arc::clone(limits))
    }
}

/// Writes a descriptor's key, leaving out the entries of `side`. `None` if the key would be too long.
fn write_key<'n>(key: &'n mut Key, domain: &str, entries: &[Entry], side: SideEntries) -> Option<&'n [u8]> {
    let mut push = |part: &[u8]| {
        (key.len() + 2 + part.len() <= Target::MAX_BYTES).then(|| {
            key.extend_from_slice(&(part.len() as u16).to_le_bytes());
            key.extend_from_slice(part);
        })
    };
    push(domain.as_bytes())?;
    for entry in side.others(entries) {
        push(&entry.key)?;
        push(&entry.value)?;
    }
    Some(key)
}
