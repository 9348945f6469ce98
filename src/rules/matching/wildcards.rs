//! Finds which of many wildcards match a value, without searching the value once for each.
//!
//! A hash lookup on the value's start or end narrows them to those with that prefix or suffix. If many
//! of those have text between stars, as `*bot*` does, one Aho-Corasick pass finds all such text at once.

use std::ops::ControlFlow;

use aho_corasick::AhoCorasick;
use hashbrown::HashMap;

/// Up to this many searches of a value are faster than one pass of an automaton.
const MAX_SEPARATE_SEARCHES: usize = 16;

/// Text in which each `*` stands for any bytes.
#[derive(Clone, Debug)]
pub struct Wildcard {
    /// The text before the first `*`, or all of it if it has none.
    prefix: Box<[u8]>,
    /// The texts between two stars, in order. None is empty.
    middle: Vec<Box<[u8]>>,
    /// The text after the last `*`, or `None` if there is no star.
    suffix: Option<Box<[u8]>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Front,
    Back,
}

impl Wildcard {
    pub fn new(text: &str) -> Self {
        let mut parts = text.split('*').map(|part| Box::<[u8]>::from(part.as_bytes()));
        let prefix = parts.next().unwrap_or_default();
        let suffix = parts.next_back();
        Self { prefix, middle: parts.filter(|part| !part.is_empty()).collect(), suffix }
    }

    /// The texts that can only be found by searching the value.
    pub fn middle(&self) -> &[Box<[u8]>] {
        &self.middle
    }

    pub fn matches(&self, value: &[u8]) -> bool {
        self.matches_with(value, |part, from| {
            memchr::memmem::find(&value[from..], &self.middle[part]).map(|offset| from + offset)
        })
    }

    /// Like `matches`, where `find(part, from)` gives the first position at or after `from` at which
    /// `value` has that part of the middle.
    pub fn matches_with(&self, value: &[u8], find: impl Fn(usize, usize) -> Option<usize>) -> bool {
        let Some(suffix) = &self.suffix else { return *self.prefix == *value };
        if !value.starts_with(&self.prefix) || !value.ends_with(suffix) {
            return false;
        }
        let mut parts = self.middle.iter().enumerate();
        let end =
            parts.try_fold(self.prefix.len(), |from, (index, part)| Some(find(index, from)? + part.len()));
        end.is_some_and(|end| end + suffix.len() <= value.len())
    }

    /// The longer of the texts that every match starts and ends with.
    pub fn affix(&self) -> (End, &[u8]) {
        match &self.suffix {
            Some(suffix) if suffix.len() > self.prefix.len() => (End::Back, suffix),
            _ => (End::Front, &self.prefix),
        }
    }
}

/// Wildcards with ids, which must rise in the order of insertion.
#[derive(Debug, Default)]
pub struct Wildcards(Vec<AffixGroup>);

/// The wildcards whose affix has one length and is at one end.
#[derive(Debug)]
struct AffixGroup {
    end: End,
    length: usize,
    by_affix: HashMap<Box<[u8]>, SameAffix>,
}

#[derive(Debug, Default)]
struct SameAffix {
    members: Vec<Member>,
    index: Option<Box<MiddleIndex>>,
}

#[derive(Debug)]
struct Member {
    wildcard: Wildcard,
    id: usize,
}

impl Wildcards {
    pub fn insert(&mut self, wildcard: Wildcard, id: usize) {
        let (end, affix) = wildcard.affix();
        let group = self.0.iter().position(|group| (group.end, group.length) == (end, affix.len()));
        let group = group.unwrap_or_else(|| {
            self.0.push(AffixGroup { end, length: affix.len(), by_affix: HashMap::new() });
            self.0.len() - 1
        });
        let list = self.0[group].by_affix.entry(affix.into()).or_default();
        list.members.push(Member { wildcard, id });
        list.index = None;
    }

    /// Speeds up later lookups. They give the same results without it.
    pub fn build_indexes(&mut self) {
        for list in self.0.iter_mut().flat_map(|group| group.by_affix.values_mut()) {
            let searches: usize = list.members.iter().map(|member| member.wildcard.middle().len()).sum();
            if searches > MAX_SEPARATE_SEARCHES {
                list.index = MiddleIndex::new(&list.members).map(Box::new);
            }
        }
    }

    /// The lowest id among the wildcards that match.
    pub fn first(&self, value: &[u8]) -> Option<usize> {
        self.lists_for(value).filter_map(|list| list.visit(value, ControlFlow::Break).break_value()).min()
    }

