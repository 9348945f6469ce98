//! The lease stage: a limit with `lease` takes its cost from tokens that this node has taken from Redis ahead of need.
//! If there are too few, the request fetches the next lease from the store along with its own cost.
//!
//! Every token here has already left its bucket, and a node keeps at most one lease of each. Requests
//! that miss together do not each fetch a lease: one fetches it, and as many as it can serve wait.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::clock::micros;
use crate::limiter::applied::{AppliedLimit, CheckOutcome, is_named_once};
use crate::limiter::deadlines::Deadlines;
use crate::store::{BucketId, BucketStatus, Check, Effect};
use crate::telemetry::Metrics;

const STRIPES: usize = 32;
/// The most leases in one stripe of the table, which makes 131,072 in all. A bucket that finds no room gets no lease,
/// and each of its requests goes to the store.
const STRIPE_CAPACITY: usize = 4096;

type Stripe = Arc<Mutex<HashMap<BucketId, Lease>>>;

struct Lease {
    /// The latest check of this bucket, from which refunds are made.
    check: Check,
    /// The most tokens that the lease keeps.
    size: u64,
    tokens: u64,
    /// The bucket's status after the last refill, and when that was.
    bucket: Option<(BucketStatus, Instant)>,
    last_used: Instant,
    /// The tokens that refills in flight have asked for.
    in_flight: u64,
    /// The sum of the waiters' costs.
    wanted: u64,
    waiters: VecDeque<Waiter>,
}

/// A request that waits for a refill in flight.
struct Waiter {
    cost: u64,
    answer: oneshot::Sender<BucketStatus>,
}

impl Lease {
    /// Takes `cost` from the lease, if it has that much. The status counts the rest as still in the bucket.
    fn serve(&mut self, cost: u64) -> Option<BucketStatus> {
        let (bucket, read_at) = self.bucket?;
        self.tokens = self.tokens.checked_sub(cost)?;
        let age = micros(read_at.elapsed()).min(bucket.fresh_in);
        let used = bucket.used.saturating_sub(self.tokens);
        Some(BucketStatus { taken: cost, used, ..bucket.aged(age) })
    }

    fn serve_waiters(&mut self) {
        while let Some(&Waiter { cost, .. }) = self.waiters.front()
            && let Some(status) = self.serve(cost)
            && let Some(waiter) = self.waiters.pop_front()
        {
            self.wanted -= cost;
            if waiter.answer.send(status).is_err() {
                self.tokens += cost;
            }
        }
        // Waiters that no refill in flight can serve are dropped, which sends them to the store themselves.
        while self.wanted > self.in_flight
            && let Some(Waiter { cost, .. }) = self.waiters.pop_back()
        {
            self.wanted -= cost;
        }
    }

    /// Takes all but `kept` tokens out of the lease, and returns the check that refunds them to the store.
    fn give_back(&mut self, kept: u64) -> Option<Check> {
        let surplus = self.tokens.checked_sub(kept).filter(|surplus| *surplus > 0)?;
        self.tokens = kept;
        self.bucket.map(|(bucket, _)| bucket.give_back(&self.check, surplus))
    }
}

/// How a lease serves a request.
enum Take {
    Served(BucketStatus),
    /// A refill in flight will serve this request. If the channel closes, the refill has failed.
    Wait(oneshot::Receiver<BucketStatus>),
    /// This request is to fetch the next lease along with its own cost.
    Refill(Refill),
    /// The table has no room for another bucket, so the request goes to the store for its own cost alone.
    TableFull,
}

/// A lease that a request is fetching. Dropping it sends the requests that wait for it to the store.
pub struct Refill {
    extra: u64,
    stripe: Stripe,
    bucket: BucketId,
}

impl Refill {
    /// Moves what the store gave beyond the request's `cost` from its `status` to the lease. If the lease then exceeds
    /// its size, this returns the check that refunds the excess.
    pub fn deliver(self, cost: u64, status: &mut BucketStatus) -> Option<Check> {
        let (fetched, tokens) = (*status, status.taken.saturating_sub(cost));
        status.taken -= tokens;
        status.used = status.used.saturating_sub(tokens);
        let mut stripe = self.stripe.lock();
        let lease = stripe.get_mut(&self.bucket).filter(|_| tokens > 0)?;
        lease.tokens += tokens;
        lease.bucket = Some((fetched, Instant::now()));
        lease.serve_waiters();
        lease.give_back(lease.size)
    }
}

impl Drop for Refill {
    fn drop(&mut self) {
        if let Some(lease) = self.stripe.lock().get_mut(&self.bucket) {
            lease.in_flight = lease.in_flight.saturating_sub(self.extra);
            lease.serve_waiters();
        }
    }
}

