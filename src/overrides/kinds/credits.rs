//! Prepaid credits: each grant, and a copy of what has been spent. Neither is ever deleted or lowered, so no order of
//! top-ups, repairs and restores can give credit twice.

use serde::{Deserialize, Serialize};

use crate::algorithm::Micros;
use crate::rules::{Entry, descriptor};
use crate::shared_state::{InvalidField, Kind, Target, UnreadableRecord, WhenFull};
use crate::store::usage::{Place, Spent, WalletId};

const MAX_ID_BYTES: usize = 128;

/// Whose credits these are, and for which limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub domain: String,
    pub client: String,
    pub limit: String,
}

/// One top-up or correction. Its target is `client=…,limit=…,id=…`. Stored as it is, in format 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub amount: i64,
    pub at: Micros,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Box<str>>,
}

/// What the store had counted at one place when a node last looked. Its target is `client=…,limit=…,place=…`. Stored
/// as it is, in format 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spending(pub Spent);

impl Owner {
    pub fn wallet(&self) -> WalletId {
        WalletId::new(&self.domain, &self.limit, self.client.as_bytes())
    }

    pub fn grant(&self, id: &str) -> Result<Target, InvalidField> {
        if id.trim().is_empty() || id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
            let message =
                format!("`id` has 1 to {MAX_ID_BYTES} bytes and no control character; use the payment's");
            return Err(InvalidField::new("id", message));
        }
        self.target("id", id)
    }

    pub fn spending(&self, place: Place) -> Result<Target, InvalidField> {
        self.target("place", &place.to_string())
    }

    fn target(&self, key: &str, value: &str) -> Result<Target, InvalidField> {
        Target::client(&self.domain, &self.client)?;
        let entries = [("client", &*self.client), ("limit", &self.limit), (key, value)];
        let entry =
            |(key, value): (&str, &str)| Entry { key: key.to_owned().into(), value: value.to_owned().into() };
        Target::new(&self.domain, &entries.map(entry))
    }

    /// Reads the name of a grant or of a copy of spending, and gives the value of its `last_key` too.
    pub fn parse(domain: &str, name: &str, last_key: &str) -> Result<(Self, String), InvalidField> {
        let entries = descriptor::parse(name).unwrap_or_default();
        let value = |(entry, key): (&Entry, &str)| {
            String::from_utf8(entry.value.to_vec()).ok().filter(|_| entry.key == key)
        };
        let values: Option<Vec<_>> =
            entries.iter().zip(["client", "limit", last_key, ""]).map(value).collect();
        let [client, limit, last] = values.and_then(|values| values.try_into().ok()).ok_or_else(|| {
            InvalidField::new(
                "descriptor",
                format!("`descriptor` must have `client`, `limit` and `{last_key}`"),
            )
        })?;
        Ok((Self { domain: domain.to_owned(), client, limit }, last))
    }
}

impl Grant {
    /// The first grant under an id stands.
    pub fn keep_first(old: Option<&Self>, new: Option<&Self>) -> Option<Self> {
        old.or(new).cloned()
    }
}

impl Spending {
    pub fn keep_latest(old: Option<&Self>, new: Option<&Self>) -> Option<Self> {
        old.into_iter().chain(new).map(|it| it.0).reduce(Spent::latest).map(Self)
    }
}

impl Kind for Grant {
    const NAME: &str = "grant";
    const PLURAL: &str = "grants";
    const NAMED_BY: &str = "descriptor";
    const SUFFIX: &str = ".grants";
    const WHEN_FULL: WhenFull = WhenFull::Refuse("WEIR_MAX_CLIENTS");
    type Cache = ();

    fn target(domain: &str, name: &str) -> Result<Target, InvalidField> {
        let (owner, id) = Owner::parse(domain, name, "id")?;
        owner.grant(&id)
    }

    fn to_stored(&self) -> impl Serialize {
        self
    }

    fn from_stored(text: &str, (): &mut ()) -> Result<Self, UnreadableRecord> {
        Ok(serde_json::from_str(text)?)
    }
}

impl Kind for Spending {
    const NAME: &str = "spent sum";
    const PLURAL: &str = "spending";
    const NAMED_BY: &str = "descriptor";
    const SUFFIX: &str = ".spending";
    const WHEN_FULL: WhenFull = WhenFull::Refuse("WEIR_MAX_CLIENTS");
    type Cache = ();

    fn target(domain: &str, name: &str) -> Result<Target, InvalidField> {
        let (owner, place) = Owner::parse(domain, name, "place")?;
        owner.spending(place.parse().map_err(|_| InvalidField::new("descriptor", "its `place` is damaged"))?)
    }

    fn to_stored(&self) -> impl Serialize {
        self
    }

    fn from_stored(text: &str, (): &mut ()) -> Result<Self, UnreadableRecord> {
        Ok(serde_json::from_str(text)?)
    }
}
