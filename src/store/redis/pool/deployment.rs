//! What every thread shares about one Redis deployment: its settings, layout and health.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::{Mutex, Notify, watch};

use super::config::{ServerConfig, Topology};
use super::fault::Fault;
use super::health::{DeploymentHealth, HealthRegistry, Reporter};
use super::layout::Layout;
use crate::telemetry::Metrics;

/// What is known of a deployment's layout.
#[derive(Clone)]
pub(super) enum Discovered {
    /// The first attempt to learn the layout has not ended.
    Pending,
    Known(Arc<Layout>),
    /// No attempt has succeeded so far.
    Failed(Fault),
}

#[derive(Clone)]
pub struct Deployment(Arc<Shared>);

pub struct Shared {
    pub(super) config: ServerConfig,
    pub(super) registry: Arc<HealthRegistry>,
    pub(super) layout: watch::Sender<Discovered>,
    /// Asks for a cluster's slot map to be read again soon.
    pub(super) refresh: Notify,
    /// Whether any server has passed a probe since this process started.
    pub(super) has_served: AtomicBool,
    /// Whether the latest connection proved that one server holds the keys of every hash tag.
    pub(super) holds_every_tag: AtomicBool,
    /// Held by the one thread that keeps the layout current for all.
    pub(super) discovery: Mutex<()>,
}

impl Deref for Deployment {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Deployment {
    pub fn new(config: ServerConfig, metrics: Arc<Metrics>) -> Self {
        let layout = match &config.topology {
            Topology::Single(address) => Discovered::Known(Arc::new(Layout::whole(address.clone()))),
            _ => Discovered::Pending,
        };
        Self(Arc::new(Shared {
            config,
            registry: Arc::new(HealthRegistry::new(metrics)),
            layout: watch::Sender::new(layout),
            refresh: Notify::new(),
            has_served: AtomicBool::new(false),
            holds_every_tag: AtomicBool::new(false),
            discovery: Mutex::new(()),
        }))
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.config.topology, Topology::Cluster { .. })
    }

    pub fn health(&self) -> DeploymentHealth {
        self.registry.snapshot()
    }

    /// Whether no server has ever served this process, for a reason that points to the settings: a refused
    /// login, say, or a failed TLS handshake.
    pub fn is_misconfigured(&self) -> bool {
        !self.has_served.load(Relaxed) && self.registry.blames_the_settings()
    }

    /// What the deployment is called while its shards are unknown.
    pub(super) fn name(&self) -> Arc<str> {
        match &self.config.topology {
            Topology::Single(address) => address.to_string().into(),
            Topology::Sentinel { master, .. } => master.as_str().into(),
            Topology::Cluster { seeds } => {
                seeds.iter().map(ToString::to_string).collect::<Vec<_>>().join(",").into()
            }
        }
    }
}

/// Hands what Sentinel or Cluster says about the layout to every thread, and reports when it says nothing.
pub struct LayoutPublisher {
    deployment: Deployment,
    /// Reports the outage under the deployment's name while no shard is known.
    outage: Option<Reporter>,
    /// Whether the log already says that the layout cannot be refreshed.
    has_warned: bool,
}

impl LayoutPublisher {
    pub fn new(deployment: Deployment) -> Self {
        Self { deployment, outage: None, has_warned: false }
    }

    pub fn found(&mut self, layout: Layout) {
        self.confirmed();
        self.deployment.layout.send_replace(Discovered::Known(Arc::new(layout)));
        if let Some(mut reporter) = self.outage.take() {
            reporter.up();
        }
    }

    /// Notes that the layout in force has been read again, so that the next failure is logged anew.
    pub fn confirmed(&mut self) {
        if std::mem::take(&mut self.has_warned) {
            tracing::info!("a failover of Redis at {} would be noticed again", self.deployment.name());
        }
    }

    /// A layout that was once known stays in force.
    pub fn failed(&mut self, fault: Fault) {
        let deployment = &self.deployment;
        let is_known = matches!(*deployment.layout.borrow(), Discovered::Known(_));
        if !is_known {
            self.outage.get_or_insert_with(|| deployment.registry.reporter(deployment.name())).down(&fault);
            deployment.layout.send_replace(Discovered::Failed(fault));
        } else if !self.has_warned {
            self.has_warned = true;
            let name = deployment.name();
            tracing::warn!("a failover of Redis at {name} would go unnoticed for now: {}", fault.cause);
        }
    }
}
