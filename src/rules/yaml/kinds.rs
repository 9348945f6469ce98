//! What a key's value can be. Each kind reads a value, and describes it in JSON Schema.

use std::marker::PhantomData;
use std::ops::RangeInclusive;

use serde_json::{Number, Value as Json, json};

use super::fields::{Fields, shown};
use super::node::{self, Node};
use super::section::{Key, Section};
use crate::algorithm::{Algorithm, Micros};
use crate::rules::problem::{Origin, Report};
use crate::rules::words::Word;

/// A mapping as it was written. `section!` implements this.
pub trait Spec: Sized {
    const SECTION: &'static Section;

    fn read(fields: Fields<'_, '_>) -> Self;

    /// The keys that have a value.
    fn given(&self) -> impl Iterator<Item = &'static Key> + Clone;

    fn origin(&self) -> &Origin;

    /// Reports what the table says is missing or does not go together, where `algorithm` is that of a limit. A spec
    /// with a key that could not be read is left alone, since more errors might only follow from that one.
    fn check_keys(&self, algorithm: Option<Algorithm>, report: &mut Report) {
        let (origin, given) = (self.origin(), self.given());
        if origin.damaged {
            return;
        }
        let has = |name: &str| given.clone().any(|key| key.name == name);
        let applies =
            |key: &Key| key.algorithms.is_empty() || algorithm.is_some_and(|it| key.algorithms.contains(&it));
        for key @ Key { name, excludes: (excluded, cause), .. } in given.clone() {
            let error = if let Some(algorithm) = algorithm.filter(|_| !applies(key)) {
                let fix = match key.algorithms {
                    [only] => format!(", or set `algorithm: {only}`"),
                    [one, other] => format!(", or set `algorithm` to {one} or {other}"),
                    _ => String::new(),
                };
                format!("`{name}` means nothing for {algorithm}; remove it{fix}")
            } else if let Some((other, fix)) = key.needs.filter(|(other, _)| !has(other)) {
                format!("`{name}` needs `{other}`; {fix}")
            } else if let Some(other) = excluded.iter().find(|other| has(other)) {
                format!("`{name}` cannot stand beside `{other}`: {cause}")
            } else {
                continue;
            };
            report.error(origin, name, error);
        }
        // With the keys of another algorithm, it is not known which are missing.
        for key in Self::SECTION.keys {
            if let Some(error) =
                key.if_missing.filter(|_| applies(key) && !has(key.name) && given.clone().all(applies))
            {
                report.error(origin, key.name, error);
            }
        }
    }
}

/// A field of a spec, which has an empty value while its key is absent.
pub trait Given {
    fn is_given(&self) -> bool;
}

impl<T> Given for Option<T> {
    fn is_given(&self) -> bool {
        self.is_some()
    }
}

impl<T> Given for Vec<T> {
    fn is_given(&self) -> bool {
        !self.is_empty()
    }
}

impl Given for bool {
    fn is_given(&self) -> bool {
        *self
    }
}

pub trait Kind<T> {
    fn read(&self, fields: &mut Fields<'_, '_>, key: &'static str) -> T;

    fn schema(&self) -> Json;
}

/// Any scalar, as it was typed.
pub struct Text;

impl Kind<Option<String>> for Text {
    fn read(&self, fields: &mut Fields<'_, '_>, key: &str) -> Option<String> {
        fields.parsed(key, |text| Ok(text.to_owned()))
    }

