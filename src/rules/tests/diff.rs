use super::*;
use crate::rules::diff::pairs;

const TREE: &str = "domain: d
descriptors:
  - key: user
    rate_limits:
      - { name: daily, unit: day, requests_per_unit: 5 }
      - { unit: second, requests_per_unit: 1 }
  - { key: route, descriptors: [{ key: rule-0, rate_limit: { unit: hour, requests_per_unit: 7 } }] }
limits: [{ name: exports, when: { path: /a }, per: [org], unit: day, requests_per_unit: 9 }]
";

#[test]
fn only_a_change_of_a_bucket_s_identity_starts_it_afresh() {
    for (from, to, expected) in [
        ("", "", None),
        ("requests_per_unit: 5", "requests_per_unit: 6", None),
        ("name: daily", "name: renamed", None),
        ("daily, unit: day", "daily, unit: hour, unit_multiplier: 24", None),
        ("path: /a", "path: /b", None),
        ("key: user", "key: user\n    value: 'a*'", None),
        ("daily, unit: day", "daily, unit: week", Some((5, "its window"))),
        ("daily,", "daily, calendar: true,", Some((5, "its calendar"))),
        ("unit: second", "unit: second, algorithm: token_bucket", Some((1, "its algorithm"))),
        ("rule-0", "rule-1", Some((7, "its descriptor"))),
        ("name: exports", "name: renamed", Some((9, "its descriptor"))),
        ("per: [org]", "per: [org, user]", Some((9, "its descriptor"))),
        ("domain: d", "domain: d\nshard_by: org", Some((9, "`shard_by`"))),
        ("domain: d", "domain: d\nnormalize: { org: lowercase }", Some((9, "`normalize`"))),
    ] {
        let (old, new) = (load(TREE), load(&TREE.replacen(from, to, 1)));
        let pairs = pairs(&old, &new);
        let afresh =
            pairs.iter().filter_map(|it| Some((it.old?.limit?.params.rate, it.cause_of_fresh_buckets()?)));
        match (&Vec::from_iter(afresh)[..], expected) {
            ([], None) => {}
            ([(rate, cause)], Some((amount, says))) if *rate == amount && cause.contains(says) => {}
            (found, _) => panic!("{to}: {found:?}"),
        }
    }
}

#[test]
fn a_domain_with_a_new_name_starts_all_afresh() {
    let (old, new) = (load(TREE), load(&TREE.replace("domain: d", "domain: e")));
    let causes = Vec::from_iter(pairs(&old, &new).iter().map(|it| it.cause_of_fresh_buckets()));
    assert_eq!(causes, [Some("its domain is another"); 4]);
}
