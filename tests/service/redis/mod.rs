//! Weir on real Redis servers of every topology, under load, while they fail.

mod adoption;
mod broken;
mod cluster;
mod damage;
mod eviction;
mod ledger;
mod load;
mod managed;
mod outage;
mod readiness;
mod round_trips;
mod sentinel;
mod setups;
mod troubles;

use crate::support::http;
use crate::support::process::wait_until;
use crate::support::weir::{Setup, Weir};

const DOMAIN: &str = "test";

/// Nodes with the ledger's rules and `more`, which are further items of `descriptors`.
fn nodes<const COUNT: usize>(more: &str, on: impl Fn(Setup) -> Setup) -> [Weir; COUNT] {
    [(); COUNT].map(|()| on(Weir::setup().rules(&(ledger::rules(DOMAIN) + more))).start())
}

fn log_lines(weir: &Weir, text: &str) -> usize {
    weir.process.log().lines().filter(|line| line.contains(text)).count()
}

/// Waits until every thread of the node has its connection back.
fn wait_for_recovery(weir: &Weir) {
    wait_until("Weir logs the recovery", || log_lines(weir, "is available again") > 0);
}

/// The status of `/ready`.
fn ready(weir: &Weir) -> u16 {
    http::get(&weir.url("PORT", "/ready"), &[]).status
}

/// Whether the gauge that the alert rests on shows an outage.
fn breaker_is_open(weir: &Weir) -> bool {
    weir.debug_page("/stats").lines().any(|line| line.contains("breaker_open") && line.ends_with(" 1"))
}
