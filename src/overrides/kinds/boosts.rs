//! A boost: amounts for one client, on top of its plan's.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::algorithm::Micros;
use crate::rules::Plan;
use crate::shared_state::{InvalidField, Kind, Target, UnreadableRecord, WhenFull, json_text};

const MAX_LIMITS_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub struct Boost {
    /// The amounts by the names of their limits, as in a plan.
    pub limits: Arc<Plan>,
    pub expires_at: Option<Micros>,
    pub reason: Option<Box<str>>,
}

/// Format 1.
#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    limits: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<Micros>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Cow<'a, str>>,
}

impl Boost {
    /// A boost with no end. It checks the form of `limits`, and not whether any rules have those limits.
    pub fn new(limits: &Value) -> Result<Self, InvalidField> {
        let limits =
            Plan::from_json(limits).map_err(|error| InvalidField::from_load_error(&error, "limits"))?;
        if json_text(&limits).len() > MAX_LIMITS_BYTES {
            return Err(InvalidField::new(
                "limits",
                format!("`limits` is longer than {MAX_LIMITS_BYTES} bytes"),
            ));
        }
        Ok(Self { limits: Arc::new(limits), expires_at: None, reason: None })
    }
}

impl Kind for Boost {
    const NAME: &str = "boost";
    const PLURAL: &str = "boosts";
    const NAMED_BY: &str = "client";
    const SUFFIX: &str = ".boosts";
    const WHEN_FULL: WhenFull = WhenFull::Refuse("WEIR_MAX_OVERRIDES");

    type Cache = ();

    fn target(domain: &str, name: &str) -> Result<Target, InvalidField> {
        Target::client(domain, name)
    }

    fn expires_at(&self) -> Option<Micros> {
        self.expires_at
    }

    fn to_stored(&self) -> impl Serialize {
        let limits = serde_json::to_value(&*self.limits).unwrap_or_default();
        let reason = self.reason.as_deref().map(Cow::Borrowed);
        Stored { limits, expires_at: self.expires_at, reason }
    }

    fn from_stored(text: &str, (): &mut ()) -> Result<Self, UnreadableRecord> {
        let Stored { limits, expires_at, reason } = serde_json::from_str(text)?;
        Ok(Self { expires_at, reason: reason.map(Box::from), ..Self::new(&limits)? })
    }
}
