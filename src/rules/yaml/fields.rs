//! One mapping, held against its section's keys. What cannot be read is reported and comes back as absent.

use hashbrown::HashMap;

use super::node::{MERGE_KEY, Node, Pair};
use super::section::{Format, Section};
use crate::rules::problem::{Origin, Report};
use crate::rules::words::{nearest, quoted};

pub struct Fields<'n, 'r> {
    values: Vec<(&'static str, &'n Node<'n>)>,
    pub format: Format,
    pub origin: Origin,
    pub report: &'r mut Report,
}

impl<'n, 'r> Fields<'n, 'r> {
    /// `origin` has the mapping's parent, and the line to name if it has none of its own.
    pub fn open(
        node: &'n Node<'n>,
        section: &Section,
        format: Format,
        mut origin: Origin,
        report: &'r mut Report,
    ) -> Self {
        origin.line = node.pairs().first().and_then(|pair| pair.line).or(origin.line);
        origin.source = report.marks_origins.then(|| report.source.clone());
        let mut fields = Self { values: Vec::new(), format, origin, report };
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
        let Some(key) = section.key(&pair.key).map(|key| key.name) else {
            return self.reject_unknown(pair, section);
        };
        match self.values.iter().position(|(name, _)| *name == key) {
            None => {
                self.values.push((key, &pair.value));
                self.origin.key_lines.push((key, pair.line));
            }
            // A mapping overrides the keys of one that it merges.
            Some(index) if index < earlier_layers => {}
            Some(_) => {
                let fix = match key {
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
        if let Some((home, known)) = self.format.iter().find_map(|other| Some((other, other.key(key)?))) {
            let fix = format!("it belongs in {}, so check its indentation", home.name);
            if pair.line.is_some() && known.is_of_reference {
                let message = format!("`{key}` has no effect in {}; {fix}", section.name);
                return self.report.warn_at(self.report.location(pair.line), message);
            }
            return self.reject_pair(pair, format!("`{key}` is not a key of {}; {fix}", section.name));
        }
        let fix = match nearest(key, section.names()) {
            _ if key.contains('\u{a0}') => "replace its no-break spaces with spaces".to_owned(),
            _ if key.contains(':') => "put a space after the colon".to_owned(),
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("the keys are {}", section.names().join(", ")),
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

    /// The same mapping, for a second spec to read its own keys from.
    pub fn again(&mut self) -> Fields<'n, '_> {
        Fields {
            values: self.values.clone(),
            format: self.format,
            origin: self.origin.clone(),
            report: self.report,
        }
    }

    /// Whether the mapping has the key, even with no value.
    pub fn is_written(&self, key: &str) -> bool {
        self.values.iter().any(|(name, _)| *name == key)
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
        Fields::open(node, section, self.format, origin, self.report)
    }

    /// `parse` gives the fix as its error. Empty text counts as absent.
    pub fn parsed<T>(&mut self, key: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let node = self.node(key).filter(|node| node.text() != Some(""))?;
        let not_single = || Err("give a single value; if it is text, put it in quotes".to_owned());
        let outcome = node.text().map_or_else(not_single, parse);
        outcome.map_err(|fix| self.reject(key, format!("`{key}` cannot be {}: {fix}", shown(node)))).ok()
    }
}

/// The pairs of a mapping whose keys are names that the author chooses, and of those that it merges.
pub fn named_pairs<'n>(node: &'n Node<'n>, report: &mut Report) -> Vec<&'n Pair<'n>> {
    let mut pairs = Vec::new();
    let mut layer_of = HashMap::new();
    for (layer, own) in node.layers().into_iter().enumerate() {
        for pair in own.iter().filter(|pair| pair.key != MERGE_KEY) {
            match layer_of.insert(&*pair.key, layer) {
                None => pairs.push(pair),
                Some(earlier) if earlier == layer => {
                    report.error_at(pair.line, format!("{} is given twice; keep one", quoted(&pair.key)));
                }
                Some(_) => {}
            }
        }
    }
    pairs
}

pub fn shown(node: &Node<'_>) -> String {
    match node {
        Node::Null => "empty".to_owned(),
        Node::Scalar { text, .. } => quoted(text),
        Node::List(_) => "a list".to_owned(),
        Node::Map(_) => "a mapping".to_owned(),
    }
}
