//! Each example in `examples/proxies/` does what its comments say, on the real proxy.

use std::io::Write;
use std::time::Instant;

use axum::Router;
use serde_json::json;
use weir_ratelimit::client::{Client, Descriptor, LimitLayer};

use super::{ACME, ORG, daily, limiting, patient, status_of};
use crate::recipes_hold::{BURST, one_burst_at_a_time, spellings_of};
use crate::support::envoy::{Bootstrap, Envoy};
use crate::support::process::{PATIENCE, wait_until};
use crate::support::proxy::{Kind, Proxy};
use crate::support::redis::Redis;
use crate::support::weir::{Weir, repository};
use crate::support::{backend, http, runtime};

for_each_proxy!(
    admits_and_then_refuses,
    cannot_be_misled_by_a_client,
    does_as_it_says_without_weir,
    holds_as_it_stands,
    fails_a_check_of_an_unknown_domain
);

fn admits_and_then_refuses(kind: Kind) {
    let rules = repository("examples/proxies/rules.yaml");
    let weir = patient().args(&["--config", rules.to_str().unwrap()]).start();
    let proxy = Proxy::start(kind, &weir);
    let statuses = ["/exports/1", "/exports/2", "//a/../%65xports"].map(|path| proxy.get(path, ACME).status);
    assert_eq!(statuses, [200, 200, 429]);

    let upload = http::send("POST", &proxy.url("/upload"), ACME, &"a".repeat(2000)).unwrap();
    assert_eq!((upload.status, upload.header("content-type")), (200, Some(backend::CONTENT)));
    for left in ["1", "0"] {
        let answer = proxy.get("/", ACME);
        let told = (answer.header("ratelimit-remaining"), answer.header("retry-after"));
        assert_eq!((answer.status, told), (200, ((kind != Kind::Traefik).then_some(left), None)));
    }

    let refusal = proxy.get("/page.html", ACME);
    assert_eq!((refusal.status, refusal.header("content-type")), (429, Some("application/problem+json")));
    assert!((600..=720).contains(&refusal.header("retry-after").unwrap().parse().unwrap()), "{refusal:?}");
    assert_eq!(refusal.header("ratelimit-remaining"), Some("0"));
    assert_eq!(refusal.json()["detail"], "5 requests per hour are allowed");
    assert_eq!(proxy.backend.arrivals().len(), 5);
    assert_eq!(proxy.get("/", &[("x-org-id", "another")]).status, 200);
}

fn holds_as_it_stands(kind: Kind) {
    let _turn = one_burst_at_a_time();
    let rules = repository("examples/proxies/rules.yaml");
    let weir = Weir::setup().args(&["--config", rules.to_str().unwrap()]).start();
    let proxy = Proxy::edited(kind, &weir, &[]);
    assert_eq!([(); 3].map(|()| proxy.get("/exports", ACME).status), [200, 200, 429]);
    for path in spellings_of("/exports") {
        let status = status_of(proxy.port, path.as_bytes(), b"x-org-id: acme\r\n");
        assert!([400, 429].contains(&status), "{path}: {status}");
    }
    assert_eq!(proxy.get("/?next=a%2Fb", ACME).status, 200);
    assert_eq!(send_at_once(&proxy, BURST), (5, BURST - 5));
}

/// Sends one client's requests, and counts those with 200 and with 429. The examples listen for HTTP/1, so each
/// request has a connection.
fn send_at_once(proxy: &Proxy, requests: usize) -> (usize, usize) {
    let request = b"GET / HTTP/1.1\r\nhost: test\r\nconnection: close\r\nx-org-id: flooder\r\n\r\n";
    let mut burst: Vec<_> = (0..requests).map(|_| http::open(proxy.port, b"")).collect();
    burst.iter_mut().for_each(|connection| connection.write_all(request).unwrap());
    let answers: Vec<_> = burst.into_iter().map(http::read_until_closed).collect();
    let count = |status| answers.iter().filter(|answer| answer.get(9..12) == Some(status)).count();
    (count("200"), count("429"))
}

