//! Rules from an xDS server.

mod amendments;
pub mod gateway;

use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use prost_types::value::Kind;

use crate::support::certificates::Authority;
use crate::support::grpc::{self, descriptor, request_of};
use crate::support::process::{free_port, wait_until};
use crate::support::weir::{Setup, Weir};
use crate::support::xds::{
    RateLimitConfig, RateLimitDescriptor, RateLimitPolicy, RateLimitUnit, XdsServer, mutual_tls,
};

const DOMAIN: &str = "default/eg/http";
const ROUTE: &str = "httproute/default/shop/rule/0/match/0/*";
const USER: &str =
    "httproute/default/shop/rule/0/match/0/*=httproute/default/shop/rule/0/match/0/*,rule-0-match-0=ann";

/// A limit for each user of one route, in the shape that Envoy Gateway gives it.
fn rules(unit: RateLimitUnit, requests_per_unit: u32) -> RateLimitConfig {
    let rate_limit = Some(RateLimitPolicy { unit: unit.into(), requests_per_unit, ..Default::default() });
    let descriptors =
        vec![RateLimitDescriptor { key: "rule-0-match-0".into(), rate_limit, ..Default::default() }];
    let route =
        RateLimitDescriptor { key: ROUTE.into(), value: ROUTE.into(), descriptors, ..Default::default() };
    RateLimitConfig { name: DOMAIN.into(), domain: DOMAIN.into(), descriptors: vec![route] }
}

pub fn daily(requests: u32) -> RateLimitConfig {
    rules(RateLimitUnit::Day, requests)
}

fn without_unit() -> RateLimitConfig {
    rules(RateLimitUnit::Unknown, 1)
}

pub fn free_address() -> SocketAddr {
    ([127, 0, 0, 1], free_port()).into()
}

/// It is quick to try again.
pub fn client_of(address: SocketAddr) -> Setup {
    Weir::setup()
        .env("CONFIG_TYPE", "GRPC_XDS_SOTW")
        .env("CONFIG_GRPC_XDS_SERVER_URL", address)
        .env("CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL", "50ms")
        .env("XDS_CLIENT_BACKOFF_INITIAL_INTERVAL", "50ms")
        .env("XDS_CLIENT_BACKOFF_MAX_INTERVAL", "200ms")
}

/// A server with these rules, and a client of it.
fn serving(config: RateLimitConfig) -> (XdsServer, Setup) {
    let address = free_address();
    let server = XdsServer::start(address, "default", None);
    server.publish(&[config]);
    (server, client_of(address))
}

#[test]
fn no_port_opens_until_rules_that_load_have_come() {
    let address = free_address();
    let mut weir = client_of(address).spawn();
    weir.process.wait_for_log("cannot reach the xDS server");
    let server = XdsServer::start(address, "default", None);
    assert!(server.exchange(&[without_unit()]).error_detail.is_some());
    assert!(TcpStream::connect(weir.grpc_address()).is_err());

    server.deliver(&[daily(7)]);
    weir.wait_until_listening();
    assert_eq!(weir.client().remaining(DOMAIN, USER), 7);
}

#[test]
fn sigterm_ends_the_wait_for_rules() {
    let mut weir = client_of(free_address()).spawn();
    weir.process.wait_for_log("no port opens until");
    weir.process.signal("TERM");
    assert!(weir.process.wait_for_exit().success());
}

#[test]
fn health_follows_the_rules_if_asked_to_and_an_empty_response_removes_them() {
    let address = free_address();
    let setup = client_of(address).env("FORCE_START_WITHOUT_INITIAL_CONFIG", true);
    let weir = setup.env("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED", true).start();
    assert_eq!(weir.healthcheck().status, 500);
    let server = XdsServer::start(address, "default", None);
    server.deliver(&[daily(0)]);
    assert_eq!((weir.healthcheck().status, weir.client().admits(DOMAIN, &[USER])), (200, false));
    server.deliver(&[]);
    assert_eq!((weir.healthcheck().status, weir.client().admits(DOMAIN, &[USER])), (500, true));
}

#[test]
fn introduces_itself_with_its_metadata_and_headers() {
    let (server, setup) = serving(daily(1));
    let weir = setup
        .env("CONFIG_GRPC_XDS_NODE_METADATA", "zone=north")
        .env("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS", "Authorization:Bearer s3cret,tenant:a")
        .env("LOG_LEVEL", "trace")
        .start();
    let node = server.seen.requests.lock()[0].node.clone().unwrap();
    assert_eq!(node.metadata.unwrap().fields["zone"].kind, Some(Kind::StringValue("north".into())));
    let headers = server.seen.headers.lock()[0].clone();
    assert_eq!(["authorization", "tenant"].map(|name| headers.get(name).unwrap()), ["Bearer s3cret", "a"]);
    assert!(!weir.process.log().contains("s3cret"));
}

