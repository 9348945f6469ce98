//! Standard output, as the commands use it.

use std::io::{self, Write};

/// Writes to standard output. Unlike `print!`, it does not panic when the reader of a pipe has left.
pub fn print(text: &[u8]) {
    let _ = io::stdout().write_all(text);
}
