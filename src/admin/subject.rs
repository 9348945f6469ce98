//! What a request's URL names: a client or a descriptor.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use super::call::Call;
use super::input::{self, NoQuery};
use super::problem::Problem;
use super::state::OwnDomains;
use crate::overrides::InvalidField;
use crate::rules::{Domain, Entry, RuleSet};
use crate::telemetry::secrets;

/// How many domains the error about an ambiguous client lists.
const MAX_DOMAINS_LISTED: usize = 20;

pub struct Subject {
    pub domain: String,
    pub entries: Vec<Entry>,
    /// The name of a client or of a list, if the URL gave one in place of a descriptor.
    pub client: Option<String>,
}

impl Subject {
    /// Refuses an address or a mask that no request has, since a change for it would do nothing.
    pub fn check_addresses(&self, domain: &Domain, by_range: bool) -> Result<(), InvalidField> {
        let field = if self.client.is_some() { "client" } else { "descriptor" };
        if !by_range && self.entries.iter().any(|entry| secrets::is_mask(&entry.value)) {
            return Err(InvalidField::new(
                field,
                "this is the mask of a credential, which only a block takes; give the value",
            ));
        }
        domain.check_addresses(&self.entries, by_range).map_err(|fix| InvalidField::new(field, fix))
    }
}

/// The query of a route that names a subject.
pub trait Naming: DeserializeOwned + IntoParams + Send + Sync + 'static {
    fn subject(call: &Call<Self>) -> Result<Subject, Problem>;

    fn is_forced(&self) -> bool {
        false
    }
}

/// For a path with a `{client}`.
#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ByClient {
    /// Needed if several domains have a `client_key`.
    pub domain: Option<String>,
}

/// For a change of a `{client}`'s plan.
#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct ForPlan {
    /// Needed if several domains have a `client_key`.
    pub domain: Option<String>,
    /// Store a plan that the rules do not have.
    pub force: bool,
}

/// For a path with a `{domain}` and a `{descriptor}`.
pub type ByDescriptor = NoQuery;

impl Naming for ByClient {
    fn subject(call: &Call<Self>) -> Result<Subject, Problem> {
        client_subject(call, call.query.domain.as_deref())
    }
}

impl Naming for ForPlan {
    fn subject(call: &Call<Self>) -> Result<Subject, Problem> {
        client_subject(call, call.query.domain.as_deref())
    }

    fn is_forced(&self) -> bool {
        self.force
    }
}

pub fn client_subject<Q>(
    Call { admin, path, .. }: &Call<Q>,
    domain: Option<&str>,
) -> Result<Subject, Problem> {
    let (domains, client) = (admin.domains(), path.get("client").cloned().unwrap_or_default());
    let (domain, key) = client_domain(&domains, domain)?;
    let entry = Entry { key: key.to_owned().into(), value: client.clone().into() };
    Ok(Subject { domain: domain.name.to_string(), entries: vec![entry], client: Some(client) })
}

impl Naming for ByDescriptor {
    fn subject(call: &Call<Self>) -> Result<Subject, Problem> {
        descriptor_subject(call)
    }
}

pub fn descriptor_subject<Q>(Call { admin, path, .. }: &Call<Q>) -> Result<Subject, Problem> {
    let [domain, descriptor] =
        ["domain", "descriptor"].map(|name| path.get(name).cloned().unwrap_or_default());
    admin.domains().check(&domain)?;
    Ok(Subject { domain, entries: input::entries(&descriptor)?, client: None })
}

pub fn known_domain<'r>(rules: &'r RuleSet, name: &str) -> Result<&'r Domain, Problem> {
    rules.domain(name.as_bytes()).ok_or_else(|| Problem::unknown_domain(name))
}

/// The domain that clients are named in, and its `client_key`. It need not be `named` if only one has such a key.
pub fn client_domain<'r>(
    domains: &'r OwnDomains,
    named: Option<&str>,
) -> Result<(&'r Domain, &'r str), Problem> {
    let Some(name) = named else { return Ok(only_client_key(domains.iter())?) };
    domains.check(name)?;
    Ok(only_client_key([known_domain(&domains.rules, name)?])?)
}

pub fn only_client_key<'r>(
    domains: impl IntoIterator<Item = &'r Domain>,
) -> Result<(&'r Domain, &'r str), InvalidField> {
    let keyed = domains.into_iter().filter_map(|domain| Some((domain, domain.client_key.as_deref()?)));
    match keyed.take(MAX_DOMAINS_LISTED).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] => Err(InvalidField::new(
            "domain",
            "a client's name needs a `client_key` in its domain; add one, or give the domain and the descriptor",
        )),
        ref several => {
            let names: Vec<&str> = several.iter().map(|(domain, _)| &*domain.name).collect();
            Err(InvalidField::new(
                "domain",
                format!("several domains have a `client_key`; set `domain` to one of {}", names.join(", ")),
            ))
        }
    }
}
