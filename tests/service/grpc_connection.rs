//! Calls whose connection closes or whose caller leaves, malformed calls, and the thread of a connection.

use std::io::Write;

use prost_types::value::Kind;

use crate::support::frames::{RawClient, SHOULD_RATE_LIMIT, framed};
use crate::support::grpc::{Code, RateLimitDescriptor, RateLimitRequest, descriptor, request, request_of};
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::relay::Relay;
use crate::support::weir::{Weir, daily, each_user, on_both_stores};
use crate::support::{http, runtime};

const BUDGET: &str = "unit: day, requests_per_unit: 100000, reserve: 4000";

/// The descriptor of the report of a new reservation.
fn reserve(weir: &Weir) -> String {
    let metadata = weir.client().call("test", &["user=ann"]).dynamic_metadata.unwrap();
    let Some(Kind::StringValue(ticket)) = &metadata.fields["ticket.test"].kind else {
        panic!("{metadata:?}")
    };
    ticket.clone()
}

fn report(ticket: &str, cost: u64) -> RateLimitRequest {
    let entries = descriptor(&format!("user=ann,weir_ticket={ticket}"));
    request_of("test", [RateLimitDescriptor { hits_addend: Some(cost), ..entries }])
}

fn post(weir: &Weir, descriptor: &str) -> std::net::TcpStream {
    let body = format!(r#"{{"domain": "test", "descriptors": [{descriptor}]}}"#);
    let head = format!("POST /json HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n", body.len());
    http::open(weir.port("PORT"), (head + &body).as_bytes())
}

#[track_caller]
fn wait_for_remaining(weir: &Weir, descriptor: &str, remaining: u32) {
    let probe = weir.client();
    wait_until(&format!("{descriptor} has {remaining} left"), || {
        probe.remaining("test", descriptor) == remaining
    });
}

#[test]
fn reports_that_have_arrived_whole_count_however_their_connection_ends() {
    on_both_stores(|setup| {
        let weir = setup.rules(&each_user(BUDGET)).patient().start();
        let endings: [fn(&mut RawClient, &[u32]); 4] = [
            |_, _| {},
            |client, _| client.break_off(),
            // No connection may have a stream with this number.
            |client, _| client.reset(0),
            |client, streams| {
                streams.iter().for_each(|stream| client.reset(*stream));
                client.go_away();
            },
        ];
        let mut left = 100_000;
        for (ending, is_established) in endings.iter().flat_map(|ending| [(ending, true), (ending, false)]) {
            let tickets = [(); 20].map(|()| reserve(&weir));
            let mut established = is_established.then(|| RawClient::connect(weir.port("GRPC_PORT")));
            established.iter_mut().for_each(RawClient::wait_until_read);
            weir.process.signal("STOP");
            let mut client = established.unwrap_or_else(|| RawClient::connect(weir.port("GRPC_PORT")));
            let streams = tickets.map(|ticket| client.call(&report(&ticket, 100), "20m"));
            ending(&mut client, &streams);
            client.flush();
            drop(client);
            weir.process.signal("CONT");
            left -= 2000;
            wait_for_remaining(&weir, "user=ann", left);
        }

        let entries = format!(
            r#"{{"key": "user", "value": "ann"}}, {{"key": "weir_ticket", "value": "{}"}}"#,
            reserve(&weir)
        );
        weir.process.signal("STOP");
        post(&weir, &format!(r#"{{"entries": [{entries}], "hitsAddend": 100}}"#)).flush().unwrap();
        weir.process.signal("CONT");
        wait_for_remaining(&weir, "user=ann", left - 100);
    });
}

#[test]
fn a_report_of_nothing_is_settled_after_its_deadline() {
    on_both_stores(|setup| {
        let weir = setup.rules(&each_user(BUDGET)).start();
        let mut client = RawClient::connect(weir.port("GRPC_PORT"));
        client.call(&report(&reserve(&weir), 0), "1n");
        client.flush();
        wait_for_remaining(&weir, "user=ann", 100_000);
    });
}

#[test]
fn places_and_reservations_come_back_when_their_check_goes_unanswered() {
    let redis = Redis::start();
    let relay = Relay::before(redis.port());
    let rules = format!(
        "{}  - {{ key: job, rate_limit: {{ algorithm: concurrency, max_in_flight: 8, hold_timeout: 1h, holder_key: id }} }}",
        each_user(BUDGET)
    );
    let weir = Weir::setup().rules(&rules).redis_at(&relay.address()).patient().start();
    let witness = Weir::setup().rules(&rules).redis(&redis).patient().start();
    let assert_given_back = |open: &dyn Fn() -> Box<dyn FnOnce()>| {
        relay.hold_replies(true);
        let leave = open();
        wait_for_remaining(&witness, "job=a,id=probe", 0);
        wait_for_remaining(&witness, "user=ann", 100_000 - 8 * 4000);
        leave();
        relay.hold_replies(false);
        wait_for_remaining(&witness, "job=a,id=probe", 8);
        wait_for_remaining(&witness, "user=ann", 100_000);
    };

    let assert_over_grpc = |leave: fn(RawClient, &[u32])| {
        assert_given_back(&|| {
            let mut client = RawClient::connect(weir.port("GRPC_PORT"));
            let check = |id| request("test", &[&format!("job=a,id={id}"), "user=ann"]);
            let streams = Vec::from_iter((0..8).map(|id| client.call(&check(id), "1H")));
            client.flush();
            Box::new(move || leave(client, &streams))
        });
    };
    assert_over_grpc(|mut client, streams| {
        streams.iter().for_each(|stream| client.reset(*stream));
        client.wait_until_read();
    });
    assert_over_grpc(|client, _| client.hang_up());
    assert_given_back(&|| {
        let check = |id| {
            let job = format!(r#"{{"key": "job", "value": "a"}}, {{"key": "id", "value": "{id}"}}"#);
            post(
                &weir,
                &format!(r#"{{"entries": [{job}]}}, {{"entries": [{{"key": "user", "value": "ann"}}]}}"#),
            )
        };
        let streams = Vec::from_iter((0..8).map(check));
        Box::new(move || streams.into_iter().for_each(http::hang_up))
    });
}

#[test]
fn a_reservation_comes_back_when_its_caller_leaves_a_leaky_buckets_queue() {
    let queue =
        "{ key: queue, rate_limit: { algorithm: leaky_bucket, unit: hour, requests_per_unit: 1, burst: 5 } }";
    let weir =
        Weir::setup().rules(&format!("{}  - {queue}", each_user(BUDGET))).env("WEIR_MAX_HOLD", "24h").start();
    assert!(weir.client().admits("test", &["queue=a"]));
    let mut client = RawClient::connect(weir.port("GRPC_PORT"));
    client.call(&request("test", &["queue=a", "user=ann"]), "9H");
    client.flush();
    wait_for_remaining(&weir, "user=ann", 96_000);
    drop(client);
    wait_for_remaining(&weir, "user=ann", 100_000);
}

#[test]
fn a_malformed_call_gets_its_status_and_charges_nothing() {
    let weir = Weir::start(&daily(5));
    let whole = framed(&request("test", &["user=ann"]));
    let status = |path: &str, encoding: &str, body: &[u8]| {
        runtime().block_on(async {
            let socket = tokio::net::TcpStream::connect(weir.grpc_address()).await.unwrap();
            let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
            tokio::spawn(connection);
            let head = ::http::Request::post(format!("http://weir{path}")).header("grpc-encoding", encoding);
            let (answer, mut sender) = client.send_request(head.body(()).unwrap(), false).unwrap();
            sender.send_data(body.to_vec().into(), true).unwrap();
            tonic::Status::from_header_map(answer.await.unwrap().headers()).map(|status| status.code())
        })
    };
    let compressed = [&[1], &whole[1..]].concat();
    for body in [&[][..], &whole[..3], &whole[..9], &compressed, b"\0\0\0\0\x01\xff"] {
        assert_eq!(status(SHOULD_RATE_LIMIT, "identity", body), Some(tonic::Code::Internal), "{body:?}");
    }
    assert_eq!(status(SHOULD_RATE_LIMIT, "gzip", &compressed), Some(tonic::Code::Unimplemented));
    assert_eq!(status("/other.Service/Method", "identity", &whole), Some(tonic::Code::Unimplemented));
    assert_eq!(weir.client().remaining("test", "user=ann"), 5);
    assert_eq!(status(SHOULD_RATE_LIMIT, "identity", &whole), None);
}

#[test]
#[cfg(target_os = "linux")]
fn busy_connections_spread_over_the_threads_and_lose_no_call() {
    let weir = Weir::setup().rules(&daily(1_000_000)).env("WEIR_THREADS", 2).start();
    // Each Envoy opens one connection for its health checks and one for its calls, so those for calls meet on one
    // thread.
    let connect = |_| {
        let mut client = RawClient::connect(weir.port("GRPC_PORT"));
        client.wait_until_read();
        client
    };
    let mut connections = Vec::from_iter((0..8).map(connect));
    let (check, mut calls) = (request("test", &["user=ann"]), 0);
    wait_until("each thread does a third of the work or more", || {
        let before = weir.thread_times("weir-grpc");
        for _ in 0..5 {
            for client in connections.iter_mut().step_by(2) {
                let streams = [(); 20].map(|()| client.call(&check, "1H"));
                assert_eq!(client.verdict(streams[19]), Some(Code::Ok));
                calls += 20;
            }
        }
        let spent =
            Vec::from_iter(weir.thread_times("weir-grpc").iter().zip(before).map(|(now, then)| now - then));
        spent.iter().all(|time| *time > spent.iter().sum::<u64>() / 3)
    });
    wait_for_remaining(&weir, "user=ann", 1_000_000 - calls);
}
