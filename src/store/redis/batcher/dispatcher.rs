//! A lane's decisions: when to send, how much, and what each reply or deadline means for the callers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use hashbrown::HashMap;
use tokio::time::Instant;

use super::clock_offset::ClockOffset;
use super::congestion::{Congestion, Sample};
use super::flight::{self, CompletedCall, Flight};
use super::job::{Caller, Job, OwnedTransaction, Urgency};
use super::queue::{Pick, Queue};
use super::transport::{CallFailure, GroupReply, TransactionResult, Transport};
use super::usual_timeout::UsualTimeout;
use crate::store::{MayHaveRun, NotSent, Pressure, StoreError, Tag};
use crate::telemetry::Metrics;

/// The weight that is worth a call of its own. A larger group would save little, so with this much waiting for each
/// call the jobs are sent at once, and Redis and this thread work at the same time.
const WORTH_A_CALL: usize = 64;
/// The pause before refunds are tried again on a shard that is down.
const REFUND_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// The tags of dozens of sharded domains. Past it, the clocks are learnt anew.
const MAX_CLOCKS: usize = 1 << 14;

/// What the operator can set of the batcher. The rest it learns from the round trips.
#[derive(Clone, Copy, Debug)]
pub struct BatcherSettings {
    /// How many checks may wait in a lane's queue.
    pub max_waiting: usize,
    /// The least time between two writes to one primary, which makes larger groups at a light load.
    pub batch_wait: Duration,
}

/// What all lanes of a batcher share.
pub struct LaneContext<T> {
    pub transport: Arc<T>,
    pub settings: BatcherSettings,
    pub pressure: Arc<Pressure>,
    pub metrics: Arc<Metrics>,
}

pub struct Dispatcher<T> {
    context: Arc<LaneContext<T>>,
    /// The futures of the calls in flight, which the lane polls.
    pub calls: FuturesUnordered<BoxFuture<'static, CompletedCall>>,
    /// The same calls, oldest first.
    flights: VecDeque<Flight>,
    next_id: u64,
    /// The weight in flight.
    load: usize,
    congestion: Congestion,
    usual_timeout: UsualTimeout,
    /// The server's clock, under `None`. Behind a proxy each tag may be on another server, and has its own.
    clocks: HashMap<Option<Tag>, ClockOffset>,
    last_write: Option<Instant>,
    calls_in_last_write: usize,
    /// No caller, in the queue or in flight, runs out of time before this.
    next_expiry: Option<Instant>,
    leftovers_paused_until: Instant,
}

impl<T: Transport> Dispatcher<T> {
    pub fn new(context: Arc<LaneContext<T>>, now: Instant) -> Self {
        Self {
            context,
            calls: FuturesUnordered::new(),
            flights: VecDeque::new(),
            next_id: 0,
            load: 0,
            congestion: Congestion::new(now),
            usual_timeout: UsualTimeout::default(),
            clocks: HashMap::new(),
            last_write: None,
            calls_in_last_write: 1,
            next_expiry: None,
            leftovers_paused_until: now,
        }
    }

    /// Sends what is due and fails what is out of time. Gives the instant at which to do so again, if nothing
    /// arrives or completes before. `most_urgent` is that of the new job with the earliest deadline.
    pub fn step(&mut self, queue: &mut Queue, most_urgent: Option<Urgency>, now: Instant) -> Option<Instant> {
        let next_write = self.send_if_due(queue, now);
        if let Some(urgency) = most_urgent {
            let is_queued = queue.oldest().is_some();
            self.expire_by(if is_queued { self.send_by(urgency) } else { urgency.deadline });
        }
        if self.next_expiry.is_some_and(|expiry| expiry <= now) {
            self.expire(queue, now);
        }
        [next_write, self.next_expiry].into_iter().flatten().min()
    }

    pub fn round_trip(&self) -> Duration {
        self.congestion.round_trip()
    }

    pub fn complete(
        &mut self,
        CompletedCall { id, works, result }: CompletedCall,
        queue: &mut Queue,
        now: Instant,
    ) {
        let index = self.flights.iter().position(|flight| flight.id == id);
        let Some(flight) = index.and_then(|index| self.flights.remove(index)) else { return };
        self.load -= flight.sample.weight;
        match result {
            Ok(reply) => self.deliver(flight, works, reply, queue, now),
            Err(failure) => self.fail(flight, works, failure, queue, now),
        }
    }

