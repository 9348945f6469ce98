//! Nodes whose polls the tests run by hand, so that each can be made to miss something.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::*;
use crate::algorithm::SECOND;
use crate::overrides::{
    Assignment, Block, Boost, Collections, Override, OverrideSettings, Pin, SpecCache, Tables,
};
use crate::rules::{SideEntries, descriptor};
use crate::shared_state::{Collection, Keeping, Kind, Mutation, Target, WriteError};

const HASH: &str = "p:w1{overrides}";
const MAX: usize = 2000;

struct Node {
    overrides: Arc<Collection<Override>>,
    tables: Arc<Tables>,
    all: Collections,
    clock: Clock,
}

fn client(name: &str) -> Target {
    Target::client("d", name).unwrap()
}

fn plan(name: &str) -> Assignment {
    Assignment::new(Some(name), None).unwrap()
}

fn target(client: &str) -> Target {
    Target::new("d", &descriptor::parse(&format!("client={client}")).unwrap()).unwrap()
}

fn permanent(spec: Value) -> Override {
    let valid = SpecCache::default().validate(serde_json::from_value(spec).unwrap(), None).unwrap();
    Override::lasting(valid)
}

fn many(clients: std::ops::Range<usize>, rate: Option<u64>) -> Vec<Mutation<Override>> {
    let value = rate.map(|rate| permanent(json!({ "rate": rate })));
    clients.map(|number| Mutation::new(target(&number.to_string()), value.clone())).collect()
}

impl<K: Kind> Collection<K> {
    /// The number of mutations that changed something.
    async fn apply_all(&self, mutations: Vec<Mutation<K>>) -> Result<usize, WriteError> {
        let mut changed = 0;
        self.apply(mutations, |_| changed += 1).await.map(|()| changed)
    }
}

impl Node {
    fn open(state: &SharedState, clock: Clock) -> Self {
        let settings = OverrideSettings { keeping: Keeping::Off, max_overrides: MAX, max_clients: MAX };
        let tables = Arc::default();
        let all = Collections::open(&settings, state, &tables).unwrap();
        Self { overrides: Arc::clone(&all.overrides), tables, all, clock }
    }

    fn embedded(state_file: Option<PathBuf>) -> Self {
        let clock = Clock::manual(SECOND);
        Self::open(
            &SharedState::embedded(
                NodeId::default(),
                clock.clone(),
                state_file.map_or(Keeping::Off, Keeping::Named),
            ),
            clock,
        )
    }

    async fn before_its_first_poll(redis: &Redis, source: ClockSource) -> Self {
        let clock = Clock::manual(SECOND);
        Self::open(&state_on(redis, source, &clock).await, clock)
    }

    /// A node that goes by its own clock, which the test moves.
    async fn on(redis: &Redis) -> Self {
        let node = Self::before_its_first_poll(redis, ClockSource::Node).await;
        node.poll().await;
        node
    }

    async fn poll(&self) {
        self.overrides.poll().await;
        assert_eq!(self.overrides.summary().problem, None);
    }

    async fn set(&self, client: &str, rate: Option<u64>) -> usize {
        let value = rate.map(|rate| permanent(json!({ "rate": rate })));
        self.overrides.apply_all(vec![Mutation::new(target(client), value)]).await.unwrap()
    }

    /// The rate of the client's listed override, which must also be what requests find.
    fn rate(&self, client: &str) -> Option<u64> {
        let listed = self.overrides.get(&target(client));
        let found = self.tables.overrides.find("d", &target(client).entries(), SideEntries::default());
        assert_eq!(
            listed.as_ref().map(|value| Arc::as_ptr(&value.limits())),
            found.map(|found| Arc::as_ptr(&found.with))
        );
        listed?.valid.spec().rate.as_ref()?.as_u64()
    }

