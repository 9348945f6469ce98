//! The audit log: who changed what, when and why. It is a collection that keeps its latest entries.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::algorithm::Micros;
use crate::rules::Entry;
use crate::shared_state::{Collection, InvalidField, Kind, Target, UnreadableRecord, WhenFull};
use crate::telemetry::printable;

pub type AuditLog = Arc<Collection<AuditEntry>>;

pub const MAX_ENTRIES: usize = 5000;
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
    pub(super) kind: &'static str,
    pub(super) action: &'static str,
    pub(super) domain: Option<String>,
    pub(super) entries: Vec<Entry>,
    pub(super) client: Option<String>,
    /// The old and the new value as JSON, or `None` where there is none.
    pub(super) old: Option<String>,
    pub(super) new: Option<String>,
    pub(super) limits: Vec<LimitChange>,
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

    /// A change to a value of kind `K`. Its target is a descriptor, or a value of the domain's `client_key`.
    pub fn of_target<K: Kind>(action: &'static str, target: &Target) -> Self {
        let change = Self::new(K::NAME, action);
        if K::NAMED_BY == "client" {
            Self { client: Some(target.name().to_owned()), ..change.of(target.domain(), &[]) }
        } else if K::NAMED_BY != "descriptor" {
            // An entry says what it is about in a descriptor, which lists and filters already know.
            change.of(
                target.domain(),
                &[Entry { key: K::NAMED_BY.into(), value: target.name().to_owned().into() }],
            )
        } else {
            change.of(target.domain(), &target.entries())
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
    pub(super) fn new_id(at: Micros) -> String {
        format!("{at:014x}{:08x}", fastrand::u32(..))
    }

    pub fn target(&self) -> Target {
        Target::unchecked("", &self.id)
    }
}

impl Kind for AuditEntry {
    const NAME: &str = "audit record";
    const PLURAL: &str = "audit records";
    const NAMED_BY: &str = "id";
    const SUFFIX: &str = ".audit";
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

/// Which entries a reader wants. An entry must meet every condition that is given.
#[derive(Debug, Default)]
pub struct AuditFilter {
    pub domain: Option<String>,
    /// The spellings of one client: its name, its mask and its digest.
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
    pub fn passes(&self, entry: &AuditEntry) -> bool {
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
