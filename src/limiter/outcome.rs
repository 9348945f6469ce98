//! What the limiter answers: the verdict on a request, and where each of its limits stands.

use std::cmp::Reverse;
use std::sync::Arc;

use super::active::ActiveRules;
use super::applied::{AppliedLimit, CheckOutcome, Mode, all_admit};
use super::prepare::{PreparedRequest, ResolvedDescriptor};
use super::request::{Part, Request};
use super::resolve::Resolution;
use crate::algorithm::Micros;
use crate::rules::{Domain, Entry};
use crate::store::StoreError;
use crate::telemetry::{Metrics, RuleCounters};

/// Why a request has no verdict. Envoy admits such a request, unless it has `failure_mode_deny`.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("rate limit domain must not be empty")]
    NoDomain,
    #[error("rate limit descriptor list must not be empty")]
    NoDescriptors,
    #[error("no rate limit configuration loaded")]
    NoRules,
    #[error("the rules of this domain do not load, and this node has no earlier ones")]
    DomainNotLoaded,
    /// The store failed for a limit with `on_store_failure: error`, and no other limit refused.
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct Outcome {
    /// The rules that the request began with.
    pub(super) rules: Arc<ActiveRules>,
    /// The index of the request's domain in `rules`, if they have it.
    pub(super) domain: Option<usize>,
    /// The request under the domain's `normalize` and `limits`, if it has any.
    pub(super) expanded: Option<Box<Request>>,
    /// One resolved descriptor for each descriptor of [`Self::checked`], or none if its domain is unknown or it is
    /// oversized or blocked.
    pub descriptors: Vec<ResolvedDescriptor>,
    pub limits: Vec<AppliedLimit>,
    /// The places of [`Self::refused_by`] in `descriptors` and in `limits`.
    pub(super) refusal: Option<(usize, usize)>,
    /// The request is past a size limit. It is refused unread, since an error would make Envoy admit it.
    pub is_oversized: bool,
    /// The request is refused by a block, and none of its limits was looked at.
    pub blocked: Option<Box<Blocked>>,
    /// Whether the limits admit the request. Buckets are charged by this verdict.
    pub within_limits: bool,
    /// Whether the caller is told to admit the request. It differs from `within_limits` only under `SHADOW_MODE`.
    pub admitted: bool,
    /// How long the answer is held, until the request's turn in its leaky buckets.
    pub delay: Micros,
    /// What the caller sends back with its report, if the request is admitted under `reserve` or `adapt`.
    pub ticket: Option<String>,
}

/// Why a request is refused whatever its limits say.
pub struct Blocked {
    /// The index of the descriptor whose block ends last.
    pub descriptor: usize,
    /// The time until that block ends, if it does.
    pub retry_in: Option<Micros>,
}

/// How a call ended, as operators see it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Admitted,
    Refused,
    /// The call was admitted, but a shadow limit would have refused it.
    ShadowRefused,
    Failed,
}

impl Verdict {
    pub fn of(outcome: Option<&Outcome>) -> Self {
        match outcome {
            None => Self::Failed,
            Some(outcome) if !outcome.admitted => Self::Refused,
            Some(outcome)
                if !outcome.within_limits || outcome.limits.iter().any(|it| it.is_shadow() && !it.fits()) =>
            {
                Self::ShadowRefused
            }
            Some(_) => Self::Admitted,
        }
    }
}

/// What the caller is told of one descriptor.
pub enum DescriptorStatus<'a> {
    /// No limit applies, or none could be checked.
    Unknown,
    Unlimited,
    /// A block matches the descriptor.
    Blocked,
    /// The descriptor has limits, and this is the tightest.
    Limited(&'a AppliedLimit),
}

