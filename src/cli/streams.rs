//! Standard output and standard error. All that a command writes passes through here, so no user's text can steer
//! the terminal.

use std::fmt::Display;
use std::io::{self, Write};

use crate::telemetry::escaped;

/// Writes to standard output. Unlike `print!`, it does not panic when the reader of a pipe has left.
pub fn print(text: &[u8]) {
    let _ = try_print(text);
}

pub fn try_print(text: &[u8]) -> io::Result<()> {
    write(io::stdout().lock(), &String::from_utf8_lossy(text))
}

/// Writes a line to standard error.
pub fn complain(text: impl Display) {
    let _ = write(io::stderr().lock(), &format!("{text}\n"));
}

/// Only line ends and tabs are left for the terminal to obey.
fn write(stream: impl Write, text: &str) -> io::Result<()> {
    let mut stream = io::BufWriter::new(stream);
    for piece in text.split_inclusive(['\n', '\t']) {
        let content = piece.strip_suffix("\r\n").or(piece.strip_suffix(['\n', '\t'])).unwrap_or(piece);
        write!(stream, "{}{}", escaped(content), &piece[content.len()..])?;
    }
    stream.flush()
}
