//! Copies what clients have spent of their credits into a collection, where it outlives the store's own count and is
//! part of every backup.

use std::collections::{BTreeMap, BTreeSet};

use super::keeper::Ledger;
use crate::algorithm::SECOND;
use crate::overrides::{Owner, Spending, Tables};
use crate::shared_state::{Mutation, WriteError};
use crate::store::usage::{Place, Spent, Wallet, WalletId};
use crate::store::{StoreError, Tag, Tenant};

impl Ledger {
    pub fn tables(&self) -> &Tables {
        &self.inputs.tables
    }

    /// The sum of a client's grants, and what it has spent of them by this moment.
    pub async fn granted_and_spent(&self, owner: &Owner) -> Result<(i64, i64), StoreError> {
        let spent = self.spent_of([owner.wallet()].into_iter()).await?;
        let granted = self.inputs.tables.wallets.with(owner.wallet(), |purse| purse.balance([].into_iter()));
        Ok((granted.unwrap_or(0), spent.into_values().flatten().map(Spent::net).sum()))
    }

    /// What has been spent of each of these wallets by this moment, at each of its places.
    pub async fn spent_of(
        &self,
        ids: impl Iterator<Item = WalletId>,
    ) -> Result<BTreeMap<WalletId, Vec<Spent>>, StoreError> {
        let mut by_wallet: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (wallet, spent) in self.read(ids.flat_map(|id| self.places_of(id)).collect()).await? {
            by_wallet.entry(wallet.id).or_default().push(spent);
        }
        Ok(by_wallet)
    }

    /// Copies the wallets that this node has used since the last time.
    pub async fn copy_used_wallets(&self) -> Result<(), WriteError> {
        let used = self.inputs.journal.take_used_wallets();
        let result = self.copy(used.clone()).await;
        result.inspect_err(|_| used.into_iter().for_each(|wallet| self.inputs.journal.note_use(wallet)))
    }

    pub async fn copy_all_wallets(&self) -> Result<(), WriteError> {
        self.copy(self.inputs.tables.wallets.ids().into_iter().flat_map(|id| self.places_of(id)).collect())
            .await
    }

    async fn copy(&self, wallets: BTreeSet<Wallet>) -> Result<(), WriteError> {
        let mutation = |(Wallet { id, place }, spent): (Wallet, Spent)| {
            let target = self.inputs.tables.wallets.with(id, |purse| {
                let is_news = purse.spent.get(&place).unwrap_or_default() != spent;
                is_news.then(|| purse.owner()?.spending(place).ok())?
            })??;
            Some(Mutation { target, value: Some(Spending(spent)), merge: Some(Spending::keep_latest) })
        };
        let mutations = Vec::from_iter(self.read(wallets).await?.into_iter().filter_map(mutation));
        if mutations.is_empty() { Ok(()) } else { self.inputs.spending.apply(mutations, drop).await }
    }

    /// What has been spent of each wallet, by the store or by the last copy, whichever is later.
    async fn read(&self, wallets: BTreeSet<Wallet>) -> Result<Vec<(Wallet, Spent)>, StoreError> {
        let wallets = Vec::from_iter(wallets);
        let stored = self.inputs.store.spent(&wallets).await?;
        let latest = |(wallet, spent): (Wallet, Spent)| {
            let copy = self.inputs.tables.wallets.with(wallet.id, |purse| purse.spent.get(&wallet.place));
            (wallet, spent.latest(copy.flatten().unwrap_or_default()))
        };
        Ok(wallets.into_iter().zip(stored).map(latest).collect())
    }

    /// Where a wallet has been used, and where the present rules use it.
    fn places_of(&self, id: WalletId) -> impl Iterator<Item = Wallet> {
        let (rules, metered) = ((self.inputs.rules)(), self.metered());
        let places = self.inputs.tables.wallets.with(id, |purse| {
            let mut places = Vec::from_iter(purse.spent.iter().map(|(place, _)| *place));
            if let Some(Owner { domain: name, client, limit }) = &purse.owner()
                && let Some(domain) = rules.domain(name.as_bytes())
            {
                let tenant = Tenant { value: client.as_bytes(), shard_count: domain.shard_count };
                let tag = Tag::new(name.as_bytes(), domain.shard_by.as_ref().map(|_| tenant));
                let own = metered
                    .iter()
                    .filter(|it| it.account.domain == *name && it.limit.name.as_deref() == Some(limit));
                let mut homes = Vec::from_iter(own.map(|it| it.limit.params.window == SECOND));
                // A limit that has just left the rules may have been used since the last copy.
                homes.extend(homes.is_empty().then_some(false));
                places.extend(homes.into_iter().map(|is_per_second| Place {
                    tag,
                    is_per_second,
                    since: purse.since,
                }));
            }
            places
        });
        places.into_iter().flatten().map(move |place| Wallet { id, place })
    }
}
