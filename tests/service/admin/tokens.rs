//! Named tokens and their roles, the answers to wrong ones, and TLS.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{backup, slow};
use crate::support::certificate_kinds::Recipe;
use crate::support::certificates::Authority;
use crate::support::http::{self, Answer};
use crate::support::process::wait_until;
use crate::support::weir::{Setup, Weir, command};

pub const WRITE: &str = "s3cret-of-ann";
pub const READ: &str = "s3cret-of-grafana";

const RULES: &str = "domain: test
client_key: user
descriptors: [{ key: user, rate_limit: { name: daily, unit: day, requests_per_unit: 2 } }]
plans: { pro: { daily: 9 } }
";

/// A file with a `write` token named `ann` and a `read` token named `grafana`.
pub struct TokenFile(TempDir);

impl TokenFile {
    pub fn new() -> Self {
        let file = Self(TempDir::new().unwrap());
        file.write(&format!("ann write {WRITE}\ngrafana read {READ}\n"));
        file
    }

    pub fn write(&self, text: &str) {
        fs::write(self.0.path().join("draft"), text).unwrap();
        fs::rename(self.0.path().join("draft"), self.0.path().join("tokens")).unwrap();
    }

    pub fn on(&self, setup: Setup) -> Setup {
        setup.env("WEIR_ADMIN_TOKENS_FILE", self.0.path().join("tokens").display())
    }
}

impl Weir {
    #[track_caller]
    pub(super) fn with_token(&self, token: &str, method: &str, path: &str, body: &str) -> Answer {
        let headers = [("authorization", &*format!("Bearer {token}"))];
        http::send(method, &self.url("WEIR_ADMIN_PORT", path), &headers, body).unwrap()
    }
}

/// Every path that the API describes, with its parameters filled in and the methods that it takes.
fn described_paths(weir: &Weir) -> Vec<(String, Value)> {
    let description = weir.report("/openapi.json");
    let filled = |path: &str| {
        path.replace("{limit}", "daily")
            .replace("{client}", "bob")
            .replace("{domain}", "test")
            .replace("{descriptor}", "user=bob")
    };
    description["paths"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(path, item)| (filled(path), item.clone()))
        .collect()
}

