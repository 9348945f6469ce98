//! Metered usage, its export and its life across a restart; events and the webhook.

mod bill;
mod credits;
mod export;
mod losses;
mod race;
mod receiver;
mod restart;
mod stores;
mod webhook;

use std::collections::BTreeMap;

use serde_json::json;

use crate::support::grpc::{Client, Code, RateLimitDescriptor, descriptor, request_of};
use crate::support::http::{self, Answer};
use crate::support::weir::{Weir, command};

const DOMAIN: &str = "saas";
/// A year, so that no test meets the end of a window by chance.
const RULES: &str = "domain: saas
shard_by: org
descriptors:
  - key: org
    rate_limit: { name: yearly, unit: year, requests_per_unit: 100, warn_at: 0.8, metered: true }
  - { key: closed, rate_limit: { unit: year, requests_per_unit: 0 } }
";

fn costing(text: &str, cost: u64) -> RateLimitDescriptor {
    RateLimitDescriptor { hits_addend: Some(cost), ..descriptor(text) }
}

/// Whether the cost is admitted.
#[track_caller]
fn charge(client: &Client, text: &str, cost: u64) -> bool {
    client.send(request_of(DOMAIN, [costing(text, cost)])).unwrap().overall_code() == Code::Ok
}

#[track_caller]
fn refund(client: &Client, text: &str, cost: u64) {
    client
        .send(request_of(DOMAIN, [RateLimitDescriptor { is_negative_hits: true, ..costing(text, cost) }]))
        .unwrap();
}

fn get_usage(weir: &Weir, query: &str) -> Answer {
    http::get(&weir.url("WEIR_ADMIN_PORT", &format!("/v1/usage?{query}")), &[])
}

/// What each descriptor has used, from all pages. It fails if a descriptor comes twice, or if there is a gap.
#[track_caller]
fn usage(weir: &Weir, query: &str) -> BTreeMap<String, u64> {
    usage_despite("", weir, query)
}

/// As `usage`, but gaps of this cause are expected.
#[track_caller]
fn usage_despite(cause: &str, weir: &Weir, query: &str) -> BTreeMap<String, u64> {
    let (mut all, mut after) = (BTreeMap::new(), String::new());
    loop {
        let answer = get_usage(weir, &format!("{query}{after}"));
        assert_eq!(answer.status, 200, "{answer:?}");
        let page = answer.json();
        assert!(page["gaps"].as_array().unwrap().iter().all(|gap| gap["cause"] == cause), "{}", page["gaps"]);
        for row in page["usage"].as_array().unwrap() {
            let earlier =
                all.insert(row["descriptor"].as_str().unwrap().to_owned(), row["used"].as_u64().unwrap());
            assert_eq!(earlier, None, "{row}");
        }
        let Some(next) = page["next"].as_str() else { return all };
        after = format!("&after={next}");
    }
}

/// The cause of each gap of the present period.
fn gaps(weir: &Weir) -> Vec<String> {
    let page = get_usage(weir, "").json();
    page["gaps"].as_array().unwrap().iter().map(|gap| gap["cause"].as_str().unwrap().to_owned()).collect()
}

/// Sends one descriptor with its own cost to `/json`, and gives the ticket if there is one.
fn send(weir: &Weir, text: &str, cost: u64) -> Option<String> {
    let entries = text.split(',').filter_map(|entry| entry.split_once('='));
    let entries = Vec::from_iter(entries.map(|(key, value)| json!({ "key": key, "value": value })));
    let body = json!({ "domain": DOMAIN, "descriptors": [{ "entries": entries, "hitsAddend": cost }] });
    let answer = http::post(&weir.url("PORT", "/json"), &body.to_string()).json();
    answer["dynamicMetadata"][format!("ticket.{DOMAIN}")].as_str().map(str::to_owned)
}

fn report(weir: &Weir, ticket: &str, cost: u64) {
    send(weir, &format!("weir_ticket={ticket}"), cost);
}

#[track_caller]
fn admin(weir: &Weir, method: &str, path: &str, body: &str) {
    let domain = if path.contains('=') { "domains/saas/" } else { "" };
    let answer =
        http::send(method, &weir.url("WEIR_ADMIN_PORT", &format!("/v1/{domain}{path}")), &[], body).unwrap();
    assert!(answer.status < 300, "{answer:?}");
}

/// `weir usage`: its exit status, what it printed, and what it complained of.
fn usage_command(weir: &Weir, arguments: &[&str]) -> (i32, String, String) {
    let address = format!("127.0.0.1:{}", weir.port("WEIR_ADMIN_PORT"));
    let output = command().args(["usage", "--address", &address]).args(arguments).output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, error)
}

fn rows<const COUNT: usize>(rows: [(&str, u64); COUNT]) -> BTreeMap<String, u64> {
    rows.into_iter().map(|(descriptor, used)| (descriptor.to_owned(), used)).collect()
}
