//! The stated limits on rule files.

use super::*;
use crate::rules::MAX_DEPTH;
use crate::rules::yaml::MAX_FILE_BYTES;

fn nested(levels: usize) -> String {
    let (open, close) = ("{key: k, descriptors: [".repeat(levels - 1), "]}".repeat(levels - 1));
    format!("domain: d\ndescriptors: [{open}{{key: k, rate_limit: {{unlimited: true}}}}{close}]")
}

#[test]
fn nesting_is_refused_past_its_limit() {
    assert_eq!(line_matched(&load(&nested(MAX_DEPTH)), &["k=v"; MAX_DEPTH].join(",")), Some(2));
    let blocks = format!("domain: d\ndescriptors:\n{}x", "- ".repeat(5_000));
    let circle = "domain: d\ndescriptors: &all [{key: k, descriptors: *all}]".to_owned();
    for text in [nested(MAX_DEPTH + 1), nested(100), nested(5_000), "[".repeat(1_000_000), blocks, circle] {
        assert_says(&refusal(&text), &["nested too deeply", "32 levels"]);
    }
}

#[test]
fn brackets_in_text_are_not_nesting() {
    let descriptors = (0..300).map(|n| format!("  - key: k # [\n    value: '[{n}'\n  - key: a[{n}\n"));
    assert_eq!(
        load(&format!("domain: d\ndescriptors:\n{}", descriptors.collect::<String>())).domains().len(),
        1
    );
}

#[test]
fn aliases_that_multiply_are_refused() {
    let levels = (1..12)
        .map(|level| format!("l{level}: &l{level} [{}]", vec![format!("*l{}", level - 1); 9].join(",")));
    let many = format!("l0: &l0 [a, a, a]\n{}", levels.collect::<Vec<_>>().join("\n"));
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), ["*a"; 10_000].join(","));
    for text in [many, long] {
        assert_says(&refusal(&text), &["aliases are expanded"]);
    }
}

#[test]
fn a_file_or_a_regex_past_its_size_is_refused() {
    assert_says(&refusal(&"#".repeat(MAX_FILE_BYTES + 1)), &["larger than 32 MiB"]);
    for item in ["a,", "{key: a},"] {
        let list = format!("domain: d\ndescriptors: [{}", item.repeat(2_500_000));
        assert_says(&refusal(&list), &[":2", "2500000 keys and values"]);
    }
    assert_says(&refusal(&file(&[&format!("key: k, regex: {}", "a".repeat(4_097))])), &["4096 bytes"]);
    let limits: Vec<String> =
        (1..=17).map(|hours| format!("{{unit: hour, unit_multiplier: {hours}}}")).collect();
    assert_says(&refusal(&file(&[&format!("key: k, rate_limits: [{}]", limits.join(","))])), &["16 limits"]);
}

#[test]
fn each_of_many_values_ranges_and_wildcards_finds_its_own_rule() {
    let mut text = file(&["key: first, rate_limit: &limit {unit: day, requests_per_unit: 1}"]);
    let address = |n: usize| format!("10.{}.{}", n / 256, n % 256);
    for n in 0..3_000 {
        for selector in
            [format!("value: v{n}"), format!("cidr: {}.0/24", address(n)), format!("value: '*.t{n}'")]
        {
            text += &format!("  - {{key: k, {selector}, rate_limit: *limit}}\n");
        }
    }
    let rules = load(&text);
    for n in 0..3_000 {
        let lines = [format!("k=v{n}"), format!("k={}.9", address(n)), format!("k=www.t{n}")]
            .map(|descriptor| line_matched(&rules, &descriptor));
        assert_eq!(lines, [4, 5, 6].map(|line| Some(line + 3 * n)));
    }
}

#[test]
fn each_of_a_config_maps_many_files_keeps_its_lines() {
    let files = (0..10_000).map(|n| format!("  f{n}: |\n    domain: d{n}\n"));
    let text = format!("apiVersion: v1\nkind: ConfigMap\ndata:\n{}    oops: 1\n", files.collect::<String>());
    assert_says(&refusal(&text), &[":20004", "oops"]);
}
