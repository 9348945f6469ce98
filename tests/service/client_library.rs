//! `weir_ratelimit::client` against the running binary.

use std::convert::Infallible;
use std::fs;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use tower::{Layer, ServiceExt, service_fn};
use weir_ratelimit::client::{Builder, Client, Decision, Descriptor, Error, LimitLayer, OnFailure};

use crate::support::certificates::Authority;
use crate::support::process::{PATIENCE, free_port, wait_until};
use crate::support::redis::Redis;
use crate::support::runtime;
use crate::support::weir::{Weir, daily, each_user, on_both_stores};

fn builder(weir: &Weir) -> Builder {
    Client::builder(format!("http://{}", weir.grpc_address()), "test").timeout(PATIENCE)
}

fn try_build(builder: Builder) -> Result<Client, Error> {
    let _inside = runtime().enter();
    builder.build()
}

fn build(builder: Builder) -> Client {
    try_build(builder).unwrap()
}

fn ann() -> Descriptor {
    Descriptor::new("user", "ann")
}

fn check(client: &Client, descriptor: Descriptor) -> Decision {
    runtime().block_on(client.check([descriptor]))
}

#[test]
fn a_check_says_what_is_left_and_when_to_retry() {
    let weir = Weir::start(&each_user("algorithm: sliding_log, unit: hour, requests_per_unit: 5"));
    let client = build(builder(&weir));
    let admitted = check(&client, ann().cost(4));
    assert_eq!((admitted.is_admitted(), admitted.remaining(), admitted.retry_after()), (true, Some(1), None));
    let refused = check(&client, ann().cost(2));
    assert!(!refused.is_admitted() && refused.error().is_none());
    assert!((3500..=3601).contains(&refused.retry_after().unwrap().as_secs()), "{refused:?}");
    assert_eq!(check(&client, Descriptor::new("user", b"caf\xe9")).remaining(), Some(4));
    assert_eq!(check(&client, ann().and("no", "rule")).remaining(), None);
    assert!(runtime().block_on(client.check([])).is_admitted());
}

#[test]
fn parallel_checks_admit_exactly_the_limit() {
    on_both_stores(|setup| {
        let weir = setup.rules(&daily(700)).patient().start();
        let client = build(builder(&weir));
        let decisions = runtime().block_on(join_all((0..1500).map(|_| client.check([ann()]))));
        assert_eq!(decisions.iter().find_map(Decision::error).map(ToString::to_string), None);
        assert_eq!(decisions.iter().filter(|decision| decision.is_admitted()).count(), 700);
    });
}

#[test]
fn settling_corrects_the_estimate_and_leaves_other_limits_alone() {
    let rules = "domain: test
descriptors:
  - { key: user, rate_limit: { unit: day, requests_per_unit: 10000, reserve: 4000 } }
  - { key: calls, rate_limit: { unit: day, requests_per_unit: 10 } }";
    on_both_stores(|setup| {
        let weir = setup.rules(rules).start();
        let client = build(builder(&weir));
        let reserve =
            |user: Descriptor| runtime().block_on(client.reserve([user, Descriptor::new("calls", "all")]));
        // A check of cost 0 would take the estimate.
        let left_of = |descriptor| {
            let url = weir.url("WEIR_ADMIN_PORT", &format!("/v1/domains/test/buckets/{descriptor}"));
            crate::support::http::get(&url, &[]).json()["buckets"][0]["remaining"].as_u64().unwrap()
        };
        let left = || ["user=ann", "calls=all"].map(left_of);

        let (first, second, refused) = (reserve(ann()), reserve(ann().cost(5000)), reserve(ann()));
        assert_eq!((left(), refused.decision().is_admitted()), ([1000, 8], false));
        assert!(matches!(runtime().block_on(refused.settle(1)), Err(Error::NothingReserved)));
        runtime().block_on(first.settle(0)).unwrap();
        assert_eq!(left(), [5000, 8]);
        runtime().block_on(second.settle(7000)).unwrap();
        assert_eq!(left(), [3000, 8]);
        drop(reserve(ann().cost(500)));
        assert_eq!(left(), [2500, 7]);
    });
}

