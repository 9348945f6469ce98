//! From text to nodes. serde_yaml gives no positions, but each scalar is a slice borrowed from the
//! text, so the slice's address gives its line.
//!
//! Every scalar stays as it was typed. serde_yaml makes a number of `1.10` unless it is asked for text, and fails
//! if it is asked for text and finds a list. So it is asked wherever a scalar is seen to follow its key. If a
//! number turns up elsewhere, as in a list or behind an alias, the text is read again, and asked at those places too.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::fmt::{self, Write};

use serde::de::{
    self, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor,
};

use super::node::{Node, Pair};
use super::syntax;
use crate::rules::problem::Report;

/// Aliases may expand a file to this many values, and one more for each of its bytes.
const SPARE_VALUES: usize = 200_000;
/// Long text counts as one more value for each this many bytes.
const BYTES_PER_VALUE: usize = 32;

/// The documents up to the first syntax error. `lines_before` is added to every line number.
pub fn documents<'a>(text: &'a str, lines_before: usize, report: &mut Report) -> Vec<Node<'a>> {
    if !syntax::check_size(text, lines_before, report) {
        return Vec::new();
    }
    let mut source = Source::new(text, lines_before, Vec::new());
    let (mut documents, mut error) = source.read();
    if error.is_none() && !source.converted.get_mut().is_empty() {
        source = Source::new(text, lines_before, source.converted.take());
        documents.clear();
        (documents, error) = source.read();
    }
    if let Some(error) = error {
        let line = error.location().map(|location| location.line());
        syntax::report_error(text, lines_before, line, &error.to_string(), report);
        return documents;
    }
    for (first, again) in reused_anchors(text) {
        let line = source.line_of(first).unwrap_or_default();
        let message = format!("line {line} has the anchor `&{again}` already; give each a name of its own");
        report.error_at(source.line_of(again), message);
    }
    documents
}

/// Each anchor name that a document defines again, at its first use and there, as slices of the text. serde_yaml would
/// point its aliases at the next anchor of any name, and so silently put a wrong limit in force.
///
/// Only the parser can tell an anchor from the same letters in a comment or a value, and it reports none. It does
/// report tags, so each candidate gets a numbered tag, and the copy is read.
fn reused_anchors(text: &str) -> Vec<(&str, &str)> {
    let candidates = anchor_candidates(text);
    if candidates.is_empty() {
        return Vec::new();
    }
    let (mut copy, mut copied) = (String::new(), 0);
    for (number, &(_, end)) in candidates.iter().enumerate() {
        let _ = write!(copy, "{} !{number} ", &text[copied..end]);
        copied = end;
    }
    copy += &text[copied..];

    let tags = RefCell::default();
    let source = Source { tags: Some(&tags), ..Source::new(&copy, 0, Vec::new()) };
    let mut reuses = Vec::new();
    for document in serde_yaml::Deserializer::from_str(&copy) {
        if (Seed { source: &source, is_scalar: false }).deserialize(document).is_err() {
            break;
        }
        let mut seen = HashMap::new();
        for &(name, _) in tags.take().iter().filter_map(|number| candidates.get(*number)) {
            reuses.extend(seen.insert(name, name).map(|first| (first, name)));
        }
    }
    reuses
}

/// Each name that follows a `&` more than once, with the offset of its end.
fn anchor_candidates(text: &str) -> Vec<(&str, usize)> {
    let names = text.match_indices('&').filter_map(|(at, _)| {
        let name =
            text[at + 1..].split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-').next()?;
        (!name.is_empty()).then_some((name, at + 1 + name.len()))
    });
    let mut counts = HashMap::<&str, usize>::new();
    names.clone().for_each(|(name, _)| *counts.entry(name).or_default() += 1);
    names.filter(|(name, _)| counts.get(name) > Some(&1)).collect()
}

struct Source<'a> {
    text: &'a str,
    line_ends: Vec<usize>,
    lines_before: usize,
    values_left: Cell<usize>,
    /// The number of the value that is being read. Each reading numbers them alike.
    place: Cell<usize>,
    /// The places, in rising order, of the scalars that serde_yaml has made into numbers or booleans.
    converted: RefCell<Vec<usize>>,
    /// What `converted` held after the first reading.
    known_scalars: Vec<usize>,
    /// Collects the numbers that are tags, in the search for anchors. Otherwise a tag is an error.
    tags: Option<&'a RefCell<BTreeSet<usize>>>,
}

impl<'a> Source<'a> {
    fn new(text: &'a str, lines_before: usize, known_scalars: Vec<usize>) -> Self {
        Self {
            text,
            line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect(),
            lines_before,
            values_left: Cell::new((SPARE_VALUES + text.len()).min(syntax::MAX_VALUES)),
            place: Cell::new(0),
            converted: RefCell::default(),
            known_scalars,
            tags: None,
        }
    }

