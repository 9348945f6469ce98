//! The lists of keys that a domain's rules expect, whatever the values. A descriptor with any other list
//! can never match, which points to a mistake in the rules or in Envoy's actions.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashSet};

use super::siblings::Siblings;
use super::wildcards::{Wildcard, Wildcards};

#[derive(Debug, Default)]
pub struct KeyLists {
    hasher: DefaultHashBuilder,
    /// The hash of each list. A collision costs only a warning that is not given.
    hashes: HashSet<u64>,
    /// The lists that have a key with a `*`.
    with_wildcards: Vec<Vec<Wildcard>>,
    /// Finds indexes into `with_wildcards` by the first key. Under Envoy Gateway most routes' keys have a `*`.
    first_keys: Wildcards,
}

impl KeyLists {
    /// The lists that lead to a rule, or to a branch that exempts what it matches.
    pub fn of(top: &Siblings) -> Self {
        let mut lists = Self::default();
        lists.add(top, &mut Vec::new());
        lists
    }

    fn add<'a>(&mut self, siblings: &'a Siblings, keys: &mut Vec<&'a str>) {
        for branch in &siblings.all {
            keys.push(&branch.level.key);
            if branch.rule.is_some() || branch.children.is_none() {
                let is_new = self.hashes.insert(self.hash(keys.iter().map(|key| key.as_bytes())));
                if is_new && keys.iter().any(|key| key.contains('*')) {
                    self.first_keys.insert(Wildcard::new(keys[0]), self.with_wildcards.len());
                    self.with_wildcards.push(keys.iter().map(|key| Wildcard::new(key)).collect());
                }
            }
            if let Some(children) = &branch.children {
                self.add(children, keys);
            }
            keys.pop();
        }
    }

    pub fn contains<'a>(&self, keys: impl Iterator<Item = &'a [u8]> + Clone) -> bool {
        if self.hashes.contains(&self.hash(keys.clone())) {
            return true;
        }
        let mut found = false;
        self.first_keys.for_each_match(keys.clone().next().unwrap_or_default(), |index| {
            let wildcards = &self.with_wildcards[index];
            found |= wildcards.len() == keys.clone().count()
                && wildcards.iter().zip(keys.clone()).all(|(wildcard, key)| wildcard.matches(key));
        });
        found
    }

    fn hash<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> u64 {
        keys.fold(0, |so_far, key| self.hasher.hash_one((so_far, key)))
    }
}
