//! Keeps a drained token or leaky bucket drained when its rate is lowered.
//!
//! Left alone, its key would expire when the old rate had refilled it, and a new window would be another bucket
//! altogether. Either way its client would get a full burst.

use std::slice;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::check::Limiter;
use crate::algorithm::BucketParams;
use crate::rules::Entry;
use crate::store::{Check, Effect, Transaction};

const INTERVAL: Duration = Duration::from_millis(100);
const DESCRIPTORS_AT_ONCE: usize = 100;

impl Limiter {
    /// A check for each of the descriptor's token and leaky buckets. Pools have amounts of their own, and are left out.
    pub fn refilling_buckets(&self, domain: &str, entries: &[Entry]) -> Vec<Check> {
        let limits = self.applied_limits(domain, entries).into_iter();
        let refilling = limits.filter(|it| it.limit.params.algorithm.has_burst() && it.limit.pool.is_none());
        let bare = |check: Check| Check::new(check.bucket, check.tag, check.params);
        refilling.map(|applied| bare(applied.check)).collect()
    }

    /// Follows a change of the descriptor's limits, before which it had the buckets `before`. If the store fails, the
    /// client gets one burst more.
    pub async fn keep_drained(&self, domain: &str, entries: &[Entry], before: &[Check]) {
        let after = self.refilling_buckets(domain, entries);
        let is_among = |checks: &[Check], check: &Check| checks.iter().any(|it| it.bucket == check.bucket);
        let mut replaced = before.iter().filter(|old| !is_among(&after, old));
        for new in &after {
            let old = if is_among(before, new) { None } else { replaced.next() };
            if let Some(old) = old.filter(|old| is_slower(&new.params, &old.params))
                && let (Some(was), Some(is)) = (self.usage_of(*old).await, self.usage_of(*new).await)
            {
                let cost = was.min(new.params.size).saturating_sub(is);
                self.send(Check { cost, effect: Effect::Debt, ..*new }).await;
            }
            // A refusal moves the key's expiry to what the present rate needs.
            self.send(Check { cost: new.params.size + 1, ..*new }).await;
        }
    }

    /// Follows each change of the rules, for as long as the runtime lives.
    pub async fn keep_drained_through_reloads(self) {
        let mut version = self.rules().version().to_owned();
        loop {
            sleep(INTERVAL).await;
            if self.rules().version() != version {
                version = self.rules().version().to_owned();
                for some in self.observers().drained.descriptors().chunks(DESCRIPTORS_AT_ONCE) {
                    join_all(some.iter().map(|(domain, entries)| self.keep_drained(domain, entries, &[])))
                        .await;
                }
            }
        }
    }

    async fn usage_of(&self, check: Check) -> Option<u64> {
        self.send(Check { cost: 0, ..check }).await
    }

    /// Applies one check, and gives the bucket's usage.
    async fn send(&self, check: Check) -> Option<u64> {
        let deadline = Instant::now() + self.settings().store_timeout;
        let transaction = Transaction { refused: false, ..Transaction::unattended(slice::from_ref(&check)) };
        Some(self.store.apply(self.store.route(&check), &transaction, deadline).await.ok()?.first()?.used)
    }
}

fn is_slower(one: &BucketParams, other: &BucketParams) -> bool {
    u128::from(one.rate) * u128::from(other.window) < u128::from(other.rate) * u128::from(one.window)
}
