//! The test of the books: random histories on both stores, after which each export must equal the test's own list of
//! what was served, or have a gap that covers the difference. There must be no gap without a loss.
//! The credits that the rows show must be those that have left the wallets.
//!
//! `WEIR_TEST_BOOKS=10000` runs that many histories on each store, from `WEIR_TEST_SEED` on.

mod credits;
mod fleet;
mod list;
mod rare;

use std::collections::BTreeMap;

use fastrand::Rng;

use self::fleet::Fleet;
use self::list::{List, Served};
use super::request;
use crate::algorithm::{Micros, SECOND};
use crate::overrides::{Assignment, Block, Boost, Override};
use crate::rules::descriptor;
use crate::store::usage::Cause;
use crate::testing::redis::Redis;
use crate::testing::seed::seed;

const STEPS: usize = 50;
const HOUR: Micros = 3600 * SECOND;
const ESTIMATE: i64 = 40;
const CLIENTS: [&str; 3] = ["a", "b", "c"];

/// `calls` are billed by the hour, and `tokens` by each client's month.
fn rules(rng: &mut Rng) -> String {
    let mut one_of = |choices: &[&'static str]| choices[rng.usize(..choices.len())];
    let shards = one_of(&["", "shard_by: org\nshard_count: 2", "shard_by: org\nshard_count: 3"]);
    let policy = one_of(&["local", "local", "allow", "deny", "error"]);
    let [calls, tokens] = [one_of(&["3", "20", "1000"]), one_of(&["90", "500", "100000"])];
    let [shadow, counts] = [one_of(&["false", "false", "true"]), one_of(&["", ", counts: calls"])];
    let overage = one_of(&["", ", overage: 5"]);
    let funds = one_of(&[
        "",
        ", credits: true",
        ", credits: true",
        ", credits: true, overage: 100",
        ", overage: unlimited",
    ]);
    format!(
        "domain: d\nclient_key: org\n{shards}\ndefaults: {{on_store_failure: {policy}}}
descriptors:
- {{key: closed, rate_limit: {{unit: day, requests_per_unit: 0}}}}
- key: org
  shadow_mode: {shadow}
  rate_limit: {{name: calls, unit: hour, requests_per_unit: {calls}, metered: true{counts}{overage}}}
  descriptors:
  - key: model
    shadow_mode: {shadow}
    rate_limit: {{name: tokens, unit: month, calendar: true, requests_per_unit: {tokens}, reserve: {ESTIMATE}, metered: true{funds}}}
plans: {{small: {{calls: 1, tokens: 50}}, large: {{calls: unlimited, tokens: unlimited}}}}"
    )
}

struct History<'a> {
    rng: Rng,
    fleet: Fleet<'a>,
    list: List,
    /// Each ticket that has yet to be reported, with its place in the list.
    tickets: Vec<(String, usize)>,
    /// The long pauses that are left, so that no row passes its retention.
    pauses: u32,
    /// Only the store knows that a node's stop was clean, since the other node has yet to read that.
    has_unseen_stop: bool,
    /// The nodes that ran when Redis was last emptied, and have not been killed since.
    witnesses: Vec<usize>,
    /// The nodes that have started since the last audit, of which the other may not have read.
    newcomers: Vec<usize>,
    granted: BTreeMap<&'static str, i64>,
    /// How many times a client's rows and its wallet have agreed on some credits.
    agreements: usize,
    steps: Vec<String>,
}

