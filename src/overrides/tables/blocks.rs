//! Finds the blocks whose entries are all among a descriptor's. Exemptions have a table of the same kind.
//!
//! A block's entries, in sorted order, are a path in a tree, and each node of the tree is an item of a hash table.
//! A search sorts the descriptor's entries the same way, with each address also standing for the ranges around it,
//! and follows only paths that exist. So its cost does not grow with the number of blocks.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ipnet::IpNet;
use parking_lot::RwLock;
use smallvec::SmallVec;

use super::stripes::Stripes;
use crate::algorithm::Micros;
use crate::overrides::kinds::{Block, Pattern};
use crate::rules::{Entry, parse_address};
use crate::shared_state::Target;
use crate::telemetry::secrets;

/// An entry's key, and what its value matches.
type Step<'a> = (&'a [u8], Pattern<'a>);
type Path = SmallVec<[u8; 256]>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlockMatch {
    pub target: Target,
    pub expires_at: Option<Micros>,
    pub narrowness: Narrowness,
}

/// A block with more entries is narrower. Of two with as many, the one whose ranges hold fewer addresses is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Narrowness {
    entries: u8,
    free_bits: Reverse<u16>,
}

impl Narrowness {
    /// Each item stands for an entry, and has its range if it is one.
    pub fn of(ranges: impl IntoIterator<Item = Option<IpNet>>) -> Self {
        ranges.into_iter().fold(Self { entries: 0, free_bits: Reverse(0) }, |so_far, range| {
            let free_bits = range.map_or(0, |range| range.max_prefix_len() - range.prefix_len());
            Self {
                entries: so_far.entries + 1,
                free_bits: Reverse(so_far.free_bits.0 + u16::from(free_bits)),
            }
        })
    }
}

struct Node {
    path: Box<[u8]>,
    /// The block whose entries end here.
    block: Option<BlockMatch>,
    /// The number of blocks whose paths go on from here.
    longer: usize,
}

/// A prefix length that blocks use, and how many of their entries use it.
struct PrefixLength {
    is_ipv6: bool,
    bits: u8,
    users: usize,
}

#[derive(Default)]
pub struct BlockTable {
    nodes: Stripes<Node>,
    lengths: RwLock<Vec<PrefixLength>>,
    count: AtomicUsize,
    /// How many of the blocks name a credential by its mask.
    with_masks: AtomicUsize,
}

impl BlockTable {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    /// Passes on each block on a descriptor with these entries.
    pub fn for_each_match(&self, domain: &str, entries: &[Entry], found: &mut dyn FnMut(&BlockMatch)) {
        let has_masks = self.with_masks.load(Relaxed) > 0;
        let credentials = entries.iter().filter(|it| has_masks && secrets::is_credential(&it.key, &it.value));
        let masks: Vec<_> = credentials.map(|entry| (&entry.key[..], secrets::mask(&entry.value))).collect();
        let mut steps: SmallVec<[Step; 8]> =
            masks.iter().map(|(key, mask)| (*key, Pattern::Text(mask.as_bytes()))).collect();
        for Entry { key, value } in entries {
            match parse_address(value) {
                // No block has a part as long as this.
                _ if key.len().max(value.len()) >= Target::MAX_BYTES => {}
                None => steps.push((key, Pattern::Text(value))),
                Some(address) => {
                    self.ranges_around(address, |range| steps.push((key, Pattern::Range(range))))
                }
            }
        }
        steps.sort_unstable();
        steps.dedup();
        self.search(&mut root(domain), &steps, found);
    }

    /// Passes on each range of a length in use that holds `address`, which may itself be a range.
    fn ranges_around(&self, address: IpNet, each: impl FnMut(IpNet)) {
        let lengths = self.lengths.read();
        let wider = lengths
            .iter()
            .filter(|it| it.is_ipv6 == address.addr().is_ipv6() && it.bits <= address.prefix_len());
        wider.filter_map(|it| Some(IpNet::new(address.addr(), it.bits).ok()?.trunc())).for_each(each);
    }

