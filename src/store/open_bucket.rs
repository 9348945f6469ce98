//! A bucket of any algorithm, while transactions work on it.

use super::check::{Check, Effect};
use crate::algorithm::{Bucket, Counter, Estimates, Holders, Micros, Penalty, SlidingLog};

pub struct OpenBucket {
    pub state: State,
    /// The index of the last check that changed the bucket.
    pub last_change: Option<usize>,
    /// The index of the last check that found no room in it, in a transaction that was not refused already.
    pub last_refusal: Option<usize>,
    /// What the checks judged so far would add to the units in use.
    pub pending: i64,
    /// One of the checks judged so far refunds more than is in use. That also clears the fraction of a turn that a
    /// leaky bucket has left.
    pub is_emptied: bool,
}

impl OpenBucket {
    pub fn new(state: State) -> Self {
        Self { state, last_change: None, last_refusal: None, pending: 0, is_emptied: false }
    }

    /// The units that would be in use after the checks judged so far.
    pub fn ahead(&self) -> u64 {
        self.state.used().saturating_add_signed(self.pending)
    }

    pub fn add_pending(&mut self, check: &Check) {
        if check.effect == Effect::Refund {
            self.is_emptied |= check.cost > self.ahead();
            self.pending -= check.cost.min(self.ahead()).cast_signed();
        } else {
            self.pending += check.cost.cast_signed();
        }
    }
}

pub enum State {
    Counter(Counter),
    Log(Box<SlidingLog>),
    Holders(Box<Holders>),
    Penalty(Penalty),
    Estimates(Estimates),
    /// What stays in Redis, and is known only by the script's reports.
    Remote,
}

impl State {
    pub fn used(&self) -> u64 {
        match self {
            Self::Counter(counter) => counter.used(),
            Self::Log(log) => log.used(),
            Self::Holders(holders) => holders.used(),
            Self::Penalty(_) | Self::Estimates(_) | Self::Remote => 0,
        }
    }

    /// The length of a log, of the list of holders or of that of estimates.
    pub fn entries(&self) -> usize {
        match self {
            Self::Log(log) => log.entries(),
            Self::Holders(holders) => holders.entries(),
            Self::Estimates(estimates) => estimates.0.len(),
            Self::Counter(_) | Self::Penalty(_) | Self::Remote => 0,
        }
    }

    /// Gives the check's cost this effect. The result is the amount added, or `None` if the bucket stays as it is.
    #[inline]
    pub fn apply(&mut self, check: &Check, effect: Effect, now: Micros) -> Option<u64> {
        let used = self.used();
        match (&mut *self, effect) {
            (Self::Holders(holders), Effect::Refund) => holders.contains(&check.holder).then(|| {
                holders.release(&check.holder);
                0
            }),
            (Self::Holders(holders), _) => (!holders.contains(&check.holder)).then(|| {
                holders.add(&check.params, check.holder);
                1
            }),
            (Self::Log(log), Effect::Always) => {
                let kept = check.params.size.max(used);
                let amount = check.cost.min(kept);
                (amount > 0).then(|| {
                    log.add(amount);
                    log.drop_oldest(log.used().saturating_sub(kept));
                    amount
                })
            }
            (Self::Log(log), Effect::Refund) => {
                match check.void_at {
                    Micros::MAX => log.refund(check.cost),
                    void_at => log.refund_charge(check.cost, void_at),
                }
                Some(0)
            }
            (Self::Counter(counter), Effect::Refund) => {
                counter.refund(check.refundable_at(now));
                Some(0)
            }
            (_, Effect::IfAdmitted) => {
                self.add(check.cost + check.extra.min(check.params.size.saturating_sub(used + check.cost)))
            }
            (_, Effect::Debt | Effect::Always) => self.add(check.params.within_debt_cap(used, check.cost)),
            (Self::Penalty(_) | Self::Estimates(_) | Self::Remote, Effect::Refund) => None,
        }
    }

    /// Adds to a counter or a log, and gives the amount unless the bucket stays as it is.
    #[inline]
    pub fn add(&mut self, amount: u64) -> Option<u64> {
        match self {
            Self::Counter(counter) if amount > 0 => counter.add(amount),
            Self::Log(log) if amount > 0 => log.add(amount),
            _ => return None,
        }
        Some(amount)
    }
}
