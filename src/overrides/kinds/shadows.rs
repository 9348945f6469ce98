//! A shadow: for a time, one limit counts as usual and refuses nobody. Its target is the limit's name, or a rule's.

use serde::{Deserialize, Serialize};

use crate::algorithm::Micros;
use crate::shared_state::{InvalidField, Kind, Target, UnreadableRecord, WhenFull};

/// Stored as it is, in format 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shadow {
    pub expires_at: Micros,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Kind for Shadow {
    const NAME: &str = "shadow";
    const PLURAL: &str = "shadows";
    const NAMED_BY: &str = "limit";
    const SUFFIX: &str = ".shadows";
    const WHEN_FULL: WhenFull = WhenFull::Refuse("WEIR_MAX_OVERRIDES");
    type Cache = ();

    fn target(domain: &str, name: &str) -> Result<Target, InvalidField> {
        if name.is_empty() || name.contains('\0') {
            return Err(InvalidField::new("limit", "`limit` is the name of a limit or of a rule"));
        }
        Ok(Target::unchecked(domain, name))
    }

    fn expires_at(&self) -> Option<Micros> {
        Some(self.expires_at)
    }

    fn to_stored(&self) -> impl Serialize {
        self
    }

    fn from_stored(text: &str, (): &mut ()) -> Result<Self, UnreadableRecord> {
        Ok(serde_json::from_str(text)?)
    }
}