impl Outcome {
    pub(super) fn new(
        rules: Arc<ActiveRules>,
        domain: Option<usize>,
        prepared: PreparedRequest,
        shadow_mode: bool,
    ) -> Self {
        let PreparedRequest { descriptors, limits } = prepared;
        let within_limits = all_admit(&limits);
        let statuses =
            limits.iter().filter(|it| !it.is_shadow()).filter_map(|applied| applied.outcome.status());
        let latest_turn = statuses.map(|status| status.delay).max().unwrap_or(0);
        Self {
            rules,
            domain,
            expanded: None,
            refusal: if within_limits { None } else { longest_refusal(&descriptors, &limits) },
            descriptors,
            limits,
            is_oversized: false,
            blocked: None,
            within_limits,
            admitted: within_limits || shadow_mode,
            delay: if within_limits && !shadow_mode { latest_turn } else { 0 },
            ticket: None,
        }
    }

    pub(super) fn oversized(rules: Arc<ActiveRules>, shadow_mode: bool) -> Self {
        let empty = Self::new(rules, None, PreparedRequest::default(), shadow_mode);
        Self { is_oversized: true, within_limits: false, admitted: shadow_mode, ..empty }
    }

    pub(super) fn blocked(
        rules: Arc<ActiveRules>,
        domain: usize,
        blocked: Box<Blocked>,
        shadow_mode: bool,
    ) -> Self {
        let empty = Self::new(rules, Some(domain), PreparedRequest::default(), shadow_mode);
        Self { blocked: Some(blocked), within_limits: false, admitted: shadow_mode, ..empty }
    }

    /// The store's error, if it leaves the request without a verdict. A refusal by any limit beats it.
    pub(super) fn error(&self) -> Option<&StoreError> {
        self.limits.iter().filter(|_| self.within_limits).find_map(|applied| match &applied.outcome {
            CheckOutcome::Failed(error) => Some(error),
            _ => None,
        })
    }

    /// The request that was checked in place of the one that was `sent`. Its first descriptors stand for those.
    #[inline]
    pub fn checked<'a>(&'a self, sent: &'a Request) -> &'a Request {
        self.expanded.as_deref().unwrap_or(sent)
    }

    pub fn domain(&self) -> Option<&Domain> {
        self.rules.set.domains().get(self.domain?)
    }

    /// Counters that have the name of a descriptor's rule. Limits from Envoy or from an operator may have no rule,
    /// and the descriptor's keys then stand for one.
    pub(super) fn counters_of(
        &self,
        metrics: &Metrics,
        resolution: &Resolution,
        entries: &[Entry],
    ) -> Arc<RuleCounters> {
        if let Some(rule) = resolution.rule() {
            return Arc::clone(self.rules.counters(rule));
        }
        let keys: Vec<_> = resolution.entries(entries).map(|entry| (&entry.key[..], None)).collect();
        Arc::new(RuleCounters::named(metrics.path(self.domain().map_or("", |domain| &domain.name), &keys)))
    }

    pub fn limits_of(&self, descriptor: &ResolvedDescriptor) -> &[AppliedLimit] {
        &self.limits[descriptor.limits.clone()]
    }

    /// The tightest of the descriptor's [live](AppliedLimit::is_live) limits.
    #[inline]
    pub fn tightest_of(&self, descriptor: &ResolvedDescriptor) -> Option<&AppliedLimit> {
        match self.limits_of(descriptor) {
            // Nearly every descriptor has one limit, which needs no comparing.
            [only] => (only.is_known() && only.is_live()).then_some(only),
            limits => AppliedLimit::tightest(limits.iter().filter(|applied| applied.is_live())),
        }
    }

    /// The index of the caller's descriptor whose status speaks for the one at `index`.
    fn source_of(&self, index: usize) -> usize {
        match self.expanded.as_ref().and_then(|request| request.descriptors.get(index)).map(|it| it.part) {
            Some(Part::Made { source }) => source.into(),
            _ => index,
        }
    }

