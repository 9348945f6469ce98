//! Writes the limiter's outcome as Envoy's message.
//!
//! prost measures a nested message once for each level above it, which makes the statuses a thirtieth of a call's
//! instructions, more than the 3% that plain code may cost on this path. It would also copy each header. So the answer
//! is written here in one pass, and a test holds it to prost's bytes.

use std::borrow::Cow;

use prost::encoding::WireType::{LengthDelimited, Varint};
use serde_json::Value;

use crate::limiter::{self, AppliedLimit, Outcome, Request};
use crate::proto::envoy::config::core::v3::HeaderValue;
use crate::proto::envoy::service::ratelimit::v3::RateLimitResponse;
use crate::proto::envoy::service::ratelimit::v3::rate_limit_response::{Code, DescriptorStatus, RateLimit};
use crate::proto::to_value;
use crate::response::{Header, Response, ResponseSettings};
use crate::rules::Limit;

pub fn to_message(settings: &ResponseSettings, request: &Request, outcome: &Outcome) -> RateLimitResponse {
    let statuses = outcome.statuses(request).map(status).collect();
    message(code(!outcome.admitted), statuses, Response::new(settings, request, outcome))
}

/// Appends the bytes of `to_message`.
pub fn write_answer(settings: &ResponseSettings, request: &Request, outcome: &Outcome, out: &mut Vec<u8>) {
    let statuses = outcome.statuses(request).map(status);
    write_message(code(!outcome.admitted), statuses, Response::new(settings, request, outcome), out);
}

fn message(overall_code: i32, statuses: Vec<DescriptorStatus>, response: Response) -> RateLimitResponse {
    let Response { headers, request_headers, body, metadata } = response;
    let header = |Header { name, value }| HeaderValue { key: name.to_owned(), value: value.into_owned() };
    let field = |(name, value): (Cow<str>, Value)| (name.into_owned(), to_value(value));
    RateLimitResponse {
        overall_code,
        statuses,
        response_headers_to_add: headers.into_iter().map(header).collect(),
        request_headers_to_add: request_headers.into_iter().map(header).collect(),
        raw_body: body.into_owned().into(),
        dynamic_metadata: (!metadata.is_empty())
            .then(|| prost_types::Struct { fields: metadata.into_iter().map(field).collect() }),
    }
}

fn status(status: limiter::DescriptorStatus) -> DescriptorStatus {
    let ok = DescriptorStatus { code: code(false), ..DescriptorStatus::default() };
    match status {
        limiter::DescriptorStatus::Unknown => ok,
        limiter::DescriptorStatus::Unlimited => DescriptorStatus { limit_remaining: u32::MAX, ..ok },
        limiter::DescriptorStatus::Blocked => DescriptorStatus { code: code(true), ..ok },
        limiter::DescriptorStatus::Limited(applied) => limited(applied),
    }
}

fn limited(applied: &AppliedLimit) -> DescriptorStatus {
    let seconds = applied.reset_seconds().cast_signed();
    DescriptorStatus {
        code: code(applied.refuses()),
        current_limit: Some(current_limit(&applied.limit)),
        limit_remaining: saturate(applied.remaining()),
        duration_until_reset: Some(prost_types::Duration { seconds, nanos: 0 }),
    }
}

fn current_limit(limit: &Limit) -> RateLimit {
    RateLimit {
        requests_per_unit: saturate(limit.params.rate),
        unit: limit.period.map_or(0, |period| period.unit as i32),
        name: limit.name.as_deref().unwrap_or_default().to_owned(),
        unit_multiplier: limit.period.map(|period| period.multiplier).filter(|multiplier| *multiplier > 1),
    }
}

pub fn verdict(refused: bool) -> Code {
    if refused { Code::OverLimit } else { Code::Ok }
}

fn code(refused: bool) -> i32 {
    verdict(refused).into()
}

