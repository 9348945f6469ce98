//! A block: the refusal of every request that has a descriptor with all of the block's entries.

use std::borrow::Cow;
use std::net::IpAddr;

use bytes::Bytes;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::algorithm::Micros;
use crate::rules::{Entry, descriptor, parse_address};
use crate::shared_state::{InvalidField, Kind, Target, UnreadableRecord, WhenFull};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Block {
    pub expires_at: Option<Micros>,
    pub reason: Option<Box<str>>,
}

/// Format 1.
#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    /// Always true. A record with no other field would be a tombstone.
    blocked: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<Micros>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Cow<'a, str>>,
}

/// What one value of a block matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pattern<'a> {
    Text(&'a [u8]),
    /// Every address in the range, however it is spelt. One address is a range too.
    Range(IpNet),
}

impl<'a> Pattern<'a> {
    pub fn of(value: &'a [u8]) -> Self {
        parse_address(value).map_or(Self::Text(value), |range| Self::Range(range.trunc()))
    }

    fn spelling(self) -> Bytes {
        match self {
            Self::Text(text) => Bytes::copy_from_slice(text),
            Self::Range(range) if range.prefix_len() == range.max_prefix_len() => {
                range.addr().to_string().into()
            }
            Self::Range(range) => range.to_string().into(),
        }
    }
}

impl Block {
    /// The target of a block on these entries. Their order does not matter, nor does the spelling of an address.
    pub fn target_of(domain: &str, entries: &[Entry]) -> Result<Target, InvalidField> {
        let mut patterns: Vec<_> =
            entries.iter().map(|entry| (&entry.key, Pattern::of(&entry.value))).collect();
        if patterns
            .iter()
            .any(|(_, pattern)| matches!(pattern, Pattern::Text(text) if is_mistyped_range(text)))
        {
            let message = "a range's length is at most 32 for IPv4 and 128 for IPv6, as in 203.0.113.0/24";
            return Err(InvalidField::new("descriptor", message));
        }
        patterns.sort_unstable();
        patterns.dedup();
        let entry = |(key, pattern): (&Bytes, Pattern)| Entry { key: key.clone(), value: pattern.spelling() };
        Target::new(domain, &patterns.into_iter().map(entry).collect::<Vec<_>>())
    }
}

/// Whether text that is not a range is an address, a slash and digits. As text it would block nobody.
fn is_mistyped_range(text: &[u8]) -> bool {
    str::from_utf8(text).ok().and_then(|text| text.split_once('/')).is_some_and(|(address, length)| {
        address.parse::<IpAddr>().is_ok() && length.bytes().all(|byte| byte.is_ascii_digit())
    })
}

impl Kind for Block {
    const NAME: &str = "block";
    const PLURAL: &str = "blocks";
    const NAMED_BY: &str = "descriptor";
    const SUFFIX: &str = ".blocks";
    const WHEN_FULL: WhenFull = WhenFull::Refuse("WEIR_MAX_OVERRIDES");

    type Cache = ();

    fn target(domain: &str, name: &str) -> Result<Target, InvalidField> {
        let entries = descriptor::parse(name).map_err(|cause| InvalidField::new("descriptor", cause))?;
        Self::target_of(domain, &entries)
    }

    fn expires_at(&self) -> Option<Micros> {
        self.expires_at
    }

    fn to_stored(&self) -> impl Serialize {
        let reason = self.reason.as_deref().map(Cow::Borrowed);
        Stored { blocked: true, expires_at: self.expires_at, reason }
    }

    fn from_stored(text: &str, (): &mut ()) -> Result<Self, UnreadableRecord> {
        let Stored { expires_at, reason, .. } = serde_json::from_str(text)?;
        Ok(Self { expires_at, reason: reason.map(Box::from) })
    }
}
