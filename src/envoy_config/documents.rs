//! The YAML and JSON documents of a file, with those that its ConfigMaps hold as text.

use std::collections::HashMap;
use std::sync::Arc;

use regex::{Captures, Regex};

use super::field::Field;
use crate::rules::LoadError;
use crate::rules::yaml::{self, Node, Pair, Report};

/// A ConfigMap's entry is read if it has one of these, without regard to case and underscores.
const SIGNS_OF_ENVOY: [&str; 5] =
    ["staticresources", "dynamicresources", "filterchains", "virtualhosts", "type.googleapis.com/envoy."];

pub struct Document {
    source: Arc<str>,
    node: Node<'static>,
}

impl Document {
    pub fn root(&self) -> Field<'_> {
        Field::root(&self.node, &self.source)
    }
}

pub fn read(name: &str, bytes: &[u8]) -> Result<Vec<Document>, LoadError> {
    let mut report = Report::about(name);
    let text = yaml::decode(bytes, &mut report).unwrap_or_default();
    report.finish()?;
    let mut documents = parse(name, &text, 0)?;

    let lines: Vec<&str> = text.lines().collect();
    let mut inner = Vec::new();
    let objects =
        documents.iter().map(Document::root).flat_map(|root| root.get("items").items().chain([root]));
    for (key, entry) in objects.flat_map(|object| object.get("data").pairs()) {
        let Some(text) = entry.text().filter(|text| looks_like_envoy_s(text)) else { continue };
        // Only a `|` block has the same lines as the file around it.
        let opens_block = |line: &usize| lines.get(line - 1).is_some_and(|line| line.contains(": |"));
        inner.extend(match entry.location().line.filter(opens_block) {
            Some(line) => parse(name, text, line)?,
            None => parse(&format!("{name}[{key}]"), text, 0)?,
        });
    }
    documents.extend(inner);
    Ok(documents)
}

fn looks_like_envoy_s(text: &str) -> bool {
    let letters = text.replace('_', "").to_ascii_lowercase();
    SIGNS_OF_ENVOY.iter().any(|sign| letters.contains(sign))
}

fn parse(name: &str, text: &str, lines_before: usize) -> Result<Vec<Document>, LoadError> {
    let as_yaml = |text: &str| {
        let mut report = Report::about(name);
        let nodes = yaml::documents(text, lines_before, &mut report);
        report.finish().map(|_| Vec::from_iter(nodes.into_iter().map(owned)))
    };
    let nodes = as_yaml(text).or_else(|error| {
        // YAML lacks JSON's escapes of surrogate pairs. Such a file is read without its line numbers.
        let as_json = serde_json::from_str(text).ok().map(|json| vec![owned(Node::from_json(&json))]);
        as_json.map_or_else(|| as_yaml(&with_unique_anchors(text).ok_or(error)?), Ok)
    })?;
    let source = Arc::from(name);
    Ok(nodes.into_iter().map(|node| Document { source: Arc::clone(&source), node }).collect())
}

/// Envoy takes an anchor's name again, and each alias then means the latest. The parser here does not, so each
/// definition gets a number. `None` if no name is used again.
fn with_unique_anchors(text: &str) -> Option<String> {
    let token = Regex::new(r"(?m)(^|[\s\[{,])(?:#.*|([&*])([\w-]+))").ok()?;
    let mut reuses = HashMap::<String, usize>::new();
    let renamed = token.replace_all(text, |found: &Captures<'_>| {
        let Some((sign, name)) = found.get(2).zip(found.get(3)) else { return found[0].to_owned() };
        if sign.as_str() == "&" {
            reuses.entry(name.as_str().to_owned()).and_modify(|count| *count += 1).or_default();
        }
        match reuses.get(name.as_str()) {
            None | Some(0) => found[0].to_owned(),
            Some(count) => format!("{}--{count}", &found[0]),
        }
    });
    (renamed != text).then(|| renamed.into_owned())
}

fn owned(node: Node<'_>) -> Node<'static> {
    let pair = |Pair { key, line, value }: Pair<'_>| Pair {
        key: key.into_owned().into(),
        line,
        value: owned(value),
    };
    match node {
        Node::Null => Node::Null,
        Node::Scalar { text, plain } => Node::Scalar { text: text.into_owned().into(), plain },
        Node::List(items) => Node::List(items.into_iter().map(owned).collect()),
        Node::Map(pairs) => Node::Map(pairs.into_iter().map(pair).collect()),
    }
}
