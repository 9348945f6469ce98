use serde_json::json;

use super::*;
use crate::algorithm::{Algorithm, BucketParams, SECOND};
use crate::rules::spec::DefaultsSpec;
use crate::rules::{Charge, FailurePolicy, HeaderStyle, ResponseOptions, parse_response};

#[test]
fn a_limit_becomes_its_quota() {
    let bucket =
        limit("algorithm: token_bucket, unit: second, unit_multiplier: 30, requests_per_unit: 10, burst: 4");
    assert_eq!(
        bucket.params,
        BucketParams { size: 4, ..BucketParams::new(Algorithm::TokenBucket, 10, 30 * SECOND) }
    );
    assert_eq!(bucket.describe(), "10 requests per 30 seconds");
    assert_eq!(
        limit("algorithm: leaky_bucket, unit: day, requests_per_unit: 30000000000").params.size,
        30_000_000_000
    );
    let pool = limit("algorithm: concurrency, max_in_flight: 3, holder_key: id, hold_timeout: 1m30s");
    assert_eq!(pool.params, BucketParams::new(Algorithm::Concurrency, 3, 90 * SECOND));
    assert_eq!(pool.describe(), "3 requests in flight");
}

#[test]
fn a_setting_comes_from_the_limit_then_the_domain_then_the_environment() {
    let defaults = DefaultsSpec {
        algorithm: Some(Algorithm::SlidingLog),
        charge: Some(Charge::Costs),
        on_store_failure: Some(FailurePolicy::Deny),
        ..DefaultsSpec::default()
    };
    let text = file_with_limit("unit: day, requests_per_unit: 1, algorithm: token_bucket")
        + "defaults: {algorithm: sliding_window, on_store_failure: local}\nclient_key: own";
    let (client_key, shard_by) = (Some("general".to_owned()), Some("tenant".to_owned()));
    let rules = load_with(&text, &LoadOptions { defaults, client_key, shard_by, ..LoadOptions::default() });
    let (domain, limit) = (&rules.domains()[0], &rules.rules()[0].limits[0]);
    assert_eq!(
        (limit.params.algorithm, limit.failure_policy(), limit.charge),
        (Algorithm::TokenBucket, FailurePolicy::Local, Charge::Costs)
    );
    assert_eq!((domain.client_key.as_deref(), domain.shard_by.as_deref()), (Some("own"), Some("tenant")));
}

#[test]
fn the_default_charge_is_the_same_in_every_mode() {
    use Charge::{Admitted, Always, Auto};
    let text = file(&[
        "key: plain, rate_limit: {unit: day}",
        "key: quota, quota_mode: true, rate_limit: {unit: day}",
        "key: named, quota_mode: true, rate_limit: {unit: day, charge: admitted}",
        "key: pool, rate_limit: {algorithm: concurrency, max_in_flight: 1, holder_key: id}",
    ]);
    let none = LoadOptions::default;
    for (options, expected) in [
        (none(), [Auto, Auto, Admitted, Admitted]),
        (LoadOptions { quota_mode: true, ..none() }, [Auto, Auto, Admitted, Admitted]),
        (LoadOptions { charge_refused: true, ..none() }, [Always, Always, Admitted, Admitted]),
    ] {
        let rules = load_with(&text, &options);
        let charges: Vec<Charge> = rules.rules().iter().map(|rule| rule.limits[0].charge).collect();
        assert_eq!(charges, expected, "{options:?}");
        assert_eq!(
            (rules.all_quota(), rules.rules()[0].quota_mode),
            (options.quota_mode, options.quota_mode)
        );
    }
}

#[test]
fn the_parts_of_a_merged_domain_share_its_settings() {
    let options = LoadOptions { merge_domains: true, ..LoadOptions::default() };
    let text = file_with_limit("unit: day, requests_per_unit: 1, burst: 2")
        + "---\ndomain: d\ndefaults: {algorithm: token_bucket}\n";
    assert_eq!(load_with(&text, &options).rules()[0].limits[0].params.size, 2);
    let clash = text + "---\ndomain: d\ndefaults: {algorithm: leaky_bucket}";
    let error = RuleSet::from_yaml("rules.yaml", &clash, &options).unwrap_err().to_string();
    assert_says(&error, &["rules.yaml:9: ", "differs", "rules.yaml:6"]);
}

