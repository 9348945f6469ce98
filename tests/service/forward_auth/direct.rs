//! What `/auth/{domain}` answers, with the test in the proxy's place.

use serde_json::json;

use super::{ACME, ORG, daily, limiting, status_of};
use crate::support::envoy::{Bootstrap, Envoy};
use crate::support::grpc::{entries, request_of};
use crate::support::http::{self, Answer};
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::weir::{Weir, on_both_stores};

#[track_caller]
fn check(weir: &Weir, path: &str, headers: &[(&str, &str)]) -> Answer {
    http::get(&weir.url("PORT", path), headers)
}

#[test]
fn any_method_gets_200_and_then_429_on_the_buckets_of_grpc() {
    on_both_stores(|setup| {
        let weir = setup.rules(&daily(ORG, 4)).start();
        assert!(weir.client().admits("api", &["k=acme"]));
        for (method, body, left) in [("POST", "ignored", "2"), ("HEAD", "", "1"), ("OPTIONS", "", "0")] {
            let answer = http::send(method, &weir.url("PORT", "/auth/api"), ACME, body).unwrap();
            let seen = (answer.header("ratelimit-limit"), answer.header("ratelimit-remaining"));
            assert_eq!((answer.status, seen, &*answer.body), (200, (Some("4"), Some(left)), ""));
        }

        let refusal = check(&weir, "/auth/api", ACME);
        assert_eq!((refusal.status, refusal.header("content-type")), (429, Some("application/problem+json")));
        assert_eq!(refusal.header("retry-after"), refusal.header("ratelimit-reset"));
        assert_eq!(refusal.json()["detail"], "4 requests per day are allowed");

        let for_nginx = check(&weir, "/auth/%61pi/nginx", ACME);
        assert_eq!((for_nginx.status, &*for_nginx.body), (403, ""));
        assert_eq!(for_nginx.header("weir-problem"), Some(&*refusal.body));
        assert!(for_nginx.header("retry-after").is_some());
        assert_eq!(check(&weir, "/auth/api", &[]).status, 200);
        assert_eq!(check(&weir, "/auth/api/traefik", ACME).status, 404);
    });
}

#[test]
fn the_domain_chooses_the_headers_and_a_refusal_always_has_a_body() {
    for (response, header) in
        [("headers: ietf", Some("\"0-per-86400s\";q=0;w=86400")), ("body: problem", None)]
    {
        let weir = Weir::start(&format!("{}response: {{ {response} }}", daily(ORG, 0)));
        let refusal = check(&weir, "/auth/api", ACME);
        assert_eq!((refusal.header("ratelimit-policy"), refusal.header("ratelimit-limit")), (header, None));
        assert_eq!(refusal.json()["status"], 429);
    }
}

#[test]
fn json_sends_its_answers_headers_as_headers() {
    let weir =
        Weir::start(&(daily(ORG, 1) + "response: { headers: ratelimit, retry_after: true, body: problem }"));
    let call = json!({ "domain": "api", "descriptors": [{ "entries": [{ "key": "k", "value": "acme" }] }] });
    let [admitted, refused] = [(); 2].map(|()| http::post(&weir.url("PORT", "/json"), &call.to_string()));
    assert_eq!((admitted.header("ratelimit-remaining"), admitted.header("retry-after")), (Some("0"), None));
    assert_eq!((refused.status, refused.header("content-type")), (429, Some("application/json")));
    let in_body = json!({ "key": "Retry-After", "value": refused.header("retry-after").unwrap() });
    assert!(refused.json()["responseHeadersToAdd"].as_array().unwrap().contains(&in_body));
}

#[test]
fn the_address_is_as_far_from_the_end_as_proxies_are_trusted() {
    for (trusted, lines, address) in [
        (1, &["192.0.2.1, 203.0.113.9"][..], "203.0.113.9"),
        (1, &["192.0.2.1", "[2001:db8::7]:443"], "2001:db8::/64"),
        (1, &["192.0.2.1, nonsense"], "unknown"),
        (1, &[], "unknown"),
        (2, &["192.0.2.1,203.0.113.9", "198.51.100.1"], "203.0.113.9"),
        (3, &["192.0.2.1, 203.0.113.9"], "203.0.113.9"),
    ] {
        let weir =
            Weir::setup().rules(&daily("from: address", 5)).env("WEIR_TRUSTED_PROXIES", trusted).start();
        let headers: Vec<_> = lines.iter().map(|line| ("x-forwarded-for", *line)).collect();
        assert_eq!(check(&weir, "/auth/api", &headers).status, 200);
        assert_eq!(weir.client().remaining("api", &format!("k={address}")), 4, "{lines:?}");
    }
}

