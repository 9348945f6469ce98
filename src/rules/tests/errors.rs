use super::*;

#[test]
fn a_bad_limit_gets_one_error_with_the_cause_and_the_fix() {
    let cases: &[(&str, &[&str])] = &[
        ("unit: day, request_per_unit: 1", &["unknown key", "did you mean `requests_per_unit`"]),
        ("unit: day, requestsPerUnit: 1", &["did you mean `requests_per_unit`"]),
        ("unit: minuet, requests_per_unit: 1", &["\"minuet\"", "did you mean `minute`"]),
        ("unit: day, requests_per_unit: 0.5", &["fraction", "unit_multiplier"]),
        ("unit: day, requests_per_unit: -1", &["negative", "unlimited: true"]),
        ("unit: day, requests_per_unit: 1.000", &["whole number"]),
        ("unit: day, requests_per_unit: '1,000'", &["whole number"]),
        ("unit: day, requests_per_unit: ''", &["empty"]),
        ("unit: day, requests_per_unit: $LIMIT", &["not expanded"]),
        ("unit: day, requests_per_unit: 100000000000001", &["out of range"]),
        ("unit: day, requests_per_unit: 1, unit: hour", &["given twice", "`rate_limits`"]),
        ("requests_per_unit: 1", &["no `unit`"]),
        ("unlimited: true, unit: day", &["`unit` means nothing beside"]),
        ("unlimited: maybe", &["true or false"]),
        ("unit: year, unit_multiplier: 11", &["use 1 to 10"]),
        ("unit: day, unit_multiplier: 0", &["`unit_multiplier` is out of range"]),
        ("unit: day, requests_per_unit: 1, burst: 2", &["nothing for fixed_window", "token_bucket"]),
        ("algorithm: token_bucket, unit: day, requests_per_unit: 0, burst: 2", &["never refill"]),
        ("algorithm: token_bucket, unit: day, requests_per_unit: 1, burst: 0", &["`burst` is out of range"]),
        ("algorithm: token_buckt, unit: day, burst: 2", &["did you mean `token_bucket`"]),
        ("algorithm: token_bucket, unit: day, requests_per_unit: 5, lease: 6", &["which is 5"]),
        ("algorithm: leaky_bucket, unit: day, requests_per_unit: 5, lease: 2", &["`lease` means nothing"]),
        ("algorithm: sliding_log, unit: day, calendar: true", &["`calendar` means nothing for sliding_log"]),
        ("unit: minute, calendar: true", &["an hour or more"]),
        ("unit: day, time_zone: UTC", &["add `calendar: true`"]),
        ("unit: day, calendar: true, time_zone: Europe/Berlim", &["did you mean Europe/Berlin"]),
        ("unit: day, warn_at: 80", &["0.8"]),
        ("unit: day, warn_at: .nan", &["0.8"]),
        ("unit: day, warn_at: [0.5, 80]", &["0.8"]),
        ("unit: day, overage: 5", &["`metered`"]),
        ("unit: day, name: a, metered: true, overage: lots", &["`unlimited`"]),
        ("unit: day, name: a, metered: true, credits: true", &["`client_key`"]),
        ("max_in_flight: 1", &["algorithm: concurrency"]),
        ("algorithm: concurrency, holder_key: id", &["needs `max_in_flight`"]),
        ("algorithm: concurrency, holder_key: k, max_in_flight: 1", &["left out of matching"]),
        (
            "algorithm: concurrency, holder_key: id, max_in_flight: 1, charge: costs",
            &["`charge` means nothing"],
        ),
        ("algorithm: concurrency, holder_key: id, max_in_flight: 1, hold_timeout: 60", &["with a unit"]),
        ("algorithm: concurrency, holder_key: id, max_in_flight: 1, hold_timeout: 0s", &["out of range"]),
        ("unit: day, name: \"a\\r\\nSet-Cookie: b\"", &["break an HTTP header", "a\\r\\n"]),
        ("unit: day, warn_at: 1, name: 'a\"b'", &["break an HTTP header"]),
        ("unit: day, name: a, replaces: [{name: a}]", &["same descriptor"]),
        ("unit: day, replaces: [{name: ''}]", &["no `name`"]),
        ("unit: day, replaces: [a]", &["`name: steady`"]),
        ("unit: day, counts: 'a\"b'", &["break an HTTP header"]),
        ("unit: day, cost: 0", &["`cost` is out of range"]),
        ("unit: day, cost: 1, reserve: 1", &["keep one of them"]),
        ("unit: day, reserve: 1, charge: costs", &["only an admitted request reserves"]),
        (
            "algorithm: token_bucket, unit: day, requests_per_unit: 5, lease: 2, reserve: 1",
            &["remove `lease`"],
        ),
        (
            "algorithm: concurrency, holder_key: id, max_in_flight: 1, reserve: 1",
            &["`reserve` means nothing"],
        ),
        ("unit: day, metered: true", &["give this limit a `name`"]),
        ("unit: day, name: a, metered: true, trial: true", &["not billed"]),
        ("algorithm: sliding_log, unit: day, name: a, metered: true", &["`algorithm: fixed_window`"]),
        ("unit: day, penalty: 1m", &["must have keys", "for: 1m"]),
        ("unit: day, penalty: {factor: 2}", &["needs `for`"]),
        ("unit: day, penalty: {for: 60}", &["with a unit"]),
        ("unit: day, penalty: {for: 1h, max: 1m}", &["shorter than `for`"]),
        ("unit: day, penalty: {for: 1m, factor: 0.5}", &["use 1 to 100"]),
        ("unit: day, forget_after: 1m", &["belongs in `penalty`"]),
    ];
    for (keys, parts) in cases {
        assert_one_error(&file_with_limit(keys), 3, parts);
    }
}

