//! The rules of `layered` with one feature added, to show what that feature costs.

use serde_json::json;

use crate::common::rules::daily_rules;
use crate::support::weir::Weir;

/// Each is on the client's limit, unless it says otherwise.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Feature {
    Plain,
    Shadow,
    Trial,
    /// A penalty that is never earned
    Penalty,
    Metered,
    /// Every request is overage
    Overage,
    /// Every request is paid for from credits
    Credits,
    /// A reservation, with no report
    Reserve,
    /// Each route is a pool with `fair_by`
    FairPool,
    SlidingWindow,
    TokenBucket,
    LeakyBucket,
    Concurrency,
    SlidingLog,
    /// One client in 64 has a sliding log
    RareLog,
}

const OF_CLIENT: &str = "rate_limit: { unit: day, requests_per_unit: 1000000 }";

impl Feature {
    pub fn rules(self, clients: u64) -> String {
        let adding =
            |keys: &str| daily_rules().replace(OF_CLIENT, &OF_CLIENT.replace('}', &format!(", {keys} }}")));
        let funded = |keys: &str| {
            adding(&format!("name: bill, metered: true, {keys}")).replace("1000000 ,", "0,")
                + "client_key: client\n"
        };
        match self {
            Self::Plain => daily_rules(),
            Self::Shadow => daily_rules().replace(OF_CLIENT, &format!("shadow_mode: true\n    {OF_CLIENT}")),
            Self::Trial => adding("trial: true"),
            Self::Penalty => adding("penalty: { for: 1m }"),
            Self::Metered => adding("name: bill, metered: true"),
            Self::Overage => funded("overage: unlimited"),
            Self::Credits => funded("credits: true"),
            Self::Reserve => adding("reserve: 10"),
            Self::FairPool => {
                let pool =
                    "algorithm: sliding_window, fair_by: client, unit: day, requests_per_unit: 1000000";
                daily_rules() + &format!("  - {{ key: route, rate_limit: {{ {pool} }} }}\n")
            }
            Self::SlidingWindow => adding("algorithm: sliding_window"),
            Self::TokenBucket => adding("algorithm: token_bucket"),
            Self::LeakyBucket => adding("algorithm: leaky_bucket")
                .replace("day, requests_per_unit: 1000000 ", "second, requests_per_unit: 1000000 "),
            Self::Concurrency => {
                let limit = "rate_limit: { algorithm: concurrency, max_in_flight: 1000, hold_timeout: 1h }";
                daily_rules().replace(OF_CLIENT, limit)
            }
            Self::SlidingLog => adding("algorithm: sliding_log").replace("1000000 ,", "1000,"),
            Self::RareLog => (0..clients.min(10_000)).step_by(64).fold(daily_rules(), |rules, client| {
                let log = "rate_limit: { algorithm: sliding_log, unit: day, requests_per_unit: 1000 }";
                let route = "{ key: route, rate_limit: { unit: day, requests_per_unit: 100000 } }";
                rules
                    + &format!(
                        "  - {{ key: client, value: client-{client}, {log}, descriptors: [{route}] }}\n"
                    )
            }),
        }
    }

    /// Sets what an operator would have set.
    pub fn prepare(self, service: &Weir, clients: u64) {
        if self == Self::Credits {
            let grant = |client| {
                let descriptor = format!("client=client-{client},limit=bill,id=1");
                json!({ "domain": "bench", "descriptor": descriptor, "amount": 1_000_000 })
            };
            let backup = json!({ "format": 1, "grants": Vec::from_iter((0..clients).map(grant)) });
            assert_eq!(service.admin("POST", "/v1/import", &backup.to_string()).status, 200);
        }
    }
}