#[test]
fn nothing_that_a_client_adds_to_a_check_changes_its_verdict() {
    let other = "domain: other\nrequests: [[{ key: k, value: v }]]\ndescriptors: [{ key: k }]";
    let many: String = (0..5000).map(|number| format!("h{number}: v\r\n")).collect();
    let additions: [(&[u8], &[u8]); 9] = [
        (b"?domain=other&/../other", b""),
        (b"?<\"\xff>", b""),
        (b"", b"x-junk: caf\xe9\x01\x7f\x00\r\n"),
        (b"", b"bad name\xff: 1\r\n"),
        (b"", b"x-org-id: another\r\n"),
        (b"", b"x-forwarded-uri: \xff%\r\nx-forwarded-for: \xff\r\n"),
        (b"", b"upgrade: websocket\r\nexpect: 100-continue\r\ngrpc-timeout: 1n\r\n"),
        (b"", b"content-length: 4000000\r\n"),
        (b"", many.as_bytes()),
    ];
    let weir = Weir::setup().rules(&daily(ORG, 1)).file("other.yaml", other).start();
    for (number, (query, headers)) in additions.into_iter().enumerate() {
        let headers = [format!("x-org-id: org-{number}\r\n").as_bytes(), headers].concat();
        let send = |()| status_of(weir.port("PORT"), &[b"/auth/api", query].concat(), &headers);
        assert_eq!([(); 2].map(send), [200, 429], "addition {number}");
    }
}

#[test]
fn a_value_with_odd_bytes_is_limited() {
    let weir = Weir::start(&daily(ORG, 1));
    let send =
        |value: &[u8]| status_of(weir.port("PORT"), b"/auth/api", &[b"x-org-id: ", value, b"\r\n"].concat());
    for value in [&b"acme\x0b"[..], b"", &[b'a'; 60_000]] {
        assert_eq!([send(value), send(value)], [200, 429]);
    }
    weir.client().send(request_of("api", [entries([("k", b"caf\xe9")])])).unwrap();
    assert_eq!(send(b"caf\xe9"), 429);
}

#[test]
fn a_path_has_the_bucket_that_envoy_gives_it() {
    const PIECES: [&str; 22] = [
        "/", "/", "/", "//", ".", "..", "/.", "/..", "a", "B", "%2e", "%2E%2e", "%61", "%2F", "%7e",
        "%c3%a9", "%20", "\\", ";", ";x", "{^}", "%2561",
    ];
    let weir = Weir::start(&daily("from: path", 1_000_000));
    let mut bootstrap = Bootstrap::plain();
    bootstrap.connection_manager()["normalize_path"] = json!(true);
    bootstrap.connection_manager()["merge_slashes"] = json!(true);
    let envoy = Envoy::start(bootstrap, &[&weir]);
    let (client, mut random) = (weir.client(), fastrand::Rng::with_seed(1));
    for _ in 0..300 {
        let path = (0..random.usize(..7))
            .fold("/".to_owned(), |path, _| path + PIECES[random.usize(..PIECES.len())]);
        assert_eq!(status_of(envoy.port, path.as_bytes(), b""), 200, "{path}");
        // Envoy leaves two slashes of a path that has nothing else. That is a disguise of `/`, so Weir does not.
        let descriptor = format!("k={}", envoy.backend.arrivals().pop().unwrap().path.replace("//", "/"));
        let before = client.remaining("api", &descriptor);
        check(&weir, "/auth/api", &[("x-forwarded-uri", &path)]);
        assert_eq!(client.remaining("api", &descriptor), before - 1, "{path} is not {descriptor}");
        envoy.backend.forget();
    }
}

#[test]
fn a_dead_store_is_answered_by_the_failure_policy() {
    let mut redis = Redis::start();
    let weirs = [("error", 503), ("allow", 200), ("deny", 429), ("local", 200)].map(|(policy, status)| {
        let rules = limiting(ORG, &format!("unit: day, requests_per_unit: 400, on_store_failure: {policy}"));
        (Weir::setup().rules(&rules).redis(&redis).start(), status)
    });
    redis.kill();
    for (weir, status) in &weirs {
        let answer = check(weir, "/auth/api", ACME);
        assert_eq!(answer.status, *status);
        assert!(!answer.body.contains("127.0.0.1"), "{answer:?}");
    }
    assert_eq!(check(&weirs[0].0, "/auth/api/nginx", ACME).status, 503);
}

