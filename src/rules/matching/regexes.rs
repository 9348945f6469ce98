//! The regexes of one key in file order, searched a set at a time.

use std::fmt;
use std::sync::Arc;

use hashbrown::HashMap;
use regex::bytes::{Regex, RegexBuilder};
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{Compiler, Config, WhichCaptures};
use regex_automata::util::pool::Pool;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind};
use regex_syntax::hir::{Class, Hir, HirKind, Look, Repetition};

const MAX_REGEX_BYTES: usize = 4_096;
const MAX_COMPILED_BYTES: usize = 256 << 10;

/// The regex matches whole values, and bytes rather than characters: otherwise a client could evade `.+`
/// with a newline or a byte that is not UTF-8. Clones share one compiled form.
#[derive(Clone, Debug)]
pub struct ValueRegex(Arc<Regex>);

/// Why a rule's `regex` is rejected. Each message follows "`regex` cannot be ...: ".
#[derive(Clone, Debug, thiserror::Error)]
pub enum RegexError {
    #[error("it is longer than {MAX_REGEX_BYTES} bytes; split it over several descriptors")]
    TooLong,
    #[error("it compiles to more than {} KiB; use smaller counts", MAX_COMPILED_BYTES >> 10)]
    TooComplex,
    #[error("the rules may have {0} different regexes; use wildcards for some")]
    TooMany(usize),
    #[error("{0}")]
    Syntax(String),
}

impl ValueRegex {
    pub fn new(text: &str) -> Result<Self, RegexError> {
        if text.len() > MAX_REGEX_BYTES {
            return Err(RegexError::TooLong);
        }
        let compile = |text: &str| {
            let mut builder = RegexBuilder::new(text);
            builder.unicode(false).dot_matches_new_line(true);
            builder.size_limit(MAX_COMPILED_BYTES).dfa_size_limit(MAX_COMPILED_BYTES).build()
        };
        // The text is compiled alone first, since `a)|(b` is valid only once it is wrapped.
        match compile(text).and_then(|_| compile(&format!(r"\A(?:{text})\z"))) {
            Ok(regex) => Ok(Self(Arc::new(regex))),
            Err(regex::Error::CompiledTooBig(_)) => Err(RegexError::TooComplex),
            Err(error) => {
                let report = error.to_string();
                let cause = report.lines().last().unwrap_or_default().trim_start_matches("error: ");
                Err(RegexError::Syntax(cause.to_owned()))
            }
        }
    }

    pub fn matches(&self, value: &[u8]) -> bool {
        self.0.is_match(value)
    }

    /// The same for clones, and different for regexes that were compiled apart.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// A regex that matches some prefix of a value exactly when this one matches all of the value.
    pub fn for_prefixes(&self) -> Option<Hir> {
        let config = syntax::Config::new().unicode(false).utf8(false).dot_matches_new_line(true);
        syntax::parse_with(self.0.as_str(), &config).ok().map(|whole| for_prefixes(&whole))
    }
}

/// Ends the regex with `\z`, or drops its trailing `.*`. An automaton of many regexes would otherwise need a
/// state for each combination of those that have reached their `.*`.
fn for_prefixes(whole: &Hir) -> Hir {
    match whole.kind() {
        HirKind::Repetition(Repetition { min, max: None, sub, .. }) if is_any_byte(sub) => {
            Hir::repetition(Repetition { min: *min, max: Some(*min), greedy: true, sub: sub.clone() })
        }
        HirKind::Capture(group) => for_prefixes(&group.sub),
        HirKind::Alternation(choices) => Hir::alternation(choices.iter().map(for_prefixes).collect()),
        HirKind::Concat(parts) => {
            let mut parts = parts.clone();
            while parts.pop_if(|part| matches!(part.kind(), HirKind::Look(Look::End))).is_some() {}
            let last = parts.pop().unwrap_or_else(Hir::empty);
            parts.push(for_prefixes(&last));
            Hir::concat(parts)
        }
        _ => Hir::concat(vec![whole.clone(), Hir::look(Look::End)]),
    }
}

