//! Requests against rule files, on a clock that the tests move.

use std::sync::Arc;
use std::time::Duration;

use super::{Descriptor, Engine, EngineInputs, Limiter, LimiterSettings, Request};
use crate::clock::Clock;
use crate::ledger::Ledger;
use crate::rules::{Entry, LoadOptions, RuleSet};
use crate::shared_state::{Collection, SharedState};

mod books;
mod charging;
mod counting;
mod looks;
mod metering;
mod on_cluster;
mod on_redis;
mod outage;
mod overrides;
mod penalties;
mod plans;
mod reported_costs;
mod reservations;
mod second_looks;
mod sent_limits;
mod strain;
mod whole_request;

/// `text` is descriptors separated by spaces, each `key=value,key=value`.
pub fn request(text: &str) -> Request {
    let entry = |pair: &str| {
        let (key, value) = pair.split_once('=').unwrap();
        Entry { key: key.to_owned().into(), value: value.to_owned().into() }
    };
    let descriptor =
        |text: &str| Descriptor { entries: text.split(',').map(entry).collect(), ..Descriptor::default() };
    Request {
        domain: "d".into(),
        descriptors: text.split(' ').map(descriptor).collect(),
        ..Request::default()
    }
}

/// `rules` is what follows `domain: d`.
pub fn engine(rules: &str, settings: LimiterSettings, clock: &Clock) -> Arc<Engine> {
    let engine = Engine::new(settings, EngineInputs { clock: clock.clone(), ..EngineInputs::default() });
    let rules = RuleSet::from_yaml("test", &format!("domain: d\n{rules}"), &LoadOptions::default());
    engine.install(rules.unwrap_or_else(|error| panic!("{error}")));
    engine
}

/// Opens a node's ledger, and the collection into which it copies what is spent of credits.
fn open_ledger(limiter: &Limiter, state: &SharedState) -> Arc<Ledger> {
    let tables = Arc::clone(&limiter.engine.tables);
    let spending =
        Collection::open(state, 1000, Box::new(move |target, it| tables.set(target, it)), || ()).unwrap();
    limiter.open_ledger(state, &spending).unwrap()
}

impl Request {
    /// Sets the last descriptor's own cost.
    pub fn costing(mut self, cost: u64) -> Self {
        self.descriptors.last_mut().unwrap().cost = Some(cost);
        self
    }

    pub fn refunded(mut self) -> Self {
        self.descriptors.last_mut().unwrap().refund = true;
        self
    }

    pub fn looking(self) -> Self {
        Self { is_look: true, ..self }
    }

    pub fn within(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

impl Limiter {
    /// The verdict and what each limit has left, such as `OK 4 9` or `OVER - 9`. A dash is a limit
    /// without room, and a question mark one that was not read.
    async fn ask(&self, request: &Request) -> String {
        let Ok(outcome) = self.check(request).await else { return "error".to_owned() };
        let limits = outcome.limits.iter().map(|applied| match (applied.is_known(), applied.fits()) {
            (false, _) => " ?".to_owned(),
            (true, false) => " -".to_owned(),
            (true, true) => format!(" {}", applied.remaining()),
        });
        [if outcome.admitted { "OK" } else { "OVER" }.to_owned()].into_iter().chain(limits).collect()
    }
}
