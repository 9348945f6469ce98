//! The limiter's settings and their defaults. `docs/settings.md` names the variable of each.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct LimiterSettings {
    /// Every request is counted as usual, and admitted whatever its limits say.
    pub shadow_mode: bool,
    pub near_limit_ratio: f32,
    pub key_prefix: String,
    /// Long fixed windows also count what envoyproxy/ratelimit holds for them. `None` leaves that to a search for
    /// such counters.
    pub adopt_counters: Option<bool>,
    pub refusal_cache_bytes: usize,
    /// The number of nodes, in place of the count that the fleet keeps.
    pub nodes: Option<u32>,
    pub memory_buckets: usize,
    /// The part of a call's timeout that the store may use.
    pub store_share: f64,
    /// The longest wait for the store, whatever the call's timeout.
    pub store_timeout: Duration,
    /// How many checks may wait for each primary on each thread.
    pub store_queue: usize,
    /// The least time between two writes to one primary.
    pub batch_wait: Duration,
    /// The longest that the key of a window may outlive it in Redis.
    pub expiry_jitter: Duration,
    /// Whether an answer waits for its turn in a leaky bucket. A simulation only reads the delay.
    pub hold_answers: bool,
    pub max_held_calls: usize,
    pub max_hold: Duration,
    /// How long a lease goes unused before its tokens return to the store.
    pub lease_idle: Duration,
    /// How long the usage of a metered window is kept after its end.
    pub usage_retention: Duration,
    /// The most lines of usage that wait for the store.
    pub journal_lines: usize,
}

impl Default for LimiterSettings {
    fn default() -> Self {
        Self {
            shadow_mode: false,
            near_limit_ratio: 0.8,
            key_prefix: String::new(),
            adopt_counters: None,
            refusal_cache_bytes: 0,
            nodes: None,
            memory_buckets: 2_000_000,
            store_share: 0.75,
            store_timeout: Duration::from_secs(2),
            store_queue: 30_000,
            batch_wait: Duration::ZERO,
            expiry_jitter: Duration::from_secs(300),
            hold_answers: true,
            max_held_calls: 10_000,
            max_hold: Duration::from_secs(60),
            lease_idle: Duration::from_millis(500),
            usage_retention: Duration::from_secs(90 * 86_400),
            journal_lines: 250_000,
        }
    }
}
