//! Shows on standard error how far the logs have been read.

use std::io::{self, IsTerminal, Write};

/// A terminal's one line is rewritten this often.
const LINES_PER_UPDATE: u64 = 50_000;
/// Anything else, such as the log of a CI job, gets a new line this often.
const LINES_PER_LINE: u64 = 500_000;
const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Progress {
    is_terminal: bool,
    /// The size of the logs, if all are plain files.
    total_bytes: Option<u64>,
    bytes: u64,
    lines: u64,
}

impl Progress {
    pub fn new(total_bytes: Option<u64>) -> Self {
        Self { is_terminal: io::stderr().is_terminal(), total_bytes, bytes: 0, lines: 0 }
    }

    pub fn count_line(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
        self.lines += 1;
        if self.lines.is_multiple_of(if self.is_terminal { LINES_PER_UPDATE } else { LINES_PER_LINE }) {
            let percent = self.total_bytes.and_then(|total| (self.bytes * 100).checked_div(total));
            let share = percent.map(|percent| format!(" ({}%)", percent.min(100))).unwrap_or_default();
            let (start, end) = if self.is_terminal { (CLEAR_LINE, "") } else { ("", "\n") };
            let _ = write!(io::stderr(), "{start}Read {} lines{share}{end}", self.lines);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_terminal && self.lines >= LINES_PER_UPDATE {
            let _ = write!(io::stderr(), "{CLEAR_LINE}");
        }
    }
}
