//! Penalties on both stores: one timeline, and seeded histories against the model.

use std::sync::Arc;
use std::time::Duration;

use proptest::collection::vec;
use proptest::sample::select;
use tokio::time::Instant;

use super::model::Model;
use super::properties::{LATEST, any_quota, assert_like_model, checks, for_all, mention, pause};
use super::subject::{START, Subject, batcher, connect, per_second, transaction};
use crate::algorithm::{Algorithm, FACTOR_ONE, MAX_WINDOW, PenaltyParams, SECOND};
use crate::store::redis::{Keys, ScriptRunner};
use crate::store::{Check, Effect};
use crate::testing::process::PATIENCE;
use crate::testing::redis::Redis;

const DOUBLING: PenaltyParams = PenaltyParams {
    first: 10 * SECOND,
    factor: 2 * FACTOR_ONE,
    max: 35 * SECOND,
    forget_after: 100 * SECOND,
};

#[test]
fn a_penalty_grows_to_its_maximum_and_is_forgotten_on_time() {
    for mut store in [Subject::embedded(), Subject::redis(), Subject::proxy()] {
        let limit = per_second("a", Algorithm::SlidingLog, 1);
        let guarded = limit.guarded_by(DOUBLING);
        let mut breach_at = |seconds: u64, late_by: u64| {
            store.set_time(seconds * SECOND + late_by);
            assert!(store.one(guarded).fits, "at {seconds} s");
            let refusal = store.one(guarded);
            let penalty = refusal.running_penalty().unwrap();
            assert!(penalty.is_earned);

            store.set_time(penalty.until - START - 1);
            let during = store.one(guarded);
            assert_eq!(
                (during.retry_in, during.penalty.unwrap().is_earned, during.used),
                (Some(1), false, 0)
            );
            ((penalty.until - refusal.time) / SECOND, penalty.breaches)
        };
        assert_eq!(breach_at(0, 0), (10, 1));
        assert_eq!(breach_at(10, 0), (20, 2));
        assert_eq!(breach_at(30, 0), (35, 3));
        assert_eq!(breach_at(164, SECOND - 1), (35, 4));
        assert_eq!(breach_at(299, SECOND - 1), (10, 1));
    }
}

#[test]
fn another_limits_refusal_earns_no_penalty() {
    for store in [Subject::embedded(), Subject::redis()] {
        let limit = per_second("a", Algorithm::FixedWindow, 1);
        let closed = per_second("b", Algorithm::FixedWindow, 0);
        assert!(store.apply(&[limit.guarded_by(DOUBLING), closed])[0].fits);
        assert_eq!(store.bucket_keys().len(), 0);
    }
}

#[test]
fn the_stored_form_is_pinned_and_expires_when_it_is_forgotten() {
    let store = Subject::redis();
    let closed = per_second("a", Algorithm::FixedWindow, 0);
    store.apply(&[closed.guarded_by(DOUBLING)]);
    let key = String::from_utf8(store.bucket_keys().remove(0)).unwrap();
    assert_eq!(key, "w1{DCRz}zU5tRCxIZXL0E6SJi77gSw");
    let read = "return table.concat({struct.unpack('>I7I7I7', redis.call('GET', KEYS[1]))}, ' ', 2, 3)";
    assert_eq!(store.servers[0].call(&["EVAL", read, "1", &key]).text(), "10000000 1");
    assert!((100_000..=110_000).contains(&store.servers[0].call(&["PTTL", &key]).integer()));
}

#[tokio::test]
async fn a_full_redis_refuses_without_a_penalty() {
    // A `Subject` is of no use here: its script counts its own runs, and a script that has written may write on.
    let redis = Redis::start();
    let runner =
        ScriptRunner::new(connect(&redis.address()).await, Keys::new(""), Duration::ZERO, Arc::default());
    redis.call(&["CONFIG", "SET", "maxmemory", "1"]);
    let closed = per_second("a", Algorithm::FixedWindow, 0);
    let checks = [closed.guarded_by(DOUBLING)];
    let batcher = batcher(runner, 10);
    let statuses = batcher.submit(None, &transaction(&checks), Instant::now() + PATIENCE).await;
    let status = statuses.map_err(|failure| failure.error).unwrap()[0];
    assert_eq!((status.running_penalty(), status.fits), (None, false));
}

#[test]
fn both_stores_agree_with_the_model() {
    let penalty = (select(vec![1, 20, 150]), select(vec![1000, 1500, 2000, 100_000]), 1..30u64, 1..400u64);
    let group = vec(vec(mention(), 1..4), 1..4);
    let earned = std::cell::Cell::new(0);
    for_all((vec(any_quota(), 1..4), penalty, vec((pause(), group), 1..30)), |stores, case, history| {
        let (all_params, (first, factor, times, forget_after), steps) = history;
        let of_window = |percent: u64| (all_params[0].window / 100 * percent).min(MAX_WINDOW);
        let (first, forget_after) = (of_window(first), of_window(forget_after));
        let params = PenaltyParams { first, factor, max: (first * times).min(MAX_WINDOW), forget_after };
        let with_guard =
            |check: &Check| if check.effect == Effect::Refund { *check } else { check.guarded_by(params) };

        let (mut model, mut time) = (Model::default(), 0);
        for (pause, requests) in steps {
            time = (time + pause.of(all_params[0].window)).min(LATEST);
            stores.iter_mut().for_each(|store| store.set_time(time));
            let requests: Vec<Vec<Check>> = (requests.iter())
                .map(|mentions| checks(case, &all_params, mentions).iter().map(with_guard).collect())
                .collect();
            let group: Vec<_> = requests.iter().map(|checks| transaction(checks)).collect();
            let statuses = stores[0].group(&group);
            assert_eq!(stores[1].group(&group), statuses, "Redis and the embedded store differ");
            for (transaction, statuses) in group.iter().zip(statuses) {
                assert_like_model(transaction, &statuses, &model.apply(transaction, START + time));
                earned.set(
                    earned.get()
                        + statuses
                            .iter()
                            .filter(|status| status.penalty.is_some_and(|it| it.is_earned))
                            .count(),
                );
            }
        }
    });
    assert!(earned.get() > 300, "only {} penalties were earned", earned.get());
}
