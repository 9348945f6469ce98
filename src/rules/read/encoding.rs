//! Turns a file as an editor saved it into plain UTF-8 with `\n` line ends. Line numbers are kept.

use crate::input;
use crate::rules::problem::Report;

pub const MAX_FILE_BYTES: usize = 32 << 20;

/// The text is UTF-8 unless a byte order mark says that it is UTF-16.
pub fn decode(bytes: &[u8], report: &mut Report) -> Option<String> {
    if bytes.len() > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 20;
        report.error_at(None, format!("the file is larger than {limit} MiB; split it into several files"));
        return None;
    }
    let text = input::text(bytes);
    let line_of = |character| text.find(character).map(|offset| line_after(&text.as_bytes()[..offset]));
    if let Some(line) = line_of('\0') {
        let cause = "this line has zero bytes, as UTF-16 without a byte order mark does";
        report.error_at(Some(line), format!("{cause}; save the file as UTF-8"));
        return None;
    }
    // A file that is valid UTF-8 means the character where it has it.
    if let Some(line) = line_of(char::REPLACEMENT_CHARACTER).filter(|_| str::from_utf8(bytes).is_err()) {
        report.error_at(Some(line), "this is not UTF-8 or UTF-16 text; save the file as UTF-8");
        return None;
    }
    Some(if text.contains(['\r', '\t']) { tidy(&text) } else { text })
}

/// The number of the line that the byte after `before` is on.
pub fn line_after(before: &[u8]) -> usize {
    1 + before.iter().filter(|byte| **byte == b'\n').count()
}

/// Ends each line with `\n`, and drops tabs before a comment or on an empty line, which YAML refuses.
fn tidy(text: &str) -> String {
    let mut tidied = String::with_capacity(text.len());
    for line in text.split('\n').flat_map(|line| line.trim_end_matches('\r').split('\r')) {
        let content = line.trim_start_matches([' ', '\t']);
        let (indent, _) = line.split_at(line.len() - content.len());
        if content.is_empty() || content.starts_with('#') {
            tidied.extend(indent.chars().map(|_| ' '));
            tidied.push_str(content);
        } else {
            tidied.push_str(line);
        }
        tidied.push('\n');
    }
    tidied
}
