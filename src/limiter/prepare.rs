//! From a request to its applied limits: which limits count, on which buckets, at what cost. No later part changes a
//! limit's check.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::active::ActiveRules;
use super::applied::{AppliedLimit, CheckOutcome, Metering, Mode};
use super::pools::sizes;
use super::request::{Descriptor, Intent, Part, Request};
use super::resolve::{EffectiveLimit, Resolution, resolve};
use super::settings::LimiterSettings;
use super::stages::Adoption;
use super::terms::{Terms, TermsFinder};
use crate::adapt::PoolTable;
use crate::algorithm::{Algorithm, BucketParams, HolderId, MAX_COST, Micros, SECOND};
use crate::clock::Clock;
use crate::ledger::UnknownTerms;
use crate::overrides::Tables;
use crate::rules::{Charge, DEFAULT_PLAN, Domain, Limit, Rule, Side, descriptor};
use crate::store::usage::{Funding, Meter, Posting, Series, WalletId, When};
use crate::store::{
    BucketId, Check, Derivation, Effect, Estimate, Guard, Identity, MAX_CHECKS, NotSent, Reporting, Share,
    Tag, Tenant, holder_id,
};

/// How far ahead of a node's clock the store's may be, and still find a calendar window's edges in a meter.
const CLOCK_MARGIN: Micros = 900 * SECOND;

/// A request with each descriptor resolved and each limit ready for the stages.
#[derive(Default)]
pub struct PreparedRequest {
    /// One resolved descriptor for each descriptor of the request, or none if its domain is unknown.
    pub descriptors: Vec<ResolvedDescriptor>,
    pub limits: Vec<AppliedLimit>,
}

impl PreparedRequest {
    /// Leaves a blocked request only what counts whatever the verdict, and says whether it has any of that.
    pub fn block(&mut self) -> bool {
        for applied in &mut self.limits {
            applied.is_blocked = true;
            applied.check.guard = None;
            if applied.intent == Intent::Check {
                applied.check.effect = Effect::IfAdmitted;
            }
        }
        let is_billed =
            |it: &AppliedLimit| it.metering.as_ref().is_some_and(|it| it.posting.when == When::Always);
        self.limits.iter().any(|applied| applied.check.is_unconditional() || is_billed(applied))
    }
}

pub struct ResolvedDescriptor {
    pub resolution: Resolution,
    pub intent: Intent,
    pub part: Part,
    /// Where this descriptor's limits are among those of the request.
    pub(super) limits: Range<usize>,
}

impl ResolvedDescriptor {
    pub fn is_report(&self) -> bool {
        self.intent == Intent::Report
    }

    /// Whether the descriptor meets no limit, though it was meant to. A report needs no rule.
    pub fn is_unmatched(&self) -> bool {
        self.resolution.is_unmatched() && !self.is_report() && self.part != Part::Facts
    }

    /// How metrics name one of this descriptor's limits: by its domain and name, else by its rule's path.
    pub(super) fn label_of(&self, domain: &Domain, applied: &AppliedLimit) -> String {
        match (&applied.limit.name, self.resolution.rule()) {
            (Some(name), _) => format!("{}.{name}", domain.name),
            (None, rule) => rule.map_or_else(|| domain.name.to_string(), Rule::path),
        }
    }
}

/// The request meets more limits than one transaction can hold.
pub struct TooManyLimits;

/// One request, and all that its limits depend on.
pub struct Preparation<'a> {
    pub request: &'a Request,
    /// An exemption lifts the request's limits.
    pub is_exempt: bool,
    pub domain: &'a Domain,
    pub rules: &'a ActiveRules,
    pub tables: &'a Tables,
    pub pools: &'a PoolTable,
    pub adoption: &'a Adoption,
    pub settings: &'a LimiterSettings,
    pub clock: &'a Clock,
}

