//! Parses one line, in each format that a log can have.
//!
//! A line of an access log may have any prefix, such as those of `kubectl logs`, Compose, a container runtime and
//! syslog.

use std::borrow::Cow;
use std::sync::LazyLock;

use bytes::Bytes;
use memchr::memmem;
use regex::bytes::Regex;
use serde_json::{Map, Value};

use super::record::{Record, Writer};
use super::summary::Skip;
use crate::algorithm::Micros;
use crate::limiter::{Descriptor, Request};
use crate::rules::descriptor;
use crate::rules::requests::client_address;
use crate::simulate::arrivals::TimeReader;

/// Removes the escape codes with which a tool colours its prefix.
pub fn remove_colours(line: &mut Vec<u8>) {
    static COLOUR: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*m").ok());
    if memchr::memchr(0x1b, line).is_some()
        && let Some(colour) = &*COLOUR
    {
        *line = colour.replace_all(line, b"").into_owned();
    }
}

/// The line inside a record of Docker's `json-file` driver, if this is one.
pub fn inside_docker_record(line: &[u8]) -> Option<String> {
    let record: Map<String, Value> =
        serde_json::from_slice(Some(line).filter(|it| it.starts_with(b"{\"log\":"))?).ok()?;
    record.get("stream").and(record.get("log")?.as_str()).map(str::to_owned)
}

/// The service that `docker compose logs` names before the line, without the number of its replica.
pub fn compose_service(line: &[u8]) -> Option<&str> {
    let mut words = words(line);
    let name =
        str::from_utf8(words.next()?).ok().filter(|_| words.next().is_some_and(|it| it.starts_with(b"|")))?;
    Some(name.trim_end_matches(|last: char| last.is_ascii_digit()).trim_end_matches(['-', '_']))
}

/// What stands before `[TIME] "`, the time, and what follows. Both formats of text have this part.
fn around_time(line: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let (head, rest) = split(line, b"] \"")?;
    let (head, time) = split_last(head, b"[")?;
    Some((head, time, rest))
}

/// Envoy's default format, and Istio's, which has more fields after the flags and at the end:
///
/// ```text
/// [TIME] "METHOD PATH PROTOCOL" STATUS FLAGS RECEIVED SENT DURATION UPSTREAM_TIME "FORWARDED_FOR" "AGENT" "ID" "HOST" "UPSTREAM"
/// ```
///
/// Envoy does not escape a quote in a header, so the fields after the user agent are found from the line's end.
pub fn envoy(line: &[u8]) -> Option<Record<'_>> {
    let (_prefix, time, rest) = around_time(line).filter(|(_, time, _)| time.get(4) == Some(&b'-'))?;
    let (method, rest) = split(rest, b" ")?;
    let (path, rest) = split(rest, b" ")?;
    let (_protocol, rest) = split(rest, b"\" ")?;
    let (status, rest) = split(rest, b" ")?;
    let (duration, rest) = memmem::find_iter(rest, b" \"").find_map(|at| {
        let mut before = rest[..at].rsplit(|byte| *byte == b' ');
        let (duration, sent) = (before.nth(1)?, before.next()?);
        (is_digits(duration) && is_digits(sent)).then_some((duration, &rest[at + 2..]))
    })?;
    let (rest, upstream_and_tail) = split_last(rest, b"\" \"")?;
    let (rest, host) = split_last(rest, b"\" \"")?;
    let (rest, id) = split_last(rest, b"\" \"")?;
    let (forwarded_for, agent) = split(rest, b"\" \"")?;
    // Istio ends with CLUSTER UPSTREAM_LOCAL DOWNSTREAM_LOCAL DOWNSTREAM_REMOTE SERVER_NAME ROUTE.
    let (_upstream, tail) = split(upstream_and_tail, b"\"")?;
    let downstream = words(tail).nth(3).filter(|word| client_address(word).is_some());

    let mut record = Record::of(if downstream.is_some() { Writer::Istio } else { Writer::Envoy });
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
        ("downstream_remote_address", downstream.unwrap_or_default()),
    ] {
        record.add(name, value);
    }
    Some(record)
}

