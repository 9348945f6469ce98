//! Requests, as protobuf or as the body of `POST /json`.

use std::time::Instant;

use prost::Message;

use super::node::{Node, told};
use crate::proto::envoy::service::ratelimit::v3::RateLimitRequest;
use crate::server::rls::{from_message, json, read_request};

/// A marker that every seed's values have and the rules do not. Output that contains it has leaked a request's text.
const DYE: char = '~';

pub fn requests(input: &[u8]) -> bool {
    let request = match input {
        [b'{', ..] => json::read_request(input).ok(),
        _ => {
            let by_prost = RateLimitRequest::decode(input).ok().map(from_message);
            assert_eq!(read_request(input.to_vec().into()).ok(), by_prost);
            by_prost
        }
    };
    let Some(request) = request else { return false };
    let node = Node::with_every_feature();
    let answers = node.ask(&request);
    for text in answers.iter().flat_map(told) {
        assert!(text.is_ascii() && !text.contains(DYE), "the request's text is in {text:?}");
    }

    let metrics = &node.inputs.metrics;
    metrics.refusals.collect(Instant::now());
    metrics.refusals.write_log(Instant::now());
    for line in metrics.stats_page().lines() {
        let number = line.split_once(": ").and_then(|(_, number)| number.parse::<f64>().ok());
        assert!(number.is_some() && !line.contains(char::is_control), "/stats has the line {line:?}");
    }
    !answers.is_empty()
}