#[test]
fn the_proxies_that_fail_open_refuse_a_flood_that_would_make_checks_fail() {
    const FLOOD: usize = 4 * BURST;
    let _turn = one_burst_at_a_time();
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let rules = repository("examples/proxies/rules.yaml");
    for kind in [Kind::Nginx, Kind::HaProxy] {
        let weir = patient().args(&["--config", rules.to_str().unwrap()]).start();
        let (proxy, started) = (Proxy::edited(kind, &weir, &[(" 2s", " 20s")]), Instant::now());
        assert_eq!(send_at_once(&proxy, FLOOD), (5, FLOOD - 5), "{kind:?}");
        let checks = weir.stat("ratelimit.service.rate_limit.api.org.total_hits");
        assert!(checks <= 400 + 200 * (started.elapsed().as_secs() + 1), "{kind:?} made {checks} checks");
    }
}

fn fails_a_check_of_an_unknown_domain(kind: Kind) {
    let weir = patient().rules(&daily(ORG, 1)).start();
    let proxy = Proxy::start(kind, &weir);
    weir.write_rules("domain: apii");
    let expected = if matches!(kind, Kind::Nginx | Kind::HaProxy) { 500 } else { 404 };
    wait_until("the proxy fails the request", || proxy.get("/", &[]).status == expected);
}

fn cannot_be_misled_by_a_client(kind: Kind) {
    let rules = "domain: api
requests:
  - - { key: org, header: x-org-id }
    - { key: address, from: address }
    - { key: method, from: method }
    - { key: host, from: host }
    - { key: path, from: path }
descriptors:
  - { key: org, descriptors: [{ key: address, value: 127.0.0.1, descriptors: [{ key: method, value: GET,
      descriptors: [{ key: host, value: test, descriptors: [{ key: path, value: /b,
      rate_limit: { unit: day, requests_per_unit: 1 } }] }] }] }] }";
    let weir = patient().rules(rules).file("other.yaml", "domain: other").start();
    let proxy = Proxy::start(kind, &weir);
    let unlimited = proxy.get("/", &[]);
    assert_eq!((unlimited.status, unlimited.header("ratelimit-limit")), (200, None));

    let attempts: [(&[u8], &[u8]); 8] = [
        (b"/b", b"x-forwarded-for: 192.0.2.1\r\nx-forwarded-for: 192.0.2.2, \xff\r\n"),
        (b"/b", b"x-forwarded-uri: /a\r\nx-forwarded-method: PUT\r\nx-forwarded-host: a\r\n"),
        (b"/b", b"connection: x-forwarded-for, x-forwarded-uri, x-forwarded-method, x-forwarded-host\r\n"),
        (b"/b?domain=other&/../other", b""),
        (b"/b?%ff%", b"x-junk: caf\xe9\r\n"),
        (b"http://test/b", b""),
        (b"/b", b"content-length: 0\r\nupgrade: websocket\r\n"),
        (b"/b", b"x-org-id: another\r\n"),
    ];
    for (number, (target, headers)) in attempts.into_iter().enumerate() {
        let headers = [format!("x-org-id: {number}-caf").as_bytes(), b"\xe9\r\n", headers].concat();
        assert_eq!([(); 2].map(|()| status_of(proxy.port, target, &headers)), [200, 429], "attempt {number}");
    }

    // A proxy or the backend may refuse these itself, but a spent client must not pass by them.
    assert_eq!(status_of(proxy.port, b"/b", b"x-org-id: spent\r\n"), 200);
    let large = format!("x-large: {}\r\n", "a".repeat(7000)).repeat(12);
    for (target, headers) in
        [(&b"/b?<\"\xff>"[..], &b""[..]), (b"/b", b"x-junk: \x01\r\n"), (b"/b", large.as_bytes())]
    {
        let status = status_of(proxy.port, target, &[b"x-org-id: spent\r\n", headers].concat());
        assert!([400, 429, 431].contains(&status), "{status}");
    }
    let many: String = (0..900).map(|number| format!("h{number}: v\r\n")).collect();
    let status = status_of(proxy.port, b"/b", format!("{many}x-org-id: spent\r\n").as_bytes());
    assert_eq!(status, if kind == Kind::HaProxy { 400 } else { 429 });
    assert_eq!(proxy.backend.arrivals().len(), 1 + attempts.len() + 1);
}

