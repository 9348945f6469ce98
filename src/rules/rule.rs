//! What a descriptor is matched to.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::side_entries::SideKeys;
use super::words::words;
use super::{Limit, Location};
use crate::algorithm::Micros;
use crate::telemetry::secrets;

/// One step on the way to a rule.
#[derive(Debug)]
pub struct Level {
    pub key: String,
    /// The value, wildcard, regex or address ranges as text. `None` for a bare key.
    pub pattern: Option<String>,
    /// All matching values share one bucket, which the pattern identifies.
    pub share_threshold: bool,
    pub value_to_metric: bool,
}

impl Level {
    fn shown_pattern(&self) -> Option<String> {
        self.pattern.as_deref().map(|pattern| secrets::masked_text(&self.key, pattern))
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.key)?;
        self.shown_pattern().map_or(Ok(()), |pattern| write!(f, "={pattern}"))
    }
}

/// A branch of a domain's tree that has a `rate_limit` or `rate_limits`.
#[derive(Debug)]
pub struct Rule {
    /// This rule's index in `RuleSet::rules`.
    pub index: usize,
    pub domain: Arc<str>,
    /// One level for each entry of a matching descriptor, its side entries aside.
    pub levels: Vec<Arc<Level>>,
    /// Whether any of the levels has `share_threshold`. It is stored so that a request need not read every level,
    /// which would cost cache misses.
    pub shares_buckets: bool,
    /// Empty if the rule is `unlimited`.
    pub limits: Vec<Limit>,
    /// Names of limits that do not apply to a request that matches this rule.
    pub replaces: Vec<Arc<str>>,
    /// The keys of the side entries that the limits name, if they name any.
    pub side_keys: Option<Arc<SideKeys>>,
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub detailed_metric: bool,
    pub metadata: Option<Arc<serde_json::Map<String, serde_json::Value>>>,
    /// The `when` and `unless` of one of the domain's `limits`, in words.
    pub conditions: Option<Box<str>>,
    pub location: Location,
    /// The amendment that has changed a gateway's rule.
    pub amended_at: Option<Box<Location>>,
    /// What [`Self::kept_path`] has written.
    pub(super) kept_path: OnceLock<Box<str>>,
}

impl Rule {
    /// The key of the entry that names the holder, if one of the limits is `concurrency`.
    pub fn holder_key(&self) -> Option<&str> {
        self.side_keys.as_ref()?.holder.as_deref()
    }

    /// The domain and, for each level, `key` or `key_value`, joined by dots.
    pub fn path(&self) -> String {
        let mut path = self.domain.to_string();
        for level in &self.levels {
            path.extend([".", &level.key]);
            path.extend(level.shown_pattern().map(|pattern| format!("_{pattern}")));
        }
        path
    }

    /// [`Self::path`], kept for the request's path.
    pub fn kept_path(&self) -> &str {
        self.kept_path.get_or_init(|| self.path().into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HeaderStyle {
    /// `RateLimit-Limit`, `-Remaining` and `-Reset`.
    RateLimit,
    /// `RateLimit` and `RateLimit-Policy`.
    Ietf,
}

words!(HeaderStyle { RateLimit: "ratelimit", Ietf: "ietf" });

/// A domain's `response` key: which headers and body its callers get.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ResponseOptions {
    pub headers: Option<HeaderStyle>,
    pub retry_after: bool,
    /// Up to this much is added to `Retry-After` at random.
    pub retry_jitter: Micros,
    pub problem_body: bool,
}
