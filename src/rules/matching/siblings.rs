//! The branches under one parent, and the order in which an entry selects among them.

use std::sync::Arc;

use hashbrown::HashMap;
use ipnet::IpNet;

use super::ranges::Ranges;
use super::regexes::{Regexes, SetBuilder, ValueRegex};
use super::wildcards::{Wildcard, Wildcards};
use crate::rules::{Entry, Level, Location, Rule};

/// Keeps the search for a covering wildcard from making a load quadratic.
const COVER_TRIES: usize = 64;

/// Which values of its key a branch matches.
#[derive(Debug)]
pub enum Selector {
    Any,
    /// An exact value, or a wildcard if it has a `*`.
    Value(String),
    Regex(ValueRegex),
    Ranges(Vec<IpNet>),
}

/// A node of the tree, made from one item of `descriptors`. It matches one entry of a descriptor.
#[derive(Debug)]
pub struct Branch {
    pub level: Arc<Level>,
    pub location: Location,
    pub rule: Option<Arc<Rule>>,
    pub children: Option<Box<Siblings>>,
}

/// The branches under one parent. A branch's id is its index in `all`.
#[derive(Debug, Default)]
pub struct Siblings {
    pub all: Vec<Branch>,
    by_key: HashMap<Box<[u8]>, Values>,
    /// The keys that have a `*`. Their ids are indexes into `values_of_wildcard_keys`.
    wildcard_keys: Wildcards,
    /// For each such key, what its descriptors ask of the value.
    values_of_wildcard_keys: Vec<Wildcards>,
}

/// The ids of the branches that have one key, by how they match the value.
#[derive(Debug, Default)]
struct Values {
    /// Wildcards are here too, since a value that spells one out selects it before any other.
    exact: HashMap<Box<[u8]>, usize>,
    regex_texts: HashMap<Box<[u8]>, usize>,
    ranges: Ranges,
    wildcards: Wildcards,
    regexes: Regexes,
    /// If the key has a `*`, its index in `values_of_wildcard_keys`.
    wildcard_key: Option<usize>,
    bare: Option<usize>,
}

impl Siblings {
    pub fn select(&self, entry: &Entry) -> Option<&Branch> {
        let values = self.by_key.get(&*entry.key);
        let value = &*entry.value;
        let id = values
            .and_then(|values| values.exact.get(value).copied().or_else(|| values.ranges.find(value)))
            .or_else(|| self.first_pattern(entry, values))
            .or_else(|| values?.bare)?;
        self.all.get(id)
    }

    /// The first branch in the file whose wildcard, regex or wildcard key matches the entry.
    fn first_pattern(&self, entry: &Entry, values: Option<&Values>) -> Option<usize> {
        let earlier = |one: Option<usize>, other: Option<usize>| one.into_iter().chain(other).min();
        let mut first = values.and_then(|values| {
            earlier(values.wildcards.first(&entry.value), values.regexes.first(&entry.value))
        });
        self.wildcard_keys.for_each_match(&entry.key, |key| {
            first = earlier(first, self.values_of_wildcard_keys[key].first(&entry.value));
        });
        first
    }

    /// Prepares this level and all below it for lookups among many patterns. Call it after the last `insert`.
    pub fn build_indexes(&mut self, sets: &mut SetBuilder) {
        for values in self.by_key.values_mut() {
            values.wildcards.build_indexes();
            values.regexes.build_sets(sets);
        }
        self.wildcard_keys.build_indexes();
        self.values_of_wildcard_keys.iter_mut().for_each(Wildcards::build_indexes);
        for children in self.all.iter_mut().filter_map(|branch| branch.children.as_mut()) {
            children.build_indexes(sets);
        }
    }

    /// Whether a branch here has this key, or a wildcard that matches it.
    pub fn has_key(&self, key: &[u8]) -> bool {
        self.by_key.contains_key(key) || self.wildcard_keys.first(key).is_some()
    }

    /// Follows the entries down the tree, and returns the branch that the last one selects.
    pub fn walk<'e>(&self, mut entries: impl Iterator<Item = &'e Entry>) -> Option<&Branch> {
        let first = self.select(entries.next()?)?;
        entries.try_fold(first, |parent, entry| parent.children.as_ref()?.select(entry))
    }

    /// Adds a branch. The error is the location of an earlier branch that matches the same values.
    pub fn insert(&mut self, selector: Selector, branch: Branch) -> Result<(), Location> {
        let id = self.all.len();
        let level = branch.level.clone();
        self.all.push(branch);
        self.index(&level, selector, id).map_err(|earlier| self.all[earlier].location.clone())
    }

    fn index(&mut self, level: &Level, selector: Selector, id: usize) -> Result<(), usize> {
        let values = self.by_key.entry(level.key.as_bytes().into()).or_default();
        let wildcard_key = level.key.contains('*');
        // A shared bucket is known by its pattern's text, so a regex and a value may not have the same.
        let text = level.pattern.as_deref().unwrap_or_default().as_bytes();
        if let Some(earlier) = values.exact.get(text).or_else(|| values.regex_texts.get(text)) {
            return Err(*earlier);
        }
        match selector {
            Selector::Any => {
                values.bare.map_or(Ok(()), Err)?;
                values.bare = Some(id);
            }
            Selector::Value(value) => {
                values.exact.insert(text.into(), id);
                if !wildcard_key && value.contains('*') {
                    values.wildcards.insert(Wildcard::new(&value), id);
                }
            }
            Selector::Regex(regex) => {
                values.regex_texts.insert(text.into(), id);
                values.regexes.insert(regex, id);
            }
            Selector::Ranges(ranges) => {
                ranges.into_iter().try_for_each(|range| values.ranges.insert(range, id))?
            }
        }
        if wildcard_key {
            let key = *values.wildcard_key.get_or_insert_with(|| {
                self.wildcard_keys.insert(Wildcard::new(&level.key), self.values_of_wildcard_keys.len());
                self.values_of_wildcard_keys.push(Wildcards::default());
                self.values_of_wildcard_keys.len() - 1
            });
            self.values_of_wildcard_keys[key]
                .insert(Wildcard::new(level.pattern.as_deref().unwrap_or("*")), id);
        }
        Ok(())
    }

    /// The first wildcard of this key that matches everything which `wildcard` does. It is enough to
    /// match the text of `wildcard`, since only a star can match a star.
    pub fn covering(&self, key: &str, wildcard: &str) -> Option<&Branch> {
        let wildcards = &self.by_key.get(key.as_bytes())?.wildcards;
        self.all.get(wildcards.first_of_few(wildcard.as_bytes(), COVER_TRIES)?)
    }

    pub fn bare(&self, key: &str) -> Option<&Branch> {
        self.all.get(self.by_key.get(key.as_bytes())?.bare?)
    }
}
