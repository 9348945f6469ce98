//! A client's part of a pool, on both stores and on the model.

use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::model::Model;
use super::properties::{Amount, assert_like_model, cost, for_all, pause};
use super::subject::{DAY, START, Subject, check, transaction};
use crate::algorithm::{Algorithm, BucketParams, MAX_AMOUNT, SECOND};
use crate::store::{Check, Effect, Role, Share};

/// One client's request to the pool that `pool` names.
fn of_client(case: &str, pool: Check, client: u8, factor: u32) -> Check {
    let bucket = check(&format!("{case}/{client}"), pool.params).bucket;
    Check { share: Some(Share { bucket, factor }), ..pool }
}

#[test]
fn a_client_stops_short_of_the_pool_and_leaves_the_rest_to_others() {
    for store in [Subject::embedded(), Subject::redis()] {
        for algorithm in [Algorithm::SlidingWindow, Algorithm::Concurrency] {
            let pool = check("pool", BucketParams::new(algorithm, 100, SECOND));
            let mut holders = 0..=u8::MAX;
            let mut admitted = |client: u8, attempts: usize| {
                let checks =
                    holders.by_ref().take(attempts).map(|id| of_client("", pool.held_by(id), client, 256));
                checks.filter(|check| store.one(*check).fits).count()
            };
            // With 92 in use, a request leaves 7 free and 256 * 7 * 7 / 100 is 125. With 93, it is 92.
            assert_eq!(admitted(1, 120), 93, "{algorithm}");
            assert_eq!(admitted(2, 20), 5, "{algorithm}");
            assert_eq!([3, 4, 5].map(|client| admitted(client, 5)), [1, 1, 0], "{algorithm}");
            assert_eq!(store.used(pool), 100);
        }
    }
}

#[derive(Clone, Debug)]
struct Mention {
    client: u8,
    share: u32,
    cost: Amount,
    effect: Effect,
    role: Role,
    holder: u8,
}

fn mention() -> impl Strategy<Value = Mention> {
    let shares = select(vec![1, 4, 4, 16, 256, u32::MAX]);
    let effects = prop_oneof![8 => Just(Effect::IfAdmitted), 1 => select(vec![Effect::Debt, Effect::Refund])];
    let roles = select(vec![Role::Enforced, Role::Enforced, Role::Advisory, Role::Quota { rule: 0 }]);
    (0..3u8, shares, cost(), effects, roles, 0..30u8).prop_map(
        |(client, share, cost, effect, role, holder)| Mention { client, share, cost, effect, role, holder },
    )
}

fn check_of(case: &str, params: BucketParams, mention: &Mention) -> Check {
    let pool = check(case, params).acting_as(mention.role).held_by(mention.holder);
    let pool = match (params.algorithm, mention.effect) {
        (Algorithm::Concurrency, Effect::Debt | Effect::Refund) => pool.with(Effect::Refund),
        (Algorithm::Concurrency, _) => pool.costing(mention.cost.of(1).min(1)),
        (_, effect) => pool.costing(mention.cost.of(params.size / 3)).with(effect),
    };
    of_client(case, pool, mention.client, mention.share)
}

#[test]
fn both_stores_agree_with_the_model_on_fair_shares() {
    let pools = prop_oneof![
        (select(vec![1, 7, 40, 1_000_003, MAX_AMOUNT / 2]), select(vec![SECOND, 30 * DAY]))
            .prop_map(|(size, window)| BucketParams::new(Algorithm::SlidingWindow, size, window)),
        (1..12u64).prop_map(|size| BucketParams::new(Algorithm::Concurrency, size, SECOND)),
    ];
    let groups = vec((pause(), vec(vec(mention(), 1..3), 1..5)), 1..12);
    let refusals_with_room = Cell::new(0);
    for_all((pools, groups), |stores, case, (params, groups)| {
        let (mut model, mut time) = (Model::default(), 0);
        for (pause, requests) in groups {
            time += pause.of(params.window) / 4;
            stores.iter_mut().for_each(|store| store.set_time(time));
            let of_request = |request: &Vec<Mention>| -> Vec<Check> {
                request.iter().map(|mention| check_of(case, params, mention)).collect()
            };
            let requests: Vec<_> = requests.iter().map(of_request).collect();
            let group: Vec<_> = requests.iter().map(|checks| transaction(checks)).collect();
            let statuses = stores[0].group(&group);
            assert_eq!(stores[1].group(&group), statuses, "Redis and the embedded store differ");
            for (transaction, statuses) in group.iter().zip(statuses) {
                assert_like_model(transaction, &statuses, &model.apply(transaction, START + time));
                let had_room = !statuses[0].fits && statuses[0].retry_in == Some(0);
                refusals_with_room.set(refusals_with_room.get() + u32::from(had_room));
            }
        }
    });
    assert!(refusals_with_room.get() > 50, "only {} refusals were for a share", refusals_with_room.get());
}
