//! What Weir reads back: the script's reply, the state file and stored overrides. What the script itself
//! reads needs a Redis, and is in `store/tests/damage.rs`.

use std::sync::Arc;

use parking_lot::Mutex;

use super::node::Node;
use crate::algorithm::{Algorithm, BucketParams, MAX_AMOUNT, MAX_COST, MAX_WINDOW, SECOND};
use crate::overrides::{
    Assignment, Block, Boost, Exemption, Grant, Listed, Override, Pin, RangeList, Shadow, Spending,
};
use crate::shared_state::replica::{Replica, records_of};
use crate::shared_state::{Record, state_file};
use crate::store::redis::codec::Layout;
use crate::store::redis::reply;
use crate::store::{BucketId, Check, Effect, Tag, Transaction};

pub fn stored(input: &[u8]) -> bool {
    match input {
        [b'w', ..] => state_file::parse(input).is_ok_and(|(records, length)| {
            assert!(length <= input.len());
            as_each_kind(&records)
        }),
        [b'[', ..] => as_each_kind(&state_file::read_lines(input)),
        _ => reply(input),
    }
}

fn as_each_kind(records: &[Record]) -> bool {
    merge::<Override>(records)
        | merge::<Assignment>(records)
        | merge::<Boost>(records)
        | merge::<Block>(records)
        | merge::<Exemption>(records)
        | merge::<RangeList>(records)
        | merge::<Pin>(records)
        | merge::<Shadow>(records)
        | merge::<Grant>(records)
        | merge::<Spending>(records)
}

/// A node may write back the records that it has merged, and another node must then read the same.
fn merge<K: Listed>(records: &[Record]) -> bool {
    let open = |records: &[Record]| {
        let node = Node::with_every_feature();
        let tables = Arc::clone(&node.inputs.tables);
        let mut replica = Replica::<K>::new(
            Box::new(move |target, value| tables.set(target, value)),
            node.clock.clone().into(),
        );
        replica.merge(records);
        (node, Mutex::new(replica))
    };
    let (node, replica) = open(records);
    let changes = Vec::from_iter(records_of(&replica, None));
    let written = Vec::from_iter(changes.iter().map(|change| change.to_record()));
    let (read, _) = state_file::parse(state_file::file_text(&written).as_bytes()).unwrap();
    assert_eq!(Vec::from_iter(records_of(&open(&read).1, None)), changes);

    changes.iter().for_each(|change| node.ask_about(change.target.domain(), &change.target.entries()));
    node.clock.set(u64::MAX);
    replica.lock().expire();
    assert!(records_of(&replica, None).all(|change| change.value().and_then(K::expires_at).is_none()));
    !changes.is_empty()
}

/// Six bytes choose two checks of one bucket, and the rest is Redis's reply to them.
fn reply(input: &[u8]) -> bool {
    fn pick<T: Copy>(choices: &[T], byte: u8) -> T {
        choices[usize::from(byte) % choices.len()]
    }
    let Some((&[algorithm, rate, size, window, cost, effect], bytes)) = input.split_first_chunk() else {
        return false;
    };
    let algorithm = pick(&[&Algorithm::RATES[..], &[Algorithm::Concurrency]].concat(), algorithm);
    let amounts = [0, 1, 7, MAX_AMOUNT];
    let mut params =
        BucketParams::new(algorithm, pick(&amounts, rate), pick(&[1000, SECOND, MAX_WINDOW], window));
    if algorithm.has_burst() {
        params.size = pick(&amounts, size);
    }
    let check = Check::new(BucketId([0; 16]), Tag::new(b"shop", None), params);
    let effect = pick(&[Effect::IfAdmitted, Effect::Debt, Effect::Always, Effect::Refund], effect);
    let checks = [Check { cost: pick(&[0, 1, MAX_AMOUNT, MAX_COST], cost), effect, ..check }, check];

    let group = [Transaction { checks: &checks, refused: false, max_wait: SECOND, postings: &[] }];
    let layout = Layout { of_checks: vec![0, 0], ..Layout::default() };
    let Ok(reply) = reply::decode(bytes, &[], &group, &layout) else { return false };
    let [Some(statuses)] = &reply.statuses[..] else { return false };
    assert_eq!(statuses.len(), checks.len());
    for status in statuses {
        assert!(status.give_back(&check, status.taken).void_at >= status.time);
        // As a `RateLimit-Warning` works out its percentage.
        assert!(!status.fits || status.used.checked_mul(100).is_some(), "{status:?}");
    }
    true
}
