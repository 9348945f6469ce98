//! A limit that takes memory only for the keys that it sets. A whole `Limit` has room for every key, and operators'
//! overrides can have millions of limits.

use std::sync::Arc;

use super::calendar::{BillingDay, Calendar};
use super::limit::{AmountSource, Charge, FailurePolicy, Limit, SharedPool, Texts, Thresholds};
use super::period::Period;
use crate::algorithm::{Algorithm, BucketParams, Micros, PenaltyParams};

#[derive(Clone, Debug)]
pub struct PackedLimit {
    algorithm: Algorithm,
    rate: u64,
    size: u64,
    window: Micros,
    pub period: Option<Period>,
    charge: Charge,
    on_store_failure: Option<FailurePolicy>,
    source: AmountSource,
    weight: u32,
    rare: Box<[Rare]>,
}

/// Takes the fields that most limits leave unset. It does not compile if a field of `Limit` is missing.
macro_rules! rare_fields {
    (options: $($option:ident: $Option:ident($type:ty)),+; flags: $($flag:ident: $Flag:ident),+;) => {
        #[derive(Clone, Debug)]
        enum Rare {
            $($Option($type),)+
            $($Flag,)+
        }

        impl PackedLimit {
            pub fn new(limit: Limit) -> Self {
                let Limit { params, period, charge, on_store_failure, source, weight, texts: _, $($option,)+ $($flag,)+ } = limit;
                // Only a check has the other parameters.
                let BucketParams { algorithm, rate, size, window, boundaries: _, max_used: _ } = params;
                let rare = [$($option.map(Rare::$Option),)+ $($flag.then_some(Rare::$Flag),)+];
                let rare = rare.into_iter().flatten().collect();
                Self { algorithm, rate, size, window, period, charge, on_store_failure, source, weight, rare }
            }

            pub fn unpack(&self) -> Limit {
                let Self { algorithm, rate, size, window, period, charge, on_store_failure, source, weight, .. } = *self;
                let params = BucketParams { size, ..BucketParams::new(algorithm, rate, window) };
                let texts = Texts::default();
                let mut limit =
                    Limit { params, period, charge, on_store_failure, source, weight, texts, $($option: None,)+ $($flag: false,)+ };
                for field in self.rare.iter().cloned() {
                    match field {
                        $(Rare::$Option(value) => limit.$option = Some(value),)+
                        $(Rare::$Flag => limit.$flag = true,)+
                    }
                }
                limit
            }
        }
    };
}

rare_fields! {
    options:
        name: Name(Arc<str>),
        warn_at: WarnAt(Thresholds),
        lease: Lease(u64),
        calendar: Calendar(Arc<Calendar>),
        counts: Counts(Arc<str>),
        cost: Cost(u64),
        reserve: Reserve(u64),
        report_timeout: ReportTimeout(Micros),
        message: Message(Arc<str>),
        penalty: Penalty(Arc<PenaltyParams>),
        pool: Pool(Arc<SharedPool>),
        overage: Overage(u64),
        billing_day: BillingDay(BillingDay);
    flags:
        metered: Metered,
        credits: Credits,
        trial: Trial,
        distinct: Distinct,
        unlimited: Unlimited;
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::rules::Domain;

    #[test]
    fn a_limit_is_unpacked_as_it_was() {
        let written = json!({ "rate_limits": [
            { "unit": "day", "requests_per_unit": 1 },
            { "algorithm": "token_bucket", "unit": "second", "requests_per_unit": 7, "burst": 9, "lease": 2, "name": "a" },
            { "unit": "month", "calendar": true, "requests_per_unit": 5, "warn_at": 0.5, "message": "no", "cost": 2 },
            { "unit": "hour", "unit_multiplier": 2, "requests_per_unit": 9, "counts": "words", "reserve": 3 },
            { "unit": "week", "requests_per_unit": 1, "penalty": { "for": "1h" }, "on_store_failure": "deny" },
            { "algorithm": "concurrency", "max_in_flight": 2, "hold_timeout": "9s" },
        ] });
        for limit in Domain::neutral().limits_from_json(&written).unwrap().limits {
            let limit = Limit { trial: limit.cost.is_some(), ..limit };
            assert_eq!(format!("{:?}", PackedLimit::new(limit.clone()).unpack()), format!("{limit:?}"));
        }
        assert!(size_of::<PackedLimit>() <= 64 && size_of::<Rare>() <= 24);
    }
}
