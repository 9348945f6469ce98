//! Credits and overage, on both stores.

use futures_util::future::join_all;

use super::HOUR;
use super::fleet::Fleet;
use crate::ledger::{Period, UsageRequest};
use crate::limiter::tests::request;
use crate::limiter::{Outcome, Request};
use crate::overrides::{Assignment, Boost, Override};
use crate::rules::descriptor;
use crate::testing::redis::Redis;

/// `keys` are those of the limit `monthly`, which each user of an organisation also has.
fn rules(keys: &str) -> String {
    let limit = format!("{{name: monthly, unit: month, calendar: true, metered: true, {keys}}}");
    format!(
        "domain: d\nclient_key: org
descriptors:
  - {{key: closed, rate_limit: {{unit: day, requests_per_unit: 0}}}}
  - {{key: org, rate_limit: {limit}, descriptors: [{{key: user, rate_limit: {limit}}}]}}
plans: {{pro: {{monthly: {{requests_per_unit: 20, overage: 0}}}}}}"
    )
}

async fn on_both_stores(keys: &str, test: impl AsyncFn(&mut Fleet)) {
    let redis = Redis::start();
    for redis in [None, Some(&redis)] {
        eprintln!("on Redis: {}", redis.is_some());
        test(&mut Fleet::start(redis, rules(keys)).await).await;
    }
}

impl Fleet<'_> {
    async fn send(&self, request: Request) -> Outcome {
        self.limiter(self.size() - 1).check(&request).await.unwrap()
    }

    async fn takes(&self, hits: u32) -> bool {
        self.send(Request { hits, ..request("org=a") }).await.admitted
    }

    async fn balance(&self) -> i64 {
        let (granted, spent) = self.granted_and_spent("a", "monthly").await;
        granted - spent
    }

    /// What the allowance, credits and overage have covered in this month, and the plan.
    async fn bill(&mut self) -> ([u64; 3], String) {
        self.settle().await;
        let (domain, limit, descriptor) = ("d".into(), "monthly".into(), Some("org=a".into()));
        let request = UsageRequest { domain, limit, descriptor, period: Period::Current, at: None };
        let row = self.ledger(0).export(&request, None, 10).await.unwrap().rows.remove(0);
        ([row.used - row.credits - row.overage, row.credits, row.overage], row.plan.unwrap())
    }
}

#[tokio::test]
async fn a_cost_takes_the_allowance_then_credits_then_overage_and_a_refund_goes_back_in_reverse() {
    on_both_stores("requests_per_unit: 10, credits: true, overage: 4", async |fleet| {
        fleet.grant("a", "monthly", 5);
        assert!(!fleet.takes(20).await, "all three have 19");
        assert!(!fleet.send(Request { hits: 12, ..request("org=a closed=v") }).await.admitted);
        assert_eq!(fleet.balance().await, 5);
        assert!(fleet.takes(12).await);
        assert_eq!(fleet.balance().await, 3);
        assert!(fleet.takes(7).await && !fleet.takes(1).await);
        assert_eq!(fleet.bill().await, ([10, 5, 4], "default".into()));

        fleet.send(request("org=a").costing(6).refunded()).await;
        assert_eq!((fleet.bill().await.0, fleet.balance().await), ([10, 3, 0], 2));
        let look = fleet.send(Request { hits: 6, ..request("org=a") }.looking()).await;
        assert!(look.admitted && look.limits[0].remaining() == 6 && fleet.balance().await == 2);
    })
    .await;
}

#[tokio::test]
async fn requests_in_one_group_and_rows_in_one_request_share_a_wallet() {
    on_both_stores("requests_per_unit: 1, credits: true", async |fleet| {
        fleet.grant("a", "monthly", 10);
        assert!(!fleet.send(Request { hits: 7, ..request("org=a org=a,user=u") }).await.admitted);
        assert!(!fleet.send(Request { hits: 6, ..request("org=a org=a") }).await.admitted);
        let users = ["org=a,user=u", "org=a,user=v", "org=a,user=w"].into_iter().cycle().take(40);
        let outcomes = join_all(users.map(|text| fleet.send(request(text)))).await;
        assert_eq!((outcomes.iter().filter(|it| it.admitted).count(), fleet.balance().await), (13, 0));
    })
    .await;
}

