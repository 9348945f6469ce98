//! What the commands for overrides, assignments, boosts and blocks share: naming a value, the calls, and each kind
//! in words.

use std::path::Path;

use http::Method;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::client::{Rejected, encode};
use super::session::{Session, with_query};
use super::text::{Cell, and_more, joined, labelled, row, table};
use crate::admin::import::{Imported, MAX_IMPORT_BYTES, PlannedChange, too_large};
use crate::admin::input::{OnlyDomain, PageSize};
use crate::admin::kinds::Resource;
use crate::admin::kinds::assignments::AssignmentFields;
use crate::admin::kinds::blocks::BlockFields;
use crate::admin::kinds::boosts::BoostFields;
use crate::admin::kinds::lists::ListFields;
use crate::admin::kinds::overrides::OverrideFields;
use crate::admin::kinds::shadows::ShadowFields;
use crate::admin::subject::ByClient;
use crate::admin::values::{ListQuery, Page, View};
use crate::failure::Failure;
use crate::input;
use crate::overrides::{
    Assignment, Block, Boost, Exemption, Kind, Override, RangeList, Shadow, Treatment, json_text,
};
use crate::rules::counted;

#[derive(clap::Args)]
pub struct ClientName {
    /// A value of the domain's client_key
    client: String,
    /// Needed only if several domains have a client_key
    #[arg(long, short)]
    domain: Option<String>,
}

#[derive(clap::Args)]
pub struct Subject {
    /// A value of the domain's client_key
    #[arg(required_unless_present = "descriptor")]
    client: Option<String>,
    /// Any descriptor, in place of a client: key=value,key=value
    #[arg(long, conflicts_with = "client", requires = "domain")]
    descriptor: Option<String>,
    /// For a client, needed only if several domains have a client_key
    #[arg(long, short)]
    domain: Option<String>,
}

impl ClientName {
    pub fn path(self, collection: &str) -> String {
        self.path_to(collection, "")
    }

    /// The path of something below the client's.
    pub fn path_to(self, collection: &str, rest: &str) -> String {
        with_query(
            &format!("/v1/{collection}/{}{rest}", encode(&self.client)),
            &ByClient { domain: self.domain },
        )
    }
}

impl Subject {
    pub fn path(self, collection: &str) -> String {
        match (self.descriptor, self.domain) {
            (Some(descriptor), Some(domain)) => {
                format!("/v1/domains/{}/{collection}/{}", encode(&domain), encode(&descriptor))
            }
            (_, domain) => ClientName { client: self.client.unwrap_or_default(), domain }.path(collection),
        }
    }
}

impl From<OnlyDomain> for ListQuery {
    fn from(OnlyDomain { domain }: OnlyDomain) -> Self {
        Self { domain, ..Self::default() }
    }
}

/// A kind of value as the commands show it.
pub trait InWords: Resource {
    /// A table of the values ends after this many.
    const MAX_ROWS: usize = usize::MAX;

    fn in_words(fields: &Self::Fields) -> String;

    fn table(values: &[View<Self::Fields>]) -> String;
}

impl Session {
    pub fn get_value<K: InWords>(&self, path: &str) -> Result<String, Failure> {
        self.get(path, named::<K>)
    }

    pub fn put_value<K: InWords>(&self, path: &str, fields: K::Fields) -> Result<String, Failure> {
        self.change(Method::PUT, path, json_text(&fields).into(), named::<K>)
    }

    /// As JSON, all pages are joined into one.
    pub fn list<K: InWords>(&self, query: ListQuery) -> Result<String, Failure> {
        let path = with_query(&format!("/v1/{}", K::PATH), &ListQuery { limit: PageSize::MAX, ..query });
        let (mut values, mut has_more) = (Vec::new(), false);
        self.pages(&path, |Page::<K> { list, next }| {
            values.extend(list.into_values().flatten());
            has_more = next.is_some();
            next.filter(|_| self.as_json || values.len() < K::MAX_ROWS)
        })?;
        if self.as_json {
            return Ok(format!("{{\"{}\":{}}}\n", K::PLURAL, json_text(&values)));
        }
        values.iter_mut().for_each(|view| K::from_listed(&mut view.fields));
        let more = format!("These are the first {}; narrow the list, or use --json for all.", values.len());
        Ok(joined([Some(K::table(&values)), has_more.then_some(more)], "\n") + "\n")
    }

    /// Sends a file, or standard input for `-`, to a route that imports.
    pub fn import(&self, path: &str, file: &Path) -> Result<String, Failure> {
        let bytes = input::read(file, MAX_IMPORT_BYTES)
            .map_err(|error| format!("cannot read {}: {error}", input::name(file)))?;
        if bytes.len() > MAX_IMPORT_BYTES {
            return Err(Rejected(format!("{} is too large: {}", input::name(file), too_large())).into());
        }
        self.change(Method::POST, path, bytes, imported)
    }
}

