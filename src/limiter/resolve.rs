//! From a descriptor to the limits in force for it. Requests, the admin API, `explain` and `simulate` all
//! ask here, so they cannot disagree.
//!
//! An operator's override beats a limit that Envoy sends, which beats the rule. The amounts of the rule's limits that
//! stay in force follow the client's `terms`. A block or an exemption beats them all, and is looked for first.

use std::ops::Deref;
use std::sync::Arc;

use super::request::{Descriptor, SentLimit};
use super::terms::{Terms, TermsFinder};
use crate::algorithm::{Algorithm, BucketParams, MAX_AMOUNT, MAX_WINDOW};
use crate::overrides::{Displaces, OverrideLimits, OverrideMatch, Tables, Treatment};
use crate::rules::explain::{Explanation, LimitSummary};
use crate::rules::{
    AmountSource, Domain, Entry, FailurePolicy, Level, Limit, Period, Rule, RuleSet, Side, SideEntries,
    descriptor, limit_named_by,
};
use crate::telemetry::refusals::SpelledOut;
use crate::telemetry::{Refusal, RuleCounters};

pub struct Resolution {
    /// The rule that the entries match, even where its limits are displaced.
    matched_rule: Option<Arc<Rule>>,
    /// The entries that take no part in matching or in a bucket's identity.
    pub side: SideEntries,
    source: Source,
    terms: Option<Box<Terms>>,
    /// An exemption lifts the limits. Those that are metered still count.
    pub(super) is_exempt: bool,
}

/// Where a descriptor's limits come from.
enum Source {
    Rules,
    Envoy(SentLimit),
    /// An override, and the limit that Envoy has sent beneath it.
    Operator(Arc<OverrideLimits>, Option<SentLimit>),
}

/// A limit in force for one descriptor.
#[derive(Clone)]
pub enum EffectiveLimit {
    /// The limit of a rule at this index, as it stands.
    OfRule(Arc<Rule>, usize),
    /// An operator's or Envoy's limit, completed from the rule that it displaces; or a rule's, under a client's terms.
    Derived(Box<Limit>),
    /// What keeps a metered limit counting while an operator's or Envoy's limit displaces it.
    MeterOnly(Box<Limit>),
}

impl Deref for EffectiveLimit {
    type Target = Limit;

    fn deref(&self) -> &Limit {
        match self {
            Self::OfRule(rule, index) => &rule.limits[*index],
            Self::Derived(limit) | Self::MeterOnly(limit) => limit,
        }
    }
}

/// The resolution lacks the client's terms, which depend on the request's other descriptors, until `add_terms`.
pub fn resolve(domain: &Domain, tables: &Tables, entries: &[Entry], sent: Option<SentLimit>) -> Resolution {
    let found = domain.find(entries);
    let mut rule = found.rule;
    let mut side = found.side;
    let source = match tables.overrides.find(&domain.name, entries, side) {
        Some(OverrideMatch { with, side: of_override }) => {
            // The first search for a rule included the holder's entry, because only the override names that key. This
            // search leaves the entry out.
            if of_override.index(Side::Holder) != side.index(Side::Holder) {
                rule = domain.find_without(entries, of_override);
            }
            side = of_override;
            Source::Operator(with, sent)
        }
        None => sent.map_or(Source::Rules, Source::Envoy),
    };
    Resolution { matched_rule: rule.cloned(), side, source, terms: None, is_exempt: false }
}

/// Says which rule a request with these entries would meet or, if none, where matching stops, and what is in force.
pub fn explain(rules: &RuleSet, tables: &Tables, domain: &str, entries: &[Entry]) -> Explanation {
    let Some(domain) = rules.domain(domain.as_bytes()) else { return rules.explain_unknown_domain(domain) };
    let entries = &domain.normalize.entries(entries);
    let mut resolution = resolve(domain, tables, entries, None);
    let alone = [Descriptor { entries: entries.to_vec(), ..Descriptor::default() }];
    if let Some(finder) = TermsFinder::new(domain, tables, &alone) {
        resolution.add_terms(&finder, entries);
    }
    let mut explanation = domain.explain(entries, resolution.rule(), resolution.side);
    resolution.for_each_limit(domain, &[], |limit| {
        explanation
            .limits
            .extend((!matches!(limit, EffectiveLimit::MeterOnly(_))).then(|| LimitSummary::from(&*limit)));
    });
    explanation.plan = resolution.terms().and_then(Terms::summary);
    if let Some(standing) = tables.standings.of(&domain.name, entries) {
        let by = if standing.treatment == Treatment::Block {
            &mut explanation.blocked_by
        } else {
            &mut explanation.exempted_by
        };
        *by = Some(standing.entries());
        explanation.list = standing.list().map(str::to_owned);
    }
    explanation
}

