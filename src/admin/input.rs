//! Reads queries and JSON bodies into their structs, and the values that many of them have. Each error names a field.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use http::Uri;
use jiff::Timestamp;
use serde::de::value::MapDeserializer;
use serde::de::{self, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use url::form_urlencoded;
use utoipa::openapi::{RefOr, Schema};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use crate::algorithm::{MAX_WINDOW, Micros};
use crate::clock::micros;
use crate::overrides::InvalidField;
use crate::rules::{Entry, descriptor};

const MAX_REASON_CHARACTERS: usize = 500;
const MAX_FIELDS: usize = 1000;

/// The error about a field or a parameter whose value is not valid. A name means the same on every route.
pub fn invalid(field: &str) -> InvalidField {
    let valid = match field {
        "after" => "the `next` of a page",
        "amount" => "a whole number, which only a correction of credits may have negative",
        "capacity" => "a whole number that is not negative",
        "at" => "like 2026-03-15 or 2026-03-15T12:00:00Z",
        "billing_day" => "a whole number from 1 to 31",
        "client" | "descriptor" | "domain" | "plan" => "text",
        "dry_run" | "force" | "replace" | "replace_all" | "shadow_mode" | "yes" => "true or false",
        "expires_at" => "a time such as \"2030-01-31T12:00:00Z\"",
        "expires_in" => "a number of seconds or a duration such as \"30m\", from 1ms to 3650d",
        "format" => "json or csv",
        "limit" => "from 1 to 1000",
        "period" => "current or previous",
        "rate" => "a number of requests a second",
        "reason" => "text of at most 500 characters",
        "scope" => "node or fleet",
        "since" | "until" => "a duration such as 15m, or a time such as 2030-01-31T12:00:00Z",
        _ => "of the type that /openapi.json gives it, with numbers of a sensible size",
    };
    InvalidField::new(field, format!("`{field}` must be {valid}"))
}

fn read<'a, T: Deserialize<'a>>(fields: impl Deserializer<'a>) -> Result<T, InvalidField> {
    serde_path_to_error::deserialize(fields).map_err(|error| invalid(&error.path().to_string()))
}

/// The parameters of a URL. Of a repeated one the last value counts, but `where` is a list and gets them all.
pub fn parameters(uri: &Uri) -> BTreeMap<String, String> {
    let mut all = BTreeMap::new();
    for (name, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned() {
        let earlier = all.remove(&name).filter(|_| name == "where");
        all.insert(name, earlier.map(|earlier: String| earlier + ",").unwrap_or_default() + &value);
    }
    all
}

/// A parameter that is not `known` is an error, since it is probably a typing mistake. The guard reads `reason`.
pub fn query<Q: DeserializeOwned>(uri: &Uri, known: &[String]) -> Result<Q, InvalidField> {
    let given = parameters(uri);
    if let Some(name) = given.keys().find(|name| *name != "reason" && !known.contains(name)) {
        return Err(InvalidField::new(name, format!("this route has no parameter `{name}`")));
    }
    let text = serde_urlencoded::to_string(given).unwrap_or_default();
    read(serde_urlencoded::Deserializer::new(form_urlencoded::parse(text.as_bytes())))
}

/// The fields that an object can have, and those that it must.
pub struct Form {
    known: Vec<String>,
    required: Vec<String>,
}

impl Form {
    /// The form of `T`, with some more fields that are required.
    pub fn of<T: PartialSchema>(more: &[&str]) -> Self {
        let mut known = Vec::from_iter(more.iter().map(ToString::to_string));
        let mut required = known.clone();
        if let RefOr::T(Schema::Object(object)) = T::schema() {
            let is_read_only =
                |field: &_| matches!(field, RefOr::T(Schema::Object(it)) if it.read_only.is_some());
            known.extend(
                object.properties.into_iter().filter(|(_, it)| !is_read_only(it)).map(|(name, _)| name),
            );
            required.extend(object.required);
        }
        Self { known, required }
    }

    pub fn parse<'a>(&self, bytes: &'a [u8]) -> Result<Object<'a>, InvalidField> {
        let mut object = Object::parse(bytes)?;
        if let Some(name) = object.0.keys().find(|name| !self.known.contains(name)) {
            let message = format!("`{name:.80}` is unknown; the fields are {}", self.known.join(", "));
            return Err(InvalidField::new(&format!("{name:.80}"), message));
        }
        object.0.retain(|_, value| value.get() != "null");
        match self.required.iter().find(|name| !object.0.contains_key(*name)) {
            Some(name) => Err(InvalidField::new(name, format!("`{name}` is missing"))),
            None => Ok(object),
        }
    }
}

/// A JSON object whose values are still text, since those of a backup are large.
pub struct Object<'a>(pub BTreeMap<String, &'a RawValue>);

impl<'a> Object<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, InvalidField> {
        let mut json = serde_json::Deserializer::from_slice(bytes);
        let fields = json.deserialize_map(Self(BTreeMap::new())).and_then(|all| json.end().map(|()| all));
        fields.map_err(|error| InvalidField::new("body", format!("expected a JSON object: {error}")))
    }

    /// Reads the fields that `T` has.
    pub fn read<T: Deserialize<'a>>(&self) -> Result<T, InvalidField> {
        read(MapDeserializer::new(self.0.iter().map(|(name, value)| (name.as_str(), *value))))
    }
}

