//! An override: limits in place of a rule's, for exactly one descriptor.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::algorithm::Micros;
use crate::overrides::limits::OverrideLimits;
use crate::overrides::spec::{OverrideSpec, SpecCache, ValidSpec};
use crate::shared_state::{InvalidField, Kind, Target, UnreadableRecord, WhenFull};

/// The limits that an operator has set for one descriptor, for good or until an instant.
#[derive(Clone, Debug)]
pub struct Override {
    pub valid: Arc<ValidSpec>,
    pub expires_at: Option<Micros>,
}

/// Format 1.
#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    limits: Cow<'a, OverrideSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<Micros>,
}

impl Override {
    /// What the operator wrote, with the implied values filled in.
    pub fn spec(&self) -> &OverrideSpec {
        &self.valid.spec
    }

    /// What requests are checked against.
    pub fn limits(&self) -> &Arc<OverrideLimits> {
        &self.valid.limits
    }
}

impl Kind for Override {
    const NAME: &str = "override";
    const PLURAL: &str = "overrides";
    const NAMED_BY: &str = "descriptor";
    const SUFFIX: &str = "";
    const WHEN_FULL: WhenFull = WhenFull::Refuse("WEIR_MAX_OVERRIDES");

    type Cache = SpecCache;

    fn target(domain: &str, name: &str) -> Result<Target, InvalidField> {
        Target::parse(domain, name)
    }

    fn expires_at(&self) -> Option<Micros> {
        self.expires_at
    }

    fn to_stored(&self) -> impl Serialize {
        Stored { limits: Cow::Borrowed(self.spec()), expires_at: self.expires_at }
    }

    fn from_stored(text: &str, cache: &mut SpecCache) -> Result<Self, UnreadableRecord> {
        let Stored { limits, expires_at } = serde_json::from_str(text)?;
        Ok(Self { valid: cache.validate(limits.into_owned(), None)?, expires_at })
    }
}

impl PartialEq for Override {
    fn eq(&self, other: &Self) -> bool {
        self.spec() == other.spec() && self.expires_at == other.expires_at
    }
}
