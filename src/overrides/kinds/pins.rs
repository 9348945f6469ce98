//! A pin: the amount of an adaptive pool, in place of the controller's. Its target is the pool's descriptor.

use serde::{Deserialize, Serialize};

use crate::algorithm::Micros;
use crate::shared_state::{InvalidField, Kind, Target, UnreadableRecord, WhenFull};

/// Stored as it is, in format 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub amount: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Micros>,
}

impl Kind for Pin {
    const NAME: &str = "pin";
    const PLURAL: &str = "pins";
    const NAMED_BY: &str = "descriptor";
    const SUFFIX: &str = ".pins";
    const WHEN_FULL: WhenFull = WhenFull::Refuse("WEIR_MAX_OVERRIDES");

    type Cache = ();

    fn target(domain: &str, name: &str) -> Result<Target, InvalidField> {
        Target::parse(domain, name)
    }

    fn expires_at(&self) -> Option<Micros> {
        self.expires_at
    }

    fn to_stored(&self) -> impl Serialize {
        self
    }

    fn from_stored(text: &str, (): &mut ()) -> Result<Self, UnreadableRecord> {
        Ok(serde_json::from_str(text)?)
    }
}
