//! Histories that the random ones seldom reach.

use super::HOUR;
use super::fleet::Fleet;
use crate::algorithm::{Micros, SECOND};
use crate::ledger::{Period, UsagePage, UsageRequest};
use crate::limiter::tests::request;
use crate::overrides::Assignment;
use crate::store::usage::Cause;
use crate::testing::redis::Redis;

const DAY: Micros = 24 * HOUR;

fn rules(window: &str) -> String {
    let limit = format!("{{name: tokens, {window}, requests_per_unit: 900, reserve: 40, metered: true}}");
    format!("domain: d\nclient_key: org\ndescriptors: [{{key: org, rate_limit: {limit}}}]")
}

impl Fleet<'_> {
    async fn reserve(&self) -> String {
        self.limiter(0).check(&request("org=a")).await.unwrap().ticket.unwrap()
    }

    async fn report(&self, ticket: &str, cost: u64) {
        self.limiter(0).check(&request(&format!("weir_ticket={ticket}")).costing(cost)).await.unwrap();
    }

    async fn period_of(&mut self, at: Micros) -> UsagePage {
        self.settle().await;
        let (domain, limit, at) = ("d".into(), "tokens".into(), Some(at / SECOND));
        let request = UsageRequest { domain, limit, descriptor: None, period: Period::Current, at };
        self.ledger(0).export(&request, None, 10).await.unwrap()
    }
}

#[tokio::test]
async fn a_late_report_finds_its_row_behind_a_time_with_no_row() {
    let redis = Redis::start();
    for redis in [None, Some(&redis)] {
        let mut fleet = Fleet::start(redis, rules("unit: month, calendar: true")).await;
        // The row runs from 17 January to 17 February, though the second ticket knows only the calendar's months.
        fleet.set::<Assignment>("a", Some(r#"{"billing_day": 17}"#.into()));
        fleet.reserve().await;
        fleet.set::<Assignment>("a", None);
        fleet.wait(14 * DAY);
        let (ticket, at) = (fleet.reserve().await, fleet.now());
        fleet.wait(30 * DAY);
        fleet.reserve().await;
        fleet.report(&ticket, 3).await;
        assert_eq!(Vec::from_iter(fleet.period_of(at).await.rows.iter().map(|row| row.used)), [43]);
    }
}

#[tokio::test]
async fn a_crash_is_a_gap_in_a_period_that_has_ended_for_as_long_as_its_reports_are_due() {
    let redis = Redis::start();
    for (redis, minutes) in [(None, 9), (None, 11), (Some(&redis), 9), (Some(&redis), 11)] {
        let mut fleet = Fleet::start(redis, rules("unit: hour")).await;
        fleet.wait(HOUR - fleet.now() % HOUR - SECOND);
        let (ticket, at) = (fleet.reserve().await, fleet.now());
        fleet.wait(minutes * 60 * SECOND);
        fleet.restart(0).await;
        fleet.report(&ticket, 700).await;
        fleet.kill(0).await;
        let page = fleet.period_of(at).await;
        let causes = Vec::from_iter(page.gaps.iter().map(|gap| gap.cause));
        // Redis has the report, but the other node cannot know that the dead one kept nothing back.
        assert_eq!(page.rows[0].used, if redis.is_some() { 700 } else { 40 });
        assert_eq!(causes, Vec::from_iter((minutes < 10).then_some(Cause::UncleanStop)));
    }
}

#[tokio::test]
async fn a_node_that_starts_on_an_emptied_redis_hides_no_loss_from_one_that_has_served_nothing() {
    let redis = Redis::start();
    let mut fleet = Fleet::start(Some(&redis), rules("unit: day")).await;
    let at = fleet.now();
    fleet.reserve().await;
    fleet.replace(0, true, |_| drop(redis.call(&["FLUSHALL"]))).await;
    let page = fleet.period_of(at).await;
    assert!(
        page.rows.is_empty() && page.gaps.iter().any(|gap| gap.cause == Cause::StoreLostData),
        "{page:?}"
    );
}

#[tokio::test]
async fn a_node_that_finds_a_loss_only_as_it_stops_still_says_how_far_back_that_goes() {
    let redis = Redis::start();
    let mut fleet = Fleet::start(Some(&redis), rules("unit: day")).await;
    fleet.reserve().await;
    let at = fleet.now();
    fleet.wait(60 * SECOND);
    fleet.replace(1, true, |_| drop(redis.call(&["FLUSHALL"]))).await;
    fleet.restart(0).await;
    let page = fleet.period_of(at).await;
    assert!(page.gaps.iter().any(|gap| gap.cause == Cause::StoreLostData && gap.from <= at), "{page:?}");
    assert!(page.since.is_some_and(|since| since <= at), "{page:?}");
}

#[tokio::test]
async fn a_total_loss_is_a_gap_from_the_periods_start_whatever_the_ledger_says_of_its_own() {
    let redis = Redis::start();
    let mut fleet = Fleet::start(Some(&redis), rules("unit: day")).await;
    fleet.reserve().await;
    let at = fleet.now();
    fleet.empty_store().await;
    let page = fleet.period_of(at).await;
    assert_eq!(Vec::from_iter(page.gaps.iter().map(|gap| gap.from)), [at - at % DAY]);
}

#[tokio::test]
async fn a_clean_stop_just_after_an_edit_of_the_shards_leaves_no_row_that_an_export_cannot_find() {
    let redis = Redis::start();
    let mut fleet = Fleet::start(Some(&redis), rules("unit: day")).await;
    fleet.install(rules("unit: day") + "\nshard_by: org");
    fleet.reserve().await;
    fleet.install(rules("unit: day"));
    let at = fleet.now();
    fleet.restart(0).await;
    fleet.restart(1).await;
    assert_eq!(Vec::from_iter(fleet.period_of(at).await.rows.iter().map(|row| row.used)), [40]);
}

#[tokio::test]
async fn if_redis_and_all_nodes_die_at_once_the_export_says_that_the_ledger_began_afterwards() {
    let redis = Redis::start();
    let mut fleet = Fleet::start(Some(&redis), rules("unit: day")).await;
    fleet.reserve().await;
    let at = fleet.now();
    fleet.empty_store().await;
    fleet.kill(0).await;
    fleet.kill(1).await;
    let page = fleet.period_of(at).await;
    assert!(page.rows.is_empty() && page.since.is_some_and(|since| since > at), "{page:?}");
}

#[tokio::test]
async fn a_row_from_several_shards_begins_before_all_of_its_usage() {
    let redis = Redis::start();
    let monthly = rules("unit: month, calendar: true");
    let mut fleet = Fleet::start(Some(&redis), monthly.clone()).await;
    fleet.reserve().await;
    fleet.set::<Assignment>("a", Some(r#"{"billing_day": 17}"#.into()));
    fleet.install(monthly.clone() + "\nshard_by: org");
    fleet.wait(DAY);
    let at = fleet.now();
    fleet.reserve().await;
    // In the first shard, the same row begins only when January ends.
    fleet.install(monthly);
    fleet.wait(10 * DAY);
    fleet.reserve().await;
    assert_eq!(Vec::from_iter(fleet.period_of(at).await.rows.iter().map(|row| row.used)), [40, 80]);
}