fn is_any_byte(hir: &Hir) -> bool {
    let HirKind::Class(Class::Bytes(class)) = hir.kind() else { return false };
    class.ranges().iter().any(|range| range.len() == 256)
}

/// Up to this many regexes are tried in turn, which is as fast as a set.
const MAX_WITHOUT_SET: usize = 3;
/// A DFA's memory grows with the square of its regexes, so a longer list becomes several sets.
const SET_SIZE: usize = 256;
/// The most memory for the sets of one load, on one thread. Lists past it are tried in turn.
const MAX_BYTES_OF_SETS: usize = 256 << 20;
/// The most regexes that one load combines, which bounds the time that it spends on sets.
const MAX_REGEXES_IN_SETS: usize = 32_768;

#[derive(Debug, Default)]
pub struct Regexes(Vec<Run>);

/// Up to `SET_SIZE` consecutive regexes.
#[derive(Debug, Default)]
struct Run {
    regexes: Vec<ValueRegex>,
    ids: Vec<usize>,
    set: Option<Arc<RegexSet>>,
}

impl Regexes {
    /// Ids must rise in the order of insertion.
    pub fn insert(&mut self, regex: ValueRegex, id: usize) {
        let mut run = self.0.pop_if(|run| run.ids.len() < SET_SIZE).unwrap_or_default();
        run.regexes.push(regex);
        run.ids.push(id);
        run.set = None;
        self.0.push(run);
    }

    /// Speeds up later lookups. They give the same results without it.
    pub fn build_sets(&mut self, builder: &mut SetBuilder) {
        for run in self.0.iter_mut().filter(|run| run.ids.len() > MAX_WITHOUT_SET) {
            run.set = builder.set_of(&run.regexes);
        }
    }

    /// The lowest id among the regexes that match.
    pub fn first(&self, value: &[u8]) -> Option<usize> {
        self.0.iter().find_map(|run| {
            let by_set = run.set.as_ref().map_or(Err(GaveUp), |set| set.first(value));
            let index = by_set.unwrap_or_else(|GaveUp| run.regexes.iter().position(|it| it.matches(value)));
            run.ids.get(index?).copied()
        })
    }
}

/// Builds the sets of one load, within its bounds. Equal lists under different parents share one set.
#[derive(Default)]
pub struct SetBuilder {
    built: HashMap<Vec<usize>, Option<Arc<RegexSet>>>,
    bytes: usize,
    regexes: usize,
}

impl SetBuilder {
    fn set_of(&mut self, regexes: &[ValueRegex]) -> Option<Arc<RegexSet>> {
        let identities = regexes.iter().map(ValueRegex::identity).collect();
        let build = || {
            if self.bytes >= MAX_BYTES_OF_SETS || self.regexes >= MAX_REGEXES_IN_SETS {
                return None;
            }
            self.regexes += regexes.len();
            let set = RegexSet::new(regexes.iter());
            // A set that is too large has cost time to find that out, so it counts against the bound too.
            self.bytes += set.as_ref().map_or(MAX_BYTES_OF_SETS / 16, RegexSet::max_bytes);
            set.map(Arc::new)
        };
        self.built.entry(identities).or_insert_with(build).clone()
    }
}

const MAX_NFA_BYTES: usize = 4 << 20;
/// A set of words needs about one DFA state for each NFA state, and a DFA state takes about 1 KiB.
const CACHE_BYTES_PER_NFA_STATE: usize = 2 << 10;
const MAX_CACHE_BYTES: usize = 16 << 20;
/// Filling the cache costs more than trying each regex. So if a thread's cache fills within this many searches, that
/// thread skips the set for the same number of searches.
const SEARCHES_PER_FILL: usize = 1000;

type NewScratch = Box<dyn Fn() -> Scratch + Send + Sync>;