#[test]
fn plans_and_blocks_apply() {
    let limit = "name: daily, unit: day, requests_per_unit: 1";
    let rules = limiting(ORG, limit) + "client_key: k\nplans: { pro: { daily: 3 } }";
    on_both_stores(|setup| {
        let weir = setup.rules(&rules).start();
        let put = |path: &str, body: &str| {
            let answer = http::send("PUT", &weir.url("WEIR_ADMIN_PORT", path), &[], body).unwrap();
            assert!(answer.status < 300, "{answer:?}");
        };
        put("/v1/clients/acme", r#"{"plan": "pro"}"#);
        assert_eq!([(); 4].map(|()| check(&weir, "/auth/api", ACME).status), [200, 200, 200, 429]);

        put("/v1/blocks/evil", r#"{"expires_in": "1h"}"#);
        let blocked = check(&weir, "/auth/api", &[("x-org-id", "evil")]);
        assert_eq!((blocked.status, &blocked.json()["status"]), (429, &json!(429)));
        assert!(blocked.header("retry-after").is_some(), "{blocked:?}");
    });
}

#[test]
fn a_check_that_can_limit_nothing_is_logged_and_fails_unless_a_header_is_all_it_lacks() {
    let weir = Weir::setup().rules(&daily("from: path", 0)).file("bare.yaml", "domain: bare").start();
    for (path, status, warning) in [
        ("/auth/typo", 404, "a domain that the rules do not have"),
        ("/auth/bare/nginx", 404, "its rules have no `requests`"),
        ("/auth/api", 200, "has no x-forwarded-uri"),
    ] {
        assert_eq!(check(&weir, path, ACME).status, status);
        weir.process.wait_for_log(warning);
    }
    assert_eq!(weir.stat("ratelimit.service.rate_limit.typo.domain_not_found"), 1);
    assert_eq!(weir.stat("ratelimit.service.call.should_rate_limit.service_error"), 1);
    weir.write_rules(&daily(ORG, 0));
    wait_until("the new `requests` apply", || check(&weir, "/auth/api", ACME).status == 429);
}

#[test]
fn a_client_that_names_no_plan_gets_the_default_one() {
    let rules = limiting(
        &format!("{ORG} }}, {{ key: plan, header: x-plan"),
        "name: n, unit: day, requests_per_unit: 1",
    );
    let weir = Weir::start(&(rules + "client_key: k\nplan_key: plan\nplans: { pro: { n: 3 } }"));
    assert_eq!([(); 2].map(|()| check(&weir, "/auth/api", ACME).status), [200, 429]);
    assert_eq!(check(&weir, "/auth/api", &[ACME[0], ("x-plan", "pro")]).status, 200);
}

#[test]
fn a_change_for_an_address_that_no_request_has_is_refused_with_the_one_to_write() {
    let rules = limiting("from: address", "name: n, unit: day, requests_per_unit: 1");
    let weir = Weir::start(&(rules + "client_key: k\nplans: { pro: { n: 3 } }"));
    let send =
        |method, path: &str, body| http::send(method, &weir.url("WEIR_ADMIN_PORT", path), &[], body).unwrap();
    let from = |address| check(&weir, "/auth/api", &[("x-forwarded-for", address)]).status;
    for (method, route, body) in [
        ("PUT", "/v1/clients/", r#"{"plan": "pro"}"#),
        ("PUT", "/v1/boosts/", r#"{"limits": {"n": 5}, "expires_in": "1h"}"#),
        ("PUT", "/v1/domains/api/limits/k=", r#"{"rate": 100}"#),
        ("DELETE", "/v1/buckets/", ""),
        ("PUT", "/v1/domains/api/blocks/k=", "{}"),
    ] {
        assert_eq!(from("2001:db8::7"), 200, "{route}");
        let refusal = send(method, &format!("{route}2001:db8::7"), body);
        assert!(refusal.status == 400 && refusal.body.contains("counted as 2001:db8::/64"), "{refusal:?}");
        let accepted = send(method, &format!("{route}2001:db8::%2F64"), body);
        assert!(accepted.status == 200 && !format!("{accepted:?}").contains("literal"), "{accepted:?}");
    }
    let refusal = send("POST", "/v1/clients", "client,plan\n2001:db8::7,pro");
    assert!(refusal.status == 400 && refusal.body.contains("counted as 2001:db8::/64"), "{refusal:?}");
    assert_eq!(send("PUT", "/v1/blocks/::ffff:203.0.113.9", "{}").status, 200);
    assert_eq!(["2001:db8::7", "203.0.113.9", "2001:db8:0:1::7"].map(from), [429, 429, 200]);
}
