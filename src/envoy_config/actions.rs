//! The descriptor that one item of `rate_limits` makes. A test holds each kind of action to a real Envoy.

use std::fmt;

use super::field::{Field, Findings, is_same_name};
use crate::rules::{LIMIT_KEY, Location, PossibleEntry, TICKET_KEY};

/// Each entry that may be left out doubles the descriptors to try.
const MAX_OPTIONAL_ENTRIES: usize = 8;

/// A descriptor that Envoy can send.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Prediction {
    pub location: Location,
    entries: Vec<PredictedEntry>,
    /// It is sent in a second call, after the response.
    pub on_stream_done: bool,
    pub has_cost: bool,
    pub is_refund: bool,
    /// It can carry a limit of its own, and so needs no rule.
    pub has_limit: bool,
    /// Where the entry `weir_ticket` is read from, if that is dynamic metadata.
    pub ticket_source: Option<MetadataKey>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MetadataKey {
    pub namespace: String,
    pub path: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct PredictedEntry {
    entry: PossibleEntry,
    /// Without a value, Envoy leaves this entry out. Any other entry takes the whole descriptor with it.
    is_optional: bool,
    /// The value is the header `:path`, with its query.
    is_raw_path: bool,
}

/// What the route says of its items of `rate_limits`.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The cluster that the route leads to, if it names one.
    pub destination: Option<&'a str>,
    /// The items are in a filter's configuration. Under a route or a virtual host, Envoy ignores `hits_addend`.
    pub reads_cost: bool,
}

impl Prediction {
    pub fn of_actions(item: Field<'_>, context: Context<'_>, findings: &mut Findings) -> Self {
        let (actions, cost) = (item.get("actions").items(), item.get("hits_addend"));
        if cost.is_set() && !context.reads_cost {
            let message = "Envoy ignores `hits_addend` under a route or a virtual host, and charges 1; move these \
                           `rate_limits` into the filter or into a `RateLimitPerRoute`";
            findings.warn(cost, message);
        }
        for action in actions.clone().filter(|action| takes_ticket_from_client(*action)) {
            let message = format!(
                "a client can write this `{TICKET_KEY}`, and so refund itself; read it with a `metadata` action"
            );
            findings.warn(action, message);
        }
        let entries: Vec<_> = actions.clone().map(|action| predict(action, context, findings)).collect();
        if entries.iter().filter(|entry| entry.is_optional).count() > MAX_OPTIONAL_ENTRIES {
            let message =
                format!("only the first {MAX_OPTIONAL_ENTRIES} optional entries were tried as absent");
            findings.lose_track(item, None, message);
        }
        Self {
            location: item.location(),
            entries,
            on_stream_done: item.get("apply_on_stream_done").is_true(),
            has_cost: cost.is_set() && context.reads_cost,
            is_refund: cost.get("is_negative_hits").is_true() && context.reads_cost,
            has_limit: item.get("limit").is_set(),
            ticket_source: actions.filter_map(ticket_source).next(),
        }
    }

    /// One of the network filter's `descriptors`, which spell their entries out.
    pub fn of_entries(descriptor: Field<'_>) -> Self {
        let entry = |entry: Field<'_>| required(entry.get("key").text(), constant(entry.get("value")));
        Self {
            location: descriptor.location(),
            entries: descriptor.get("entries").items().map(entry).collect(),
            on_stream_done: false,
            has_cost: false,
            is_refund: false,
            has_limit: descriptor.get("limit").is_set(),
            ticket_source: None,
        }
    }

    /// Whether an entry has this key, or a key that is not known.
    pub fn may_have(&self, key: &str) -> bool {
        self.entries.iter().any(|it| it.entry.key.as_deref().is_none_or(|own| own == key))
    }

    /// The keys of the entries that have the path with its query.
    pub fn raw_path_keys(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().filter(|it| it.is_raw_path).filter_map(|it| it.entry.key.as_deref())
    }

    /// Whether this is a report that has only its ticket, and perhaps a limit's name. It needs no rule.
    pub fn is_ticket_alone(&self) -> bool {
        let has = |key| self.entries.iter().filter(|it| it.entry.has_key(key)).count();
        has(TICKET_KEY) > 0 && has(TICKET_KEY) + has(LIMIT_KEY) == self.entries.len()
    }

    /// The limit that a report says it is for, if that is known.
    pub fn named_limit(&self) -> Option<&str> {
        self.entries.iter().find(|it| it.entry.has_key(LIMIT_KEY))?.entry.value.as_deref()
    }

    /// The lists of entries that can arrive. The first has all of them.
    pub fn variants(&self) -> Vec<Vec<PossibleEntry>> {
        let mut variants = vec![Vec::new()];
        for PredictedEntry { entry, is_optional, .. } in &self.entries {
            let may_double = *is_optional && variants.len() < 1 << MAX_OPTIONAL_ENTRIES;
            let without = if may_double { variants.clone() } else { Vec::new() };
            variants.iter_mut().for_each(|variant| variant.push(entry.clone()));
            variants.extend(without);
        }
        variants
    }
}

