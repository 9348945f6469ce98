//! Whether a request is blocked, exempt or neither. The narrower of a block and an exemption wins, and a block wins a
//! tie.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use ipnet::IpNet;

use super::blocks::{BlockMatch, BlockTable, Narrowness};
use crate::algorithm::Micros;
use crate::overrides::kinds::{RangeList, Treatment};
use crate::rules::{Entry, descriptor, parse_address};
use crate::shared_state::Target;

#[derive(Default)]
pub struct Standings {
    pub(super) blocks: BlockTable,
    pub(super) exemptions: BlockTable,
    lists: ArcSwap<Vec<(Target, RangeList)>>,
    has_lists: AtomicBool,
}

/// One descriptor of a request.
pub struct Asker<'a> {
    pub entries: &'a [Entry],
    /// The entries before `normalize`, since a list may name one address of a /64.
    pub as_sent: &'a [Entry],
    /// False for a refund, which belongs to a request that was admitted.
    pub can_be_blocked: bool,
}

/// The block or the exemption that decides a request.
pub struct Standing {
    pub treatment: Treatment,
    /// The index of the descriptor that it matches.
    pub descriptor: usize,
    pub found: BlockMatch,
    /// If `found` is a list, its key and its range that matches.
    listed: Option<(Arc<str>, IpNet)>,
}

impl Standing {
    /// The entries that are blocked or exempt, as text.
    pub fn entries(&self) -> String {
        let Some((key, range)) = &self.listed else { return self.found.target.name().to_owned() };
        descriptor::write(&[Entry { key: key.to_string().into(), value: range.to_string().into() }])
    }

    pub fn list(&self) -> Option<&str> {
        self.listed.as_ref().map(|_| self.found.target.name())
    }
}

impl Standings {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty() && self.exemptions.is_empty() && !self.has_lists.load(Relaxed)
    }

    /// Sets a list, or removes it. Writers must take turns.
    pub(super) fn set_list(&self, target: &Target, new: Option<&RangeList>) {
        let mut lists = Vec::clone(&self.lists.load());
        lists.retain(|(other, _)| other != target);
        lists.extend(new.map(|list| (target.clone(), list.clone())));
        self.has_lists.store(!lists.is_empty(), Relaxed);
        self.lists.store(Arc::new(lists));
    }

    /// Of the blocks that no narrower exemption beats, the one that ends last. Failing that, the narrowest exemption.
    #[inline(never)]
    pub fn find<'a>(
        &self,
        domain: &str,
        askers: impl Iterator<Item = (usize, Asker<'a>)>,
    ) -> Option<Standing> {
        let mut matches = Vec::new();
        let lists = self.has_lists.load(Relaxed).then(|| self.lists.load());
        for (descriptor, Asker { entries, as_sent, can_be_blocked }) in askers {
            let mut add = |treatment, found, listed| {
                if can_be_blocked || treatment == Treatment::Exempt {
                    matches.push(Standing { treatment, descriptor, found, listed });
                }
            };
            for (table, treatment) in
                [(&self.blocks, Treatment::Block), (&self.exemptions, Treatment::Exempt)]
            {
                if !table.is_empty() {
                    table.for_each_match(domain, entries, &mut |found| add(treatment, found.clone(), None));
                }
            }
            for (target, list) in lists.as_ref().map_or(&[][..], |lists| lists) {
                for entry in
                    as_sent.iter().filter(|it| it.key == list.key.as_bytes() && target.domain() == domain)
                {
                    if let Some(range) = parse_address(&entry.value).and_then(|asked| list.ranges.find(asked))
                    {
                        let (target, narrowness) = (target.clone(), Narrowness::of([Some(range)]));
                        let found = BlockMatch { target, expires_at: list.expires_at, narrowness };
                        add(list.effect, found, Some((Arc::clone(&list.key), range)));
                    }
                }
            }
        }
        let exemptions = matches.iter().filter(|it| it.treatment == Treatment::Exempt);
        let narrowest = exemptions.map(|it| it.found.narrowness).max();
        let deciding = matches.into_iter().filter(|it| Some(it.found.narrowness) >= narrowest);
        deciding.min_by_key(|it| {
            (it.treatment == Treatment::Exempt, Reverse(it.found.expires_at.unwrap_or(Micros::MAX)))
        })
    }

    /// As `find`, for a request with only this descriptor.
    pub fn of(&self, domain: &str, entries: &[Entry]) -> Option<Standing> {
        self.find(domain, [(0, Asker { entries, as_sent: entries, can_be_blocked: true })].into_iter())
    }
}
