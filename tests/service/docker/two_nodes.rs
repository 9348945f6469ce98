//! Envoy with `failure_mode_deny`, two Weirs and Redis, as the example's compose file runs them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use super::compose::{Stack, Stats};
use super::engine::docker;
use crate::support::grpc::Client;
use crate::support::process::wait_until;

const PLENTY: u64 = 1_000_000;

/// The client `strict` has plenty, and gets a 500 if anything fails. Others have `limit`. The buckets
/// refill too slowly to matter, and no window ends during a test.
fn rules(limit: u64) -> String {
    format!(
        "domain: api
defaults: {{ algorithm: token_bucket }}
response: {{ headers: ratelimit }}
descriptors:
  - key: client
    rate_limit: {{ unit: year, requests_per_unit: {limit}, on_store_failure: local }}
  - key: client
    value: strict
    rate_limit: {{ unit: year, requests_per_unit: 1, burst: {PLENTY} }}
  - key: client
    value: login
    rate_limit: {{ unit: year, requests_per_unit: 100, on_store_failure: deny }}
"
    )
}

/// How many of `count` requests get through. The others must be refused, and not fail.
#[track_caller]
fn admitted(stack: &Stack, client: &str, count: usize) -> usize {
    let statuses: Vec<u16> = (0..count).map(|_| stack.get(client).status).collect();
    assert!(statuses.iter().all(|status| matches!(status, 200 | 429)), "{statuses:?}");
    statuses.iter().filter(|status| **status == 200).count()
}

#[test]
#[ignore = "needs Docker: scripts/test-docker"]
fn the_example_gives_a_429_and_follows_an_edit_with_one_limit_for_both_nodes() {
    let stack = Stack::up(None);
    assert_eq!(stack.get("client-42").body, "ok\n");
    wait_until("the burst is used up", || (0..20).any(|_| stack.get("client-42").status == 429));

    let nodes: Vec<Stats> = stack.weirs.iter().map(Stats::of).collect();
    for (loads, limit, client) in [(2, 10, "ann"), (3, 4, "bob")] {
        stack.write_rules(&rules(limit));
        wait_until("both nodes have the edit", || {
            nodes.iter().all(|node| node.get("ratelimit.service.config_load_success") == loads)
        });
        let before: Vec<u64> = nodes.iter().map(Stats::calls).collect();
        assert_eq!(admitted(&stack, client, 40) as u64, limit);
        for (node, before) in nodes.iter().zip(before) {
            assert!(node.calls() - before >= limit, "this node alone could have admitted the whole limit");
        }
    }
}

#[test]
#[ignore = "needs Docker: scripts/test-docker"]
fn a_rolling_restart_under_load_fails_no_request_and_loses_no_count() {
    let stack = Stack::up(Some(&rules(1)));
    let done = AtomicBool::new(false);
    let load = || {
        let mut statuses = Vec::new();
        while !done.load(Ordering::Relaxed) {
            statuses.push(stack.get("strict").status);
            thread::sleep(Duration::from_millis(20));
        }
        statuses
    };
    let restart_each = || {
        for weir in &stack.weirs {
            weir.stop();
            docker(&["start", &weir.id]);
            stack.wait_until_envoy_calls(weir);
        }
    };
    let statuses = thread::scope(|scope| {
        let clients = [(); 4].map(|()| scope.spawn(load));
        let restarted = scope.spawn(restart_each).join();
        done.store(true, Ordering::Relaxed);
        restarted.unwrap();
        clients.map(|client| client.join().unwrap()).concat()
    });

    let failed: Vec<_> = statuses.iter().filter(|status| **status != 200).collect();
    println!("{} requests, of which {} failed", statuses.len(), failed.len());
    assert!(failed.is_empty() && statuses.len() > 100, "{failed:?} of {}", statuses.len());
    let node = Client::connect(&format!("http://{}", stack.weirs[0].address(8081)));
    assert_eq!(u64::from(node.remaining("api", "client=strict")), PLENTY - statuses.len() as u64);
}

#[test]
#[ignore = "needs Docker: scripts/test-docker"]
fn each_rule_follows_its_policy_while_redis_is_cut_off_and_the_counts_come_back() {
    let stack = Stack::up(Some(&rules(10)));
    assert_eq!(admitted(&stack, "ann", 7), 7);

    docker(&["network", "disconnect", &stack.store_network(), &stack.redis.id]);
    assert_eq!(admitted(&stack, "login", 4), 0);
    assert_eq!(stack.get("strict").status, 500);
    // Each node admits its share: half, or all if it had not yet seen the other in the list of nodes.
    let shares = admitted(&stack, "bob", 50);
    assert!([10, 15, 20].contains(&shares), "{shares}");
    for weir in &stack.weirs {
        assert_eq!(docker(&["exec", &weir.id, "weir", "health"]), "healthy");
    }

    docker(&["network", "connect", "--alias=redis", &stack.store_network(), &stack.redis.id]);
    wait_until("both nodes have Redis again", || (0..20).all(|_| stack.get("strict").status == 200));
    assert_eq!(admitted(&stack, "ann", 10), 3);
    assert_eq!(admitted(&stack, "login", 4), 4);
}