#[test]
fn a_read_token_reads_every_route_and_changes_nothing_on_any() {
    let file = TokenFile::new();
    let weir = file.on(Weir::setup().rules(RULES)).start();
    assert!(weir.client().admits("test", &["user=bob"]));
    let values = [
        ("clients", r#"{"plan":"pro"}"#),
        ("boosts", r#"{"limits":{"daily":5},"expires_in":"1h"}"#),
        ("blocks", "{}"),
    ];
    for (collection, body) in values {
        assert_eq!(weir.with_token(WRITE, "PUT", &format!("/v1/{collection}/bob"), body).status, 200);
    }
    let state = || {
        let read = |path| weir.with_token(READ, "GET", path, "").json();
        [read("/v1/export"), read("/v1/audit"), read("/v1/buckets/bob")["buckets"][0]["used"].take()]
    };
    let before = state();
    assert_eq!((before[1]["entries"].as_array().unwrap().len(), &before[2]), (3, &json!(1)));

    let bodies = [String::new(), "{}".to_owned(), slow(1), backup(0..1, 1), values[0].1.to_owned()];
    let mut changing_operations = 0;
    for (path, item) in described_paths(&weir) {
        for method in ["PUT", "POST", "PATCH", "DELETE"] {
            changing_operations += usize::from(item.get(method.to_lowercase()).is_some());
            for body in &bodies {
                let answer = weir.with_token(READ, method, &path, body);
                assert!(
                    answer.status == 403 && answer.body.contains("role `read`"),
                    "{method} {path}: {answer:?}"
                );
            }
        }
        if item.get("get").is_some() {
            let statuses = [READ, WRITE].map(|token| weir.with_token(token, "GET", &path, "").status);
            assert!(
                statuses[0] == statuses[1] && statuses[0] != 401 && statuses[0] != 403,
                "{path}: {statuses:?}"
            );
        }
    }
    assert!(changing_operations >= 7);
    assert_eq!(state(), before);
}

#[test]
fn the_file_is_followed_and_no_mistake_keeps_a_revoked_token_alive() {
    let file = TokenFile::new();
    let weir = file.on(Weir::setup()).env("WEIR_ADMIN_TOKEN", "s3cret-0").env("LOG_LEVEL", "debug").start();
    let who = |token| weir.with_token(token, "GET", "/v1/whoami", "").json();
    assert_eq!(who("s3cret-0"), json!({ "name": "admin", "role": "write" }));
    assert_eq!(who(READ), json!({ "name": "grafana", "role": "read" }));

    file.write(&format!("ann read {WRITE}\n"));
    wait_until("ann may only read", || who(WRITE)["role"] == "read");
    assert_eq!(who(READ)["status"], 401);
    file.write(&format!("# one\nzoe s3cret-new write\ngrafana read {READ}\n"));
    weir.process.wait_for_log("tokens:2: the second word must be the role");
    assert_eq!([&who(WRITE)["status"], &who(READ)["name"]], [&json!(401), &json!("grafana")]);
    assert!(file.on(Weir::setup()).failure().contains("tokens:2: the second word"));
    fs::remove_file(file.0.path().join("tokens")).unwrap();
    wait_until("the file's tokens have gone with it", || who(READ)["status"] == 401);
    assert_eq!(who("s3cret-0")["name"], "admin");

    // A file with no token lets nobody in. It does not open the API.
    file.write("");
    let alone = file.on(Weir::setup()).start();
    assert_eq!(alone.admin("GET", "/v1/status", "").status, 401);
    assert!(!weir.process.log().contains("s3cret"));
}

#[test]
fn wrong_tokens_wait_and_keep_nobody_else_out() {
    let file = TokenFile::new();
    let weir = file.on(Weir::setup()).env("WEIR_HTTP_MAX_CONNECTIONS", 8).start();
    let guess = b"GET /v1/status HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer guess\r\n\r\n";
    let mut waiting = Vec::new();
    for count in 1..=30 {
        waiting.push(http::open(weir.port("WEIR_ADMIN_PORT"), guess));
        wait_until("the guess is counted", || weir.stat("weir.admin.wrong_tokens") == count);
    }
    assert_eq!(weir.with_token(READ, "GET", "/v1/status", "").status, 200);
    let start = Instant::now();
    assert_eq!(weir.with_token("guess", "GET", "/v1/status", "").status, 401);
    assert!(start.elapsed() >= Duration::from_millis(600));
    assert_eq!(weir.process.log().matches("is getting wrong tokens").count(), 1);
}

#[test]
fn the_listener_and_the_commands_speak_tls() {
    let (authority, stranger) = (Authority::generate(), Authority::generate());
    let leaf = authority.issue(&["127.0.0.1"]);
    let setup = Weir::setup().rules(RULES).env("WEIR_ADMIN_TLS_CERT", &leaf.certificate);
    let weir = setup.env("WEIR_ADMIN_TLS_KEY", &leaf.key).start();
    let address = format!("127.0.0.1:{}", weir.port("WEIR_ADMIN_PORT"));
    let run = |arguments: &[&str]| {
        let output = command().args(arguments).args(["--address", &address]).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let set = run(&["limits", "set", "bob", "--rate", "5", "--cacert", &authority.certificate()]);
    assert!(set.starts_with("bob: 5 a second"), "{set}");
    let untrusted = run(&["nodes", "--cacert", &stranger.certificate()]);
    assert!(untrusted.starts_with("error: cannot reach") && untrusted.contains("--cacert"), "{untrusted}");
    let plain = run(&["nodes"]);
    assert!(plain.contains("begin --address with https://"), "{plain}");

    // The certificate that `openssl req -x509` makes is its own authority.
    let own = Recipe::authority().self_signed();
    fs::copy(&own.files.key, &leaf.key).unwrap();
    fs::copy(&own.files.certificate, &leaf.certificate).unwrap();
    weir.process.wait_for_log("reloaded the admin certificates");
    let mut nodes = command();
    nodes.env("WEIR_ADMIN_CACERT", &leaf.certificate);
    let output =
        nodes.args(["nodes", "-a", &address.replace("127.0.0.1", "https://localhost")]).output().unwrap();
    assert!(output.stdout.starts_with(b"NAME"), "{output:?}");

    assert!(
        Weir::setup()
            .env("WEIR_ADMIN_TLS_KEY", &leaf.key)
            .failure()
            .contains("WEIR_ADMIN_TLS_CERT: must name")
    );
}
