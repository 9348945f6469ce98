//! One line as it was read, so that a person can see whether the log was understood.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::record::{LoggedRequest, USUAL_FIELDS};
use crate::limiter::Request;
use crate::rules::descriptor;

const MAX_VALUE_CHARS: usize = 100;

#[derive(Serialize)]
pub struct Sample {
    pub format: &'static str,
    /// The file and the line.
    first: String,
    parts: Vec<Part>,
    descriptors: Vec<String>,
}

#[derive(Serialize)]
struct Part {
    name: &'static str,
    field: String,
    value: String,
}

impl Sample {
    pub(super) fn new(first: String, logged: &LoggedRequest<'_>, request: &Request) -> Self {
        let part = |name| {
            let (field, text) = logged.part(name)?;
            let value = match name {
                "time" => {
                    jiff::Timestamp::from_microsecond(logged.time()?.try_into().ok()?).ok()?.to_string()
                }
                "duration" => format!("{:?}", Duration::from_micros(logged.duration()?)),
                _ => shown(text),
            };
            Some(Part { name, field: field.to_owned(), value })
        };
        let descriptors = request.descriptors.iter();
        Self {
            format: logged.record.writer.format(),
            first,
            parts: USUAL_FIELDS.iter().filter_map(|(name, _)| part(name)).collect(),
            descriptors: descriptors
                .map(|it| shown_whole(&descriptor::write(&descriptor::masked(&it.entries))))
                .collect(),
        }
    }
}

/// A field's text for a terminal. A query is left out, since it may have a credential.
pub(super) fn shown(text: &[u8]) -> String {
    shown_whole(String::from_utf8_lossy(text).split('?').next().unwrap_or_default())
}

fn shown_whole(text: &str) -> String {
    let cut = text.char_indices().nth(MAX_VALUE_CHARS).map(|(end, _)| format!("{}…", &text[..end]));
    descriptor::visible(cut.as_deref().unwrap_or(text))
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} was read as {}:", self.first, self.format)?;
        for Part { name, field, value } in &self.parts {
            writeln!(f, "  {name:<9}{value}, from {field}")?;
        }
        let descriptors =
            if self.descriptors.is_empty() { "nothing".to_owned() } else { self.descriptors.join("  ") };
        writeln!(f, "  {:<9}{descriptors}", "sends")
    }
}
