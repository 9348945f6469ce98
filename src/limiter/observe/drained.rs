//! The descriptors whose token or leaky buckets were more than half empty in a sampled call.
//!
//! Such a bucket's key lasts until the rate of its last change has refilled it. If the rules lower that rate, the key
//! must last longer, and a key's digest does not say whose it is.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::algorithm::{Micros, SECOND};
use crate::limiter::applied::AppliedLimit;
use crate::rules::Entry;
use crate::shared_state::Target;

const MAX_DESCRIPTORS: usize = 4096;

type Descriptor = (Arc<str>, Vec<Entry>);

#[derive(Default)]
pub struct Drained(Mutex<Notes>);

#[derive(Default)]
struct Notes {
    /// When each descriptor's buckets are full again, on the node's clock.
    full_at: HashMap<Descriptor, Micros>,
    swept_at: Micros,
}

impl Drained {
    pub(super) fn note(&self, domain: &Arc<str>, entries: &[Entry], limits: &[AppliedLimit], now: Micros) {
        let statuses = limits.iter().filter(|it| it.limit.params.algorithm.has_burst());
        let statuses = statuses.filter_map(|it| it.outcome.status()).filter(|it| it.used > it.size / 2);
        let Some(full_in) = statuses.map(|status| status.fresh_in).max() else { return };
        let Notes { full_at, swept_at } = &mut *self.0.lock();
        if now.abs_diff(*swept_at) > SECOND {
            full_at.retain(|_, at| *at > now);
            *swept_at = now;
        }
        let bytes: usize = entries.iter().map(|entry| entry.key.len() + entry.value.len()).sum();
        if full_at.len() < MAX_DESCRIPTORS && bytes <= Target::MAX_BYTES {
            // A copy, since a slice would keep the request's whole buffer.
            let copy = |Entry { key, value }: &Entry| Entry {
                key: Bytes::copy_from_slice(key),
                value: Bytes::copy_from_slice(value),
            };
            full_at.insert((Arc::clone(domain), entries.iter().map(copy).collect()), now + full_in);
        }
    }

    pub fn descriptors(&self) -> Vec<Descriptor> {
        self.0.lock().full_at.keys().cloned().collect()
    }
}
