//! The domains and lists of keys that met no rule, each with the rule that is nearest to it.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Report, report};
use crate::admin::call::{Answer, Call, in_background};
use crate::admin::input::PageSize;
use crate::admin::state::Admin;
use crate::fleet::Scope;
use crate::limiter::{MissKind, Unmatched};
use crate::rules::Rule;
use crate::rules::explain::RuleSummary;

/// At most this many of a domain's lists of keys are compared with each row.
const MAX_KEY_LISTS: usize = 2000;

/// The first rule of each list of keys, by domain.
type Candidates = HashMap<Arc<str>, HashMap<String, (Arc<Rule>, Arc<str>)>>;

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct UnmatchedQuery {
    /// Whose figures to give. By default the fleet's.
    scope: Option<Scope>,
    /// Only those of this domain.
    domain: Option<String>,
    limit: PageSize,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Misses {
    pub unmatched: Vec<MissedKeys>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct MissedKeys {
    pub kind: MissKind,
    pub domain: String,
    /// Joined by commas.
    pub keys: Option<String>,
    pub count: u64,
    pub idle_seconds: u64,
    pub nearest: Option<Nearest>,
}

/// The likeliest rule, or for an unknown domain the likeliest domain.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Nearest {
    pub domain: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
}

pub async fn list(Call { admin, query, .. }: Call<UnmatchedQuery>) -> Answer<Report<Misses>> {
    let size = query.limit.get()?;
    let (coverage, summary) = admin.fleet.figures(query.scope.unwrap_or(Scope::Fleet)).await;
    in_background(move || {
        let (mut rows, domains) = (summary.unmatched, admin.domains());
        rows.retain(|row| admin.scope.has(&row.domain));
        rows.retain(|row| row.kind() == MissKind::Domain || domains.has(&row.domain));
        rows.retain(|row| query.domain.as_ref().is_none_or(|domain| *domain == row.domain));
        // Values that match nothing are often meant, so they come after the sure mistakes.
        rows.sort_by_key(|row| (row.kind() == MissKind::Values, Reverse(row.count)));
        let candidates = if rows.is_empty() { Candidates::new() } else { candidates(&admin) };
        let unmatched = rows.into_iter().take(size).map(|row| show(&admin, &candidates, row)).collect();
        report(coverage, Misses { unmatched })
    })
    .await
}

fn candidates(admin: &Admin) -> Candidates {
    let mut candidates = Candidates::new();
    admin.limiter.for_each_rule(|rule, name, _| {
        let lists = candidates.entry(Arc::clone(&rule.domain)).or_default();
        if lists.len() < MAX_KEY_LISTS {
            let keys: Vec<_> = rule.levels.iter().map(|level| &*level.key).collect();
            lists.entry(keys.join(",")).or_insert_with(|| (Arc::clone(rule), Arc::clone(name)));
        }
    });
    candidates
}

fn show(admin: &Admin, candidates: &Candidates, row: Unmatched) -> MissedKeys {
    let (nearest, keys) = match row.kind() {
        MissKind::Domain => (nearest_domain(admin, &row.domain), None),
        MissKind::Keys | MissKind::Values => (nearest_rule(candidates, &row), Some(row.keys.clone())),
    };
    let Unmatched { count, idle_seconds, .. } = row;
    MissedKeys { kind: row.kind(), domain: row.domain, keys, count, idle_seconds, nearest }
}

fn nearest_domain(admin: &Admin, domain: &str) -> Option<Nearest> {
    let nearest = admin
        .limiter
        .rules()
        .explain_unknown_domain(domain)
        .miss?
        .nearest
        .into_iter()
        .find(|it| admin.scope.has(&it.name))?;
    Some(Nearest { domain: nearest.name, rule: None, path: None, location: None })
}

fn nearest_rule(candidates: &Candidates, row: &Unmatched) -> Option<Nearest> {
    // Sorting the keys first finds the rule that has them in another order.
    let sorted = |keys: &str| {
        let mut keys: Vec<_> = keys.split(',').map(str::to_lowercase).collect();
        keys.sort();
        keys.join(",")
    };
    let sent = sorted(&row.keys);
    let (_, (rule, name)) = candidates.get(&*row.domain)?.iter().min_by_key(|(keys, (rule, _))| {
        (strsim::levenshtein(&sorted(keys), &sent), **keys != row.keys, rule.index)
    })?;
    let RuleSummary { path, location, .. } = RuleSummary::from(&**rule);
    let (domain, rule) = (rule.domain.to_string(), Some(name.to_string()));
    Some(Nearest { domain, rule, path: Some(path), location: Some(location) })
}