#[test]
fn without_a_verdict_it_fails_open_or_closed_and_then_reconnects() {
    let mut redis = Redis::start();
    let mut weir = Weir::setup().rules(&daily(9)).redis(&redis).start();
    let open = build(builder(&weir));
    let closed = build(builder(&weir).on_failure(OnFailure::Refuse));
    let assert_unavailable = || {
        for (client, is_admitted) in [(&open, true), (&closed, false)] {
            let decision = check(client, ann());
            assert!(matches!(decision.error(), Some(Error::Unavailable(_))), "{decision:?}");
            assert_eq!(decision.is_admitted(), is_admitted);
        }
    };
    redis.kill();
    assert_unavailable();

    weir.process.signal("STOP");
    let hurried = build(builder(&weir).timeout(Duration::from_millis(100)));
    // Both timers are in one task, so they end in their order however long the machine pauses.
    let late = runtime().block_on(async {
        tokio::select! {
            biased;
            late = hurried.check([ann()]) => late,
            () = async { tokio::time::sleep(Duration::from_millis(200)).await } => panic!("the timeout was not kept"),
        }
    });
    assert!(matches!(late.error(), Some(Error::TimedOut(_))) && late.is_admitted(), "{late:?}");

    weir.process.kill();
    assert_unavailable();
    let _again = Weir::setup().rules(&daily(9)).env("GRPC_PORT", weir.port("GRPC_PORT")).start();
    wait_until("the client has reconnected", || check(&closed, ann()).is_admitted());
}

#[test]
fn it_speaks_mutual_tls() {
    let authority = Authority::generate();
    let (server, own) = (authority.issue(&["127.0.0.1"]), authority.issue(&["service"]));
    let weir = Weir::setup().rules(&daily(9)).env("GRPC_SERVER_USE_TLS", true);
    let weir = weir.env("GRPC_SERVER_TLS_CERT", &server.certificate).env("GRPC_SERVER_TLS_KEY", &server.key);
    let weir = weir.env("GRPC_CLIENT_TLS_CACERT", authority.certificate()).start();
    let read = |path: &str| fs::read(path).unwrap();
    let trusting = |authority: &Authority| {
        let builder = Client::builder(format!("https://{}", weir.grpc_address()), "test").timeout(PATIENCE);
        builder.tls_authority(read(&authority.certificate()))
    };
    let known = |builder: Builder| build(builder.tls_identity(read(&own.certificate), read(&own.key)));
    assert_eq!(check(&known(trusting(&authority)), ann()).remaining(), Some(8));
    assert!(check(&build(trusting(&authority)), ann()).error().is_some());
    let error = check(&known(trusting(&Authority::generate())), ann()).error().unwrap().to_string();
    assert!(error.contains("certificate"), "{error}");
}

#[test]
fn a_setting_that_cannot_work_is_named() {
    let at = |url: &str| Client::builder(url, "test");
    for (builder, cause) in [
        (at("weir:8081"), "must begin with http://"),
        (at("http://a b"), "invalid"),
        (at("https://weir"), "needs `tls_authority`"),
        (at("https://weir").tls_authority("not PEM"), "no certificate"),
        (at("http://weir").tls_authority("pem"), "needs an https:// URL"),
        (at("http://weir").timeout(Duration::ZERO), "the timeout is zero"),
        (Client::builder("http://weir", ""), "the domain is empty"),
    ] {
        let error = try_build(builder).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(at("http://weir").build().unwrap_err().to_string().contains("tokio runtime"));
}

#[test]
fn the_layer_passes_on_weirs_headers_and_body() {
    let weir =
        Weir::start(&(daily(1) + "response: { headers: ratelimit, retry_after: true, body: problem }"));
    let send = |builder: Builder| {
        let hello = service_fn(async |_| Ok::<_, Infallible>(Response::new(Full::new(Bytes::from("hello")))));
        let limited = LimitLayer::new(build(builder), |_| [ann()]).layer(hello);
        let (head, body) = runtime().block_on(limited.oneshot(Request::new(()))).unwrap().into_parts();
        (head, runtime().block_on(body.collect()).unwrap().to_bytes())
    };
    let (head, body) = send(builder(&weir));
    assert_eq!((head.status.as_u16(), &body[..]), (200, &b"hello"[..]));
    assert_eq!(head.headers["ratelimit-remaining"], "0");
    let (head, body) = send(builder(&weir));
    assert_eq!((head.status.as_u16(), head.headers.contains_key("retry-after")), (429, true));
    assert_eq!(head.headers["content-type"], "application/problem+json");
    assert!(String::from_utf8_lossy(&body).contains("1 request per day is allowed"));

    let nowhere = Client::builder(format!("http://127.0.0.1:{}", free_port()), "test");
    assert_eq!(send(nowhere.clone()).0.status, 200);
    assert_eq!(send(nowhere.on_failure(OnFailure::Refuse)).0.status, 503);
}
