use serde_json::{Value, json};

use super::{RULES, send_traffic};
use crate::support::grpc::{entries, request_of};
use crate::support::process::wait_until;
use crate::support::weir::{Setup, Weir};

fn json_logging() -> Setup {
    Weir::setup()
        .rules(RULES)
        .env("LOG_FORMAT", "json")
        .env("LOG_LEVEL", "warn")
        .env("WEIR_REFUSAL_LOG_SALT", "pepper")
}

/// Every whole line must be JSON.
fn refusals(weir: &Weir) -> Vec<Value> {
    let log = weir.process.log();
    let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let events = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
    events.filter(|event| event["@message"] == "refused").collect()
}

#[test]
fn real_and_shadow_refusals_are_logged_as_digests_by_shutdown() {
    let mut weir = json_logging().env("LOG_LEVEL", "debug").start();
    send_traffic(&weir);
    weir.process.signal("TERM");
    weir.process.wait_for_exit();
    let mut lines = refusals(&weir);
    lines.sort_by_key(|line| line["shadow"] == true);
    let summary = lines.iter().map(|line| json!([line["rule"], line["shadow"], line["count"]]));
    assert_eq!(summary.collect::<Value>(), json!([["test.user", false, 2], ["test.plan.user.ip", true, 2]]));
    // From `printf %s pepperalice | sha256sum`.
    assert_eq!(lines[0]["descriptor"], "user=sha256:b1b68da447843a65");
    assert!(!lines[1].to_string().contains("10.0.0.1") && !lines[1].to_string().contains("10_0_0_1"));
}

#[test]
fn a_flooder_hides_nobody_and_values_stay_text() {
    let setup = json_logging().env("WEIR_REFUSAL_LOG", "values").env("WEIR_REFUSAL_LOG_LINES", 4);
    let weir = setup.env("WEIR_REFUSAL_LOG_INTERVAL", "100ms").start();
    let client = weir.client();
    for user in 0..10 {
        let odd = [b"\n\"\xff,", user.to_string().as_bytes()].concat();
        client.send(request_of("test", vec![entries([("user", odd)]); 6])).unwrap();
        (0..50).for_each(|_| drop(client.call("test", &["user=flooder"])));
    }
    let count = |descriptor: &str| -> u64 {
        let lines = refusals(&weir).into_iter().filter(|line| line["descriptor"] == descriptor);
        lines.map(|line| line["count"].as_u64().unwrap()).sum()
    };
    wait_until("all of the flooder's refusals", || count("user=flooder") == 495);
    for user in 0..10 {
        wait_until("each quiet client", || count(&format!("user=%0A\"%FF%2C{user}")) == 1);
    }
}

#[test]
fn the_error_that_stops_the_start_reaches_the_log() {
    let log = json_logging().rules("domain: test\nbogus: 1").failure();
    let last: Value = serde_json::from_str(log.lines().last().unwrap()).unwrap();
    assert!(last["level"] == "error" && last["@message"].as_str().unwrap().contains("bogus"), "{log}");
}
