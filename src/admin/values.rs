//! The routes that get, set, delete and list values. They serve every kind alike.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};
use utoipa::openapi::{Array, Object, RefOr, Schema};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use super::call::{Answer, Call, in_background, no_content, reply};
use super::description::reference;
use super::input::{PageSize, end_page, invalid};
use super::kinds::{Put, Resource, parse_value};
use super::problem::Problem;
use super::subject::{Naming, Subject, known_domain};
use crate::fleet::Change;
use crate::overrides::{Changed, InvalidField, Kind, Mutation, Target, WriteError, json_text};
use crate::rules::{RuleSet, descriptor};
use crate::store::StoreError;

/// What a value applies to. The reply about a `{client}` has only `client`.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Place {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub descriptor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
}

impl Place {
    pub fn of<K: Kind>(target: &Target) -> Self {
        let (domain, name) = target.parts();
        let [descriptor, client] =
            ["descriptor", "client"].map(|field| (K::NAMED_BY == field).then(|| name.to_owned()));
        Self { domain: Some(domain.to_owned()), descriptor, client }
    }

    /// The client or the descriptor.
    pub fn name(&self) -> &str {
        self.client.as_deref().or(self.descriptor.as_deref()).unwrap_or_default()
    }
}

/// A value in an answer or a backup, with what it applies to.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct View<Fields> {
    #[serde(flatten)]
    pub place: Place,
    #[serde(flatten)]
    pub fields: Fields,
}

/// A page of values. Its one list has the name `K::PLURAL`.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Page<K: Resource> {
    #[serde(flatten)]
    pub list: BTreeMap<String, Vec<View<K::Fields>>>,
    pub next: Option<String>,
}

impl<K: Resource> ToSchema for Page<K> {}

impl<K: Resource> PartialSchema for Page<K> {
    fn schema() -> RefOr<Schema> {
        let page = Object::builder().property(K::PLURAL, Array::new(reference::<View<K::Fields>>()));
        page.required(K::PLURAL).property("next", Option::<String>::schema()).into()
    }
}

#[derive(Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// Only those of this domain
    #[arg(long, short)]
    pub domain: Option<String>,
    /// Only those on this plan
    #[arg(long)]
    pub plan: Option<String>,
    /// Only those with this text in their name
    #[arg(long, value_name = "TEXT")]
    pub contains: Option<String>,
    /// The `next` of the page before
    #[arg(skip)]
    pub after: Option<String>,
    #[arg(skip)]
    pub limit: PageSize,
}

fn view<K: Resource>(rules: &RuleSet, target: &Target, value: &K) -> View<K::Fields> {
    View {
        place: Place::of::<K>(target),
        fields: value.fields_under(rules.domain(target.domain().as_bytes())),
    }
}

/// The value, with the client or the descriptor by which the request named it.
fn show<K: Resource>(rules: &RuleSet, subject: Subject, target: &Target, value: &K) -> View<K::Fields> {
    let view = view(rules, target, value);
    match subject.client {
        None => view,
        client => View { place: Place { client, ..Place::default() }, ..view },
    }
}

/// What the URL names, and the target of its value of this kind.
fn locate<K: Kind, N: Naming>(call: &Call<N>) -> Result<(Subject, Target), Problem> {
    let subject = N::subject(call)?;
    let client = subject.client.clone().filter(|_| K::NAMED_BY == "client");
    let target = K::target(&subject.domain, &client.unwrap_or_else(|| descriptor::write(&subject.entries)))?;
    Ok((subject, target))
}

fn missing<K: Kind>(target: &Target) -> Problem {
    let (domain, name) = target.parts();
    Problem::not_found(format!("there is no {} for {name} in domain {domain:?}", K::NAME))
}

pub async fn get<K: Resource, N: Naming>(call: Call<N>) -> Answer<View<K::Fields>> {
    let (subject, target) = locate::<K, N>(&call)?;
    let value = K::collection(&call.admin.collections).get(&target).ok_or_else(|| missing::<K>(&target))?;
    Ok(reply(show(&call.admin.limiter.rules(), subject, &target, &value)))
}