impl Resolution {
    /// Adds the terms of the descriptor's client, if it has any.
    pub(super) fn add_terms(&mut self, finder: &TermsFinder, entries: &[Entry]) {
        let Some(mut terms) = finder.find(entries) else { return };
        if terms.billing_day.is_some() {
            // A bucket that several clients share cannot follow each one's months.
            let is_own =
                self.bucket_entries(entries).any(|(key, value)| finder.is_client(key, value, entries));
            terms.billing_day = terms.billing_day.filter(|_| is_own);
        }
        self.terms = Some(terms);
    }

    pub(super) fn terms(&self) -> Option<&Terms> {
        self.terms.as_deref()
    }

    /// The rule whose modes, metrics and metadata apply. A limit that Envoy sends leaves none of them.
    pub fn rule(&self) -> Option<&Rule> {
        self.matched_rule.as_deref().filter(|_| !matches!(self.source, Source::Envoy(_)))
    }

    /// Whether no rule, override or limit from Envoy applies.
    pub fn is_unmatched(&self) -> bool {
        self.matched_rule.is_none() && matches!(self.source, Source::Rules)
    }

    pub fn is_overridden(&self) -> bool {
        self.override_limits().is_some()
    }

    /// Whether the limits only count, and never refuse.
    pub fn is_shadow(&self) -> bool {
        let by_operator = self.override_limits().and_then(|limits| limits.shadow_mode);
        by_operator.unwrap_or_else(|| self.rule().is_some_and(|rule| rule.shadow_mode))
    }

    /// Whether the rule or the override says `unlimited`, which is not the same as matching no rule.
    pub fn is_unlimited(&self) -> bool {
        match &self.source {
            _ if self.is_exempt => true,
            Source::Rules => self.rule().is_some_and(|rule| rule.limits.is_empty()),
            Source::Envoy(_) => false,
            Source::Operator(limits, _) => limits.is_unlimited(),
        }
    }

    /// Whether the rule or the override limits requests in flight, so that a refund is a holder's release.
    pub fn has_holder_key(&self) -> bool {
        self.matched_rule.as_ref().is_some_and(|rule| rule.holder_key().is_some())
            || self.override_limits().is_some_and(|limits| limits.holder_key.is_some())
    }

    /// The names of the limits that this descriptor turns off for the whole request.
    pub fn replaces(&self) -> impl Iterator<Item = &Arc<str>> {
        let of_rule = self.rule().map_or(&[][..], |rule| &rule.replaces);
        let of_operator = self.override_limits().map_or(&[][..], |limits| &limits.replaces);
        of_rule.iter().chain(of_operator)
    }

    /// Passes each limit in force to `each`. A rule's limit is left out if `replaced` has its name.
    pub fn for_each_limit(
        &self,
        domain: &Domain,
        replaced: &[Arc<str>],
        mut each: impl FnMut(EffectiveLimit),
    ) {
        let of_rule = self.matched_rule.as_ref().map_or(&[][..], |rule| &rule.limits);
        let is_replaced = |limit: &Limit| limit.name.as_ref().is_some_and(|name| replaced.contains(name));
        match (&self.source, &self.matched_rule) {
            _ if self.is_exempt => self.displace(of_rule, [], |meter| {
                if !is_replaced(&meter) {
                    each(meter)
                }
            }),
            (Source::Operator(limits, sent), _) => {
                let adjusted = |limit: &Limit| {
                    self.terms()
                        .and_then(|terms| terms.adjusted(limit))
                        .map_or_else(|| limit.clone(), |it| *it)
                };
                let beneath = match sent {
                    Some(sent) if limits.displaces != Displaces::All => {
                        vec![complete(*sent, of_rule, domain)]
                    }
                    _ => of_rule.iter().map(adjusted).collect(),
                };
                self.displace(of_rule, limits.over(beneath, domain.defaults), |limit| {
                    let is_of_rule = !matches!(limit.source, AmountSource::Override | AmountSource::Envoy);
                    if !(is_of_rule && is_replaced(&limit)) {
                        each(limit);
                    }
                });
            }
            (Source::Envoy(sent), _) => self.displace(of_rule, [complete(*sent, of_rule, domain)], each),
            (Source::Rules, Some(rule)) => {
                for (index, limit) in of_rule.iter().enumerate() {
                    if !is_replaced(limit) {
                        each(match self.terms().and_then(|terms| terms.adjusted(limit)) {
                            None => EffectiveLimit::OfRule(Arc::clone(rule), index),
                            Some(adjusted) => EffectiveLimit::Derived(adjusted),
                        });
                    }
                }
            }
            (Source::Rules, None) => {}
        }
    }