pub fn named<K: InWords>(view: &View<K::Fields>) -> String {
    format!("{}: {}", view.place.name().cell(), K::in_words(&view.fields))
}

/// An old or a new value of the audit log or of a dry run, whatever its kind.
pub fn in_words(kind: &str, value: &Value) -> String {
    fn read<K: InWords>(value: &Value) -> Option<String> {
        K::Fields::deserialize(value).ok().map(|fields| K::in_words(&fields))
    }
    let words = match kind {
        _ if value.is_null() => Some("none".to_owned()),
        _ if !value.is_object() => Some(value.cell()),
        Override::NAME => read::<Override>(value),
        Assignment::NAME => read::<Assignment>(value),
        Boost::NAME => read::<Boost>(value),
        Block::NAME => read::<Block>(value),
        Shadow::NAME => read::<Shadow>(value),
        Exemption::NAME => read::<Exemption>(value),
        RangeList::NAME => read::<RangeList>(value),
        _ => Imported::deserialize(value).ok().as_ref().map(imported),
    };
    words.unwrap_or_else(|| keys(value))
}

/// A value with its end and its reason, as far as it has them.
fn with_end(value: String, expires_at: &Option<Timestamp>, reason: &Option<String>) -> String {
    joined([Some(value), labelled("until ", expires_at), labelled("because: ", reason)], ", ")
}

impl InWords for Override {
    fn in_words(fields: &OverrideFields) -> String {
        with_end(override_limits(fields), &fields.expires_at, &None)
    }

    fn table(values: &[View<OverrideFields>]) -> String {
        let rows = values.iter().map(|View { place, fields }| {
            row![place.domain, place.descriptor, override_limits(fields), fields.expires_at]
        });
        table(["DOMAIN", "DESCRIPTOR", "LIMIT", "UNTIL"], rows, "There are no overrides.")
    }
}

fn override_limits(fields: &OverrideFields) -> String {
    let short = fields.rate.as_ref().zip(fields.capacity.as_ref());
    let short = short.map(|(rate, capacity)| format!("{rate} a second, capacity {capacity}"));
    let long =
        fields.rate_limit.iter().chain(fields.rate_limits.iter().filter_map(Value::as_array).flatten());
    let long = long.map(|limit| WrittenLimit::deserialize(limit).ok().map(WrittenLimit::in_words));
    let shadow = fields.shadow_mode.map(|shadow| format!(", shadow_mode {shadow}"));
    let alone = (fields.replace_all == Some(true)).then(|| ", and no other limit".to_owned());
    let beneath = fields.beneath.as_deref().map(|it| format!(", on top of {}", override_limits(it)));
    joined([short].into_iter().chain(long), "; ") + &joined([alone, shadow, beneath], "")
}

/// A `rate_limit` as its operator wrote it, where a number may be text.
#[derive(Deserialize)]
struct WrittenLimit {
    requests_per_unit: Option<Value>,
    unit: Option<String>,
    unit_multiplier: Option<Value>,
    max_in_flight: Option<Value>,
    algorithm: Option<String>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl WrittenLimit {
    /// Such as `7 per day (fixed_window, name daily)`.
    fn in_words(self) -> String {
        let (rate, unit) = (self.requests_per_unit.cell(), self.unit.cell().to_lowercase());
        let amount = match (self.max_in_flight, self.unit_multiplier.map(|units| units.cell())) {
            (Some(most), _) => format!("{} in flight", most.cell()),
            _ if unit.is_empty() => return "unlimited".to_owned(),
            (None, Some(units)) if units != "1" => format!("{rate} per {units} {unit}s"),
            (None, _) => format!("{rate} per {unit}"),
        };
        let others = Some(keys(&self.others.into())).filter(|text| !text.is_empty());
        format!("{amount} ({})", joined([labelled("", &self.algorithm), others], ", "))
    }
}

/// Each key of an object with its value, such as `monthly unlimited, steady (burst 20)`.
fn keys(object: &Value) -> String {
    let pairs = object.as_object().into_iter().flatten().map(|(key, value)| match value {
        Value::Null => None,
        Value::Object(_) => Some(format!("{} ({})", key.cell(), keys(value))),
        value => Some(format!("{} {}", key.cell(), value.cell())),
    });
    joined(pairs, ", ")
}

impl InWords for Assignment {
    /// There can be millions of clients, and nobody reads a table of them all.
    const MAX_ROWS: usize = 10_000;

    fn in_words(fields: &AssignmentFields) -> String {
        let day = fields.billing_day.map(|day| format!("billing day {day}"));
        let words = joined([labelled("plan ", &plan(fields)), day], ", ");
        if words.is_empty() { "no assignment".to_owned() } else { words }
    }

