//! A look gives the verdict of a check, and changes nothing.

use super::request;
use super::reservations::{embedded, on_redis};
use crate::clock::Clock;
use crate::testing::redis::Redis;

const RULES: &str = "descriptors:
- key: k
  rate_limits:
  - {name: tokens, unit: year, requests_per_unit: 10, reserve: 4, metered: true, warn_at: 0.1, counts: tokens}
  - {name: calls, unit: year, requests_per_unit: 2, cost: 1, charge: always, penalty: {for: 1h}}
  - {algorithm: token_bucket, unit: year, requests_per_unit: 100, lease: 10}
  - {algorithm: concurrency, max_in_flight: 5, holder_key: id, hold_timeout: 1h}
- {key: budget, rate_limit: {unit: year, requests_per_unit: 10}}";

#[tokio::test]
async fn a_look_charges_reserves_and_writes_nothing() {
    let redis = Redis::start();
    for node in [embedded(RULES, &Clock::default()), on_redis(RULES, &redis.address()).await] {
        let looks = [request("k=v"), request("k=v").costing(0), request("k=v").costing(3).refunded()];
        for look in looks.map(|request| request.looking()) {
            assert_eq!(node.ask(&look).await, "OK 10 2 100 5");
            assert_eq!(node.check(&look).await.unwrap().ticket, None);
        }
        assert_eq!(node.ask(&request("budget=v").costing(0).looking()).await, "OK 10");
        assert_eq!(node.ask(&request("budget=v").costing(11).looking()).await, "OVER -");
        assert_eq!((node.engine.memory.weight(), redis.keys().len()), (0, 0));
        assert!(node.engine.metrics.rule_counters().iter().all(|rule| rule.counts() == [0; 6]));
    }
}

#[tokio::test]
async fn looks_at_a_spent_limit_earn_no_penalty_and_see_one_that_runs() {
    let redis = Redis::start();
    for node in [embedded(RULES, &Clock::default()), on_redis(RULES, &redis.address()).await] {
        let (check, look) = (request("k=v"), request("k=v").looking());
        let is_locked_out = async || node.check(&look).await.unwrap().limits[1].running_penalty().is_some();
        node.ask(&check).await;
        node.ask(&check).await;
        for _ in 0..4 {
            assert!(node.ask(&look).await.starts_with("OVER - -") && !is_locked_out().await);
        }
        assert_eq!(node.engine.events.take_emitted(9).len(), 0);
        node.ask(&check).await;
        assert!(is_locked_out().await);
    }
}

#[tokio::test]
async fn a_look_with_a_ticket_settles_nothing() {
    let node = embedded(RULES, &Clock::default());
    let ticket = node.check(&request("k=v")).await.unwrap().ticket.unwrap();
    let look = request(&format!("k=v,weir_ticket={ticket}")).costing(1).looking();
    assert_eq!([node.ask(&look).await, node.ask(&look).await], ["OK 6 1 99 4"; 2]);
}
