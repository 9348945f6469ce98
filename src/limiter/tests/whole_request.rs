//! A domain's `limits` and `normalize`.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::*;
use crate::algorithm::SECOND;
use crate::limiter::DescriptorStatus;
use crate::overrides::{Assignment, Target};
use crate::rules::descriptor;

fn limiter(rules: &str) -> (Limiter, Clock) {
    let clock = Clock::manual(0);
    (Limiter::embedded(engine(rules, LimiterSettings::default(), &clock)), clock)
}

async fn answers(limiter: &Limiter, requests: &[&str]) -> Vec<String> {
    let mut answers = Vec::new();
    for text in requests {
        answers.push(limiter.ask(&request(text)).await);
    }
    answers
}

#[tokio::test]
async fn a_limit_is_all_or_nothing_with_the_tree_and_shows_in_the_status_of_its_source() {
    let (limiter, _) = limiter(
        "descriptors: [{ key: user, rate_limit: { unit: day, requests_per_unit: 3 } }]
limits: [{ name: exports, when: { path: /exports* }, per: [org], unit: day, requests_per_unit: 1 }]",
    );
    let export = "user=ann path=/exports/1 org=acme";
    assert_eq!(answers(&limiter, &[export, export, "user=ann path=/"]).await, ["OK 2 0", "OVER 2 -", "OK 1"]);
    let outcome = limiter.check(&request(export)).await.unwrap();
    let refuses = |status| matches!(status, DescriptorStatus::Limited(it) if it.refuses());
    assert_eq!(Vec::from_iter(outcome.statuses(&request(export)).map(refuses)), [false, false, true]);
    assert!(!outcome.descriptors.iter().any(|it| it.is_unmatched()));
    let other = "user=ann path=/exports org=other";
    let fresh = "user=bob path=/exports org=other";
    assert_eq!(answers(&limiter, &["user=ann", other, fresh]).await, ["OK 0", "OVER - 1", "OK 2 0"]);
}

#[tokio::test]
async fn a_limit_takes_the_cost_and_the_refund_of_the_descriptor_with_its_first_key() {
    let (limiter, _) = limiter("limits: [{ name: a, per: [org, user], unit: day, requests_per_unit: 10 }]");
    assert_eq!(limiter.ask(&request("org=a user=u").costing(4)).await, "OK 9");
    assert_eq!(limiter.ask(&request("user=u org=a").costing(4)).await, "OK 5");
    assert_eq!(limiter.ask(&request("user=u org=a").costing(2).refunded()).await, "OK 7");
}

#[tokio::test]
async fn a_ticket_settles_a_reservation_and_frees_a_place() {
    let (limiter, _) = limiter(
        "limits:
  - { name: tokens, per: [org], unit: day, requests_per_unit: 100, reserve: 30 }
  - { name: open, algorithm: concurrency, max_in_flight: 2 }",
    );
    let ticket = limiter.check(&request("org=a")).await.unwrap().ticket.unwrap();
    assert_eq!(limiter.ask(&request(&format!("weir_ticket={ticket}")).costing(5)).await, "OK 2 95");
    let sent = request("org=a");
    limiter.give_back(&sent, &limiter.check(&sent).await.unwrap()).await;
    assert_eq!(limiter.ask(&sent).await, "OK 65 1");
}

#[tokio::test]
async fn the_release_of_a_holder_refunds_no_rate_limit() {
    let place = "algorithm: concurrency, max_in_flight: 1, holder_key: id";
    let rate = "{ name: daily, per: [org], unit: day, requests_per_unit: 5 }";
    for rules in [
        format!("descriptors: [{{ key: org, rate_limit: {{ {place} }} }}]\nlimits: [{rate}]"),
        format!("limits: [{{ name: open, per: [org], {place} }}, {rate}]"),
    ] {
        let (limiter, _) = limiter(&rules);
        assert_eq!(limiter.ask(&request("org=a,id=1")).await, "OK 0 4");
        assert_eq!(limiter.ask(&request("org=a,id=1").refunded()).await, "OK 1");
        assert_eq!(limiter.ask(&request("org=a,id=2")).await, "OK 0 3");
    }
}

