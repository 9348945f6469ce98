//! Named lists of address ranges in the admin API.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Put, Resource, SHADOW_MODE_IS_ON, those_due};
use crate::admin::call::Call;
use crate::admin::input::{Lifetime, expiry, reason};
use crate::admin::problem::Problem;
use crate::admin::subject::{Naming, Subject};
use crate::algorithm::Micros;
use crate::clock::timestamp;
use crate::overrides::{Collection, Collections, InvalidField, Kind, RangeList, Treatment};
use crate::rules::{Domain, parse_address, quoted};

pub const PATH_OF_ONE: &str = "/v1/lists/";
const MAX_KEY_BYTES: usize = 256;

/// A list blocks or exempts each request whose entry with its `key` is in one of its ranges.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ListFields {
    pub effect: Option<Treatment>,
    /// The key of the entry that has the address, such as `remote_address`.
    pub key: Option<String>,
    /// Up to 500,000 addresses and ranges. Only a backup shows them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranges: Option<Vec<String>>,
    /// The number of different ranges. It is ignored in a request.
    pub count: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_in: Option<Lifetime>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// For a path with a `{list}`.
#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ByList {
    /// Needed if there are several domains.
    pub domain: Option<String>,
}

impl Naming for ByList {
    fn subject(Call { admin, path, query, .. }: &Call<Self>) -> Result<Subject, Problem> {
        let domains = admin.domains();
        let mut own = domains.rules.domains().iter().filter(|domain| domains.has(&domain.name));
        let domain = match (&query.domain, own.next(), own.next()) {
            (Some(named), ..) => domains.check(named).map(|()| named.clone())?,
            (None, Some(only), None) => only.name.to_string(),
            _ => return Err(InvalidField::new("domain", "say which `domain` the list is for").into()),
        };
        Ok(Subject { domain, entries: Vec::new(), client: path.get("list").cloned() })
    }
}

impl Resource for RangeList {
    const EXAMPLE: &str = r#"{"effect":"block","key":"remote_address","ranges":["203.0.113.0/24"]}"#;
    const MAX_ITEM_BYTES: usize = Self::MAX_BYTES;
    type Fields = ListFields;

    fn collection(all: &Collections) -> &Arc<Collection<Self>> {
        &all.lists
    }

    fn fields(&self) -> ListFields {
        ListFields {
            effect: Some(self.effect),
            key: Some(self.key.to_string()),
            ranges: None,
            count: Some(self.ranges.count()),
            expires_at: self.expires_at.map(timestamp),
            expires_in: None,
            reason: self.reason.as_deref().map(str::to_owned),
        }
    }

    fn all_fields(&self) -> ListFields {
        ListFields {
            ranges: Some(self.ranges.iter().map(|range| range.to_string()).collect()),
            ..self.fields()
        }
    }

    fn read(fields: ListFields, _: Option<&Domain>, now: Micros, (): &mut ()) -> Result<Self, InvalidField> {
        let effect =
            fields.effect.ok_or_else(|| InvalidField::new("effect", "`effect` is block or exempt"))?;
        let key = fields.key.filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()));
        let key =
            key.ok_or_else(|| InvalidField::new("key", "`key` names the entry that has the address"))?;
        // A failed download must not empty a list.
        let texts =
            fields.ranges.filter(|texts| (1..=Self::MAX_RANGES).contains(&texts.len())).ok_or_else(|| {
                let message = format!("a list has 1 to {} ranges; to empty one, delete it", Self::MAX_RANGES);
                InvalidField::new("ranges", message)
            })?;
        let ranges = texts.iter().enumerate().map(|(index, text)| {
            let not_one = || InvalidField::new(&format!("ranges[{index}]"), not_a_range(text));
            parse_address(text.trim().as_bytes()).ok_or_else(not_one)
        });
        Ok(Self {
            effect,
            key: key.into(),
            ranges: Arc::new(ranges.collect::<Result<_, _>>()?),
            expires_at: expiry(fields.expires_in, fields.expires_at, now)?,
            reason: reason(fields.reason)?.map(Box::from),
        })
    }

    fn review(&self, put @ Put { admin, domain, subject, .. }: &Put) -> Result<Vec<String>, InvalidField> {
        let target = Self::target(&subject.domain, subject.client.as_deref().unwrap_or_default())?;
        if admin.collections.lists.get(&target).is_some_and(|old| old.effect != self.effect) {
            let message =
                "a list with this name has the opposite effect; choose another name, or delete it first";
            return Err(InvalidField::new("effect", message));
        }
        let narrowest = self.ranges.iter().filter(|it| it.addr().is_ipv6()).max_by_key(|it| it.prefix_len());
        Ok(those_due([
            (
                !put.knows_key(self.key.as_bytes()),
                "no rule has this key; the list applies only if Envoy sends it",
            ),
            (
                narrowest.is_some_and(|range| domain.is_sent_wider(&self.key, range)),
                "some IPv6 ranges are narrower than the prefix that requests have under this key, and match none",
            ),
            (self.effect == Treatment::Block && admin.limiter.settings().shadow_mode, SHADOW_MODE_IS_ON),
        ]))
    }
}

pub fn not_a_range(text: &str) -> String {
    format!("{} is not an address or a range such as 203.0.113.0/24", quoted(text))
}
