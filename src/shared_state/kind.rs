//! What a collection needs to know of its values, and the records in which it stores them (format 1).

use std::fmt::Debug;

use serde::Serialize;

use super::error::{InvalidField, UnreadableRecord};
use super::target::Target;
use crate::algorithm::Micros;

/// Every stored value is a JSON object that begins like this. A tombstone has no other field.
const VERSION_FIELD: &str = "{\"version\":";

/// A kind of value, which has a collection of its own.
pub trait Kind: Clone + Debug + PartialEq + Send + Sync + 'static {
    /// The kind's name in messages.
    const NAME: &str;
    /// The name of the kind's list in answers and backups.
    const PLURAL: &str;
    /// The field that has a target's name in answers and backups, such as `descriptor` or `client`.
    const NAMED_BY: &str;
    /// What follows `w1{overrides}` in the collection's Redis key, and `WEIR_STATE_FILE` in its file's name.
    const SUFFIX: &str;
    const WHEN_FULL: WhenFull;
    /// Whether operators should hear that Redis has lost some.
    const LOGS_LOSS: bool = true;

    /// Lets equal values that are read one after another share their memory.
    type Cache: Default + Send + 'static;

    /// Checks a target's name, and puts it in its one spelling.
    fn target(domain: &str, name: &str) -> Result<Target, InvalidField>;

    fn expires_at(&self) -> Option<Micros> {
        None
    }

    fn has_expired(&self, now: Micros) -> bool {
        self.expires_at().is_some_and(|at| at <= now)
    }

    /// What takes a temporary value's place at its end. It must not be temporary itself.
    fn after_expiry(&self) -> Option<Self> {
        None
    }

    /// The stored form: an object with at least one field, and none named `version`.
    fn to_stored(&self) -> impl Serialize;

    /// Reads the stored form, which now also has `version`.
    fn from_stored(text: &str, cache: &mut Self::Cache) -> Result<Self, UnreadableRecord>;
}

/// What a collection does with one value more than its bound.
#[derive(PartialEq, Eq)]
pub enum WhenFull {
    /// Refuses it, and names the setting that raises the bound, if any does.
    Refuse(&'static str),
    /// Drops the first value in the order of targets. This makes a log of a kind whose targets sort by time.
    DropFirst,
}

/// One version of a target's value. Of two revisions, the higher version wins.
#[derive(Clone, Debug, PartialEq)]
pub struct Revision<K> {
    /// The time of the write, or one more than the version that it replaced if that is higher.
    pub version: u64,
    /// `None` makes this a tombstone, which keeps an older copy from bringing a deleted value back.
    pub value: Option<K>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change<K> {
    pub target: Target,
    /// The target's new revision, or `None` to purge its record.
    pub revision: Option<Revision<K>>,
}

/// A change as Redis and the state file hold it. Neither part has a tab or a line break.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The JSON array `[domain, name]`.
    pub key: String,
    /// An empty value removes the key from storage.
    pub value: String,
}

impl<K: Kind> Change<K> {
    pub fn new(target: Target, version: u64, value: Option<K>) -> Self {
        Self { target, revision: Some(Revision { version, value }) }
    }

    /// The value that this change sets, if it sets one.
    pub fn value(&self) -> Option<&K> {
        self.revision.as_ref()?.value.as_ref()
    }

    /// This change as it stands at `now`: a value that has expired gives way to what follows it, or to its tombstone.
    pub fn expired_by(mut self, now: Micros) -> Self {
        if let Some(revision) = &mut self.revision
            && let Some(ended) = revision.value.take_if(|value| value.has_expired(now))
        {
            revision.value = ended.after_expiry();
        }
        self
    }

    pub fn to_record(&self) -> Record {
        let value = match &self.revision {
            Some(Revision { version, value: Some(value) }) => {
                format!("{VERSION_FIELD}{version},{}", json_text(&value.to_stored()).trim_start_matches('{'))
            }
            Some(Revision { version, value: None }) => format!("{VERSION_FIELD}{version}}}"),
            None => String::new(),
        };
        Record { key: json_text(&self.target.parts()), value }
    }

    pub fn from_record(
        Record { key, value }: &Record,
        cache: &mut K::Cache,
    ) -> Result<Self, UnreadableRecord> {
        let [domain, name]: [String; 2] = serde_json::from_str(key)?;
        let target = K::target(&domain, &name)?;
        if value.is_empty() {
            return Ok(Self { target, revision: None });
        }
        let parts = value.strip_prefix(VERSION_FIELD).and_then(|rest| rest.split_once([',', '}']));
        let (version, fields) = parts.ok_or(UnreadableRecord::NoVersion)?;
        let version = version.parse().map_err(|_| UnreadableRecord::NoVersion)?;
        let is_tombstone = fields.is_empty() && value.ends_with('}');
        Ok(Self::new(target, version, (!is_tombstone).then(|| K::from_stored(value, cache)).transpose()?))
    }
}

/// `value` as JSON. Serialising fails only on a map whose keys are not text, and no caller has one.
pub fn json_text(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}
