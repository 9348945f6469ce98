//! The worker threads. Each has its own runtime, limiter and connections to the store, and a call stays on one from its
//! first byte to its answer.

use std::sync::Arc;

use futures_util::future::try_join_all;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::failure::Failure;

type Job<T> = Box<dyn FnOnce(Arc<T>) + Send>;

/// The way to the threads. `T` is what each thread has for itself.
pub struct Workers<T> {
    /// Each job is a connection, so the listeners' permits bound their number.
    inboxes: Vec<mpsc::UnboundedSender<Job<T>>>,
    open: TaskTracker,
}

impl<T: Send + Sync + 'static> Workers<T> {
    /// Returns once `prepare` has run on each of `count` new threads. They end when `stop` is cancelled.
    pub async fn start(
        count: usize,
        stop: &CancellationToken,
        prepare: impl AsyncFnOnce() -> Result<T, Failure> + Clone + Send + 'static,
    ) -> Result<Self, Failure> {
        let threads = (0..count).map(|number| start_thread(number, stop.clone(), prepare.clone()));
        Ok(Self { inboxes: try_join_all(threads).await?, open: TaskTracker::new() })
    }

    /// Runs `task` on a worker.
    pub fn spawn<F>(&self, worker: usize, task: impl FnOnce(Arc<T>) -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let open = self.open.token();
        let job = move |own| {
            tokio::spawn(open.task_tracker().track_future(task(own)));
            drop(open);
        };
        if self.inboxes.get(worker).is_none_or(|inbox| inbox.send(Box::new(job)).is_err()) {
            tracing::warn!("cannot hand a connection to a worker thread, which has ended");
        }
    }

    /// Waits until every task has ended.
    pub async fn drained(&self) {
        self.open.close();
        self.open.wait().await;
    }
}

async fn start_thread<T: Send + Sync + 'static>(
    number: usize,
    stop: CancellationToken,
    prepare: impl AsyncFnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<mpsc::UnboundedSender<Job<T>>, Failure> {
    let (inbox, mut jobs) = mpsc::unbounded_channel::<Job<T>>();
    let (report_start, started) = oneshot::channel();
    let life = async move || {
        let own = match prepare().await {
            Ok(own) => Arc::new(own),
            Err(error) => return drop(report_start.send(Err(error))),
        };
        let _ = report_start.send(Ok(()));
        while let Some(Some(job)) = stop.run_until_cancelled(jobs.recv()).await {
            job(Arc::clone(&own));
        }
    };
    std::thread::Builder::new().name(format!("weir-grpc-{number}")).spawn(move || {
        match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime.block_on(life()),
            Err(error) => tracing::error!("cannot make a runtime: {error}"),
        }
    })?;
    started.await.map_err(|_| "a gRPC thread ended while starting")??;
    Ok(inbox)
}
