//! Refunds of one earlier charge, as give-backs and reports send them, on both stores.

use proptest::collection::vec;
use proptest::prelude::*;

use super::model::Model;
use super::properties::{Amount, LATEST, assert_like_model, cost, for_all, params, pause};
use super::subject::{MS, START, Subject, check, per_second, transaction};
use crate::algorithm::{Algorithm, MAX_ENTRIES_REWRITTEN, Micros};
use crate::store::{BucketStatus, Check};

#[test]
fn a_log_takes_back_the_charges_own_entry() {
    for mut store in [Subject::embedded(), Subject::redis()] {
        let log = per_second("a", Algorithm::SlidingLog, 100);
        let first = store.one(log.costing(10));
        store.set_time(500 * MS);
        store.one(log.costing(7));
        assert_eq!(store.one(first.give_back(&log, 10)).used, 7);
        store.set_time(1499 * MS);
        assert_eq!(store.used(log), 7);
    }
}

#[test]
fn a_charge_too_far_back_in_a_log_takes_the_oldest_units() {
    for mut store in [Subject::embedded(), Subject::redis()] {
        let log = per_second("a", Algorithm::SlidingLog, 100);
        store.one(log.costing(5));
        store.set_time(100 * MS);
        let charge = store.one(log.costing(5));
        store.set_time(200 * MS);
        let later = MAX_ENTRIES_REWRITTEN as u64;
        (0..later).for_each(|_| assert!(store.one(log).fits));
        assert_eq!(store.one(charge.give_back(&log, 5)).used, 5 + later);
        store.set_time(1099 * MS);
        assert_eq!(store.used(log), 5 + later);
    }
}

#[test]
fn a_token_bucket_does_not_get_back_what_has_refilled() {
    for mut store in [Subject::embedded(), Subject::redis()] {
        let bucket = per_second("a", Algorithm::TokenBucket, 100);
        let charge = store.one(bucket.costing(40));
        store.set_time(300 * MS);
        store.one(bucket.costing(50));
        assert_eq!(store.one(charge.give_back(&bucket, 40)).used, 50);
    }
}

#[derive(Clone, Debug)]
enum Event {
    Reserve(Amount),
    /// Which of the open reservations ends, and its real cost as a percentage of the estimate.
    Report(usize, u64),
    Pause(Amount),
}

struct Reservation {
    status: BucketStatus,
    /// The estimate until the report has come, and the real cost after it.
    cost: u64,
    is_open: bool,
}

/// The least that a bucket must hold at `now`, by the reservations' costs alone.
fn owed(bucket: &Check, reservations: &[Reservation], now: Micros) -> u64 {
    let (rate, window) = (u128::from(bucket.params.rate), bucket.params.window);
    let still_held = |Reservation { status, cost, .. }: &Reservation| match bucket.params.algorithm {
        Algorithm::FixedWindow | Algorithm::SlidingWindow => {
            cost * u64::from(status.time / window == now / window)
        }
        Algorithm::SlidingLog => cost * u64::from(now < status.time + window),
        _ => 0,
    };
    if !bucket.params.algorithm.has_burst() {
        return reservations.iter().map(still_held).sum();
    }
    let since_first = u128::from(now - reservations.first().map_or(now, |first| first.status.time));
    let refilled = (since_first * rate).div_ceil(window.into()).min(u64::MAX.into()) as u64;
    reservations.iter().map(|it| it.cost).sum::<u64>().saturating_sub(refilled)
}

#[test]
fn in_no_order_of_checks_reports_and_window_ends_does_a_bucket_get_back_more_than_it_gave() {
    let event = prop_oneof![
        4 => cost().prop_map(Event::Reserve),
        4 => (0..9usize, prop_oneof![Just(0), 0..100u64]).prop_map(|(which, real)| Event::Report(which, real)),
        2 => pause().prop_map(Event::Pause),
    ];
    let refunds = std::cell::Cell::new(0);
    for_all((params(Algorithm::RATES.to_vec()), vec(event, 1..60)), |stores, case, (params, events)| {
        let bucket = check(case, params);
        let (mut model, mut time, mut reservations) = (Model::default(), 0, Vec::<Reservation>::new());
        stores.iter_mut().for_each(|store| store.set_time(time));
        for event in events {
            let check = match event {
                Event::Reserve(cost) => bucket.costing(cost.of(params.size)),
                Event::Pause(pause) => {
                    time = (time + pause.of(params.window) / 2).min(LATEST);
                    stores.iter_mut().for_each(|store| store.set_time(time));
                    bucket.costing(0)
                }
                Event::Report(which, percent) => {
                    let open = reservations.iter_mut().filter(|it| it.is_open).take(which + 1).last();
                    let Some(reservation) = open else { continue };
                    let real = reservation.cost / 100 * percent + reservation.cost % 100 * percent / 100;
                    let void_at = reservation.status.time + reservation.status.refundable_for(&bucket);
                    let refund = bucket.refund_until(reservation.cost - real, void_at);
                    (reservation.cost, reservation.is_open) = (real, false);
                    refunds.set(refunds.get() + usize::from(START + time < void_at));
                    refund
                }
            };
            let status = stores[0].one(check);
            assert_eq!(stores[1].one(check), status, "Redis and the embedded store differ");
            let checks = [check];
            assert_like_model(
                &transaction(&checks),
                &[status],
                &model.apply(&transaction(&checks), START + time),
            );
            if status.taken > 0 {
                reservations.push(Reservation { status, cost: status.taken, is_open: true });
            }
            let owed = owed(&bucket, &reservations, START + time);
            assert!(status.used >= owed, "{} are in use, and {owed} are owed", status.used);
        }
    });
    assert!(refunds.get() > 500, "only {} refunds came in time", refunds.get());
}
