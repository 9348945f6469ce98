use std::sync::Arc;

use super::*;
use crate::rules::wording::rule_in_words;
use crate::rules::{Amendments, LoadError};

const SENT: &str = "domain: eg/http
descriptors:
  - key: route/a
    descriptors:
      - { key: rule-0, rate_limit: { unit: hour, requests_per_unit: 5 } }
      - { key: rule-1, value: x, rate_limit: { unlimited: true } }
      - { key: rule-2, descriptors: [{ key: rule-3, rate_limit: { unit: day, requests_per_unit: 1 } }] }
---
domain: eg/https
descriptors: [{ key: route/b, rate_limit: { unit: hour, requests_per_unit: 9 } }]";

fn amended(text: &str) -> Result<RuleSet, LoadError> {
    let files = [("more.yaml".to_owned(), format!("domain: eg/*\n{text}").into_bytes())];
    let options = LoadOptions { amendments: Arc::new(Amendments::read(&files)?), ..LoadOptions::default() };
    RuleSet::from_yaml("sent.yaml", SENT, &options)
}

#[test]
fn what_an_amendment_does_not_say_stays() {
    for (amend, index, expected) in [
        ("select: [route/*, '*'], rate_limit: { name: a }", 0, "a: 5 requests per hour"),
        ("select: [route/a, rule-0], rate_limit: { unit: day }", 0, "5 requests per day"),
        ("select: [route/a, rule-0], rate_limit: { unlimited: true }", 0, "unlimited"),
        ("select: [route/a, rule-0], shadow_mode: true", 0, "5 requests per hour; shadow_mode"),
        (
            "select: ['*', rule-0], rate_limit: { algorithm: concurrency, max_in_flight: 2 }",
            0,
            "2 requests in flight",
        ),
        ("select: ['*', rule-1=x], rate_limit: { unit: day, requests_per_unit: 2 }", 1, "2 requests per day"),
        (
            "select: route/b, rate_limits: [{ unit: day, requests_per_unit: 20 }]",
            3,
            "9 requests per hour; 20 requests per day",
        ),
    ] {
        let rules = amended(&format!("amend: [{{ {amend} }}]")).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!((&rules.warnings().listed[..], rules.unmatched_amendments()), (&[][..], 0), "{amend}");
        let changed = Vec::from_iter(rules.rules().iter().filter(|rule| rule.amended_at.is_some()));
        let [rule] = changed[..] else { panic!("{amend}: {changed:?}") };
        assert!(
            rule.index == index && rule_in_words(rule).starts_with(expected),
            "{amend}: {}",
            rule_in_words(rule)
        );
        assert_eq!(
            [&*rule.location.source, &rule.amended_at.as_ref().unwrap().to_string()],
            ["sent.yaml", "more.yaml:2"]
        );
    }
}

#[test]
fn what_an_amendment_does_not_find_is_a_warning() {
    let rules = amended(
        "client_key: rule-0
amend:
  - { select: [route/a, rule-0], rate_limit: { name: steady } }
  - { select: [route/a, rule-9], rate_limit: { name: gone } }
plans: { pro: { steady: 50, gone: 1 }, typo: { stedy: 1 } }
---
domain: other",
    );
    let rules = rules.unwrap_or_else(|error| panic!("{error}"));
    let warnings = Vec::from_iter(rules.warnings().listed.iter().map(ToString::to_string));
    assert_eq!((warnings.len(), rules.unmatched_amendments()), (3, 2), "{warnings:?}");
    assert_says(&warnings[0], &["more.yaml:5: `select` \"route/a, rule-9\" matches no rule"]);
    assert_says(&warnings[1], &["more.yaml:6", "did you mean \"steady\"?"]);
    assert_says(&warnings[2], &["more.yaml:8: no domain matches \"other\""]);
    let limits_of_pro = |domain: usize| rules.domains()[domain].plan(b"pro").unwrap().iter().count();
    assert_eq!([0, 1].map(limits_of_pro), [1, 0]);
}

#[test]
fn a_mistake_names_the_amendment_s_line() {
    for (text, says) in [
        ("amend: [{ rate_limit: { name: a } }]", "has no `select`"),
        ("amend: [{ select: [], shadow_mode: true }]", "`select` is empty"),
        ("amend: [{ select: [a] }]", "changes nothing"),
        ("amned: []", "did you mean `amend`?"),
        ("amend: [{ select: route/b, rate_limit: { burst: 3 } }]", "`burst` means nothing for fixed_window"),
        ("plans: { pro: { a: 1 } }", "nobody can be on these `plans`"),
    ] {
        assert_says(&amended(text).unwrap_err().to_string(), &["more.yaml:2: ", says]);
    }
}
