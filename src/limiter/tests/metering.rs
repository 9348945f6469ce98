//! Metered usage and events, on a clock that the tests move.

use std::sync::Arc;
use std::time::Duration;

use super::{engine, open_ledger, request};
use crate::admin::kinds::parse_value;
use crate::algorithm::{Micros, SECOND};
use crate::clock::{Clock, rfc3339};
use crate::ledger::Period::{self, Current, Previous};
use crate::ledger::{Ledger, UsageRequest};
use crate::limiter::{DescriptorStatus, Limiter, LimiterSettings, SentLimit};
use crate::overrides::{Override, Target};
use crate::rules::{Period as Length, Unit, descriptor};
use crate::shared_state::{NodeId, SharedState};
use crate::store::tests::subject::connect_with;
use crate::testing::redis::Redis;

const DAY: Micros = 86_400 * SECOND;
const MONTHLY: &str = "descriptors:
- key: org
  rate_limit:
    {name: monthly, unit: month, calendar: true, time_zone: Europe/Berlin, requests_per_unit: 10, warn_at: 0.5,
     metered: true, charge: costs}";

fn instant(text: &str) -> Micros {
    text.parse::<jiff::Timestamp>().unwrap().as_microsecond().unsigned_abs()
}

async fn limiter(rules: &str, settings: LimiterSettings) -> (Limiter, Arc<Ledger>, Clock) {
    let clock = Clock::manual(instant("2028-02-10T00:00:00Z"));
    let limiter = Limiter::embedded(engine(rules, settings, &clock));
    let ledger = open_ledger(&limiter, &SharedState::in_memory(clock.clone()));
    ledger.hand_in().await.unwrap();
    (limiter, ledger, clock)
}

/// Each row as `descriptor used from to`, and then the cause of each gap.
async fn report(ledger: &Ledger, period: Period, at: Option<&str>) -> Vec<String> {
    let request = UsageRequest {
        domain: "d".into(),
        limit: "monthly".into(),
        descriptor: None,
        period,
        at: at.map(|at| instant(at) / SECOND),
    };
    let page = ledger.export(&request, None, 1000).await.unwrap();
    let time = |second| rfc3339(second * SECOND)[..13].to_owned();
    let rows = page
        .rows
        .iter()
        .map(|it| format!("{} {} {} {}", it.descriptor, it.used, time(it.window.from), time(it.window.to)));
    let mut rows = Vec::from_iter(rows);
    rows.sort();
    rows.extend(page.gaps.iter().map(|gap| format!("{:?}", gap.cause)));
    rows
}

fn set_override(limiter: &Limiter, text: &str, body: &str) {
    let parsed: Override = parse_value(body.as_bytes(), limiter.engine.rules().domain(b"d"), 0).unwrap();
    limiter.engine.tables.set(&Target::parse("d", text).unwrap(), Some(&parsed));
}

#[tokio::test]
async fn each_calendar_month_is_kept_for_the_retention_with_its_debt() {
    let (limiter, ledger, clock) = limiter(MONTHLY, LimiterSettings::default()).await;
    assert_eq!(limiter.ask(&request("org=a").costing(25)).await, "OVER -");
    clock.set(instant("2028-02-29T23:00:00Z"));
    assert_eq!(limiter.ask(&request("org=a")).await, "OK 9");
    let (february, march) =
        (["org=a 25 2028-01-31T23 2028-02-29T23"], ["org=a 1 2028-02-29T23 2028-03-31T22"]);
    assert_eq!(report(&ledger, Current, None).await, march);
    assert_eq!(report(&ledger, Previous, None).await, february);
    clock.set(instant("2028-03-31T22:00:00Z") - 1);
    assert_eq!(report(&ledger, Previous, None).await, february);
    clock.set(instant("2028-03-31T22:00:00Z"));
    assert_eq!(report(&ledger, Previous, None).await, march);
    assert_eq!(report(&ledger, Current, None).await, [""; 0]);

    for (age, expected) in [(90 * DAY - 1, &february[..]), (90 * DAY, &["PastRetention"])] {
        clock.set(instant("2028-02-29T23:00:00Z") + age);
        ledger.hand_in().await.and(ledger.sweep(false).await).unwrap();
        assert_eq!(report(&ledger, Current, Some("2028-02-01T00:00:00Z")).await, expected);
    }
}

#[tokio::test]
async fn a_node_with_a_lower_retention_sweeps_no_window_that_another_keeps() {
    let clock = Clock::manual(instant("2028-02-10T00:00:00Z"));
    let redis = Redis::start();
    let pool = connect_with([("REDIS_URL", &*redis.address()), ("WEIR_CLOCK", "node")]).await;
    let node = |usage_retention| {
        let engine =
            engine(MONTHLY, LimiterSettings { usage_retention, ..LimiterSettings::default() }, &clock);
        let limiter = Limiter::on_redis(engine, pool.clone(), None);
        let ledger =
            open_ledger(&limiter, &SharedState::in_redis(NodeId::default(), clock.clone(), pool.clone(), ""));
        (limiter, ledger)
    };
    let (keeper, ledger) = node(Duration::from_micros(90 * DAY));
    ledger.hand_in().await.unwrap();
    assert_eq!(keeper.ask(&request("org=a")).await, "OK 9");

    let (_, hasty) = node(Duration::from_secs(1));
    for day in ["2028-02-11T00:00:00Z", "2028-03-20T00:00:00Z"] {
        clock.set(instant(day));
        hasty.hand_in().await.and(hasty.sweep(false).await).unwrap();
    }
    assert_eq!(report(&hasty, Previous, None).await[0], "org=a 1 2028-01-31T23 2028-02-29T23");
}

