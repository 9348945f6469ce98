//! Reads a query parameter and a cookie. Each is the first of its name, as in Envoy.

use percent_encoding::percent_decode;

/// The parameter's value, decoded as a form's is. A name without `=` has an empty one.
pub fn query(target: &[u8], name: &str) -> Option<Vec<u8>> {
    let before_fragment = target.split(|byte| *byte == b'#').next()?;
    let (_, query) = split_at_first(before_fragment, b'?')?;
    let decode = |text: &[u8]| {
        let spaced = Vec::from_iter(text.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }));
        Vec::from_iter(percent_decode(&spaced))
    };
    let mut pairs = query.split(|byte| *byte == b'&').map(|it| split_at_first(it, b'=').unwrap_or((it, b"")));
    pairs.find(|(key, _)| decode(key) == name.as_bytes()).map(|(_, value)| decode(value))
}

/// The cookie's value in one `Cookie` header, without any quotes around it.
pub fn cookie<'a>(header: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut pairs = header.split(|byte| *byte == b';').filter_map(|pair| split_at_first(pair, b'='));
    let value = pairs.find(|(key, _)| key.trim_ascii() == name.as_bytes())?.1.trim_ascii();
    Some(if let [b'"', inner @ .., b'"'] = value { inner } else { value })
}

fn split_at_first(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    memchr::memchr(separator, text).map(|at| (&text[..at], &text[at + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_spelling_of_a_parameter_is_the_same_value() {
        for target in
            ["/a?key=a b", "/a?x=1&key=a+b&key=c", "/?%6bey=%61%20b#key=d", "http://h/?keys=1&key=a+b"]
        {
            assert_eq!(query(target.as_bytes(), "key").as_deref(), Some(&b"a b"[..]), "{target}");
        }
        assert_eq!(query(b"/a?key", "key"), Some(Vec::new()));
        assert_eq!(
            [&b"/key=1"[..], b"/a#?key=1", b"/a?Key=1"].map(|it| query(it, "key")),
            [None, None, None]
        );
    }

    #[test]
    fn a_cookie_is_found_among_others() {
        for header in ["id=a=b", "x=1; id=a=b; id=c", "junk;id = \"a=b\" "] {
            assert_eq!(cookie(header.as_bytes(), "id"), Some(&b"a=b"[..]), "{header}");
        }
        assert_eq!(cookie(b"xid=1; y=id=2", "id"), None);
    }
}
