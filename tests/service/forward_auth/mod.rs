//! Forward auth: asked directly, and through each proxy's example.

mod direct;
mod proxies;
mod threads;

use crate::support::http;

/// Sends a request as these bytes, which no client library would, and gives the status of the answer.
fn status_of(port: u16, target: &[u8], headers: &[u8]) -> u16 {
    let request =
        [b"GET ", target, b" HTTP/1.1\r\nhost: test\r\nconnection: close\r\n", headers, b"\r\n"].concat();
    let answer = http::read_until_closed(http::open(port, &request));
    answer
        .get(9..12)
        .and_then(|status| status.parse().ok())
        .unwrap_or_else(|| panic!("no status in {answer:?}"))
}

/// Rules for the domain `api`, in which each value of the entry that `source` makes has this limit.
fn limiting(source: &str, limit: &str) -> String {
    format!(
        "domain: api\nrequests: [[{{ key: k, {source} }}]]\ndescriptors: [{{ key: k, rate_limit: {{ {limit} }} }}]\n"
    )
}

/// [`limiting`], to this many requests a day.
fn daily(source: &str, requests: u32) -> String {
    limiting(source, &format!("unit: day, requests_per_unit: {requests}"))
}

const ORG: &str = "header: x-org-id";
const ACME: &[(&str, &str)] = &[("x-org-id", "acme")];
