//! A dense table of fixed-size slots, which keeps a bucket under 64 bytes.
//!
//! A hash table is between half and seven eighths full, so it holds only the slots' positions. The
//! slots lie in chunks, because a vector that grows leaves its old memory behind.

use std::hash::BuildHasher;
use std::ops::Index;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::algorithm::{BucketParams, Micros, Packed};
use crate::store::BucketId;

const CHUNK: usize = 372;

/// Marks a slot that is kept across a crash.
const LASTING: u8 = 0x80;

/// Every number that is stored is below 2^56.
type SevenBytes = [u8; 7];

/// How much of a bucket's limit is used, in 64ths. It is at least 1, so that a long window that is barely
/// used still outlasts a much shorter one.
#[derive(Clone, Copy)]
pub struct UsedShare(pub u8);

impl UsedShare {
    const WHOLE: u64 = 64;
    pub const ALL: Self = Self(Self::WHOLE as u8);

    pub fn new(used: u64, params: &BucketParams) -> Self {
        // The time that a token or leaky bucket takes to refill already grows with what is used.
        let share = match params.algorithm.has_burst() {
            true => Self::WHOLE,
            false => used.saturating_mul(Self::WHOLE).div_ceil(params.size.max(1)),
        };
        Self(share.clamp(1, Self::WHOLE) as u8)
    }
}

/// The order of eviction, lowest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// The milliseconds until the bucket is fresh, times its `UsedShare`.
    pub distance: u64,
    /// Breaks ties, which are common because fixed windows end together.
    used: u64,
}

pub struct Slot {
    pub id: BucketId,
    /// When the bucket expires, in Unix milliseconds. Six bytes reach past the year 10,000.
    expires: [u8; 6],
    /// A `UsedShare`, and the bit `LASTING`.
    marks: u8,
    counter: [SevenBytes; 3],
}

// A chunk then fills the allocator's 16 KiB.
const _: () = assert!(size_of::<Slot>() * CHUNK <= 16 << 10 && size_of::<Slot>() * (CHUNK + 1) > 16 << 10);

impl Slot {
    pub fn new(id: BucketId, fresh_at: Micros, share: UsedShare, counter: Packed) -> Self {
        let narrow = |number: u64| {
            let [low @ .., _] = number.min((1 << 56) - 1).to_le_bytes();
            low
        };
        let [expires @ .., _] = narrow(fresh_at.div_ceil(1000).min((1 << 48) - 1));
        Self { id, expires, marks: share.0 & !LASTING, counter: counter.map(narrow) }
    }

    /// Says whether the slot is kept across a crash.
    pub fn lasting(self, is_lasting: bool) -> Self {
        Self { marks: self.marks | if is_lasting { LASTING } else { 0 }, ..self }
    }

    pub fn is_lasting(&self) -> bool {
        self.marks & LASTING != 0
    }

    pub fn share(&self) -> UsedShare {
        UsedShare(self.marks & !LASTING)
    }

    pub fn counter(&self) -> Packed {
        self.counter.map(widen)
    }

    /// The bucket's last millisecond. As in Redis, it is gone once the clock is past that.
    pub fn expires(&self) -> u64 {
        let [a, b, c, d, e, f] = self.expires;
        widen([a, b, c, d, e, f, 0])
    }

    pub fn rank(&self, now_ms: u64) -> Rank {
        let distance = self.expires().saturating_sub(now_ms) * u64::from(self.share().0);
        Rank { distance, used: widen(self.counter[1]) }
    }

    pub fn has_expired(&self, now: Micros) -> bool {
        now / 1000 > self.expires()
    }
}

fn widen([a, b, c, d, e, f, g]: SevenBytes) -> u64 {
    u64::from_le_bytes([a, b, c, d, e, f, g, 0])
}

#[derive(Default)]
pub struct Slots {
    /// The slots. Every chunk but the last is full, and none is empty.
    chunks: Vec<Vec<Slot>>,
    positions: HashTable<u32>,
    hasher: DefaultHashBuilder,
    /// Set when a lasting slot is put or removed.
    pub has_lasting_change: bool,
}

fn slot_at(chunks: &[Vec<Slot>], at: u32) -> &Slot {
    &chunks[at as usize / CHUNK][at as usize % CHUNK]
}

impl Index<usize> for Slots {
    type Output = Slot;

    fn index(&self, at: usize) -> &Slot {
        slot_at(&self.chunks, at as u32)
    }
}

impl Slots {
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn position(&self, id: &BucketId) -> Option<usize> {
        let found = self.positions.find(self.hasher.hash_one(id), |at| slot_at(&self.chunks, *at).id == *id);
        found.map(|at| *at as usize)
    }

    pub fn put(&mut self, slot: Slot) {
        self.has_lasting_change |= slot.is_lasting();
        if let Some(at) = self.position(&slot.id) {
            self.chunks[at / CHUNK][at % CHUNK] = slot;
            return;
        }
        let at = self.len();
        let rehash = |at: &u32| self.hasher.hash_one(slot_at(&self.chunks, *at).id);
        self.positions.insert_unique(self.hasher.hash_one(slot.id), at as u32, rehash);
        if at.is_multiple_of(CHUNK) {
            self.chunks.push(Vec::with_capacity(CHUNK));
        }
        self.chunks[at / CHUNK].push(slot);
    }

    /// Removes the slot at `at`, and moves the last slot into the gap.
    pub fn remove(&mut self, at: usize) -> Option<Slot> {
        let last_at = self.len().checked_sub(1).filter(|last_at| at <= *last_at)?;
        self.has_lasting_change |= self[at].is_lasting();
        let hash = self.hasher.hash_one(self[at].id);
        self.positions.find_entry(hash, |position| *position as usize == at).ok()?.remove();
        let last = self.chunks.last_mut()?.pop()?;
        self.chunks.pop_if(|chunk| chunk.is_empty());
        if at == last_at {
            return Some(last);
        }
        *self
            .positions
            .find_mut(self.hasher.hash_one(last.id), |position| *position as usize == last_at)? = at as u32;
        Some(std::mem::replace(&mut self.chunks[at / CHUNK][at % CHUNK], last))
    }

    pub fn release_spare_memory(&mut self) {
        if self.len() < self.positions.capacity() / 8 {
            self.positions.shrink_to_fit(|at| self.hasher.hash_one(slot_at(&self.chunks, *at).id));
        }
    }
}
