//! How requests are decided, and the bounds on the work that waits.

use std::time::Duration;

use super::Reader;
use crate::algorithm::MAX_WINDOW;
use crate::limiter::LimiterSettings;

pub fn read(reader: &mut Reader) -> LimiterSettings {
    let default = LimiterSettings::default();
    let key_prefix = reader.text_or("CACHE_KEY_PREFIX", "");
    if key_prefix.find('{').is_some_and(|open| key_prefix[open..].starts_with("{}")) {
        reader.refuse(
            "CACHE_KEY_PREFIX",
            "an empty {} would turn off the hash tags that keep a request's keys together",
        );
    }
    let usage_retention = reader.duration("WEIR_USAGE_RETENTION", default.usage_retention);
    if !(Duration::from_secs(1)..=Duration::from_micros(MAX_WINDOW)).contains(&usage_retention) {
        reader.refuse("WEIR_USAGE_RETENTION", "must be from 1s to 3650d");
    }
    LimiterSettings {
        shadow_mode: reader.flag("SHADOW_MODE", default.shadow_mode),
        near_limit_ratio: reader.number("NEAR_LIMIT_RATIO", 0.0..=1.0).unwrap_or(default.near_limit_ratio),
        key_prefix,
        adopt_counters: reader.optional_flag("WEIR_ADOPT_COUNTERS"),
        refusal_cache_bytes: reader.number("LOCAL_CACHE_SIZE_IN_BYTES", 0..=usize::MAX).unwrap_or(0),
        nodes: reader.number("WEIR_NODES", 1..=10_000),
        memory_buckets: reader
            .number("WEIR_MEMORY_BUCKETS", 1..=1_000_000_000)
            .unwrap_or(default.memory_buckets),
        store_share: reader.number("WEIR_STORE_DEADLINE_SHARE", 0.05..=0.95).unwrap_or(default.store_share),
        store_timeout: reader.duration_above_zero("WEIR_STORE_TIMEOUT", default.store_timeout),
        store_queue: reader.number("WEIR_STORE_QUEUE", 1..=10_000_000).unwrap_or(default.store_queue),
        batch_wait: reader.duration("WEIR_BATCH_WAIT", default.batch_wait),
        // envoyproxy/ratelimit takes a negative number for none.
        expiry_jitter: reader
            .number("EXPIRATION_JITTER_MAX_SECONDS", i64::MIN..=i64::MAX)
            .map_or(default.expiry_jitter, |seconds| Duration::from_secs(seconds.max(0).unsigned_abs())),
        hold_answers: true,
        max_held_calls: reader
            .number("WEIR_MAX_HELD_CALLS", 0..=10_000_000)
            .unwrap_or(default.max_held_calls),
        max_hold: reader.duration("WEIR_MAX_HOLD", default.max_hold),
        lease_idle: reader.duration("WEIR_LEASE_IDLE", default.lease_idle),
        usage_retention,
        journal_lines: reader.number("WEIR_JOURNAL_LINES", 0..=100_000_000).unwrap_or(default.journal_lines),
    }
}
