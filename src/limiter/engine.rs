//! The state that the limiters of all threads share.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use arc_swap::ArcSwap;
use tokio::sync::Semaphore;

use super::accounting::Accounting;
use super::active::{ActiveRules, retire};
use super::call_log::CallLog;
use super::expand;
use super::observe::Observers;
use super::penalty_notes::PenaltyNotes;
use super::prepare::{Preparation, PreparedRequest, TooManyLimits};
use super::request::{Descriptor, Request};
use super::reservations::Reservations;
use super::second_look::SecondLooks;
use super::settings::LimiterSettings;
use super::stages::Stages;
use crate::adapt::PoolTable;
use crate::clock::Clock;
use crate::events::Outbox;
use crate::ledger::Journal;
use crate::overrides::Tables;
use crate::rules::{Domain, Entry, RuleSet};
use crate::shared_state::NodeId;
use crate::store::redis::Witness;
use crate::store::{MemoryStore, Pressure, SaveError, SaveSettings, Saver};
use crate::telemetry::Metrics;

/// What an engine has in common with the other parts of the service.
#[derive(Clone, Default)]
pub struct EngineInputs {
    pub node_id: NodeId,
    pub metrics: Arc<Metrics>,
    pub clock: Clock,
    /// What operators have set, which the collections in `overrides` keep current.
    pub tables: Arc<Tables>,
    /// The amounts of the adaptive pools, which the adapter keeps current.
    pub pools: Arc<PoolTable>,
    /// The number of live nodes, which the fleet keeps current. Zero until it has counted.
    pub node_count: Arc<AtomicU32>,
}

/// The rules in force and the parts of the limiter, which threads share. There is one engine in a process, and one
/// `Limiter` on it for each thread. No part knows the engine.
pub struct Engine {
    pub(super) settings: LimiterSettings,
    pub(super) metrics: Arc<Metrics>,
    pub(super) clock: Clock,
    pub(super) tables: Arc<Tables>,
    pub(super) pools: Arc<PoolTable>,
    pub(super) rules: ArcSwap<ActiveRules>,
    /// The embedded store or, beside Redis, what the `outage` stage keeps.
    pub(super) memory: Arc<MemoryStore>,
    pub(super) pressure: Arc<Pressure>,
    pub(super) witness: Arc<Witness>,
    pub(super) stages: Arc<Stages>,
    pub(super) reservations: Reservations,
    /// One permit for each call that a leaky bucket may be holding.
    pub(super) held_calls: Semaphore,
    pub(super) second_looks: SecondLooks,
    pub(super) accounting: Accounting,
    pub(super) events: Arc<Outbox>,
    pub(super) penalty_notes: PenaltyNotes,
    pub(super) observers: Observers,
    pub(super) call_log: CallLog,
}

impl Engine {
    pub fn new(settings: LimiterSettings, inputs: EngineInputs) -> Arc<Self> {
        let EngineInputs { node_id, metrics, clock, tables, pools, node_count } = inputs;
        let memory = Arc::new(MemoryStore::new(settings.memory_buckets, metrics.clone()));
        let pressure = Arc::<Pressure>::default();
        let losses = &memory.usage.losses;
        let journal = Arc::new(Journal::new(settings.journal_lines, losses.clone(), metrics.clone()));
        Arc::new(Self {
            witness: Arc::new(Witness::new(node_id.get(), losses.clone())),
            rules: ArcSwap::from_pointee(ActiveRules::placeholder()),
            stages: Arc::new(Stages::new(
                &settings,
                &metrics,
                &clock,
                memory.clone(),
                pressure.clone(),
                node_count,
                journal,
            )),
            reservations: Reservations::new(
                memory.clone(),
                pools.clone(),
                tables.clone(),
                metrics.clone(),
                clock.clone(),
            ),
            held_calls: Semaphore::new(settings.max_held_calls),
            second_looks: SecondLooks::default(),
            accounting: Accounting::new(metrics.clone(), settings.near_limit_ratio),
            events: Arc::new(Outbox::new(metrics.clone())),
            penalty_notes: PenaltyNotes::default(),
            observers: Observers::new(metrics.clone(), tables.clone(), clock.clone()),
            call_log: CallLog::default(),
            settings,
            metrics,
            clock,
            tables,
            pools,
            memory,
            pressure,
        })
    }

    /// Puts a rule set in force. Requests that have begun finish under the rules that they began with.
    pub fn install(&self, rules: impl Into<Arc<RuleSet>>) {
        let rules = rules.into();
        let mut pools =
            rules.rules().iter().flat_map(|rule| &rule.limits).filter_map(|limit| limit.pool.as_ref());
        self.pools.set_wanted(pools.any(|pool| pool.adapt.is_some()));
        let replaced = self.rules.swap(Arc::new(ActiveRules::new(rules, &self.metrics)));
        if !replaced.is_placeholder {
            self.stages.books.journal.retire(&replaced.set, self.settings.usage_retention);
            retire(replaced);
        }
    }

    /// Restores the embedded store from its file, and keeps saving it there.
    pub fn keep_saved(&self, settings: &SaveSettings) -> Result<Saver, SaveError> {
        Saver::start(Arc::clone(&self.memory), settings, self.clock.clone())
    }

    /// The rule set in force.
    pub fn rules(&self) -> Arc<RuleSet> {
        Arc::clone(&self.rules.load().set)
    }

    pub fn tables(&self) -> &Tables {
        &self.tables
    }

    /// Whether any rule set has been installed, even an empty one.
    pub fn has_loaded_rules(&self) -> bool {
        !self.rules.load().is_placeholder
    }

    #[inline]
    pub(super) fn prepare(
        &self,
        rules: &ActiveRules,
        domain: &Domain,
        request: &Request,
        is_exempt: bool,
    ) -> Result<PreparedRequest, TooManyLimits> {
        let Self { tables, pools, settings, clock, stages, .. } = self;
        Preparation {
            request,
            is_exempt,
            domain,
            rules,
            tables,
            pools,
            adoption: &stages.adoption,
            settings,
            clock,
        }
        .run()
    }

    /// Prepares a look at one descriptor, and at the `limits` that are `per` its entries.
    pub(super) fn prepare_look(&self, domain: &str, entries: &[Entry]) -> PreparedRequest {
        self.prepare_alone(domain, entries, true)
    }

    /// Prepares a request of one descriptor: a look that costs nothing, or else a plain check.
    pub(super) fn prepare_alone(&self, domain: &str, entries: &[Entry], is_look: bool) -> PreparedRequest {
        let rules = self.rules.load();
        let Some(domain) = rules.set.domain(domain.as_bytes()) else { return PreparedRequest::default() };
        let descriptor =
            |entries| Descriptor { entries, cost: is_look.then_some(0), ..Descriptor::default() };
        let descriptors = expand::of_subject(domain, entries).into_iter().map(descriptor).collect();
        self.prepare(&rules, domain, &Request { descriptors, is_look, ..Request::default() }, false)
            .unwrap_or_default()
    }
}
