//! A store under test, and shorthand for its checks.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::time::Instant;

use crate::algorithm::{Algorithm, BucketParams, Micros, PenaltyParams, SECOND};
use crate::clock::Clock;
use crate::settings::{self, Reader};
use crate::store::redis::batcher::{ScriptCall, TransactionResult, Transport};
use crate::store::redis::{Batcher, BatcherSettings, Deployment, Keys, Pool, Script, ScriptRunner, source};
use crate::store::{
    BucketStatus, Check, Effect, Guard, Identity, MemoryStore, Role, Store, StoreError, Tag, Transaction,
};
use crate::telemetry::Metrics;
use crate::testing::redis::{Connection, Redis};
use crate::testing::redis_proxy::RedisProxy;

pub const MS: Micros = 1000;
pub const DAY: Micros = 86_400 * SECOND;
/// In the year 2079, and the edge of every window that divides 30 or 365 days.
pub const START: Micros = 18 * 6 * 365 * DAY;

pub struct Subject {
    store: Store,
    clock: Clock,
    clocks_in_redis: Vec<Connection>,
    pub metrics: Arc<Metrics>,
    pub runtime: Runtime,
    /// The servers that hold the buckets.
    pub servers: Vec<Redis>,
    _proxy: Option<RedisProxy>,
}

impl Subject {
    pub fn embedded() -> Self {
        let (clock, metrics) = (Clock::manual(START), Arc::<Metrics>::default());
        let store = Store::Memory(Arc::new(MemoryStore::new(1_000_000, Arc::clone(&metrics))), clock.clone());
        Self {
            store,
            clock,
            clocks_in_redis: Vec::new(),
            metrics,
            runtime: runtime(),
            servers: Vec::new(),
            _proxy: None,
        }
    }

    pub fn redis() -> Self {
        let server = Redis::start();
        Self::at(&server.address(), vec![server])
    }

    /// Envoy's `redis_proxy` over two shards.
    pub fn proxy() -> Self {
        let mut proxy = RedisProxy::start();
        let subject = Self::at(&proxy.address(), std::mem::take(&mut proxy.shards));
        Self { _proxy: Some(proxy), ..subject }
    }

    /// `address` leads to `servers`.
    pub fn at(address: &str, servers: Vec<Redis>) -> Self {
        Self::with_jitter(address, servers, Duration::ZERO)
    }

    pub fn with_jitter(address: &str, servers: Vec<Redis>, jitter: Duration) -> Self {
        let (runtime, metrics) = (runtime(), Arc::<Metrics>::default());
        let in_order = "local min, max = math.min, math.max\n";
        let source = source::DECIDE.replace(in_order, &format!("call('INCR', 'test:in_order')\n{in_order}"));
        assert_ne!(source, *source::DECIDE);
        let script = Script::new([include_str!("fake_clock.lua"), &source].concat());
        let runner = ScriptRunner::new(
            runtime.block_on(connect(address)),
            Keys::new(""),
            jitter,
            Arc::clone(&metrics),
        );
        let store = Store::Redis { main: batcher(runner.with_script(script), 100_000), per_second: None };
        let clocks_in_redis = servers.iter().map(Redis::connect).collect();
        let mut subject = Self {
            store,
            clock: Clock::manual(START),
            clocks_in_redis,
            metrics,
            runtime,
            servers,
            _proxy: None,
        };
        subject.set_time(0);
        subject
    }

    /// Counted from `START`.
    pub fn set_time(&mut self, time: Micros) {
        self.clock.set(START + time);
        for connection in &mut self.clocks_in_redis {
            connection.call(&["SET", "test:clock", &(START + time).to_string()]).unwrap();
        }
    }

    /// On Redis the transactions travel together.
    pub fn try_group(&self, group: &[Transaction]) -> Vec<Result<Vec<BucketStatus>, StoreError>> {
        self.runtime.block_on(futures_util::future::join_all(group.iter().map(async |transaction| {
            // The deadline is beyond any time to which a test moves Redis's clock.
            let deadline = Instant::now() + Duration::from_micros(START);
            let answer =
                self.store.apply(self.store.route(&transaction.checks[0]), transaction, deadline).await;
            answer.map_err(|failure| failure.error)
        })))
    }

