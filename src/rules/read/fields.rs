//! Typed access to one mapping. What cannot be read is reported and comes back as absent.

use super::keys::{SECTIONS, Section, TOLERATED_ANYWHERE};
use super::node::{self, MERGE_KEY, Node, Pair};
use crate::algorithm::Micros;
use crate::rules::problem::Report;
use crate::rules::spec::Origin;
use crate::rules::wording::{nearest, quoted};
use crate::rules::{Location, Word};

pub struct Fields<'n, 'r> {
    values: Vec<(&'static str, &'n Node<'n>)>,
    pub origin: Origin,
    pub report: &'r mut Report,
}

impl<'n, 'r> Fields<'n, 'r> {
    /// `origin` has the mapping's parent, and the line to name if it has none of its own.
    pub fn open(node: &'n Node<'n>, section: &Section, mut origin: Origin, report: &'r mut Report) -> Self {
        origin.line = node.pairs().first().and_then(|pair| pair.line).or(origin.line);
        let mut fields = Self { values: Vec::new(), origin, report };
        if !matches!(node, Node::Map(_)) {
            let message = format!("{} must have keys, such as `{}`", section.name, section.example);
            let field = fields.origin.parent.map(|(parent, _)| parent.to_owned());
            fields.report.error_in(fields.origin.line, field, format!("{message}, but is {}", shown(node)));
            fields.origin.damaged = true;
        }
        for layer in node.layers() {
            let earlier_layers = fields.values.len();
            for pair in layer {
                fields.add_pair(pair, section, earlier_layers);
            }
        }
        fields
    }

    fn add_pair(&mut self, pair: &'n Pair<'n>, section: &Section, earlier_layers: usize) {
        if pair.key == MERGE_KEY {
            if !pair.value.items().iter().all(|item| matches!(item, Node::Map(_))) {
                self.reject_pair(pair, "`<<` takes the alias of a mapping, such as `<<: *base`".to_owned());
            }
            return;
        }
        let Some(key) = section.keys.iter().find(|key| **key == pair.key) else {
            return self.reject_unknown(pair, section);
        };
        match self.values.iter().position(|(name, _)| name == key) {
            None => {
                self.values.push((key, &pair.value));
                self.origin.key_lines.push((key, pair.line));
            }
            // A mapping overrides the keys of one that it merges.
            Some(index) if index < earlier_layers => {}
            Some(_) => {
                let fix = match *key {
                    "rate_limit" | "unit" | "requests_per_unit" => {
                        "for several limits, list them under `rate_limits`"
                    }
                    "key" => "start each descriptor with `- `",
                    "value" => "give each value a descriptor of its own",
                    "domain" => "put a line with `---` between domains",
                    _ => "keep one",
                };
                let first = self.origin.line_of(key).map(|line| format!(", first on line {line}"));
                self.reject_pair(pair, format!("`{key}` is given twice{}; {fix}", first.unwrap_or_default()));
            }
        }
    }

    fn reject_unknown(&mut self, pair: &Pair<'_>, section: &Section) {
        let key = &*pair.key;
        let sections = self.report.own_sections.unwrap_or(&SECTIONS);
        if let Some(home) = sections.iter().find(|other| other.keys.contains(&key)) {
            let fix = format!("it belongs in {}, so check its indentation", home.name);
            if pair.line.is_some() && self.report.own_sections.is_none() && TOLERATED_ANYWHERE.contains(&key)
            {
                let message = format!("`{key}` has no effect in {}; {fix}", section.name);
                return self.report.warn_at(self.report.location(pair.line), message);
            }
            return self.reject_pair(pair, format!("`{key}` is not a key of {}; {fix}", section.name));
        }
        let fix = match nearest(key, section.keys.iter().copied()) {
            _ if key.contains('\u{a0}') => "replace its no-break spaces with spaces".to_owned(),
            _ if key.contains(':') => "put a space after the colon".to_owned(),
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("the keys are {}", section.keys.join(", ")),
        };
        self.reject_pair(pair, format!("unknown key {} in {}; {fix}", quoted(key), section.name));
    }

    fn reject_pair(&mut self, pair: &Pair<'_>, message: String) {
        self.origin.damaged = true;
        self.report.error_in(pair.line.or(self.origin.line), Some(self.origin.field(&pair.key)), message);
    }

    pub fn reject(&mut self, key: &str, message: String) {
        self.origin.damaged = true;
        self.report.error(&self.origin, key, message);
    }

