//! How busy the worker threads are, which is the signal on which to add or remove nodes. A process's CPU time
//! understates it, since a node also has a control thread that is mostly idle.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

const INTERVAL: Duration = Duration::from_secs(1);

/// For each worker, the percentage of the last second in which it was busy.
#[derive(Default)]
pub struct WorkerLoads(Mutex<Vec<u8>>);

impl WorkerLoads {
    /// Calls are late as soon as one thread is full, however idle the others are.
    pub fn busiest_percent(&self) -> u8 {
        self.0.lock().iter().copied().max().unwrap_or(0)
    }

    /// Keeps the current thread's percentage current, for as long as the thread runs.
    pub async fn follow_this_thread(&self) {
        let runtime = Handle::current().metrics();
        let worker = {
            let mut percents = self.0.lock();
            percents.push(0);
            percents.len() - 1
        };
        loop {
            let (start, busy_before) = (Instant::now(), runtime.worker_total_busy_duration(0));
            sleep(INTERVAL).await;
            let busy = runtime.worker_total_busy_duration(0).saturating_sub(busy_before);
            self.0.lock()[worker] = (busy.div_duration_f64(start.elapsed()) * 100.0).round().min(100.0) as u8;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_threads_do_not_hide_a_full_one() {
        assert_eq!(WorkerLoads(Mutex::new(vec![10, 90, 0])).busiest_percent(), 90);
    }
}