    /// The tightest limit of the caller's descriptor at `source`, and of those that were made from it.
    #[inline(never)]
    fn tightest_from(&self, source: usize) -> Option<&AppliedLimit> {
        let part = Part::Made { source: source as u16 };
        let own =
            self.descriptors.iter().enumerate().filter(|(index, it)| *index == source || it.part == part);
        let limits = own.filter_map(|(_, descriptor)| self.tightest_of(descriptor));
        // A shadow rule of the tree must not hide a refusal.
        let refusing = limits.clone().filter(|applied| !self.within_limits && applied.refuses());
        AppliedLimit::tightest(refusing).or_else(|| AppliedLimit::tightest(limits))
    }

    /// One status for each descriptor that the caller sent, or none if it is oversized.
    pub fn statuses(
        &self,
        request: &Request,
    ) -> impl DoubleEndedIterator<Item = DescriptorStatus<'_>> + Clone + use<'_> {
        let count = if self.is_oversized { 0 } else { request.descriptors.len() };
        (0..count).map(|index| {
            let Some(descriptor) = self.descriptors.get(index) else {
                let is_blocked =
                    self.blocked.as_ref().is_some_and(|it| self.source_of(it.descriptor) == index);
                return if is_blocked { DescriptorStatus::Blocked } else { DescriptorStatus::Unknown };
            };
            let tightest = if self.expanded.is_some() {
                self.tightest_from(index)
            } else {
                self.tightest_of(descriptor)
            };
            match tightest {
                Some(applied) if applied.limit.unlimited && applied.fits() => DescriptorStatus::Unlimited,
                Some(applied) => DescriptorStatus::Limited(applied),
                None if descriptor.resolution.is_unlimited() => DescriptorStatus::Unlimited,
                None => DescriptorStatus::Unknown,
            }
        })
    }

    /// The first shadow limit or trial that had no room, and its descriptor.
    pub fn shadow_refused_by(&self) -> Option<(&ResolvedDescriptor, &AppliedLimit)> {
        let index = self.limits.iter().position(|applied| applied.is_shadow() && !applied.fits())?;
        let descriptor = self.descriptors.iter().find(|descriptor| descriptor.limits.contains(&index))?;
        Some((descriptor, &self.limits[index]))
    }

    /// The limit that keeps a refused request out for longest, and its descriptor.
    pub fn refused_by(&self) -> Option<(&ResolvedDescriptor, &AppliedLimit)> {
        self.refusal.map(|(descriptor, limit)| (&self.descriptors[descriptor], &self.limits[limit]))
    }
}

/// The places of the descriptor and the limit with the longest wait. Enforced limits must all have room again, but of
/// quota rules one is enough. The first wins a tie.
#[inline(never)]
fn longest_refusal(descriptors: &[ResolvedDescriptor], limits: &[AppliedLimit]) -> Option<(usize, usize)> {
    let is_quota = |applied: &AppliedLimit| matches!(applied.mode, Mode::Quota { .. });
    let wait = |limit: &usize| limits[*limit].retry_in().unwrap_or(Micros::MAX);
    let (mut enforced, mut quota) = (None, None);
    for (descriptor, resolved) in descriptors.iter().enumerate() {
        let refusing = resolved.limits.clone().filter(|limit| limits[*limit].refuses());
        let Some(limit) = refusing.min_by_key(|limit| Reverse(wait(limit))) else { continue };
        if is_quota(&limits[limit]) && quota.is_none_or(|(_, other)| wait(&limit) < wait(&other)) {
            quota = Some((descriptor, limit));
        } else if limits[limit].is_enforced() && enforced.is_none_or(|(_, other)| wait(&limit) > wait(&other))
        {
            enforced = Some((descriptor, limit));
        }
    }
    let quota = quota.filter(|_| !all_admit(limits.iter().filter(|applied| is_quota(applied))));
    enforced.into_iter().chain(quota).min_by_key(|(_, limit)| Reverse(wait(limit)))
}
