//! The answers to operators' questions, for the fleet or for this node. Where Redis fails, an answer has this
//! node's own figures and says so.

use std::sync::Arc;

use prost::Message;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::activity::{Activity, Subjects};
use super::counts::Counts;
use super::history::{RefusedClient, Span};
use super::node::{Fleet, Shared};
use super::roster::{NodeRecord, Roster};
use super::summary::{ClientNames, Summary};
use super::tail::{TailPage, TooManyWatches};
use crate::algorithm::{Micros, SECOND};
use crate::limiter::TapFilter;
use crate::store::StoreError;
use crate::telemetry::secrets;

/// The subjects are read from Redis at most this often, however fast people type into the search.
const SUBJECTS_LIFETIME: Micros = 3 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Node,
    Fleet,
}

/// Whose figures an answer has.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Coverage {
    pub scope: Scope,
    /// What a reader should know before trusting them.
    pub warnings: Vec<String>,
}

impl Coverage {
    pub(super) fn of(scope: Scope) -> Self {
        Self { scope, warnings: Vec::new() }
    }

    pub(super) fn this_node_alone(cause: impl std::fmt::Display) -> Self {
        Self {
            scope: Scope::Node,
            warnings: vec![format!("This is only what this node knows, because {cause}.")],
        }
    }
}

/// The live nodes.
pub struct Nodes {
    pub records: Vec<NodeRecord>,
    /// Whether the nodes' rules have differed for more than a moment.
    pub rules_differ: bool,
}

impl Fleet {
    pub async fn nodes(&self, scope: Scope) -> (Coverage, Nodes) {
        let (mut coverage, stored) =
            self.read_shared(scope, async |shared: &Shared| shared.nodes.list().await).await;
        let rules_differ = stored.is_some() && self.peers.lock().rules_differ;
        coverage.warnings.extend(rules_differ.then(|| "The nodes run different rules.".to_owned()));
        (
            coverage,
            Nodes { records: Roster::new(stored.unwrap_or_default(), self.own_record()).nodes, rules_differ },
        )
    }

    /// The sum of the nodes' summaries.
    pub async fn figures(self: &Arc<Self>, scope: Scope) -> (Coverage, Summary) {
        let read = async |shared: &Shared| {
            let roster = Roster::new(shared.nodes.list().await?, self.own_record());
            let others: Vec<_> = roster.nodes.into_iter().filter(|node| node.id != self.id).collect();
            let summaries = shared.read_summaries.lock().await.read(&shared.summaries, &others).await?;
            Ok((summaries, others.iter().any(|node| node.withholds_clients)))
        };
        let (mut coverage, others) = self.read_shared(scope, read).await;
        // Digests of this node's clients add up with those of the others. Alone, it can name them.
        let hides = others.is_some() && self.settings.clients == ClientNames::Digests;
        let names = if hides { ClientNames::Digests } else { ClientNames::Values };
        let (others, some_withhold_clients) = others.unwrap_or_default();
        if some_withhold_clients {
            coverage.warnings.push(
                "The clients of other nodes are left out, because WEIR_FLEET_CLIENTS is off.".to_owned(),
            );
        }
        let fleet = Arc::clone(self);
        let sum = tokio::task::spawn_blocking(move || {
            let others = others.into_iter().filter_map(|other| Summary::decode(other).ok());
            Summary::sum(others.chain([fleet.summary(names)]))
        });
        (coverage, sum.await.unwrap_or_default())
    }

    /// The calls in each step of the span, or the hits of one rule.
    pub async fn history(&self, scope: Scope, span: Span, rule: Option<&str>) -> (Coverage, Vec<Counts>) {
        match self.read_shared(scope, async |shared: &Shared| shared.history.points(span, rule).await).await {
            (coverage, Some(points)) => (coverage, points),
            (coverage, None) => (coverage, self.own_history.points(span, rule).await.unwrap_or_default()),
        }
    }