#[tokio::test]
async fn it_goes_on_under_any_override_or_sent_limit_and_callers_see_only_theirs() {
    let (limiter, ledger, _) = limiter(MONTHLY, LimiterSettings::default()).await;
    let same_bucket = r#"{"rate_limit": {"name": "mine", "unit": "month", "calendar": true, "time_zone": "Europe/Berlin", "requests_per_unit": 99}}"#;
    set_override(&limiter, "org=raised", same_bucket);
    set_override(&limiter, "org=free", r#"{"rate_limit": {"unlimited": true}}"#);
    let mut sent = request("org=sent");
    sent.descriptors[0].limit =
        Some(SentLimit { requests_per_unit: 12, period: Length { unit: Unit::Hour, multiplier: 1 } });
    let mut shown = Vec::new();
    for request in [request("org=raised"), request("org=free"), sent] {
        for _ in 0..15 {
            limiter.check(&request).await.unwrap();
        }
        shown.push(match limiter.check(&request).await.unwrap().statuses(&request).next() {
            Some(DescriptorStatus::Limited(applied)) => Some(applied.limit.params.size),
            _ => None,
        });
    }
    assert_eq!(shown, [Some(99), None, Some(12)]);
    let rows = ["org=free 16", "org=raised 16", "org=sent 12"]
        .map(|row| format!("{row} 2028-01-31T23 2028-02-29T23"));
    assert_eq!(report(&ledger, Current, None).await, rows);
    assert_eq!(limiter.inspect("d", &descriptor::parse("org=free").unwrap()).await.len(), 0);
}

#[tokio::test]
async fn metering_that_begins_in_mid_window_bills_from_then_on_and_keeps_the_bucket() {
    let (unmetered, ledger, clock) =
        limiter(&MONTHLY.replace("metered: true", "metered: false"), LimiterSettings::default()).await;
    assert_eq!(unmetered.ask(&request("org=a").costing(3)).await, "OK 7");
    unmetered.engine.install(engine(MONTHLY, LimiterSettings::default(), &clock).rules());
    assert_eq!(unmetered.ask(&request("org=a")).await, "OK 6");
    assert!(report(&ledger, Current, None).await[0].starts_with("org=a 1 "));
}

#[tokio::test]
async fn a_full_table_keeps_its_records_and_says_that_it_lacks_others() {
    let (limiter, ledger, _) =
        limiter(MONTHLY, LimiterSettings { memory_buckets: 20, ..LimiterSettings::default() }).await;
    for number in 0..30 {
        limiter.ask(&request(&format!("org={number}"))).await;
    }
    let rows = report(&ledger, Current, None).await;
    assert!(rows[0].starts_with("org=0 1 ") && rows.last().unwrap() == "TableFull", "{rows:?}");
    assert_eq!(limiter.engine.metrics.usage.table_full.get() as usize, 30 - (rows.len() - 1));
}

/// The warnings and the spent limits that have been published.
async fn published(limiter: &Limiter) -> [u64; 2] {
    limiter.publish_events(None, &SharedState::in_memory(Clock::default())).unwrap().finish().await;
    let counters = &limiter.engine.metrics.events;
    [counters.warnings.get(), counters.spent.get()]
}

#[tokio::test]
async fn each_window_and_each_amount_has_its_own_events() {
    let (limiter, _, clock) = limiter(MONTHLY, LimiterSettings::default()).await;
    let install = |amount| {
        let rules = MONTHLY.replace("unit: 10", &format!("unit: {amount}"));
        limiter.engine.install(Arc::clone(&engine(&rules, LimiterSettings::default(), &clock).rules()));
    };
    let spend = async |cost| {
        limiter.ask(&request("org=a").costing(cost)).await;
        published(&limiter).await
    };
    assert_eq!(
        [spend(5).await, spend(1).await, spend(4).await, spend(0).await],
        [[0, 0], [1, 0], [1, 1], [1, 1]]
    );
    install(100);
    assert_eq!([spend(1).await, spend(50).await], [[1, 1], [2, 1]]);
    install(60);
    assert_eq!(spend(0).await, [3, 2], "a downgrade passes both thresholds without crossing them");
    install(10);
    assert_eq!(spend(0).await, [3, 2]);
    clock.set(clock.now() + 30 * DAY);
    assert_eq!(spend(10).await, [4, 3]);
}

#[tokio::test]
async fn a_bucket_that_hovers_has_one_event_until_it_has_been_quiet() {
    let rules = "descriptors:
- {key: org, rate_limit: {algorithm: token_bucket, unit: second, requests_per_unit: 1, burst: 10, warn_at: 0.8}}
- {key: shadow, shadow_mode: true, rate_limit: {unit: day, requests_per_unit: 1, warn_at: 0.1}}";
    let (limiter, _, clock) = limiter(rules, LimiterSettings::default()).await;
    limiter.ask(&request("shadow=a org=a").costing(9)).await;
    for _ in 0..600 {
        clock.set(clock.now() + SECOND);
        assert_eq!(limiter.ask(&request("org=a")).await, "OK 1");
        assert_eq!(published(&limiter).await, [1, 0]);
    }
    for (pause, warnings) in [(59, 1), (91, 2)] {
        clock.set(clock.now() + pause * SECOND);
        limiter.ask(&request("org=a").costing(9)).await;
        assert_eq!(published(&limiter).await, [warnings, 0]);
    }
}
