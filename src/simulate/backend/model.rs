//! Random arrivals, a fleet of the service's own limiters, and behind them a backend with workers and a queue.
//!
//! The model plays Envoy's part: it checks each request at a node chosen at random, and when the request ends it
//! sends the ticket and the release to another.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;

use super::schedule::Schedule;
use crate::adapt::SYNC_INTERVAL;
use crate::algorithm::{Micros, SECOND};
use crate::clock::{Clock, micros};
use crate::failure::Failure;
use crate::limiter::{Descriptor, EngineInputs, Limiter, Request};
use crate::rules::{Entry, RuleSet};
use crate::shared_state::SharedState;
use crate::simulate::simulation::Node;

#[derive(Clone)]
pub struct Scenario {
    pub rules: Arc<RuleSet>,
    pub domain: Bytes,
    pub streams: Vec<Stream>,
    pub workers: Schedule,
    pub service_time: Micros,
    /// Service times are exponential. Otherwise they are within a fifth of their mean.
    pub is_erratic: bool,
    /// The service time of one request in a hundred.
    pub slow_time: Option<Micros>,
    /// When Envoy gives a request up. The backend still does the work.
    pub timeout: Micros,
    pub signal: Signal,
    pub nodes: usize,
    pub seconds: usize,
    pub seed: u64,
}

/// Requests with one descriptor, each independent of the last.
#[derive(Clone)]
pub struct Stream {
    pub entries: Vec<Entry>,
    pub rate: Schedule,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Signal {
    /// The response's milliseconds
    Latency,
    /// The percentage of the workers that are busy
    Utilisation,
}

/// What happened in one second.
#[derive(Clone, Default)]
pub struct Second {
    pub offered: u64,
    pub admitted: u64,
    /// Responses that came before the timeout.
    pub served: u64,
    /// The first pool's amount at the end of the second.
    pub amount: u64,
    /// Of the requests that ended.
    pub latencies: Vec<Micros>,
}

/// One request's fate.
pub struct Verdict {
    pub time: Micros,
    pub stream: usize,
    pub is_admitted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Sync { node: usize },
    WorkersChange,
    Finish { request: u64 },
    Timeout { request: u64 },
    Arrival { stream: usize },
}

/// A request that Envoy has forwarded and still waits for.
struct OpenRequest {
    arrived: Micros,
    descriptor: Descriptor,
    has_holder: bool,
    ticket: Option<String>,
}

struct Model<'a> {
    scenario: &'a Scenario,
    now: Micros,
    random: fastrand::Rng,
    nodes: Vec<Node>,
    events: BinaryHeap<Reverse<(Micros, Event)>>,
    requests: u64,
    open: HashMap<u64, OpenRequest>,
    queue: VecDeque<u64>,
    busy_workers: u64,
    /// The amount that the latest request saw.
    amount: u64,
    seconds: Vec<Second>,
}

/// Runs a scenario, and passes each request's verdict to `observe`.
pub fn run(scenario: &Scenario, mut observe: impl FnMut(Verdict)) -> Result<Vec<Second>, Failure> {
    let clock = Clock::manual(0);
    let mut model = Model::new(scenario, &clock);
    tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
        while let Some(Reverse((time, event))) = model.events.pop()
            && time < scenario.seconds as u64 * SECOND
        {
            model.now = time;
            clock.set(time);
            match event {
                Event::Arrival { stream } => {
                    observe(Verdict { time, stream, is_admitted: model.arrive(stream).await? });
                }
                Event::Finish { request } => {
                    model.end(request, true).await?;
                    model.busy_workers -= 1;
                }
                Event::Timeout { request } => model.end(request, false).await?,
                Event::WorkersChange => model.schedule_workers_change(),
                Event::Sync { node } => {
                    model.nodes[node].adapter.sync().await?;
                    model.schedule(micros(SYNC_INTERVAL), event);
                }
            }
            model.start_work();
            model.second().amount = model.amount;
        }
        Ok(model.seconds)
    })
}

impl<'a> Model<'a> {
    fn new(scenario: &'a Scenario, clock: &Clock) -> Self {
        let mut model = Self {
            scenario,
            now: 0,
            random: fastrand::Rng::with_seed(scenario.seed),
            nodes: fleet(scenario, clock),
            events: BinaryHeap::new(),
            requests: 0,
            open: HashMap::new(),
            queue: VecDeque::new(),
            busy_workers: 0,
            amount: 0,
            seconds: vec![Second::default(); scenario.seconds],
        };
        for node in 0..scenario.nodes {
            let phase = model.random.u64(..micros(SYNC_INTERVAL));
            model.schedule(phase, Event::Sync { node });
        }
        (0..scenario.streams.len()).for_each(|stream| model.schedule_arrival(stream));
        model.schedule_workers_change();
        model
    }

