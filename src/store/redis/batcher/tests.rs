//! The batcher against a simulated Redis, on tokio's paused clock.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Batcher, BatcherSettings, CallFailure, GroupReply, ScriptCall, TransactionResult, Transport};
use crate::algorithm::{Algorithm, BucketParams, MAX_WINDOW, Micros};
use crate::clock::micros;
use crate::store::tests::subject::{START, check, transaction};
use crate::store::{
    BucketId, Check, Effect, MayHaveRun, MemoryStore, NotSent, Pressure, StoreError, Tag, TransactionFailure,
};
use crate::telemetry::Metrics;

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// What happens to one call besides its usual delays.
#[derive(Clone, Copy, Debug)]
enum Mishap {
    None,
    SlowThere(u64),
    SlowBack(u64),
    /// The server stops for this long before the call, which delays all after it too.
    Stall(u64),
    Down,
    CutBeforeRunning,
    CutAfterRunning,
}

#[derive(Default)]
struct Server {
    one_way: Duration,
    /// The server's time for each call, and for each check.
    per_call: Duration,
    per_check: Duration,
    /// Used in turn, and then none.
    mishaps: Vec<Mishap>,
    clock_shift: i64,
    busy_until: Option<Instant>,
    /// When each bucket was charged.
    charges: HashMap<BucketId, Vec<Instant>>,
    /// The buckets of the calls whose reply was cut off.
    cut_off: Vec<BucketId>,
    group_sizes: Vec<usize>,
}

struct Simulated {
    server: Arc<Mutex<Server>>,
    buckets: MemoryStore,
    epoch: Instant,
}

impl Transport for Simulated {
    fn primary_of(&self, _: Option<Tag>) -> usize {
        0
    }

    fn is_proxy(&self) -> bool {
        false
    }

    async fn run(&self, call: ScriptCall<'_>) -> Result<GroupReply, CallFailure> {
        let lost = || CallFailure::from(MayHaveRun::ConnectionLost("cut".into()));
        let (mishap, one_way) = {
            let mut server = self.server.lock();
            server.group_sizes.push(call.group.len());
            (server.mishaps.pop().unwrap_or(Mishap::None), server.one_way)
        };
        let [there, stall, back] = match mishap {
            Mishap::Down => return Err(NotSent::Unavailable("down".into()).into()),
            Mishap::CutBeforeRunning => return Err(lost()),
            Mishap::SlowThere(delay) => [delay, 0, 0],
            Mishap::Stall(delay) => [0, delay, 0],
            Mishap::SlowBack(delay) => [0, 0, delay],
            Mishap::None | Mishap::CutAfterRunning => [0; 3],
        };
        sleep(one_way + ms(there)).await;

        let mut results = Vec::new();
        let (server_time, done): (Micros, _) = {
            let mut server = self.server.lock();
            let start = server.busy_until.unwrap_or(self.epoch).max(Instant::now()) + ms(stall);
            let server_time = (START + micros(start - self.epoch)).saturating_add_signed(server.clock_shift);
            let mut done = start + server.per_call;
            for (transaction, deadline) in call.group.iter().zip(call.deadlines) {
                if server_time > *deadline {
                    results.push(TransactionResult::Late);
                    continue;
                }
                done += server.per_check * transaction.checks.len() as u32;
                let statuses = self.buckets.apply(transaction, START);
                for (check, _) in
                    transaction.checks.iter().zip(&statuses).filter(|(_, status)| status.taken > 0)
                {
                    server.charges.entry(check.bucket).or_default().push(start);
                    server.cut_off.extend(matches!(mishap, Mishap::CutAfterRunning).then_some(check.bucket));
                }
                results.push(TransactionResult::Applied(statuses));
            }
            server.busy_until = Some(done);
            (server_time, done)
        };
        sleep_until(done + one_way + ms(back)).await;
        match mishap {
            Mishap::CutAfterRunning => Err(lost()),
            _ => Ok(GroupReply { server_time: Some(server_time), results }),
        }
    }
}

struct Rig {
    batcher: Batcher<Simulated>,
    server: Arc<Mutex<Server>>,
    pressure: Arc<Pressure>,
    metrics: Arc<Metrics>,
}

/// What one caller saw.
struct Seen {
    check: Check,
    deadline: Instant,
    took: Duration,
    failure: Option<TransactionFailure>,
}

