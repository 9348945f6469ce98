//! The rate limit messages in proto3 JSON. A field has either spelling (`hitsAddend` or `hits_addend`), a number may be
//! a string, and `null` is the default. The tests hold both directions to prost-reflect, which takes longer than all
//! the rest of a call.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::{Error, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::decode::sent_limit;
use crate::limiter::{Descriptor, Request};
use crate::proto::envoy::config::core::v3::HeaderValue;
use crate::proto::envoy::service::ratelimit::v3::RateLimitResponse;
use crate::proto::envoy::service::ratelimit::v3::rate_limit_response::DescriptorStatus;
use crate::proto::envoy::r#type::v3::RateLimitUnit;
use crate::proto::from_struct;
use crate::rules::Entry;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a request")]
struct JsonRequest {
    domain: Option<String>,
    descriptors: Option<Vec<JsonDescriptor>>,
    #[serde(alias = "hitsAddend")]
    hits_addend: Option<Number<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a descriptor")]
struct JsonDescriptor {
    entries: Option<Vec<JsonEntry>>,
    limit: Option<JsonOverride>,
    #[serde(alias = "hitsAddend")]
    hits_addend: Option<Number<u64>>,
    #[serde(alias = "isNegativeHits")]
    is_negative_hits: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an entry")]
struct JsonEntry {
    key: Option<String>,
    value: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a limit")]
struct JsonOverride {
    #[serde(alias = "requestsPerUnit")]
    requests_per_unit: Option<Number<u32>>,
    unit: Option<UnitNumber>,
    #[serde(alias = "unitMultiplier")]
    unit_multiplier: Option<Number<u32>>,
}

struct Number<T>(T);

impl<'de, T: TryFrom<u64>> Deserialize<'de> for Number<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = deserializer.deserialize_any(WholeNumber)?;
        T::try_from(number).map(Self).map_err(|_| D::Error::custom(format_args!("{number} is too large")))
    }
}

struct WholeNumber;

impl Visitor<'_> for WholeNumber {
    type Value = u64;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a whole number that is not negative")
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<u64, E> {
        Ok(number)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<u64, E> {
        let is_whole = number.fract() == 0.0 && (0.0..=u64::MAX as f64).contains(&number);
        if is_whole { Ok(number as u64) } else { Err(E::invalid_value(Unexpected::Float(number), &self)) }
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<u64, E> {
        text.parse().map_err(|_| E::invalid_value(Unexpected::Str(text), &self))
    }
}

/// A unit, given by its name or its number.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct UnitNumber(i32);

impl TryFrom<Value> for UnitNumber {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let named = value.as_str().and_then(RateLimitUnit::from_str_name).map(i32::from);
        let number = named.or_else(|| value.as_i64()?.try_into().ok());
        number.map(Self).ok_or_else(|| format!("{value} is not a unit, such as \"MINUTE\""))
    }
}

pub fn read_request(text: &[u8]) -> serde_json::Result<Request> {
    // One check of the whole text is quicker than one of each string. Invalid text gets serde's message.
    let request: JsonRequest =
        str::from_utf8(text).map_or_else(|_| serde_json::from_slice(text), serde_json::from_str)?;
    Ok(Request {
        domain: request.domain.unwrap_or_default().into(),
        descriptors: request.descriptors.unwrap_or_default().into_iter().map(descriptor).collect(),
        hits: request.hits_addend.map_or(0, |hits| hits.0),
        ..Request::default()
    })
}

fn descriptor(json: JsonDescriptor) -> Descriptor {
    let entry = |JsonEntry { key, value }| Entry {
        key: key.unwrap_or_default().into(),
        value: value.unwrap_or_default().into(),
    };
    Descriptor {
        entries: json.entries.unwrap_or_default().into_iter().map(entry).collect(),
        limit: json.limit.and_then(|it| {
            let amount = it.requests_per_unit.map_or(0, |amount| amount.0);
            sent_limit(amount, it.unit?.0, it.unit_multiplier.map(|multiplier| multiplier.0))
        }),
        cost: json.hits_addend.map(|cost| cost.0),
        refund: json.is_negative_hits.unwrap_or_default(),
        ..Descriptor::default()
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonResponse<'a> {
    #[serde(skip_serializing_if = "is_unknown")]
    overall_code: &'static str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    statuses: Vec<JsonStatus<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    response_headers_to_add: Vec<JsonHeader<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    request_headers_to_add: Vec<JsonHeader<'a>>,
    #[serde(skip_serializing_if = "String::is_empty")]
    raw_body: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    dynamic_metadata: Option<Map<String, Value>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonStatus<'a> {
    #[serde(skip_serializing_if = "is_unknown")]
    code: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    current_limit: Option<JsonLimit<'a>>,
    #[serde(skip_serializing_if = "is_zero")]
    limit_remaining: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration_until_reset: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonLimit<'a> {
    #[serde(skip_serializing_if = "is_zero")]
    requests_per_unit: u32,
    #[serde(skip_serializing_if = "is_unknown")]
    unit: &'static str,
    #[serde(skip_serializing_if = "str::is_empty")]
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit_multiplier: Option<u32>,
}

#[derive(Serialize)]
struct JsonHeader<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    key: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    value: &'a str,
}

fn is_unknown(name: &str) -> bool {
    name == "UNKNOWN"
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

pub fn write_response(response: &RateLimitResponse) -> Vec<u8> {
    fn header(HeaderValue { key, value }: &HeaderValue) -> JsonHeader<'_> {
        JsonHeader { key, value }
    }
    let json = JsonResponse {
        overall_code: response.overall_code().as_str_name(),
        statuses: response.statuses.iter().map(status).collect(),
        response_headers_to_add: response.response_headers_to_add.iter().map(header).collect(),
        request_headers_to_add: response.request_headers_to_add.iter().map(header).collect(),
        raw_body: BASE64_STANDARD.encode(&response.raw_body),
        dynamic_metadata: response.dynamic_metadata.as_ref().map(from_struct),
    };
    let mut text = Vec::with_capacity(1024);
    // serde_json fails only for a writer's error, or a map whose keys are not text.
    let _ = serde_json::to_writer(&mut text, &json);
    text
}

fn status(status: &DescriptorStatus) -> JsonStatus<'_> {
    JsonStatus {
        code: status.code().as_str_name(),
        current_limit: status.current_limit.as_ref().map(|limit| JsonLimit {
            requests_per_unit: limit.requests_per_unit,
            unit: limit.unit().as_str_name(),
            name: &limit.name,
            unit_multiplier: limit.unit_multiplier,
        }),
        limit_remaining: status.limit_remaining,
        duration_until_reset: status.duration_until_reset.map(|duration| duration.to_string()),
    }
}

