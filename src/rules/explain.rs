//! Says which rule a descriptor matches or, if none, where matching stopped and what was nearest.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::descriptor::visible;
use super::matching::{Branch, Siblings};
use super::words::{did_you_mean, folded, quoted};
use super::{
    AmountSource, BillingDay, Domain, Entry, Limit, Rule, RuleSet, Side, SideEntries, Thresholds, WarnAt,
    Word,
};
use crate::algorithm::{FACTOR_ONE, PenaltyParams};

const MAX_CANDIDATES: usize = 5;

/// How a descriptor was matched. It has either a `rule` or a `miss`.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    /// One for each entry that matched, in order.
    pub steps: Vec<Step>,
    /// The entry that was left out of matching because it names the holder.
    pub holder: Option<String>,
    /// Every entry that was left out of matching, the holder's too.
    pub side_entries: Vec<SideEntry>,
    pub rule: Option<RuleSummary>,
    pub miss: Option<Miss>,
    /// The plan that is assigned to the client or that Envoy names.
    pub plan: Option<PlanSummary>,
    /// The limits in force, after the plan, a boost and an override. Each says where its amount comes from.
    pub limits: Vec<LimitSummary>,
    /// The descriptor of a block that refuses these entries whatever the limits say.
    pub blocked_by: Option<String>,
    /// The descriptor of an exemption that lifts the limits of a request with these entries.
    pub exempted_by: Option<String>,
    /// The named list that the block or the exemption is in.
    pub list: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PlanSummary {
    pub name: String,
    /// `assignment` or `envoy`.
    pub named_by: String,
    /// If the rules do not have the plan, the default applies.
    pub known: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SideEntry {
    pub entry: String,
    /// Such as "the plan".
    pub names: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Step {
    pub entry: String,
    pub matched: Candidate,
}

/// A descriptor of the rules, or a domain.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Candidate {
    pub name: String,
    pub location: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Miss {
    /// The entry at which matching stopped, counted from one. Zero is the domain.
    pub level: usize,
    pub reason: String,
    /// The candidates that were nearest to matching, the likeliest first.
    pub nearest: Vec<Candidate>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RuleSummary {
    pub path: String,
    /// For an amended rule, both of its sources.
    pub location: String,
    /// Empty if the rule is `unlimited`.
    pub limits: Vec<LimitSummary>,
    pub replaces: Vec<String>,
    pub holder_key: Option<String>,
    /// The `when` and `unless` of an item of `limits`, in words.
    pub conditions: Option<String>,
    pub shadow_mode: bool,
    pub quota_mode: bool,
}

/// A limit with its defaults filled in.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LimitSummary {
    pub name: Option<String>,
    /// Such as "5 requests per second".
    pub description: String,
    pub algorithm: String,
    /// The limit's `requests_per_unit` or `max_in_flight`.
    pub amount: u64,
    /// `None` for `concurrency`, as is the multiplier.
    pub unit: Option<String>,
    pub unit_multiplier: Option<u64>,
    pub burst: Option<u64>,
    pub time_zone: Option<String>,
    pub hold_timeout_seconds: Option<f64>,
    pub charge: String,
    pub on_store_failure: String,
    pub warn_at: Option<WarnAt>,
    pub lease: Option<u64>,
    pub counts: Option<String>,
    pub cost: Option<u64>,
    pub reserve: Option<u64>,
    /// Set if the limit has a `report_timeout` of its own.
    pub report_timeout_seconds: Option<f64>,
    pub penalty: Option<PenaltySummary>,
    pub metered: bool,
    pub credits: bool,
    /// The most overage in one window. 100000000000000 stands for `unlimited`.
    pub overage: Option<u64>,
    pub trial: bool,
    pub source: AmountSource,
    pub unlimited: bool,
    /// It has `fair_by`, `priorities` or `adapt`.
    pub is_pool: bool,
    /// The client's weight, in a pool with `fair_by`.
    pub weight: Option<u32>,
    pub billing_day: Option<BillingDay>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PenaltySummary {
    pub for_seconds: f64,
    pub factor: f64,
    pub max_seconds: f64,
    pub forget_after_seconds: f64,
}

impl From<&PenaltyParams> for PenaltySummary {
    fn from(penalty: &PenaltyParams) -> Self {
        Self {
            for_seconds: penalty.first as f64 / 1e6,
            factor: penalty.factor as f64 / FACTOR_ONE as f64,
            max_seconds: penalty.max as f64 / 1e6,
            forget_after_seconds: penalty.forget_after as f64 / 1e6,
        }
    }
}

impl From<&Rule> for RuleSummary {
    fn from(rule: &Rule) -> Self {
        Self {
            path: visible(&rule.levels.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
            location: match &rule.amended_at {
                Some(amendment) => format!("{}, amended at {amendment}", rule.location),
                None => rule.location.to_string(),
            },
            limits: rule.limits.iter().map(LimitSummary::from).collect(),
            replaces: rule.replaces.iter().map(ToString::to_string).collect(),
            holder_key: rule.holder_key().map(str::to_owned),
            conditions: rule.conditions.as_deref().map(str::to_owned),
            shadow_mode: rule.shadow_mode,
            quota_mode: rule.quota_mode,
        }
    }
}

impl From<&Limit> for LimitSummary {
    fn from(limit: &Limit) -> Self {
        let params = limit.params;
        Self {
            name: limit.name.as_deref().map(str::to_owned),
            description: limit.describe(),
            algorithm: if limit.distinct { "distinct" } else { params.algorithm.name() }.to_owned(),
            amount: params.rate,
            unit: limit.period.map(|period| period.unit.name().to_owned()),
            unit_multiplier: limit.period.map(|period| period.multiplier.into()),
            burst: params.algorithm.has_burst().then_some(params.size),
            time_zone: limit.calendar.as_ref().map(|calendar| calendar.zone_name().to_owned()),
            hold_timeout_seconds: limit.period.is_none().then_some(params.window as f64 / 1e6),
            charge: limit.charge.word().to_owned(),
            on_store_failure: limit.failure_policy().word().to_owned(),
            warn_at: limit.warn_at.as_ref().map(Thresholds::as_written),
            lease: limit.lease,
            counts: limit.counts.as_deref().map(str::to_owned),
            cost: limit.cost,
            reserve: limit.reserve,
            report_timeout_seconds: limit.report_timeout.map(|timeout| timeout as f64 / 1e6),
            penalty: limit.penalty.as_deref().map(PenaltySummary::from),
            metered: limit.metered,
            credits: limit.credits,
            overage: limit.overage,
            trial: limit.trial,
            source: limit.source,
            unlimited: limit.unlimited,
            is_pool: limit.pool.is_some(),
            weight: limit.pool.as_ref().and_then(|pool| pool.fair_by.as_ref()).map(|_| limit.weight),
            billing_day: limit.billing_day,
        }
    }
}

impl From<&Branch> for Candidate {
    fn from(descriptor: &Branch) -> Self {
        Self { name: visible(&descriptor.level.to_string()), location: Some(descriptor.location.to_string()) }
    }
}

impl RuleSet {
    /// Names the domains that are most like `domain`, which the rules do not have.
    pub fn explain_unknown_domain(&self, domain: &str) -> Explanation {
        let domains = likeliest(self.domains.iter(), |known| likeness(&known.name, domain));
        let nearest = domains.map(|known| Candidate { name: visible(&known.name), location: None }).collect();
        let reason = format!("there is no domain {}", quoted(domain));
        Explanation { miss: Some(Miss { level: 0, reason, nearest }), ..Explanation::default() }
    }
}

impl Domain {
    /// Retraces the way to `rule`, which the entries have resolved to, leaving out those of `side`. On a
    /// miss this compares with every node of one level, so it is not for the request path.
    pub fn explain(&self, entries: &[Entry], rule: Option<&Rule>, side: SideEntries) -> Explanation {
        let others = entries.iter().enumerate().filter(|(index, _)| !side.contains(*index));
        let side_entry = |kind: Side| {
            Some(SideEntry { entry: shown(side.get(kind, entries)?), names: kind.meaning().to_owned() })
        };
        let mut explanation = Explanation {
            holder: side.get(Side::Holder, entries).map(shown),
            side_entries: Side::ALL.into_iter().filter_map(side_entry).collect(),
            rule: rule.map(RuleSummary::from),
            ..Explanation::default()
        };
        let mut siblings = Some(&self.top);
        for (index, entry) in others {
            let Some(descriptor) = siblings.and_then(|siblings| siblings.select(entry)) else {
                explanation.miss = Some(unmatched(index + 1, entries, entry, siblings));
                return explanation;
            };
            explanation.steps.push(Step { entry: shown(entry), matched: descriptor.into() });
            siblings = descriptor.children.as_deref();
        }
        if rule.is_none() {
            let reason = match siblings {
                Some(_) => "the descriptor ends here, where there is no limit; the limits need more entries",
                None => "this descriptor of the rules has no limit, so what matches it is exempt",
            };
            let below = siblings.into_iter().flat_map(|siblings| &siblings.all).take(MAX_CANDIDATES);
            let nearest = below.map(Candidate::from).collect();
            explanation.miss = Some(Miss { level: entries.len(), reason: reason.to_owned(), nearest });
        }
        explanation
    }
}

fn unmatched(level: usize, entries: &[Entry], entry: &Entry, siblings: Option<&Siblings>) -> Miss {
    let (key, value) = (text(&entry.key), text(&entry.value));
    let Some(siblings) = siblings else {
        let reason = format!(
            "{} is one entry too many; a rule matches only a descriptor with exactly as many entries",
            quoted(&format!("{key}={value}"))
        );
        return Miss { level, reason, nearest: Vec::new() };
    };
    let has_key = |key: &str| siblings.all.iter().any(|descriptor| descriptor.level.key == key);
    let reason = if has_key(&key) {
        format!(
            "the key {} is known here, but no descriptor takes the value {}",
            quoted(&key),
            quoted(&value)
        )
    } else {
        let later = entries.iter().skip(level).map(|later| text(&later.key)).find(|later| has_key(later));
        let near = || did_you_mean(&key, siblings.all.iter().map(|descriptor| descriptor.level.key.as_str()));
        let hint = match later {
            Some(later) => Some(format!("; order counts, and {} would match here", quoted(&later))),
            None => near().map(|near| format!("; {near}")),
        };
        format!("no descriptor here has the key {}{}", quoted(&key), hint.unwrap_or_default())
    };
    // The key outweighs any likeness of the value.
    let score = |descriptor: &&Branch| {
        let pattern = descriptor.level.pattern.as_deref();
        10.0 * likeness(&descriptor.level.key, &key)
            + pattern.map_or(1.0, |pattern| likeness(pattern, &value))
    };
    Miss { level, reason, nearest: likeliest(siblings.all.iter(), score).map(Candidate::from).collect() }
}

fn likeliest<T>(items: impl Iterator<Item = T>, score: impl Fn(&T) -> f64) -> impl Iterator<Item = T> {
    let mut scored: Vec<(f64, T)> = items.map(|item| (score(&item), item)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(MAX_CANDIDATES).map(|(_, item)| item)
}

fn likeness(a: &str, b: &str) -> f64 {
    strsim::normalized_levenshtein(&folded(a), &folded(b))
}

fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

fn shown(entry: &Entry) -> String {
    visible(&format!("{}={}", text(&entry.key), text(&entry.value)))
}
