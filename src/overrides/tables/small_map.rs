//! A map that needs no allocation for one entry. Most clients have one grant and one place of spending, and a tree's
//! first node has room for eleven.

use std::collections::BTreeMap;

#[derive(Default)]
pub enum SmallMap<K, V> {
    #[default]
    Empty,
    One(K, V),
    Many(BTreeMap<K, V>),
}

impl<K: Ord, V: Copy> SmallMap<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        match self {
            Self::Empty => None,
            Self::One(only, value) => (only == key).then_some(*value),
            Self::Many(map) => map.get(key).copied(),
        }
    }

    /// Sets the key's value, or removes it if `new` is `None`, and returns the old one.
    pub fn set(&mut self, key: K, new: Option<V>) -> Option<V> {
        let old = self.get(&key);
        *self = match (std::mem::take(self), new) {
            (Self::Many(mut map), _) => {
                match new {
                    Some(new) => map.insert(key, new),
                    None => map.remove(&key),
                };
                Self::Many(map)
            }
            (Self::One(other, value), Some(new)) if other != key => {
                Self::Many([(other, value), (key, new)].into())
            }
            (Self::One(other, value), None) if other != key => Self::One(other, value),
            (_, Some(new)) => Self::One(key, new),
            (_, None) => Self::Empty,
        };
        old
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::One(..) => 1,
            Self::Many(map) => map.len(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, V)> {
        let (one, many) = match self {
            Self::Empty => (None, None),
            Self::One(key, value) => (Some((key, value)), None),
            Self::Many(map) => (None, Some(map)),
        };
        one.into_iter().chain(many.into_iter().flatten()).map(|(key, value)| (key, *value))
    }
}

#[cfg(test)]
#[test]
fn any_three_changes_do_what_they_do_to_a_tree() {
    for changes in 0..64_u8 {
        let (mut small, mut tree) = (SmallMap::Empty, BTreeMap::new());
        for step in 0..3 {
            let change = changes >> (2 * step);
            let (key, new) = (change & 1, (change & 2 == 0).then_some(step));
            let old = if new.is_some() { tree.insert(key, step) } else { tree.remove(&key) };
            assert_eq!((small.set(key, new), small.count()), (old, tree.len()));
            assert!(small.iter().eq(tree.iter().map(|(key, value)| (key, *value))));
        }
    }
}