fn does_as_it_says_without_weir(kind: Kind) {
    let (store_failed, late, down) = match kind {
        Kind::Nginx | Kind::HaProxy => (200, Some(200), 200),
        Kind::Caddy => (503, Some(504), 502),
        Kind::Traefik => (503, None, 500),
    };
    let mut redis = Redis::start();
    let mut weir = patient().rules(&daily(ORG, 1)).redis(&redis).start();
    let (proxy, hasty) =
        (Proxy::start(kind, &weir), late.map(|_| Proxy::edited(kind, &weir, &[(" 2s", " 1s")])));
    assert_eq!([(); 2].map(|()| proxy.get("/", ACME).status), [200, 429]);

    redis.kill();
    let fresh = &[("x-org-id", "fresh")];
    assert_eq!(http::get(&weir.url("PORT", "/auth/api"), fresh).status, 503);
    assert_eq!(proxy.get("/", fresh).status, store_failed);

    weir.process.signal("STOP");
    assert_eq!(hasty.map(|hasty| hasty.get("/", ACME).status), late);
    weir.process.kill();
    assert_eq!(proxy.get("/", ACME).status, down);
}

#[test]
fn nginx_and_haproxy_fail_closed_by_the_edit_that_they_describe() {
    for (kind, edit, status) in [
        (Kind::Nginx, ("error_page 502 503 504 = @unchecked;", ""), 500),
        (Kind::HaProxy, ("# http-request deny", "http-request deny"), 503),
    ] {
        let mut weir = patient().rules(&daily(ORG, 1)).start();
        let proxy = Proxy::edited(kind, &weir, &[edit, (" 2s", " 20s")]);
        assert_eq!([(); 2].map(|()| proxy.get("/", ACME).status), [200, 429]);
        weir.process.kill();
        assert_eq!(proxy.get("/", ACME).status, status);
    }
}

#[test]
fn nginx_keeps_its_own_403_and_passes_a_large_upload() {
    let weir = patient().rules(&daily(ORG, 1)).start();
    let edits = [("client_max_body_size 1m;", "client_max_body_size 9m;"), (" 2s", " 20s")];
    let proxy = Proxy::edited(Kind::Nginx, &weir, &edits);
    let head = b"x-org-id: acme\r\ncontent-length: 2000000\r\nexpect: 100-continue\r\n";
    let mut upload =
        http::open(proxy.port, &[b"POST / HTTP/1.1\r\nhost: test\r\n", &head[..], b"\r\n"].concat());
    let mut status = [0; 12];
    std::io::Read::read_exact(&mut upload, &mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 100");

    let denying = Proxy::edited(Kind::Nginx, &weir, &[("location / {", "location / { deny all;")]);
    assert_eq!(denying.get("/", ACME).status, 403);
}

#[test]
fn a_client_that_alternates_between_envoy_nginx_and_a_service_gets_one_limit() {
    let redis = Redis::start();
    let rules = limiting(ORG, "algorithm: sliding_log, unit: hour, requests_per_unit: 10");
    let nodes = [(); 3].map(|()| patient().rules(&rules).redis(&redis).start());

    let mut bootstrap = Bootstrap::plain();
    let action = json!({ "request_headers": { "header_name": "x-org-id", "descriptor_key": "k" } });
    bootstrap.rate_limit_filter()["domain"] = json!("api");
    bootstrap.rate_limit_filter()["rate_limits"] = json!([{ "actions": [action] }]);
    let envoy = Envoy::start(bootstrap, &[&nodes[0]]);
    let nginx = Proxy::start(Kind::Nginx, &nodes[1]);

    let _inside = runtime().enter();
    let client = Client::builder(format!("http://{}", nodes[2].grpc_address()), "api").timeout(PATIENCE);
    let limit = LimitLayer::new(client.build().unwrap(), |request| {
        request.headers.get("x-org-id").map(|org| Descriptor::new("k", org))
    });
    let listener = runtime().block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let urls = [envoy.url("/"), nginx.url("/"), format!("http://{}/", listener.local_addr().unwrap())];
    let service =
        runtime().spawn(axum::serve(listener, Router::new().fallback("hello").layer(limit)).into_future());

    let statuses: Vec<u16> = urls.iter().cycle().take(16).map(|url| http::get(url, ACME).status).collect();
    assert_eq!(statuses, [[200; 10].as_slice(), &[429; 6]].concat());
    service.abort();
}
