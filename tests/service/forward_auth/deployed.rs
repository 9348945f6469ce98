//! Each example in `examples/proxies/` among its neighbours: a balancer, authentication, DNS, a browser and a log.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use serde_json::{Value, json};
use tokio::net::UdpSocket;

use super::{ACME, ORG, daily, patient, status_of};
use crate::support::envoy::example_token;
use crate::support::process::wait_until;
use crate::support::proxy::{Balancer, Kind, Proxy};
use crate::support::{http, runtime, weir};

for_each_proxy!(holds_behind_a_balancer_and_after_authentication, answers_a_browser, reaches_weir_by_name);

const PATIENT: (&str, &str) = (" 2s", " 20s");

/// Only a request that Weir sees as it really is meets a limit here: the first is admitted and the second refused.
const AS_IT_REALLY_IS: &str = "domain: api
requests:
  - - { key: try, header: x-try }
    - { key: org, header: x-org-id }
    - { key: address, from: address }
    - { key: method, from: method }
    - { key: host, from: host }
    - { key: path, from: path }
descriptors:
  - { key: try, descriptors: [{ key: org, value: acme, descriptors: [{ key: address, value: 127.0.0.1,
      descriptors: [{ key: method, value: GET, descriptors: [{ key: host, value: test, descriptors: [{ key: path,
      value: /b, rate_limit: { algorithm: sliding_log, unit: day, requests_per_unit: 1 } }] }] }] }] }] }";

const CLAIMS: [&str; 10] = [
    "x-nothing: claimed",
    "x-org-id: another",
    "x-org-id: another\r\nX-ORG-ID: third\r\nx_org_id: fourth",
    "x-forwarded-for: 192.0.2.1",
    "x-forwarded-for: 192.0.2.1, 127.0.0.2\r\nx-forwarded-for: 192.0.2.2, 127.0.0.2",
    "x-real-ip: 192.0.2.1\r\nforwarded: for=192.0.2.1;host=a",
    "x-forwarded-uri: /a\r\nx-forwarded-method: PUT\r\nx-forwarded-host: a\r\nx-forwarded-prefix: /a",
    "x-original-url: http://a/a\r\nx-original-method: PUT\r\nx-original-uri: /a",
    "connection: x-org-id",
    "connection: upgrade, x-org-id, x-forwarded-for, x-forwarded-uri, x-forwarded-method, x-forwarded-host",
];

/// Headers for which both HAProxy's check of a JWT and the stand-in for an authentication service give this
/// organisation.
fn credentials(org: Option<&str>) -> String {
    let token = example_token(json!({ "org": org, "exp": 4_000_000_000_u64 }));
    format!(
        "authorization: {token}\r\n{}",
        org.map(|org| format!("x-reply-x-org-id: {org}\r\n")).unwrap_or_default()
    )
}

fn holds_behind_a_balancer_and_after_authentication(kind: Kind) {
    let weir = patient().env("WEIR_TRUSTED_PROXIES", 2).rules(AS_IT_REALLY_IS).start();
    let proxy = Proxy::edited(kind, &weir, &[PATIENT, ("192.0.2.0/24", Balancer::ADDRESS), ("#auth ", "")]);
    let balancer = Balancer::before(&proxy);

    // A client may also find its way round the balancer.
    for port in [balancer.port, proxy.port] {
        for (number, claim) in CLAIMS.iter().enumerate() {
            let headers = format!("x-try: {port}-{number}\r\n{claim}\r\n{}", credentials(Some("acme")));
            assert_eq!([(); 2].map(|()| status_of(port, b"/b", headers.as_bytes())), [200, 429], "{claim}");
        }
    }
    let arrivals = proxy.backend.arrivals();
    assert_eq!(arrivals.len(), 2 * CLAIMS.len());
    assert!(arrivals.iter().all(|it| it.path == "/b" && it.headers.get_all("x-org-id").iter().eq(["acme"])));

    // Someone who has no organisation cannot spend that of another.
    let stranger = format!("x-try: stranger\r\nx-org-id: acme\r\n{}", credentials(None));
    assert_eq!([(); 2].map(|()| status_of(balancer.port, b"/b", stranger.as_bytes())), [200, 200]);
    let expired = example_token(json!({ "org": "acme", "exp": 1 }));
    for token in ["Bearer forged", &expired] {
        let unknown =
            format!("x-try: unknown\r\nx-org-id: acme\r\nx-status: 401\r\nauthorization: {token}\r\n");
        assert_eq!([(); 2].map(|()| status_of(balancer.port, b"/b", unknown.as_bytes())), [401, 401]);
    }
    assert_eq!(proxy.backend.arrivals().len(), 2 * CLAIMS.len() + 2);
    assert_eq!(proxy.auth.arrivals().is_empty(), kind == Kind::HaProxy);
}

