//! A client's prepaid credits: top-ups, and the balance.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::call::{Answer, Call, reply};
use super::import::require_loaded;
use super::input;
use super::kinds::credits::GrantFields;
use super::kinds::{Put, Resource, new_value};
use super::problem::Problem;
use super::state::Admin;
use super::subject::{ByClient, Naming, Subject, client_subject};
use super::values::may_be_stored;
use crate::fleet::Change;
use crate::overrides::{Grant, InvalidField, Mutation, Owner, Target};
use crate::rules::{RuleSet, quoted};

pub const PATH: &str = "/v1/clients/{client}/credits";
/// An answer lists this many of the newest grants. A backup has all.
const MAX_GRANTS: usize = 1000;

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct CreditsQuery {
    /// Needed if several domains have a `client_key`.
    pub domain: Option<String>,
    /// The limit's name, needed if several have `credits`.
    pub limit: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TopUp {
    /// The limit's name, needed if several have `credits`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    pub limit: Option<String>,
    /// A negative amount corrects.
    #[schema(write_only)]
    pub amount: i64,
    /// Such as the payment's. Each counts once for a client and a limit, however often it is sent.
    #[schema(write_only)]
    pub id: String,
    /// It is kept with the grant, and in the audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Credits {
    pub client: String,
    pub limit: String,
    /// `granted` less `spent`. A report that is larger than all that is left makes it negative.
    pub balance: i64,
    pub granted: i64,
    pub spent: i64,
    /// Up to 1,000, the newest first.
    pub grants: Vec<ListedGrant>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ListedGrant {
    pub id: String,
    #[serde(flatten)]
    pub fields: GrantFields,
}

impl Naming for CreditsQuery {
    fn subject(call: &Call<Self>) -> Result<Subject, Problem> {
        client_subject(call, call.query.domain.as_deref())
    }
}

pub async fn get(call: Call<CreditsQuery>) -> Answer<Credits> {
    let (subject, admin) = (CreditsQuery::subject(&call)?, &call.admin);
    let named = call.query.limit.as_deref();
    // Credits outlive their limit's place in the rules.
    let former = named.map(|limit| owner_of(&subject, limit));
    let former = former.filter(|owner| admin.ledger.tables().wallets.with(owner.wallet(), |_| ()).is_some());
    let owner = former.map_or_else(|| choose(&admin.limiter.rules(), &subject, named), Ok)?;
    Ok(reply(credits(admin, owner).await?))
}

pub async fn add(call: Call<ByClient>) -> Answer<Credits> {
    let (subject, rules) = (ByClient::subject(&call)?, call.admin.limiter.rules());
    Put::of::<Grant>(&call, &rules, &subject)?;
    let TopUp { limit, amount, id, reason } = input::body(&call.body)?;
    let (owner, grants) = (choose(&rules, &subject, limit.as_deref())?, &call.admin.collections.grants);
    let target = owner.grant(&id)?;
    let grant: Grant = new_value(GrantFields { amount, at: None, reason }, None, grants.now().await?)?;

    if let Some(former) = former_limit_with(&call.admin, &rules, &owner, &id, amount).await? {
        let repeated = format!(
            "the id {} has counted already under {}, so nothing is added",
            quoted(&id),
            quoted(&former)
        );
        return Ok(reply(credits(&call.admin, owner).await?).warn(Some(repeated)));
    }

    let mut is_new = false;
    let mutation = Mutation { merge: Grant::MERGE, ..Mutation::set(target.clone(), grant) };
    let result = grants.apply(vec![mutation], |_| is_new = true).await;
    if is_new || may_be_stored(&result) {
        let change = Change::new("credits", if is_new { "granted" } else { "perhaps granted" });
        let what = TopUp { limit: Some(owner.limit.clone()), amount, id: id.clone(), reason: None };
        call.audit(change.of(&subject.domain, &subject.entries).new_value(&what)).await;
    }
    result?;
    if let Some(first) = grants.get(&target).filter(|first| first.amount != amount) {
        let detail = format!(
            "the id {} has granted {} already; correct that under a new id",
            quoted(&id),
            first.amount
        );
        return Err(Problem::new(StatusCode::CONFLICT, detail));
    }
    let repeated =
        (!is_new).then(|| format!("the id {} has counted already, so nothing is added", quoted(&id)));
    Ok(reply(credits(&call.admin, owner).await?).warn(repeated).warn(grants.not_durable()))
}

/// A limit that no longer has credits, under which the client was given this grant. A payment that is sent again after
/// its limit was renamed must not count twice.
async fn former_limit_with(
    admin: &Admin,
    rules: &RuleSet,
    owner: &Owner,
    id: &str,
    amount: i64,
) -> Result<Option<String>, Problem> {
    let grants = &admin.collections.grants;
    grants.catch_up().await?;
    let present = limits_with_credits(rules, &owner.domain);
    let all = admin.ledger.tables().wallets.limits_in(&owner.domain);
    Ok(all.into_iter().filter(|limit| !present.contains(&**limit)).find(|limit| {
        let target = Owner { limit: limit.clone(), ..owner.clone() }.grant(id);
        target.ok().and_then(|target| grants.get(&target)).is_some_and(|grant| grant.amount == amount)
    }))
}

fn owner_of(Subject { domain, client, .. }: &Subject, limit: &str) -> Owner {
    Owner { domain: domain.clone(), client: client.clone().unwrap_or_default(), limit: limit.to_owned() }
}

/// The client's credits for the limit that is `named`, or for the only one that has any.
fn choose(rules: &RuleSet, subject: &Subject, named: Option<&str>) -> Result<Owner, InvalidField> {
    let names = limits_with_credits(rules, &subject.domain);
    match Vec::from_iter(names.iter().filter(|name| named.is_none_or(|named| named == **name)))[..] {
        [limit] => Ok(owner_of(subject, limit)),
        _ => Err(not_one_of("limit", names)),
    }
}

pub fn limits_with_credits<'r>(rules: &'r RuleSet, domain: &str) -> BTreeSet<&'r str> {
    let limits = rules.rules().iter().filter(|rule| *rule.domain == *domain).flat_map(|rule| &rule.limits);
    limits.filter(|limit| limit.credits).filter_map(|limit| limit.name.as_deref()).collect()
}

