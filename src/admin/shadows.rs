//! The routes that set and end the shadow of a limit. Its fields are in `kinds/shadows.rs`.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::call::{Answer, Call, in_background, no_content, reply};
use super::input::NoQuery;
use super::kinds::shadows::ShadowFields;
use super::kinds::{Put, Resource, parse_value};
use super::problem::Problem;
use super::state::Admin;
use super::subject::{Subject, known_domain};
use super::values::{Place, View, apply};
use crate::overrides::{Kind, Mutation, Shadow, Target};
use crate::rules::unknown;

fn target(Call { admin, path, .. }: &Call<NoQuery>) -> Result<Target, Problem> {
    let [domain, limit] = ["domain", "limit"].map(|name| path.get(name).map_or("", String::as_str));
    admin.domains().check(domain)?;
    Ok(Shadow::target(domain, limit)?)
}

/// Fails unless the name is that of one of the domain's limits or rules. In an incident, a typing mistake must not
/// look like a success.
fn check_name(admin: &Admin, target: &Target) -> Result<(), Problem> {
    let mut names = BTreeSet::new();
    admin.limiter.for_each_rule(|rule, name, _| {
        if *rule.domain == *target.domain() && !rule.limits.is_empty() {
            names.extend(rule.limits.iter().filter_map(|limit| limit.name.clone()).chain([Arc::clone(name)]));
        }
    });
    if names.contains(target.name()) {
        return Ok(());
    }
    let known = names.iter().map(|name| &**name);
    Err(Problem::not_found(unknown("this domain has no limit or rule", target.name(), known)))
}

pub async fn put(call: Call<NoQuery>) -> Answer<View<ShadowFields>> {
    let (target, admin, rules) = (target(&call)?, &call.admin, call.admin.limiter.rules());
    let (domain, shadows) = (known_domain(&rules, target.domain())?, &admin.collections.shadows);
    let checked = (Arc::clone(admin), target.clone());
    in_background(move || check_name(&checked.0, &checked.1)).await??;

    let body: &[u8] = if call.body.is_empty() { b"{}" } else { &call.body };
    let shadow: Shadow = parse_value(body, Some(domain), shadows.now().await?)?;
    let subject = Subject { domain: target.domain().to_owned(), entries: Vec::new(), client: None };
    let warnings =
        shadow.review(&Put { admin, rules: &rules, domain, subject: &subject, is_forced: false })?;
    let view = View { place: Place::of::<Shadow>(&target), fields: shadow.fields() };
    apply(&call, Mutation::set(target, shadow)).await?;
    Ok(reply(view).warn(shadows.not_durable()).warn(warnings))
}

pub async fn delete(call: Call<NoQuery>) -> Answer<()> {
    let changed = apply(&call, Mutation::<Shadow>::delete(target(&call)?)).await?;
    changed.map(|_| no_content()).ok_or_else(|| Problem::not_found("this limit has no shadow"))
}
