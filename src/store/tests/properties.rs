//! Seeded random histories, run on both stores and on the model.

use std::cell::RefCell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use super::model::Model;
use super::subject::{DAY, MS, START, Subject, check, transaction};
use crate::algorithm::{Algorithm, BucketParams, HORIZON, MAX_AMOUNT, MAX_COST, MAX_WINDOW, Micros, SECOND};
use crate::store::{BucketStatus, Check, Effect, Role, Transaction, admits};

/// Runs `test` on fresh bucket names each time. `PROPTEST_CASES` asks for a longer search.
pub fn for_all<S: Strategy>(strategy: S, test: impl Fn(&mut [Subject; 2], &str, S::Value)) {
    let state = RefCell::new(([Subject::embedded(), Subject::redis()], 0));
    let result = TestRunner::new(crate::testing::seed::proptest_config(150)).run(&strategy, |value| {
        let (stores, case) = &mut *state.borrow_mut();
        *case += 1;
        test(stores, &case.to_string(), value);
        Ok(())
    });
    if let Err(failure) = result {
        panic!("{failure}");
    }
}

pub fn params(algorithms: Vec<Algorithm>) -> impl Strategy<Value = BucketParams> {
    let rates = prop_oneof![
        6 => (1..12u64, select(vec![SECOND, 7 * SECOND, 60 * SECOND])),
        1 => Just((1, 365 * DAY)),
        1 => Just((30_000_000_000, 30 * DAY)),
        1 => Just((1_000_003, SECOND)),
        1 => Just((MAX_AMOUNT - 1, MAX_WINDOW)),
    ];
    (select(algorithms), rates, 0..9u64).prop_map(|(algorithm, (rate, window), burst)| {
        let size =
            if algorithm.has_burst() && burst > 0 { (rate * burst / 4).clamp(1, MAX_AMOUNT) } else { rate };
        let size = if algorithm == Algorithm::Concurrency { size.min(3) } else { size };
        BucketParams { size, ..BucketParams::new(algorithm, rate, window) }
    })
}

pub fn any_quota() -> impl Strategy<Value = BucketParams> {
    params([&Algorithm::RATES[..], &[Algorithm::Concurrency]].concat())
}

/// An amount, some of which are relative so that they mean something to buckets of any size.
#[derive(Clone, Copy, Debug)]
pub enum Amount {
    Exactly(u64),
    Percent(u64),
}

impl Amount {
    pub fn of(self, whole: u64) -> u64 {
        match self {
            Self::Exactly(amount) => amount,
            Self::Percent(percent) => (whole * percent / 100).max(1),
        }
    }
}

pub fn cost() -> impl Strategy<Value = Amount> {
    prop_oneof![
        10 => (0..4u64).prop_map(Amount::Exactly),
        8 => (1..60u64).prop_map(Amount::Percent),
        1 => (90..400u64).prop_map(Amount::Percent),
        1 => select(vec![Amount::Percent(100), Amount::Exactly(MAX_COST)]),
    ]
}

pub fn pause() -> impl Strategy<Value = Amount> {
    prop_oneof![
        2 => select(vec![0, 1, 999, 200 * MS, 333_333]).prop_map(Amount::Exactly),
        3 => select(vec![1, 5, 10, 20, 25, 33, 50, 100, 150]).prop_map(Amount::Percent),
    ]
}

pub type Mention = (usize, Amount, Effect, u8, u8);

pub fn mention() -> impl Strategy<Value = Mention> {
    use Effect::*;
    let effect =
        select(vec![IfAdmitted, IfAdmitted, IfAdmitted, IfAdmitted, IfAdmitted, Debt, Always, Refund]);
    (0..3usize, cost(), effect, 0..8u8, 0..5u8)
}

