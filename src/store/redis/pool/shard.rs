//! One thread's connection to one primary: a breaker, and the supervisor that closes it again.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::config::{Endpoint, Topology};
use super::connection::Connection;
use super::deployment::Deployment;
use super::fault::{Fault, FaultKind};
use super::health::Reporter;
use super::login::{self, Role};
use super::probe;
use crate::store::NotSent;

/// The mean pause between attempts on a server that is down.
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// The least time between two probes of a connection whose calls get error replies.
const REPROBE_PAUSE: Duration = Duration::from_secs(1);

pub struct Shard {
    pub address: Endpoint,
    pub name: Arc<str>,
    state: watch::Receiver<State>,
    probe_request: Arc<Notify>,
    _supervisor: AbortOnDropHandle<()>,
}

enum State {
    Untried,
    /// A closed connection stays here while the first attempt to replace it lasts.
    Up(Arc<Connection>),
    /// The breaker is open.
    Down(Fault),
}

impl State {
    /// The connection or the fault. `None` while a connection is being made that is expected to work.
    fn outcome(&self) -> Option<Result<Arc<Connection>, Fault>> {
        match self {
            Self::Untried => None,
            Self::Up(connection) => (!connection.is_closed()).then(|| Ok(Arc::clone(connection))),
            Self::Down(fault) => Some(Err(fault.clone())),
        }
    }
}

impl Shard {
    pub fn start(deployment: &Deployment, address: Endpoint) -> Arc<Self> {
        let name: Arc<str> = match &deployment.config.topology {
            Topology::Sentinel { master, .. } => master.as_str().into(),
            _ => address.to_string().into(),
        };
        let (sender, state) = watch::channel(State::Untried);
        let probe_request = Arc::new(Notify::new());
        let supervisor = Supervisor {
            deployment: deployment.clone(),
            address: address.clone(),
            name: Arc::clone(&name),
            state: sender,
            probe_request: Arc::clone(&probe_request),
            reporter: deployment.registry.reporter(Arc::clone(&name)),
        };
        Arc::new(Self {
            address,
            name,
            state,
            probe_request,
            _supervisor: AbortOnDropHandle::new(tokio::spawn(supervisor.run())),
        })
    }

    pub async fn connection(&self, wait_until: Instant) -> Result<Arc<Connection>, NotSent> {
        let known = self.state.borrow().outcome();
        let outcome = match known {
            Some(outcome) => outcome,
            None => {
                tokio::time::timeout_at(wait_until, self.settled()).await.map_err(|_| NotSent::OutOfTime)?
            }
        };
        outcome.map_err(|fault| NotSent::Unavailable(fault.cause))
    }

    /// Has the connection probed again soon. If that fails, the breaker opens.
    pub fn request_probe(&self) {
        self.probe_request.notify_one();
    }

    /// Waits for the attempt to connect that is under way, if there is one.
    pub async fn settled(&self) -> Result<Arc<Connection>, Fault> {
        let mut state = self.state.clone();
        loop {
            if let Some(outcome) = state.borrow_and_update().outcome() {
                return outcome;
            }
            state.changed().await.map_err(|_| FaultKind::Unreachable.because("Weir is shutting down"))?;
        }
    }
}

struct Supervisor {
    deployment: Deployment,
    address: Endpoint,
    name: Arc<str>,
    state: watch::Sender<State>,
    probe_request: Arc<Notify>,
    reporter: Reporter,
}

impl Supervisor {
    async fn run(mut self) {
        loop {
            let fault = match self.connect().await {
                Ok(connection) => match self.serve(connection).await {
                    Some(fault) => fault,
                    None => continue,
                },
                // A server that has served before hangs up because it is dying, and not over the settings.
                Err(fault) if fault.kind == FaultKind::HungUp && self.deployment.has_served.load(Relaxed) => {
                    Fault::closed()
                }
                Err(fault) => fault,
            };
            self.reporter.down(&fault);
            self.state.send_replace(State::Down(fault));
            self.deployment.refresh.notify_one();
            // Jitter keeps a fleet from reconnecting in step.
            tokio::time::sleep(RECONNECT_PAUSE.mul_f64(0.5 + fastrand::f64())).await;
        }
    }

    async fn connect(&self) -> Result<Connection, Fault> {
        let connection = login::open(&self.address, &self.deployment.config, Role::Data).await?;
        probe::check(&connection, &self.address, &self.deployment).await?;
        Ok(connection)
    }

    /// Offers the connection to callers until it ends, and gives the fault that ended it. A connection that is
    /// merely closed, as by a load balancer, is no outage and gives no fault, unless it had only just been made.
    async fn serve(&mut self, connection: Connection) -> Option<Fault> {
        let connection = Arc::new(connection);
        let began = Instant::now();
        self.deployment.has_served.store(true, Relaxed);
        self.reporter.up();
        self.state.send_replace(State::Up(Arc::clone(&connection)));
        let fault = tokio::select! {
            biased;
            fault = connection.closed() => return (began.elapsed() < RECONNECT_PAUSE).then_some(fault),
            fault = connection.stalled(self.deployment.config.stall_timeout) => fault,
            fault = self.failed_probe(&connection) => fault,
            never = login::follow_password_file(&connection, &self.name, &self.deployment) => match never {},
        };
        connection.abandon(fault.clone());
        Some(fault)
    }

    /// Probes whenever a caller asks for it, and returns when a probe fails.
    async fn failed_probe(&self, connection: &Connection) -> Fault {
        loop {
            self.probe_request.notified().await;
            if let Err(fault) = probe::check(connection, &self.address, &self.deployment).await {
                return fault;
            }
            tokio::time::sleep(REPROBE_PAUSE).await;
        }
    }
}
