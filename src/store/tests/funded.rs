//! Funded checks that travel in a group, held to the embedded store, which decides them one at a time.

use std::sync::Arc;

use proptest::collection::vec;
use proptest::sample::select;

use super::properties::for_all;
use super::subject::{DAY, check, transaction};
use crate::algorithm::{Algorithm, BucketParams, Micros};
use crate::store::usage::{Credit, Funding, Meter, Posting, Series, WalletId, When};
use crate::store::{BucketStatus, Check, Effect, Transaction};

/// The script that records usage reads the server's own clock, so no window may end while a case runs.
const WINDOW: Micros = 365 * DAY;

/// The first two rows share a wallet, and the third has none.
fn charge(case: &str, row: u8, cost: u64, effect: Effect, terms: (u64, u64, i64)) -> (Check, Posting) {
    let (allowance, overage, granted) = terms;
    let wallet = (row < 2).then(|| WalletId::new("d", "bill", case.as_bytes()));
    let credit = wallet.map(|_| Credit { granted, ..Credit::default() });
    let funding = Funding { allowance, overage, wallet, credit, ..Funding::default() };
    let name = format!("{case}/{row}");
    let params = BucketParams::new(Algorithm::FixedWindow, funding.size(), WINDOW);
    let check = check(&name, params).costing(cost).with(effect);
    let meter = Meter::new(Series::new("d", "bill"), check.tag, name, WINDOW, Vec::new());
    let posting = Posting {
        meter: Arc::new(Meter { funding: Some(funding), ..meter }),
        bucket: check.bucket,
        when: if effect == Effect::IfAdmitted { When::Served } else { When::Always },
        amount: if effect == Effect::Refund { -cost.cast_signed() } else { cost.cast_signed() },
        held: 0,
        timeout: 0,
        at: None,
    };
    (check, posting)
}

#[test]
fn a_group_spends_funds_as_its_requests_would_one_by_one() {
    let effect = select([&[Effect::IfAdmitted; 14][..], &[Effect::Debt, Effect::Refund]].concat());
    let request = (vec((0..3u8, 1..6u64, effect), 1..3), select(vec![0, 0, 0, 0, 1, 9]));
    let terms = (0..40u64, select(vec![0, 0, 10, 1000]), 0..25i64);
    for_all(vec((terms, vec(request, 1..7)), 1..8), |stores, case, history| {
        let other = check(case, BucketParams::new(Algorithm::FixedWindow, 8, WINDOW));
        let mut granted = 0;
        for ((allowance, overage, top_up), requests) in history {
            granted += top_up;
            let requests = Vec::from_iter(requests.into_iter().map(|(charges, other_cost)| {
                let one =
                    |(row, cost, effect)| charge(case, row, cost, effect, (allowance, overage, granted));
                let (mut checks, postings): (Vec<_>, Vec<_>) = charges.into_iter().map(one).unzip();
                checks.extend((other_cost > 0).then(|| other.costing(other_cost)));
                (checks, postings)
            }));
            let group = Vec::from_iter(
                requests.iter().map(|(checks, postings)| Transaction { postings, ..transaction(checks) }),
            );
            let [embedded, redis] = [0, 1].map(|index| {
                let essence = |status: BucketStatus| (status.fits, status.used, status.funds);
                Vec::from_iter(stores[index].group(&group).into_iter().flatten().map(essence))
            });
            assert_eq!(redis, embedded);
        }
        assert_eq!(stores[1].metrics.replay_disagreements.get(), 0);
    });
}
