//! What an operator's override does to a request, and what it leaves to the rule.

use super::{engine, request};
use crate::admin::kinds::new_value;
use crate::admin::kinds::overrides::OverrideFields;
use crate::clock::Clock;
use crate::limiter::{Limiter, LimiterSettings, SentLimit};
use crate::overrides::{Override, Target};
use crate::rules::{Charge, FailurePolicy, Period, Unit, descriptor};

const RULES: &str = "defaults: {on_store_failure: allow}
descriptors:
- key: client
  rate_limits:
  - {name: steady, algorithm: token_bucket, unit: second, requests_per_unit: 3, on_store_failure: local}
  - {unit: day, requests_per_unit: 100, charge: costs, on_store_failure: deny}
  descriptors: [{key: path, rate_limit: {unit: day, requests_per_unit: 7}}]
- {key: vip, rate_limit: {unit: day, requests_per_unit: 50, replaces: [{name: steady}]}}
- {key: trial, shadow_mode: true, rate_limit: {unit: day, requests_per_unit: 1}}
- {key: file, value: 'a*', share_threshold: true, rate_limit: {unit: day, requests_per_unit: 5}}
- {key: job, rate_limit: {algorithm: concurrency, max_in_flight: 1, holder_key: id}}";

fn limiter() -> Limiter {
    Limiter::embedded(engine(RULES, LimiterSettings::default(), &Clock::manual(0)))
}