pub fn checks(case: &str, all_params: &[BucketParams], mentions: &[Mention]) -> Vec<Check> {
    let checks = mentions.iter().enumerate().map(|(place, &(bucket, cost, effect, role, holder))| {
        let params = all_params[bucket % all_params.len()];
        let role = match role {
            0 => Role::Advisory,
            1 | 2 => Role::Quota { rule: place as u16 / 2 },
            _ => Role::Enforced,
        };
        let check =
            check(&format!("{case}/{}", bucket % all_params.len()), params).acting_as(role).held_by(holder);
        match (params.algorithm, effect) {
            (Algorithm::Concurrency, Effect::Debt | Effect::Refund) => check.with(Effect::Refund),
            (Algorithm::Concurrency, _) => check.costing(cost.of(1).min(1)),
            _ => check.costing(cost.of(params.size)).with(effect),
        }
    });
    checks.collect()
}

#[derive(Clone, Debug)]
enum Event {
    Group(Vec<Vec<Mention>>, Micros),
    Pause(Amount),
    StepBack(Amount),
    Edit(usize, u64),
}

fn history() -> impl Strategy<Value = (Vec<BucketParams>, Vec<Event>)> {
    let group = (vec(vec(mention(), 1..4), 1..4), select(vec![0, 500 * MS, 1 << 52, 1 << 52]));
    let event = prop_oneof![
        10 => group.prop_map(|(requests, max_wait)| Event::Group(requests, max_wait)),
        7 => pause().prop_map(Event::Pause),
        1 => pause().prop_map(Event::StepBack),
        1 => (0..3usize, 30..200u64).prop_map(|(bucket, percent)| Event::Edit(bucket, percent)),
    ];
    (vec(any_quota(), 1..4), vec(event, 1..50))
}

/// Stays before the year 2112, past which the script takes a stored time for damage.
pub const LATEST: Micros = 12 * 365 * DAY;

#[test]
fn both_stores_agree_with_the_model() {
    for_all(history(), |stores, case, (mut all_params, events)| {
        let mut model = Model::default();
        let (mut time, mut latest): (Micros, Micros) = (0, 0);
        for event in events {
            for params in all_params.iter_mut().step_by(2).filter(|params| params.algorithm.has_burst()) {
                params.max_used = params.size;
            }
            match event {
                Event::Pause(pause) => time = (time + pause.of(all_params[0].window)).min(LATEST),
                Event::StepBack(step) => time = time.saturating_sub(step.of(all_params[0].window)),
                Event::Edit(bucket, percent) => {
                    let count = all_params.len();
                    let BucketParams { rate, size, .. } = &mut all_params[bucket % count];
                    [*rate, *size] =
                        [*rate, *size].map(|amount| (amount * percent / 100).clamp(1, MAX_AMOUNT));
                }
                Event::Group(requests, max_wait) => {
                    stores.iter_mut().for_each(|store| store.set_time(time));
                    let requests: Vec<_> =
                        requests.iter().map(|mentions| checks(case, &all_params, mentions)).collect();
                    let group: Vec<_> = requests
                        .iter()
                        .map(|checks| Transaction { max_wait, ..transaction(checks) })
                        .collect();
                    // An emptied bucket forgets that the clock was once ahead only when its call ends.
                    for group in group.chunks(if time < latest { 1 } else { usize::MAX }) {
                        let statuses = stores[0].group(group);
                        assert_eq!(stores[1].group(group), statuses, "Redis and the embedded store differ");
                        for (transaction, statuses) in group.iter().zip(statuses) {
                            assert_like_model(
                                transaction,
                                &statuses,
                                &model.apply(transaction, START + time),
                            );
                        }
                    }
                }
            }
            latest = latest.max(time);
        }
    });
}

