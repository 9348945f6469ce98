//! What `when` and `unless` ask of one key's values, and an index of many such conditions.

use hashbrown::{HashMap, HashSet};
use ipnet::IpNet;

use super::ranges::Ranges;
use super::regexes::{Regexes, SetBuilder, ValueRegex};
use super::siblings::Selector;
use super::wildcards::{Wildcard, Wildcards};

/// Matches a value that any of its selectors does.
#[derive(Debug, Default)]
pub struct Condition {
    exact: HashSet<Box<[u8]>>,
    wildcards: Vec<Wildcard>,
    ranges: Ranges,
    regexes: Vec<ValueRegex>,
}

impl Condition {
    pub fn new(selectors: &[Selector]) -> Self {
        let mut condition = Self::default();
        for selector in selectors {
            match selector {
                Selector::Any => condition.wildcards.push(Wildcard::new("*")),
                Selector::Value(text) if text.contains('*') => condition.wildcards.push(Wildcard::new(text)),
                Selector::Value(text) => drop(condition.exact.insert(text.as_bytes().into())),
                Selector::Regex(regex) => condition.regexes.push(regex.clone()),
                Selector::Ranges(ranges) => ranges.iter().for_each(|it| _ = condition.ranges.insert(*it, 0)),
            }
        }
        condition
    }

    pub fn has_exact_values(&self) -> bool {
        !self.exact.is_empty()
    }

    pub fn matches(&self, value: &[u8]) -> bool {
        self.exact.contains(value)
            || self.wildcards.iter().any(|wildcard| wildcard.matches(value))
            || self.ranges.find(value).is_some()
            || self.regexes.iter().any(|regex| regex.matches(value))
    }
}

/// Selectors with ids, which must rise in the order of insertion. Unlike `Siblings`, it finds all that match.
#[derive(Debug, Default)]
pub struct ConditionIndex {
    any: Vec<usize>,
    exact: HashMap<Box<[u8]>, Vec<usize>>,
    wildcards: Wildcards,
    /// Its ids are indexes into `of_ranges`.
    ranges: Ranges,
    of_ranges: Vec<Vec<usize>>,
    regexes: Regexes,
    of_regexes: Vec<usize>,
}

impl ConditionIndex {
    pub fn insert(&mut self, selector: &Selector, id: usize) {
        match selector {
            Selector::Any => self.any.push(id),
            Selector::Value(text) if text.contains('*') => self.wildcards.insert(Wildcard::new(text), id),
            Selector::Value(text) => self.exact.entry(text.as_bytes().into()).or_default().push(id),
            Selector::Regex(regex) => {
                self.regexes.insert(regex.clone(), self.of_regexes.len());
                self.of_regexes.push(id);
            }
            Selector::Ranges(ranges) => ranges.iter().for_each(|range| self.insert_range(*range, id)),
        }
    }

    fn insert_range(&mut self, range: IpNet, id: usize) {
        match self.ranges.insert(range, self.of_ranges.len()) {
            Ok(()) => self.of_ranges.push(vec![id]),
            Err(known) => self.of_ranges[known].push(id),
        }
    }

    /// Speeds up later lookups. They give the same results without it.
    pub fn build(&mut self, sets: &mut SetBuilder) {
        self.wildcards.build_indexes();
        self.regexes.build_sets(sets);
    }

    /// Passes on the id of each selector that matches, and of each regex after the first that does.
    pub fn for_each_candidate(&self, value: &[u8], mut found: impl FnMut(usize)) {
        let exact = self.exact.get(value).map_or(&[][..], Vec::as_slice);
        let regexes = self.regexes.first(value).map_or(&[][..], |first| &self.of_regexes[first..]);
        for ids in [&self.any, exact, regexes] {
            ids.iter().for_each(|id| found(*id));
        }
        self.ranges.around(value).flat_map(|range| &self.of_ranges[range]).for_each(|id| found(*id));
        self.wildcards.for_each_match(value, found);
    }
}
