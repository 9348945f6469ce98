//! Each client's grants for a limit, and the copies of what it has spent.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use super::small_map::SmallMap;
use super::stripes::Stripes;
use crate::algorithm::{MAX_COST, Micros};
use crate::overrides::kinds::{Grant, Owner};
use crate::shared_state::Target;
use crate::store::Tag;
use crate::store::usage::{Credit, Place, Spent, WalletId};

pub struct Purse {
    pub id: WalletId,
    /// One of its grants or copies of spending. It names the owner, and its collection has the text already.
    named_by: Target,
    pub grants: SmallMap<Target, i64>,
    /// The sum of `grants`.
    granted: i128,
    /// The time of the earliest.
    pub since: Micros,
    pub spent: SmallMap<Place, Spent>,
}

#[derive(Default)]
pub struct WalletTable {
    purses: Stripes<Box<Purse>>,
    /// By domain, the names of the limits for which anyone has a purse.
    limits: Mutex<BTreeMap<String, BTreeSet<String>>>,
}

impl Purse {
    pub fn owner(&self) -> Option<Owner> {
        let (domain, name) = self.named_by.parts();
        ["id", "place"].into_iter().find_map(|key| Some(Owner::parse(domain, name, key).ok()?.0))
    }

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
            let elsewhere = purse.spent.iter().filter(|(other, _)| **other != place).map(|(_, spent)| spent);
            let floor = purse.spent.get(&place).unwrap_or_default();
            (purse.grants.count() > 0).then(|| Credit { granted: purse.balance(elsewhere), floor, since })
        };
        self.with(id, credit)?
    }

    pub fn with<T>(&self, id: WalletId, read: impl FnOnce(&Purse) -> T) -> Option<T> {
        let hash = self.purses.hash(id);
        self.purses.of(hash).read().find(hash, |purse| purse.id == id).map(|purse| read(purse))
    }

    pub fn ids(&self) -> Vec<WalletId> {
        self.purses
            .all()
            .flat_map(|stripe| Vec::from_iter(stripe.read().iter().map(|purse| purse.id)))
            .collect()
    }

    /// Shows `visit` the purses of one domain, each with its owner. There can be millions, so it is not for the
    /// control thread.
    pub fn for_each_in(&self, domain: &str, mut visit: impl FnMut(Owner, &Purse)) {
        for stripe in self.purses.all() {
            let stripe = stripe.read();
            for purse in stripe.iter().filter(|purse| purse.named_by.domain() == domain) {
                purse.owner().into_iter().for_each(|owner| visit(owner, purse));
            }
        }
    }

    pub fn limits_in(&self, domain: &str) -> BTreeSet<String> {
        self.limits.lock().get(domain).cloned().unwrap_or_default()
    }

    pub fn set_grant(&self, target: &Target, grant: Option<&Grant>) {
        self.edit(target, "id", |purse, _| {
            let amount = grant.map(|grant| grant.amount);
            purse.since = grant.map_or(purse.since, |grant| grant.at.min(purse.since));
            let old = purse.grants.set(target.clone(), amount);
            purse.granted += i128::from(amount.unwrap_or(0)) - i128::from(old.unwrap_or(0));
        });
    }

    pub fn set_spent(&self, target: &Target, spent: Spent) {
        self.edit(target, "place", |purse, place| {
            if let Ok(place) = place.parse() {
                let known = purse.spent.get(&place).unwrap_or_default();
                purse.spent.set(place, Some(known.latest(spent)));
            }
        });
    }

    fn edit(&self, target: &Target, last_key: &str, change: impl FnOnce(&mut Purse, String)) {
        let Ok((owner, last)) = Owner::parse(target.domain(), target.name(), last_key) else { return };
        let (id, hash) = (owner.wallet(), self.purses.hash(owner.wallet()));
        let mut stripe = self.purses.of(hash).write();
        let entry = stripe.entry(hash, |purse| purse.id == id, |purse| self.purses.hash(purse.id));
        let new = || {
            self.limits.lock().entry(owner.domain).or_default().insert(owner.limit);
            let (grants, spent) = (SmallMap::Empty, SmallMap::Empty);
            Box::new(Purse { id, named_by: target.clone(), grants, granted: 0, since: Micros::MAX, spent })
        };
        change(entry.or_insert_with(new).into_mut(), last);
    }
}