#[tokio::test]
async fn a_value_that_is_counted_always_passes_and_leaves_after_the_window() {
    let (limiter, clock) = limiter(
        "normalize: { user: lowercase }
limits: [{ name: stuffing, per: [ip], distinct: user, unit: hour, requests_per_unit: 2 }]",
    );
    let sent =
        ["ip=1 user=Anna", "ip=1 user=anna", "ip=1 user=bob", "ip=1 user=cy", "ip=1 user=ANNA", "ip=1"];
    assert_eq!(answers(&limiter, &sent).await, ["OK 1", "OK 1", "OK 0", "OVER -", "OK 0", "OK"]);
    let refusal = limiter.check(&request("ip=1 user=cy")).await.unwrap();
    assert_eq!(refusal.limits[0].retry_in(), Some(3600 * SECOND));
    assert_eq!(refusal.limits[0].limit.describe(), "2 different values per hour");
    assert_eq!(limiter.check(&request("ip=2 user=cy")).await.unwrap().ticket, None);
    clock.set(3600 * SECOND);
    assert_eq!(limiter.ask(&request("ip=1 user=cy")).await, "OK 1");
}

#[tokio::test]
async fn plans_and_replaces_reach_these_limits() {
    let (limiter, _) = limiter(
        "client_key: org
plan_key: plan
plans: { pro: { daily: 50, seats: { requests_per_unit: 9 } } }
limits:
  - { name: daily, per: [org], unit: day, requests_per_unit: 5 }
  - { name: seats, per: [org], distinct: user, unit: day, requests_per_unit: 2 }
  - { name: health, when: { path: /health }, unlimited: true, replaces: [{ name: daily }] }",
    );
    let pro = Assignment::new(Some("pro"), None).unwrap();
    limiter.engine.tables.set(&Target::client("d", "b").unwrap(), Some(&pro));
    let sent = ["org=a", "org=b user=u", "plan=pro org=c", "org=a path=/health"];
    assert_eq!(answers(&limiter, &sent).await, ["OK 4", "OK 49 8", "OK 49", "OK"]);
}

#[tokio::test]
async fn a_tree_counts_normalised_values() {
    let (limiter, _) = limiter(
        "normalize: { path: path, ip: address, user: lowercase }
descriptors:
  - { key: path, value: /a, rate_limit: &nine { unit: day, requests_per_unit: 9 } }
  - { key: ip, rate_limit: *nine }
  - { key: user, rate_limit: *nine }",
    );
    for spellings in [
        ["path=/a", "path=/a/?x", "path=//b/../%61"],
        ["ip=2001:db8::1", "ip=2001:DB8:0::ffff:2", "ip=2001:db8::/64"],
        ["ip=10.0.0.1", "ip=::ffff:10.0.0.1", "ip=10.0.0.1:443"],
        ["user=zoë", "user=ZOË", "user=Zoë"],
    ] {
        assert_eq!(answers(&limiter, &spellings).await, ["OK 8", "OK 7", "OK 6"], "{spellings:?}");
    }
}

const KEYS: [&str; 4] = ["a", "b", "c", "ip"];
const VALUES: [&str; 8] = ["x", "X", "xy", "yx", "z", "10.0.0.1", "10.1.0.1", "11.0.0.1"];

/// Each pattern as it is written, and the values that it matches.
const PATTERNS: [(&str, &[&str]); 10] = [
    ("x", &["x"]),
    ("z", &["z"]),
    ("'x*'", &["x", "xy"]),
    ("'*x'", &["x", "yx"]),
    ("'*'", &VALUES),
    ("{ regex: '[xz]y?' }", &["x", "xy", "z"]),
    ("{ regex: 'y.' }", &["yx"]),
    ("{ cidr: 10.0.0.0/8 }", &["10.0.0.1", "10.1.0.1"]),
    ("{ cidr: [10.0.0.0/16, 11.0.0.0/8] }", &["10.0.0.1", "11.0.0.1"]),
    ("{ value: xy }", &["xy"]),
];

type Conditions = BTreeMap<&'static str, Vec<(&'static str, &'static [&'static str])>>;
type Facts = Vec<(&'static str, &'static str)>;

#[derive(Clone, Debug)]
struct Written {
    when: Conditions,
    unless: Conditions,
    per: Vec<&'static str>,
    distinct: Option<&'static str>,
    amount: usize,
}

fn written() -> impl Strategy<Value = Written> {
    let conditions =
        || prop::collection::btree_map(select(&KEYS[..]), subsequence(&PATTERNS[..], 1..3), 0..3);
    let keys = (subsequence(&KEYS[..], 0..4).prop_shuffle(), any::<bool>());
    (conditions(), conditions(), keys, 1..4_usize).prop_map(
        |(when, unless, (mut per, is_distinct), amount)| {
            let distinct = per.pop_if(|_| is_distinct);
            Written { when, unless, per, distinct, amount }
        },
    )
}

