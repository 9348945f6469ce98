//! One refusal, and the rule under which it is counted.

use std::sync::Arc;

use smallvec::SmallVec;

pub struct Refusal<'a> {
    /// The rule's path, as its counters have it. Those from `Metrics::detailed` name it by its keys alone.
    pub rule: &'a Arc<str>,
    pub limit: Option<&'a Arc<str>>,
    /// The entries that tell one client from another, which leaves out a holder's id.
    pub entries: SmallVec<[(&'a [u8], &'a [u8]); 4]>,
    pub spelled_out: SpelledOut,
    pub shadow: bool,
}

/// Which of a descriptor's entries have a value that the rule spells out. Unless it is a credential, such a
/// value is shown where others are digests.
#[derive(Clone, Copy, Debug, Default)]
pub struct SpelledOut(u32);

impl SpelledOut {
    pub fn has(self, index: usize) -> bool {
        index < u32::BITS as usize && self.0 >> index & 1 == 1
    }
}

impl FromIterator<bool> for SpelledOut {
    fn from_iter<I: IntoIterator<Item = bool>>(entries: I) -> Self {
        Self((0..u32::BITS).zip(entries).map(|(index, is_set)| u32::from(is_set) << index).sum())
    }
}

/// A rule, by its path. Real and shadow refusals of a rule are kept apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RuleId {
    pub path: Arc<str>,
    pub shadow: bool,
}

/// At most this many rules are tracked at once, in the log and in the top list.
pub const MAX_RULES: usize = 1000;