    /// The documents up to the first error, and that error.
    fn read(&self) -> (Vec<Node<'a>>, Option<serde_yaml::Error>) {
        let mut documents = Vec::new();
        for document in serde_yaml::Deserializer::from_str(self.text) {
            match (Seed { source: self, is_scalar: false }).deserialize(document) {
                Ok(node) => documents.push(node),
                Err(error) => return (documents, Some(error)),
            }
        }
        (documents, None)
    }

    /// Whether a word or a number follows the key on its line. No list or mapping can begin so.
    fn has_scalar_after(&self, key: &str) -> bool {
        let Some(offset) = self.offset_of(key) else { return false };
        let after_colon = self.text[offset + key.len()..].trim_start_matches(['"', '\'']).strip_prefix(':');
        after_colon.is_some_and(|rest| rest.trim_start_matches(' ').starts_with(char::is_alphanumeric))
    }

    fn offset_of(&self, slice: &str) -> Option<usize> {
        slice
            .as_ptr()
            .addr()
            .checked_sub(self.text.as_ptr().addr())
            .filter(|offset| *offset < self.text.len())
    }

    fn line_of(&self, slice: &str) -> Option<usize> {
        let offset = self.offset_of(slice)?;
        Some(self.lines_before + 1 + self.line_ends.partition_point(|end| *end < offset))
    }

    fn is_plain(&self, slice: &str) -> bool {
        self.offset_of(slice).is_some_and(|offset| !self.text[..offset].ends_with(['"', '\'']))
    }

    fn spend<E: de::Error>(&self, values: usize) -> Result<(), E> {
        let left = self.values_left.get().checked_sub(values);
        self.values_left.set(left.ok_or_else(|| E::custom(syntax::TOO_MANY_VALUES))?);
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Seed<'s, 'a> {
    source: &'s Source<'a>,
    is_scalar: bool,
}

impl<'a> DeserializeSeed<'a> for Seed<'_, 'a> {
    type Value = Node<'a>;

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<Node<'a>, D::Error> {
        self.source.spend(1)?;
        let place = self.source.place.get() + 1;
        self.source.place.set(place);
        let is_scalar = self.is_scalar || self.source.known_scalars.binary_search(&place).is_ok();
        // Text comes without its tag.
        match is_scalar && self.source.tags.is_none() {
            true => deserializer.deserialize_option(self),
            false => deserializer.deserialize_any(self),
        }
    }
}

macro_rules! visit_as_plain {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Node<'a>, E> {
            self.source.converted.borrow_mut().push(self.source.place.get());
            Ok(Node::plain(format_args!("{value:?}")))
        }
    )*};
}

impl<'a> Visitor<'a> for Seed<'_, 'a> {
    type Value = Node<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(syntax::ONE_VALUE)
    }

    visit_as_plain!(
        visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64
    );

    fn visit_unit<E>(self) -> Result<Node<'a>, E> {
        Ok(Node::Null)
    }

    fn visit_none<E>(self) -> Result<Node<'a>, E> {
        Ok(Node::Null)
    }

    fn visit_some<D: Deserializer<'a>>(self, deserializer: D) -> Result<Node<'a>, D::Error> {
        deserializer.deserialize_str(self)
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'a str) -> Result<Node<'a>, E> {
        self.source.spend(text.len() / BYTES_PER_VALUE)?;
        let plain = self.source.is_plain(text);
        // serde_yaml reads `value: !admin` as a tag and empty text, which would match every value.
        if plain && text.is_empty() {
            return Err(E::custom(syntax::TAGGED));
        }
        Ok(Node::Scalar { text: Cow::Borrowed(text), plain })
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node<'a>, E> {
        self.source.spend(text.len() / BYTES_PER_VALUE)?;
        Ok(Node::Scalar { text: Cow::Owned(text.to_owned()), plain: false })
    }

    fn visit_enum<A: EnumAccess<'a>>(self, tagged: A) -> Result<Node<'a>, A::Error> {
        let tags = self.source.tags.ok_or_else(|| de::Error::custom(syntax::TAGGED))?;
        let (tag, value) = tagged.variant::<String>()?;
        tags.borrow_mut().extend(tag.parse::<usize>());
        value.newtype_variant_seed(self)
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<Node<'a>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Node::List(items))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Node<'a>, A::Error> {
        let mut pairs = Vec::new();
        while let Some(key) = map.next_key_seed(Self { is_scalar: true, ..self })? {
            let key = match key {
                Node::Scalar { text, .. } => text,
                _ => Cow::Borrowed("null"),
            };
            let is_scalar = self.source.has_scalar_after(&key);
            let value = map.next_value_seed(Self { is_scalar, ..self })?;
            pairs.push(Pair { line: self.source.line_of(&key), key, value });
        }
        pairs.shrink_to_fit();
        Ok(Node::Map(pairs))
    }
}
