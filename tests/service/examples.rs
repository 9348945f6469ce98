//! Each example in `examples/envoy/` does what its README says, through a real Envoy.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::backend;
use crate::support::envoy::{Bootstrap, Envoy};
use crate::support::http::Answer;
use crate::support::process::{wait_for, wait_until};
use crate::support::redis::Redis;
use crate::support::weir::{Setup, Weir, on_both_stores, repository};

/// The rules as `--config` takes them, and the bootstrap beside them.
fn run(setup: Setup, rules: &str) -> (Weir, Envoy) {
    let path = repository("examples/envoy").join(rules);
    let weir = setup.args(&["--config", path.to_str().unwrap()]).start();
    let bootstrap = Bootstrap::read(path.with_file_name("envoy.yaml").to_str().unwrap());
    let envoy = Envoy::start(bootstrap, &[&weir]);
    (weir, envoy)
}

fn get(envoy: &Envoy, path: &str, client: &str) -> Answer {
    envoy.get(path, &[("x-client-id", client)])
}

/// Sends until a request is refused. Returns how many were admitted, and the refusal.
fn until_refused(send: impl Fn() -> Answer) -> (usize, Answer) {
    let mut answers = std::iter::repeat_with(send).take(5000).enumerate();
    let (admitted, refusal) = answers.find(|(_, answer)| answer.status != 200).expect("nothing was refused");
    assert_eq!(refusal.status, 429);
    (admitted, refusal)
}

#[test]
fn the_quick_start_tells_a_client_where_it_stands() {
    on_both_stores(|setup| {
        let (_weir, envoy) = run(setup, "rules");
        let started = Instant::now();
        let first = get(&envoy, "/", "client-42");
        let headers =
            ["ratelimit-limit", "ratelimit-remaining", "ratelimit-reset", "content-type", "retry-after"];
        let expected = [Some("5"), Some("9"), Some("1"), Some(backend::CONTENT), None];
        assert_eq!((first.status, headers.map(|name| first.header(name))), (200, expected));

        let (more, refusal) = until_refused(|| get(&envoy, "/", "client-42"));
        let refilled = (5.0 * started.elapsed().as_secs_f64()) as usize;
        assert!((9..=9 + refilled).contains(&more), "{more} more were admitted");
        assert_eq!(refusal.header("retry-after"), Some("1"));
        assert_eq!(refusal.header("ratelimit-remaining"), Some("0"));
        assert_eq!(refusal.header("content-type"), Some("application/problem+json"));
        let problem = json!({
            "type": "/problems/rate-limited",
            "title": "Too many requests",
            "status": 429,
            "detail": "5 requests per second are allowed",
        });
        assert_eq!(refusal.json(), problem);

        assert_eq!(get(&envoy, "/", "another").status, 200);
        std::thread::sleep(Duration::from_secs(1));
        assert_eq!(get(&envoy, "/", "client-42").status, 200);
    });
}

#[test]
fn the_quick_start_limits_exports_and_addresses() {
    let (_weir, envoy) = run(Weir::setup(), "rules");
    let (admitted, refusal) = until_refused(|| get(&envoy, "/exports/1", "client-42"));
    assert_eq!((admitted, &refusal.json()["detail"]), (2, &json!("6 requests per minute are allowed")));
    for disguised in ["/a/../exports", "//exports", "/%65xports"] {
        assert_eq!(get(&envoy, disguised, "client-42").status, 429, "{disguised}");
    }
    assert_eq!(get(&envoy, "/", "client-42").status, 200);
    assert_eq!(envoy.get("/", &[]).header("ratelimit-limit"), Some("100"));
}

#[test]
fn the_quick_start_keeps_limiting_without_redis() {
    let mut redis = Redis::start();
    let (_weir, envoy) = run(Weir::setup().redis(&redis), "rules");
    redis.kill();
    assert_eq!(until_refused(|| get(&envoy, "/exports", "client-42")).0, 2);
}

#[test]
fn the_local_limiter_keeps_a_flood_from_weir() {
    const FLOOD: u64 = 200;
    let (weir, envoy) = run(Weir::setup(), "local-first/rules.yaml");
    let started = Instant::now();
    let admitted = (0..FLOOD).filter(|_| get(&envoy, "/", "flooder").status == 200).count() as u64;
    let seconds = started.elapsed().as_secs() + 1;
    assert!((10..=10 + seconds).contains(&admitted), "{admitted} were admitted");

    let stopped_by_envoy = envoy.stat("first_line.http_local_rate_limit.rate_limited");
    let reached_weir = wait_for("Weir has counted every call", || {
        let calls = weir.stat("ratelimit.service.rate_limit.api.client.total_hits");
        (calls + stopped_by_envoy == FLOOD).then_some(calls)
    });
    assert!((20..=20 + 2 * seconds).contains(&reached_weir), "{reached_weir} reached Weir");
    assert_eq!(get(&envoy, "/", "bystander").status, 200);
}

#[test]
fn past_the_bound_on_open_calls_envoy_s_failure_mode_decides_and_weir_gets_no_call() {
    const MAX_OPEN_CALLS: u64 = 1024;
    // A login takes two calls, since its outcome is reported.
    for (rules, path, calls, status) in [("rules", "/", 1, 200), ("logins/rules.yaml", "/login", 2, 503)] {
        let (weir, envoy) = run(Weir::setup(), rules);
        assert_eq!(envoy.get(path, &[]).status, 200);
        wait_until("its calls have ended", || {
            envoy.stat("cluster.weir.upstream_rq_total") == calls
                && envoy.stat("cluster.weir.upstream_rq_active") == 0
        });
        weir.process.signal("STOP");
        let _waiting: Vec<_> = (0..MAX_OPEN_CALLS).map(|_| envoy.hold(path, &[])).collect();
        wait_until("the calls are open", || envoy.stat("cluster.weir.upstream_rq_active") == MAX_OPEN_CALLS);
        assert_eq!(envoy.get(path, &[]).status, status);
        assert_eq!(envoy.stat("cluster.weir.upstream_rq_total"), calls + MAX_OPEN_CALLS);
        assert_eq!(envoy.stat("cluster.weir.upstream_rq_active_overflow"), 1);
        weir.process.signal("CONT");
    }
}
