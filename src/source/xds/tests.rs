use std::time::Duration;

use prost::Message;
use prost_types::Any;
use serde_json::json;

use super::Backoff;
use super::resources::{self, TYPE_URL};
use crate::proto::ratelimit::config::ratelimit::v3::{
    RateLimitConfig, RateLimitDescriptor, RateLimitPolicy, RateLimitReplace, RateLimitUnit,
};
use crate::proto::to_struct;
use crate::rules::{LoadError, LoadOptions, RuleSet};
use crate::source::keeper::{Keeper, Load};

fn load(resources: &[Any], options: &LoadOptions) -> Result<RuleSet, LoadError> {
    match resources::load(resources, &mut Keeper::new(options.clone())) {
        Load { rules: Some(rules), faults } if faults.is_empty() => Ok(rules),
        Load { faults, .. } => Err(faults.into_iter().map(|fault| fault.error).collect()),
    }
}

fn resource(name: &str, domain: &str, descriptors: Vec<RateLimitDescriptor>) -> Any {
    let config = RateLimitConfig { name: name.into(), domain: domain.into(), descriptors };
    Any { type_url: TYPE_URL.into(), value: config.encode_to_vec() }
}

fn policy(requests_per_unit: u32, unit: RateLimitUnit) -> RateLimitPolicy {
    RateLimitPolicy { unit: unit.into(), requests_per_unit, ..Default::default() }
}

fn limited(key: &str, policy: RateLimitPolicy) -> RateLimitDescriptor {
    RateLimitDescriptor { key: key.into(), rate_limit: Some(policy), ..Default::default() }
}

fn under(route: &str, child: RateLimitDescriptor) -> RateLimitDescriptor {
    RateLimitDescriptor {
        key: route.into(),
        value: route.into(),
        descriptors: vec![child],
        ..Default::default()
    }
}

fn refusal(resources: &[Any]) -> String {
    load(resources, &LoadOptions::default()).err().unwrap().to_string()
}

#[test]
fn every_field_means_what_it_does_in_a_file() {
    let metadata = json!({ "tier": "gold", "list": [1.5, true, null], "inner": { "a": "b" } });
    let replaces = vec![RateLimitReplace { name: "base".into() }];
    let descriptors = vec![
        limited("a", RateLimitPolicy { name: "base".into(), ..policy(5, RateLimitUnit::Week) }),
        limited("b", RateLimitPolicy { replaces, ..policy(0, RateLimitUnit::Month) }),
        limited("c", RateLimitPolicy { unlimited: true, ..Default::default() }),
        under(
            "route/*",
            RateLimitDescriptor { shadow_mode: true, ..limited("d", policy(1, RateLimitUnit::Year)) },
        ),
        RateLimitDescriptor { quota_mode: true, ..limited("e", policy(2, RateLimitUnit::Second)) },
        RateLimitDescriptor {
            detailed_metric: true,
            metadata: Some(to_struct(metadata.as_object().unwrap().clone())),
            ..limited("f", policy(u32::MAX, RateLimitUnit::Minute))
        },
    ];
    let file = "domain: shop
descriptors:
  - { key: a, rate_limit: { name: base, unit: week, requests_per_unit: 5 } }
  - { key: b, rate_limit: { replaces: [{ name: base }], unit: month, requests_per_unit: 0 } }
  - { key: c, rate_limit: { unlimited: true, requests_per_unit: 0 } }
  - key: route/*
    value: route/*
    descriptors: [{ key: d, shadow_mode: true, rate_limit: { unit: year, requests_per_unit: 1 } }]
  - { key: e, quota_mode: true, rate_limit: { unit: second, requests_per_unit: 2 } }
  - key: f
    detailed_metric: true
    metadata: { tier: gold, list: [1.5, true, null], inner: { a: b } }
    rate_limit: { unit: minute, requests_per_unit: 4294967295 }
";
    let options = LoadOptions::default();
    let from_xds = load(&[resource("shop", "shop", descriptors)], &options).unwrap();
    let from_file = RuleSet::from_yaml("shop.yaml", file, &options).unwrap();
    assert_eq!(from_xds.dump(), from_file.dump());
    // The version is a digest of every key.
    assert_eq!(from_xds.version(), from_file.version());
}

#[test]
fn the_order_of_resources_does_not_matter() {
    let [one, two] = ["one", "two"].map(|name| resource(name, name, vec![]));
    let version = |resources: &[Any]| load(resources, &LoadOptions::default()).unwrap().version().to_owned();
    assert_eq!(version(&[one.clone(), two.clone()]), version(&[two, one]));
}

#[test]
fn a_refusal_names_the_resource_and_the_top_descriptor() {
    let routes = vec![
        under("good", limited("user", policy(1, RateLimitUnit::Day))),
        under("bad", limited("user", RateLimitPolicy { unit: 99, ..Default::default() })),
    ];
    let cause = refusal(&[resource("listener", "shop", routes)]);
    assert!(
        cause.starts_with(r#"xDS resource "listener", descriptor "bad=bad": the limit has no `unit`"#),
        "{cause}"
    );
    assert_eq!(cause.lines().count(), 1);
}

#[test]
fn a_domain_in_two_resources_needs_merging_to_be_on() {
    let twice =
        ["a", "b"].map(|name| resource(name, "shop", vec![limited(name, policy(1, RateLimitUnit::Day))]));
    assert!(refusal(&twice).contains("MERGE_DOMAIN_CONFIG"));
    let merged = load(&twice, &LoadOptions { merge_domains: true, ..LoadOptions::default() }).unwrap();
    assert_eq!((merged.domains().len(), merged.rules().len()), (1, 2));
}

#[test]
fn what_is_no_rate_limit_config_is_refused() {
    let good = resource("shop", "shop", vec![]);
    let foreign = Any { type_url: "type.googleapis.com/Other".into(), ..good.clone() };
    assert!(refusal(&[good.clone(), foreign]).starts_with("xDS resource 2: its type is"));
    assert!(refusal(&[Any { value: vec![0xff; 3], ..good }]).starts_with("xDS resource 1: failed to decode"));
    let deep = (0..150).fold(RateLimitDescriptor::default(), |inner, _| under("level", inner));
    assert!(refusal(&[resource("deep", "deep", vec![deep])]).contains("recursion limit"));
}

#[test]
fn pauses_grow_to_their_bound_and_jitter_only_shortens_them() {
    let [connect_retry, initial, longest] = [3, 10, 60].map(Duration::from_secs);
    let steady = Backoff { connect_retry, initial, longest, growth: 2.0, jitter: false };
    let pauses = [0, 1, 2, 3, u32::MAX].map(|fruitless| steady.after_stream(fruitless).as_secs());
    assert_eq!((steady.after_failed_connect(), pauses), (connect_retry, [10, 20, 40, 60, 60]));

    let jittered = Backoff { jitter: true, ..steady.clone() };
    let pauses: Vec<_> = (0..100).map(|_| jittered.after_stream(0)).collect();
    assert!(pauses.iter().all(|pause| (initial / 2..=initial).contains(pause)));
    assert!(pauses.iter().any(|pause| *pause != pauses[0]));

    assert!(!Backoff { connect_retry: Duration::ZERO, ..steady }.after_failed_connect().is_zero());
}
