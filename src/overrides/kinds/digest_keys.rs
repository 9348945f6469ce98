//! The key of the digests and masks. No operator sets it, but blocks and the audit log depend on it, so it is kept as
//! they are. Nodes that start together may each store one, and all use the earliest.

use serde::{Deserialize, Serialize};

use crate::shared_state::{InvalidField, Kind, Target, UnreadableRecord, WhenFull};

/// Stored as it is, in format 1. Its target's name sorts by the time at which it was made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DigestKey {
    pub key: String,
}

impl DigestKey {
    pub const MAX: usize = 1000;
}

impl Kind for DigestKey {
    const NAME: &str = "digest key";
    const PLURAL: &str = "digest keys";
    const NAMED_BY: &str = "id";
    const SUFFIX: &str = ".key";
    const LOGS_LOSS: bool = false;
    const WHEN_FULL: WhenFull = WhenFull::DropFirst;

    type Cache = ();

    fn target(_: &str, id: &str) -> Result<Target, InvalidField> {
        Ok(Target::unchecked("", id))
    }

    fn to_stored(&self) -> impl Serialize {
        self
    }

    fn from_stored(text: &str, (): &mut ()) -> Result<Self, UnreadableRecord> {
        Ok(serde_json::from_str(text)?)
    }
}
