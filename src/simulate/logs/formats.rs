//! Parses one line, in each format that a log can have.

use std::borrow::Cow;

use bytes::Bytes;
use memchr::memmem;
use serde_json::{Map, Value};

use super::record::Record;
use super::summary::Skip;
use crate::algorithm::Micros;
use crate::limiter::{Descriptor, Request};
use crate::rules::descriptor;
use crate::simulate::arrivals::TimeReader;

/// Envoy's default format, and Istio's, which has more fields after the flags and at the end:
///
/// ```text
/// [TIME] "METHOD PATH PROTOCOL" STATUS FLAGS RECEIVED SENT DURATION UPSTREAM_TIME "FORWARDED_FOR" "AGENT" "ID" "HOST" "UPSTREAM"
/// ```
///
/// Envoy does not escape a quote in a header, so the fields after the user agent are found from the line's end.
pub fn envoy(line: &[u8]) -> Option<Record<'_>> {
    let (time, rest) = split(line.strip_prefix(b"[")?, b"] \"")?;
    let (method, rest) = split(rest, b" ")?;
    let (path, rest) = split(rest, b" ")?;
    let (_protocol, rest) = split(rest, b"\" ")?;
    let (status, rest) = split(rest, b" ")?;
    let (rest, _upstream) = split_last(rest, b"\" \"")?;
    let (rest, host) = split_last(rest, b"\" \"")?;
    let (rest, id) = split_last(rest, b"\" \"")?;
    let (rest, agent) = split(rest, b"\" \"")?;
    let (numbers, forwarded_for) = split_last(rest, b" \"")?;
    let duration = numbers.rsplit(|byte| *byte == b' ').nth(1)?;

    let mut record = Record::default();
    for (name, value) in [
        ("start_time", time),
        ("method", method),
        ("path", path),
        ("response_code", status),
        ("duration", duration),
        ("x_forwarded_for", forwarded_for),
        ("user_agent", agent),
        ("x_request_id", id),
        ("authority", host),
    ] {
        record.add(name, value);
    }
    Some(record)
}

/// The combined format of nginx and Apache. The common format lacks its quoted headers, and nginx's `main` has a third.
///
/// ```text
/// ADDRESS IDENTITY USER [TIME] "METHOD PATH PROTOCOL" STATUS BYTES "REFERER" "AGENT" "FORWARDED_FOR"
/// ```
pub fn combined(line: &[u8]) -> Option<Record<'_>> {
    let (address, rest) = split(line, b" ")?;
    let (_identity, rest) = split(rest, b" ")?;
    let (rest_before, after_time) = split(rest, b"] \"")?;
    let (user, time) = split_last(rest_before, b" [")?;
    let (request, rest) = until_quote(after_time)?;
    let status = rest.trim_ascii_start().split(|byte| *byte == b' ').next()?;

    let mut record = Record::default();
    for (name, value) in
        [("remote_addr", address), ("remote_user", user), ("time_local", time), ("status", status)]
    {
        record.add(name, value);
    }
    // What a scanner or a TLS client sent in place of a request has no method and path.
    if let Some((method, rest)) =
        split(request, b" ").filter(|(method, _)| method.iter().all(u8::is_ascii_alphabetic))
    {
        record.add("method", method);
        record.add("path", unescape(split_last(rest, b" ").map_or(rest, |(path, _)| path)));
    }
    let mut rest = rest;
    for name in ["referer", "user_agent", "x_forwarded_for"] {
        let Some((value, after)) = split(rest, b"\"").and_then(|(_, quoted)| until_quote(quoted)) else {
            break;
        };
        record.add(name, unescape(value));
        rest = after;
    }
    Some(record)
}

fn split<'a>(text: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    memmem::find(text, separator).map(|at| (&text[..at], &text[at + separator.len()..]))
}

fn split_last<'a>(text: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    memmem::rfind(text, separator).map(|at| (&text[..at], &text[at + separator.len()..]))
}

/// Splits at the first quote that no backslash escapes.
fn until_quote(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut from = 0;
    loop {
        let at = from + memchr::memchr2(b'"', b'\\', text.get(from..)?)?;
        if text[at] == b'"' {
            return Some((&text[..at], &text[at + 1..]));
        }
        from = at + 2;
    }
}

