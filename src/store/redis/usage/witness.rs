//! Finds out when Redis has lost usage, whether it was emptied, restored, failed over or made to evict.
//!
//! Each part has a *book*, which counts all writes to it and those of each node. Every call on a part returns the
//! book, and this node remembers the highest counts. A call that finds less than was known before it was sent has found
//! a loss. The node's own count shows one even after other nodes have made up the total.

use std::sync::Arc;

use bytes::Buf;
use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::algorithm::{Micros, SECOND};
use crate::store::usage::{Cause, Loss, Losses, Part};

/// The length of a book in a reply: u8 0 if the part was not opened, 1 if it was read and 2 if it was written, u8 1 if
/// its keys do not agree, and as doubles the number of all writes, the time of the last, and the same for this node.
pub const BOOK_BYTES: usize = 34;
/// Redis keeps the count of a silent node for twice this long.
const OWN_COUNT_LIFETIME: Micros = 15 * 86_400 * SECOND;
/// A thousand metered limits with the default `shard_count` have a quarter as many parts.
const MAX_PARTS: usize = 1 << 20;

#[derive(Clone, Copy, Default)]
struct Book {
    writes: u64,
    own_writes: u64,
    own_written_at: Micros,
}

/// What this node knows of one part.
#[derive(Clone, Copy, Default)]
pub struct Known {
    book: Book,
    /// When it last saw the book, on Redis's clock.
    seen_at: Micros,
    /// How many losses it has found. A call that was sent before the last one has nothing to add.
    losses: u32,
}

pub struct Witness {
    pub(super) node: [u8; 4],
    parts: Mutex<HashMap<Part, Known>>,
    pub(super) losses: Arc<Losses>,
}

impl Witness {
    pub fn new(node: u32, losses: Arc<Losses>) -> Self {
        Self { node: node.to_le_bytes(), parts: Mutex::default(), losses }
    }

    /// Takes note that the part has had a book, which some node has seen.
    pub fn expect_book(&self, part: Part) {
        let book = Book { writes: 1, ..Book::default() };
        self.parts.lock().entry(part).or_insert(Known { book, ..Known::default() });
    }

    /// The parts that this node has written to.
    pub fn written_parts(&self) -> Vec<Part> {
        self.parts
            .lock()
            .iter()
            .filter(|(_, known)| known.book.own_writes > 0)
            .map(|(part, _)| *part)
            .collect()
    }

    /// What a call on these parts must find, as of now.
    pub(super) fn known(&self, parts: impl Iterator<Item = Part>) -> Vec<(Part, Known)> {
        let known = self.parts.lock();
        parts.map(|part| (part, known.get(&part).copied().unwrap_or_default())).collect()
    }

    /// Compares the books of a reply with what was `known` when the call was sent.
    pub(super) fn observe(&self, known: &[(Part, Known)], books: &[u8], now: Micros) {
        let mut parts = self.parts.lock();
        for (&(part, before), [access, is_broken, numbers @ ..]) in
            known.iter().zip(books.as_chunks::<BOOK_BYTES>().0)
        {
            if *access == 0 || (parts.len() >= MAX_PARTS && !parts.contains_key(&part)) {
                continue;
            }
            let latest = parts.entry(part).or_default();
            if latest.losses != before.losses {
                continue;
            }
            let mut numbers = &numbers[..];
            let [writes, written_at, own_writes, own_written_at] =
                [(); 4].map(|()| (numbers.get_f64_le() as u64).min(1 << 53));
            let is_own_kept = now < before.book.own_written_at + OWN_COUNT_LIFETIME;
            if *is_broken > 0
                || writes < before.book.writes
                || (is_own_kept && own_writes < before.book.own_writes)
            {
                // What is left is a beginning of the history, so all is there up to any write from before the loss.
                let survivors = [written_at, own_written_at]
                    .into_iter()
                    .filter(|at| *is_broken == 0 && *at <= before.seen_at);
                let from = survivors.max().unwrap_or(0);
                self.losses.note(Loss { series: part.series, cause: Cause::StoreLostData, from, to: now });
                *latest = Known { losses: latest.losses.wrapping_add(1), ..Known::default() };
            } else if !is_own_kept && *access == 2 && latest.book.own_written_at == before.book.own_written_at
            {
                latest.book.own_writes = 0;
            }
            let (book, written) = (&mut latest.book, u64::from(*access == 2));
            book.writes = book.writes.max(writes + written);
            book.own_writes = book.own_writes.max(own_writes + written);
            book.own_written_at = book.own_written_at.max(if written > 0 { now } else { own_written_at });
            latest.seen_at = latest.seen_at.max(now);
        }
    }
}
