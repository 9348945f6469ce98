//! The default `charge` through Envoy and two nodes, with rules from a file and from xDS.

use serde_json::{Value, json};

use crate::support::envoy::{Bootstrap, Envoy};
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::weir::{Setup, Weir};
use crate::support::xds::{RateLimitConfig, RateLimitDescriptor, RateLimitPolicy, RateLimitUnit, XdsServer};
use crate::xds::{client_of, free_address};

/// Each rule's key, its amount for a year, and its `quota_mode`.
const RULES: [(&str, u32, bool); 6] = [
    ("zero", 6000, false),
    ("plain", 6000, false),
    ("quota", 6000, true),
    ("user", 10, false),
    ("shared", 100, false),
    ("shared_quota", 100, true),
];

/// A request's header of each key makes that descriptor. A report needs the header `x-report`.
fn bootstrap() -> Bootstrap {
    let action = |key: &str| json!({ "request_headers": { "header_name": key, "descriptor_key": key } });
    let check = |key, cost: Value| json!({ "actions": [action(key)], "hits_addend": cost });
    let report = |key| json!({ "actions": [action(key)], "hits_addend": { "format": "%REQ(x-report)%" }, "apply_on_stream_done": true });
    let mut limits =
        vec![check("zero", json!({ "number": 0 })), check("plain", Value::Null), check("quota", Value::Null)];
    limits.extend(["user", "shared", "shared_quota"].map(|key| check(key, json!({ "number": 5 }))));
    limits.extend(["zero", "plain", "quota"].map(report));
    let mut bootstrap = Bootstrap::plain();
    bootstrap.rate_limit_filter()["rate_limits"] = limits.into();
    bootstrap
}

fn every_row_is_right(setup: impl Fn() -> Setup) {
    let redis = Redis::start();
    let nodes = [(); 2].map(|()| setup().redis(&redis).patient().start());
    // Envoy takes the nodes in turn, so every report goes to the node that did not get its check.
    let envoy = Envoy::start(bootstrap(), &[&nodes[0], &nodes[1]]);
    let calls = || {
        nodes
            .iter()
            .map(|node| node.stat("weir.calls.admitted") + node.stat("weir.calls.refused"))
            .sum::<u64>()
    };

    for key in ["zero", "plain", "quota"] {
        let mut served = 0;
        for _ in 0..40 {
            let before = calls();
            // As with a cost that is read from the response, only a request that is served has one.
            let has_room = nodes[0].client().remaining("test", &format!("{key}=ann")) > 0;
            let headers = [(key, "ann"), ("x-report", if has_room { "2500" } else { "none" })];
            served += u32::from(envoy.get("/", &headers).status == 200);
            wait_until("the report is in", || calls() >= before + 2 + u64::from(has_room));
        }
        assert_eq!(served, 3, "{key}");
    }

    for shared in ["shared", "shared_quota"] {
        let status = |user| envoy.get("/", &[("user", user), (shared, "all")]).status;
        assert_eq!((0..20).filter(|_| status(shared) == 200).count(), 2);
        assert_eq!(nodes[1].client().remaining("test", &format!("{shared}=all")), 90);
        assert_eq!(status("bystander"), 200);
    }
}

#[test]
fn with_rules_from_a_file() {
    let rule = |(key, amount, is_quota)| json!({ "key": key, "quota_mode": is_quota, "rate_limit": { "unit": "year", "requests_per_unit": amount } });
    let rules = json!({ "domain": "test", "descriptors": RULES.map(rule) }).to_string();
    every_row_is_right(|| Weir::setup().rules(&rules));
}

#[test]
fn with_rules_from_xds() {
    let rule = |(key, requests_per_unit, quota_mode): (&str, _, _)| RateLimitDescriptor {
        key: key.into(),
        quota_mode,
        rate_limit: Some(RateLimitPolicy {
            unit: RateLimitUnit::Year.into(),
            requests_per_unit,
            ..Default::default()
        }),
        ..Default::default()
    };
    let config =
        RateLimitConfig { name: "test".into(), domain: "test".into(), descriptors: RULES.map(rule).into() };
    let servers = std::cell::RefCell::new(Vec::new());
    every_row_is_right(|| {
        let address = free_address();
        let server = XdsServer::start(address, "default", None);
        server.publish(std::slice::from_ref(&config));
        servers.borrow_mut().push(server);
        client_of(address)
    });
}
