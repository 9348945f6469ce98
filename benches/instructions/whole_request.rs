//! Requests that send each fact once, for what `limits` and a list of ranges cost.

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use prost::Message;
use serde_json::json;

use crate::common::workload::Shape;
use crate::support::grpc::request;
use crate::support::weir::Weir;

const RANGES: u32 = 200_000;

/// Every request meets these three, and has room.
const THREE_LIMITS: &str = "domain: bench
normalize: { path: path, remote_address: address }
limits:
  - { name: client, per: [client], unit: day, requests_per_unit: 1000000 }
  - { name: address, per: [remote_address], unless: { remote_address: { cidr: 10.0.0.0/8 } }, unit: day, requests_per_unit: 1000000 }
  - { name: orders, when: { path: /v1/orders*, method: [GET, POST] }, per: [client], unit: day, requests_per_unit: 1000000 }
";

static MESSAGES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let message = |number: u32| {
        // Each address lies between two of the list's ranges.
        let address = Ipv4Addr::from_bits(start_of_range(number * 97) + 0xfff);
        let facts = [
            format!("client=client-{number}"),
            format!("remote_address={address}"),
            format!("path=/v1/orders/{number}"),
        ];
        request("bench", &[&facts[0], &facts[1], &facts[2], "method=POST"]).encode_to_vec()
    };
    (0..2048).map(message).collect()
});

fn start_of_range(number: u32) -> u32 {
    (11 << 24) + (number << 12)
}

pub fn shape() -> Shape {
    Shape::Given(&MESSAGES)
}

/// The three limits, and others up to `count` that no request meets.
pub fn rules(count: u32) -> String {
    (3..count).fold(THREE_LIMITS.to_owned(), |rules, number| {
        let when = match number % 5 {
            0 => format!("path: /v1/service-{number}/*, method: POST"),
            1 => format!("method: [GET, POST], path: /v2/items/{number}"),
            2 => format!("client: partner-{number}, path: /v1/orders*"),
            3 => format!("remote_address: {{ cidr: 172.{}.{}.0/24 }}", 16 + number / 256, number % 256),
            _ => format!("path: {{ regex: '/v[0-9]+/report-{number}/.+' }}"),
        };
        format!("{rules}  - {{ name: l{number}, when: {{ {when} }}, per: [client], unit: day, requests_per_unit: 1 }}\n")
    })
}

/// Blocks 200,000 ranges, of a dozen lengths.
pub fn import_list(service: &Weir) {
    let range = |number| format!("{}/{}", Ipv4Addr::from_bits(start_of_range(number)), 21 + number % 12);
    let list = json!({ "effect": "block", "key": "remote_address", "ranges": Vec::from_iter((0..RANGES).map(range)) });
    // The service runs under valgrind, so this has no timeout.
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    agent.put(service.url("WEIR_ADMIN_PORT", "/v1/lists/bench")).send(list.to_string()).unwrap();
}
