//! Streams logs, and gives their requests in order of time.
//!
//! `reader` reads the files, whose lines have one of the `formats`. An access log's line becomes a `record` of named
//! fields, of which `translate` makes descriptors.

mod formats;
mod progress;
mod reader;
mod record;
mod summary;
#[cfg(test)]
mod tests;
mod translate;

pub use self::reader::Logs;
pub use self::record::FieldName;
pub use self::summary::{LogSummary, SkippedLines};
pub use self::translate::Translator;