#[cfg(test)]
pub(super) mod tests {
    use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

    use super::*;
    use crate::server::rls::decode::from_message;

    fn reflected(name: &str) -> MessageDescriptor {
        let pool = DescriptorPool::decode(crate::proto::DESCRIPTORS).unwrap();
        pool.get_message_by_name(&format!("envoy.service.ratelimit.v3.{name}")).unwrap()
    }

    pub fn assert_written_as_by_reflection(response: &RateLimitResponse) {
        let mut message = DynamicMessage::new(reflected("RateLimitResponse"));
        message.transcode_from(response).unwrap();
        let written: Value = serde_json::from_slice(&write_response(response)).unwrap();
        assert_eq!(written, serde_json::to_value(&message).unwrap());
    }

    #[test]
    fn each_value_of_each_field_is_read_as_by_reflection() {
        let places = [
            r#"{"domain": @}"#,
            r#"{"descriptors": @}"#,
            r#"{"descriptors": [@]}"#,
            r#"{"hitsAddend": @}"#,
            r#"{"hits_addend": @}"#,
            r#"{"other": @}"#,
            r#"{"descriptors": [{"entries": @}]}"#,
            r#"{"descriptors": [{"entries": [@]}]}"#,
            r#"{"descriptors": [{"entries": [{"key": @}, {"value": @}]}]}"#,
            r#"{"descriptors": [{"hitsAddend": @}, {"hits_addend": @}]}"#,
            r#"{"descriptors": [{"isNegativeHits": @}, {"is_negative_hits": @}]}"#,
            r#"{"descriptors": [{"limit": @}]}"#,
            r#"{"descriptors": [{"limit": {"unit": @}}]}"#,
            r#"{"descriptors": [{"limit": {"unit": 2, "requestsPerUnit": @, "unit_multiplier": @}}]}"#,
            r#"{"descriptors": [{"limit": {"unit": 2, "requests_per_unit": @, "unitMultiplier": @}}]}"#,
        ];
        let values = r#"null true 0 3 -1 2.0 2.5 1e2 4294967296 1e30 "" "3" "-1" "4294967296" "DAY" "day" "WEEK"
            "caf\u00e9" [] {} {"other":1}"#;
        let request = reflected("RateLimitRequest");
        for place in places {
            for text in values.split_whitespace().map(|value| place.replace('@', value)) {
                let message = DynamicMessage::deserialize(
                    request.clone(),
                    &mut serde_json::Deserializer::from_str(&text),
                );
                let expected = message.ok().map(|message| from_message(message.transcode_to().unwrap()));
                assert_eq!(read_request(text.as_bytes()).ok(), expected, "{text}");
            }
        }
    }
}
