//! The most refused and the busiest clients of each rule.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Report, report};
use crate::admin::call::{Answer, Call, in_background};
use crate::admin::input::PageSize;
use crate::admin::state::OwnDomains;
use crate::fleet::{Client, RuleClients, Scope, Summary};

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RankingQuery {
    /// Whose figures to give. By default the node's for /v1/refused, and the fleet's for /v1/busiest.
    pub scope: Option<Scope>,
    /// Only those of this domain.
    pub domain: Option<String>,
    /// Only this rule, named as in /v1/rules.
    pub rule: Option<String>,
    /// Only descriptors with this text.
    pub contains: Option<String>,
    /// Only this many rules, whose clients have the highest rates, and as many for shadow refusals. By default all.
    pub limit: Option<PageSize>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Rankings {
    pub rules: Vec<Ranking>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Ranking {
    pub domain: Option<String>,
    /// Its path in metrics.
    pub rule: String,
    pub shadow: bool,
    pub clients: Vec<Client>,
}

pub async fn refused(call: Call<RankingQuery>) -> Answer<Report<Rankings>> {
    rankings(call, Scope::Node, |summary| summary.refused).await
}

pub async fn busiest(call: Call<RankingQuery>) -> Answer<Report<Rankings>> {
    rankings(call, Scope::Fleet, |summary| summary.busiest).await
}

async fn rankings(
    Call { admin, query, .. }: Call<RankingQuery>,
    default: Scope,
    list: fn(Summary) -> Vec<RuleClients>,
) -> Answer<Report<Rankings>> {
    let RankingQuery { scope, domain, rule, contains, limit } = query;
    let most = limit.map(PageSize::get).transpose()?;
    let (coverage, summary) = admin.fleet.figures(scope.unwrap_or(default)).await;
    let domains = admin.domains();
    in_background(move || {
        let mut wanted = list(summary);
        wanted
            .retain(|top| domains.has_rule(&top.rule) && rule.as_ref().is_none_or(|rule| *rule == top.rule));
        wanted.retain(|top| domains.is_rule_in(&top.rule, domain.as_deref()));
        if let Some(text) = contains {
            wanted.retain_mut(|top| {
                top.clients.retain(|client| client.descriptor.contains(&text));
                !top.clients.is_empty()
            });
        }
        if let Some(most) = most {
            wanted = with_highest_rates(wanted, most);
        }
        report(coverage, Rankings { rules: wanted.into_iter().map(|top| show(&domains, top)).collect() })
    })
    .await
}

/// The `most` rules that have the clients with the highest rates, and as many again of the shadow refusals.
fn with_highest_rates(mut rules: Vec<RuleClients>, most: usize) -> Vec<RuleClients> {
    let highest = |top: &RuleClients| top.clients.iter().map(|client| client.per_second).fold(0.0, f32::max);
    rules.sort_by(|a, b| highest(b).total_cmp(&highest(a)));
    let (shadow, real): (Vec<_>, Vec<_>) = rules.into_iter().partition(|top| top.shadow);
    real.into_iter().take(most).chain(shadow.into_iter().take(most)).collect()
}

fn show(domains: &OwnDomains, RuleClients { rule, shadow, mut clients }: RuleClients) -> Ranking {
    for client in &mut clients {
        client.per_second = ((f64::from(client.per_second) * 100.0).round() / 100.0) as f32;
    }
    Ranking { domain: domains.of_rule(&rule).map(str::to_owned), rule, shadow, clients }
}
