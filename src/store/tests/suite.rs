//! What every store does.

use serde_json::Value;

use super::subject::{DAY, MS, START, Subject, check, per_second, transaction};
use crate::algorithm::Algorithm::{self, *};
use crate::algorithm::{BucketParams, MAX_AMOUNT, MAX_COST, SECOND};
use crate::store::Effect::{Always, Debt, Refund};
use crate::store::{Check, MAX_CHECKS, Role, Transaction};

macro_rules! on_every_store {
    ($($case:ident),* $(,)?) => {
        on_every_store!(@on embedded: $($case)*);
        on_every_store!(@on redis: $($case)*);
        on_every_store!(@on proxy: $($case)*);
    };
    (@on $store:ident: $($case:ident)*) => {
        mod $store {
            $(#[test] fn $case() { super::$case(&mut super::Subject::$store()); })*
        }
    };
}

on_every_store!(
    reproduces_the_timelines,
    a_refused_request_charges_no_layer,
    a_bucket_named_twice_sees_its_earlier_mention,
    a_zero_cost_asks_whether_anything_is_left,
    a_refund_never_goes_beyond_fresh,
    a_late_give_back_is_void,
    debt_is_capped_and_never_lowered,
    a_log_under_always_keeps_its_newest,
    an_edit_keeps_the_usage,
    a_limit_of_zero_blocks,
    a_clock_that_steps_back_grants_nothing,
    quota_rules_refuse_only_together,
    a_queue_refuses_a_turn_beyond_the_deadline,
    a_lease_takes_what_there_is,
    holders_come_and_go,
    the_stores_clock_chooses_the_calendar_window,
    the_largest_numbers_stay_exact,
    the_largest_transaction_is_one_step,
);

fn reproduces_the_timelines(store: &mut Subject) {
    let timelines: Vec<Value> =
        serde_json::from_str(include_str!("../../../tests/data/timelines.json")).unwrap();
    assert_eq!(timelines.len(), 6);
    for timeline in &timelines {
        let number = |key: &str| timeline[key].as_u64().unwrap();
        for algorithm in Algorithm::RATES {
            let size = number(if algorithm.has_burst() { "burst" } else { "limit" });
            let params = BucketParams {
                size,
                ..BucketParams::new(algorithm, number("limit"), number("window_ms") * MS)
            };
            let bucket = check(timeline["name"].as_str().unwrap(), params);
            let forwarded = timeline["arrives_ms"].as_array().unwrap().iter().map(|arrival| {
                let arrival = arrival.as_u64().unwrap();
                store.set_time(arrival * MS);
                let status = store.one(bucket);
                status.fits.then(|| arrival + status.delay.div_ceil(MS))
            });
            let forwarded: Value = forwarded.collect();
            assert_eq!(
                forwarded,
                timeline["forwarded_ms"][algorithm.name()],
                "{algorithm}: {}",
                timeline["name"]
            );
        }
    }
}

fn a_refused_request_charges_no_layer(store: &mut Subject) {
    let mut layers = Algorithm::RATES.map(|algorithm| per_second("wide", algorithm, 5)).to_vec();
    layers.push(per_second("wide", Concurrency, 5));
    layers.insert(3, per_second("narrow", FixedWindow, 1));
    assert!(store.apply(&layers).iter().all(|status| status.fits));
    let again: Vec<Check> = layers.iter().map(|layer| layer.held_by(1)).collect();
    let room = (true, 4);
    assert_eq!(store.outcome(&again), [room, room, room, (false, 0), room, room, room]);
    assert!(layers.iter().all(|layer| store.used(*layer) == 1));
}

fn a_bucket_named_twice_sees_its_earlier_mention(store: &mut Subject) {
    for algorithm in Algorithm::RATES {
        let bucket = per_second("twice", algorithm, 3);
        assert_eq!(store.outcome(&[bucket, bucket]), [(true, 2), (true, 1)], "{algorithm}");
        assert_eq!(store.outcome(&[bucket, bucket]), [(true, 1), (false, 1)], "{algorithm}");
        assert_eq!(store.outcome(&[bucket.with(Refund), bucket, bucket]), [(true, 2), (true, 1), (true, 0)]);
    }
}

fn a_zero_cost_asks_whether_anything_is_left(store: &mut Subject) {
    for algorithm in Algorithm::RATES {
        let bucket = per_second("zero", algorithm, 2);
        let keys = store.bucket_keys().len();
        assert_eq!(store.outcome(&[bucket.costing(0)]), [(true, 2)], "{algorithm}");
        assert_eq!(store.bucket_keys().len(), keys);
        store.one(bucket.costing(2));
        assert_eq!(store.outcome(&[bucket.costing(0).with(Always)]), [(false, 0)], "{algorithm}");
        assert_eq!(store.used(bucket), 2);
    }
}

fn a_refund_never_goes_beyond_fresh(store: &mut Subject) {
    let blocked = per_second("blocked", FixedWindow, 0);
    for algorithm in Algorithm::RATES {
        let bucket = per_second("refund", algorithm, 5);
        store.one(bucket.costing(4));
        assert_eq!(store.outcome(&[blocked, bucket.with(Refund)]), [(false, 0), (true, 2)], "{algorithm}");
        assert_eq!(store.outcome(&[bucket.costing(100).with(Refund)]), [(true, 5)], "{algorithm}");
        assert_eq!(store.outcome(&[bucket.costing(6)]), [(false, 5)], "{algorithm}");
    }
    assert_eq!(store.bucket_keys(), Vec::<Vec<u8>>::new());
}

fn a_late_give_back_is_void(store: &mut Subject) {
    let bucket = per_second("late", FixedWindow, 5);
    let give_back = store.one(bucket.costing(2)).give_back(&bucket, 1);
    store.set_time(SECOND - 1);
    assert_eq!(store.one(give_back).used, 1);
    store.set_time(SECOND);
    store.one(bucket);
    assert_eq!(store.one(give_back).used, 1);
}

fn debt_is_capped_and_never_lowered(store: &mut Subject) {
    for algorithm in Algorithm::RATES {
        store.set_time(0);
        let bucket = per_second("debt", algorithm, 10).with(Debt);
        assert!(!store.one(bucket.costing(15)).fits);
        assert_eq!(store.used(bucket), 15, "{algorithm}");
        assert_eq!(store.one(bucket.costing(MAX_COST)).used, 110, "{algorithm}");
        assert_eq!(store.one(per_second("debt", algorithm, 2).with(Debt)).used, 110, "{algorithm}");
        store.set_time(SECOND);
        let left = match algorithm {
            FixedWindow | SlidingLog => 0,
            SlidingWindow => 110,
            _ => 100,
        };
        assert_eq!(store.used(bucket), left, "{algorithm}");
    }
}

fn a_log_under_always_keeps_its_newest(store: &mut Subject) {
    let log = per_second("log", SlidingLog, 2).with(Always);
    let verdicts = [0, 400, 800, 1200, 1600, 2200].map(|time| {
        store.set_time(time * MS);
        let status = store.one(log);
        (status.fits, status.used)
    });
    assert_eq!(verdicts, [(true, 1), (true, 2), (false, 2), (false, 2), (false, 2), (true, 2)]);
}

fn an_edit_keeps_the_usage(store: &mut Subject) {
    for algorithm in Algorithm::RATES {
        store.one(per_second("edit", algorithm, 5).costing(4));
        assert_eq!(store.outcome(&[per_second("edit", algorithm, 10)]), [(true, 5)], "{algorithm}");
        assert_eq!(store.outcome(&[per_second("edit", algorithm, 3)]), [(false, 0)], "{algorithm}");
    }
}

fn a_limit_of_zero_blocks(store: &mut Subject) {
    for algorithm in Algorithm::RATES {
        store.one(per_second("none", algorithm, 5).costing(3));
        let none = per_second("none", algorithm, 0);
        let status = store.one(none.with(Debt));
        assert_eq!((status.fits, status.retry_in, status.used), (false, None, 3), "{algorithm}");
        assert_eq!(store.one(none.with(Refund)).used, 2, "{algorithm}");
    }
}

fn a_clock_that_steps_back_grants_nothing(store: &mut Subject) {
    for algorithm in Algorithm::RATES {
        let bucket = per_second("back", algorithm, 2);
        let verdicts = [10_000, 3_000, 3_000, 9_999, 10_000].map(|time| {
            store.set_time(time * MS);
            store.one(bucket).fits
        });
        assert_eq!(verdicts, [true, true, false, false, false], "{algorithm}");
    }
}

fn quota_rules_refuse_only_together(store: &mut Subject) {
    let quota = |name, rule, limit| per_second(name, FixedWindow, limit).acting_as(Role::Quota { rule });
    let shadow = per_second("shadow", FixedWindow, 0).acting_as(Role::Advisory);
    let request =
        [quota("a", 0, 1), quota("b", 1, 2), quota("c", 1, 9), shadow, per_second("all", FixedWindow, 9)];
    let spent_in_all = [(); 3].map(|()| store.apply(&request)[4].used);
    assert_eq!(spent_in_all, [1, 2, 2]);
}

fn a_queue_refuses_a_turn_beyond_the_deadline(store: &mut Subject) {
    let queue = [per_second("queue", LeakyBucket, 5)];
    let impatient = Transaction { max_wait: 400 * MS, ..transaction(&queue) };
    let statuses = store.group(&[impatient; 4]).concat();
    let turns: Vec<_> = statuses.iter().map(|status| status.fits.then_some(status.delay / MS)).collect();
    assert_eq!(turns, [Some(0), Some(200), Some(400), None]);
    assert_eq!(statuses[3].retry_in, Some(200 * MS));
    assert_eq!(store.one(queue[0]).delay, 600 * MS);
}

fn a_lease_takes_what_there_is(store: &mut Subject) {
    let lease = Check { extra: 9, ..per_second("lease", TokenBucket, 14) };
    assert_eq!([(); 3].map(|()| store.one(lease).taken), [10, 4, 0]);
}

fn holders_come_and_go(store: &mut Subject) {
    let pool = check("pool", BucketParams::new(Concurrency, 2, 60 * SECOND));
    assert_eq!(store.outcome(&[pool.held_by(1), pool.held_by(1)]), [(true, 1), (true, 1)]);
    store.set_time(10 * SECOND);
    assert_eq!(store.outcome(&[pool.held_by(2)]), [(true, 0)]);
    assert_eq!(store.outcome(&[pool.held_by(1)]), [(true, 0)], "a holder that is in takes no second place");
    let refused = store.one(pool.held_by(3));
    assert_eq!((refused.fits, refused.retry_in, refused.fresh_in), (false, Some(50 * SECOND), 60 * SECOND));
    assert_eq!(store.one(pool.held_by(3).with(Refund)).used, 2, "a refused request frees nobody's place");
    assert_eq!(store.one(pool.held_by(2).with(Refund)).used, 1);
    store.set_time(60 * SECOND);
    assert_eq!(store.used(pool), 0, "a holder that is never released times out");
}

fn the_stores_clock_chooses_the_calendar_window(store: &mut Subject) {
    const HOUR: u64 = 3600 * SECOND;
    let boundaries = Some([1, 25, 48, 73].map(|hour| START + hour * HOUR));
    let day = check("calendar", BucketParams { boundaries, ..BucketParams::new(FixedWindow, 9, DAY) });
    let seen = [2, 24, 25, 47, 48, 80].map(|hour| {
        store.set_time(hour * HOUR);
        let status = store.one(day);
        (status.used, status.fresh_in / HOUR)
    });
    assert_eq!(seen, [(1, 23), (2, 1), (1, 23), (2, 1), (1, 25), (1, 16)]);
}

fn the_largest_numbers_stay_exact(store: &mut Subject) {
    const YEAR: u64 = 365 * DAY;
    let (rate, window) = (MAX_AMOUNT - 1, 10 * YEAR);
    let bucket = check("large", BucketParams::new(TokenBucket, rate, window));
    assert!(store.one(bucket.costing(rate)).fits);
    let elapsed = 3 * YEAR + 123_456_789;
    store.set_time(elapsed);
    let refilled = (u128::from(rate) * u128::from(elapsed) / u128::from(window)) as u64;
    assert!(!store.one(bucket.costing(refilled + 1)).fits);
    assert!(store.one(bucket.costing(refilled)).fits);
}

fn the_largest_transaction_is_one_step(store: &mut Subject) {
    let limit = |n: usize| if n == MAX_CHECKS - 1 { 1 } else { 2 + n as u64 };
    let checks: Vec<_> =
        (0..MAX_CHECKS).map(|n| per_second(&n.to_string(), Algorithm::RATES[n % 5], limit(n))).collect();
    for statuses in store.group(&[transaction(&checks); 2]) {
        assert!(statuses.iter().all(|status| status.used == 1));
    }
}
