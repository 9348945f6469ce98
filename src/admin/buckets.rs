//! What applies to a descriptor, and how much it has left.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::call::{Answer, Call, in_background, reply};
use super::kinds::Resource;
use super::kinds::assignments::AssignmentFields;
use super::kinds::blocks::BlockFields;
use super::kinds::boosts::BoostFields;
use super::kinds::overrides::OverrideFields;
use super::reports::activity::remembered;
use super::state::Admin;
use super::subject::{Naming, Subject, known_domain};
use crate::algorithm::{Micros, SECOND};
use crate::clock::timestamp;
use crate::fleet::Change;
use crate::limiter::InspectedBucket;
use crate::overrides::{Override, Target};
use crate::rules::explain::{Explanation, LimitSummary};
use crate::rules::{Entry, descriptor};
use crate::store::usage::Funds;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Buckets {
    pub domain: String,
    pub descriptor: String,
    /// The descriptor as the log has it by default, with digests.
    pub digest: String,
    /// The name of its rule, as in /v1/rules.
    pub rule: Option<String>,
    pub r#override: Option<OverrideFields>,
    pub assignment: Option<AssignmentFields>,
    pub boost: Option<BoostFields>,
    pub block: Option<BlockFields>,
    pub exemption: Option<BlockFields>,
    pub buckets: Vec<Bucket>,
    pub explanation: Explanation,
    /// Set if the plan is the one that Envoy named in the last call that was seen, at this time.
    pub plan_seen_at: Option<Timestamp>,
    /// Envoy names the plan, and no call has been seen lately. The buckets' sizes are those of the default plan.
    pub is_plan_unknown: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Bucket {
    pub limit: LimitSummary,
    pub shadow_mode: bool,
    #[serde(flatten)]
    pub state: BucketState,
    /// Present while a penalty runs or is remembered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub penalty: Option<BucketPenalty>,
    /// Present under `credits` or `overage`. `size`, `used` and `remaining` then cover those too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub funds: Option<Funds>,
}

/// While the store is down, a bucket has an `error` in place of its numbers.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum BucketState {
    Read { size: u64, used: u64, remaining: u64, fresh_in_seconds: f64, retry_in_seconds: Option<f64> },
    Unread { error: String },
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct BucketPenalty {
    /// Null once the penalty has ended.
    until: Option<Timestamp>,
    breach: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Reset {
    /// The number of buckets.
    pub reset: usize,
}

pub async fn inspect<N: Naming>(call: Call<N>) -> Answer<Buckets> {
    let mut subject = N::subject(&call)?;
    let (limiter, all) = (&call.admin.limiter, &call.admin.collections);
    if let Some(domain) = limiter.rules().domain(subject.domain.as_bytes()) {
        subject.entries = domain.normalize.entries(&subject.entries);
    }
    let plan = last_plan(&call.admin, &subject).await;
    let with_plan = |entries: &[Entry]| match &plan {
        LastPlan::Seen(entry, _) => [entries, std::slice::from_ref(entry)].concat(),
        LastPlan::NotNeeded | LastPlan::Unknown => entries.to_vec(),
    };
    let buckets = limiter.inspect(&subject.domain, &with_plan(&subject.entries)).await;
    let descriptor = descriptor::write(&limiter.identifying_entries(&subject.domain, &subject.entries));
    Override::redirect(&call.admin, &mut subject);
    let Subject { domain, entries, .. } = subject;
    let explanation = {
        let (limiter, domain, entries) = (limiter.clone(), domain.clone(), with_plan(&entries));
        in_background(move || limiter.explain(&domain, &entries)).await?
    };
    let client = limiter.rules().domain(domain.as_bytes()).and_then(|it| Target::client_in(it, &entries));
    let [block, exemption] = [&explanation.blocked_by, &explanation.exempted_by]
        .map(|by| Some(Target::unchecked(&domain, by.as_deref().filter(|_| explanation.list.is_none())?)));
    let entries = limiter.identifying_entries(&domain, &entries);
    Ok(reply(Buckets {
        descriptor,
        digest: descriptor::write(&limiter.with_digests(&domain, &entries)),
        rule: limiter.rule_name_of(&domain, &entries).as_deref().map(str::to_owned),
        r#override: Target::new(&domain, &entries).ok().and_then(|it| Some(all.overrides.get(&it)?.fields())),
        assignment: client.as_ref().and_then(|client| Some(all.assignments.get(client)?.fields())),
        boost: client.as_ref().and_then(|client| Some(all.boosts.get(client)?.fields())),
        block: block.and_then(|target| Some(all.blocks.get(&target)?.fields())),
        exemption: exemption.and_then(|target| Some(all.exemptions.get(&target)?.fields())),
        buckets: buckets.iter().map(show).collect(),
        domain,
        explanation,
        plan_seen_at: if let LastPlan::Seen(_, at) = plan { Some(at) } else { None },
        is_plan_unknown: matches!(plan, LastPlan::Unknown),
    }))
}

/// The plan that Envoy named in a descriptor's last call.
enum LastPlan {
    /// The plan is assigned, or is among the entries, or the descriptor has none.
    NotNeeded,
    Seen(Entry, Timestamp),
    Unknown,
}

async fn last_plan(admin: &Admin, Subject { domain: name, entries, .. }: &Subject) -> LastPlan {
    let rules = admin.limiter.rules();
    let Some((domain, key)) = rules.domain(name.as_bytes()).and_then(|it| Some((it, it.plan_key.clone()?)))
    else {
        return LastPlan::NotNeeded;
    };
    let client =
        entries.iter().find(|it| domain.client_key.as_ref().is_some_and(|key| it.key == key.as_bytes()));
    let assigned = Target::client_in(domain, entries).and_then(|it| admin.collections.assignments.get(&it));
    let is_known = assigned.is_some_and(|it| it.plan().is_some()) || entries.iter().any(|it| it.key == key);
    if is_known || (client.is_none() && !admin.limiter.depends_on_plan(domain, entries)) {
        return LastPlan::NotNeeded;
    }
    let mut seen = remembered(admin, name, entries).await.1.plan;
    // A client's other descriptors may have had later calls than this one.
    if let Some(client) = client.filter(|_| entries.len() > 1) {
        let of_client = remembered(admin, name, std::slice::from_ref(client)).await.1.plan;
        seen = seen.into_iter().chain(of_client).max_by_key(|seen| seen.at);
    }
    seen.map_or(LastPlan::Unknown, |seen| {
        LastPlan::Seen(
            Entry { key: key.into(), value: seen.name.into() },
            timestamp(seen.at.saturating_mul(SECOND)),
        )
    })
}

fn show(InspectedBucket { limit, shadow, status, penalty, .. }: &InspectedBucket) -> Bucket {
    let seconds = |span: Micros| span.div_ceil(1000) as f64 / 1e3;
    let state = match status {
        Ok(status) => BucketState::Read {
            size: status.size,
            used: status.used,
            remaining: status.remaining(),
            fresh_in_seconds: seconds(status.fresh_in),
            retry_in_seconds: status.retry_in.map(seconds),
        },
        Err(error) => BucketState::Unread { error: error.to_string() },
    };
    let penalty = penalty.as_ref().map(|penalty| BucketPenalty {
        until: status.as_ref().ok().and_then(|it| it.running_penalty()).map(|it| timestamp(it.until)),
        breach: penalty.breaches,
    });
    Bucket {
        limit: limit.into(),
        shadow_mode: *shadow,
        state,
        penalty,
        funds: status.as_ref().ok().and_then(|it| it.funds),
    }
}

pub async fn reset<N: Naming>(call: Call<N>) -> Answer<Reset> {
    let (subject, limiter) = (N::subject(&call)?, &call.admin.limiter);
    subject.check_addresses(known_domain(&limiter.rules(), &subject.domain)?, false)?;
    let Subject { domain, entries, .. } = subject;
    let before = limiter.inspect(&domain, &entries).await;
    let reset = limiter.reset(&domain, &entries).await;
    // After a failure some of the buckets may be fresh, and this node has forgotten what it knew of them.
    if !before.is_empty() {
        let action = if reset.is_ok() { "reset" } else { "perhaps reset" };
        let used: Vec<_> =
            before.iter().map(|bucket| bucket.status.as_ref().ok().map(|it| it.used)).collect();
        call.audit(Change::new("buckets", action).of(&domain, &entries).old(&used).new_value(&0)).await;
    }
    Ok(reply(Reset { reset: reset? }))
}
