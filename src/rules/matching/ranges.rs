//! Longest-prefix matching of addresses: one hash lookup for each prefix length in use.

use std::net::IpAddr;

use hashbrown::HashMap;
use ipnet::{IpNet, Ipv4Net};

/// Longer than any address with a prefix length, so that a huge value is not even scanned.
const MAX_TEXT_BYTES: usize = 64;

/// An address or a range. IPv4-mapped IPv6 comes back as IPv4.
pub fn parse_range(text: &str) -> Option<IpNet> {
    let range = match text.split_once('/') {
        Some((address, length)) => IpNet::new(address.parse().ok()?, length.parse().ok()?).ok()?,
        None => IpNet::from(text.parse::<IpAddr>().ok()?),
    };
    match (range, range.addr().to_canonical(), range.prefix_len().checked_sub(96)) {
        (IpNet::V6(_), IpAddr::V4(address), Some(length)) => {
            Ipv4Net::new(address, length).ok().map(IpNet::V4)
        }
        _ => Some(range),
    }
}

/// A request's value as an address or a range, if it is one.
pub fn parse_address(value: &[u8]) -> Option<IpNet> {
    let may_be_one = value.len() <= MAX_TEXT_BYTES && value.iter().any(|byte| matches!(byte, b'.' | b':'));
    parse_range(str::from_utf8(may_be_one.then_some(value)?).ok()?)
}

#[derive(Debug, Default)]
pub struct Ranges {
    ids: HashMap<IpNet, usize>,
    /// The prefix lengths in use, in rising order, for IPv4 and for IPv6.
    lengths: [Vec<u8>; 2],
}

impl Ranges {
    /// Adds a range. The error is the id that already has it.
    pub fn insert(&mut self, range: IpNet, id: usize) -> Result<(), usize> {
        let lengths = &mut self.lengths[usize::from(range.addr().is_ipv6())];
        if let Err(index) = lengths.binary_search(&range.prefix_len()) {
            lengths.insert(index, range.prefix_len());
        }
        match *self.ids.entry(range.trunc()).or_insert(id) {
            owner if owner == id => Ok(()),
            owner => Err(owner),
        }
    }

    /// The id of the narrowest range that contains `value`. The value may itself be a range, as Envoy's
    /// `masked_remote_address` is.
    pub fn find(&self, value: &[u8]) -> Option<usize> {
        if self.ids.is_empty() { None } else { self.around(value).next() }
    }

    /// The ids of all ranges that contain `value`, the narrowest first.
    pub fn around(&self, value: &[u8]) -> impl Iterator<Item = usize> {
        let asked = if self.ids.is_empty() { None } else { parse_address(value) };
        asked.into_iter().flat_map(move |asked| {
            let lengths = self.lengths[usize::from(asked.addr().is_ipv6())].iter().rev();
            lengths.filter(move |length| **length <= asked.prefix_len()).filter_map(move |length| {
                self.ids.get(&IpNet::new(asked.addr(), *length).ok()?.trunc()).copied()
            })
        })
    }
}
