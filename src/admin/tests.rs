use proptest::prelude::*;
use serde_json::json;

use super::backup::{lists, read_list};
use super::kinds::parse_value;
use crate::admin::kinds::Resource;
use crate::algorithm::SECOND;
use crate::overrides::Override;
use crate::rules::{LoadOptions, RuleSet};

fn rules() -> RuleSet {
    RuleSet::from_yaml("test", "domain: d\ndefaults: {algorithm: sliding_window}", &LoadOptions::default())
        .unwrap()
}

/// The requests, seconds and size of the token bucket that this body describes.
fn bucket(body: &str) -> (u64, u64, u64) {
    let value = parse_value::<Override>(body.as_bytes(), None, 0).unwrap();
    let params = value.limits().over(Vec::new(), rules().domains()[0].defaults)[0].params;
    (params.rate, params.window / SECOND, params.size)
}

#[test]
fn a_rate_becomes_exact_whole_numbers() {
    for (rate, expected) in [
        (5.0, (5, 1, 5)),
        (0.0, (0, 1, 0)),
        (0.5, (1, 2, 1)),
        (2.5, (5, 2, 3)),
        (0.1, (1, 10, 1)),
        (0.1 + 0.2, (3, 10, 1)),
        (0.333, (333, 1000, 1)),
        (0.000_001, (1, 1_000_000, 1)),
        (100.0 / 60.0, (5, 3, 2)),
        (1.0 / 86_400.0, (1, 86_400, 1)),
        (1e9, (1_000_000_000, 1, 1_000_000_000)),
    ] {
        assert_eq!(bucket(&json!({ "rate": rate }).to_string()), expected, "{rate}");
    }
    assert_eq!(bucket(r#"{"rate": 5, "capacity": 10.0}"#), (5, 1, 10));
}

#[test]
fn each_mistake_names_its_field() {
    for (body, field) in [
        ("", "body"),
        ("[]", "body"),
        (r#"{"rate": 5"#, "body"),
        ("{}", "rate"),
        (r#"{"capacity": 5}"#, "rate"),
        (r#"{"rate": "5"}"#, "rate"),
        (r#"{"rate": -1}"#, "rate"),
        (r#"{"rate": 1e10}"#, "rate"),
        (r#"{"rate": 1e999}"#, "rate"),
        (r#"{"rate": 1e-30}"#, "rate"),
        (r#"{"rate": 5, "burst": 1}"#, "burst"),
        (r#"{"rate": 5, "capacity": 0}"#, "capacity"),
        (r#"{"rate": 5, "capacity": -1}"#, "capacity"),
        (r#"{"rate": 5, "capacity": 1.5}"#, "capacity"),
        (r#"{"rate": 5, "capacity": 1e30}"#, "capacity"),
        (r#"{"rate": 0, "capacity": 1}"#, "capacity"),
        (r#"{"rate": 5, "shadow_mode": 1}"#, "shadow_mode"),
        (r#"{"rate": 5, "beneath": {"rate": 1}}"#, "beneath"),
        (r#"{"rate": 5, "expires_in": 0}"#, "expires_in"),
        (r#"{"rate": 5, "expires_in": -5}"#, "expires_in"),
        (r#"{"rate": 5, "expires_in": 1e18}"#, "expires_in"),
        (r#"{"rate": 5, "expires_in": "soon"}"#, "expires_in"),
        (r#"{"rate": 5, "expires_at": "1969-01-01T00:00:00Z"}"#, "expires_at"),
        (r#"{"rate": 5, "rate_limit": {"unlimited": true}}"#, "rate"),
        (r#"{"rate_limits": []}"#, "rate_limit"),
        (r#"{"rate_limit": {"unit": "day"}}"#, "rate_limit.requests_per_unit"),
        (r#"{"rate_limit": {"unit": "day", "requests_per_unit": 1, "brust": 1}}"#, "rate_limit.brust"),
        (
            r#"{"rate_limits": [{"unit": "day", "requests_per_unit": -1}]}"#,
            "rate_limits[0].requests_per_unit",
        ),
        (r#"{"rate_limit": {"unit": "day", "requests_per_unit": 1, "name": "a\"b"}}"#, "rate_limit.name"),
    ] {
        assert_eq!(
            parse_value::<Override>(body.as_bytes(), rules().domain(b"d"), 0).unwrap_err().field,
            field,
            "{body}"
        );
    }
}

#[test]
fn the_domain_s_algorithm_is_written_down_and_an_expiry_becomes_an_instant() {
    let body = br#"{"rate_limit": {"unit": "day", "requests_per_unit": 1}, "expires_in": "1h"}"#;
    let limit = json!({ "algorithm": "sliding_window", "unit": "day", "requests_per_unit": 1 });
    assert_eq!(
        json!(parse_value::<Override>(body, rules().domain(b"d"), 0).unwrap().fields()),
        json!({ "rate_limit": limit, "expires_at": "1970-01-01T01:00:00Z" })
    );
}

#[test]
fn a_backup_of_format_1_is_read_without_what_has_expired() {
    let backup = r#"{"format": 1, "overrides": [
        {"domain": "gone", "descriptor": "a=1", "rate": 1, "capacity": 2},
        {"domain": "d", "descriptor": "a=2", "rate": 1, "expires_at": "1970-01-01T00:00:01Z"}]}"#;
    let read =
        |text: &str| read_list::<Override>(lists(text.as_bytes())?[0].1, &rules(), SECOND, |_| Ok(true));
    assert_eq!(
        json!(read(backup).unwrap().iter().map(|it| it.target.name()).collect::<Vec<_>>()),
        json!(["a=1"])
    );
    for (old, new, field) in [
        (r#""format": 1"#, r#""format": 2"#, "format"),
        (r#""capacity": 2"#, r#""capacity": -2"#, "overrides[0].capacity"),
        ("a=2", "a", "overrides[1].descriptor"),
        (r#""d", "descriptor": "a=2""#, r#""gone", "descriptor": "a=\\x31""#, "overrides[1].descriptor"),
        ("a=2", &format!("a={}", "x".repeat(1024)), "overrides[1].descriptor"),
    ] {
        assert_eq!(read(&backup.replace(old, new)).unwrap_err().field.unwrap(), field);
    }
}

proptest! {
    #![proptest_config(crate::testing::seed::proptest_config(256))]

    #[test]
    fn six_decimal_places_are_always_exact(millionths in 1..1_000_000_000_000u64) {
        let body = format!(r#"{{"rate": {}.{:06}}}"#, millionths / 1_000_000, millionths % 1_000_000);
        let (requests, seconds, _) = bucket(&body);
        prop_assert_eq!(requests * 1_000_000, millionths * seconds);
    }
}
