//! Finds the domains in a file: a rule file's documents, or those in the ConfigMaps of a Kubernetes manifest.

use std::cell::OnceCell;
use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::ResponseOptions;
use super::spec::{Document, DomainSpec, FORMAT, ResponseSpec};
use super::words::quoted;
use super::yaml::{self, Fields, Node, Origin, Pair, Report, Spec};

/// The keys that only a rule file has at its top.
const TOP_KEYS: [&str; 2] = ["domain", "descriptors"];
/// The keys that give a limit's amount. Envoy's own configuration has neither.
const AMOUNT_KEYS: [&str; 2] = ["requests_per_unit", "max_in_flight"];

/// Reads each domain of a rule file, or of the ConfigMaps in a manifest.
pub(super) fn file(bytes: &[u8], report: &mut Report) -> Vec<Document> {
    let failures = report.failures;
    let mut documents = Vec::new();
    if let Some(text) = yaml::decode(bytes, report) {
        let manifest = Manifest { text: &text, block_lines: OnceCell::new() };
        for node in yaml::documents(&text, 0, report) {
            if node.get("kind").is_some() && node.get("apiVersion").is_some() {
                documents.extend(manifest.rules_in(&node, "", report));
            } else if let Some(kind) = other_kind_of_file(&node) {
                let fix = "keep the rules in a folder of their own, or name the rule file";
                report.error_at(None, format!("this file holds {kind}, not rules; {fix}"));
            } else {
                documents.extend(document(&node, 0, report));
            }
        }
    }
    if documents.is_empty() && report.failures == failures {
        report.error_at(None, "the file holds no rules; give it a `domain`, or remove it");
    }
    documents
}

/// Recognises the files that tend to lie beside rules, so that each gets one error and not one for each key.
fn other_kind_of_file(document: &Node<'_>) -> Option<&'static str> {
    let kinds = [
        ("static_resources", "Envoy's configuration"),
        ("dynamic_resources", "Envoy's configuration"),
        ("tests", "tests"),
        ("$schema", "a JSON schema"),
    ];
    let (_, kind) = kinds.into_iter().find(|(key, _)| document.get(key).is_some())?;
    document.get("domain").is_none().then_some(kind)
}

/// `None` for an empty document. `lines_before` is the number of lines of a manifest above its text.
fn document(node: &Node<'_>, lines_before: usize, report: &mut Report) -> Option<Document> {
    let spec: DomainSpec =
        (!matches!(node, Node::Null)).then(|| spec(node, Some(lines_before + 1), report))?;
    Some(Document { source: report.source.clone(), spec })
}

/// Reads a mapping that nothing holds. `line` is named if it has none of its own.
pub(super) fn spec<S: Spec>(node: &Node<'_>, line: Option<usize>, report: &mut Report) -> S {
    S::read(Fields::open(node, S::SECTION, FORMAT, Origin { line, ..Origin::default() }, report))
}

/// Reads what a `response` can say from one line of YAML, with or without its braces.
pub fn parse_response(text: &str) -> Result<ResponseOptions, String> {
    let text = if text.starts_with('{') { text.to_owned() } else { format!("{{{text}}}") };
    let mut report = Report::default();
    let documents = yaml::documents(&text, 0, &mut report);
    let response =
        documents.first().map(|node| spec::<ResponseSpec>(node, None, &mut report).options(&mut report));
    report.finish().map(|_| response.unwrap_or_default()).map_err(|error| {
        error.errors.listed.into_iter().map(|problem| problem.message).collect::<Vec<_>>().join("; ")
    })
}

/// A ConfigMap's entries that look like rules are read. Anything else that mentions a limit gets a warning, so that no
/// rules are skipped in silence.
struct Manifest<'a> {
    text: &'a str,
    /// The lines that open a `|` block. Only such a block has the same lines as the file around it.
    block_lines: OnceCell<HashSet<usize>>,
}