/// nginx stands in for ingress-nginx, with the headers of its checks.
#[test]
fn ingress_nginx_s_headers_are_read_and_a_client_s_are_not() {
    let weir = patient().rules(AS_IT_REALLY_IS).start();
    let edits = [
        PATIENT,
        ("/auth/api/nginx", "/auth/api/ingress-nginx"),
        ("X-Forwarded-Method", "X-Original-Method"),
        ("X-Forwarded-Uri $request_uri", "X-Original-URL $scheme://$http_host$request_uri"),
        ("proxy_set_header X-Forwarded-Host $host;", ""),
        ("#auth ", ""),
    ];
    let proxy = Proxy::edited(Kind::Nginx, &weir, &edits);
    for (number, claim) in CLAIMS.iter().enumerate() {
        let headers = format!("x-try: {number}\r\n{claim}\r\n{}", credentials(Some("acme")));
        assert_eq!(
            [(); 2].map(|()| status_of(proxy.port, b"//a/../b?c", headers.as_bytes())),
            [200, 429],
            "{claim}"
        );
    }
    for url in ["https://TEST:443/b", "http://test:1:2/b", "http://test:?a#/b"] {
        let headers = [
            ("x-try", url),
            ACME[0],
            ("x-original-url", url),
            ("x-original-method", "GET"),
            ("x-forwarded-for", "127.0.0.1"),
        ];
        let check = |()| http::get(&weir.url("PORT", "/auth/api/ingress-nginx"), &headers).status;
        assert_eq!([(); 2].map(check), [200, 403], "{url}");
    }
}

fn answers_a_browser(kind: Kind) {
    const PAGE: (&str, &str) = ("origin", "https://app.example");
    let weir = patient().rules(&daily(ORG, 1)).start();
    let proxy = Proxy::start(kind, &weir);
    let asking = [
        PAGE,
        ACME[0],
        ("access-control-request-method", "PUT"),
        ("access-control-request-headers", "x-org-id"),
    ];
    for _ in 0..3 {
        let preflight = http::send("OPTIONS", &proxy.url("/"), &asking, "").unwrap();
        assert!([200, 204].contains(&preflight.status), "{preflight:?}");
        assert_eq!(preflight.header("access-control-allow-origin"), Some(PAGE.1));
        assert!(preflight.header("access-control-allow-methods").unwrap().contains("PUT"));
        assert!(preflight.header("access-control-allow-headers").unwrap().contains("X-Org-Id"));
    }
    // A preflight is free, so it must not be a way to the backend.
    assert_eq!(proxy.backend.arrivals().len(), 0);

    for status in [200, 429] {
        let answer = proxy.get("/", &[PAGE, ACME[0]]);
        assert_eq!((answer.status, answer.header("access-control-allow-origin")), (status, Some(PAGE.1)));
        assert!(answer.header("access-control-expose-headers").unwrap().contains("Retry-After"));
    }
    let stranger = proxy.get("/", &[("origin", "https://other.example"), ACME[0]]);
    assert_eq!((stranger.status, stranger.header("access-control-allow-origin")), (429, None));
    assert_eq!(http::send("OPTIONS", &proxy.url("/"), ACME, "").unwrap().status, 429);
}

/// Answers each question for an IPv4 address with 127.0.0.`host`.
async fn serve_names(socket: UdpSocket, host: Arc<AtomicU8>) {
    let mut query = [0; 512];
    while let Ok((_, peer)) = socket.recv_from(&mut query).await {
        let name_end = 12 + query[12..].iter().position(|byte| *byte == 0).unwrap();
        let is_for_ipv4 = query[name_end + 2] == 1;
        let header = [0x85, 0x80, 0, 1, 0, u8::from(is_for_ipv4), 0, 0, 0, 0];
        let record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4, 127, 0, 0, host.load(Ordering::Relaxed)];
        let answer =
            [&query[..2], &header, &query[12..name_end + 5], if is_for_ipv4 { &record } else { &[] }]
                .concat();
        socket.send_to(&answer, peer).await.unwrap();
    }
}

fn reaches_weir_by_name(kind: Kind) {
    let weir = patient().rules(&daily(ORG, 1)).start();
    let socket = runtime().block_on(UdpSocket::bind("127.0.0.1:0")).unwrap();
    let (resolver, host) = (socket.local_addr().unwrap().to_string(), Arc::new(AtomicU8::new(1)));
    let names = runtime().spawn(serve_names(socket, Arc::clone(&host)));
    let (address, name) =
        (format!("127.0.0.1:{}", weir.port("PORT")), format!("localhost:{}", weir.port("PORT")));
    let nameserver = format!("nameserver test {resolver}\n    hold valid 1s");
    let edits = [
        (&*address, &*name),
        ("#dns ", ""),
        ("weir.example:8080", &name),
        ("127.0.0.53 valid=5s", &resolver),
        ("parse-resolv-conf", &nameserver),
    ];
    let proxy = Proxy::edited(kind, &weir, &edits);
    wait_until("Weir refuses", || proxy.get("/", ACME).status == 429);

    // Caddy and Traefik ask the system for each new connection, and a test cannot change the system's answer.
    if matches!(kind, Kind::Nginx | Kind::HaProxy) {
        for (moved_to, status) in [(3, 200), (1, 429)] {
            host.store(moved_to, Ordering::Relaxed);
            wait_until("the proxy follows the name", || proxy.get("/", ACME).status == status);
        }
    }
    names.abort();
}