/// One lazy DFA for many regexes, which finds the first that matches in one pass over a value.
///
/// `regex::RegexSet` would do the same, but once a value fills its DFA's cache it falls back to an engine
/// that is slower than trying each regex in turn. This set gives up instead, and its caller tries each.
pub struct RegexSet {
    dfa: DFA,
    scratch: Pool<Scratch, NewScratch>,
}

/// What one thread keeps between searches.
struct Scratch {
    cache: Cache,
    searches_since_reset: usize,
    searches_to_skip: usize,
}

/// The set has no answer for this value, and the regexes must be tried in turn.
#[derive(Debug, PartialEq)]
pub struct GaveUp;

impl RegexSet {
    /// `None` if the regexes are too large to combine.
    pub fn new<'a>(regexes: impl Iterator<Item = &'a ValueRegex>) -> Option<Self> {
        let parsed: Vec<_> = regexes.map(ValueRegex::for_prefixes).collect::<Option<_>>()?;
        let config =
            Config::new().utf8(false).which_captures(WhichCaptures::None).nfa_size_limit(Some(MAX_NFA_BYTES));
        let nfa = Compiler::new().configure(config).build_many_from_hir(&parsed).ok()?;
        let config = DFA::config()
            .match_kind(MatchKind::All)
            .unicode_word_boundary(true)
            .cache_capacity((nfa.states().len() * CACHE_BYTES_PER_NFA_STATE).min(MAX_CACHE_BYTES))
            .minimum_cache_clear_count(Some(0));
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa).ok()?;
        let for_pool = dfa.clone();
        let new_scratch =
            move || Scratch { cache: for_pool.create_cache(), searches_since_reset: 0, searches_to_skip: 0 };
        Some(Self { dfa, scratch: Pool::new(Box::new(new_scratch)) })
    }

    /// The most memory that the set takes with one thread using it.
    pub fn max_bytes(&self) -> usize {
        self.dfa.get_nfa().memory_usage() + self.dfa.get_config().get_cache_capacity()
    }

    /// The index of the first regex that matches `value`.
    pub fn first(&self, value: &[u8]) -> Result<Option<usize>, GaveUp> {
        let mut scratch = self.scratch.get();
        if scratch.searches_to_skip > 0 {
            scratch.searches_to_skip -= 1;
            return Err(GaveUp);
        }
        scratch.searches_since_reset += 1;
        self.search(&mut scratch.cache, value).map_err(|stop| {
            if matches!(stop, Stop::CacheFull) {
                if scratch.searches_since_reset < SEARCHES_PER_FILL {
                    scratch.searches_to_skip = SEARCHES_PER_FILL;
                }
                scratch.searches_since_reset = 0;
                scratch.cache = self.dfa.create_cache();
            }
            GaveUp
        })
    }

    /// Steps through the DFA itself, since the library's search would report every match of every regex.
    fn search(&self, cache: &mut Cache, value: &[u8]) -> Result<Option<usize>, Stop> {
        let input = Input::new(value).anchored(Anchored::Yes);
        let mut state = self.dfa.start_state_forward(cache, &input).map_err(|_| Stop::CacheFull)?;
        let mut first = None;
        for byte in value.iter().copied().map(Some).chain([None]) {
            let next = match byte {
                Some(byte) => self.dfa.next_state(cache, state, byte),
                None => self.dfa.next_eoi_state(cache, state),
            };
            state = next.map_err(|_| Stop::CacheFull)?;
            if !state.is_tagged() {
                continue;
            }
            if state.is_match() {
                // A state lists its matches in the order of the regexes.
                let index = self.dfa.match_pattern(cache, state, 0).as_usize();
                first = Some(first.map_or(index, |first: usize| first.min(index)));
            } else if state.is_quit() {
                return Err(Stop::UnicodeBoundary);
            } else if state.is_dead() {
                break;
            }
        }
        Ok(first)
    }
}

enum Stop {
    CacheFull,
    /// A regex has `(?u)\b`, which a DFA can judge only between ASCII bytes.
    UnicodeBoundary,
}

impl fmt::Debug for RegexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RegexSet({} regexes)", self.dfa.pattern_len())
    }
}
