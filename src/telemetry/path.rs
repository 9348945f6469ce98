//! A rule's dotted path, as envoyproxy/ratelimit spells it in metrics.

use std::sync::LazyLock;

use regex::Regex;

use super::{secrets, text};

/// One part of a path, between dots: a key, and the value that the path shows for it.
pub type Segment<'a> = (&'a [u8], Option<&'a [u8]>);

/// Envoy Gateway uses a route's whole name as a key and as a value; this leaves room for those.
const MAX_PART_BYTES: usize = 256;
/// No segment is added to a path of this length.
const MAX_PATH_BYTES: usize = 1024;

static IPV4: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"([0-9]{1,3}\.){3}[0-9]{1,3}").ok());

/// Replaces `out` with the path. `sanitize_dots` keeps each key and value within one segment.
pub fn write(out: &mut String, domain: &[u8], segments: &[Segment], sanitize_dots: bool) {
    out.clear();
    push_part(out, domain, false);
    for (key, value) in segments {
        if out.len() >= MAX_PATH_BYTES {
            break;
        }
        out.push('.');
        push_part(out, key, sanitize_dots);
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            out.push('_');
            push_part(out, &secrets::masked_in_name(key, value), sanitize_dots);
        }
    }
}

fn push_part(out: &mut String, part: &[u8], sanitize_dots: bool) {
    let start = out.len();
    text::push_printable(out, text::head(part, MAX_PART_BYTES));
    let pushed = &out[start..];
    if pushed.contains([':', '|', '.']) {
        let mut clean = pushed.replace(|c| c == ':' || c == '|' || (c == '.' && sanitize_dots), "_");
        if let Some(ipv4) = &*IPV4 {
            clean =
                ipv4.replace_all(&clean, |found: &regex::Captures| found[0].replace('.', "_")).into_owned();
        }
        out.replace_range(start.., &clean);
    }
    if part.len() > MAX_PART_BYTES {
        // Tokens often share a long beginning, and must not share a series for that.
        out.push('~');
        out.push_str(&blake3::hash(part).to_hex()[..8]);
    }
}

/// The first three segments, which Prometheus shows as `domain`, `key1` and `key2`.
pub fn labelled_part(path: &str) -> &str {
    path.match_indices('.').nth(2).map_or(path, |(end, _)| &path[..end])
}

pub fn labels(path: &str) -> impl Iterator<Item = (&str, &str)> {
    ["domain", "key1", "key2"].into_iter().zip(path.split('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(value: &[u8], sanitize_dots: bool) -> String {
        let mut out = String::from("stale");
        write(&mut out, b"shop", &[(b"plan", None), (b"k", Some(value))], sanitize_dots);
        out
    }

    #[test]
    fn spells_as_the_reference() {
        assert_eq!(path(b"free", false), "shop.plan.k_free");
        assert_eq!(path(b"", false), "shop.plan.k");
        assert_eq!(path(b"10.0.0.1:80|x.y", false), "shop.plan.k_10_0_0_1_80_x.y");
        assert_eq!(path(b"example.com", true), "shop.plan.k_example_com");
    }

    #[test]
    fn odd_values_are_escaped_and_long_ones_stay_apart() {
        assert_eq!(path(b"a\nb\xff", false), "shop.plan.k_a%0Ab%FF");
        let (one, other) = (path(&[b'x'; 5000], false), path(&[b'x'; 5001], false));
        assert!(one != other && one.len() < 300, "{one}");
    }

    #[test]
    fn deep_levels_share_the_labels_of_the_second() {
        assert_eq!(labelled_part("d.a.b.c.e"), "d.a.b");
        assert_eq!(labels("d.a").collect::<Vec<_>>(), [("domain", "d"), ("key1", "a")]);
    }
}
