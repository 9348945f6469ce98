//! Who gets in. The routes come from the API's description.

use std::net::TcpListener;

use serde_json::Value;

use super::{setup, slow};
use crate::support::http;
use crate::support::weir::Weir;

const TOKEN: &str = "correct-horse";

/// Rules under which the description's example bodies are valid.
const RULES: &str = "domain: test
client_key: user
descriptors:
  - key: user
    rate_limits:
      - { name: steady, unit: day, requests_per_unit: 2 }
      - { name: monthly, unit: month, requests_per_unit: 90, metered: true, credits: true }
      - { name: pool, unit: second, algorithm: sliding_window, requests_per_unit: 9000, adapt: { target: 250, min: 1 } }
plans: { pro: { steady: 9 } }
";

/// The method, the URL, the example body and the description of each operation, deletions last.
fn operations(weir: &Weir) -> Vec<(String, String, String, Value)> {
    let description = weir.report("/openapi.json");
    let example = |operation: &Value| {
        let content = operation["requestBody"]["content"].get("application/json")?;
        Some(content.get("example").unwrap().to_string())
    };
    let mut all = Vec::new();
    for (path, item) in description["paths"].as_object().unwrap() {
        // The override that Bob gets replaces his limits, so it leaves him no pool to pin.
        let descriptor = if path.starts_with("/v1/pools") { "user=cat" } else { "user=bob" };
        let path = path
            .replace("{limit}", "steady")
            .replace("{list}", "partners")
            .replace("{client}", "ann")
            .replace("{domain}", "test")
            .replace("{descriptor}", descriptor);
        for method in ["put", "post", "get", "delete"] {
            let Some(operation) = item.get(method) else { continue };
            let (url, body) = (weir.url("WEIR_ADMIN_PORT", &path), example(operation).unwrap_or_default());
            all.push((method.to_uppercase(), url, body, operation.clone()));
        }
    }
    all.sort_by_key(|(method, ..)| method == "DELETE");
    assert!(all.len() >= 41, "{} operations", all.len());
    all
}

#[test]
fn with_a_token_every_route_needs_it_and_takes_its_example() {
    let weir = setup().rules(RULES).env("WEIR_ADMIN_TOKEN", TOKEN).env("LOG_LEVEL", "debug").start();
    let right = format!("Bearer {TOKEN}");
    // The example of a move needs credits under a former name.
    let grant =
        r#"{"format":1,"grants":[{"domain":"test","descriptor":"client=ann,limit=quota,id=1","amount":5}]}"#;
    let import = weir.url("WEIR_ADMIN_PORT", "/v1/import");
    assert_eq!(http::send("POST", &import, &[("authorization", &right)], grant).unwrap().status, 200);
    for (method, url, body, operation) in operations(&weir) {
        for wrong in
            [None, Some("Bearer correct-hors"), Some("Bearer "), Some(TOKEN), Some("Basic correct-horse")]
        {
            let headers = Vec::from_iter(wrong.map(|value| ("authorization", value)));
            let answer = http::send(&method, &url, &headers, &body).unwrap();
            assert_eq!(
                (answer.status, answer.header("www-authenticate")),
                (401, Some("Bearer")),
                "{method} {url}"
            );
        }
        let answer =
            http::send(&method, &url, &[("authorization", &right), ("host", "weir.example")], &body).unwrap();
        let is_described = operation["responses"].get(answer.status.to_string()).is_some();
        let is_unknown_penalty = url.contains("/penalties/") && answer.status == 404;
        assert!(is_described || is_unknown_penalty, "{method} {url}: {answer:?}");
    }
    assert!(!weir.process.log().contains(TOKEN));
}

#[test]
fn another_origin_or_a_rebound_name_is_refused_on_every_route() {
    let weir = setup().start();
    let rebound = format!("evil.example:{}", weir.port("WEIR_ADMIN_PORT"));
    for (method, url, body, _) in operations(&weir) {
        for headers in [
            &[("origin", "https://evil.example")][..],
            &[("origin", "http://127.0.0.1:1")],
            &[("origin", "null")],
            &[("sec-fetch-site", "same-site")],
            &[("host", "localhost.evil.example")],
            &[
                ("host", &rebound),
                ("origin", &format!("http://{rebound}")),
                ("sec-fetch-site", "same-origin"),
            ],
        ] {
            assert_eq!(
                http::send(&method, &url, headers, &body).unwrap().status,
                403,
                "{method} {url} {headers:?}"
            );
        }
    }
    assert_eq!(weir.report("/v1/status")["overrides"]["count"], 0);
    let forwarded = [("host", "localhost:9999"), ("origin", "http://localhost:9999")];
    assert_eq!(
        http::send("PUT", &weir.url("WEIR_ADMIN_PORT", "/v1/limits/ann"), &forwarded, &slow(1))
            .unwrap()
            .status,
        200
    );
}

#[test]
fn settings_that_cannot_work_stop_the_start() {
    assert!(setup().env("WEIR_ADMIN_HOST", "0.0.0.0").failure().contains("needs WEIR_ADMIN_TOKEN"));
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let failure = setup().env("WEIR_ADMIN_PORT", taken.local_addr().unwrap().port()).failure();
    assert!(failure.contains("cannot listen for the admin API"), "{failure}");
    let folder = tempfile::TempDir::new().unwrap();
    let failure = setup().env("WEIR_STATE_FILE", folder.path().join("missing/state").display()).failure();
    assert!(failure.contains("cannot use the state file"), "{failure}");
}

#[test]
fn a_default_port_that_is_taken_does_not() {
    // If this fails, something else has the port, which serves as well.
    let _taken = TcpListener::bind("127.0.0.1:6080");
    let weir = setup().env("WEIR_ADMIN_PORT", "").start();
    weir.process.wait_for_log("going on without it");
    assert!(weir.client().admits("test", &["user=ann"]));
}

#[test]
fn no_page_can_post_to_json() {
    let weir = setup().env("WEIR_JSON_FROM", "loopback").start();
    let call = r#"{"domain": "test", "descriptors": [{"entries": [{"key": "user", "value": "a"}]}]}"#;
    let status =
        |headers: &[_]| http::send("POST", &weir.url("PORT", "/json"), headers, call).unwrap().status;
    assert_eq!(["https://evil.example", "null"].map(|origin| status(&[("origin", origin)])), [403, 403]);
    assert_eq!([(); 3].map(|()| status(&[])), [200, 200, 429]);
}
