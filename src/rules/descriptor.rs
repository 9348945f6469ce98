//! The entries of a descriptor, and their text in the commands and the admin API: `key=value,key=value`.

use std::fmt::Write;

use bytes::Bytes;

use crate::telemetry::secrets;

/// The deepest that `descriptors` may be nested.
pub const MAX_DEPTH: usize = 32;
/// The longest text of a descriptor that is stored or sent on. Callers choose the values.
const MAX_BOUNDED_BYTES: usize = 1024;

/// One entry of a request's descriptor. Both halves are raw bytes that a client may control.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub key: Bytes,
    pub value: Bytes,
}

/// A backslash keeps the next `,`, `=` or `\` from being special, and `\xFF` is one raw byte.
pub fn parse(text: &str) -> Result<Vec<Entry>, String> {
    let mut entries = Vec::new();
    let mut key = None;
    let mut part = Vec::new();
    let mut rest = text.as_bytes();
    loop {
        rest = match rest {
            [b'\\', special @ (b',' | b'=' | b'\\'), rest @ ..] => {
                part.push(*special);
                rest
            }
            [b'\\', b'x', high, low, rest @ ..] if let Some(byte) = hex_byte(*high, *low) => {
                part.push(byte);
                rest
            }
            [b'=', rest @ ..] if key.is_none() => {
                key = Some(std::mem::take(&mut part));
                rest
            }
            [] | [b',', ..] => {
                let Some(key) = key.take().filter(|key| !key.trim_ascii().is_empty()) else {
                    return Err(format!(
                        "{text:?} is not a descriptor; write key=value,key=value, and `\\,` for a comma in a value"
                    ));
                };
                let key = Bytes::copy_from_slice(key.trim_ascii());
                entries.push(Entry { key, value: std::mem::take(&mut part).into() });
                let Some((_, rest)) = rest.split_first() else { return Ok(entries) };
                rest
            }
            [byte, rest @ ..] => {
                part.push(*byte);
                rest
            }
        };
    }
}

/// Writes entries as text that `parse` reads back. Control characters are escaped.
pub fn write(entries: &[Entry]) -> String {
    write_pairs(entries.iter().map(|entry| (&entry.key[..], &entry.value[..])))
}

/// The entries with a mask in place of each credential. A value that is a mask or a digest already stays.
pub fn masked(entries: &[Entry]) -> Vec<Entry> {
    let masked = |entry @ Entry { key, value }: &Entry| match secrets::is_hidden(value) {
        true => entry.clone(),
        false => Entry { key: key.clone(), value: secrets::masked(key, value).into_owned().into() },
    };
    entries.iter().map(masked).collect()
}

/// As `masked`, for a descriptor's text.
pub fn masked_text(text: &str) -> String {
    parse(text).map_or_else(|_| secrets::masked_text("", text), |entries| write(&masked(&entries)))
}

/// Whether a descriptor's text has a mask or a digest in place of some value.
pub fn hides_values(text: &str) -> bool {
    parse(text).is_ok_and(|entries| entries.iter().any(|entry| secrets::is_hidden(&entry.value)))
}

/// As `write`, for keys and values. A text that is too long is cut, and ends with `…` and a digest of the whole.
pub fn write_bounded<'a>(entries: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> String {
    let text = write_pairs(entries);
    if text.len() <= MAX_BOUNDED_BYTES {
        return text;
    }
    let ending = format!("…{}", &blake3::hash(text.as_bytes()).to_hex()[..16]);
    text[..text.floor_char_boundary(MAX_BOUNDED_BYTES - ending.len())].to_owned() + &ending
}

fn write_pairs<'a>(entries: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> String {
    let mut text = String::with_capacity(64);
    for (index, (key, value)) in entries.enumerate() {
        text.extend((index > 0).then_some(','));
        push_escaped(&mut text, key, b",=\\");
        text.push('=');
        push_escaped(&mut text, value, b",\\");
    }
    text
}

/// Whether a reader cannot see the character, or cannot tell it from a plain space.
pub fn is_invisible(character: char) -> bool {
    let has_no_width = matches!(
        character,
        '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
    );
    has_no_width || character.is_control() || (character.is_whitespace() && character != ' ')
}

/// Text for a person to compare, with each invisible character as an escape such as `\u{a0}`.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match is_invisible(character) {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

fn push_escaped(text: &mut String, bytes: &[u8], special: &[u8]) {
    let is_special = |character: char| u8::try_from(character).is_ok_and(|byte| special.contains(&byte));
    let push_hex =
        |text: &mut String, bytes: &[u8]| bytes.iter().try_for_each(|byte| write!(text, "\\x{byte:02x}"));
    for chunk in bytes.utf8_chunks() {
        // Each metered request writes its descriptor, and nearly all of those need no escape.
        if chunk.valid().bytes().all(|byte| matches!(byte, b' '..=b'~') && !b",=\\".contains(&byte)) {
            text.push_str(chunk.valid());
        } else {
            for character in chunk.valid().chars() {
                if character.is_control() {
                    let _ = push_hex(text, character.encode_utf8(&mut [0; 4]).as_bytes());
                } else {
                    text.extend(is_special(character).then_some('\\').into_iter().chain([character]));
                }
            }
        }
        let _ = push_hex(text, chunk.invalid());
    }
}

/// The byte that two hexadecimal digits write.
pub fn hex_byte(high: u8, low: u8) -> Option<u8> {
    u8::try_from(char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(text: &str) -> Vec<(Bytes, Bytes)> {
        parse(text).unwrap().into_iter().map(|entry| (entry.key, entry.value)).collect()
    }

    #[test]
    fn reads_entries_in_order() {
        assert_eq!(
            pairs("a=1, b=,c=x=y"),
            [("a", "1"), ("b", ""), ("c", "x=y")].map(|(k, v)| (k.into(), v.into()))
        );
    }

    #[test]
    fn a_backslash_escapes() {
        assert_eq!(pairs(r"a\=b=1\,2\\\xe9\d"), [("a=b".into(), Bytes::from_static(b"1,2\\\xe9\\d"))]);
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seed::proptest_config(256))]

        #[test]
        fn reads_back_what_it_wrote(key in r"[a,=\\x]{1,4}", text in r"[ ,=\\x0aé\n]{0,8}", raw: Vec<u8>) {
            let entries = [text.into_bytes(), raw].map(|value| Entry { key: key.clone().into(), value: value.into() });
            assert!(!write(&entries).contains(char::is_control));
            assert_eq!(parse(&write(&entries)).unwrap(), entries);
        }
    }

    #[test]
    fn long_descriptors_are_cut_and_stay_apart() {
        let bounded = |value: String| write_bounded([(&b"k"[..], value.as_bytes())].into_iter());
        assert_eq!(bounded("é".repeat(511)), format!("k={}", "é".repeat(511)));
        let [one, other] = ["a", "b"].map(|end| bounded("é".repeat(511) + end));
        assert!(one != other && one.len() <= MAX_BOUNDED_BYTES && one.contains('…'));
    }

    #[test]
    fn refuses_an_entry_without_a_key_or_a_value() {
        for text in ["", "a", "=1", "a=1,", "a=1,b"] {
            assert!(parse(text).unwrap_err().contains("key=value"), "{text}");
        }
    }
}
