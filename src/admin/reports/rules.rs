//! The rules in force, with their hits, and each domain's named limits.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Report, report};
use crate::admin::call::{Answer, Call, in_background, reply};
use crate::admin::input::{OnlyDomain, PageSize};
use crate::admin::state::Admin;
use crate::fleet::{Counts, Scope, Summary, id_of};
use crate::limiter::RuleHits;
use crate::rules::explain::{LimitSummary, RuleSummary};
use crate::rules::{Domain, Rule, RuleSet};

/// The most named limits that are listed for one domain.
const MAX_LIMITS: usize = 100;

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct RulesQuery {
    /// Whose figures to give. By default the node's.
    scope: Option<Scope>,
    /// Only those of this domain.
    domain: Option<String>,
    /// Only rules with this text in their domain or their path.
    contains: Option<String>,
    /// Only the rule of this name.
    rule: Option<String>,
    limit: PageSize,
}

#[derive(Serialize, ToSchema)]
pub struct Rules {
    hits: RuleHits,
    matching: usize,
    /// For the fleet, the most refused and then the busiest come first. For a node they are in the order of the files.
    rules: Vec<RuleInForce>,
}

#[derive(Serialize, ToSchema)]
struct RuleInForce {
    domain: String,
    /// Its name in the other routes, which is its path in metrics.
    rule: String,
    #[serde(flatten)]
    summary: RuleSummary,
    hits: RuleHits,
    per_second: Rates,
}

/// Hits a second, weighted to the last few seconds.
#[derive(Serialize, ToSchema)]
struct Rates {
    admitted: f64,
    refused: f64,
    shadow_refused: f64,
}

struct Row {
    rule: Arc<Rule>,
    name: Arc<str>,
    hits: RuleHits,
    /// In hundredths of a hit a second.
    rates: Counts,
}

pub async fn list(Call { admin, query, .. }: Call<RulesQuery>) -> Answer<Report<Rules>> {
    let RulesQuery { scope, domain, contains, rule: name, limit } = query;
    let size = limit.get()?;
    let (coverage, summary) = admin.fleet.figures(scope.unwrap_or(Scope::Node)).await;
    in_background(move || {
        let mut rows = rows(&admin, &summary, coverage.scope);
        rows.retain(|row| admin.scope.has(&row.rule.domain));
        let hits = if admin.scope.is_whole() { summary.hits.into() } else { total_hits(&rows) };
        rows.retain(|row| name.as_ref().is_none_or(|name| **name == *row.name));
        rows.retain(|row| domain.as_ref().is_none_or(|domain| **domain == *row.rule.domain));
        if let Some(text) = contains {
            rows.retain(|Row { rule, .. }| {
                rule.domain.contains(&text) || RuleSummary::from(&**rule).path.contains(&text)
            });
        }
        let matching = rows.len();
        rows.sort_by_key(|Row { hits, rates, .. }| {
            Reverse((rates.refused, hits.refused, hits.shadow_refused, rates.admitted, hits.admitted))
        });
        rows.truncate(size);
        if coverage.scope == Scope::Node {
            rows.sort_by_key(|row| row.rule.index);
        }
        report(coverage, Rules { hits, matching, rules: rows.iter().map(show).collect() })
    })
    .await
}

fn rows(admin: &Admin, summary: &Summary, scope: Scope) -> Vec<Row> {
    let by_id: HashMap<_, _> = summary.rules.iter().map(|figures| (figures.id, *figures)).collect();
    let mut rows = Vec::new();
    admin.limiter.for_each_rule(|rule, name, own_hits| {
        let figures = by_id.get(&id_of(name)).copied().unwrap_or_default();
        // A summary's rules are up to a second old, and this node's own counters are not.
        let hits = if scope == Scope::Node { own_hits } else { figures.hits.into() };
        rows.push(Row { rule: Arc::clone(rule), name: Arc::clone(name), hits, rates: figures.rates });
    });
    rows
}

fn total_hits(rows: &[Row]) -> RuleHits {
    let sum =
        |count: fn(&RuleHits) -> u64| rows.iter().map(|row| count(&row.hits)).fold(0, u64::saturating_add);
    RuleHits {
        admitted: sum(|it| it.admitted),
        refused: sum(|it| it.refused),
        shadow_refused: sum(|it| it.shadow_refused),
    }
}

fn show(Row { rule, name, hits, rates }: &Row) -> RuleInForce {
    let [admitted, refused, shadow_refused, _] = rates.to_array().map(|hundredths| hundredths as f64 / 100.0);
    let (domain, per_second) = (rule.domain.to_string(), Rates { admitted, refused, shadow_refused });
    RuleInForce {
        domain,
        rule: name.to_string(),
        summary: RuleSummary::from(&**rule),
        hits: *hits,
        per_second,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Domains {
    domains: Vec<NamedLimits>,
}

#[derive(Serialize, ToSchema)]
struct NamedLimits {
    name: String,
    /// One for each name, up to 100, the metered first.
    limits: Vec<NamedLimit>,
    /// How many names the domain's limits have.
    named: usize,
}

#[derive(Serialize, ToSchema)]
struct NamedLimit {
    #[serde(flatten)]
    summary: LimitSummary,
    /// A boost can give one client another amount of it.
    is_boostable: bool,
}

/// The console makes a boost's form from this, and its choice of usage.
pub async fn domains(Call { admin, query, .. }: Call<OnlyDomain>) -> Answer<Domains> {
    let own = admin.domains();
    in_background(move || {
        let is_wanted = |domain: &&Domain| query.domain.as_deref().is_none_or(|name| *name == *domain.name);
        let domains = own.iter().filter(is_wanted).map(|domain| named_limits(&own.rules, domain));
        reply(Domains { domains: domains.collect() })
    })
    .await
}

fn named_limits(rules: &RuleSet, domain: &Domain) -> NamedLimits {
    let mut named = rules.named_limits(domain);
    // If some must be left out, they are those that can be neither billed nor boosted.
    named.sort_by_key(|it| (!it.limit.metered, !it.is_boostable));
    let limits = named.iter().take(MAX_LIMITS);
    let limits = limits.map(|it| NamedLimit { summary: it.limit.into(), is_boostable: it.is_boostable });
    NamedLimits { name: domain.name.to_string(), limits: limits.collect(), named: named.len() }
}
