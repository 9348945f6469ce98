//! The operators' side: overrides, buckets, reports, access, the console and `weir limits`.

mod access;
mod api;
mod audit;
mod changes;
mod command;
mod console;
mod description;
mod figures;
mod fleet;
mod keeping;
mod random;
mod scopes;
mod shadows;
mod sizes;
mod tokens;

use serde_json::{Value, json};

use crate::support::process::wait_until;
use crate::support::weir::{Setup, Weir};

const RULES: &str = "domain: test
client_key: user
descriptors:
  - { key: user, rate_limit: { unit: day, requests_per_unit: 2, on_store_failure: local } }
  - { key: trial, shadow_mode: true, rate_limit: { unit: day, requests_per_unit: 1 } }
";

/// A bucket that no test can see refill.
fn slow(capacity: u32) -> String {
    json!({ "rate": 0.0001, "capacity": capacity }).to_string()
}

fn setup() -> Setup {
    Weir::setup().rules(RULES)
}

/// A backup that gives the clients `c0`, `c1` and so on, by their numbers, a bucket of `capacity`.
fn backup(clients: std::ops::Range<usize>, capacity: u32) -> String {
    let one = |number| {
        format!(r#"{{"domain":"test","descriptor":"user=c{number}","rate":1,"capacity":{capacity}}}"#)
    };
    format!(r#"{{"format":1,"overrides":[{}]}}"#, clients.map(one).collect::<Vec<_>>().join(","))
}

impl Weir {
    #[track_caller]
    fn admin_ok(&self, method: &str, path: &str, body: &str) -> Value {
        let answer = self.admin(method, path, body);
        assert_eq!(answer.status, 200, "{answer:?}");
        answer.json()
    }

    #[track_caller]
    fn report(&self, path: &str) -> Value {
        self.admin_ok("GET", path, "")
    }

    #[track_caller]
    fn set_capacity(&self, client: &str, capacity: u32) {
        self.admin_ok("PUT", &format!("/v1/limits/{client}"), &slow(capacity));
    }

    /// That of the client's override, if this node has one.
    fn capacity(&self, client: &str) -> Option<u64> {
        self.admin("GET", &format!("/v1/limits/{client}"), "").json()["capacity"].as_u64()
    }

    #[track_caller]
    fn wait_for_capacity(&self, client: &str, capacity: Option<u64>) {
        wait_until(&format!("{client} has {capacity:?}"), || self.capacity(client) == capacity);
    }
}