    /// Passes on the limits of an operator or of Envoy, so that the metered ones which they displace go on counting. A
    /// limit on a metered bucket takes its name. A metered bucket that none of them uses gets a limit that only counts.
    fn displace(
        &self,
        displaced: &[Limit],
        limits: impl IntoIterator<Item = Limit>,
        mut each: impl FnMut(EffectiveLimit),
    ) {
        // Such a limit takes no amount from a plan. It does keep the client's months, since it may count in the rule's
        // bucket.
        let in_force = |limit: Limit| {
            let billing_day =
                self.terms().and_then(|terms| terms.billing_day).filter(|_| limit.has_calendar_months());
            Box::new(Limit { billing_day, ..limit })
        };
        let source = if self.is_overridden() { AmountSource::Override } else { AmountSource::Envoy };
        let mut unserved = Vec::from_iter(displaced.iter().filter(|limit| limit.metered));
        for mut limit in limits {
            if let Some(index) = unserved.iter().position(|metered| metered.shares_bucket_with(&limit)) {
                let metered = unserved.remove(index);
                limit.name.clone_from(&metered.name);
                limit.metered = true;
                limit.credits = metered.credits;
                limit.overage =
                    self.terms().and_then(|it| it.adjusted(metered)).map_or(metered.overage, |it| it.overage);
            }
            each(EffectiveLimit::Derived(in_force(limit)));
        }
        for metered in unserved {
            // What is served beyond the allowance is still paid for, from credits or as overage, unless it is exempt.
            let adjusted = self.terms().and_then(|terms| terms.adjusted(metered));
            let funded =
                Some(adjusted.as_deref().unwrap_or(metered)).filter(|it| it.is_funded() && !self.is_exempt);
            let unbounded = BucketParams { rate: MAX_AMOUNT, size: MAX_AMOUNT, ..metered.params };
            each(EffectiveLimit::MeterOnly(in_force(Limit {
                params: funded.map_or(unbounded, |limit| limit.params),
                on_store_failure: Some(FailurePolicy::Allow),
                warn_at: None,
                credits: funded.is_some_and(|limit| limit.credits),
                overage: funded.map(|_| MAX_AMOUNT),
                penalty: None,
                pool: None,
                source,
                ..metered.clone()
            })));
        }
    }

