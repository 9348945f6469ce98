//! Gives each host and each client's address one spelling, so that another spelling is not another bucket.

use std::net::IpAddr;

use ipnet::IpNet;

/// Stands for all text that is no address. Such clients share one bucket, and so do not go unlimited.
const UNKNOWN: &str = "unknown";

/// The host in lower case, without a port or a final dot.
pub fn host_name(text: &[u8]) -> Vec<u8> {
    let host = without_port(text);
    host.strip_suffix(b".").unwrap_or(host).to_ascii_lowercase()
}

/// The value for the client whose address is in `text`.
pub fn client(text: &[u8], ipv6_prefix: u8, is_masked: bool) -> String {
    parse(text.trim_ascii())
        .map_or_else(|| UNKNOWN.to_owned(), |address| write(address, ipv6_prefix, is_masked))
}

/// A range as Envoy's `masked_remote_address` writes it. Unless `is_masked`, a range of one address is written as
/// `remote_address` does.
pub fn write(address: IpAddr, ipv6_prefix: u8, is_masked: bool) -> String {
    match IpNet::new(address, if address.is_ipv6() { ipv6_prefix } else { 32 }) {
        Ok(range) if is_masked || range.prefix_len() < range.max_prefix_len() => range.trunc().to_string(),
        _ => address.to_string(),
    }
}

pub fn is_one_client(range: IpNet, ipv6_prefix: u8) -> bool {
    range.prefix_len() >= if range.addr().is_ipv6() { ipv6_prefix } else { 32 }
}

/// The client among the addresses of `X-Forwarded-For`. Each trusted proxy has appended the address of its peer, so the
/// client's is that far from the end, and all before it is the client's own text. With too few it is the last, as in
/// Envoy.
pub fn client_among<T: Copy>(mut from_the_end: impl Iterator<Item = T>, trusted_proxies: usize) -> Option<T> {
    let last = from_the_end.next()?;
    trusted_proxies.checked_sub(2).and_then(|further| from_the_end.nth(further)).or(Some(last))
}

/// An address, with or without a port.
pub fn parse(text: &[u8]) -> Option<IpAddr> {
    let bare = |text: &[u8]| {
        let without_zone = str::from_utf8(text).ok()?.trim_matches(['[', ']']).split('%').next()?;
        without_zone.parse::<IpAddr>().ok()
    };
    bare(text).or_else(|| bare(without_port(text))).map(|address| address.to_canonical())
}

fn without_port(text: &[u8]) -> &[u8] {
    match text.iter().rposition(|byte| matches!(byte, b':' | b']')) {
        Some(colon) if text[colon] == b':' => &text[..colon],
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_an_address_gives_the_same_value() {
        for (spellings, value) in [
            (
                &["203.0.113.9", " 203.0.113.9:443", "::ffff:203.0.113.9", "[::FFFF:cb00:7109]:80"][..],
                "203.0.113.9",
            ),
            (
                &["2001:db8::1", "2001:DB8:0:0:ffff::2", "[2001:db8::3]:443", "2001:db8::4%eth0"],
                "2001:db8::/64",
            ),
            (&["", "unix:", "example.org", "203.0.113", "203.0.113.0/24"], "unknown"),
        ] {
            for spelling in spellings {
                assert_eq!(client(spelling.as_bytes(), 64, false), value, "{spelling}");
            }
        }
        assert_eq!(client(b"203.0.113.9\xff", 64, false), "unknown");
    }

    #[test]
    fn the_prefix_applies_to_ipv6_alone() {
        assert_eq!(client(b"2001:db8:0:1ff::1", 56, false), "2001:db8:0:100::/56");
        assert_eq!(client(b"2001:db8::1", 128, false), "2001:db8::1");
        assert_eq!(client(b"203.0.113.9", 8, false), "203.0.113.9");
        assert_eq!(client(b"::ffff:203.0.113.9", 64, true), "203.0.113.9/32");
    }

    #[test]
    fn each_spelling_of_a_host_gives_the_same_value() {
        for spelling in ["example.org", "Example.ORG:8443", "example.org.", "example.org.:"] {
            assert_eq!(host_name(spelling.as_bytes()), b"example.org");
        }
        assert_eq!([host_name(b"[::1]"), host_name(b"[::1]:80")], [b"[::1]"; 2]);
    }
}