impl Limiter {
    /// Sets an override in place of all the descriptor's limits.
    fn put(&self, text: &str, body: &str) {
        self.change(text, &body.replacen('{', r#"{"replace_all": true, "#, 1));
    }

    /// Sets an override that changes only what it names.
    fn change(&self, text: &str, body: &str) {
        let (rules, target) = (self.engine.rules(), Target::parse("d", text).unwrap());
        let mut fields: OverrideFields = serde_json::from_str(body).unwrap();
        fields.follow(&rules.domains()[0], &target.entries());
        self.engine.tables.set(&target, Some(&new_value::<Override>(fields, rules.domain(b"d"), 0).unwrap()));
    }

    pub(super) async fn answers(&self, expected: &[(&str, &str)]) {
        for (asked, answer) in expected {
            assert_eq!(self.ask(&request(asked)).await, *answer, "{asked}");
        }
    }
}

#[tokio::test]
async fn with_replace_all_it_replaces_all_the_limits_of_one_descriptor_and_keeps_its_usage() {
    let limiter = limiter();
    limiter.answers(&[("client=a", "OK 2 99")]).await;
    limiter.put("client=a", r#"{"rate": 5, "capacity": 10}"#);
    limiter.answers(&[("client=a", "OK 8"), ("client=b", "OK 2 99"), ("client=a,path=/", "OK 6")]).await;
    limiter.put("client=a", r#"{"rate_limit": {"unlimited": true}}"#);
    limiter.answers(&[("client=a", "OK")]).await;
    limiter.engine.tables.set::<Override>(&Target::parse("d", "client=a").unwrap(), None);
    limiter.answers(&[("client=a", "OK 0 98")]).await;
}

#[tokio::test]
async fn it_beats_envoy_s_and_needs_no_rule() {
    let limiter = limiter();
    let mut sent = request("client=a");
    sent.descriptors[0].limit =
        Some(SentLimit { requests_per_unit: 20, period: Period { unit: Unit::Day, multiplier: 1 } });
    assert_eq!(limiter.ask(&sent).await, "OK 19");
    limiter.put("client=a", r#"{"rate": 0}"#);
    assert_eq!(limiter.ask(&sent).await, "OVER -");

    limiter.put("key=secret", r#"{"rate": 1}"#);
    limiter.answers(&[("key=secret", "OK 0"), ("key=secret", "OVER -"), ("key=other", "OK")]).await;
    let series = limiter.engine.metrics.rule_counters();
    let refused = |path| series.iter().find(|it| it.path() == path).map(|it| it.over_limit.get());
    assert_eq!(["d.client", "d.key", "d.key_secret"].map(refused), [Some(1), Some(1), None]);
}

#[tokio::test]
async fn charge_and_policy_come_from_the_limit_then_the_rule_then_the_domain() {
    use {Charge::*, FailurePolicy::*};
    let limiter = limiter();
    let long = |more| format!(r#"{{"rate_limit": {{"unit": "day", "requests_per_unit": 9{more}}}}}"#);
    for (text, body, expected) in [
        ("client=a", r#"{"rate": 9}"#.to_owned(), (Auto, Local)),
        ("client=a", long(""), (Costs, Deny)),
        ("client=a", r#"{"rate": 0.5}"#.to_owned(), (Auto, Deny)),
        ("client=a", long(r#", "charge": "always", "on_store_failure": "error""#), (Always, Error)),
        ("other=a", long(""), (Auto, Allow)),
    ] {
        limiter.put(text, &body);
        let entries = descriptor::parse(text).unwrap();
        let limit = &limiter.inspect("d", &entries).await[0].limit;
        assert_eq!((limit.charge, limit.failure_policy()), expected, "{body}");
    }
}

#[tokio::test]
async fn shadow_mode_and_replaces_stay_with_the_rule() {
    let limiter = limiter();
    limiter.put("trial=a", r#"{"rate": 0}"#);
    limiter.put("trial=b", r#"{"rate": 0, "shadow_mode": false}"#);
    limiter.put("vip=a", r#"{"rate": 9}"#);
    limiter.put("client=b", r#"{"rate_limit": {"name": "steady", "unit": "hour", "requests_per_unit": 4}}"#);
    let expected = [
        ("trial=a", "OK -"),
        ("trial=b", "OVER -"),
        ("client=a vip=a", "OK 99 8"),
        ("client=b vip=a", "OK 3 7"),
    ];
    limiter.answers(&expected).await;
}

#[tokio::test]
async fn it_takes_a_value_out_of_a_shared_bucket() {
    let limiter = limiter();
    limiter.put("file=a1", r#"{"rate_limit": {"unit": "day", "requests_per_unit": 9}}"#);
    limiter.answers(&[("file=a2", "OK 4"), ("file=a1", "OK 8"), ("file=a3", "OK 3")]).await;
}

#[tokio::test]
async fn the_holder_is_no_part_of_its_descriptor() {
    let limiter = limiter();
    let two = r#"{"rate_limit": {"algorithm": "concurrency", "max_in_flight": 2, "holder_key": "id"}}"#;
    for name in ["job=a", "client=a"] {
        limiter.put(name, two);
        let with = |id| request(&format!("{name},id={id}"));
        for (asked, answer) in
            [(with(1), "OK 1"), (with(2), "OK 0"), (with(3), "OVER -"), (with(1).refunded(), "OK 1")]
        {
            assert_eq!(limiter.ask(&asked).await, answer, "{name}");
        }
    }
    limiter.answers(&[("client=a,path=/", "OK 6")]).await;
    limiter.put("job=b", r#"{"rate": 5}"#);
    limiter.answers(&[("job=b,id=1", "OK 4")]).await;
    assert_eq!(limiter.ask(&request("job=b,id=1").refunded()).await, "OK 4", "a release refunds no rate");
}

#[tokio::test]
async fn it_changes_only_what_it_names() {
    let limiter = limiter();
    limiter.answers(&[("client=a", "OK 2 99")]).await;
    for (body, answer) in [
        (r#"{"rate": 5, "capacity": 10}"#, "OK 8 98"),
        (r#"{"rate_limit": {"unit": "day", "requests_per_unit": 50}}"#, "OK 0 47"),
        (r#"{"rate_limit": {"unit": "second", "requests_per_unit": 9, "burst": 20}}"#, "OK 16 96"),
        (
            r#"{"rate_limits": [{"unit": "second", "requests_per_unit": 9}, {"unit": "hour", "requests_per_unit": 7}]}"#,
            "OK 4 95 6",
        ),
        (r#"{"rate": 0.5}"#, "OK 0 94"),
    ] {
        limiter.change("client=a", body);
        assert_eq!(limiter.ask(&request("client=a")).await, answer, "{body}");
    }
    let buckets = limiter.inspect("d", &descriptor::parse("client=a").unwrap()).await;
    let inherited = (buckets[0].limit.name.as_deref(), buckets[0].limit.failure_policy());
    assert_eq!(inherited, (Some("steady"), FailurePolicy::Local));

    limiter.change("client=b", r#"{"rate_limit": {"unit": "day", "requests_per_unit": 4}}"#);
    limiter.answers(&[("client=b vip=a", "OK 3 49")]).await;
    limiter.change("job=a", r#"{"rate_limit": {"max_in_flight": 2}}"#);
    limiter.answers(&[("job=a,id=1", "OK 1"), ("job=a,id=2", "OK 0"), ("job=a,id=3", "OVER -")]).await;
}
