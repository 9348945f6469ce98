//! Plans, boosts and blocks: the recipe through Envoy, the API, the commands, and what fleets store.

mod api;
mod commands;
mod diff;
mod exemptions;
mod recipe;
mod stored;

use serde_json::Value;

use crate::support::http::{self, Answer};
use crate::support::weir::{Setup, Weir};

const RULES: &str = "domain: saas
client_key: org
plan_key: plan
descriptors:
  - key: org
    rate_limit: { name: monthly, unit: month, calendar: true, requests_per_unit: 2 }
plans:
  pro: { monthly: 50 }
  enterprise: { monthly: unlimited }
";

fn setup() -> Setup {
    Weir::setup().rules(RULES)
}

#[track_caller]
fn send(weir: &Weir, method: &str, path: &str, body: &str) -> Answer {
    http::send(method, &weir.url("WEIR_ADMIN_PORT", path), &[], body).unwrap()
}

/// The body of an answer that must be a success.
#[track_caller]
fn ok(weir: &Weir, method: &str, path: &str, body: &str) -> Value {
    let answer = send(weir, method, path, body);
    assert!(matches!(answer.status, 200 | 204), "{method} {path}: {answer:?}");
    if answer.status == 200 { answer.json() } else { Value::Null }
}

/// What the client has left of the month.
fn left(weir: &Weir, client: &str) -> u32 {
    weir.client().remaining("saas", &format!("org={client}"))
}

/// A CSV file that puts the clients `c0`, `c1` and so on on one plan.
fn clients_on(plan: &str, count: usize) -> String {
    (0..count).fold("client,plan\n".to_owned(), |file, number| file + &format!("c{number},{plan}\n"))
}
