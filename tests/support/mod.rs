//! Real servers on loopback, and blocking clients for them. Each server stops when it is dropped.

pub mod backend;
pub mod browser;
pub mod certificate_kinds;
pub mod certificates;
pub mod chart;
pub mod cluster;
pub mod deployments;
pub mod envoy;
pub mod frames;
pub mod grpc;
pub mod http;
pub mod process;
pub mod proxy;
pub mod recorder;
pub mod redis;
pub mod redis_proxy;
pub mod relay;
pub mod seed;
pub mod sentinel;
pub mod serverless;
pub mod starver;
pub mod tls_front;
pub mod weir;
pub mod xds;

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use tokio::runtime::{Builder, Runtime};

#[allow(clippy::all)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/protos.rs"));
}

/// For the clients and mock servers that are asynchronous inside.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());
    &RUNTIME
}

pub fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// The time left in the clock-aligned window of this length.
pub fn left_of_window(window: Duration) -> Duration {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    window - Duration::from_millis((now.as_millis() % window.as_millis()) as u64)
}

/// Keeps a test that counts in hours or longer windows from straddling the end of one.
pub fn avoid_end_of_hour() {
    let left = left_of_window(Duration::from_secs(3600));
    if left < Duration::from_secs(20) {
        std::thread::sleep(left + Duration::from_millis(100));
    }
}

/// Runs `task` on `count` threads at once, and gives each its number.
pub fn in_parallel<T: Send>(count: usize, task: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let task = &task;
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|number| scope.spawn(move || task(number))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