pub fn assert_like_model(transaction: &Transaction, statuses: &[BucketStatus], expected: &[BucketStatus]) {
    for (index, (status, expected)) in statuses.iter().zip(expected).enumerate() {
        let earlier = &transaction.checks[..index];
        // Past the horizon a wait is only known to be long.
        let is_comparable =
            |bucket| !earlier.iter().any(|check| check.counts_in(bucket)) && expected.fresh_in < HORIZON;
        let (check, mut status) = (&transaction.checks[index], *status);
        if !is_comparable(check.bucket) {
            status.retry_in = expected.retry_in;
        }
        if let (Some(share), Some(own), Some(expected)) = (check.share, &mut status.share, expected.share)
            && !is_comparable(share.bucket)
        {
            own.retry_in = expected.retry_in;
        }
        assert_eq!(status, *expected, "check {index} of {transaction:?}");
    }
}

#[test]
fn a_refused_request_changes_no_admitted_bucket() {
    let refusals = std::cell::Cell::new(0);
    let steps = vec((pause(), vec(mention(), 1..5)), 1..25);
    for_all((vec(any_quota(), 3), steps), |stores, case, (all_params, steps)| {
        let probes = checks(
            case,
            &all_params,
            &[0, 1, 2].map(|bucket| (bucket, Amount::Exactly(0), Effect::IfAdmitted, 0, 9)),
        );
        for store in stores {
            let mut time = 0;
            for (pause, mentions) in &steps {
                time += pause.of(all_params[0].window.min(DAY)) / 4;
                store.set_time(time);
                let request: Vec<_> = checks(case, &all_params, mentions)
                    .iter()
                    .map(|check| check.with(Effect::IfAdmitted))
                    .collect();
                let before = store.apply(&probes);
                let statuses = store.apply(&request);
                if !admits(request.iter().zip(statuses).map(|(check, status)| (check.role, status.fits))) {
                    refusals.set(refusals.get() + 1);
                    assert_eq!(store.apply(&probes), before);
                }
            }
        }
    });
    assert!(refusals.get() > 500, "only {} refusals were tried", refusals.get());
}

#[test]
fn each_algorithm_keeps_its_own_bound() {
    for_all(
        (params(Algorithm::RATES.to_vec()), vec((pause(), cost()), 1..60)),
        |stores, case, (params, arrivals)| {
            for store in stores {
                let (mut time, mut forwarded) = (0, Vec::new());
                for (pause, cost) in &arrivals {
                    time = (time + pause.of(params.window) / 4).min(LATEST);
                    store.set_time(time);
                    let status = store.one(check(case, params).costing(cost.of(params.size)));
                    forwarded
                        .extend((status.taken > 0).then_some((START + time + status.delay, status.taken)));
                }
                for first in 0..forwarded.len() {
                    for last in first..forwarded.len() {
                        assert_within_bound(&params, &forwarded[first..=last]);
                    }
                }
            }
        },
    );
}

/// `run` is consecutive forwarded requests, each with its time and cost.
fn assert_within_bound(params: &BucketParams, run: &[(Micros, u64)]) {
    let (&(from, _), &(to, last_cost)) = (run.first().unwrap(), run.last().unwrap());
    let sum: u64 = run.iter().map(|(_, cost)| cost).sum();
    let same_window = from / params.window == to / params.window;
    let at_rate =
        |time: Micros| (u128::from(time) * u128::from(params.rate) / u128::from(params.window)) as u64;
    let bound = match params.algorithm {
        Algorithm::FixedWindow | Algorithm::SlidingWindow if same_window => params.rate,
        Algorithm::FixedWindow if to - from < params.window => 2 * params.rate,
        Algorithm::SlidingWindow if to - from < params.window => params.rate + at_rate(to % params.window),
        Algorithm::SlidingLog if to - from < params.window => params.rate,
        Algorithm::TokenBucket => params.size + at_rate(to - from),
        // Turns are rounded up to a microsecond.
        Algorithm::LeakyBucket => last_cost + at_rate(to - from + 1),
        _ => return,
    };
    assert!(sum <= bound, "{sum} passed where {bound} may: {params:?} {run:?}");
}