impl Written {
    fn line(&self, name: usize) -> String {
        let mut keys = format!("name: l{name}, unit: day, requests_per_unit: {}", self.amount);
        for (word, conditions) in [("when", &self.when), ("unless", &self.unless)] {
            let pairs = conditions.iter().map(|(key, any_of)| {
                format!("{key}: [{}]", Vec::from_iter(any_of.iter().map(|it| it.0)).join(", "))
            });
            keys.extend(
                (!conditions.is_empty())
                    .then(|| format!(", {word}: {{ {} }}", Vec::from_iter(pairs).join(", "))),
            );
        }
        keys.extend(self.distinct.map(|key| format!(", distinct: {key}")));
        format!("  - {{ {keys}, per: [{}] }}\n", self.per.join(", "))
    }

    /// The values of `per` and that of `distinct`, if the limit applies.
    fn subject(&self, facts: &Facts) -> Option<(Vec<&'static str>, Option<&'static str>)> {
        let hold = |conditions: &Conditions| {
            conditions.iter().all(|(key, any_of)| {
                facts
                    .iter()
                    .any(|(other, value)| other == key && any_of.iter().any(|it| it.1.contains(value)))
            })
        };
        let first = |key: &&str| facts.iter().find(|(other, _)| other == key).map(|(_, value)| *value);
        let per = self.per.iter().map(first).collect::<Option<_>>()?;
        let distinct = self.distinct.map_or(Some(None), |key| first(&key).map(Some))?;
        (hold(&self.when) && (self.unless.is_empty() || !hold(&self.unless))).then_some((per, distinct))
    }
}

fn requests() -> impl Strategy<Value = Vec<Vec<Facts>>> {
    use prop::collection::vec;
    vec(vec(vec((select(&KEYS[..]), select(&VALUES[..])), 1..4), 1..4), 40)
}

proptest! {
    #![proptest_config(crate::testing::seed::proptest_config(100))]

    #[test]
    fn limits_do_what_a_plain_reading_says(limits in prop::collection::vec(written(), 1..12), sent in requests()) {
        let lines = String::from_iter(limits.iter().enumerate().map(|(name, limit)| limit.line(name)));
        let (limiter, _) = limiter(&format!("normalize: {{ a: lowercase }}\nlimits:\n{lines}"));
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let mut counted = BTreeMap::<_, BTreeSet<String>>::new();
        for (number, descriptors) in sent.iter().enumerate() {
            let facts = descriptors.concat().into_iter().map(|it| if it == ("a", "X") { ("a", "x") } else { it }).collect();
            let met = limits.iter().enumerate().filter_map(|(name, limit)| {
                let (per, distinct) = limit.subject(&facts)?;
                Some(((name, per), distinct.map_or(number.to_string(), str::to_owned)))
            });
            let met = Vec::from_iter(met);
            let expected = Vec::from_iter(met.iter().map(|(bucket @ (name, _), item)| {
                let fits = counted.get(bucket).is_none_or(|it| it.contains(item) || it.len() < limits[*name].amount);
                (format!("l{name}"), fits)
            }));
            let is_admitted = expected.iter().all(|(_, fits)| *fits);
            for (bucket, item) in met.into_iter().filter(|_| is_admitted) {
                counted.entry(bucket).or_default().insert(item);
            }

            let text = |entries: &Facts| Vec::from_iter(entries.iter().map(|(key, value)| format!("{key}={value}"))).join(",");
            let request = request(&Vec::from_iter(descriptors.iter().map(text)).join(" "));
            let outcome = runtime.block_on(limiter.check(&request)).unwrap();
            let got = Vec::from_iter(outcome.limits.iter().map(|it| (it.limit.name.as_deref().unwrap().to_owned(), it.fits())));
            prop_assert_eq!((outcome.admitted, &got), (is_admitted, &expected), "{}{:?}", lines, descriptors);
            let refuses = |status| matches!(status, DescriptorStatus::Limited(it) if it.refuses());
            prop_assert_eq!(outcome.statuses(&request).any(refuses), !is_admitted);

            let domain = outcome.domain().unwrap();
            let normalised = Vec::from_iter(request.descriptors.iter().map(|it| domain.normalize.entries(&it.entries)));
            let explained = domain.limits.explain(&normalised).into_iter().filter_map(|it| it.descriptor);
            let names = explained.map(|text| descriptor::parse(&text).unwrap().remove(0).value);
            prop_assert!(names.eq(expected.into_iter().map(|(name, _)| name)));
        }
    }
}
