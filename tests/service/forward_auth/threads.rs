//! Forward auth's connections: they are the workers', and have a bound of their own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use super::{ACME, ORG, daily, limiting};
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::weir::Weir;
use crate::support::{http, in_parallel};

const CHECK: &[u8] = b"GET /auth/api HTTP/1.1\r\nhost: weir\r\nx-org-id: acme\r\n\r\n";
const HEALTH: &[u8] = b"HEAD /healthcheck HTTP/1.1\r\nhost: weir\r\n\r\n";

/// The head of the next answer, which must have no body.
fn next_head(stream: &TcpStream) -> String {
    BufReader::new(stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect()
}

fn exchange(mut stream: &TcpStream, request: &[u8]) -> String {
    stream.write_all(request).unwrap();
    let head = next_head(stream);
    assert!(head.starts_with("HTTP/1.1 200"), "{head}");
    head
}

#[test]
#[cfg(target_os = "linux")]
fn the_checks_are_answered_by_a_worker() {
    let weir = Weir::start(&daily(ORG, 1_000_000));
    let time_of = |name: &str| weir.thread_times(name).iter().sum::<u64>();
    let assert_on_a_worker = |checks: &dyn Fn()| {
        let before = (time_of("weir-grpc"), time_of(""));
        (0..500).for_each(|_| checks());
        let (workers, all) = (time_of("weir-grpc") - before.0, time_of("") - before.1);
        assert!(workers > all / 2, "{workers} of {all} ns");
    };
    let stream = http::open(weir.port("PORT"), b"");
    assert_on_a_worker(&|| drop(exchange(&stream, CHECK)));

    // This connection begins on the control thread.
    let agent = http::agent();
    agent.get(weir.url("PORT", "/ready")).call().unwrap().body_mut().read_to_vec().unwrap();
    let call = r#"{"domain": "api", "descriptors": [{"entries": [{"key": "k", "value": "acme"}]}]}"#;
    assert_on_a_worker(&|| {
        let answer = agent.post(weir.url("PORT", "/json")).send(call).unwrap().body_mut().read_to_string();
        assert!(answer.unwrap().contains("limitRemaining"));
    });
}

#[test]
fn a_connection_serves_every_route_and_leaves_the_control_thread_after_a_check() {
    let weir = Weir::start(&daily(ORG, 9));
    let on_a_worker = http::open(weir.port("PORT"), b"");
    for request in [CHECK, HEALTH, CHECK] {
        assert!(!exchange(&on_a_worker, request).contains("connection: close"));
    }
    let on_control = http::open(weir.port("PORT"), b"");
    exchange(&on_control, HEALTH);
    assert!(exchange(&on_control, CHECK).contains("connection: close"));
}

#[test]
fn past_the_bound_on_connections_checks_are_still_answered() {
    let weir = Weir::setup().rules(&daily(ORG, 9)).env("WEIR_AUTH_MAX_CONNECTIONS", 1).start();
    let first = http::open(weir.port("PORT"), b"");
    exchange(&first, CHECK);
    assert!(exchange(&http::open(weir.port("PORT"), b""), CHECK).contains("connection: close"));
    weir.process.wait_for_log("WEIR_AUTH_MAX_CONNECTIONS");
    assert!(exchange(&first, CHECK).contains("ratelimit-remaining: 6"));
}

#[test]
fn a_held_check_keeps_no_health_check_out_and_is_answered_through_a_drain() {
    let queue = limiting(
        ORG,
        "algorithm: leaky_bucket, unit: second, unit_multiplier: 2, requests_per_unit: 1, burst: 5",
    );
    let weir = Weir::setup().rules(&queue).env("WEIR_AUTH_TIMEOUT", "1m").env("WEIR_HTTP_MAX_CONNECTIONS", 1);
    let mut weir = weir.start();
    let stream = http::open(weir.port("PORT"), b"");
    exchange(&stream, CHECK);
    let calls = || weir.stat("ratelimit.service.rate_limit.api.k.total_hits");
    (&stream).write_all(CHECK).unwrap();
    wait_until("the second check has its turn", || calls() == 2);
    assert_eq!(weir.healthcheck().status, 200);

    weir.process.signal("TERM");
    assert!(next_head(&stream).starts_with("HTTP/1.1 200"));
    assert!(weir.process.wait_for_exit().success());
}

#[test]
fn a_check_is_not_held_past_the_proxys_patience() {
    let weir =
        Weir::start(&limiting(ORG, "algorithm: leaky_bucket, unit: minute, requests_per_unit: 2, burst: 5"));
    assert_eq!([(); 2].map(|()| http::get(&weir.url("PORT", "/auth/api"), ACME).status), [200, 429]);
}

#[test]
fn parallel_checks_on_two_nodes_admit_exactly_the_limit() {
    let redis = Redis::start();
    let node = || Weir::setup().rules(&daily(ORG, 150)).redis(&redis).env("WEIR_THREADS", 2);
    let patient = || node().env("WEIR_AUTH_TIMEOUT", "30s").patient().start();
    let nodes = [patient(), patient()];
    let statuses = in_parallel(16, |number| {
        let (agent, url) = (http::agent(), nodes[number % 2].url("PORT", "/auth/api"));
        [(); 20].map(|()| agent.get(&url).header("x-org-id", "acme").call().unwrap().status().as_u16())
    });
    let count = |wanted| statuses.iter().flatten().filter(|status| **status == wanted).count();
    assert_eq!((count(200), count(429)), (150, 170));
}
