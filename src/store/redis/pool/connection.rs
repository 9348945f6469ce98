//! One connection to one server. It is never reopened, so nothing sent on it is ever sent again.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use fred::prelude::{Client, ClientLike, Config, ConnectionConfig, TcpConfig, Value};
use fred::types::{ClusterHash, CustomCommand, Resp3Frame};
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::config::Login;
use super::error_reply::ErrorReplyKind;
use super::fault::{Fault, FaultKind};
use super::tunnel::Tunnel;

/// A value, or the text of an error reply.
pub type Reply = Result<Value, String>;

/// The reply of a stalled server, or `None` if it does not come.
pub type LateReply = BoxFuture<'static, Option<Bytes>>;

/// How long a stalled server's replies are waited for.
const LATE_REPLY_WAIT: Duration = Duration::from_secs(60);

pub struct Connection {
    /// The login that the connection was opened with.
    pub first_login: Option<Login>,
    client: Client,
    closure: Arc<Closure>,
    /// Whether a reply has come since [`Self::stalled`] last looked.
    answered: AtomicBool,
}

/// Whether the connection has closed, and why.
#[derive(Default)]
struct Closure {
    /// Ends the calls that are waiting.
    signal: CancellationToken,
    /// Closes the socket.
    hang_up: CancellationToken,
    fault: OnceLock<Fault>,
}

impl Closure {
    /// Runs the tunnel until the handle is dropped. Its end reaches fred as a closed socket, after the replies that
    /// came before it. Only a fault of TLS would lose its cause that way.
    fn watch(self: &Arc<Self>, tunnel: Tunnel) -> AbortOnDropHandle<()> {
        let closure = Arc::clone(self);
        AbortOnDropHandle::new(tokio::spawn(async move {
            if let Err(fault @ Fault { kind: FaultKind::Tls, .. }) = tunnel.run().await.map_err(Fault::from) {
                closure.close(fault);
            }
        }))
    }

    fn close(&self, fault: Fault) {
        self.hang_up.cancel();
        self.end_calls(fault);
    }

    fn end_calls(&self, fault: Fault) {
        self.fault.get_or_init(|| fault);
        self.signal.cancel();
    }
}

impl Connection {
    /// Connects in the background. The first call shows whether that worked.
    pub fn start(config: Config, first_login: Option<Login>, tunnel: Option<Tunnel>) -> Self {
        let options = ConnectionConfig {
            // With more attempts, fred replays the commands that were in flight.
            max_command_attempts: 1,
            // Zero turns fred's own timers off: they count time in which this thread did not run.
            connection_timeout: Duration::ZERO,
            internal_command_timeout: Duration::ZERO,
            tcp: TcpConfig { nodelay: Some(true), ..TcpConfig::default() },
            ..ConnectionConfig::default()
        };
        let client = Client::new(config, None, Some(options), None);
        let router = AbortOnDropHandle::new(client.connect());
        let closure = Arc::new(Closure::default());
        tokio::spawn({
            let closure = Arc::clone(&closure);
            async move {
                let _tunnel = tunnel.map(|tunnel| closure.watch(tunnel));
                match closure.hang_up.run_until_cancelled(router).await {
                    Some(Ok(Err(error))) => closure.close(error.into()),
                    _ => closure.close(Fault::closed()),
                }
            }
        });
        Self { first_login, client, closure, answered: AtomicBool::new(false) }
    }

    /// After an `Err` the connection is closed, and the command may or may not have run.
    pub async fn call(&self, command: &'static str, arguments: Vec<Value>) -> Result<Reply, Fault> {
        self.wait_for(self.send(command, arguments)).await
    }

