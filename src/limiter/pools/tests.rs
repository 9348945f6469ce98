//! Why a pool refuses, and what that does to other requests, on both stores.

use std::time::Duration;

use futures_util::future::join_all;

use crate::clock::Clock;
use crate::limiter::tests::{engine, request};
use crate::limiter::{CheckOutcome, Limiter, LimiterSettings, Outcome};
use crate::overrides::{Pin, Target};
use crate::store::tests::subject::{connect, connect_to};
use crate::telemetry::PoolCause::{self, Adapt, FairBy, Full, Priorities};
use crate::testing::cluster::Cluster;
use crate::testing::redis::Redis;

/// Nothing drains while a test runs: the window is too long, and no holder is released.
const WINDOW: &str = "algorithm: sliding_window, unit: year, unit_multiplier: 10, requests_per_unit: 100";
const IN_FLIGHT: &str = "algorithm: concurrency, max_in_flight: 100, holder_key: id, hold_timeout: 1h";
const CLASSES: &str = "priority_key: priority, priorities: [critical, normal, test]";

fn rules(limit: &str, keys: &str) -> String {
    format!(
        "descriptors:
- {{key: pool, rate_limit: {{name: pool, {limit}, {keys}}}}}
- {{key: tenant, rate_limit: {{algorithm: sliding_log, unit: year, requests_per_unit: 50}}}}"
    )
}

fn settings() -> LimiterSettings {
    LimiterSettings { store_timeout: Duration::from_secs(30), ..LimiterSettings::default() }
}

async fn on_redis(redis: &Redis, rules: &str, settings: LimiterSettings) -> Limiter {
    Limiter::on_redis(engine(rules, settings, &Clock::manual(0)), connect(&redis.address()).await, None)
}

async fn on_both_stores(keys: &str, test: impl AsyncFn(Limiter)) {
    let redis = Redis::start();
    for limit in [WINDOW, IN_FLIGHT] {
        test(Limiter::embedded(engine(&rules(limit, keys), settings(), &Clock::manual(0)))).await;
        test(on_redis(&redis, &rules(limit, keys), settings()).await).await;
    }
}

impl Limiter {
    /// Sends until a request is refused. Gives how many were admitted, and the refusal.
    async fn fill(&self, descriptors: &str) -> (u64, Outcome) {
        for admitted in 0..1000 {
            let outcome = self.check(&request(descriptors)).await.unwrap();
            if !outcome.admitted {
                return (admitted, outcome);
            }
        }
        panic!("{descriptors} is never refused");
    }

    async fn fill_for(&self, descriptors: &str) -> (u64, Option<PoolCause>) {
        let (admitted, refusal) = self.fill(descriptors).await;
        (admitted, refusal.refused_by().unwrap().1.pool_cause)
    }

    fn pin(&self, amount: u64) {
        self.engine
            .tables
            .set(&Target::parse("d", "pool=p").unwrap(), Some(&Pin { amount, expires_at: None }));
    }
}

#[tokio::test]
async fn each_class_stops_sooner_than_the_one_before_and_an_unknown_one_is_the_last() {
    on_both_stores(CLASSES, async |node| {
        assert_eq!(node.fill_for("pool=p,priority=test").await, (87, Some(Priorities)));
        assert_eq!(node.fill_for("pool=p,priority=Critical").await, (0, Some(Priorities)));
        assert_eq!(node.fill_for("pool=p").await, (0, Some(Priorities)));
        assert_eq!(node.fill_for("priority=normal,pool=p").await, (6, Some(Priorities)));
        assert_eq!(node.fill_for("pool=p,priority=critical").await, (7, Some(Full)));
        assert_eq!(node.fill_for("pool=p,priority=test").await, (0, Some(Full)));
        assert_eq!(node.engine.metrics.pools.refusals.each_ref().map(|it| it.get()), [0, 4, 0, 2]);
    })
    .await;
}

#[tokio::test]
async fn a_heavy_client_is_refused_for_its_share_and_requests_without_a_client_are_one_client() {
    on_both_stores("fair_by: client", async |node| {
        let (admitted, refusal) = node.fill("pool=p,client=ann").await;
        let [pool] = &refusal.limits[..] else { panic!("the client's part is no limit of its own") };
        assert_eq!((admitted, pool.pool_cause, pool.remaining()), (93, Some(FairBy), 0));
        assert!(pool.retry_in().is_some_and(|wait| wait > 0));
        assert_eq!(node.fill_for("pool=p").await, (5, Some(FairBy)));
        assert_eq!(node.fill_for("pool=p,client=bob").await, (1, Some(FairBy)));
        assert_eq!(node.fill_for("pool=p,client=cy").await, (1, Some(Full)));
        assert_eq!(node.fill_for("pool=other,client=ann").await.0, 93);
    })
    .await;
}

#[tokio::test]
async fn a_pinned_amount_is_divided_like_the_rule_s() {
    on_both_stores(&format!("{CLASSES}, adapt: {{target: 9, min: 5}}"), async |node| {
        node.pin(0);
        let (admitted, refusal) = node.fill("pool=p,priority=critical").await;
        assert_eq!((admitted, refusal.limits[0].retry_in().is_some()), (0, true));
        node.pin(40);
        assert_eq!(node.fill_for("pool=p,priority=test").await, (35, Some(Priorities)));
        assert_eq!(node.fill_for("pool=p,priority=critical").await, (5, Some(Adapt)));
        node.pin(100);
        assert_eq!(node.fill_for("pool=p,priority=critical").await, (60, Some(Full)));
    })
    .await;
}