#[test]
fn a_bad_descriptor_gets_one_error_with_the_cause_and_the_fix() {
    let cases: &[(&str, &[&str])] = &[
        ("value: v", &["no `key`"]),
        ("kye: k", &["did you mean `key`"]),
        ("key: k, burst: 1", &["belongs in a `rate_limit`"]),
        ("key: k, value: v, regex: v", &["only one of"]),
        ("key: k, value: [a, b]", &["a single value"]),
        ("key: k, value: v, share_threshold: true", &["needs a pattern"]),
        ("key: k, regex: 'a)|(b'", &["unopened group"]),
        ("key: k, regex: '(a{1000}){1000}'", &["256 KiB"]),
        ("key: k, regex: null", &["`regex` is empty"]),
        ("key: k, regex: ''", &["fill it in"]),
        ("key: k, cidr: []", &["`cidr` is empty"]),
        ("key: k, cidr: [10.0.0.0/33]", &["\"10.0.0.0/33\" is not an address range"]),
        ("key: 'k*', cidr: 10.0.0.0/8", &["write the key out"]),
        ("key: k, rate_limit: [{unit: day}]", &["`rate_limits`"]),
        ("key: k, rate_limit: {unit: day}, rate_limit: {unit: hour}", &["given twice", "`rate_limits`"]),
        ("key: k, rate_limit: {unit: day}, rate_limits: [{unit: hour}]", &["both given"]),
        ("key: k, rate_limits: [{unit: hour}, {unit: minute, unit_multiplier: 60}]", &["one bucket"]),
        ("key: k, rate_limits: [{unit: hour}, {unlimited: true}]", &["beside other limits"]),
        ("key: k, descriptors: {key: j}", &["must be a list"]),
        ("key: k, metadata: 5", &["`metadata` must have keys"]),
    ];
    for (keys, parts) in cases {
        assert_one_error(&file(&[keys]), 3, parts);
    }
}

#[test]
fn a_bad_file_gets_one_error_with_the_cause_and_the_fix() {
    let nested = |line: &str| format!("domain: d\ndescriptors:\n  - key: k\n{line}\n");
    assert_one_error(&nested("\tvalue: v"), 4, &["a tab", "use spaces"]);
    assert_one_error(&nested("    value: *"), 4, &["wildcard", "quotes"]);
    assert_one_error(&nested("    value: *.png"), 4, &["wildcard", "quotes"]);
    assert_one_error(&nested("    value: !v"), 4, &["YAML tag"]);
    assert_one_error(&nested("    value: {{ .Values.v }}"), 4, &["template"]);
    assert_one_error(&nested("    value: a\u{1}"), 4, &["control character"]);
    assert_one_error(&nested("    regex: \"\\d+\""), 4, &["single quotes"]);
    assert_one_error(&nested("   value: v"), 4, &["not valid YAML", "indentation"]);
    assert_one_error(&nested("  - key: k"), 4, &["repeats the descriptor at rules.yaml:3", "`rate_limits`"]);
    assert_one_error(
        &file(&["key: k, cidr: 10.0.0.0/8", "key: k, cidr: '::ffff:10.0.0.0/104'"]),
        4,
        &["repeats"],
    );
    assert_one_error("domain:\u{a0}d\ndescriptors: []", 1, &["no-break space"]);
    assert_one_error("```yaml\ndomain: d\n```", 1, &["Markdown fence"]);
    assert_one_error("descriptors: []", 1, &["no `domain`"]);
    assert_one_error("- key: k", 1, &["`domain: shop`"]);
    assert_one_error(
        "domain: d\n---\ndomain: d",
        3,
        &["already defined at rules.yaml:1", "MERGE_DOMAIN_CONFIG"],
    );
    assert_one_error("domain: d\ndefaults: {algorithm: concurrency}", 2, &["cannot be a default"]);
    assert_one_error("domain: d\nresponse: {retry_jitter: 1s}", 2, &["retry_after: true"]);
    assert_one_error("domain: d\nresponse: {body: json}", 2, &["`problem`"]);
}

#[test]
fn a_file_without_rules_is_an_error() {
    for text in ["", "\n", "# later\n", "---\n"] {
        assert_says(&refusal(text), &["rules.yaml: the file holds no rules"]);
    }
}

#[test]
fn all_errors_come_in_one_run_each_with_its_line() {
    let text = "domain: d
descriptors:
  - key: a
    rate_limit:
      unit: day
      requests_per_unit: 1
      burst: 2
  - key: b
    shadow: true
    descriptors:
      - key: c
        rate_limit:
          unit: fortnight
          requests_per_unit: -1
  - key: a
";
    let error = RuleSet::from_yaml("rules.yaml", text, &LoadOptions::default()).unwrap_err();
    let lines: Vec<_> = error.errors.listed.iter().filter_map(|problem| problem.location.line).collect();
    assert_eq!(lines, [7, 9, 13, 14, 15]);
}

#[test]
fn a_flood_of_errors_is_counted_and_not_listed() {
    let message = refusal(&file(&["value: v"; 150]));
    assert_eq!((message.lines().count(), message.lines().last()), (101, Some("and 50 more")));
}

#[track_caller]
fn assert_one_error(text: &str, line: usize, parts: &[&str]) {
    let message = refusal(text);
    assert_eq!(message.lines().count(), 1, "{message}");
    assert_says(&message, &[&format!("rules.yaml:{line}: ")]);
    assert_says(&message, parts);
}
