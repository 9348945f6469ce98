//! The state file: a line with the format, then batches of records, each closed by its checksum.
//!
//! A change appends one batch and syncs it, so its cost does not grow with the file. A batch that a
//! crash cut short has no checksum and does not count. The file is only ever replaced by a rename.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::error::FileError;
use super::kind::Record;
use crate::atomic_file::{self, Lock, private};

const HEADER: &str = "weir-overrides 1\n";
const COMMIT: &str = "#commit ";
/// Up to this many superseded lines never cause a rewrite, however few records are live.
const SUPERSEDED_ALLOWED: usize = 1000;

/// Why some bytes are not a state file that this release can read.
#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("it does not begin with `{}`, so it is a newer Weir's or not a state file", HEADER.trim_end())]
    UnknownHeader,
    #[error("the checksum on line {line} does not match the lines before it")]
    WrongChecksum { line: usize },
    #[error("it has been cut short")]
    Truncated,
}

pub struct StateFile {
    path: PathBuf,
    file: File,
    /// The file's length up to the end of the last whole batch.
    length: u64,
    records: usize,
    /// Set after a rename or a failed write. The next append first cuts off any partial batch and syncs the folder.
    needs_recovery: bool,
    _lock: Lock,
}

impl StateFile {
    /// Opens the file, or creates it, and returns its records. Later records supersede earlier ones.
    pub fn open(path: &Path) -> Result<(Self, Vec<Record>), FileError> {
        Self::load(path).map_err(|cause| FileError { path: path.to_owned(), cause })
    }

    fn load(path: &Path) -> io::Result<(Self, Vec<Record>)> {
        // A rename must replace the file that a link points to, and not the link.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let lock = Lock::take(&path)?;
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        let (records, (file, length)) = if bytes.is_empty() {
            (Vec::new(), replace(&path, &[])?)
        } else {
            let (records, length) = parse(&bytes).map_err(io::Error::other)?;
            (records, (private().open(&path)?, length as u64))
        };
        Ok((Self { path, file, length, records: records.len(), needs_recovery: true, _lock: lock }, records))
    }

    /// Appends one batch and syncs it. After a crash or an error, the file has all of the records or none.
    pub fn append(&mut self, records: &[Record]) -> Result<(), FileError> {
        let batch = batch(records);
        self.write(batch.as_bytes()).map_err(|cause| self.error(cause))?;
        self.length += batch.len() as u64;
        self.records += records.len();
        Ok(())
    }

    fn write(&mut self, batch: &[u8]) -> io::Result<()> {
        if std::mem::replace(&mut self.needs_recovery, true) {
            self.file.set_len(self.length)?;
            atomic_file::sync_folder_of(&self.path)?;
        }
        self.file.write_all_at(batch, self.length)?;
        self.file.sync_data()?;
        self.needs_recovery = false;
        Ok(())
    }

    /// Whether the file is mostly superseded lines, given how many keys are live.
    pub fn needs_compaction(&self, keys: usize) -> bool {
        self.records > 2 * keys + SUPERSEDED_ALLOWED
    }

    pub fn rewrite(&mut self, records: &[Record]) -> Result<(), FileError> {
        let (file, length) = replace(&self.path, records).map_err(|cause| self.error(cause))?;
        self.file = file;
        self.length = length;
        self.records = records.len();
        self.needs_recovery = true;
        Ok(())
    }

    fn error(&self, cause: io::Error) -> FileError {
        FileError { path: self.path.clone(), cause }
    }
}

/// Puts a new file with these records at `path`, and returns it with its length.
pub fn replace(path: &Path, records: &[Record]) -> io::Result<(File, u64)> {
    let text = file_text(records);
    Ok((atomic_file::replace(path, |file| file.write_all(text.as_bytes()))?, text.len() as u64))
}

/// The text of a state file that has only these records.
pub fn file_text(records: &[Record]) -> String {
    format!("{HEADER}{}", batch(records))
}

fn batch(records: &[Record]) -> String {
    let lines: String = records.iter().flat_map(|record| [&record.key, "\t", &record.value, "\n"]).collect();
    format!("{lines}{}", commit_line(lines.as_bytes()))
}

fn commit_line(lines: &[u8]) -> String {
    format!("{COMMIT}{}\n", &blake3::hash(lines).to_hex()[..16])
}

pub fn read_lines(lines: &[u8]) -> Vec<Record> {
    let text = String::from_utf8_lossy(lines);
    let pairs = text.lines().filter_map(|line| line.split_once('\t'));
    pairs.map(|(key, value)| Record { key: key.to_owned(), value: value.to_owned() }).collect()
}

/// The records of the whole batches, and where the last one ends.
pub fn parse(bytes: &[u8]) -> Result<(Vec<Record>, usize), FormatError> {
    let Some(body) = bytes.strip_prefix(HEADER.as_bytes()) else {
        return Err(FormatError::UnknownHeader);
    };
    let mut records = Vec::new();
    let mut committed = 0;
    let mut read = 0;
    for (number, line) in (2..).zip(body.split_inclusive(|byte| *byte == b'\n')) {
        let lines = &body[committed..read];
        read += line.len();
        if line.starts_with(COMMIT.as_bytes()) && line.ends_with(b"\n") {
            if line != commit_line(lines).as_bytes() {
                return Err(FormatError::WrongChecksum { line: number });
            }
            records.extend(read_lines(lines));
            committed = read;
        }
    }
    // The first batch is put in place by a rename, so if it is incomplete the cause is damage and not a crash.
    if committed == 0 {
        return Err(FormatError::Truncated);
    }
    Ok((records, HEADER.len() + committed))
}
