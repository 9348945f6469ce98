//! What makes a file unreadable before any key is looked at, in an operator's words: its encoding, and YAML's syntax.

use std::path::Path;

use crate::input;
use crate::rules::descriptor::MAX_DEPTH;
use crate::rules::problem::{LoadError, Report};

pub const MAX_FILE_BYTES: usize = 32 << 20;

/// The name and the bytes of a file, or of standard input for `-`. An error says `what` it should hold.
pub fn read_file(path: &Path, what: &str) -> Result<(String, Vec<u8>), LoadError> {
    let name = input::name(path);
    match input::read(path, MAX_FILE_BYTES) {
        Ok(bytes) => Ok((name, bytes)),
        Err(error) => Err(LoadError::new(&name, format!("cannot read {what}: {error}"))),
    }
}

/// A file as an editor saved it, as plain text with `\n` line ends. Line numbers are kept.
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
    Some(if text.contains(['\r', '\t']) { tidy(&text) } else { text.into_owned() })
}

/// The number of the line that the byte after `before` is on.
fn line_after(before: &[u8]) -> usize {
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

pub fn too_deep() -> String {
    format!("this is nested too deeply; descriptors may have {MAX_DEPTH} levels")
}

pub const TOO_MANY_VALUES: &str =
    "the file has too many values once its aliases are expanded; use fewer aliases, or split the file";
pub const TAGGED: &str = "a value that starts with `!` is a YAML tag; put it in quotes";
pub const ONE_VALUE: &str = "a single value";

/// The parser's time grows with the square of the open brackets, so far too many are refused first.
const MAX_OPEN_BRACKETS: usize = 256;

/// The parser holds all of a document's values at once, at some hundred bytes each, before it hands over the first.
pub const MAX_VALUES: usize = 2_500_000;

/// Returns false, with an error, if brackets nest too deeply or there are too many values. The scan is rough, which is
/// safe because real files stay far below the limits.
pub fn check_size(text: &str, lines_before: usize, report: &mut Report) -> bool {
    let (mut open, mut values) = (Vec::new(), 0);
    let mut previous = b'\n';
    let mut skip_to = None;
    for (offset, byte) in text.bytes().enumerate() {
        let starts_token =
            previous.is_ascii_whitespace() || (!open.is_empty() && b"[{,:".contains(&previous));
        let ends_token = text.as_bytes().get(offset + 1).is_none_or(u8::is_ascii_whitespace);
        let is_in_braces = open.last() == Some(&b'{');
        previous = byte;
        match (skip_to, byte) {
            (Some(end), _) if byte == end || byte == b'\n' => skip_to = None,
            (None, b'"' | b'\'') if starts_token => skip_to = Some(byte),
            (None, b'#') if starts_token => skip_to = Some(b'\n'),
            (None, b'[' | b'{') if starts_token || !open.is_empty() => {
                open.push(byte);
                values += if byte == b'{' { 2 } else { 1 };
            }
            (None, b']' | b'}') => drop(open.pop()),
            (None, b',') if !open.is_empty() => values += if is_in_braces { 2 } else { 1 },
            (None, b':' | b'?') if !is_in_braces && (ends_token || !open.is_empty()) => values += 2,
            (None, b'-') if ends_token => values += 1,
            _ => {}
        }
        if open.len() > MAX_OPEN_BRACKETS || values > MAX_VALUES {
            let too_many =
                format!("the file passes {MAX_VALUES} keys and values here; split it into several files");
            let message = if values > MAX_VALUES { too_many } else { too_deep() };
            report.error_at(Some(lines_before + line_after(&text.as_bytes()[..offset])), message);
            return false;
        }
    }
    true
}

pub fn report_error(
    text: &str,
    lines_before: usize,
    line: Option<usize>,
    complaint: &str,
    report: &mut Report,
) {
    let written = line.and_then(|line| text.lines().nth(line.saturating_sub(1))).unwrap_or_default();
    // A line with a no-break space after its colon reads as text, so the parser fails only on a later line.
    let earlier =
        text.lines().take(line.unwrap_or(0)).position(|line| line.contains(":\u{a0}") && !line.contains('#'));
    if let Some(index) = earlier {
        let message = "a no-break space follows the colon; use a plain space";
        return report.error_at(Some(lines_before + index + 1), message);
    }
    if let Some(character) = odd_indent(written) {
        let name = if character == '\t' { "a tab" } else { "a no-break space" };
        for (index, _) in text.lines().enumerate().filter(|(_, line)| odd_indent(line) == Some(character)) {
            let message = format!("this line is indented with {name}, which YAML forbids; use spaces");
            report.error_at(Some(lines_before + index + 1), message);
        }
        return;
    }
    // The parser gives only a byte offset for a control character.
    let control = text.find(|c: char| c.is_control() && !c.is_whitespace());
    if let Some(offset) = control.filter(|_| complaint.contains("control characters")) {
        let line = lines_before + line_after(&text.as_bytes()[..offset]);
        return report.error_at(Some(line), "this line has an invisible control character; remove it");
    }
    report.error_at(line.map(|line| lines_before + line), reword(complaint, written, lines_before));
}

fn odd_indent(line: &str) -> Option<char> {
    line.trim_start_matches([' ', '-']).chars().next().filter(|first| matches!(first, '\t' | '\u{a0}'))
}

fn reword(complaint: &str, written: &str, lines_before: usize) -> String {
    let says = |words: &str| complaint.contains(words);
    if says(TOO_MANY_VALUES) || says("repetition limit") {
        TOO_MANY_VALUES.to_owned()
    } else if says(TAGGED) {
        TAGGED.to_owned()
    } else if says("recursion limit") {
        too_deep()
    } else if written.starts_with("```") {
        "this is a Markdown fence, which is not YAML; remove it".to_owned()
    } else if written.contains("{{") {
        "`{{` starts a template that was not filled in; render the file first".to_owned()
    } else if says(ONE_VALUE) {
        "a single value belongs here, not a list or a mapping; if it is text, put it in quotes".to_owned()
    } else if says("alias") || says("unknown anchor") {
        "`*` starts a YAML alias, and no anchor has this name; if it is a wildcard, put it in quotes"
            .to_owned()
    } else {
        let cause = complaint.split(" at line ").next().unwrap_or(complaint);
        let fix = if says("escape") {
            "put text with backslashes in single quotes"
        } else if says("quoted scalar") {
            "close the quotes"
        } else if says("flow") {
            "check the commas and closing brackets"
        } else {
            "check the indentation, and put text with `: `, `#`, `@` or `%` in quotes"
        };
        let began = complaint.split_once(", while").and_then(|(_, context)| {
            context.split_once(" at line ")?.1.split(' ').next()?.parse::<usize>().ok()
        });
        let part = began.map(|line| format!(" in the part that starts on line {}", lines_before + line));
        format!("this is not valid YAML ({cause}{}); {fix}", part.unwrap_or_default())
    }
}
