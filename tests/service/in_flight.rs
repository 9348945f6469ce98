//! The recipe for requests in flight, through a real Envoy: 3 for a client, 10 for the fleet, and 8 of
//! those for non-critical requests.

use std::net::TcpStream;
use std::time::Duration;

use crate::support::envoy::{Bootstrap, Envoy};
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::weir::{Setup, Weir, on_both_stores, repository};
use crate::support::{http, in_parallel};

/// Longer than any test waits, so that a place which comes back was released.
const NEVER: &str = "1h";

fn weir(setup: Setup, hold_timeout: &str) -> Weir {
    let rules = std::fs::read_to_string(repository("examples/envoy/in-flight/rules.yaml")).unwrap();
    assert!(rules.contains("hold_timeout: 20s"));
    setup.rules(&rules.replace("hold_timeout: 20s", &format!("hold_timeout: {hold_timeout}"))).start()
}

fn envoy(weir: &Weir) -> Envoy {
    Envoy::start(Bootstrap::read("examples/envoy/in-flight/envoy.yaml"), &[weir])
}

fn status(envoy: &Envoy, path: &str, client: &str) -> u16 {
    envoy.get(path, &[("x-client-id", client), ("x-request-id", "chosen")]).status
}

/// Takes all of ann's places, each time with the same request id.
fn fill(envoy: &Envoy) -> Vec<TcpStream> {
    let held =
        (0..3).map(|_| envoy.hold("/", &[("x-client-id", "ann"), ("x-request-id", "chosen")])).collect();
    envoy.backend.wait_for_in_flight(3);
    held
}

#[track_caller]
fn wait_for_free_places(weir: &Weir, count: u32) {
    let probe = weir.client();
    let free = || probe.remaining("in-flight", "client=ann");
    wait_until(&format!("ann has {count} free places"), || free() == count);
}

#[test]
fn a_client_that_repeats_its_request_id_never_passes_the_limit() {
    on_both_stores(|setup| {
        let weir = weir(setup, NEVER);
        let envoy = envoy(&weir);
        let headers = [("x-client-id", "ann"), ("x-request-id", "chosen"), ("x-sleep-ms", "60")];
        let statuses = in_parallel(10, |_| {
            [(); 15].map(|()| {
                std::thread::sleep(Duration::from_millis(20));
                envoy.get("/", &headers).status
            })
        });
        assert!(statuses.as_flattened().iter().all(|status| [200, 429].contains(status)));
        let arrivals = envoy.backend.arrivals();
        assert_eq!(arrivals.iter().map(|arrival| arrival.in_flight).max(), Some(3));
        wait_for_free_places(&weir, 3);
    });
}

#[test]
fn a_refused_request_frees_no_place_and_a_finished_one_does() {
    on_both_stores(|setup| {
        let weir = weir(setup, NEVER);
        let envoy = envoy(&weir);
        let held = fill(&envoy);
        assert_eq!([(); 5].map(|()| status(&envoy, "/", "ann")), [429; 5]);
        assert_eq!(envoy.stat("cluster.weir.upstream_rq_total"), 8, "a refusal has no ticket to send back");
        envoy.backend.release();
        for stream in held {
            assert!(http::read_until_closed(stream).starts_with("HTTP/1.1 200"));
        }
        wait_for_free_places(&weir, 3);
    });
}

#[test]
fn a_place_comes_back_when_its_client_hangs_up() {
    on_both_stores(|setup| {
        let weir = weir(setup, NEVER);
        let envoy = envoy(&weir);
        let mut held = fill(&envoy);
        wait_for_free_places(&weir, 0);
        held.pop();
        wait_for_free_places(&weir, 1);
        assert_eq!(status(&envoy, "/", "ann"), 200);
    });
}

#[test]
fn places_come_back_after_envoy_is_killed() {
    on_both_stores(|setup| {
        let weir = weir(setup, "4s");
        let (mut doomed, other) = (envoy(&weir), envoy(&weir));
        let _held = fill(&doomed);
        doomed.process.kill();
        assert_eq!(status(&other, "/", "ann"), 429);
        wait_for_free_places(&weir, 3);
        assert_eq!(status(&other, "/", "ann"), 200);
    });
}

#[test]
fn a_share_of_the_fleet_stays_free_for_critical_requests() {
    on_both_stores(|setup| {
        let weir = weir(setup, NEVER);
        let envoy = envoy(&weir);
        let hold = |path, client: usize| envoy.hold(path, &[("x-client-id", &client.to_string())]);
        let _ordinary: Vec<_> = (0..8).map(|client| hold("/search", client)).collect();
        envoy.backend.wait_for_in_flight(8);
        assert_eq!(status(&envoy, "/search", "ann"), 429);
        assert_eq!(status(&envoy, "/checkout/../search", "ann"), 429);

        let _critical = [hold("/checkout", 8), hold("/checkout", 9)];
        envoy.backend.wait_for_in_flight(10);
        assert_eq!(status(&envoy, "/checkout", "ann"), 429);
    });
}

#[test]
#[ignore = "needs a quiet machine, on which a release takes less than the 31 ms of the second look"]
fn a_client_with_one_request_at_a_time_is_never_refused_by_either_of_two_nodes() {
    let redis = Redis::start();
    let rules = std::fs::read_to_string(repository("examples/envoy/in-flight/rules.yaml")).unwrap();
    assert!(rules.contains("max_in_flight: 3,"));
    let rules = rules.replace("max_in_flight: 3,", "max_in_flight: 1,");
    let [first, second] = [(); 2].map(|()| Weir::setup().redis(&redis).rules(&rules).start());
    let envoy = Envoy::start(Bootstrap::read("examples/envoy/in-flight/envoy.yaml"), &[&first, &second]);
    assert_eq!((0..1000).filter(|_| status(&envoy, "/", "ann") != 200).count(), 0);
    for node in [first, second] {
        assert!(node.stat("ratelimit_server.ShouldRateLimit.total_requests") > 500);
    }
}