#[test]
fn a_server_that_repeats_bad_rules_makes_no_busy_loop_and_one_log_line() {
    let (server, setup) = serving(daily(1));
    let weir = setup.start();
    let started = Instant::now();
    server.publish(&[without_unit()]);
    wait_until("three NACKs have come", || {
        server.seen.requests.lock().iter().filter(|request| request.error_detail.is_some()).count() >= 3
    });
    assert!(started.elapsed() >= Duration::from_secs(2));
    assert_eq!(weir.process.log().matches("these rules were not loaded").count(), 1);
    assert_eq!(weir.stat("ratelimit.service.config_load_error"), 1);
}

#[test]
fn a_reported_cost_that_does_not_fit_still_uses_up_the_budget() {
    for (charge, left) in [("", 0), ("admitted", 10)] {
        let (_server, setup) = serving(daily(10));
        let weir = setup.env("WEIR_DEFAULT_CHARGE", charge).start();
        for cost in [0, 15] {
            let descriptor = grpc::RateLimitDescriptor { hits_addend: Some(cost), ..descriptor(USER) };
            weir.client().send(request_of(DOMAIN, [descriptor])).unwrap();
        }
        assert_eq!(weir.client().remaining(DOMAIN, USER), left);
    }
}

#[test]
fn a_response_past_the_size_limit_names_the_setting() {
    let (_server, setup) = serving(daily(1));
    let weir = setup.env("XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES", 100).spawn();
    weir.process.wait_for_log("see XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES");
}

#[test]
fn sighup_asks_for_the_rules_again() {
    let (_server, setup) = serving(daily(1));
    let weir = setup.start();
    weir.process.signal("HUP");
    wait_until("they are loaded again", || weir.stat("ratelimit.service.config_load_success") == 2);
}

#[test]
fn tls_checks_both_sides_and_takes_up_a_rotated_certificate() {
    let (authority, stranger, address) = (Authority::generate(), Authority::generate(), free_address());
    let tls = mutual_tls(&authority.issue(&["control-plane"]), &authority);
    let server = XdsServer::start(address, "default", Some(tls));
    server.publish(&[daily(3)]);
    let identity = stranger.issue(&["weir"]);
    let setup = || {
        client_of(address)
            .env("CONFIG_GRPC_XDS_SERVER_USE_TLS", true)
            .env("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", authority.certificate())
            .env("CONFIG_GRPC_XDS_SERVER_TLS_SAN", "control-plane")
            .env("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", &identity.certificate)
            .env("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", &identity.key)
    };
    for (name, value, cause) in [
        ("CONFIG_GRPC_XDS_SERVER_TLS_SAN", "other".to_owned(), "not valid for name"),
        ("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", stranger.certificate(), "UnknownIssuer"),
    ] {
        setup().env(name, value).spawn().process.wait_for_log(cause);
    }
    let failure = setup().env("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", &identity.certificate).failure();
    assert!(failure.contains(&format!("{}: holds no unencrypted", identity.certificate)), "{failure}");

    let mut weir = setup().spawn();
    weir.process.wait_for_log("trying again");
    assert!(server.seen.requests.lock().is_empty());
    let trusted = authority.issue(&["weir"]);
    std::fs::rename(trusted.key, &identity.key).unwrap();
    std::fs::rename(trusted.certificate, &identity.certificate).unwrap();
    weir.wait_until_listening();
    assert_eq!(weir.client().remaining(DOMAIN, USER), 3);
}

#[test]
fn a_bad_resource_holds_back_only_its_own_domain() {
    let other =
        |requests| RateLimitConfig { name: "other".into(), domain: "other".into(), ..daily(requests) };
    let (server, setup) = serving(daily(1));
    let weir = setup.start();
    for requests in [5, 6] {
        assert!(server.exchange(&[without_unit(), other(requests)]).error_detail.is_some());
        wait_until("the other domain changes", || {
            weir.debug_page("/rlconfig").contains(&format!("={requests},"))
        });
        assert_eq!(weir.client().remaining(DOMAIN, USER), 1);
    }
}