#[test]
fn a_response_reads_the_same_from_a_file_and_from_a_variable() {
    let keys = "headers: ietf, retry_after: true, retry_jitter: 2s, body: problem";
    let expected = ResponseOptions {
        headers: Some(HeaderStyle::Ietf),
        retry_after: true,
        retry_jitter: 2 * SECOND,
        problem_body: true,
    };
    assert_eq!(load(&format!("domain: d\nresponse: {{{keys}}}")).domains()[0].response, Some(expected));
    assert_eq!(parse_response(keys), Ok(expected));
    assert_says(&parse_response("{header: ietf}").unwrap_err(), &["did you mean `headers`"]);
}

#[test]
fn json_limits_take_the_domains_defaults_and_errors_name_the_field() {
    let rules = load("domain: d\ndefaults: {algorithm: token_bucket}");
    let check = |body| rules.domains()[0].limits_from_json(&body);
    let good = json!({"unit": "second", "requests_per_unit": 5, "burst": 10});
    assert_eq!(check(json!({"rate_limit": good})).unwrap().limits[0].params.size, 10);
    for (body, field) in [
        (
            json!({"rate_limits": [good, {"unit": "day", "requests_per_unit": -1}]}),
            "rate_limits[1].requests_per_unit",
        ),
        (json!({"rate_limit": {"unit": "day"}}), "rate_limit.requests_per_unit"),
        (json!({"rate_limit": {"unlimited": true, "shadow_mode": true}}), "rate_limit.shadow_mode"),
        (
            json!({"rate_limit": {"unit": "day", "requests_per_unit": 1, "calendar": true}}),
            "rate_limit.calendar",
        ),
        (json!({"rate": 5}), "rate"),
        (json!({}), "rate_limit"),
    ] {
        let fields: Vec<_> =
            check(body).unwrap_err().errors.listed.into_iter().filter_map(|error| error.field).collect();
        assert_eq!(fields, [field]);
    }
}

#[test]
fn the_dump_has_a_line_for_each_limit() {
    let rules = load(&file(&[
        "key: plan, value: free, descriptors: [{key: user, shadow_mode: true, rate_limit: {unit: day, requests_per_unit: 2}}]",
        "key: a, rate_limit: {unlimited: true}",
        "key: b, rate_limit: {algorithm: token_bucket, unit: second, requests_per_unit: 5, burst: 9}",
    ]));
    assert_eq!(
        rules.dump(),
        "d.plan_free.user: unit=DAY requests_per_unit=2, shadow_mode: true, quota_mode: false
d.a: unit=UNKNOWN requests_per_unit=0, shadow_mode: false, quota_mode: false
d.b: unit=SECOND requests_per_unit=5, shadow_mode: false, quota_mode: false, algorithm: token_bucket, burst: 9
"
    );
}

#[test]
fn shard_count_comes_from_the_domain_then_the_environment_and_is_256_otherwise() {
    let from_environment = LoadOptions { shard_count: 9.try_into().ok(), ..LoadOptions::default() };
    let read = |text: &str, options| RuleSet::from_yaml("t", &format!("domain: d\n{text}"), options);
    let count = |text, options| read(text, options).unwrap().domains()[0].shard_count.get();
    let default = LoadOptions::default();
    let counts = [
        count("shard_by: a\nshard_count: 12", &from_environment),
        count("", &from_environment),
        count("", &default),
    ];
    assert_eq!(counts, [12, 9, 256]);
    for wrong in ["shard_count: 0", "shard_count: 16385", "shard_count: 65537"] {
        assert!(read(wrong, &default).unwrap_err().to_string().contains("use 1 to 16384"), "{wrong}");
    }
    assert!(
        format!("{:?}", read("shard_count: 4", &default).unwrap().warnings()).contains("without `shard_by`")
    );
}
