//! The embedded store's ledger and buckets as bytes.
//!
//! Format 2 is a line with the format, then any number of length-delimited [`Chunk`]s in Protocol Buffers, then the
//! BLAKE3 digest of all before it. Format 1 had pages of records in place of rows, and no origin.
//!
//! A snapshot is taken while requests go on, and holds a lock only to copy one chunk. So it is not of one instant, but
//! it has every bucket and row as it was at some moment after the snapshot began.

use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;

use prost::Message;

use super::MemoryStore;
use super::shard::SavedBucket;
use crate::algorithm::{Estimates, Micros, SECOND};
use crate::store::BucketId;
use crate::store::usage::{
    Carried, Cause, Loss, Part, Row, RowId, Series, Spent, Split, Wallet, WalletId, Window,
};

const HEADER: &str = "weir-counts 2\n";
const FORMER_HEADER: &str = "weir-counts 1\n";
/// How many buckets or rows are looked at under one lock.
const STEP: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("it does not begin with `{}`, so it is a newer Weir's or not Weir's", HEADER.trim_end())]
    UnknownHeader,
    #[error("it is damaged or cut short")]
    Damaged,
}

#[derive(Message)]
struct Chunk {
    #[prost(message, repeated, tag = "1")]
    buckets: Vec<SavedBucket>,
    #[prost(message, optional, tag = "2")]
    former_page: Option<FormerPage>,
    #[prost(message, repeated, tag = "3")]
    rows: Vec<SavedRow>,
    #[prost(message, optional, tag = "4")]
    origin: Option<Origin>,
    #[prost(message, repeated, tag = "5")]
    wallets: Vec<SavedWallet>,
}

#[derive(Message)]
struct SavedWallet {
    #[prost(bytes = "vec", tag = "1")]
    id: Vec<u8>,
    #[prost(string, tag = "2")]
    place: String,
    #[prost(sint64, tag = "3")]
    taken: i64,
    #[prost(sint64, tag = "4")]
    returned: i64,
}

#[derive(Message)]
struct Origin {
    #[prost(fixed32, tag = "1")]
    store: u32,
    /// When the snapshot began.
    #[prost(uint64, tag = "2")]
    time: Micros,
}

#[derive(Message)]
struct SavedRow {
    #[prost(fixed64, tag = "1")]
    series: u64,
    #[prost(string, tag = "2")]
    descriptor: String,
    /// The window's start, its end, and the end of the next.
    #[prost(uint64, repeated, tag = "3")]
    edges: Vec<u64>,
    #[prost(sint64, tag = "4")]
    used: i64,
    #[prost(uint64, repeated, tag = "5")]
    estimates: Vec<u64>,
    #[prost(string, tag = "6")]
    plan: String,
    #[prost(sint64, tag = "7")]
    credits: i64,
    #[prost(sint64, tag = "8")]
    overage: i64,
    #[prost(sint64, tag = "9")]
    forgiven: i64,
    #[prost(sint64, repeated, tag = "10")]
    earlier: Vec<i64>,
}

#[derive(Message)]
struct FormerPage {
    #[prost(fixed64, tag = "1")]
    series: u64,
    #[prost(string, tag = "2")]
    window: String,
    #[prost(bool, tag = "3")]
    has_gap: bool,
    #[prost(message, repeated, tag = "4")]
    records: Vec<FormerRecord>,
}

#[derive(Message)]
struct FormerRecord {
    #[prost(string, tag = "2")]
    descriptor: String,
    #[prost(int64, tag = "3")]
    used: i64,
}

impl MemoryStore {
    /// Whether a lasting bucket or a row has changed since the last call.
    pub(super) fn take_changed(&self) -> bool {
        let of_usage = self.usage.has_changed.swap(false, Relaxed);
        self.shards.iter().fold(of_usage, |has_changed, shard| shard.lock().take_changed() | has_changed)
    }

