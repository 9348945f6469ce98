//! Seeded random changes through two nodes at once, with restarts and an emptied Redis.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::seed::seed;
use crate::support::weir::Weir;

const RULES: &str = "domain: test
client_key: user
descriptors:
  - key: user
    rate_limits:
      - { name: steady, algorithm: token_bucket, unit: hour, requests_per_unit: 10 }
      - { name: monthly, unit: month, calendar: true, requests_per_unit: 100000000 }
plans: { small: { steady: 5 }, large: { steady: 500 } }
";
const CLIENTS: usize = 5;
const ROUNDS: usize = 6;
const CHANGES: usize = 25;

/// What the acknowledged changes add up to, by client and field. An absent field is null.
type Expected = BTreeMap<(usize, &'static str), Value>;

/// Sends a change until it is acknowledged. Sending one again is always safe.
fn change(weir: &Weir, method: &str, path: &str, body: Value) {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    wait_until("the change is acknowledged", || match weir.admin(method, path, &body).status {
        503 => false,
        status => {
            status < 300 || (method, status) == ("DELETE", 404) || panic!("{method} {path} {body}: {status}")
        }
    });
}

/// Each of the two operators has fields of its own in the same assignments, so that the result has one right value.
fn operate(weir: &Weir, is_first: bool, random: &mut Rng, expected: &mut Expected) {
    let client = random.usize(..CLIENTS);
    let path = |kind: &str| format!("/v1/{kind}/c{client}");
    let amount = random.choice([2, 30, 1000]).unwrap();
    let mut expect = |field, value: Value| drop(expected.insert((client, field), value));
    let hourly = json!({ "unit": "hour", "requests_per_unit": amount });
    match (is_first, random.u8(..6)) {
        (true, 0..3) => {
            let plan = json!(random.choice([None, Some("small"), Some("large")]).unwrap());
            change(weir, "PATCH", &path("clients"), json!({ "plan": plan }));
            expect("plan", plan);
        }
        (true, 3) => {
            change(weir, "PUT", &path("limits"), json!({ "rate_limit": hourly }));
            expect("lasting", json!(amount));
            expect("temporary", Value::Null);
        }
        (true, 4) => {
            let lasts = random.bool();
            change(
                weir,
                "PUT",
                &path("limits"),
                json!({ "rate_limit": hourly, "expires_in": if lasts { 3600.0 } else { 0.1 } }),
            );
            expect("temporary", json!(lasts.then_some(amount)));
        }
        (true, _) => {
            change(weir, "DELETE", &path("limits"), Value::Null);
            ["lasting", "temporary"].into_iter().for_each(|field| expect(field, Value::Null));
        }
        (false, 0..3) => {
            let day = json!(Some(random.u8(..20)).filter(|day| *day > 0));
            change(weir, "PATCH", &path("clients"), json!({ "billing_day": day }));
            expect("billing_day", day);
        }
        (false, 3 | 4) => {
            change(weir, "PUT", &path("boosts"), json!({ "limits": { "steady": amount } }));
            expect("boost", json!(amount));
        }
        (false, _) => {
            change(weir, "DELETE", &path("boosts"), Value::Null);
            expect("boost", Value::Null);
        }
    }
    // The client takes all that it has left.
    let user = format!("user=c{client}");
    let steady = &weir.buckets(&user)[0];
    if let Some(fresh_in) = steady["fresh_in_seconds"].as_f64() {
        assert!(
            fresh_in <= 3600.0 * (1.0 + 1.0 / steady["size"].as_f64().unwrap()),
            "{user} waits too long: {steady}"
        );
        weir.spend(&user, steady["remaining"].as_u64().unwrap().max(1));
    }
}

fn found(weir: &Weir) -> Expected {
    let mut found = Expected::new();
    for client in 0..CLIENTS {
        let all = weir.report(&format!("/v1/buckets/c{client}"));
        let top = &all["override"];
        let [temporary, lasting] =
            if top["expires_at"].is_null() { [&Value::Null, top] } else { [top, &top["beneath"]] };
        let fields = [
            ("plan", &all["assignment"]["plan"]),
            ("billing_day", &all["assignment"]["billing_day"]),
            ("boost", &all["boost"]["limits"]["steady"]),
            ("temporary", &temporary["rate_limit"]["requests_per_unit"]),
            ("lasting", &lasting["rate_limit"]["requests_per_unit"]),
        ];
        found.extend(
            fields
                .into_iter()
                .filter(|(_, it)| !it.is_null())
                .map(|(field, it)| ((client, field), it.clone())),
        );
    }
    found
}

#[test]
fn every_acknowledged_change_stands_and_nobody_waits_longer_than_a_refill() {
    let (redis, mut random) = (Redis::start(), Rng::with_seed(seed()));
    let start = || Weir::setup().rules(RULES).redis(&redis).patient().start();
    let (mut nodes, mut expected) = ([start(), start()], Expected::new());
    for round in 0..ROUNDS {
        let empties_at = (round % 2 == 1).then(|| random.usize(..CHANGES));
        let operator = |index: usize, mut random: Rng| {
            let mut own = Expected::new();
            for step in 0..CHANGES {
                if index == 0 && empties_at == Some(step) {
                    redis.call(&["FLUSHALL"]);
                }
                operate(&nodes[index], index == 0, &mut random, &mut own);
            }
            own
        };
        let changes = std::thread::scope(|scope| {
            let threads = [(0, random.fork()), (1, random.fork())]
                .map(|(index, it)| scope.spawn(move || operator(index, it)));
            threads.map(|thread| thread.join().unwrap())
        });
        expected.extend(changes.into_iter().flatten());
        expected.retain(|_, value| !value.is_null());

        let stopped = &mut nodes[random.usize(..2)];
        stopped.process.signal("TERM");
        assert!(stopped.process.wait_for_exit().success());
        *stopped = start();
        for node in &nodes {
            wait_until(&format!("round {round} ends with {expected:?}"), || found(node) == expected);
        }
    }
}