/// The combined format of nginx and Apache. The common format lacks its quoted headers, and others add to its end.
///
/// ```text
/// [VHOST] ADDRESS IDENTITY USER [TIME] "METHOD PATH PROTOCOL" STATUS BYTES "REFERER" "AGENT"
/// ```
pub fn combined(line: &[u8]) -> Option<Record<'_>> {
    let (head, time, after_time) = around_time(line).filter(|(_, time, _)| time.get(2) == Some(&b'/'))?;
    let (request, mut rest) = until_quote(after_time)?;

    // The identity is nearly always `-`. Any prefix may come before the address, and a user's name may have spaces.
    let head: Vec<&[u8]> = words(head).collect();
    let before_dash = || (0..head.len()).filter(|at| head.get(at + 1).is_some_and(|next| *next == b"-"));
    let at = before_dash().find(|at| client_address(head[*at]).is_some());
    let at = at.or_else(|| head.len().checked_sub(3))?;
    let vhost = head[..at].last().filter(|word| is_host(word));

    let mut record = Record::of(Writer::Combined);
    record.add("remote_addr", head[at]);
    record.add("remote_user", head[at + 2..].join(&b' '));
    record.add("vhost", vhost.copied().unwrap_or_default());
    record.add("time_local", time);
    record.add("status", words(rest).next()?);
    if let Some((method, target)) = request_line(request) {
        record.add("method", method);
        record.add("path", unescape(target));
    }
    for name in ["referer", "user_agent"] {
        let Some((value, after)) = split(rest, b"\"").and_then(|(_, quoted)| until_quote(quoted)) else {
            return Some(record);
        };
        record.add(name, unescape(value));
        rest = after;
    }
    add_ending(&mut record, rest);
    Some(record)
}

/// Reads what follows the user agent in the combined format.
fn add_ending<'a>(record: &mut Record<'a>, ending: &'a [u8]) {
    if let Some((forwarded_for, _)) = ending.strip_prefix(b" \"").and_then(until_quote) {
        // nginx's `main` has this header here. Other formats have the host or a time.
        let last = forwarded_for.rsplit(|byte| *byte == b',').next().unwrap_or_default();
        if client_address(last.trim_ascii()).is_some() {
            record.add("x_forwarded_for", forwarded_for);
        }
        return;
    }
    match words(ending).collect::<Vec<_>>()[..] {
        [length, seconds, upstream, .., id] if is_digits(length) && upstream.starts_with(b"[") => {
            record.writer = Writer::IngressNginx;
            record.add("request_time", seconds);
            record.add("x_request_id", id);
        }
        [count, .., duration] if is_digits(count) && duration.ends_with(b"ms") => {
            record.writer = Writer::TraefikText;
            record.add("duration", duration);
        }
        _ => {}
    }
}

/// The method and the target. What a scanner or a TLS client sent in place of a request has neither.
fn request_line(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (method, rest) =
        split(line, b" ").filter(|(method, _)| method.iter().all(u8::is_ascii_alphabetic))?;
    Some((method, split_last(rest, b" ").map_or(rest, |(target, _)| target)))
}

/// Whether the word is a name with a dot or a port, unlike the last word of any tool's prefix.
fn is_host(word: &[u8]) -> bool {
    let (name, port) = split(word, b":").map_or((word, None), |(name, port)| (name, Some(port)));
    name.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(byte))
        && port.map_or(name.contains(&b'.'), is_digits)
}

fn is_digits(word: &[u8]) -> bool {
    !word.is_empty() && word.iter().all(u8::is_ascii_digit)
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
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

/// One JSON object. A field of a nested object is named by its path, such as `request.host`. A list stands for its
/// first item.
pub fn json(line: &[u8]) -> Option<Record<'static>> {
    let start = memchr::memchr2(b'{', b'"', line)?;
    let line = line[..start].last().is_none_or(u8::is_ascii_whitespace).then_some(&line[start..])?;
    // One byte of another encoding, in a field that nothing reads, should not lose the line.
    let object: Map<String, Value> = serde_json::from_str(&String::from_utf8_lossy(line)).ok()?;
    let has = |name| object.contains_key(name);
    let mut record = Record::of(match object.get("request") {
        Some(request) if request.get("uri").is_some() && has("logger") => Writer::Caddy,
        _ if has("RequestMethod") || has("StartUTC") => Writer::Traefik,
        _ if has("start_time") => Writer::EnvoyJson,
        _ => Writer::OtherJson,
    });
    // nginx's `$request`, under names that come last among the usual ones.
    if let Some((method, target)) = object.get("request").and_then(|it| request_line(it.as_str()?.as_bytes()))
    {
        record.add("request.method", method.to_vec());
        record.add("request.target", target.to_vec());
    }
    object.into_iter().for_each(|(name, value)| add_json(&mut record, name, value));
    Some(record)
}

fn add_json(record: &mut Record<'static>, name: String, value: Value) {
    match value {
        Value::Null => {}
        Value::String(text) => record.add(name, text.into_bytes()),
        Value::Bool(_) | Value::Number(_) => record.add(name, value.to_string().into_bytes()),
        // Each proxy may have added a line of its own.
        Value::Array(lines) if name.ends_with("X-Forwarded-For") => {
            record.add(name, Vec::from_iter(lines.iter().filter_map(Value::as_str)).join(",").into_bytes());
        }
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