    /// The entries without the side entries. That leaves one for each level of the rule.
    pub fn entries<'e>(&self, entries: &'e [Entry]) -> impl Iterator<Item = &'e Entry> + Clone + use<'e> {
        self.side.others(entries)
    }

    /// As `spelled_out`, by the places that the entries have with the side entries among them.
    pub fn spelled_out_among_all(&self, entries: &[Entry]) -> SpelledOut {
        let spelled_out = self.spelled_out(entries);
        let depth = |entry| self.entries(entries).position(|other| std::ptr::eq(other, entry));
        entries.iter().map(|entry| depth(entry).is_some_and(|depth| spelled_out.has(depth))).collect()
    }

    /// Which of the entries, side entries aside, have a value that the rule spells out.
    pub fn spelled_out(&self, entries: &[Entry]) -> SpelledOut {
        let levels = self.matched_rule.iter().flat_map(|rule| &rule.levels);
        let is_spelled_out = |(entry, level): (&Entry, &Arc<Level>)| {
            level.pattern.as_ref().is_some_and(|it| entry.value == it.as_bytes())
        };
        self.entries(entries).zip(levels).map(is_spelled_out).collect()
    }

    /// A descriptor as the lists of clients take it, under the rule of these counters and no particular limit.
    pub fn client<'a>(&self, counters: &'a RuleCounters, entries: &'a [Entry]) -> Refusal<'a> {
        Refusal {
            rule: counters.rule(),
            limit: None,
            entries: self.entries(entries).map(|entry| (&entry.key[..], &entry.value[..])).collect(),
            spelled_out: self.spelled_out(entries),
            shadow: false,
        }
    }

    /// The keys and values that identify a bucket. Under `share_threshold`, the pattern stands for the value.
    pub fn bucket_entries<'a>(
        &'a self,
        entries: &'a [Entry],
    ) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone {
        self.entries(entries).enumerate().map(|(depth, entry)| {
            (&entry.key[..], self.shared_pattern(depth).map_or(&entry.value[..], str::as_bytes))
        })
    }

    /// The descriptor of the ledger's rows. They have the limit's name already, so a limit that moves from the tree to
    /// `limits` keeps them.
    pub fn billed_as(&self, entries: &[Entry]) -> String {
        let names = usize::from(limit_named_by(entries).is_some());
        descriptor::write_bounded(self.bucket_entries(entries).skip(names))
    }

    /// Whether `bucket_entries` gives the descriptor's entries as they stand, as it does for nearly all.
    pub fn is_identified_by_all_entries(&self) -> bool {
        self.side.is_empty() && self.sharing_rule().is_none()
    }

    /// The depths at which `bucket_entries` gives a pattern.
    pub fn shared_depths(&self) -> impl Iterator<Item = usize> {
        let depths = self.sharing_rule().map_or(0, |rule| rule.levels.len());
        (0..depths).filter(|depth| self.shared_pattern(*depth).is_some())
    }

    fn shared_pattern(&self, depth: usize) -> Option<&str> {
        let level = self.sharing_rule()?.levels.get(depth)?;
        level.share_threshold.then(|| level.pattern.as_deref().unwrap_or_default())
    }

    /// The rule whose `share_threshold` applies, if any. A value that an operator or Envoy has given a limit of its
    /// own does not use the shared bucket.
    fn sharing_rule(&self) -> Option<&Rule> {
        self.matched_rule
            .as_deref()
            .filter(|rule| rule.shares_buckets && matches!(self.source, Source::Rules))
    }

    fn override_limits(&self) -> Option<&OverrideLimits> {
        match &self.source {
            Source::Operator(limits, _) => Some(limits),
            Source::Rules | Source::Envoy(_) => None,
        }
    }
}

/// Makes a whole limit of the amount and the window that Envoy sent. The `displaced` limits of the descriptor's rule
/// say how it is enforced. With the rule's own window, it counts in the rule's own bucket.
fn complete(sent: SentLimit, displaced: &[Limit], domain: &Domain) -> Limit {
    let most = u32::try_from(MAX_WINDOW / sent.period.unit.length()).unwrap_or(u32::MAX);
    let period = Period { multiplier: sent.period.multiplier.clamp(1, most), ..sent.period };

    let model = closest_rate_limit(displaced, period);
    let algorithm = model.map_or(domain.defaults.algorithm, |model| model.params.algorithm);
    let charge = model.map_or(domain.defaults.charge, |model| model.charge);
    // A limit on requests in flight has no algorithm or charge to lend to a rate, but it has a policy.
    let policy =
        model.or(displaced.first()).map_or(domain.defaults.on_store_failure, Limit::policy_to_inherit);
    let calendar = match model.filter(|model| model.period == Some(period)) {
        Some(same_window) => same_window.calendar.clone(),
        None if algorithm == Algorithm::FixedWindow => domain.implied_calendar(period),
        None => None,
    };

    let params = BucketParams::new(algorithm, sent.requests_per_unit.into(), period.length());
    let mut limit =
        Limit { calendar, source: AmountSource::Envoy, ..Limit::new(params, Some(period), charge, policy) };
    if let Some(model) = model {
        limit.inherit_from(model);
    }
    limit
}

/// The first rate limit with this period, else with a window as long (60 seconds for a minute), else any.
fn closest_rate_limit(limits: &[Limit], period: Period) -> Option<&Limit> {
    let mut rates = limits.iter().filter(|limit| limit.period.is_some() && !limit.trial);
    (rates.clone().find(|limit| limit.period == Some(period)))
        .or_else(|| rates.clone().find(|limit| limit.params.window == period.length()))
        .or_else(|| rates.next())
}
