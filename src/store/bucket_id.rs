//! Which bucket a check is about, and where it lives. Both are part of the stored format.

use std::num::NonZeroU16;

use crate::algorithm::{Algorithm, BucketParams, HolderId};

/// A digest of the domain, the entries, the algorithm and the window. The amount is left out, so that
/// an edited limit keeps its usage. Being a digest, it is short and keeps API keys out of the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BucketId(pub [u8; 16]);

/// Why a bucket is derived from another. The numbers are stored, and are above those of the algorithms, with which the
/// bytes of an underived id end.
#[derive(Clone, Copy)]
pub enum Derivation {
    /// The limit says what it `counts`.
    Counts = 0x80,
    /// The limit is a `trial`.
    Trial = 0x81,
    /// One client's part of a pool with `fair_by`.
    Share = 0x84,
    /// The key of the limit's penalty.
    Penalty = 0x88,
}

/// A key that every bucket may have beside it. The numbers are stored.
#[derive(Clone, Copy)]
pub enum Sibling {
    ExpectedReports = 1,
    OwnCosts = 2,
    /// What a node last saw of the bucket, in that node's memory.
    LastSeen = 3,
    /// A key that is never written.
    Unused = 4,
    Estimates = 5,
}

impl BucketId {
    /// An id is a digest, so one with some bits flipped is as unlikely to be another bucket's, and takes no hashing.
    pub fn sibling(mut self, sibling: Sibling) -> Self {
        self.0[15] ^= sibling as u8;
        self
    }

    /// The id of a bucket of the same descriptor, algorithm and window, which `label` tells from the others.
    pub fn derive(self, derivation: Derivation, label: &[u8]) -> Self {
        Self(digest(&[&self.0, label, &[derivation as u8]].concat()))
    }
}

/// The bytes that identify a descriptor, from which the id of each of its buckets is made. Every part
/// carries its length, so no two descriptors have the same bytes.
#[derive(Default)]
pub struct Identity(Vec<u8>);

impl Identity {
    #[cfg(any(test, feature = "internals"))]
    pub fn new<'a>(domain: &[u8], entries: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Self {
        let mut identity = Self::default();
        identity.replace(domain, entries);
        identity
    }

    /// Makes this the identity of another descriptor, in the same memory.
    pub fn replace<'a>(&mut self, domain: &[u8], entries: impl Iterator<Item = (&'a [u8], &'a [u8])>) {
        self.0.clear();
        // A vector is quicker to extend, and to move, than an inline buffer.
        self.0.reserve(128);
        self.push(domain);
        for (key, value) in entries {
            self.push(key);
            self.push(value);
        }
    }

    /// Says that the values at `depths` are a rule's patterns, so that a client who sends the same text to another
    /// rule does not reach the shared bucket. The mark is a single part, so it cannot be mistaken for an entry, which
    /// has two.
    pub fn mark_patterns(&mut self, depths: impl Iterator<Item = usize>) {
        let depths: Vec<u8> = depths.map(|depth| depth as u8).collect();
        if !depths.is_empty() {
            self.push(&depths);
        }
    }

    /// The id of this descriptor's bucket for one limit. `calendar` tells
    /// a calendar window from a plain one of the same nominal length.
    pub fn bucket(&mut self, params: &BucketParams, calendar: Option<&str>) -> BucketId {
        let descriptor = self.0.len();
        // A hold timeout is left out like an amount, so that it can be edited with requests in flight.
        let window = if params.algorithm == Algorithm::Concurrency { 0 } else { params.window };
        self.push(calendar.unwrap_or_default().as_bytes());
        self.0.extend_from_slice(&window.to_le_bytes());
        self.0.push(params.algorithm as u8);
        let id = BucketId(digest(&self.0));
        self.0.truncate(descriptor);
        id
    }

    #[inline(always)]
    fn push(&mut self, part: &[u8]) {
        match u8::try_from(part.len()) {
            Ok(length) if length < u8::MAX => self.0.push(length),
            _ => {
                self.0.push(u8::MAX);
                self.0.extend_from_slice(&(part.len() as u64).to_le_bytes());
            }
        }
        self.0.extend_from_slice(part);
    }
}

pub fn holder_id(request_id: &[u8]) -> HolderId {
    digest(request_id)
}

fn digest(bytes: &[u8]) -> [u8; 16] {
    let hash = blake3::hash(bytes);
    std::array::from_fn(|index| hash.as_bytes()[index])
}

/// A Redis hash tag: buckets with the same one are always on the same server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Tag {
    /// The tag is the domain's own, which all tenants share, and not one of those for `shard_by`.
    pub shared: bool,
    pub code: [u8; 3],
}