    /// Calls `found` with the id of each wildcard that matches, in no particular order.
    pub fn for_each_match(&self, value: &[u8], mut found: impl FnMut(usize)) {
        for list in self.lists_for(value) {
            let _ = list.visit(value, |id| {
                found(id);
                ControlFlow::Continue(())
            });
        }
    }

    /// Like `first`, but it tries only the first `tries` wildcards of each affix.
    pub fn first_of_few(&self, value: &[u8], tries: usize) -> Option<usize> {
        let members = self.lists_for(value).flat_map(|list| list.members.iter().take(tries));
        members.filter(|member| member.wildcard.matches(value)).map(|member| member.id).min()
    }

    fn lists_for(&self, value: &[u8]) -> impl Iterator<Item = &SameAffix> {
        self.0.iter().filter_map(|group| {
            let rest = value.len().checked_sub(group.length)?;
            group.by_affix.get(if group.end == End::Front { &value[..group.length] } else { &value[rest..] })
        })
    }
}

impl SameAffix {
    /// Calls `found` with the id of each member that matches, in rising order, until it breaks.
    fn visit(&self, value: &[u8], found: impl FnMut(usize) -> ControlFlow<usize>) -> ControlFlow<usize> {
        let Some(index) = &self.index else {
            let matching = self.members.iter().filter(|member| member.wildcard.matches(value));
            return matching.map(|member| member.id).try_for_each(found);
        };
        let occurrences = index.occurrences(value);
        let matches = |member: &usize| {
            self.members[*member].wildcard.matches_with(value, |part, from| {
                let starts = occurrences.get(&index.texts_of[*member][part])?;
                starts.get(starts.partition_point(|start| *start < from)).copied()
            })
        };
        let candidates = index.candidates(&occurrences).into_iter();
        candidates.filter(matches).map(|member| self.members[member].id).try_for_each(found)
    }
}

/// For each text that a value has, by the text's number, the positions at which it starts, in order.
type Occurrences = HashMap<usize, Vec<usize>>;

/// The distinct texts between the stars of a list of wildcards. A member is an index into that list.
#[derive(Debug)]
struct MiddleIndex {
    texts: AhoCorasick,
    /// For each member, the numbers of its texts.
    texts_of: Vec<Box<[usize]>>,
    /// For each text, the members whose rarest text it is. They cannot match a value that lacks it.
    needed_by: Vec<Vec<usize>>,
    /// The members with no text between stars.
    always_tried: Vec<usize>,
}

impl MiddleIndex {
    /// `None` if the automaton would be too large, and then the members are tried in turn.
    fn new(members: &[Member]) -> Option<Self> {
        let mut numbers = HashMap::new();
        let mut texts = Vec::new();
        let mut uses = Vec::new();
        let mut texts_of = Vec::with_capacity(members.len());
        for member in members {
            let own = member.wildcard.middle().iter().map(|text| {
                let number = *numbers.entry(text).or_insert(texts.len());
                if number == texts.len() {
                    texts.push(text);
                    uses.push(0);
                }
                uses[number] += 1;
                number
            });
            texts_of.push(own.collect::<Box<[usize]>>());
        }
        let mut needed_by = vec![Vec::new(); texts.len()];
        let mut always_tried = Vec::new();
        for (member, own) in texts_of.iter().enumerate() {
            match own.iter().min_by_key(|number| uses[**number]) {
                Some(rarest) => needed_by[*rarest].push(member),
                None => always_tried.push(member),
            }
        }
        // The default for few texts is a full DFA, which is large when many parents each have a list.
        let kind = Some(aho_corasick::AhoCorasickKind::ContiguousNFA);
        let texts = AhoCorasick::builder().kind(kind).build(texts).ok()?;
        Some(Self { texts, texts_of, needed_by, always_tried })
    }

    fn occurrences(&self, value: &[u8]) -> Occurrences {
        let mut occurrences = Occurrences::new();
        for found in self.texts.find_overlapping_iter(value) {
            occurrences.entry(found.pattern().as_usize()).or_default().push(found.start());
        }
        occurrences
    }

    /// The members that can match, in order.
    fn candidates(&self, occurrences: &Occurrences) -> Vec<usize> {
        let with_text = occurrences.keys().flat_map(|text| &self.needed_by[*text]);
        let mut candidates: Vec<usize> = with_text.chain(&self.always_tried).copied().collect();
        candidates.sort_unstable();
        candidates
    }
}
