//! Takes the manual's picture of the console, of five minutes of real traffic on three nodes. It prints the path of the
//! file, which goes to `docs/images/console.png`.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a run fails by panicking")]

#[path = "../tests/support/mod.rs"]
pub mod support;

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use self::support::browser::Browser;
use self::support::grpc::request;
use self::support::redis::Redis;
use self::support::weir::Weir;
use self::support::{http, runtime};

const TOKEN: &str = "only-for-the-picture";
const SHOP: &str = "domain: shop
client_key: client
defaults: { algorithm: token_bucket, on_store_failure: local }
descriptors:
  - { key: client, rate_limit: { name: steady, unit: second, requests_per_unit: 10, burst: 20 } }
  - { key: login, rate_limit: { name: logins, algorithm: sliding_log, unit: minute, requests_per_unit: 5 } }
  - { key: search, shadow_mode: true, rate_limit: { unit: second, requests_per_unit: 4 } }
plans:
  pro: { steady: 200 }
";

/// The calls of the round with this number, at this second.
fn calls(number: u32, second: u64) -> impl Iterator<Item = &'static str> {
    let callers = [
        ("client=acme", fastrand::u32(..3)),
        ("client=mobile-app", ((70..140).contains(&second) || number.is_multiple_of(8)).into()),
        ("client=scraper-7", (second.saturating_sub(205) as u32 / 10).min(2)),
        ("search=catalog", number.is_multiple_of(5).into()),
        ("login=203.0.113.9", number.is_multiple_of(25).into()),
    ];
    callers.into_iter().flat_map(|(text, calls)| (0..calls).map(move |_| text))
}

fn main() {
    let (redis, tokens) = (Redis::start(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&tokens, format!("ann write {TOKEN}\n")).unwrap();
    let setup =
        || Weir::setup().rules(SHOP).redis(&redis).env("WEIR_ADMIN_TOKENS_FILE", tokens.path().display());
    let nodes = [(); 3].map(|()| setup().start());
    let change = |path, body| {
        let headers = [("authorization", &*format!("Bearer {TOKEN}"))];
        assert_eq!(
            http::send("PUT", &nodes[0].url("WEIR_ADMIN_PORT", path), &headers, body).unwrap().status,
            200
        );
    };
    change("/v1/clients/acme", r#"{"plan": "pro", "reason": "Upgraded"}"#);

    let (clients, start) = (nodes.each_ref().map(Weir::client), Instant::now());
    runtime().spawn(async move {
        for number in 0.. {
            for text in calls(number, start.elapsed().as_secs()) {
                let client = clients[fastrand::usize(..3)].clone();
                tokio::spawn(async move { client.send_async(request("shop", &[text])).await });
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    });
    sleep(Duration::from_secs(105));
    change(
        "/v1/boosts/mobile-app",
        r#"{"limits": {"steady": 100}, "expires_in": "6h", "reason": "Launch day"}"#,
    );
    sleep(Duration::from_secs(190));

    let browser = Browser::start();
    browser.set_screen(1280, 1010, "light");
    browser.visit(&nodes[0], "?range=5m");
    browser.sign_in(TOKEN);
    browser.wait_for_text("#most-refused", "scraper-7");
    browser.wait_for_refreshes();
    let picture = Path::new(env!("CARGO_TARGET_TMPDIR")).join("console.png");
    browser.save_screenshot(&picture);
    println!("{}", picture.display());
}
