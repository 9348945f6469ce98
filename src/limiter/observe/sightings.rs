//! Calls as a client's page needs them: all of a call's descriptors together, with the limit that refused it.
//!
//! Equal calls are summed, so a flood from one client costs a hash and an addition each time.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashMap};
use serde::Serialize;
use smallvec::SmallVec;
use utoipa::ToSchema;

use crate::limiter::applied::{AppliedLimit, CheckOutcome};
use crate::limiter::outcome::{Outcome, Verdict};
use crate::limiter::request::{Part, Request};
use crate::limiter::resolve::{Resolution, resolve};
use crate::overrides::Tables;
use crate::rules::{DEFAULT_PLAN, Domain, Entry, descriptor, without_limit_name};
use crate::telemetry::{Metrics, PoolCause, Stripes, printable};

/// The most different calls in a stripe between two `take`s. Calls that name no client may fill only half, so that a
/// flood from many addresses does not hide the clients.
const MAX_SIGHTINGS: usize = 512;
const MAX_DESCRIPTORS: usize = 12;
const MAX_TEXT_BYTES: usize = 256;

/// Calls that had the same descriptors and ended in the same way.
pub struct Sighting {
    pub domain: Arc<str>,
    pub descriptors: Vec<SeenDescriptor>,
    pub verdict: Verdict,
    /// What refused the calls, or would have.
    pub cause: Option<Cause>,
    pub calls: u64,
    /// `calls` is scaled up from a sample.
    pub is_estimate: bool,
}

pub struct SeenDescriptor {
    /// The text of each entry that tells one bucket from another, with credentials masked.
    pub entries: Vec<String>,
    /// The place in `entries` of the domain's `client_key`.
    pub client: Option<usize>,
    /// The plan that Envoy named, or the default if it named none. `None` if the domain has no `plan_key`.
    pub plan: Option<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Cause {
    #[prost(enumeration = "CauseKind", tag = "1")]
    pub kind: i32,
    /// The descriptor whose limit or block it is.
    #[prost(string, tag = "2")]
    pub descriptor: String,
    #[prost(bool, tag = "3")]
    pub is_cut: bool,
    #[prost(string, tag = "4")]
    pub rule: String,
    #[prost(string, optional, tag = "5")]
    pub limit: Option<String>,
    /// The limit in words, with the amount that it had then.
    #[prost(string, optional, tag = "6")]
    pub description: Option<String>,
}

/// Why a call was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, prost::Enumeration, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CauseKind {
    /// The limit had too little left.
    Limit = 0,
    /// The limit's penalty was running.
    Penalty = 1,
    Block = 2,
    /// The store failed, under `on_store_failure: deny`.
    StoreFailure = 3,
    /// The pool had room only for clients who used less.
    FairShare = 4,
    /// The pool had room only for more important classes.
    Priority = 5,
}

#[derive(Default)]
pub struct Sightings {
    stripes: Stripes<HashMap<u64, Sighting>>,
    hasher: DefaultHashBuilder,
}

/// One descriptor of a call, and what it met.
type Resolved<'a> = (&'a [Entry], &'a Resolution);
/// A descriptor's entries without the side entries.
type Own<'a> = SmallVec<[&'a Entry; 4]>;

