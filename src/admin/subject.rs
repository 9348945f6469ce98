//! What a request's URL names: a client or a descriptor.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use http::StatusCode;
use http::request::Parts;

use super::body;
use super::problem::Problem;
use super::query::parameters;
use super::state::Admin;
use crate::overrides::{InvalidField, Target};
use crate::rules::{Domain, Entry, RuleSet};

/// How many domains the error about an ambiguous client lists.
const MAX_DOMAINS_LISTED: usize = 20;

pub struct Subject {
    pub domain: String,
    pub entries: Vec<Entry>,
    /// The client's name, if the URL gave one in place of a descriptor.
    pub client: Option<String>,
}

impl Subject {
    /// Refuses an address that no request has, since a change for it would do nothing.
    pub fn check_addresses(&self, domain: &Domain, by_range: bool) -> Result<(), InvalidField> {
        let field = if self.client.is_some() { "client" } else { "descriptor" };
        domain.check_addresses(&self.entries, by_range).map_err(|fix| InvalidField::new(field, fix))
    }

    /// The target of an assignment or a boost, whose routes name only clients.
    pub fn client_target(&self) -> Result<Target, InvalidField> {
        Target::client(&self.domain, self.client.as_deref().unwrap_or_default())
    }
}

impl FromRequestParts<Arc<Admin>> for Subject {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, admin: &Arc<Admin>) -> Result<Self, Problem> {
        let Path(mut path) =
            Path::<HashMap<String, String>>::from_request_parts(parts, admin).await.map_err(|_| {
                InvalidField::new("path", "the path must be UTF-8; in a descriptor, `\\xFF` is a raw byte")
            })?;
        let Some(client) = path.remove("client") else {
            parameters(&parts.uri, ["reason"])?;
            let [domain, descriptor] =
                ["domain", "descriptor"].map(|name| path.remove(name).unwrap_or_default());
            return Ok(Self { domain, entries: body::parse_descriptor(&descriptor)?, client: None });
        };
        let [named, _] = parameters(&parts.uri, ["domain", "reason"])?;
        let rules = admin.limiter.rules();
        let (domain, key) = client_domain(&rules, named.as_deref())?;
        let entry = Entry { key: key.to_owned().into(), value: client.clone().into() };
        Ok(Self { domain: domain.name.to_string(), entries: vec![entry], client: Some(client) })
    }
}

pub fn known_domain<'r>(rules: &'r RuleSet, name: &str) -> Result<&'r Domain, Problem> {
    let missing = || Problem::new(StatusCode::NOT_FOUND, format!("the rules have no domain {name:?}"));
    rules.domain(name.as_bytes()).ok_or_else(missing)
}

/// The domain that clients are named in, and its `client_key`. It need not be `named` if only one has such a key.
pub fn client_domain<'r>(rules: &'r RuleSet, named: Option<&str>) -> Result<(&'r Domain, &'r str), Problem> {
    let candidates = match named {
        Some(name) => std::slice::from_ref(known_domain(rules, name)?),
        None => rules.domains(),
    };
    Ok(only_client_key(candidates)?)
}

pub fn only_client_key(domains: &[Domain]) -> Result<(&Domain, &str), InvalidField> {
    let keyed = domains.iter().filter_map(|domain| Some((domain, domain.client_key.as_deref()?)));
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
