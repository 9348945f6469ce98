//! The penalties that this node has met, so that an operator can see who is locked out.
//!
//! A penalty's key is a digest, and the store cannot say whose it is. So each node notes the descriptors of those
//! that its requests meet, and `fleet` shares the notes. They are only hints: `Limiter::breach_of` asks the store.

use std::collections::{BTreeMap, VecDeque};

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::algorithm::{Algorithm, BucketParams, FACTOR_ONE, Micros, PenaltyParams, SECOND};
use crate::store::{BucketId, Check, Estimate, Guard, Tag};

/// The most penalties that are listed. Past that, those that end first are left out of the list, and still hold.
pub const MAX_LISTED_PENALTIES: usize = 10_000;
/// Reading a penalty or removing it starts none, so any parameters do.
const ANY_PARAMS: PenaltyParams = PenaltyParams { first: 0, factor: FACTOR_ONE, max: 0, forget_after: 0 };

/// Where a penalty and the bucket that it guards are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PenaltyId {
    bucket: BucketId,
    tag: Tag,
    pub is_shadow: bool,
    /// The limit's keys go to the second Redis of `REDIS_PERSECOND`, if there is one.
    is_per_second: bool,
}

impl PenaltyId {
    pub(super) fn new(check: &Check, guard: &Guard) -> Self {
        Self {
            bucket: check.bucket,
            tag: check.tag,
            is_shadow: guard.is_shadow,
            is_per_second: check.is_per_second(),
        }
    }

    /// The id as text that is safe in a URL. It begins with its flags, so never with a dash.
    pub fn write(&self) -> String {
        let flags =
            u8::from(self.tag.shared) | u8::from(self.is_shadow) << 1 | u8::from(self.is_per_second) << 2;
        BASE64.encode([&[flags][..], &self.tag.code, &self.bucket.0].concat())
    }

    pub fn parse(text: &str) -> Option<Self> {
        let [flags, a, b, c, bucket @ ..]: [u8; 20] = BASE64.decode(text).ok()?.try_into().ok()?;
        let tag = Tag { shared: flags & 1 > 0, code: [a, b, c] };
        Some(Self { bucket: BucketId(bucket), tag, is_shadow: flags & 2 > 0, is_per_second: flags & 4 > 0 })
    }

    /// A check that has the key, the route and the guard of the guarded bucket, though not its algorithm.
    pub(super) fn guarded(&self) -> Check {
        let window = if self.is_per_second { SECOND } else { 2 * SECOND };
        let guard = Some(Guard { may_start: false, ..Guard::new(self.bucket, ANY_PARAMS, self.is_shadow) });
        Check {
            guard,
            // Lifting a penalty makes the bucket fresh, with its estimates.
            estimate: Some(Estimate::Hold { timeout: 0 }),
            ..Check::new(self.bucket, self.tag, BucketParams::new(Algorithm::FixedWindow, 0, window))
        }
    }
}

/// Whose a penalty is. As JSON it is a member of the fleet's list, in format 1.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PenaltyNote {
    /// A [`PenaltyId`].
    pub id: String,
    pub domain: String,
    pub descriptor: String,
    /// The descriptor has digests in place of its values.
    pub is_hidden: bool,
    pub limit: Option<String>,
    /// When the penalty ends, on the clock of the store that holds it.
    pub until: Micros,
}

#[derive(Default)]
pub struct PenaltyNotes(Mutex<Notes>);

#[derive(Default)]
struct Notes {
    by_end: BTreeMap<(Micros, [u8; 16]), PenaltyNote>,
    unshared: VecDeque<PenaltyNote>,
}

impl PenaltyNotes {
    /// Notes the running penalty of a bucket, unless it is noted already.
    pub(super) fn add(&self, bucket: BucketId, until: Micros, note: impl FnOnce() -> PenaltyNote) {
        let key = (until, bucket.0);
        let mut notes = self.0.lock();
        let Some(note) = (!notes.by_end.contains_key(&key)).then(note) else { return };
        if notes.unshared.len() == MAX_LISTED_PENALTIES {
            notes.unshared.pop_front();
        }
        notes.unshared.push_back(note.clone());
        notes.by_end.insert(key, note);
        if notes.by_end.len() > MAX_LISTED_PENALTIES {
            notes.by_end.pop_first();
        }
    }

    /// The notes of the penalties that end after `now`.
    pub fn running(&self, now: Micros) -> Vec<PenaltyNote> {
        self.0.lock().by_end.range((now + 1, [0; 16])..).map(|(_, note)| note.clone()).collect()
    }

    /// Takes up to `count` of the notes that the fleet has not been told of.
    pub fn take_unshared(&self, count: usize) -> Vec<PenaltyNote> {
        let unshared = &mut self.0.lock().unshared;
        unshared.drain(..count.min(unshared.len())).collect()
    }
}