    /// As `call`, but if the server stalls, the error comes with the string that it may still reply when it wakes.
    pub async fn call_keeping_late_reply(
        self: &Arc<Self>,
        command: &'static str,
        arguments: Vec<Value>,
    ) -> Result<Reply, (Fault, Option<LateReply>)> {
        let connection = Arc::clone(self);
        let mut frame = Box::pin(async move { connection.send(command, arguments).await });
        match self.wait_for(&mut frame).await {
            Ok(reply) => Ok(reply),
            Err(fault) if self.closure.hang_up.is_cancelled() => Err((fault, None)),
            Err(fault) => {
                let hang_up = self.closure.hang_up.clone();
                let late_reply = async move {
                    match tokio::time::timeout(LATE_REPLY_WAIT, hang_up.run_until_cancelled(frame)).await {
                        Ok(Some(Ok(Resp3Frame::BlobString { data, .. }))) => Some(data),
                        _ => None,
                    }
                };
                Err((fault, Some(Box::pin(late_reply))))
            }
        }
    }

    async fn send(
        &self,
        command: &'static str,
        arguments: Vec<Value>,
    ) -> Result<Resp3Frame, fred::error::Error> {
        self.client
            .custom_raw(CustomCommand::new_static(command, ClusterHash::FirstKey, false), arguments)
            .await
    }

    async fn wait_for(
        &self,
        frame: impl Future<Output = Result<Resp3Frame, fred::error::Error>>,
    ) -> Result<Reply, Fault> {
        // fred queues for ever what it is given after its connection has ended.
        let frame = tokio::select! {
            biased;
            frame = frame => frame,
            fault = self.closed() => return Err(fault),
        };
        self.answered.store(true, Ordering::Relaxed);
        match frame {
            Ok(Resp3Frame::BlobString { data, .. }) => Ok(Ok(Value::Bytes(data))),
            Ok(Resp3Frame::SimpleError { data, .. }) => Ok(Err(data.to_string())),
            Ok(other) => Ok(Value::try_from(other).map_err(|error| error.details().to_owned())),
            Err(error) => {
                self.close(error.into());
                Err(self.closed().await)
            }
        }
    }

    /// Sends a command that only a faulty server refuses, so that an error reply is a fault.
    pub async fn require(&self, command: &'static str, arguments: Vec<Value>) -> Result<Value, Fault> {
        self.call(command, arguments).await?.map_err(|reply| Fault::from_reply(&reply))
    }

    /// Fails on a refused login. Any other error reply, such as BUSY or NOPERM, still
    /// shows that the server is there.
    pub async fn ping(&self) -> Result<(), Fault> {
        match self.call("PING", Vec::new()).await? {
            Err(reply) if ErrorReplyKind::of(&reply) == ErrorReplyKind::NotAuthenticated => {
                Err(Fault::from_reply(&reply))
            }
            _ => Ok(()),
        }
    }

    /// Ends every call that is waiting. The first fault given is kept.
    pub fn close(&self, fault: Fault) {
        self.closure.close(fault);
    }

    /// As `close`, for a server that has stalled. The socket stays open while a late reply is awaited.
    pub fn abandon(&self, fault: Fault) {
        self.closure.end_calls(fault);
    }

    pub fn is_closed(&self) -> bool {
        self.closure.fault.get().is_some()
    }

    pub async fn closed(&self) -> Fault {
        self.closure.signal.cancelled().await;
        self.closure.fault.get().cloned().unwrap_or_else(Fault::closed)
    }

    /// Returns once the server has been silent for `stall_timeout`. Replies come in order, so a PING
    /// sent in a quiet spell is answered only after every call before it.
    pub async fn stalled(&self, stall_timeout: Duration) -> Fault {
        loop {
            self.answered.store(false, Ordering::Relaxed);
            tokio::time::sleep(stall_timeout / 4).await;
            if !self.answered.load(Ordering::Relaxed)
                && let Err(fault) = within(stall_timeout, self.ping()).await
            {
                return fault;
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.closure.hang_up.cancel();
    }
}

/// A timeout that does not blame the server for time in which this thread could not run. It waits in slices, each
/// begun when the last has ended. However long this process is throttled or paused, that uses up one slice, and the
/// reply that arrived meanwhile is read in the next.
pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    const SLICES: u32 = 10;
    let mut work = pin!(work);
    for _ in 0..SLICES {
        if let Ok(outcome) = tokio::time::timeout(limit / SLICES, &mut work).await {
            return outcome;
        }
    }
    Err(FaultKind::Unreachable.because(format!("no answer for {limit:?}")))
}
