//! Which rules a descriptor can meet when only a part of it is known, as it is from a proxy's configuration.

use std::fmt;

use bytes::Bytes;

use super::matching::{Branch, Siblings, Wildcard};
use super::side_entries::{LIMIT_KEY, SideKeys, TICKET_KEY};
use super::{Domain, Entry, Rule, descriptor};

const MAX_EXPECTED: usize = 5;

/// An entry that a proxy may send. `None` stands for any text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PossibleEntry {
    pub key: Option<String>,
    pub value: Option<String>,
}

impl PossibleEntry {
    pub fn has_key(&self, key: &str) -> bool {
        self.key.as_deref() == Some(key)
    }

    pub(super) fn to_entry(&self) -> Entry {
        let bytes = |text: &Option<String>, any: &str| Bytes::from(text.as_deref().unwrap_or(any).to_owned());
        Entry { key: bytes(&self.key, "?"), value: bytes(&self.value, "*") }
    }
}

impl fmt::Display for PossibleEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&descriptor::write(&[self.to_entry()]))
    }
}

#[derive(Debug, Default)]
pub struct Reach<'a> {
    /// The rules that the descriptor meets, for some values.
    pub rules: Vec<&'a Rule>,
    /// For some values it meets a branch without a limit, which exempts it.
    pub is_exempt: bool,
    /// How far matching got, if it met nothing.
    pub dead_end: Option<DeadEnd>,
}

#[derive(Debug)]
pub struct DeadEnd {
    /// The number of entries that matched.
    depth: usize,
    /// The entry that matched nothing, or `None` if the descriptor ended too soon.
    entry: Option<PossibleEntry>,
    /// Some of the branches that the rules have there.
    expected: Vec<String>,
}

impl fmt::Display for DeadEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let expected =
            self.expected.iter().map(|branch| format!("`{branch}`")).collect::<Vec<_>>().join(" or ");
        match &self.entry {
            _ if self.depth == 0 && self.expected.is_empty() => write!(f, "the domain has no rules"),
            None => write!(f, "the rules need a further entry, such as {expected}"),
            Some(entry) if self.expected.is_empty() => write!(f, "`{entry}` is one entry too many"),
            Some(entry) => write!(f, "where it has `{entry}`, the rules have {expected}"),
        }
    }
}

impl Domain {
    /// The rules of the `limits` that a request with all of these entries can meet.
    pub fn reach_limits(&self, entries: &[&PossibleEntry]) -> Vec<&Rule> {
        let may_have = |key: &str, accepts: &dyn Fn(&[u8]) -> bool| {
            let mut with_key = entries.iter().filter(|entry| entry.key.is_none() || entry.has_key(key));
            with_key
                .any(|entry| entry.value.is_none() || accepts(&self.normalize.entry(&entry.to_entry()).value))
        };
        self.limits.reachable(may_have).collect()
    }

    /// What `find` can give for these entries, over all the texts that they may have.
    pub fn reach(&self, entries: &[PossibleEntry]) -> Reach<'_> {
        let mut reach = Reach::default();
        let of_domain = |entry: &&PossibleEntry| {
            entry.has_key(TICKET_KEY)
                || entry.has_key(LIMIT_KEY)
                || self.plan_key.as_ref().is_some_and(|key| entry.has_key(key))
        };
        let entries: Vec<&PossibleEntry> = entries.iter().filter(|entry| !of_domain(entry)).collect();
        for keys in &self.side_keys {
            let is_side = |entry: &&PossibleEntry| keys.iter().any(|(_, key)| entry.has_key(key));
            let others: Vec<&PossibleEntry> =
                entries.iter().copied().filter(|entry| !is_side(entry)).collect();
            if others.len() < entries.len() {
                reach.walk(Some(&self.top), &others, 0, Some(keys));
            }
        }
        reach.walk(Some(&self.top), &entries, 0, None);
        reach.rules.sort_by_key(|rule| rule.index);
        reach.rules.dedup_by_key(|rule| rule.index);
        let keys = entries.iter().filter_map(|entry| Some(entry.key.as_ref()?.as_bytes()));
        if reach.is_exempt || !reach.rules.is_empty() || self.takes_as_facts(keys) {
            reach.dead_end = None;
        }
        reach
    }
}

impl<'a> Reach<'a> {
    /// Follows `entries` from `depth` on. If side entries were left out, only rules with those `side_keys` count.
    fn walk(
        &mut self,
        siblings: Option<&'a Siblings>,
        entries: &[&PossibleEntry],
        depth: usize,
        side_keys: Option<&SideKeys>,
    ) {
        let entry = entries.get(depth).copied();
        let branches =
            siblings.zip(entry).map(|(siblings, entry)| selectable(siblings, entry)).unwrap_or_default();
        if branches.is_empty() && self.dead_end.as_ref().is_none_or(|dead_end| dead_end.depth < depth) {
            let expected = siblings.map(|siblings| expected(siblings, entry)).unwrap_or_default();
            self.dead_end = Some(DeadEnd { depth, entry: entry.cloned(), expected });
        }
        for branch in branches {
            let is_last = depth + 1 == entries.len();
            match &branch.rule {
                Some(rule) if is_last => {
                    let names_them = side_keys.is_none() || rule.side_keys.as_deref() == side_keys;
                    self.rules.extend(names_them.then_some(&**rule));
                }
                None if is_last && branch.children.is_none() => self.is_exempt |= side_keys.is_none(),
                _ => self.walk(branch.children.as_deref(), entries, depth + 1, side_keys),
            }
        }
    }
}

/// The branches that the entry selects for some text.
fn selectable<'a>(siblings: &'a Siblings, entry: &PossibleEntry) -> Vec<&'a Branch> {
    match (&entry.key, &entry.value) {
        (Some(_), Some(_)) => siblings.select(&entry.to_entry()).into_iter().collect(),
        (Some(key), None) => siblings.all.iter().filter(|branch| takes_key(branch, key)).collect(),
        (None, _) => siblings.all.iter().collect(),
    }
}

/// The first branches with the entry's key or, if none has it, the first of all.
fn expected(siblings: &Siblings, entry: Option<&PossibleEntry>) -> Vec<String> {
    let key = entry.and_then(|entry| entry.key.as_ref()).filter(|key| siblings.has_key(key.as_bytes()));
    let near = siblings.all.iter().filter(|branch| key.is_none_or(|key| takes_key(branch, key)));
    near.take(MAX_EXPECTED).map(|branch| descriptor::visible(&branch.level.to_string())).collect()
}

fn takes_key(branch: &Branch, key: &str) -> bool {
    match &branch.level.key {
        pattern if pattern.contains('*') => Wildcard::new(pattern).matches(key.as_bytes()),
        exact => exact == key,
    }
}
