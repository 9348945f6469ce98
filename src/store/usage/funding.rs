//! Who pays for a cost under `credits` and `overage`. `redis/usage/funds.lua` is the same in Lua.
//!
//! A cost is taken from the period's *allowance*, then from the client's *wallet*, then as overage, and a refund goes
//! back in reverse. A row keeps that [`Split`]. So what is left depends on the ledger alone, which is neither evicted
//! nor capped.
//!
//! The store has only what was [`Spent`] of a wallet. What was granted is in a collection, and comes with each posting.
//! A top-up therefore cannot race a request, and repeating it changes nothing.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::algorithm::{MAX_AMOUNT, Micros};
use crate::store::bucket_id::Tag;

/// No sum goes further from zero, so that it is exact in the script.
pub const MAX_SUM: i64 = 1 << 53;

/// A digest of a domain, a limit's name and a client, which is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WalletId(pub u128);

impl WalletId {
    pub fn new(domain: &str, limit: &str, client: &[u8]) -> Self {
        let mut hasher = blake3::Hasher::new();
        for part in [domain.as_bytes(), limit.as_bytes(), client] {
            hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
        }
        let hash = hasher.finalize();
        Self(u128::from_be_bytes(std::array::from_fn(|index| hash.as_bytes()[index])))
    }
}

/// One count of a wallet's spending, which lies beside the rows that it pays for. The counts of all places add up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Place {
    pub tag: Tag,
    pub is_per_second: bool,
    /// The time of the first grant that was known. A fleet that has lost everything counts in another place than its
    /// backup did, so a restore adds the two.
    pub since: Micros,
}

/// The stored form: the tag in eight hex digits, an `s` for a window of one second or else a dash, and `since`.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}{}{}", self.tag.to_bits(), if self.is_per_second { 's' } else { '-' }, self.since)
    }
}

impl FromStr for Place {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let (tag, since) = text.split_once(['s', '-']).unwrap_or_default();
        let tag = Tag::from_bits(u32::from_str_radix(tag, 16)?);
        Ok(Self { tag, is_per_second: text.contains('s'), since: since.parse()? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Wallet {
    pub place: Place,
    pub id: WalletId,
}

/// Both sums only ever grow, so of two copies the larger is the later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spent {
    pub taken: i64,
    pub returned: i64,
}

impl Spent {
    pub fn net(self) -> i64 {
        self.taken - self.returned
    }

    pub fn latest(self, other: Self) -> Self {
        Self { taken: self.taken.max(other.taken), returned: self.returned.max(other.returned) }
    }
}

/// What a node knows of a wallet at one place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Credit {
    /// The sum of the grants, less what was spent at other places.
    pub granted: i64,
    /// The last copy of what was spent here. It counts if the store has lost its own.
    pub floor: Spent,
    /// That of the [`Place`].
    pub since: Micros,
}

/// The terms on which a posting is paid for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Funding {
    pub allowance: u64,
    /// The most overage in one period.
    pub overage: u64,
    /// Set if the limit has `credits`.
    pub wallet: Option<WalletId>,
    /// Set if the client has ever been granted any.
    pub credit: Option<Credit>,
    /// The limit refuses nothing.
    pub is_shadow: bool,
    /// The posting gives the client its whole allowance again.
    pub resets: bool,
}

/// The parts of a row's `used` that its allowance did not cover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Split {
    pub credits: i64,
    pub overage: i64,
    /// How much of the rest a reset has taken off the allowance's count.
    pub forgiven: i64,
    /// The included part, the credits and the overage as they were when the order of payment last started again, after
    /// a top-up, a reset or a larger allowance. A refund goes back to what was paid since then first.
    pub earlier: [i64; 3],
}

/// What the store says of a funded posting: the room that its request had, and how things stood after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub room: u64,
    /// What counts against the allowance.
    pub counted: i64,
    pub credits: i64,
    pub overage: i64,
    pub balance: i64,
}

/// Where a client stands under a limit with `credits` or `overage`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Funds {
    pub allowance: u64,
    pub max_overage: u64,
    /// What the period has taken of the allowance, of credits and as overage.
    pub included: u64,
    pub credits: u64,
    pub overage: u64,
    /// The credits that are left. A report can overdraw them.
    pub balance: i64,
}

impl Split {
    pub fn counted(self, used: i64) -> i64 {
        used - self.credits - self.overage - self.forgiven
    }
}