impl Manifest<'_> {
    /// The domains in one of the manifest's objects, which may be a list of others.
    /// The items of a `ConfigMapList` may leave out their kind, which is then `implied_kind`.
    fn rules_in(&self, object: &Node<'_>, implied_kind: &str, report: &mut Report) -> Vec<Document> {
        let kind = object.get("kind").and_then(Node::text).unwrap_or(implied_kind);
        let mut documents = Vec::new();
        // The chart's hook has a copy of the release's rules, which must not count twice.
        if object.get("metadata").and_then(|it| it.get("annotations")?.get("weir/copy-of")).is_some() {
            return documents;
        }
        for section in object.pairs() {
            match (kind, &*section.key) {
                // kubectl keeps a copy of the whole object in an annotation.
                (_, "metadata") => {}
                (_, "items") => {
                    for item in section.value.items() {
                        documents.extend(self.rules_in(item, kind.trim_end_matches("List"), report));
                    }
                }
                ("ConfigMap", "data" | "binaryData") if matches!(section.value, Node::Map(_)) => {
                    for entry in section.value.pairs() {
                        documents.extend(self.rules_in_entry(entry, section.key == "binaryData", report));
                    }
                }
                _ if mentions_limit(section) => {
                    warn_skipped(section, "only the entries of a ConfigMap's `data` are read", report);
                }
                _ => {}
            }
        }
        documents
    }

    /// kubectl puts a file that is not UTF-8 under `binaryData`, in base64.
    fn rules_in_entry(&self, entry: &Pair<'_>, is_base64: bool, report: &mut Report) -> Vec<Document> {
        let Some(text) = entry.value.text() else {
            if mentions_limit(entry) {
                warn_skipped(entry, "an entry must be text, so put `|` after its name", report);
            }
            return Vec::new();
        };
        let decoded = if is_base64 { from_base64(text) } else { None };
        let bytes = decoded.as_deref().unwrap_or(text.as_bytes());
        let text = rough_text(bytes);
        if !looks_like_rules(&text) {
            if names_amount(&text) {
                warn_skipped(entry, "it has no `domain` or `descriptors` at its top", report);
            }
            return Vec::new();
        }

        let block_line = entry.line.filter(|line| !is_base64 && self.opens_block(*line));
        let outer_source = report.source.clone();
        if block_line.is_none() {
            report.source = format!("{outer_source}[{}]", entry.key).into();
        }
        let lines_before = block_line.unwrap_or(0);
        let mut documents = Vec::new();
        if let Some(text) = yaml::decode(bytes, report) {
            for node in yaml::documents(&text, lines_before, report) {
                documents.extend(document(&node, lines_before, report));
            }
        }
        report.source = outer_source;
        documents
    }

    fn opens_block(&self, line: usize) -> bool {
        let opens =
            |line: &str| line.split_once(": ").is_some_and(|(_, rest)| rest.trim_start().starts_with('|'));
        let numbered = (1..).zip(self.text.lines());
        let find_all = || numbered.filter_map(|(number, line)| opens(line).then_some(number)).collect();
        self.block_lines.get_or_init(find_all).contains(&line)
    }
}

/// Judges by the text, since a rule file with a syntax error must be recognised too. Envoy's
/// configuration has a `domain` as well, but never at its top.
fn looks_like_rules(text: &str) -> bool {
    let has_content = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with(['#', '%']);
    let lines =
        text.split(['\n', '\r']).map(|line| line.strip_prefix("---").unwrap_or(line)).filter(has_content);
    let indent = |line: &str| line.len() - line.trim_start().len();
    let top_indent = lines.clone().map(indent).min();
    let mut top_lines = lines.filter(|line| Some(indent(line)) == top_indent).map(str::trim_start).peekable();
    if top_lines.peek().is_some_and(|first| first.starts_with('{'))
        && (text.contains("descriptors") || (text.contains("\"limits\"") && names_amount(text)))
    {
        return true;
    }
    let mut keys = top_lines.filter_map(|line| line.split_once(':')).map(|(key, _)| key.trim_end());
    keys.any(|key| TOP_KEYS.contains(&key.trim_matches(['"', '\''])))
}

/// The ASCII of a file in any encoding, which is enough to find its keys.
fn rough_text(bytes: &[u8]) -> String {
    bytes.iter().filter(|byte| (1..128).contains(*byte)).map(|byte| char::from(*byte)).collect()
}

fn from_base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()
}

fn names_amount(text: &str) -> bool {
    AMOUNT_KEYS.iter().any(|key| text.contains(key))
}

/// Whether a limit's amount is named anywhere in the pair: as a key, in text, or in a Secret's base64.
fn mentions_limit(pair: &Pair<'_>) -> bool {
    fn within(node: &Node<'_>) -> bool {
        match node {
            Node::Null => false,
            Node::Scalar { text, .. } => {
                names_amount(text) || from_base64(text).is_some_and(|bytes| names_amount(&rough_text(&bytes)))
            }
            Node::List(items) => items.iter().any(within),
            Node::Map(pairs) => pairs.iter().any(mentions_limit),
        }
    }
    names_amount(&pair.key) || within(&pair.value)
}

fn warn_skipped(pair: &Pair<'_>, cause: &str, report: &mut Report) {
    let message = format!("{} seems to hold limits, but is not read as rules: {cause}", quoted(&pair.key));
    report.warn_at(report.location(pair.line), message);
}
