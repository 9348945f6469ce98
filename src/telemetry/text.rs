//! Bytes from a request as text that is safe in a metric's name, a log, a page or a terminal.

use std::borrow::Cow;
use std::fmt::Write;

/// Appends `bytes` with control characters and invalid UTF-8 as `%XX`.
pub fn push_printable(out: &mut String, bytes: &[u8]) {
    for chunk in bytes.utf8_chunks() {
        let mut rest = chunk.valid();
        while let Some((at, found)) = rest.match_indices(is_unprintable).next() {
            out.push_str(&rest[..at]);
            push_hex(out, found.as_bytes());
            rest = &rest[at + found.len()..];
        }
        out.push_str(rest);
        push_hex(out, chunk.invalid());
    }
}

/// True of control characters, of Unicode's line separators, and of the marks that reverse text.
fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text that a terminal shows and does not obey. The escapes are JSON's, such as `\u001b`, so JSON keeps its meaning.
pub fn escaped(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => out.push_str("\\n"),
            _ if is_unprintable(character) => out += &format!("\\u{:04x}", u32::from(character)),
            _ => out.push(character),
        }
    }
    out.into()
}

/// The first `limit` bytes as they are, and `…` if there were more.
pub fn shortened(bytes: &[u8], limit: usize) -> Vec<u8> {
    [head(bytes, limit), if bytes.len() > limit { "…".as_bytes() } else { b"" }].concat()
}

/// The first `limit` bytes, escaped, and `…` if there were more.
pub fn printable(bytes: &[u8], limit: usize) -> String {
    let mut out = String::with_capacity(bytes.len().min(limit));
    push_printable(&mut out, head(bytes, limit));
    if bytes.len() > limit {
        out.push('…');
    }
    out
}

/// The first `limit` bytes or fewer, without splitting a character.
pub fn head(bytes: &[u8], limit: usize) -> &[u8] {
    if bytes.len() <= limit {
        return bytes;
    }
    let starts_character = |index: &usize| bytes[*index] & 0xc0 != 0x80;
    &bytes[..(limit.saturating_sub(3)..=limit).rev().find(starts_character).unwrap_or(limit)]
}

fn push_hex(out: &mut String, bytes: &[u8]) {
    for byte in bytes {
        let _ = write!(out, "%{byte:02X}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_cuts() {
        assert_eq!(printable(b"a\n\xffb\x1b", 10), "a%0A%FFb%1B");
        assert_eq!(printable("añb".as_bytes(), 2), "a…");
        assert_eq!(printable("añb".as_bytes(), 4), "añb");
    }
}
