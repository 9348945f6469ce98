//! Each client's grants for a limit, and the copies of what it has spent.

use std::collections::BTreeMap;

use super::stripes::Stripes;
use crate::algorithm::{MAX_COST, Micros};
use crate::overrides::kinds::{Grant, Owner};
use crate::shared_state::Target;
use crate::store::Tag;
use crate::store::usage::{Credit, Place, Spent, WalletId};

#[derive(Clone)]
pub struct Purse {
    id: WalletId,
    pub owner: Owner,
    pub grants: BTreeMap<Target, i64>,
    /// The sum of `grants`.
    granted: i128,
    /// The time of the earliest.
    pub since: Micros,
    pub spent: BTreeMap<Place, Spent>,
}

#[derive(Default)]
pub struct WalletTable(Stripes<Purse>);

impl Purse {
    /// The sum of the grants less `spent`, within the range in which the script is exact.
    pub fn balance(&self, spent: impl Iterator<Item = Spent>) -> i64 {
        let balance = self.granted - spent.map(|spent| i128::from(spent.net())).sum::<i128>();
        balance.clamp(-i128::from(MAX_COST), MAX_COST.into()) as i64
    }
}

impl WalletTable {
    /// `None` for a client that has never had a grant.
    pub fn credit(&self, id: WalletId, tag: Tag, is_per_second: bool) -> Option<Credit> {
        let credit = |purse @ &Purse { since, .. }: &Purse| {
            let place = Place { tag, is_per_second, since };
            let elsewhere = purse.spent.iter().filter(|(other, _)| **other != place).map(|(_, spent)| *spent);
            let floor = purse.spent.get(&place).copied().unwrap_or_default();
            (!purse.grants.is_empty()).then(|| Credit { granted: purse.balance(elsewhere), floor, since })
        };
        self.with(id, credit)?
    }

    pub fn with<T>(&self, id: WalletId, read: impl FnOnce(&Purse) -> T) -> Option<T> {
        let hash = self.0.hash(id);
        self.0.of(hash).read().find(hash, |purse| purse.id == id).map(read)
    }

    pub fn ids(&self) -> Vec<WalletId> {
        self.0.all().flat_map(|stripe| Vec::from_iter(stripe.read().iter().map(|purse| purse.id))).collect()
    }

    pub fn set_grant(&self, target: &Target, grant: Option<&Grant>) {
        self.edit(target, "id", |purse, _| {
            let amount = grant.map(|grant| grant.amount);
            purse.since = grant.map_or(purse.since, |grant| grant.at.min(purse.since));
            let old = match amount {
                Some(amount) => purse.grants.insert(target.clone(), amount),
                None => purse.grants.remove(target),
            };
            purse.granted += i128::from(amount.unwrap_or(0)) - i128::from(old.unwrap_or(0));
        });
    }

    pub fn set_spent(&self, target: &Target, spent: Spent) {
        self.edit(target, "place", |purse, place| {
            if let Ok(place) = place.parse() {
                let known = purse.spent.entry(place).or_default();
                *known = known.latest(spent);
            }
        });
    }

    fn edit(&self, target: &Target, last_key: &str, change: impl FnOnce(&mut Purse, String)) {
        let Ok((owner, last)) = Owner::parse(target.domain(), target.name(), last_key) else { return };
        let (id, hash) = (owner.wallet(), self.0.hash(owner.wallet()));
        let mut stripe = self.0.of(hash).write();
        let entry = stripe.entry(hash, |purse| purse.id == id, |purse| self.0.hash(purse.id));
        let new = || Purse {
            id,
            owner,
            grants: BTreeMap::new(),
            granted: 0,
            since: Micros::MAX,
            spent: BTreeMap::new(),
        };
        change(entry.or_insert_with(new).into_mut(), last);
    }
}
