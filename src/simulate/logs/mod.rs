//! Streams logs, and gives their requests in order of time.
//!
//! `reader` reads the files, whose lines have one of the `formats`. An access log's line becomes a `record` of named
//! fields, of which `translate` makes descriptors. The report shows a `sample` of each format, and `doubts` about the
//! reading.

mod doubts;
mod formats;
mod progress;
mod reader;
mod record;
mod sample;
mod summary;
#[cfg(test)]
mod tests;
mod translate;

pub use self::reader::Logs;
pub use self::record::{DurationUnit, FieldName, Reading};
pub use self::summary::{LogSummary, SkippedLines};
pub use self::translate::Translator;