/// The value of a descriptor's `shard_by` entry, and the number of tags over which its domain spreads those.
pub struct Tenant<'a> {
    pub value: &'a [u8],
    pub shard_count: NonZeroU16,
}

impl Tag {
    pub fn new(domain: &[u8], tenant: Option<Tenant>) -> Self {
        let offset = tenant.as_ref().map_or(0, |tenant| {
            // With 256 tags this is the digest's first byte, as the stored keys of the default require.
            let [low, high, ..] = digest(tenant.value);
            1 + u32::from(u16::from_le_bytes([low, high]) % tenant.shard_count)
        });
        Self::at_offset(domain, offset)
    }

    /// The domain's own tag, and then each of its tenants'.
    pub fn all(domain: &[u8], shard_count: u16) -> impl Iterator<Item = Self> {
        (0..=shard_count.into()).map(|offset| Self::at_offset(domain, offset))
    }

    /// Whether the tag is shared, and then its code.
    pub fn to_bits(self) -> u32 {
        let [first, second, third] = self.code;
        u32::from_be_bytes([self.shared.into(), first, second, third])
    }

    pub fn from_bits(bits: u32) -> Self {
        let [shared, code @ ..] = bits.to_be_bytes();
        Self { shared: shared > 0, code }
    }

    fn at_offset(domain: &[u8], offset: u32) -> Self {
        let [_, code @ ..] = fnv1a(domain).wrapping_add(offset).to_be_bytes();
        Self { shared: offset == 0, code }
    }
}

/// Two domains that collide only share a slot, so a cheap hash that never changes is enough.
fn fnv1a(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::algorithm::SECOND;

    fn id(domain: &str, entries: &[(&str, &str)], params: BucketParams, calendar: Option<&str>) -> BucketId {
        let entries = entries.iter().map(|(key, value)| (key.as_bytes(), value.as_bytes()));
        Identity::new(domain.as_bytes(), entries).bucket(&params, calendar)
    }

    #[test]
    fn different_buckets_have_different_ids() {
        let params = BucketParams::new(Algorithm::FixedWindow, 5, SECOND);
        let long = "x".repeat(255);
        let ids = [
            id("d", &[("a", "b_c")], params, None),
            id("d", &[("a_b", "c")], params, None),
            id("d_a", &[("b", "c")], params, None),
            id("d", &[("a", "b"), ("c", "")], params, None),
            id("d", &[("a", "b")], params, None),
            id("d", &[("a", "b")], params, Some("c")),
            id("d", &[("a", "b")], BucketParams { window: 2 * SECOND, ..params }, None),
            id("d", &[("a", "b")], BucketParams { algorithm: Algorithm::TokenBucket, ..params }, None),
            id("d", &[("a", &long)], params, None),
            id("d", &[("a", &long[1..])], params, None),
        ];
        assert_eq!(HashSet::from(ids).len(), ids.len());
    }

    #[test]
    fn amounts_are_no_part_of_the_id() {
        let of = |params| id("d", &[("a", "b")], params, None);
        let rate = BucketParams::new(Algorithm::TokenBucket, 5, SECOND);
        assert_eq!(of(rate), of(BucketParams { rate: 7, size: 9, ..rate }));
        let in_flight = BucketParams::new(Algorithm::Concurrency, 5, SECOND);
        assert_eq!(of(in_flight), of(BucketParams { window: 60 * SECOND, ..in_flight }));
    }

    #[test]
    fn tenants_spread_over_as_many_tags_as_asked_apart_from_the_shared_one() {
        for count in [1, 12, 256, 1000] {
            let tags: HashSet<Tag> = (0..20_000).map(|n: u32| tag_of(&n.to_le_bytes(), count)).collect();
            let shared = Tag::new(b"d", None);
            assert_eq!(tags.len(), usize::from(count));
            assert!(tags.iter().all(|tag| !tag.shared && tag.code != shared.code));
        }
    }

    #[test]
    fn with_256_tags_a_tenant_is_where_format_1_put_it() {
        for value in (0..1000).map(u32::to_le_bytes) {
            let [_, code @ ..] = fnv1a(b"d").wrapping_add(1 + u32::from(digest(&value)[0])).to_be_bytes();
            assert_eq!(tag_of(&value, 256).code, code);
        }
    }

    fn tag_of(value: &[u8], count: u16) -> Tag {
        Tag::new(b"d", Some(Tenant { value, shard_count: count.try_into().unwrap() }))
    }
}
