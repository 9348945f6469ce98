//! A named list of address ranges that are all blocked, or all exempt. It is one record, so that a refresh replaces it
//! in one step and touches nothing else.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde::de::Error;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::algorithm::Micros;
use crate::overrides::range_set::RangeSet;
use crate::shared_state::{InvalidField, Kind, Target, UnreadableRecord, WhenFull};

const MAX_NAME_BYTES: usize = 64;

/// What becomes of a request that matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Treatment {
    Block,
    Exempt,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RangeList {
    pub effect: Treatment,
    /// The key of the entry that has the address.
    pub key: Arc<str>,
    pub ranges: Arc<RangeSet>,
    pub expires_at: Option<Micros>,
    pub reason: Option<Box<str>>,
}

/// Format 1.
#[derive(Serialize, Deserialize)]
struct Stored {
    effect: Treatment,
    key: String,
    /// The packed set, in base64.
    ranges: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<Micros>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Box<str>>,
}

impl RangeList {
    /// A request is searched for in each list of its domain.
    pub const MAX_LISTS: usize = 64;
    pub const MAX_RANGES: usize = 500_000;
    /// As text, that many ranges fit in this.
    pub const MAX_BYTES: usize = 32 << 20;
}

impl Kind for RangeList {
    const NAME: &str = "list";
    const PLURAL: &str = "lists";
    const NAMED_BY: &str = "list";
    const SUFFIX: &str = ".lists";
    const WHEN_FULL: WhenFull = WhenFull::Refuse("");
    type Cache = ();

    fn target(domain: &str, name: &str) -> Result<Target, InvalidField> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            let message =
                format!("a list's name has 1 to {MAX_NAME_BYTES} letters, digits, `-`, `_` and `.`");
            return Err(InvalidField::new("list", message));
        }
        Ok(Target::unchecked(domain, name))
    }

    fn expires_at(&self) -> Option<Micros> {
        self.expires_at
    }

    fn to_stored(&self) -> impl Serialize {
        let Self { effect, key, ranges, expires_at, reason } = self.clone();
        Stored { effect, key: key.to_string(), ranges: BASE64.encode(ranges.pack()), expires_at, reason }
    }

    fn from_stored(text: &str, (): &mut ()) -> Result<Self, UnreadableRecord> {
        let Stored { effect, key, ranges, expires_at, reason } = serde_json::from_str(text)?;
        let ranges = BASE64.decode(ranges).ok().and_then(|packed| RangeSet::unpack(&packed));
        let ranges = ranges.ok_or_else(|| serde_json::Error::custom("its ranges are damaged"))?;
        Ok(Self { effect, key: key.into(), ranges: Arc::new(ranges), expires_at, reason })
    }
}
