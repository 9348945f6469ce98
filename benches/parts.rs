//! Matching, and each algorithm on the embedded store.

#![allow(clippy::unwrap_used, reason = "a run fails by panicking")]

use std::hint::black_box;
use std::sync::Arc;

use criterion::{Criterion, criterion_group, criterion_main};
use weir_ratelimit::internals::{
    Algorithm, BucketParams, Check, Entry, Identity, LoadOptions, MemoryStore, RuleSet, SECOND, Tag,
    Transaction,
};

fn matching(criterion: &mut Criterion) {
    type Text<'a> = &'a dyn Fn(u32) -> String;
    let address: Text = &|n| std::net::Ipv4Addr::from(0x0a00_0000 + n * 16).to_string();
    let kinds: [(&str, &[u32], Text, Text); 4] = [
        ("value", &[10, 100_000], &|n| format!("value: client-{n}"), &|n| format!("client-{n}")),
        ("cidr", &[10, 100_000], &|n| format!("cidr: [{}/28]", address(n)), address),
        ("wildcard", &[10], &|n| format!("value: /v{n}/*"), &|n| format!("/v{n}/orders/17")),
        ("regex", &[10], &|n| format!("regex: '/v{n}/[a-z]+/[0-9]+'"), &|n| format!("/v{n}/orders/17")),
    ];
    for (kind, counts, selector, value) in kinds {
        for &count in counts {
            let rule = |n| {
                format!("- {{key: k, {}, rate_limit: {{unit: day, requests_per_unit: 1}}}}\n", selector(n))
            };
            let text = format!("domain: d\ndescriptors:\n{}", (0..count).map(rule).collect::<String>());
            let rules = RuleSet::from_yaml("bench", &text, &LoadOptions::default()).unwrap();
            let domain = rules.domain(b"d").unwrap();
            let descriptors: Vec<_> =
                (0..count).map(|n| [Entry { key: "k".into(), value: value(n).into() }]).collect();
            let mut descriptors = descriptors.iter().cycle();
            criterion.bench_function(&format!("match/{kind}/{count}"), |bencher| {
                bencher.iter(|| domain.find(descriptors.next().unwrap()).rule.unwrap());
            });
        }
    }
}

/// One bucket that is kept at its limit, so that a log is as long as it gets.
fn algorithms(criterion: &mut Criterion) {
    let all = Algorithm::RATES.into_iter().chain([Algorithm::Concurrency]).map(|algorithm| (algorithm, 100));
    for (algorithm, limit) in all.chain([(Algorithm::SlidingLog, 100_000)]) {
        let store = MemoryStore::new(1_000_000, Arc::default());
        let params = BucketParams::new(algorithm, limit, SECOND);
        let mut check = Check::new(
            Identity::new(b"d", std::iter::empty()).bucket(&params, None),
            Tag::new(b"d", None),
            params,
        );
        let mut now = 0;
        criterion.bench_function(&format!("algorithm/{algorithm}/{limit}"), |bencher| {
            bencher.iter(|| {
                now += SECOND / limit / 2;
                check.holder = u128::from(now).to_le_bytes();
                store.apply(
                    &Transaction {
                        checks: &[black_box(check)],
                        refused: false,
                        max_wait: SECOND,
                        postings: &[],
                    },
                    now,
                )
            });
        });
    }
}

criterion_group!(parts, matching, algorithms);
criterion_main!(parts);
