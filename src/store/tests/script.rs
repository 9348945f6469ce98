//! What only the Redis store does: its stored format, its commands, and group commit.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::subject::{DAY, MS, START, Subject, batcher, check, connect, per_second, runtime, transaction};
use crate::algorithm::Algorithm::{self, *};
use crate::algorithm::{BucketParams, SECOND};
use crate::clock::Clock;
use crate::store::redis::codec::{self, Timing};
use crate::store::redis::{Batcher, Keys, ScriptRunner};
use crate::store::{Answer, BucketStatus, Check, Effect, NotSent, StoreError};
use crate::testing::process::eventually;
use crate::testing::redis::Redis;

fn all_algorithms() -> impl Iterator<Item = Algorithm> {
    Algorithm::RATES.into_iter().chain([Concurrency])
}

async fn on_real_clock(redis: &Redis, max_waiting: usize) -> Arc<Batcher<ScriptRunner>> {
    let pool = connect(&redis.address()).await;
    batcher(ScriptRunner::new(pool, Keys::new(""), Duration::ZERO, Arc::default()), max_waiting)
}

fn without_late_reply(answer: Answer) -> Result<Vec<BucketStatus>, StoreError> {
    answer.map_err(|failure| failure.error)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// What running deployments hold. A change here needs a new format version and a migration.
#[test]
fn format_1_is_unchanged() {
    let mut store = Subject::redis();
    let small = all_algorithms().map(|algorithm| per_second("v", algorithm, 5).held_by(7));
    let checks: Vec<_> =
        small.chain([check("v", BucketParams::new(TokenBucket, 1000, DAY)).costing(100)]).collect();
    for time in [900 * MS, 1050 * MS] {
        store.set_time(time);
        store.apply(&checks);
    }
    let redis = &store.servers[0];
    let dump = store.bucket_keys().into_iter().map(|key| {
        let key = String::from_utf8(key).unwrap();
        let value = match redis.call(&["TYPE", &key]).text().as_str() {
            "string" => hex(redis.call(&["GET", &key]).bytes()),
            "list" => redis
                .call(&["LRANGE", &key, "0", "-1"])
                .list()
                .iter()
                .map(|entry| hex(entry.bytes()))
                .collect(),
            _ => redis
                .call(&["ZSCORE".as_bytes(), key.as_bytes(), &[7; 16]])
                .text()
                .parse::<f64>()
                .unwrap()
                .to_string(),
        };
        format!("{key} {value}")
    });
    let mut dump: Vec<String> = dump.collect();
    dump.sort();
    assert_eq!(dump, Vec::from_iter(include_str!("format_1.txt").lines()));
}

#[test]
fn a_key_expires_when_its_bucket_is_fresh() {
    for (algorithm, fresh) in all_algorithms().zip([1000, 1300, 2000, 700, 700, 1300]) {
        let mut store = Subject::redis();
        store.set_time(300 * MS);
        let bucket = per_second("v", algorithm, 5);
        store.apply(&[bucket, bucket]);
        let key = store.bucket_keys().remove(0);
        assert!(store.servers[0].call(&[b"PTTL", &key[..]]).integer() > 0);
        let expiry = store.servers[0].call(&[b"HGET", &b"test:expiry"[..], &key]).integer();
        assert_eq!(expiry as u64 - START / MS, fresh, "{algorithm}");
    }
}

#[test]
fn the_keys_of_a_window_expire_apart_within_the_jitter_and_one_more_window() {
    let server = Redis::start();
    let store = Subject::with_jitter(&server.address(), vec![server], Duration::from_secs(300));
    let redis = &store.servers[0];
    // The limit with a debt takes the general code.
    for (algorithm, effect, window, earliest, latest) in [
        (FixedWindow, Effect::IfAdmitted, 3600, 3600, 3900),
        (FixedWindow, Effect::Debt, 10, 10, 20),
        (SlidingWindow, Effect::IfAdmitted, 10, 20, 30),
    ] {
        redis.call(&["DEL", "test:expiry"]);
        for client in 0..60 {
            store.one(
                check(&client.to_string(), BucketParams::new(algorithm, 5, window * SECOND)).with(effect),
            );
        }
        let expiries = redis.call(&["HVALS", "test:expiry"]);
        let mut expiries = Vec::from_iter(expiries.list().iter().map(|it| it.integer() as u64 * MS - START));
        expiries.sort_unstable();
        assert!(earliest * SECOND <= expiries[0] && expiries[59] <= latest * SECOND, "{expiries:?}");
        assert!(expiries[59] - expiries[0] > (latest - earliest) * SECOND / 2, "{expiries:?}");
    }
}

#[test]
fn a_bucket_whose_rate_is_lowered_outlives_its_old_expiry() {
    for mut store in [Subject::embedded(), Subject::redis()] {
        for algorithm in [TokenBucket, LeakyBucket] {
            let at_rate =
                |rate| check("v", BucketParams { rate, ..BucketParams::new(algorithm, 100, 60 * SECOND) });
            store.set_time(0);
            assert!(store.one(at_rate(6000).costing(100)).fits);
            // A leaky bucket has room for one more as soon as its first turn has begun.
            for tenth in 1..50 {
                store.set_time(tenth * 100 * MS);
                assert!(
                    !store.one(at_rate(1).costing(2)).fits,
                    "{algorithm} after {tenth} tenths of a second"
                );
            }
        }
    }
}

#[test]
fn a_group_is_one_call_that_reads_and_writes_each_key_once() {
    let store = Subject::redis();
    let (shared, flooder) = (per_second("all", TokenBucket, 100), per_second("flooder", FixedWindow, 3));
    store.one(shared.costing(0));
    let redis = &store.servers[0];
    let counts = || [redis.script_calls(), redis.calls("mget"), redis.calls("set")];
    let before = counts();
    let statuses = store.group(&[transaction(&[shared, flooder]); 20]);
    assert_eq!(statuses.iter().filter(|statuses| statuses[1].fits).count(), 3);
    assert_eq!(counts(), [before[0] + 1, before[1] + 1, before[2] + 2]);
}

#[test]
fn groups_are_bounded() {
    let store = Subject::redis();
    let bucket = [per_second("v", FixedWindow, 5000)];
    let before = store.servers[0].calls("mget");
    let used: Vec<u64> =
        store.group(&[transaction(&bucket); 1024]).iter().map(|statuses| statuses[0].used).collect();
    assert_eq!(used.iter().max(), Some(&1024));
    assert_eq!(store.servers[0].calls("mget") - before, 4);
}

#[test]
fn a_logs_commands_do_not_grow_with_its_length() {
    let commands = [10, 5000].map(|length| {
        let mut store = Subject::redis();
        let log = [check("log", BucketParams::new(SlidingLog, length, 10 * SECOND))];
        store.one(log[0]);
        store.set_time(SECOND);
        store.group(&vec![transaction(&log); length as usize - 1]);
        store.set_time(10 * SECOND);
        let count = |store: &Subject| {
            ["lindex", "llen", "ltrim", "rpush", "lrange"].map(|name| store.servers[0].calls(name))
        };
        let before: u64 = count(&store).iter().sum();
        assert_eq!([store.one(log[0]).fits, store.one(log[0]).fits], [true, false]);
        count(&store).iter().sum::<u64>() - before
    });
    assert_eq!(commands[0], commands[1]);
}

#[test]
fn a_damaged_key_is_replaced_and_touches_no_other_request() {
    let damage: [&[&str]; 6] = [
        &["SET", "hello"],
        &["SET", "hello world!"],
        &["SET", "twenty-one characters"],
        &["RPUSH", "junk"],
        &["RPUSH", "twenty-one characters"],
        &["HSET", "field", "value"],
    ];
    let store = Subject::redis();
    let redis = &store.servers[0];
    for (algorithm, command) in
        all_algorithms().flat_map(|algorithm| damage.map(|command| (algorithm, command)))
    {
        let (damaged, sound) = (per_second("damaged", algorithm, 5), per_second("sound", FixedWindow, 5));
        store.one(damaged);
        let key = String::from_utf8(store.bucket_keys().remove(0)).unwrap();
        redis.call(&["DEL", &key]);
        redis.call(&[&[command[0], &key], &command[1..]].concat());

        let statuses =
            store.group(&[transaction(&[sound]), transaction(&[sound, damaged]), transaction(&[sound])]);
        assert_eq!(Vec::from_iter(statuses.concat().iter().map(|status| status.used)), [1, 2, 1, 3]);
        assert_eq!(store.used(damaged), 1, "{algorithm} after {command:?}");
        assert!(redis.call(&["PTTL", &key]).integer() > 0);
        store.bucket_keys().iter().for_each(|key| drop(redis.call(&[b"DEL", &key[..]])));
    }
    assert!(store.metrics.damaged_keys.get() > 0);
}

#[test]
fn a_caller_that_has_gone_leaves_only_its_unconditional_effects() {
    let redis = Redis::start();
    runtime().block_on(async {
        let batcher = on_real_clock(&redis, 4).await;
        let yearly = |name| check(name, BucketParams::new(TokenBucket, 9, 365 * DAY));
        let checks = [yearly("check"), yearly("cost").with(Effect::Debt)];
        let deadline = Instant::now() + Duration::from_secs(60);
        let abandon =
            || batcher.submit(None, &transaction(&checks), deadline).now_or_never().map(without_late_reply);
        assert_eq!([abandon(), abandon(), abandon()], [None, None, Some(Err(NotSent::QueueFull.into()))]);

        tokio::task::yield_now().await;
        let probes = checks.map(|check| Check { cost: 0, ..check });
        let statuses = batcher.submit(None, &transaction(&probes), deadline).await.unwrap();
        assert_eq!([statuses[0].used, statuses[1].used], [0, 2]);
    });
}

#[test]
fn a_cost_that_did_not_run_in_its_callers_time_is_sent_again_alone() {
    let redis = Redis::start();
    runtime().block_on(async {
        let batcher = on_real_clock(&redis, 100).await;
        let yearly = |name| check(name, BucketParams::new(TokenBucket, 9, 365 * DAY));
        let checks = [yearly("check"), yearly("cost").with(Effect::Debt)];
        // The deadline has passed before the transaction can be sent.
        let _ = batcher.submit(None, &transaction(&checks), Instant::now()).await;
        eventually("the cost is stored", async || !redis.keys().is_empty()).await;
        let (probes, deadline) =
            (checks.map(|check| Check { cost: 0, ..check }), Instant::now() + Duration::from_secs(60));
        let statuses = batcher.submit(None, &transaction(&probes), deadline).await.unwrap();
        assert_eq!([statuses[0].used, statuses[1].used], [0, 1]);
    });
}

#[test]
fn calls_that_nobody_waits_for_give_up_their_room() {
    let redis = Redis::start();
    runtime().block_on(async {
        let batcher = on_real_clock(&redis, 4).await;
        let (check, deadline) = (per_second("v", FixedWindow, 9), Instant::now() + Duration::from_secs(60));
        let abandon = |check| {
            batcher.submit(None, &transaction(&[check]), deadline).now_or_never().map(without_late_reply)
        };
        // The cost stays at the front of the queue.
        assert_eq!([check.with(Effect::Debt), check, check, check, check].map(abandon), [const { None }; 5]);
    });
}

#[test]
fn a_cost_and_its_refund_stay_in_order_when_their_callers_have_gone() {
    let redis = Redis::start();
    runtime().block_on(async {
        let batcher = on_real_clock(&redis, 100).await;
        let budget = check("budget", BucketParams::new(FixedWindow, 100, 365 * DAY));
        let deadline = Instant::now() + Duration::from_secs(60);
        for report in [budget.costing(30).with(Effect::Debt), budget.costing(10).with(Effect::Refund)] {
            drop(batcher.submit(None, &transaction(&[report]), deadline));
        }
        let statuses = batcher.submit(None, &transaction(&[budget.costing(0)]), deadline).await.unwrap();
        assert_eq!(statuses[0].used, 20);
    });
}

#[test]
fn keys_last_their_time_when_the_clock_is_that_of_a_node_that_lags() {
    let redis = Redis::start();
    let timing = Timing { now: Some(Clock::default().now() - 3600 * SECOND), ..Timing::default() };
    for algorithm in all_algorithms() {
        // The second call is refused, which moves a token or leaky bucket's expiry.
        for holder in [1, 2] {
            let checks = [check("v", BucketParams::new(algorithm, 1, 600 * SECOND)).held_by(holder)];
            let call = codec::encode(&Keys::new(""), &[transaction(&checks)], &timing);
            redis.call(&[
                &b"EVAL"[..],
                crate::store::redis::source::DECIDE.as_bytes(),
                b"2",
                &call.keys[0],
                &call.keys[1],
                &call.argument,
            ]);
            let lifetime = redis.call(&[b"PTTL", &call.keys[1][..]]).integer();
            assert!((1..=1_200_000).contains(&lifetime), "{algorithm}: {lifetime}");
        }
    }
}
