//! A moderate, steady load whose every answer is kept.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::task::JoinHandle;

use crate::support::grpc::{Client, Code, RateLimitRequest, RateLimitResponse};
use crate::support::process::wait_for;
use crate::support::runtime;
use crate::support::weir::Weir;

pub const CALLERS_PER_NODE: usize = 4;
const PAUSE: Duration = Duration::from_millis(15);

pub struct Call {
    pub node: usize,
    pub request: RateLimitRequest,
    pub sent: Instant,
    pub answered: Instant,
    pub answer: Result<RateLimitResponse, tonic::Status>,
}

impl Call {
    pub fn is_admitted(&self) -> bool {
        self.answer.as_ref().is_ok_and(|answer| answer.overall_code() == Code::Ok)
    }

    pub fn failed_with(&self, text: &str) -> bool {
        self.answer.as_ref().is_err_and(|error| error.message().contains(text))
    }

    pub fn has_failed(&self) -> bool {
        self.answer.is_err()
    }
}

pub fn count(calls: &[Call], which: impl Fn(&Call) -> bool) -> usize {
    calls.iter().filter(|call| which(call)).count()
}

/// The time from `start` to `end` as the callers felt it: the pauses that one of them made meanwhile, on average. A
/// machine that stalls stops them too, so unlike the wall clock this does not count such a stall.
pub fn time_in_pauses(calls: &[Call], nodes: usize, start: Instant, end: Instant) -> Duration {
    PAUSE * count(calls, |call| (start..end).contains(&call.sent)) as u32 / (nodes * CALLERS_PER_NODE) as u32
}

pub fn clients(weirs: &[Weir]) -> Vec<Client> {
    weirs.iter().map(Weir::client).collect()
}

pub struct Load {
    nodes: usize,
    calls: Arc<Mutex<Vec<Call>>>,
    stopping: Arc<AtomicBool>,
    callers: Vec<JoinHandle<()>>,
}

impl Load {
    /// `request` gets a number that no other request of this test program has.
    pub fn start(
        clients: &[Client],
        request: impl Fn(u32) -> RateLimitRequest + Send + Sync + 'static,
    ) -> Self {
        static NUMBER: AtomicU32 = AtomicU32::new(0);
        let mut load =
            Self { nodes: clients.len(), calls: Arc::default(), stopping: Arc::default(), callers: vec![] };
        let request = Arc::new(request);
        for (node, client) in clients.iter().enumerate().cycle().take(clients.len() * CALLERS_PER_NODE) {
            let (client, next) = (client.clone(), Arc::clone(&request));
            let (calls, stopping) = (Arc::clone(&load.calls), Arc::clone(&load.stopping));
            load.callers.push(runtime().spawn(async move {
                while !stopping.load(Relaxed) {
                    let (request, sent) = (next(NUMBER.fetch_add(1, Relaxed)), Instant::now());
                    let answer = client.send_async(request.clone()).await;
                    calls.lock().unwrap().push(Call {
                        node,
                        request,
                        sent,
                        answered: Instant::now(),
                        answer,
                    });
                    tokio::time::sleep(PAUSE).await;
                }
            }));
        }
        load
    }

    /// Waits until each node has answered `wanted` calls, sent from now on, that are as `which` says.
    /// Returns when the slowest node answered its first.
    #[track_caller]
    pub fn wait_for(&self, wanted: usize, which: impl Fn(&Call) -> bool) -> Instant {
        let now = Instant::now();
        wait_for("each node has given the expected answers", || {
            let calls = self.calls.lock().unwrap();
            let first_of = |node| {
                let found: Vec<_> = calls
                    .iter()
                    .filter(|call| call.node == node && call.sent >= now && which(call))
                    .collect();
                (found.len() >= wanted).then(|| found[0].answered)
            };
            (0..self.nodes).map(first_of).collect::<Option<Vec<_>>>()?.into_iter().max()
        })
    }

    /// In the order of their answers.
    pub fn stop(mut self) -> Vec<Call> {
        self.stopping.store(true, Relaxed);
        self.callers.drain(..).for_each(|caller| runtime().block_on(caller).unwrap());
        std::mem::take(&mut self.calls.lock().unwrap())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.callers.iter().for_each(JoinHandle::abort);
    }
}
