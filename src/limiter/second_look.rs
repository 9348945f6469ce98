//! A short wait for a request that lacks only a place in flight.
//!
//! Envoy sends a release when a response has ended, so it races the client's next request, perhaps through another
//! node. A client that keeps to `max_in_flight` would then be refused now and then.

use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::applied::{AppliedLimit, CheckOutcome, all_admit};
use super::deadlines::Deadlines;
use crate::store::{BucketId, Check, Effect, Store, Transaction};

/// The pauses before each look. A release takes a few milliseconds, unless its node is busy.
const PAUSES_MS: [u64; 5] = [1, 2, 4, 8, 16];
/// The most buckets for which requests wait at once.
const MAX_BUCKETS: usize = 4096;

/// How many requests are waiting for each bucket. No more wait than it has places, so the rest of a flood is refused at
/// once and costs the store nothing more.
#[derive(Default)]
pub struct SecondLooks(Mutex<HashMap<BucketId, u64>>);

/// Whether the request is refused for places alone, and has changed nothing, so that it can be judged afresh. A pool's
/// refusal is for shedding load, and must be prompt.
#[inline]
pub fn is_wanted(limits: &[AppliedLimit]) -> bool {
    let is_full_of_holders =
        |it: &AppliedLimit| it.is_place() && it.whole_pool.is_none() && it.running_penalty().is_none();
    let has_changed_nothing = |it: &AppliedLimit| {
        matches!(&it.outcome, CheckOutcome::Stored(status) | CheckOutcome::Leased(status) if !status.is_report)
            && it.check.effect == Effect::IfAdmitted
            && it.intent.is_attempt()
    };
    limits.iter().any(|it| is_full_of_holders(it) && it.refuses())
        && !all_admit(limits)
        && limits.iter().all(|it| has_changed_nothing(it) && (!it.refuses() || is_full_of_holders(it)))
}

impl SecondLooks {
    /// Whether the places come free soon. This uses at most half of the store's time, and leaves the rest for the check
    /// itself. A look that fails leaves the refusal standing.
    pub async fn find_room(&self, store: &Store, limits: &[AppliedLimit], deadlines: Deadlines) -> bool {
        let full = limits.iter().filter(|it| it.refuses()).map(|it| Check { guard: None, ..it.check });
        let mut full = Vec::from_iter(full);
        let Some(_waiter) = full.first().and_then(|check| self.join(check)) else { return false };
        let until = deadlines.started + (deadlines.store - deadlines.started) / 2;
        for pause in PAUSES_MS.map(Duration::from_millis) {
            if full.iter().any(|check| Instant::now() + pause + store.round_trip(store.route(check)) > until)
            {
                return false;
            }
            sleep(pause).await;
            while let Some(check) = full.last() {
                let look = Transaction::unattended(std::slice::from_ref(check));
                match store.apply(store.route(check), &look, deadlines.store).await {
                    Ok(statuses) if statuses.iter().all(|status| status.fits) => full.pop(),
                    Ok(_) => break,
                    Err(_) => return false,
                };
            }
            if full.is_empty() {
                return Instant::now() <= until;
            }
        }
        false
    }

    fn join(&self, check: &Check) -> Option<Waiter<'_>> {
        let mut waiting = self.0.lock();
        let count = waiting.get(&check.bucket).copied().unwrap_or(0);
        (count < check.params.size && waiting.len() < MAX_BUCKETS).then(|| {
            waiting.insert(check.bucket, count + 1);
            Waiter(self, check.bucket)
        })
    }
}

struct Waiter<'a>(&'a SecondLooks, BucketId);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut waiting = self.0.0.lock();
        if let Some(count @ 2..) = waiting.remove(&self.1) {
            waiting.insert(self.1, count - 1);
        }
    }
}