fn saturate(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

fn write_message(
    overall_code: i32,
    statuses: impl Iterator<Item = DescriptorStatus>,
    Response { headers, request_headers, body, metadata }: Response,
    out: &mut Vec<u8>,
) {
    number(out, 1, overall_code);
    for each in statuses {
        sized(out, 2, |out| write_status(out, each));
    }
    for (field, headers) in [(3, &headers), (4, &request_headers)] {
        for Header { name, value } in headers {
            sized(out, field, |out| {
                text(out, 1, name);
                text(out, 2, value);
            });
        }
    }
    text(out, 5, &body);
    if !metadata.is_empty() {
        sized(out, 6, |out| {
            for (name, value) in metadata {
                sized(out, 1, |out| {
                    text(out, 1, &name);
                    match value {
                        Value::String(string) if !string.is_empty() => {
                            sized(out, 2, |out| text(out, 3, &string))
                        }
                        other => prost::encoding::message::encode(2, &to_value(other), out),
                    }
                });
            }
        });
    }
}

fn write_status(out: &mut Vec<u8>, status: DescriptorStatus) {
    let DescriptorStatus { code, current_limit, limit_remaining, duration_until_reset } = status;
    number(out, 1, code);
    if let Some(RateLimit { requests_per_unit, unit, name, unit_multiplier }) = current_limit {
        sized(out, 2, |out| {
            number(out, 1, requests_per_unit);
            number(out, 2, unit);
            text(out, 3, &name);
            if let Some(multiplier) = unit_multiplier {
                sized(out, 4, |out| number(out, 1, multiplier));
            }
        });
    }
    number(out, 3, limit_remaining);
    if let Some(prost_types::Duration { seconds, nanos }) = duration_until_reset {
        sized(out, 4, |out| {
            number(out, 1, seconds);
            number(out, 2, nanos);
        });
    }
}

/// Writes a field that is a varint. Protobuf leaves out a zero.
#[inline]
fn number(out: &mut Vec<u8>, field: u8, value: impl Into<i64>) {
    let value = value.into().cast_unsigned();
    if value != 0 {
        out.push(field << 3 | Varint as u8);
        varint(out, value);
    }
}

/// Writes a field that is a string. Protobuf leaves out an empty one.
#[inline]
fn text(out: &mut Vec<u8>, field: u8, value: &str) {
    if !value.is_empty() {
        out.push(field << 3 | LengthDelimited as u8);
        varint(out, value.len() as u64);
        out.extend_from_slice(value.as_bytes());
    }
}

/// Writes a field that has a length. One byte is kept for that, and the content moves if it needs more.
#[inline]
fn sized(out: &mut Vec<u8>, field: u8, write_content: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[field << 3 | LengthDelimited as u8, 0]);
    let start = out.len();
    write_content(out);
    let (mut length, mut at) = (out.len() - start, start - 1);
    while length >= 0x80 {
        out[at] = length as u8 | 0x80;
        (length, at) = (length >> 7, at + 1);
        out.insert(at, 0);
    }
    out[at] = length as u8;
}

#[inline]
fn varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::option;
    use proptest::prelude::*;
    use prost::Message;

    use super::*;

    /// Zero, and numbers of every length.
    fn amount() -> impl Strategy<Value = u32> {
        (any::<u32>(), 0..40u32).prop_map(|(bits, shift)| bits.checked_shr(shift).unwrap_or(0))
    }

    prop_compose! {
        fn limit()(
            requests_per_unit in amount(),
            unit in 0..8,
            name in "|.{1,200}",
            unit_multiplier in option::of(amount()),
        ) -> RateLimit {
            RateLimit { requests_per_unit, unit, name, unit_multiplier }
        }
    }

    prop_compose! {
        fn any_status()(
            code in 0..3,
            current_limit in option::of(limit()),
            limit_remaining in amount(),
            reset in option::of((prop_oneof![amount().prop_map(i64::from), any::<i64>()], -1..2)),
        ) -> DescriptorStatus {
            let duration_until_reset = reset.map(|(seconds, nanos)| prost_types::Duration { seconds, nanos });
            DescriptorStatus { code, current_limit, limit_remaining, duration_until_reset }
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seed::proptest_config(500))]

        #[test]
        fn an_answer_has_the_bytes_that_prost_writes(
            overall_code in 0..3,
            statuses in vec(any_status(), 0..5),
            body in "|.{1,9}",
            headers in vec(("|.{1,9}", "|.{1,200}"), 0..4),
            metadata in vec((".{1,9}", prop_oneof![".{0,200}".prop_map(Value::from), any::<bool>().prop_map(Value::from)]), 0..2),
        ) {
            let headers = || headers.iter().map(|(name, value)| Header { name, value: value.into() });
            let response = || Response {
                headers: headers().collect(),
                request_headers: headers().skip(1).collect(),
                body: body.as_str().into(),
                metadata: metadata.iter().cloned().map(|(name, value)| (name.into(), value)).collect(),
            };
            let mut written = Vec::new();
            write_message(overall_code, statuses.iter().cloned(), response(), &mut written);
            prop_assert_eq!(written, message(overall_code, statuses, response()).encode_to_vec());
        }
    }
}
