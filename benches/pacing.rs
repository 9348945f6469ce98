//! Paced clients on the real clock, through a real nginx. `src/client/pace/tests.rs` has the same on a simulated one.
//! It takes 90 s, and prints the figures for the manual.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a run fails by panicking")]

#[path = "../tests/support/mod.rs"]
pub mod support;

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use http::Request;
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tower::util::option_layer;
use tower::{Layer, ServiceExt};
use weir_ratelimit::client::PaceLayer;

use self::support::proxy::{Kind, Proxy};
use self::support::runtime;
use self::support::weir::Weir;

const RULES: &str = "domain: api
requests: [[{ key: org, header: x-org-id }]]
descriptors: [{ key: org, rate_limit: { unit: second, requests_per_unit: 100 } }]
";
const SETTLED: Duration = Duration::from_secs(10);
const MEASURED: Duration = Duration::from_secs(20);

/// Sends one request after another, and gives how many were admitted and refused while it was measured.
async fn flood(url: &str, is_paced: bool) -> [f64; 2] {
    let http = Client::builder(TokioExecutor::new()).build_http::<String>().map_err(tower::BoxError::from);
    // Without retries the caller sees every refusal. Its next request waits as a retry would.
    let http = option_layer(is_paced.then(|| PaceLayer::new().retries(0))).layer(http);
    let (start, mut counts) = (Instant::now(), [0.0; 2]);
    while start.elapsed() < SETTLED + MEASURED {
        let request = Request::get(url).header("x-org-id", "acme").body(String::new()).unwrap();
        let response = http.clone().oneshot(request).await.unwrap();
        if (SETTLED..SETTLED + MEASURED).contains(&start.elapsed()) {
            counts[usize::from(response.status() != 200)] += 1.0;
        }
        response.into_body().collect().await.unwrap();
    }
    counts
}

fn main() {
    let weir = Weir::start(RULES);
    let proxy = Proxy::start(Kind::Nginx, &weir);
    let url = proxy.url("/");
    let report = |name: &str, clients: &[[f64; 2]]| {
        let [admitted, refused] = [0, 1].map(|kind| clients.iter().map(|counts| counts[kind]).sum::<f64>());
        let [rate, refusals] = [admitted, refused].map(|count| count / MEASURED.as_secs_f64());
        let share = refused / (admitted + refused);
        println!(
            "{name}: {rate:.1} admitted and {refusals:.1} refused a second, {:.1}% refused",
            share * 100.0
        );
        (rate, share)
    };
    let run =
        |paced, others| runtime().block_on(join_all((0..paced + others).map(|n| flood(&url, n < paced))));

    let (rate, refused) = report("20 paced", &run(20, 0));
    report("20 that retry at once", &run(0, 20));
    let mixed = run(20, 1);
    report("20 paced, beside one that retries at once", &mixed[..20]);
    report("that one", &mixed[20..]);
    assert!(rate >= 90.0 && refused < 0.05);
}