    /// Buckets that are not lasting are worth their time only `with_short`, in a node's last snapshot.
    pub(super) fn write_snapshot(
        &self,
        mut out: impl Write,
        with_short: bool,
        now: Micros,
    ) -> io::Result<()> {
        let mut digest = blake3::Hasher::new();
        let mut write = |bytes: &[u8]| {
            digest.update(bytes);
            out.write_all(bytes)
        };
        write(HEADER.as_bytes())?;
        let mut write = |chunk: Chunk| write(&chunk.encode_length_delimited_to_vec());
        write(Chunk { origin: Some(Origin { store: self.id(), time: now }), ..Chunk::default() })?;
        for shard in &self.shards {
            let mut end = usize::MAX;
            while end > 0 {
                let buckets;
                (buckets, end) = shard.lock().copy_before(end, STEP, with_short);
                if !buckets.is_empty() {
                    write(Chunk { buckets, ..Chunk::default() })?;
                }
            }
        }
        for page in 0..Part::PAGES {
            let mut rows = self.usage.copy(page, None, STEP);
            while let Some(&(last, _)) = rows.last() {
                let saved = rows.into_iter().map(|((series, ..), row)| SavedRow {
                    series: series.0,
                    descriptor: row.descriptor,
                    edges: vec![row.window.from, row.window.to, row.window.next_to],
                    used: row.used,
                    estimates: row.estimates.0.concat(),
                    plan: row.plan.into(),
                    credits: row.split.credits,
                    overage: row.split.overage,
                    forgiven: row.split.forgiven,
                    earlier: if row.split.earlier == [0; 3] { Vec::new() } else { row.split.earlier.into() },
                });
                write(Chunk { rows: saved.collect(), ..Chunk::default() })?;
                rows = self.usage.copy(page, Some(last), STEP);
            }
        }
        let wallets = self.usage.wallets.lock().clone();
        let saved = wallets.into_iter().map(|(Wallet { id, place }, Spent { taken, returned })| {
            SavedWallet { id: id.0.to_be_bytes().into(), place: place.to_string(), taken, returned }
        });
        write(Chunk { wallets: saved.collect(), ..Chunk::default() })?;
        out.write_all(digest.finalize().as_bytes())
    }

    /// Fills an empty store from a snapshot, leaving out the buckets that have expired by `now`. The result is the
    /// snapshot's time, or zero in format 1.
    pub(super) fn read_snapshot(&self, bytes: &[u8], now: Micros) -> Result<Micros, FormatError> {
        let is_known =
            |header: &str| bytes.starts_with(header.as_bytes()) || header.as_bytes().starts_with(bytes);
        if !is_known(HEADER) && !is_known(FORMER_HEADER) {
            return Err(FormatError::UnknownHeader);
        }
        let (body, digest) = bytes.split_last_chunk().ok_or(FormatError::Damaged)?;
        let chunks = body.get(HEADER.len()..).filter(|_| blake3::hash(body).as_bytes() == digest);
        let (mut chunks, mut taken_at) = (chunks.ok_or(FormatError::Damaged)?, 0);
        while !chunks.is_empty() {
            let chunk = Chunk::decode_length_delimited(&mut chunks).map_err(|_| FormatError::Damaged)?;
            if let Some(Origin { store, time }) = chunk.origin {
                self.id.store(store.max(1), Relaxed);
                taken_at = time;
            }
            self.restore(chunk, now).ok_or(FormatError::Damaged)?;
        }
        self.weight.store(self.shards.iter().map(|shard| shard.lock().weight()).sum(), Relaxed);
        self.make_room(now);
        Ok(taken_at)
    }