    /// Gives the client `a` a value of each kind.
    async fn set_each_kind(&self) {
        self.set("a", Some(1)).await;
        let boost = Boost::new(&json!({ "steady": 9 })).unwrap();
        self.all.assignments.apply_all(vec![Mutation::set(client("a"), plan("pro"))]).await.unwrap();
        self.all.boosts.apply_all(vec![Mutation::set(client("a"), boost)]).await.unwrap();
        self.all.blocks.apply_all(vec![Mutation::set(target("a"), Block::default())]).await.unwrap();
        let pin = Pin { amount: 5, expires_at: None };
        self.all.pins.apply_all(vec![Mutation::set(target("a"), pin)]).await.unwrap();
    }

    /// Whether requests of the client `a` find an override, an assignment, a boost, a block and a pin.
    fn has_each_kind(&self) -> [bool; 5] {
        [
            self.rate("a").is_some(),
            self.tables.assignments.get("d", b"a").is_some(),
            self.tables.boosts.get("d", b"a").is_some(),
            self.tables.standings.of("d", &target("a").entries()).is_some(),
            self.tables.pins.get("d", b"client=a").is_some(),
        ]
    }
}

#[tokio::test]
async fn the_later_change_wins_even_from_a_node_with_a_slow_clock() {
    let redis = Redis::start();
    let (fast, slow) = (Node::on(&redis).await, Node::on(&redis).await);
    fast.clock.set(1000 * SECOND);
    assert_eq!(
        [fast.set("a", Some(1)).await, slow.set("a", Some(1)).await, slow.set("a", Some(2)).await],
        [1, 0, 1]
    );
    fast.poll().await;
    assert_eq!(fast.rate("a"), Some(2));
}

#[tokio::test]
async fn an_emptied_redis_is_refilled_and_a_missed_deletion_stays_deleted() {
    for stale_node_is_first in [true, false] {
        let redis = Redis::start();
        let (current, stale) = (Node::on(&redis).await, Node::on(&redis).await);
        stale.overrides.apply_all(many(0..600, Some(1))).await.unwrap();
        current.set("0", None).await;
        current.set("1", Some(2)).await;
        redis.call(&["FLUSHALL"]);
        let order = if stale_node_is_first { [&stale, &current] } else { [&current, &stale] };
        for node in order.repeat(2) {
            node.poll().await;
            assert_eq!(current.rate("0"), None);
        }
        for node in [&current, &stale, &Node::on(&redis).await] {
            assert_eq!(
                (["0", "1", "2"].map(|it| node.rate(it)), node.overrides.summary().count),
                ([None, Some(2), Some(1)], 599)
            );
        }
    }
}

#[tokio::test]
async fn changes_lost_in_a_rollback_return_although_the_log_has_grown_past_them() {
    let redis = Redis::start();
    let writer = Node::on(&redis).await;
    writer.set("deleted", Some(1)).await;
    let snapshot = redis.call(&["DUMP", HASH]).bytes().to_vec();
    writer.set("deleted", None).await;
    writer.set("lost", Some(2)).await;
    redis.call(&[b"RESTORE", HASH.as_bytes(), b"0", &snapshot, b"REPLACE"]);

    let newcomer = Node::on(&redis).await;
    assert_eq!(newcomer.rate("deleted"), Some(1));
    for rate in 1..=3 {
        newcomer.set("new", Some(rate)).await;
    }
    for node in [&writer, &newcomer] {
        node.poll().await;
        assert_eq!(["deleted", "lost", "new"].map(|client| node.rate(client)), [None, Some(2), Some(3)]);
    }
}