#[tokio::test]
async fn a_refusal_by_the_pool_or_by_another_limit_consumes_nothing() {
    on_both_stores("fair_by: client", async |node| {
        assert_eq!(node.fill_for("tenant=a pool=p,client=ann").await, (50, None));
        assert_eq!(node.fill_for("pool=p,client=ann tenant=b").await, (43, Some(FairBy)));
        assert_eq!(node.fill_for("tenant=b").await, (7, None));
        node.reset("d", &request("tenant=a").descriptors[0].entries).await.unwrap();
        node.reset("d", &request("tenant=b").descriptors[0].entries).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_release_frees_the_client_s_part_with_the_pool() {
    let redis = Redis::start();
    let node = on_redis(&redis, &rules(IN_FLIGHT, "fair_by: client"), settings()).await;
    let held = request("pool=p,client=ann,id=1");
    assert!(node.check(&held).await.unwrap().admitted);
    assert_eq!(redis.keys().len(), 2);
    node.check(&held.refunded()).await.unwrap();
    assert_eq!(redis.keys().len(), 0);
}

#[tokio::test]
async fn a_report_settles_the_client_s_part_with_the_pool() {
    let rules = rules(WINDOW, "fair_by: client, reserve: 94");
    let node = Limiter::embedded(engine(&rules, settings(), &Clock::manual(0)));
    let ticket = node.check(&request("pool=p,client=ann")).await.unwrap().ticket.unwrap();
    let report = request(&format!("pool=p,client=ann,weir_ticket={ticket}")).costing(1);
    assert!(node.check(&report).await.unwrap().admitted);
    // This leaves one unit free, which allows a client two in use.
    assert!(node.check(&request("pool=p,client=ann").costing(98)).await.unwrap().admitted);
}

#[tokio::test]
async fn a_shadow_pool_counts_only_what_it_would_admit() {
    let rules = rules(WINDOW, "fair_by: client").replace("key: pool,", "key: pool, shadow_mode: true,");
    let node = Limiter::embedded(engine(&rules, settings(), &Clock::manual(0)));
    for _ in 0..200 {
        assert!(node.check(&request("pool=p,client=ann")).await.unwrap().admitted);
    }
    assert!(node.check(&request("pool=p,client=bob")).await.unwrap().limits[0].fits());
    assert_eq!(node.engine.metrics.pools.refusals[FairBy as usize].get(), 0);
}

#[tokio::test]
async fn a_remembered_refusal_is_only_for_its_own_client_and_class() {
    let redis = Redis::start();
    let settings = || LimiterSettings { refusal_cache_bytes: 1 << 20, ..settings() };
    let is_remembered = async |node: &Limiter, descriptor: &str, cause| {
        // A refusal is kept for a second, which a busy machine may miss.
        crate::testing::process::eventually("a refusal is remembered", async || {
            let outcome = node.check(&request(descriptor)).await.unwrap();
            assert_eq!((outcome.admitted, outcome.limits[0].pool_cause), (false, Some(cause)));
            matches!(outcome.limits[0].outcome, CheckOutcome::Remembered(_))
        })
        .await;
    };

    let fair = on_redis(&redis, &rules(WINDOW, "fair_by: client"), settings()).await;
    assert_eq!(fair.fill("pool=fair,client=ann").await.0, 93);
    is_remembered(&fair, "pool=fair,client=ann", FairBy).await;
    assert_eq!(fair.fill("pool=fair,client=bob").await.0, 5);

    let classes = on_redis(&redis, &rules(WINDOW, CLASSES), settings()).await;
    assert_eq!(classes.fill("pool=classes,priority=test").await.0, 87);
    is_remembered(&classes, "pool=classes,priority=test", Priorities).await;
    assert_eq!(classes.fill("pool=classes,priority=critical").await.0, 13);
}

#[tokio::test]
async fn without_the_store_a_node_divides_its_part_of_the_pool() {
    let mut redis = Redis::start();
    let rules = rules(WINDOW, &format!("on_store_failure: local, fair_by: client, {CLASSES}"));
    let node = on_redis(&redis, &rules, LimiterSettings { nodes: Some(2), ..settings() }).await;
    redis.kill();
    assert_eq!(node.fill_for("pool=p,client=ann").await, (43, Some(FairBy)));
    assert_eq!(node.fill_for("pool=p,client=bob").await, (1, Some(FairBy)));
    assert_eq!(node.fill_for("pool=p,client=cy").await, (1, Some(Priorities)));
    assert_eq!(node.fill_for("pool=p,client=di,priority=critical").await, (4, Some(FairBy)));
}

#[tokio::test]
async fn parallel_clients_on_two_nodes_and_a_cluster_never_exceed_the_pool() {
    let cluster = Cluster::start();
    let rules = format!("shard_by: tenant\n{}", rules(WINDOW, "fair_by: client"));
    let node = async || {
        let pool = connect_to("cluster", &cluster.url()).await;
        Limiter::on_redis(engine(&rules, settings(), &Clock::manual(0)), pool, None)
    };
    let nodes = [node().await, node().await];
    let send = async |number: usize| {
        let client = if number < 300 { number % 10 } else { number };
        let request = request(&format!("tenant={client} pool=p,client={client}"));
        nodes[number % 2].check(&request).await.unwrap().admitted
    };
    let admitted = join_all((0..310).map(send)).await.into_iter().filter(|is_admitted| *is_admitted).count();
    let used = async |descriptor: String| {
        nodes[0].inspect("d", &request(&descriptor).descriptors[0].entries).await[0]
            .status
            .clone()
            .unwrap()
            .used
    };
    let by_tenants: u64 =
        join_all((0..310).map(|client| used(format!("tenant={client}")))).await.iter().sum();
    assert!((95..=100).contains(&admitted), "{admitted}");
    assert_eq!([used("pool=p".to_owned()).await, by_tenants], [admitted as u64; 2]);
}
