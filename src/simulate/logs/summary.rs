//! What became of the logs' lines.

use std::collections::BTreeMap;
use std::fmt;

use super::sample::Sample;

/// Why a line was skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Skip {
    #[error("not in the log's format")]
    Format,
    #[error("no time that can be read; for JSON, name its field with --field time=FIELD")]
    Time,
    #[error("not an HTTP request")]
    NotHttp,
    #[error("a value is absent (`-`) in each descriptor")]
    AbsentValue,
    #[error("not descriptors, as when a value has a space or a comma; a JSON access log can hold those")]
    Descriptors,
    #[error("several lines in one, with only carriage returns between them; end each with a line feed")]
    CarriageReturn,
    #[error("longer than 1 MiB")]
    TooLong,
    #[error("too far out of order; raise --reorder, or give each server's log by itself")]
    OutOfOrder,
}

pub struct SkippedLines {
    pub count: u64,
    /// The file and the line of the first.
    pub first: String,
}

#[derive(Default)]
pub struct LogSummary {
    /// The first request in each format.
    pub samples: Vec<Sample>,
    /// Blank lines and comments are not counted.
    pub lines: u64,
    pub skipped: BTreeMap<Skip, SkippedLines>,
    /// The replayed requests whose status in the log is 429.
    pub logged_429: u64,
    /// What limits the meaning of the results.
    pub notes: Vec<String>,
}

impl LogSummary {
    pub(super) fn skip(&mut self, reason: Skip, place: impl FnOnce() -> String) {
        self.skipped.entry(reason).or_insert_with(|| SkippedLines { count: 0, first: place() }).count += 1;
    }

    pub fn skipped_count(&self) -> u64 {
        self.skipped.values().map(|lines| lines.count).sum()
    }
}

impl fmt::Display for LogSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.logged_429 > 0 {
            writeln!(f, "In the log, {} of them have the status 429.", self.logged_429)?;
        }
        self.samples.iter().try_for_each(|sample| write!(f, "{sample}"))?;
        if !self.skipped.is_empty() {
            writeln!(f, "Skipped {} of {} lines:", self.skipped_count(), self.lines)?;
        }
        for (reason, SkippedLines { count, first }) in &self.skipped {
            writeln!(f, "  {count}, the first at {first}: {reason}")?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))
    }
}
