//! One value of Envoy's configuration, read as protobuf's JSON mapping writes it, and what is said of such values.

use std::collections::HashSet;
use std::sync::Arc;

use crate::rules::Location;
use crate::rules::yaml::{Node, boolean};

/// A field that is absent reads as an empty one, as in protobuf, so that lookups can be chained.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    node: Option<&'a Node<'a>>,
    source: &'a Arc<str>,
    line: Option<usize>,
}

impl<'a> Field<'a> {
    pub fn root(node: &'a Node<'a>, source: &'a Arc<str>) -> Self {
        Self { node: Some(node), source, line: None }
    }

    pub fn location(self) -> Location {
        Location { source: Arc::clone(self.source), line: self.line }
    }

    /// A field that is not set, at the same place.
    pub fn absent(self) -> Self {
        Self { node: None, ..self }
    }

    pub fn is_set(self) -> bool {
        self.node.is_some_and(|node| !matches!(node, Node::Null))
    }

    /// The field with this name, which may be written as `rate_limits` or as `rateLimits`.
    pub fn get(self, name: &str) -> Self {
        let found = self.pairs().find(|(key, _)| is_same_name(key, name));
        found.map_or(self.absent(), |(_, field)| field)
    }

    /// The value of a map, whose keys are not respelt.
    pub fn entry(self, key: &str) -> Self {
        self.pairs().find(|(other, _)| *other == key).map_or(self.absent(), |(_, field)| field)
    }

    pub fn pairs(self) -> impl Iterator<Item = (&'a str, Self)> {
        let pairs = self.node.into_iter().flat_map(Node::layers).flatten().filter(|pair| pair.key != "<<");
        pairs.map(move |pair| {
            (&*pair.key, Self { node: Some(&pair.value), line: pair.line.or(self.line), ..self })
        })
    }

    pub fn items(self) -> impl Iterator<Item = Self> + Clone {
        self.node.filter(|_| self.is_set()).into_iter().flat_map(Node::items).map(move |node| {
            let line = node.pairs().first().and_then(|pair| pair.line).or(self.line);
            Self { node: Some(node), line, ..self }
        })
    }

    pub fn is_list(self) -> bool {
        matches!(self.node, Some(Node::List(_)))
    }

    /// Empty text counts as absent. A wrapper, such as a `UInt32Value`, may be written out as `{ value: 1 }`.
    pub fn text(self) -> Option<&'a str> {
        let node = self.node?;
        node.get("value").unwrap_or(node).text().filter(|text| !text.is_empty())
    }

    /// Whether this is the value of an enum, which Envoy takes by its number or by its name in any case.
    pub fn is_choice(self, name: &str, number: u64) -> bool {
        self.text()
            .is_some_and(|text| is_same_name(&text.replace('-', "_"), name) || text.parse() == Ok(number))
    }

    pub fn is_true(self) -> bool {
        self.text().and_then(boolean).unwrap_or(false)
    }

    pub fn number(self) -> u64 {
        self.text().and_then(|text| text.parse::<f64>().ok()).map_or(0, |number| number as u64)
    }

    /// The full name of the message in a `google.protobuf.Any`, and the message. A `TypedStruct` is unwrapped.
    pub fn unpack(self) -> (&'a str, Self) {
        let name = |url: Self| url.text().and_then(|url| url.rsplit('/').next()).unwrap_or_default();
        match name(self.entry("@type")) {
            wrapper if wrapper.ends_with(".TypedStruct") => (name(self.get("type_url")), self.get("value")),
            name => (name, self),
        }
    }

    /// Whether a message of this type is here, at any depth.
    pub fn holds(self, type_name: &str) -> bool {
        match self.node {
            Some(Node::List(_)) => self.items().any(|item| item.holds(type_name)),
            _ => self.unpack().0 == type_name || self.pairs().any(|(_, field)| field.holds(type_name)),
        }
    }
}

pub fn is_same_name(written: &str, name: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|byte| *byte != b'_').map(|byte| byte.to_ascii_lowercase())
    }
    letters(written).eq(letters(name))
}

/// What shows in a configuration without the rules.
#[derive(Default)]
pub struct Findings {
    pub warnings: Vec<(Location, String)>,
    /// What could not be followed.
    pub notes: Vec<(Location, String)>,
    /// The domains that get calls which could not be followed. `None` stands for any domain.
    partly_followed: HashSet<Option<String>>,
}

impl Findings {
    pub fn warn(&mut self, at: Field<'_>, message: impl Into<String>) {
        self.warnings.push((at.location(), message.into()));
    }

    pub fn note(&mut self, at: Field<'_>, message: impl Into<String>) {
        self.notes.push((at.location(), message.into()));
    }

    /// Notes something that hides calls in `domain`, or in any domain.
    pub fn lose_track(&mut self, at: Field<'_>, domain: Option<&str>, message: impl Into<String>) {
        self.note(at, message);
        self.partly_followed.insert(domain.map(str::to_owned));
    }

    pub fn has_followed_all_of(&self, domain: &str) -> bool {
        !self.partly_followed.contains(&None) && !self.partly_followed.contains(&Some(domain.to_owned()))
    }
}