pub async fn put<K: Resource, N: Naming>(call: Call<N>) -> Answer<View<K::Fields>> {
    let (subject, target) = locate::<K, N>(&call)?;
    let (collection, rules) = (K::collection(&call.admin.collections), call.admin.limiter.rules());
    let domain = known_domain(&rules, &subject.domain)?;
    subject.check_addresses(domain, K::MATCHES_RANGES)?;
    let value: K = parse_value(&call.body, Some(domain), collection.now().await?)?;
    let mut warnings = value.review(&Put { admin: &call.admin, rules: &rules, domain, subject: &subject })?;
    let changed = apply(&call, Mutation::set(target.clone(), value.clone())).await?;
    warnings.extend(changed.and_then(|changed| value.warn_of_loss(&changed.old?)));
    Ok(reply(show(&rules, subject, &target, &value)).warn(collection.not_durable()).warn(warnings))
}

pub async fn delete<K: Resource, N: Naming>(call: Call<N>) -> Answer<()> {
    let (_, target) = locate::<K, N>(&call)?;
    let changed = apply(&call, Mutation::<K>::delete(target.clone())).await?;
    changed.map(|_| no_content()).ok_or_else(|| missing::<K>(&target))
}

/// Sets or deletes one value, and records that. The result is `None` if it changed nothing.
pub async fn apply<K: Resource>(
    call: &Call<impl Sync>,
    mutation: Mutation<K>,
) -> Result<Option<Changed<K>>, WriteError> {
    let (collection, mut changed) = (K::collection(&call.admin.collections), None);
    let (target, old, new) =
        (mutation.target.clone(), collection.get(&mutation.target), mutation.value.clone());
    let result = collection.apply(vec![mutation], |change| changed = Some(change)).await;
    let change = |action, old: &Option<K>, new: &Option<K>| {
        Change::of_target::<K>(action, &target)
            .old(&old.as_ref().map(K::fields))
            .new_value(&new.as_ref().map(K::fields))
    };
    if let Some(changed) = &changed {
        call.audit(change("changed", &changed.old, &changed.new)).await;
    } else if may_be_stored(&result) {
        call.audit(change("perhaps changed", &old, &new)).await;
    }
    result.map(|()| changed)
}

/// Whether a write failed after it was sent. It must be recorded now: if it was stored, sending it again changes
/// nothing, and so leaves no entry.
pub fn may_be_stored(result: &Result<(), WriteError>) -> bool {
    matches!(result, Err(WriteError::Store(StoreError::MayHaveRun(_))))
}

pub async fn list<K: Resource>(Call { admin, query, .. }: Call<ListQuery>) -> Answer<Page<K>> {
    let ListQuery { domain, plan, contains, after, limit } = query;
    let (after, size) = (after.as_deref().map(read_cursor).transpose()?, limit.get()?);
    in_background(move || {
        let is_wanted = |(target, value): &(Target, K)| {
            contains.as_ref().is_none_or(|text| target.name().contains(text))
                && plan.as_deref().is_none_or(|plan| value.plan() == Some(plan))
        };
        let values = K::collection(&admin.collections).values(domain.as_deref(), after);
        let mut found: Vec<_> = values.filter(is_wanted).take(size + 1).collect();
        let next = end_page(&mut found, size, |(last, _)| BASE64.encode(json_text(&last.parts())));
        let rules = admin.limiter.rules();
        let views = found.iter().map(|(target, value)| view(&rules, target, value)).collect();
        reply(Page { list: [(K::PLURAL.to_owned(), views)].into(), next })
    })
    .await
}

fn read_cursor(text: &str) -> Result<Target, InvalidField> {
    let parts = BASE64.decode(text).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let [domain, name]: [String; 2] = parts.ok_or_else(|| invalid("after"))?;
    Ok(Target::unchecked(&domain, &name))
}
