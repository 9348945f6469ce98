//! Costs that come after the response and costs that come with the check, on both stores.

use proptest::collection::vec;
use proptest::sample::select;

use super::properties::{LATEST, checks, for_all, mention, params, pause};
use super::subject::{DAY, Subject, check, transaction};
use crate::algorithm::{Algorithm, BucketParams, SECOND};
use crate::store::{Check, Effect, Reporting};

fn own_cost(check: Check, cost: u64) -> Check {
    Check { cost, reporting: Reporting::MayBeReport, ..check }
}

fn zero_cost(check: Check) -> Check {
    Check { cost: 0, reporting: Reporting::ExpectsCost, ..check }
}

/// Runs `test` on each store and algorithm, with a maker of daily limits.
fn everywhere(test: impl Fn(&Subject, &dyn Fn(&str, u64) -> Check)) {
    for store in [Subject::embedded(), Subject::redis(), Subject::proxy()] {
        for algorithm in Algorithm::RATES {
            test(&store, &|name, amount| check(name, BucketParams::new(algorithm, amount, DAY)));
        }
    }
}

#[test]
fn a_budget_runs_out_after_checks_of_zero_and_after_plain_ones() {
    everywhere(|store, daily| {
        for (ask, used) in [(zero_cost(daily("zero", 6000)), 7500), (daily("plain", 6000), 7503)] {
            let served = (0..40).filter(|_| store.one(ask).fits && store.one(own_cost(ask, 2500)).is_report);
            assert_eq!((served.count(), store.used(Check { reporting: Reporting::None, ..ask })), (3, used));
        }
    });
}

#[test]
fn each_open_request_has_its_report_charged_to_every_layer_and_no_more_are() {
    everywhere(|store, daily| {
        for is_plain in [false, true] {
            let layers = [daily(&format!("user {is_plain}"), 100), daily(&format!("all {is_plain}"), 10_000)];
            (0..5)
                .for_each(|_| drop(store.apply(&layers.map(|it| if is_plain { it } else { zero_cost(it) }))));
            (0..9).for_each(|_| drop(store.apply(&layers.map(|it| own_cost(it, 80)))));
            assert_eq!(layers.map(|it| store.used(it)), [400 + 5 * u64::from(is_plain); 2]);
        }
    });
}

#[test]
fn costs_that_come_with_checks_are_all_or_nothing_beside_other_clients_plain_checks() {
    everywhere(|store, daily| {
        let shared = daily("shared", 100);
        (0..7).for_each(|_| drop(store.apply(&[daily("bystander", 10), shared])));
        let costly = [own_cost(daily("user", 10), 5), own_cost(shared, 5)];
        let admitted = (0..20).filter(|_| store.apply(&costly).iter().all(|status| status.fits)).count();
        assert_eq!((admitted, store.used(daily("user", 10)), store.used(shared)), (2, 10, 17));
        assert_eq!(
            (store.one(own_cost(daily("new", 10), 25)).fits, store.used(daily("new", 10))),
            (false, 0)
        );
    });
}

#[test]
fn a_refused_check_expects_no_report() {
    everywhere(|store, daily| {
        store.apply(&[zero_cost(daily("open", 10)), zero_cost(daily("closed", 0))]);
        store.one(own_cost(daily("open", 10), 25));
        assert_eq!(store.used(daily("open", 10)), 0);
    });
}

#[test]
fn an_expected_report_outlasts_its_window_and_lapses_after_ten_minutes() {
    for mut store in [Subject::embedded(), Subject::redis()] {
        let limit = check("a", BucketParams::new(Algorithm::FixedWindow, 10, SECOND));
        store.apply(&[zero_cost(limit); 2]);
        for (seconds, used) in [(599, 25), (1200, 0)] {
            store.set_time(seconds * SECOND);
            assert_eq!(store.one(own_cost(limit, 25)).used, used);
        }
    }
}

#[test]
fn the_stored_forms_are_pinned_and_expire() {
    let store = Subject::redis();
    let limit = check("a", BucketParams::new(Algorithm::FixedWindow, 10, DAY));
    store.apply(&[zero_cost(limit), zero_cost(limit)]);
    store.one(own_cost(limit, 4));
    let read = "return table.concat({struct.unpack('>I7I5', redis.call('GET', KEYS[1]))}, ' ', 2, 2)";
    let describe = |key: Vec<u8>| {
        let (key, redis) = (String::from_utf8(key).unwrap(), &store.servers[0]);
        format!("{} {}", &key[28..], redis.call(&["EVAL", read, "1", &key]).text())
    };
    let mut stored = Vec::from_iter(store.bucket_keys().into_iter().map(describe));
    stored.sort();
    // One expected report, in units of 1/window of a token; the bucket; its own costs.
    assert_eq!(stored, ["UA 600000000", "UQ 4", "Uw 4"]);
    assert_eq!(store.servers[0].info("db0").unwrap().matches("expires=3").count(), 1);
}

#[test]
fn both_stores_agree() {
    let reports = std::cell::Cell::new(0);
    let reporting =
        select(vec![Reporting::None, Reporting::ExpectsCost, Reporting::MayBeReport, Reporting::MayBeReport]);
    let group = vec(vec((mention(), reporting), 1..4), 1..4);
    for_all(
        (vec(params(Algorithm::RATES.into()), 1..4), vec((pause(), group), 1..25)),
        |stores, case, history| {
            let ((all_params, steps), mut time): (_, u64) = (history, 0);
            for (pause, requests) in steps {
                time = (time + pause.of(all_params[0].window)).min(LATEST);
                stores.iter_mut().for_each(|store| store.set_time(time));
                let of_request = |request: &Vec<_>| {
                    let (mentions, parts): (Vec<_>, Vec<Reporting>) = request.iter().copied().unzip();
                    let with_part = |(check, reporting): (Check, Reporting)| match check.effect {
                        Effect::IfAdmitted => Check { reporting, ..check },
                        _ => check,
                    };
                    Vec::from_iter(checks(case, &all_params, &mentions).into_iter().zip(parts).map(with_part))
                };
                let requests = Vec::from_iter(requests.iter().map(of_request));
                let group = Vec::from_iter(requests.iter().map(|checks| transaction(checks)));
                let statuses = stores[0].group(&group);
                assert_eq!(stores[1].group(&group), statuses, "Redis and the embedded store differ");
                reports.set(
                    reports.get() + statuses.iter().flatten().filter(|it| it.is_report && !it.fits).count(),
                );
            }
        },
    );
    assert!(reports.get() > 300, "only {} reports did not fit", reports.get());
}
