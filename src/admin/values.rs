//! The routes that get, set, delete and list values. They serve every kind alike.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};
use utoipa::openapi::{Array, Object, RefOr, Schema};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use super::call::{Answer, Call, in_background, no_content, reply};
use super::description::reference;
use super::input::{self, PageSize, end_page, invalid};
use super::kinds::assignments::AssignmentFields;
use super::kinds::{Put, Resource, new_value};
use super::problem::Problem;
use super::subject::{ForPlan, Naming, Subject};
use crate::fleet::Change;
use crate::overrides::{
    Assignment, Changed, InvalidField, Kind, Merge, Mutation, Target, WriteError, json_text,
};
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
    /// For a shadow, the name of a limit or of a rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub list: Option<String>,
}

impl Place {
    pub fn of<K: Kind>(target: &Target) -> Self {
        let (domain, name) = target.parts();
        let [descriptor, client, limit, list] = ["descriptor", "client", "limit", "list"]
            .map(|field| (K::NAMED_BY == field).then(|| name.to_owned()));
        Self { domain: Some(domain.to_owned()), descriptor, client, limit, list }
    }

    /// The client, the descriptor, the limit or the list.
    pub fn name(&self) -> &str {
        [&self.client, &self.descriptor, &self.limit, &self.list]
            .into_iter()
            .find_map(Option::as_deref)
            .unwrap_or_default()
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
    match subject.client.filter(|_| view.place.list.is_none()) {
        None => view,
        client => View { place: Place { client, ..Place::default() }, ..view },
    }
}

/// What the URL names, and the target of its value of this kind.
fn locate<K: Resource, N: Naming>(call: &Call<N>) -> Result<(Subject, Target), Problem> {
    let mut subject = N::subject(call)?;
    K::redirect(&call.admin, &mut subject);
    let client = subject.client.clone().filter(|_| K::NAMED_BY != "descriptor");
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
    let put = Put::of::<K>(&call, &rules, &subject)?;
    let mut fields = input::body(&call.body)?;
    K::complete(&mut fields, &put)?;
    let value: K = new_value(fields, Some(put.domain), collection.now().await?)?;
    let mut warnings = value.review(&put)?;
    let mutation = Mutation { merge: K::MERGE, ..Mutation::set(target.clone(), value.clone()) };
    let changed = change_limits(&call, &subject, mutation).await?;
    warnings.extend(changed.as_ref().and_then(|changed| value.warn_of_loss(changed.old.as_ref()?)));
    let stored = changed.map_or_else(|| collection.get(&target), |changed| changed.new).unwrap_or(value);
    Ok(reply(show(&rules, subject, &target, &stored)).warn(collection.not_durable()).warn(warnings))
}

/// Changes the fields of an assignment that the body has. One that is null is unset.
pub async fn patch(call: Call<ForPlan>) -> Answer<View<AssignmentFields>> {
    let (subject, target) = locate::<Assignment, _>(&call)?;
    let (collection, rules) = (&call.admin.collections.assignments, call.admin.limiter.rules());
    let put = Put::of::<Assignment>(&call, &rules, &subject)?;
    let (mut fields, given) =
        (input::body::<AssignmentFields>(&call.body)?, input::Object::parse(&call.body)?.0);
    let merge: Option<Merge<_>> = match ["plan", "billing_day"].map(|name| given.contains_key(name)) {
        [true, true] => None,
        [true, false] => Some(Assignment::keep_billing_day),
        [false, true] => Some(Assignment::keep_plan),
        [false, false] => {
            return Err(InvalidField::new("plan", "give a `plan`, a `billing_day` or both").into());
        }
    };
    Assignment::complete(&mut fields, &put)?;
    let sets_any = fields.plan.is_some() || fields.billing_day.is_some();
    let value = sets_any.then(|| Assignment::new(fields.plan.as_deref(), fields.billing_day)).transpose()?;
    let warnings = value.as_ref().map(|value| value.review(&put)).transpose()?.unwrap_or_default();
    let changed = change_limits(&call, &subject, Mutation { target: target.clone(), value, merge }).await?;
    let stored = changed.map_or_else(|| collection.get(&target), |changed| changed.new);
    let fields = stored.map(|value| value.fields_under(Some(put.domain))).unwrap_or_default();
    let place = Place { client: subject.client.clone(), ..Place::default() };
    Ok(reply(View { place, fields }).warn(collection.not_durable()).warn(warnings))
}

pub async fn delete<K: Resource, N: Naming>(call: Call<N>) -> Answer<()> {
    let (subject, target) = locate::<K, N>(&call)?;
    let changed = change_limits(&call, &subject, Mutation::<K>::delete(target.clone())).await?;
    let beneath = changed.ok_or_else(|| missing::<K>(&target))?.old.and_then(|old| old.after_expiry());
    let warning =
        beneath.map(|it| format!("the lasting {} {} is deleted too", K::NAME, json_text(&it.fields())));
    Ok(no_content().warn(warning))
}

/// As `apply`, for a change that may lower the subject's rates.
async fn change_limits<K: Resource>(
    call: &Call<impl Sync>,
    Subject { domain, entries, .. }: &Subject,
    mutation: Mutation<K>,
) -> Result<Option<Changed<K>>, WriteError> {
    let before =
        if entries.is_empty() { Vec::new() } else { call.admin.limiter.refilling_buckets(domain, entries) };
    let changed = apply(call, mutation).await?;
    if changed.is_some() && !before.is_empty() {
        call.admin.limiter.keep_drained(domain, entries, &before).await;
    }
    Ok(changed)
}

/// Sets or deletes one value, and records that. The result is `None` if it changed nothing.
pub async fn apply<K: Resource>(
    call: &Call<impl Sync>,
    mutation: Mutation<K>,
) -> Result<Option<Changed<K>>, WriteError> {
    let (collection, mut changed) = (K::collection(&call.admin.collections), None);
    let (target, old) = (mutation.target.clone(), collection.get(&mutation.target));
    let new = mutation.outcome(old.as_ref());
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
        let domains = admin.domains();
        let is_wanted = |(target, value): &(Target, K)| {
            domains.has(target.domain())
                && contains.as_ref().is_none_or(|text| target.name().contains(text))
                && plan.as_deref().is_none_or(|plan| value.plan() == Some(plan))
        };
        let values = K::collection(&admin.collections).values(domain.as_deref(), after);
        let mut found: Vec<_> = values.filter(is_wanted).take(size + 1).collect();
        let next = end_page(&mut found, size, |(last, _)| BASE64.encode(json_text(&last.parts())));
        let mut views: Vec<_> =
            found.iter().map(|(target, value)| view(&domains.rules, target, value)).collect();
        views.iter_mut().for_each(|view| K::to_listed(&mut view.fields));
        reply(Page { list: [(K::PLURAL.to_owned(), views)].into(), next })
    })
    .await
}

fn read_cursor(text: &str) -> Result<Target, InvalidField> {
    let parts = BASE64.decode(text).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let [domain, name]: [String; 2] = parts.ok_or_else(|| invalid("after"))?;
    Ok(Target::unchecked(&domain, &name))
}