    /// The clients that were refused most in the span.
    pub async fn refused_in(&self, scope: Scope, span: Span) -> (Coverage, Vec<RefusedClient>) {
        let outcome = if scope == Scope::Fleet && self.settings.clients == ClientNames::Off {
            (Coverage::this_node_alone("WEIR_FLEET_CLIENTS is off"), None)
        } else {
            self.read_shared(scope, async |shared: &Shared| shared.history.refused_clients(span).await).await
        };
        match outcome {
            (coverage, Some(clients)) => (coverage, clients),
            (coverage, None) => (coverage, self.own_history.refused_clients(span).await.unwrap_or_default()),
        }
    }

    /// What is remembered of a descriptor, which has masks in place of credentials.
    pub async fn activity(&self, domain: &str, descriptor: &str) -> (Coverage, Activity) {
        match self.read_values(async |shared: &Shared| shared.activities.of(domain, descriptor).await).await {
            (coverage, Some(activity)) => (coverage, activity),
            (coverage, None) => {
                (coverage, self.own_activities.of(domain, descriptor).await.unwrap_or_default())
            }
        }
    }

    /// The clients and descriptors that have been active lately.
    pub async fn active_subjects(&self) -> (Coverage, Subjects) {
        let read = async |shared: &Shared| {
            let mut last = shared.read_subjects.lock().await;
            if self.now().abs_diff(last.0) > SUBJECTS_LIFETIME {
                *last = (self.now(), shared.activities.subjects().await?);
            }
            Ok(Arc::clone(&last.1))
        };
        match self.read_values(read).await {
            (coverage, Some(subjects)) => (coverage, subjects),
            (coverage, None) => (coverage, self.own_activities.subjects().await.unwrap_or_default()),
        }
    }

    /// The sampled calls that pass the filter and came after the cursor. Asking keeps the sampling going.
    pub async fn tail(
        &self,
        filter: TapFilter,
        after: Option<u64>,
    ) -> Result<(Coverage, TailPage), TooManyWatches> {
        let client = filter.client.as_deref().map(|client| secrets::digest(client.as_bytes()));
        let page = self.watches.lock().ask(TapFilter { client, ..filter }, after, self.now())?;
        self.aim_the_tap();
        // The calls are here already. The read only finds out whether the other nodes' can be among them.
        let reaches_redis = async |shared: &Shared| shared.nodes.get_one(&self.id).await;
        Ok((self.read_values(reaches_redis).await.0, page))
    }

    /// As `read_shared`, for what the nodes store only if descriptors' values may go to Redis.
    async fn read_values<'a, T, F: Future<Output = Result<T, StoreError>>>(
        &'a self,
        read: impl FnOnce(&'a Shared) -> F,
    ) -> (Coverage, Option<T>) {
        if self.settings.clients != ClientNames::Values {
            return (Coverage::this_node_alone("WEIR_FLEET_CLIENTS keeps values out of Redis"), None);
        }
        self.read_shared(Scope::Fleet, read).await
    }

    /// What `read` finds in Redis, or `None` if the answer must come from this node.
    async fn read_shared<'a, T, F: Future<Output = Result<T, StoreError>>>(
        &'a self,
        scope: Scope,
        read: impl FnOnce(&'a Shared) -> F,
    ) -> (Coverage, Option<T>) {
        let Some(shared) = self.shared.as_ref().filter(|_| scope == Scope::Fleet) else {
            return (Coverage::of(scope), None);
        };
        match read(shared).await {
            Ok(found) => {
                let peers = self.peers.lock();
                // A Redis that is full still answers reads, with what the nodes were last able to store.
                let unstored = peers.failure.as_ref().map(|error| {
                    format!("Figures may be missing, because this node could not store its own: {error}.")
                });
                (Coverage { scope, warnings: Vec::from_iter(unstored) }, Some(found))
            }
            Err(error) => (Coverage::this_node_alone(error), None),
        }
    }
}