impl Preparation<'_> {
    /// Resolves each descriptor and makes its applied limits.
    pub fn run(&self) -> Result<PreparedRequest, TooManyLimits> {
        let Self { request, domain, tables, .. } = *self;
        let resolved = |descriptor: &Descriptor| ResolvedDescriptor {
            resolution: resolve(domain, tables, &descriptor.entries, descriptor.limit),
            intent: request.intent_of(descriptor),
            part: descriptor.part,
            limits: 0..0,
        };
        let mut descriptors: Vec<_> = request.descriptors.iter().map(resolved).collect();
        if let Some(finder) = TermsFinder::new(domain, tables, &request.descriptors) {
            for (descriptor, resolved) in request.descriptors.iter().zip(&mut descriptors) {
                resolved.resolution.add_terms(&finder, &descriptor.entries);
            }
        }
        if self.is_exempt {
            descriptors.iter_mut().for_each(|resolved| resolved.resolution.is_exempt = true);
        }
        let mut replaced = Vec::new();
        for resolved in &descriptors {
            replaced.extend(resolved.resolution.replaces().cloned());
        }

        let (mut limits, mut identity) = (Vec::with_capacity(descriptors.len()), Identity::default());
        for (index, resolved) in descriptors.iter_mut().enumerate() {
            let first = limits.len();
            // The limits of a report are in its ticket.
            if !resolved.is_report() {
                self.apply_limits(index, resolved, &replaced, &mut identity, &mut limits);
            }
            resolved.limits = first..limits.len();
            if limits.len() > MAX_CHECKS {
                return Err(TooManyLimits);
            }
        }

        if descriptors.iter().any(|resolved| self.is_passing_quota(resolved, &limits)) {
            for applied in limits.iter_mut().filter(|applied| matches!(applied.mode, Mode::Quota { .. })) {
                applied.mode = Mode::SpareQuota;
                applied.check.role = applied.mode.role();
            }
        }
        Ok(PreparedRequest { descriptors, limits })
    }

    /// Adds the limits of the descriptor at `index`. `identity` is only memory to work in.
    fn apply_limits(
        &self,
        index: usize,
        resolved: &ResolvedDescriptor,
        replaced: &[Arc<str>],
        identity: &mut Identity,
        limits: &mut Vec<AppliedLimit>,
    ) {
        let (descriptor, resolution, intent) =
            (&self.request.descriptors[index], &resolved.resolution, resolved.intent);
        let cost = descriptor.cost.unwrap_or(self.request.hits.max(1).into()).min(MAX_COST);
        // The call that releases a holder must not also refund the rate limits beside it.
        let is_release = intent == Intent::Refund && resolution.has_holder_key();
        let reporting = self.reporting(descriptor, resolved);
        let mut tag = None;

        resolution.for_each_limit(self.domain, replaced, |limit| {
            let tag = *tag.get_or_insert_with(|| self.place(descriptor, resolution, identity));
            let calendar = limit.calendar_id();
            let params =
                if calendar.is_some() { limit.params_at(self.clock.now()) } else { limit.bucket_params() };
            let bucket = bucket_of(&limit, identity.bucket(&params, calendar));
            let (cost, (holder, is_new_holder)) = match params.algorithm {
                Algorithm::Concurrency => (cost.min(1), holder(descriptor, resolution)),
                _ if is_release => (0, Default::default()),
                _ => (cost_to(&limit, descriptor, intent).unwrap_or(cost), Default::default()),
            };
            let (mode, effect) = (self.mode(&limit, resolution, index), effect(&limit, intent));
            let has_more = reporting != Reporting::None
                || limit.penalty.is_some()
                || limit.pool.is_some()
                || limit.metered
                || limit.reserve.is_some()
                || calendar.is_some()
                || self.adoption.is_on();
            // The limit is built in its place in the vector, since it is too large to copy cheaply.
            limits.extend(std::iter::once_with(|| {
                let check = Check {
                    cost,
                    effect,
                    role: mode.role(),
                    holder,
                    is_new_holder,
                    ..Check::new(bucket, tag, params)
                };
                AppliedLimit::new(limit, mode, intent, check)
            }));
            if has_more && let Some(applied) = limits.last_mut() {
                self.add_rare_parts(descriptor, resolution, reporting, applied);
            }
        });
    }

    /// The amount that an operator has pinned for the pool with these entries.
    fn pin<'e>(&self, entries: impl Iterator<Item = (&'e [u8], &'e [u8])>) -> Option<u64> {
        let pins = Some(&self.tables.pins).filter(|pins| !pins.is_empty())?;
        pins.get(&self.domain.name, descriptor::write_bounded(entries).as_bytes())
    }

    /// Adds what only some limits have.
    #[inline(never)]
    fn add_rare_parts(
        &self,
        descriptor: &Descriptor,
        resolution: &Resolution,
        reporting: Reporting,
        applied: &mut AppliedLimit,
    ) {
        let AppliedLimit { limit, check, intent, mode, .. } = applied;
        let entries = resolution.bucket_entries(&descriptor.entries);
        // Until the node has read what operators have set, the limit may not be the client's own.
        let are_terms_known = self.tables.are_known();

        // A lease serves small costs without the store, so it leaves no true history of them.
        let is_leased = limit.lease.is_some_and(|size| (1..size).contains(&check.cost));
        if limit.charge == Charge::Auto && limit.cost.is_none() && !is_leased {
            check.reporting = reporting;
        }
        if limit.reserve.is_some() {
            check.estimate =
                Some(Estimate::Hold { timeout: limit.report_timeout().min(longest_drain(&check.params)) });
        }
        if let Some(params) = limit.penalty.as_deref().filter(|_| intent.asks()) {
            let guard = Guard::new(check.bucket, *params, mode.is_shadow() || self.settings.shadow_mode);
            check.guard = Some(Guard { may_start: intent.is_attempt() && are_terms_known, ..guard });
        }
        if let Some(pool) = &limit.pool {
            let value = |side| resolution.side.get(side, &descriptor.entries).map(|entry| &entry.value[..]);
            let amount = pool
                .adapt
                .and_then(|_| self.pin(entries.clone()).or_else(|| self.pools.amount(&check.bucket)));
            let whole = amount.map_or(check.params, |amount| sizes::at_amount(check.params, amount));
            applied.whole_pool = Some(Box::new(whole));
            check.params = sizes::for_class(whole, pool, value(Side::Priority));
            check.share = pool.fair_by.as_ref().map(|_| Share {
                // Requests that name no client count as one client.
                bucket: check.bucket.derive(Derivation::Share, value(Side::FairBy).unwrap_or_default()),
                factor: sizes::share_factor(pool, limit.weight),
            });
        }
        if self.adoption.is_on() && limit.counts.is_none() && !limit.is_funded() {
            applied.adopted = self.adoption.counter_of(&self.domain.name, entries.clone(), &check.params);
        }
        let client_key = self.domain.client_key.as_deref().map(str::as_bytes);
        let client = entries.clone().find(|(key, _)| Some(*key) == client_key).map(|(_, client)| client);
        let unknown_client = client.filter(|_| !are_terms_known);
        // A stored window keeps its end, so one that is opened on the wrong day would stay wrong for a month. And a
        // cost that is split under the wrong terms would stay so on the bill.
        if unknown_client.is_some() && (limit.has_calendar_months() || limit.is_funded()) {
            let cause = "the clients' billing days, plans and credits have not been read from it yet";
            applied.outcome = CheckOutcome::Failed(NotSent::Unavailable(cause.into()).into());
        }
        let funding = limit.is_funded().then(|| self.funding(limit, check, client, *mode));
        if let Some(funding) = &funding {
            check.params.size = funding.size();
        }
        if limit.metered && (funding.is_some() || (check.cost > 0 && *intent != Intent::Look)) {
            let plan = resolution.terms().and_then(Terms::known_plan).unwrap_or(DEFAULT_PLAN);
            let plan = if self.domain.has_plans() && are_terms_known { plan.into() } else { Box::default() };
            let meter = Meter {
                plan,
                funding,
                ..self.meter(limit, check, resolution.billed_as(&descriptor.entries))
            };
            let mut metering = Metering::new(self.posting(limit, check, *intent, meter));
            let state = resolution.rule().map(|rule| self.rules.state(rule));
            metering.presumes_report =
                state.is_some_and(|it| it.gets_zero_costs.load(Relaxed) || it.gets_reports.load(Relaxed));
            metering.terms = unknown_client.map(|client| {
                let (domain, limit) = (self.domain.name.clone(), (**limit).clone());
                Arc::new(UnknownTerms { limit, domain, client: client.into() })
            });
            applied.metering = Some(metering);
        }
    }

    /// The part that the descriptor's limits under `charge: auto` play in telling a report from a check.
    #[inline]
    fn reporting(&self, descriptor: &Descriptor, resolved: &ResolvedDescriptor) -> Reporting {
        let state = resolved.resolution.rule().map(|rule| self.rules.state(rule));
        match resolved.intent {
            _ if self.request.is_check => Reporting::None,
            // A plain check leaves a trace in its bucket, which may drain before the report comes. So on a rule that
            // gets reports it says that it expects one.
            Intent::Check
                if descriptor.cost.is_some() || state.is_some_and(|it| it.gets_reports.load(Relaxed)) =>
            {
                Reporting::ExpectsCost
            }
            // A gateway's report gives each descriptor a cost. A call that leaves one without is a check, unless the
            // rule is plainly a budget.
            Intent::CheckOrReport
                if self
                    .request
                    .descriptors
                    .iter()
                    .all(|it| it.cost.is_some() || !self.request.intent_of(it).asks())
                    || state.is_some_and(|it| it.gets_zero_costs.load(Relaxed)) =>
            {
                Reporting::MayBeReport
            }
            _ => Reporting::None,
        }
    }

    fn funding(&self, limit: &Limit, check: &Check, client: Option<&[u8]>, mode: Mode) -> Funding {
        let name = limit.name.as_deref().unwrap_or_default();
        let wallet =
            client.filter(|_| limit.credits).map(|client| WalletId::new(&self.domain.name, name, client));
        Funding {
            allowance: limit.params.size,
            overage: limit.overage.unwrap_or(0),
            wallet,
            credit: wallet.and_then(|id| self.tables.wallets.credit(id, check.tag, check.is_per_second())),
            is_shadow: mode.is_shadow() || self.settings.shadow_mode,
            resets: false,
        }
    }

    fn meter(&self, limit: &Limit, check: &Check, descriptor: String) -> Meter {
        let edges = check.params.boundaries.map_or_else(Vec::new, |edges @ [_, _, end, next_end]| {
            let is_near_end = self.clock.now() + CLOCK_MARGIN >= end;
            let later = is_near_end.then(|| limit.params_at(end).boundaries).flatten();
            let last = later.map_or(next_end + check.params.window, |[.., last]| last);
            edges.into_iter().chain([last]).map(|edge| edge / SECOND).collect()
        });
        let series = Series::new(&self.domain.name, limit.name.as_deref().unwrap_or_default());
        Meter::new(series, check.tag, descriptor, check.params.window, edges)
    }

    /// What the ledger gets of a request that is served, and of a cost that has been incurred already.
    fn posting(&self, limit: &Limit, check: &Check, intent: Intent, meter: Meter) -> Posting {
        let when = match check.effect {
            _ if check.cost == 0 || intent == Intent::Look => When::Never,
            _ if self.settings.shadow_mode => When::Always,
            Effect::Debt | Effect::Refund => When::Always,
            Effect::Always if intent == Intent::CheckOrReport && limit.cost.is_none() => When::Always,
            _ if check.reporting == Reporting::MayBeReport => When::ServedOrReport,
            Effect::Always | Effect::IfAdmitted => When::Served,
        };
        let (cost, is_refund) = (check.cost.cast_signed(), check.effect == Effect::Refund);
        Posting {
            meter: Arc::new(meter),
            bucket: check.bucket,
            when,
            amount: if is_refund { -cost } else { cost },
            held: if limit.reserve.is_some() && !is_refund { cost } else { 0 },
            timeout: limit.report_timeout(),
            at: None,
        }
    }

    /// Makes `identity` that of the descriptor's buckets, and gives the hash tag that says where they live.
    fn place(&self, descriptor: &Descriptor, resolution: &Resolution, identity: &mut Identity) -> Tag {
        let domain = self.domain.name.as_bytes();
        let entries = resolution.bucket_entries(&descriptor.entries);
        let shard_by = self.domain.shard_by.as_deref().map(str::as_bytes);
        let tenant = shard_by.and_then(|wanted| entries.clone().find(|(key, _)| *key == wanted));
        if resolution.is_identified_by_all_entries() {
            identity
                .replace(domain, descriptor.entries.iter().map(|entry| (&entry.key[..], &entry.value[..])));
        } else {
            identity.replace(domain, entries);
            identity.mark_patterns(resolution.shared_depths());
        }
        Tag::new(domain, tenant.map(|(_, value)| Tenant { value, shard_count: self.domain.shard_count }))
    }

    /// `index` is the descriptor's position in the request.
    #[inline]
    fn mode(&self, limit: &EffectiveLimit, resolution: &Resolution, index: usize) -> Mode {
        if matches!(limit, EffectiveLimit::MeterOnly(_)) {
            Mode::MeterOnly
        } else if limit.trial {
            Mode::Trial
        } else if resolution.is_shadow()
            || (!self.tables.shadows.is_empty() && self.has_shadow(limit, resolution))
        {
            Mode::Shadow
        } else if self.is_quota(resolution) {
            Mode::Quota { rule: index as u16 }
        } else {
            Mode::Enforced
        }
    }

    /// Whether an operator has stopped the limit, or all of its rule's, from refusing.
    #[cold]
    fn has_shadow(&self, limit: &Limit, resolution: &Resolution) -> bool {
        let rule_name = resolution.rule().map(|rule| self.rules.counters(rule).rule());
        let mut names = limit.name.iter().chain(rule_name);
        names.any(|name| self.tables.shadows.get(&self.domain.name, name.as_bytes()).is_some())
    }

    /// `QUOTA_MODE` makes a quota of every descriptor.
    fn is_quota(&self, resolution: &Resolution) -> bool {
        resolution.rule().map_or(self.rules.set.all_quota(), |rule| rule.quota_mode)
    }

    /// As in envoyproxy/ratelimit, two kinds of descriptor count as a quota that passes: a shadow quota rule,
    /// and under `QUOTA_MODE` a descriptor with no limit.
    fn is_passing_quota(
        &self,
        ResolvedDescriptor { resolution, limits, intent, part }: &ResolvedDescriptor,
        applied: &[AppliedLimit],
    ) -> bool {
        if *intent == Intent::Report {
            false
        } else if limits.is_empty() {
            self.rules.set.all_quota() && !resolution.is_unlimited() && *part != Part::Facts
        } else {
            let own = || applied[limits.clone()].iter();
            let is_shadowed =
                || own().all(AppliedLimit::is_shadow) && own().any(|it| it.mode == Mode::Shadow);
            self.is_quota(resolution) && (resolution.is_shadow() || is_shadowed())
        }
    }
}