impl Rig {
    /// The batcher has had one reply, so that it knows the server's clock.
    async fn new(server: Server) -> Self {
        Self::with(server, Duration::ZERO).await
    }

    async fn with(server: Server, batch_wait: Duration) -> Self {
        Self::on(Arc::new(Mutex::new(server)), Instant::now(), batch_wait).await
    }

    async fn on(server: Arc<Mutex<Server>>, epoch: Instant, batch_wait: Duration) -> Self {
        let (pressure, metrics) = (Arc::<Pressure>::default(), Arc::<Metrics>::default());
        let buckets = MemoryStore::new(1_000_000, Arc::default());
        let transport = Simulated { server: Arc::clone(&server), buckets, epoch };
        let settings = BatcherSettings { max_waiting: 30_000, batch_wait };
        let batcher = Batcher::new(transport, settings, Arc::clone(&pressure), Arc::clone(&metrics));
        let rig = Self { batcher, server, pressure, metrics };
        assert!(rig.ask(&[own_bucket("first")], ms(60_000)).await.failure.is_none());
        rig.server.lock().group_sizes.clear();
        rig
    }

    async fn ask(&self, checks: &[Check], timeout: Duration) -> Seen {
        let start = Instant::now();
        let failure = self.batcher.submit(None, &transaction(checks), start + timeout).await.err();
        Seen { check: checks[0], deadline: start + timeout, took: start.elapsed(), failure }
    }

    /// Offers this many requests each millisecond, each on a bucket of its own.
    async fn load(
        self: &Arc<Self>,
        per_millisecond: usize,
        length: Duration,
        timeout: Duration,
        effect: Effect,
    ) -> Vec<Seen> {
        let mut callers = Vec::new();
        for _ in 0..length.as_millis() {
            for _ in 0..per_millisecond {
                let (rig, check) =
                    (Arc::clone(self), own_bucket(&fastrand::u64(..).to_string()).with(effect));
                callers.push(tokio::spawn(async move { rig.ask(&[check], timeout).await }));
            }
            sleep_until(Instant::now() + ms(1)).await;
        }
        join_all(callers).await.into_iter().map(Result::unwrap).collect()
    }

    fn charges(&self, check: &Check) -> Vec<Instant> {
        self.server.lock().charges.get(&check.bucket).cloned().unwrap_or_default()
    }
}

fn own_bucket(name: &str) -> Check {
    check(name, BucketParams::new(Algorithm::FixedWindow, 9, MAX_WINDOW))
}

fn served(all: &[Seen]) -> usize {
    all.iter().filter(|seen| seen.failure.is_none()).count()
}

