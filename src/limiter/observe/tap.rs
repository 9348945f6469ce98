//! A bounded sample of live calls, for whoever is watching. With no watcher a call only reads one flag.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::algorithm::Micros;
use crate::clock::Clock;
use crate::limiter::active::ActiveRules;
use crate::limiter::applied::AppliedLimit;
use crate::limiter::outcome::{Outcome, RequestError, Verdict};
use crate::limiter::request::Request;
use crate::rules::descriptor;
use crate::telemetry::{Metrics, printable, secrets};

/// The most calls that one filter takes between two `take`s.
const MAX_CALLS: usize = 20;
const MAX_DESCRIPTORS: usize = 8;
const MAX_TEXT_BYTES: usize = 256;

/// Which calls a watcher wants. A call must meet every condition that is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TapFilter {
    pub domain: Option<String>,
    /// The name of a rule that some descriptor matches.
    pub rule: Option<String>,
    /// The digest of some entry's value, since a filter goes to the other nodes. The entry must be the `client_key`'s
    /// if the domain has one.
    pub client: Option<String>,
}

/// The calls that passed one filter during a second or so.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub filter: TapFilter,
    /// How many passed, of which `calls` are a few.
    pub seen: u64,
    pub calls: Vec<Call>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// By the clock of the node that took it.
    pub at: Micros,
    pub domain: String,
    pub verdict: String,
    pub error: Option<String>,
    /// An operator's block refused it, so no limit was checked.
    pub is_blocked: bool,
    pub descriptors: Vec<CallDescriptor>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CallDescriptor {
    pub descriptor: String,
    /// `None` if nothing matched, or the call failed.
    pub rule: Option<String>,
    /// The tightest limit in words.
    pub limit: Option<String>,
    pub remaining: Option<u64>,
    /// Whether that limit had no room.
    pub is_over: bool,
}

#[derive(Default)]
pub struct Tap {
    is_on: AtomicBool,
    watches: ArcSwap<Vec<Arc<Watch>>>,
}

struct Watch {
    filter: TapFilter,
    seen: AtomicU64,
    calls: Mutex<Vec<Call>>,
}

/// A call that has ended, with what is needed to name its rules.
pub(super) struct Offer<'a> {
    pub rules: &'a ActiveRules,
    pub metrics: &'a Metrics,
    pub request: &'a Request,
    pub result: &'a Result<Outcome, RequestError>,
}

impl Tap {
    /// Samples the calls that pass these filters from now on, and no others.
    pub fn watch(&self, filters: impl IntoIterator<Item = TapFilter>) {
        let present = self.watches.load();
        let watch = |filter: TapFilter| {
            let kept = present.iter().find(|watch| watch.filter == filter).cloned();
            kept.unwrap_or_else(|| {
                Arc::new(Watch { filter, seen: AtomicU64::new(0), calls: Mutex::default() })
            })
        };
        let watches: Vec<_> = filters.into_iter().map(watch).collect();
        self.is_on.store(!watches.is_empty(), Relaxed);
        self.watches.store(Arc::new(watches));
    }

    /// Each filter's calls since the last `take`.
    pub fn take(&self) -> Vec<Sample> {
        let sample = |watch: &Arc<Watch>| Sample {
            filter: watch.filter.clone(),
            calls: std::mem::take(&mut watch.calls.lock()),
            seen: watch.seen.swap(0, Relaxed),
        };
        self.watches.load().iter().map(sample).filter(|sample| sample.seen > 0).collect()
    }

    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Keeps a reservoir for each filter, so that every call has the same chance of being shown.
    #[cold]
    pub(super) fn offer(&self, offer: &Offer, clock: &Clock) {
        for watch in self.watches.load().iter().filter(|watch| watch.filter.passes(offer)) {
            let place = fastrand::u64(..=watch.seen.fetch_add(1, Relaxed)) as usize;
            if place < MAX_CALLS {
                let call = describe(offer, clock.now());
                let mut calls = watch.calls.lock();
                if calls.len() < MAX_CALLS { calls.push(call) } else { calls[place] = call }
            }
        }
    }
}

impl TapFilter {
    fn passes(&self, offer: &Offer) -> bool {
        let Offer { rules, request, result, .. } = offer;
        let has_client = |client: &String| {
            let entries = request.descriptors.iter().flat_map(|descriptor| &descriptor.entries);
            let key = rules.set.domain(&request.domain).and_then(|domain| domain.client_key.as_ref());
            let mut named = entries.filter(|entry| key.is_none_or(|key| entry.key == key.as_bytes()));
            named.any(|entry| secrets::digest(&entry.value) == *client)
        };
        let has_rule = |name: &String| match result {
            Ok(outcome) if outcome.blocked.is_none() => (0..outcome.descriptors.len())
                .any(|index| rule_of(offer, outcome, index).is_some_and(|rule| *rule == **name)),
            // A call that failed or was blocked has no resolved descriptors, and a watcher most needs to see it.
            _ => {
                let domain = rules.set.domain(&request.domain);
                let mut matched = request.descriptors.iter().filter_map(|it| domain?.find(&it.entries).rule);
                matched.any(|rule| **rules.counters(rule).rule() == **name)
            }
        };
        self.domain.as_ref().is_none_or(|domain| request.domain == domain.as_bytes())
            && self.client.as_ref().is_none_or(has_client)
            && self.rule.as_ref().is_none_or(has_rule)
    }
}

/// The name of the rule of the descriptor at `index`.
fn rule_of(offer: &Offer, outcome: &Outcome, index: usize) -> Option<Arc<str>> {
    let resolution = Some(&outcome.descriptors.get(index)?.resolution).filter(|it| !it.is_unmatched())?;
    let entries = &offer.request.descriptors.get(index)?.entries;
    Some(Arc::clone(outcome.counters_of(offer.metrics, resolution, entries).rule()))
}

fn describe(offer: &Offer, at: Micros) -> Call {
    let Offer { request, result, .. } = offer;
    let outcome = result.as_ref().ok();
    let descriptors = request.descriptors.iter().take(MAX_DESCRIPTORS).enumerate().map(|(index, sent)| {
        let resolved = outcome.and_then(|outcome| Some((outcome, outcome.descriptors.get(index)?)));
        let tightest = resolved.and_then(|(outcome, it)| outcome.tightest_of(it));
        let in_words = |AppliedLimit { limit, .. }: &AppliedLimit| {
            limit.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default() + &limit.describe()
        };
        CallDescriptor {
            descriptor: printable(
                descriptor::write(&descriptor::masked(&sent.entries)).as_bytes(),
                MAX_TEXT_BYTES,
            ),
            rule: outcome.and_then(|outcome| rule_of(offer, outcome, index)).map(|it| it.to_string()),
            limit: tightest.map(in_words),
            remaining: tightest.and_then(|applied| applied.outcome.status()).map(|status| status.remaining()),
            is_over: tightest.is_some_and(|applied| !applied.fits()),
        }
    });
    let verdict = match Verdict::of(outcome) {
        Verdict::Admitted => "admitted",
        Verdict::ShadowRefused => "shadow_refused",
        Verdict::Refused => "refused",
        Verdict::Failed => "failed",
    };
    Call {
        at,
        domain: printable(&request.domain, MAX_TEXT_BYTES),
        verdict: verdict.to_owned(),
        error: result.as_ref().err().map(ToString::to_string),
        is_blocked: outcome.is_some_and(|outcome| outcome.blocked.is_some()),
        descriptors: descriptors.collect(),
    }
}
