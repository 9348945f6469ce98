//! Failovers under Sentinel. Run with `--nocapture` to see what each cost.

use std::time::{Duration, Instant};

use super::load::{Call, Load, clients, count, time_in_pauses};
use super::{DOMAIN, log_lines, nodes};
use crate::support::grpc::request;
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::sentinel::{MASTER_NAME, Sentinels, start_sentinel};

const LIMIT: usize = 1_000_000;

/// Runs `fail` under load, and then waits for the old leader to come back as a replica.
fn follows_the_new_leader(
    name: &str,
    fail: impl FnOnce(&mut Sentinels),
    bring_back: impl FnOnce(&mut Sentinels),
) {
    let mut group = Sentinels::start();
    let rule = format!("  - {{ key: all, rate_limit: {{ unit: year, requests_per_unit: {LIMIT} }} }}");
    let weirs = nodes::<2>(&rule, |setup| setup.redis_at(&group.url()).env("REDIS_TYPE", "sentinel"));
    let load = Load::start(&clients(&weirs), |_| request(DOMAIN, &["all=one"]));
    load.wait_for(100, Call::is_admitted);

    fail(&mut group);
    let leader = group.new_leader(0);
    let chosen = Instant::now();
    weirs
        .iter()
        .for_each(|weir| weir.process.wait_for_log(&format!("to {}", group.servers[leader].address())));
    let followed = load.wait_for(20, Call::is_admitted);
    let lag = followed - chosen;

    bring_back(&mut group);
    let old = &group.servers[0];
    let stray_calls = old.script_calls();
    wait_until("the old leader is a replica", || old.info("role").as_deref() == Some("slave"));
    assert_eq!(old.script_calls(), stray_calls);
    load.wait_for(20, Call::is_admitted);

    let calls = load.stop();
    assert!(time_in_pauses(&calls, weirs.len(), chosen, followed) < Duration::from_secs(2), "{lag:?}");
    assert_eq!(count(&calls, |call| call.has_failed() && call.sent > followed), 0);
    let (admitted, failed) = (count(&calls, Call::is_admitted), count(&calls, Call::has_failed));
    let charged = LIMIT - weirs[0].client().remaining(DOMAIN, "all=one") as usize;
    let admitted_since = count(&calls, |call| call.is_admitted() && call.sent > followed);
    assert!((admitted_since + 100..=admitted + failed).contains(&charged), "{charged} of {admitted}");
    let served: Vec<Instant> =
        calls.iter().filter(|call| call.is_admitted()).map(|call| call.answered).collect();
    let gap = served.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
    let extra = admitted.saturating_sub(charged);
    eprintln!(
        "{name}: gap {gap:?}, followed {lag:?} after the choice, {failed} failed, {extra} extra admissions"
    );
}

#[test]
fn after_the_leader_dies() {
    follows_the_new_leader(
        "leader killed",
        |group| group.servers[0].kill(),
        |group| group.servers[0].restart(),
    );
}

#[test]
fn after_a_planned_failover() {
    follows_the_new_leader("planned failover", |group| group.fail_over(), |_| {});
}

#[test]
fn a_stale_sentinel_does_not_lead_back_and_each_outage_of_all_is_logged() {
    let (old, new) = (Redis::start(), Redis::start());
    let mut stale = start_sentinel(&old, &format!("sentinel config-epoch {MASTER_NAME} 4"));
    let mut current = start_sentinel(&new, &format!("sentinel config-epoch {MASTER_NAME} 5"));
    let url = format!("{MASTER_NAME},{},{}", stale.address(), current.address());
    stale.kill();
    let [weir] = nodes("", |setup| setup.redis_at(&url).env("REDIS_TYPE", "sentinel"));
    current.kill();
    for outage in 1..=2 {
        wait_until("the outage is logged", || log_lines(&weir, "would go unnoticed") == outage);
        stale.restart();
        wait_until("the stale sentinel is heard", || log_lines(&weir, "would be noticed again") == outage);
        assert!(weir.client().admits(DOMAIN, &[&format!("counter={outage}")]));
        stale.kill();
    }
    assert_eq!(log_lines(&weir, "moved from"), 0);
    assert_eq!(old.keys().len(), 0);
}
