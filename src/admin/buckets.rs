//! What applies to a descriptor, and how much it has left.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use super::caller::Caller;
use super::problem::{Problem, in_background};
use super::state::Admin;
use super::subject::{Subject, known_domain};
use crate::algorithm::Micros;
use crate::clock::rfc3339;
use crate::fleet::Change;
use crate::limiter::InspectedBucket;
use crate::overrides::Target;
use crate::rules::descriptor;
use crate::rules::explain::LimitSummary;

/// Reads the buckets of a descriptor. While the store is down, the answer has an `error` for each bucket.
pub async fn inspect(State(admin): State<Arc<Admin>>, subject: Subject) -> Result<Json<Value>, Problem> {
    let Subject { domain, entries, .. } = subject;
    let buckets = admin.limiter.inspect(&domain, &entries).await;
    let explanation = {
        let (limiter, domain, entries) = (admin.limiter.clone(), domain.clone(), entries.clone());
        in_background(move || limiter.explain(&domain, &entries)).await?
    };
    let all = &admin.collections;
    let client =
        admin.limiter.rules().domain(domain.as_bytes()).and_then(|it| Target::client_in(it, &entries));
    let block = explanation.blocked_by.as_deref().map(|descriptor| Target::unchecked(&domain, descriptor));
    let entries = admin.limiter.identifying_entries(&domain, &entries);
    Ok(Json(json!({
        "domain": domain,
        "descriptor": descriptor::write(&entries),
        "rule": admin.limiter.rule_name_of(&domain, &entries).as_deref(),
        "override": Target::new(&domain, &entries).ok().and_then(|target| all.overrides.get(&target)),
        "assignment": client.as_ref().and_then(|client| all.assignments.get(client)),
        "boost": client.as_ref().and_then(|client| all.boosts.get(client)),
        "block": block.and_then(|target| all.blocks.get(&target)),
        "buckets": buckets.iter().map(show).collect::<Vec<_>>(),
        "explanation": explanation,
    })))
}

fn show(InspectedBucket { limit, shadow, status, penalty, .. }: &InspectedBucket) -> Value {
    let seconds = |span: Micros| span.div_ceil(1000) as f64 / 1e3;
    let mut bucket = match status {
        Ok(status) => json!({
            "size": status.size,
            "used": status.used,
            "remaining": status.remaining(),
            "fresh_in_seconds": seconds(status.fresh_in),
            "retry_in_seconds": status.retry_in.map(seconds),
        }),
        Err(error) => json!({ "error": error.to_string() }),
    };
    bucket["limit"] = json!(LimitSummary::from(limit));
    if let Some(penalty) = penalty {
        let until = status.as_ref().ok().and_then(|it| it.running_penalty()).map(|it| rfc3339(it.until));
        bucket["penalty"] = json!({ "until": until, "breach": penalty.breaches });
    }
    bucket["shadow_mode"] = json!(shadow);
    bucket
}

pub async fn reset(
    State(admin): State<Arc<Admin>>,
    subject: Subject,
    caller: Caller,
) -> Result<Json<Value>, Problem> {
    subject.check_addresses(known_domain(&admin.limiter.rules(), &subject.domain)?, false)?;
    let Subject { domain, entries, .. } = subject;
    let before = admin.limiter.inspect(&domain, &entries).await;
    let reset = admin.limiter.reset(&domain, &entries).await?;
    if reset > 0 {
        let used: Vec<_> =
            before.iter().map(|bucket| bucket.status.as_ref().ok().map(|it| it.used)).collect();
        admin
            .audit(&caller, Change::new("buckets", "reset").of(&domain, &entries).old(&used).new_value(&0))
            .await;
    }
    Ok(Json(json!({ "reset": reset })))
}