    async fn arrive(&mut self, stream: usize) -> Result<bool, Failure> {
        self.schedule_arrival(stream);
        self.requests += 1;
        let Scenario { rules, domain, streams, timeout, .. } = self.scenario;
        let mut entries = streams[stream].entries.clone();
        let holder_key = rules.domain(domain).and_then(|domain| domain.find(&entries).rule?.holder_key());
        entries.extend(
            holder_key
                .map(|key| Entry { key: key.to_owned().into(), value: self.requests.to_string().into() }),
        );
        let mut request = self.request(vec![Descriptor { entries, ..Descriptor::default() }]);
        let outcome = self.any_node().check(&request).await?;

        if let Some(pool) = outcome.limits.iter().find(|applied| applied.limit.pool.is_some()) {
            self.amount = self.nodes[0].limiter.amount_of(pool);
        }
        self.second().offered += 1;
        if outcome.admitted {
            self.second().admitted += 1;
            let (descriptor, ticket) = (request.descriptors.remove(0), outcome.ticket);
            let open =
                OpenRequest { arrived: self.now, descriptor, has_holder: holder_key.is_some(), ticket };
            self.open.insert(self.requests, open);
            self.queue.push_back(self.requests);
            self.schedule(*timeout, Event::Timeout { request: self.requests });
        }
        Ok(outcome.admitted)
    }

    fn start_work(&mut self) {
        let Scenario { workers, service_time, is_erratic, slow_time, .. } = self.scenario;
        while self.busy_workers < workers.at(self.now) as u64
            && let Some(request) = self.queue.pop_front()
        {
            let factor = if *is_erratic { self.exponential() } else { 0.8 + 0.4 * self.random.f64() };
            let slow = slow_time.filter(|_| self.random.u8(..100) == 0);
            self.busy_workers += 1;
            self.schedule(
                slow.unwrap_or((*service_time as f64 * factor) as Micros),
                Event::Finish { request },
            );
        }
    }

    /// Ends a request for Envoy, unless it has ended already.
    async fn end(&mut self, request: u64, is_served: bool) -> Result<(), Failure> {
        let Some(OpenRequest { arrived, descriptor, has_holder, ticket }) = self.open.remove(&request) else {
            return Ok(());
        };
        let latency = self.now - arrived;
        self.second().served += u64::from(is_served);
        self.second().latencies.push(latency);

        let signal = match self.scenario.signal {
            Signal::Latency => latency / 1000,
            Signal::Utilisation if !is_served => 100,
            Signal::Utilisation => {
                (100 * self.busy_workers / self.scenario.workers.at(self.now).max(1.0) as u64).min(100)
            }
        };
        let report = ticket.map(|ticket| descriptor.report(&ticket, Some(signal)));
        let release = has_holder.then_some(Descriptor { refund: true, ..descriptor });
        let request = self.request(report.into_iter().chain(release).collect());
        if !request.descriptors.is_empty() {
            self.any_node().check(&request).await?;
        }
        Ok(())
    }

    fn schedule_arrival(&mut self, stream: usize) {
        let rate = &self.scenario.streams[stream].rate;
        let mut from = self.now;
        // Arrivals have no memory, so a gap that passes a change of the rate is drawn again from there.
        let time = loop {
            let time =
                from.saturating_add((self.exponential() * SECOND as f64 / rate.at(from)).round() as Micros);
            match rate.next_change(from) {
                Some(change) if change <= time => from = change,
                _ => break time,
            }
        };
        self.schedule(time - self.now, Event::Arrival { stream });
    }

    fn schedule_workers_change(&mut self) {
        if let Some(time) = self.scenario.workers.next_change(self.now) {
            self.schedule(time - self.now, Event::WorkersChange);
        }
    }

    fn schedule(&mut self, delay: Micros, event: Event) {
        self.events.push(Reverse((self.now.saturating_add(delay), event)));
    }

    /// A random number above zero, whose mean is one.
    fn exponential(&mut self) -> f64 {
        -(1.0 - self.random.f64()).ln() + f64::MIN_POSITIVE
    }

    fn request(&self, descriptors: Vec<Descriptor>) -> Request {
        Request { domain: self.scenario.domain.clone(), descriptors, ..Request::default() }
    }

    fn any_node(&mut self) -> &Limiter {
        &self.nodes[self.random.usize(..self.nodes.len())].limiter
    }

    fn second(&mut self) -> &mut Second {
        &mut self.seconds[(self.now / SECOND) as usize]
    }
}

/// Nodes that share their buckets and their pools' record, as they would on Redis.
fn fleet(scenario: &Scenario, clock: &Clock) -> Vec<Node> {
    let state = SharedState::in_memory(clock.clone());
    let mut nodes = Vec::<Node>::new();
    for _ in 0..scenario.nodes {
        let inputs = EngineInputs { clock: clock.clone(), ..EngineInputs::default() };
        nodes.push(Node::new(Arc::clone(&scenario.rules), inputs, &state, nodes.first()));
    }
    nodes
}

/// The latency that this share of the requests which ended in `seconds` stayed within.
pub fn latency(seconds: &[Second], share: f64) -> Option<Micros> {
    let mut all: Vec<Micros> = seconds.iter().flat_map(|second| &second.latencies).copied().collect();
    let rank = ((all.len() as f64 * share).ceil() as usize).checked_sub(1)?;
    Some(*all.select_nth_unstable(rank).1)
}

/// The mean of one of the counts over `seconds`.
pub fn mean(seconds: &[Second], count: impl Fn(&Second) -> u64) -> f64 {
    seconds.iter().map(|second| count(second) as f64).sum::<f64>() / seconds.len().max(1) as f64
}