impl Funding {
    /// Whether a cost that nothing covers becomes a debt on the wallet. A prepaid client gets no invoice for overage.
    pub fn overdraws(&self) -> bool {
        self.credit.is_some() && self.overage == 0 && !self.is_shadow
    }

    /// All that a client could have had in one period, which is the size of its bucket.
    pub fn size(&self) -> u64 {
        let granted = self.credit.map_or(0, |credit| positive(credit.granted));
        (self.allowance + self.overage + granted).min(MAX_AMOUNT)
    }

    pub fn allowance_left(&self, counted: i64) -> i64 {
        (self.allowance.cast_signed() - counted).max(0)
    }

    /// How a row that has `used` and `split` stands, if its wallet has `spent` this much.
    pub fn standing(&self, used: i64, split: Split, spent: Spent) -> Standing {
        let Credit { granted, floor, .. } = self.credit.unwrap_or_default();
        let (Split { credits, overage, .. }, balance) = (split, granted - spent.latest(floor).net());
        Standing { room: 0, counted: split.counted(used), credits, overage, balance }
    }

    pub fn funds(&self, Standing { counted, credits, overage, balance, .. }: Standing) -> Funds {
        let [included, credits, overage] = [counted, credits, overage].map(positive);
        Funds { allowance: self.allowance, max_overage: self.overage, included, credits, overage, balance }
    }

    /// What can be taken, if the same request wants `claimed` of the wallet for other rows.
    pub fn room(&self, standing: Standing, claimed: i64) -> u64 {
        let credits = (standing.balance - claimed.max(0)).max(0);
        let overage = (self.overage.cast_signed() - standing.overage).max(0);
        positive(self.allowance_left(standing.counted) + credits + overage).min(MAX_AMOUNT)
    }

    /// Divides `amount`, which the row's `used` does not have yet.
    pub fn divide(&self, amount: i64, used: i64, split: &mut Split, spent: &mut Spent) {
        let standing = self.standing(used, *split, *spent);
        *spent = spent.latest(self.credit.unwrap_or_default().floor);
        let now = [used - split.credits - split.overage, split.credits, split.overage];
        let [since_included, since_credits, since_overage] =
            [0, 1, 2].map(|it| (now[it] - split.earlier[it]).max(0));
        let (mut credits, mut overage);
        if amount >= 0 {
            let rest = (amount - self.allowance_left(standing.counted)).max(0);
            credits = if self.overdraws() { rest } else { rest.min(standing.balance.max(0)) };
            overage = rest - credits;
            spent.taken = (spent.taken + credits).min(MAX_SUM);
            if (rest < amount && since_credits + since_overage > 0) || (credits > 0 && since_overage > 0) {
                split.earlier = now;
            }
        } else {
            let to_wallet = |most: i64| self.credit.map_or(0, |_| most);
            overage = amount.max(-since_overage);
            credits = to_wallet((amount - overage).max(-since_credits));
            let rest = (amount - overage - credits + since_included).min(0);
            if rest < 0 {
                let more_overage = rest.max(-split.overage - overage);
                credits += to_wallet((rest - more_overage).max(-split.credits - credits));
                (overage, split.earlier) = (overage + more_overage, [0; 3]);
            }
            spent.returned = (spent.returned - credits).min(MAX_SUM);
        }
        split.credits = (split.credits + credits).min(MAX_SUM);
        split.overage = (split.overage + overage).min(MAX_SUM);
        let included = (used + amount - split.credits - split.overage).max(0);
        split.forgiven = if self.resets { included } else { split.forgiven.min(included) };
    }
}

impl Funds {
    /// How things would stand if estimates of `held` were all given back.
    pub fn without(self, held: u64) -> Self {
        let overage = held.min(self.overage);
        let credits = (held - overage).min(self.credits);
        Self {
            included: self.included.saturating_sub(held - overage - credits),
            credits: self.credits - credits,
            overage: self.overage - overage,
            balance: self.balance + credits.cast_signed(),
            ..self
        }
    }

    /// What is left before overage begins.
    pub fn paid_for(&self) -> u64 {
        self.allowance.saturating_sub(self.included) + positive(self.balance)
    }

    /// What the next period will have room for, if nothing is granted meanwhile.
    pub fn next_room(&self) -> u64 {
        self.allowance + positive(self.balance) + self.max_overage
    }
}

fn positive(amount: i64) -> u64 {
    amount.max(0).unsigned_abs()
}
