//! The wiring: the order in which the parts start, and the order in which they stop.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::health::NodeHealth;
use super::installer::Installer;
use super::migration::{RedisMigration, convert_audit_file};
use super::signals::{Signals, Stop};
use super::stores::{Connected, Stores};
use crate::adapt::Adapter;
use crate::admin::kinds::Resource;
use crate::admin::{Admin, DomainScope, Tokens};
use crate::events::Publisher;
use crate::failure::Failure;
use crate::fleet::{Change, Fleet, FleetInputs};
use crate::ledger::Ledger;
use crate::limiter::{Engine, EngineInputs, Limiter};
use crate::overrides::Collections;
use crate::server::grpc::GrpcServer;
use crate::server::http::ServicePort;
use crate::server::{Acceptor, Address, Health, Listener, ServerSettings, TlsPort, http};
use crate::settings::Settings;
use crate::shared_state::{Collection, SharedState};
use crate::source;
use crate::store::Saver;
use crate::store::redis::{Deployment, evictions};
use crate::telemetry::settings::PrometheusSettings;
use crate::telemetry::{Metrics, prometheus_routes};

/// How long a stopping node waits for the store to take its leases back. Buckets whose leases are not back by then
/// refill as usual.
const RETURN_LEASES_WITHIN: Duration = Duration::from_secs(2);

pub struct Service {
    /// What is listening, in one line.
    pub summary: String,
    settings: ServerSettings,
    health: Arc<Health>,
    limiter: Limiter,
    grpc: GrpcServer,
    events: Arc<Publisher>,
    ledger: Arc<Ledger>,
    saver: Option<Saver>,
    collections: Collections,
    /// Tells `tasks` and the gRPC server to finish their open calls and accept no more.
    draining: CancellationToken,
    /// What the drain waits for.
    tasks: TaskTracker,
}

