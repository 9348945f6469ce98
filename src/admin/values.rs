//! The routes that get, set, delete and list values. They serve overrides, assignments, boosts and blocks alike.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{StatusCode, Uri};
use serde::Serialize;

use super::caller::Caller;
use super::changes;
use super::kinds::{Put, Resource};
use super::problem::{Problem, in_background};
use super::query::{page_size, parameters};
use super::state::Admin;
use super::subject::{Subject, known_domain};
use super::{body, warning};
use crate::overrides::{Assignment, InvalidField, Kind, Mutation, Target, json_text};
use crate::rules::RuleSet;

/// A value in an answer or a backup, with what it applies to.
#[derive(Serialize)]
pub struct View<'a, K> {
    #[serde(skip_serializing_if = "Option::is_none")]
    domain: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    descriptor: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    client: Option<&'a str>,
    #[serde(flatten)]
    value: &'a K,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    unknown_plan: bool,
}

impl<'a, K: Resource> View<'a, K> {
    pub fn new(target: &'a Target, value: &'a K) -> Self {
        let (domain, name) = target.parts();
        let [descriptor, client] =
            ["descriptor", "client"].map(|field| (K::NAMED_BY == field).then_some(name));
        Self { domain: Some(domain), descriptor, client, value, unknown_plan: false }
    }

    /// Says so if the value names a plan that the rules do not have.
    fn checked_against(self, rules: &RuleSet) -> Self {
        let domain = self.domain.and_then(|name| rules.domain(name.as_bytes()));
        let is_known = |plan: &str| domain.is_some_and(|domain| domain.knows_plan(plan.as_bytes()));
        Self { unknown_plan: self.value.plan().is_some_and(|plan| !is_known(plan)), ..self }
    }
}

/// The value, with the client or the descriptor by which the request named it.
fn show<K: Resource>(admin: &Admin, subject: &Subject, target: &Target, value: &K) -> Response {
    let view = View::new(target, value).checked_against(&admin.limiter.rules());
    match subject.client.as_deref() {
        Some(client) => Json(View { domain: None, descriptor: None, client: Some(client), ..view }),
        None => Json(view),
    }
    .into_response()
}

fn missing<K: Kind>(target: &Target) -> Problem {
    let (domain, name) = target.parts();
    Problem::new(StatusCode::NOT_FOUND, format!("there is no {} for {name} in domain {domain:?}", K::NAME))
}

pub async fn get<K: Resource>(
    State(admin): State<Arc<Admin>>,
    subject: Subject,
) -> Result<Response, Problem> {
    let target = K::target_of(&subject)?;
    let value = K::collection(&admin.collections).get(&target).ok_or_else(|| missing::<K>(&target))?;
    Ok(show(&admin, &subject, &target, &value))
}

pub async fn put<K: Resource>(
    State(admin): State<Arc<Admin>>,
    subject: Subject,
    caller: Caller,
    bytes: Bytes,
) -> Result<Response, Problem> {
    let (target, collection) = (K::target_of(&subject)?, K::collection(&admin.collections));
    let rules = admin.limiter.rules();
    let domain = known_domain(&rules, &subject.domain)?;
    subject.check_addresses(domain, K::MATCHES_RANGES)?;
    let value: K = body::parse_value(&bytes, Some(domain), collection.now().await?)?;
    let mut warnings = value.review(&Put { admin: &admin, rules: &rules, domain, subject: &subject })?;
    let changed = changes::apply_one(&admin, caller, Mutation::set(target.clone(), value.clone())).await?;
    warnings.extend(changed.and_then(|changed| value.warn_of_loss(&changed.old?)));
    let warnings = warning::headers(collection.not_durable().into_iter().chain(warnings));
    Ok((warnings, show(&admin, &subject, &target, &value)).into_response())
}

pub async fn delete<K: Resource>(
    State(admin): State<Arc<Admin>>,
    subject: Subject,
    caller: Caller,
) -> Result<StatusCode, Problem> {
    let target = K::target_of(&subject)?;
    match changes::apply_one::<K>(&admin, caller, Mutation::delete(target.clone())).await? {
        None => Err(missing::<K>(&target)),
        Some(_) => Ok(StatusCode::NO_CONTENT),
    }
}

pub async fn list<K: Resource>(State(admin): State<Arc<Admin>>, uri: Uri) -> Result<Response, Problem> {
    let [domain, contains, plan, after, limit] =
        parameters(&uri, ["domain", "contains", "plan", "after", "limit"])?;
    if plan.is_some() && K::PLURAL != Assignment::PLURAL {
        return Err(InvalidField::new("plan", "this route has no parameter `plan`").into());
    }
    let after = after.as_deref().map(read_cursor).transpose()?;
    let size = page_size(limit)?;
    let page = in_background(move || {
        let is_wanted = |(target, value): &(Target, K)| {
            contains.as_ref().is_none_or(|text| target.name().contains(text))
                && plan.as_deref().is_none_or(|plan| value.plan() == Some(plan))
        };
        let values = K::collection(&admin.collections).values(domain.as_deref(), after);
        let mut found: Vec<_> = values.filter(is_wanted).take(size + 1).collect();
        let next = (found.len() > size).then(|| write_cursor(&found[size - 1].0));
        found.truncate(size);
        let rules = admin.limiter.rules();
        let views = found.iter().map(|(target, value)| View::new(target, value).checked_against(&rules));
        format!("{{\"{}\":{},\"next\":{}}}", K::PLURAL, json_text(&Vec::from_iter(views)), json_text(&next))
    });
    Ok(([(CONTENT_TYPE, "application/json")], page.await?).into_response())
}

fn write_cursor(last: &Target) -> String {
    BASE64.encode(json_text(&last.parts()))
}

fn read_cursor(text: &str) -> Result<Target, InvalidField> {
    let parts = BASE64.decode(text).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let [domain, name]: [String; 2] =
        parts.ok_or_else(|| InvalidField::new("after", "`after` must be the `next` of a page"))?;
    Ok(Target::unchecked(&domain, &name))
}
