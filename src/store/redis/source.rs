//! The texts of the scripts that decide requests and keep the ledger, each joined from several files.

use std::sync::LazyLock;

macro_rules! files {
    ($($folder:literal: $($name:literal),+;)+) => {
        &[$($((concat!($name, ".lua"), include_str!(concat!($folder, "/", $name, ".lua")))),+),+]
    };
}

const FILES: &[(&str, &str)] = files! {
    "lua": "close_counter", "concurrency", "counters", "decide", "estimates", "in_order", "lifetime", "open_counter",
        "penalty", "read_limit", "refill", "request", "sliding_log", "summed";
    "usage": "actions", "funds", "record", "rows";
};

/// Decides a group. Only `RECORD` has funded checks, so the two functions that tell their room are nil here.
pub static DECIDE: LazyLock<String> =
    LazyLock::new(|| format!("local keys, short_of_funds, rooms_of = KEYS\n{}", joined("decide.lua")));
pub static RECORD: LazyLock<String> = LazyLock::new(|| joined("record.lua"));
pub static ACTIONS: LazyLock<String> = LazyLock::new(|| joined("actions.lua"));

/// A file's text, with that of another in place of each line `--include NAME`.
fn joined(name: &str) -> String {
    let lines =
        FILES.iter().filter(|(file, _)| *file == name).flat_map(|(_, text)| text.split_inclusive('\n'));
    lines.map(|line| line.trim().strip_prefix("--include ").map_or_else(|| line.to_owned(), joined)).collect()
}
