//! Takes a request through the four parts of a check.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SemaphorePermit;
use tokio::time::Instant;

use super::applied::{AppliedLimit, CheckOutcome};
use super::deadlines::Deadlines;
use super::engine::Engine;
use super::expand::expand;
use super::outcome::{Blocked, Outcome, RequestError, Verdict};
use super::prepare::{PreparedRequest, ResolvedDescriptor, TooManyLimits};
use super::request::{Intent, Request};
use super::{events, pools, reservations, second_look};
use crate::algorithm::Algorithm;
use crate::overrides::{Asker, Treatment};
use crate::rules::Domain;
use crate::store::redis::{Batcher, BatcherSettings, Keys, Pool, ScriptRunner};
use crate::store::{Store, StoreError};
use crate::telemetry::Metrics;

/// One thread's limiter: the shared engine, and this thread's own handle on the store.
#[derive(Clone)]
pub struct Limiter {
    pub(super) engine: Arc<Engine>,
    pub(super) store: Store,
}

impl Limiter {
    pub fn embedded(engine: Arc<Engine>) -> Self {
        Self { store: Store::Memory(Arc::clone(&engine.memory), engine.clock.clone()), engine }
    }

    pub fn on_redis(engine: Arc<Engine>, main: Arc<Pool>, per_second: Option<Arc<Pool>>) -> Self {
        let settings = &engine.settings;
        let batcher_settings =
            BatcherSettings { max_waiting: settings.store_queue, batch_wait: settings.batch_wait };
        let batcher = |pool| {
            let keys = Keys::new(&settings.key_prefix);
            let mut runner =
                ScriptRunner::new(pool, keys, settings.expiry_jitter, Arc::clone(&engine.metrics));
            runner.usage.witness = Arc::clone(&engine.witness);
            runner.usage.clock = engine.clock.clone();
            runner.usage.timeout = settings.store_timeout;
            Arc::new(Batcher::new(
                runner,
                batcher_settings,
                Arc::clone(&engine.pressure),
                Arc::clone(&engine.metrics),
            ))
        };
        let store = Store::Redis { main: batcher(main), per_second: per_second.map(batcher) };
        Self { engine, store }
    }

    /// A limiter for another engine that counts in the same store, as the nodes of a simulated fleet do.
    pub fn on_same_store(&self, engine: Arc<Engine>) -> Self {
        Self { engine, store: self.store.clone() }
    }

    /// Checks the request against all of its limits, charges them if it is admitted, and counts it in the
    /// metrics. Under a leaky bucket, the outcome comes when it is the request's turn.
    pub async fn check(&self, request: &Request) -> Result<Outcome, RequestError> {
        let mut hold_permit = None;
        let result = self.decide_and_count(request, Instant::now(), &mut hold_permit).await;
        if let Some(turn) = self.wait_for_turn(&result) {
            turn.await;
        }
        result
    }