#[tokio::test]
async fn damage_in_redis_is_repaired_and_spoils_nothing_else() {
    let redis = Redis::start();
    let node = Node::on(&redis).await;
    node.overrides.apply_all(many(0..2, Some(1))).await.unwrap();
    redis.call(&["HSET", HASH, r#"["d","client=0"]"#, "{", "stray", "\n"]);
    assert_eq!(Node::on(&redis).await.rate("1"), Some(1));
    for damage in [&["HSET", HASH, "#head", "1 x"][..], &["HDEL", HASH, "#head"], &["SET", HASH, "text"]] {
        redis.call(damage);
        node.poll().await;
        assert_eq!(Node::on(&redis).await.rate("0"), Some(1), "{damage:?}");
    }
}

#[tokio::test]
async fn overrides_and_tombstones_are_bounded_on_every_node() {
    let redis = Redis::start();
    let (writer, follower) = (Node::on(&redis).await, Node::on(&redis).await);
    writer.overrides.apply_all(many(0..MAX, Some(1))).await.unwrap();
    assert!(matches!(
        follower.overrides.apply_all(many(MAX..MAX + 1, Some(1))).await,
        Err(WriteError::Full { max: MAX, .. })
    ));
    assert_eq!(follower.set("0", Some(2)).await, 1);

    writer.overrides.apply_all(many(0..MAX, None)).await.unwrap();
    writer.clock.set(2 * SECOND);
    for rate in [Some(1), None] {
        writer.overrides.apply_all(many(MAX..MAX + 300, rate)).await.unwrap();
    }
    for node in [&writer, &follower, &Node::on(&redis).await] {
        node.poll().await;
        let replica = node.overrides.replica.lock();
        assert_eq!((replica.record_count(), replica.value_count()), (MAX, 0));
        assert!(replica.revision(&target(&MAX.to_string())).is_some(), "the oldest are forgotten first");
    }
}

#[tokio::test]
async fn an_expired_override_ends_and_does_not_uncover_an_older_one() {
    let redis = Redis::start();
    let (node, stale) = (Node::on(&redis).await, Node::on(&redis).await);
    stale.set("a", Some(1)).await;
    let temporary = Override { expires_at: Some(5 * SECOND), ..permanent(json!({ "rate": 2 })) };
    node.overrides.apply_all(vec![Mutation::set(target("a"), temporary)]).await.unwrap();
    for (now, rate) in [(5 * SECOND - 1, Some(2)), (5 * SECOND, None)] {
        node.clock.set(now);
        node.overrides.expire();
        assert_eq!(node.rate("a"), rate);
    }
    redis.call(&["FLUSHALL"]);
    for node in [&stale, &node, &stale] {
        node.poll().await;
    }
    assert_eq!([node.rate("a"), stale.rate("a")], [None, None]);
}

#[tokio::test]
async fn the_state_file_is_compacted_and_keeps_the_latest() {
    let folder = tempfile::TempDir::new().unwrap();
    let path = folder.path().join("state");
    let node = Node::embedded(Some(path.clone()));
    for rate in 1..=20 {
        node.overrides.apply_all(many(0..100, Some(rate))).await.unwrap();
    }
    node.poll().await;
    node.set("0", None).await;
    assert_eq!(std::fs::read_to_string(&path).unwrap().lines().count(), 1 + 101 + 2);
    drop(node);
    let node = Node::embedded(Some(path));
    assert_eq!([node.rate("0"), node.rate("99")], [None, Some(20)]);
}

#[tokio::test]
async fn a_node_whose_clock_is_wrong_goes_by_the_store_s() {
    const MINUTE: u64 = 60 * SECOND;
    let redis = Redis::start();
    let store_time = || Clock::default().now();
    let fast = Node::before_its_first_poll(&redis, ClockSource::Store).await;
    let slow = Node::before_its_first_poll(&redis, ClockSource::Store).await;
    fast.clock.set(store_time() + 10 * MINUTE);
    slow.clock.set(store_time() - 10 * MINUTE);

    let before = store_time();
    let now = fast.overrides.now().await.unwrap();
    assert!((before..=store_time()).contains(&now), "even before its first poll");
    let until = |end| Override { expires_at: Some(end), ..permanent(json!({ "rate": 2 })) };
    let mutations = vec![
        Mutation::set(target("live"), until(now + 5 * MINUTE)),
        Mutation::set(target("over"), until(now)),
    ];
    fast.overrides.apply_all(mutations).await.unwrap();
    for node in [&fast, &slow] {
        node.poll().await;
        node.overrides.expire();
        assert_eq!([node.rate("live"), node.rate("over")], [Some(2), None]);
    }
}

#[tokio::test]
async fn each_has_a_key_of_its_own_and_is_restored_to_an_emptied_redis() {
    let redis = Redis::start();
    let writer = Node::on(&redis).await;
    writer.set_each_kind().await;
    for suffix in ["", ".clients", ".boosts", ".blocks", ".pins"] {
        // The head, one batch of the log and one record.
        assert_eq!(redis.call(&["HLEN", &format!("{HASH}{suffix}")]).integer(), 3, "{suffix}");
    }
    writer.all.boosts.apply_all(vec![Mutation::delete(client("a"))]).await.unwrap();
    redis.call(&["FLUSHALL"]);
    let all = &writer.all;
    tokio::try_join!(
        all.overrides.sync(),
        all.assignments.sync(),
        all.boosts.sync(),
        all.blocks.sync(),
        all.pins.sync()
    )
    .unwrap();
    let newcomer = Node::on(&redis).await;
    assert!(!newcomer.tables.are_known(), "it has read only the overrides");
    newcomer.all.catch_up().await.unwrap();
    assert!(newcomer.tables.are_known());
    assert_eq!(newcomer.has_each_kind(), [true, true, false, true, true]);
}

#[tokio::test]
async fn one_call_tells_which_logs_have_moved_or_are_damaged() {
    let redis = Redis::start();
    let (node, state) =
        (Node::on(&redis).await, state_on(&redis, ClockSource::Store, &Clock::default()).await);
    let heads = async || state.read_heads(&["", ".clients", ".blocks"]).await;
    let before = heads().await;
    node.all.assignments.apply_all(vec![Mutation::set(client("a"), plan("pro"))]).await.unwrap();
    redis.call(&["SET", &format!("{HASH}.blocks"), "damage"]);
    let after = heads().await;
    assert_eq!([0, 1, 2].map(|index| before[index] == after[index]), [true, false, false]);
    assert_eq!(after[1], state.change_log(".clients").unwrap().scan(0).await.unwrap().head);
}

#[tokio::test]
async fn each_has_a_state_file_of_its_own() {
    let folder = tempfile::TempDir::new().unwrap();
    let path = folder.path().join("state");
    Node::embedded(Some(path.clone())).set_each_kind().await;
    for name in ["state", "state.clients", "state.boosts", "state.blocks", "state.pins"] {
        let text = std::fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!(text.lines().filter(|line| line.starts_with('[')).count(), 1, "{name}");
    }
    assert_eq!(Node::embedded(Some(path)).has_each_kind(), [true; 5]);
}

#[tokio::test]
async fn values_are_listed_in_order_across_chunks_and_by_domain() {
    let node = Node::embedded(None);
    let names = Vec::from_iter((0..1500).map(|number| format!("{number:04}")));
    let in_domain = |domain, name: &str| Mutation::set(Target::client(domain, name).unwrap(), plan("pro"));
    let mutations =
        names.iter().map(|name| in_domain("d", name)).chain(["c", "d2"].map(|it| in_domain(it, "x")));
    let clients = &node.all.assignments;
    clients.apply_all(mutations.collect()).await.unwrap();
    clients.apply_all(vec![Mutation::delete(client("1499"))]).await.unwrap();
    let listed =
        |domain, after| Vec::from_iter(clients.values(domain, after).map(|(it, _)| it.name().to_owned()));
    assert_eq!(listed(Some("d"), None), names[..1499]);
    assert_eq!(listed(None, Some(client("1497"))), ["1498", "x"]);
}
