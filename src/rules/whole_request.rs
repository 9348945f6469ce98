//! A domain's `limits`, which read the entries of all of a request's descriptors.
//!
//! Each such limit is an ordinary rule of the tree, at `weir_limit=NAME` and then the keys of its `per`. This file
//! finds the limits that apply to a request, and makes the descriptor that leads to each. So under
//!
//! ```yaml
//! limits:
//!   - { name: exports, when: { path: /exports* }, per: [org], unit: hour, requests_per_unit: 10 }
//! ```
//!
//! a request with the descriptors `path=/exports/1` and `org=acme` also has `weir_limit=exports,org=acme`.

use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use utoipa::ToSchema;

use super::descriptor::{self, visible};
use super::matching::{Condition, ConditionIndex};
use super::{Entry, LIMIT_KEY, Rule};

/// A key's index in `RequestLimits::keys`.
pub(super) type KeyId = usize;

#[derive(Debug, Default)]
pub struct RequestLimits {
    pub(super) all: Vec<RequestLimit>,
    pub(super) ids: HashMap<Box<[u8]>, KeyId>,
    pub(super) keys: Vec<Key>,
    /// The limits that need no entry at all.
    pub(super) unconditional: Vec<usize>,
}

/// A key that some limit reads.
#[derive(Debug)]
pub(super) struct Key {
    pub name: String,
    /// Each limit is in the index of one key that it needs, so a request looks only at those that it may meet.
    pub limits: ConditionIndex,
}

#[derive(Debug)]
pub(super) struct RequestLimit {
    pub name: String,
    pub rule: Arc<Rule>,
    pub when: Vec<Test>,
    pub unless: Vec<Test>,
    /// The keys of `per`, and then that of `distinct`.
    pub needed: Vec<KeyId>,
    /// The keys of the side entries that the descriptor has if the request does.
    pub side: Vec<KeyId>,
}

/// One key of a `when` or an `unless`.
#[derive(Debug)]
pub(super) struct Test {
    pub key: KeyId,
    pub condition: Condition,
    /// The condition as it was written.
    pub text: String,
}

/// The entries of a request that some limit reads, each with its key and the index of its descriptor.
struct Facts<'a>(SmallVec<[(KeyId, usize, &'a Entry); 8]>);

/// The descriptor of one limit that applies.
pub struct Made {
    pub entries: Vec<Entry>,
    /// The index of the request's descriptor whose cost it takes, and whose status shows it.
    pub source: usize,
}

/// Whether one of a domain's `limits` applies to a request.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Applicability {
    pub name: String,
    pub location: String,
    /// The descriptor by which overrides and `weir limits` know its bucket. Null if it does not apply.
    pub descriptor: Option<String>,
    /// How the request stands with each condition.
    pub reasons: Vec<String>,
}

impl<'a> Facts<'a> {
    fn with_key(&self, key: KeyId) -> impl Iterator<Item = (usize, &'a Entry)> {
        self.0.iter().filter(move |(other, ..)| *other == key).map(|(_, source, entry)| (*source, *entry))
    }

    fn first(&self, key: KeyId) -> Option<(usize, &'a Entry)> {
        self.with_key(key).next()
    }

    fn passing(&self, test: &Test) -> Option<(usize, &'a Entry)> {
        self.with_key(test.key).find(|(_, entry)| test.condition.matches(&entry.value))
    }
}

impl RequestLimit {
    /// The keys that tell this limit's buckets apart.
    fn per(&self) -> &[KeyId] {
        &self.needed[..self.rule.levels.len() - 1]
    }

    fn first_entry(&self, name: Bytes) -> Vec<Entry> {
        let mut entries = Vec::with_capacity(1 + self.needed.len() + self.side.len());
        entries.push(Entry { key: Bytes::from_static(LIMIT_KEY.as_bytes()), value: name });
        entries
    }

    /// `None` if the limit does not apply. `first` is the index of the request's first descriptor.
    fn descriptor(&self, facts: &Facts, first: usize) -> Option<Made> {
        let mut source = None;
        for test in &self.when {
            source = source.or(Some(facts.passing(test)?.0));
        }
        if !self.unless.is_empty() && self.unless.iter().all(|test| facts.passing(test).is_some()) {
            return None;
        }
        let mut entries = self.first_entry(Bytes::copy_from_slice(self.name.as_bytes()));
        for key in &self.needed {
            entries.push(facts.first(*key)?.1.clone());
        }
        entries.extend(self.side.iter().filter_map(|key| Some(facts.first(*key)?.1.clone())));
        let of_per = self.per().first().and_then(|key| Some(facts.first(*key)?.0));
        Some(Made { entries, source: of_per.or(source).unwrap_or(first) })
    }
}

impl RequestLimits {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Whether some limit reads entries with this key.
    pub fn reads(&self, key: &[u8]) -> bool {
        self.ids.contains_key(key)
    }

    /// Whether some limit counts by this key's whole value, or applies only to a value that it spells out.
    pub fn reads_exactly(&self, key: &[u8]) -> bool {
        let Some(key) = self.ids.get(key) else { return false };
        let is_exact = |test: &Test| test.key == *key && test.condition.has_exact_values();
        self.all.iter().any(|limit| limit.needed.contains(key) || limit.when.iter().any(is_exact))
    }

