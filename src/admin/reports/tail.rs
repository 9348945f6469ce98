//! A sample of live calls, a page at a time.

use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Report, report, truncated};
use crate::admin::call::{Answer, Call};
use crate::admin::input::invalid;
use crate::admin::problem::Problem;
use crate::limiter::{CallDescriptor, TapFilter};
use crate::overrides::InvalidField;

const MAX_FILTER_BYTES: usize = 1024;

#[derive(Serialize, Deserialize, IntoParams, clap::Args)]
#[into_params(parameter_in = Query)]
pub struct TailQuery {
    /// Only calls to this domain
    #[arg(long, short)]
    domain: Option<String>,
    /// Only calls that meet this rule, such as shop.client
    #[arg(long, short)]
    rule: Option<String>,
    /// Only calls with this value of the domain's client_key, or of any key if the domain has none
    #[arg(long, short)]
    client: Option<String>,
    /// The `next` of the page before
    #[arg(skip)]
    pub after: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Tail {
    pub calls: Vec<SampledCall>,
    /// The calls that passed the filter, of which `calls` has at most 20 a second from each node.
    pub seen: u64,
    pub next: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SampledCall {
    pub at: Timestamp,
    pub node: String,
    pub domain: String,
    /// `admitted`, `refused`, `shadow_refused` or `failed`.
    pub verdict: String,
    pub error: Option<String>,
    /// An operator's block refused it, so no limit was checked.
    pub is_blocked: bool,
    pub descriptors: Vec<CallDescriptor>,
}

pub async fn page(Call { admin, query, .. }: Call<TailQuery>) -> Answer<Report<Tail>> {
    let TailQuery { domain, rule, client, after } = query;
    for (name, text) in [("domain", &domain), ("rule", &rule), ("client", &client)] {
        if text.as_ref().is_some_and(|text| text.len() > MAX_FILTER_BYTES) {
            let message = format!("`{name}` has more than {MAX_FILTER_BYTES} bytes");
            return Err(InvalidField::new(name, message).into());
        }
    }
    let after = after.map(|text| text.parse()).transpose().map_err(|_| invalid("after"))?;
    let domains = admin.domains();
    // Other domains' calls would crowd a confined caller's out of the sample, and count in `seen`.
    let only = Vec::from_iter(domains.iter().take(2));
    let domain = match only[..] {
        [only] if !admin.scope.is_whole() => domain.or(Some(only.name.to_string())),
        _ => domain,
    };
    let is_all_visible = admin.scope.is_whole() || domain.is_some();
    let tail = admin.fleet.tail(TapFilter { domain, rule, client }, after).await;
    let (coverage, page) = tail.map_err(|error| Problem::new(StatusCode::TOO_MANY_REQUESTS, error))?;

    let mut calls = Vec::new();
    for batch in &page.batches {
        let own = batch
            .sample
            .calls
            .iter()
            .filter(|call| admin.scope.has(&call.domain))
            .filter(|call| batch.node_id == admin.fleet.node_id() || domains.has(&call.domain));
        calls.extend(own.map(|call| (batch.node.clone(), call.clone())));
    }
    calls.sort_by_key(|(_, call)| call.at);
    let calls = calls.into_iter().map(|(node, call)| SampledCall {
        at: truncated(call.at, 1000),
        node,
        domain: call.domain,
        verdict: call.verdict,
        error: call.error,
        is_blocked: call.is_blocked,
        descriptors: call.descriptors,
    });
    let seen = page.batches.iter().fold(0, |sum: u64, batch| sum.saturating_add(batch.sample.seen));
    let seen = if is_all_visible { seen } else { calls.len() as u64 };
    Ok(report(coverage, Tail { calls: calls.collect(), seen, next: page.next.to_string() }))
}
