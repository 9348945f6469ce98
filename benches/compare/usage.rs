//! What the export of many clients' usage costs: its time, the node's memory, and the longest wait that it causes.

use std::time::Duration;

use crate::assignments::under_calls;
use crate::common::contender::Store;
use crate::common::load::{Generator, Load};
use crate::common::workload::Shape;
use crate::memory::{peak_bytes_during, resident_bytes};
use crate::options::Options;
use crate::support::weir::command;

const LIMIT: &str = "name: monthly, unit: month, calendar: true, requests_per_unit: 1000, metered: true";

pub fn measure(options: &Options) {
    // A call that fails is a gap, and the command then fails too.
    let weir = options.programs.weir().limiting_clients(LIMIT).weir_env("WEIR_STORE_TIMEOUT", "10s");
    println!("| Store | Clients | Export, s | Added to the node's memory, MB | Slowest call, ms |");
    println!("|---|---|---|---|---|");
    for (name, store) in [("Redis", Store::Redis), ("Embedded", Store::Embedded)] {
        let running = weir.on(store).start();
        let service = &running.service;
        let load = Load { deadline: Duration::from_secs(30), ..Load::of(Shape::EverNew(1)) };
        let mut generator = Generator::new(load, service);
        let address = format!("127.0.0.1:{}", service.port("WEIR_ADMIN_PORT"));
        for clients in [250_000, 500_000, 1_000_000] {
            assert_eq!(generator.run_to(clients).failures(), 0);
            let export = || {
                let output =
                    command().args(["usage", "--format", "csv", "--address", &address]).output().unwrap();
                assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
                // There is a header, and a row for the client that `under_calls` sends.
                assert_eq!(output.stdout.iter().filter(|byte| **byte == b'\n').count() as u64, clients + 2);
            };
            let before = resident_bytes(service);
            let (peak, (seconds, slowest)) = peak_bytes_during(service, || under_calls(service, export));
            let (added, slowest) = ((peak - before) / 1e6, slowest.as_millis());
            println!("| {name} | {clients} | {seconds:.1} | {added:.0} | {slowest} |");
        }
    }
}
