//! Tells a cost that is reported after the response from one that comes with a check. `redis/lua/request.lua` has
//! the same rule.
//!
//! A gateway checks a budget with no cost or a cost of zero, and sends the real cost later in a call that looks like
//! any check. That cost has been incurred, so it must count even if it does not fit. A cost that comes with a check
//! must not. The bucket's history tells them apart: each admitted check without a cost leaves one report *expected*,
//! and each cost that is charged uses one up.
//!
//! Two companion buckets keep that history where every node sees it:
//!
//! | Companion | Holds | Written by |
//! |---|---|---|
//! | Expected reports | How many checks still wait for their cost | [`Reporting::ExpectsCost`] and [`Reporting::MayBeReport`] |
//! | Own costs | The part of the bucket's usage that came from descriptors' own costs | [`Reporting::MayBeReport`] |
//!
//! A plain check writes neither, and so pays nothing. It still leaves a trace, since the bucket then holds more than
//! its own costs explain.

use crate::algorithm::{Algorithm, BucketParams, MAX_AMOUNT, SECOND};

/// A check's part in that history. The script knows these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reporting {
    None = 0,
    /// If the request is admitted, one more report is expected.
    ExpectsCost = 1,
    /// If the transaction [is a report](is_report), the cost is charged whatever the verdict.
    MayBeReport = 2,
}

/// A token bucket that never refills is a counter, which lapses one window after its last change.
pub const EXPECTED_REPORTS: BucketParams = BucketParams {
    algorithm: Algorithm::TokenBucket,
    rate: 0,
    size: MAX_AMOUNT,
    window: 600 * SECOND,
    boundaries: None,
    max_used: 0,
};

/// What is known of one cost that may be a report.
#[derive(Clone, Copy)]
pub struct Cost {
    pub fits: bool,
    pub is_expected: bool,
}

/// Whether the costs of one call are a report. Those that do not fit decide, because a bucket that many clients share
/// nearly always expects someone's report. If all fit, all decide.
pub fn is_report(costs: impl Iterator<Item = Cost> + Clone) -> bool {
    let all_fit = costs.clone().all(|cost| cost.fits);
    let mut deciding = costs.filter(|cost| all_fit || !cost.fits).peekable();
    deciding.peek().is_some() && deciding.all(|cost| cost.is_expected)
}
