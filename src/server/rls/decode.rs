//! Reads Envoy's message as a request to the limiter.

use std::time::Duration;

use crate::limiter::{Descriptor, Request, SentLimit};
use crate::proto::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use crate::proto::envoy::service::ratelimit::v3::RateLimitRequest;
use crate::rules::{Entry, Period, Unit};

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
        // A sent limit with no usable unit leaves the rule in force.
        limit: message.limit.and_then(|limit| {
            let period = Period {
                unit: Unit::from_number(limit.unit)?,
                multiplier: limit.unit_multiplier.unwrap_or(1),
            };
            Some(SentLimit { requests_per_unit: limit.requests_per_unit, period })
        }),
        cost: message.hits_addend,
        refund: message.is_negative_hits,
    }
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
