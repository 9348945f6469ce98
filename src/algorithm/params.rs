//! Which algorithm a bucket follows, and with what numbers.

use std::fmt;

use super::units::Micros;

/// A limit's algorithm. The discriminants are part of the stored format: they go into bucket ids and to the script.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Algorithm {
    #[default]
    FixedWindow = 1,
    SlidingWindow = 2,
    TokenBucket = 3,
    LeakyBucket = 4,
    SlidingLog = 5,
    Concurrency = 6,
}

impl Algorithm {
    /// The algorithms that limit a rate, which is all but `Concurrency`.
    pub const RATES: [Self; 5] =
        [Self::FixedWindow, Self::SlidingLog, Self::SlidingWindow, Self::TokenBucket, Self::LeakyBucket];

    pub const fn name(self) -> &'static str {
        match self {
            Self::FixedWindow => "fixed_window",
            Self::SlidingLog => "sliding_log",
            Self::SlidingWindow => "sliding_window",
            Self::TokenBucket => "token_bucket",
            Self::LeakyBucket => "leaky_bucket",
            Self::Concurrency => "concurrency",
        }
    }

    pub const fn has_burst(self) -> bool {
        matches!(self, Self::TokenBucket | Self::LeakyBucket)
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The edges of the previous, current and next calendar window by this node's clock, in order. The
/// store's clock chooses among them.
pub type Boundaries = [Micros; 4];

/// The algorithm and the numbers of one bucket. Amounts are at most `MAX_AMOUNT`, and the window is between a
/// millisecond and `MAX_WINDOW`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BucketParams {
    pub algorithm: Algorithm,
    /// Units allowed in one window: `requests_per_unit` or `max_in_flight`.
    pub rate: u64,
    /// Units that a fresh bucket has room for: `burst` where there is one, else the rate.
    pub size: u64,
    /// For `Concurrency`, the hold timeout. For a calendar window, its nominal length.
    pub window: Micros,
    pub boundaries: Option<Boundaries>,
    /// A token or leaky bucket keeps at most this much of what it used under a larger limit. Zero keeps all.
    pub max_used: u64,
}

impl BucketParams {
    /// A bucket that is charged whatever the verdict owes at most this many times its size.
    pub const MAX_DEBT: u64 = 10;

    pub const fn new(algorithm: Algorithm, rate: u64, window: Micros) -> Self {
        Self { algorithm, rate, size: rate, window, boundaries: None, max_used: 0 }
    }

    /// The part of `cost` that is stored on top of `used`.
    pub fn within_debt_cap(&self, used: u64, cost: u64) -> u64 {
        cost.min((self.size * (Self::MAX_DEBT + 1)).saturating_sub(used))
    }

    /// One node's share of this limit. It has room for at least one request, unless the limit's size is zero.
    pub fn share(self, nodes: u64) -> Self {
        let nodes = nodes.max(1);
        let size = (self.size / nodes).max(1).min(self.size);
        if self.algorithm.has_burst() {
            // A longer window divides the rate without rounding it.
            Self { size, window: self.window.saturating_mul(nodes.min(self.rate).max(1)), ..self }
        } else {
            Self { size, rate: size, ..self }
        }
    }
}