    fn facts<'a>(&self, descriptors: impl Iterator<Item = (usize, &'a [Entry])>) -> Facts<'a> {
        let mut facts = SmallVec::new();
        for (source, entries) in descriptors {
            for entry in entries {
                facts.extend(self.ids.get(&*entry.key).map(|key| (*key, source, entry)));
            }
        }
        Facts(facts)
    }

    /// The descriptor of each limit that applies, in the order of the rules. Each of `descriptors` has its index.
    pub fn applying<'a>(
        &self,
        descriptors: impl Iterator<Item = (usize, &'a [Entry])>,
    ) -> SmallVec<[Made; 4]> {
        let mut descriptors = descriptors.peekable();
        let Some(&(first, _)) = descriptors.peek() else { return SmallVec::new() };
        let facts = self.facts(descriptors);
        let mut candidates = SmallVec::<[usize; 16]>::from_slice(&self.unconditional);
        let tidy = |candidates: &mut SmallVec<[usize; 16]>| {
            candidates.sort_unstable();
            candidates.dedup();
        };
        for (key, _, entry) in &facts.0 {
            self.keys[*key].limits.for_each_candidate(&entry.value, |limit| candidates.push(limit));
            // A request can repeat a key thousands of times.
            if candidates.len() > 2 * self.all.len() {
                tidy(&mut candidates);
            }
        }
        tidy(&mut candidates);
        candidates.iter().filter_map(|limit| self.all[*limit].descriptor(&facts, first)).collect()
    }

    /// The rule and the descriptor of each limit that is `per` exactly these entries, whatever its conditions. The
    /// first is the one that an operator means who names no limit: it has no `when`, and the shortest window.
    pub fn counted_by(&self, entries: &[Entry]) -> Vec<Vec<Entry>> {
        let facts = self.facts([(0, entries)].into_iter());
        let of_limit = |limit: &RequestLimit| {
            let mut made = limit.first_entry(limit.name.clone().into());
            made.extend(limit.per().iter().filter_map(|key| Some(facts.first(*key)?.1.clone())));
            (made.len() == 1 + entries.len() && limit.per().len() == entries.len()).then_some(made)
        };
        let mut found = Vec::from_iter(self.all.iter().filter_map(|limit| Some((limit, of_limit(limit)?))));
        found.sort_by_key(|(limit, _)| {
            let rate = limit.rule.limits.iter().find(|it| it.period.is_some() && !it.distinct && !it.trial);
            (rate.is_none(), !limit.when.is_empty(), rate.map(|it| it.params.window))
        });
        found.into_iter().map(|(_, made)| made).collect()
    }

    /// The rules of the limits that a request can meet. `may_have` says whether it can have an entry with a key, and
    /// a value that the second argument accepts.
    pub fn reachable(
        &self,
        may_have: impl Fn(&str, &dyn Fn(&[u8]) -> bool) -> bool,
    ) -> impl Iterator<Item = &Rule> {
        let is_reachable = move |limit: &&RequestLimit| {
            let passes = |it: &Test| may_have(&self.keys[it.key].name, &|value| it.condition.matches(value));
            limit.when.iter().all(passes)
                && limit.needed.iter().all(|key| may_have(&self.keys[*key].name, &|_| true))
        };
        self.all.iter().filter(is_reachable).map(|limit| &*limit.rule)
    }

    /// Says of every limit why it applies to a request with these descriptors, or why not.
    pub fn explain(&self, descriptors: &[Vec<Entry>]) -> Vec<Applicability> {
        let facts = self.facts(descriptors.iter().map(Vec::as_slice).enumerate());
        let shown =
            |entry: &Entry| visible(&descriptor::write(&descriptor::masked(std::slice::from_ref(entry))));
        let missing = |key: KeyId| format!("the request has no `{}`", visible(&self.keys[key].name));
        let reason = |word: &str, test: &Test| match (facts.passing(test), facts.first(test.key)) {
            (Some((_, entry)), _) => format!("{word}: {} matches {}", shown(entry), test.text),
            (None, Some((_, entry))) => format!("{word}: {} does not match {}", shown(entry), test.text),
            (None, None) => format!("{word}: {}", missing(test.key)),
        };
        let of_limit = |limit: &RequestLimit| {
            let mut reasons = Vec::from_iter(limit.when.iter().map(|test| reason("when", test)));
            reasons.extend(limit.unless.iter().map(|test| reason("unless", test)));
            for (index, key) in
                limit.needed.iter().enumerate().filter(|(_, key)| facts.first(**key).is_none())
            {
                let word = if index < limit.per().len() { "per" } else { "distinct" };
                reasons.push(format!("{word}: {}", missing(*key)));
            }
            let made = limit.descriptor(&facts, 0);
            Applicability {
                name: limit.name.clone(),
                location: limit.rule.location.to_string(),
                descriptor: made.map(|made| descriptor::write(&made.entries[..=limit.per().len()])),
                reasons,
            }
        };
        self.all.iter().map(of_limit).collect()
    }
}

/// The name of the limit that a descriptor was made for, or that it names itself.
pub fn limit_named_by(entries: &[Entry]) -> Option<&Entry> {
    entries.first().filter(|entry| entry.key == LIMIT_KEY.as_bytes())
}

/// The entries that say whose bucket it is. The limit's name stays only where it has no `per`.
pub fn without_limit_name(entries: &[Entry]) -> &[Entry] {
    &entries[usize::from(entries.len() > 1 && limit_named_by(entries).is_some())..]
}
