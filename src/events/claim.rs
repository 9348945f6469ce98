//! Which node reports a threshold. A *claim* is an ordinary bucket with room for one, so the store gives it to
//! exactly one node, on any topology, and forgets it in time.

use std::slice;

use tokio::time::Instant;

use crate::algorithm::{Algorithm, BucketParams, MAX_WINDOW, Micros, SECOND};
use crate::store::{BucketId, BucketStatus, Check, Effect, Store, StoreError, Tag, Transaction};

/// The least time between two events of one threshold for one client.
const MIN_QUIET: Micros = 60 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Threshold {
    /// `warn_at`, as the bits of its share.
    Warning(u64),
    Spent,
    CreditsSpent,
    Overage,
}

/// What gets one event: a bucket being past one threshold. The bucket's size is part of it, so a client whose plan
/// changes within a window has an event for the new amount too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Occasion {
    bucket: BucketId,
    tag: Tag,
    threshold: Threshold,
    size: u64,
    span: Span,
}

/// For how long a bucket that stays past a threshold gets no further event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Span {
    /// Until a fixed window ends.
    Window { length: Micros, end: Micros },
    /// Until no request has found the bucket past the threshold for `quiet`. A bucket that refills by degrees can
    /// hover at the threshold, and crosses it with every request.
    Episode { quiet: Micros },
}

impl Occasion {
    pub fn new(check: &Check, status: &BucketStatus, threshold: Threshold) -> Self {
        let BucketParams { algorithm, rate, size, window, .. } = check.params;
        let span = match algorithm {
            Algorithm::FixedWindow if window >= MIN_QUIET => {
                Span::Window { length: window, end: status.time + status.fresh_in }
            }
            Algorithm::Concurrency => Span::Episode { quiet: MIN_QUIET },
            _ => {
                let refill = window.saturating_mul(size.div_ceil(rate.max(1)).max(1));
                Span::Episode { quiet: refill.clamp(MIN_QUIET, MAX_WINDOW / 2) }
            }
        };
        Self { bucket: check.bucket, tag: check.tag, threshold, size: status.size, span }
    }

    /// The instant until which a node that raised this at `now` need not raise it again. An episode is raised
    /// again, which keeps its claim alive.
    pub(super) fn settled_until(&self, now: Micros) -> Micros {
        match self.span {
            Span::Window { end, .. } => end,
            Span::Episode { quiet } => now + quiet / 2,
        }
    }

    /// The same on every node for one window, so that a receiver can drop a repeat. Episodes have nothing that tells
    /// one from the next.
    pub(super) fn event_id(&self) -> Option<u128> {
        matches!(self.span, Span::Window { .. }).then(|| u128::from_be_bytes(self.digest()))
    }

    /// Asks the store for the claim. True if this call got it.
    pub(super) async fn claim(&self, store: &Store, deadline: Instant) -> Result<bool, StoreError> {
        let check = Check::new(BucketId(self.digest()), self.tag, self.claim_params());
        let route = store.route(&check);
        let transaction = Transaction { refused: false, ..Transaction::unattended(slice::from_ref(&check)) };
        let statuses = match store.apply(route, &transaction, deadline).await {
            Ok(statuses) => statuses,
            // The call may have taken the claim, and only its own reply can tell.
            Err(failure) => failure.late_reply.ok_or(failure.error)?.await.map_err(|late| late.error)?,
        };
        let is_won = statuses.iter().all(|status| status.fits);
        if !is_won && matches!(self.span, Span::Episode { .. }) {
            let renewal = [Check { effect: Effect::Always, ..check }];
            drop(store.apply(route, &Transaction::unattended(&renewal), deadline));
        }
        Ok(is_won)
    }

    fn claim_params(&self) -> BucketParams {
        match self.span {
            // The claim outlives the window, for a node that is slow to ask.
            Span::Window { length, end } => {
                let until = end + 2 * MIN_QUIET;
                let params = BucketParams::new(Algorithm::FixedWindow, 1, length);
                BucketParams { boundaries: Some([0, 0, until, until]), ..params }
            }
            // A log keeps only its newest entry under `Effect::Always`, so each renewal starts the time again.
            Span::Episode { quiet } => BucketParams::new(Algorithm::SlidingLog, 1, quiet + quiet / 2),
        }
    }

    /// Part of the stored format: nodes of different releases must name a claim alike.
    fn digest(&self) -> [u8; 16] {
        let threshold = match self.threshold {
            Threshold::Warning(share) => share,
            Threshold::Spent => u64::MAX,
            Threshold::CreditsSpent => u64::MAX - 1,
            Threshold::Overage => u64::MAX - 2,
        };
        let span = match self.span {
            Span::Window { end, .. } => [0, end],
            Span::Episode { quiet } => [1, quiet],
        };
        let mut hasher = blake3::Hasher::new_derive_key("weir event claim 1");
        hasher.update(&self.bucket.0);
        for number in [threshold, self.size].into_iter().chain(span) {
            hasher.update(&number.to_le_bytes());
        }
        let mut digest = [0; 16];
        hasher.finalize_xof().fill(&mut digest);
        digest
    }
}