    /// Runs one call with these deadlines, and says of each transaction whether it had room. `None` is late.
    pub fn fits_by(&self, group: &[Transaction], deadlines: &[Micros]) -> Vec<Option<bool>> {
        let Store::Redis { main, .. } = &self.store else { panic!("only the script has deadlines") };
        let call = ScriptCall { group, deadlines, retry_until: Instant::now() + Duration::from_secs(60) };
        let reply =
            self.runtime.block_on(main.transport().run(call)).map_err(|failure| failure.error).unwrap();
        let fits = |result| match result {
            TransactionResult::Applied(statuses) => Some(statuses.iter().all(|status| status.fits)),
            _ => None,
        };
        reply.results.into_iter().map(fits).collect()
    }

    /// How many calls have decided any request in order.
    pub fn runs_in_order(&self) -> u64 {
        self.servers[0].call(&["INCRBY", "test:in_order", "0"]).integer() as u64
    }

    pub fn group(&self, group: &[Transaction]) -> Vec<Vec<BucketStatus>> {
        self.try_group(group).into_iter().map(Result::unwrap).collect()
    }

    pub fn apply(&self, checks: &[Check]) -> Vec<BucketStatus> {
        self.group(&[transaction(checks)]).remove(0)
    }

    pub fn one(&self, check: Check) -> BucketStatus {
        self.apply(&[check])[0]
    }

    /// For each check, whether it had room and what is left.
    pub fn outcome(&self, checks: &[Check]) -> Vec<(bool, u64)> {
        self.apply(checks).iter().map(|status| (status.fits, status.remaining())).collect()
    }

    pub fn used(&self, check: Check) -> u64 {
        self.one(Check { cost: 0, effect: Effect::IfAdmitted, holder: [0xff; 16], ..check }).used
    }

    pub fn bucket_keys(&self) -> Vec<Vec<u8>> {
        self.servers.iter().flat_map(Redis::keys).filter(|key| !key.starts_with(b"test:")).collect()
    }
}

pub fn batcher(runner: ScriptRunner, max_waiting: usize) -> Arc<Batcher<ScriptRunner>> {
    let settings = BatcherSettings { max_waiting, batch_wait: Duration::ZERO };
    Arc::new(Batcher::new(runner, settings, Arc::default(), Arc::default()))
}

pub fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

pub async fn connect(address: &str) -> Arc<Pool> {
    connect_to("single", address).await
}

pub async fn connect_to(redis_type: &str, url: &str) -> Arc<Pool> {
    connect_with([("REDIS_TYPE", redis_type), ("REDIS_URL", url)]).await
}

pub async fn connect_with<const COUNT: usize>(variables: [(&str, &str); COUNT]) -> Arc<Pool> {
    let mut reader = Reader::new(variables.into_iter().chain([("REDIS_SOCKET_TYPE", "tcp")]));
    let settings = settings::redis::read(&mut reader, false).unwrap();
    Pool::connect(&Deployment::new(settings.main, Arc::default())).await.unwrap()
}

pub fn transaction(checks: &[Check]) -> Transaction<'_> {
    Transaction { checks, refused: false, max_wait: 1 << 52, postings: &[] }
}

pub fn check(name: &str, params: BucketParams) -> Check {
    let bucket = Identity::new(b"d", [(&b"k"[..], name.as_bytes())].into_iter()).bucket(&params, None);
    Check::new(bucket, Tag::new(b"d", None), params)
}

pub fn per_second(name: &str, algorithm: Algorithm, limit: u64) -> Check {
    check(name, BucketParams::new(algorithm, limit, SECOND))
}

impl Check {
    pub fn costing(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    pub fn with(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }

    pub fn acting_as(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub fn guarded_by(self, params: PenaltyParams) -> Self {
        Self { guard: Some(Guard::new(self.bucket, params, false)), ..self }
    }

    pub fn held_by(self, holder: u8) -> Self {
        Self { holder: [holder; 16], ..self }
    }
}
