//! Any value at all under a bucket's key. An error in the script would fail every request of its group.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::properties::{for_all, params};
use super::subject::{DAY, START, check, transaction};
use crate::algorithm::{Algorithm, BucketParams, MAX_AMOUNT, MAX_COST, SECOND};
use crate::store::redis::Keys;
use crate::store::{Check, Effect};

/// A command, without the key that follows its first word.
type Command = Vec<Vec<u8>>;

/// Random bytes nearly always look damaged. These are mostly near enough to be believed.
fn number() -> impl Strategy<Value = u64> {
    let edges = select(vec![0, 1 << 20, 1 << 40, MAX_AMOUNT, 1 << 51, 1 << 52, 1 << 53, 1 << 56]);
    let near_edge = (edges, 0..6u64).prop_map(|(edge, step)| (edge + step).saturating_sub(3));
    prop_oneof![2 => 0..12u64, 2 => near_edge, 1 => 0..1u64 << 52, 1 => any::<u64>()]
}

fn instant() -> impl Strategy<Value = u64> {
    prop_oneof![3 => START - 2 * SECOND..START + 3 * SECOND, 1 => number()]
}

fn value() -> impl Strategy<Value = Vec<u8>> {
    let pack = |parts: &[(u64, usize)]| {
        parts
            .iter()
            .flat_map(|(number, width)| number.to_be_bytes()[8 - width..].to_vec())
            .collect::<Vec<u8>>()
    };
    prop_oneof![
        8 => (instant(), number(), number()).prop_map(move |(time, a, b)| pack(&[(time, 7), (a, 7), (b, 7)])),
        2 => (instant(), number()).prop_map(move |(time, both)| pack(&[(time, 7), (both, 5)])),
        1 => vec(any::<u8>(), 0..30),
    ]
}

fn damage(algorithm: Algorithm) -> impl Strategy<Value = Command> {
    let command = |name: &str, words: Vec<Vec<u8>>| [vec![name.into()], words].concat();
    let odd_scores = select(vec!["inf", "-inf", "1e300", "-1", "0.5", "3405888000000000.5"]);
    let score = prop_oneof![instant().prop_map(|time| time.to_string()), odd_scores.prop_map(String::from)];
    let holder = (score, 0..4u8).prop_map(|(score, holder)| vec![score.into_bytes(), vec![holder; 16]]);
    let weight = |is_its_own_type: bool| if is_its_own_type { 20 } else { 1 };
    let (is_log, is_holders) = (algorithm == Algorithm::SlidingLog, algorithm == Algorithm::Concurrency);
    prop_oneof![
        weight(!is_log && !is_holders) => value().prop_map(move |value| command("SET", vec![value])),
        weight(is_log) => vec(value(), 1..7).prop_map(move |entries| command("RPUSH", entries)),
        weight(is_holders) => vec(holder, 1..5).prop_map(move |holders| command("ZADD", holders.concat())),
        1 => vec(value(), 2).prop_map(move |pair| command("HSET", pair)),
        1 => value().prop_map(move |member| command("SADD", vec![member])),
    ]
}

fn mention(params: BucketParams) -> impl Strategy<Value = Check> {
    let effects = select(vec![Effect::IfAdmitted, Effect::Debt, Effect::Always, Effect::Refund]);
    let costs = prop_oneof![4 => 0..5u64, 1 => number().prop_map(|cost| cost.min(MAX_COST))];
    (effects, costs, 0..4u8).prop_map(move |(effect, cost, holder)| match params.algorithm {
        Algorithm::Concurrency => {
            let effect = if effect == Effect::Refund { effect } else { Effect::IfAdmitted };
            check("damaged", params).with(effect).costing(cost.min(1)).held_by(holder)
        }
        _ => check("damaged", params).with(effect).costing(cost),
    })
}

#[test]
fn no_stored_value_fails_a_call_or_touches_another_bucket() {
    let quotas = params([&Algorithm::RATES[..], &[Algorithm::SlidingLog, Algorithm::Concurrency]].concat());
    let cases =
        quotas.prop_flat_map(|params| (damage(params.algorithm), vec(vec(mention(params), 1..4), 1..4)));
    for_all(cases, |[_, store], _, (mut command, requests)| {
        store.servers[0].call(&["FLUSHALL"]);
        store.set_time(0);
        let damaged = requests[0][0];
        command.insert(1, Keys::new("").of_call([(damaged.tag, &damaged.bucket)].into_iter())[1].to_vec());
        store.servers[0].call(&command);

        let sound = [check("sound", BucketParams::new(Algorithm::FixedWindow, 5, DAY))];
        let group =
            Vec::from_iter(requests.iter().map(|checks| transaction(checks)).chain([transaction(&sound)]));
        for (round, time) in (1..).zip([0, 0, SECOND]) {
            store.set_time(time);
            assert_eq!(store.group(&group).last().unwrap()[0].used, round);
        }
    });
}
