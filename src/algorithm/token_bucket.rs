//! Tokens that refill in exact fractions. What is stored is how many are missing, so an edit of the
//! limit or the burst keeps the usage so far.
//!
//! More than `max_used` can be missing for two reasons. What a larger limit admitted is cut when the bucket is opened.
//! A debt must be kept, so it is marked: one of its whole tokens is stored in the fraction.

use super::bucket::{Bucket, Packed};
use super::params::BucketParams;
use super::units::{HORIZON, Micros, narrow, product};

#[derive(Clone, Copy, Debug)]
pub struct TokenBucket {
    /// The instant at which `missing` was last worked out. It never moves backwards, so after the clock steps back
    /// nothing refills until the clock has caught up.
    pub(super) time: Micros,
    /// Missing tokens times the window. In this unit, `rate` of them come back each microsecond.
    pub(super) missing: u128,
    pub(super) window: Micros,
    max_used: u64,
}

impl TokenBucket {
    pub fn open([time, whole, fraction]: Packed, params: &BucketParams, now: Micros) -> Self {
        let BucketParams { rate, window, max_used, .. } = *params;
        let is_debt = fraction >= window;
        let most = if is_debt { max_used.saturating_mul(BucketParams::MAX_DEBT + 1) } else { max_used };
        let missing = match most > 0 && whole.saturating_add(is_debt.into()) > most {
            true => product(most, window),
            false => product(whole, window) + u128::from(fraction),
        };
        let refill = product(now.saturating_sub(time), rate);
        Self { time: time.max(now), missing: missing.saturating_sub(refill), window, max_used }
    }

    pub fn pack(&self) -> Packed {
        let window = u128::from(self.window);
        let (whole, fraction) = (narrow(self.missing / window), narrow(self.missing % window));
        match self.max_used > 0 && whole > self.max_used {
            true => [self.time, whole - 1, fraction + self.window],
            false => [self.time, whole, fraction],
        }
    }

    /// How long it takes until no more than `rest` is missing.
    pub(super) fn time_to(&self, params: &BucketParams, rest: u128) -> Micros {
        match self.missing.saturating_sub(rest) {
            0 => 0,
            // Nothing refills at a rate of zero; what an earlier limit left is kept for one window.
            _ if params.rate == 0 => self.window,
            excess => narrow(excess.div_ceil(params.rate.into())).min(HORIZON),
        }
    }
}

impl Bucket for TokenBucket {
    fn used(&self) -> u64 {
        narrow(self.missing.div_ceil(self.window.into()))
    }

    fn add(&mut self, amount: u64) {
        self.missing += product(amount, self.window);
    }

    fn refund(&mut self, amount: u64) {
        self.missing = self.missing.saturating_sub(product(amount, self.window));
    }

    fn fresh_at(&self, params: &BucketParams) -> Micros {
        if self.missing == 0 { 0 } else { self.time + self.time_to(params, 0) }
    }

    fn drained_at(&self, params: &BucketParams, target: u64) -> Micros {
        self.time + self.time_to(params, product(target, self.window))
    }
}