    fn restore(&self, Chunk { buckets, former_page, rows, wallets, .. }: Chunk, now: Micros) -> Option<()> {
        for bucket in buckets.iter().filter(|bucket| now < bucket.expires_at) {
            let id = BucketId(bucket.id[..].try_into().ok()?);
            self.shards[self.home(&id)].lock().restore(id, bucket)?;
        }
        for SavedRow {
            series,
            descriptor,
            edges,
            used,
            estimates,
            plan,
            credits,
            overage,
            forgiven,
            earlier,
        } in rows
        {
            let [from, to, next_to] = edges.try_into().ok().filter(|[from, to, _]: &[u64; 3]| from < to)?;
            let row = Row::new(RowId::new(&descriptor), descriptor, Window { from, to, next_to });
            let (estimates, split) = (
                Estimates(estimates.as_chunks().0.into()),
                Split { credits, overage, forgiven, earlier: earlier.try_into().unwrap_or_default() },
            );
            self.usage.restore(Series(series), Row { used, estimates, split, plan: plan.into(), ..row });
        }
        for SavedWallet { id, place, taken, returned } in wallets {
            let wallet =
                Wallet { id: WalletId(u128::from_be_bytes(id.try_into().ok()?)), place: place.parse().ok()? };
            self.usage.wallets.lock().insert(wallet, Spent { taken, returned });
        }
        let Some(FormerPage { series, window, has_gap, records }) = former_page else { return Some(()) };
        let (window, carried) = Carried::window(&window)?;
        for FormerRecord { descriptor, used } in records {
            self.usage.restore(
                Series(series),
                Row { used, ..Row::new(RowId::new(&descriptor), descriptor, window) },
            );
        }
        let (series, mut known) = (Series(series), self.usage.carried.lock());
        let carried = carried.and(known.get(&series).copied());
        known.insert(series, carried);
        if has_gap {
            let (from, to) = (window.from * SECOND, now.min(window.to * SECOND - 1));
            self.usage.losses.note(Loss { series, cause: Cause::TableFull, from, to });
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;
    use crate::algorithm::{Algorithm, BucketParams, FACTOR_ONE, PenaltyParams};
    use crate::store::tests::subject::transaction;
    use crate::store::usage::{Meter, Posting, RowRange, When};
    use crate::store::{Check, Tag};

    const HOUR: Micros = 3600 * SECOND;
    const NOW: Micros = 500_000 * HOUR;

    fn store() -> MemoryStore {
        MemoryStore::new(8000, Arc::default())
    }

    fn check(number: u32, params: BucketParams) -> Check {
        Check::new(BucketId(u128::from(number).to_le_bytes()), Tag::new(b"d", None), params)
    }

    fn used(store: &MemoryStore, check: Check, now: Micros) -> u64 {
        store.apply(&transaction(&[Check { cost: 0, ..check }]), now)[0].used
    }

    fn restored(bytes: &[u8], now: Micros) -> MemoryStore {
        let store = store();
        store.read_snapshot(bytes, now).unwrap();
        store
    }

    fn snapshot(store: &MemoryStore) -> Vec<u8> {
        let mut bytes = Vec::new();
        store.write_snapshot(&mut bytes, false, NOW).unwrap();
        bytes
    }

    #[test]
    fn long_buckets_of_every_rate_algorithm_come_back_and_drain_as_they_would_have() {
        let slow_refill =
            BucketParams { size: 10_000, ..BucketParams::new(Algorithm::TokenBucket, 1, SECOND) };
        let long = Algorithm::RATES.map(|algorithm| BucketParams::new(algorithm, 9000, HOUR));
        let kept = Vec::from_iter(
            (0..).zip(long.into_iter().chain([slow_refill])).map(|(number, params)| check(number, params)),
        );
        let dropped = [
            check(10, BucketParams::new(Algorithm::FixedWindow, 9000, HOUR - SECOND)),
            check(11, BucketParams::new(Algorithm::Concurrency, 9000, HOUR)),
        ];
        let old = store();
        for (now, check) in
            [NOW, NOW + SECOND].into_iter().flat_map(|now| kept.iter().map(move |check| (now, check)))
        {
            assert!(old.apply(&transaction(&[Check { cost: 2000, ..*check }]), now)[0].fits);
        }
        assert!(old.take_changed());
        old.apply(&transaction(&dropped), NOW);
        assert!(!old.take_changed());

        let new = restored(&snapshot(&old), NOW + SECOND);
        assert_eq!(dropped.map(|check| used(&new, check, NOW + SECOND)), [0; 2]);
        assert_eq!(new.weight(), kept.len() + 2);
        for now in [NOW + SECOND, NOW + HOUR / 4, NOW + HOUR, NOW + 3 * HOUR] {
            let levels = |store| Vec::from_iter(kept.iter().map(|check| used(store, *check, now)));
            assert_eq!(levels(&new), levels(&old));
            assert!(now > NOW + SECOND || levels(&new).iter().all(|used| *used > 3900));
        }
    }

    #[test]
    fn a_penalty_comes_back_whatever_its_limits_window() {
        let limit = check(0, BucketParams::new(Algorithm::FixedWindow, 1, SECOND));
        let params = PenaltyParams { first: 60 * SECOND, factor: FACTOR_ONE, max: HOUR, forget_after: HOUR };
        let guarded = [limit.guarded_by(params)];
        let is_free = |store: &MemoryStore, now| store.apply(&transaction(&guarded), now)[0].fits;
        let old = store();
        assert_eq!([is_free(&old, NOW), is_free(&old, NOW)], [true, false]);
        let new = restored(&snapshot(&old), NOW);
        assert_eq!([is_free(&new, NOW + 59 * SECOND), is_free(&new, NOW + 60 * SECOND)], [false, true]);
    }

    /// Removes buckets whenever a chunk is written, as the sweep and evictions do during a save.
    struct Interfering<'a>(&'a MemoryStore, std::ops::Range<u32>, Vec<u8>);

    impl Write for Interfering<'_> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let params = BucketParams::new(Algorithm::FixedWindow, 5, HOUR);
            self.1.by_ref().take(100).for_each(|number| self.0.forget(&check(2 * number, params).bucket));
            self.2.write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn removals_during_a_save_hide_no_other_bucket() {
        let (old, params) = (store(), BucketParams::new(Algorithm::FixedWindow, 5, HOUR));
        (0..4000).for_each(|number| drop(old.apply(&transaction(&[check(number, params)]), NOW)));
        let mut out = Interfering(&old, 0..2000, Vec::new());
        old.write_snapshot(&mut out, false, NOW).unwrap();
        assert!(old.weight() < 3000);
        let new = restored(&out.2, NOW);
        assert!((0..2000).all(|number| used(&new, check(2 * number + 1, params), NOW) == 1));
    }

    #[test]
    fn a_last_save_keeps_short_buckets_too() {
        let (old, short) = (store(), check(0, BucketParams::new(Algorithm::SlidingLog, 3, 300 * SECOND)));
        old.apply(&transaction(&[short]), NOW);
        let mut bytes = Vec::new();
        old.write_snapshot(&mut bytes, true, NOW).unwrap();
        assert_eq!(used(&restored(&bytes, NOW), short, NOW + SECOND), 1);
    }

    #[test]
    fn formats_1_and_2_are_read_whole_and_any_damage_is_found() {
        const FORMAT_1: &str = "d2Vpci1jb3VudHMgMQorCikKEAAAAAAAAAAAAAAAAAAAAAAQgMiw+f+imQMYJyIKgMiw+f+imQMDAFgSVgmebOc+4caWgxIr\
            MTgwMDAwMDAwMC0xODAwMDAzNjAwLTE4MDAwMDcyMDAtMTgwMDAwNzIwMCIeChAAAAAAAAAAAAAAAAAAAAAAEghvcmc9YWNtZRgD\
            oAdSUY/DRbu/60V+pC52oRHFqZX2Or1b4zL/nXamYio=";
        const FORMAT_2: &str = "d2Vpci1jb3VudHMgMgoQIg4N5FJ01RCAgOLE8qKZAysKKQoQAAAAAAAAAAAAAAAAAAAAABCAyLD5/6KZAxgnIgqAyLD5/6KZAwMAKBomCZ5s5z7hxpaDEghvcmc9YWNtZRoPgKSn2gaQwKfaBqDcp9oGIAaV5D9Wb+deOkL/Nv5piDYFKvuFySsuEYK81dPs5ggVZw==";
        let limit = Check { cost: 3, ..check(0, BucketParams::new(Algorithm::FixedWindow, 5, HOUR)) };
        let meter = Arc::new(Meter::new(
            Series::new("d", "hourly"),
            limit.tag,
            "org=acme".to_owned(),
            HOUR,
            Vec::new(),
        ));
        let posting = Posting {
            meter: meter.clone(),
            bucket: limit.bucket,
            when: When::Always,
            amount: 3,
            held: 0,
            timeout: 0,
            at: None,
        };
        let old = store();
        old.apply(&transaction(&[limit]), NOW);
        old.usage.post(&posting, NOW);

        let stored = [FORMAT_1, FORMAT_2].map(|text| BASE64_STANDARD.decode(text).unwrap());
        for bytes in stored.into_iter().chain([snapshot(&old)]) {
            let new = restored(&bytes, NOW);
            let rows =
                new.usage.read(meter.part, RowRange { first: 0, end: u64::MAX, count: 9, id: None }).rows;
            let rows = Vec::from_iter(rows.iter().map(|row| (&*row.descriptor, row.used, row.window)));
            assert_eq!((rows, used(&new, limit, NOW)), (vec![("org=acme", 3, meter.window_at(NOW))], 3));
            for at in 0..bytes.len() {
                let mut flipped = bytes.clone();
                flipped[at] ^= 1;
                assert!(
                    store().read_snapshot(&flipped, NOW).is_err()
                        && store().read_snapshot(&bytes[..at], NOW).is_err()
                );
            }
        }
    }
}
