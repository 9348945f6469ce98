//! Why a descriptor matches no rule. Unlike `explain`, this is quick enough for a request, and names no
//! value.

use super::{Domain, Entry};

/// Where matching stopped. The numbers are positions among the descriptor's entries, counted from one.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Mismatch {
    #[error("the key of entry {0} is unknown there")]
    Key(usize),
    #[error("the value of entry {0} matches nothing")]
    Value(usize),
    #[error("entry {0} is one too many")]
    TooManyEntries(usize),
    #[error("the rules here need more entries")]
    TooFewEntries,
    #[error("what it matches has no limit")]
    Exempt,
}

impl Domain {
    /// Where matching stops, for entries that `find` has no rule for.
    pub fn mismatch(&self, entries: &[Entry]) -> Mismatch {
        let mut siblings = Some(&self.top);
        let side = self.side_entries(entries);
        for (number, entry) in (1..).zip(entries).filter(|(number, _)| !side.contains(number - 1)) {
            match (siblings.and_then(|siblings| siblings.select(entry)), siblings) {
                (Some(branch), _) => siblings = branch.children.as_deref(),
                (None, Some(siblings)) if siblings.has_key(&entry.key) => return Mismatch::Value(number),
                (None, _) if self.is_side_entry_of_some_rule(entry) => {}
                (None, Some(_)) => return Mismatch::Key(number),
                (None, None) => return Mismatch::TooManyEntries(number),
            }
        }
        if siblings.is_some() { Mismatch::TooFewEntries } else { Mismatch::Exempt }
    }

    /// Whether these keys, in this order, match a rule or an exemption for some values.
    pub fn expects_keys(&self, entries: &[Entry]) -> bool {
        if self.takes_as_facts(entries.iter().map(|entry| &entry.key[..])) {
            return true;
        }
        let entries = self.side_entries(entries).others(entries);
        let matched = entries.clone().filter(|entry| !self.is_side_entry_of_some_rule(entry));
        self.key_lists.contains(entries.map(|entry| &entry.key[..]))
            || (!self.side_keys.is_empty() && self.key_lists.contains(matched.map(|entry| &entry.key[..])))
    }

    fn is_side_entry_of_some_rule(&self, entry: &Entry) -> bool {
        self.side_keys.iter().flat_map(|keys| keys.iter()).any(|(_, key)| entry.key == key.as_bytes())
    }
}
