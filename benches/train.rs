//! The load from which `scripts/build-release` takes its profile: every algorithm and feature on each kind of store, in
//! groups and alone, with Envoy's headers. It has none of the benchmarks' rules, so that they measure a build which has
//! not seen them.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a run fails by panicking")]

#[path = "common/mod.rs"]
pub mod common;
#[path = "../tests/support/mod.rs"]
pub mod support;

use clap::Parser;
use prost::Message;
use prost_types::value::Kind;

use self::common::contender::Store;
use self::common::http1::{Callers, Route};
use self::common::load::{Generator, Load, Pace};
use self::common::programs::Programs;
use self::common::tally::Tally;
use self::common::workload::Shape;
use self::support::grpc::{RateLimitDescriptor, RateLimitRequest, descriptor, request_of};
use self::support::http;
use self::support::process::{PATIENCE, free_port};
use self::support::weir::Weir;

/// A domain, a weight, and descriptors that are separated by spaces. `#` stands for a client and `%` for the call's
/// number. A descriptor's own cost follows a colon, and a negative one is a refund.
const CALLS: &[(&str, usize, &str)] = &[
    ("plain", 8, "remote_address=10.7.#.1"),
    ("plain", 12, "generic_key=edge user=u# user=u#,path=/orders"),
    ("plain", 8, "remote_address=10.8.#.1 user=u#,method=POST"),
    ("plain", 2, "user=partner other=# user=u#,method=GET"),
    ("plain", 4, "generic_key=edge spent=#"),
    ("algorithms", 2, "window=#"),
    ("algorithms", 4, "tokens=# tokens=t#"),
    ("algorithms", 1, "leased=all tokens=l#"),
    ("algorithms", 1, "queue=#"),
    ("algorithms", 1, "log=#"),
    ("algorithms", 1, "job=#,id=%"),
    ("algorithms", 1, "job=#,id=%:-1"),
    ("plans", 2, "org=o#"),
    ("plans", 1, "org=p#,plan=pro"),
    ("plans", 1, "org=o#,model=large"),
    ("plans", 2, "open=#"),
    ("whole", 3, "remote_address=192.0.#.1 user=U# path=/exports/%"),
    ("plans", 3, "open=# spent=#"),
    ("features", 2, "tenant=t# tenant=t#,path=/v2/orders tenant=t#,path=/files/%"),
    ("features", 1, "remote_address=10.9.#.1 model=small model=large"),
    ("features", 1, "budget=#:0"),
    ("features", 1, "budget=#:900"),
    ("features", 1, "team=#"),
    ("features", 1, "login=#"),
    ("features", 1, "backend=shop,client=c#,priority=normal"),
];
const CLIENTS: usize = 250;

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    programs: Programs,
    /// The calls for each unit of weight, on a single Redis
    #[arg(long, default_value_t = 2000)]
    calls: usize,
}

fn main() {
    let Arguments { programs, calls } = Arguments::parse();
    let patience = format!("{}s", PATIENCE.as_secs());
    let metrics_port = free_port();
    let contender = (programs.weir().with_rules(include_str!("train.yaml")))
        .weir_env("PROMETHEUS_ADDR", format!("127.0.0.1:{metrics_port}"))
        .weir_env("WEIR_MEMORY_BUCKETS", 1_000_000)
        .weir_env("WEIR_STORE_TIMEOUT", &patience)
        .weir_env("WEIR_REDIS_STALL_TIMEOUT", &patience)
        .weir_env("WEIR_AUTH_TIMEOUT", &patience);
    for (store, calls) in [(Store::Redis, calls), (Store::Embedded, calls / 3), (Store::Cluster, calls / 10)]
    {
        let mut running = contender.on(store).start();
        train(&running.service, calls.max(8));
        assert_eq!(http::get(&format!("http://127.0.0.1:{metrics_port}/metrics"), &[]).status, 200);
        // The counts are written at a clean exit.
        running.service.process.signal("TERM");
        assert!(running.service.process.wait_for_exit().success());
    }
}

fn train(weir: &Weir, calls: usize) {
    let clients: String = (0..CLIENTS).step_by(2).map(|client| format!("o{client},pro,17\n")).collect();
    let import = http::post(
        &weir.url("WEIR_ADMIN_PORT", "/v1/clients"),
        &format!("client,plan,billing_day\n{clients}"),
    );
    assert_eq!(import.status, 200, "{}", import.body);

    for (domain, weight, descriptors) in CALLS {
        send(weir, (0..weight * calls).map(|number| request(domain, descriptors, number)));
    }

    // Each ticket is fetched by a client whose headers and frames are not Envoy's.
    let client = weir.client();
    let report = |number| {
        let descriptors = ["team=r#", "backend=api,client=c#,priority=critical"][number % 2];
        let answer = client.send(request("features", descriptors, number)).unwrap();
        let Kind::StringValue(ticket) = answer.dynamic_metadata?.fields.remove("ticket.features")?.kind?
        else {
            return None;
        };
        Some(request("features", &format!("{descriptors},weir_ticket={ticket}:300"), number))
    };
    send(weir, (0..calls / 2).filter_map(report));
    client.health("").unwrap();

    for route in [Route::ForwardAuth, Route::Json] {
        let load = Load { clients: calls as u64 / 3, in_flight: 32, ..Load::of(Shape::Layered) };
        assert_answered(&Callers::connect(route, load, weir).repeat(4 * calls as u64));
    }
}

/// Sends a twentieth of the requests one at a time, and the rest in groups.
fn send(weir: &Weir, requests: impl Iterator<Item = RateLimitRequest>) {
    let messages = Vec::from_iter(requests.map(|request| request.encode_to_vec())).leak();
    let (alone, together) = messages.split_at(messages.len() / 20);
    for (messages, in_flight, pace) in [(alone, 1, Pace::Bursts), (together, 128, Pace::Closed)] {
        let load = Load { in_flight, pace, deadline: PATIENCE, ..Load::of(Shape::Given(messages)) };
        assert_answered(&Generator::new(load, weir).run_to(messages.len() as u64));
    }
}

/// A profile of errors would make the build slow on answers.
fn assert_answered(tally: &Tally) {
    assert_eq!(tally.failures(), 0, "calls failed during the training");
}

fn request(domain: &str, descriptors: &str, number: usize) -> RateLimitRequest {
    let text = descriptors.replace('#', &(number % CLIENTS).to_string()).replace('%', &number.to_string());
    let read = |text: &str| {
        let (entries, cost) = text
            .split_once(':')
            .map_or((text, None), |(entries, cost)| (entries, Some(cost.parse::<i64>().unwrap())));
        RateLimitDescriptor {
            hits_addend: cost.map(i64::unsigned_abs),
            is_negative_hits: cost.is_some_and(i64::is_negative),
            ..descriptor(entries)
        }
    };
    request_of(domain, text.split(' ').map(read))
}
