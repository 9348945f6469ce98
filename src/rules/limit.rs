//! One validated limit, with every default already applied.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::Number;
use utoipa::ToSchema;

use super::calendar::{BillingDay, Calendar};
use super::period::{Period, Unit};
use super::words::words;
use crate::algorithm::{Algorithm, BucketParams, Micros, PenaltyParams, SECOND};

const DEFAULT_REPORT_TIMEOUT: Micros = 600 * SECOND;

/// When a bucket is charged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Charge {
    /// As `Costs` for a cost that follows a check without one, else as `Admitted`.
    #[default]
    Auto,
    Admitted,
    Costs,
    Always,
}

words!(Charge { Auto: "auto", Admitted: "admitted", Costs: "costs", Always: "always" });

/// What a limit answers when the store does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FailurePolicy {
    Error,
    Allow,
    Deny,
    Local,
}

words!(FailurePolicy { Error: "error", Allow: "allow", Deny: "deny", Local: "local" });

/// What a domain gives a limit that no rule describes, such as one that Envoy sends.
#[derive(Clone, Copy, Debug)]
pub struct Defaults {
    /// The default algorithm, which is never `Concurrency`.
    pub algorithm: Algorithm,
    pub charge: Charge,
    pub on_store_failure: Option<FailurePolicy>,
}

/// Where the amount of a limit in force comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AmountSource {
    #[default]
    Rule,
    Plan,
    Boost,
    Envoy,
    Override,
}

/// A limit's `fair_by`, `priorities` and `adapt`, of which at least one is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SharedPool {
    /// The key of the entry that names the client.
    pub fair_by: Option<String>,
    /// The key of the entry that names the request's class. It is set if `priorities` has any.
    pub priority_key: Option<String>,
    /// The classes, the most important first.
    pub priorities: Vec<String>,
    pub adapt: Option<Adapt>,
}

/// Moves a pool's amount between `min` and the rule's, so that the reported signal stays near `target`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Adapt {
    pub target: u64,
    pub min: u64,
}

/// The shares of a limit past which callers are warned. Each is above zero and at most one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Thresholds(Arc<[Number]>);

/// One share, or a list of several.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum WarnAt {
    One(f64),
    Several(Vec<f64>),
}

impl Thresholds {
    pub const MAX: usize = 8;

    /// `None` unless there are from one to `MAX` shares, all in range.
    pub fn new(mut shares: Vec<f64>) -> Option<Self> {
        shares.sort_by(f64::total_cmp);
        shares.dedup();
        let numbers =
            shares.iter().map(|share| Number::from_f64(*share).filter(|_| 0.0 < *share && *share <= 1.0));
        numbers.collect::<Option<_>>().filter(|_| (1..=Self::MAX).contains(&shares.len())).map(Self)
    }

    /// The lowest first.
    pub fn shares(&self) -> impl Iterator<Item = f64> {
        self.0.iter().filter_map(Number::as_f64)
    }

    pub fn passed(&self, used: u64, size: u64) -> impl Iterator<Item = f64> {
        self.shares().take_while(move |share| size > 0 && used as f64 / size as f64 > *share)
    }

