//! What `weir tail` shows: the calls that all nodes have sampled for a filter that is watched through this one.
//!
//! A watcher asks again and again, and its filter lapses when it stops. The node lists its filters in its record.
//! Every node that finds a filter there samples for it, and stores each second's samples for a few seconds.

use std::collections::{BTreeMap, HashMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::algorithm::{Micros, SECOND};
use crate::limiter::{Sample, TapFilter};

/// At most this many different filters are watched through one node.
pub const MAX_FILTERS: usize = 4;
const LIFETIME: Micros = 5 * SECOND;
/// At most this many batches of a filter wait for its watchers.
const MAX_BATCHES: usize = 200;

/// One node's sample of one second.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    pub node_id: String,
    pub node: String,
    pub taken_at: Micros,
    pub sample: Sample,
}

#[derive(Debug, thiserror::Error)]
#[error("{MAX_FILTERS} other filters are being watched through this node; try again when one has ended")]
pub struct TooManyWatches;

/// The batches that a watcher has not had yet, and the cursor with which to ask for later ones.
pub struct TailPage {
    pub batches: Vec<Batch>,
    pub next: u64,
}

#[derive(Default)]
pub struct Watches(BTreeMap<TapFilter, Watch>);

struct Watch {
    asked_at: Micros,
    /// Each batch with its number, which is the time of its arrival or else one more than the last.
    batches: VecDeque<(u64, Batch)>,
    last_number: u64,
    /// When each node took the latest batch that has come from it.
    latest: HashMap<String, Micros>,
}

impl Watches {
    /// Starts or prolongs the watch of a filter. With no cursor, the page is empty and starts from now.
    pub fn ask(
        &mut self,
        filter: TapFilter,
        after: Option<u64>,
        now: Micros,
    ) -> Result<TailPage, TooManyWatches> {
        if self.filters(now).len() >= MAX_FILTERS && !self.0.contains_key(&filter) {
            return Err(TooManyWatches);
        }
        let new =
            || Watch { asked_at: now, batches: VecDeque::new(), last_number: now, latest: HashMap::new() };
        let watch = self.0.entry(filter).or_insert_with(new);
        watch.asked_at = now;
        let unseen = watch.batches.iter().filter(|(number, _)| after.is_some_and(|after| *number > after));
        Ok(TailPage { batches: unseen.map(|(_, batch)| batch.clone()).collect(), next: watch.last_number })
    }

    /// The filters that someone has asked for lately.
    pub fn filters(&mut self, now: Micros) -> Vec<TapFilter> {
        self.0.retain(|_, watch| now.saturating_sub(watch.asked_at) < LIFETIME);
        self.0.keys().cloned().collect()
    }

    /// Keeps a batch if its filter is watched here and it is new.
    pub fn deliver(&mut self, batch: &Batch, now: Micros) {
        let Some(watch) = self.0.get_mut(&batch.sample.filter) else { return };
        watch.latest.retain(|_, taken_at| now.saturating_sub(*taken_at) < LIFETIME);
        let is_new = watch.latest.get(&batch.node_id).is_none_or(|latest| batch.taken_at > *latest);
        if is_new && now.saturating_sub(batch.taken_at) < LIFETIME {
            watch.latest.insert(batch.node_id.clone(), batch.taken_at);
            watch.last_number = now.max(watch.last_number + 1);
            watch.batches.push_back((watch.last_number, batch.clone()));
            if watch.batches.len() > MAX_BATCHES {
                watch.batches.pop_front();
            }
        }
    }
}
