//! A Redis that stays up and misbehaves.

use super::load::{Call, Load, clients, count};
use super::{DOMAIN, ledger, log_lines, nodes};
use crate::support::grpc::request;
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::relay::Relay;
use crate::support::weir::Weir;

fn ledger_load(weirs: &[Weir]) -> Load {
    let load = Load::start(&clients(weirs), |number| ledger::request(DOMAIN, number));
    load.wait_for(20, Call::is_admitted);
    load
}

#[test]
fn a_connection_cut_between_the_script_and_its_reply_charges_nothing_twice() {
    let redis = Redis::start();
    let relay = Relay::before(redis.port());
    let weirs = nodes::<2>("", |setup| setup.redis_at(&relay.address()));
    let load = ledger_load(&weirs);
    for cut in 1..=8 {
        relay.cut_after(b"EVALSHA");
        wait_until("the connection is cut", || relay.cuts() == cut);
        load.wait_for(10, Call::is_admitted);
    }
    let calls = load.stop();
    assert!(ledger::audit(&weirs[0].client(), &calls) > 0, "no cut came after a script had run");
}

#[test]
fn flushed_scripts_fail_no_request() {
    let redis = Redis::start();
    let weirs = nodes::<2>("", |setup| setup.redis(&redis));
    let load = ledger_load(&weirs);
    for _ in 0..8 {
        redis.call(&["SCRIPT", "FLUSH"]);
        load.wait_for(10, Call::is_admitted);
    }
    let calls = load.stop();
    assert_eq!(count(&calls, Call::has_failed), 0);
    ledger::audit(&weirs[0].client(), &calls);
}

#[test]
fn out_of_memory_no_request_is_half_charged() {
    let redis = Redis::start();
    let weirs = nodes::<2>("", |setup| setup.redis(&redis));
    let load = ledger_load(&weirs);
    for _ in 0..3 {
        // The load itself crosses the limit, so some script does so between two of its writes.
        let used: u64 = redis.info("used_memory").unwrap().parse().unwrap();
        redis.call(&["CONFIG", "SET", "maxmemory", &(used + 5000).to_string()]);
        load.wait_for(20, |call| call.failed_with("OOM"));
        redis.call(&["CONFIG", "SET", "maxmemory", "0"]);
        load.wait_for(20, Call::is_admitted);
    }
    let calls = load.stop();
    assert_eq!(ledger::audit(&weirs[0].client(), &calls), 0);
    assert_eq!(weirs.each_ref().map(|weir| log_lines(weir, "OOM")), [1, 1]);
}

#[test]
fn a_damaged_key_starts_afresh_and_touches_no_other_request() {
    let redis = Redis::start();
    let weirs = nodes::<2>("", |setup| setup.redis(&redis));
    let (client, victim) = (weirs[0].client(), request(DOMAIN, &["counter=victim", "list=victim"]));
    client.send(victim.clone()).unwrap();
    let keys = Vec::from_iter(super::cluster::bucket_keys(std::slice::from_ref(&redis)));
    assert_eq!(keys.len(), 2);

    let load = ledger_load(&weirs);
    for damage in ["HSET field value", "SET garbage", "RPUSH garbage", "ZADD 1 garbage"].repeat(5) {
        for key in &keys {
            let mut command: Vec<&[u8]> = damage.split(' ').map(str::as_bytes).collect();
            command.insert(1, key);
            redis.call(&[b"DEL", &key[..]]);
            redis.call(&command);
        }
        client.send(victim.clone()).unwrap();
        assert_eq!(ledger::charges(&client, &[&victim]), [1, 1], "after {damage}");
    }
    let calls = load.stop();
    assert_eq!(count(&calls, Call::has_failed), 0);
    ledger::audit(&client, &calls);
    assert!(weirs[0].stat("weir.store.damaged_keys") >= 20);
}
