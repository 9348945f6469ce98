//! `lease` and the refusal cache, by the calls that reach Redis.

use std::time::Instant;

use super::load::{Call, Load, clients, count};
use super::{DOMAIN, nodes};
use crate::support::grpc::request;
use crate::support::process::wait_until;
use crate::support::redis::Redis;

const RULES: &str = "
  - { key: plain, rate_limit: { algorithm: token_bucket, unit: year, requests_per_unit: 5000 } }
  - { key: leased, rate_limit: { algorithm: token_bucket, unit: year, requests_per_unit: 5000, lease: 10 } }
  - { key: tight, rate_limit: { algorithm: token_bucket, unit: second, requests_per_unit: 50, burst: 30, lease: 10 } }
  - { key: one, rate_limit: { unit: year, requests_per_unit: 1 } }
";

/// Each call of the limiting script reads its buckets with one MGET, and a node's other calls with none.
fn store_calls(redis: &Redis, work: impl FnOnce()) -> u64 {
    let before = redis.calls("mget");
    work();
    redis.calls("mget") - before
}

#[test]
fn a_lease_of_ten_cuts_store_calls_at_least_eightfold_and_unspent_tokens_return() {
    let redis = Redis::start();
    let weirs = nodes::<2>(RULES, |setup| setup.redis(&redis));
    let clients = clients(&weirs);
    let [plain, leased] = ["plain=busy", "leased=busy"].map(|descriptor| {
        store_calls(&redis, || assert!((0..326).all(|turn| clients[turn % 2].admits(DOMAIN, &[descriptor]))))
    });
    eprintln!("326 requests took {plain} store calls, and {leased} with a lease");
    assert!(leased > 0 && leased * 8 <= plain);
    wait_until("the idle leases are back", || clients[0].remaining(DOMAIN, "leased=busy") == 5000 - 326);
}

#[test]
fn leases_admit_at_most_the_bucket_and_one_lease_a_node_in_any_span() {
    let redis = Redis::start();
    let weirs = nodes::<2>(RULES, |setup| setup.redis(&redis));
    let load = Load::start(&clients(&weirs), |_| request(DOMAIN, &["tight=busy"]));
    load.wait_for(500, |_| true);
    let calls = load.stop();
    assert_eq!(count(&calls, Call::has_failed), 0);
    assert!(count(&calls, |call| !call.is_admitted()) > 0, "the load never reached the limit");
    let admitted: Vec<&Call> = calls.iter().filter(|call| call.is_admitted()).collect();
    assert!(admitted.len() > 60);
    for start in admitted.iter().map(|call| call.sent) {
        for (earlier, call) in admitted.iter().filter(|call| call.sent >= start).enumerate() {
            let bound = 30.0 + 50.0 * (call.answered - start).as_secs_f64() + 2.0 * 10.0;
            assert!((earlier + 1) as f64 <= bound, "{} admitted where {bound} may be", earlier + 1);
        }
    }
}

#[test]
fn a_remembered_refusal_reaches_redis_about_once_a_second() {
    let redis = Redis::start();
    let [weir] = nodes(RULES, |setup| setup.redis(&redis).env("LOCAL_CACHE_SIZE_IN_BYTES", 100_000));
    let (client, began) = (weir.client(), Instant::now());
    assert!(client.admits(DOMAIN, &["one=flood"]));
    let calls = store_calls(&redis, || assert!((0..300).all(|_| !client.admits(DOMAIN, &["one=flood"]))));
    assert!((1..=began.elapsed().as_secs() + 1).contains(&calls), "{calls} calls");
    redis.call(&["FLUSHALL"]);
    wait_until("the refusal is forgotten", || client.admits(DOMAIN, &["one=flood"]));
}
