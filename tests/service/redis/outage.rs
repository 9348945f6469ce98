//! One Redis that freezes, dies or is not there at the start.

use std::time::{Duration, Instant};

use super::load::{CALLERS_PER_NODE, Call, Load, clients, count, time_in_pauses};
use super::{DOMAIN, ledger, log_lines, nodes, wait_for_recovery};
use crate::support::grpc::{Client, request};
use crate::support::in_parallel;
use crate::support::process::wait_until;
use crate::support::redis::{Redis, Reply};

const POLICIES: &str = "
  - { key: allow, rate_limit: { unit: year, requests_per_unit: 0, on_store_failure: allow } }
  - { key: deny, rate_limit: { unit: year, requests_per_unit: 9, on_store_failure: deny } }
  - { key: local, rate_limit: { unit: year, requests_per_unit: 4, on_store_failure: local } }
";

/// On one of two nodes. Each answer differs from the one that Redis would give.
fn assert_policies_answer(client: &Client, value: &str) {
    let error = client.send(request(DOMAIN, &[&format!("counter={value}")])).unwrap_err();
    assert!(error.message().contains("Redis"), "{error}");
    assert!(client.admits(DOMAIN, &[&format!("allow={value}")]));
    assert!(!client.admits(DOMAIN, &[&format!("deny={value}")]));
    assert_eq!([(); 3].map(|()| client.admits(DOMAIN, &[&format!("local={value}")])), [true, true, false]);
}

#[test]
fn while_redis_is_frozen_each_policy_answers_and_nothing_is_charged_afterwards() {
    let redis = Redis::start();
    let weirs = nodes::<2>(POLICIES, |setup| {
        let setup = setup.env("WEIR_STORE_DEADLINE_SHARE", 0.05).env("WEIR_REDIS_STALL_TIMEOUT", "3s");
        setup.redis(&redis).env("WEIR_NODES", 2)
    });
    let clients = weirs.each_ref().map(|weir| weir.client().timeout(Duration::from_secs(2)));
    let load = Load::start(&clients, |number| ledger::request(DOMAIN, number));
    load.wait_for(20, Call::is_admitted);

    redis.freeze();
    let frozen = Instant::now();
    in_parallel(2, |node| assert_policies_answer(&clients[node], "waiting"));
    load.wait_for(1, |call| call.failed_with("Redis is unavailable"));
    clients.iter().for_each(|client| assert_policies_answer(client, "broken"));
    loop {
        weirs.iter().for_each(|weir| assert_eq!(weir.healthcheck().status, 200));
        if frozen.elapsed() >= Duration::from_secs(5) {
            break;
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    let thawed = Instant::now();
    redis.thaw();
    load.wait_for(20, Call::is_admitted);
    weirs.iter().for_each(wait_for_recovery);

    let mut calls = load.stop();
    calls.retain(|call| call.sent > frozen && call.answered < thawed);
    assert!(calls.iter().all(|call| call.failed_with("Redis")), "Weir answers before the caller gives up");
    let (turned_away, waited): (Vec<_>, _) =
        calls.into_iter().partition(|call| call.failed_with("is unavailable"));
    let client = weirs[0].client();
    assert_eq!(ledger::audit(&client, &turned_away), 0);
    assert!(waited.len() > 2 * weirs.len() * CALLERS_PER_NODE);
    assert_eq!(ledger::audit(&client, &waited), 0, "the script leaves out those that were sent");
    weirs.iter().for_each(|weir| assert_eq!(log_lines(weir, "Redis is not keeping up"), 1));
}

#[test]
fn recovers_unaided_from_a_restart_and_says_each_thing_once() {
    let mut redis = Redis::start();
    let weirs = nodes::<2>("", |setup| setup.redis(&redis));
    let load = Load::start(&clients(&weirs), |number| ledger::request(DOMAIN, number));
    load.wait_for(100, Call::is_admitted);
    let lines_before = weirs.each_ref().map(|weir| log_lines(weir, ""));
    redis.kill();
    load.wait_for(200, Call::has_failed);
    redis.restart();
    let ready = Instant::now();
    let served = load.wait_for(20, Call::is_admitted);

    for (weir, lines_before) in weirs.iter().zip(lines_before) {
        wait_for_recovery(weir);
        assert_eq!(log_lines(weir, "is unavailable"), 1);
        assert_eq!(log_lines(weir, ""), lines_before + 2, "{}", weir.process.log());
    }
    let mut calls = load.stop();
    let recovery = time_in_pauses(&calls, weirs.len(), ready, served);
    assert!(recovery < Duration::from_secs(2), "{recovery:?}");
    calls.retain(|call| call.sent > ready);
    assert_eq!(ledger::audit(&weirs[0].client(), &calls), 0);
}

#[test]
fn starts_without_redis_and_fails_the_health_check_only_if_asked_to() {
    let mut redis = Redis::start();
    redis.kill();
    let [calm] = nodes(POLICIES, |setup| setup.redis(&redis).env("WEIR_NODES", 2));
    let [strict] = nodes("", |setup| setup.redis(&redis).env("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", true));
    assert_policies_answer(&calm.client(), "any");
    assert_eq!((calm.healthcheck().status, strict.healthcheck().status), (200, 500));

    redis.restart();
    wait_for_recovery(&calm);
    assert!(calm.client().admits(DOMAIN, &["deny=any"]));
    assert_eq!(log_lines(&calm, "Connection refused"), 1);
    wait_until("the strict node is healthy", || strict.healthcheck().status == 200);
}

#[test]
fn three_nodes_that_count_locally_admit_the_limit_between_them() {
    let rule = "  - { key: local, rate_limit: { algorithm: token_bucket, unit: year, requests_per_unit: 100, \
                on_store_failure: local } }";
    let mut redis = Redis::start();
    let weirs = nodes::<3>(rule, |setup| setup.redis(&redis));
    let beats = || -> Vec<i64> {
        let members = redis.call(&["ZRANGE", "w1{nodes}", "0", "-1", "WITHSCORES"]);
        members.list().iter().skip(1).step_by(2).map(Reply::integer).collect()
    };
    wait_until("all three have beaten", || beats().len() == 3);
    let all_present = beats()[2];
    wait_until("each has read the count since", || beats()[0] > all_present + 1000);

    redis.kill();
    let load = Load::start(&clients(&weirs), |_| request(DOMAIN, &["local=any"]));
    // Long enough for several renewals of the nodes' entries to fail.
    load.wait_for(500, |_| true);
    let calls = load.stop();
    assert_eq!(count(&calls, Call::has_failed), 0);
    let admitted = count(&calls, Call::is_admitted);
    assert!(admitted.abs_diff(100) <= 3, "{admitted} were admitted");
}

#[test]
fn a_node_that_shuts_down_is_no_longer_counted() {
    let redis = Redis::start();
    let [_stays, mut leaves] = nodes("", |setup| setup.redis(&redis));
    let counted = || redis.call(&["ZCARD", "w1{nodes}"]).integer();
    wait_until("both have beaten", || counted() == 2);
    leaves.process.signal("TERM");
    assert!(leaves.process.wait_for_exit().success());
    assert_eq!(counted(), 1);
}