impl Service {
    pub async fn start(settings: Settings, metrics: Arc<Metrics>) -> Result<Self, Failure> {
        let Settings {
            server,
            source,
            redis,
            limiter,
            answers,
            admin,
            fleet,
            overrides,
            telemetry,
            saving,
            webhook,
        } = settings;
        let (draining, tasks) = (CancellationToken::new(), TaskTracker::new());
        let answers = Arc::new(answers);
        let health_needs_store = redis.as_ref().is_some_and(|redis| redis.health_check_active_connection);
        let key_prefix = limiter.key_prefix.clone();
        let inputs = EngineInputs { metrics: metrics.clone(), ..EngineInputs::default() };
        let engine = Engine::new(limiter, inputs.clone());
        let stores = Stores::new(engine.clone(), redis, &metrics);
        if let Some(prometheus) = telemetry.prometheus {
            serve_metrics(prometheus, metrics.clone(), server.http_limits)?;
        }

        // Load the rules.
        let on_cluster = stores.deployments().any(Deployment::is_cluster);
        let needs_all_rules = !source.start_without_rules;
        source::start(source, Arc::new(Installer::new(engine.clone(), metrics.clone(), on_cluster))).await?;
        let checks = NodeHealth {
            stores: stores.clone(),
            needs_rules: server.health_needs_rules,
            needs_store: health_needs_store,
            needs_all_rules,
            tables: inputs.tables.clone(),
            has_started: false.into(),
        };
        let health = Health::new(checks, draining.clone());

        // Connect to the store, from this thread and from each gRPC thread at once.
        let for_workers = stores.clone();
        let worker_metrics = metrics.clone();
        let connect = async move || {
            tokio::spawn(async move { worker_metrics.worker_loads.follow_this_thread().await });
            for_workers.connect().await.map(|connected| connected.limiter)
        };
        let http_port = ServicePort::new(
            server.http_limits,
            server.json_from,
            server.forward_auth,
            answers.clone(),
            health.clone(),
            draining.clone(),
        );
        let workers = GrpcServer::start(
            &server.grpc,
            answers,
            metrics.clone(),
            &health,
            http_port.clone(),
            draining.clone(),
            connect,
        );
        let (Connected { limiter, redis, per_second }, grpc) =
            try_join(async { Ok(stores.connect().await?) }, workers).await?;
        limiter.adopt_counters().await;
        let upkeep = limiter.clone();
        tokio::spawn(async move { upkeep.maintain().await });
        tokio::spawn(limiter.clone().keep_drained_through_reloads());
        for pool in redis.iter().chain(&per_second) {
            tokio::spawn(evictions::watch(pool.clone(), metrics.clone()));
        }
        let store = if redis.is_some() { "Redis" } else { "this process's memory" };

        // Read what the nodes share.
        let state = match redis {
            Some(pool) => SharedState::in_redis(inputs.node_id, inputs.clock.clone(), pool, &key_prefix),
            None => SharedState::embedded(inputs.node_id, inputs.clock.clone(), overrides.keeping.clone()),
        };
        let collections = Collections::open(&overrides, &state, &inputs.tables)?;
        if let Some(state_file) = overrides.keeping.path() {
            convert_audit_file(state_file, &state)?;
        }
        let ledger = limiter.open_ledger(&state, &collections.spending)?;
        let events = limiter.publish_events(webhook, &state)?;
        let deployments: Vec<_> = stores.deployments().cloned().collect();
        let fleet_inputs = FleetInputs {
            limiter: limiter.clone(),
            metrics: metrics.clone(),
            clock: inputs.clock,
            state: state.clone(),
            deployments: deployments.clone(),
            node_count: inputs.node_count,
        };
        let fleet = Fleet::new(fleet, fleet_inputs)?;
        tokio::join!(
            start_collection(&collections.overrides, &fleet),
            start_collection(&collections.assignments, &fleet),
            start_collection(&collections.boosts, &fleet),
            start_collection(&collections.blocks, &fleet),
            start_collection(&collections.exemptions, &fleet),
            start_collection(&collections.lists, &fleet),
            start_collection(&collections.pins, &fleet),
            start_collection(&collections.shadows, &fleet),
            start_collection(&collections.grants, &fleet),
            start_collection(&collections.spending, &fleet),
            collections.start_digest_key(state.is_in_redis()),
        );
        let (pins, audit) = (collections.pins.clone(), fleet.audit.clone());
        RedisMigration { state: state.clone(), tables: inputs.tables.clone(), pins, audit }.start().await;
        tokio::spawn(state.clone().drive_collections());
        let pools = Adapter::new(state, inputs.pools, inputs.tables, metrics.clone());
        pools.start().await;
        fleet.start(&tasks, &draining);

        let saver = saving.map(|settings| engine.keep_saved(&settings)).transpose()?;
        ledger.recover(saver.as_ref().and_then(|saver| saver.restored_from)).await?;
        ledger.start().await;

        // Open the ports. gRPC is last, so that a node which takes calls has all the others open.
        health.start().await;
        let mut listening = Vec::new();
        let listener = Listener::bind("HTTP", &server.http, server.http_limits.max_connections)?;
        let tls = server.http_tls.clone().map(|tls| Acceptor::start(TlsPort::Http, tls)).transpose()?;
        listening.push(format!("{} ({})", listener.address(), if tls.is_some() { "HTTPS" } else { "HTTP" }));
        tasks.spawn(http_port.serve(listener, tls, limiter.clone(), grpc.hand_over()));
        let listener = Listener::bind("debug", &server.debug, server.http_limits.max_connections)?;
        listening.push(format!("{} (debug)", listener.address()));
        let routes = http::debug_routes(engine.clone(), metrics.clone());
        tasks.spawn(http::serve(listener, routes, server.http_limits, draining.clone()));
        if let Some(listener) = admin.bind(server.http_limits.max_connections)? {
            let tokens = Tokens::start(admin.token, admin.tokens_file, admin.least_token_bytes)?;
            let tls = admin.tls.map(|tls| Acceptor::start(TlsPort::Admin, tls)).transpose()?;
            let scheme = if tls.is_some() { "https" } else { "http" };
            listening.push(format!("{scheme}://{} (console)", listener.address()));
            let limits = http::HttpLimits { routes_read_bodies: true, ..server.http_limits };
            let routes = Admin {
                limiter: limiter.clone(),
                metrics,
                collections: collections.clone(),
                ledger: ledger.clone(),
                fleet,
                pools,
                deployments,
                scope: DomainScope::default(),
            }
            .routes(tokens, limits.timeout);
            tasks.spawn(http::serve_with_tls(listener, tls, routes, limits, draining.clone()));
        }
        let listener = Listener::bind("gRPC", &server.grpc.address, server.grpc.max_connections)?;
        listening.insert(0, format!("{} (gRPC)", listener.address()));
        tasks.spawn(grpc.serve(listener));

        let (listening, rules) = (listening.join(", "), engine.rules().rules().len());
        let plural = if rules == 1 { "" } else { "s" };
        let summary =
            format!("Weir is listening on {listening}, with {rules} rule{plural} counted in {store}");
        Ok(Self {
            summary,
            settings: server,
            health,
            limiter,
            grpc,
            events,
            ledger,
            saver,
            collections,
            draining,
            tasks,
        })
    }

