//! A change as a route describes it, and the entry of the audit log that is made of it.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::algorithm::Micros;
use crate::overrides::Target;
use crate::rules::Entry;
use crate::telemetry::printable;

/// An old or new value that is longer as JSON is kept as text, and cut.
const MAX_VALUE_BYTES: usize = 2048;

/// Who made a change, and why.
#[derive(Clone, Debug, Default)]
pub struct Author {
    /// The token's name, or `None` if no token was involved.
    pub name: Option<String>,
    pub reason: Option<String>,
}

/// What was changed.
#[derive(Debug, Default)]
pub struct Change {
    pub(in crate::fleet) kind: &'static str,
    pub(in crate::fleet) action: &'static str,
    pub(in crate::fleet) domain: Option<String>,
    pub(in crate::fleet) entries: Vec<Entry>,
    pub(in crate::fleet) client: Option<String>,
    /// The old and the new value as JSON, or `None` where there is none.
    pub(in crate::fleet) old: Option<String>,
    pub(in crate::fleet) new: Option<String>,
    pub(in crate::fleet) limits: Vec<LimitChange>,
}

impl Change {
    /// The two words are also the message in the log, as in `override changed` or `buckets reset`.
    pub fn new(kind: &'static str, action: &'static str) -> Self {
        Self { kind, action, ..Self::default() }
    }

    /// Names the descriptor that the change is about. With no entries, it is about the whole domain.
    pub fn of(self, domain: &str, entries: &[Entry]) -> Self {
        Self { domain: Some(domain.to_owned()), entries: entries.to_vec(), ..self }
    }

    /// Names the target of a value: a descriptor, or with `names_client` a value of the domain's `client_key`.
    pub fn of_target(self, target: &Target, names_client: bool) -> Self {
        if names_client {
            Self { client: Some(target.name().to_owned()), ..self.of(target.domain(), &[]) }
        } else {
            self.of(target.domain(), &target.entries())
        }
    }

    /// The value before the change. It is logged as it is, so it must not hold the descriptor's values.
    pub fn old(self, value: &impl Serialize) -> Self {
        Self { old: bounded(value), ..self }
    }

    /// The value after the change, under the same terms as `old`.
    pub fn new_value(self, value: &impl Serialize) -> Self {
        Self { new: bounded(value), ..self }
    }
}

fn bounded(value: &impl Serialize) -> Option<String> {
    let text = serde_json::to_string(value).ok().filter(|text| text != "null")?;
    if text.len() <= MAX_VALUE_BYTES {
        return Some(text);
    }
    serde_json::to_string(&printable(text.as_bytes(), MAX_VALUE_BYTES)).ok()
}

/// The limits of one rule before and after a reload, in words. `None` where there was no such rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LimitChange {
    pub rule: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// One entry, which is stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AuditEntry {
    /// The time and a random number in hexadecimal, so that the order of ids is that of time.
    pub id: String,
    pub at: Micros,
    pub by: Option<String>,
    pub reason: Option<String>,
    /// The name of the node that took the change.
    pub node: String,
    pub kind: String,
    pub action: String,
    pub domain: Option<String>,
    pub descriptor: Option<String>,
    /// The descriptor's value of the domain's `client_key`.
    pub client: Option<String>,
    /// The rule that the descriptor matched at the time.
    pub rule: Option<String>,
    pub old: Value,
    pub new: Value,
    /// What a reload of the rules changed.
    pub limits: Vec<LimitChange>,
}

impl AuditEntry {
    pub(in crate::fleet) fn new_id(at: Micros) -> String {
        format!("{at:014x}{:08x}", fastrand::u32(..))
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice::<Self>(bytes).ok().filter(|entry| !entry.id.is_empty())
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }
}

/// Which entries a reader wants. An entry must meet every condition that is given.
#[derive(Debug, Default)]
pub struct AuditFilter {
    pub domain: Option<String>,
    /// The spellings of one client: its name, and its digest.
    pub client: Vec<String>,
    /// The spellings of one descriptor.
    pub descriptor: Vec<String>,
    pub rule: Option<String>,
    pub by: Option<String>,
    pub kind: Option<String>,
    pub since: Option<Micros>,
    pub until: Option<Micros>,
    /// Only entries that are older than the one with this id.
    pub older_than: Option<String>,
}

impl AuditFilter {
    pub(super) fn passes(&self, entry: &AuditEntry) -> bool {
        let is = |wanted: &Option<String>, found: &Option<String>| wanted.is_none() || wanted == found;
        let is_one_of = |wanted: &[String], found: &Option<String>| {
            wanted.is_empty() || found.as_ref().is_some_and(|found| wanted.contains(found))
        };
        let changes_rule = || entry.limits.iter().any(|limit| Some(&limit.rule) == self.rule.as_ref());
        is(&self.domain, &entry.domain)
            && is(&self.by, &entry.by)
            && is_one_of(&self.client, &entry.client)
            && is_one_of(&self.descriptor, &entry.descriptor)
            && (is(&self.rule, &entry.rule) || changes_rule())
            && self.kind.as_ref().is_none_or(|kind| *kind == entry.kind)
            && self.since.is_none_or(|since| entry.at >= since)
            && self.until.is_none_or(|until| entry.at < until)
            && self.older_than.as_ref().is_none_or(|id| entry.id < *id)
    }
}
