//! An exemption: the opposite of a block. A request that has a descriptor with all of its entries meets no limit,
//! though its usage is still metered.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::blocks::Block;
use crate::algorithm::Micros;
use crate::shared_state::{InvalidField, Kind, Target, UnreadableRecord, WhenFull};

/// It has the fields of a block.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exemption(pub Block);

/// Format 1.
#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    /// Always true. A record with no other field would be a tombstone.
    exempt: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<Micros>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Cow<'a, str>>,
}

impl Kind for Exemption {
    const NAME: &str = "exemption";
    const PLURAL: &str = "exemptions";
    const NAMED_BY: &str = "descriptor";
    const SUFFIX: &str = ".exemptions";
    const WHEN_FULL: WhenFull = Block::WHEN_FULL;
    type Cache = ();

    fn target(domain: &str, name: &str) -> Result<Target, InvalidField> {
        Block::target(domain, name)
    }

    fn expires_at(&self) -> Option<Micros> {
        self.0.expires_at
    }

    fn to_stored(&self) -> impl Serialize {
        Stored {
            exempt: true,
            expires_at: self.0.expires_at,
            reason: self.0.reason.as_deref().map(Cow::Borrowed),
        }
    }

    fn from_stored(text: &str, (): &mut ()) -> Result<Self, UnreadableRecord> {
        let Stored { expires_at, reason, .. } = serde_json::from_str(text)?;
        Ok(Self(Block { expires_at, reason: reason.map(Box::from) }))
    }
}