/// The leases that one request is fetching, each after the position of its limit.
#[derive(Default)]
pub struct Refills(Vec<(usize, Refill)>);

impl Refills {
    /// The tokens to fetch on top of the cost of the limit at `index`.
    pub fn extra(&self, index: usize) -> u64 {
        self.0.iter().find(|(limit, _)| *limit == index).map_or(0, |(_, refill)| refill.extra)
    }

    pub fn take(&mut self, index: usize) -> Option<Refill> {
        let position = self.0.iter().position(|(limit, _)| *limit == index)?;
        Some(self.0.swap_remove(position).1)
    }
}

pub fn are_wanted(limits: &[AppliedLimit]) -> bool {
    limits.iter().any(|applied| applied.limit.lease.is_some())
}

/// The size of the limit's lease, if a lease can serve this check.
fn lease_size(limits: &[AppliedLimit], applied: &AppliedLimit) -> Option<u64> {
    let check = &applied.check;
    let is_plain = check.effect == Effect::IfAdmitted && !check.has_companions() && !applied.is_look();
    applied
        .limit
        .lease
        .filter(|size| is_plain && (1..*size).contains(&check.cost) && is_named_once(limits, check))
}

#[derive(Default)]
pub struct Leases {
    stripes: [Stripe; STRIPES],
}

impl Leases {
    pub async fn take(
        &self,
        limits: &mut [AppliedLimit],
        deadlines: Deadlines,
        metrics: &Metrics,
    ) -> Refills {
        let mut refills = Refills::default();
        for index in 0..limits.len() {
            let Some(size) = lease_size(limits, &limits[index]) else { continue };
            // A request that fetches a lease for others does not wait for one itself, so no two wait for each other.
            let served = match self.take_one(&limits[index].check, size, refills.0.is_empty()) {
                Take::Served(status) => Some(status),
                Take::Wait(status) => timeout_at(deadlines.store, status).await.ok().and_then(Result::ok),
                Take::Refill(refill) => {
                    refills.0.push((index, refill));
                    None
                }
                Take::TableFull => None,
            };
            if let Some(status) = served {
                metrics.lease_hits.inc();
                limits[index].outcome = CheckOutcome::Leased(status);
            }
        }
        refills
    }

    /// Serves the check from its bucket's lease, or says how it will be served. The check's cost must be below
    /// `size`, which is the size of the lease.
    fn take_one(&self, check: &Check, size: u64, may_wait: bool) -> Take {
        let stripe = self.stripe(&check.bucket);
        let mut leases = stripe.lock();
        if leases.len() >= STRIPE_CAPACITY && !leases.contains_key(&check.bucket) {
            return Take::TableFull;
        }
        let now = Instant::now();
        let lease = leases.entry(check.bucket).or_insert_with(|| Lease {
            check: *check,
            size,
            tokens: 0,
            bucket: None,
            last_used: now,
            in_flight: 0,
            wanted: 0,
            waiters: VecDeque::new(),
        });
        lease.check = *check;
        lease.size = size;
        lease.last_used = now;

        if let Some(status) = lease.serve(check.cost) {
            Take::Served(status)
        } else if may_wait && lease.wanted + check.cost <= lease.in_flight {
            let (answer, status) = oneshot::channel();
            lease.wanted += check.cost;
            lease.waiters.push_back(Waiter { cost: check.cost, answer });
            Take::Wait(status)
        } else {
            lease.in_flight += size - check.cost;
            Take::Refill(Refill {
                extra: size - check.cost,
                stripe: Arc::clone(stripe),
                bucket: check.bucket,
            })
        }
    }

    /// Undoes `Take::Served`. If the lease has no room for some tokens, this returns the check that refunds them.
    pub fn put_back(&self, check: &Check, served: &BucketStatus) -> Option<Check> {
        let mut leases = self.stripe(&check.bucket).lock();
        let Some(lease) = leases.get_mut(&check.bucket).filter(|lease| lease.bucket.is_some()) else {
            return Some(served.give_back(check, check.cost));
        };
        lease.tokens += check.cost;
        lease.give_back(lease.size)
    }

    /// Ends the leases that have not been used for `idle`, and gives the refunds of their tokens.
    pub fn take_idle(&self, idle: Duration) -> Vec<Check> {
        let now = Instant::now();
        let mut refunds = Vec::new();
        for stripe in &self.stripes {
            let mut leases = stripe.lock();
            let ended = leases.extract_if(|_, lease| lease.in_flight == 0 && now - lease.last_used >= idle);
            refunds.extend(ended.filter_map(|(_, mut lease)| lease.give_back(0)));
        }
        refunds
    }

    fn stripe(&self, bucket: &BucketId) -> &Stripe {
        &self.stripes[usize::from(bucket.0[0]) % STRIPES]
    }
}