    pub fn as_written(&self) -> WarnAt {
        match Vec::from_iter(self.shares()) {
            one if one.len() == 1 => WarnAt::One(one[0]),
            several => WarnAt::Several(several),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Limit {
    /// The limit's name, which is safe to put in a header.
    pub name: Option<Arc<str>>,
    /// The bucket's parameters, without the calendar boundaries, which depend on the time. `params_at` adds those.
    pub params: BucketParams,
    /// The window as it was written, or `None` for requests in flight.
    pub period: Option<Period>,
    pub charge: Charge,
    /// The policy that was chosen for the limit, if any. `failure_policy` gives the one in force.
    pub on_store_failure: Option<FailurePolicy>,
    pub warn_at: Option<Thresholds>,
    /// Tokens that a node takes at a time, from two to the burst. Only on a token bucket.
    pub lease: Option<u64>,
    /// The calendar that the window follows. Only a fixed window can have one.
    pub calendar: Option<Arc<Calendar>>,
    /// What is counted, as a plural noun that is safe to put in a header. It is part of the bucket's identity.
    pub counts: Option<Arc<str>>,
    /// The cost of every request, whatever the request says.
    pub cost: Option<u64>,
    /// The estimate that an admitted request takes, and that its report settles.
    pub reserve: Option<u64>,
    /// The `report_timeout` that was chosen for the limit, if any.
    pub report_timeout: Option<Micros>,
    /// The `detail` of a refusal.
    pub message: Option<Arc<str>>,
    pub penalty: Option<Arc<PenaltyParams>>,
    pub pool: Option<Arc<SharedPool>>,
    /// The store records who used each window. Only a fixed window with a name can be metered.
    pub metered: bool,
    /// What the allowance does not cover is taken from the client's prepaid credits. Only a metered limit has this.
    pub credits: bool,
    /// How much more is served in a window, and billed as overage. `MAX_AMOUNT` stands for `unlimited`.
    pub overage: Option<u64>,
    /// The limit only reports whom it would refuse, and counts in a bucket of its own.
    pub trial: bool,
    /// The limit counts different values. Each is a holder under `concurrency`, whose hold lasts for the window.
    pub distinct: bool,
    pub source: AmountSource,
    /// A plan has lifted the limit. It still counts, in a bucket of the largest size.
    pub unlimited: bool,
    /// The client's weight in a pool with `fair_by`. Only a plan makes it more than one.
    pub weight: u32,
    /// The day on which the client's calendar months start, if not the first.
    pub billing_day: Option<BillingDay>,
    pub texts: Texts,
}

/// What answers say of a limit. Each is written when an answer first needs it, so unused rules take no memory for them.
#[derive(Debug, Default)]
pub struct Texts {
    /// The limit's name and its item in `RateLimit-Policy`.
    pub policy: OnceLock<Box<[String; 2]>>,
    /// The body of an ordinary refusal.
    pub refusal: OnceLock<Box<str>>,
    description: OnceLock<Arc<str>>,
}

/// A copy starts empty, since a limit is copied in order to be changed.
impl Clone for Texts {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Limit {
    pub fn new(
        params: BucketParams,
        period: Option<Period>,
        charge: Charge,
        on_store_failure: Option<FailurePolicy>,
    ) -> Self {
        Self { params, period, charge, on_store_failure, weight: 1, ..Self::default() }
    }

    /// Whether both limits, on one descriptor, count in the same bucket. A descriptor has one holder, so the hold
    /// timeout does not tell two concurrency limits apart.
    pub fn shares_bucket_with(&self, other: &Self) -> bool {
        let window = |limit: &Self| limit.period.map(Period::length);
        self.params.algorithm == other.params.algorithm
            && window(self) == window(other)
            && self.calendar_id() == other.calendar_id()
            && self.counts == other.counts
            && self.trial_name() == other.trial_name()
    }

    /// A limit that locks out, reserves or bills must not be lifted by an outage. Any other fails the call, as in
    /// envoyproxy/ratelimit, since Envoy's `failure_mode_deny` depends on that.
    pub fn failure_policy(&self) -> FailurePolicy {
        let must_hold = || self.penalty.is_some() || self.reserve.is_some() || self.metered;
        self.on_store_failure
            .unwrap_or_else(|| if must_hold() { FailurePolicy::Local } else { FailurePolicy::Error })
    }

    /// The `on_store_failure` of a limit that displaces this one, and names none itself.
    pub fn policy_to_inherit(&self) -> Option<FailurePolicy> {
        self.on_store_failure.or(Some(self.failure_policy()).filter(|policy| *policy != FailurePolicy::Error))
    }

    /// Makes this a count of different values, with the same amount and window.
    pub fn count_distinct(&mut self) {
        self.params = BucketParams::new(Algorithm::Concurrency, self.params.rate, self.params.window);
        (self.distinct, self.charge, self.calendar, self.lease) = (true, Charge::Admitted, None, None);
        (self.cost, self.reserve) = (None, None);
    }

    /// Whether more than the allowance may be served.
    pub fn is_funded(&self) -> bool {
        self.metered && (self.credits || self.overage.is_some())
    }

    pub fn adapts(&self) -> bool {
        self.pool.as_ref().is_some_and(|pool| pool.adapt.is_some())
    }

    /// Whether an admitted request gets a ticket, for Envoy to send back with the real cost or the backend's signal.
    pub fn expects_report(&self) -> bool {
        self.reserve.is_some() || self.adapts()
    }

    /// For how long an estimate waits for its report, before it counts as settled.
    pub fn report_timeout(&self) -> Micros {
        self.report_timeout.unwrap_or(DEFAULT_REPORT_TIMEOUT)
    }

    /// What tells a trial's bucket from that of the live limit, and from those of other trials.
    pub fn trial_name(&self) -> Option<&str> {
        self.trial.then(|| self.name.as_deref().unwrap_or_default())
    }

    /// Completes a limit of an operator or of Envoy from the rule's limit that it stands in for, so that the
    /// descriptor's requests cost what they did, and its reports still find something to settle.
    pub fn inherit_from(&mut self, displaced: &Self) {
        self.counts = self.counts.take().or_else(|| displaced.counts.clone());
        self.message = self.message.take().or_else(|| displaced.message.clone());
        if self.lease.is_none() {
            self.penalty = self.penalty.take().or_else(|| displaced.penalty.clone());
        }
        if self.cost.is_none() && self.reserve.is_none() {
            self.cost = displaced.cost;
            self.reserve = displaced.reserve;
        }
        self.report_timeout = self.report_timeout.or(displaced.report_timeout);
        if self.reserve.is_some() {
            self.charge = Charge::Admitted;
            self.lease = None;
        }
        if self.shares_bucket_with(displaced) {
            self.pool = displaced.pool.clone();
        }
    }

    /// "requests", or what the limit `counts`.
    pub fn noun(&self, amount: u64) -> &str {
        self.counts.as_deref().unwrap_or(match (self.distinct, amount) {
            (true, 1) => "value",
            (true, _) => "different values",
            (false, 1) => "request",
            (false, _) => "requests",
        })
    }

    /// The parameters with the boundaries of the calendar window that holds `now`.
    pub fn params_at(&self, now: Micros) -> BucketParams {
        match &self.calendar {
            Some(calendar) => {
                BucketParams { boundaries: calendar.boundaries(now, self.billing_day), ..self.params }
            }
            None => self.bucket_params(),
        }
    }

    /// The parameters of a limit without a calendar, as a check has them.
    pub fn bucket_params(&self) -> BucketParams {
        if !self.params.algorithm.has_burst() {
            return self.params;
        }
        // These limits go into debt as a matter of course, and a marked debt takes the script's slower path.
        let expects_debt = self.reserve.is_some() || matches!(self.charge, Charge::Costs | Charge::Always);
        let sizes = if expects_debt { BucketParams::MAX_DEBT + 1 } else { 1 };
        BucketParams { max_used: self.params.size * sizes, ..self.params }
    }

    /// Whether a billing day moves this limit's windows.
    pub fn has_calendar_months(&self) -> bool {
        self.calendar.is_some() && self.period.is_some_and(|period| period.unit == Unit::Month)
    }

    /// Tells calendar windows apart in a bucket's identity.
    pub fn calendar_id(&self) -> Option<&str> {
        self.calendar.as_deref().map(Calendar::id)
    }

    /// Such as "5 requests per second", "10 tokens per 30 seconds" or "3 requests in flight".
    pub fn describe(&self) -> String {
        let requests = self.noun(self.params.rate);
        let rate = if self.unlimited { "unlimited".to_owned() } else { self.params.rate.to_string() };
        match self.period {
            None => format!("{rate} {requests} in flight"),
            Some(Period { unit, multiplier: 1 }) => format!("{rate} {requests} per {}", unit.name()),
            Some(Period { unit, multiplier }) => {
                format!("{rate} {requests} per {multiplier} {}s", unit.name())
            }
        }
    }

    /// [`Self::describe`], kept for the request's path.
    pub fn description(&self) -> &Arc<str> {
        self.texts.description.get_or_init(|| self.describe().into())
    }
}
