//! An override: limits in place of a rule's, for exactly one descriptor.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::algorithm::Micros;
use crate::overrides::limits::OverrideLimits;
use crate::overrides::spec::{OverrideSpec, SpecCache, ValidSpec};
use crate::shared_state::{InvalidField, Kind, Target, UnreadableRecord, WhenFull};

/// The limits that an operator has set for one descriptor, for good or until an instant.
#[derive(Clone, Debug, PartialEq)]
pub struct Override {
    pub valid: Arc<ValidSpec>,
    pub expires_at: Option<Micros>,
    /// The lasting override that a temporary one lies on.
    pub beneath: Option<Arc<ValidSpec>>,
}

/// Format 1.
#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    #[serde(borrow)]
    limits: &'a RawValue,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    merges: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<Micros>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    beneath: Option<Box<Stored<'a>>>,
}

impl<'a> Stored<'a> {
    fn lasting(valid: &'a ValidSpec) -> Self {
        Self { limits: &valid.json, merges: valid.merges(), expires_at: None, beneath: None }
    }

    fn validate(&self, cache: &mut SpecCache) -> Result<Arc<ValidSpec>, UnreadableRecord> {
        let spec = OverrideSpec { merges: self.merges, ..serde_json::from_str(self.limits.get())? };
        Ok(cache.validate(spec, None)?)
    }
}

impl Override {
    pub fn lasting(valid: Arc<ValidSpec>) -> Self {
        Self { valid, expires_at: None, beneath: None }
    }

    /// What requests are checked against.
    pub fn limits(&self) -> Arc<OverrideLimits> {
        match &self.beneath {
            Some(beneath) => Arc::new(self.valid.limits.on_top_of(&beneath.limits)),
            None => Arc::clone(&self.valid.limits),
        }
    }

    /// Puts a temporary override on top of the lasting one that is there. A lasting one replaces all that is there.
    pub fn stack(old: Option<&Self>, new: Option<&Self>) -> Option<Self> {
        let mut new = new?.clone();
        if let Some(old) = old.filter(|_| new.expires_at.is_some() && new.beneath.is_none()) {
            new.beneath =
                if old.expires_at.is_some() { old.beneath.clone() } else { Some(Arc::clone(&old.valid)) };
        }
        Some(new)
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

    fn after_expiry(&self) -> Option<Self> {
        self.beneath.clone().map(Self::lasting)
    }

    fn to_stored(&self) -> impl Serialize {
        let beneath = self.beneath.as_deref().map(|valid| Box::new(Stored::lasting(valid)));
        Stored { expires_at: self.expires_at, beneath, ..Stored::lasting(&self.valid) }
    }

    fn from_stored(text: &str, cache: &mut SpecCache) -> Result<Self, UnreadableRecord> {
        let stored: Stored = serde_json::from_str(text)?;
        let beneath = stored.beneath.as_ref().map(|beneath| beneath.validate(cache)).transpose()?;
        Ok(Self { valid: stored.validate(cache)?, expires_at: stored.expires_at, beneath })
    }
}
