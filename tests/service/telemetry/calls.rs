//! "Why does my limit do nothing?"

use serde_json::{Value, json};

use crate::support::grpc::{RateLimitDescriptor, descriptor, request_of};
use crate::support::weir::{Setup, Weir};

const RULES: &str = "domain: test
descriptors:
  - { key: user, rate_limit: { unit: year, requests_per_unit: 1 } }
  - { key: path, value: /login, rate_limit: { unit: year, requests_per_unit: 1 } }
  - { key: staff, rate_limit: { unlimited: true } }
  - { key: health }
";
/// From `printf %s pepperalice | sha256sum`.
const ALICE: &str = "sha256:b1b68da447843a65";

fn logging_at(level: &str) -> Setup {
    Weir::setup()
        .rules(RULES)
        .env("LOG_FORMAT", "json")
        .env("LOG_LEVEL", level)
        .env("WEIR_REFUSAL_LOG_SALT", "pepper")
}

/// Stops Weir, so that the log is whole, and gives the lines that name a domain.
fn lines_about_calls(mut weir: Weir) -> Vec<Value> {
    weir.process.signal("TERM");
    weir.process.wait_for_exit();
    let log = weir.process.log();
    log.lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|line| line["domain"].is_string())
        .collect()
}

fn with_limit(text: &str) -> RateLimitDescriptor {
    let mut limited = descriptor(text);
    let limit = limited.limit.get_or_insert_default();
    limit.requests_per_unit = 5;
    limit.unit = 4;
    limited
}

#[test]
fn the_default_level_warns_once_of_each_thing_that_can_never_match() {
    let weir = logging_at("").start();
    let client = weir.client();
    for value in ["alice", "bob"] {
        for key in ["user", "path", "staff", "health", "usr"] {
            client.call("test", &[&format!("{key}={value}")]);
        }
        client.call("test", &[&format!("user={value},path=/login")]);
        client.call("tset", &[&format!("user={value}")]);
        client.send(request_of("test", [with_limit("sent=a")])).unwrap();
    }
    drop(client);
    let lines = lines_about_calls(weir);
    assert_eq!(
        lines
            .iter()
            .map(|line| json!([line["level"], line["domain"], line["keys"], line["known"]]))
            .collect::<Value>(),
        json!([
            ["warning", "test", "usr", null],
            ["warning", "test", "user,path", null],
            ["warning", "tset", null, "test"]
        ])
    );
}

#[test]
fn debug_shows_each_call_with_its_rules_and_hides_the_values() {
    let weir = logging_at("debug").start();
    let rules = weir.rules_folder();
    let client = weir.client();
    client.call("test", &["user=alice", "staff=alice"]);
    client.call("test", &["user=alice", "usr=alice", "path=alice"]);
    client.send(request_of("test", [with_limit("sent=alice")])).unwrap();
    client.call("tset", &["user=alice"]);
    client.send(request_of("", [descriptor("user=alice")])).unwrap_err();
    drop(client);
    let lines = lines_about_calls(weir);
    assert!(!json!(lines).to_string().contains("alice"));
    let calls = lines.iter().filter(|line| line["@message"] == "call").map(|line| {
        let [domain, verdict, descriptors] =
            ["domain", "verdict", "descriptors"].map(|field| line[field].as_str().unwrap());
        format!("{domain} {verdict} {descriptors}")
            .replace(ALICE, "#")
            .replace(&format!("{}/", rules.display()), "")
    });
    assert_eq!(
        calls.collect::<Vec<_>>(),
        [
            "test OK user=# -> rule test.user at rules.yaml:3: within its limits; \
             staff=# -> rule test.staff at rules.yaml:5: unlimited",
            "test OVER_LIMIT user=# -> rule test.user at rules.yaml:3: over 1 request per year; \
             usr=# -> no rule: the key of entry 1 is unknown there; \
             path=# -> no rule: the value of entry 1 matches nothing",
            "test OK sent=# -> limit from Envoy: within its limits",
            "tset OK user=# -> no rule: the domain is unknown",
            " error user=#",
        ]
    );
}

#[test]
fn debug_shows_values_where_the_refusal_log_does() {
    let weir = logging_at("debug").env("WEIR_REFUSAL_LOG", "values").start();
    weir.client().call("test", &["health=a\nb"]);
    let lines = lines_about_calls(weir);
    assert_eq!(lines[0]["descriptors"], "health=a%0Ab -> no rule: what it matches has no limit");
}
