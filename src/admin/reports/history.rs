//! The traffic of the last hour or day, and who was refused in it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Report, report};
use crate::admin::call::{Answer, Call};
use crate::admin::input::{self, PageSize};
use crate::admin::subject::known_domain;
use crate::algorithm::{Micros, SECOND};
use crate::clock::timestamp;
use crate::fleet::{Counts, HOUR, Scope, Span, series_of_domain};
use crate::overrides::InvalidField;
use crate::rules::descriptor;

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct HistoryQuery {
    /// Whose figures to give. By default the fleet's.
    pub scope: Option<Scope>,
    /// Only those of this domain.
    pub domain: Option<String>,
    /// Only this rule, named as in /v1/rules.
    pub rule: Option<String>,
    /// An RFC 3339 time, or a duration such as `15m` for that long ago. By default an hour before the end.
    pub since: Option<String>,
    /// The same, for the end.
    pub until: Option<String>,
    pub limit: Option<PageSize>,
}

/// The start and the end that a query asks for, in seconds since 1970.
pub fn times(since: Option<&str>, until: Option<&str>, now: Micros) -> Result<(u64, u64), InvalidField> {
    let until = input::time("until", until, now)?.unwrap_or(now) / SECOND;
    let since = input::time("since", since, now)?;
    Ok((since.map_or(until.saturating_sub(HOUR), |since| since / SECOND), until))
}

/// Each list has the count of each step, and the four do not overlap. Within the last hour a step is 1 second, or 5
/// for a rule or a domain, and the answer ends with the last whole step that the nodes have stored. Further back, up to a day, a
/// step is a minute, and the last may be under way. To follow the traffic, send `to` as the next `since`.
#[derive(Serialize, ToSchema)]
pub struct History {
    rule: Option<String>,
    #[serde(flatten)]
    traffic: Traffic,
}

#[derive(Serialize, ToSchema)]
pub struct Traffic {
    from: Timestamp,
    to: Timestamp,
    step_seconds: u64,
    admitted: Vec<u64>,
    refused: Vec<u64>,
    shadow_refused: Vec<u64>,
    failed: Vec<u64>,
}

impl Traffic {
    pub fn new(span: Span, points: &[Counts]) -> Self {
        let column = |count: fn(&Counts) -> u64| points.iter().map(count).collect();
        Self {
            from: timestamp(span.from * SECOND),
            to: timestamp(span.to * SECOND),
            step_seconds: span.step,
            admitted: column(|it| it.admitted),
            refused: column(|it| it.refused),
            shadow_refused: column(|it| it.shadow_refused),
            failed: column(|it| it.failed),
        }
    }
}

pub async fn traffic(Call { admin, query, .. }: Call<HistoryQuery>) -> Answer<Report<History>> {
    let (now, domains) = (admin.fleet.now(), admin.domains());
    let (since, until) = times(query.since.as_deref(), query.until.as_deref(), now)?;
    query.domain.iter().try_for_each(|domain| known_domain(&domains.rules, domain).map(drop))?;
    // A token for one domain gets that domain's calls. If the rules have no other, those are not counted apart.
    let only = domains.iter().next().filter(|_| domains.iter().count() == 1).map(|it| it.name.to_string());
    let domain = query.domain.or(only).filter(|_| domains.rules.domains().len() > 1);
    let series = query.rule.clone().or_else(|| domain.as_deref().map(series_of_domain));
    let span = Span::covering(since, until, now / SECOND, series.is_some());
    let (coverage, points) =
        admin.fleet.history(query.scope.unwrap_or(Scope::Fleet), span, series.as_deref()).await;
    Ok(report(coverage, History { rule: query.rule, traffic: Traffic::new(span, &points) }))
}

/// It is summed from the 20 most refused of each minute, so the counts are lower bounds.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct RefusedHistory {
    pub from: Timestamp,
    pub to: Timestamp,
    pub clients: Vec<RefusedClient>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RefusedClient {
    pub domain: Option<String>,
    pub rule: String,
    pub descriptor: String,
    /// The descriptor was too long to be kept whole.
    pub is_cut: bool,
    /// The descriptor has masks or digests in place of values.
    pub is_hidden: bool,
    pub refused: u64,
    pub shadow_refused: u64,
}

pub async fn refused(Call { admin, query, .. }: Call<HistoryQuery>) -> Answer<Report<RefusedHistory>> {
    let now = admin.fleet.now();
    let ((since, until), size) =
        (times(query.since.as_deref(), query.until.as_deref(), now)?, query.limit.unwrap_or_default().get()?);
    let span = Span::of_minutes(since, until + 1, now / SECOND + 1);
    let (coverage, clients) = admin.fleet.refused_in(query.scope.unwrap_or(Scope::Fleet), span).await;
    let domains = admin.domains();
    let wanted = clients
        .into_iter()
        .filter(|it| domains.has_rule(&it.rule) && domains.is_rule_in(&it.rule, query.domain.as_deref()))
        .filter(|it| query.rule.as_ref().is_none_or(|rule| *rule == it.rule));
    let clients = wanted.take(size).map(|client| RefusedClient {
        domain: domains.of_rule(&client.rule).map(str::to_owned),
        is_hidden: descriptor::hides_values(&client.descriptor),
        is_cut: client.is_cut,
        rule: client.rule,
        descriptor: client.descriptor,
        refused: client.counts.refused,
        shadow_refused: client.counts.shadow_refused,
    });
    let [from, to] = [span.from, span.to].map(|second| timestamp(second * SECOND));
    Ok(report(coverage, RefusedHistory { from, to, clients: clients.collect() }))
}
