//! What a node finds out about itself each second. It needs no store, so it goes on during an outage.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use prost::Message;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::counts::{Counts, Reading};
use super::history::RefusedClient;
use super::node::Fleet;
use super::roster::NodeRecord;
use super::summary::{Client, ClientNames, RuleClients, Summary, within};
use super::tail::Batch;
use crate::algorithm::SECOND;
use crate::clock::micros;
use crate::limiter::RuleHits;
use crate::telemetry::printable;
use crate::telemetry::refusals::NewRefusals;

/// How many of the clients that were refused most in a second go into the history.
const CLIENTS_IN_HISTORY: usize = 20;
const MAX_TEXT_BYTES: usize = 256;

/// What one second leaves for `exchange` to store.
#[derive(Default)]
pub struct Sampled {
    pub summary: bytes::Bytes,
    pub batches: Vec<Batch>,
}

impl Fleet {
    /// Samples at each turn of the fleet's second, so that all nodes count the same seconds, and once more at the end.
    pub(super) async fn sample_each_second(
        self: Arc<Self>,
        samples: watch::Sender<Arc<Sampled>>,
        draining: CancellationToken,
    ) {
        while !draining.is_cancelled() {
            let now = self.now();
            let rest_of_second = tokio::time::sleep(Duration::from_micros(SECOND - now % SECOND));
            draining.run_until_cancelled(rest_of_second).await;
            // The work grows with the rules, and must not hold up the health check.
            let fleet = Arc::clone(&self);
            let Ok(sampled) = tokio::task::spawn_blocking(move || fleet.sample(now / SECOND)).await else {
                return;
            };
            let _ = self.own_history.flush(now / SECOND + 1, true).await;
            let _ = self.own_activities.flush(now / SECOND).await;
            samples.send_replace(Arc::new(sampled));
        }
    }

    /// Ends one second, which is named by its start.
    pub(super) fn sample(&self, second: u64) -> Sampled {
        let (limiter, refusals) = (&self.inputs.limiter, &self.inputs.metrics.refusals);
        let Reading { calls, rules } = self.meter.lock().read(limiter, &self.inputs.metrics);
        limiter.observers().fit_sampling(calls.to_array().iter().sum());
        refusals.collect(Instant::now());
        let refused = refusals.take_new(CLIENTS_IN_HISTORY);
        self.own_history.add(second, calls, &rules, &for_history(&refused, ClientNames::Values));

        let sightings = limiter.observers().sightings.take();
        self.own_activities.add(second, &sightings);
        let mut summary = self.summary(self.settings.clients);
        let batches = self.take_batches();
        let Some(shared) = &self.shared else { return Sampled::default() };
        if self.settings.clients == ClientNames::Values {
            shared.activities.add(second, &sightings);
        }
        if self.settings.clients == ClientNames::Off {
            shared.history.add(second, calls, &rules, &[]);
            summary = Summary { refused: Vec::new(), busiest: Vec::new(), ..summary };
        } else {
            shared.history.add(second, calls, &rules, &for_history(&refused, self.settings.clients));
        }
        Sampled { summary: summary.bounded().encode_to_vec().into(), batches }
    }

    /// This node's figures now, with its clients as values or else as digests.
    pub(super) fn summary(&self, names: ClientNames) -> Summary {
        let (observers, metrics) = (self.inputs.limiter.observers(), &self.inputs.metrics);
        let mut hits = RuleHits::default();
        metrics.for_each_rule_counters(|counters| hits = hits.plus(counters));
        Summary {
            hits: hits.into(),
            rules: self.meter.lock().rules(),
            refused: RuleClients::list(&metrics.refusals.top(), names),
            busiest: RuleClients::list(&observers.busiest(), names),
            unmatched: observers.unmatched.rows(self.inputs.clock.now()),
        }
    }

    /// Takes the calls that were sampled for `weir tail`, and gives this node's own watchers theirs.
    fn take_batches(&self) -> Vec<Batch> {
        let (now, mut batches) = (self.now(), Vec::new());
        let correction = now.wrapping_sub(self.inputs.clock.now());
        for mut sample in self.inputs.limiter.observers().tap.take() {
            sample.calls.iter_mut().for_each(|call| call.at = call.at.wrapping_add(correction));
            let batch = Batch {
                node_id: self.id.clone(),
                node: self.settings.node_name.clone(),
                taken_at: now,
                sample,
            };
            self.watches.lock().deliver(&batch, now);
            batches.push(batch);
        }
        self.aim_the_tap();
        // What only this node's watchers want stays here.
        batches.retain(|batch| self.peers.lock().watches.contains(&batch.sample.filter));
        batches
    }

    /// Has the limiter sample for the filters that are watched through this node or another.
    pub(super) fn aim_the_tap(&self) {
        let mut filters = self.peers.lock().watches.clone();
        filters.extend(self.watches.lock().filters(self.now()));
        self.inputs.limiter.observers().tap.watch(filters);
    }

    pub(super) fn own_record(&self) -> NodeRecord {
        let (limiter, metrics, now) = (&self.inputs.limiter, &self.inputs.metrics, self.now());
        let (rules, reloads) = (limiter.rules(), metrics.reloads());
        let cut = |text: String| printable(text.as_bytes(), MAX_TEXT_BYTES);
        let mut shards = self.inputs.deployments.iter().flat_map(|redis| redis.health().shards);
        let store_problem = shards
            .find(|shard| !shard.connected || shard.problem.is_some())
            .map(|shard| format!("{}: {}", shard.name, shard.problem.as_deref().unwrap_or("not connected")));
        let shares_calls = self.settings.clients == ClientNames::Values;
        NodeRecord {
            id: self.id.clone(),
            name: self.settings.node_name.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started_at: self.started_at,
            written_at: now,
            rules_version: rules.version().to_owned(),
            rules_count: rules.rules().len(),
            rules_loaded_at: reloads
                .loaded
                .and_then(|(_, at)| at.duration_since(SystemTime::UNIX_EPOCH).ok())
                .map(micros),
            rules_error: reloads.error.map(|(message, _)| cut(message.replace('\n', " "))),
            store_problem: store_problem.map(cut),
            shadow_mode: limiter.settings().shadow_mode,
            calls: self.meter.lock().recent_calls,
            busy_percent: metrics.worker_loads.busiest_percent().into(),
            withholds_clients: self.settings.clients == ClientNames::Off,
            watches: if shares_calls { self.watches.lock().filters(now) } else { Vec::new() },
        }
    }
}

fn for_history(refused: &[NewRefusals], names: ClientNames) -> Vec<RefusedClient> {
    let one = |NewRefusals { rule, client, count }: &NewRefusals| {
        let client = Client::new(client, names);
        let (descriptor, is_cut) = within(&client.descriptor, MAX_TEXT_BYTES);
        let counts = match rule.shadow {
            true => Counts { shadow_refused: *count, ..Counts::default() },
            false => Counts { refused: *count, ..Counts::default() },
        };
        let rule = printable(rule.path.as_bytes(), MAX_TEXT_BYTES);
        RefusedClient { rule, descriptor, is_cut: is_cut || client.is_cut, counts }
    };
    refused.iter().map(one).collect()
}