#[tokio::test]
async fn credits_outlive_a_month_a_plan_a_boost_an_override_a_reset_and_new_shards() {
    on_both_stores("requests_per_unit: 10, credits: true, overage: 2", async |fleet| {
        fleet.grant("a", "monthly", 100);
        assert!(fleet.takes(15).await);

        // An upgrade gives the rest of the new allowance. What credits have paid for stays paid.
        fleet.set::<Assignment>("a", Some(r#"{"plan": "pro"}"#.into()));
        assert!(fleet.takes(11).await);
        assert_eq!(fleet.bill().await, ([20, 6, 0], "pro".into()));
        fleet.set::<Boost>("a", Some(r#"{"limits": {"monthly": 25}}"#.into()));
        assert!(fleet.takes(6).await);
        fleet.set::<Boost>("a", None);
        let own_limit = r#"{"rate_limit": {"unit": "month", "calendar": true, "requests_per_unit": 26}}"#;
        fleet.set::<Override>("org=a", Some(own_limit.into()));
        assert!(fleet.takes(2).await);
        fleet.set::<Override>("org=a", None);
        assert_eq!(fleet.bill().await.0, [26, 8, 0]);

        fleet.limiter(0).reset("d", &descriptor::parse("org=a").unwrap()).await.unwrap();
        assert!(fleet.takes(21).await);
        assert_eq!((fleet.bill().await.0, fleet.balance().await), ([46, 9, 0], 91));

        fleet.wait(31 * 24 * HOUR);
        fleet.restart(0).await;
        fleet.install(rules("requests_per_unit: 10, credits: true") + "\nshard_by: org");
        assert!(!fleet.takes(112).await && fleet.takes(111).await);
        assert_eq!((fleet.bill().await.0, fleet.balance().await), ([20, 91, 0], 0));
    })
    .await;
}

#[tokio::test]
async fn a_store_that_is_emptied_gives_no_credit_back() {
    on_both_stores("requests_per_unit: 0, credits: true", async |fleet| {
        fleet.grant("a", "monthly", 10);
        assert!(fleet.takes(7).await);
        fleet.hand_in().await;
        fleet.empty_store().await;
        assert!(!fleet.takes(4).await && fleet.takes(3).await);
        assert_eq!(fleet.balance().await, 0);
    })
    .await;
}

#[tokio::test]
async fn waiting_is_advised_only_where_the_next_month_has_room() {
    on_both_stores("requests_per_unit: 3, credits: true", async |fleet| {
        fleet.grant("a", "monthly", 2);
        let wait = async |hits| fleet.send(Request { hits, ..request("org=a") }).await.limits[0].retry_in();
        assert!(fleet.takes(4).await);
        assert!(wait(4).await.is_some_and(|wait| wait > HOUR) && wait(5).await.is_none());
    })
    .await;
}

#[tokio::test]
async fn a_report_that_is_larger_than_all_that_is_left_is_billed_whole() {
    for (keys, bill, balance) in [("", [10, 90, 0], -85), (", overage: 3", [10, 5, 85], 0)] {
        on_both_stores(&format!("requests_per_unit: 10, reserve: 12, credits: true{keys}"), async |fleet| {
            fleet.grant("a", "monthly", 5);
            for (cost, left) in [(0, 5), (100, balance)] {
                let ticket = fleet.send(request("org=a")).await.ticket.unwrap();
                assert_eq!(fleet.balance().await, 3);
                fleet.send(request(&format!("weir_ticket={ticket}")).costing(cost)).await;
                assert_eq!(fleet.balance().await, left);
            }
            assert_eq!(fleet.bill().await.0, bill);
            assert!(!fleet.takes(1).await);
        })
        .await;
    }
}

#[tokio::test]
async fn what_is_served_in_an_outage_is_paid_for_afterwards() {
    let redis = Redis::start();
    // One of two nodes has half of the 6 that are left. A full Redis still refuses what it knows to be too much.
    for (policy, served) in [("local", 3), ("allow", 9), ("deny", 0), ("error", 0)] {
        let keys = format!("requests_per_unit: 0, credits: true, on_store_failure: {policy}");
        let mut fleet = Fleet::start(Some(&redis), rules(&keys)).await;
        fleet.grant("a", "monthly", 10);
        assert!(fleet.takes(4).await);
        fleet.toggle_outage();
        let mut admitted = 0;
        for _ in 0..9 {
            admitted +=
                i64::from(fleet.limiter(1).check(&request("org=a")).await.is_ok_and(|it| it.admitted));
        }
        assert!(!fleet.takes(7).await);
        assert_eq!(admitted, served, "{policy}");
        let bill = fleet.bill().await.0;
        assert_eq!(
            (bill, fleet.balance().await),
            ([0, 4 + served.unsigned_abs(), 0], 6 - served),
            "{policy}"
        );
    }
}

#[tokio::test]
async fn a_refund_goes_back_to_what_has_just_paid() {
    on_both_stores("requests_per_unit: 10, credits: true, overage: 5", async |fleet| {
        let take_and_refund = async |fleet: &Fleet<'_>, cost: u32, refund: u64| {
            assert!(fleet.takes(cost).await);
            fleet.send(request("org=a").costing(refund).refunded()).await;
        };
        assert!(fleet.takes(15).await);
        fleet.grant("a", "monthly", 100);
        take_and_refund(fleet, 4, 3).await;
        assert_eq!((fleet.bill().await.0, fleet.balance().await), ([10, 1, 5], 99));
        fleet.limiter(0).reset("d", &descriptor::parse("org=a").unwrap()).await.unwrap();
        take_and_refund(fleet, 12, 12).await;
        assert_eq!((fleet.bill().await.0, fleet.balance().await), ([10, 1, 5], 99));
        take_and_refund(fleet, 1, 8).await;
        assert_eq!((fleet.bill().await.0, fleet.balance().await), ([9, 0, 0], 100));
    })
    .await;
}

#[tokio::test]
async fn no_override_makes_usage_free() {
    on_both_stores("requests_per_unit: 1, credits: true", async |fleet| {
        fleet.grant("a", "monthly", 5);
        fleet.set::<Override>("org=a", Some(r#"{"rate": 1000}"#.into()));
        assert!(!fleet.takes(7).await && fleet.takes(2).await);
        fleet.set::<Override>("org=a", Some(r#"{"rate_limit": {"unlimited": true}}"#.into()));
        assert!(fleet.takes(30).await);
        assert_eq!((fleet.bill().await.0, fleet.balance().await), ([1, 5, 26], 0));
    })
    .await;
}
