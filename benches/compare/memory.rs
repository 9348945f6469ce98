//! Memory for each bucket, and the time for each new one, as a store fills.

use std::time::Instant;

use crate::common::contender::{Running, Store};
use crate::common::load::{Generator, Load};
use crate::common::workload::Shape;
use crate::options::Options;
use crate::support::weir::Weir;

/// Slow enough that no bucket is fresh again before the measurement ends.
const LIMIT: &str = "unit: day, requests_per_unit: 10";
/// Enough for connections and buffers to reach their working size.
const WARM_UP_CLIENTS: u64 = 5000;

pub fn measure(options: &Options, clients: u64, with_peers: bool) {
    let peers =
        options.programs.peers().into_iter().filter(|_| with_peers).map(|peer| peer.limiting_clients(LIMIT));
    let weir = options.programs.weir();
    let weirs = [weir.clone(), weir.variant("embedded").on(Store::Embedded)];
    let weirs = weirs.map(|weir| weir.limiting_clients(&format!("algorithm: token_bucket, {LIMIT}")));

    println!(
        "| | Bytes a bucket | New buckets a second | Slowest call, ms | Errors |\n|---|---|---|---|---|"
    );
    for contender in peers.chain(weirs) {
        let running = contender.start();
        let mut generator = Generator::new(Load::of(Shape::EverNew(1)), &running.service);
        generator.run_to(WARM_UP_CLIENTS);
        let (before, started) = (bytes_in_use(&running), Instant::now());
        let tally = generator.run_to(WARM_UP_CLIENTS + clients);
        let rate = clients as f64 / started.elapsed().as_secs_f64();
        let bytes = (bytes_in_use(&running) - before) / clients as f64;
        let slowest = tally.latencies().into_iter().max().unwrap().as_millis();
        println!("| {} | {bytes:.1} | {rate:.0} | {slowest} | {} |", contender.name, tally.failures());
    }
}

/// Redis's `used_memory`, or else the service's resident memory.
fn bytes_in_use(running: &Running) -> f64 {
    if let Some(redis) = running.servers.first() {
        return redis.info("used_memory").unwrap().parse().unwrap();
    }
    resident_bytes(&running.service)
}

pub fn resident_bytes(service: &Weir) -> f64 {
    bytes_in_status(service, "VmRSS:")
}

/// The most resident memory that the service has while `work` runs, and the result of that.
pub fn peak_bytes_during<T>(service: &Weir, work: impl FnOnce() -> T) -> (f64, T) {
    // This makes Linux forget the earlier peak.
    std::fs::write(format!("/proc/{}/clear_refs", service.process.id()), "5").unwrap();
    let result = work();
    (bytes_in_status(service, "VmHWM:"), result)
}

fn bytes_in_status(service: &Weir, label: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", service.process.id())).unwrap();
    let amount = status.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"));
    amount.unwrap().trim().parse::<f64>().unwrap() * 1024.0
}
