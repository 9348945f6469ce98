//! The estimates that still wait for their reports. `store/redis/lua/estimates.lua` is the same in Lua.
//!
//! They are summed by the instant at which they count as settled. Those instants are rounded, so there are few sums
//! however many requests are open.

use super::units::{MAX_COST, Micros};

/// Into how many steps a timeout is cut.
const STEPS: u64 = 16;
/// Edits of the timeout add instants. An estimate that would need one more counts as settled at once.
const MAX_SUMS: usize = 64;

/// For each instant, the units that count as settled from then on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Estimates(pub Vec<[u64; 2]>);

impl Estimates {
    /// When an estimate counts as settled without a report: within the last sixteenth of its timeout.
    pub fn settled_at(taken_at: Micros, timeout: Micros) -> Micros {
        let end = taken_at + timeout;
        end - end % (timeout / STEPS).max(1)
    }

    pub fn held(&self, now: Micros) -> u64 {
        self.open(now).fold(0, |held, [_, units]| held.saturating_add(units))
    }

    /// When the last estimate counts as settled.
    pub fn end(&self) -> Micros {
        self.0.iter().map(|[settled_at, _]| *settled_at).max().unwrap_or(0)
    }

    /// Holds more units or, if `amount` is negative, releases some.
    pub fn change(&mut self, settled_at: Micros, amount: i64, now: Micros) {
        let has_room = self.open(now).count() < MAX_SUMS;
        match self.0.iter_mut().find(|[instant, _]| *instant == settled_at) {
            Some([_, units]) => *units = units.saturating_add_signed(amount).min(MAX_COST),
            None if has_room => self.0.push([settled_at, amount.max(0).unsigned_abs().min(MAX_COST)]),
            None => {}
        }
        self.0 = self.open(now).collect();
    }

    fn open(&self, now: Micros) -> impl Iterator<Item = [u64; 2]> {
        self.0.iter().copied().filter(move |[settled_at, units]| now < *settled_at && *units > 0)
    }
}