/// It can do one request a millisecond, if they come in groups.
fn slow_server() -> Server {
    Server { per_call: ms(2), per_check: Duration::from_micros(950), ..Server::default() }
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_server_stays_busy_with_requests_that_are_served() {
    for (times_capacity, effect) in [(2, Effect::IfAdmitted), (4, Effect::IfAdmitted), (4, Effect::Always)] {
        let rig = Arc::new(Rig::new(slow_server()).await);
        let all = rig.load(times_capacity, ms(5000), ms(150), effect).await;
        let settled = &all[all.len() / 5..];
        // Under `always`, a share of the server goes to the costs of the requests that were shed.
        let least = if effect == Effect::Always { 2600 } else { 3400 };
        assert!(served(settled) >= least, "{} of 4000 at {times_capacity} times", served(settled));
        assert!(all.iter().all(|seen| seen.took <= ms(151)));
        let late =
            settled.iter().filter(|seen| seen.failure.as_ref().is_some_and(|it| it.late_reply.is_some()));
        let late = late.count();
        assert!(late <= 40, "{late} were sent in vain at {times_capacity} times");
        assert!(rig.pressure.level() == 1.0 && rig.metrics.store_shed.get() > 0);
        sleep(ms(8000)).await;
        assert_eq!(rig.pressure.level(), 0.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_does_not_wait_for_anothers_round_trip_to_an_idle_server() {
    let rig = Arc::new(Rig::new(Server { one_way: ms(50), ..Server::default() }).await);
    let all = rig.load(5, ms(2000), ms(150), Effect::IfAdmitted).await;
    assert_eq!(served(&all), all.len());
    assert!(all.iter().all(|seen| seen.took <= ms(115)));
    assert_eq!(rig.pressure.level(), 0.0);
}

#[tokio::test(start_paused = true)]
async fn groups_form_when_the_server_is_the_bottleneck() {
    // Groups of one would manage a third of the load. The queue that they leave must not pass for distance.
    let rig = Arc::new(Rig::new(Server { per_call: ms(3), ..Server::default() }).await);
    let all = rig.load(1, ms(30_000), ms(150), Effect::IfAdmitted).await;
    assert_eq!(served(&all), all.len());
    assert!(rig.server.lock().group_sizes.len() <= 10_050);
    assert!(all[29_000..].iter().all(|seen| seen.took <= ms(20)));
}

#[tokio::test(start_paused = true)]
async fn a_batch_wait_delays_only_requests_that_follow_another_closely() {
    let rig = Arc::new(Rig::with(Server::default(), ms(10)).await);
    sleep(ms(10)).await;
    assert_eq!(rig.ask(&[own_bucket("alone")], ms(150)).await.took, Duration::ZERO);
    let all = rig.load(1, ms(1000), ms(150), Effect::IfAdmitted).await;
    assert!(served(&all) == all.len() && all.iter().all(|seen| seen.took <= ms(10)));
    assert!(rig.server.lock().group_sizes.len() <= 102);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_answered_in_time_is_not_sent_until_the_server_is_near_again() {
    let rig = Arc::new(Rig::new(Server { one_way: ms(100), ..Server::default() }).await);
    let all = rig.load(1, ms(1000), ms(150), Effect::IfAdmitted).await;
    let shed_at_once = all.iter().filter(|seen| seen.took.is_zero()).count();
    assert_eq!((served(&all), rig.server.lock().charges.len()), (0, 1));
    assert!(shed_at_once >= 990, "only one call at a time tries the distance: {shed_at_once}");

    rig.server.lock().one_way = ms(1);
    let all = rig.load(1, ms(1000), ms(150), Effect::IfAdmitted).await;
    assert_eq!(served(&all[250..]), 750);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_moves_away_under_load_is_served_at_its_new_distance() {
    // The nearer one leaves a delay at which the window neither grows nor shrinks.
    for one_way in [32, 50] {
        let rig = Arc::new(Rig::new(Server { one_way: ms(1), ..Server::default() }).await);
        rig.load(10, ms(300), ms(150), Effect::IfAdmitted).await;
        rig.server.lock().mishaps = vec![Mishap::SlowBack(120); 12];
        rig.server.lock().one_way = ms(one_way);
        let all = rig.load(10, ms(4500), ms(150), Effect::IfAdmitted).await;
        assert_eq!(served(&all[35_000..]), 10_000, "{one_way} ms away");
    }
}

#[tokio::test(start_paused = true)]
async fn lanes_that_share_an_overloaded_server_do_not_take_its_queue_for_distance() {
    // The smallest windows of ten lanes fill more than half of the deadline.
    let server = Arc::new(Mutex::new(Server { per_check: Duration::from_micros(250), ..Server::default() }));
    let epoch = Instant::now();
    let rigs = join_all((0..10).map(|_| Rig::on(Arc::clone(&server), epoch, Duration::ZERO))).await;
    let rigs = Vec::from_iter(rigs.into_iter().map(Arc::new));
    let lanes = join_all(rigs.iter().map(|rig| rig.load(1, ms(8000), ms(150), Effect::IfAdmitted))).await;
    let served_at_the_end = Vec::from_iter(lanes.iter().map(|all| served(&all[6000..])));
    assert!(served_at_the_end.iter().sum::<usize>() >= 6400, "{served_at_the_end:?} of 8000");
    assert!(served_at_the_end.iter().all(|served| *served >= 200), "no lane is starved");
}

#[tokio::test(start_paused = true)]
async fn callers_with_odd_timeouts_do_not_throttle_the_others() {
    let rig = Arc::new(Rig::new(Server { one_way: ms(20), per_call: ms(1), ..Server::default() }).await);
    let hurried = async {
        for number in 0..40 {
            rig.ask(&[own_bucket(&format!("hurried {number}"))], ms(46)).await;
            sleep(ms(7)).await;
        }
    };
    let (all, ()) = tokio::join!(rig.load(10, ms(2000), ms(150), Effect::IfAdmitted), hurried);
    assert_eq!(served(&all), all.len());
}

#[tokio::test(start_paused = true)]
async fn a_jump_of_the_servers_clock_fails_nobody_and_deadlines_follow_it() {
    let rig = Rig::new(Server { one_way: ms(5), ..Server::default() }).await;
    for shift in [3_600_000_000, -3_600_000_000] {
        rig.server.lock().clock_shift = shift;
        let seen = rig.ask(&[own_bucket(&format!("after {shift}"))], ms(150)).await;
        assert!(seen.failure.is_none() && rig.charges(&seen.check).len() == 1);

        rig.server.lock().mishaps.push(Mishap::Stall(200));
        let seen = rig.ask(&[own_bucket(&format!("stalled {shift}"))], ms(150)).await;
        sleep(ms(200)).await;
        assert!(seen.failure.is_some() && rig.charges(&seen.check).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_give_back_outlasts_a_breaker_that_is_open_for_seconds() {
    let rig = Rig::new(Server::default()).await;
    let check = own_bucket("late");
    let charge = async || {
        let answer = rig.batcher.submit(None, &transaction(&[check]), Instant::now() + ms(100)).await;
        answer.ok().unwrap()[0]
    };
    let first = charge().await;
    // Refunds are tried ten times a second, so this is an outage of five seconds.
    rig.server.lock().mishaps = vec![Mishap::Down; 50];
    assert!(rig.ask(&[first.give_back(&check, first.taken)], ms(100)).await.failure.is_some());
    sleep(ms(10_000)).await;
    assert_eq!(rig.metrics.store_dropped_effects.get(), 0);
    assert_eq!(charge().await.used, first.used);
}

fn mishap() -> impl Strategy<Value = Mishap> {
    prop_oneof![
        6 => Just(Mishap::None),
        2 => (1..200u64).prop_map(Mishap::SlowThere),
        2 => (1..200u64).prop_map(Mishap::SlowBack),
        1 => (1..3000u64).prop_map(Mishap::Stall),
        2 => select(vec![Mishap::Down, Mishap::CutBeforeRunning, Mishap::CutAfterRunning]),
    ]
}

proptest! {
    #![proptest_config(crate::testing::seed::proptest_config(300))]

    /// Each request has one check that depends on the verdict, and may have a cost that does not.
    #[test]
    fn a_transaction_runs_at_most_once_and_never_late(
        one_way in 0..60u64,
        per_check in 0..4u64,
        mishaps in vec(mishap(), 0..40),
        requests in vec((0..2500u64, select(vec![15, 150, 150, 2000]), any::<bool>()), 1..150),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let rig = Rig::new(Server { one_way: ms(one_way), per_check: ms(per_check), ..Server::default() }).await;
            rig.server.lock().mishaps = mishaps;
            let cost = |number| own_bucket(&format!("cost {number}")).with(Effect::Debt);
            let all = join_all(requests.iter().enumerate().map(async |(number, &(start, timeout, has_cost))| {
                sleep(ms(start)).await;
                let checks = [own_bucket(&number.to_string()), cost(number)];
                let seen = rig.ask(&checks[..=usize::from(has_cost)], ms(timeout)).await;
                assert!(seen.took <= ms(timeout), "answered after {:?}", seen.took);
                seen
            }))
            .await;
            sleep(ms(200_000)).await;

            for (number, seen) in all.into_iter().enumerate() {
                let charges = rig.charges(&seen.check);
                assert!(charges.len() <= 1 && rig.charges(&cost(number)).len() <= 1, "charged twice");
                assert!(charges.iter().all(|time| *time <= seen.deadline), "charged late");
                let is_known_to_be_charged = match seen.failure {
                    None => true,
                    Some(TransactionFailure { error: StoreError::NotSent(_), .. }) => false,
                    Some(_) if rig.server.lock().cut_off.contains(&seen.check.bucket) => continue,
                    Some(TransactionFailure { late_reply: Some(reply), .. }) => reply.await.is_ok(),
                    Some(TransactionFailure { late_reply: None, .. }) => false,
                };
                assert_eq!(is_known_to_be_charged, !charges.is_empty());
            }
        });
    }
}