    /// Where the key was written or, if it is absent, the mapping.
    pub fn location(&self, key: &str) -> Location {
        self.report.location(self.origin.line_of(key))
    }

    /// Whether no key has been rejected. After one has, an error about an absent key may only follow from it.
    pub fn is_whole(&self) -> bool {
        !self.origin.damaged
    }

    /// The key's value. A null counts as absent.
    pub fn node(&self, key: &str) -> Option<&'n Node<'n>> {
        let found = self.values.iter().find(|(name, _)| *name == key);
        found.map(|(_, node)| *node).filter(|node| !matches!(node, Node::Null))
    }

    /// Opens a mapping that is held by `key`, at `index` if that is a list.
    pub fn child(
        &mut self,
        key: &'static str,
        index: Option<usize>,
        node: &'n Node<'n>,
        section: &Section,
    ) -> Fields<'n, '_> {
        let origin =
            Origin { line: self.origin.line_of(key), parent: Some((key, index)), ..Origin::default() };
        Fields::open(node, section, origin, self.report)
    }

    /// Reads each mapping of a list.
    pub fn each<T>(
        &mut self,
        key: &'static str,
        section: &Section,
        mut read: impl FnMut(Fields<'n, '_>) -> T,
    ) -> Vec<T> {
        match self.node(key) {
            None => Vec::new(),
            Some(Node::List(items)) => {
                let items = items.iter().enumerate();
                items.map(|(index, item)| read(self.child(key, Some(index), item, section))).collect()
            }
            Some(other) => {
                self.reject(
                    key,
                    format!("`{key}` must be a list, but is {}; start each item with `- `", shown(other)),
                );
                Vec::new()
            }
        }
    }

    /// `parse` gives the fix as its error. Empty text counts as absent.
    pub fn parsed<T>(&mut self, key: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let node = self.node(key).filter(|node| node.text() != Some(""))?;
        let not_single = || Err("give a single value; if it is text, put it in quotes".to_owned());
        let outcome = node.text().map_or_else(not_single, parse);
        outcome.map_err(|fix| self.reject(key, format!("`{key}` cannot be {}: {fix}", shown(node)))).ok()
    }

    pub fn text(&mut self, key: &str) -> Option<String> {
        self.parsed(key, |text| Ok(text.to_owned()))
    }

    pub fn word<T: Word>(&mut self, key: &str) -> Option<T> {
        self.parsed(key, T::from_word)
    }

    pub fn flag(&mut self, key: &str) -> bool {
        let parse = |text: &str| node::boolean(text.trim()).ok_or_else(|| "use true or false".to_owned());
        self.parsed(key, parse).unwrap_or(false)
    }

    pub fn duration(&mut self, key: &str) -> Option<Micros> {
        let duration = self.parsed(key, |text| crate::duration::parse(text.trim()))?;
        Some(duration.as_micros().try_into().unwrap_or(Micros::MAX))
    }

    pub fn number(&mut self, key: &str) -> Option<u64> {
        let text = self.node(key).and_then(Node::text).map(str::trim);
        if text == Some("") {
            self.reject(key, format!("`{key}` is empty; give a whole number"));
        }
        let number = self.parsed(key, |text| whole_number(key, text.trim()))?;
        if number > 7 && text.is_some_and(|text| text.starts_with('0') && !text.contains(char::is_alphabetic))
        {
            let message =
                format!("`{key}` has a leading zero, so it is octal and means {number}; remove the zero");
            self.report.warn(&self.origin, key, message);
        }
        Some(number)
    }
}

pub(super) fn whole_number(key: &str, text: &str) -> Result<u64, String> {
    let fix = match node::integer(text) {
        Some(number @ 0..) => return Ok(number.try_into().unwrap_or(u64::MAX)),
        Some(_) => "it is negative; for no limit, write `unlimited: true`",
        None if text.contains('$') => "this variable was not expanded; fill it in first",
        None if key == "requests_per_unit"
            && text.parse::<f64>().is_ok_and(|number| number.fract() > 0.0) =>
        {
            "it is a fraction; use a longer window, such as 1 with `unit_multiplier: 2` for 0.5"
        }
        None => "write a whole number in plain digits, such as 1000 or 1_000",
    };
    Err(fix.to_owned())
}

pub(super) fn shown(node: &Node<'_>) -> String {
    match node {
        Node::Null => "empty".to_owned(),
        Node::Scalar { text, .. } => quoted(text),
        Node::List(_) => "a list".to_owned(),
        Node::Map(_) => "a mapping".to_owned(),
    }
}