    /// Sends the waiting jobs if they are due, and otherwise returns when they will be. Jobs that wait for a reply to
    /// free the window have no such instant.
    fn send_if_due(&mut self, queue: &mut Queue, now: Instant) -> Option<Instant> {
        let with_leftovers = now >= self.leftovers_paused_until;
        let Some(oldest) = queue.oldest() else {
            if with_leftovers && queue.has_leftovers() {
                self.send(queue, false, now);
            }
            return (!with_leftovers && queue.has_leftovers()).then_some(self.leftovers_paused_until);
        };
        let slack = self.congestion.slack(oldest.timeout());
        let waited = now.saturating_duration_since(oldest.since);
        if let Some(due) = self.linger_until(oldest, queue.waiting_weight()).filter(|due| now < *due) {
            return Some(due);
        }
        self.send(queue, waited > slack / 4, now);
        if queue.oldest().is_some() && waited > slack / 8 {
            self.context.pressure.note(now);
        }
        None
    }

    /// The instant until which the waiting jobs are held back so that more can join their group. `None` if they may
    /// be sent at once.
    fn linger_until(&self, oldest: &Caller, waiting_weight: usize) -> Option<Instant> {
        if waiting_weight >= WORTH_A_CALL * self.calls_in_last_write {
            return None;
        }
        let interval = if self.load > 0 { self.congestion.write_interval() } else { Duration::ZERO };
        let wait =
            interval.max(self.context.settings.batch_wait).min(self.congestion.slack(oldest.timeout()) / 4);
        Some(self.last_write? + wait)
    }

    /// Fills the window with one *write*: a call for each group, back to back. fred flushes after every script, so
    /// they are separate system calls, but a busy Redis reads them all at once.
    fn send(&mut self, queue: &mut Queue, newest_first: bool, now: Instant) {
        let pick = Pick {
            now,
            room: self.congestion.window().saturating_sub(self.load),
            newest_first,
            with_leftovers: now >= self.leftovers_paused_until,
            send_by: |urgency| self.send_by(urgency),
        };
        let metrics = &self.context.metrics;
        let jobs = queue.take(&pick, metrics);
        let Some(first_arrival) = jobs.iter().map(|job| job.caller.since).min() else { return };
        metrics.store_queue_delay.observe(now.saturating_duration_since(first_arrival));

        self.load += jobs.iter().map(|job| job.work.weight).sum::<usize>();
        let timeout = self.usual_timeout.update(&jobs);
        let groups = flight::into_groups(jobs);
        self.last_write = Some(now);
        self.calls_in_last_write = groups.len();
        for group in groups {
            let transport = Arc::clone(&self.context.transport);
            let sample = Sample { sent: now, weight: 0, load: self.load, timeout };
            let clock = *self.clock(group[0].work.tag, now);
            let (flight, call) = flight::launch(transport, self.next_id, group, &clock, sample);
            self.next_id += 1;
            self.flights.push_back(flight);
            self.calls.push(call);
        }
    }

    fn clock(&mut self, tag: Option<Tag>, now: Instant) -> &mut ClockOffset {
        let key = tag.filter(|_| self.context.transport.is_proxy());
        if self.clocks.len() >= MAX_CLOCKS {
            self.clocks.clear();
        }
        self.clocks.entry(key).or_insert_with(|| ClockOffset::guess(now))
    }

    /// The instant after which a job is not worth sending. With nothing in flight every job is, so that a lane
    /// whose Redis was too far away finds out when it no longer is.
    fn send_by(&self, Urgency { deadline, timeout }: Urgency) -> Instant {
        let needed = if self.load > 0 { self.congestion.time_needed(timeout) } else { Duration::ZERO };
        deadline.checked_sub(needed).unwrap_or(deadline)
    }

    fn expire_by(&mut self, instant: Instant) {
        self.next_expiry = Some(self.next_expiry.map_or(instant, |earlier| earlier.min(instant)));
    }

