//! `weir health`.

use crate::support::process::free_port;
use crate::support::weir::{self, Weir, daily};

fn health(host: &str, port: u16) -> (Option<i32>, String) {
    let output =
        weir::command().arg("health").env("HOST", host).env("PORT", port.to_string()).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn passes_on_a_healthy_node_however_its_host_is_written() {
    let weir = Weir::start(&daily(1));
    for host in ["", "::", "0.0.0.0", "localhost"] {
        assert_eq!(health(host, weir.port("PORT")), (Some(0), "healthy\n".to_owned()), "{host}");
    }
}

#[test]
fn fails_on_a_node_that_is_stopping_or_absent() {
    let weir = Weir::setup().rules(&daily(1)).env("WEIR_SHUTDOWN_DELAY", "1h").start();
    weir.process.signal("TERM");
    weir.process.wait_for_log("stopping");
    for (port, cause) in [(weir.port("PORT"), "503"), (free_port(), "no answer from")] {
        let (status, report) = health("", port);
        assert!(status == Some(1) && report.contains(cause), "{status:?} {report}");
    }
}
