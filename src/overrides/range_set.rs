//! Many address ranges, searched by bisection. A table of blocks looks once for each prefix length in use, which for a
//! published list is dozens of times.

use std::net::IpAddr;

use ipnet::IpNet;

/// In a packed set, this is added to the prefix length of an IPv6 range.
const IPV6_LENGTHS_FROM: u8 = 64;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct RangeSet {
    /// Those of IPv4, and those of IPv6.
    families: [Family; 2],
}

/// Ranges in the order of their first addresses, and the wider first. Two ranges are apart, or one holds the other.
#[derive(Debug, Default, PartialEq, Eq)]
struct Family {
    starts: Vec<u128>,
    /// Each range's prefix length, and the index of the narrowest other range that holds it.
    links: Vec<(u8, Option<u32>)>,
}

/// The address, with its first bit as the highest of the number.
fn bits(range: IpNet) -> u128 {
    match range.addr() {
        IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn range_of(is_ipv6: bool, bits: u128, length: u8) -> Option<IpNet> {
    let address = if is_ipv6 { IpAddr::V6(bits.into()) } else { IpAddr::V4(((bits >> 96) as u32).into()) };
    IpNet::new(address, length).ok()
}

impl Family {
    /// The narrowest range that holds this one, given the last that starts no later than it.
    fn around(&self, start: u128, length: u8, last: usize) -> Option<usize> {
        let mut index = last;
        loop {
            let (own_length, outer) = self.links[index];
            if own_length <= length && (self.starts[index] ^ start).leading_zeros() >= own_length.into() {
                return Some(index);
            }
            index = outer? as usize;
        }
    }
}

impl FromIterator<IpNet> for RangeSet {
    fn from_iter<I: IntoIterator<Item = IpNet>>(ranges: I) -> Self {
        let parts = |range: IpNet| (range.addr().is_ipv6(), bits(range.trunc()), range.prefix_len());
        let mut ranges = Vec::from_iter(ranges.into_iter().map(parts));
        ranges.sort_unstable();
        ranges.dedup();
        let mut set = Self::default();
        for (is_ipv6, start, length) in ranges {
            let family = &mut set.families[usize::from(is_ipv6)];
            let outer =
                family.starts.len().checked_sub(1).and_then(|last| family.around(start, length, last));
            family.starts.push(start);
            family.links.push((length, outer.map(|index| index as u32)));
        }
        set
    }
}

impl RangeSet {
    pub fn count(&self) -> usize {
        self.families.iter().map(|family| family.starts.len()).sum()
    }

    /// The narrowest range that holds `asked`, which may itself be a range.
    pub fn find(&self, asked: IpNet) -> Option<IpNet> {
        let (is_ipv6, start) = (asked.addr().is_ipv6(), bits(asked));
        let family = &self.families[usize::from(is_ipv6)];
        let last = family.starts.partition_point(|other| *other <= start).checked_sub(1)?;
        let index = family.around(start, asked.prefix_len(), last)?;
        range_of(is_ipv6, family.starts[index], family.links[index].0)
    }

    pub fn iter(&self) -> impl Iterator<Item = IpNet> {
        self.families.iter().zip([false, true]).flat_map(|(family, is_ipv6)| {
            let ranges = family.starts.iter().zip(&family.links);
            ranges.filter_map(move |(start, (length, _))| range_of(is_ipv6, *start, *length))
        })
    }

    /// Each range as a byte for its prefix length, and the bytes of its prefix.
    pub fn pack(&self) -> Vec<u8> {
        let mut packed = Vec::new();
        for range in self.iter() {
            packed.push(range.prefix_len() + if range.addr().is_ipv6() { IPV6_LENGTHS_FROM } else { 0 });
            packed.extend(&bits(range).to_be_bytes()[..range.prefix_len().div_ceil(8).into()]);
        }
        packed
    }

    /// `None` if the bytes are not from `pack`.
    pub fn unpack(mut packed: &[u8]) -> Option<Self> {
        let mut ranges = Vec::new();
        while let Some(&first) = packed.split_off_first() {
            let (length, mut bytes) = (first.checked_sub(IPV6_LENGTHS_FROM).unwrap_or(first), [0; 16]);
            let prefix = packed.split_off(..usize::from(length.div_ceil(8)))?;
            bytes.get_mut(..prefix.len())?.copy_from_slice(prefix);
            ranges.push(range_of(first >= IPV6_LENGTHS_FROM, u128::from_be_bytes(bytes), length)?);
        }
        Some(ranges.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_a_scan_does_and_survives_packing() {
        let mut random = fastrand::Rng::with_seed(crate::testing::seed::seed());
        // Few of the bits vary, so that many ranges hold one another.
        let mut range = || {
            let (is_ipv6, bits) =
                (random.bool(), random.u128(..) & 0xc101_0003_0000_0001_0000_0000_0000_0003);
            range_of(is_ipv6, bits, random.u8(..=if is_ipv6 { 128 } else { 32 })).unwrap().trunc()
        };
        for count in [0, 1, 10, 100, 1000] {
            let ranges = Vec::from_iter(std::iter::repeat_with(&mut range).take(count));
            let set = RangeSet::from_iter(ranges.clone());
            for asked in std::iter::repeat_with(&mut range).take(300) {
                let expected =
                    ranges.iter().filter(|it| it.contains(&asked)).max_by_key(|it| it.prefix_len());
                assert_eq!(set.find(asked), expected.copied(), "{asked}");
            }
            assert_eq!(RangeSet::unpack(&set.pack()), Some(set));
        }
        assert!(
            [&[24, 1][..], &[33, 0, 0, 0, 0, 0], &[255; 40]].iter().all(|it| RangeSet::unpack(it).is_none())
        );
    }
}