    /// Answers every caller whose time has run out.
    fn expire(&mut self, queue: &mut Queue, now: Instant) {
        let LaneContext { metrics, pressure, .. } = &*self.context;
        let mut next_expiry = queue.shed(|urgency| self.send_by(urgency), now, metrics);
        let callers = self.flights.iter_mut().flat_map(|flight| &mut flight.callers);
        for caller in callers.filter(|caller| caller.is_waiting()) {
            if caller.deadline <= now {
                caller.stop_waiting(MayHaveRun::NoReplyInTime.into());
                metrics.store_late.inc();
                pressure.note(now);
            } else {
                next_expiry = Some(next_expiry.map_or(caller.deadline, |next| next.min(caller.deadline)));
            }
        }
        // The timer is no finer than this, and under overload something is always about to expire.
        self.next_expiry = next_expiry.map(|expiry| expiry.max(now + Duration::from_millis(1)));
    }

    fn deliver(
        &mut self,
        flight: Flight,
        works: Vec<OwnedTransaction>,
        reply: GroupReply,
        queue: &mut Queue,
        now: Instant,
    ) {
        let Flight { tag, callers, sample, .. } = flight;
        let context = Arc::clone(&self.context);
        let LaneContext { metrics, pressure, .. } = &*context;
        if let Some(server_time) = reply.server_time {
            self.clock(tag, now).observe(sample.sent, server_time, now);
        }
        // The reply of a call that had stalled has no weight, and its round trip is that of an outage.
        if sample.weight > 0 {
            self.congestion.observe(&sample, reply.server_time, now);
            metrics.store_latency.observe(now.saturating_duration_since(sample.sent));
            metrics.group_size.observe(works.len() as u64);
            if self.congestion.queueing_delay() > self.congestion.slack(sample.timeout) / 3 {
                pressure.note(now);
            }
        }
        for ((mut caller, work), result) in callers.into_iter().zip(works).zip(reply.results) {
            match result {
                TransactionResult::Applied(statuses) => caller.answer(Ok(statuses)),
                // The server's clock has jumped, or the reply has come back sooner than the last ones did.
                TransactionResult::Late if caller.is_waiting() && now < caller.deadline => {
                    self.expire_by(caller.deadline);
                    queue.retry(Job { work, caller });
                }
                TransactionResult::Late => {
                    metrics.store_late.add(caller.is_waiting().into());
                    queue.fail(Job { work, caller }, NotSent::OutOfTime.into(), |_| true, now, metrics);
                }
                TransactionResult::NotStored(error) => {
                    queue.fail(Job { work, caller }, error.into(), |_| false, now, metrics)
                }
            }
        }
    }

    fn fail(
        &mut self,
        mut flight: Flight,
        works: Vec<OwnedTransaction>,
        failure: CallFailure,
        queue: &mut Queue,
        now: Instant,
    ) {
        let CallFailure { error, late_reply } = failure;
        let metrics = &self.context.metrics;
        // The next connection may lead to another server, at another distance. A proxy reports the loss of its own
        // connections in the same way, and does so most when a server is overloaded.
        let reconnects = match error {
            StoreError::MayHaveRun(MayHaveRun::ConnectionLost(_)) => !self.context.transport.is_proxy(),
            StoreError::NotSent(NotSent::Unavailable(_)) => true,
            _ => false,
        };
        if reconnects {
            self.congestion = Congestion::new(now);
        }
        match (&error, late_reply) {
            // Only a call that was not sent leaves anything to send again.
            (StoreError::NotSent(not_sent), _) => {
                let is_down = matches!(not_sent, NotSent::Unavailable(_));
                for (caller, work) in flight.callers.into_iter().zip(works) {
                    queue.fail(
                        Job { work, caller },
                        error.clone(),
                        |job| !is_down || job.is_refund(),
                        now,
                        metrics,
                    );
                }
                if is_down {
                    self.leftovers_paused_until = now + REFUND_RETRY_PAUSE;
                }
            }
            (StoreError::MayHaveRun(_), None) => {
                flight.callers.iter_mut().for_each(|caller| caller.answer(Err(error.clone().into())));
            }
            (StoreError::MayHaveRun(_), Some(late_reply)) => {
                flight.callers.iter_mut().for_each(|caller| caller.stop_waiting(error.clone()));
                flight.sample.weight = 0;
                let id = flight.id;
                self.flights.push_back(flight);
                self.calls.push(Box::pin(async move {
                    CompletedCall {
                        id,
                        works,
                        result: late_reply.await.ok_or_else(|| MayHaveRun::NoReplyInTime.into()),
                    }
                }));
            }
        }
    }
}
