//! The rules that the workloads meet.

use std::time::Duration;

use crate::support::left_of_window;

pub const RULES: &str = include_str!("rules.yaml");

/// For a run in which no window may end.
pub fn daily_rules() -> String {
    RULES.replace("unit: minute", "unit: day")
}

/// Waits for the next day, if this one would end within a run.
pub fn avoid_end_of_day() {
    let left = left_of_window(Duration::from_secs(86_400));
    if left < Duration::from_secs(180) {
        std::thread::sleep(left);
    }
}

/// As `daily_rules`, but a client's second request is refused, with `ietf` headers and a body.
pub fn refusing_rules() -> String {
    daily_rules().replace("requests_per_unit: 1000000 ", "requests_per_unit: 1 ")
        + "response: { headers: ietf, retry_after: true, body: problem }"
}