    fn table(values: &[View<AssignmentFields>]) -> String {
        let rows = values.iter().map(|View { place, fields }| {
            let day = fields.billing_day.map(|day| day.to_string());
            row![place.domain, place.client, plan(fields), day]
        });
        table(["DOMAIN", "CLIENT", "PLAN", "BILLING DAY"], rows, "There are no assignments.")
    }
}

fn plan(fields: &AssignmentFields) -> Option<String> {
    fields.plan.clone().map(|plan| plan + if fields.unknown_plan { " (not in the rules)" } else { "" })
}

impl InWords for Boost {
    fn in_words(fields: &BoostFields) -> String {
        with_end(keys(&fields.limits), &fields.expires_at, &fields.reason)
    }

    fn table(values: &[View<BoostFields>]) -> String {
        let rows = values.iter().map(|View { place, fields }| {
            row![place.domain, place.client, keys(&fields.limits), fields.expires_at, fields.reason]
        });
        table(["DOMAIN", "CLIENT", "AMOUNTS", "UNTIL", "REASON"], rows, "There are no boosts.")
    }
}

impl InWords for Block {
    fn in_words(fields: &BlockFields) -> String {
        with_end("blocked".to_owned(), &fields.expires_at, &fields.reason)
    }

    fn table(values: &[View<BlockFields>]) -> String {
        descriptors_table(values, "There are no blocks.")
    }
}

impl InWords for Exemption {
    fn in_words(fields: &BlockFields) -> String {
        with_end("exempt".to_owned(), &fields.expires_at, &fields.reason)
    }

    fn table(values: &[View<BlockFields>]) -> String {
        descriptors_table(values, "There are no exemptions.")
    }
}

fn descriptors_table(values: &[View<BlockFields>], if_empty: &str) -> String {
    let rows = values
        .iter()
        .map(|View { place, fields }| row![place.domain, place.descriptor, fields.expires_at, fields.reason]);
    table(["DOMAIN", "DESCRIPTOR", "UNTIL", "REASON"], rows, if_empty)
}

impl InWords for RangeList {
    fn in_words(fields: &ListFields) -> String {
        let effect = if fields.effect == Some(Treatment::Block) { "blocked" } else { "exempt" };
        let ranges = counted(fields.count.unwrap_or_default(), "range");
        with_end(format!("{ranges} of {}, {effect}", fields.key.cell()), &fields.expires_at, &fields.reason)
    }

    fn table(values: &[View<ListFields>]) -> String {
        let rows = values
            .iter()
            .map(|View { place, fields }| row![place.domain, place.list, Self::in_words(fields)]);
        table(["DOMAIN", "LIST", "HAS"], rows, "There are no lists.")
    }
}

impl InWords for Shadow {
    fn in_words(fields: &ShadowFields) -> String {
        with_end("refuses nobody".to_owned(), &fields.expires_at, &fields.reason)
    }

    fn table(values: &[View<ShadowFields>]) -> String {
        let rows = values
            .iter()
            .map(|View { place, fields }| row![place.domain, place.limit, fields.expires_at, fields.reason]);
        table(["DOMAIN", "LIMIT", "UNTIL", "REASON"], rows, "There are no shadows.")
    }
}

/// The answer to an import. That of a dry run also lists the first changes.
fn imported(Imported { imported, deleted, changed, changes, skipped, .. }: &Imported) -> String {
    let skipped = skipped.filter(|rows| *rows > 0);
    let skipped = skipped.map(|rows| format!(" Skipped {rows}.")).unwrap_or_default();
    let Some(changes) = changes else {
        return format!("Imported {imported} and deleted {deleted}; {changed} changed.{skipped}");
    };
    let rows = changes.iter().map(|PlannedChange { kind, place, old, new }| {
        let [old, new] = [old, new].map(|value| in_words(kind, value));
        row![kind, place.domain, place.name(), old, new]
    });
    let lines = [
        (!changes.is_empty()).then(|| table(["KIND", "DOMAIN", "NAME", "NOW", "AFTERWARDS"], rows, "")),
        and_more(*changed, changes.len()),
        Some(format!(
            "A dry run: it would import {imported} and delete {deleted}; {changed} would change.{skipped}"
        )),
    ];
    joined(lines, "\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_override_is_in_words_and_no_json() {
        let shown = json!({ "expires_at": "2030-01-01T00:00:00.25Z", "rate_limits": [
            { "algorithm": "token_bucket", "unit": "SECOND", "unit_multiplier": 30, "requests_per_unit": 7, "burst": 9 },
            { "algorithm": "concurrency", "max_in_flight": 2, "holder_key": "id\u{1b}" },
        ] });
        assert_eq!(
            in_words("override", &shown),
            "7 per 30 seconds (token_bucket, burst 9); 2 in flight (concurrency, holder_key id\\u001b), \
             until 2030-01-01T00:00:00Z"
        );
        assert_eq!(in_words("override", &json!({ "rate_limit": { "unlimited": true } })), "unlimited");
    }
}