    /// Visits the nodes that `path` leads to by some of `steps`. It goes no deeper than the longest block.
    fn search(&self, path: &mut Path, steps: &[Step], found: &mut dyn FnMut(&BlockMatch)) {
        let length = path.len();
        for (index, step) in steps.iter().enumerate() {
            extend(path, *step);
            let hash = self.nodes.hash(&path[..]);
            let stripe = self.nodes.of(hash).read();
            let node = stripe.find(hash, |node| *node.path == path[..]);
            let goes_on = node.is_some_and(|node| node.longer > 0);
            if let Some(block) = node.and_then(|node| node.block.as_ref()) {
                found(block);
            }
            drop(stripe);
            if goes_on {
                self.search(path, &steps[index + 1..], found);
            }
            path.truncate(length);
        }
    }

    /// Sets the block of a target from `Block::target_of`, or removes it. Writers must take turns.
    pub fn set(&self, target: &Target, new: Option<&Block>) {
        let entries = target.entries();
        let steps: Vec<Step> =
            entries.iter().map(|entry| (&entry.key[..], Pattern::of(&entry.value))).collect();
        let path_of = |steps: &[Step]| {
            let mut path = root(target.domain());
            steps.iter().for_each(|step| extend(&mut path, *step));
            path
        };
        let narrowness = Narrowness::of(
            steps.iter().map(|(_, pattern)| if let Pattern::Range(it) = pattern { Some(*it) } else { None }),
        );
        let new =
            new.map(|block| BlockMatch { target: target.clone(), expires_at: block.expires_at, narrowness });
        let is_added = new.is_some();
        let old = self.edit(&path_of(&steps), |node| std::mem::replace(&mut node.block, new));
        if old.is_some() == is_added {
            return;
        }
        let adjust = |count: usize| if is_added { count + 1 } else { count.saturating_sub(1) };
        for depth in 1..steps.len() {
            self.edit(&path_of(&steps[..depth]), |node| node.longer = adjust(node.longer));
        }
        for (_, pattern) in steps {
            if let Pattern::Range(range) = pattern {
                self.adjust_users(range, adjust);
            }
        }
        if entries.iter().any(|entry| secrets::is_mask(&entry.value)) {
            self.with_masks.store(adjust(self.with_masks.load(Relaxed)), Relaxed);
        }
        self.count.store(adjust(self.count.load(Relaxed)), Relaxed);
    }

    /// Changes the node at `path`. It is made if it is missing, and removed if it then leads to no block.
    fn edit<T>(&self, path: &[u8], change: impl FnOnce(&mut Node) -> T) -> T {
        let hash = self.nodes.hash(path);
        let mut stripe = self.nodes.of(hash).write();
        let entry = stripe.entry(hash, |node| *node.path == *path, |node| self.nodes.hash(&node.path[..]));
        let mut node = entry.or_insert_with(|| Node { path: path.into(), block: None, longer: 0 });
        let result = change(node.get_mut());
        if node.get().block.is_none() && node.get().longer == 0 {
            node.remove();
        }
        result
    }

    fn adjust_users(&self, range: IpNet, adjust: impl Fn(usize) -> usize) {
        let (is_ipv6, bits) = (range.addr().is_ipv6(), range.prefix_len());
        let mut lengths = self.lengths.write();
        match lengths.iter_mut().find(|it| it.is_ipv6 == is_ipv6 && it.bits == bits) {
            Some(length) => length.users = adjust(length.users),
            None => lengths.push(PrefixLength { is_ipv6, bits, users: adjust(0) }),
        }
        lengths.retain(|length| length.users > 0);
    }
}

fn root(domain: &str) -> Path {
    let mut path = Path::new();
    push_part(&mut path, domain.as_bytes());
    path
}

/// Adds a step to a path. Each part carries its length, and a byte tells text from a range, so no two paths collide.
fn extend(path: &mut Path, (key, pattern): Step) {
    push_part(path, key);
    match pattern {
        Pattern::Text(text) => {
            path.push(u8::MAX);
            push_part(path, text);
        }
        Pattern::Range(range) => {
            path.push(range.prefix_len());
            match range.addr() {
                IpAddr::V4(address) => push_part(path, &address.octets()),
                IpAddr::V6(address) => push_part(path, &address.octets()),
            }
        }
    }
}

fn push_part(path: &mut Path, part: &[u8]) {
    path.extend_from_slice(&(part.len() as u32).to_le_bytes());
    path.extend_from_slice(part);
}
