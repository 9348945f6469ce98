//! The buckets that the script charges for a whole group at once, held to the model.

use std::cell::Cell;

use proptest::collection::vec;
use proptest::sample::select;

use super::model::Model;
use super::properties::{Amount, assert_like_model, cost, for_all, params, pause};
use super::subject::{DAY, START, Subject, check, per_second, transaction};
use crate::algorithm::Algorithm::{Concurrency, FixedWindow, SlidingLog, SlidingWindow, TokenBucket};
use crate::algorithm::{FACTOR_ONE, MAX_AMOUNT, Micros, PenaltyParams, SECOND};
use crate::store::{Check, Role, Transaction};

/// Each of a request's limits: which of three clients' buckets, and the cost. `None` leaves the limit out.
type Mentions = Vec<Option<(u8, Amount)>>;

#[test]
fn summed_groups_agree_with_the_model() {
    let request = vec(proptest::option::weighted(0.7, (0..3u8, cost())), 3);
    let edit = select(vec![100, 100, 100, 100, 100, 3, 50, 200]);
    let history = vec((pause(), edit, vec(request, 1..12)), 1..12);
    let limits = vec(params(vec![FixedWindow, SlidingWindow, TokenBucket]), 3);
    let (groups, plain_groups) = (Cell::new(0), Cell::new(0));
    for_all(
        (limits, history),
        |[_, redis], case, (mut limits, history): (_, Vec<(_, u64, Vec<Mentions>)>)| {
            let (mut model, mut time) = (Model::default(), 0);
            for (pause, percent, requests) in history {
                time = (time + pause.of(limits[0].window) / 2).min(12 * 365 * DAY);
                redis.set_time(time);
                limits[0].rate = (limits[0].rate * percent / 100).clamp(1, MAX_AMOUNT);
                if !limits[0].algorithm.has_burst() {
                    limits[0].size = limits[0].rate;
                }
                let checks = |mentions: &Mentions| {
                    Vec::from_iter(mentions.iter().zip(&limits).enumerate().filter_map(
                        |(index, (mention, limit))| {
                            let (client, cost) = (*mention)?;
                            Some(
                                check(&format!("{case}/{index}/{client}"), *limit)
                                    .costing(cost.of(limit.size).clamp(1, MAX_AMOUNT)),
                            )
                        },
                    ))
                };
                let requests =
                    Vec::from_iter(requests.iter().map(checks).filter(|checks| !checks.is_empty()));
                let group = Vec::from_iter(requests.iter().map(|checks| transaction(checks)));

                let before = redis.runs_in_order();
                for (transaction, statuses) in group.iter().zip(redis.group(&group)) {
                    assert_like_model(transaction, &statuses, &model.apply(transaction, START + time));
                }
                groups.set(groups.get() + 1);
                plain_groups.set(plain_groups.get() + u32::from(redis.runs_in_order() == before));
            }
            assert_eq!(redis.metrics.replay_disagreements.get(), 0);
        },
    );
    let (plain_groups, groups) = (plain_groups.get(), groups.get());
    // The others have both calm buckets and requests that are decided in order.
    assert!(plain_groups > groups / 20, "only {plain_groups} of {groups} groups were decided by their sums");
}

#[test]
fn a_late_request_changes_nothing_and_the_rest_of_its_group_is_decided() {
    for algorithm in [FixedWindow, SlidingWindow, TokenBucket, SlidingLog, Concurrency] {
        let mut store = Subject::redis();
        store.set_time(SECOND);
        let (shared, own) = (per_second("shared", algorithm, 2), per_second("own", algorithm, 2));
        let requests: [&[Check]; 4] =
            [&[shared.held_by(1)], &[own, shared.held_by(2)], &[shared.held_by(3)], &[shared.held_by(4)]];
        let group: [Transaction; 4] = requests.map(transaction);
        let now = START + SECOND;
        let run = |deadlines: [Micros; 4]| store.fits_by(&group, &deadlines);

        assert_eq!(run([now - 1; 4]), [None; 4], "{algorithm}");
        assert!(store.bucket_keys().is_empty());
        assert_eq!(run([now, now - 1, now + 1, Micros::MAX]), [Some(true), None, Some(true), Some(false)]);
        assert_eq!((store.bucket_keys().len(), store.used(shared)), (1, 2), "{algorithm}");
        assert!(
            algorithm != Concurrency || store.one(shared.held_by(3)).fits,
            "the holder is the third request's"
        );
    }
}

#[test]
fn a_new_holder_takes_a_place_with_no_search_for_it() {
    let store = Subject::redis();
    let searches = store.servers[0].calls("zscore");
    let new = |id| Check { is_new_holder: true, ..per_second("places", Concurrency, 2).held_by(id) };
    assert_eq!([1, 2, 3].map(|id| store.outcome(&[new(id)])[0]), [(true, 1), (true, 0), (false, 0)]);
    assert_eq!(store.servers[0].calls("zscore"), searches);

    let release = new(1).refund_until(1, Micros::MAX);
    assert_eq!([(); 2].map(|()| store.one(release).used), [1, 1]);
}

#[test]
fn a_request_pays_only_for_what_it_uses() {
    let store = Subject::redis();
    let (plain, log) = (per_second("plain", FixedWindow, 99), per_second("log", SlidingLog, 99));
    let penalty = PenaltyParams { first: SECOND, factor: FACTOR_ONE, max: SECOND, forget_after: SECOND };
    let shadow = per_second("shadow", SlidingWindow, 99).acting_as(Role::Advisory);
    let guarded = per_second("guarded", TokenBucket, 12).guarded_by(penalty);
    let all = [plain, shadow, guarded];
    store.group(&[transaction(&all); 10]);
    assert_eq!(store.runs_in_order(), 0);

    let before = store.servers[0].calls("mget");
    let both = [plain, log];
    let [with_log, alone] = [&both[..], &both[..1]].map(transaction);
    let statuses = store.group(&[&[alone; 10][..], &[with_log, alone, with_log], &[alone; 10]].concat());
    assert_eq!(store.servers[0].calls("mget"), before + 1);
    assert!(statuses.iter().zip(11..).all(|(statuses, used)| statuses[0].used == used));

    // The third earns a penalty, and the rest take nothing from the buckets that have room.
    store.group(&[transaction(&all); 5]);
    assert_eq!([plain, shadow, log].map(|check| store.used(check)), [35, 12, 2]);
    assert!(store.one(guarded).running_penalty().is_some());
}
