//! Key names: `<CACHE_KEY_PREFIX>w1{<tag>}<bucket id>`, the last two in URL-safe Base64.
//!
//! `w1` is the version of names and values together. Without a prefix a name is 30 bytes, the most
//! that fits Redis's 32-byte allocation.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use bytes::Bytes;

use crate::store::{BucketId, Tag};

const TAG_LENGTH: usize = 4;
const ID_LENGTH: usize = 22;

#[derive(Clone)]
pub struct Keys {
    start: Box<[u8]>,
}

impl Keys {
    pub fn new(prefix: &str) -> Self {
        Self { start: format!("{prefix}w1{{").into_bytes().into() }
    }

    /// The constant key of a tag, which no bucket has.
    pub fn of_tag(&self, tag: Tag) -> Vec<u8> {
        [&self.start[..], &base64::<TAG_LENGTH>(&tag.code), b"}"].concat()
    }

    /// The keys of a script call: the constant one of the first bucket's tag, and then each bucket's.
    /// They share one allocation, and a tag is encoded once for all the neighbours that have it.
    pub fn of_call<'a>(&self, buckets: impl ExactSizeIterator<Item = (Tag, &'a BucketId)>) -> Vec<Bytes> {
        let mut buckets = buckets.peekable();
        let Some(mut last_tag) = buckets.peek().map(|(tag, _)| *tag) else { return Vec::new() };
        let mut tag_key = self.of_tag(last_tag);
        let (tag_length, length) = (tag_key.len(), tag_key.len() + ID_LENGTH);
        let mut names = Vec::with_capacity(buckets.len() * length);
        for (tag, bucket) in buckets {
            if tag != last_tag {
                last_tag = tag;
                tag_key = self.of_tag(tag);
            }
            names.extend_from_slice(&tag_key);
            names.extend_from_slice(&base64::<ID_LENGTH>(&bucket.0));
        }
        let names = Bytes::from(names);
        let buckets =
            (0..names.len() / length).map(|index| names.slice(index * length..(index + 1) * length));
        [names.slice(..tag_length)].into_iter().chain(buckets).collect()
    }
}

fn base64<const LENGTH: usize>(bytes: &[u8]) -> [u8; LENGTH] {
    let mut text = [0; LENGTH];
    // The only error is a buffer of the wrong length, and the lengths are constants.
    let _ = BASE64.encode_slice(bytes, &mut text);
    text
}