/// The error about a field that names none of the limits with credits.
pub fn not_one_of(field: &str, names: BTreeSet<&str>) -> InvalidField {
    if names.is_empty() {
        return InvalidField::new(field, "no limit of this domain has `credits: true`");
    }
    let names = Vec::from_iter(names.into_iter().take(20).map(quoted)).join(", ");
    InvalidField::new(field, format!("`{field}` must name one that has credits: {names}"))
}

async fn credits(admin: &Admin, owner: Owner) -> Result<Credits, Problem> {
    let all = &admin.collections.grants;
    require_loaded(all)?;
    // A top-up through another node must show at once, to whoever checks that it has counted.
    all.catch_up().await.map_err(Problem::unavailable)?;
    let (granted, spent) = admin.ledger.granted_and_spent(&owner).await?;
    let targets = admin
        .ledger
        .tables()
        .wallets
        .with(owner.wallet(), |it| Vec::from_iter(it.grants.iter().map(|(target, _)| target.clone())));
    let listed = |target: Target| {
        let (_, id) = Owner::parse(target.domain(), target.name(), "id").ok()?;
        Some(ListedGrant { id, fields: all.get(&target)?.fields() })
    };
    let mut grants = Vec::from_iter(targets.into_iter().flatten().filter_map(listed));
    grants.sort_by_key(|grant| Reverse(grant.fields.at));
    grants.truncate(MAX_GRANTS);
    Ok(Credits { client: owner.client, limit: owner.limit, balance: granted - spent, granted, spent, grants })
}