/// After this long, a charge that fitted has left its bucket, or has begun to leave a sliding window.
fn longest_drain(&BucketParams { algorithm, rate, size, window, .. }: &BucketParams) -> Micros {
    if algorithm.has_burst() { window.saturating_mul(size.div_ceil(rate.max(1)).max(1)) } else { window }
}

/// The limit's bucket. `plain` is that of a live limit which counts requests.
fn bucket_of(limit: &Limit, plain: BucketId) -> BucketId {
    let live =
        limit.counts.as_ref().map_or(plain, |counts| plain.derive(Derivation::Counts, counts.as_bytes()));
    limit.trial_name().map_or(live, |name| live.derive(Derivation::Trial, name.as_bytes()))
}

/// What a request costs this limit, if the limit has a say in that.
fn cost_to(limit: &Limit, descriptor: &Descriptor, intent: Intent) -> Option<u64> {
    let has_own_estimate = intent == Intent::Refund || descriptor.cost.is_some_and(|cost| cost > 0);
    limit.cost.or(limit.reserve.filter(|_| !has_own_estimate))
}

fn effect(limit: &Limit, intent: Intent) -> Effect {
    match (intent, limit.charge) {
        (Intent::Refund, _) => Effect::Refund,
        (Intent::Check | Intent::CheckOrReport, Charge::Always) => Effect::Always,
        (Intent::CheckOrReport, Charge::Costs) if limit.cost.is_none() => Effect::Debt,
        _ => Effect::IfAdmitted,
    }
}

/// The id under which the request is counted as in flight, and whether it is new. A request that names none gets a
/// random one, so that only its ticket or the hold timeout releases it.
fn holder(descriptor: &Descriptor, resolution: &Resolution) -> (HolderId, bool) {
    match resolution.side.get(Side::Holder, &descriptor.entries) {
        Some(entry) => (holder_id(&entry.value), false),
        None => (fastrand::u128(..).to_le_bytes(), true),
    }
}