/// Sends clients' requests through a balancer, and replays the proxy's own log under the same rules.
fn replays_to_its_refusals(kind: Kind, logging: (&str, &str), format: &str) {
    const REQUESTS: usize = 60;
    let rules = "domain: api
client_key: agent
requests:
  - [{ key: agent, header: user-agent }]
  - [{ key: agent, header: user-agent }, { key: path, from: path }]
  - [{ key: address, from: address }, { key: method, from: method }]
defaults: { algorithm: sliding_log }
descriptors:
  - key: agent
    rate_limit: { unit: day, requests_per_unit: 7 }
    descriptors: [{ key: path, value: /export, rate_limit: { unit: day, requests_per_unit: 3 } }]
  - key: address
    value: 127.0.0.1
    descriptors: [{ key: method, value: PUT, rate_limit: { unit: day, requests_per_unit: 5 } }]";
    let weir = patient().env("WEIR_TRUSTED_PROXIES", 2).rules(rules).start();
    let proxy = Proxy::edited(kind, &weir, &[PATIENT, ("192.0.2.0/24", Balancer::ADDRESS), logging]);
    let balancer = Balancer::before(&proxy);
    let mut random = fastrand::Rng::with_seed(1);
    let mut refusals = json!({});
    for _ in 0..REQUESTS {
        let agent = random.choice(["agent-a", "agent-b", "agent with spaces"]).unwrap();
        let path = random.choice(["/", "/export?n=1", "//a/../export"]).unwrap();
        let headers = [("user-agent", agent), ("x-forwarded-for", &format!("10.0.0.{}", random.u8(..)))];
        let url = format!("http://127.0.0.1:{}{path}", balancer.port);
        if http::send(random.choice(["GET", "GET", "PUT"]).unwrap(), &url, &headers, "").unwrap().status
            == 429
        {
            let count = &mut refusals[format!("agent={agent}")];
            *count = json!(count.as_u64().unwrap_or(0) + 1);
        }
    }
    let file = |name| proxy.folder.path().join(name);
    wait_until("the log is written", || {
        fs::read_to_string(file("access.log")).is_ok_and(|log| {
            log.lines().filter(|line| line.contains("agent-") || line.contains("agent with")).count()
                == REQUESTS
        })
    });
    // Traefik has logged the probes for its readiness, which Weir never saw.
    let log = fs::read_to_string(file("access.log")).unwrap();
    fs::write(
        file("log"),
        String::from_iter(log.split_inclusive('\n').filter(|line| !line.contains("ureq"))),
    )
    .unwrap();
    fs::write(file("weir-rules"), rules).unwrap();
    fs::write(file("none"), "domain: api").unwrap();
    let arguments = "simulate --config weir-rules --compare none --log log --json".split(' ');
    let output = weir::command()
        .current_dir(&proxy.folder)
        .env("WEIR_TRUSTED_PROXIES", "2")
        .args(arguments)
        .output()
        .unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let replayed = report["compare"]["newly_refused"].as_array().unwrap().iter();
    let replayed = Value::from_iter(replayed.map(|it| (it["client"].as_str().unwrap(), it["after"].clone())));
    assert_eq!(
        (replayed, &report["refused"], &report["formats"][0]["format"]),
        (refusals, &report["logged_429"], &json!(format))
    );
    assert_eq!(
        report["limits"].as_array().unwrap().iter().filter(|limit| limit["refused"] != 0).count(),
        3,
        "{report:#}"
    );
}

mod its_log_replays_to_its_refusals {
    use super::{Kind, replays_to_its_refusals};

    #[test]
    fn nginx() {
        replays_to_its_refusals(
            Kind::Nginx,
            ("access_log off;", "access_log access.log;"),
            "the combined format",
        );
    }

    #[test]
    fn caddy() {
        let logging = ("\troute {", "log {\noutput file access.log\n}\nroute {");
        replays_to_its_refusals(Kind::Caddy, logging, "Caddy's JSON");
    }

    #[test]
    #[ignore = "needs Traefik"]
    fn traefik() {
        let json = "accessLog: { filePath: access.log, format: json, fields: { headers: { defaultMode: keep } } }\nglobal:";
        replays_to_its_refusals(Kind::Traefik, ("global:", json), "Traefik's JSON");
        let text = json.replace("format: json, ", "");
        replays_to_its_refusals(Kind::Traefik, ("global:", &text), "Traefik's common format");
    }
}