    /// Serves until a signal comes, and then stops gracefully. A further signal cuts short the shutdown delay, the
    /// drain or the repair of Redis. It fails if the store then lacks usage, or something that operators have set.
    pub async fn run_until_stopped(self, signals: &mut Signals) -> ExitCode {
        let Self {
            settings, health, limiter, grpc, events, ledger, saver, collections, draining, tasks, ..
        } = self;
        let stop = signals.next().await;
        health.fail_for_shutdown().await;

        // Envoy does not retry, so calls are served until it has had time to drop this node.
        let delay = if stop == Stop::Terminate { settings.shutdown_delay } else { Duration::ZERO };
        tracing::info!("stopping: the health check fails, and the drain begins in {delay:?}");
        tokio::select! {
            () = sleep(delay) => {}
            _ = signals.next() => {}
        }

        draining.cancel();
        tasks.close();
        tokio::select! {
            () = tasks.wait() => {}
            () = sleep(settings.drain_timeout) => tracing::warn!("closing the connections that did not drain in time"),
            _ = signals.next() => {}
        }

        if timeout(RETURN_LEASES_WITHIN, limiter.return_leases()).await.is_err() {
            tracing::warn!("the store did not take the leases back in time");
        }
        let ((), mut is_usage_kept) = tokio::join!(events.finish(), ledger.finish());
        // The workers end last, so that they can still send the refunds of callers who have left.
        drop(grpc);
        if let Some(saver) = saver {
            is_usage_kept &= saver.finish().await;
        }
        if is_usage_kept {
            ledger.close().await;
        }
        tokio::select! {
            () = collections.finish() => {}
            _ = signals.next() => {}
        }
        let unstored = collections.unstored().join(", ");
        if !unstored.is_empty() {
            tracing::error!(
                "stopped before Redis had {unstored} back; unless another node has them, import a backup"
            );
            return ExitCode::FAILURE;
        }
        tracing::info!("stopped");
        if is_usage_kept { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

async fn start_collection<K: Resource>(collection: &Arc<Collection<K>>, fleet: &Arc<Fleet>) {
    let fleet = Arc::clone(fleet);
    let log = move |target, value: K| {
        fleet.log_expiry(Change::of_target::<K>("expired", &target).old(&value.fields()))
    };
    Arc::clone(collection).start(log).await;
}

/// Starts the Prometheus listener. It runs from before the rules load until after the drain, so that both can be
/// watched.
fn serve_metrics(
    settings: PrometheusSettings,
    metrics: Arc<Metrics>,
    limits: http::HttpLimits,
) -> Result<(), Failure> {
    let address = Address::Tcp { host: settings.host.clone(), port: settings.port };
    let listener = Listener::bind("Prometheus", &address, limits.max_connections)
        .map_err(|error| format!("PROMETHEUS_ADDR: {error}"))?;
    tracing::info!(address = %listener.address(), path = settings.path, "listening for Prometheus");
    tokio::spawn(http::serve(
        listener,
        prometheus_routes(settings, metrics),
        limits,
        CancellationToken::new(),
    ));
    Ok(())
}
