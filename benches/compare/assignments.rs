//! What a million assignments cost a node: its memory, the time to import, start and export, and the longest wait that
//! any of that causes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::common::assignments::{self, CLIENTS};
use crate::memory::resident_bytes;
use crate::options::Options;
use crate::support::http;
use crate::support::redis::Redis;
use crate::support::weir::{Setup, Weir};

pub fn measure(options: &Options) {
    let weir = options.programs.weir().with_rules(assignments::rules());
    println!("| Kept in | Import, s | Start, s | Export, s | Node, MB | Store, MB | Slowest call, ms |");
    println!("|---|---|---|---|---|---|---|");
    let redis = Redis::start();
    row("Redis", || weir.setup_at(&redis.address()), || redis.info("used_memory").unwrap().parse().unwrap());
    let folder = TempDir::new().unwrap();
    let setup = || weir.setup().env("WEIR_STATE_FILE", folder.path().join("state").display());
    row("A state file", setup, || folder.path().join("state.clients").metadata().unwrap().len() as f64);
}

fn row(name: &str, setup: impl Fn() -> Setup, stored_bytes: impl Fn() -> f64) {
    let first = setup().start();
    let empty = resident_bytes(&first);
    let (import, slowest_in_import) = under_calls(&first, || assignments::import(&first));
    drop(first);

    let started = Instant::now();
    let second = assignments::start(setup());
    let start = started.elapsed().as_secs_f64();
    assert_eq!(second.client().remaining("bench", &format!("client=client-{}", CLIENTS - 1)), 3_000_000);
    let node = (resident_bytes(&second) - empty) / 1e6;
    let (export, slowest_in_export) = under_calls(&second, || {
        let backup = http::get(&second.url("WEIR_ADMIN_PORT", "/v1/export"), &[]).body;
        assert!(backup.lines().count() > CLIENTS);
    });
    let (stored, slowest) = (stored_bytes() / 1e6, slowest_in_import.max(slowest_in_export).as_millis());
    println!("| {name} | {import:.1} | {start:.1} | {export:.1} | {node:.0} | {stored:.0} | {slowest} |");
}

/// The seconds that `work` takes, and the longest that a call took meanwhile. There is one about every millisecond.
pub fn under_calls(service: &Weir, work: impl FnOnce()) -> (f64, Duration) {
    let (client, is_done) = (service.client(), AtomicBool::new(false));
    let call = || {
        std::thread::sleep(Duration::from_millis(1));
        let sent = Instant::now();
        client.call("bench", &["client=client-0"]);
        sent.elapsed()
    };
    call();
    std::thread::scope(|scope| {
        let calls = scope.spawn(|| std::iter::repeat_with(call).take_while(|_| !is_done.load(Relaxed)).max());
        let started = Instant::now();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        let seconds = started.elapsed().as_secs_f64();
        is_done.store(true, Relaxed);
        outcome.unwrap();
        (seconds, calls.join().unwrap().unwrap_or_default())
    })
}