impl History<'_> {
    async fn step(&mut self) {
        let (node, client) = (self.rng.usize(..self.fleet.size()), CLIENTS[self.rng.usize(..CLIENTS.len())]);
        let step = match self.rng.u32(..100) {
            0..4 => {
                let amount = [30, 30, 1000, -20][self.rng.usize(..4)];
                *self.granted.entry(client).or_default() += amount;
                self.fleet.grant(client, "tokens", amount)
            }
            4..22 => self.call(node, client).await,
            22..42 => self.reserve(node, client).await,
            42..58 => self.report(node).await,
            58..62 => self.refund(node, client).await,
            62..76 => self.change_terms(node, client).await,
            76..80 => self.edit_rules(),
            80..88 => {
                let is_long = self.pauses > 0 && self.rng.bool();
                self.pauses -= u32::from(is_long);
                self.fleet.wait(self.rng.u64(..if is_long { 15 * 24 * HOUR } else { HOUR }))
            }
            88..91 => self.fleet.toggle_outage(),
            91..94 => {
                self.list.has_reached_the_store(node);
                self.has_unseen_stop = self.fleet.size() > 1;
                self.newcomers.push(node);
                self.fleet.restart(node).await
            }
            94..96 => {
                self.fleet.hand_in().await;
                "hand in".to_owned()
            }
            96 if self.rng.bool() => {
                // Within a quarter of a second, a node puts back in an emptied Redis what it alone knows. Steps are further
                // apart than that. `rare.rs` has what is left if Redis and all nodes die at once.
                if self.witnesses.contains(&node)
                    && (self.witnesses.len() == 1 || self.newcomers.contains(&node))
                {
                    self.fleet.end_outage();
                    self.fleet.hand_in().await;
                }
                self.witnesses.retain(|witness| *witness != node);
                self.newcomers.push(node);
                self.list.lose_node(node);
                self.fleet.kill(node).await
            }
            97 if self.rng.bool() => {
                self.list.losses.push(Cause::StoreLostData);
                self.list.losses.extend(self.has_unseen_stop.then_some(Cause::UncleanStop));
                self.witnesses = if self.fleet.size() > 1 { vec![0, 1] } else { Vec::new() };
                self.fleet.empty_store().await
            }
            _ => {
                self.audit(node).await;
                "audit".to_owned()
            }
        };
        self.steps.push(format!("{} node {node}, org={client}: {step}", self.fleet.now() / SECOND));
        self.fleet.wait(self.rng.u64(1..2 * SECOND));
    }

    /// Sends a check, and lists it if it is served. It gives the ticket, if there is one.
    async fn check(&mut self, node: usize, text: &str, cost: u64, served: Served) -> Option<String> {
        let closed = if self.rng.u8(..8) == 0 { "closed=v " } else { "" };
        let mut request = request(&format!("{closed}{text}"));
        request.hits = cost as u32;
        match self.fleet.limiter(node).check(&request).await {
            Ok(outcome) if outcome.admitted => {
                self.list.served.push(served);
                return outcome.ticket;
            }
            Ok(_) => {}
            Err(_) => self.list.losses.push(Cause::Unanswered),
        }
        None
    }

    async fn call(&mut self, node: usize, client: &str) -> String {
        let (text, cost) = (format!("org={client}"), self.rng.u64(1..5));
        self.check(node, &text, cost, Served::new("calls", &text, self.fleet.now(), cost.cast_signed()))
            .await;
        format!("call of {cost}")
    }

    async fn reserve(&mut self, node: usize, client: &str) -> String {
        let text = format!("org={client},model=m");
        let ticket =
            self.check(node, &text, 0, Served::new("tokens", &text, self.fleet.now(), ESTIMATE)).await;
        self.tickets.extend(ticket.clone().map(|ticket| (ticket, self.list.served.len() - 1)));
        format!("reservation, admitted {}", ticket.is_some())
    }

    async fn report(&mut self, node: usize) -> String {
        if self.tickets.is_empty() {
            return "nothing".to_owned();
        }
        let (ticket, index) = self.tickets.swap_remove(self.rng.usize(..self.tickets.len()));
        let cost = [0, 3, 39, 700, 5_000_000][self.rng.usize(..5)];
        let outcome =
            self.fleet.limiter(node).check(&request(&format!("weir_ticket={ticket}")).costing(cost)).await;
        assert!(outcome.unwrap().admitted);
        self.list.served[index].settle(cost.cast_signed(), node, self.fleet.now());
        format!("report of {cost} for {index}")
    }

    /// A refund of no more than the client has been billed in this hour.
    async fn refund(&mut self, node: usize, client: &str) -> String {
        let (text, now) = (format!("org={client}"), self.fleet.now());
        let billed = self.list.sum("calls", &text, now / HOUR * HOUR..now + 1).min(3);
        if billed > 0 {
            let refund = request(&text).costing(billed.unsigned_abs()).refunded();
            match self.fleet.limiter(node).check(&refund).await {
                Ok(outcome) if !outcome.admitted => return "refused refund".to_owned(),
                _ => self.list.served.push(Served::new("calls", &text, now, -billed)),
            }
        }
        format!("refund of {billed}")
    }

    fn edit_rules(&mut self) -> String {
        let shards = |rules: &str| rules.split("defaults").next().map(str::to_owned);
        let rules = rules(&mut self.rng);
        self.list.is_resharded |= shards(&rules) != shards(&self.steps[1]);
        self.fleet.install(rules)
    }

    async fn change_terms(&mut self, node: usize, client: &str) -> String {
        let text = format!("org={client}{}", if self.rng.bool() { "" } else { ",model=m" });
        let (is_set, day) = (self.rng.u8(..3) > 0, [1, 17, 31][self.rng.usize(..3)]);
        let plan = ["small", "large"][self.rng.usize(..2)];
        let limit =
            [r#"{"rate": 1, "capacity": 60}"#, r#"{"rate_limit": {"unlimited": true}}"#][self.rng.usize(..2)];
        let body = |body: &str| is_set.then(|| body.to_owned());
        match self.rng.u8(..6) {
            0 | 1 => self
                .fleet
                .set::<Assignment>(client, body(&format!(r#"{{"plan": "{plan}", "billing_day": {day}}}"#))),
            2 => self.fleet.set::<Boost>(
                client,
                body(r#"{"limits": {"calls": 50, "tokens": 900}, "expires_in": "24h"}"#),
            ),
            3 => self.fleet.set::<Override>(&text, body(limit)),
            4 => self.fleet.set::<Block>(&text, (!is_set).then(|| "{}".to_owned())),
            _ => format!(
                "reset {text}: {:?}",
                self.fleet.limiter(node).reset("d", &descriptor::parse(&text).unwrap()).await
            ),
        }
    }

    async fn audit(&mut self, node: usize) {
        self.fleet.settle().await;
        self.has_unseen_stop = false;
        self.witnesses.clear();
        self.newcomers.clear();
        // The embedded store has a report for good only once it is saved.
        if self.fleet.size() > 1 {
            (0..self.fleet.size()).for_each(|node| self.list.has_reached_the_store(node));
        }
        let steps = self.steps.join("\n");
        let rows = self.list.compare(self.fleet.ledger(node)).await;
        let rows = rows.unwrap_or_else(|difference| panic!("{difference}\nafter\n{steps}"));
        for client in CLIENTS {
            let (granted, spent) = self.fleet.granted_and_spent(client, "tokens").await;
            assert_eq!(granted, self.granted.get(client).copied().unwrap_or(0), "after\n{steps}");
            let own = rows.values().filter(|row| row.descriptor == format!("org={client},model=m"));
            let billed: u64 = own.map(|row| row.credits).sum();
            if self.list.losses.iter().all(|cause| *cause == Cause::Unanswered) {
                assert_eq!(
                    billed.cast_signed(),
                    spent,
                    "the credits of {client} in {rows:?}\nafter\n{steps}"
                );
                self.agreements += usize::from(spent > 0);
            }
        }
    }
}

async fn run(redis: Option<&Redis>, quick_set: u64) {
    let count = std::env::var("WEIR_TEST_BOOKS").map_or(quick_set, |count| count.parse().unwrap());
    let (mut exact, mut with_gaps, mut agreements) = (0, 0, 0);
    for seed in (seed()..).take(count as usize) {
        let mut rng = Rng::with_seed(seed);
        let rules = rules(&mut rng);
        let steps = vec![format!("WEIR_TEST_SEED={seed}"), rules.clone()];
        let fleet = Fleet::start(redis, rules).await;
        let mut history = History {
            rng,
            fleet,
            list: List::default(),
            tickets: Vec::new(),
            pauses: 5,
            has_unseen_stop: false,
            witnesses: Vec::new(),
            newcomers: Vec::new(),
            granted: BTreeMap::new(),
            agreements: 0,
            steps,
        };
        for _ in 0..STEPS {
            history.step().await;
        }
        history.audit(0).await;
        exact += history.list.exact_rows;
        agreements += history.agreements;
        with_gaps += history.list.rows_with_gaps;
    }
    eprintln!("{count} histories: {exact} rows were exact with no gap, and {with_gaps} had a gap");
    assert!(count < quick_set || exact > with_gaps, "gaps excuse most rows");
    assert!(count < quick_set || agreements > 0, "no history spent any credits");
}

#[tokio::test]
async fn the_books_of_the_embedded_store_are_right() {
    run(None, 100).await;
}

#[tokio::test]
async fn the_books_of_two_nodes_on_redis_are_right() {
    run(Some(&Redis::start()), 40).await;
}
