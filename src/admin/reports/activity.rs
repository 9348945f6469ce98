//! What one client or descriptor has done lately, and why it was refused.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::history::{Traffic, times};
use super::{Report, report};
use crate::admin::call::{Answer, Call};
use crate::admin::state::Admin;
use crate::admin::subject::{Subject, descriptor_subject};
use crate::algorithm::SECOND;
use crate::clock::timestamp;
use crate::fleet::{self, Coverage};
use crate::limiter::CauseKind;
use crate::rules::{Entry, descriptor, without_limit_name};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ActivityQuery {
    /// The start of `traffic`: an RFC 3339 time, or a duration such as `15m`. By default an hour before the end.
    since: Option<String>,
    /// The same, for the end.
    until: Option<String>,
}

/// It covers every call that had the descriptor, one that begins with it or, for a client, one with its entry.
#[derive(Serialize, ToSchema)]
pub struct Activity {
    /// The last ten runs of refusals, the latest first.
    refusals: Vec<RefusalRun>,
    /// The last twelve longer descriptors that were active, the latest first.
    nested: Vec<NestedDescriptor>,
    /// Calls by the minute or, further back than an hour, by the quarter of an hour.
    traffic: Traffic,
    /// The nodes were busy, so the admitted calls are estimated from a sample.
    is_estimate: bool,
}

#[derive(Serialize, ToSchema)]
struct RefusalRun {
    cause: CauseKind,
    /// The descriptor whose limit or block refused the calls, which may be another than the one that was asked for.
    descriptor: String,
    /// That descriptor was too long to be kept whole.
    is_cut: bool,
    rule: String,
    limit: Option<String>,
    /// The limit in words, with the amount that it had then.
    description: Option<String>,
    /// The calls were admitted, but a shadow limit or a trial would have refused them.
    shadow: bool,
    count: u64,
    first_at: Timestamp,
    last_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
struct NestedDescriptor {
    descriptor: String,
    last_at: Timestamp,
}

/// What the fleet remembers of a descriptor, whatever side entries it has.
pub async fn remembered(admin: &Admin, domain: &str, entries: &[Entry]) -> (Coverage, fleet::Activity) {
    let rules = admin.limiter.rules();
    let entries =
        rules.domain(domain.as_bytes()).map_or_else(|| entries.to_vec(), |it| it.normalize.entries(entries));
    let entries = descriptor::masked(&admin.limiter.identifying_entries(domain, &entries));
    admin.fleet.activity(domain, &descriptor::write(without_limit_name(&entries))).await
}

pub async fn show(call: Call<ActivityQuery>) -> Answer<Report<Activity>> {
    let (Subject { domain, entries, .. }, now) = (descriptor_subject(&call)?, call.admin.fleet.now());
    let (since, until) = times(call.query.since.as_deref(), call.query.until.as_deref(), now)?;
    let (coverage, activity) = remembered(&call.admin, &domain, &entries).await;
    let (span, calls, is_estimate) = activity.traffic(since, until + 1, now / SECOND + 1);
    let instant = |second: u64| timestamp(second.saturating_mul(SECOND));
    let refusals = activity.refusals.into_iter().map(|run| RefusalRun {
        cause: run.cause.kind(),
        descriptor: run.cause.descriptor,
        is_cut: run.cause.is_cut,
        rule: run.cause.rule,
        limit: run.cause.limit,
        description: run.cause.description,
        shadow: run.is_shadow,
        count: run.count,
        first_at: instant(run.first_at),
        last_at: instant(run.last_at),
    });
    let nested = activity
        .nested
        .into_iter()
        .map(|it| NestedDescriptor { descriptor: it.name, last_at: instant(it.at) });
    let traffic = Traffic::new(span, &calls);
    Ok(report(
        coverage,
        Activity { refusals: refusals.collect(), nested: nested.collect(), traffic, is_estimate },
    ))
}
