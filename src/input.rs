//! Files that people write, and standard input: how they are opened, and the one decoder of their text.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// A file that was joined from several can have one of these at the start of any line.
pub const BYTE_ORDER_MARK: &str = "\u{feff}";

/// Opens a file, or standard input for `-`.
pub fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

/// Reads a file, or standard input for `-`. It stops one byte past `max_bytes`, which is enough to refuse the input.
pub fn read(path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take((max_bytes as u64).saturating_add(1)).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// What messages call the input at this path.
pub fn name(path: &Path) -> String {
    if path == Path::new("-") { "standard input".to_owned() } else { path.display().to_string() }
}

/// The input without its byte order mark. It is converted to UTF-8 only if that mark says UTF-16.
pub fn decode(input: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// A whole file's text, without any line's byte order mark or DOS's end-of-file mark. What is not text becomes U+FFFD.
pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    let plain = bytes.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(bytes);
    // An import can be large, and nearly always needs no copy.
    let mut text = str::from_utf8(plain).map(Cow::Borrowed).unwrap_or_else(|_| {
        let mut decoded = Vec::with_capacity(bytes.len());
        // Reading from memory cannot fail.
        let _ = decode(bytes).read_to_end(&mut decoded);
        String::from_utf8(decoded)
            .unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into_owned())
            .into()
    });
    if text.ends_with('\u{1a}') || text.contains(BYTE_ORDER_MARK) {
        let lines = text.trim_end_matches('\u{1a}').split_inclusive(['\n', '\r']);
        text = lines.map(|line| line.trim_start_matches(BYTE_ORDER_MARK)).collect::<String>().into();
    }
    text
}
