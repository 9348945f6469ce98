//! Typed access to variables, in the spellings of envoyproxy/ratelimit. It collects every bad one, so
//! that all are reported together.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::tls::Identity;

#[derive(Default)]
pub struct Reader {
    variables: BTreeMap<String, String>,
    /// Every name that was asked for. Areas ask for all of theirs, whether they apply or not.
    pub known: BTreeSet<String>,
    /// Messages about bad variables. Any one of them stops the start.
    pub errors: Vec<String>,
    /// Messages that are logged once, as warnings.
    pub notes: Vec<String>,
}

impl Reader {
    pub fn new<K: Into<String>, V: Into<String>>(variables: impl IntoIterator<Item = (K, V)>) -> Self {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { variables, ..Self::default() }
    }

    pub fn from_environment() -> Self {
        Self::new(
            std::env::vars_os().map(|(name, value)| {
                (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())
            }),
        )
    }

    /// Sets a variable from a command's flag, which overrides the environment.
    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.variables.insert(name.to_owned(), value.into());
    }

    /// An empty variable counts as unset.
    pub fn text(&mut self, name: &str) -> Option<String> {
        self.known.insert(name.to_owned());
        self.variables.get(name).filter(|value| !value.is_empty()).cloned()
    }

    /// Whether a variable has a value. Unlike `text`, this does not make its name known.
    pub fn is_set(&self, name: &str) -> bool {
        self.variables.get(name).is_some_and(|value| !value.is_empty())
    }

    pub fn text_or(&mut self, name: &str, default: &str) -> String {
        self.text(name).unwrap_or_else(|| default.to_owned())
    }

    /// Parses a variable, and records the error if that fails. The error repeats the value, so this is not
    /// for secrets.
    pub fn parsed<T>(&mut self, name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let value = self.text(name)?;
        parse(value.trim()).map_err(|cause| self.errors.push(format!("{name}={value:?}: {cause}"))).ok()
    }

    pub fn optional_flag(&mut self, name: &str) -> Option<bool> {
        self.parsed(name, |value| match value.to_ascii_lowercase().as_str() {
            "1" | "t" | "true" => Ok(true),
            "0" | "f" | "false" => Ok(false),
            _ => Err("expected true or false".to_owned()),
        })
    }

    pub fn flag(&mut self, name: &str, default: bool) -> bool {
        self.optional_flag(name).unwrap_or(default)
    }

    pub fn number<T: FromStr + PartialOrd + Display>(
        &mut self,
        name: &str,
        range: RangeInclusive<T>,
    ) -> Option<T> {
        self.parsed(name, |value| {
            let number = value.parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| format!("expected a number from {} to {}", range.start(), range.end()))
        })
    }

    pub fn duration(&mut self, name: &str, default: Duration) -> Duration {
        self.parsed(name, crate::duration::parse).unwrap_or(default)
    }

    pub fn duration_above_zero(&mut self, name: &str, default: Duration) -> Duration {
        self.duration_from(name, Duration::from_nanos(1)).unwrap_or(default)
    }

    /// Reads a duration that must be at least `least`.
    pub fn duration_from(&mut self, name: &str, least: Duration) -> Option<Duration> {
        self.parsed(name, |text| match crate::duration::parse(text)? {
            duration if duration < least => Err(format!("expected at least {least:?}")),
            duration => Ok(duration),
        })
    }

    /// Reads the name or the address of a host, without the brackets of an IPv6 one.
    pub fn host(&mut self, name: &str, default: &str) -> String {
        self.text_or(name, default).trim_matches(['[', ']', ' ']).to_owned()
    }

    /// Reads the two variables that name a certificate and its key. One without the other is an error.
    pub fn identity(&mut self, certificate: &str, key: &str) -> Option<Identity> {
        let files = (self.text(certificate), self.text(key));
        if files.0.is_some() != files.1.is_some() {
            let (missing, set) = if files.1.is_none() { (key, certificate) } else { (certificate, key) };
            self.refuse(missing, format!("must name a PEM file when {set} is set"));
        }
        Some(Identity { certificate: files.0?.into(), key: files.1?.into() })
    }

    /// Reads headers such as `name:value,name:value`, where `between` is the colon. They may hold secrets, so the
    /// error does not repeat them.
    pub fn headers(&mut self, name: &str, between: char, decode: fn(&str) -> String) -> HeaderMap {
        let header = |item: &str| {
            let (name, value) = item.split_once(between)?;
            let mut value = HeaderValue::try_from(decode(value.trim())).ok()?;
            value.set_sensitive(true);
            Some((HeaderName::try_from(decode(name.trim())).ok()?, value))
        };
        let text = self.text_or(name, "");
        let headers: Option<_> = text.split(',').filter(|item| !item.trim().is_empty()).map(header).collect();
        headers.unwrap_or_else(|| {
            self.refuse(name, format!("expected name{between}value,name{between}value"));
            HeaderMap::new()
        })
    }

    /// Reads one of several words, in any case.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Option<T> {
        self.parsed(name, |value| {
            let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value));
            found.map(|(_, choice)| *choice).ok_or_else(|| {
                let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
                format!("expected one of {}", words.join(", "))
            })
        })
    }

    /// Turns the errors of `read` into notes. OpenTelemetry's specification asks for a warning and the
    /// default when one of its variables has a value that is not understood.
    pub fn leniently<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let earlier_errors = self.errors.len();
        let value = read(self);
        self.notes
            .extend(self.errors.drain(earlier_errors..).map(|error| format!("{error}; the default applies")));
        value
    }

    /// Accepts a variable of envoyproxy/ratelimit that has no meaning here.
    pub fn ignore(&mut self, name: &str, reason: &str) {
        if self.text(name).is_some() {
            self.notes.push(format!("{name} has no effect: {reason}"));
        }
    }

    pub fn refuse(&mut self, name: &str, cause: impl Display) {
        self.errors.push(format!("{name}: {cause}"));
    }
}
