//! The shared pools: where each stands, why its amount moved, and pins.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::call::{Answer, Call, no_content, reply};
use super::input::NoQuery;
use super::kinds::pins::PinFields;
use super::kinds::{Put, Resource, parse_value};
use super::problem::Problem;
use super::state::Admin;
use super::subject::{ByDescriptor, Naming, Subject, known_domain};
use super::values::apply;
use crate::adapt::{PoolRecord, Reason};
use crate::algorithm::SECOND;
use crate::clock::timestamp;
use crate::limiter::{InspectedBucket, class_sizes};
use crate::overrides::{Kind, Mutation, Pin, Target};
use crate::rules::{Entry, Rule, descriptor};

/// How many of the pools that rules spell out are listed, and how many pinned ones. Each costs a read of the store.
const MAX_LISTED: usize = 256;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Pools {
    pub pools: Vec<Pool>,
    /// Why the store did not answer. The amounts are then this node's last.
    pub error: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Pool {
    pub domain: String,
    pub descriptor: String,
    /// The rule's name, as in /v1/rules.
    pub rule: Option<String>,
    /// The limit's name.
    pub limit: Option<String>,
    /// The rule's limit in words, or null if this node's rules do not give the descriptor this pool.
    pub description: Option<String>,
    pub shadow_mode: bool,
    pub rule_amount: u64,
    pub amount: u64,
    pub used: Option<u64>,
    pub fair_by: Option<String>,
    /// The most important first, each with the usage at which it is refused.
    pub priorities: Vec<Priority>,
    pub adapt: Option<Adaptation>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Priority {
    pub class: String,
    pub refused_at: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Adaptation {
    pub target: u64,
    pub min: u64,
    /// The median of the latest reports.
    pub signal: Option<u64>,
    pub admitted_per_second: u64,
    pub refused_per_second: u64,
    pub reports_per_second: u64,
    pub pin: Option<PinFields>,
    /// The latest 32, the newest first.
    pub moves: Vec<Move>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Move {
    pub began_at: Timestamp,
    pub ended_at: Timestamp,
    pub from: u64,
    pub to: u64,
    pub reason: Reason,
    /// The highest during the move.
    pub signal: Option<u64>,
}

/// Lists the pools whose descriptor a rule spells out, the adaptive ones that requests have made, and the pinned ones.
pub async fn list(Call { admin, .. }: Call<NoQuery>) -> Answer<Pools> {
    let stored = admin.pools.pools().await;
    let records = stored.as_deref().unwrap_or_default();
    let rules = admin.limiter.rules();
    let of_rules = rules
        .rules()
        .iter()
        .filter(|rule| admin.scope.has(&rule.domain))
        .filter_map(|rule| Some((rule.domain.to_string(), spelled_out(rule)?)));
    let of_fleet = records.iter().map(|record| (record.pool.domain.clone(), record.pool.descriptor.clone()));
    let pinned = admin
        .collections
        .pins
        .values(None, None)
        .map(|(it, _)| (it.domain().to_owned(), it.name().to_owned()));
    let domains = admin.domains();
    let is_own = |(domain, _): &(String, String)| domains.has(domain);
    let (of_fleet, pinned) = (of_fleet.filter(is_own), pinned.filter(is_own).take(MAX_LISTED));
    let names: BTreeSet<_> = of_rules.take(MAX_LISTED).chain(of_fleet).chain(pinned).collect();

    let shown = names.iter().map(async |(domain, text)| {
        show(&admin, domain, &descriptor::parse(text).unwrap_or_default(), text, records).await
    });
    let pools = join_all(shown).await.into_iter().flatten().collect();
    Ok(reply(Pools { pools, error: stored.as_ref().err().map(ToString::to_string) }))
}

pub async fn get(call: Call<ByDescriptor>) -> Answer<Pools> {
    let (Subject { domain, entries, .. }, admin) = (Naming::subject(&call)?, &call.admin);
    known_domain(&admin.limiter.rules(), &domain)?;
    let stored = admin.pools.pools().await;
    let text = descriptor::write(&admin.limiter.identifying_entries(&domain, &entries));
    let pools = show(admin, &domain, &entries, &text, stored.as_deref().unwrap_or_default()).await;
    if pools.is_empty() {
        return Err(Problem::not_found("no limit of this descriptor has `fair_by`, `priorities` or `adapt`"));
    }
    Ok(reply(Pools { pools, error: stored.as_ref().err().map(ToString::to_string) }))
}

pub async fn pin(call: Call<ByDescriptor>) -> Answer<PinFields> {
    let (subject, admin, rules) = (Naming::subject(&call)?, &call.admin, call.admin.limiter.rules());
    let domain = known_domain(&rules, &subject.domain)?;
    let Some(pool) = admin.limiter.adaptive_pool(&subject.domain, &subject.entries) else {
        let detail = "no limit of this descriptor has `adapt`; to change any other amount, set an override";
        return Err(Problem::not_found(detail));
    };
    let pin: Pin = parse_value(&call.body, Some(domain), admin.collections.pins.now().await?)?;
    pin.review(&Put { admin, rules: &rules, domain, subject: &subject, is_forced: false })?;
    apply(&call, Mutation::set(Pin::target(&pool.domain, &pool.descriptor)?, pin.clone())).await?;
    admin.pools.note_pin(pool).await;
    Ok(reply(pin.fields()).warn(admin.collections.pins.not_durable()))
}

pub async fn unpin(call: Call<ByDescriptor>) -> Answer<()> {
    let (Subject { domain, entries, .. }, admin) = (Naming::subject(&call)?, &call.admin);
    let pool = admin.limiter.adaptive_pool(&domain, &entries);
    // A pin outlives its rule, and is then known only by its name.
    let name = pool.as_ref().map_or_else(|| descriptor::write(&entries), |pool| pool.descriptor.clone());
    let changed = apply(&call, Mutation::<Pin>::delete(Pin::target(&domain, &name)?)).await?;
    changed.ok_or_else(|| Problem::not_found("this pool is not pinned"))?;
    if let Some(pool) = pool {
        admin.pools.note_pin(pool).await;
    }
    Ok(no_content())
}

/// The one descriptor of a rule that has a pool, unless requests supply one of its values.
fn spelled_out(rule: &Rule) -> Option<String> {
    rule.limits.iter().find(|limit| limit.pool.is_some())?;
    let entries = rule.levels.iter().map(|level| {
        let value = level.pattern.clone().filter(|value| level.share_threshold || !value.contains('*'))?;
        Some(Entry { key: level.key.clone().into(), value: value.into() })
    });
    Some(descriptor::write(&entries.collect::<Option<Vec<_>>>()?))
}

/// One pool for each of a descriptor's limits that is one, and for each record of its name that none of them has.
async fn show(
    admin: &Admin,
    domain: &str,
    entries: &[Entry],
    text: &str,
    records: &[PoolRecord],
) -> Vec<Pool> {
    let adaptive = admin.limiter.adaptive_pool(domain, entries);
    let is_current =
        |record: &&PoolRecord| adaptive.as_ref().is_some_and(|it| it.bucket == record.pool.bucket);
    let buckets = admin.limiter.inspect(domain, entries).await;
    let current = buckets.iter().filter_map(|bucket| show_limit(bucket, records.iter().find(is_current)));

    let others = records.iter().filter(|record| {
        (record.pool.domain.as_str(), record.pool.descriptor.as_str()) == (domain, text)
            && !is_current(record)
    });
    let others = others.map(|record| {
        let goal = record.pool.goal;
        let adapt = Some(show_adapt(goal.target, goal.min, Some(record)));
        Pool { rule_amount: goal.max, amount: record.amount(), adapt, ..Pool::default() }
    });
    let rule = admin.limiter.rule_name_of(domain, entries).as_deref().map(str::to_owned);
    let name = adaptive.as_ref().map_or(text, |pool| &pool.descriptor);
    let pin = admin.collections.pins.get(&Target::unchecked(domain, name));
    let named = |pool: Pool| Pool {
        domain: domain.to_owned(),
        descriptor: text.to_owned(),
        rule: rule.clone(),
        adapt: pool.adapt.map(|adapt| Adaptation { pin: pin.as_ref().map(Pin::fields), ..adapt }),
        ..pool
    };
    current.chain(others).map(named).collect()
}

fn show_limit(bucket: &InspectedBucket, record: Option<&PoolRecord>) -> Option<Pool> {
    let InspectedBucket { limit, shadow, status, params, .. } = bucket;
    let pool = limit.pool.as_deref()?;
    let classes = pool.priorities.iter().zip(class_sizes(params.size, pool));
    Some(Pool {
        limit: limit.name.as_deref().map(str::to_owned),
        description: Some(limit.describe()),
        shadow_mode: *shadow,
        rule_amount: limit.params.rate,
        amount: params.rate,
        used: status.as_ref().ok().map(|status| status.used),
        fair_by: pool.fair_by.as_deref().map(str::to_owned),
        priorities: classes
            .map(|(class, refused_at)| Priority { class: class.to_string(), refused_at })
            .collect(),
        adapt: pool.adapt.map(|adapt| show_adapt(adapt.target, adapt.min, record)),
        ..Pool::default()
    })
}

fn show_adapt(target: u64, min: u64, record: Option<&PoolRecord>) -> Adaptation {
    let load = record.map(|record| record.controller.load()).unwrap_or_default();
    let per_second = |count: u64| (count as f64 * SECOND as f64 / load.length.max(1) as f64).round() as u64;
    let moves = record.iter().flat_map(|record| record.moves.iter().rev()).map(|it| {
        let [began_at, ended_at] = [it.began_at, it.ended_at].map(timestamp);
        Move { began_at, ended_at, from: it.from, to: it.to, reason: it.reason, signal: it.signal }
    });
    Adaptation {
        target,
        min,
        signal: record.and_then(|record| record.controller.signal()),
        admitted_per_second: per_second(load.admitted),
        refused_per_second: per_second(load.refused),
        reports_per_second: per_second(load.reports),
        pin: None,
        moves: moves.collect(),
    }
}
