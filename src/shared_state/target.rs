//! What a value of a collection applies to, which is also its key.

use std::sync::Arc;

use super::error::InvalidField;
use crate::rules::{Domain, Entry, MAX_DEPTH, descriptor};

const MAX_CLIENT_BYTES: usize = 512;
/// Stands between the domain and the name. No name has it, and it sorts before every other character.
const SEPARATOR: char = '\0';

/// A domain and a name in it: a client, or a descriptor in the one spelling that `descriptor::write` gives.
/// Targets sort by domain and then by name.
///
/// Both parts lie in one allocation, which the replica and the table share, since there can be millions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target(Arc<str>);

impl Target {
    /// The longest domain and descriptor together, with two bytes for the length of each key and value.
    pub const MAX_BYTES: usize = 1024;

    /// The target of a descriptor.
    pub fn new(domain: &str, entries: &[Entry]) -> Result<Self, InvalidField> {
        let bytes: usize = entries.iter().map(|entry| 2 + entry.key.len() + 2 + entry.value.len()).sum();
        if entries.len() > MAX_DEPTH || 2 + domain.len() + bytes > Self::MAX_BYTES {
            let message = "the descriptor is too long; the most is 32 entries and 1,000 bytes";
            return Err(InvalidField::new("descriptor", message));
        }
        Ok(Self::unchecked(domain, &descriptor::write(entries)))
    }

    /// The target of a descriptor that is given as text.
    pub fn parse(domain: &str, text: &str) -> Result<Self, InvalidField> {
        Self::new(domain, &descriptor::parse(text).map_err(|cause| InvalidField::new("descriptor", cause))?)
    }

    /// The target of a client, which is a value of the domain's `client_key`.
    pub fn client(domain: &str, client: &str) -> Result<Self, InvalidField> {
        if client.is_empty() || client.len() > MAX_CLIENT_BYTES || client.contains(char::is_control) {
            let message =
                format!("a client's name has 1 to {MAX_CLIENT_BYTES} bytes and no control character");
            return Err(InvalidField::new("client", message));
        }
        Ok(Self::unchecked(domain, client))
    }

    /// The target of the client whose entry is among these, if there is one.
    pub fn client_in(domain: &Domain, entries: &[Entry]) -> Option<Self> {
        let key = domain.client_key.as_ref()?;
        let entry = entries.iter().find(|entry| entry.key == key.as_bytes())?;
        Self::client(&domain.name, str::from_utf8(&entry.value).ok()?).ok()
    }

    /// A place in the order of targets, such as the end of a page. It need not be one that can be stored.
    pub fn unchecked(domain: &str, name: &str) -> Self {
        Self([domain, name].join(SEPARATOR.encode_utf8(&mut [0])).into())
    }

    /// The domain and the name.
    pub fn parts(&self) -> (&str, &str) {
        self.0.rsplit_once(SEPARATOR).unwrap_or_default()
    }

    pub fn domain(&self) -> &str {
        self.parts().0
    }

    pub fn name(&self) -> &str {
        self.parts().1
    }

    /// Whether these are the target's parts. It is quicker than `parts`, for the request's path.
    pub fn is(&self, domain: &str, name: &[u8]) -> bool {
        let rest = self.0.as_bytes().strip_prefix(domain.as_bytes());
        rest.and_then(<[u8]>::split_first) == Some((&(SEPARATOR as u8), name))
    }

    /// The entries of a descriptor's target.
    pub fn entries(&self) -> Vec<Entry> {
        descriptor::parse(self.name()).unwrap_or_default()
    }
}