    fn schema(&self) -> Json {
        json!({ "type": ["string", "number", "boolean", "null"] })
    }
}

/// A list of texts, or just one. The field is the advice for anything else.
pub struct Texts(pub &'static str);

impl Kind<Option<Vec<String>>> for Texts {
    fn read(&self, fields: &mut Fields<'_, '_>, key: &str) -> Option<Vec<String>> {
        let texts: Option<_> =
            fields.node(key)?.items().iter().map(|item| item.text().map(str::to_owned)).collect();
        if texts.is_none() {
            fields.reject(key, format!("`{key}` takes {}", self.0));
        }
        texts
    }

    fn schema(&self) -> Json {
        json!({ "type": ["array", "string"], "items": Text.schema(), "minItems": 1 })
    }
}

pub struct Flag;

impl Kind<bool> for Flag {
    fn read(&self, fields: &mut Fields<'_, '_>, key: &str) -> bool {
        let parse = |text: &str| node::boolean(text.trim()).ok_or_else(|| "use true or false".to_owned());
        fields.parsed(key, parse).unwrap_or(false)
    }

    fn schema(&self) -> Json {
        json!({ "type": "boolean" })
    }
}

/// A whole number. One out of range is reported and read as the nearest, so that its neighbours are still checked.
pub struct Whole(pub RangeInclusive<u64>);

impl Kind<Option<u64>> for Whole {
    fn read(&self, fields: &mut Fields<'_, '_>, key: &str) -> Option<u64> {
        let text = fields.node(key)?.text().map(str::trim);
        if text == Some("") {
            fields.reject(key, format!("`{key}` is empty; give a whole number"));
        }
        let number = fields.parsed(key, |text| whole_number(key, text.trim()))?;
        if number > 7 && text.is_some_and(|text| text.starts_with('0') && !text.contains(char::is_alphabetic))
        {
            let message =
                format!("`{key}` has a leading zero, so it is octal and means {number}; remove the zero");
            fields.report.warn(&fields.origin, key, message);
        }
        let (least, most) = (*self.0.start(), *self.0.end());
        if !self.0.contains(&number) {
            fields.report.error(
                &fields.origin,
                key,
                format!("`{key}` is out of range; use {least} to {most}"),
            );
        }
        Some(number.clamp(least, most))
    }

    fn schema(&self) -> Json {
        json!({ "type": "integer", "minimum": self.0.start(), "maximum": self.0.end() })
    }
}

pub fn whole_number(key: &str, text: &str) -> Result<u64, String> {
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

/// A number in this range, with the advice for any other value.
pub struct Decimal(pub RangeInclusive<f64>, pub &'static str);

impl Kind<Option<Number>> for Decimal {
    fn read(&self, fields: &mut Fields<'_, '_>, key: &str) -> Option<Number> {
        let parse = |text: &str| Number::from_f64(text.trim().parse().ok().filter(|it| self.0.contains(it))?);
        fields.parsed(key, |text| parse(text).ok_or_else(|| self.1.to_owned()))
    }

    fn schema(&self) -> Json {
        json!({ "type": "number", "minimum": self.0.start(), "maximum": self.0.end() })
    }
}

/// A duration in this range, with the range in words.
pub struct Span(pub RangeInclusive<Micros>, pub &'static str);

impl Kind<Option<Micros>> for Span {
    fn read(&self, fields: &mut Fields<'_, '_>, key: &str) -> Option<Micros> {
        let duration = crate::clock::micros(fields.parsed(key, |text| crate::duration::parse(text.trim()))?);
        if !self.0.contains(&duration) {
            fields.reject(key, format!("`{key}` is out of range; use {}", self.1));
        }
        Some(duration)
    }

    fn schema(&self) -> Json {
        json!({ "type": ["string", "integer"], "pattern": "^(0|([0-9.]+(ns|us|µs|ms|s|m|h|d))+)$", "maximum": 0 })
    }
}

/// One of the words of `W`.
pub struct Choice<W>(PhantomData<W>);

impl<W> Choice<W> {
    pub const OF: Self = Self(PhantomData);
}

impl<W: Word> Kind<Option<W>> for Choice<W> {
    fn read(&self, fields: &mut Fields<'_, '_>, key: &str) -> Option<W> {
        fields.parsed(key, W::from_word)
    }

    fn schema(&self) -> Json {
        json!({ "enum": Vec::from_iter(W::CHOICES.iter().map(|choice| choice.word())) })
    }
}

/// A mapping.
pub struct Nested<S>(PhantomData<S>);

impl<S> Nested<S> {
    pub const OF: Self = Self(PhantomData);
}

impl<S: Spec> Kind<Option<Box<S>>> for Nested<S> {
    fn read(&self, fields: &mut Fields<'_, '_>, key: &'static str) -> Option<Box<S>> {
        let node = fields.node(key)?;
        Some(Box::new(S::read(fields.child(key, None, node, S::SECTION))))
    }

    fn schema(&self) -> Json {
        S::SECTION.schema()
    }
}

/// A list of mappings, whose schema is the file's definition of this name.
pub struct List<S>(&'static str, PhantomData<S>);

impl<S> List<S> {
    pub const fn of(definition: &'static str) -> Self {
        Self(definition, PhantomData)
    }
}

impl<S: Spec> Kind<Vec<S>> for List<S> {
    fn read(&self, fields: &mut Fields<'_, '_>, key: &'static str) -> Vec<S> {
        let Some(node) = fields.node(key) else { return Vec::new() };
        let Node::List(items) = node else {
            fields.reject(
                key,
                format!("`{key}` must be a list, but is {}; start each item with `- `", shown(node)),
            );
            return Vec::new();
        };
        items
            .iter()
            .enumerate()
            .map(|(index, item)| S::read(fields.child(key, Some(index), item, S::SECTION)))
            .collect()
    }

    fn schema(&self) -> Json {
        json!({ "type": ["array", "null"], "items": { "$ref": format!("#/definitions/{}", self.0) } })
    }
}

/// A scalar with a parser of its own, whose error is the fix, and its schema.
pub struct Parsed<T>(pub fn(&str) -> Result<T, String>, pub fn() -> Json);

impl<T> Kind<Option<T>> for Parsed<T> {
    fn read(&self, fields: &mut Fields<'_, '_>, key: &str) -> Option<T> {
        fields.parsed(key, self.0)
    }

    fn schema(&self) -> Json {
        self.1()
    }
}

/// Any other value, with its reader and its schema.
pub struct Custom<T>(pub fn(&mut Fields<'_, '_>, &'static str) -> T, pub fn() -> Json);

impl<T> Kind<T> for Custom<T> {
    fn read(&self, fields: &mut Fields<'_, '_>, key: &'static str) -> T {
        self.0(fields, key)
    }

    fn schema(&self) -> Json {
        self.1()
    }
}