impl fmt::Display for Prediction {
    /// Such as `client=*,[plan=*]`: a star is any value, and an entry in brackets may be absent.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |it: &PredictedEntry| match it.is_optional {
            true => format!("[{}]", it.entry),
            false => it.entry.to_string(),
        };
        f.write_str(&self.entries.iter().map(shown).collect::<Vec<_>>().join(","))
    }
}

fn predict(action: Field<'_>, context: Context<'_>, findings: &mut Findings) -> PredictedEntry {
    let (kind, settings) = action.pairs().next().unwrap_or(("", action));
    let is = |name| is_same_name(kind, name);
    let key_or = |default| settings.get("descriptor_key").text().or(Some(default));
    let with_written_value = [
        ("generic_key", "generic_key"),
        ("header_value_match", "header_match"),
        ("query_parameter_value_match", "query_match"),
        ("remote_address_match", "remote_address_match"),
    ];
    let with_fixed_key = ["source_cluster", "remote_address", "masked_remote_address"];

    if let Some((_, key)) = with_written_value.into_iter().find(|(name, _)| is(name)) {
        required(key_or(key), constant(settings.get("descriptor_value")))
    } else if let Some(key) = with_fixed_key.into_iter().find(|name| is(name)) {
        required(Some(key), None)
    } else if is("destination_cluster") {
        required(Some("destination_cluster"), context.destination)
    } else if is("query_parameters") {
        PredictedEntry {
            is_optional: is_skipped_if_absent(settings),
            ..required(key_or("query_param"), None)
        }
    } else if is("request_headers") || is("metadata") || is("dynamic_metadata") {
        read_from_request(settings)
    } else if is("extension") {
        predict_extension(settings, findings)
    } else {
        unknown(action, kind, findings)
    }
}

fn predict_extension(extension: Field<'_>, findings: &mut Findings) -> PredictedEntry {
    let (type_name, settings) = extension.get("typed_config").unpack();
    match type_name {
        "envoy.extensions.rate_limit_descriptors.expr.v3.Descriptor" => PredictedEntry {
            is_optional: settings.get("skip_if_error").is_true(),
            ..read_from_request(settings)
        },
        "envoy.extensions.rate_limit_descriptors.jwt_claim.v3.Descriptor" => read_from_request(settings),
        // A matcher's input. The extension's name is the key, and an empty value leaves the entry out.
        input if input.starts_with("envoy.") && input.ends_with("Input") => {
            PredictedEntry { is_optional: true, ..required(extension.get("name").text(), None) }
        }
        other => unknown(extension, other, findings),
    }
}

fn read_from_request(settings: Field<'_>) -> PredictedEntry {
    let entry = required(settings.get("descriptor_key").text(), None);
    let is_raw_path = settings.get("header_name").text() == Some(":path");
    PredictedEntry { is_optional: is_skipped_if_absent(settings), is_raw_path, ..entry }
}

fn is_skipped_if_absent(settings: Field<'_>) -> bool {
    settings.get("skip_if_absent").is_true() && settings.get("default_value").text().is_none()
}

fn unknown(at: Field<'_>, kind: &str, findings: &mut Findings) -> PredictedEntry {
    findings.note(
        at,
        format!("the action {kind:?} was not followed; it is taken to make one entry, with any key"),
    );
    required(None, None)
}

fn required(key: Option<&str>, value: Option<&str>) -> PredictedEntry {
    let entry = PossibleEntry { key: key.map(str::to_owned), value: value.map(str::to_owned) };
    PredictedEntry { entry, is_optional: false, is_raw_path: false }
}

/// The text, unless it has a command such as `%REQ(x-user)%`, which Envoy may replace.
fn constant(value: Field<'_>) -> Option<&str> {
    value.text().filter(|text| text.matches('%').count() < 2)
}

/// Weir takes a ticket on its caller's word, as it takes a refund.
fn takes_ticket_from_client(action: Field<'_>) -> bool {
    action.pairs().next().is_some_and(|(kind, settings)| {
        let is_of_request = ["request_headers", "query_parameters"].iter().any(|it| is_same_name(kind, it))
            || settings.get("descriptor_value").text().is_some_and(|text| text.contains("%REQ"));
        is_of_request && settings.get("descriptor_key").text() == Some(TICKET_KEY)
    })
}

fn ticket_source(action: Field<'_>) -> Option<MetadataKey> {
    let (_, settings) = action.pairs().next()?;
    let source = settings.get("metadata_key");
    (settings.get("descriptor_key").text() == Some(TICKET_KEY) && source.is_set()).then(|| MetadataKey {
        namespace: source.get("key").text().unwrap_or_default().to_owned(),
        path: source
            .get("path")
            .items()
            .filter_map(|step| Some(step.get("key").text()?.to_owned()))
            .collect(),
    })
}