/// Undoes nginx's `\x22` and Apache's `\"`.
fn unescape(mut text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'\\') {
        return text.into();
    }
    let mut plain = Vec::with_capacity(text.len());
    loop {
        let (byte, rest) = match text {
            [b'\\', b'x', high, low, rest @ ..] if let Some(byte) = descriptor::hex_byte(*high, *low) => {
                (byte, rest)
            }
            [b'\\', byte @ (b'"' | b'\\'), rest @ ..] | [byte, rest @ ..] => (*byte, rest),
            [] => return plain.into(),
        };
        plain.push(byte);
        text = rest;
    }
}

/// One JSON object. A field of a nested object is named by its path, such as `request.host`. A list stands for its first item.
pub fn json(line: &[u8]) -> Option<Record<'static>> {
    // One byte of another encoding, in a field that nothing reads, should not lose the line.
    let object: Map<String, Value> = serde_json::from_str(&String::from_utf8_lossy(line)).ok()?;
    let mut record = Record::default();
    object.into_iter().for_each(|(name, value)| add_json(&mut record, name, value));
    Some(record)
}

fn add_json(record: &mut Record<'static>, name: String, value: Value) {
    match value {
        Value::Null => {}
        Value::String(text) => record.add(name, text.into_bytes()),
        Value::Bool(_) | Value::Number(_) => record.add(name, value.to_string().into_bytes()),
        Value::Array(items) => add_json(record, name, items.into_iter().next().unwrap_or_default()),
        Value::Object(object) => {
            object.into_iter().for_each(|(inner, value)| add_json(record, format!("{name}.{inner}"), value))
        }
    }
}

/// What Envoy writes for a header that the request lacks.
const ABSENT: &str = "-";

pub enum LineError {
    Skip(Skip),
    /// The rest of the line is right. No proxy writes such a line, so it is a typo, and stops the run.
    NotATime(String),
}

/// Weir's own format, which names the descriptors: `TIME DOMAIN DESCRIPTOR... [cost:N] [refund]`.
pub fn request(line: &[u8], times: &mut TimeReader) -> Result<(Micros, Request), LineError> {
    let line = String::from_utf8_lossy(line);
    let mut words = line.split_ascii_whitespace().peekable();
    let (Some(time), Some(domain), Some(first)) = (words.next(), words.next(), words.peek()) else {
        return Err(LineError::Skip(Skip::Format));
    };
    if !first.contains('=') {
        return Err(LineError::Skip(Skip::Format));
    }
    match (times.read(time), descriptors(words)) {
        (Some(time), Ok(descriptors)) => {
            let domain = Bytes::copy_from_slice(domain.as_bytes());
            Ok((time, Request { domain, descriptors, ..Request::default() }))
        }
        (Some(_), Err(reason)) => Err(LineError::Skip(reason)),
        (None, Ok(_)) if !time.contains('=') => Err(LineError::NotATime(time.to_owned())),
        (None, _) => Err(LineError::Skip(Skip::Format)),
    }
}

/// A descriptor that lacks a value or its cost is left out, as Envoy would not have sent it.
fn descriptors<'a>(words: impl Iterator<Item = &'a str>) -> Result<Vec<Descriptor>, Skip> {
    let mut descriptors: Vec<Option<Descriptor>> = Vec::new();
    for word in words {
        // `cost:N` and `refund` both apply to the descriptor before them.
        match (word.strip_prefix("cost:").filter(|_| !word.contains('=')), descriptors.last_mut()) {
            (Some(ABSENT), Some(last)) => *last = None,
            (Some(cost), Some(last)) => {
                let cost = cost.parse().map_err(|_| Skip::Descriptors)?;
                last.iter_mut().for_each(|last| last.cost = Some(cost));
            }
            (None, Some(last)) if word == "refund" => last.iter_mut().for_each(|last| last.refund = true),
            _ => {
                let entries = descriptor::parse(word).map_err(|_| Skip::Descriptors)?;
                let is_whole =
                    !word.split(',').any(|entry| entry.split_once('=').is_some_and(|it| it.1 == ABSENT));
                descriptors.push(is_whole.then(|| Descriptor { entries, ..Descriptor::default() }));
            }
        }
    }
    let descriptors: Vec<Descriptor> = descriptors.into_iter().flatten().collect();
    if descriptors.is_empty() { Err(Skip::AbsentValue) } else { Ok(descriptors) }
}
