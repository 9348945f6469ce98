//! What is measured.

use crate::common::contender::{Contender, Program, Store};
use crate::common::load::{Load, Pace};
use crate::common::rules::refusing_rules;
use crate::common::workload::Shape;
use crate::options::Options;
use crate::support::http;
use crate::support::weir::Weir;
use crate::{assignments, envoy, memory, protocols, rounds, usage};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Scenario {
    /// three limits a request, 100,000 clients, as fast as answers come
    Layered,
    /// as layered, with nine calls in ten from one client that is over its limit
    Flood,
    /// layered from 500 clients, admitted, and refused with `ietf` headers and a body
    Refusals,
    /// layered at 5,000 calls a second, also with WEIR_BATCH_WAIT
    Latency,
    /// three limits of one tenant a request, 100,000 tenants under shard_by; Redis is summed over the masters
    Cluster,
    /// one token bucket a request, 1,000,000 clients, 50,000 calls a second for a minute, beside the floor
    Sustained,
    /// layered, with 10 rules and with 100,000, every one of which is hit
    Rules,
    /// layered, with no overrides and with one for each of the 100,000 clients
    Overrides,
    /// one limit a request, by algorithm
    Algorithms,
    /// one request at a time through Envoy
    Envoy,
    /// layered, over gRPC, as forward auth checks and to /json
    Protocols,
    /// 1,000,000 clients on plans: memory, and the time to import, start and export
    Assignments,
    /// the export of up to 1,000,000 clients' usage
    Usage,
    /// 1,000,000 buckets with client ids of 40 bytes
    Memory,
    /// 10,000,000 buckets with client ids of 40 bytes
    #[value(name = "memory-10m")]
    Memory10m,
}

impl Scenario {
    pub fn run(self, options: &Options) {
        let compare = |contenders: &[Contender], load| {
            rounds::compare(contenders, load, options.rounds, options.seconds)
        };
        let programs = &options.programs;
        let weir = |name: &str| programs.weir().named(name);
        let with_peers = programs.all();
        let layered = Load::of(Shape::Layered);
        let floor =
            Contender::new("Floor", Program::Floor(std::env::current_exe().unwrap())).on(Store::Embedded);
        match self {
            Self::Layered => {
                let embedded = programs.weir().variant("embedded");
                compare(&[&with_peers[..], &[embedded.on(Store::Embedded), floor]].concat(), layered);
            }
            Self::Flood => compare(&with_peers, Load::of(Shape::Flood)),
            Self::Refusals => {
                let contenders = [weir("Admitted"), weir("Refused").with_rules(refusing_rules())];
                compare(&contenders, Load { clients: 500, ..layered });
            }
            Self::Latency => {
                let waiting = ["500us", "1ms"].map(|wait| {
                    programs.weir().variant(&format!("waiting {wait}")).weir_env("WEIR_BATCH_WAIT", wait)
                });
                compare(&[&with_peers[..], &waiting].concat(), Load { pace: Pace::Even(5000.0), ..layered });
            }
            Self::Cluster => {
                let tenants = programs.weir().weir_env("WEIR_DEFAULT_SHARD_BY", "client");
                let sharded = [256, 48, 16, 8].map(|count| {
                    let masters = tenants.named(format!("Three masters, {count} tags")).on(Store::Cluster);
                    masters.weir_env("WEIR_DEFAULT_SHARD_COUNT", count)
                });
                compare(&[&[tenants.named("One server")], &sharded[..]].concat(), Load::of(Shape::Tenant));
            }
            Self::Sustained => {
                let buckets = weir("Weir")
                    .limiting_clients("algorithm: token_bucket, unit: hour, requests_per_unit: 30");
                // About as many calls as Envoy's timeout of 20 ms leaves open at this rate.
                let load = Load {
                    clients: 1_000_000,
                    in_flight: 1024,
                    pace: Pace::Even(50_000.0),
                    ..Load::of(Shape::Single)
                };
                rounds::compare(&[floor, buckets], load, 1, 60.0);
            }
            Self::Rules => {
                let few = weir("10 rules").with_rules(rules_for_clients(4));
                let many = weir("100,000 rules").with_rules(rules_for_clients(49_999));
                compare(&[few, many], Load { clients: 50_000, ..layered });
            }
            Self::Overrides => {
                let many = Contender { prepare: override_every_client, ..weir("100,000 overrides") };
                compare(&[weir("No overrides"), many], layered);
            }
            Self::Algorithms => {
                let rates = ["fixed_window", "sliding_window", "token_bucket", "leaky_bucket", "sliding_log"]
                    .map(|name| {
                        // A queue this quick holds few calls.
                        let rate = if name == "leaky_bucket" { 100_000 } else { 1000 };
                        weir(name).limiting_clients(&format!(
                            "algorithm: {name}, unit: hour, requests_per_unit: {rate}"
                        ))
                    });
                let in_flight =
                    "algorithm: concurrency, max_in_flight: 1000, hold_timeout: 60s, holder_key: id";
                compare(
                    &[&rates[..], &[weir("concurrency").limiting_clients(in_flight)]].concat(),
                    Load::of(Shape::Single),
                );
            }
            Self::Protocols => protocols::measure(options, &programs.weir()),
            Self::Envoy => envoy::measure(options, &with_peers),
            Self::Assignments => assignments::measure(options),
            Self::Usage => usage::measure(options),
            Self::Memory => memory::measure(options, 1_000_000, true),
            Self::Memory10m => memory::measure(options, 10_000_000, false),
        }
    }
}

/// Two rules for each of the first `count` clients, and for the others, and one for the service.
fn rules_for_clients(count: usize) -> String {
    let limit = "rate_limit: {unit: minute, requests_per_unit: 1000000000}";
    let client = |value: String| {
        format!("- {{key: client, value: '{value}', {limit}, descriptors: [{{key: route, {limit}}}]}}\n")
    };
    let clients: String =
        (0..count).map(|n| format!("client-{n}")).chain([String::new()]).map(client).collect();
    format!("domain: bench\ndescriptors:\n- {{key: service, {limit}}}\n{clients}")
}

/// The same algorithm and window as the rule, so that only the look-up differs.
fn override_every_client(weir: &Weir) {
    let limit = serde_json::json!({ "unit": "minute", "requests_per_unit": 2_000_000 });
    let of = |n| serde_json::json!({ "domain": "bench", "descriptor": format!("client=client-{n}"), "rate_limit": limit });
    let backup = serde_json::json!({ "format": 1, "overrides": Vec::from_iter((0..100_000).map(of)) });
    let answer = http::post(&weir.url("WEIR_ADMIN_PORT", "/v1/import"), &backup.to_string());
    assert_eq!(answer.status, 200, "{}", answer.body);
}
