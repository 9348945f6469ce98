//! A hash table in separately locked parts.

use std::hash::{BuildHasher, Hash};

use hashbrown::{DefaultHashBuilder, HashTable};
use parking_lot::RwLock;

/// A writer locks only one stripe for one insertion, and growth moves only that stripe's items.
const STRIPES: usize = 256;

pub struct Stripes<T> {
    stripes: Box<[RwLock<HashTable<T>>]>,
    hasher: DefaultHashBuilder,
}

impl<T> Default for Stripes<T> {
    fn default() -> Self {
        Self {
            stripes: (0..STRIPES).map(|_| RwLock::default()).collect(),
            hasher: DefaultHashBuilder::default(),
        }
    }
}

impl<T> Stripes<T> {
    pub fn hash(&self, key: impl Hash) -> u64 {
        self.hasher.hash_one(key)
    }

    pub fn all(&self) -> impl Iterator<Item = &RwLock<HashTable<T>>> {
        self.stripes.iter()
    }

    /// The stripe of a hash. It goes by the middle bits, since the table itself uses the highest and the lowest.
    pub fn of(&self, hash: u64) -> &RwLock<HashTable<T>> {
        &self.stripes[(hash >> 32) as usize % STRIPES]
    }
}
