//! A document as a tree that remembers lines and keeps scalars as they were typed.

use std::borrow::Cow;

use serde_json::{Number, Value as Json};

#[derive(Debug)]
pub enum Node<'a> {
    Null,
    /// `plain` is false if the scalar was quoted.
    Scalar {
        text: Cow<'a, str>,
        plain: bool,
    },
    List(Vec<Node<'a>>),
    /// The pairs in the order written, repeated keys and `<<` included.
    Map(Vec<Pair<'a>>),
}

#[derive(Debug)]
pub struct Pair<'a> {
    pub key: Cow<'a, str>,
    pub line: Option<usize>,
    pub value: Node<'a>,
}

pub const MERGE_KEY: &str = "<<";

impl<'a> Node<'a> {
    pub fn plain(value: impl ToString) -> Self {
        Self::Scalar { text: value.to_string().into(), plain: true }
    }

    pub fn from_json(json: &'a Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(_) | Json::Number(_) => Self::plain(json),
            Json::String(text) => Self::Scalar { text: text.into(), plain: false },
            Json::Array(items) => Self::List(items.iter().map(Self::from_json).collect()),
            Json::Object(object) => Self::Map(
                object
                    .iter()
                    .map(|(key, value)| Pair { key: key.into(), line: None, value: Self::from_json(value) })
                    .collect(),
            ),
        }
    }

    pub fn to_json(&self) -> Json {
        match self {
            Self::Null => Json::Null,
            Self::Scalar { text, plain: false } => text.as_ref().into(),
            Self::Scalar { text, plain: true } => boolean(text)
                .map(Json::Bool)
                .or_else(|| integer(text).and_then(|number| i64::try_from(number).ok()).map(Json::from))
                .or_else(|| {
                    text.parse().ok().or_else(|| Number::from_f64(text.parse().ok()?)).map(Json::Number)
                })
                .unwrap_or_else(|| text.as_ref().into()),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Map(_) => {
                let pairs = self.layers().into_iter().rev().flatten();
                let own = pairs.filter(|pair| pair.key != MERGE_KEY);
                Json::Object(own.map(|pair| (pair.key.to_string(), pair.value.to_json())).collect())
            }
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn pairs(&self) -> &[Pair<'a>] {
        match self {
            Self::Map(pairs) => pairs,
            _ => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.pairs().iter().find(|pair| pair.key == key).map(|pair| &pair.value)
    }

    /// A list's items, or the node itself as the only one.
    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            single => std::slice::from_ref(single),
        }
    }

    /// A mapping's own pairs, then those of each mapping that it merges. The earliest layer wins.
    pub fn layers(&self) -> Vec<&[Pair<'a>]> {
        let merges = self.pairs().iter().filter(|pair| pair.key == MERGE_KEY);
        let merged = merges.flat_map(|pair| pair.value.items()).flat_map(Self::layers);
        std::iter::once(self.pairs()).chain(merged).collect()
    }
}

/// YAML 1.1's booleans, which envoyproxy/ratelimit reads.
pub fn boolean(text: &str) -> Option<bool> {
    let among = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    (among(["true", "yes", "y", "on"]).then_some(true))
        .or(among(["false", "no", "n", "off"]).then_some(false))
}

/// YAML 1.1's integers: `_` separates digits, and a leading zero means octal.
pub fn integer(text: &str) -> Option<i128> {
    let (sign, unsigned) = match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    if !unsigned.starts_with(|first: char| first.is_ascii_digit()) || unsigned.contains(['+', '-']) {
        return None;
    }
    let digits = unsigned.replace('_', "");
    let prefixed = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)].into_iter().find_map(|(prefix, radix)| {
        Some((digits.strip_prefix(prefix).filter(|rest| !rest.is_empty())?, radix))
    });
    let (digits, radix) = prefixed.unwrap_or((&digits, 10));
    i128::from_str_radix(digits, radix).ok().map(|number| sign * number)
}
