//! Each client's recent activity, so that any node can say why it was refused.
//!
//! A call counts for each of its *subjects*: its descriptors, their beginnings, and its client. So a team whose
//! organisation's budget refused a call finds that cause in its own record. The nodes add to one record for each
//! subject, in the way that they add to a cell of the history.

mod record;

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use parking_lot::Mutex;
use prost::Message;

pub use self::record::Activity;
use self::record::{Refusals, Seen};
use super::counts::Counts;
use super::history::{ATTEMPTS, DAY, HOUR};
use crate::algorithm::SECOND;
use crate::limiter::{SeenDescriptor, Sighting, Verdict};
use crate::shared_state::{SharedState, Table, Write};
use crate::store::StoreError;

/// Past this many subjects, the table drops those that would expire first.
const MAX_SUBJECTS: usize = 10_000;
const MAX_PENDING: usize = 4096;
/// A node stores at most this many records a second, which bounds the work that it gives Redis.
const RECORDS_IN_FLUSH: usize = 80;
const RECORDS_IN_WRITE: usize = 20;
/// When more is pending than a flush takes, each step down in `Pending::rank` waits this many seconds longer.
const DELAY_OF_RANK: u64 = 10;
const MAX_SUBJECTS_IN_CALL: usize = 16;

/// The domain and the descriptor of every subject that has a record.
pub type Subjects = Arc<[(String, String)]>;

pub struct Activities {
    table: Table,
    /// What this node has yet to add to the stored records, by their keys.
    pending: Mutex<HashMap<String, Pending>>,
}

struct Pending {
    activity: Activity,
    since: u64,
    has_client: bool,
}

impl Pending {
    /// Zero is the most important: a client that was refused.
    fn rank(&self) -> u64 {
        u64::from(!self.has_client) + u64::from(self.activity.refusals.is_empty())
    }

    /// Subjects that name no client expire sooner, so a flood from many addresses evicts only its own kind.
    fn lifetime(&self) -> u64 {
        if self.has_client { DAY } else { HOUR }
    }
}

impl Activities {
    pub fn new(state: &SharedState) -> Self {
        Self { table: state.table("activity", MAX_SUBJECTS), pending: Mutex::default() }
    }

    /// Takes in the calls of one second.
    pub fn add(&self, second: u64, sightings: &[Sighting]) {
        let mut pending = self.pending.lock();
        for sighting in sightings {
            for (subject, new) in activities_of(sighting, second) {
                add_pending(&mut pending, key_of(&sighting.domain, &subject), new, second);
            }
        }
        if pending.len() > MAX_PENDING {
            let mut all = Vec::from_iter(pending.drain());
            all.select_nth_unstable_by_key(MAX_PENDING, |(_, it)| (it.rank(), it.since));
            pending.extend(all.into_iter().take(MAX_PENDING));
        }
    }

    /// Stores the records that are most due at `now`, in seconds.
    pub async fn flush(&self, now: u64) -> Result<(), StoreError> {
        let due: Vec<_> = {
            let pending = self.pending.lock();
            let mut due =
                Vec::from_iter(pending.iter().map(|(key, it)| (it.since + DELAY_OF_RANK * it.rank(), key)));
            due.sort_unstable_by_key(|(due_at, _)| *due_at);
            due.into_iter().take(RECORDS_IN_FLUSH).map(|(_, key)| key.clone()).collect()
        };
        for keys in due.chunks(RECORDS_IN_WRITE) {
            self.store(keys, now).await?;
        }
        Ok(())
    }

    async fn store(&self, keys: &[String], now: u64) -> Result<(), StoreError> {
        for _ in 0..ATTEMPTS {
            let stored = keys.iter().zip(self.table.get(keys).await?);
            let taken: Vec<_> = stored
                .filter_map(|(key, stored)| Some((key, stored, self.pending.lock().remove(key)?)))
                .collect();
            let writes = taken.iter().map(|(key, stored, own)| {
                let mut sum = Activity::decode(&stored[..]).unwrap_or_default();
                sum.add(own.activity.clone(), now);
                Write::set(*key, sum.encode_to_vec(), own.lifetime() * SECOND).replacing(stored.clone())
            });
            let outcome = self.table.write(writes.collect()).await;
            if Table::wrote_nothing(&outcome) {
                let mut pending = self.pending.lock();
                taken.into_iter().for_each(|(key, _, own)| add_pending(&mut pending, key.clone(), own, now));
            }
            if outcome? {
                break;
            }
        }
        Ok(())
    }

    /// `descriptor` has masks in place of credentials.
    pub async fn of(&self, domain: &str, descriptor: &str) -> Result<Activity, StoreError> {
        Ok(Activity::decode(self.table.get_one(&key_of(domain, descriptor)).await?).unwrap_or_default())
    }

    pub async fn subjects(&self) -> Result<Subjects, StoreError> {
        let parts =
            |key: &String| key.rsplit_once('\n').map(|(domain, it)| (domain.to_owned(), it.to_owned()));
        Ok(self.table.keys().await?.iter().filter_map(parts).collect())
    }
}

/// A descriptor's text has no line break.
fn key_of(domain: &str, descriptor: &str) -> String {
    [domain, "\n", descriptor].concat()
}

fn add_pending(pending: &mut HashMap<String, Pending>, key: String, new: Pending, now: u64) {
    match pending.entry(key) {
        Entry::Vacant(place) => drop(place.insert(new)),
        Entry::Occupied(sum) => {
            let sum = sum.into_mut();
            sum.has_client |= new.has_client;
            sum.activity.add(new.activity, now);
        }
    }
}

/// What a sighting adds to the record of each of its subjects.
fn activities_of(sighting: &Sighting, second: u64) -> BTreeMap<String, Pending> {
    let mut calls = [0; 4];
    calls[sighting.verdict as usize] = sighting.calls;
    let mut common = Activity::of_calls(second, Counts::from_array(calls), sighting.is_estimate);
    common.refusals.extend(sighting.cause.clone().map(|cause| Refusals {
        cause,
        is_shadow: sighting.verdict == Verdict::ShadowRefused,
        count: sighting.calls,
        first_at: second,
        last_at: second,
    }));

    let mut subjects = BTreeMap::new();
    for SeenDescriptor { entries, client, plan } in &sighting.descriptors {
        let whole = entries.join(",");
        let beginnings = (1..=entries.len())
            .rev()
            .map(|length| (entries[..length].join(","), client.is_some_and(|it| it < length)));
        let of_client = client.filter(|place| *place > 0).map(|place| (entries[place].clone(), true));
        for (subject, has_client) in of_client.into_iter().chain(beginnings) {
            let is_whole = subject == whole;
            if !is_whole && subjects.len() >= MAX_SUBJECTS_IN_CALL {
                continue;
            }
            let new = || Pending { activity: common.clone(), since: second, has_client };
            let activity = &mut subjects.entry(subject).or_insert_with(new).activity;
            activity.nested.extend((!is_whole).then(|| Seen { name: whole.clone(), at: second }));
            // A beginning without the client is shared by clients on every plan.
            if is_whole || has_client {
                activity.plan = plan.clone().map(|name| Seen { name, at: second });
            }
        }
    }
    subjects
}
