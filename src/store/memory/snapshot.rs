//! The embedded store's usage and lasting buckets as bytes.
//!
//! Format 1 is a line with the format, then any number of length-delimited [`Chunk`]s in Protocol Buffers, then the
//! BLAKE3 digest of all before it.
//!
//! A snapshot is taken while requests go on, and holds a lock only to copy one chunk. So it is not of one instant, but it
//! has every bucket and record as it was at some moment after the snapshot began.

use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;

use prost::Message;

use super::MemoryStore;
use super::shard::SavedBucket;
use super::usage::{ListId, Record, UsageTable};
use crate::algorithm::{Micros, SECOND};
use crate::store::BucketId;
use crate::store::usage::{Series, Window};

const HEADER: &str = "weir-counts 1\n";
/// How many buckets are looked at under one lock.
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
    page: Option<SavedPage>,
}

/// Some of the records of one list.
#[derive(Message)]
struct SavedPage {
    #[prost(fixed64, tag = "1")]
    series: u64,
    #[prost(string, tag = "2")]
    window: String,
    #[prost(bool, tag = "3")]
    has_gap: bool,
    #[prost(message, repeated, tag = "4")]
    records: Vec<SavedRecord>,
}

#[derive(Message)]
struct SavedRecord {
    #[prost(bytes = "vec", tag = "1")]
    bucket: Vec<u8>,
    #[prost(string, tag = "2")]
    descriptor: String,
    #[prost(uint64, tag = "3")]
    used: u64,
}

impl MemoryStore {
    /// Whether anything that a snapshot has has changed since the last call.
    pub(super) fn take_changed(&self) -> bool {
        let of_usage = self.usage.has_changed.swap(false, Relaxed);
        self.shards.iter().fold(of_usage, |has_changed, shard| shard.lock().take_changed() | has_changed)
    }

    pub(super) fn write_snapshot(&self, mut out: impl Write) -> io::Result<()> {
        let mut digest = blake3::Hasher::new();
        let mut write = |bytes: &[u8]| {
            digest.update(bytes);
            out.write_all(bytes)
        };
        write(HEADER.as_bytes())?;
        // Buckets come before usage, so that a restored record is never behind its bucket.
        for shard in &self.shards {
            let mut end = usize::MAX;
            while end > 0 {
                let buckets;
                (buckets, end) = shard.lock().lasting_before(end, STEP);
                if !buckets.is_empty() {
                    write(&Chunk { buckets, page: None }.encode_length_delimited_to_vec())?;
                }
            }
        }
        for shard in 0..UsageTable::SHARDS {
            for id in self.usage.list_ids(shard) {
                for page in (0..).map_while(|number| self.saved_page(shard, id, number)) {
                    write(&Chunk { buckets: Vec::new(), page: Some(page) }.encode_length_delimited_to_vec())?;
                }
            }
        }
        out.write_all(digest.finalize().as_bytes())
    }

    fn saved_page(&self, shard: usize, id @ (series, window): ListId, number: usize) -> Option<SavedPage> {
        let (records, has_gap) = self.usage.copy_page(shard, id, number);
        let saved = |Record { bucket, descriptor, used }| SavedRecord {
            bucket: bucket.0.into(),
            descriptor: descriptor.into(),
            used,
        };
        (number == 0 || !records.is_empty()).then(|| SavedPage {
            series: series.0,
            window: window.to_string(),
            has_gap,
            records: records.into_iter().map(saved).collect(),
        })
    }

    /// Fills an empty store from a snapshot, leaving out what has expired by `now`.
    pub(super) fn read_snapshot(&self, bytes: &[u8], now: Micros) -> Result<(), FormatError> {
        if !bytes.starts_with(HEADER.as_bytes()) && !HEADER.as_bytes().starts_with(bytes) {
            return Err(FormatError::UnknownHeader);
        }
        let (body, digest) = bytes.split_last_chunk().ok_or(FormatError::Damaged)?;
        let chunks = body.get(HEADER.len()..).filter(|_| blake3::hash(body).as_bytes() == digest);
        let mut chunks = chunks.ok_or(FormatError::Damaged)?;
        while !chunks.is_empty() {
            let chunk = Chunk::decode_length_delimited(&mut chunks).ok();
            chunk.and_then(|chunk| self.restore(chunk, now)).ok_or(FormatError::Damaged)?;
        }
        self.weight.store(self.shards.iter().map(|shard| shard.lock().weight()).sum(), Relaxed);
        self.make_room(now);
        Ok(())
    }

    fn restore(&self, Chunk { buckets, page }: Chunk, now: Micros) -> Option<()> {
        let id = |bytes: &[u8]| bytes.try_into().ok().map(BucketId);
        for bucket in buckets.iter().filter(|bucket| now < bucket.expires_at) {
            let id = id(&bucket.id)?;
            self.shards[self.home(&id)].lock().restore(id, bucket)?;
        }
        let Some(SavedPage { series, window, has_gap, records }) = page else { return Some(()) };
        let window: Window = window.parse().ok()?;
        let record = |SavedRecord { bucket, descriptor, used }| {
            Some(Record { bucket: id(&bucket)?, descriptor: descriptor.into(), used })
        };
        if now / SECOND < window.kept_until {
            self.usage.restore(
                (Series(series), window),
                records.into_iter().map(record).collect::<Option<_>>()?,
                has_gap,
            );
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::algorithm::{Algorithm, BucketParams, FACTOR_ONE, PenaltyParams};
    use crate::store::tests::subject::transaction;
    use crate::store::usage::{Meter, Period, Wanted};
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
        store.write_snapshot(&mut bytes).unwrap();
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
        old.write_snapshot(&mut out).unwrap();
        assert!(old.weight() < 3000);
        let new = restored(&out.2, NOW);
        assert!((0..2000).all(|number| used(&new, check(2 * number + 1, params), NOW) == 1));
    }

    #[test]
    fn format_1_stays_as_it_is_and_any_damage_is_found() {
        const FORMAT_1: &str = "d2Vpci1jb3VudHMgMQorCikKEAAAAAAAAAAAAAAAAAAAAAAQgMiw+f+imQMYJyIKgMiw+f+imQMDAFgSVgmebOc+4caWgxIr\
            MTgwMDAwMDAwMC0xODAwMDAzNjAwLTE4MDAwMDcyMDAtMTgwMDAwNzIwMCIeChAAAAAAAAAAAAAAAAAAAAAAEghvcmc9YWNtZRgD\
            oAdSUY/DRbu/60V+pC52oRHFqZX2Or1b4zL/nXamYio=";
        let limit = Check { cost: 3, ..check(0, BucketParams::new(Algorithm::FixedWindow, 5, HOUR)) };
        let (series, descriptor) = (Series::new("d", "hourly"), "org=acme".to_owned());
        let meter =
            Meter { bucket: limit.bucket, series, descriptor, length: HOUR, edges: [0; 5], retention: HOUR };
        let old = store();
        old.apply(&transaction(&[limit]).with_meters(&[Arc::new(meter)]), NOW);
        let bytes = snapshot(&old);
        assert_eq!(base64::Engine::encode(&base64::prelude::BASE64_STANDARD, &bytes), FORMAT_1);

        let new = restored(&bytes, NOW);
        let [(window, 1)] = new.usage.windows(0, series, Period::Current, NOW / SECOND)[..] else { panic!() };
        assert_eq!(
            new.usage.read(0, (series, window), Wanted::Page(0)).records,
            [("org=acme".to_owned(), 3)]
        );
        assert_eq!(used(&new, limit, NOW), 3);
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