impl Sightings {
    /// Counts a call that stands for `times` calls. Looks, reports and refunds are left out.
    #[inline(never)]
    pub(super) fn record(
        &self,
        metrics: &Metrics,
        tables: &Tables,
        request: &Request,
        outcome: &Outcome,
        times: u64,
    ) {
        let Some(domain) = outcome.domain().filter(|_| !request.is_look) else { return };
        // A block refuses a call before its descriptors are resolved.
        let unresolved = request.descriptors.iter().filter(|_| outcome.blocked.is_some());
        let of_blocked: Vec<_> = unresolved.map(|it| resolve(domain, tables, &it.entries, None)).collect();
        let resolutions = outcome.descriptors.iter().map(|it| &it.resolution).chain(&of_blocked);
        let all: SmallVec<[Resolved; 4]> =
            request.descriptors.iter().map(|it| &it.entries[..]).zip(resolutions).collect();
        let (verdict, culprit) = (Verdict::of(Some(outcome)), culprit_of(outcome));
        let subject = |index: usize| {
            let (sent, (entries, resolution)) = (&request.descriptors[index], all[index]);
            let intent =
                outcome.descriptors.get(index).map_or_else(|| request.intent_of(sent), |it| it.intent);
            let mut own: Own = resolution.entries(entries).collect();
            // Of facts such as a path, which have no bucket themselves, only the client is worth a record.
            if sent.part == Part::Facts && resolution.is_unmatched() && culprit.is_none_or(|it| it.0 != index)
            {
                own.retain(|entry| is_client(domain, entry));
            }
            (intent.is_attempt() && !own.is_empty()).then(|| (own, sent_plan(resolution)))
        };
        let subjects: SmallVec<[_; 4]> = (0..all.len()).filter_map(subject).take(MAX_DESCRIPTORS).collect();
        if subjects.is_empty() {
            return;
        }

        let mut hasher = self.hasher.build_hasher();
        let cause = culprit.map(|(index, it)| (index, kind_of(it), it.map(|it| it.check.bucket)));
        (outcome.domain, verdict as u8, cause).hash(&mut hasher);
        for (own, plan) in &subjects {
            own.iter().for_each(|entry| (&entry.key, &entry.value).hash(&mut hasher));
            plan.hash(&mut hasher);
        }
        let id = hasher.finish();

        let Some(mut sightings) = self.stripes.try_lock() else { return };
        if let Some(sighting) = sightings.get_mut(&id) {
            sighting.calls += times;
            sighting.is_estimate |= times > 1;
            return;
        }
        let has_client = subjects.iter().any(|(own, _)| own.iter().any(|entry| is_client(domain, entry)));
        if sightings.len() >= if has_client { MAX_SIGHTINGS } else { MAX_SIGHTINGS / 2 } {
            return;
        }
        let cause = culprit.and_then(|(index, applied)| {
            let (entries, resolution) = *all.get(index)?;
            let text = entry_texts(&kept(resolution.entries(entries))).join(",");
            let bounded = |text: &str| printable(text.as_bytes(), MAX_TEXT_BYTES);
            Some(Cause {
                kind: kind_of(applied).into(),
                is_cut: text.len() > MAX_TEXT_BYTES,
                descriptor: bounded(&text),
                rule: bounded(outcome.counters_of(metrics, resolution, entries).rule()),
                limit: applied.and_then(|it| it.limit.name.as_deref()).map(bounded),
                description: applied.map(|it| bounded(&it.limit.describe())),
            })
        });
        let descriptors = subjects
            .iter()
            .filter_map(|(own, plan)| seen(domain, own, *plan, outcome.blocked.is_some()))
            .collect();
        let domain = Arc::clone(&domain.name);
        sightings.insert(
            id,
            Sighting { domain, descriptors, verdict, cause, calls: times, is_estimate: times > 1 },
        );
    }

    /// The calls since the last time.
    pub fn take(&self) -> Vec<Sighting> {
        self.stripes.take().flat_map(HashMap::into_values).collect()
    }
}

/// The index of the descriptor that is to blame for a refusal, and its limit unless it is blocked.
fn culprit_of(outcome: &Outcome) -> Option<(usize, Option<&AppliedLimit>)> {
    if let Some(blocked) = &outcome.blocked {
        return Some((blocked.descriptor, None));
    }
    let (resolved, applied) =
        if outcome.within_limits { outcome.shadow_refused_by() } else { outcome.refused_by() }?;
    Some((outcome.descriptors.iter().position(|it| std::ptr::eq(it, resolved))?, Some(applied)))
}

fn kind_of(applied: Option<&AppliedLimit>) -> CauseKind {
    let Some(applied) = applied else { return CauseKind::Block };
    match (&applied.outcome, applied.pool_cause) {
        (CheckOutcome::Denied, _) => CauseKind::StoreFailure,
        _ if applied.running_penalty().is_some() => CauseKind::Penalty,
        (_, Some(PoolCause::FairBy)) => CauseKind::FairShare,
        (_, Some(PoolCause::Priorities)) => CauseKind::Priority,
        _ => CauseKind::Limit,
    }
}

/// `None` for a descriptor that is too long to keep. The plan of a blocked call is never looked up.
fn seen(domain: &Domain, own: &Own, plan: Option<&[u8]>, is_blocked: bool) -> Option<SeenDescriptor> {
    let entries = kept(own.iter().copied());
    let (texts, plan) = (entry_texts(&entries), plan.unwrap_or(DEFAULT_PLAN.as_bytes()));
    (texts.iter().map(String::len).sum::<usize>() <= MAX_TEXT_BYTES).then(|| SeenDescriptor {
        entries: texts,
        client: entries.iter().position(|entry| is_client(domain, entry)),
        plan: (domain.plan_key.is_some() && !is_blocked).then(|| printable(plan, MAX_TEXT_BYTES)),
    })
}

/// The entries as they are recorded: with masks, and without the name of an item of `limits`.
fn kept<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<Entry> {
    descriptor::masked(without_limit_name(&Vec::from_iter(entries.cloned())))
}

fn entry_texts(entries: &[Entry]) -> Vec<String> {
    entries.chunks(1).map(descriptor::write).collect()
}

fn sent_plan(resolution: &Resolution) -> Option<&[u8]> {
    resolution.terms()?.sent_plan()
}

fn is_client(domain: &Domain, entry: &Entry) -> bool {
    domain.client_key.as_ref().is_some_and(|key| entry.key == key.as_bytes())
}