impl<'a> Visitor<'a> for Object<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry()? {
            self.0.insert(name, value);
            if self.0.len() > MAX_FIELDS {
                return Err(de::Error::custom(format!("this one has more than {MAX_FIELDS} fields")));
            }
        }
        Ok(self)
    }
}

/// Passes on each item of a JSON list, up to the first error. A list of the items could take eight times the memory
/// of their text. The result is `None` if the value is not a list.
pub fn for_each_item<'a, E>(
    list: &'a RawValue,
    each: impl FnMut(&'a RawValue) -> Result<(), E>,
) -> Option<Result<(), E>> {
    struct Items<'e, F, E>(F, &'e mut Option<E>);

    impl<'a, E, F: FnMut(&'a RawValue) -> Result<(), E>> Visitor<'a> for Items<'_, F, E> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
            while self.1.is_none()
                && let Some(item) = items.next_element()?
            {
                *self.1 = self.0(item).err();
            }
            Ok(())
        }
    }

    let mut error = None;
    let read = list.deserialize_seq(Items(each, &mut error));
    error.map(Err).or(read.ok().map(Ok))
}

pub fn body<T: DeserializeOwned + PartialSchema>(bytes: &[u8]) -> Result<T, InvalidField> {
    Form::of::<T>(&[]).parse(bytes)?.read()
}

/// The query of a route that has no parameters.
#[derive(Deserialize, IntoParams)]
pub struct NoQuery {}

#[derive(Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[into_params(parameter_in = Query)]
pub struct OnlyDomain {
    /// Only those of this domain
    #[arg(long, short)]
    pub domain: Option<String>,
}

/// The most items in one answer.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[schema(minimum = 1, maximum = 1000, default = 100)]
pub struct PageSize(pub usize);

impl Default for PageSize {
    fn default() -> Self {
        Self(100)
    }
}

impl PageSize {
    pub const MAX: Self = Self(1000);

    pub fn get(self) -> Result<usize, InvalidField> {
        Some(self.0).filter(|size| (1..=Self::MAX.0).contains(size)).ok_or_else(|| invalid("limit"))
    }
}

/// Cuts `items` to a page of `size`. If there were more, the result is the cursor of the page's last.
pub fn end_page<T>(items: &mut Vec<T>, size: usize, cursor: impl Fn(&T) -> String) -> Option<String> {
    let has_more = items.len() > size;
    items.truncate(size);
    items.last().filter(|_| has_more).map(cursor)
}

pub fn entries(descriptor: &str) -> Result<Vec<Entry>, InvalidField> {
    descriptor::parse(descriptor).map_err(|cause| InvalidField::new("descriptor", cause))
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Reason {
    /// Why the change is made, for the audit log.
    #[param(max_length = 500)]
    pub reason: Option<String>,
}

/// The reason for a change: the field `reason` of a JSON body, or else the parameter of that name.
pub fn reason_of(uri: &Uri, body: &[u8]) -> Result<Option<String>, InvalidField> {
    let in_body = Object::parse(body).ok().map(|object| object.read::<Reason>()).transpose()?;
    reason(in_body.and_then(|it| it.reason).or_else(|| parameters(uri).remove("reason")))
}

/// A reason without the blanks around it.
pub fn reason(text: Option<String>) -> Result<Option<String>, InvalidField> {
    if text.as_ref().is_some_and(|text| text.chars().count() > MAX_REASON_CHARACTERS) {
        return Err(invalid("reason"));
    }
    Ok(text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
}

/// Seconds, or a duration such as `30m`. It cannot stand beside `expires_at`, and no reply has it.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Lifetime {
    Seconds(f64),
    Duration(String),
}

/// The end of a value, from its `expires_in` or its `expires_at`.
pub fn expiry(
    span: Option<Lifetime>,
    at: Option<Timestamp>,
    now: Micros,
) -> Result<Option<Micros>, InvalidField> {
    let span = match (span, at) {
        (None, at) => return Ok(at.map(since_1970)),
        (Some(_), Some(_)) => {
            return Err(InvalidField::new("expires_in", "give `expires_in` or `expires_at`, not both"));
        }
        (Some(Lifetime::Seconds(seconds)), None) => Duration::try_from_secs_f64(seconds).ok(),
        (Some(Lifetime::Duration(text)), None) => crate::duration::parse(&text).ok(),
    };
    let span = span.map(micros).filter(|span| (1_000..=MAX_WINDOW).contains(span));
    Ok(Some(now + span.ok_or_else(|| invalid("expires_in"))?))
}

/// Reads a time such as `2030-01-31T12:00:00Z`, or a duration such as `15m`, which means that long before `now`.
pub fn time(name: &str, text: Option<&str>, now: Micros) -> Result<Option<Micros>, InvalidField> {
    let Some(text) = text else { return Ok(None) };
    if let Ok(ago) = crate::duration::parse(text) {
        return Ok(Some(now.saturating_sub(micros(ago))));
    }
    // A `+` that was not percent-encoded arrives as a space.
    let instant = text.parse().or_else(|_| text.replace(' ', "+").parse());
    Ok(Some(since_1970(instant.map_err(|_| invalid(name))?)))
}

fn since_1970(instant: Timestamp) -> Micros {
    instant.as_microsecond().try_into().unwrap_or(0)
}
