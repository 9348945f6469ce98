//! Reads Envoy's message as a request to the limiter.
//!
//! Reading Envoy's message with prost and then copying it into a `Request` takes a fourteenth of a call's
//! instructions. So a message of the usual shape is read straight into one, and prost reads any other. The
//! `requests` fuzz target holds the two to the same result.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use prost::encoding::WireType::{LengthDelimited, Varint};

use crate::limiter::{Descriptor, Request, SentLimit};
use crate::proto::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use crate::proto::envoy::service::ratelimit::v3::RateLimitRequest;
use crate::rules::{Entry, Period, Unit};

// The first byte of a field has its number, and whether it is a varint or has a length.
const DOMAIN: u8 = 1 << 3 | LengthDelimited as u8;
const DESCRIPTOR: u8 = 2 << 3 | LengthDelimited as u8;
const HITS: u8 = 3 << 3 | Varint as u8;
const ENTRY: u8 = 1 << 3 | LengthDelimited as u8;
const KEY: u8 = 1 << 3 | LengthDelimited as u8;
const VALUE: u8 = 2 << 3 | LengthDelimited as u8;

/// Decodes Envoy's message. The caller sets the timeout, which is not part of the message.
pub fn read_request(message: Bytes) -> Result<Request, prost::DecodeError> {
    match read_usual_request(&message) {
        Some(request) => Ok(request),
        None => RateLimitRequest::decode(message).map(from_message),
    }
}

/// `None` unless the message has only a domain, `hits_addend` and descriptors of entries.
fn read_usual_request(message: &Bytes) -> Option<Request> {
    let mut request = Request { descriptors: Vec::with_capacity(4), ..Request::default() };
    let mut rest = &message[..];
    while let Some(field) = rest.split_off_first() {
        match *field {
            DOMAIN => request.domain = message.slice_ref(sized(&mut rest)?),
            // The bound keeps a message of empty descriptors from reserving room for entries in each.
            DESCRIPTOR if request.descriptors.len() < 64 => {
                request.descriptors.push(read_descriptor(message, sized(&mut rest)?)?)
            }
            HITS => request.hits = varint(&mut rest)?.try_into().ok()?,
            _ => return None,
        }
    }
    Some(request)
}

fn read_descriptor(message: &Bytes, mut rest: &[u8]) -> Option<Descriptor> {
    let mut entries = Vec::with_capacity(2);
    while !rest.is_empty() {
        let mut entry = field(&mut rest, ENTRY)?;
        let key = field(&mut entry, KEY)?;
        let value =
            if entry.is_empty() { entry } else { field(&mut entry, VALUE).filter(|_| entry.is_empty())? };
        entries.push(Entry { key: message.slice_ref(key), value: message.slice_ref(value) });
    }
    Some(Descriptor { entries, ..Descriptor::default() })
}

fn field<'a>(rest: &mut &'a [u8], expected: u8) -> Option<&'a [u8]> {
    rest.split_off_first().filter(|field| **field == expected)?;
    sized(rest)
}

#[inline]
fn sized<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = varint(rest)?;
    rest.split_off(..length)
}

#[inline]
fn varint(rest: &mut &[u8]) -> Option<usize> {
    match rest.first()? {
        0..0x80 => rest.split_off_first().map(|byte| usize::from(*byte)),
        _ => long_varint(rest),
    }
}

#[cold]
fn long_varint(rest: &mut &[u8]) -> Option<usize> {
    prost::decode_length_delimiter(rest).ok()
}

/// Converts Envoy's message. The caller sets the timeout, which is not part of the message.
pub fn from_message(message: RateLimitRequest) -> Request {
    let descriptors = message.descriptors.into_iter().map(descriptor).collect();
    Request { domain: message.domain, descriptors, hits: message.hits_addend, ..Request::default() }
}

fn descriptor(message: RateLimitDescriptor) -> Descriptor {
    Descriptor {
        entries: message
            .entries
            .into_iter()
            .map(|entry| Entry { key: entry.key, value: entry.value })
            .collect(),
        limit: message.limit.and_then(|it| sent_limit(it.requests_per_unit, it.unit, it.unit_multiplier)),
        cost: message.hits_addend,
        refund: message.is_negative_hits,
        ..Descriptor::default()
    }
}

/// A sent limit with no usable unit leaves the rule in force.
pub fn sent_limit(requests_per_unit: u32, unit: i32, multiplier: Option<u32>) -> Option<SentLimit> {
    let period = Period { unit: Unit::from_number(unit)?, multiplier: multiplier.unwrap_or(1) };
    Some(SentLimit { requests_per_unit, period })
}

/// The value of a call's flag, such as `weir-look`. One that is neither is an error, since the call might otherwise be
/// charged against its caller's will.
pub fn flag(name: &str, value: Option<&[u8]>) -> Result<bool, String> {
    match value {
        Some(value) if value.eq_ignore_ascii_case(b"true") => Ok(true),
        Some(value) if !value.eq_ignore_ascii_case(b"false") => {
            Err(format!("`{name}` must be true or false"))
        }
        _ => Ok(false),
    }
}

/// The `grpc-timeout` header: up to eight digits and a unit.
pub fn grpc_timeout(value: &[u8]) -> Option<Duration> {
    let (unit, digits) = value.split_last()?;
    let amount: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
    let unit = match unit {
        b'n' => Duration::from_nanos(1),
        b'u' => Duration::from_micros(1),
        b'm' => Duration::from_millis(1),
        b'S' => Duration::from_secs(1),
        b'M' => Duration::from_secs(60),
        b'H' => Duration::from_secs(3600),
        _ => return None,
    };
    unit.checked_mul(amount)
}
