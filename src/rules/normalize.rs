//! A domain's `normalize`: one spelling for the values of a key, so that another spelling is not another bucket.

use bytes::Bytes;

use super::requests::{DEFAULT_IPV6_PREFIX, MASKED_KEY, address, path};
use super::words::{Word, words};
use super::{Entry, parse_address};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Spelling {
    Lowercase,
    /// As forward auth has a path, and without a last slash.
    Path,
    /// IPv6 by its /64.
    Address,
}

words!(Spelling { Lowercase: "lowercase", Path: "path", Address: "address" });

/// The spelling of each key that has one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Normalize(pub(super) Vec<(String, Spelling)>);

impl Normalize {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn spelling_of(&self, key: &[u8]) -> Option<Spelling> {
        self.0.iter().find(|(known, _)| known.as_bytes() == key).map(|(_, spelling)| *spelling)
    }

    /// Each key, and the word for its spelling.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &'static str)> {
        self.0.iter().map(|(key, spelling)| (&**key, spelling.word()))
    }

    /// The entry as it is matched and counted.
    pub fn entry(&self, entry: &Entry) -> Entry {
        let value = self.spelling_of(&entry.key).and_then(|spelling| spelling.respell(entry));
        Entry { key: entry.key.clone(), value: value.map_or_else(|| entry.value.clone(), Bytes::from) }
    }

    pub fn entries(&self, entries: &[Entry]) -> Vec<Entry> {
        entries.iter().map(|entry| self.entry(entry)).collect()
    }
}

impl Spelling {
    /// `None` if the value is plainly spelt so already.
    fn respell(self, Entry { key, value }: &Entry) -> Option<Vec<u8>> {
        match self {
            Self::Lowercase if value.iter().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) => None,
            Self::Lowercase => {
                let chunks = value.utf8_chunks();
                let lower =
                    chunks.flat_map(|it| [it.valid().to_lowercase().as_bytes(), it.invalid()].concat());
                Some(lower.collect())
            }
            Self::Path if is_plain_path(value) => None,
            Self::Path => {
                let mut path = path::normalise(value);
                if path.len() > 1 {
                    path.pop_if(|last| *last == b'/');
                }
                Some(path)
            }
            Self::Address => {
                let is_masked = *key == MASKED_KEY;
                let text = match parse_address(value) {
                    // IPv4 has one spelling, since a leading zero does not parse.
                    Some(_) if !is_masked && !value.iter().any(|byte| matches!(byte, b':' | b'/')) => {
                        return None;
                    }
                    Some(range) if address::is_one_client(range, DEFAULT_IPV6_PREFIX) => {
                        address::write(range.addr(), DEFAULT_IPV6_PREFIX, is_masked)
                    }
                    Some(wider) => wider.trunc().to_string(),
                    None => address::client(value, DEFAULT_IPV6_PREFIX, is_masked),
                };
                Some(text.into_bytes())
            }
        }
    }
}

/// Whether the path is segments of letters, digits, `-` and `_`, as nearly all are.
fn is_plain_path(path: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    let segments = path.strip_prefix(b"/").map(|rest| rest.split(|byte| *byte == b'/'));
    segments.is_some_and(|mut all| all.all(|segment| !segment.is_empty() && segment.iter().all(is_plain)))
}