    /// The wait of an outcome that a leaky bucket holds.
    pub(super) fn wait_for_turn(
        &self,
        result: &Result<Outcome, RequestError>,
    ) -> Option<impl Future<Output = ()> + use<'_>> {
        let delay = result.as_ref().ok()?.delay;
        (delay > 0 && self.engine.settings.hold_answers)
            .then(|| Box::pin(hold(Duration::from_micros(delay), &self.engine.metrics)))
    }

    pub(super) async fn decide_and_count<'a>(
        &'a self,
        request: &Request,
        started: Instant,
        hold_permit: &mut Option<SemaphorePermit<'a>>,
    ) -> Result<Outcome, RequestError> {
        let Engine { metrics, observers, call_log, rules, .. } = &*self.engine;
        metrics.requests.inc();
        let result = self.decide(request, started, hold_permit).await;
        // The response time leaves out a leaky bucket's hold, because that delay is intended.
        metrics.response_time.observe(started.elapsed());
        let request = result.as_ref().map_or(request, |outcome| outcome.checked(request));
        observers.record(rules, request, &result);
        call_log.record(metrics, request, &result);
        match &result {
            Ok(_) => {}
            Err(RequestError::Store(_)) => metrics.store_errors.inc(),
            Err(_) => metrics.service_errors.inc(),
        }
        result
    }

    /// The outcome of a request that is too large for its protocol to read.
    pub fn check_unread(&self) -> Outcome {
        self.engine.metrics.requests.inc();
        let outcome = self.refuse_oversized();
        self.engine.observers.count(Verdict::of(Some(&outcome)));
        outcome
    }

    /// Reaches the outcome, without holding it. If a leaky bucket may have to hold the answer, this leaves a permit
    /// in `hold_permit`, provided that one is free.
    pub(super) async fn decide<'a>(
        &'a self,
        request: &Request,
        started: Instant,
        hold_permit: &mut Option<SemaphorePermit<'a>>,
    ) -> Result<Outcome, RequestError> {
        let Self { engine, store } = self;
        let shadow_mode = engine.settings.shadow_mode;

        // Classify.
        if request.domain.is_empty() {
            return Err(RequestError::NoDomain);
        } else if request.descriptors.is_empty() {
            return Err(RequestError::NoDescriptors);
        } else if request.is_oversized() {
            return Ok(self.refuse_oversized());
        }
        let rules = engine.rules.load_full();
        let Some(domain_index) = rules.set.domain_index(&request.domain) else {
            if rules.is_placeholder {
                return Err(RequestError::NoRules);
            } else if rules.set.misses(&request.domain) {
                return Err(RequestError::DomainNotLoaded);
            }
            engine.metrics.domain_not_found(&request.domain);
            return Ok(Outcome::new(rules, None, PreparedRequest::default(), shadow_mode));
        };
        let domain = &rules.set.domains()[domain_index];
        let expanded = expand(domain, request);
        let (sent, request) = (request, expanded.as_deref().unwrap_or(request));
        let (mut blocked, is_exempt) = if engine.tables.standings.is_empty() {
            (None, false)
        } else {
            self.find_standing(domain, sent, request)
        };
        if let Some(blocked) = blocked.take_if(|_| !shadow_mode && !request.may_settle()) {
            return Ok(Outcome { expanded, ..Outcome::blocked(rules, domain_index, blocked, shadow_mode) });
        }

        // Resolve.
        let mut prepared = match engine.prepare(&rules, domain, request, is_exempt) {
            Ok(prepared) => prepared,
            Err(TooManyLimits) => return Ok(self.refuse_oversized()),
        };
        let has_reports = prepared.descriptors.iter().any(ResolvedDescriptor::is_report);
        if has_reports {
            engine.reservations.read_reports(store, &engine.stages.outage, domain, request, &mut prepared);
        }
        if let Some(blocked) = blocked.take_if(|_| !prepared.block()) {
            return Ok(Outcome { expanded, ..Outcome::blocked(rules, domain_index, blocked, shadow_mode) });
        }

        // Decide.
        if prepared.limits.iter().any(|applied| applied.check.params.algorithm == Algorithm::LeakyBucket) {
            *hold_permit = engine.held_calls.try_acquire().ok();
        }
        let deadlines = Deadlines::new(&engine.settings, started, request.timeout, hold_permit.is_some());
        engine.stages.run(store, &mut prepared.limits, deadlines).await?;
        if second_look::is_wanted(&prepared.limits) {
            Box::pin(self.look_again(&mut prepared.limits, deadlines)).await?;
        }
        if pools::are_met(&prepared.limits) {
            pools::conclude(&engine.pools, &engine.metrics, request, &mut prepared);
        }
        if has_reports {
            reservations::accept_reports(&mut prepared.limits);
        }
        let mut outcome = Outcome::new(rules, Some(domain_index), prepared, shadow_mode);
        outcome.delay = deadlines.cap_delay(outcome.delay);

        // Record. Until the node has read what operators have set, an event might be about a limit that is not the
        // client's.
        if !request.is_look {
            if blocked.is_none() {
                engine.accounting.record(request, &outcome);
            }
            if engine.tables.are_known() {
                events::watch(&engine.events, &engine.penalty_notes, &engine.metrics, request, &outcome);
            }
        }
        if let Some(error) = outcome.error() {
            return Err(error.clone().into());
        }
        outcome.ticket = engine.reservations.issue(store, request, &outcome);
        outcome.expanded = expanded;
        Ok(match blocked {
            Some(blocked) => Outcome {
                ticket: outcome.ticket,
                expanded: outcome.expanded,
                ..Outcome::blocked(outcome.rules, domain_index, blocked, shadow_mode)
            },
            None => outcome,
        })
    }

    /// Judges a request afresh if the places that it lacked come free soon. A struggling store is spared this, and so
    /// is a replay, whose clock does not move meanwhile.
    async fn look_again(
        &self,
        limits: &mut Vec<AppliedLimit>,
        deadlines: Deadlines,
    ) -> Result<(), StoreError> {
        let Self { engine, store } = self;
        let may_wait =
            engine.settings.hold_answers && !engine.settings.shadow_mode && engine.pressure.level() == 0.0;
        if may_wait && engine.second_looks.find_room(store, limits, deadlines).await {
            limits.iter_mut().for_each(|applied| applied.outcome = CheckOutcome::Unchecked);
            engine.stages.run(store, limits, deadlines).await?;
        }
        Ok(())
    }

    /// A block comes before every limit, so a blocked request spends nothing. The cost of a request that was
    /// admitted before the block still counts. Gives the block, and whether the request is exempt.
    fn find_standing(
        &self,
        domain: &Domain,
        sent: &Request,
        request: &Request,
    ) -> (Option<Box<Blocked>>, bool) {
        let Engine { tables, clock, metrics, .. } = &*self.engine;
        let askers = request.descriptors.iter().enumerate().filter_map(|(index, descriptor)| {
            let intent = request.intent_of(descriptor);
            let as_sent = sent.descriptors.get(index).map_or(&[][..], |sent| &sent.entries);
            let asker = Asker { entries: &descriptor.entries, as_sent, can_be_blocked: intent.asks() };
            (intent != Intent::Report).then_some((index, asker))
        });
        match tables.standings.find(&domain.name, askers) {
            None => (None, false),
            Some(exemption) if exemption.treatment == Treatment::Exempt => {
                metrics.exempt_requests.add(u64::from(!request.is_look));
                (None, true)
            }
            Some(block) => {
                let retry_in = block.found.expires_at.map(|end| end.saturating_sub(clock.now()));
                (Some(Box::new(Blocked { descriptor: block.descriptor, retry_in })), false)
            }
        }
    }

    fn refuse_oversized(&self) -> Outcome {
        self.engine.metrics.oversized_requests.inc();
        Outcome::oversized(self.engine.rules.load_full(), self.engine.settings.shadow_mode)
    }
}

async fn hold(delay: Duration, metrics: &Metrics) {
    /// Lowers the gauge of held calls when dropped, so that a caller who hangs up is not counted for ever.
    struct Held<'a>(&'a Metrics);

    impl Drop for Held<'_> {
        fn drop(&mut self) {
            self.0.held_calls.dec();
        }
    }

    metrics.held_calls.inc();
    let _held = Held(metrics);
    tokio::time::sleep(delay).await;
}
