//! Checks whose room is what the ledger leaves them, under `credits` and `overage`.
//!
//! The ordinary code decides such a check, on a bucket that is given just that much room. Its status then says what is
//! left of the check's nominal size, so nothing that reads statuses needs to know how they came about.

use super::check::Transaction;
use super::decide::{self, Decision, Places, RETRY_ESTIMATES_IN, ScriptVerdict};
use super::open_bucket::OpenBucket;
use super::status::BucketStatus;
use super::usage::Standing;
use crate::algorithm::{MAX_AMOUNT, Micros};

/// As `decide::run`. `rooms` has a number for each of the transaction's funded checks.
#[cold]
pub fn run(
    transaction: &Transaction,
    rooms: impl Iterator<Item = u64>,
    buckets: &mut [OpenBucket],
    places: Places,
    decided: Option<ScriptVerdict>,
    now: Micros,
) -> Decision {
    let mut checks = transaction.checks.to_vec();
    for ((index, ..), room) in transaction.funded().zip(rooms) {
        checks[index].params.size = (buckets[places.of_checks[index]].state.used() + room).min(MAX_AMOUNT);
    }
    decide::run(&Transaction { checks: &checks, ..*transaction }, buckets, places, decided, now)
}

pub fn restate(transaction: &Transaction, standings: &[Standing], statuses: &mut [BucketStatus]) {
    for ((index, _, funding), standing) in transaction.funded().zip(standings) {
        let (check, status, funds) =
            (&transaction.checks[index], &mut statuses[index], funding.funds(*standing));
        status.size = check.params.size;
        status.used = status.size.saturating_sub(funding.room(*standing, 0));
        status.funds = Some(funds);
        let need = transaction.need(index, check.bucket);
        if !status.fits && need > standing.room {
            status.retry_in = if need <= standing.room + status.held {
                Some(RETRY_ESTIMATES_IN.min(status.fresh_in))
            } else {
                (need <= funds.next_room()).then_some(status.fresh_in)
            };
            *status = status.penalty.map_or(*status, |penalty| status.under(penalty));
        }
    }
}
